"""Estimates how much narrower intervals may be for an average of the folds' models than for one."""

from typing import Any

import numpy as np
import pandas as pd

from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis._training.folds import Split


def shared_holdouts(folds: list[Split], groups: Any, seed: int) -> list[Array]:
    """Returns, for each fold, a few of the next fold's validation rows to leave out of training.

    Two folds' models then predict them out of sample, which shows the variance between models.
    """
    holdouts = []
    for fold, following in zip(folds, [*folds[1:], folds[0]], strict=True):
        rows = following.validation
        units = rows if groups is None else pd.factorize(np.ravel(groups)[rows])[0]
        distinct = generator(seed, "probes").permutation(np.unique(units))
        shared = rows[np.isin(units, distinct[: min(len(distinct) // 8, 300)])]
        affordable = np.isin(fold.train, shared).mean() < 0.2
        holdouts.append(shared if affordable else shared[:0])
    return holdouts


def ensemble_error_ratio(differences: Array, errors: Array, n_folds: int) -> float:
    """Returns the ratio of the root mean squared errors of M models' average and of one model.

    By the ambiguity decomposition, one model's mean squared error is the average's plus
    (1 − 1/M) σ², where σ², the variance between models, is half the mean square of the
    ``differences`` between two of them. Trees refitted on all rows gain about as much. Both inputs
    are in units of each row's scale, and are winsorised so that a few outliers do not decide.
    """
    cap = np.quantile(np.abs(errors), 0.95)
    if len(differences) == 0 or cap == 0:
        return 1.0
    twice_variance, mse = (np.mean(v.clip(-cap, cap) ** 2) for v in (differences, errors))
    return float(np.sqrt(max(0.5, 1 - (1 - 1 / n_folds) * twice_variance / 2 / mse)))
