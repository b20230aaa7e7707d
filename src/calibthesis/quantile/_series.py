"""Forecasts regular series from their own recent level, trend and season."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from calibthesis._calendar import YEAR, Clock, as_times, find_series, series_codes
from calibthesis._checks import PERCENTILES, Array, as_count, as_table, as_vector
from calibthesis._random import Seed, generator, integer_seed
from calibthesis._training.features import Encoder, as_strings
from calibthesis.forecasts import QuantileForecast
from calibthesis.quantile._effects import BoxCox, Effects
from calibthesis.quantile._horizons import Errors, error_quantiles
from calibthesis.quantile._smoothing import Moments, Queries, find_season, seasonal_naive, smooth

_CUTS = np.arange(3, 9) / 8  # the shares of the rows to which the model is fitted in turn
_ERRORS_PER_FIT = 10_000
_HARMONICS = np.arange(1, 5)


class SeriesBacktest(NamedTuple):
    """What :meth:`SeriesForecaster.backtest` returns."""

    rows: Array
    """The positions of the training rows that were forecast, in time order."""
    y: Array
    """Their observations."""
    forecast: QuantileForecast
    """Their forecasts, for which nothing was fitted or calibrated on later rows."""
    naive: QuantileForecast
    """The last value at the same point of the season, with a random walk's Gaussian intervals."""
    horizon: int
    """The most steps ahead: as asked, or half of the history if that is less."""


@dataclass(frozen=True)
class _Fit:
    """What the steps before ``known`` taught, and what follows for every training row."""

    known: int
    transform: BoxCox
    effects: Effects | None
    effect: Array
    spread: Array


