"""Finds the columns that bear on the target, since the others distract trees and neighbours."""

import numpy as np
from scipy.stats import chi2
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.feature_selection import f_regression

from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis.quantile._trees import Boosting, grow

_MOST_ROWS = 10_000  # beyond this the search is slow, and a sample would miss weak columns


def useful_columns(x: Array, y: Array, seed: int) -> Array:
    """A mask of the columns of ``x``, which errs towards keeping them.

    A column stays if it bears on ``y``, or on the value or size of what those columns leave
    unexplained. Indicators always stay, since a rare label looks idle however much it matters.
    Everything stays if the rest, each too weak to notice, have a linear effect together.
    """
    everything = np.ones(x.shape[1], bool)
    if len(x) > _MOST_ROWS:
        return everything
    kept = _beats_shadows(x, y, seed) | [len(np.unique(column)) == 2 for column in x.T]
    if kept.all() or not kept.any():
        return everything
    scout = Boosting(
        max_iter=60, learning_rate=0.2, max_leaf_nodes=10, min_samples_leaf=5, random_state=seed
    )
    left = y - scout.fit(x[:, kept], y).predict(x[:, kept])
    kept |= _beats_shadows(x, np.column_stack([left, np.abs(left)]), seed + 1)
    if kept.all() or chi2.sf(f_regression(x[:, ~kept], left)[0].sum(), (~kept).sum()) < 0.01:
        return everything
    return kept


def _beats_shadows(x: Array, y: Array, seed: int) -> Array:
    """Whether a small forest gains more from each column than from any shuffled one."""
    shadows = generator(seed, "shadows").permutation(x)
    forest = ExtraTreesRegressor(20, min_samples_leaf=5, random_state=seed)
    real, shuffled = np.split(grow(forest, np.hstack([x, shadows]), y).feature_importances_, 2)
    return real > shuffled.max()
