"""The studies of the Soft MoE chapter. Each returns tidy rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch.nn.functional import cross_entropy

from calibthesis._checks import Array
from calibthesis.data.pretrained import Pretrained
from calibthesis.experiments.shared.search import search, search_table
from calibthesis.experiments.shared.trials import Key, Replicate, Run, Scores, run_one
from calibthesis.experiments.softmoe import measures
from calibthesis.experiments.softmoe.models import KINDS, Classifier, Recipe, train
from calibthesis.experiments.softmoe.risk_control import CONFIDENCE
from calibthesis.experiments.softmoe.tokens import Rows, Split, Tokens, load_tokens
from calibthesis.pipeline.estimates import by_method, tidy
from calibthesis.softmoe._layer import Part


class Pruning(NamedTuple):
    kind: str
    of: Part
    trained: bool  # whether the model is trained to be pruned


PRUNED = {
    "Experts, plain": Pruning("Soft MoE", "experts", False),
    "Experts, trained": Pruning("Soft MoE", "experts", True),
    "Tokens, plain": Pruning("Transformer", "tokens", False),
    "Tokens, trained": Pruning("Transformer", "tokens", True),
}
TIMED_ROWS = 512


@dataclass(frozen=True)
class Setup:
    """What the studies share. ``encoders`` are for text and for images."""

    encoders: Sequence[Pretrained]
    max_rows: int
    tuning_rows: int
    folds: int
    recipe: Mapping[str, int]

    def tokens(self, run: Run, name: str, device: str) -> Tokens:
        return load_tokens(run, name, self.encoders, self.max_rows, self.tuning_rows, device)

    def recipe_on(self, device: str) -> Recipe:
        return Recipe(**self.recipe, device=device)


def tuning_loss(
    kind: str, data: Tokens, rows: Array, recipe: Recipe, rate: float, seed: int
) -> float:
    tuning, model = data[: data.tuning], train(kind, data[rows], recipe, rate, seed)
    return cross_entropy(measures.logits(model, tuning), tuning.y).item()


def learning_rates(
    run: Run, names: Sequence[str], setup: Setup, seed: int, device: str
) -> pd.DataFrame:
    """The learning rate of least loss on the tuning rows, by data set and kind of model."""
    tasks = {name: setup.tokens(run, name, device) for name in names}
    recipe, folds = setup.recipe_on(device), setup.folds

    def trial(key: tuple[str, str], rate: float, seed: int) -> partial:
        name, kind = key
        rows = tasks[name].folds(folds, seed)[0].train
        return partial(tuning_loss, kind, tasks[name], rows, recipe, rate, seed)

    starts = dict.fromkeys(product(tasks, KINDS), 0.003)
    losses = search(run, "learning rates", trial, starts, [seed + 1000], factor=3)
    return search_table(losses, ["Data", "Model"])


def one_model(
    run: Run, name: str, setup: Setup, rate: float, device: str
) -> tuple[Classifier, Rows, Rows, Rows]:
    """A Soft MoE to demonstrate on, with the tuning rows and its fold's held-out and test rows."""
    data = setup.tokens(run, name, device)
    training, held_out, test = (data[rows] for rows in data.folds(setup.folds, seed=0)[0])
    trial = partial(train, "Soft MoE", training, setup.recipe_on(device), rate, seed=0)
    return run_one(run, "one model", trial), data[: data.tuning], held_out, test


def trained(
    data: Tokens, rows: Array, recipe: Recipe, rates: Mapping[str, float], seed: int
) -> dict[str, Classifier]:
    """A model of each kind, and those of ``PRUNED``."""
    train_rows = data[rows]
    models = {kind: train(kind, train_rows, recipe, rates[kind], seed) for kind in KINDS}
    for name, (kind, of, for_pruning) in PRUNED.items():
        models[name] = (
            train(kind, train_rows, recipe, rates[kind], seed, of) if for_pruning else models[kind]
        )
    return models


def evaluate_fold(
    models: Mapping[str, Classifier], data: Tokens, split: Split, redraws: int, seed: int
) -> dict[str, Any]:
    """One fold's scores, by the name of their table."""
    test, held_out = data[split.test], data[np.concatenate([split.calibration, split.test])]
    calibrated, routing, choices = measures.routing(
        models["Soft MoE"], data[: data.tuning], test, seed
    )
    cases = {name: (models[name], pruning.of) for name, pruning in PRUNED.items()}
    cases["Experts, calibrated"] = calibrated, "experts"
    guarantees: Scores = {}
    for name, (model, of) in cases.items():
        rules = measures.certified(model, of, held_out, len(test.y), redraws, seed)
        guarantees[name] = rules.pop("Curve") | {
            f"{rule}: {metric}": value
            for rule, values in rules.items()
            for metric, value in values.items()
        }
    worst = max(
        v for values in guarantees.values() for k, v in values.items() if k.endswith("broken")
    )
    guarantees["Worst"] = {"broken": worst, "excess": max(worst - (1 - CONFIDENCE), 0)}
    scores = {
        k: {"accuracy": measures.accuracy(measures.logits(models[k], test), test.y)} for k in KINDS
    }
    return {"models": scores, "routing": routing, "choices": choices, "promises": guarantees}


