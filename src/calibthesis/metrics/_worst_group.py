"""The search for the region of the features where a forecast is worst calibrated."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calibthesis._checks import Array, as_count, as_probability, as_table
from calibthesis._random import Seed, generator
from calibthesis.metrics._binary_events import BinaryEvents
from calibthesis.metrics._conditions import Condition, Conditions, conditions_on
from calibthesis.metrics._null_distribution import bin_probabilities, p_value
from calibthesis.metrics._outcomes import Outcomes, SupportedForecast, reduce_to_outcomes
from calibthesis.metrics._quantile_ranks import QuantileRanks

_DEGREE = 4  # location, spread, skew and tails
_NULL_MAXIMUM = 4.5  # about the largest statistic that a search finds in pure noise
_BEAM_WIDTH = 8
_MIN_ROWS = 10
_MAX_SEARCHED = 50_000

_Region: TypeAlias = dict[int, int]  # feature -> condition


@dataclass(frozen=True)
class WorstGroup:
    """The result of :func:`worst_group`.

    Attributes:
        description: The region in words, such as ``"age > 52 and smoker"``, or ``"all rows"``.
        mask: Whether each row is in the region, shape :math:`(n,)`.
        error: The region's calibration error, on the rows that the search did not see.
        expected: The mean error of a calibrated forecast on that many rows.
        p_value: For the hypothesis that the forecast is calibrated in every region. It is NaN if
            half of the rows have too few clusters or periods of time.
        faults: Which way the forecast errs there, in the words of :func:`diagnose`.
        features: The names of those that the description uses.
    """

    description: str
    mask: Array = field(repr=False)
    error: float
    expected: float
    p_value: float
    faults: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    _conditions: tuple[Condition, ...] | None = field(default=None, repr=False)

    def contains(self, X: Any) -> Array:
        """Returns whether each row of other features is in the region, shape :math:`(n,)`."""
        if self._conditions is None:
            raise ValueError("this group was stored without its conditions; search again")
        table = as_table(X).rename(columns=str)
        inside = np.ones(len(table), dtype=bool)
        for condition in self._conditions:
            if condition.feature not in table:
                raise ValueError(f"X lacks the column {condition.feature!r}")
            inside &= condition.holds(table[condition.feature])
        return inside


def worst_group(
    y: ArrayLike,
    forecast: SupportedForecast,
    X: Any,
    random_state: Seed = 0,
    *,
    min_fraction: float = 0.05,
    max_conditions: int = 2,
    levels: ArrayLike | None = None,
    n_calibration: int | None = None,
    time: Any = None,
    clusters: Any = None,
) -> WorstGroup:
    r"""Returns the worst-calibrated region of the features, with a held-out test of it.

    A random half of the rows (50,000 at most) chooses the region, and the others test it, so
    neither the error nor the p-value has selection bias. Both steps use Neyman's smooth statistic
    on the region's :math:`m` PIT values,

    .. math:: T = \frac{1}{m} \sum_{j=1}^{4} \Big( \sum_i \phi_j(u_i) \Big)^2,

    whose orthonormal polynomials :math:`\phi_j` respond to a wrong location, spread, skew or tail,
    in either direction. The search maximises :math:`(\sqrt{T} - 4.5) / m^{1/4}`. That discounts
    noise, and lies halfway between the largest fault, which chases noise into small regions, and
    the most significant, which favours all rows.

    Classes, and observations that equal their quantiles, have no PIT values. There the statistic is
    the largest standardised gap between the probability of an event and its frequency, as in
    :func:`diagnose`. With ``time`` or ``clusters``, the halves share no period and no cluster.

    Arguments:
        y: Observations, shape :math:`(n,)`.
        forecast: One distribution per row.
        X: Features, shape :math:`(n, d)`: numbers, text, dates and missing values. Nothing
            derived from ``y`` belongs here.
        random_state: Seeds the split, the ties and the simulation.
        min_fraction: The least share of rows in a region.
        max_conditions: The most features that a description may use.
        levels: As in :func:`calibration_error`.
        n_calibration: As in :func:`calibration_test`.
        time: As there.
        clusters: As there.

    Example:
        >>> import pandas as pd
        >>> from calibthesis import GaussianForecast
        >>> X = pd.DataFrame({"smoker": np.arange(1000) % 4 == 0})
        >>> y = np.random.default_rng(0).normal(scale=np.where(X.smoker, 3, 1))
        >>> found = worst_group(y, GaussianForecast(np.zeros(1000), np.ones(1000)), X)
        >>> found.description, found.p_value
        ('smoker', 0.0005)
    """
    outcomes, kept = reduce_to_outcomes(
        y, forecast, levels, random_state, time, clusters, n_calibration
    )
    limits = (
        as_probability(min_fraction, "min_fraction"),
        as_count(max_conditions, "max_conditions"),
    )
    table = as_table(X, len(forecast))
    worst, _ = search_groups(outcomes, kept, table, random_state, n_calibration, *limits)
    outcomes.dependence.warn_if_unknown(worst.p_value)
    return worst


def search_groups(
    outcomes: Outcomes,
    kept: Any,
    table: pd.DataFrame,
    random_state: Seed,
    n_calibration: int | None,
    min_fraction: float = 0.05,
    max_conditions: int = 2,
) -> tuple[WorstGroup, Array]:
    """Returns the worst group, and the positions in ``outcomes`` of the held-out rows."""
    features = [conditions_on(str(name), column) for name, column in table.items()]
    first, second = outcomes.dependence.halves(
        len(outcomes), generator(random_state, "worst group")
    )
    searched = first[:_MAX_SEARCHED]
    held_out = second if outcomes.dependence else np.concatenate([first[_MAX_SEARCHED:], second])
    region, basis = {}, None
    if isinstance(outcomes, QuantileRanks) and not outcomes.tied:
        basis = _polynomials(outcomes.levels)
        values, statistic = basis[outcomes.min_rank[searched]], _smooth_statistic
    elif len(searched):
        values, statistic = _bias_terms(outcomes[searched].events()), _max_standardised_bias
    if len(searched):
        seen = [Conditions(f.bins[kept][searched], f.membership, f.each) for f in features]
        min_rows = max(_MIN_ROWS, min_fraction * len(searched))
        region = _BeamSearch(seen, values, statistic, min_rows).run(max_conditions)
    conditions = tuple(features[f].each[c] for f, c in sorted(region.items()))
    description = " and ".join(map(str, conditions)) or "all rows"
    mask, names = _mask(features, region, len(table)), tuple(c.feature for c in conditions)

    if not len(tested := outcomes[held_out[mask[kept][held_out]]]):
        unknown = np.nan if outcomes.dependence else 1.0
        return WorstGroup(
            description, mask, np.nan, np.nan, unknown, (), names, conditions
        ), held_out
    if tested.dependence:
        whole = outcomes[held_out].events().design_effect()
        tested = replace(tested, dependence=replace(tested.dependence, fallback=whole))
    if basis is None or not isinstance(tested, QuantileRanks):
        test, p = tested.test(random_state, n_calibration), tested.p_value(n_calibration)
    else:
        simulated = tested.simulate(random_state, n_calibration)
        test, p = tested.test_against(simulated), np.nan
        if simulated is not None:  # per row, since dependent rows are simulated as fewer
            sums = np.vstack([tested.counts()[0], simulated]) @ basis
            statistics = np.linalg.norm(sums[:, 1:], axis=1) / sums[:, 0]
            p = p_value(statistics[0], statistics[1:])
    found = test.error, test.expected, p, tuple(tested.faults())
    return WorstGroup(description, mask, *found, names, conditions), held_out


def _bias_terms(events: BinaryEvents) -> Array:
    """Returns each row's terms of the count, and of the events' bias bounds and variances."""
    stated = events.stated
    terms = events.lower_outcomes - stated, events.upper_outcomes - stated, stated * (1 - stated)
    return np.column_stack([np.ones(len(stated)), *terms])


def _max_standardised_bias(sums: Array) -> Array:
    """Returns the largest standardised bias. The 1 keeps rare events from dominating."""
    low, high, variance = np.split(sums[..., 1:], 3, axis=-1)
    return (np.abs(np.clip(0, low, high)) / np.sqrt(variance + 1)).max(axis=-1)


def _polynomials(levels: Array) -> Array:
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


def _mask(features: list[Conditions], region: _Region, rows: int) -> Array:
    mask = np.ones(rows, dtype=bool)
    for feature, condition in region.items():
        mask &= features[feature].mask(condition)
    return mask


@dataclass
class _BeamSearch:
    """A beam search over conjunctions, with each condition refitted given the others."""

    features: list[Conditions]
    values: Array  # (rows, terms); the first term is 1
    statistic: Callable[[Array], Array]  # of the terms' sums over a region
    min_rows: float

    def run(self, max_conditions: int) -> _Region:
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

    def _sums(self, region: _Region) -> Array:
        return self.values[_mask(self.features, region, len(self.values))].sum(axis=0)

    def _refit(self, region: _Region) -> _Region:
        for feature in list(region):
            others = {f: c for f, c in region.items() if f != feature}
            region = self._refine(others, [feature])[0]
        return region

    def _refine(self, region: _Region, features: Any, objective: Any = None) -> list[_Region]:
        """Returns the region with each feature's best condition added to it, best first."""
        rows = np.flatnonzero(_mask(self.features, region, len(self.values)))
        columns = np.ascontiguousarray(self.values[rows].T)
        ranked = []
        for index in features:
            feature = self.features[index]
            bins, width = feature.bins[rows].astype(np.intp), feature.membership.shape[1]
            sums = feature.membership @ np.column_stack(
                [np.bincount(bins, c, width) for c in columns]
            )
            objectives = np.where(
                sums[:, 0] >= self.min_rows, (objective or self._objective)(sums), -np.inf
            )
            if objectives.max() > -np.inf:
                ranked.append((objectives.max(), region | {index: int(objectives.argmax())}))
        return [refined for _, refined in sorted(ranked, key=lambda pair: -pair[0])]
