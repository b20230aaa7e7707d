"""Candidate conditions on one feature, such as "age > 52", for the worst-group search."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

import numpy as np
import pandas as pd

from calibthesis._checks import Array

_BINS, _FINE_BINS = 20, 100


@dataclass(frozen=True)
class Condition:
    """That a feature is in the range (low, high], equals a label or does not, or is missing."""

    feature: str
    relation: Literal["in", "=", "≠", "missing"]
    value: Any = None  # a label, or the range's ends, with None for one that is open

    @property
    def ends(self) -> int:
        """How many values it takes to state the condition."""
        return sum(end is not None for end in self.value) if self.relation == "in" else 1

    def holds(self, column: pd.Series) -> Array:
        if self.relation == "missing":
            return column.isna().to_numpy()
        if self.relation == "in":
            low, high = self.value
            inside = (low is None or column > low) & (high is None or column <= high)
        else:
            inside = column.isin([self.value]) == (self.relation == "=")
        return (inside & column.notna()).to_numpy(dtype=bool, na_value=False)

    def __str__(self) -> str:
        if self.relation == "missing":
            return f"{self.feature} is missing"
        if isinstance(self.value, bool | np.bool_) and self.relation == "=":
            return self.feature if self.value else f"not {self.feature}"
        if self.relation != "in":
            return f"{self.feature} {self.relation} {self.value}"
        low, high = (str(end).removesuffix(".0").removesuffix(" 00:00:00") for end in self.value)
        if self.value[0] is None:
            return f"{self.feature} ≤ {high}"
        return (
            f"{self.feature} > {low}"
            if self.value[1] is None
            else f"{low} < {self.feature} ≤ {high}"
        )


@dataclass(frozen=True)
class Conditions:
    """A feature cut into B bins, and C conditions that each select some of the bins."""

    bins: Array  # (n,), each row's bin
    membership: Array  # (C, B)
    each: list[Condition]

    def mask(self, condition: int) -> Array:
        return self.membership[condition][self.bins]


def conditions_on(name: str, column: pd.Series, fine: bool = False) -> Conditions:
    """Returns conditions on ranges of a number or date, or else on the commonest labels.

    Ranges end at every twentieth of the rows and, if ``fine``, at every hundredth too.
    """
    missing = column.isna().to_numpy()
    present = column[~missing]
    if column.dtype.kind in "iufmM" and present.nunique() > 2:
        present_bins, membership, each = _range_conditions(name, present, fine)
    else:
        present_bins, membership, each = _category_conditions(name, present)
    bins = np.full(len(column), membership.shape[1], dtype=np.int8)
    bins[~missing] = present_bins
    membership = np.pad(membership, ((0, 1), (0, 1)))
    membership[-1, -1] = True
    return Conditions(bins, membership, [*each, Condition(name, "missing")])


def _range_conditions(
    name: str, present: pd.Series, fine: bool
) -> tuple[Array, Array, list[Condition]]:
    cuts = sorted(
        {*_cut_points(present, _BINS), *(_cut_points(present, _FINE_BINS) if fine else ())}
    )
    spans = list(combinations(range(len(cuts) + 2), 2))
    spans.remove((0, len(cuts) + 1))
    edges = [None, *cuts, None]
    each = [Condition(name, "in", (edges[start], edges[stop])) for start, stop in spans]
    index, ends = np.arange(len(cuts) + 1), np.array(spans)
    membership = (ends[:, :1] <= index) & (index < ends[:, 1:])
    return pd.Index(cuts).searchsorted(present), membership, each


def _cut_points(present: pd.Series, bins: int) -> list[Any]:
    """Returns cut points near equally spaced quantiles, each rounded to few digits."""
    shares = np.arange(1, bins) / bins
    levels = np.add.outer(shares, [-0.2 / bins, 0, 0.2 / bins]).ravel()
    quantiles = present.quantile(levels, interpolation="lower").tolist()
    low, middle, high = quantiles[0::3], quantiles[1::3], quantiles[2::3]
    if present.dtype.kind in "mM":
        return middle
    roundings = ((float(f"{value:.{digits}g}") for digits in range(1, 17)) for value in middle)
    return [
        next((cut for cut in candidates if a <= cut <= b), value)
        for candidates, a, b, value in zip(roundings, low, high, middle, strict=True)
    ]


def _category_conditions(name: str, present: pd.Series) -> tuple[Array, Array, list[Condition]]:
    codes, labels = pd.factorize(present)
    common = np.argsort(-np.bincount(codes), kind="stable")[:_BINS]
    bin_of = np.full(len(labels), len(common))
    bin_of[common] = np.arange(len(common))
    membership = np.eye(len(common), len(common) + 1, dtype=bool)
    each = [Condition(name, "=", labels[i]) for i in common]
    if len(labels) > 2:
        membership = np.vstack([membership, ~membership])
        each += [Condition(name, "≠", labels[i]) for i in common]
    return bin_of[codes], membership, each
