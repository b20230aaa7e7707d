"""What the quantile recalibrators share: checks, levels, bounds and groups."""

import math
import sys
import warnings
from abc import ABC, abstractmethod
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from calibthesis._checks import Array, as_groups, as_levels, require
from calibthesis.forecasts import Forecast, QuantileForecast
from calibthesis.forecasts._base import check_forecast, grid, observations, refuse_point_masses
from calibthesis.recalibrate._ranks import rows_needed

Bounds = tuple[float | None, float | None]


class RecalibratedForecast(QuantileForecast):
    """Quantiles with their calibration set's size. Mass beyond a bound is moved onto the bound."""

    def __init__(self, quantiles: Array, levels: Array, bounds: Array, rows: float) -> None:
        super().__init__(quantiles.clip(*bounds), levels)
        self._bounds, self._calibration_rows = bounds, rows

    @property
    def mean(self) -> Array:
        below, above = self._clipped_masses() * self._tail_scales()
        return (super().mean + below - above).clip(*self._bounds)

    def quantile(self, levels: ArrayLike) -> Array:
        p = as_levels(levels)
        # Metrics and recalibrators read whole grids of levels, which the user did not ask for.
        if not sys._getframe(1).f_globals.get("__name__", "").startswith("calibthesis."):
            warn_of_extreme_levels(p, self._calibration_rows)
        return super().quantile(p)

    def interval(self, coverage: float = 0.9) -> tuple[Array, Array]:
        ends, tail = super().interval(coverage), (1 - float(coverage)) / 2
        request = f"a {100 * coverage:g}% interval"
        _warn_if_unsupported(tail, self._calibration_rows, request, "it may cover less", 3)
        return ends

    def _clipped_masses(self) -> Array:
        """Returns the masses of the exponential tails beyond the two bounds, shape (2, n)."""
        low, high = (np.full(len(self), bound) for bound in self._bounds)
        return np.exp([self._log_tail_masses(low)[0], self._log_tail_masses(high)[1]])

    def _evaluate(self, p: Array, log_lower: Array, log_upper: Array) -> Array:
        return super()._evaluate(p, log_lower, log_upper).clip(*self._bounds)

    def _cdf_limits(self, y: Array) -> tuple[Array, Array]:
        (below, at), (low, high) = super()._cdf_limits(y), self._bounds
        below = np.select([y <= low, y > high], [0, 1], below)
        return below, np.select([y < low, y >= high], [0, 1], at)

    def _to_normal(self, y: Array, noise: Array) -> Array:
        inside = (self._bounds[0] < y) & (y < self._bounds[1])
        return np.where(inside, super()._to_normal(y, noise), ndtri(self._pit(y, noise)))

    def _log_density(self, y: Array) -> Array:
        refuse_point_masses(np.isin(y, self._bounds))
        return np.where(y == y.clip(*self._bounds), super()._log_density(y), -np.inf)

    def _crps(self, y: Array) -> Array:
        # The CRPS is ∫ (F − 1[y ≤ x])² dx, to which a tail of mass m and scale s adds m² s / 2.
        nearest, tails = y.clip(*self._bounds), self._clipped_masses() ** 2 * self._tail_scales()
        return super()._crps(nearest) - tails.sum(axis=0) / 2 + np.abs(y - nearest)

    def __repr__(self) -> str:
        return f"QuantileForecast({len(self)} rows)"


class Recalibrator(BaseEstimator, ABC):
    """Learns one correction for each group of rows, or one for all."""

    levels: ArrayLike | None
    bounds: Bounds | None = None
    _rows = math.inf  # in the smallest group; released pickles do not say

    def fit(self, y: ArrayLike, forecast: Forecast, *, groups: Any = None) -> Self:
        """Learns from held-out observations, shape :math:`(n,)`, within ``groups`` if given."""
        y = observations(y, forecast)
        as_bounds(self.bounds, y)
        members = rows_by_group(groups, len(y))
        levels = grid(forecast, self.levels)
        if len(levels) < 2:
            raise ValueError("levels has one entry, but a forecast needs two or more")
        self.levels_ = self._supported(levels, {g: len(rows) for g, rows in members.items()})
        self._rows = min(map(len, members.values()))
        self._corrections = {g: self._learn(y[rows], forecast[rows]) for g, rows in members.items()}
        return self

    def transform(self, forecast: Forecast, *, groups: Any = None) -> QuantileForecast:
        """Returns the corrected forecast, as quantiles at ``levels_``."""
        check_is_fitted(self)
        if (groups is None) != (None in self._corrections):
            raise ValueError("groups must be given to both fit and transform, or to neither")
        quantiles = np.empty((len(check_forecast(forecast)), len(self.levels_)))
        for group, rows in rows_by_group(groups, len(forecast)).items():
            if group not in self._corrections:
                raise ValueError(f"groups holds {group!r}, which fit did not see")
            quantiles[rows] = self._apply(self._corrections[group], forecast[rows])
        return RecalibratedForecast(quantiles, self.levels_, as_bounds(self.bounds), self._rows)

    def _supported(self, levels: Array, sizes: dict[Any, int]) -> Array:
        """Returns the levels that groups of these sizes can support."""
        return levels

    @abstractmethod
    def _learn(self, y: Array, forecast: Forecast) -> Any: ...

    @abstractmethod
    def _apply(self, correction: Any, forecast: Forecast) -> Array: ...


def warn_of_extreme_levels(levels: Array, rows: float) -> None:
    """Warns the caller's caller if the calibration rows were too few for one of the levels."""
    extreme = levels[np.abs(levels - 0.5).argmax()]
    _warn_if_unsupported(extreme, rows, f"level {extreme:g}", "it is an extrapolation", 4)


def _warn_if_unsupported(p: float, rows: float, request: str, result: str, stacklevel: int) -> None:
    if (needed := rows_needed(p)) > rows:
        message = f"{request} needs {needed} calibration rows, but there were {rows}; {result}"
        warnings.warn(message, stacklevel=stacklevel)


def as_bounds(bounds: Any, y: Array | None = None) -> Array:
    """Returns the least and the greatest value allowed, and refuses observations beyond them."""
    ends: Any = [None, None] if bounds is None else bounds
    if np.shape(ends) != (2,) or not all(end is None or isinstance(end, Real) for end in ends):
        raise ValueError(f"bounds must be (low, high), with None for no bound, not {bounds!r}")
    low, high = (
        default if end is None else end
        for end, default in zip(ends, (-np.inf, np.inf), strict=True)
    )
    if not low < high:
        raise ValueError(f"bounds must have low below high, not {bounds!r}")
    if y is not None:
        require(~((y < low) | (y > high)), y, "y", f"within the bounds {low:g} and {high:g}")
    return np.array([low, high], dtype=float)


def rows_by_group(groups: Any, rows: int) -> dict[Any, Array]:
    if groups is None:
        return {None: np.arange(rows)}
    codes, labels = as_groups(groups, rows)
    members = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    return dict(zip(labels.tolist(), members, strict=True))
