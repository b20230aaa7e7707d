"""Dot plots of estimates with their intervals, for comparing methods."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from calibthesis.pipeline.estimates import Estimate, level, ratio
from calibthesis.plots._style import PALETTE

Groups = Mapping[str, pd.DataFrame]  # tidy rows, by the label of their row in a plot
Estimates = Mapping[str, Mapping[str, Estimate]]  # by group and method


class Colours(dict[str, str]):
    """Each method's colour. A method that has none takes the first that is free, or else black."""

    def __missing__(self, method: str) -> str:
        self[method] = next((colour for colour in PALETTE if colour not in self.values()), "black")
        return self[method]

    def of(self, methods: Iterable[str]) -> dict[str, str]:
        """A palette for seaborn, which wants every key to be there."""
        return {method: self[method] for method in methods}


def group_rows(rows: pd.DataFrame, by: str = "dataset") -> Groups:
    """The rows for each value of a column, in order of first appearance."""
    return dict(iter(rows.groupby(by, sort=False)))


def with_all(rows: pd.DataFrame, by: str = "dataset") -> Groups:
    """The groups of :func:`group_rows`, and last all the rows, which decide a claim."""
    return {**group_rows(rows, by), "All": rows}


def means(groups: Groups, metric: str, methods: Iterable[str]) -> Estimates:
    """Each method's mean in each group."""
    return {name: {m: level(rows, metric, m) for m in methods} for name, rows in groups.items()}


def contrasts(
    groups: Groups, metric: str, methods: Iterable[str], base: str, contrast: Callable = ratio
) -> Estimates:
    """Each method's paired ratio to ``base``, or another contrast with it, in each group."""
    return {
        name: {m: contrast(rows, metric, m, base) for m in methods} for name, rows in groups.items()
    }


def gains_over(
    groups: Groups, metric: str, methods: Iterable[str], base: str, contrast: Callable = ratio
) -> Estimates:
    """The reverse of :func:`contrasts`, so that a method of lower loss lies to the right."""
    return {
        name: {m: contrast(rows, metric, base, m) for m in methods} for name, rows in groups.items()
    }


def by_row(estimates: Estimates) -> Estimates:
    """One group's estimates with a row for each method, so that they need no legend."""
    (methods,) = estimates.values()
    return {method: {method: estimate} for method, estimate in methods.items()}


def dot_plot(ax: Axes, groups: Estimates, colours: Mapping[str, str], label: str) -> None:
    """Draws a row for each group, with a dot and a 95% interval for each of its methods."""
    for row, methods in enumerate(groups.values()):
        offsets = 0.75 * (np.arange(len(methods)) - (len(methods) - 1) / 2) / len(methods)
        for offset, (method, e) in zip(offsets, methods.items(), strict=True):
            extents = [[e.mean - e.low], [e.high - e.mean]]
            style: Any = {"color": colours[method], "label": "" if row else method}
            ax.errorbar(e.mean, row + offset, xerr=extents, fmt="o", markersize=4.5, **style)
        ax.axhline(row + 0.5, color="0.9", linewidth=0.8, zorder=0)
    ax.set(xlabel=label, ylim=(len(groups) - 0.5, -0.5))
    ax.set_yticks(range(len(groups)), list(groups))
    ax.locator_params(axis="x", nbins=5)


def shade_margin(ax: Axes, centre: float, size: float) -> None:
    """Shades the differences from ``centre`` that are too small to matter."""
    ax.axvspan(centre - size, centre + size, color="0.92", zorder=0)
    ax.axvline(centre, color="black", linestyle=":", linewidth=1)


def shade_chance(ax: Axes, groups: Groups, metric: str, method: str, grey: str = "0.92") -> None:
    """Shades each group's row up to ``metric``, the error that chance alone would give."""
    chance = [level(rows, metric, method).mean for rows in groups.values()]
    ax.barh(range(len(groups)), chance, 1, color=grey, zorder=0)
