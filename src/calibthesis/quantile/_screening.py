"""Feature selection, since irrelevant features harm trees and nearest neighbours."""

import numpy as np
from scipy.stats import chi2
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.feature_selection import f_regression

from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis.quantile._trees import Boosting, fit_forest

_MAX_ROWS = 10_000  # beyond this the search is slow, and a sample would miss weak columns


def select_features(x: Array, y: Array, seed: int) -> Array:
    """Returns a mask of the columns of ``x`` to keep, erring towards keeping them.

    A column stays if it beats the shadow features at predicting ``y``, or at predicting the
    residuals, or absolute residuals, of a model on the columns that did. Binary columns always
    stay, since a rare category has little importance however large its effect. All stay if the rest
    have a joint linear effect on the residuals, by a χ² test on the sum of their F statistics.
    """
    keep_all = np.ones(x.shape[1], bool)
    if len(x) > _MAX_ROWS:
        return keep_all
    kept = _beats_shadows(x, y, seed) | [len(np.unique(column)) == 2 for column in x.T]
    if kept.all() or not kept.any():
        return keep_all
    pilot_model = Boosting(
        max_iter=60, learning_rate=0.2, max_leaf_nodes=10, min_samples_leaf=5, random_state=seed
    )
    residuals = y - pilot_model.fit(x[:, kept], y).predict(x[:, kept])
    kept |= _beats_shadows(x, np.column_stack([residuals, np.abs(residuals)]), seed + 1)
    if kept.all():
        return keep_all
    f_statistics, _ = f_regression(x[:, ~kept], residuals)
    p_value = chi2.sf(f_statistics.sum(), df=len(f_statistics))
    return keep_all if p_value < 0.01 else kept


def _beats_shadows(x: Array, y: Array, seed: int) -> Array:
    """Returns whether each column's impurity importance exceeds that of every shadow feature.

    A shadow feature is a column with its rows permuted. This is one round of the Boruta algorithm.
    """
    shadows = generator(seed, "shadows").permutation(x)
    forest = ExtraTreesRegressor(20, min_samples_leaf=5, random_state=seed)
    importances, shadow_importances = np.split(
        fit_forest(forest, np.hstack([x, shadows]), y).feature_importances_, 2
    )
    return importances > shadow_importances.max()
