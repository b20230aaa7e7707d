"""The search for the region of the features where a forecast is worst calibrated."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calibthesis._checks import Array, as_count, as_probability, as_table
from calibthesis._random import Seed, generator
from calibthesis.metrics._binary_events import combined_p_value
from calibthesis.metrics._conditions import Condition, Conditions, conditions_on
from calibthesis.metrics._label_scan import scan_labels
from calibthesis.metrics._null_distribution import CalibrationTest, p_value
from calibthesis.metrics._outcomes import Outcomes, SupportedForecast, reduce_to_outcomes
from calibthesis.metrics._quantile_ranks import QuantileRanks
from calibthesis.metrics._region_search import (
    BeamSearch,
    BoundaryFit,
    Region,
    Statistic,
    has_pit_values,
    polynomials,
    region_mask,
    split_fit,
    terms_of,
)

_MIN_ROWS, _MIN_FRACTION = 10, 0.05
_MAX_SEARCHED = 50_000
_LABELS_WEIGHT = 1 / 3  # in Bonferroni's correction; the search has the rest
_SIGNIFICANCE = 0.05  # from which a region is taken to differ from the other rows


@dataclass(frozen=True)
class WorstGroup:
    """The result of :func:`worst_group`.

    Attributes:
        description: The region in words, such as ``"age > 52 and smoker"``, or ``"all rows"``.
        mask: Whether each row is in the region, shape :math:`(n,)`.
        error: The region's calibration error, on the rows that tested it.
        expected: The mean error of a calibrated forecast on that many rows.
        p_value: For the hypothesis that the forecast is calibrated in every region. It is NaN if
            there are too few clusters or periods of time.
        faults: Which way the forecast errs there, in the words of :func:`diagnose`.
        features: The names of those that the description uses.
        faulty_class: The class that has those faults, as in :class:`Diagnosis`.
    """

    description: str
    mask: Array = field(repr=False)
    error: float
    expected: float
    p_value: float
    faults: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    _conditions: tuple[Condition, ...] | None = field(default=None, repr=False)
    faulty_class: Any = None

    def contains(self, X: Any) -> Array:
        """Returns whether each row of other features is in the region, shape :math:`(n,)`."""
        if self._conditions is None:
            raise ValueError("this group was stored without its conditions; search again")
        return _mask(self._conditions, as_table(X))


def worst_group(
    y: ArrayLike,
    forecast: SupportedForecast,
    X: Any,
    random_state: Seed = 0,
    *,
    min_fraction: float | None = None,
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

    Every label of ten rows or more is also tested against the other rows, on all of them. So are
    whole numbers, and the thresholds of a column with few values, such as a horizon. These tests
    have a third of the error rate, and the search has the rest. Once a region is shown to differ,
    its boundary is fitted again on all rows, and a condition that adds nothing is left out.

    Arguments:
        y: Observations, shape :math:`(n,)`.
        forecast: One distribution per row.
        X: Features, shape :math:`(n, d)`: numbers, text, dates and missing values. Nothing
            derived from ``y`` belongs here.
        random_state: Seeds the split, the ties and the simulation.
        min_fraction: The least share of rows in a region; by default 5%, but for a single label.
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
        >>> found.description, found.p_value < 0.001
        ('smoker', True)
    """
    outcomes, kept = reduce_to_outcomes(
        y, forecast, levels, random_state, time, clusters, n_calibration
    )
    search = GroupSearch(
        outcomes,
        kept,
        as_table(X, len(forecast)),
        random_state,
        n_calibration,
        None if min_fraction is None else as_probability(min_fraction, "min_fraction"),
        as_count(max_conditions, "max_conditions"),
    )
    outcomes.dependence.warn_if_unknown(search.test.p_value)
    return search.described()[0]


