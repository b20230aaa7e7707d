"""A band around a path."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from calibthesis._checks import as_vector, check_rows, require
from calibthesis.plots._style import BLUE, RED, axes, escape_label

_BAND: dict[str, Any] = {"color": BLUE, "alpha": 0.25, "linewidth": 0}


def plot_band(
    lower: ArrayLike,
    upper: ArrayLike,
    y: ArrayLike | None = None,
    *,
    steps: ArrayLike | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draws one row of :meth:`~calibthesis.hdr.ConformalBands.predict`, with the observed path.

    ``lower``, ``upper`` and ``y`` have shape :math:`(D,)`, and so have the ``steps``, which are
    numbers or dates, by default 1, …, D. Observations outside the band are marked.

    Example:
        >>> ax = plot_band([-1, -2, -3], [1, 2, 3], [0, 2.5, 1], label="90% band")
    """
    low = as_vector(lower, "lower")
    high = as_vector(upper, "upper", len(low))
    require(high >= low, high, "upper", "at least lower")
    path = None if y is None else as_vector(y, "y", len(low))
    x = np.arange(1, len(low) + 1) if steps is None else np.ravel(steps)
    check_rows(x, "steps", len(low))
    ax = axes(ax)
    ax.fill_between(x, low, high, **_BAND | escape_label(style))
    if path is not None:
        outside = (path < low) | (path > high)
        ax.plot(x, path, color="black", marker=".", label="Observed")
        if outside.any():
            ax.plot(x[outside], path[outside], "X", color=RED, label="Outside the band")
    ax.set(xlabel="Step", ylabel="Target")
    if steps is None:
        ax.locator_params(axis="x", integer=True)
    return ax
