"""Fitted trees as plain arrays, which predict alike under every version of scikit-learn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from calibthesis._checks import Array
from calibthesis.forecasts._rows import chunks


@dataclass(frozen=True)
class Trees:
    """The nodes of many trees, end to end. A row goes left if its feature ≤ the threshold."""

    roots: Array
    children: Array  # shape (nodes, 2); a leaf has −1
    feature: Array
    threshold: Array
    value: Array
    precision: str  # to which the features are rounded first

    def __post_init__(self) -> None:
        backward = self.children <= np.arange(len(self.children))[:, None]
        if (backward.any(axis=1) & (self.children[:, 0] >= 0)).any():  # a walk might never end
            raise ValueError("a tree has a node that comes before its parent")

    @classmethod
    def of_estimators(cls, estimators: Sequence[Any]) -> Self:
        """Returns the nodes of scikit-learn's regression trees."""
        trees = [
            (t.children_left, t.children_right, t.feature, t.threshold, t.value[:, 0, 0])
            for t in (estimator.tree_ for estimator in estimators)
        ]
        return cls._joined(trees, "float32")

    @classmethod
    def of_histogram_boosting(cls, model: Any) -> Self:
        """Returns trees that sum to the prediction: the first includes the intercept."""
        trees: list[tuple[Array, ...]] = []
        for (predictor,) in model._predictors:
            nodes = predictor.nodes
            left = np.where(nodes["is_leaf"], -1, nodes["left"].astype(int))
            value = nodes["value"] if trees else model._baseline_prediction.item() + nodes["value"]
            trees.append(
                (left, nodes["right"], nodes["feature_idx"], nodes["num_threshold"], value)
            )
        return cls._joined(trees, "float64")

    @classmethod
    def _joined(cls, trees: Sequence[tuple[Array, ...]], precision: str) -> Self:
        left, right, feature, threshold, value = map(np.concatenate, zip(*trees, strict=True))
        sizes = [len(tree[0]) for tree in trees]
        roots, leaf = np.cumsum(sizes) - sizes, left < 0
        children = np.column_stack([left, right]) + roots.repeat(sizes)[:, None]
        children[leaf] = -1
        return cls(
            roots,
            children.astype(np.int32),
            feature.astype(np.int32),
            threshold,
            np.where(leaf, value, 0),  # zeros compress
            precision,
        )

    def each(self, x: Array) -> Array:
        """Returns each tree's prediction, shape (n, trees)."""
        return np.vstack([self._walk(x[rows]) for rows in chunks(len(x), len(self.roots))])

    def total(self, x: Array) -> Array:
        """Returns the sum over trees, shape (n,), added in turn so that it rounds as in the fit."""
        return np.concatenate([sum(self._walk(x[r]).T) for r in chunks(len(x), len(self.roots))])

    def _walk(self, x: Array) -> Array:
        x, nodes = x.astype(self.precision), np.tile(self.roots, len(x))
        moving = np.arange(len(nodes))
        while len(moving := moving[self.children[nodes[moving], 0] >= 0]):
            at = nodes[moving]
            goes_right = x[moving // len(self.roots), self.feature[at]] > self.threshold[at]
            nodes[moving] = self.children[at, goes_right.view(np.int8)]
        return self.value[nodes].reshape(len(x), -1)


@dataclass(frozen=True)
class Forest:
    trees: Trees

    def predict(self, x: Array) -> Array:
        return self.trees.total(x) / len(self.trees.roots)


@dataclass(frozen=True)
class BoostedTrees:
    trees: Trees
    intercept: float = 0.0
    learning_rate: float = 1.0

    def predict(self, x: Array) -> Array:
        return self.intercept + self.learning_rate * self.trees.total(x)
