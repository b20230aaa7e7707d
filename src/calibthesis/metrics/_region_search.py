"""Searches among regions of the features, by the sums of their rows' terms of a statistic."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from calibthesis._checks import Array
from calibthesis.metrics._binary_events import BinaryEvents
from calibthesis.metrics._conditions import Conditions
from calibthesis.metrics._null_distribution import bin_probabilities
from calibthesis.metrics._outcomes import Outcomes
from calibthesis.metrics._quantile_ranks import QuantileRanks

_DEGREE = 4  # location, spread, skew and tails
_NULL_MAXIMUM = 4.5  # about the largest statistic that a search finds in pure noise
_BEAM_WIDTH = 8
_END_PENALTY = 12  # in units of χ², for each value that a description states

Region: TypeAlias = dict[int, int]  # feature -> condition
Statistic: TypeAlias = Callable[[Array], Array]  # of the terms' sums over a region


def has_pit_values(outcomes: Outcomes) -> TypeGuard[QuantileRanks]:
    return isinstance(outcomes, QuantileRanks) and not outcomes.tied


def terms_of(outcomes: Outcomes, rows: Any) -> tuple[Array, Statistic]:
    """Returns the rows' terms, of which the first is 1, and the statistic of their sums."""
    if has_pit_values(outcomes):
        return polynomials(outcomes.levels)[outcomes.min_rank[rows]], _smooth_statistic
    return _bias_terms(outcomes[rows].events()), _max_standardised_bias


def split_fit(sums: Array, total: Array, statistic: Statistic) -> Array:
    """Returns how well one fault in a region and another outside it fit the rows, as a χ².

    It is −∞ if the rows outside have the larger fault.
    """
    rest = total - sums
    inside, outside = statistic(sums) ** 2, statistic(rest) ** 2
    return np.where(inside * rest[..., 0] >= outside * sums[..., 0], inside + outside, -np.inf)


def _bias_terms(events: BinaryEvents) -> Array:
    """Returns each row's terms of the count, and of the events' bias bounds and variances."""
    stated = events.stated
    terms = events.lower_outcomes - stated, events.upper_outcomes - stated, stated * (1 - stated)
    return np.column_stack([np.ones(len(stated)), *terms])


def _max_standardised_bias(sums: Array) -> Array:
    """Returns the largest standardised bias. The 1 keeps rare events from dominating."""
    low, high, variance = np.split(sums[..., 1:], 3, axis=-1)
    return (np.abs(np.clip(0, low, high)) / np.sqrt(variance + 1)).max(axis=-1)


def polynomials(levels: Array) -> Array:
    """Returns discrete Legendre polynomials of the rank, orthonormal under calibration.

    The first is the constant 1.
    """
    root = np.sqrt(bin_probabilities(levels))[:, None]
    midpoints = np.append(levels, 1) - bin_probabilities(levels) / 2
    powers = np.polynomial.legendre.legvander(2 * midpoints - 1, min(_DEGREE, len(levels)))
    basis = np.linalg.qr(root * powers)[0] / root
    basis[:, 0] = 1
    return basis


def _smooth_statistic(sums: Array) -> Array:
    """Returns the root of Neyman's smooth statistic, from a region's sums of polynomials."""
    return np.linalg.norm(sums[..., 1:], axis=-1) / np.sqrt(np.maximum(sums[..., 0], 1))


def region_mask(features: list[Conditions], region: Region, rows: int) -> Array:
    mask = np.ones(rows, dtype=bool)
    for feature, condition in region.items():
        mask &= features[feature].mask(condition)
    return mask


@dataclass
class BeamSearch:
    """A beam search over conjunctions, with each condition refitted given the others."""

    features: list[Conditions]
    values: Array  # (rows, terms); the first term is 1
    statistic: Statistic
    min_rows: float

    def run(self, max_conditions: int) -> Region:
        everything = range(len(self.features))
        found = [{}, *self._refine({}, everything)]
        # Starting points go by significance: a fault confined to an interaction is faint in
        # any one feature, and the objective would prefer all rows to it.
        beam = self._refine({}, everything, self.statistic)[:_BEAM_WIDTH]
        for _ in range(max_conditions - 1):
            grown = (self._refine(r, [f for f in everything if f not in r])[:1] for r in beam)
            beam = [self._refit(region) for best in grown for region in best]
            found += beam
        return max(
            found, key=lambda region: float(self._objective(self._sums(region), len(region)))
        )

    def _objective(self, sums: Array, conditions: int = 0) -> Array:
        """Returns the search's objective, less half a standard error for each condition."""
        rows = np.maximum(sums[..., 0], 1)
        return (self.statistic(sums) - _NULL_MAXIMUM - conditions / 2) / rows**0.25

    def _penalties(self, feature: Conditions) -> Array | float:
        return 0

    def _sums(self, region: Region) -> Array:
        return self.values[region_mask(self.features, region, len(self.values))].sum(axis=0)

    def _refit(self, region: Region) -> Region:
        for feature in list(region):
            others = {f: c for f, c in region.items() if f != feature}
            region = next(iter(self._refine(others, [feature])), region)
        return region

    def _refine(self, region: Region, features: Any, objective: Any = None) -> list[Region]:
        """Returns the region with each feature's best condition added to it, best first."""
        rows = np.flatnonzero(region_mask(self.features, region, len(self.values)))
        columns = np.ascontiguousarray(self.values[rows].T)
        ranked = []
        for index in features:
            feature = self.features[index]
            bins, width = feature.bins[rows].astype(np.intp), feature.membership.shape[1]
            sums = feature.membership @ np.column_stack(
                [np.bincount(bins, c, width) for c in columns]
            )
            objectives = (objective or self._objective)(sums) - self._penalties(feature)
            objectives[sums[:, 0] < self.min_rows] = -np.inf
            if objectives.max() > -np.inf:
                ranked.append((objectives.max(), region | {index: int(objectives.argmax())}))
        return [refined for _, refined in sorted(ranked, key=lambda pair: -pair[0])]


@dataclass
class BoundaryFit(BeamSearch):
    """Fits the boundary of a region that is known to be faulty, as a change point is fitted."""

    design_effect: float = 1

    def improved(self, region: Region, max_conditions: int) -> Region:
        """Returns the region with its ends refitted, and a condition less or more if that pays."""
        fewer = [{f: c for f, c in region.items() if f != dropped} for dropped in region]
        best = max([region, *map(self._refit, filter(None, [region, *fewer]))], key=self._value)
        others = [f for f in range(len(self.features)) if f not in best]
        more = self._refine(best, others)[:1] if len(best) < max_conditions else []
        return max([best, *map(self._refit, more)], key=self._value)

    @cached_property
    def _total(self) -> Array:
        return self.values.sum(axis=0)

    def _objective(self, sums: Array, conditions: int = 0) -> Array:
        fit = split_fit(sums, self._total, self.statistic) / self.design_effect
        return np.where(sums[..., 0] < len(self.values), fit, -np.inf)

    def _penalties(self, feature: Conditions) -> Array:
        return _END_PENALTY * np.array([condition.ends for condition in feature.each])

    def _value(self, region: Region) -> float:
        ends = sum(self.features[f].each[c].ends for f, c in region.items())
        return float(self._objective(self._sums(region))) - _END_PENALTY * ends
