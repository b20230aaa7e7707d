"""The state of ``OnlineRecalibrator`` for one series.

It has four stages, listed here by their keys in ``Tracker.states``:

- ``errors``: exponentially weighted moving averages (EWMA) of the error's size and location.
- ``stretches``: an EWMA of the scale factor, for each expert (a pair of learning rates).
- ``regrets``: each expert's discounted regret in check score, which sets the experts' weights.
- ``debts``: each quantile's cumulative coverage error, which drives an integral controller.

A stage needs only those before it. So each is a short loop over the rows, and the work between them
is vectorised.
"""

import copy
import math
from collections import deque
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from calibthesis._checks import Array
from calibthesis.forecasts._rows import chunks

# Each pair of rates is one expert. The first learns nothing, and is the forecast as given.
_SHIFT_RATES, _SCALE_RATES = (0, 0.02, 0.1, 0.4, 1), (0, 0.02, 0.08, 0.25)
_EXPERTS = len(_SHIFT_RATES) * len(_SCALE_RATES)
_MIN_SCALE, _MAX_SCALE = 1e-3, 20.0
_OUTLIER = 4.0  # in standard deviations

# Regrets are sums of check scores, each relative to its row's width and the typical error.
_HEAD_START = np.r_[0, np.ones(_EXPERTS - 1)]  # of the forecast as given
_MIXING_MARGIN = 0.75  # experts within this regret of the best are mixed; below the head start
_MAX_REGRET = 4.0  # so that any expert can recover

_GAIN, _DEAD_BAND = 0.006, 6.0
_MIN_WIDTH, _NEGLIGIBLE = 0.2, 0.01  # as shares of the typical error
_RATE = 0.02  # of the EWMAs of the typical error and the count of ties