class SeriesForecaster(BaseEstimator):
    r"""Forecasts each series in a table from its own level, trend and season, and its features.

    .. math:: Q_p = f^{-1}\big(g(x) + \mu_h + \sigma_h z_{p,h}\big)

    Here :math:`f` is the series' Box–Cox transform, and :math:`g` the effect of the features, by
    ridge regression and boosting over all series. The mean :math:`\mu_h` and deviation
    :math:`\sigma_h`, :math:`h` steps ahead, come from an average of exponential smoothing models,
    weighted by their errors on that series. :math:`z_{p,h}` is the quantile of the standardised
    errors that the same method made, about as far ahead, from earlier origins.

    Series may have gaps, and start and end at different times. If no target is negative, no
    quantile is; if all are whole numbers, so are the quantiles. A series that was not in training
    gets the distribution of all series' latest values.

    Arguments:
        time: The column of ``X`` with the dates or numbers, which must be evenly spaced.
        series: The columns that name a row's series. By default, the fewest that leave each series
            one row at a time. All other columns are features, which must be known in advance.
        season: The steps in a cycle, or 1 for none. By default dates give the day and the week,
            or else the year, and for numbers it is found from the autocorrelation.
        random_state: Seeds the boosting, and the sample of past errors.

    Attributes:
        series_: The columns that name the series.
        n_series_: The number of series.
        step_: The time between rows, in words.
        seasons_: The steps in each cycle.

    Example:
        >>> months = pd.date_range("2020-01-01", periods=60, freq="MS")
        >>> X = pd.DataFrame({"month": months.repeat(2), "shop": ["a", "b"] * 60})
        >>> y = np.random.default_rng(0).normal(np.arange(120) + 50 * (X.month.dt.month == 12))
        >>> model = SeriesForecaster("month").fit(X[:96], y[:96])
        >>> model.series_, model.step_, model.seasons_
        (['shop'], 'one month', [12])
        >>> bool(np.abs(model.predict(X[96:]) - y[96:]).max() < 10)
        True
    """

    _errors: Errors  # set last in a fit

    def __init__(
        self,
        time: str,
        *,
        series: str | Sequence[str] | None = None,
        season: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.time = time
        self.series = series
        self.season = season
        self.random_state = random_state

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Fits to the rows of the table ``X``, in any order, and ``y``, shape :math:`(n,)`."""
        if hasattr(self, "_errors"):  # so that a failed refit leaves no mixture of two
            del self._errors
        named = [self.series] if isinstance(self.series, str) else self.series
        table = _with_columns(X, [self.time, *(named or ())])
        self._y, (times, dated) = as_vector(y, "y", len(table)), as_times(table[self.time])
        others = table.drop(columns=self.time)
        keys = find_series(others, table[self.time]) if named is None else [*named]
        clock = None if keys is None else Clock.of(times, dated, series_codes(table, keys))
        if keys is None or clock is None:
            raise ValueError(
                f"the rows are not regular series{f' by {keys}' if keys else ''}: each needs one "
                f"row at a time, evenly spaced in {self.time!r}, and at half of its steps or more"
            )
        self.series_, self._clock, self.step_ = keys, clock, str(clock)
        self._series, self._labels = pd.factorize(self._labels_of(table), sort=True)
        self._steps, self.n_series_ = clock.steps(times), len(self._labels)
        self._features = [name for name in others if name not in keys]
        self._encoder = Encoder(table[self._features], True) if self._features else None
        self.seasons_ = self._find_seasons()

        cuts = np.unique(np.quantile(self._steps, _CUTS, method="lower") + 1)
        self._fits = [self._fit_before(int(known), table) for known in cuts]
        errors = map(self._sample_errors, self._fits, cuts[1:])
        self._errors = Errors(*map(np.concatenate, zip(*errors, strict=True)))
        return self

    def predict_forecast(self, X: Any, *, levels: ArrayLike | None = None) -> QuantileForecast:
        """Returns quantiles for each row of ``X`` at ``levels``, by default 0.01, …, 0.99."""
        table, series, step, ahead = self._locate(X)
        fit, found = self._fits[-1], ahead > 0
        latest = self._y[self._steps >= np.quantile(self._steps, 0.9, method="lower")]
        quantiles = np.tile(np.quantile(latest, PERCENTILES), (len(table), 1))
        if found.any():
            queries = Queries(series[found], step[found], step[found].clip(max=fit.known))
            effect, spread = self._effects(fit.effects, fit.known, table[found], queries.series)
            quantiles[found] = self._quantiles(fit, queries, effect, spread)
        forecast = QuantileForecast(quantiles, PERCENTILES)
        return forecast if levels is None else QuantileForecast(forecast.quantile(levels), levels)

    def predict(self, X: Any) -> Array:
        """Returns the forecast's median for each row of ``X``, shape :math:`(n,)`."""
        return self.predict_forecast(X).quantile(0.5)[:, 0]

    def steps_ahead(self, X: Any) -> Array:
        """Returns each row's steps since its series' last value, or 0 if it had none before."""
        return self._locate(X)[-1]

    def backtest(self, horizon: int | None = None) -> SeriesBacktest:
        """Returns forecasts of the later half of the training rows, ``horizon`` steps at a time.

        By default the horizon is the longest season, or else a tenth of the history.
        """
        check_is_fitted(self)
        end, middle = self._fits[-1].known, int(np.quantile(self._steps, 0.5, method="lower")) + 1
        usual = max(self.seasons_, default=max(end // 10, 1))
        horizon = min(usual if horizon is None else as_count(horizon, "horizon"), end - middle)
        origin = end + (self._steps - end) // horizon * horizon
        fit_of = np.searchsorted([fit.known for fit in self._fits], origin, side="right") - 1
        parts = []
        for k, fit in enumerate(self._fits):
            started = np.isin(self._series, self._series[self._steps < fit.known])
            if len(rows := np.flatnonzero((fit_of == k) & (origin >= middle) & started)):
                queries = Queries(self._series[rows], self._steps[rows], origin[rows])
                parts.append(
                    (rows, self._quantiles(fit, queries, fit.effect[rows], fit.spread[rows]))
                )
        if not parts:
            raise ValueError("a backtest needs series that have both earlier and later rows")
        rows, quantiles = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(self._steps[rows], kind="stable")
        rows, forecast = rows[order], QuantileForecast(quantiles[order], PERCENTILES)
        queries = Queries(self._series[rows], self._steps[rows], origin[rows])
        mean, std = seasonal_naive(self._panel(self._y), self._period, queries)
        naive = self._feasible(mean[:, None] + std[:, None] * ndtri(PERCENTILES))
        return SeriesBacktest(
            rows, self._y[rows], forecast, QuantileForecast(naive, PERCENTILES), horizon
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_errors")

    @property
    def _period(self) -> int:
        return max(self.seasons_, default=1)

    def _find_seasons(self) -> list[int]:
        if self.season is not None:
            return [self.season] if as_count(self.season, "season") > 1 else []
        found = self._clock.cycles() if self._clock.dated else find_season(self._panel(self._y))
        return [season for season in found if self._steps.max() >= 1.5 * season]

    def _labels_of(self, table: pd.DataFrame) -> pd.Index:
        columns = [as_strings(table[name]) for name in self.series_] or [[""] * len(table)]
        return pd.Index(["\0".join(label) for label in zip(*columns, strict=True)])

    def _panel(self, values: Array) -> Array:
        """Returns a value for each training row as a series to a column, with NaN in the gaps."""
        panel = np.full((self._steps.max() + 1, self.n_series_), np.nan)
        panel[self._steps, self._series] = values
        return panel

    def _locate(self, X: Any) -> tuple[pd.DataFrame, Array, Array, Array]:
        """Returns new rows' table, and the series, step and distance ahead of each."""
        check_is_fitted(self)
        table = _with_columns(X, [self.time, *self.series_, *self._features])
        (times, dated), end = as_times(table[self.time]), self._fits[-1].known
        if dated != self._clock.dated:
            kind = "dates" if self._clock.dated else "numbers"
            raise ValueError(f"column {self.time!r} must hold {kind}, as it did in training")
        if (far := (times - self._clock.start) / self._clock.step > max(10 * end, 1000)).any():
            raise ValueError(
                f"{table[self.time][far].iloc[0]} is too far ahead for {end} steps of history"
            )
        series, step = self._labels.get_indexer(self._labels_of(table)), self._clock.steps(times)
        ahead = self._ahead(Queries(series, step, step.clip(0, end)))
        return table, series, step, np.where(series < 0, 0, ahead)

    def _ahead(self, queries: Queries) -> Array:
        latest = pd.DataFrame(self._panel(self._steps)).ffill().to_numpy()
        ahead = queries.step - latest[queries.origin - 1, queries.series]
        return np.where(np.isnan(ahead) | (queries.origin == 0), 0, ahead).astype(int)

    def _inputs(self, table: pd.DataFrame, known: int) -> Array:
        """Returns the encoded features, and for days or hours the time of year once it recurs."""
        x = self._encoder(table[self._features]) if self._encoder else np.empty((len(table), 0))
        clock = self._clock
        if clock.dated and clock.step <= 1 and known * clock.step >= 2 * YEAR:
            angles = 2 * np.pi / YEAR * as_times(table[self.time])[0][:, None] * _HARMONICS
            return np.hstack([x, np.sin(angles), np.cos(angles)])
        return x

    def _effects(
        self, effects: Effects | None, known: int, table: pd.DataFrame, series: Array
    ) -> tuple[Array, Array]:
        if effects is None:
            return np.zeros(len(table)), np.ones(len(table))
        phase = self._clock.steps(as_times(table[self.time])[0]) % self._period
        return effects(self._inputs(table, known), series, phase)

    def _fit_before(self, known: int, table: pd.DataFrame) -> _Fit:
        transform, effects = BoxCox.of(self._panel(self._y)[:known], self._period), None
        rows = np.lexsort([self._series, self._steps])[: (self._steps < known).sum()]
        if (x := self._inputs(table.iloc[rows], known)).size:
            series, seed = self._series[rows], integer_seed(self.random_state, "effects")
            z = transform.remove(self._y[rows], series)
            effects = Effects.of(x, z, series, self._steps[rows], self._period, seed)
        return _Fit(known, transform, effects, *self._effects(effects, known, table, self._series))

    def _moments(self, fit: _Fit, queries: Queries, effect: Array, spread: Array) -> Moments:
        values = self._panel(fit.transform.remove(self._y, self._series) - fit.effect)
        optimism = fit.effects.optimism if fit.effects else 1
        mean, variance, noise = smooth(values, fit.known, self.seasons_, queries, optimism)
        return Moments(mean + effect, variance + (spread**2 - 1) * noise, spread**2 * noise)

    def _sample_errors(self, fit: _Fit, until: int) -> Errors:
        """Returns errors from the origins before ``until``, at distances even on a log scale."""
        rng, row_at = generator(self.random_state, "origins"), self._panel(np.arange(len(self._y)))
        recent = row_at[fit.known - 1 : until - 1, np.isfinite(row_at[: fit.known]).any(axis=0)]
        last = rng.choice(recent[np.isfinite(recent)], _ERRORS_PER_FIT).astype(int)
        ahead = ((len(row_at) - self._steps[last]) ** rng.random(len(last))).astype(int)
        last, ahead = np.unique([last, ahead], axis=1)
        rows = row_at[self._steps[last] + ahead, self._series[last]]
        rows, ahead = rows[np.isfinite(rows)].astype(int), ahead[np.isfinite(rows)]
        series, step = self._series[rows], self._steps[rows]
        queries = Queries(series, step, step - ahead + 1)
        mean, variance, noise = self._moments(fit, queries, fit.effect[rows], fit.spread[rows])
        z = (fit.transform.remove(self._y[rows], series) - mean) / np.sqrt(variance)
        return Errors(series, step, ahead, z, variance / noise)

    def _quantiles(self, fit: _Fit, queries: Queries, effect: Array, spread: Array) -> Array:
        mean, variance, _ = self._moments(fit, queries, effect, spread)
        z = error_quantiles(self._errors, fit.known, self._ahead(queries))
        scaled = mean[:, None] + np.sqrt(variance)[:, None] * z
        return self._feasible(fit.transform.restore(scaled, queries.series[:, None]))

    def _feasible(self, quantiles: Array) -> Array:
        quantiles = quantiles.round() if (self._y % 1 == 0).all() else quantiles
        return quantiles.clip(0) if self._y.min() >= 0 else quantiles


def _with_columns(X: Any, names: Sequence[str]) -> pd.DataFrame:
    table = as_table(X)
    if missing := [name for name in names if name not in table]:
        raise ValueError(f"X lacks the column {missing[0]!r}; it has {[*table][:12]}")
    if table.empty:
        raise ValueError(f"X is empty: it has shape {table.shape}")
    return table
