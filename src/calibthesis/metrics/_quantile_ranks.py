"""The rank of each observation among its forecast's quantiles, and the tests of those ranks."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from calibthesis._checks import Array
from calibthesis._random import Seed
from calibthesis.metrics._binary_events import DISPERSION, LOCATION, BinaryEvents
from calibthesis.metrics._dependence import Dependence
from calibthesis.metrics._null_distribution import (
    CalibrationTest,
    bin_counts,
    bin_probabilities,
    mean_absolute_gap,
    nearest_shares,
    p_value,
    simulate_counts,
    simultaneous_band,
)

_TESTED_LEVELS = np.array([0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975])
_CONFORMAL_GROUPS = 10  # that a recalibration is taken to have been fitted in


class Faults(NamedTuple):
    names: list[str]
    of: Any = None  # the class that has them


@dataclass(frozen=True)
class QuantileRanks:
    """For each row, how many of the K quantiles lie below the observation, and at or below it.

    The two ranks differ where the observation equals a quantile. With ``regions``, the levels are
    the masses of a joint forecast's nested regions.
    """

    min_rank: Array
    max_rank: Array
    levels: Array
    regions: bool = False
    dependence: Dependence = field(default_factory=Dependence)

    def __len__(self) -> int:
        return len(self.min_rank)

    def __getitem__(self, rows: Any) -> Self:
        names = ("min_rank", "max_rank", "dependence")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    @property
    def tied(self) -> bool:
        return not np.array_equal(self.min_rank, self.max_rank)

    def counts(self) -> Array:
        """Returns the rank histograms, shape (2, K + 1), with ties ranked lowest and highest."""
        return np.stack([bin_counts(c, self.levels) for c in (self.min_rank, self.max_rank)])

    def observed(self) -> Array:
        """Returns the observed share at each level, with ties resolved towards the level."""
        return nearest_shares(self.counts(), self.levels)

    def error(self) -> float:
        return float(np.abs(self.observed() - self.levels).mean())

    def simulate(self, random_state: Seed, n_calibration: int | None) -> Array | None:
        """Returns rank histograms under the null, or None if the design effect is unknown."""
        if not self.dependence:
            return simulate_counts(len(self), self.levels, random_state, n_calibration)
        design_effect = self.events().design_effect()
        if not design_effect.known:
            return None
        effect = design_effect.effect.max()
        fitted = n_calibration and n_calibration / effect
        return simulate_counts(
            len(self) / effect, self.levels, random_state, fitted, design_effect.dof
        )

    def test(self, random_state: Seed, n_calibration: int | None = None) -> CalibrationTest:
        return self.test_against(self.simulate(random_state, n_calibration))

    def test_against(self, simulated: Array | None) -> CalibrationTest:
        """Returns the Monte Carlo test of the calibration error against simulated histograms."""
        error = self.error()
        if simulated is None:
            return CalibrationTest(error, np.nan, np.nan)
        null_errors = mean_absolute_gap(simulated, self.levels)
        return CalibrationTest(error, float(null_errors.mean()), p_value(error, null_errors))

    def curve(self, confidence: float, seed: Seed, n_calibration: int | None) -> pd.DataFrame:
        """Returns the reliability curve, with a simultaneous band."""
        table = pd.DataFrame({"level": self.levels, "observed": self.observed()})
        if (simulated := self.simulate(seed, n_calibration)) is None:
            return table.assign(lower=np.nan, upper=np.nan)
        lower, upper = simultaneous_band(simulated, self.levels, confidence)
        return table.assign(lower=lower, upper=upper)

    def p_value(self, n_calibration: int | None = None) -> float:
        """Returns Simes's p-value over levels and intervals. A mean gap would hide the tails."""
        events = self.events()
        if n_calibration:
            # A conformal rank is rounded away from the median, by up to one row of its group.
            p = self.levels[self._tested()]
            step = np.minimum(_CONFORMAL_GROUPS / n_calibration, np.minimum(p, 1 - p) / 2)
            step, pairs = np.where(p < 0.5, -step, step), len(p) // 2
            slack = np.append(step, step[::-1][:pairs] - step[:pairs])
            excused = events.bias().clip(np.minimum(slack, 0), np.maximum(slack, 0))
            events = replace(events, stated=events.stated + excused)
        return events.p_value(n_calibration)

    def _tested(self) -> Array:
        """Returns the positions of the levels, nine at most, whose events are tested."""
        if len(self.levels) <= len(_TESTED_LEVELS):
            return np.arange(len(self.levels))
        return np.unique(np.abs(self.levels[:, None] - _TESTED_LEVELS).argmin(axis=0))

    def events(self, recalibrated: bool = False) -> BinaryEvents:
        """Returns the events y ≤ Q_p at up to nine levels, and the intervals between them.

        With ``recalibrated``, each event's probability is its observed frequency.
        """
        k = self._tested()
        pairs = len(k) // 2
        certain, possible = (ranks[:, None] <= k for ranks in (self.max_rank, self.min_rank))
        # A tied observation is spread evenly over the ranks that it could have.
        midpoints = np.append(self.levels, 1) - bin_probabilities(self.levels) / 2
        start, end = midpoints[self.min_rank, None], midpoints[self.max_rank, None]
        outcomes = ((self.levels[k] - start) / (end - start + 1e-300)).clip(0, 1)

        def with_intervals(upper: Array, lower: Array) -> Array:
            inside = 1.0 * upper[..., ::-1][..., :pairs] - lower[..., :pairs]
            return np.concatenate([upper, inside.clip(0)], axis=-1)

        stated = with_intervals(self.levels[k], self.levels[k])
        low, high = with_intervals(certain, possible) > 0, with_intervals(possible, certain) > 0
        stated = stated.clip(low.mean(axis=0), high.mean(axis=0)) if recalibrated else stated
        kinds = np.repeat([LOCATION, DISPERSION], [len(k), pairs])
        fractional = with_intervals(outcomes, outcomes)
        return BinaryEvents(
            np.broadcast_to(stated, low.shape), low, high, fractional, kinds, self.dependence
        )

    def faults(self) -> Faults:
        """Returns the names of the errors in location and in dispersion that matter.

        They are the intercept and the slope of a weighted least-squares line through the detrended
        normal Q–Q plot: Φ⁻¹(observed) − z against z = Φ⁻¹(level).
        """
        z, edge = ndtri(self.levels), 0.5 / (len(self) + 1)
        observed = self.observed().clip(
            np.minimum(edge, self.levels), np.maximum(1 - edge, self.levels)
        )
        weights = np.exp(-(z**2) / 2) / np.sqrt(self.levels * (1 - self.levels))
        regressors = np.column_stack([np.ones(len(z)), z]) * weights[:, None]
        intercept, slope = np.linalg.lstsq(regressors, (ndtri(observed) - z) * weights)[0]
        if self.regions:
            return Faults(["too wide" if intercept > 0 else "too narrow"])
        names = [
            "too high" if intercept > 0 else "too low",
            "too wide" if slope > 0 else "too narrow",
        ]
        noise = 4 * np.sqrt(self.events().design_effect().effect.max() / len(self))
        sizes = dict(zip(names, np.abs([intercept, slope]), strict=True))
        return Faults(dominant_faults(sizes, noise))


def dominant_faults(sizes: dict[str, float], noise: float) -> list[str]:
    """Returns the larger of two faults, and the other if above ``noise`` and half as large."""
    first, second = sorted(sizes, key=lambda name: -sizes[name])
    return [first, second] if sizes[second] > max(noise, sizes[first] / 2) else [first]
