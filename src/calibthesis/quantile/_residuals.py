"""MAQR's conditional quantiles of residuals, by k nearest neighbours."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.model_selection import LeaveOneGroupOut
from sklearn.neighbors import NearestNeighbors

from calibthesis import metrics
from calibthesis._checks import PERCENTILES, Array
from calibthesis._random import generator
from calibthesis._training.regressor import Scale
from calibthesis.forecasts import QuantileForecast
from calibthesis.forecasts._rows import chunks
from calibthesis.forecasts._sample import order_statistics
from calibthesis.quantile._trees import fit_forest

# Plain tuples, since fitted models store them.
Splits: TypeAlias = list[tuple[Array, Array]]  # training and validation rows

_NEIGHBOUR_COUNTS = (50, 100, 200, 400, 800)
_MAX_VALIDATION_ROWS = 3000
_MAX_DATASET_VALUES = 20_000_000


def inner_splits(fold_of: Array) -> Splits:
    """Returns leave-one-fold-out splits of the out-of-fold rows; one fold is cut in five blocks."""
    if np.ptp(fold_of) == 0:
        fold_of = np.arange(len(fold_of)) * 5 // len(fold_of)
    return list(LeaveOneGroupOut().split(fold_of, groups=fold_of))


class Spread:
    """The conditional scale ŝ: extra trees that predict the absolute residual, plus a floor.

    Its inputs are the features and the point prediction, as in normalised conformal prediction.
    """

    def __init__(
        self, inputs: Array, residuals: Array, splits: Splits, trees: int, seed: int
    ) -> None:
        absolute_residuals = np.abs(residuals).astype(np.float32)
        leaf_size = int(np.clip(np.sqrt(len(absolute_residuals)) / 4, 5, 30))
        self.forest = ExtraTreesRegressor(trees, min_samples_leaf=leaf_size, random_state=seed)
        self.floor = 0.02 * float(absolute_residuals.mean()) or 1.0
        self.out_of_fold = np.empty(len(absolute_residuals))
        for train, validation in splits:
            forest = fit_forest(clone(self.forest), inputs[train], absolute_residuals[train])
            self.out_of_fold[validation] = forest.predict(inputs[validation]) + self.floor
        fit_forest(self.forest, inputs, absolute_residuals)

    def __call__(self, inputs: Array) -> Array:
        return self.forest.predict(inputs) + self.floor


class Neighbourhoods:
    """The thesis' Algorithm 2: the empirical distribution of the nearest neighbours' residuals."""

    def __init__(self, points: Array, residuals: Array, metric: str, unbiased: bool) -> None:
        self.points, self.residuals = points, residuals
        self.metric, self.unbiased = metric, unbiased
        self.index = NearestNeighbors(metric=metric, algorithm="brute").fit(points)

    def quantiles(self, points: Array, count: int, levels: Array) -> Array:
        """Returns the quantiles of each point's ``count`` nearest residuals, shape (n, K)."""
        return self._quantiles(points, [count], levels)[0]

    def out_of_fold(self, splits: Splits, counts: Any, levels: Array, rows: Array) -> Array:
        """Returns quantiles for a mask's rows from other folds alone, shape (counts, rows, K)."""
        result = np.empty((len(counts), rows.sum(), len(levels)))
        position = np.cumsum(rows) - 1
        for train, validation in splits:
            queries = validation[rows[validation]]
            if len(queries):
                train_only = Neighbourhoods(
                    self.points[train], self.residuals[train], self.metric, self.unbiased
                )
                result[:, position[queries]] = train_only._quantiles(
                    self.points[queries], counts, levels
                )
        return result

    def best_count(self, splits: Splits, weights: Array, seed: int) -> int:
        """Returns the number of neighbours with the least weighted out-of-fold check score."""
        rows = generator(seed, "neighbours").permutation(len(self.points)) < _MAX_VALIDATION_ROWS
        counts = sorted({min(count, len(self.points)) for count in _NEIGHBOUR_COUNTS}, reverse=True)
        scores = [
            metrics.check_score(
                self.residuals[rows], QuantileForecast(q, PERCENTILES), average=False
            )
            for q in self.out_of_fold(splits, counts, PERCENTILES, rows)
        ]
        return counts[np.argmin(scores @ weights[rows])]

    def mean_radius(self, count: int, bandwidth: float) -> float:
        """Returns the mean distance to the ``count``-th other row, averaged as kernel values."""
        count = min(count + 1, len(self.points))
        batches = (self.points[rows] for rows in chunks(len(self.points), count))
        far = np.concatenate([self.index.kneighbors(p, count)[0][:, -1] for p in batches])
        if bandwidth == np.inf:
            return float(far.mean())
        log_mean = logsumexp(-((far / bandwidth) ** 2) / 2, b=1 / len(far))
        return float(bandwidth * np.sqrt(max(-2 * log_mean, 0)))

    def quantile_dataset(
        self, count: int, radius: float | None, bandwidth: float, seed: int
    ) -> tuple[Array, Array]:
        """Returns Algorithm 1's data set: inputs (point, level), and residuals as targets.

        If it would outgrow memory, it holds the neighbourhoods of a random subset of the rows.
        """
        inputs, targets, size = [], [], 0
        for row, distances, near in self._neighbours(
            generator(seed, "table").permutation(len(self.points)), count, radius
        ):
            if len(near) < 2:
                continue
            order = np.argsort(self.residuals[near])
            values = self.residuals[near[order]]
            below = np.exp(-((distances[order] / bandwidth) ** 2) / 2).cumsum()
            if self.unbiased:  # a new residual is one more, of the greatest weight
                levels = below / (below[-1] + 1)
            else:
                levels = below[np.searchsorted(values, values, side="right") - 1] / below[-1]
            inputs.append(np.column_stack([np.tile(self.points[row], (len(near), 1)), levels]))
            targets.append(values)
            size += inputs[-1].size
            if size > _MAX_DATASET_VALUES:
                break
        if not inputs:
            raise ValueError(f"no row has a neighbour within radius={radius}; increase radius")
        return np.concatenate(inputs), np.concatenate(targets)

    def _neighbours(
        self, rows: Array, count: int, radius: float | None
    ) -> Iterator[tuple[int, Array, Array]]:
        """Yields each row, and the distances and indices of those in the radius, or the nearest."""
        for batch in np.array_split(rows, len(rows) // 256 + 1):
            if radius is None:
                found = self.index.kneighbors(self.points[batch], min(count, len(self.points)))
            else:
                found = self.index.radius_neighbors(self.points[batch], radius)
            yield from zip(batch, *found, strict=True)

    def _quantiles(self, points: Array, counts: Any, levels: Array) -> Array:
        max_count = min(max(counts), len(self.points))
        result = np.empty((len(counts), len(points), len(levels)))
        for rows in chunks(len(points), max_count):
            near = self.residuals[
                self.index.kneighbors(points[rows], max_count, return_distance=False)
            ]
            for i, count in enumerate(counts):
                result[i, rows] = order_statistics(near[:, :count], levels, self.unbiased)
        return result


class ResidualModel:
    """MAQR's quantiles around a given point prediction, for standardised targets.

    Residuals are divided by their conditional scale, ``spread``. Their quantiles come from the
    ``count`` nearest neighbours in ``near``, or from ``regressor`` if one has been fitted.
    """

    def __init__(
        self,
        x: Array,
        prediction: Array,
        y: Array,
        fold_of: Array,
        *,
        seed: int,
        rescale: bool = True,
        metric: str = "euclidean",
        unbiased: bool = True,
        count: int | None = None,
        spread_trees: int = 50,
    ) -> None:
        splits, self.x_scale = inner_splits(fold_of), Scale.of(x)
        inputs = np.column_stack([self.x_scale.remove(x), prediction])
        self.spread = (
            Spread(inputs, y - prediction, splits, spread_trees, seed) if rescale else None
        )
        spread = self.spread.out_of_fold if self.spread else np.ones(len(y))
        self.summary_scale = Scale.of(np.column_stack([prediction, np.log(spread)]))
        self.near = Neighbourhoods(
            self._embed(inputs, spread), (y - prediction) / spread, metric, unbiased
        )
        self.count = count or self.near.best_count(splits, spread, seed)
        self.regressor: Any = None
        self._seen = splits, prediction, spread

    def fit_quantile_model(
        self, regressor: Any, radius: float | None, bandwidth: float, seed: int
    ) -> None:
        """Fits ``regressor`` to Algorithm 1's data set, and makes it the source of quantiles."""
        inputs, targets = self.near.quantile_dataset(self.count, radius, bandwidth, seed)
        self.table_scale = Scale.of(targets) if self.spread else Scale(np.zeros(()), np.ones(()))
        self.regressor = regressor.fit(inputs, self.table_scale.remove(targets))

    def quantiles(self, x: Array, prediction: Array, levels: Array) -> Array:
        """Returns prediction + scale × residual quantile for new rows, shape (n, K)."""
        inputs = np.column_stack([self.x_scale.remove(x), prediction])
        spread = self.spread(inputs) if self.spread else np.ones(len(x))
        points = self._embed(inputs, spread)
        if self.regressor is None:
            residuals = self.near.quantiles(points, self.count, levels)
        else:
            queries = (np.column_stack([points, np.full(len(x), p)]) for p in levels)
            residuals = self.table_scale.restore(
                np.column_stack([self.regressor.predict(a) for a in queries])
            )
        return prediction[:, None] + spread[:, None] * residuals

    def out_of_fold(self, levels: Array, rows: Array) -> Array:
        """Returns quantiles for a mask of training rows, made without their folds' residuals."""
        splits, prediction, spread = self._seen
        residuals = self.near.out_of_fold(splits, [self.count], levels, rows)[0]
        return prediction[rows, None] + spread[rows, None] * residuals

    def _embed(self, inputs: Array, spread: Array) -> Array:
        """Returns the rows' coordinates for the nearest-neighbour search.

        The prediction and the log scale each weigh as much as all the features together, since the
        distribution of a residual mostly follows those two.
        """
        x, prediction = inputs[:, :-1], inputs[:, -1]
        if self.spread is None:
            return x
        summary = self.summary_scale.remove(np.column_stack([prediction, np.log(spread)]))
        return np.hstack([x / np.sqrt(x.shape[1]), summary])
