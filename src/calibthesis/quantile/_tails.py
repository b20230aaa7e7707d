"""Extreme quantiles, widened until out-of-fold rows bear them out."""

import numpy as np

from calibthesis._checks import PERCENTILES, Array
from calibthesis.forecasts import QuantileForecast
from calibthesis.recalibrate._base import RecalibratedForecast
from calibthesis.recalibrate._ranks import conformal_rank, rows_needed

_MASSES = (0.005, 0.002, 0.001, 0.0005, 0.0002, 0.0001)  # beyond each quantile past the percentiles
_FLOOR = 0.05  # of the mean width, which is added to each row's


class TailedForecast(RecalibratedForecast):
    """Shows only the percentiles of ``whole``, a forecast with more levels, and acts as that."""

    _per_row = (*QuantileForecast._per_row, "whole")

    def __init__(self, whole: RecalibratedForecast) -> None:
        super().__init__(
            whole.quantile(PERCENTILES), PERCENTILES, whole._bounds, whole._calibration_rows
        )
        self.whole = whole

    @property
    def mean(self) -> Array:
        return self.whole.mean

    def _evaluate(self, p: Array, log_lower: Array, log_upper: Array) -> Array:
        further = np.log(PERCENTILES[0] / self.whole.levels[0])
        return self.whole._evaluate(p, log_lower + further, log_upper + further)

    def _cdf_limits(self, y: Array) -> tuple[Array, Array]:
        return self.whole._cdf_limits(y)

    def _to_normal(self, y: Array, noise: Array) -> Array:
        return self.whole._to_normal(y, noise)

    def _log_density(self, y: Array) -> Array:
        return self.whole._log_density(y)

    def _crps(self, y: Array) -> Array:
        return self.whole._crps(y)


class Tails:
    """Conformal shifts for the levels from 1% and 99% outward, as far as the rows can support.

    A forecast's exponential tails are far too light for a target such as a cost. So each of these
    quantiles moves out by an order statistic of its errors, in units of the row's width.
    """

    def __init__(self, y: Array, percentiles: Array, bounds: list[float]) -> None:
        self.rows, self.bounds = len(y), np.array(bounds)
        masses = np.array([mass for mass in _MASSES if rows_needed(mass) <= len(y)])
        self.levels = np.r_[masses[::-1], PERCENTILES, 1 - masses]
        self.floor = _FLOOR * float(np.ptp(percentiles, axis=1).mean()) or 1.0
        quantiles, width = self._extrapolated(percentiles)
        errors = np.sort((y[:, None] - quantiles) / width, axis=0)
        lower, upper = np.zeros((2, len(self.levels)))
        for k, p in enumerate(self.levels[: len(masses) + 1]):
            if rank := conformal_rank(p, len(y)):
                lower[k], upper[-1 - k] = errors[rank - 1, k], errors[-rank, -1 - k]
        self.shifts = np.minimum.accumulate(lower[::-1])[::-1] + np.maximum.accumulate(upper)

    def __call__(self, percentiles: Array) -> TailedForecast:
        quantiles, width = self._extrapolated(percentiles)
        widened = quantiles + self.shifts * width
        return TailedForecast(RecalibratedForecast(widened, self.levels, self.bounds, self.rows))

    def _extrapolated(self, percentiles: Array) -> tuple[Array, Array]:
        quantiles = QuantileForecast(percentiles, PERCENTILES).quantile(self.levels)
        return quantiles, np.ptp(percentiles, axis=1, keepdims=True) + self.floor