class Tracker:
    """Keeps each stage's states after the last ``delay + 1`` rows, oldest first.

    A row is corrected by the oldest, and its observation updates the newest.
    """

    def __init__(self, levels: Array, delay: int, bounds: Array) -> None:
        self.levels, self.bounds, self.normal = levels, bounds, ndtri(levels)
        variance = (levels * (1 - levels)).clip(0.15**2)
        # The guarantee needs p × gain to rise with p, and (1 − p) × gain to fall.
        self.gain, self.slack = _GAIN / variance, _DEAD_BAND * np.sqrt(variance)
        # Errors of overlapping forecasts are correlated, so each gets less weight.
        self.evidence = 1 / (1 + delay)
        self.shift_rates = [rate ** (1 + math.log1p(delay) / 6) for rate in _SHIFT_RATES]
        self.stretch_rates = np.tile(_SCALE_RATES, len(_SHIFT_RATES)) * self.evidence**0.5
        self.least_error = 0.0
        first = {
            "errors": (0.0, 1.0, *[0.0] * len(_SHIFT_RATES)),
            "stretches": np.ones(_EXPERTS),
            "regrets": np.zeros(_EXPERTS),
            "debts": (np.zeros(len(levels)),) * 2,
        }
        self.states: dict[str, deque] = {k: deque([v], delay + 1) for k, v in first.items()}

    def latest(self) -> Self:
        """Returns a copy that corrects by the newest state, with no delay."""
        other = copy.copy(self)
        other.states = {stage: deque([past[-1]], 1) for stage, past in self.states.items()}
        return other

    def run(self, y: Array, quantiles: Array, medians: Array) -> Array:
        """Returns the corrected quantiles, updating the state after each row that is not NaN."""
        pieces = chunks(len(y), _EXPERTS * len(self.levels))
        return np.vstack([self._run(y[rows], quantiles[rows], medians[rows]) for rows in pieces])

    def _run(self, y: Array, given: Array, medians: Array) -> Array:
        offsets, residuals, observed = given - medians[:, None], y - medians, ~np.isnan(y)
        widths = np.abs(offsets).sum(axis=1) / np.abs(self.normal).sum()
        history = self._scan(
            "errors", self._update_errors, observed, residuals.tolist(), widths.tolist()
        )
        errors, miss_rate, shifts = history[:, 0], history[:, 1], history[:, 2:]
        shifts = shifts.repeat(len(_SCALE_RATES), axis=1)

        # Scaling narrow rows far enough would blow the others up, so they are padded instead.
        negligible = widths <= _NEGLIGIBLE * errors
        min_widths = errors * np.maximum(_MIN_WIDTH, np.where(negligible, miss_rate, 0))
        padding = np.maximum(min_widths - widths, 0)
        offsets, widths = offsets + padding[:, None] * self.normal, widths + padding
        errors, observed = np.where(errors > 0, errors, widths), observed & (widths > 0)
        divisors = np.where(observed, widths, 1)[:, None]
        sizes = np.abs(residuals[:, None] - shifts) * math.sqrt(math.pi / 2) / divisors
        sizes = _clip(sizes, _MIN_SCALE, _MAX_SCALE)
        scales = self._scan("stretches", self._update_scales, observed, sizes)

        experts = scales[..., None] * offsets[:, None] + (medians[:, None] + shifts)[..., None]
        experts[:, 0] = given
        gaps = y[:, None, None] - experts
        scores = (gaps * self.levels - np.minimum(gaps, 0)).sum(axis=2) / len(self.levels)
        scores *= 2 * self.evidence / (divisors + errors[:, None])
        regrets = self._scan("regrets", self._update_regrets, observed, scores) + _HEAD_START
        weights = np.maximum(regrets.min(axis=1, keepdims=True) + _MIXING_MARGIN - regrets, 0)
        weights /= weights.sum(axis=1, keepdims=True)

        units = (widths * (weights * scales).sum(axis=1) + errors) / 2
        mixture = (weights[..., None] * experts).sum(axis=1)
        return self._integral_control(y, mixture, units[:, None] * self.gain)

    def _scan(self, stage: str, step: Callable[..., Any], observed: Array, *columns: Any) -> Array:
        """Returns the state that corrects each row, and takes a step for each observed row."""
        states, used = self.states[stage], []
        for known, row in zip(observed.tolist(), zip(*columns, strict=True), strict=True):
            used.append(states[0])
            states.append(step(states[-1], *row) if known else states[-1])
        return np.array(used)

    def _update_errors(
        self, state: tuple[float, ...], residual: float, width: float
    ) -> tuple[float, ...]:
        """Returns the new typical error, miss rate of zero-width forecasts, and shifts.

        The shifts take Huber-clipped steps, so that an outlier is soon forgotten.
        """
        error, miss_rate, *shifts = state
        if width <= _NEGLIGIBLE * error:
            miss_rate += 0.1 * ((abs(residual) > _NEGLIGIBLE * error) - miss_rate)
        size = abs(residual - self.states["errors"][0][-3])  # after the shift of median rate
        if residual and error:
            error = max(error + _RATE * (min(size, 10 * error) - error), self.least_error)
        elif residual:
            error = max(size, width)
            self.least_error = 1e-6 * error  # the guarantee needs units that cannot vanish
        max_step = 2 * _OUTLIER * max(error, width)
        for k, rate in enumerate(self.shift_rates):
            gap = residual - shifts[k]
            shifts[k] += rate * (gap if abs(gap) < max_step else math.copysign(max_step, gap))
        return error, miss_rate, *shifts

    def _update_scales(self, scales: Array, sizes: Array) -> Array:
        return scales + self.stretch_rates * (np.minimum(sizes, _OUTLIER * scales) - scales)

    def _update_regrets(self, regrets: Array, scores: Array) -> Array:
        regrets = (1 - 0.01 * self.evidence) * regrets + scores
        return np.minimum(regrets - regrets.item(regrets.argmin()), _MAX_REGRET)

    def _integral_control(self, y: Array, quantiles: Array, steps: Array) -> Array:
        """Returns the quantiles moved by the integral controller, and updates its state."""
        states, bounded = self.states["debts"], np.isfinite(self.bounds).any()
        for observed, q, step in zip(y.tolist(), quantiles, steps, strict=True):
            coverage_errors, ties = states[0]
            slack = self.slack + ties  # so that right quantiles of counts stay on the counts
            q += (coverage_errors - _clip(coverage_errors, -slack, slack)) * step
            if (values := q.tolist()) != sorted(values):
                # Crossed neighbours get one value, so that their coverage errors must converge.
                # Sorting would hand each the other's observations, and drive them further apart.
                q[:] = (np.maximum.accumulate(q) + np.minimum.accumulate(q[::-1])[::-1]) / 2
            if bounded:
                q[:] = _clip(q, *self.bounds)
            coverage_errors, ties = states[-1]
            if not math.isnan(observed):
                coverage_errors = coverage_errors + self.levels - (observed < q)
                ties = (1 - _RATE) * ties
                if observed in q.tolist():  # it counts as above or below, whichever is nearer to 0
                    tied = observed == q
                    coverage_errors = _clip(0.0, coverage_errors - tied, coverage_errors)
                    ties = ties + tied
            states.append((coverage_errors, ties))
        return quantiles


def _clip(values: Array | float, low: Array | float, high: Array | float) -> Array:
    """Returns ``np.clip``'s result without its checks, which cost more than the work here."""
    return np.minimum(np.maximum(values, low), high)
