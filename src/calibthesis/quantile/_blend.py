"""Quantile averaging with weights fitted out of fold, then recalibration and snapping to ties."""

from itertools import product
from typing import NamedTuple

import numpy as np

from calibthesis import metrics
from calibthesis._checks import PERCENTILES, Array
from calibthesis.forecasts import QuantileForecast
from calibthesis.recalibrate import IsotonicRecalibrator

_TOLERANCE = 1.005  # post-processing may worsen the check score by this factor
_COARSE_LEVELS = slice(2, None, 5)  # every fifth percentile is enough to choose by


class _Repair(NamedTuple):
    """Post-processing: the distance within which quantiles snap to an atom, and a recalibrator."""

    snap_radius: float
    recalibrator: IsotonicRecalibrator | None


def _simplex_grid(size: int, steps: int = 10) -> Array:
    """Returns all weight vectors whose entries are multiples of 1 / steps and sum to one."""
    return np.array([w for w in product(range(steps + 1), repeat=size) if sum(w) == steps]) / steps


def convex_weights(y: Array, predictions: Array) -> Array:
    """Returns the convex combination of the columns with the least absolute error, on a grid."""
    return min(
        _simplex_grid(predictions.shape[1]), key=lambda w: np.abs(y - predictions @ w).mean()
    )


def _coarse_forecast(quantiles: Array) -> QuantileForecast:
    return QuantileForecast(quantiles, PERCENTILES[_COARSE_LEVELS])


class Blend:
    """A weighted average of quantiles (Vincentisation), with the least check score on a grid.

    Quantiles near an atom, a value that many targets share, snap to it. Isotonic recalibration is
    applied if it lowers the calibration error at almost no cost in check score.
    """

    def __init__(self, y: Array, components: Array, seed: int) -> None:
        """Fits to out-of-fold ``components``, shape (models, n, 99), and ``y``, shape (n,)."""
        coarse = np.ascontiguousarray(components[..., _COARSE_LEVELS])
        self.weights = min(
            _simplex_grid(len(components)),
            key=lambda w: metrics.check_score(y, _coarse_forecast(np.tensordot(w, coarse, 1))),
        )
        values, counts = np.unique(y, return_counts=True)
        self.atoms = values[counts >= max(5, 0.02 * len(y))]  # point masses of the target
        self.bounds = [
            end if end in self.atoms else infinity
            for end, infinity in zip(values[[0, -1]], (-np.inf, np.inf), strict=True)
        ]
        averaged = np.tensordot(self.weights, components, 1)
        snap_radius = self._fit_snap_radius(y, averaged)
        # Of the candidates within tolerance of the best check score, the best calibrated wins.
        candidates = [_Repair(snap_radius, None)]
        uncalibrated = QuantileForecast(self._postprocess(averaged, candidates[0]), PERCENTILES)
        test = metrics.calibration_test(y, uncalibrated, seed)
        if test.error > test.expected:
            candidates.append(
                _Repair(snap_radius, IsotonicRecalibrator(random_state=seed).fit(y, uncalibrated))
            )
        forecasts = (
            _coarse_forecast(self._postprocess(averaged, repair)[:, _COARSE_LEVELS])
            for repair in candidates
        )
        scores, errors = np.transpose(
            [(metrics.check_score(y, f), metrics.calibration_error(y, f)) for f in forecasts]
        )
        self.repair = candidates[np.where(scores <= _TOLERANCE * scores.min(), errors, 1).argmin()]

    def __call__(self, components: Array, shrinkage: float = 1) -> Array:
        """Returns the blended percentiles, (n, 99), scaled about the median by ``shrinkage``."""
        return self._postprocess(np.tensordot(self.weights, components, 1), self.repair, shrinkage)

    def _postprocess(self, quantiles: Array, repair: _Repair, shrinkage: float = 1) -> Array:
        if repair.recalibrator:
            snapped = QuantileForecast(self._snap(quantiles, repair.snap_radius), PERCENTILES)
            quantiles = repair.recalibrator.transform(snapped).quantiles
        median = quantiles[:, [49]]
        return self._snap(median + shrinkage * (quantiles - median), repair.snap_radius)

    def _fit_snap_radius(self, y: Array, quantiles: Array) -> float:
        """Returns the radius at which the atoms' probability equals their frequency in ``y``."""
        if not len(self.atoms):
            return 0.0
        distances = np.abs(self._snap(quantiles, np.inf) - self._snap(quantiles, 0))
        return float(np.quantile(distances, np.isin(y, self.atoms).mean()))

    def _snap(self, quantiles: Array, snap_radius: float) -> Array:
        """Returns quantiles moved to any atom within the radius, and clipped at extreme atoms.

        An average leaves 5.01 where the quantile is 5, and an interval from there misses every 5.
        """
        if not len(self.atoms):
            return quantiles
        quantiles = quantiles.clip(self.bounds[0], self.bounds[1])
        nearest = self.atoms[np.searchsorted((self.atoms[1:] + self.atoms[:-1]) / 2, quantiles)]
        return np.where(np.abs(quantiles - nearest) <= snap_radius, nearest, quantiles)
