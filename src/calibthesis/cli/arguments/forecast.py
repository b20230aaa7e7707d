"""The options of ``calibthesis forecast``."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from calibthesis.cli.arguments import (
    LEVELS_IN_WORDS,
    add_levels,
    add_list,
    add_shared_options,
    whole_number,
)

_FOR_FITTING = (
    "TRAIN", "--target", "--time", "--series", "--no-series", "--group", "--ignore", "--sheet",
    "--save",
)  # fmt: skip


def add_forecast_options(parser: ArgumentParser) -> None:
    parser.description = (
        "Fits AutoQuantileRegressor to TRAIN, or with --time SeriesForecaster if it holds regular "
        "series, and writes the new rows with quantile columns. "
        "To fit once and predict later, pass --save now, and later --model in place of TRAIN."
    )
    parser.add_argument(
        "file", type=Path, nargs="?", metavar="TRAIN", help="CSV, TSV, xlsx or Parquet"
    )
    parser.add_argument("--target", metavar="COL", help="the column to predict")
    parser.add_argument("--new", type=Path, metavar="FILE", help="rows to forecast")
    parser.add_argument("--out", type=Path, metavar="FILE", help="where they go")
    parser.add_argument("--save", type=Path, metavar="MODEL", help="where to keep the fitted model")
    parser.add_argument("--model", type=Path, metavar="MODEL", help="a model from --save")
    parser.add_argument("--time", metavar="COL", help="the time, if the new rows come later")
    add_list(parser, "--series", "with --time, what names each series, if it is not found rightly")
    parser.add_argument(
        "--no-series", action="store_true", help="with --time, forecast from the features alone"
    )
    parser.add_argument("--group", metavar="COL", help="validate on groups not trained on")
    add_levels(
        parser,
        f"the levels to write; by default {LEVELS_IN_WORDS}, or more if the target "
        "is often at its least or greatest value",
    )
    parser.add_argument(
        "--epochs",
        type=whole_number,
        default=200,
        metavar="N",
        help="most per network; series need none",
    )
    parser.add_argument("--device", default="auto", help="where the networks train, such as cpu")
    add_shared_options(parser)


def check_forecast_options(options: Namespace) -> None:
    """Which options are needed depends on the others, and argparse cannot say that."""

    def given(name: str) -> bool:
        return bool(getattr(options, "file" if name == "TRAIN" else name[2:].replace("-", "_")))

    needed = [] if options.model else ["TRAIN", "--target"]
    if options.new or options.out or not options.save:
        needed += ["--new", "--out"]
    if options.model:
        for name in filter(given, _FOR_FITTING):
            raise ValueError(f"{name} is for fitting, so it cannot go with --model")
    if options.series:
        needed.append("--time")
        for name in filter(given, ("--group", "--no-series")):
            raise ValueError(
                f"--series forecasts each from its own past, so it cannot go with {name}"
            )
    if missing := [name for name in needed if not given(name)]:
        raise ValueError(f"forecast needs {', '.join(missing)}; see calibthesis forecast --help")
