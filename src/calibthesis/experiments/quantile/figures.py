"""The figures of the chapter on quantile methods."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from calibthesis.experiments.quantile.study import quoted_error
from calibthesis.experiments.quantile.theory import LEVEL
from calibthesis.experiments.shared.plotting import (
    Colours,
    by_row,
    contrasts,
    dot_plot,
    gains_over,
    means,
    shade_chance,
    shade_margin,
    with_all,
)
from calibthesis.pipeline.estimates import difference, level
from calibthesis.plots._style import BLUE, GREEN, GREY, INDIGO, NARROW, RED

COLOURS = Colours({"SQR": RED, "Cali": BLUE, "Interval": GREEN, "MAQR": INDIGO, "Gaussian": GREY})
COLOURS |= {f"{method}, ours": colour for method, colour in COLOURS.items()}


def theory(sweep: pd.DataFrame, gaps: pd.DataFrame) -> Figure:
    figure, (left, right) = plt.subplots(2, figsize=(NARROW, 5))
    for side, part in sweep.groupby(np.sign((sweep.share - LEVEL).round(9))):
        left.plot(part["quantile"], part.loss, "-" if side else "o", color=BLUE, clip_on=False)
    left.set(xlabel=f"Predicted {LEVEL} quantile", ylabel="Calibration loss", title="Proposition 2")
    style = {"palette": [INDIGO, GREY], "marker": "o", "seed": 0}
    sns.lineplot(gaps, x="rows", y="value", hue="method", ax=right, **style)
    right.set(
        xscale="log", xlabel="Training rows", ylabel="Largest gap in the CDF", title="Theorem 1"
    )
    right.legend(title="Radius")
    for ax in (left, right):
        ax.set_ylim(0)
    return figure


def real(rows: pd.DataFrame) -> Figure:
    figure, (upper, lower) = plt.subplots(2, figsize=(NARROW, 5.2))
    panels = {"calibration_error": "Calibration error", "coverage": "Coverage of 90% intervals"}
    for ax, (metric, label) in zip((upper, lower), panels.items(), strict=True):
        dot_plot(ax, by_row(means({"": rows}, metric, rows.method.unique())), COLOURS, label)
    upper.axvspan(0, level(rows, "calibration_expected", "SQR").mean, color="0.92", zorder=0)
    upper.set_xlim(0)
    lower.axvline(0.9, color="black", linestyle=":", linewidth=1)
    return figure


def leads(rows: pd.DataFrame) -> Figure:
    """Each method's lead over SQR in the quantities that decide the claims."""
    figure, (*upper, lower) = plt.subplots(3, figsize=(NARROW, 6.6))
    methods = [method for method in rows.method.unique() if method != "SQR"]
    errors = {"calibration_error": "quantiles", "interval_calibration_error": "intervals"}
    for ax, (metric, kind) in zip(upper, errors.items(), strict=True):
        gains = by_row(gains_over({"": rows}, metric, methods, "SQR", difference))
        dot_plot(ax, gains, COLOURS, f"Lead in calibration of {kind}")
        shade_margin(ax, 0, 0.01)
    losses = by_row(gains_over({"": rows}, "check_score", methods, "SQR"))
    dot_plot(lower, losses, COLOURS, "SQR's pinball loss ÷ this one's")
    shade_margin(lower, 1, 0.03)
    return figure


def changes(rows: pd.DataFrame) -> Figure:
    """What each change to the script for MAQR gains over SQR, beside the paper's figure."""
    figure, (upper, lower) = plt.subplots(2, figsize=(NARROW, 6.8))
    methods = [method for method in rows.method.unique() if method != "SQR"]
    colours = dict.fromkeys(methods, GREY) | {m: INDIGO for m in methods if m.startswith("MAQR")}
    gains = by_row(gains_over({"": rows}, "calibration_error", methods, "SQR", difference))
    dot_plot(upper, gains, colours, "SQR's calibration\nerror less this one's")
    shade_margin(upper, 0, 0.01)
    paper = level(rows, "calibration_error", "SQR").mean - quoted_error(
        list(rows.dataset.unique()), "MAQR"
    )
    upper.axvline(paper, color=INDIGO, linestyle="--", linewidth=1)
    upper.annotate("The paper's", (paper, 1.02), xycoords=("data", "axes fraction"), ha="center")
    losses = by_row(gains_over({"": rows}, "check_score", methods, "SQR"))
    dot_plot(lower, losses, colours, "SQR's pinball loss\n÷ this one's")
    shade_margin(lower, 1, 0.03)
    return figure


def frontier(rows: pd.DataFrame) -> Figure:
    figure, (upper, lower) = plt.subplots(2, figsize=(NARROW, 4.2))
    rows = rows.assign(method=rows.label)
    tables, labels = with_all(rows), list(rows.label.unique())
    colours = dict(zip(labels, sns.color_palette("viridis", len(labels)).as_hex(), strict=True))
    widths = contrasts(tables, "width", labels, labels[0])
    dot_plot(upper, widths, colours, f"Width ÷ that at {labels[0]}")
    shade_margin(upper, 1, 0.2)
    dot_plot(lower, means(tables, "calibration_error", labels), colours, "Calibration error")
    shade_chance(lower, tables, "calibration_expected", labels[0])
    figure.legend(*upper.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def grouping(rows: pd.DataFrame) -> Figure:
    figure, ax = plt.subplots(figsize=(NARROW, 2.4))
    gains = gains_over(with_all(rows), "adversarial", ["Chosen"], "Cali", difference)
    dot_plot(ax, gains, {"Chosen": BLUE}, "Error in the worst random group,\nshuffled less grouped")
    shade_margin(ax, 0, 0.01)
    return figure
