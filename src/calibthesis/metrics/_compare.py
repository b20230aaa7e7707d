"""Which of several forecasts of the same rows is better."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from calibthesis._checks import LEVEL_TOLERANCE, PERCENTILES, Array, as_probability
from calibthesis._random import Seed
from calibthesis.forecasts import ClassForecast, JointForecast, QuantileForecast
from calibthesis.metrics._class_scores import brier_score
from calibthesis.metrics._dependence import Dependence
from calibthesis.metrics._joint_scores import energy_score
from calibthesis.metrics._outcomes import SupportedForecast
from calibthesis.metrics._scores import check_score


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
    Bonferroni's correction for the number of comparisons.

    Arguments:
        y: Observations, shape :math:`(n,)`, or :math:`(n, D)` for joint forecasts.
        forecasts: Two or more, by name, each of :math:`n` rows.
        score: A metric that takes ``average=False``, such as :func:`crps`. By default it is the
            check score, on the levels that all share; the Brier score; or the energy score.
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
    score = score or default_score([*forecasts.values()], random_state)[1]
    scores = np.column_stack([score(y, f, average=False) for f in forecasts.values()])
    if (infinite := np.isinf(scores).any(axis=0)).any():
        raise ValueError(f"the score of {[*forecasts][infinite.argmax()]!r} is infinite")
    kept = ~np.isnan(scores[:, 0])  # an ignored label has no score
    dependence, scores = Dependence.of(len(scores), time, clusters)[kept], scores[kept]
    if (rows := len(scores)) < 2:
        raise ValueError("y has one row, but a comparison needs two or more")
    differences, count = scores[:, 1:] - scores[:, :1], len(forecasts) - 1
    mean, std = differences.mean(axis=0), differences.std(axis=0, ddof=1)
    design_effect = dependence.design_effect(
        differences / np.where(std > 0, std, 1), np.arange(count)
    )
    dof = min(design_effect.dof, rows - 1) if design_effect.known else np.nan
    dependence.warn_if_unknown(dof)
    standard_error = std * np.sqrt(design_effect.effect / rows)
    half_width = standard_error * stdtrit(
        dof, 1 - (1 - as_probability(confidence, "confidence")) / 2 / count
    )
    t = np.divide(
        np.abs(mean), standard_error, out=np.where(mean == 0, 0, np.inf), where=standard_error > 0
    )
    columns = {
        "score": scores.mean(axis=0),
        "difference": [0, *mean],
        "low": [0, *(mean - half_width)],
        "high": [0, *(mean + half_width)],
        "p_value": [1, *np.minimum(2 * count * stdtr(dof, -t), 1)],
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
    shared, *others = grids or [PERCENTILES]
    for levels in others:
        shared = shared[np.abs(shared[:, None] - levels).min(axis=1) <= LEVEL_TOLERANCE]
    if not len(shared):
        raise ValueError("the forecasts share no level; pass score=metrics.crps to compare them")
    return "check_score", partial(check_score, levels=shared)
