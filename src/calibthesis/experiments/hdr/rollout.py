"""Multi-step forecasts of river flows, from a one-step model that is fed its own draws."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.base import clone

from calibthesis import metrics
from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis._training.neural import fit_stacked
from calibthesis.forecasts import JointSampleForecast
from calibthesis.parametric import GaussianRegressor

STEP, STEPS = 6, 8  # hours; steps to 48 hours
_GAP = 60  # hours left out between periods, so that no window spans two
_PATHS = 50

Rollouts = dict[tuple[str, int], tuple[Array, JointSampleForecast]]  # by method and hours ahead


def periods(hours: Array, count: int) -> list[list[Array]]:
    """Rolling-origin splits: the hours for training, validation, recalibration and testing."""
    ends = np.linspace(0.35, 1, count + 1)
    cuts = (np.array([start - 0.17, start - 0.12, start, end]) for start, end in pairwise(ends))
    return [[p[:-_GAP] for p in np.split(hours, (c * len(hours)).astype(int))[:4]] for c in cuts]


def rollouts(
    model: GaussianRegressor,
    methods: Mapping[str, Any],
    flows: Array,
    parts: Sequence[Array],
    starts: int,
) -> Rollouts:
    """Observed flows and each method's sampled paths, 1 to 8 steps ahead.

    The model reads each gauge's last two changes. Only its one-step forecast is recalibrated.
    """
    change = flows - np.roll(flows, STEP, axis=0)
    training, validation, held_out, test = parts
    std = change[training].std(axis=0)
    change, flows = change / std, flows / std
    X, y = np.hstack([change, np.roll(change, STEP, axis=0)]), np.roll(change, -STEP, axis=0)
    fit_stacked([model], X, y, splits=[(training, validation)])
    test = test[np.linspace(0, len(test) - 1, starts).astype(int)]
    dim, results = flows.shape[1], {}
    for name, method in methods.items():
        fitted = method and clone(method).fit(y[held_out], model.predict_forecast(X[held_out]))
        rng = generator(model.random_state, "rollout")
        state, level = np.repeat(X[test], _PATHS, axis=0), np.repeat(flows[test], _PATHS, axis=0)
        for step in range(1, STEPS + 1):
            forecast = model.predict_forecast(state)
            draws = (
                (fitted.transform(forecast) if fitted else forecast).sample(1, rng).reshape(-1, dim)
            )
            # A draw beyond anything in training would send the network, and so the path, astray.
            clipped = draws.clip(y[training].min(axis=0), y[training].max(axis=0))
            state, level = np.hstack([clipped, state[:, :dim]]), level + draws
            paths = JointSampleForecast(level.reshape(-1, _PATHS, dim))
            results[name, step * STEP] = flows[test + step * STEP], paths
    return results


def score_rollouts(forecasts: Rollouts) -> dict[str, dict[str, float]]:
    """For each method, the energy score and the gauges' mean coverage at each number of hours."""
    scores: dict[str, dict[str, float]] = {}
    for (method, hours), (observed, paths) in forecasts.items():
        covered = [metrics.coverage(observed[:, d], paths.marginal(d)) for d in range(paths.dim)]
        scores.setdefault(method, {})[f"energy_{hours}"] = metrics.energy_score(observed, paths)
        scores[method][f"coverage_{hours}"] = float(np.mean(covered))
    return scores
