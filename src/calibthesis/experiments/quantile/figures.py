"""The figures of the chapter on quantile methods."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from calibthesis.experiments.quantile.theory import LEVEL
from calibthesis.experiments.shared.plotting import (
    Colours,
    contrasts,
    dot_plot,
    group_rows,
    means,
    shade_chance,
    shade_margin,
)
from calibthesis.pipeline.estimates import level, ratio
from calibthesis.plots._style import BLUE, GREEN, GREY, INDIGO, RED, WIDTH

COLOURS = Colours({"SQR": RED, "Cali": BLUE, "Interval": GREEN, "MAQR": INDIGO, "Gaussian": GREY})
COLOURS |= {f"{method}, ours": colour for method, colour in COLOURS.items()}


def theory(sweep: pd.DataFrame, gaps: pd.DataFrame) -> Figure:
    figure, (left, right) = plt.subplots(1, 2, figsize=(WIDTH, 2.9))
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
    figure, row = plt.subplots(1, 3, figsize=(WIDTH, 3.8), sharey=True)
    methods = rows.method.unique()
    panels = {"calibration_error": "Calibration error", "coverage": "Coverage of 90% intervals"}
    for ax, (metric, label) in zip(row, panels.items(), strict=False):
        dot_plot(ax, {m: {m: level(rows, metric, m)} for m in methods}, COLOURS, label)
    losses = {m: {m: ratio(rows, "check_score", m, "SQR")} for m in methods}
    dot_plot(row[2], losses, COLOURS, "Pinball loss ÷ SQR's")
    row[0].axvspan(0, level(rows, "calibration_expected", "SQR").mean, color="0.92", zorder=0)
    row[0].set_xlim(0)
    row[1].axvline(0.9, color="black", linestyle=":", linewidth=1)
    shade_margin(row[2], 1, 0.03)
    return figure


def frontier(rows: pd.DataFrame) -> Figure:
    figure, row = plt.subplots(1, 2, figsize=(WIDTH, 3.4), sharey=True)
    rows = rows.assign(method=rows.label)
    tables, labels = group_rows(rows), list(rows.label.unique())
    colours = dict(zip(labels, sns.color_palette("viridis", len(labels)).as_hex(), strict=True))
    widths = contrasts(tables, "width", labels, labels[0])
    dot_plot(row[0], widths, colours, f"Width ÷ that at {labels[0]}")
    shade_margin(row[0], 1, 0.2)
    dot_plot(row[1], means(tables, "calibration_error", labels), colours, "Calibration error")
    shade_chance(row[1], tables, "calibration_expected", labels[0])
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=7)
    return figure
