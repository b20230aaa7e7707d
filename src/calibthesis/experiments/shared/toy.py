"""Samples of the toy problem, and scores computed exactly from its known distribution."""

from functools import cache
from typing import Any

import numpy as np

from calibthesis._checks import PERCENTILES, Array
from calibthesis.data.synthetic import Problem, four_noises

_POINTS, _SLICES = 500, 10


def toy_samples(
    count: int, train: int, validation: int, seed: int
) -> tuple[Problem, list[tuple[Array, Array]]]:
    """The rows of ``count`` independent samples, and each one's training and validation rows."""
    problem = four_noises(count * (train + validation), seed)
    samples = np.arange(len(problem.y)).reshape(count, -1)
    return problem, [(rows[:train], rows[train:]) for rows in samples]


@cache
def _grid() -> Problem:
    """The toy problem at the midpoints of equal slices of its range."""
    sample = four_noises(200 * _POINTS, seed=0)
    order = np.argsort(x := sample.X.x.to_numpy())
    return sample[order[np.searchsorted(x[order], np.linspace(-10, 10, 2 * _POINTS + 1)[1::2])]]


def exact_scores(model: Any) -> dict[str, float]:
    """The expected pinball loss, calibration errors and 95% width, averaged over a grid of x.

    ``error`` is the average calibration error, and ``worst`` that of the worst tenth of x.
    """
    points = _grid()
    low, high = points.truth.quantile([1e-7, 1 - 1e-7]).T[..., None]  # the noise is uniform
    forecast = model.predict_forecast(points.X, levels=[0.025, *PERCENTILES, 0.975])
    q, (lower, upper) = forecast.quantile(PERCENTILES), forecast.interval(0.95)
    inside = q.clip(low, high) - low
    gaps = inside / (high - low) - PERCENTILES
    partial_moment = inside**2 / (2 * (high - low)) + (q - high).clip(0)
    return {
        "loss": np.mean(PERCENTILES * ((low + high) / 2 - q) + partial_moment),
        "error": np.abs(gaps.mean(axis=0)).mean(),
        "worst": np.abs(gaps.reshape(_SLICES, -1, len(PERCENTILES)).mean(axis=1)).mean(1).max(),
        "individual": np.abs(gaps).mean(),
        "width": np.mean(upper - lower),
        "true_width": 0.95 * np.mean(high - low),
    }
