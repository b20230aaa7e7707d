"""Forecasts given by quantiles."""

import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from calibthesis._checks import LEVEL_TOLERANCE, Array, as_grid, as_levels, as_matrix
from calibthesis.forecasts._base import Forecast, refuse_point_masses


class QuantileForecast(Forecast):
    r"""Predicts quantiles :math:`q_1 \le \dots \le q_K` at levels :math:`p_1 < \dots < p_K`.

    The quantile function is linear between levels. Beyond them it has exponential tails that
    continue the outer slopes; below :math:`p_1`, for instance,

    .. math:: Q(p) = q_1 + \frac{q_2 - q_1}{p_2 - p_1} \, p_1 \log\frac{p}{p_1}.

    Equal quantiles form a point mass. Crossed rows are sorted, and counted in ``n_crossed``.
    Sorting improves their scores, so :func:`~calibthesis.metrics.compare` takes them as given.

    Arguments:
        quantiles: Shape :math:`(n, K)`, with :math:`K \ge 2`.
        levels: The level of each column, in any order, shape :math:`(K,)`. A request within
            :math:`10^{-9}` of one gets that column exactly.

    Example:
        >>> f = QuantileForecast([[0, 8], [8, 0]], [0.1, 0.9])
        >>> f.cdf([4, 2]), f.n_crossed
        (array([0.5, 0.3]), 1)
    """

    _per_row: tuple[str, ...] = ("quantiles", "_crossed")
    _unsorted: Array | None = None  # the quantiles as given, if any row is crossed
    _scored_as_given = False

    def __init__(self, quantiles: ArrayLike, levels: ArrayLike) -> None:
        given = as_levels(levels)
        values = as_matrix(quantiles, "quantiles", "(n, K)")
        if len(given) < 2:
            raise ValueError("levels has one entry, but a QuantileForecast needs two or more")
        if values.shape[1] != len(given):
            raise ValueError(
                f"quantiles has {values.shape[1]} columns, but levels has {len(given)} entries"
            )
        self.levels = as_grid(given)
        self.quantiles = np.take(values, np.argsort(given), axis=1)
        self._crossed = np.any(self.quantiles[:, 1:] < self.quantiles[:, :-1], axis=1)
        if self._crossed.any():
            self._unsorted, self.quantiles = self.quantiles, np.sort(self.quantiles, axis=1)
            self._per_row = (*self._per_row, "_unsorted")

    @property
    def mean(self) -> Array:
        r"""The mean :math:`\int_0^1 Q(p) \, dp`, tails included, shape :math:`(n,)`."""
        p, q, (lower, upper) = self.levels, self.quantiles, self._tail_scales()
        body = (q[:, :-1] + q[:, 1:]) @ np.diff(p) / 2
        return p[0] * (q[:, 0] - lower) + body + (1 - p[-1]) * (q[:, -1] + upper)

    @property
    def n_crossed(self) -> int:
        """The number of rows whose quantiles were given out of order."""
        return int(self._crossed.sum())

    @property
    def _default_levels(self) -> Array:
        return self.levels

    @property
    def _width(self) -> int:
        return len(self.levels)

    def _tail_scales(self) -> tuple[Array, Array]:
        """Returns the scales of the lower and upper exponential tails."""
        p, q = self.levels, self.quantiles
        lower = (q[:, 1] - q[:, 0]) / (p[1] - p[0]) * p[0]
        upper = (q[:, -1] - q[:, -2]) / (p[-1] - p[-2]) * (1 - p[-1])
        return lower, upper

    def _quantile(self, p: Array) -> Array:
        known = self.levels[np.searchsorted(self.levels[:-1], p - LEVEL_TOLERANCE)]
        p = np.where(np.abs(known - p) <= LEVEL_TOLERANCE, known, p)
        if np.array_equal(p[0], self.levels) and len(p) == 1:
            return self.quantiles.copy()
        return self._evaluate(
            p, np.log(p / self.levels[0]), np.log((1 - p) / (1 - self.levels[-1]))
        )

    def _scored_quantiles(self, levels: Array) -> Array:
        """Returns the quantiles that the check and interval scores use, at levels of shape (K,)."""
        quantiles = self._quantile(levels[None])
        if self._scored_as_given and self._unsorted is not None:
            asked, own = np.nonzero(np.abs(levels[:, None] - self.levels) <= LEVEL_TOLERANCE)
            quantiles[:, asked] = self._unsorted[:, own]
        return quantiles

    def _from_normal(self, z: Array) -> Array:
        first, last = np.log(self.levels[0]), np.log(1 - self.levels[-1])
        return self._evaluate(ndtr(z), log_ndtr(z) - first, log_ndtr(-z) - last)

    def _evaluate(self, p: Array, log_lower: Array, log_upper: Array) -> Array:
        """Returns Q(p), given also log(p / p_1) and log((1 − p) / (1 − p_K))."""
        position = np.interp(p, self.levels, np.arange(self._width))
        column = position.astype(int)
        left = np.take_along_axis(self.quantiles, column, axis=1)
        right = np.take_along_axis(self.quantiles, np.minimum(column + 1, self._width - 1), axis=1)
        lower, upper = self._tail_scales()
        tails = lower[:, None] * np.minimum(log_lower, 0) - upper[:, None] * np.minimum(
            log_upper, 0
        )
        return left + (position - column) * (right - left) + tails

    def _log_tail_masses(self, y: Array) -> tuple[Array, Array]:
        """Returns log P(Y < y) and log P(Y > y), each valid in its own tail."""
        lower, upper = self._tail_scales()
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            below = np.fmin((y - self.quantiles[:, 0]) / lower, np.where(lower > 0, 0, -np.inf))
            above = np.fmin((self.quantiles[:, -1] - y) / upper, np.where(upper > 0, 0, -np.inf))
        return np.log(self.levels[0]) + below, np.log(1 - self.levels[-1]) + above

    def _segment(self, rank: Array) -> tuple[Array, Array, Array, Array]:
        """Returns the levels and quantiles around a point above ``rank`` quantiles."""
        end, rows = rank.clip(1, self._width - 1), np.arange(len(self))
        p, q = self.levels, self.quantiles
        return p[end - 1], p[end], q[rows, end - 1], q[rows, end]

    def _cdf_limits(self, y: Array) -> tuple[Array, Array]:
        below, above = np.exp(self._log_tail_masses(y))

        def limit(rank: Array) -> Array:
            p0, p1, q0, q1 = self._segment(rank)
            share = (y.clip(q0, q1) - q0) / np.where(q1 > q0, q1 - q0, 1)
            inside = np.where(share == 1, p1, p0 + share * (p1 - p0))
            upper = np.maximum(1 - above, self.levels[-1])
            return np.select([rank == 0, rank == self._width], [below, upper], inside)

        right = limit((self.quantiles <= y[:, None]).sum(axis=1))
        return np.minimum(limit((self.quantiles < y[:, None]).sum(axis=1)), right), right

    def _to_normal(self, y: Array, noise: Array) -> Array:
        below, above = self._log_tail_masses(y)
        outside = [y < self.quantiles[:, 0], y > self.quantiles[:, -1]]
        return np.select(outside, [ndtri_exp(below), -ndtri_exp(above)], ndtri(self._pit(y, noise)))

    def _log_density(self, y: Array) -> Array:
        refuse_point_masses(np.any(self.quantiles[:, 1:] == self.quantiles[:, :-1], axis=1))
        rank = (self.quantiles <= y[:, None]).sum(axis=1)
        p0, p1, q0, q1 = self._segment(rank)
        tails = np.subtract(self._log_tail_masses(y), np.log(self._tail_scales()))
        outside = [rank == 0, rank == self._width]
        return np.select(outside, list(tails), np.log((p1 - p0) / (q1 - q0)))

    def _crps(self, y: Array) -> Array:
        # With d(p) = Q(p) − y, the CRPS is 2 ∫ max(d, 0) − p d dp, exact on each piece.
        p, d = self.levels, self.quantiles - y[:, None]
        a, b, step = d[:, :-1], d[:, 1:], np.diff(p)
        positive = np.maximum(d, 0)
        above_y = np.divide(np.diff(positive), b - a, out=np.ones_like(a), where=b > a)
        body = (above_y * (positive[:, :-1] + positive[:, 1:])) @ step / 2
        body -= (a @ (step * (2 * p[:-1] + p[1:])) + b @ (step * (p[:-1] + 2 * p[1:]))) / 6
        lower, upper = self._tail_scales()
        tails = _tail_pinball(d[:, 0], lower, p[0]) + _tail_pinball(-d[:, -1], upper, 1 - p[-1])
        return 2 * (body + tails)


def as_given(forecast: Any) -> Any:
    """Returns any forecast such that the check and interval scores leave crossed rows unsorted."""
    if isinstance(forecast, QuantileForecast):
        forecast = copy.copy(forecast)
        forecast._scored_as_given = True
    return forecast


def _tail_pinball(gap: Array, scale: Array, mass: float) -> Array:
    """Returns the pinball loss integrated over a lower tail that starts ``gap`` above y."""
    inside = np.maximum(gap, 0)
    decay = np.expm1(-inside / np.where(scale > 0, scale, 1))
    return mass * (inside + scale * decay) - mass**2 * (gap / 2 - scale / 4)
