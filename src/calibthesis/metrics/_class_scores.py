"""Proper scores of class probabilities, and the part of them that recalibration could remove."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import entr

from calibthesis._checks import Array
from calibthesis._random import Seed, generator
from calibthesis.forecasts._class import ClassForecast, class_codes, class_observations
from calibthesis.metrics._class_blend import Blend, folds

_MAX_FIVE_FOLD_VALUES = (
    2**13
)  # up to here five folds are cheap; beyond, half of the rows are enough
_MAX_VALUES = 2**16


def brier_score(y: ArrayLike, forecast: ClassForecast, *, average: bool = True) -> Any:
    r"""Returns the squared error of class probabilities.

    .. math:: \sum_k (p_k - \mathbb{1}[y = c_k])^2

    It runs from 0 to 2. For two classes it is halved, which gives the usual :math:`(p - y)^2`.
    These are the conventions of scikit-learn's ``brier_score_loss``.

    Arguments:
        y: Labels, shape :math:`(n,)`. Rows labelled −100 are left out of the mean.
        forecast: The probabilities of the classes :math:`c_k`.
        average: False gives a score per row, shape :math:`(n,)`, with NaN for those left out.

    Example:
        >>> brier_score([1, 1, 1, 0], ClassForecast([0.75] * 4))
        0.1875
    """
    return class_score(_brier_losses, y, forecast, average)


def score_decomposition(
    y: ArrayLike, forecast: ClassForecast, *, random_state: Seed = 0
) -> pd.DataFrame:
    """Returns the log and Brier scores, split into calibration loss and refinement loss.

    Each row is scored again after a :class:`~calibthesis.recalibrate.ClassRecalibrator` that was
    fitted on other rows. So a calibrated forecast has about nothing to remove, and the estimate
    errs low when rows are few. With over 100 classes only temperature scaling is tried.

    Arguments:
        y: Labels, shape :math:`(n,)`. Rows labelled −100 are left out.
        forecast: Class probabilities.
        random_state: Seeds the split of the rows.

    Returns:
        The rows ``log_score`` and ``brier_score``. The ``score`` is the sum of ``removable`` (the
        calibration loss, never negative) and ``remaining`` (the refinement loss). ``uncertainty``
        is the score of always stating the classes' overall shares. A label of probability 0 makes
        the log score infinite, and its removable part too.

    Example:
        >>> score_decomposition([0, 1] * 500, ClassForecast([0.9] * 1000)).round(2)
                     score  removable  remaining  uncertainty
        log_score     1.20       0.51       0.69         0.69
        brier_score   0.41       0.16       0.25         0.25
    """
    codes, forecast = class_observations(y, forecast)
    n, m = len(codes), len(forecast.classes)
    rng = generator(random_state, "decomposition")
    before = _both_losses(codes, forecast)
    after = before.copy()
    count = 5 if n * m <= _MAX_FIVE_FOLD_VALUES else 2
    for train, test in folds(rng.permutation(n), count) if n >= count else ():
        test.sort()  # memory is read faster in order
        held_out = forecast[test]
        recalibrated = Blend(codes[train], forecast[train], rng, _MAX_VALUES)(held_out)
        if recalibrated is not held_out:
            after[:, test] = _both_losses(codes[test], recalibrated)
    after[np.isinf(after)] = np.log((n + 1) * m)  # what smoothing alone would leave of a zero
    score, shares = before.mean(axis=1), np.bincount(codes) / n
    remaining = np.minimum(score, after.mean(axis=1))
    columns = {
        "score": score,
        "removable": score - remaining,
        "remaining": remaining,
        "uncertainty": [entr(shares).sum(), (1 - shares @ shares) * _brier_scale(m)],
    }
    return pd.DataFrame(columns, index=["log_score", "brier_score"])


def class_score(
    losses: Callable[[Array, ClassForecast], Array], y: Any, forecast: ClassForecast, average: bool
) -> Any:
    codes = class_codes(y, forecast)
    scores, counted = np.full(len(codes), np.nan), codes >= 0
    scores[counted] = losses(codes[counted], forecast[counted])
    return float(scores[counted].mean()) if average else scores


def log_losses(codes: Array, forecast: ClassForecast) -> Array:
    return 0 - forecast._log_likelihoods(codes)  # plain negation would give −0


def _brier_losses(codes: Array, forecast: ClassForecast) -> Array:
    losses = np.empty(len(codes))
    for rows, piece in forecast._chunks():
        errors = piece.probabilities
        errors[np.arange(len(piece)), codes[rows]] -= 1
        losses[rows] = np.vecdot(errors, errors)
    return losses * _brier_scale(len(forecast.classes))


def _brier_scale(classes: int) -> float:
    return 0.5 if classes == 2 else 1.0


def _both_losses(codes: Array, forecast: ClassForecast) -> Array:
    return np.stack([log_losses(codes, forecast), _brier_losses(codes, forecast)])
