"""Calibration over all rows together."""

from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calibthesis._checks import as_probability, check_choice, check_rows
from calibthesis._random import Seed
from calibthesis.forecasts import ClassForecast, QuantileForecast
from calibthesis.forecasts._base import Forecast, check_forecast, grid, observations
from calibthesis.forecasts._class import check_classes
from calibthesis.metrics._class_outcomes import ClassOutcomes
from calibthesis.metrics._null_distribution import CalibrationTest, observed_shares
from calibthesis.metrics._outcomes import SupportedForecast, quantile_ranks, reduce_to_outcomes
from calibthesis.metrics._scores import require_pairs


def calibration_error(
    y: ArrayLike,
    forecast: SupportedForecast,
    *,
    levels: ArrayLike | None = None,
    ties: str = "random",
    random_state: Seed = 0,
) -> float:
    r"""Returns the error in average calibration, also called the ECE.

    .. math:: \frac{1}{K} \sum_p \Big| \frac{1}{n} \sum_i \mathbb{1}[u_i \le p] - p \Big|

    A true forecast scores about :math:`0.313 / \sqrt{n}`; :func:`calibration_test` says how much.

    A quantile :math:`q` is right if :math:`P(y < q) \le p \le P(y \le q)`. So for a
    :class:`~calibthesis.QuantileForecast` the gap is from :math:`p` to that range of shares, and
    true quantiles of counts, or of a target that is often zero, have no error but by chance.

    For a :class:`~calibthesis.ClassForecast` it is half the sum of the classes' errors in
    :func:`class_calibration`. With two classes that is the error of either one.

    Arguments:
        y: Observations, shape :math:`(n,)`.
        forecast: One distribution per row.
        levels: By default a :class:`~calibthesis.QuantileForecast`'s own, else 0.01, …, 0.99.
        ties: ``"random"`` treats ties as above, or by :func:`pit`. ``"thesis"`` counts
            :math:`y \le Q_p`, under which a true forecast of counts looks miscalibrated.
        random_state: Seeds the breaking of ties.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> calibration_error([9, 9], GaussianForecast([0, 0], [1, 1]), levels=[0.25, 0.75])
        0.5
    """
    if isinstance(forecast, ClassForecast):
        return reduce_to_outcomes(y, forecast, levels, random_state)[0].error()
    return quantile_ranks(y, forecast, levels, random_state, ties).error()


def interval_calibration_error(
    y: ArrayLike,
    forecast: Forecast,
    *,
    levels: ArrayLike | None = None,
    ties: str = "random",
    random_state: Seed = 0,
) -> float:
    r"""Returns the mean gap between the coverage of central intervals and their nominal level.

    .. math:: \operatorname{mean}_{p < 1/2} \big| \hat P(p < u \le 1 - p) - (1 - 2p) \big|

    The arguments are those of :func:`calibration_error`. With ``ties="thesis"`` an interval is
    :math:`Q_p \le y \le Q_{1-p}`.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> f = GaussianForecast([0, 0], [1, 1])
        >>> interval_calibration_error([0, 0], f, levels=[0.25, 0.75])
        0.5
    """
    y = observations(y, forecast)
    if ties == "thesis":  # closed intervals: the highest coverage that ties allow
        p = grid(forecast, levels)
        require_pairs(p)
        forecast, levels = QuantileForecast(forecast.quantile(p), p), None
    ranks = quantile_ranks(
        y, forecast, levels, random_state, "random" if ties == "thesis" else ties
    )
    (lower, upper), (at, below) = require_pairs(ranks.levels), observed_shares(ranks.counts())
    stated, most = ranks.levels[upper] - ranks.levels[lower], at[upper] - below[lower]
    least = most if ties == "thesis" else below[upper] - at[lower]
    return float(np.abs(stated.clip(least, most) - stated).mean())


def calibration_test(
    y: ArrayLike,
    forecast: SupportedForecast,
    random_state: Seed = 0,
    *,
    levels: ArrayLike | None = None,
    n_calibration: int | None = None,
    time: Any = None,
    clusters: Any = None,
) -> CalibrationTest:
    """Returns a test of whether :func:`calibration_error` exceeds what chance explains.

    It is a Monte Carlo test against 1,999 simulated calibrated forecasts, so the least p-value is
    0.0005. For classes the p-value combines those of :func:`class_calibration`. To run several
    tests at one family-wise error rate, use :func:`diagnose`.

    Rows count as independent unless ``time`` or ``clusters`` is given. The sample size is then
    divided by the design effect, estimated from the long-run or the cluster-robust variance of the
    errors. That takes six clusters, or six periods that are much longer than the errors'
    autocorrelation time; with fewer, the p-value is NaN.

    Arguments:
        y: Observations, shape :math:`(n,)`.
        forecast: One distribution per row.
        random_state: Seeds the ties and the simulation.
        levels: As in :func:`calibration_error`.
        n_calibration: The number of rows on which the forecast was recalibrated, if it was.
            The null distribution then includes their sampling noise, and takes them to be as
            dependent as these rows.
        time: Any sortable value for each row, in any order. Errors may be correlated at the same
            time and at nearby times.
        clusters: A label for each row. Errors may be correlated within a cluster, and inference is
            about the population of clusters. With ``time``, fewer than six are taken as fixed.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> y = np.random.default_rng(0).normal(size=400)
        >>> calibration_test(y, GaussianForecast(np.zeros(400), np.full(400, 0.5))).p_value
        0.0005
    """
    outcomes, _ = reduce_to_outcomes(
        y, forecast, levels, random_state, time, clusters, n_calibration
    )
    test = outcomes.test(random_state, n_calibration)
    outcomes.dependence.warn_if_unknown(test.p_value)
    return test


