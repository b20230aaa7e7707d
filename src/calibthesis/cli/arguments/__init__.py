"""The options of the commands. Those here are shared."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from calibthesis._checks import Array, as_grid
from calibthesis.files import Options
from calibthesis.reports._correction import LEVELS

DENSE_LEVELS = (0.025, *(k / 20 for k in range(1, 20)), 0.975)
LEVELS_IN_WORDS = " ".join(map(str, LEVELS))


def chosen_levels(levels: Sequence[float]) -> Array:
    if len(levels) < 2:
        raise ValueError("--levels takes two levels or more, such as 0.05 0.95")
    return as_grid(levels, "--levels")


def reading_keywords(options: Namespace) -> dict[str, Any]:
    """Returns the options that say how to read the files, as ``read_predictions`` takes them."""
    return {f.name: getattr(options, f.name) for f in fields(Options) if hasattr(options, f.name)}


def add_prediction_options(parser: ArgumentParser) -> None:
    """What ``audit`` and ``compare`` share: their output, and where the predictions are."""
    parser.add_argument("--truth", type=Path, metavar="FILE", help="a file of the observations")
    parser.add_argument("--time", metavar="COL", help="orders rows with autocorrelated errors")
    parser.add_argument("--group", metavar="COL", help="labels rows whose errors may be shared")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--report", type=Path, metavar="FILE", help="write a page with plots")
    named = parser.add_argument_group(
        "naming the predictions", "With several targets, list the columns target by target."
    )
    add_list(
        named, "--quantiles", "columns with their levels, as in low=0.05 high=0.95", "COL=LEVEL"
    )
    add_list(named, "--mean", "the predicted mean")
    add_list(named, "--std", "the predicted standard deviation")
    add_list(named, "--samples", "draws, by name or by a pattern such as 'member*'")
    add_list(named, "--probabilities", "of each class, or of one of two, as COL or COL=CLASS")
    named.add_argument(
        "--coverage", type=share, metavar="P", help="what columns like lower and upper should hold"
    )
    rows = parser.add_argument_group(
        "naming what a row is",
        "A long table has a row for each level, draw or class of a forecast.",
    )
    rows.add_argument("--value-column", metavar="COL", help="a long table's predictions")
    rows.add_argument("--level-column", metavar="COL", help="a long table's quantile levels")
    rows.add_argument("--draw-column", metavar="COL", help="a long table's numbers of draws")
    rows.add_argument("--model-column", metavar="COL", help="the name of each row's model")
    add_list(rows, "--keys", "the columns that identify a forecast; a=b if the truth calls it b")
    rows.add_argument("--truth-sheet", metavar="NAME", help="the sheet of the observations")


def add_shared_options(parser: ArgumentParser, new_rows: bool = True) -> None:
    parser.add_argument("--seed", type=whole_number, default=0, metavar="N", help="the random seed")
    add_reading_options(parser, new_rows)


def add_reading_options(parser: ArgumentParser, new_rows: bool = False) -> None:
    reading = parser.add_argument_group("reading the files")
    add_list(reading, "--ignore", "columns that are not features")
    add_list(reading, "--text", "columns that are labels, even if they look like numbers or dates")
    reading.add_argument("--sheet", metavar="NAME", help="the sheet to read")
    if new_rows:
        reading.add_argument("--new-sheet", metavar="NAME", help="the sheet of the new rows")
    reading.add_argument("--encoding", metavar="NAME", help="such as cp1251")
    reading.add_argument("--decimal", choices=["point", "comma"], help="where 1.234 is unclear")
    reading.add_argument(
        "--dates", choices=["day-first", "month-first"], help="where 01/02/2024 is unclear"
    )


def add_list(parser: Any, option: str, text: str, metavar: str = "COL", **more: Any) -> None:
    parser.add_argument(
        option, action="extend", nargs="+", default=[], metavar=metavar, help=text, **more
    )


def add_levels(parser: Any, text: str) -> None:
    add_list(parser, "--levels", text, "P", type=float)


def share(text: str) -> float:
    """Reads 0.8, 80 and 80% alike."""
    value = float(text.removesuffix("%"))
    value = value / 100 if value > 1 or text.endswith("%") else value
    if not 0 < value < 1:
        raise ArgumentTypeError(f"expected a share such as 0.8 or 80%, not {text!r}")
    return value


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"expected a whole number, not {text!r}")
    return int(text)
