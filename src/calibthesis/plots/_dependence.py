"""Partial dependence with nested interval bands."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from calibthesis.plots._style import PALETTE, as_text, axes, escape_label


def plot_partial_dependence(
    table: pd.DataFrame, *, max_slices: int = 3, ax: Axes | None = None, **style: Any
) -> Axes:
    """Draws a table from :func:`~calibthesis.lbc.partial_dependence`.

    The first feature runs along the axis, as bands for a number and as bars for text. A second
    feature gives one colour to each of its labels, or to ``max_slices`` values across its range.

    Example:
        >>> table = pd.DataFrame({"dose": [1, 2], "coverage": 0.9, "prediction": [3, 6]})
        >>> ax = plot_partial_dependence(table.assign(lower=[2, 4], upper=[4, 8]))
    """
    names = list(getattr(table, "columns", []))
    if len(names) not in (5, 6) or names[-4:] != ["coverage", "prediction", "lower", "upper"]:
        raise ValueError(f"table must come from partial_dependence, but has the columns {names}")
    ax, (first, *second) = axes(ax), names[:-4]
    slices = [rows for _, rows in table.groupby(second, sort=False)] if second else [table]
    if second and table[second[0]].dtype.kind in "iufM" and len(slices) > max_slices:
        slices = [slices[round(i)] for i in np.linspace(0, len(slices) - 1, max_slices)]
    for index, rows in enumerate(slices):
        line_style = {"color": PALETTE[index % len(PALETTE)]} | style
        if second:
            value = rows[second[0]].iloc[0]
            line_style["label"] = (
                f"{second[0]} = {format(value, '.3g' if isinstance(value, float) else '')}"
            )
        offset = 0.6 * ((index + 0.5) / len(slices) - 0.5)
        _draw(ax, rows, first, offset, escape_label(line_style))
    ax.set(xlabel=as_text(first), ylabel="Prediction")
    if second:
        ax.legend()
    return ax


def _draw(
    ax: Axes, rows: pd.DataFrame, feature: Any, offset: float, line_style: dict[str, Any]
) -> None:
    bands = [band for _, band in rows.groupby("coverage")]
    x, shade = bands[0][feature], {"color": line_style["color"], "alpha": 0.2}
    if x.dtype.kind in "iufM":
        ax.plot(x, bands[0].prediction, **line_style)
        for band in bands:
            ax.fill_between(x, band.lower, band.upper, linewidth=0, **shade)
        return
    positions = np.arange(len(x))
    ax.plot(positions + offset, bands[0].prediction, "o", **line_style)
    for band in bands:
        ax.vlines(positions + offset, band.lower, band.upper, linewidth=12, **shade)
    ax.set_xticks(positions, x.map(as_text))
    ax.set_xlim(-0.5, len(x) - 0.5)