def all_speeds(
    cases: Mapping[Any, tuple], repeats: int, device: str
) -> dict[Any, dict[str, float]]:
    """Every case's speeds. They are one trial, so that nothing else runs while they are timed."""
    return {
        key: measures.speeds(
            measures.pruner(model, of, data[split.calibration]),
            data[split.test[:TIMED_ROWS]],
            repeats,
            device,
        )
        for key, (model, of, data, split) in cases.items()
    }


def compare_models(
    run: Run,
    names: Sequence[str],
    setup: Setup,
    rates: pd.DataFrame,
    redraws: int,
    repeats: int,
    seed: int,
    device: str,
) -> dict[str, pd.DataFrame]:
    """The tables ``models``, ``routing``, ``choices``, ``promises`` and ``speeds``."""
    tasks = {name: setup.tokens(run, name, device) for name in names}
    recipe, folds = setup.recipe_on(device), setup.folds
    splits = {
        Replicate(name, k): split
        for name, data in tasks.items()
        for k, split in enumerate(data.folds(folds, seed))
    }
    best = {name: rates[rates.Data == name].set_index("Model").Chosen.to_dict() for name in tasks}
    trials = {
        fold: partial(
            trained, tasks[fold.dataset], split.train, recipe, best[fold.dataset], seed + fold.seed
        )
        for fold, split in splits.items()
    }
    models = run("models", trials)
    trials = {
        fold: partial(
            evaluate_fold, models[fold], tasks[fold.dataset], split, redraws, seed + fold.seed
        )
        for fold, split in splits.items()
    }
    results = run("routing", trials)
    kinds = next(iter(results.values()))
    tables = {kind: by_method({fold: r[kind] for fold, r in results.items()}) for kind in kinds}
    cases = {
        Key(fold.dataset, name, fold.seed): (
            models[fold][name],
            pruning.of,
            tasks[fold.dataset],
            split,
        )
        for fold, split in splits.items()
        for name, pruning in PRUNED.items()
    }
    timed = run_one(run, "times", partial(all_speeds, cases, repeats, recipe.device), timed=True)
    return tables | {"speeds": tidy((*key, values) for key, values in timed.items())}


def sweep_experts(
    data: Tokens, split: Split, tokens: int, recipes: Sequence[Recipe], rate: float, seed: int
) -> list[dict[str, float]]:
    merged = data.merged(tokens)
    train_rows, test = merged[split.train], merged[split.test]
    return [
        measures.experts_needed(train("Soft MoE", train_rows, r, rate, seed), test) for r in recipes
    ]


def sizes(
    run: Run, name: str, setup: Setup, rate: float, sweep: Mapping[str, Any], seed: int, device: str
) -> pd.DataFrame:
    """The effects of pruning, by the numbers of tokens and of experts, at a fixed total width.

    Some cells are repeated as methods, for claims to compare. A small layer caps the number of
    experts that an input can need, so that is compared among the largest.
    """
    data, recipe, folds = setup.tokens(run, name, device), setup.recipe_on(device), setup.folds
    recipes = [replace(recipe, experts=n, hidden=sweep["width"] // n) for n in sweep["experts"]]
    trials = {
        (tokens, k): partial(sweep_experts, data, split, tokens, recipes, rate, seed + k)
        for tokens in reversed(sweep["tokens"])
        for k, split in enumerate(data.folds(folds, seed))
    }
    rows = pd.concat(
        tidy([(name, "cell", k, values)]).assign(tokens=tokens, experts=n)
        for (tokens, k), results in run("sizes", trials).items()
        for n, values in zip(sweep["experts"], results, strict=True)
    )
    fewest, *_, most = sweep["experts"]
    largest = rows[rows.experts == most]
    named = {
        "fewest experts": rows[rows.experts == fewest],
        "fewer experts": rows[rows.experts == sweep["experts"][-2]],
        "most experts": largest,
        "fewer tokens": largest[largest.tokens == min(sweep["tokens"])],
        "most tokens": largest[largest.tokens == max(sweep["tokens"])],
    }
    return pd.concat(
        [rows, *(part.assign(method=m) for m, part in named.items())], ignore_index=True
    )
