"""Classification problems, each with several tasks whose costs are stated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy.special import expit

from calibthesis._checks import Array, check_choice
from calibthesis._random import generator
from calibthesis.data.images import load_images
from calibthesis.data.load import load_regression

Rows: TypeAlias = tuple[Array, Array]


@dataclass(frozen=True)
class Problem:
    """``costs`` has a table for each task, with a row per class and a column per action."""

    train: Rows
    validation: Rows
    test: Rows
    costs: dict[str, Array]
    truth: Array | None = None  # the class probabilities of the test rows

    @property
    def classes(self) -> int:
        return len(next(iter(self.costs.values())))

    def cost(self, task: str, actions: Array) -> float:
        """The mean on the test rows; where the truth is known, the expected regret instead."""
        if self.truth is None:
            return float(self.costs[task][self.test[1], actions].mean())
        expected = self.truth @ self.costs[task]
        return float((expected[np.arange(len(actions)), actions] - expected.min(1)).mean())


def alarm_costs(events: Array, miss: float, false_alarm: float) -> Array:
    """The costs of passing and of flagging, by class. ``events`` marks the classes to flag."""
    return np.where(np.asarray(events, bool)[:, None], [miss, 0.0], [0.0, false_alarm])


def square(truth: str, thresholds: list[float], rows: int, side: int, seed: int) -> Problem:
    """Points uniform on the unit square, tested on a grid. The truth is a fan, or logistic."""
    check_choice(truth, "truth", ("fan", "logistic"))
    rng, ticks = generator(seed, "square"), (np.arange(side) + 0.5) / side
    grid = np.stack(np.meshgrid(ticks, ticks), -1).reshape(-1, 2)
    if truth == "logistic":  # a boundary could run between two diagonals, and show no regret
        grid = grid + generator(0, "jitter").uniform(-0.5, 0.5, grid.shape) / side

    def p(X: Array) -> Array:
        return X[:, 1] / X.sum(1) if truth == "fan" else expit(4 * (X[:, 1] - X[:, 0]))

    train, validation, test = (
        (((X - 0.5) * 12**0.5).astype(np.float32), (rng.random(len(X)) < p(X)).astype(int))
        for X in (*rng.random((2, rows, 2)), grid)
    )
    costs = {f"{c:g}": alarm_costs(np.arange(2), 1 - c, c) for c in thresholds}
    return Problem(train, validation, test, costs, np.stack([1 - p(grid), p(grid)], 1))


def load_tasks(name: str, max_rows: int | None) -> tuple[pd.DataFrame, Array, dict[str, Array]]:
    """Returns features, classes and the cost of each task."""
    check_choice(name, "name", ("protein", "grid_stability", "wine_white", "wine_red", "mnist"))
    if name == "mnist":
        pixels, y = (part[:max_rows] for part in load_images(name))
        blocks = pixels[:, 2:26, 2:26].reshape(-1, 6, 4, 6, 4).sum((2, 4), dtype=np.int32)
        digits = np.arange(10)
        costs = {
            "refer": np.column_stack([1 - np.eye(10), np.full(10, 0.2)]),
            "amount": np.abs(digits[:, None] - digits).astype(float),
            "eights": alarm_costs(digits == 8, 4, 1),
        }
        return pd.DataFrame(blocks.reshape(-1, 36)), y, costs
    X, target = load_regression(name, max_rows)
    if not name.startswith("wine"):
        both = np.arange(2)
        costs = {"screen": alarm_costs(both, 4, 1), "shortlist": alarm_costs(both, 1, 4)}
        return X, (target < (5 if name == "protein" else 0)).astype(int), costs
    grades = np.arange(4, 9)
    costs = {
        "reject": alarm_costs(grades <= 5, 4, 1),
        "select": alarm_costs(grades >= 7, 2, 1),
        "grade": np.abs(grades[:, None] - grades).astype(float),
    }
    return X, target.clip(4, 8).astype(int) - 4, costs


def split_problem(
    X: pd.DataFrame, y: Array, costs: dict[str, Array], split: Sequence[Array], rows: int
) -> Problem:
    """The problem on standardised features, with at most ``rows`` to train and to validate."""
    (train, validation, test), values = split, X.to_numpy(dtype=float)
    mean, std = values[train[:rows]].mean(0), values[train[:rows]].std(0)

    def part(positions: Array) -> Rows:
        standard = (values[positions] - mean) / np.where(std > 0, std, 1)
        return standard.clip(-4, 4).astype(np.float32), y[positions]

    return Problem(part(train[:rows]), part(validation[:rows]), part(test), costs)


def with_label_noise(problem: Problem, share: float, trusted: int, seed: int) -> Problem:
    """The problem with a share of its training labels redrawn, and ``trusted`` validation rows."""
    rng, (X, y) = generator(seed, "label noise"), problem.train
    noisy = np.where(rng.random(len(y)) < share, rng.integers(problem.classes, size=len(y)), y)
    validation = problem.validation[0][:trusted], problem.validation[1][:trusted]
    return replace(problem, train=(X, noisy), validation=validation)
