"""The tree ensembles behind the default point predictions."""

from typing import Any, Self

import joblib
import numpy as np
import torch
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor

from calibthesis._checks import Array
from calibthesis._training.threads import OPENMP
from calibthesis.quantile._plain_trees import Forest


class Boosting(HistGradientBoostingRegressor):
    """Histogram gradient boosting that keeps to one thread unless the table is large.

    Its OpenMP threads meet at thousands of barriers, so if anything else wants a core a small fit
    becomes a hundred times slower.
    """

    def fit(self, X: Any, y: Any, **fit_params: Any) -> Self:
        with _thread_limit(X):
            return super().fit(X, y, **fit_params)

    def predict(self, X: Any) -> Array:
        with _thread_limit(X):
            return super().predict(X)


def _thread_limit(X: Any) -> Any:
    return OPENMP.limit(limits=1 if len(X) < 50_000 else None)


def make_boosting(rows: int, seed: int) -> Boosting:
    """Returns unfitted gradient boosting. A small table has no rows to spare for early stopping."""
    large = rows >= 2000
    return Boosting(
        learning_rate=0.08 if large else 0.06,
        max_iter=1000 if large else 250,
        max_leaf_nodes=31 if large else 10,
        min_samples_leaf=int(np.clip(rows // 100, 2, 20)),
        max_features=0.5,
        l2_regularization=1.0,
        early_stopping=large,
        n_iter_no_change=25,
        random_state=seed,
    )


def make_forest(rows: int, seed: int) -> ExtraTreesRegressor:
    """Returns unfitted, fully grown extra trees, which subsample a huge table to bound memory."""
    subsampling = {"bootstrap": True, "max_samples": 30_000} if rows > 60_000 else {}
    return ExtraTreesRegressor(100, max_features=0.7, random_state=seed, **subsampling)


def fit_forest(model: Any, x: Array, y: Array) -> Any:
    """Returns the model, fitted on torch's number of threads.

    Prediction keeps to one thread, so that the order of its sums is reproducible.
    """
    with joblib.parallel_config("threading", n_jobs=torch.get_num_threads()):
        return model.fit(x, y)


def tree_predictions(forest: ExtraTreesRegressor | Forest, x: Array) -> Array:
    """Returns each tree's prediction, shape (n, trees).

    A fully grown tree answers with one training target, so these are draws from the distribution
    that a quantile regression forest estimates.
    """
    if isinstance(forest, Forest):
        return forest.trees.each(x)
    x = np.ascontiguousarray(x, dtype=np.float32)
    return np.column_stack([tree.predict(x, check_input=False) for tree in forest.estimators_])
