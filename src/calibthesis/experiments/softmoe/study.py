"""The speed and accuracy of pruned Soft MoE classifiers and their rivals, from raw input."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from calibthesis._training.device import resolve_device
from calibthesis.experiments.shared.timing import clock
from calibthesis.experiments.shared.trials import Replicate, Run
from calibthesis.experiments.softmoe.rivals import (
    Certificate,
    cascade,
    certify_cascades,
    in_batches,
)
from calibthesis.experiments.softmoe.task import (
    DENSE,
    LINEAR,
    SOFT_MOE,
    Classify,
    Models,
    Rows,
    Task,
    classify,
)
from calibthesis.pipeline.estimates import tidy
from calibthesis.softmoe import CalibratedPruner, keep_top


class Method(NamedTuple):
    """A way to classify. Its ``use`` is ``"full"``, ``"plain"`` or ``"certified"``."""

    name: str
    use: str
    size: int = 0  # in plain use: the experts or tokens kept, or a dense model's width or depth


def trained(run: Run, tasks: Mapping[str, Task], seed: int, device: str) -> dict[str, Models]:
    """Each task's models. They are one set of trials, so that a long one leaves no core idle."""
    trials = {
        (name, part): trial
        for name, task in reversed([*tasks.items()])
        for part, trial in task.trainers(task.split(seed).train, seed, device).items()
    }
    models: dict[str, Models] = {name: {} for name in tasks}
    for (name, _), found in run("models", trials).items():
        models[name] |= found
    return models


def fit_pruner(task: Task, pruner: CalibratedPruner, rows: Rows, device: str) -> CalibratedPruner:
    pruner = deepcopy(pruner)
    pruner.model.to(resolve_device(device))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "nothing will be pruned")  # the tables say so
        pruner.fit(task.prepare(rows.raw), labels=rows.y if task.risk == "lost" else None)
    pruner.model.cpu()
    return pruner


def certify_rivals(
    task: Task, models: Models, rows: Rows, seed: int, device: str
) -> dict[str, Certificate]:
    target = resolve_device(device)
    models, x = _moved(models, target), task.prepare(rows.raw).to(target)
    labels = torch.tensor(rows.y) if task.risk == "lost" else None
    large = partial(classify, models[DENSE])
    return certify_cascades(task.shortcuts(models, seed), large, x, labels, task.batch)


def methods(
    task: Task,
    pruner: CalibratedPruner,
    models: Models,
    certificates: Mapping[str, Certificate],
    seed: int,
) -> Iterator[tuple[Method, Classify]]:
    """Every way to classify. Each follows the full model that it stands in for."""
    yield Method(SOFT_MOE, "full"), partial(classify, pruner.model)
    for k in task.kept:
        yield Method(SOFT_MOE, "plain", k), partial(classify, pruner.model, select=keep_top(k))
    yield Method(SOFT_MOE, "certified"), lambda x: pruner.run(x).logits
    if not certificates:
        return
    large = partial(classify, models[DENSE])
    yield Method(DENSE, "full"), large
    for name, by_size in task.shortcuts(models, seed).items():
        for size, cheap in by_size.items():
            yield Method(name, "plain", size), cheap
        chosen, threshold, _ = certificates[name]
        certified = large if chosen is None else partial(cascade, by_size[chosen], large, threshold)
        yield Method(name, "certified"), certified
    yield Method(LINEAR, "full"), models[LINEAR]


@torch.no_grad()
def score_block(
    task: Task,
    pruner: CalibratedPruner,
    models: Models,
    certificates: Mapping[str, Certificate],
    rows: Rows,
    seed: int,
    device: str,
) -> dict[Method, dict[str, float]]:
    """Each method's scores. They take turns on the clock, and each has its median time."""
    target, pruner = resolve_device(device), deepcopy(pruner)
    pruner.model.to(target)
    ways = dict(methods(task, pruner, _moved(models, target), certificates, seed))
    task.prepare(rows.raw[:1])  # loads any tokenizer

    def answers(model: Classify) -> Tensor:
        return in_batches(model, task.prepare(rows.raw).to(target), task.batch).argmax(1).cpu()

    rounds = [
        {method: _timed(partial(answers, model), target) for method, model in ways.items()}
        for _ in range(task.repeats)
    ]
    y, scores = torch.tensor(rows.y), {}
    for method, (classes, _) in rounds[0].items():
        if method.use == "full":
            reference = classes
        scores[method] = {
            "accuracy": _share(classes == y),
            "changed": _share(classes != reference),
            "lost": _share(reference == y) - _share(classes == y),
            "milliseconds": 1000 * float(np.median([r[method][1] for r in rounds])) / len(rows),
        }
    return scores


def compare(run: Run, tasks: Mapping[str, Task], seed: int, device: str) -> dict[str, pd.DataFrame]:
    """The tables ``scores``, with a block of test rows as the replicate, and ``certificates``."""
    models = trained(run, tasks, seed, device)
    splits = {name: task.split(seed) for name, task in tasks.items()}
    trials: dict[tuple[str, str], partial] = {}
    for name, task in reversed([*tasks.items()]):
        pruner, rows = task.pruner(models[name].pop(SOFT_MOE)), splits[name].calibration
        trials[name, "pruner"] = partial(fit_pruner, task, pruner, rows, device)
        if models[name]:
            trials[name, "rivals"] = partial(certify_rivals, task, models[name], rows, seed, device)
    fitted = run("certificates", trials)
    pruners = {name: fitted[name, "pruner"] for name in tasks}
    rivals = {name: fitted.get((name, "rivals"), {}) for name in tasks}
    blocks = {
        Replicate(name, k): partial(
            score_block, task, pruners[name], models[name], rivals[name], rows, seed + k, device
        )
        for name, task in tasks.items()
        for k, rows in enumerate(splits[name].test.blocks(task.blocks))
    }
    scores = [
        tidy([(name, method.name, k, values)]).assign(use=method.use, size=method.size)
        for (name, k), found in run("tests", blocks, timed=True).items()
        for method, values in found.items()
    ]
    certificates = [
        {"dataset": name} | row for name in tasks for row in _described(pruners[name], rivals[name])
    ]
    return {
        "scores": pd.concat(scores, ignore_index=True),
        "certificates": pd.DataFrame(certificates),
    }


def pruner_alone(run: Run, name: str, task: Task, seed: int, device: str) -> pd.DataFrame:
    """The table ``scores`` of :func:`compare`, for a task without rivals."""
    return compare(run, {name: task}, seed, device)["scores"]


def _described(pruner: CalibratedPruner, rivals: Mapping[str, Certificate]) -> Iterator[dict]:
    steps = ", ".join(map(str, pruner.steps_))
    yield {"method": SOFT_MOE, "rule": pruner.rule_, "sizes": steps, "threshold": pruner.threshold_}
    for name, (size, threshold, operations) in rivals.items():
        row: dict = {"method": name, "rule": "full", "operations": operations}
        if size is not None:
            rule = "cascade" if threshold else "constant"
            row |= {"rule": rule, "sizes": str(size), "threshold": threshold}
        yield row


def _moved(models: Models, device: torch.device) -> Models:
    return {name: deepcopy(model).to(device) for name, model in models.items()}


def _timed(call: Callable[[], Tensor], device: torch.device) -> tuple[Tensor, float]:
    start = clock(device)
    return call(), clock(device) - start


def _share(condition: Tensor) -> float:
    return condition.double().mean().item()
