"""The figures of the chapter on calibration."""

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from calibthesis import QuantileForecast, metrics
from calibthesis._checks import PERCENTILES
from calibthesis.data.synthetic import four_noises
from calibthesis.experiments.calibration.study import LOSSES, forecasters
from calibthesis.experiments.shared.plotting import (
    Colours,
    contrasts,
    dot_plot,
    means,
    shade_chance,
    shade_margin,
    with_all,
)
from calibthesis.experiments.shared.tables import methods_in
from calibthesis.pipeline.estimates import difference
from calibthesis.plots import plot_group_calibration, plot_intervals, plot_pit, plot_reliability
from calibthesis.plots._style import BLUE, GREY, NARROW, ORANGE, PINK, RED, SKY, WIDTH, WINE

COLOURS = Colours(
    {"Truth": "black", "Ignores x": ORANGE, "Too narrow": PINK, "SQR": RED, "Cali": BLUE}
)
COLOURS |= {"SQR, recalibrated": WINE, "Cali, recalibrated": SKY}


def three_forecasters(rows: int) -> Figure:
    toy = four_noises(rows, seed=0)
    figure, grid = plt.subplots(3, 3, figsize=(WIDTH, 6.4), sharey="row", height_ratios=[3, 3, 2])
    for (top, middle, bottom), (name, f) in zip(grid.T, forecasters(toy, 0).items(), strict=True):
        plot_intervals(
            toy.y[:500], f[:500], toy.X.x[:500], ax=top, color=COLOURS[name], linewidth=1
        )
        plot_reliability(toy.y, f, levels=PERCENTILES, ax=middle, color=COLOURS[name])
        plot_pit(
            toy.y,
            QuantileForecast(f.quantile(PERCENTILES), PERCENTILES),
            ax=bottom,
            color=COLOURS[name],
        )
        top.set_title(name)
    for ax in grid[:, 1:].flat:
        ax.set_ylabel("")
    return figure


def groups(rows: int) -> Figure:
    toy = four_noises(rows, seed=0)
    figure, (left, right) = plt.subplots(2, figsize=(NARROW, 5.2), sharey=True)
    decile = pd.qcut(toy.X.x, 10, labels=range(1, 11)).rename("Decile of x")
    for name, f in list(forecasters(toy, 0).items())[:2]:
        curve = metrics.adversarial_group_calibration(toy.y, f, levels=PERCENTILES)
        left.plot(curve.fraction, curve.error, "o-", markersize=3, color=COLOURS[name], label=name)
        plot_group_calibration(toy.y, f, decile, levels=PERCENTILES, ax=right, color=COLOURS[name])
    left.set(xlabel="Group size, as a share of all rows", ylabel="Calibration error")
    left.set_title("Worst of random groups")
    right.set_title("Groups that follow x")
    left.legend()
    return figure


def proposition(table: pd.DataFrame) -> Figure:
    figure, (left, right) = plt.subplots(2, figsize=(NARROW, 4.4))
    for name, colour in (("f", GREY), ("g", WINE)):
        left.plot(table.level, table[f"loss_{name}"], color=colour, label=f"${name}$")
        right.plot(table.level, table[f"observed_{name}"], color=colour)
    left.set(xlabel="Level", ylabel="Pinball loss")
    right.set(xlabel="Stated level", ylabel="Observed share")
    left.legend()
    return figure


def training(curves: pd.DataFrame) -> Figure:
    sizes = list(curves["size"].unique())
    panels = {
        "loss": "Pinball loss",
        "error": "Calibration error",
        "width": "Width of 95% interval",
    }
    figure, grid = plt.subplots(
        3, len(sizes), figsize=(WIDTH, 6), sharex="col", sharey="row", squeeze=False
    )
    for (size, loss), part in curves.groupby(["size", "method"], sort=False):
        runs = [curve for _, curve in part.groupby("sample")]
        chosen = pd.DataFrame(curve.iloc[-1] for curve in runs)
        for ax, metric in zip(grid[:, sizes.index(size)], panels, strict=True):
            for curve in runs:
                ax.plot(
                    curve.epoch[1:-1], curve[metric][1:-1], color=COLOURS[loss], lw=0.5, alpha=0.4
                )
            style = {"color": COLOURS[loss], "edgecolor": "white", "s": 28, "zorder": 3}
            ax.scatter(chosen.epoch, chosen[metric], label=loss, **style)
    for (top, _, bottom), size in zip(grid.T, sizes, strict=True):
        top.set_title(size)
        bottom.axhline(chosen.true_width.mean(), color="black", linestyle=":", label="Truth")
        bottom.set_xlabel("Epoch")
    for ax, label in zip(grid[:, 0], panels.values(), strict=True):
        ax.set(ylabel=label, ylim=(0, None), xlim=(0, None))
    figure.legend(*bottom.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def early_and_late(rows: pd.DataFrame) -> Figure:
    figure, (upper, lower) = plt.subplots(2, figsize=(NARROW, 3.8))
    sizes, colours = with_all(rows), {"SQR, late": RED}
    losses = contrasts(sizes, "loss", colours, "SQR, early")
    dot_plot(upper, losses, colours, "Pinball loss, late ÷ early")
    shade_margin(upper, 1, 0.03)
    errors = contrasts(sizes, "error", colours, "SQR, early", difference)
    dot_plot(lower, errors, colours, "Calibration error, late less early")
    shade_margin(lower, 0, 0.01)
    return figure


def real(rows: pd.DataFrame) -> Figure:
    figure, (left, right) = plt.subplots(2, figsize=(NARROW, 6.6))
    tables = with_all(rows)
    methods = methods_in(rows, "coverage", LOSSES)
    panels = {"calibration_error": "Calibration error", "coverage": "Coverage of 90% intervals"}
    for ax, (metric, label) in zip((left, right), panels.items(), strict=True):
        dot_plot(ax, means(tables, metric, methods), COLOURS, label)
    for method, grey in {"SQR, recalibrated": "0.94", "SQR": "0.86"}.items():
        shade_chance(left, tables, "calibration_expected", method, grey)
    right.axvline(0.9, color="black", linestyle=":", linewidth=1)
    figure.legend(*left.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure
