"""Plots of one forecast against its observations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.stats import binom

from calibthesis import metrics
from calibthesis._checks import Array, as_count, as_groups, as_levels, as_vector
from calibthesis._random import Seed
from calibthesis.forecasts import ClassForecast, QuantileForecast
from calibthesis.forecasts._base import Forecast, observations
from calibthesis.forecasts._joint import AnyForecast
from calibthesis.metrics import _dependence
from calibthesis.metrics._outcomes import SupportedForecast, quantile_ranks
from calibthesis.plots._style import as_text, axes, escape_label

_NULL_BAND: dict[str, Any] = {"color": "0.88", "linewidth": 0, "zorder": 0}
_IDEAL: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 1}


def plot_reliability(
    y: ArrayLike,
    forecast: SupportedForecast,
    *,
    levels: ArrayLike | None = None,
    confidence: float = 0.95,
    n_calibration: int | None = None,
    random_state: Seed = 0,
    time: Any = None,
    clusters: Any = None,
    of: Any = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draws :func:`~calibthesis.metrics.reliability`, with its simultaneous band in grey.

    Here and in the other plots, further keywords such as ``label`` and ``color`` go to Matplotlib.
    Labels, and the names of columns and groups, are shown as they are, and never as mathtext.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> ax = plot_reliability([-1, 0, 2], GaussianForecast([0, 0, 0], [1, 1, 1]), label="mine")
    """
    table = metrics.reliability(
        y,
        forecast,
        levels=levels,
        confidence=confidence,
        n_calibration=n_calibration,
        random_state=random_state,
        time=time,
        clusters=clusters,
        of=of,
    )
    stated = "Stated probability" if isinstance(forecast, ClassForecast) else "Stated level"
    ax = _diagonal(axes(ax), stated, "Observed share")
    ax.fill_between(table.level, table.lower, table.upper, **_NULL_BAND)
    ax.plot(table.level, table.observed, **escape_label(style))
    return ax


