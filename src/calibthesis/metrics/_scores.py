"""Proper scores, coverage and width."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calibthesis._checks import LEVEL_TOLERANCE, Array
from calibthesis.forecasts._base import Forecast, check_forecast, grid, observations
from calibthesis.forecasts._class import ClassForecast
from calibthesis.forecasts._joint import AnyForecast, JointForecast
from calibthesis.forecasts._quantile import QuantileForecast
from calibthesis.forecasts._rows import chunks
from calibthesis.forecasts._sample import SampleForecast
from calibthesis.metrics._class_scores import class_score, log_losses


def by_chunks(
    function: Callable[..., Array], forecast: Forecast, *arrays: Array, width: int = 1
) -> Array:
    """Returns ``function(forecast, *arrays)``, computed in chunks of rows to bound memory."""
    pieces = chunks(len(forecast), max(width, forecast._width))
    return np.concatenate([function(forecast[rows], *(a[rows] for a in arrays)) for rows in pieces])


def reduce(scores: Array, average: bool) -> Any:
    return float(scores.mean()) if average else scores


def paired(levels: Array) -> Array:
    """Returns the positions of the levels p < 1/2 and 1 − p that are both there, shape (2, J)."""
    partner = np.searchsorted(levels[:-1], 1 - levels - LEVEL_TOLERANCE)
    found = np.abs(levels + levels[partner] - 1) <= LEVEL_TOLERANCE
    lower = np.flatnonzero(found & (partner > np.arange(len(levels))))
    return np.stack([lower, partner[lower]])


def require_pairs(levels: Array) -> Array:
    pairs = paired(levels)
    if not pairs.size:
        raise ValueError(f"levels must hold a pair p and 1 − p to form an interval, not {levels}")
    return pairs


def check_score(
    y: ArrayLike, forecast: Forecast, *, levels: ArrayLike | None = None, average: bool = True
) -> Any:
    r"""Returns the pinball loss, averaged over quantile levels.

    .. math:: \frac{1}{K} \sum_p (y - Q_p)(p - \mathbb{1}[y < Q_p])

    Arguments:
        y: Observations, shape :math:`(n,)`.
        forecast: One distribution per row.
        levels: By default a :class:`~calibthesis.QuantileForecast`'s own, and otherwise
            0.01, …, 0.99. The score depends on them, so give one grid to all whom you compare.
        average: False gives a score per row, shape :math:`(n,)`, in place of their mean.

    Example:
        >>> from calibthesis import QuantileForecast
        >>> check_score([4], QuantileForecast([[0, 2]], [0.25, 0.75]))
        1.25
    """
    y = observations(y, forecast)
    p = grid(forecast, levels)
    return reduce(_weighted_pinball(y, forecast, p, np.full(len(p), 1 / len(p))), average)


def interval_score(
    y: ArrayLike, forecast: Forecast, *, levels: ArrayLike | None = None, average: bool = True
) -> Any:
    r"""Returns the interval score, averaged over the central intervals that the levels form.

    .. math:: (u - l) + \frac{2}{\alpha} (l - y)_+ + \frac{2}{\alpha} (y - u)_+

    Here :math:`l = Q_{\alpha/2}` and :math:`u = Q_{1 - \alpha/2}`. A level :math:`p` without
    :math:`1 - p` is left out. The arguments are those of :func:`check_score`.

    Example:
        >>> from calibthesis import QuantileForecast
        >>> interval_score([4], QuantileForecast([[0, 2]], [0.25, 0.75]))
        10.0
    """
    y = observations(y, forecast)
    p = grid(forecast, levels)
    p = p[np.sort(require_pairs(p), axis=None)]
    return reduce(_weighted_pinball(y, forecast, p, 2 / len(p) / np.minimum(p, 1 - p)), average)


def crps(y: ArrayLike, forecast: Forecast, *, average: bool = True, fair: bool = False) -> Any:
    r"""Returns the continuous ranked probability score, exactly, for ``y`` of shape :math:`(n,)`.

    .. math:: \int (F(t) - \mathbb{1}[y \le t])^2 \, dt

    A :class:`~calibthesis.SampleForecast` of :math:`M` draws scores worse than the distribution
    that they came from, by :math:`\mathbb{E} |\hat Y - \hat Y'| / 2M`. ``fair=True`` removes that,
    so that ensembles of different sizes can be compared. Other forecasts need no adjustment.

    Example:
        >>> f = SampleForecast([[-1, 1]])
        >>> crps([0], f), crps([0], f, fair=True)
        (0.5, 0.0)
    """

    def score(f: Forecast, y: Array) -> Array:
        plain = f._crps(y)
        if not (fair and isinstance(f, SampleForecast)):
            return plain
        absolute_error = np.abs(f.samples - y[:, None]).mean(axis=1)
        return plain - (absolute_error - plain) / max(f._width - 1, 1)

    return reduce(by_chunks(score, forecast, observations(y, forecast)), average)


def log_score(y: ArrayLike, forecast: AnyForecast | ClassForecast, *, average: bool = True) -> Any:
    r"""Returns :math:`-\log f(y)`, for any forecast with a density, joint ones included.

    For a :class:`~calibthesis.ClassForecast`, :math:`f(y)` is the probability of the label, and
    the score is infinite if that is 0. With ``average=False``, a row labelled −100 gets NaN.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> round(log_score([0], GaussianForecast([0], [1])), 3)
        0.919
    """
    if isinstance(forecast, ClassForecast):
        return class_score(log_losses, y, forecast, average)
    if not isinstance(forecast, JointForecast):
        y = observations(y, forecast)
    return reduce(-forecast.log_density(y), average)


def coverage(
    y: ArrayLike, forecast: AnyForecast, coverage: float = 0.9, *, average: bool = True
) -> Any:
    """Returns the share of ``y``, shape :math:`(n,)`, in the central interval or on its ends.

    For a joint forecast it is the share in the highest density region.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> coverage([0, 3], GaussianForecast([0, 0], [1, 1]), 0.9)
        0.5
    """
    if isinstance(forecast, JointForecast):
        return reduce(forecast.contains(y, coverage).astype(float), average)
    y = observations(y, forecast)
    lower, upper = _interval(forecast, coverage)
    return reduce(((lower <= y) & (y <= upper)).astype(float), average)


def sharpness(forecast: Forecast, coverage: float = 0.9, *, average: bool = True) -> Any:
    """Returns the mean width of the central interval, in the target's units.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> round(sharpness(GaussianForecast([0], [1]), 0.95), 2)
        3.92
    """
    lower, upper = _interval(check_forecast(forecast), coverage)
    return reduce(upper - lower, average)


def _interval(forecast: Forecast, coverage: float) -> Array:
    return by_chunks(lambda f: np.column_stack(f.interval(coverage)), forecast).T


def _weighted_pinball(y: Array, forecast: Forecast, levels: Array, weights: Array) -> Array:
    def score(f: Forecast, y: Array) -> Array:
        if isinstance(f, QuantileForecast):
            excess = f._scored_quantiles(levels) - y[:, None]
        else:
            excess = f._quantile(levels[None]) - y[:, None]
        return np.maximum(excess, 0) @ weights - excess @ (weights * levels)

    return by_chunks(score, forecast, y, width=len(levels))
