"""Where observations of a number fall among the levels of their forecasts."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from calibthesis._checks import Array
from calibthesis._random import Seed
from calibthesis.metrics._dependence import Dependence
from calibthesis.metrics._events import PLACE, SPREAD, Events
from calibthesis.metrics._null_distribution import (
    CalibrationTest,
    cell_widths,
    count_cells,
    error_of,
    nearest_shares,
    p_value,
    simulate_counts,
    simultaneous_band,
)

_TESTED = np.array([0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975])


@dataclass(frozen=True)
class Cells:
    """For each row, the number of levels that it exceeds, and the number that it reaches.

    They differ where the observation equals a quantile. The levels of ``regions`` are the masses
    of a joint forecast's nested regions.
    """

    exceeded: Array
    reached: Array
    levels: Array
    regions: bool = False
    dependence: Dependence = field(default_factory=Dependence)

    def __len__(self) -> int:
        return len(self.exceeded)

    def __getitem__(self, rows: Any) -> Self:
        names = ("exceeded", "reached", "dependence")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    @property
    def tied(self) -> bool:
        return not np.array_equal(self.exceeded, self.reached)

    def counts(self) -> Array:
        """Shape (2, K + 1), with ties counted as low and as high as they may be."""
        return np.stack([count_cells(c, self.levels) for c in (self.exceeded, self.reached)])

    def observed(self) -> Array:
        return nearest_shares(self.counts(), self.levels)

    def error(self) -> float:
        return float(np.abs(self.observed() - self.levels).mean())

    def simulate(self, random_state: Seed, n_calibration: int | None) -> Array | None:
        """The counts of calibrated forecasts, or None if the dependence cannot be estimated."""
        if not self.dependence:
            return simulate_counts(len(self), self.levels, random_state, n_calibration)
        design = self.events().design()
        rows = len(self) / design.effect.max()
        if not design.known:
            return None
        return simulate_counts(rows, self.levels, random_state, n_calibration, design.freedom)

    def test(self, random_state: Seed, n_calibration: int | None = None) -> CalibrationTest:
        return self.against(self.simulate(random_state, n_calibration))

    def against(self, simulated: Array | None) -> CalibrationTest:
        error = self.error()
        if simulated is None:
            return CalibrationTest(error, np.nan, np.nan)
        chance = error_of(simulated, self.levels)
        return CalibrationTest(error, float(chance.mean()), p_value(error, chance))

    def curve(self, confidence: float, seed: Seed, n_calibration: int | None) -> pd.DataFrame:
        table = pd.DataFrame({"level": self.levels, "observed": self.observed()})
        if (simulated := self.simulate(seed, n_calibration)) is None:
            return table.assign(lower=np.nan, upper=np.nan)
        lower, upper = simultaneous_band(simulated, self.levels, confidence)
        return table.assign(lower=lower, upper=upper)

    def p_value(self, n_calibration: int | None = None) -> float:
        """From single levels and intervals, since their mean gap hides a fault in the tails."""
        return self.events().p_value(n_calibration)

    def events(self, mended: bool = False) -> Events:
        """Being at or below each of up to nine levels, and inside the intervals between them.

        If ``mended``, events are stated to happen as often as they did, as after recalibration.
        """
        k = np.arange(len(self.levels))
        if len(k) > len(_TESTED):
            k = np.unique(np.abs(self.levels[:, None] - _TESTED).argmin(axis=0))
        pairs = len(k) // 2
        surely, possibly = (cells[:, None] <= k for cells in (self.reached, self.exceeded))
        middles = np.append(self.levels, 1) - cell_widths(self.levels) / 2
        start, end = middles[self.exceeded, None], middles[self.reached, None]
        outcomes = ((self.levels[k] - start) / (end - start + 1e-300)).clip(0, 1)

        def with_intervals(upper: Array, lower: Array) -> Array:
            inside = 1.0 * upper[..., ::-1][..., :pairs] - lower[..., :pairs]
            return np.concatenate([upper, inside.clip(0)], axis=-1)

        stated = with_intervals(self.levels[k], self.levels[k])
        low, high = with_intervals(surely, possibly) > 0, with_intervals(possibly, surely) > 0
        stated = stated.clip(low.mean(axis=0), high.mean(axis=0)) if mended else stated
        kinds = np.repeat([PLACE, SPREAD], [len(k), pairs])
        guesses = with_intervals(outcomes, outcomes)
        return Events(
            np.broadcast_to(stated, low.shape), low, high, guesses, kinds, self.dependence
        )

    def faults(self) -> list[str]:
        """Names the larger part of the error, and the other too if it is clear and half as large.

        On the normal scale a shift moves every level alike, and a wrong spread tilts them.
        """
        z, edge = ndtri(self.levels), 0.5 / (len(self) + 1)
        observed = self.observed().clip(
            np.minimum(edge, self.levels), np.maximum(1 - edge, self.levels)
        )
        weights = np.exp(-(z**2) / 2) / np.sqrt(self.levels * (1 - self.levels))
        terms = np.column_stack([np.ones(len(z)), z]) * weights[:, None]
        shift, tilt = np.linalg.lstsq(terms, (ndtri(observed) - z) * weights)[0]
        if self.regions:
            return ["too wide" if shift > 0 else "too narrow"]
        names = ["too high" if shift > 0 else "too low", "too wide" if tilt > 0 else "too narrow"]
        noise = 4 * np.sqrt(self.events().design().effect.max() / len(self))
        return gravest(dict(zip(names, np.abs([shift, tilt]), strict=True)), noise)


def gravest(sizes: dict[str, float], noise: float) -> list[str]:
    first, second = sorted(sizes, key=lambda name: -sizes[name])
    return [first, second] if sizes[second] > max(noise, sizes[first] / 2) else [first]
