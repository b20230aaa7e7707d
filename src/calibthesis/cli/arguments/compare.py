"""The options of ``calibthesis compare``."""

from argparse import ArgumentParser
from pathlib import Path

from calibthesis.cli.arguments import add_list, add_prediction_options, add_shared_options


def add_compare_options(parser: ArgumentParser) -> None:
    parser.description = (
        "Says which model predicts best, row by row, on the levels that all have. Give a file or "
        "a folder for each model, a hub's folder of models, or one file with columns such as "
        "old_q0.05 and new_q0.05, or with a column that names each row's model."
    )
    parser.add_argument(
        "files", type=Path, nargs="+", metavar="FILE", help="CSV, TSV, xlsx, Parquet or a folder"
    )
    parser.add_argument("--target", nargs=1, required=True, metavar="COL", help="the observations")
    parser.add_argument("--baseline", metavar="NAME", help="the model to put first")
    add_list(parser, "--by", "also give the scores for each value of these, such as a horizon")
    add_prediction_options(parser)
    add_shared_options(parser, new_rows=False)
