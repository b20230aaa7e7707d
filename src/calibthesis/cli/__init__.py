"""The ``calibthesis`` command. Each subcommand is a module, imported only if it is run."""

import argparse
import io
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

from calibthesis.cli.arguments import add_reading_options
from calibthesis.cli.arguments.audit import add_audit_options
from calibthesis.cli.arguments.compare import add_compare_options
from calibthesis.cli.arguments.forecast import add_forecast_options

# The modules that each extra provides.
_EXTRAS = {
    "book": "yaml papermill jupytext ipykernel jupyter_book myst_nb sphinx_proof tabulate",
    "cluster": "dask distributed",
    "language": "accelerate huggingface_hub transformers",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a subcommand and returns its exit status. Bad input gets one line on stderr."""
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack the letters of a label
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(options)
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ImportError, OSError, ValueError) as error:
        return _fail(_with_extra(str(error)))
    except MemoryError:
        return _fail("out of memory; try fewer rows or columns")
    except KeyboardInterrupt:
        resume = "; run the command again to resume" if options.command == "chapter" else ""
        return _fail(f"interrupted{resume}", 130)
    return 0


def _run(options: argparse.Namespace) -> None:
    if options.command == "chapter":
        for module in _EXTRAS["book"].split():  # some are needed only after the long run
            if not find_spec(module):
                raise ModuleNotFoundError(f"No module named {module!r}")
    import_module(f"{__name__}.{options.command}").run(options)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        sys.exit(_fail(f"{message}; see {self.prog} --help", 2))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="calibthesis", description="Calibrated uncertainty, reproducibly.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    audit = commands.add_parser("audit", help="judge the predictions that any model has saved")
    add_audit_options(audit)

    compare = commands.add_parser("compare", help="say which model's saved predictions are better")
    add_compare_options(compare)

    forecast = commands.add_parser("forecast", help="write calibrated quantiles for a table")
    add_forecast_options(forecast)

    chapter = commands.add_parser("chapter", help="run one chapter of the book")
    chapter.add_argument("name", metavar="NAME")
    chapter.add_argument("--profile", default="default", help="smoke, default or full")
    chapter.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="where to write; by default the checkout if nothing is changed, else under build/",
    )
    chapter.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="change a parameter"
    )
    chapter.add_argument(
        "--table",
        nargs="+",
        metavar=("FILE", "TARGET"),
        help="run calibration, quantile or lbc on your table and its target, or hdr on several",
    )
    chapter.add_argument(
        "--method",
        metavar="MODULE:CLASS",
        help="set your estimator beside the methods of calibration, quantile or lbc",
    )
    chapter.add_argument("--fresh", action="store_true", help="ignore stored studies and trials")
    add_reading_options(chapter)

    fetch = commands.add_parser("fetch", help="download data sets, or list them if none is named")
    fetch.add_argument("names", nargs="*", metavar="NAME")
    fetch.add_argument("--out", type=Path, default=Path("downloads"), metavar="DIR")
    return parser


def _with_extra(message: str) -> str:
    """Names the extra that provides a module that is missing, here or in a chapter's kernel."""
    missing = re.search(r"No module named '(\w+)", message)
    for extra, modules in _EXTRAS.items():
        if missing and missing[1] in modules.split():
            return f"{message}; install calibthesis with its extra {extra!r}: calibthesis[{extra}]"
    return message


def _fail(message: str, status: int = 1) -> int:
    print("calibthesis:", *message.splitlines(), file=sys.stderr)
    return status
