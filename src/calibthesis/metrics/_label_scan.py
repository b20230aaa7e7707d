"""Tests of every label against the other rows.

The labels are fixed before any outcome is seen, so all rows test them, and none is spent on a
search. A contrast also cancels the shocks that all labels share at one time.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from calibthesis._checks import Array
from calibthesis.metrics._binary_events import (
    BinaryEvents,
    calibration_effect,
    count_z_scores,
    simes,
    two_sided,
)
from calibthesis.metrics._conditions import Condition
from calibthesis.metrics._dependence import (
    MIN_DOF,
    Dependence,
    DesignEffect,
    autocorrelation_time,
    periods,
    slow_cosines,
)
from calibthesis.metrics._outcomes import Outcomes
from calibthesis.metrics._quantile_ranks import QuantileRanks

_MAX_ORDERED = 20  # values of a number or date, up to which every threshold is tested too
_MIN_PERIODS = 4  # a label that is confined in time is for the test of drift
_MAX_SERIES = 8  # that show the autocorrelation time
_PRIOR_DOF = 5  # the weight of all labels' design effect in each one's own
_MIN_SPREAD = 0.2  # the standard deviation of belonging to a group of 4% of the rows


class LabelTest(NamedTuple):
    p_value: float  # adjusted for all the labels and events
    sides: tuple[Condition, Condition]  # the label that stands out most, and its opposite
    size: float  # their difference, as in BinaryEvents.contrast


def scan_labels(
    outcomes: Outcomes, table: pd.DataFrame, n_calibration: int | None, min_rows: float
) -> LabelTest | None:
    """Returns Simes's test of all the columns' labels, or None if none can be tested.

    Whole numbers count as labels, and so do the values of a column that has few.
    """
    columns = [_Groups.of(str(name), column, min_rows) for name, column in table.items()]
    testable = [groups.spread_over(outcomes.dependence) for groups in columns if groups]
    if not any(testable):
        return None
    events, tests = _events(outcomes), []
    for groups in filter(None, testable):
        differences, z_scores = groups.contrasts(events)
        design_effect = groups.design_effect(events)
        if design_effect.known:
            effect = design_effect.effect * calibration_effect(len(outcomes), n_calibration)
            z_scores /= np.sqrt(effect)
            if groups.are_clusters(outcomes.dependence):
                z_scores /= _spread_of_others(z_scores)
            k = np.abs(z_scores).max(axis=1).argmax()
            spread = max(np.sqrt(groups.shares[k] * (1 - groups.shares[k])), _MIN_SPREAD)
            p = simes(two_sided(z_scores, design_effect.dof).ravel())
            tests.append(LabelTest(p, groups.sides[k], np.abs(differences[k]).max() * spread))
    if not tests:
        return None
    best = min(tests, key=lambda test: (test.p_value, -test.size))
    return best._replace(p_value=simes([test.p_value for test in tests]))


def _events(outcomes: Outcomes) -> BinaryEvents:
    """Returns the events to compare. Ranks give a score of location and one of dispersion.

    Each score is the mean of its kind of event, on the scale of a binary event with the same
    skewness. Ties could hide a fault in those means, so then the single events are kept too.
    """
    events = outcomes.events(recalibrated=True)
    if not isinstance(outcomes, QuantileRanks):
        return events
    kinds = np.unique(events.kinds)
    weights = np.equal.outer(events.kinds, kinds) / np.bincount(events.kinds)[kinds]
    observed = events.lower_outcomes, events.upper_outcomes, events.outcomes
    scores = np.array([(values - events.stated) @ weights for values in observed])
    std = scores.std(axis=1).max(axis=0).clip(1e-6)
    skew = np.mean((scores[-1] - scores[-1].mean(axis=0)) ** 3, axis=0) / std**3
    p = (1 - skew / np.hypot(skew, 2)) / 2
    arrays = [
        np.broadcast_to(p, scores[0].shape),
        *(p + scores * np.sqrt(p * (1 - p)) / std),
        kinds,
    ]
    if outcomes.tied:
        singles = events.stated, *observed, events.kinds
        arrays = [np.hstack(pair) for pair in zip(arrays, singles, strict=True)]
    stated, lower, upper, fractional, kinds = arrays
    return BinaryEvents(stated, lower, upper, fractional, kinds, events.dependence)


@dataclass(frozen=True)
class _Groups:
    """C groups of a column's L labels, each with at most half of the rows."""

    codes: Array  # (n,)
    membership: sparse.csr_array  # (C, L)
    sides: list[tuple[Condition, Condition]]

    @classmethod
    def of(cls, name: str, column: pd.Series, min_rows: float) -> Self | None:
        ordered = column.dtype.kind in "iufmM"
        head = column.head(200)  # enough to pass over measurements, without sorting them
        if head.dtype.kind == "f" and head.nunique() > _MAX_ORDERED and (head % 1 > 0).any():
            return None
        codes, uniques = pd.factorize(column, sort=ordered)
        if (count := len(uniques)) < 2 or (column.dtype.kind in "mM" and count > _MAX_ORDERED):
            return None
        labels, codes = uniques.tolist(), np.where(codes < 0, count, codes)
        sizes = np.bincount(codes, minlength=count + 1)
        single = np.flatnonzero(sizes[:count] >= min_rows)
        parts = [sparse.eye_array(count + 1, format="csr")[single]]
        sides = [_label_and_others(name, labels, k, ordered) for k in single.tolist()]
        if ordered and count <= _MAX_ORDERED:
            for k in range(1, count - 2):
                low, high = (
                    Condition(name, "in", e) for e in [(None, labels[k]), (labels[k], None)]
                )
                below = np.arange(count) <= k
                parts.append(sparse.csr_array(np.pad([below, ~below], ((0, 0), (0, 1))) * 1.0))
                sides += [(low, high), (high, low)]
        groups = cls(codes, sparse.vstack(parts, format="csr"), sides)
        rows = groups.membership @ sizes
        return groups[(rows >= min_rows) & (rows <= len(codes) / 2)]

    def __len__(self) -> int:
        return len(self.sides)

    def __getitem__(self, mask: Array) -> Self:
        kept = np.flatnonzero(mask)
        return replace(self, membership=self.membership[kept], sides=[self.sides[k] for k in kept])

    @property
    def shares(self) -> Array:
        return self.sums(np.ones(len(self.codes))) / len(self.codes)

    def sums(self, values: Array) -> Array:
        """Returns each group's sums of values of shape (n,) or (n, E)."""
        return self.membership @ self._label_sums(values)

    def are_clusters(self, dependence: Dependence) -> bool:
        """Returns whether the labels are the series of a panel, whose times can then test them."""
        if dependence.time is None or dependence.clusters is None:
            return False
        return np.array_equal(pd.factorize(self.codes)[0], pd.factorize(dependence.clusters)[0])

    def spread_over(self, dependence: Dependence) -> Self:
        """Returns the groups that span enough periods and clusters to show their own noise."""
        enough = np.ones(len(self), dtype=bool)
        if dependence.time is not None:
            enough &= self._effective_counts(periods(dependence.time)) >= _MIN_PERIODS
        if dependence.clusters is not None and not self.are_clusters(dependence):
            enough &= self._effective_counts(dependence.clusters) >= MIN_DOF + 1
        return self[enough]

    def contrasts(self, events: BinaryEvents) -> tuple[Array, Array]:
        """Returns each group's bias less that of the rest, and its z-score for independent rows."""
        share, rows = self.shares[:, None], len(self.codes)
        variances = events.stated * (1 - events.stated)
        low, high = (o - events.stated for o in (events.lower_outcomes, events.upper_outcomes))
        inside_low, inside_high, variance = map(self.sums, (low, high, variances))
        excess = np.clip(
            0,
            (1 - share) * inside_low - share * (high.sum(axis=0) - inside_high),
            (1 - share) * inside_high - share * (low.sum(axis=0) - inside_low),
        )
        p = self.sums(variances * events.stated) / variance.clip(1e-12)
        variance = (1 - 2 * share) * variance + share**2 * variances.sum(axis=0)
        return excess / (rows * share * (1 - share)), count_z_scores(excess, variance, p * variance)

    def design_effect(self, events: BinaryEvents) -> DesignEffect:
        """Returns the design effect of each contrast, shape (C, E).

        The labels pool their estimates, as in a moderated t test, which gives short series enough
        degrees of freedom. A label that is more dependent than the others gets a larger one.
        """
        dependence, share = events.dependence, self.shares[:, None]
        effect, dof = np.ones((len(self), len(events.kinds))), np.inf
        if not dependence:
            return DesignEffect(effect, dof)
        residuals = events.outcomes - events.stated
        sizes = self._label_sums(np.ones((len(residuals), 1))).clip(1)
        residuals = residuals - (self._label_sums(residuals) / sizes)[self.codes]
        squares = np.square(residuals)
        ordinary = (1 - 2 * share) * self.sums(squares) + share**2 * squares.sum(axis=0) + 1e-12
        estimates: list[tuple[Array, float]] = []
        if dependence.time is not None:
            estimates.append(self._long_run_variances(residuals, dependence.time, events.kinds))
        if dependence.clusters is not None and not self.are_clusters(dependence):
            estimates.append(self._cluster_robust_variances(residuals, dependence.clusters))
        same_kind = np.equal.outer(events.kinds, events.kinds).astype(float)
        free = max(min(len(self), int(np.count_nonzero(np.bincount(self.codes))) - 1), 1)
        for robust, own_dof in estimates:
            pooled = robust.sum(axis=0) / ordinary.sum(axis=0)
            own = (robust @ same_kind) / (ordinary @ same_kind)
            moderated = (own_dof * own + _PRIOR_DOF * pooled) / (own_dof + _PRIOR_DOF)
            effect += np.maximum(moderated, pooled).clip(1) - 1
            dof = min(dof, free * own_dof)
        return DesignEffect(effect, dof)

    def _long_run_variances(self, residuals: Array, time: Array, kinds: Array) -> tuple[Array, int]:
        steps, share = np.unique(time, return_inverse=True)[1], self.shares[:, None]
        spread = residuals.std(axis=0)
        widest = [np.argmax(spread * (kinds == kind)) for kind in np.unique(kinds)]
        weights = self.membership[:_MAX_SERIES].toarray() - share[:_MAX_SERIES]
        series = [
            np.bincount(steps, w[self.codes] * residuals[:, e]) for e in widest for w in weights
        ]
        same_kind = np.kron(np.eye(len(widest)), np.ones((len(weights), len(weights))))
        cosines = slow_cosines(
            np.bincount(steps), autocorrelation_time(np.transpose(series), same_kind)
        )
        total = np.zeros((len(self), len(kinds)))
        for cosine in cosines:
            weighted = residuals * cosine[steps, None]
            projections = self.sums(weighted) - share * weighted.sum(axis=0)
            total += np.square(projections) / np.square(cosine[steps]).mean()
        # A series that leaves room for few cosines also hides a part of its memory from them.
        count = max(len(cosines), 1)
        return total / count * (1 + 2 / count**2), len(cosines)

    def _cluster_robust_variances(self, residuals: Array, clusters: Array) -> tuple[Array, float]:
        share, counts, columns = self.shares, self._effective_counts(clusters), []
        for column in residuals.T:
            cells, totals = self._cells(column, clusters), np.bincount(clusters, column)
            squares = cells.power(2).sum(axis=1) - 2 * share * (cells @ totals)
            columns.append((squares + share**2 * (totals @ totals)) * counts / (counts - 1))
        return np.transpose(columns), counts.mean() - 1

    def _effective_counts(self, units: Array) -> Array:
        """Returns Kish's effective number of the units that each group's rows lie in."""
        cells = self._cells(np.ones(len(units)), units)
        return cells.sum(axis=1) ** 2 / cells.power(2).sum(axis=1)

    def _cells(self, values: Array, units: Array) -> sparse.csr_array:
        """Returns the sum of the values in each group and unit."""
        shape = self.membership.shape[1], units.max() + 1
        return self.membership @ sparse.csr_array((values, (self.codes, units)), shape)

    def _label_sums(self, values: Array) -> Array:
        rows = len(self.codes)
        shape = self.membership.shape[1], rows
        return sparse.csc_array((np.ones(rows), self.codes, np.arange(rows + 1)), shape) @ values


def _label_and_others(
    name: str, labels: list[object], k: int, ordered: bool
) -> tuple[Condition, Condition]:
    others = Condition(name, "≠", labels[k])
    if len(labels) == 2:
        others = Condition(name, "=", labels[1 - k])
    elif ordered and k in (0, len(labels) - 1):
        others = Condition(name, "in", (None, labels[-2]) if k else (labels[0], None))
    return Condition(name, "=", labels[k]), others


def _spread_of_others(z_scores: Array) -> Array:
    """Returns how widely the other labels' z-scores spread, in any event, shape (C, 1).

    Clusters may all differ for good, so one stands out only if it does so beside the others.
    """
    squares = np.square(z_scores)
    others = (squares.sum(axis=0) - squares) / max(len(squares) - 1, 1)
    return np.sqrt(others.max(axis=1, keepdims=True).clip(1))
