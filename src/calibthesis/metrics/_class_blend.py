"""Stacking of the class recalibration maps, with weights chosen by cross-validation."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
from scipy.optimize import nnls

from calibthesis._checks import Array
from calibthesis.forecasts._class import ClassForecast
from calibthesis.metrics._class_maps import Isotonic, Logistic, Matrix, Temperature, smoothed

ClassMap: TypeAlias = Callable[[ClassForecast], ClassForecast]

MAPS: dict[str, Callable[[Array, ClassForecast], ClassMap]] = {
    "temperature": Temperature,
    "logistic": Logistic,
    "isotonic": Isotonic,
    "matrix": Matrix,
}
_FOLDS = 5
_MANY_CLASSES = 100
_MIN_SAMPLE = 5000
_RIDGE = 3.0  # on the summed Brier score; evens out maps that few rows cannot tell apart
# The log-likelihood ratios that a map must reach. A calibrated forecast reaches the first about one
# time in eight. The second is the 5% likelihood-ratio test of one parameter.
_MIN_HELD_OUT_GAIN = np.log(5)
_MIN_IN_SAMPLE_GAIN = 2.0


def unchanged(forecast: ClassForecast) -> ClassForecast:
    return forecast


def folds(order: Array, count: int) -> Iterator[tuple[Array, Array]]:
    """Yields the training and test rows of each fold, assigned round-robin in this order."""
    fold = np.arange(len(order)) % count
    return ((order[fold != k], order[fold == k]) for k in range(count))


class Blend:
    """A convex combination of maps, fitted on a sample of about ``max_values`` probabilities."""

    def __init__(
        self, codes: Array, forecast: ClassForecast, rng: np.random.Generator, max_values: int
    ) -> None:
        m = len(forecast.classes)
        sample = rng.permutation(len(codes))[: max(max_values // m, _MIN_SAMPLE)]
        codes, forecast, self.rows = codes[sample], forecast[sample], len(sample)
        self.weights = {"unchanged": 1.0}
        self.maps: dict[str, ClassMap] = {"unchanged": unchanged}
        if m > _MANY_CLASSES:
            scale = Temperature(codes, forecast)
            before, after = (f._log_likelihoods(codes) for f in (forecast, scale(forecast)))
            if (after[before > -np.inf] - before[before > -np.inf]).sum() > _MIN_IN_SAMPLE_GAIN:
                self.weights, self.maps = {"temperature": 1.0}, {"temperature": scale}
        elif self.rows >= _FOLDS:
            self.weights = _stacking_weights(codes, forecast)
            self.maps |= {
                name: MAPS[name](codes, forecast) for name in MAPS if name in self.weights
            }

    def __call__(self, forecast: ClassForecast) -> ClassForecast:
        if "unchanged" in self.weights and len(self.weights) == 1:
            return forecast
        if len(forecast.classes) > _MANY_CLASSES:
            return self.maps["temperature"](forecast)
        return forecast._mapped(self._apply)

    def _apply(self, forecast: ClassForecast) -> Array:
        parts = [self.maps[name](forecast).probabilities for name in self.weights]
        return smoothed(np.average(parts, axis=0, weights=[*self.weights.values()]), self.rows)


def _stacking_weights(codes: Array, forecast: ClassForecast) -> dict[str, float]:
    """Returns the weights of least held-out Brier score, by non-negative least squares.

    The forecast is left unchanged unless they clearly raise the held-out likelihood.
    """
    n, names = len(codes), ["unchanged", *MAPS]
    errors = np.stack([forecast.probabilities] * len(names))
    # The rows come shuffled. Folds stratified by class would leak the held-out classes' shares.
    for train, test in folds(np.arange(n), _FOLDS):
        for j, fit in enumerate(MAPS.values(), 1):
            errors[j, test] = fit(codes[train], forecast[train])(forecast[test]).probabilities
    likelihoods = errors[:, np.arange(n), codes] + 1e-300
    errors[:, np.arange(n), codes] -= 1
    flat = errors.reshape(len(names), -1)
    root = np.linalg.cholesky((flat @ flat.T + _RIDGE * np.eye(len(names))) / n).T
    # The w ≥ 0 of least |root w|² + (Σw − 1)² is a multiple of the best w that sums to 1.
    w = nnls(np.vstack([root, np.ones(len(names))]), np.r_[np.zeros(len(names)), 1])[0]
    w /= w.sum()
    if (np.log(w @ likelihoods) - np.log(likelihoods[0])).sum() <= _MIN_HELD_OUT_GAIN:
        return {"unchanged": 1.0}
    return {name: float(weight) for name, weight in zip(names, w, strict=True) if weight > 0}
