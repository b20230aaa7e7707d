"""Split-conformal quantiles."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from calibthesis._checks import LEVEL_TOLERANCE, Array
from calibthesis.forecasts import Forecast
from calibthesis.recalibrate._base import Bounds, Recalibrator
from calibthesis.recalibrate._ranks import conformal_rank, rows_needed

_FLOORS = (0.1, 0.25, 0.5, 0.75)  # quantiles of the widths
_MAX_SCORE_RATIO = 0.9  # of the check score to the default's, below which another floor is used


class _Correction(NamedTuple):
    shifts: Array
    sources: Array  # the observation behind each shift
    relative: bool
    floor: float = 0  # the least width by which an error is divided


class ConformalRecalibrator(Recalibrator):
    r"""Split conformal prediction: shifts each quantile by an order statistic of its errors.

    .. math:: Q'_p = Q_p + s \, e_{(k)}, \qquad e_i = (y_i - Q_p(x_i)) / s_i

    The rank :math:`k` is :math:`\lfloor (n+1)p \rfloor` below the median and
    :math:`\lceil (n+1)p \rceil` otherwise. On exchangeable rows :math:`P(Y < Q'_p) \le p` below
    the median and :math:`P(Y \le Q'_p) \ge p` above, so central intervals cover at least as
    promised. Quantiles that would cross are moved outward, which keeps that guarantee.

    Arguments:
        levels: The levels returned; by default a :class:`~calibthesis.QuantileForecast`'s own, and
            otherwise 0.01, …, 0.99. Level :math:`p` needs :math:`1 / \min(p, 1 - p) - 1` rows in
            each group. A default grid drops what it cannot support, down to two levels; levels
            given here raise an error instead.
        normalize: Whether :math:`s` is the forecast's 90% width. Otherwise, or if any calibration
            row has no width, :math:`s = 1`, as in conformalised quantile regression. Nearly
            zero widths can blow every interval up. So :math:`s = 1`, or a floor under the widths,
            is used instead if it lowers the check score of the calibration rows by a tenth. That
            choice sees the rows, so near that line the guarantee is exact only with False.
        bounds: The least and the greatest value that the target can take, such as ``(0, None)``.
            The result's mass beyond a bound is moved onto it, for its mean and every score too.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> f = GaussianForecast(np.zeros(9), np.ones(9))
        >>> recalibrator = ConformalRecalibrator(levels=[0.25, 0.75]).fit(np.arange(1, 10), f)
        >>> recalibrator.transform(f[0]).quantiles
        array([[2., 8.]])
    """

    def __init__(
        self,
        *,
        levels: ArrayLike | None = None,
        normalize: bool = True,
        bounds: Bounds | None = None,
    ) -> None:
        self.levels = levels
        self.normalize = normalize
        self.bounds = bounds

    def _supported(self, levels: Array, sizes: dict[Any, int]) -> Array:
        group, rows = min(sizes.items(), key=lambda item: item[1])
        needed = np.array([rows_needed(p) for p in levels])
        must_keep = np.argsort(needed)[1] if self.levels is None else needed.argmax()
        if needed[must_keep] > rows:
            holder = "y" if group is None else f"group {group!r}"
            raise ValueError(
                f"level {levels[must_keep]:g} needs at least {needed[must_keep]} calibration rows, "
                f"but {holder} has {rows}"
            )
        return levels[needed <= rows]

    def _learn(self, y: Array, forecast: Forecast) -> _Correction:
        width, residuals = _width(forecast), y - forecast.quantile(self.levels_).T
        ranks = [conformal_rank(p, len(y)) - 1 for p in self.levels_]

        def fitted(floor: float | None) -> tuple[float, _Correction]:
            scale = np.ones(len(y)) if floor is None else width.clip(floor)
            rows = [
                np.argpartition(residual / scale, k)[k]
                for residual, k in zip(residuals, ranks, strict=True)
            ]
            shifts = residuals[np.arange(len(rows)), rows] / scale[rows]
            remaining = residuals - shifts[:, None] * scale
            score = np.mean(remaining * (self.levels_[:, None] - (remaining < 0)))
            return score, _Correction(shifts, y[rows], floor is not None, floor or 0)

        default = fitted(0 if self.normalize and (width > 0).all() else None)
        if not self.normalize:
            return default[1]
        floors = [None, *filter(None, np.unique(np.quantile(width, _FLOORS)).tolist())]
        best = min(map(fitted, floors), key=lambda fit: fit[0])
        return best[1] if best[0] < _MAX_SCORE_RATIO * default[0] else default[1]

    def _apply(self, correction: _Correction, forecast: Forecast) -> Array:
        old = forecast.quantile(self.levels_)
        new = old + correction.shifts * (
            _width(forecast).clip(correction.floor)[:, None] if correction.relative else 1
        )
        # A quantile that misses a tied observation by rounding alone would lose all its mass.
        rounding = 8 * np.finfo(float).eps * (np.abs(old) + np.abs(new))
        new = np.where(np.abs(new - correction.sources) <= rounding, correction.sources, new)
        middle = np.searchsorted(self.levels_, 0.5 - LEVEL_TOLERANCE)
        lower = np.minimum.accumulate(new[:, ::-1], axis=1)[:, ::-1]
        return np.hstack([lower[:, :middle], np.maximum.accumulate(new[:, middle:], axis=1)])


def _width(forecast: Forecast) -> Array:
    return np.diff(forecast.quantile([0.05, 0.95]))[:, 0]
