"""Recalibration that goes on as observations arrive."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from calibthesis._checks import Array, as_count, as_vector, from_tensor
from calibthesis.forecasts import Forecast, QuantileForecast
from calibthesis.forecasts._base import check_forecast, grid
from calibthesis.recalibrate._base import Bounds, RecalibratedForecast, as_bounds, rows_by_group
from calibthesis.recalibrate._tracker import Tracker


class OnlineRecalibrator(BaseEstimator):
    r"""Keeps the forecasts of a series calibrated while its errors drift or jump.

    .. math:: Q'_p = M + b + s \, (Q_p - M) + g_p(D_p), \qquad
        D_p = \sum_{\text{rows so far}} \big(p - \mathbb{1}[y < Q'_p]\big)

    :math:`M` is the forecast's median. The shift :math:`b` and the scale :math:`s` follow recent
    errors. Several learning rates run side by side, and those of the best recent check score are
    used; the forecast as given is one of them, and has a head start. :math:`D_p` is the cumulative
    coverage error, and :math:`g_p` an integral controller with a dead band: it moves the quantile
    in proportion to the excess, in units of the recent errors. Quantiles that would cross share a
    value.

    **Guarantee.** For any bounded observations and forecasts, even those of an adversary, the
    :math:`D_p` stay bounded. So there is a :math:`C` such that, at every level and over any
    :math:`T` consecutive observed rows of a series,

    .. math:: \operatorname{share}(y < Q'_p) - C / T \le p, \qquad p \le
        \operatorname{share}(y \le Q'_p) + C / T.

    :math:`C` grows with the delay, and with the ratio of the largest errors to the smallest typical
    ones. This is a guarantee for runs of rows, and not about any one row.

    References:
        Angelopoulos, Candès and Tibshirani (2023), Conformal PID Control for Time Series
        Prediction, for the integrator. Ding, Gibbs and Tibshirani (2025), Calibrated Multi-Level
        Quantile Forecasting, for taking it from quantiles that no longer cross. Both are
        second-hand, from their abstracts.

    Arguments:
        delay: How many of the rows before a row are still unobserved when it is forecast:
            :math:`h - 1` for forecasts :math:`h` steps ahead. It counts rows within a series.
        levels: The levels returned; by default a :class:`~calibthesis.QuantileForecast`'s own, and
            otherwise 0.01, …, 0.99.
        bounds: The least and the greatest value of the target, either of which may be None. The
            result's mass beyond a bound is moved onto it, for its mean and every score too.

    Example:
        >>> from calibthesis import GaussianForecast, metrics
        >>> y = np.random.default_rng(0).normal(np.linspace(0, 9, 1000))  # drifts away
        >>> f = GaussianForecast(np.zeros(1000), np.ones(1000))
        >>> [round(metrics.coverage(y, g), 1) for g in (f, OnlineRecalibrator().replay(y, f))]
        [0.2, 0.9]
    """

    levels_: Array

    def __init__(
        self,
        delay: int = 0,
        *,
        levels: ArrayLike | None = None,
        bounds: Bounds | None = None,
    ) -> None:
        self.delay = delay
        self.levels = levels
        self.bounds = bounds

    def replay(self, y: ArrayLike, forecast: Forecast, *, groups: Any = None) -> QuantileForecast:
        """Returns what would have been forecast live: row ``t`` knows ``y[: t - delay]`` alone.

        It also learns from the rows. They follow those of any earlier call, and the delay holds
        across the join, so use a new recalibrator to go over the same rows again.

        Arguments:
            y: Observations in time order, shape :math:`(n,)`. A row with NaN is corrected and
                counts as a step, but updates nothing.
            forecast: The uncorrected forecasts of those rows.
            groups: The series of each row. Each is corrected by its own rows alone.
        """
        return self._run(_as_vector_with_nan(y, len(check_forecast(forecast))), forecast, groups)

    def update(self, y: ArrayLike, forecast: Forecast, *, groups: Any = None) -> Self:
        """Learns from observations as they arrive, with the arguments of :meth:`replay`."""
        self.replay(y, forecast, groups=groups)
        return self

    def transform(self, forecast: Forecast, *, groups: Any = None) -> QuantileForecast:
        """Returns new rows corrected by the latest state. An unseen series is uncorrected."""
        return self._run(None, check_forecast(forecast), groups)

    def _run(self, y: Array | None, forecast: Forecast, groups: Any) -> QuantileForecast:
        delay, bounds = as_count(self.delay, "delay", 0), as_bounds(self.bounds, y)
        known: dict[Any, Tracker] = getattr(self, "_trackers", {})
        levels = self.levels_ if known else grid(forecast, self.levels)
        if len(levels) < 2:
            raise ValueError("levels has one entry, but a forecast needs two or more")
        if known and (groups is None) != (None in known):
            raise ValueError("groups must be given to every call, or to none")
        quantiles, medians = forecast.quantile(levels), forecast.quantile(0.5)[:, 0]
        for group, rows in rows_by_group(groups, len(forecast)).items():
            tracker = known.get(group) or Tracker(levels, delay, bounds)
            if y is None:
                tracker, observed = tracker.latest(), np.full(len(rows), np.nan)
            else:
                known[group], observed = tracker, y[rows]
                self.levels_, self._trackers = levels, known
            quantiles[rows] = tracker.run(observed, quantiles[rows], medians[rows])
        return RecalibratedForecast(quantiles, levels, bounds, np.inf)


def _as_vector_with_nan(y: ArrayLike, rows: int) -> Array:
    given = np.ma.atleast_1d(from_tensor(y))
    missing = pd.isna(given.data)
    values = as_vector(np.ma.where(missing, 0, given) if missing.any() else given, "y", rows)
    return np.where(missing.ravel(), np.nan, values)
