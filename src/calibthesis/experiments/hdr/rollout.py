"""Multi-step forecasts of river flows, from a one-step model that is fed its own draws."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from torch.distributions import Categorical, Independent, MixtureSameFamily, Normal

from calibthesis import metrics
from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis._training.neural import fit_stacked
from calibthesis.experiments.hdr.measures import hdr_projection
from calibthesis.experiments.shared.recipes import JOINT_METHODS
from calibthesis.forecasts import (
    JointDensityForecast,
    JointForecast,
    JointGaussianForecast,
    JointSampleForecast,
)
from calibthesis.parametric import GaussianRegressor

STEP, STEPS = 6, 8  # hours; steps to 48 hours
_GAP = 60  # hours left out between periods, so that no window spans two
_PATHS = 50


def periods(hours: Array, count: int) -> list[list[Array]]:
    """Rolling-origin splits: the hours for training, validation, recalibration and testing."""
    ends = np.linspace(0.35, 1, count + 1)
    cuts = (np.array([start - 0.17, start - 0.12, start, end]) for start, end in pairwise(ends))
    return [[p[:-_GAP] for p in np.split(hours, (c * len(hours)).astype(int))[:4]] for c in cuts]


def transitions(flows: Array, training: Array) -> tuple[Array, Array, Array]:
    """Each gauge's last two changes, its next change and its flow, in a change's deviations."""
    change = flows - np.roll(flows, STEP, axis=0)
    std = change[training].std(axis=0)
    X = np.hstack([change / std, np.roll(change / std, STEP, axis=0)])
    return X, np.roll(change / std, -STEP, axis=0), flows / std


def fit_members(
    models: list[GaussianRegressor], flows: Array, parts: Sequence[Array]
) -> list[GaussianRegressor]:
    """The networks, fitted on the same period from their own seeds."""
    X, y, _ = transitions(flows, parts[0])
    return fit_stacked(models, X, y, splits=[(parts[0], parts[1])] * len(models))


def predict(members: Sequence[GaussianRegressor], X: Array, as_gaussian: bool) -> JointForecast:
    """The equal mixture of the networks' Gaussians, or one Gaussian with its means and spreads."""
    forecasts: list[Any] = [member.predict_forecast(X) for member in members]
    mean, std = (np.stack(a, 1) for a in zip(*((f.mean, f.std) for f in forecasts), strict=True))
    if as_gaussian:
        return JointGaussianForecast(mean.mean(1), np.sqrt(mean.var(1) + (std**2).mean(1)))
    components = Independent(Normal(torch.tensor(mean), torch.tensor(std)), 1)
    weights = Categorical(torch.ones(mean.shape[:2], dtype=torch.float64))
    return JointDensityForecast(MixtureSameFamily(weights, components))


def rollouts(
    members: Sequence[GaussianRegressor],
    method: str,
    flows: Array,
    parts: Sequence[Array],
    starts: int,
    seed: int,
) -> dict[str, float]:
    """The HDR error one step ahead, and the paths' energy score and coverage at each step.

    Only the one-step forecast is recalibrated. The coverage is the mean of the gauges'.
    """
    training, _, held_out, test = parts
    X, y, flows = transitions(flows, training)
    base = partial(predict, members, as_gaussian=len(members) == 1 or method == "Published")
    recalibrator = JOINT_METHODS[method]
    fitted = recalibrator and clone(recalibrator).fit(y[held_out], base(X[held_out]))

    def forecast(state: Array) -> JointForecast:
        return fitted.transform(base(state)) if fitted else base(state)

    projected = hdr_projection(y[test], forecast(X[test]), seed)
    scores = {"hdr_error": metrics.calibration_error(*projected)}
    test = test[np.linspace(0, len(test) - 1, starts).astype(int)]
    dim, rng = flows.shape[1], generator(seed, "rollout")
    state, level = np.repeat(X[test], _PATHS, axis=0), np.repeat(flows[test], _PATHS, axis=0)
    for hours in range(STEP, STEP * STEPS + 1, STEP):
        draws = forecast(state).sample(1, rng).reshape(-1, dim)
        # A draw beyond anything in training would send the network, and so the path, astray.
        clipped = draws.clip(y[training].min(axis=0), y[training].max(axis=0))
        state, level = np.hstack([clipped, state[:, :dim]]), level + draws
        observed, paths = flows[test + hours], JointSampleForecast(level.reshape(-1, _PATHS, dim))
        covered = [metrics.coverage(observed[:, d], paths.marginal(d)) for d in range(dim)]
        scores[f"energy_{hours}"] = metrics.energy_score(observed, paths)
        scores[f"coverage_{hours}"] = float(np.mean(covered))
    return scores
