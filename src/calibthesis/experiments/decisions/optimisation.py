"""Bayesian optimisation with a Gaussian process, with and without recalibration."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_solve
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern

from calibthesis._checks import PERCENTILES, Array
from calibthesis._random import generator
from calibthesis._training.regressor import Scale
from calibthesis.experiments.shared.fitting import Part
from calibthesis.forecasts import Forecast, GaussianForecast, QuantileForecast
from calibthesis.recalibrate import IsotonicRecalibrator

_INITIAL_POINTS, _CANDIDATES, _SCORED_CANDIDATES = 5, 1000, 200


def _branin(u: Array) -> Array:
    a, b = 15 * u[:, 0] - 5, 15 * u[:, 1]
    valley = (b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6) ** 2
    return valley + 10 * (1 - 1 / (8 * np.pi)) * (np.cos(a) + 1)


def _ackley(u: Array) -> Array:
    x = 10 * u - 4
    bowl, ripple = np.sqrt((x**2).mean(axis=1)), np.cos(2 * np.pi * x).mean(axis=1)
    return 20 + np.exp(1) - 20 * np.exp(-0.2 * bowl) - np.exp(ripple)


def _alpine(u: Array) -> Array:
    x = 20 * u - 10
    return np.abs(x * np.sin(x) + 0.1 * x).sum(axis=1)


# Functions on the unit cube whose least value is 0, and their dimensions.
FUNCTIONS: dict[str, tuple[Callable[[Array], Array], int]] = {
    "Branin": (_branin, 2),
    "Ackley": (_ackley, 2),
    "Alpine": (_alpine, 3),
}


# The second has a length scale fixed at the whole range, so it is too smooth and too sure.
KERNELS = {
    "Fitted": ConstantKernel(1, (1e-2, 1e3)) * Matern(0.3, (1e-2, 1e1), nu=2.5),
    "Misspecified": Matern(1.0, "fixed", nu=2.5),
}


def minimise(
    name: str, kernel: str, recalibrate: bool, steps: int, seed: int
) -> tuple[Array, Part]:
    """The regret after each step of expected improvement, and some of the last forecasts."""
    (function, dim), rng = FUNCTIONS[name], generator(seed, f"optimisation of {name}")
    x, regrets = rng.random((_INITIAL_POINTS, dim)), []
    for _ in range(steps):
        y, candidates = function(x), rng.random((_CANDIDATES, dim))
        scale = Scale.of(y)
        forecast = _surrogate(x, scale.remove(y), candidates, kernel, recalibrate)
        quantiles = forecast.quantile(PERCENTILES)
        improvement = (scale.remove(y.min()) - quantiles).clip(0).mean(axis=1)
        # Where no percentile promises an improvement, the lowest one breaks the tie.
        x = np.vstack([x, candidates[np.lexsort((quantiles[:, 0], -improvement))[0]]])
        regrets.append(function(x).min())
    kept = QuantileForecast(quantiles[:_SCORED_CANDIDATES, 4::5], PERCENTILES[4::5])
    return np.array(regrets), Part(scale.remove(function(candidates[:_SCORED_CANDIDATES])), kept)


def _surrogate(x: Array, y: Array, candidates: Array, kernel: str, recalibrate: bool) -> Forecast:
    """The posterior at the candidates. Recalibration uses closed-form leave-one-out forecasts."""
    with warnings.catch_warnings(action="ignore"):  # a few points often push a scale to its bound
        process = GaussianProcessRegressor(KERNELS[kernel], alpha=1e-6).fit(x, y)
        forecast = GaussianForecast(*process.predict(candidates, return_std=True))
    if not recalibrate:
        return forecast
    precision = np.diag(cho_solve((process.L_, True), np.eye(len(x))))
    left_out = GaussianForecast(y - process.alpha_ / precision, precision**-0.5)
    return IsotonicRecalibrator().fit(y, left_out).transform(forecast)
