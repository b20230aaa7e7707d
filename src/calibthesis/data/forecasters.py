"""Simulated forecasts, true or with a known fault, for measuring the error rates of tests.

An observation is a non-decreasing function of standard normal noise, so its quantiles are exact.
The noise may be dependent between rows, and a fault shifts or scales it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import ndtr, ndtri, pdtr, softmax

from calibthesis import forecasts
from calibthesis._checks import Array
from calibthesis._random import generator

LEVELS = {"3 quantiles": (0.05, 0.5, 0.95), "9 quantiles": tuple(np.arange(1, 10) / 10)}
DEPENDENCES = ("independent", "serial", "clustered")
FAULTS = {"none": (0, 1), "shift": (0.5, 1), "spread": (0, 1.5)}
_RATES = np.array([0.5, 2, 5])
_POISSON_CUTS = ndtri(pdtr(np.arange(25), _RATES[:, None]))


def _poisson(x: Array, z: Array) -> Array:
    return np.choose((3 * x).astype(int), [np.searchsorted(cuts, z) for cuts in _POISSON_CUTS])


# Each maps a feature in (0, 1) and the noise to the target.
TARGETS: dict[str, Callable[[Array, Array], Array]] = {
    "continuous": lambda x, z: 2 * x + (0.5 + x) * z,
    "counts": _poisson,
    "zero-inflated": lambda x, z: np.maximum(z + x - 0.7, 0) ** 2,
    "capped": lambda x, z: np.minimum(2 * x + z, 1.5),
}
CASES = [
    ("Gaussian", "continuous"),
    *((kind, target) for kind in (*LEVELS, "samples") for target in TARGETS),
    ("joint Gaussian", "continuous"),
    *(("joint samples", target) for target in TARGETS),
    ("classes", "2 classes"),
    ("classes", "5 classes"),
]


class Simulated(NamedTuple):
    y: Array
    forecast: Any
    X: pd.DataFrame
    dependence: dict[str, Array]  # the keyword that a user would pass


def simulate(
    kind: str, target: str, dependence: str, rows: int, fault: str, seed: int
) -> Simulated:
    """Observations and their forecast. Joint ones have two targets, and samples 19 draws a row."""
    rng = generator(seed, f"{kind}, {target}, {dependence}, {rows}, {fault}")
    x, (shift, scale) = rng.random((rows, 1)), FAULTS[fault]
    z, keyword = noise(dependence, (rows, 2 if kind.startswith("joint") else 1), rng)
    z, X = shift + scale * z, pd.DataFrame({"x": x[:, 0]})
    if kind == "classes":
        m = int(target.split()[0])
        logits = 3 * (x - 0.6) * np.linspace(-1, 1, m) + rng.normal(size=(rows, m))
        truth = softmax(logits / scale**2, axis=1)  # so the wrong spread is overconfidence
        y = (truth.cumsum(axis=1)[:, :-1] < ndtr(z / scale)).sum(axis=1)
        return Simulated(y, forecasts.ClassForecast(softmax(logits, axis=1)), X, keyword)
    transform = TARGETS[target]
    y, zeros = transform(x, z), np.zeros_like(z)
    mean, std = transform(x, zeros), transform(x, zeros + 1) - transform(x, zeros)
    build: dict[str, Callable[[], Any]] = {
        "Gaussian": lambda: forecasts.GaussianForecast(mean, std),
        "samples": lambda: forecasts.SampleForecast(transform(x, rng.normal(size=(rows, 19)))),
        "joint Gaussian": lambda: forecasts.JointGaussianForecast(mean, std),
        "joint samples": lambda: forecasts.JointSampleForecast(
            transform(x[..., None], rng.normal(size=(rows, 19, 2)))
        ),
    }
    if kind in LEVELS:
        quantiles = transform(x, ndtri(np.tile(LEVELS[kind], (rows, 1))))
        return Simulated(y[:, 0], forecasts.QuantileForecast(quantiles, LEVELS[kind]), X, keyword)
    return Simulated(y.squeeze(), build[kind](), X, keyword)


def noise(
    dependence: str, shape: tuple[int, int], rng: np.random.Generator
) -> tuple[Array, dict[str, Array]]:
    """Standard normal noise, and the keyword argument that declares its dependence.

    Serial noise is AR(1) with coefficient 0.8. Clustered noise has an intraclass correlation of
    0.5, in about 2√n clusters of random sizes.
    """
    z, rows = rng.normal(size=shape), shape[0]
    if dependence == "serial":
        z[0] /= 0.6
        return lfilter([0.6], [1, -0.8], z, axis=0), {"time": np.arange(rows)}
    if dependence == "clustered":
        clusters = rng.integers(round(2 * rows**0.5), size=rows)
        return (z + rng.normal(size=shape)[clusters]) / np.sqrt(2), {"clusters": clusters}
    return z, {}
