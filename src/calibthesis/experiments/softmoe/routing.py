"""Whether routing weights are calibrated, how to make them so, and what that does for pruning."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from calibthesis import ClassForecast, metrics
from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis.experiments.shared.trials import Replicate, Run, Scores
from calibthesis.experiments.softmoe.digits import Digits, train_soft_moe
from calibthesis.experiments.softmoe.study import fit_pruner
from calibthesis.experiments.softmoe.task import SOFT_MOE, Rows, Split
from calibthesis.pipeline.estimates import by_method
from calibthesis.recalibrate import ClassRecalibrator
from calibthesis.softmoe import (
    calibrate_routing,
    keep_top,
    pruned,
    removal_damage,
    routing_forecast,
    routing_shares,
    routing_weights,
)
from calibthesis.softmoe._layer import Part

FORECASTS: dict[Part, str] = {"experts": "Rows of C", "tokens": "Columns of D"}


def routing(
    run: Run, tasks: Mapping[str, Digits], seed: int, device: str
) -> dict[str, pd.DataFrame]:
    """The tables ``routing`` and ``choices``. A replicate has its own models and test rows."""
    splits, models = {}, {}
    for name, task in tasks.items():
        train, calibration, test = task.split(seed)
        for k, block in enumerate(test.blocks(task.blocks)):
            splits[Replicate(name, k)] = Split(train, calibration, block)
            for purpose in (False, True):
                variant = replace(task, for_pruning=purpose)
                models[name, k, purpose] = partial(train_soft_moe, variant, train, seed + k, device)
    found = {key: result[SOFT_MOE] for key, result in run("small models", models).items()}
    trials = {
        key: partial(
            judge,
            tasks[key.dataset],
            found[*key, False],
            found[*key, True],
            *split[1:],
            seed + key.seed,
        )
        for key, split in splits.items()
    }
    results = run("routing", trials)
    return {
        table: by_method({key: result[table] for key, result in results.items()})
        for table in ("routing", "choices")
    }


def judge(
    task: Digits, model: nn.Module, distilled: nn.Module, held_out: Rows, test: Rows, seed: int
) -> dict[str, Scores]:
    """An ordinary model's calibration, and its accuracy under each way to choose what is kept."""
    fitting, certifying = held_out.blocks(2)
    known, new = task.prepare(fitting.raw), task.prepare(test.raw)
    scaled, rng = deepcopy(model), generator(seed, "random choice")
    calibration: Scores = {}
    choices: Scores = {}
    for of, name in FORECASTS.items():
        forecast = partial(routing_forecast, model, of=of, batch_size=256, random_state=seed)
        recalibrator = ClassRecalibrator(random_state=seed).fit(*forecast(known, fitting.y))
        worst, weights = forecast(new, test.y)
        calibration[name] = _errors(worst, weights)
        calibration[f"{name}, recalibrated"] = _errors(worst, recalibrator.transform(weights))

        worst = removal_damage(model, known, fitting.y, of=of, batch_size=256).argmax(1)
        calibrate_routing(scaled, known, worst, of=of)
        shares = routing_shares(model, new, of=of)
        rankings = {
            "Mass": shares,
            "Recalibrated weights": recalibrated_mass(model, new, of, recalibrator),
            "Temperatures": routing_shares(scaled, new, of=of),
            "Fixed": np.tile(np.bincount(worst, minlength=shares.shape[1]), (len(new), 1)),
            "Random": rng.random(shares.shape),
        }
        for method, ranking in rankings.items():
            keep = keep_top(max(shares.shape[1] // 4, 1))(torch.tensor(ranking))
            choices.setdefault(method, {})[of] = _accuracy(model, new, test.y, keep, of)
    shares = routing_shares(distilled, new)
    keep = keep_top(max(shares.shape[1] // 4, 1))(torch.tensor(shares))
    choices["Trained for pruning"] = {"experts": _accuracy(distilled, new, test.y, keep, "experts")}
    choices["All"] = dict.fromkeys(FORECASTS, _accuracy(model, new, test.y, None, "experts"))
    for method, candidate in (
        ("Mass", model),
        ("Temperatures", scaled),
        ("Trained for pruning", distilled),
    ):
        pruner = task.pruner(candidate).set_params(rule="mass")
        fitted = fit_pruner(task, pruner, certifying, "cpu")
        choices[method]["certified"] = fitted.run(new).experts.mean().item()
    return {"routing": calibration, "choices": choices}


def recalibrated_mass(model: nn.Module, x: Tensor, of: Part, fitted: ClassRecalibrator) -> Array:
    """Each expert's or token's mass, once every row of C or column of D is recalibrated."""
    dispatch, combine = routing_weights(model, x)
    weights = combine if of == "experts" else dispatch.swapaxes(1, 2)
    lines = weights.reshape(-1, weights.shape[2]).astype(float)
    order = np.argsort(-lines, 1)  # the recalibrator knows ranks
    ranked = fitted.transform(ClassForecast(np.take_along_axis(lines, order, 1)))
    np.put_along_axis(lines, order, ranked.probabilities, 1)
    return lines.reshape(weights.shape).sum(1)


def _errors(worst: Array, forecast: ClassForecast) -> dict[str, float]:
    top = metrics.class_calibration(worst, forecast).loc["top label"]
    return {
        "stated": top.stated,
        "observed": top.observed,
        "error": top.error,
        "error_expected": top.expected,
    }


@torch.no_grad()
def _accuracy(model: nn.Module, x: Tensor, y: Array, keep: Tensor | None, of: Part) -> float:
    with pruned(model, lambda shares: shares >= 0 if keep is None else keep, of=of):
        return float(np.mean(model(x).argmax(1).numpy() == y))
