"""An average of exponential smoothing models, for many series at once, from any origin.

Each model is an additive Holt–Winters filter with fixed constants. With e the one-step error,

    level ← level + φ trend + α e,    trend ← φ trend + β e,    season ← season + γ e.

A series weighs the models by their errors so far, so one pass gives the forecasts from every
origin, each from earlier values alone. Libraries fit one series at one origin, and take no gaps.
Series are the columns of an array of shape (T, S), with NaN where there is no value.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from calibthesis._checks import Array

_ALPHAS = (0.02, 0.1, 0.2, 0.35, 0.55, 0.8, 1)
_TRENDS = ((0, 0), (0, 0.99), (0.15, 0.99), (0.5, 0.95))  # β / α and φ: none, steady, slow, quick
_GAMMAS = (0.02, 0.2, 0.5)  # as shares of 1 − α
_MEMORY, _SHORT_MEMORY = 200, 12  # in steps, for the models' errors and for the recent variance
_RECENT = 0.35  # the recent variance's share in a forecast's
_TEMPER = 0.3  # the power of a model's likelihood in its weight; at 1, a single model would win
_MAX_SEASON = 170  # that is searched for


class Queries(NamedTuple):
    """Forecasts to make: of a series at a step, from the steps before an origin."""

    series: Array
    step: Array
    origin: Array


class Moments(NamedTuple):
    mean: Array
    variance: Array
    noise: Array  # the variance one step ahead


def smooth(
    values: Array, known: int, seasons: Sequence[int], queries: Queries, optimism: float = 1
) -> Moments:
    """Returns the forecasts' moments. The first slope and season come from ``values[:known]``.

    If something else was fitted to those steps, ``optimism`` scales their squared errors up.
    """
    models = _Filters(values[:known], seasons, queries.step.max(initial=0) + 2, optimism)
    moments, done = np.empty((3, len(queries.step))), 0
    order = np.argsort(queries.origin, kind="stable")
    origins, starts = np.unique(queries.origin[order], return_index=True)
    for origin, rows in zip(origins, np.split(order, starts)[1:], strict=True):
        for step in range(done, origin):
            models.update(step, values[step])
        done = origin
        for part in np.array_split(rows, len(rows) // 10_000 + 1):
            moments[:, part] = models.forecast(origin, queries.series[part], queries.step[part])
    return Moments(*moments)


class _Filters:
    """The states of M models of S series, each of shape (M, S)."""

    def __init__(self, history: Array, seasons: Sequence[int], reach: int, optimism: float) -> None:
        cycles = [(1, 0), *product(seasons, _GAMMAS)]
        grid = [
            (a, a * b, phi, m, g * (1 - a))
            for a, (b, phi), (m, g) in product(_ALPHAS, _TRENDS, cycles)
        ]
        self.alpha, self.beta, self.phi, period, self.gamma = np.array(grid).T[..., None]
        self.period = period[:, 0].astype(int)
        starts = {m: _decompose(history, m) for m in {1, *seasons}}
        slopes, indices, freedom = zip(*(starts[m] for m in self.period), strict=True)
        self.trend, self.season = np.array(slopes) * (self.phi > 0), np.vstack(indices)
        self.first_phase = np.cumsum(self.period) - self.period  # each model's rows of season
        self.level, self.squares, self.recent = np.zeros((3, *self.trend.shape))
        self.count, self.mass, self.recent_mass = np.zeros((3, history.shape[1]))
        self.last = np.zeros(history.shape[1], int)
        longest = max([1, *seasons])
        self.keep = 1 - 1 / max(_MEMORY, 4 * longest), 1 - 1 / max(_SHORT_MEMORY, longest)

        # Akaike's final prediction error allows for the slope and season fitted to these values.
        self.rows = np.isfinite(history).sum(axis=0).clip(2)
        fitted = np.array(freedom) + (self.phi > 0)
        self.optimism = optimism * (self.rows + fitted) / (self.rows - fitted).clip(0.5)
        self.known = len(history)

        ahead = np.arange(reach)
        self.damped = np.cumsum(self.phi**ahead, axis=1) - 1  # φ + … + φʰ
        impulse = self.alpha + self.beta * self.damped + self.gamma * (ahead % period == 0)
        impulse[:, 0] = 1
        self.growth = np.cumsum(impulse**2, axis=1)  # of the variance, 1 + this many steps ahead

    def update(self, step: int, values: Array) -> None:
        seen, phase = np.isfinite(values), self.first_phase + step % self.period
        started = self.count > 0
        self.trend *= np.where(started, self.phi, 1)
        self.level += self.trend
        error = np.where(seen, values - self.level - self.season[phase], 0)
        growth = self.growth[:, step - self.last - 1]  # 1, unless a gap came before
        self.count += seen
        self.level += error * np.maximum(1 - (1 - self.alpha) / growth, 1 / self.count.clip(1))
        scored = seen & started
        surprise = error * scored / growth
        self.trend += self.beta * surprise
        self.season[phase] += self.gamma * surprise
        slow, fast = (np.where(scored, keep, 1) for keep in self.keep)
        squared = surprise * error * (self.optimism if step < self.known else 1)
        self.squares, self.recent = slow * self.squares + squared, fast * self.recent + squared
        self.mass, self.recent_mass = slow * self.mass + scored, fast * self.recent_mass + scored
        self.last[seen] = step

    def forecast(self, origin: int, series: Array, step: Array) -> Moments:
        phase = self.first_phase[:, None] + step % self.period[:, None]
        trend = self.damped[:, step - origin + 1] * self.trend[:, series]
        means = self.level[:, series] + trend + self.season[phase, series]

        # Values come in units of their usual change, which stands in where errors are few or nil.
        squares, mass = self.squares[:, series], self.mass[series]
        prior = np.where(squares.max(axis=0) < 1e-12, 1, (3 - mass).clip(1e-12))
        errors = (squares + prior) / (mass + prior)
        weights = (errors / errors.min(axis=0)) ** (-_TEMPER * mass / 2)
        weights /= weights.sum(axis=0)
        recent = (self.recent[:, series] + prior) / (self.recent_mass[series] + prior)
        noise = (1 - _RECENT) * errors + _RECENT * recent

        ahead = step - self.last[series]
        drift = (self.alpha * self.damped[:, ahead]) ** 2 / self.rows[series]  # the slope's error
        mean = (weights * means).sum(axis=0)
        variances = noise * (self.growth[:, ahead - 1] + drift) + (means - mean) ** 2
        # A geometric mean, since the few models of huge variance would rule an arithmetic one.
        return Moments(
            mean, *(np.exp((weights * np.log(v)).sum(axis=0)) for v in (variances, noise))
        )


def _decompose(history: Array, period: int) -> tuple[Array, Array, Array]:
    """Returns each series' slope, its seasonal indices, and their effective number.

    This is classical decomposition. The indices shrink towards zero by the James–Stein rule.
    """
    values, steps = pd.DataFrame(history), np.arange(len(history))
    phase = steps % period

    def by_phase(table: pd.DataFrame) -> pd.DataFrame:
        return table.groupby(phase).transform("mean")

    time = (0 * values).add(steps, axis=0)
    offset = time - by_phase(time)
    slope = ((offset * values).sum() / (offset**2).sum()).fillna(0)
    if period == 1:
        return slope.to_numpy(), np.zeros((1, len(slope))), np.zeros(len(slope))
    rest = values - slope * time
    rest -= (rest - by_phase(rest) + rest.mean()).rolling(period, 1, center=True).mean()
    indices = rest.groupby(phase).mean().reindex(range(period))
    indices -= indices.mean()
    spare = values.count() - indices.count() - 1
    noise = ((rest - by_phase(rest)) ** 2).sum() / spare.where(spare > 1)
    share = (1 - noise * indices.count() / values.count() / indices.var()).clip(0, 1).fillna(0)
    freedom = share * (indices.count() - 1)
    return slope.to_numpy(), (share * indices).fillna(0).to_numpy(), freedom.to_numpy()


def find_season(values: Array) -> list[int]:
    """Returns the period, if any, with which the changes clearly repeat.

    An analysis of variance by phase tests each period, and the best penalised likelihood wins.
    """
    changes = pd.DataFrame(values).diff()
    z = (changes - changes.mean()) / changes.std()
    rows, total, costs = z.count().sum(), (z**2).sum().sum(), {}
    for period in range(2, min(len(z) // 2, _MAX_SEASON) + 1):
        phases = z.groupby(np.arange(len(z)) % period)
        counts = phases.count().to_numpy()
        explained = np.sum(phases.sum().to_numpy() ** 2 / counts.clip(1))
        fitted, left = np.count_nonzero(counts) - z.shape[1], max(total - explained, 1e-9)
        spare = rows - np.count_nonzero(counts)
        if (
            min(fitted, spare) > 0
            and fdtrc(fitted, spare, explained / fitted * spare / left) < 1e-4
        ):
            costs[period] = rows * np.log(left) + 3 * fitted
    return [min(costs, key=costs.__getitem__)] if costs else []


def seasonal_naive(values: Array, period: int, queries: Queries) -> tuple[Array, Array]:
    """Returns the last value at the same point of the season, and a random walk's deviation.

    Where the series has no such value yet, it is the last value of any kind.
    """
    table, at = pd.DataFrame(values), (queries.origin - 1, queries.series)
    cycles = (queries.step - queries.origin) // period + 1
    source = queries.step - cycles * period
    same = table.groupby(np.arange(len(table)) % period).ffill().to_numpy()
    mean = np.where(source < 0, np.nan, same[source.clip(0), queries.series])
    seasonal, stepwise = (
        (table.diff(m) ** 2).expanding().mean().to_numpy()[at] for m in (period, 1)
    )
    variance = np.where(np.isnan(seasonal), np.nan_to_num(stepwise), seasonal) * cycles
    return np.where(np.isnan(mean), table.ffill().to_numpy()[at], mean), np.sqrt(variance)
