"""The figures of the chapter on Learn-by-Calibrating."""

from collections.abc import Mapping

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calibthesis.data.synthetic import NOISES, noisy_sine
from calibthesis.experiments.lbc.dependence import curve_with_band
from calibthesis.experiments.shared.plotting import (
    Colours,
    contrasts,
    dot_plot,
    gains_over,
    group_rows,
    means,
    shade_chance,
    shade_margin,
    with_all,
)
from calibthesis.experiments.shared.point_losses import LOSSES
from calibthesis.lbc._regressor import COVERAGES
from calibthesis.pipeline.estimates import ratio
from calibthesis.plots import plot_partial_dependence
from calibthesis.plots._style import (
    BLUE,
    GREEN,
    GREY,
    INDIGO,
    NARROW,
    ORANGE,
    PINK,
    RED,
    SKY,
    WIDTH,
    WINE,
)

COLOURS = Colours(
    {"ℓ2": GREY, "Huber": ORANGE, "ℓ1": SKY, "ε-insensitive": INDIGO, "quantile Huber": PINK}
)
COLOURS |= {"LbC": WINE, "LbC, all levels": RED, "LbC, λ = 0": PINK, "Huber, tuned": SKY}
COLOURS |= {"Ours": GREEN, "Ours, one level": BLUE, "Ours, two widths": "black"}


def losses() -> Figure:
    r, centres = torch.linspace(-1, 1, 401), torch.linspace(0, 0.5, 251)
    _, noisy, curve = noisy_sine(NOISES[2], 5000, seed=0)
    noise = torch.tensor(noisy - curve)
    figure, (left, right) = plt.subplots(2, figsize=(NARROW, 5.4))
    right.hist(noise, np.linspace(0, 0.8, 33), density=True, color="0.88")
    for name, loss in LOSSES.items():
        setting = torch.tensor({"Huber": 0.3, "ε-insensitive": 0.2}.get(name, 0.25))
        left.plot(r, loss(r, setting), color=COLOURS[name], label=name)
        best = loss(noise - centres[:, None], setting).mean(1).argmin()
        right.axvline(centres[best], color=COLOURS[name])
    left.set(xlabel="Residual", ylabel="Loss", xticks=[-1, 0, 1])
    right.set(xlabel="Distance above the noise-free curve", ylabel="Density of the noise")
    left.legend(loc="upper center")
    return figure


def alternation(rows: pd.DataFrame) -> Figure:
    histories = group_rows(rows.set_index("epoch"), "method")
    figure, grid = plt.subplots(
        2, len(histories), figsize=(WIDTH, 4), sharex=True, sharey="row", height_ratios=[2, 1]
    )
    for (top, bottom), (name, history) in zip(grid.T, histories.items(), strict=True):
        for alpha, colour in zip(COVERAGES, sns.color_palette("viridis", 6), strict=True):
            top.plot(history[f"held_{alpha}"], color=colour)
            top.axhline(alpha, color=colour, linestyle=":", linewidth=0.8)
        bottom.plot(history.mae, color="black")
        top.set(title=name, yticks=COVERAGES)
        bottom.set(xlabel="Epoch")
    grid[0, 0].set_ylabel("Coverage of new rows")
    grid[1, 0].set(ylabel="Mean abs. error", ylim=(0, None))
    return figure


def sines(fits: pd.DataFrame, rows: int) -> Figure:
    figure, row = plt.subplots(3, figsize=(NARROW, 7), sharex=True)
    axes, x = dict(zip(NOISES, row, strict=True)), np.linspace(-1, 1, 200)
    for noise, ax in axes.items():
        X, y, _ = noisy_sine(noise, rows, seed=0)
        ax.scatter(X.x, y, s=4, color="0.75", linewidth=0)
        ax.plot(x, np.sin(3 * x), "k:", label="Noise-free")
        ax.set(title=noise.capitalize(), ylabel="$y$", ylim=(-1.3, 2))
    for (noise, method), fit in fits.groupby(["noise", "method"], sort=False):
        axes[noise].plot(fit.x, fit.prediction, color=COLOURS[method], linewidth=1.1, label=method)
    row[-1].set(xlabel="$x$", xticks=[-1, 0, 1])
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def sine_errors(rows: pd.DataFrame) -> Figure:
    figure, (upper, lower) = plt.subplots(2, figsize=(NARROW, 4.2), height_ratios=[3, 2])
    noises = {name.replace(" with", "\nwith"): part for name, part in group_rows(rows).items()}
    dot_plot(
        upper,
        contrasts(noises, "mse", ["ℓ2", "Huber"], "LbC"),
        COLOURS,
        "Their squared error ÷ LbC's",
    )
    tuned = gains_over(noises, "mse", ["Huber, tuned"], "LbC")
    dot_plot(lower, tuned, COLOURS, "LbC's squared error ÷ the tuned Huber's")
    for ax in (upper, lower):
        shade_margin(ax, 1, 0.03)
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def real(rows: pd.DataFrame) -> Figure:
    figure, (*upper, lower) = plt.subplots(3, figsize=(NARROW, 8))
    tables, methods = with_all(rows), rows.method.unique()
    for ax, (metric, name) in zip(
        upper, {"rmse": "RMSE", "interval_score": "interval score"}.items(), strict=True
    ):
        _plot_ratios(
            ax, rows, metric, dict.fromkeys(methods[1:], "ℓ2"), f"ℓ2's {name} ÷ this one's"
        )
    dot_plot(lower, means(tables, "pooled_error", methods), COLOURS, "Gap in coverage")
    shade_chance(lower, tables, "pooled_expected", "ℓ2")
    figure.legend(*lower.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def variants(rows: pd.DataFrame) -> Figure:
    figure, ax = plt.subplots(figsize=(NARROW, 4))
    pairs = {method: method.partition(",")[0] for method in rows.method.unique() if "," in method}
    _plot_ratios(ax, rows, "interval_score", pairs, "Interval score without the change ÷ with")
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def small_data(rows: pd.DataFrame) -> Figure:
    figure, ax = plt.subplots(figsize=(NARROW, 2.8))
    _plot_ratios(ax, rows, "rmse", {"LbC": "ℓ2"}, "ℓ2's RMSE ÷ LbC's")
    return figure


def dependence(rows: pd.DataFrame) -> Figure:
    figure, grid = plt.subplots(2, 3, figsize=(WIDTH, 5), sharex="col")
    units = [("°C", "Output (MW)"), ("mbar", "Output (MW)"), ("years", "Charges (dollars)")]
    for (top, bottom), (label, part), (unit, target) in zip(
        grid.T, group_rows(rows, "feature").items(), units, strict=True
    ):
        tables = [table.drop(columns=["feature", "refit"]) for _, table in part.groupby("refit")]
        plot_partial_dependence(tables[0], ax=top, color=WINE)
        for curve in map(curve_with_band, tables):
            top.plot(curve.prediction, color="0.3", linewidth=0.3, alpha=0.5)
            bottom.plot(curve.upper - curve.lower, color=WINE, linewidth=0.5, alpha=0.6)
        top.set(xlabel="", ylabel=target)
        bottom.set(xlabel=f"{label} ({unit})", ylabel="Width of the 90% band", ylim=(0, None))
    return figure


def _plot_ratios(
    ax: Axes, rows: pd.DataFrame, metric: str, bases: Mapping[str, str], label: str
) -> None:
    ratios = {
        name: {method: ratio(part, metric, base, method) for method, base in bases.items()}
        for name, part in with_all(rows).items()
    }
    dot_plot(ax, ratios, COLOURS, label)
    shade_margin(ax, 1, 0.03)
