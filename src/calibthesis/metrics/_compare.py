"""Which of several forecasts of the same rows is better."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from calibthesis._checks import LEVEL_TOLERANCE, PERCENTILES, Array, as_floats, as_probability
from calibthesis._random import Seed
from calibthesis.forecasts import ClassForecast, JointForecast, QuantileForecast, SampleForecast
from calibthesis.forecasts._class import class_codes
from calibthesis.forecasts._quantile import as_given
from calibthesis.metrics._class_scores import brier_score
from calibthesis.metrics._dependence import Dependence
from calibthesis.metrics._joint_scores import energy_score
from calibthesis.metrics._outcomes import SupportedForecast
from calibthesis.metrics._scores import check_score, crps

_FEW_EVENTS = 30
_SKEW_FACTOR, _MAX_SKEW = 1.5, 0.6  # a sample that lacks the largest clusters understates its skew
_FLOAT32_STEPS = 4 * float(np.finfo(np.float32).eps)


def compare(
    y: ArrayLike,
    forecasts: Mapping[Any, SupportedForecast],
    *,
    score: Callable[..., Array] | None = None,
    confidence: float = 0.95,
    time: Any = None,
    clusters: Any = None,
    random_state: Seed = 0,
) -> pd.DataFrame:
    r"""Returns each forecast's mean score, and its paired difference from the first.

    .. math:: \bar d \pm t \, \operatorname{se}(\bar d),
        \qquad d_i = S(f_i, y_i) - S(f^{(1)}_i, y_i)

    This is the paired t test, or with ``time`` a Diebold–Mariano test. Intervals and p-values have
    Bonferroni's correction for the number of comparisons. Three cases need more:

    - If fewer than 30 rows are not of their likeliest class, then the differences may not show
      their variance. It is taken as at least what the two forecasts, averaged, imply.
    - With ``clusters``, the interval is widened to hold Hall's, which allows for skewness. That
      matters when a few clusters are much larger in scale than the others.
    - Scores that differ only as single precision does from double are equal.

    Arguments:
        y: Observations, shape :math:`(n,)`, or :math:`(n, D)` for joint forecasts.
        forecasts: Two or more, by name, each of :math:`n` rows. Quantiles that cross are not sorted
            for the check and interval scores.
        score: A metric that takes ``average=False``, such as :func:`crps`. By default it is the
            check score, on the levels that all share; the Brier score; or the energy score.
            Samples of unlike size, or beside a Gaussian, get the fair CRPS, by default and with
            ``score=crps``.
        confidence: The simultaneous confidence level of the intervals.
        time: As in :func:`calibration_test`.
        clusters: As there.
        random_state: Seeds the energy score.

    Returns:
        A row per name, with the mean ``score``, its ``difference`` from the first (positive is
        worse), that difference's interval from ``low`` to ``high``, and a ``p_value``. The first
        row has a difference and an interval of 0, and a p-value of 1.

    Example:
        >>> old, new = (QuantileForecast([[-w, w]] * 3, [0.25, 0.75]) for w in (8, 4))
        >>> compare([-1, 0, 2], {"old": old, "new": new})[["score", "difference"]]
              score  difference
        name
        old     2.0         0.0
        new     1.0        -1.0
    """
    if not isinstance(forecasts, Mapping) or len(forecasts) < 2:
        raise ValueError("forecasts must hold two or more by name, as in {'old': f, 'new': g}")
    models = [as_given(forecast) for forecast in forecasts.values()]
    score = score or default_score(models, random_state)[1]
    if score is crps and _unlike_ensembles(models):
        score = partial(crps, fair=True)
    scores = np.column_stack([score(y, f, average=False) for f in models])
    if (infinite := np.isinf(scores).any(axis=0)).any():
        raise ValueError(f"the score of {[*forecasts][infinite.argmax()]!r} is infinite")
    kept = ~np.isnan(scores[:, 0])  # an ignored label has no score
    dependence, scores = Dependence.of(len(scores), time, clusters)[kept], scores[kept]
    if (rows := len(scores)) < 2:
        raise ValueError("y has one row, but a comparison needs two or more")
    differences, count = scores[:, 1:] - scores[:, :1], len(forecasts) - 1
    differences[:, _within_rounding(differences, scores[:, 0], y, models[0])] = 0
    mean, std = differences.mean(axis=0), differences.std(axis=0, ddof=1)
    design_effect = dependence.design_effect(
        differences / np.where(std > 0, std, 1), np.arange(count)
    )
    dof = min(design_effect.dof, rows - 1) if design_effect.known else np.nan
    dependence.warn_if_unknown(dof)
    if isinstance(models[0], ClassForecast):
        codes = class_codes(y, models[0])
        implied = [_implied_std(codes, models[0], other, score) for other in models[1:]]
        std = np.where(differences.any(axis=0), np.maximum(std, implied), 0)
    standard_error = std * np.sqrt(design_effect.effect / rows)
    t = np.divide(
        mean, standard_error, out=np.where(mean == 0, 0, np.inf), where=standard_error > 0
    )
    limit = stdtrit(dof, 1 - (1 - as_probability(confidence, "confidence")) / 2 / count)
    below = above = limit
    if dependence.clusters is not None:
        skew = _skewness_of_mean(differences - mean, dependence.clusters)
        below = np.maximum(limit, _inverse_hall(limit, skew))
        above = np.maximum(limit, -_inverse_hall(-limit, skew))
        finite = t.clip(-1e6, 1e6)
        t = np.minimum(np.abs(t), (np.sign(t) * _hall(finite, skew)).clip(0))
    columns = {
        "score": scores.mean(axis=0),
        "difference": [0, *mean],
        "low": [0, *(mean - below * standard_error)],
        "high": [0, *(mean + above * standard_error)],
        "p_value": [1, *np.minimum(2 * count * stdtr(dof, -np.abs(t)), 1)],
    }
    return pd.DataFrame(columns, pd.Index([*forecasts], name="name", tupleize_cols=False))


def default_score(
    forecasts: list[SupportedForecast], random_state: Seed
) -> tuple[str, Callable[..., Array]]:
    """Returns the name of the score by which such forecasts are compared, and the score."""
    if isinstance(forecasts[0], ClassForecast):
        return "brier_score", brier_score
    if isinstance(forecasts[0], JointForecast):
        return "energy_score", partial(energy_score, random_state=random_state)
    grids = [f.levels for f in forecasts if isinstance(f, QuantileForecast)]
    if not grids and _unlike_ensembles(forecasts):
        return "crps", partial(crps, fair=True)
    shared, *others = grids or [PERCENTILES]
    for levels in others:
        shared = shared[np.abs(shared[:, None] - levels).min(axis=1) <= LEVEL_TOLERANCE]
    if not len(shared):
        raise ValueError("the forecasts share no level; pass score=metrics.crps to compare them")
    return "check_score", lambda y, f, **options: check_score(
        y, as_given(f), levels=shared, **options
    )


def _unlike_ensembles(forecasts: list[Any]) -> bool:
    """Returns whether a plain score would favour some forecast for having more draws."""
    return len({f._width if isinstance(f, SampleForecast) else None for f in forecasts}) > 1


def _within_rounding(differences: Array, scores: Array, y: Any, forecast: Any) -> Array:
    """Returns whether each column of differences is no more than single precision would cause."""
    size = np.abs(scores).mean()
    magnitude = 0 if isinstance(forecast, ClassForecast) else np.abs(as_floats(y, "y")).mean()
    tolerance = np.clip(_FLOAT32_STEPS * magnitude, 1e-5 * size, 1e-3 * size)
    return np.abs(differences).mean(axis=0) <= tolerance


def _implied_std(codes: Array, first: Any, second: Any, score: Callable[..., Array]) -> float:
    """Returns the standard deviation of a difference under the mean of two class forecasts.

    Only each row's two likeliest classes count. It is 0 if there are events enough to show it.
    """
    codes, first, second = codes[codes >= 0], first[codes >= 0], second[codes >= 0]
    if first.classes.tolist() != second.classes.tolist():
        return 0.0
    likeliest, chance, events = np.empty((len(codes), 2), dtype=int), np.empty(len(codes)), 0
    for rows, piece in first._chunks():
        p = (piece.probabilities + second[rows].probabilities) / 2
        likeliest[rows], chance[rows] = np.argpartition(-p, 1)[:, :2], p.max(axis=1)
        if (events := events + np.sum(likeliest[rows, 0] != codes[rows])) >= _FEW_EVENTS:
            return 0.0
    with np.errstate(invalid="ignore"):  # the log score of a class that both rule out
        usual, event = (
            score(y, second, average=False) - score(y, first, average=False)
            for y in first.classes[likeliest.T]
        )
        gaps = np.nan_to_num(event - usual, posinf=0, neginf=0)
    return float(np.sqrt(np.mean(chance * (1 - chance) * gaps**2)))


def _skewness_of_mean(centred: Array, clusters: Array) -> Array:
    """Returns the skewness of each column's mean, from the clusters' sums, enlarged by half."""
    sums = np.column_stack([np.bincount(clusters, column) for column in centred.T])
    norms = np.linalg.norm(sums, axis=0)
    skew = np.sum((sums / np.where(norms > 0, norms, 1)) ** 3, axis=0)
    return np.clip(_SKEW_FACTOR * skew, -_MAX_SKEW, _MAX_SKEW)


def _hall(t: Array, skew: Array) -> Array:
    """Returns Hall's monotone transformation of a t statistic, which removes its skewness."""
    return t + skew * t**2 / 3 + skew**2 * t**3 / 27 + skew / 6


def _inverse_hall(value: float, skew: Array) -> Array:
    root = np.cbrt(1 + skew * (value - skew / 6))
    return 3 * (value - skew / 6) / (root**2 + root + 1)
