"""Gradient boosting that stops early on a given validation set, and can be refitted on all rows."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from sklearn.tree import ExtraTreeRegressor

from calibthesis._checks import Array
from calibthesis.quantile._trees import make_boosting

_MAX_ROUNDS = 1200
_PATIENCE = 40
_MAX_ROWS_FOR_RANDOM_SPLITS = 2500  # on larger tables random splits cost much and add little


class Booster(ABC):
    """Fits ``rounds`` trees, or stops early on ``validation``; ``self.rounds`` says when."""

    rounds: int

    @abstractmethod
    def fit(
        self,
        x: Array,
        y: Array,
        rounds: int = _MAX_ROUNDS,
        validation: tuple[Array, Array] | None = None,
    ) -> Self: ...

    @abstractmethod
    def predict(self, x: Array) -> Array: ...


class HistogramBooster(Booster):
    """Histogram gradient boosting, by scikit-learn."""

    def __init__(self, rows: int, seed: int) -> None:
        self.model = make_boosting(rows, seed).set_params(n_iter_no_change=_PATIENCE)

    def fit(
        self,
        x: Array,
        y: Array,
        rounds: int = _MAX_ROUNDS,
        validation: tuple[Array, Array] | None = None,
    ) -> Self:
        self.model.set_params(max_iter=rounds, early_stopping=validation is not None)
        if validation is None:
            self.model.fit(x, y)
            self.rounds = rounds
        else:
            x_val, y_val = validation
            self.model.fit(x, y, X_val=x_val, y_val=y_val)
            self.rounds = int(self.model.validation_score_.argmax())
        return self

    def predict(self, x: Array) -> Array:
        return self.model.predict(x)


class RandomSplitBooster(Booster):
    """Least-squares boosting of extremely randomised trees, for a smoother fit than greedy splits.

    Early stopping is on the mean absolute error.
    """

    learning_rate = 0.08

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def fit(
        self,
        x: Array,
        y: Array,
        rounds: int = _MAX_ROUNDS,
        validation: tuple[Array, Array] | None = None,
    ) -> Self:
        rng, self.mean = np.random.RandomState(self.seed), float(y.mean())
        self.trees: list[ExtraTreeRegressor] = []
        x, residuals = _as_float32(x), y - np.float64(self.mean)
        x_val, residuals_val = (
            (_as_float32(validation[0]), validation[1] - self.mean)
            if validation
            else (x, residuals)
        )
        self.rounds, best_error = 0, np.abs(residuals_val).mean()
        while len(self.trees) < rounds and len(self.trees) - self.rounds < _PATIENCE:
            tree = ExtraTreeRegressor(max_depth=5, min_samples_leaf=2, random_state=rng)
            self.trees.append(tree.fit(x, residuals, check_input=False))
            residuals = residuals - self.learning_rate * tree.predict(x, check_input=False)
            if validation:
                residuals_val = residuals_val - self.learning_rate * tree.predict(
                    x_val, check_input=False
                )
            if not validation or np.abs(residuals_val).mean() < best_error:
                self.rounds, best_error = len(self.trees), np.abs(residuals_val).mean()
        del self.trees[self.rounds :]
        return self

    def predict(self, x: Array) -> Array:
        x = _as_float32(x)
        updates = (tree.predict(x, check_input=False) for tree in self.trees)
        return self.mean + self.learning_rate * sum(updates, np.zeros(len(x)))


def make_boosters(rows: int, seed: int) -> list[Booster]:
    """Returns the unfitted boosters that suit a table of this many rows."""
    if rows < _MAX_ROWS_FOR_RANDOM_SPLITS:
        return [HistogramBooster(rows, seed), RandomSplitBooster(seed)]
    return [HistogramBooster(rows, seed)]


def _as_float32(x: Array) -> Array:
    return np.ascontiguousarray(x, dtype=np.float32)
