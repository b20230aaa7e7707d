"""The studies of the chapter on learned scoring rules. Each returns tidy rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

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
from calibthesis.experiments.shared.trials import Run
from calibthesis.pipeline.estimates import by_method, tidy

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


@dataclass(frozen=True)
class Study:
    """The settings that the studies share. ``rows`` train, and as many again validate."""

    run: Run
    settings: trials.Settings
    rows: int
    max_rows: int | None
    seed: int

    def squares(self, samples: int, side: int) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
        """Each sample's scores, averaged over its tasks, and the utilities learned on the fan."""
        problems = {
            Case(truth, k): square(truth, tasks, self.rows, side, self.seed + k)
            for truth, tasks in {"fan": THRESHOLDS, "logistic": THRESHOLDS[:1]}.items()
            for k in range(samples)
        }
        comparisons = self._compare("the square", problems)
        rows = self._task_scores(comparisons, problems)
        means = rows.groupby(["dataset", "method", "seed", "metric"], sort=False).value.mean()
        return means.reset_index(), [comparisons[Case("fan", k)].utilities for k in range(samples)]

    def real(self, names: Sequence[str], folds: int) -> pd.DataFrame:
        """Each method's test scores on every task and fold."""
        problems = {
            Case(name, k): problem
            for name in reversed(names)  # the slowest first
            for k, problem in enumerate(self._load_folds(name, folds))
        }
        return self._task_scores(self._compare("real tasks", problems), problems)

    def gain_map(
        self, names: Sequence[str], folds: int, grid: Mapping[str, list[int]]
    ) -> pd.DataFrame:
        """The log score's cost over the learned one's, as ``gain``, at every point of the grid.

        Classes are merged into a lower and an upper half, and a miss costs ``asymmetry`` false
        alarms. The ends of each axis are repeated as methods, so that a claim can compare them.
        """
        costs = {str(a): alarm_costs(np.arange(2), a, 1) for a in grid["asymmetry"]}
        problems: dict[Case, Problem] = {}
        for name, size in product(names, grid["rows"][::-1]):
            X, y, _ = load_tasks(name, self.max_rows)
            halves = (2 * y > y.max()).astype(int)
            for k, problem in enumerate(self._folds(X, halves, costs, folds, size)):
                problems |= {Case(name, k, width, size): problem for width in grid["width"]}
        comparisons = self._compare("the map", problems, with_baselines=False)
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

    def brier(self, names: Sequence[str], folds: int, width: int) -> pd.DataFrame:
        """The test scores of a linear model and a network, trained on the log and Brier scores."""
        problems = {
            Case(name, k, hidden, label=model): problem
            for name in names
            for k, problem in enumerate(self._load_folds(name, folds))
            for model, hidden in {"linear": 0, "network": width}.items()
        }
        fits = {
            case: partial(
                trials.log_against_brier, p, case.width, self.settings, self.seed + case.seed
            )
            for case, p in problems.items()
        }
        return self._classifier_scores(self.run("log against Brier", fits), problems)

    def from_data(self, name: str, blocks: int, few: int) -> pd.DataFrame:
        """The test scores of utilities learned without a task, on disjoint blocks of rows.

        The grid of weight decays is twice as fine, or G could win by filling its gaps.
        """
        decays = self.settings.decays
        finer = replace(
            self.settings,
            decays=np.geomspace(min(decays), max(decays), 2 * len(decays) - 1).tolist(),
        )
        X, y, costs = load_tasks(name, self.max_rows)
        problems: dict[Case, Problem] = {}
        for k, block in enumerate(random_split(X, [1 / blocks] * blocks, self.seed)):
            split = [
                block[part] for part in random_split(X.iloc[block], [0.3, 0.3, 0.4], self.seed)
            ]
            clean = split_problem(X, y, costs, split, self.rows)
            variants = {
                "clean labels": clean,
                "few rows": split_problem(X, y, costs, split, few),
                "noisy labels": with_label_noise(clean, NOISE, few, self.seed + k),
            }
            problems |= {Case(name, k, label=label): p for label, p in variants.items()}
        fits = {
            case: partial(trials.compare_on_likelihood, p, finer, self.seed + case.seed)
            for case, p in problems.items()
        }
        return self._classifier_scores(self.run("data alone", fits), problems)

    def _load_folds(self, name: str, folds: int) -> list[Problem]:
        return self._folds(*load_tasks(name, self.max_rows), folds, self.rows)

    def _folds(
        self, X: pd.DataFrame, y: Array, costs: dict[str, Array], folds: int, rows: int
    ) -> list[Problem]:
        splits = k_fold_splits(X, folds, (0.5, 0.5), self.seed)
        return [split_problem(X, y, costs, split, rows) for split in splits]

    def _compare(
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

    def _task_scores(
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

    def _classifier_scores(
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
