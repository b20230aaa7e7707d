"""The figures of the chapter on joint calibration."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calibthesis import metrics
from calibthesis._checks import Array
from calibthesis.experiments.hdr.measures import (
    RESAMPLERS,
    RHO,
    gaussian,
    hdr_projection,
    recalibrate,
)
from calibthesis.experiments.hdr.rollout import STEP, STEPS
from calibthesis.experiments.shared.plotting import (
    Colours,
    by_row,
    dot_plot,
    gains_over,
    group_rows,
    means,
    shade_margin,
)
from calibthesis.experiments.shared.tables import methods_in
from calibthesis.forecasts import JointForecast
from calibthesis.pipeline.estimates import difference, level, ratio
from calibthesis.plots import plot_reliability
from calibthesis.plots._style import (
    BLUE,
    GREEN,
    GREY,
    INDIGO,
    NARROW,
    ORANGE,
    PINK,
    SKY,
    WIDTH,
    WINE,
)

COLOURS = Colours(
    {
        "Base": GREY,
        "Marginal": ORANGE,
        "Published, no ADJUST": PINK,
        "Published": WINE,
        "Our ADJUST alone": GREEN,
        "Ours, no ADJUST": SKY,
        "Ours": INDIGO,
    }
)


def mirrored(rows: int) -> Figure:
    y, forecast = gaussian(rows, rho=RHO).sample(1, 0)[:, 0], gaussian(rows, rho=-RHO)
    figure, grid = plt.subplots(2, 2, figsize=(0.7 * WIDTH, 5.4))
    _scatter(grid[0, 0], y, forecast, BLUE, "Samples")
    for d, style in enumerate(("-", "--")):
        plot_reliability(*metrics.project(y, forecast, d), ax=grid[0, 1], color=BLUE, ls=style)
    _scatter(grid[1, 0], y, forecast, BLUE, "50% and 90% regions", regions=True)
    plot_reliability(y, forecast, ax=grid[1, 1], color=BLUE)
    grid[0, 1].set_title("Each target alone")
    grid[1, 1].set_title("HDR calibration")
    return figure


def repair(rows: int) -> Figure:
    held_out, y = gaussian(rows, rho=RHO).sample(2, 0).swapaxes(0, 1)
    wide = gaussian(rows, (1, -0.5), 1.4)
    figure, grid = plt.subplots(2, 3, figsize=(WIDTH, 5.2))
    for (left, middle, right), (name, method), title in zip(
        grid, RESAMPLERS.items(), ("Regions as given", "Regions after ADJUST"), strict=True
    ):
        after, colour = recalibrate(method, held_out, wide, wide), COLOURS[name]
        _scatter(left, y, after.base, colour, title, regions=True)  # type: ignore[attr-defined]
        _scatter(middle, y, after, colour, "Resampled points")
        plot_reliability(*hdr_projection(y, after), n_calibration=rows, ax=right, color=colour)
        right.set_title("Their HDR calibration")
    return figure


def scales(rows: pd.DataFrame) -> Figure:
    figure, row = plt.subplots(2, figsize=(NARROW, 5.4), sharey=True)
    for ax, (case, part) in zip(row, rows.groupby("dataset", sort=False), strict=True):
        errors, counts = part[part.metric == "error"], sorted(part.targets.unique())
        sns.lineplot(
            errors,
            x="targets",
            y="value",
            hue="method",
            palette=COLOURS.of(errors.method),
            marker="o",
            seed=0,
            ax=ax,
        )
        ax.axhspan(0, part.value[part.metric == "expected"].mean(), color="0.88", zorder=0)
        ax.set(xscale="log", title=case, xlabel="Targets", ylabel="HDR error", ylim=(0, None))
        ax.set_xticks(counts, counts)
        ax.minorticks_off()
        handles, labels = ax.get_legend_handles_labels()
        ax.legend().remove()
    figure.legend(handles, labels, loc="outside upper center", ncols=3)
    return figure


def real(rows: pd.DataFrame) -> Figure:
    bases, methods = group_rows(rows, "base"), methods_in(rows, "hdr_error", COLOURS)
    figure, column = plt.subplots(len(bases), figsize=(NARROW, 4.6), sharex=True)
    for ax, (base, part) in zip(column, bases.items(), strict=True):
        dot_plot(ax, by_row(means({base: part}, "hdr_error", methods)), COLOURS, "")
        ax.axvspan(0, level(part, "hdr_expected", "Ours").mean, color="0.92", zorder=0)
        ax.set_title(base)
    ax.set(xlabel="HDR error", xlim=0)
    return figure


def accuracy(rows: pd.DataFrame) -> Figure:
    """What each method gains in energy score, and what each ADJUST gains in variogram score."""
    figure, (upper, lower) = plt.subplots(2, figsize=(NARROW, 3.8), height_ratios=[3, 1])
    methods = methods_in(rows, "energy", COLOURS)[1:]
    energies = by_row(gains_over({"": rows}, "energy", methods, "Base"))
    dot_plot(upper, energies, COLOURS, "The base's energy score\n÷ this one's")
    adjusts = {
        m: {m: ratio(rows, "variogram", f"{m}, no ADJUST", m)} for m in ("Published", "Ours")
    }
    dot_plot(lower, adjusts, COLOURS, "Variogram score without\nADJUST ÷ with it")
    for ax in (upper, lower):
        shade_margin(ax, 1, 0.03)
    return figure


def one_step(rows: pd.DataFrame) -> Figure:
    figure, ax = plt.subplots(figsize=(NARROW, 2.2))
    gains = {
        base: {m: difference(part, "hdr_error", "Base", m) for m in part.method.unique()[1:]}
        for base, part in reversed(list(group_rows(rows).items()))
    }
    dot_plot(ax, gains, COLOURS, "The base's HDR error less this one's")
    shade_margin(ax, 0, 0.01)
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def rivers(rows: pd.DataFrame) -> Figure:
    figure, row = plt.subplots(2, figsize=(NARROW, 5))
    hours = STEP * np.arange(1, STEPS + 1)
    for method in rows.method.unique():
        energies = [ratio(rows, f"energy_{h}", "Base", method) for h in hours]
        coverages = [level(rows, f"coverage_{h}", method) for h in hours]
        for ax, estimates in zip(row, (energies, coverages), strict=True):
            mean, low, high = np.transpose([(e.mean, e.low, e.high) for e in estimates])
            ax.plot(hours, mean, color=COLOURS[method], label=method)
            ax.fill_between(hours, low, high, color=COLOURS[method], alpha=0.12, linewidth=0)
    row[0].set(xlabel="Hours ahead", ylabel="The base's energy\nscore ÷ this one's")
    row[1].set(xlabel="Hours ahead", ylabel="Coverage of\n90% intervals")
    row[1].axhline(0.9, color="black", linestyle=":", linewidth=1)
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def _scatter(
    ax: Axes, y: Array, forecast: JointForecast, colour: str, title: str, regions: bool = False
) -> None:
    """Observations in black, beside the forecast's draws or its 50% and 90% regions."""
    ax.scatter(y[:400, 0], y[:400, 1], s=3, color="black", linewidth=0)
    if regions:
        mesh = np.stack(np.meshgrid(*[np.linspace(-5, 5, 120)] * 2), axis=-1)
        mass = forecast[[0] * 120**2].hpd(mesh.reshape(-1, 2)).reshape(120, 120)
        ax.contour(mesh[..., 0], mesh[..., 1], mass, [0.5, 0.9], colors=colour)
    else:
        draws = forecast[:400].sample(1, 1)[:, 0]
        ax.scatter(draws[:, 0], draws[:, 1], s=5, color=colour, linewidth=0)
    ax.set(xlim=(-5, 5), ylim=(-5, 5), xticks=[-4, 0, 4], yticks=[-4, 0, 4])
    ax.set(xlabel="$y_1$", ylabel="$y_2$", title=title)