def plot_pit(
    y: ArrayLike,
    forecast: AnyForecast,
    *,
    bins: int = 10,
    random_state: Seed = 0,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draws the histogram of :func:`~calibthesis.metrics.pit`, over each bar's 95% null range.

    A ∪ means too narrow, a ∩ too wide, and a slope a bias. For a
    :class:`~calibthesis.QuantileForecast` the bars end at its own levels, and ties count as in
    :func:`~calibthesis.metrics.reliability`. The range assumes independent rows.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> ax = plot_pit([-1, 0, 2], GaussianForecast([0, 0, 0], [1, 1, 1]))
    """
    edges = np.linspace(0, 1, as_count(bins, "bins") + 1)
    if isinstance(forecast, QuantileForecast):
        levels = np.unique(
            forecast.levels[np.abs(forecast.levels[:, None] - edges[1:-1]).argmin(0)]
        )
        edges = np.r_[0, levels, 1]
        shares = (
            np.diff(np.r_[0, quantile_ranks(y, forecast, levels, 0).observed(), 1])
            if bins > 1
            else 1
        )
    else:
        shares = np.histogram(metrics.pit(y, forecast, random_state), edges)[0] / len(forecast)
    widths = np.diff(edges)
    heights = shares / widths
    lower, upper = np.array(binom.interval(0.95, len(forecast), widths)) / len(forecast) / widths
    ax = axes(ax)
    ax.bar(edges[:-1], upper - lower, widths, lower, align="edge", **_NULL_BAND)
    ax.axhline(1, **_IDEAL)
    style.setdefault("lw" if "lw" in style else "linewidth", 1.5)
    ax.stairs(heights, edges, **escape_label(style))
    ax.set(xlabel="PIT value", ylabel="Density", xlim=(0, 1))
    return ax


def plot_intervals(
    y: ArrayLike,
    forecast: Forecast,
    x: ArrayLike | None = None,
    *,
    coverages: Sequence[float] = (0.5, 0.9),
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draws the median, central intervals and observations along ``x``, shape :math:`(n,)`.

    Without ``x``, rows are put in the order of their medians.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> ax = plot_intervals([-1, 0, 2], GaussianForecast([0, 1, 2], [1, 1, 1]))
    """
    y = observations(y, forecast)
    label = "Rows, by predicted median" if x is None else getattr(x, "name", None) or "x"
    along = forecast.quantile(0.5)[:, 0] if x is None else as_vector(x, "x", len(y))
    order = np.argsort(along, kind="stable")
    along = np.arange(len(y)) if x is None else along[order]
    ax = draw_bands(axes(ax), along, forecast[order], coverages, **style)
    ax.scatter(along, y[order], s=4, color="0.15", alpha=0.6, linewidth=0)
    ax.set(xlabel=as_text(label), ylabel="y")
    return ax


def plot_group_calibration(
    y: ArrayLike,
    forecast: SupportedForecast,
    groups: Any,
    *,
    levels: ArrayLike | None = None,
    random_state: Seed = 0,
    time: Any = None,
    clusters: Any = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draws each group's calibration error as a dot, over a bar for the error expected by chance.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> f = GaussianForecast([0, 0, 0], [1, 1, 1])
        >>> ax = plot_group_calibration([-1, 0, 2], f, ["a", "a", "b"])
    """
    table = metrics.group_calibration(
        y, forecast, groups, levels=levels, random_state=random_state, time=time, clusters=clusters
    )
    positions = np.arange(len(table))
    ax = axes(ax)
    ax.bar(positions, table["expected"], **_NULL_BAND)
    ax.plot(positions, table["error"], "o", **escape_label(style))
    ax.set_xticks(positions, [as_text(label) for label in table.index])
    ax.set(xlabel=as_text(getattr(groups, "name", None) or "Group"), ylabel="Calibration error")
    return ax


def plot_coverage(
    y: ArrayLike,
    forecast: AnyForecast,
    time: Any,
    *,
    coverage: float = 0.9,
    periods: int = 10,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draws :func:`~calibthesis.metrics.coverage` in successive periods of equally many rows.

    ``time`` holds any sortable values, shape :math:`(n,)`. A period is drawn at its middle.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> ax = plot_coverage([-1, 0, 2], GaussianForecast([0, 0, 0], [1, 1, 1]), [1, 2, 3])
    """
    held = metrics.coverage(y, forecast, coverage, average=False)
    ranks, labels = as_groups(time, len(held), "time")
    blocks = _dependence.periods(ranks, as_count(periods, "periods"))
    rows = pd.DataFrame({"held": held, "rank": ranks}).groupby(blocks)
    midpoints = labels[rows["rank"].median().astype(int)]
    ax = axes(ax)
    ax.axhline(coverage, **_IDEAL)
    along = midpoints if midpoints.dtype.kind in "iufM" else [as_text(label) for label in midpoints]
    style.setdefault("marker", "o")
    ax.plot(along, rows.held.mean(), **escape_label(style))
    ax.tick_params("x", labelrotation=0 if midpoints.dtype.kind in "iuf" else 30)
    ax.set(xlabel=as_text(getattr(time, "name", None) or "Time"), ylabel="Coverage")
    return ax


def plot_classification_reliability(
    y: ArrayLike, probabilities: ArrayLike, *, bins: int = 15, ax: Axes | None = None, **style: Any
) -> Axes:
    """Draws :func:`~calibthesis.metrics.classification_reliability`, with 95% binomial ranges.

    Example:
        >>> ax = plot_classification_reliability([0, 1, 1], [0.2, 0.7, 0.9])
    """
    table = metrics.classification_reliability(y, probabilities, bins=bins)
    ax = _diagonal(axes(ax), "Stated probability", "Observed frequency")
    ax.vlines(table.confidence, table.lower, table.upper, color=_NULL_BAND["color"], linewidth=6)
    style.setdefault("marker", ".")
    ax.plot(table.confidence, table.frequency, **escape_label(style))
    return ax


def draw_bands(
    ax: Axes, x: Array, forecast: Forecast, coverages: Sequence[float], **style: Any
) -> Axes:
    """Draws the median and nested central intervals over increasing ``x``."""
    (line,) = ax.plot(x, forecast.quantile(0.5), **escape_label(style))
    for coverage in as_levels(coverages, "coverages"):
        ax.fill_between(x, *forecast.interval(coverage), color=line.get_color(), alpha=0.2, lw=0)
    return ax


def _diagonal(ax: Axes, xlabel: str, ylabel: str) -> Axes:
    ax.plot([0, 1], [0, 1], **_IDEAL)
    ax.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return ax
