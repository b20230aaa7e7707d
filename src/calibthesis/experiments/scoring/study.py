"""The studies of the chapter on learned scoring rules. Each returns tidy rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from calibthesis.experiments.scoring import trials
from calibthesis.experiments.scoring.problems import (
    Problem,
    load_tasks,
    split_problem,
    square,
    with_label_noise,
)
from calibthesis.experiments.shared.splits import k_fold_splits, random_split
from calibthesis.experiments.shared.tables import rounded
from calibthesis.experiments.shared.trials import Run
from calibthesis.pipeline.estimates import by_method, tidy
from calibthesis.plots.scoring import _curvature
from calibthesis.scoring import ConvexSum, Shannon, Utility

THRESHOLDS = [0.2, 0.5, 0.8]
NOISE = 0.4  # the share of labels redrawn


class Case(NamedTuple):
    """The key of a trial. ``width`` counts hidden units, and is 0 for a linear model."""

    dataset: str
    seed: int
    width: int = 0
    label: str = ""


def squares(run: Run, samples: int, side: int, **shared: Any) -> dict[str, pd.DataFrame]:
    """Each sample's scores, averaged over its tasks, and the curvatures learned on the fan."""
    protocol = _Protocol(run, **shared)
    problems = {
        Case(truth, k): square(truth, tasks, protocol.rows, side, protocol.seed + k)
        for truth, tasks in {"fan": THRESHOLDS, "logistic": THRESHOLDS[:1]}.items()
        for k in range(samples)
    }
    comparisons = protocol.compare("the square", problems)
    rows = protocol.task_scores(comparisons, problems)
    means = rows.groupby(["dataset", "method", "seed", "metric"], sort=False).value.mean()
    learned = [comparisons[Case("fan", k)].utilities for k in range(samples)]
    return {"squares": means.reset_index(), "curvatures": _mean_curvatures(learned)}


def real(run: Run, names: Sequence[str], folds: int, width: int, **shared: Any) -> pd.DataFrame:
    """The test scores on every task and fold. The baselines are run for linear models alone."""
    protocol = _Protocol(run, **shared)
    problems = {
        Case(name, k, width): problem
        for name in reversed(names)  # the slowest first
        for k, problem in enumerate(protocol.load_folds(name, folds))
    }
    return protocol.task_scores(protocol.compare("real tasks", problems), problems)


def brier(run: Run, names: Sequence[str], folds: int, width: int, **shared: Any) -> pd.DataFrame:
    """The test scores of a linear model and a network, trained on the log and Brier scores."""
    protocol = _Protocol(run, **shared)
    problems = {
        Case(name, k, hidden, label=model): problem
        for name in names
        for k, problem in enumerate(protocol.load_folds(name, folds))
        for model, hidden in {"linear": 0, "network": width}.items()
    }
    fits = {
        case: partial(
            trials.log_against_brier, p, case.width, protocol.settings, protocol.seed + case.seed
        )
        for case, p in problems.items()
    }
    return protocol.classifier_scores(run("log against Brier", fits), problems)


def from_data(run: Run, name: str, blocks: int, trusted: int, **shared: Any) -> pd.DataFrame:
    """The test scores of utilities learned without a task, on disjoint blocks of rows.

    The grid of weight decays is twice as fine, or G could win by filling its gaps.
    """
    protocol = _Protocol(run, **shared)
    decays = protocol.settings.decays
    finer = replace(
        protocol.settings,
        decays=np.geomspace(min(decays), max(decays), 2 * len(decays) - 1).tolist(),
    )
    X, y, costs = load_tasks(name, protocol.max_rows)
    problems: dict[Case, Problem] = {}
    for k, block in enumerate(random_split(X, [1 / blocks] * blocks, protocol.seed)):
        split = [
            block[part] for part in random_split(X.iloc[block], [0.3, 0.3, 0.4], protocol.seed)
        ]
        clean = split_problem(X, y, costs, split, protocol.rows)
        variants = {
            "clean labels": clean,
            "noisy labels": with_label_noise(clean, NOISE, trusted, protocol.seed + k),
        }
        problems |= {Case(name, k, label=label): p for label, p in variants.items()}
    fits = {
        case: partial(trials.compare_on_likelihood, p, finer, protocol.seed + case.seed)
        for case, p in problems.items()
    }
    return protocol.classifier_scores(run("data alone", fits), problems)


def _mean_curvatures(learned: Sequence[Mapping[str, Utility]]) -> pd.DataFrame:
    """For each task, the curvature of the samples' mean utility, relative to Shannon's."""
    share = np.linspace(0.0005, 0.9995, 201)
    p, curves = torch.tensor(np.column_stack([1 - share, share]), dtype=torch.float32), []
    for task in learned[0]:
        mean = ConvexSum(*(run[task] for run in learned), weights=[1 / len(learned)] * len(learned))
        ratio = _curvature(mean, p, (0, 1)) / _curvature(Shannon(), p, (0, 1))
        curves.append(pd.DataFrame({"task": task, "p": share, "curvature": ratio.detach().cpu()}))
    return rounded(pd.concat(curves))


class _Protocol:
    """The settings that the studies share. ``rows`` train, and as many again validate."""

    def __init__(self, run: Run, rows: int, max_rows: int | None, seed: int, **settings: Any):
        self.run, self.rows, self.max_rows, self.seed = run, rows, max_rows, seed
        self.settings = trials.Settings(**settings)

    def load_folds(self, name: str, folds: int) -> list[Problem]:
        X, y, costs = load_tasks(name, self.max_rows)
        splits = k_fold_splits(X, folds, (0.5, 0.5), self.seed)
        return [split_problem(X, y, costs, split, self.rows) for split in splits]

    def compare(
        self, title: str, problems: Mapping[Case, Problem]
    ) -> dict[Case, trials.Comparison]:
        fits = {
            case: partial(
                trials.compare_on_tasks,
                p,
                case.width,
                self.settings,
                self.seed + case.seed,
                with_baselines=case.width == 0,
            )
            for case, p in problems.items()
        }
        return self.run(title, fits)

    def task_scores(
        self, comparisons: Mapping[Case, trials.Comparison], problems: Mapping[Case, Problem]
    ) -> pd.DataFrame:
        scoring = {
            case: partial(trials.task_scores, comparisons[case], p, case.seed)
            for case, p in problems.items()
        }
        return pd.concat(
            tidy([(case.dataset, method, case.seed, values)]).assign(task=task)
            for case, scores in self.run("scores", scoring).items()
            for task, method, values in scores
        )

    def classifier_scores(
        self, models: Mapping[Case, Any], problems: Mapping[Case, Problem]
    ) -> pd.DataFrame:
        scoring = {
            case: partial(trials.classifier_scores_by_method, models[case], p.test, case.seed)
            for case, p in problems.items()
        }
        return pd.concat(
            by_method({(case.dataset, case.seed): scores}).assign(case=case.label)
            for case, scores in self.run("scores", scoring).items()
        )
