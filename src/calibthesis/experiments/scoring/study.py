"""The studies of the chapter on learned scoring rules. Each returns tidy rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from calibthesis._checks import Array
from calibthesis.experiments.scoring import trials
from calibthesis.experiments.scoring.problems import (
    Problem,
    alarm_costs,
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
AXES = ("width", "rows", "asymmetry")


class Case(NamedTuple):
    """The key of a trial. ``width`` counts hidden units, and is 0 for a linear model."""

    dataset: str
    seed: int
    width: int = 0
    rows: int | None = None  # for training, where the study varies them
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


def real(run: Run, names: Sequence[str], folds: int, **shared: Any) -> pd.DataFrame:
    """Each method's test scores on every task and fold."""
    protocol = _Protocol(run, **shared)
    problems = {
        Case(name, k): problem
        for name in reversed(names)  # the slowest first
        for k, problem in enumerate(protocol.load_folds(name, folds))
    }
    return protocol.task_scores(protocol.compare("real tasks", problems), problems)


def gain_map(
    run: Run, names: Sequence[str], folds: int, grid: Mapping[str, list[int]], **shared: Any
) -> pd.DataFrame:
    """The log score's cost over the learned one's, as ``gain``, at every point of the grid.

    Classes are merged into a lower and an upper half, and a miss costs ``asymmetry`` false
    alarms. The ends of each axis are repeated as methods, so that a claim can compare them.
    """
    protocol = _Protocol(run, **shared)
    costs = {str(a): alarm_costs(np.arange(2), a, 1) for a in grid["asymmetry"]}
    problems: dict[Case, Problem] = {}
    for name, size in product(names, grid["rows"][::-1]):
        X, y, _ = load_tasks(name, protocol.max_rows)
        halves = (2 * y > y.max()).astype(int)
        for k, problem in enumerate(protocol.folds(X, halves, costs, folds, size)):
            problems |= {Case(name, k, width, size): problem for width in grid["width"]}
    comparisons = protocol.compare("the map", problems, with_baselines=False)
    records = []
    for case, problem in problems.items():
        for task in costs:
            log, learned = (
                trials.cost(comparisons[case], problem, task, trials.ModelKey(task, method))
                for method in ("Log", "Learned G")
            )
            point = case.width, case.rows, int(task)
            records.append((case.dataset, "cell", case.seed, "gain", log / learned, *point))
    rows = pd.DataFrame(records, columns=[*tidy([]).columns, *AXES])
    ends = [
        rows[rows[axis] == end(grid[axis])].assign(method=f"{word} {axis}")
        for axis in AXES
        for word, end in (("least", min), ("most", max))
    ]
    return pd.concat([rows, *ends], ignore_index=True)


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


def from_data(run: Run, name: str, blocks: int, few: int, **shared: Any) -> pd.DataFrame:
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
            "few rows": split_problem(X, y, costs, split, few),
            "noisy labels": with_label_noise(clean, NOISE, few, protocol.seed + k),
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
        return self.folds(*load_tasks(name, self.max_rows), folds, self.rows)

    def folds(
        self, X: pd.DataFrame, y: Array, costs: dict[str, Array], folds: int, rows: int
    ) -> list[Problem]:
        splits = k_fold_splits(X, folds, (0.5, 0.5), self.seed)
        return [split_problem(X, y, costs, split, rows) for split in splits]

    def compare(
        self, title: str, problems: Mapping[Case, Problem], with_baselines: bool = True
    ) -> dict[Case, trials.Comparison]:
        fits = {
            case: partial(
                trials.compare_on_tasks,
                p,
                case.width,
                self.settings,
                self.seed + case.seed,
                with_baselines,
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