class GroupSearch:
    """Finds and tests the worst group. ``outcomes`` are those of the ``kept`` rows of ``table``.

    The columns of ``series`` are tested label by label, but not searched.
    """

    def __init__(
        self,
        outcomes: Outcomes,
        kept: Any,
        table: pd.DataFrame,
        random_state: Seed,
        n_calibration: int | None,
        min_fraction: float | None = None,
        max_conditions: int = 2,
        series: tuple[str, ...] = (),
    ) -> None:
        self.outcomes, self.kept, self.table = outcomes, kept, table.rename(columns=str)
        self.seed, self.n_calibration = random_state, n_calibration
        self.min_fraction, self.max_conditions = min_fraction or _MIN_FRACTION, max_conditions
        self.columns = [column for name, column in self.table.items() if name not in series]
        self.features = [conditions_on(column.name, column) for column in self.columns]
        self._search()
        min_rows = max(_MIN_ROWS, (min_fraction or 0) * len(outcomes))
        self._scan(min_rows)

    def described(self) -> tuple[WorstGroup, float]:
        """Returns the group, and how much it differs from the other rows; 0 if not clearly."""
        conditions, size = self.conditions, self.label_size
        if self.region:
            size = max(size, _contrast(self.outcomes[self.held_out], self.inside[self.held_out]))
            if size and self.test.p_value < _SIGNIFICANCE:
                conditions = self._refined()
        mask = _mask(conditions, self.table)
        rows = self.outcomes[mask[self.kept]]
        faults, label = rows.faults() if len(rows) else ((), None)
        description = " and ".join(map(str, conditions)) or "all rows"
        test, names = self.test, tuple(condition.feature for condition in conditions)
        found = test.error, test.expected, test.p_value, tuple(faults)
        return WorstGroup(description, mask, *found, names, conditions, label), size

    def _search(self) -> None:
        """Chooses a region on one half of the rows, and tests it on the other."""
        outcomes, rng = self.outcomes, generator(self.seed, "worst group")
        first, second = outcomes.dependence.halves(len(outcomes), rng)
        searched, unused = np.split(first, [_MAX_SEARCHED])
        self.held_out = second if outcomes.dependence else np.concatenate([unused, second])
        self.region = {}
        if len(searched):
            search = BeamSearch(*self._problem(self.features, searched))
            self.region = search.run(self.max_conditions)
        self.conditions = _conditions(self.features, self.region)
        self.inside = region_mask(self.features, self.region, len(self.table))[self.kept]
        self.test = self._tested(self.inside, self.held_out)
        if self.n_calibration and self.inside.any():
            # Both halves share the noise of each group's correction, and the search took the worst.
            adjusted = np.minimum(self.test.p_value / self.inside.mean(), 1)
            self.test = replace(self.test, p_value=float(adjusted))

    def _scan(self, min_rows: float) -> None:
        """Tests every label, and takes the one that stands out if it beats the region."""
        self.label_size = 0.0
        labels = scan_labels(
            self.outcomes, self.table.iloc[self.kept], self.n_calibration, min_rows
        )
        if labels is None:
            return
        searched, scanned = (
            self.test.p_value / (1 - _LABELS_WEIGHT),
            labels.p_value / _LABELS_WEIGHT,
        )
        p = labels.p_value if np.isnan(searched) else min(searched, scanned, 1)
        if (p if np.isnan(searched) else scanned) < _SIGNIFICANCE:
            self.label_size = labels.size
            values, statistic = terms_of(self.outcomes, slice(None))
            masks = [_mask((side,), self.table)[self.kept] for side in labels.sides]
            sums = np.array([mask @ values for mask in [*masks, self.inside]])
            fits = split_fit(sums, values.sum(axis=0), statistic)
            k = fits[:2].argmax()
            if not (searched < _SIGNIFICANCE and fits[2] > fits[k]):
                self.region, self.conditions = {}, (labels.sides[k],)
                self.test = self._tested(masks[k], np.arange(len(self.outcomes)))
        self.test = replace(self.test, p_value=p)

    def _refined(self) -> tuple[Condition, ...]:
        """Returns the region's conditions, fitted again on the rows of both halves."""
        features, region = list(self.features), {}
        for f, c in self.region.items():
            features[f] = conditions_on(self.columns[f].name, self.columns[f], fine=True)
            region[f] = features[f].each.index(self.features[f].each[c])
        rows = generator(self.seed, "boundary").permutation(len(self.outcomes))[: 2 * _MAX_SEARCHED]
        effect = self.outcomes[rows].events().design_effect().effect.mean()
        fit = BoundaryFit(*self._problem(features, rows), effect)
        region = fit.improved(region, self.max_conditions)
        mask = region_mask(features, region, len(self.table))[self.kept]
        same_fault = 2 * (mask & self.inside).sum() > min(mask.sum(), self.inside.sum())
        return _conditions(features, region) if same_fault else self.conditions

    def _problem(
        self, features: list[Conditions], rows: Array
    ) -> tuple[list[Conditions], Array, Statistic, float]:
        """Returns the arguments of a search on these rows."""
        seen = [replace(feature, bins=feature.bins[self.kept][rows]) for feature in features]
        return seen, *terms_of(self.outcomes, rows), max(_MIN_ROWS, self.min_fraction * len(rows))

    def _tested(self, inside: Array, rows: Array) -> CalibrationTest:
        """Returns the test of those of the rows that are inside a region."""
        outcomes = self.outcomes
        if not len(tested := outcomes[rows[inside[rows]]]):
            return CalibrationTest(np.nan, np.nan, np.nan if outcomes.dependence else 1.0)
        if tested.dependence:
            whole = outcomes[rows].events().design_effect()
            tested = replace(tested, dependence=replace(tested.dependence, fallback=whole))
        # The region may have had a correction of its own, from its share of the calibration rows.
        fitted = self.n_calibration and max(round(self.n_calibration * inside.mean()), 1)
        if not isinstance(tested, QuantileRanks):
            return tested.test(self.seed, fitted)
        simulated = tested.simulate(self.seed, fitted)
        test = tested.test_against(simulated)
        if not has_pit_values(outcomes):
            return replace(test, p_value=tested.p_value(fitted))
        if simulated is None:
            return test
        sums = np.vstack([tested.counts()[0], simulated]) @ polynomials(tested.levels)
        per_row = np.linalg.norm(sums[:, 1:], axis=1) / sums[:, 0]  # dependent rows count as fewer
        return replace(test, p_value=p_value(per_row[0], per_row[1:]))


def _contrast(outcomes: Outcomes, inside: Array) -> float:
    """Returns the largest difference between a group and the rest, or 0 if not significant."""
    if inside.all() or not inside.any():
        return 0.0
    events = outcomes.events(recalibrated=True)
    design_effect = events.design_effect()
    differences, z_scores = events.contrast(inside, design_effect)
    significant = combined_p_value(z_scores, design_effect) < _SIGNIFICANCE
    return float(np.abs(differences).max()) if significant else 0.0


def _conditions(features: list[Conditions], region: Region) -> tuple[Condition, ...]:
    return tuple(features[f].each[c] for f, c in sorted(region.items()))


def _mask(conditions: tuple[Condition, ...], table: pd.DataFrame) -> Array:
    table, inside = table.rename(columns=str), np.ones(len(table), dtype=bool)
    for condition in conditions:
        if condition.feature not in table:
            raise ValueError(f"X lacks the column {condition.feature!r}")
        inside &= condition.holds(table[condition.feature])
    return inside
