"""The study's scores, rearranged for the claims and the tables."""

import numpy as np
import pandas as pd

from calibthesis.experiments.softmoe.task import DENSE, SOFT_MOE
from calibthesis.pipeline.estimates import estimate

BLOCK = ["dataset", "seed"]
BEST, EQUAL = "Best rival", "at equal time"
TIMINGS = "milliseconds", "speed", "matched"  # the metrics that rest on a clock


def wide(scores: pd.DataFrame) -> pd.DataFrame:
    """A column for each metric, and ``speed``: the full Soft MoE model's time over the method's."""
    keys = [*BLOCK, "method", "use", "size"]
    table = scores.pivot_table("value", keys, "metric", sort=False).reset_index()
    full = table[(table.method == SOFT_MOE) & (table.use == "full")].set_index(BLOCK).milliseconds
    return table.assign(speed=table.join(full.rename("full"), BLOCK).full / table.milliseconds)


def comparisons(scores: pd.DataFrame, certificates: pd.DataFrame | None = None) -> pd.DataFrame:
    """Tidy rows of methods named ``"method, use"``, in which plain use is at the middle size.

    The best rival is the certified one of fewest operations on the calibration rows. A rival's
    accuracy at equal time is interpolated between its sizes, as if inputs were shared among them.
    """
    table, parts = wide(scores), []
    for (dataset, _), block in table.groupby(BLOCK, sort=False):
        plain = block[block.use == "plain"]
        ours = plain[plain.method == SOFT_MOE].sort_values("size").iloc[[1]]
        parts += [block[block.use != "plain"], ours]
        for _, sizes in plain[plain.method != SOFT_MOE].groupby("method", sort=False):
            curve = pd.concat([sizes, block[block.method == DENSE]]).sort_values("milliseconds")
            accuracy = np.interp(ours.milliseconds, curve.milliseconds, curve.accuracy)
            parts.append(sizes[[*BLOCK, "method"]][:1].assign(use=EQUAL, matched=accuracy))
        if certificates is not None:
            rivals = certificates[certificates.dataset == dataset].set_index("method")
            best = (block.method == rivals.operations.idxmin()) & (block.use == "certified")
            parts.append(block[best].assign(method=BEST))
    rows = pd.concat(parts)
    rows = rows.assign(method=rows.method + ", " + rows.use).drop(columns=["use", "size"])
    return rows.melt([*BLOCK, "method"], var_name="metric").dropna()


def summary(rows: pd.DataFrame, use: str, metrics: list[str]) -> pd.DataFrame:
    """The methods in one use, with each metric's mean ± half its 95% interval."""
    headings = {
        "accuracy": ("Accuracy, %", 100, 1),
        "changed": ("Answers changed, %", 100, 1),
        "lost": ("Points lost", 100, 1),
        "speed": ("Speed", 1, 1),
        "milliseconds": ("Milliseconds an input", 1, 3),
    }
    chosen = rows[rows.method.str.endswith(use) & ~rows.method.str.startswith(BEST)]
    table: dict[tuple[str, str], dict[str, str]] = {}
    for (dataset, method), part in chosen.groupby(["dataset", "method"], sort=False):
        line = table.setdefault((dataset, method.removesuffix(f", {use}")), {})
        for metric in metrics:
            heading, unit, digits = headings[metric]
            values = unit * part.value[part.metric == metric]
            e = estimate(np.log(values)).exp() if metric == "speed" else estimate(values)
            text = f"{e.mean:.{digits}f} ±\u00a0{(e.high - e.low) / 2:.{digits}f}"
            line[heading] = text.replace("-", "−")
    return pd.DataFrame.from_dict(table, orient="index").rename_axis(["Task", "Model"])