def class_calibration(
    y: ArrayLike,
    forecast: ClassForecast,
    random_state: Seed = 0,
    *,
    n_calibration: int | None = None,
    time: Any = None,
    clusters: Any = None,
) -> pd.DataFrame:
    r"""Returns the expected calibration error and a test, for each class and the top label.

    .. math:: \mathrm{error} = \sum_b \frac{n_b}{n} \, | \mathrm{observed}_b - \mathrm{stated}_b |

    The bins :math:`b` are 15 equal ranges of probability. The p-value does not rest on them: it
    combines, by Simes's rule, tests of the calibration slope (over- or underconfidence), of the
    class's overall frequency, and of its frequency in six ranges of probability that single out the
    extremes. Among probabilities that were rounded, a 0 stands for up to half of the last digit.
    Of more than 21 classes, the 20 likeliest are listed. The arguments are those of
    :func:`calibration_test`.

    Returns:
        A row per class and one for the ``"top label"``, with the mean ``stated`` probability, the
        ``observed`` share, the ``error``, that ``expected`` by chance, and an unadjusted
        ``p_value``.

    Example:
        >>> f = ClassForecast([0.75, 0.75, 0.25, 0.25], classes=["dry", "wet"])
        >>> class_calibration(["wet"] * 4, f)["error"].to_dict()
        {'dry': 0.5, 'wet': 0.5, 'top label': 0.25}
    """
    outcomes, _ = reduce_to_outcomes(
        y, check_classes(forecast), None, random_state, time, clusters, n_calibration
    )
    table = cast(ClassOutcomes, outcomes).table(random_state, n_calibration)
    outcomes.dependence.warn_if_unknown(table.p_value.to_numpy().min())
    return table


def reliability(
    y: ArrayLike,
    forecast: SupportedForecast,
    *,
    levels: ArrayLike | None = None,
    confidence: float = 0.95,
    n_calibration: int | None = None,
    random_state: Seed = 0,
    time: Any = None,
    clusters: Any = None,
    of: Any = None,
) -> pd.DataFrame:
    """Returns the reliability curve, with a simultaneous band.

    The table has a row per ``level``, with the ``observed`` share at or below that quantile; of the
    shares that ties allow, it is the nearest to the level. A calibrated forecast's *whole* curve
    stays between ``lower`` and ``upper`` with probability ``confidence``.

    For classes, ``level`` is the stated probability of the class named by ``of``: by default the
    second of two, or else the ``"top label"``. ``observed`` is the isotonic regression of the
    outcomes, at up to 100 points, so there are no bins to choose. The other arguments are those of
    :func:`calibration_test`.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> reliability([-1, 1], GaussianForecast([0, 0], [1, 1]), levels=[0.5])
           level  observed  lower  upper
        0    0.5       0.5    0.0    1.0
    """
    outcomes, _ = reduce_to_outcomes(
        y, forecast, levels, random_state, time, clusters, n_calibration, of
    )
    settings = as_probability(confidence, "confidence"), random_state, n_calibration
    if of != getattr(outcomes, "outlier", None):
        check_choice(of, "of", [None, *getattr(outcomes, "names", [])])
    table = (
        outcomes.curve(*settings, of)
        if isinstance(outcomes, ClassOutcomes)
        else outcomes.curve(*settings)
    )
    outcomes.dependence.warn_if_unknown(table.lower[0])
    return table


def individual_calibration_error(
    truth: Forecast, forecast: Forecast, *, levels: ArrayLike | None = None
) -> float:
    r"""Returns the error in individual calibration, which needs the true distributions.

    .. math:: \frac{1}{nK} \sum_{i, p} \big| F_i(\hat Q_p(x_i)) - p \big|

    Where :math:`F_i` jumps, the distance is from :math:`p` to the jump's span. Both forecasts have
    :math:`n` rows.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> individual_calibration_error(
        ...     GaussianForecast([-50, 50], [1, 1]), GaussianForecast([0, 0], [1, 1]), levels=[0.5]
        ... )
        0.5
    """
    check_rows(check_forecast(truth), "truth", len(check_forecast(forecast)))
    errors = []
    for p in grid(forecast, levels):
        below, at = truth._cdf_limits(forecast.quantile(p)[:, 0])
        errors.append(np.abs(np.clip(p, below, at) - p).mean())
    return float(np.mean(errors))
