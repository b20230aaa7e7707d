"""The options of ``calibthesis audit``."""

from argparse import ArgumentParser
from pathlib import Path

from calibthesis.cli.arguments import (
    LEVELS_IN_WORDS,
    add_levels,
    add_list,
    add_prediction_options,
    add_shared_options,
    whole_number,
)


def add_audit_options(parser: ArgumentParser) -> None:
    parser.description = (
        "Judges saved predictions: quantile columns (q0.05, p05, 5%, lo-90), mean with std, "
        "sample_1, sample_2 and so on, probabilities of classes, a predicted label with its "
        "confidence, or a long table with a row for each level, draw or class. Other columns are "
        "searched for where they are worst."
    )
    parser.add_argument(
        "file", type=Path, metavar="FILE", help="CSV, TSV, xlsx, Parquet or a folder"
    )
    add_list(parser, "--target", "the observed values; several get the joint audit", required=True)
    parser.add_argument("--model", metavar="NAME", help="which to judge, if the file has several")
    add_list(parser, "--point", "plain predictions, which --recalibrate turns into quantiles")
    parser.add_argument(
        "--calibration-rows",
        type=whole_number,
        metavar="N",
        help="if FILE was recalibrated, on how many rows; chance then includes their noise",
    )
    correcting = parser.add_argument_group("correcting new predictions")
    correcting.add_argument("--recalibrate", type=Path, metavar="NEW", help="those to correct")
    correcting.add_argument("--out", type=Path, metavar="FILE", help="where they go")
    add_levels(correcting, f"the levels to write; by default those supplied, or {LEVELS_IN_WORDS}")
    add_list(correcting, "--by", "correct by these, in place of the faulty groups that are found")
    correcting.add_argument("--min", type=float, metavar="X", help="the target's least value")
    correcting.add_argument("--max", type=float, metavar="X", help="the target's greatest value")
    correcting.add_argument(
        "--delay",
        type=whole_number,
        default=0,
        metavar="N",
        help="with --time: h - 1, for forecasts h steps ahead",
    )
    add_prediction_options(parser)
    add_shared_options(parser)
