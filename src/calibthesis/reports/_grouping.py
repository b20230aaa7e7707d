"""The groups of rows that get a correction of their own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from calibthesis import metrics
from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis.metrics._evaluation_set import EvaluationSet
from calibthesis.reports._correction import Corrector

MIN_REGION = 20  # rows, which a 90% interval needs
_ROWS_IN_A_RANGE, _MAX_RANGES = 120, 10
_MAX_REGIONS, _MAX_ROWS = 6, 20_000
_SIGNIFICANCE = 0.05  # for a further region


@dataclass(frozen=True)
class Grouping:
    """The labels or ranges of the columns ``by``, or else the faulty regions that were found.

    A row that lies in several regions belongs to the last, which was found given the others.
    """

    by: Sequence[str] = ()
    regions: Sequence[metrics.WorstGroup] = ()

    def __bool__(self) -> bool:
        return bool(self.by or self.regions)

    def assign(self, old: EvaluationSet, new: EvaluationSet) -> tuple[EvaluationSet, EvaluationSet]:
        """Returns both sets with ``groups``, in the same codes."""
        if not self:
            return old, new
        needed = [*self.by, *(name for region in self.regions for name in region.features)]
        if missing := [name for name in needed if name not in new.X]:
            raise ValueError(
                f"the correction depends on the column {missing[0]!r}, which the new rows lack"
            )
        if self.by:
            codes = _labels_or_ranges(old.X[[*self.by]], new.X[[*self.by]])
        else:
            codes = self._region_of(old.X), self._region_of(new.X)
        return replace(old, groups=codes[0]), replace(new, groups=codes[1])

    def boosted(self, corrector: Corrector, rows: EvaluationSet) -> Self:
        """Returns these regions, and any more that are still faulty once they are corrected."""
        sample = generator(corrector.seed, "regions").permutation(len(rows))[:_MAX_ROWS]
        rows, found = rows[np.sort(sample)], self
        while len(found.regions) < _MAX_REGIONS:
            corrected = corrector.fixed(*found.assign(rows, rows), None)
            worst = metrics.worst_group(
                rows.y, corrected, rows.features, corrector.seed, **rows.dependence
            )
            wider = replace(found, regions=[*found.regions, worst])
            inside, outside = worst.mask.sum(), (wider._region_of(rows.X) == 0).sum()
            known = worst.description in [region.description for region in found.regions]
            if known or not worst.p_value < _SIGNIFICANCE or min(inside, outside) < MIN_REGION:
                break
            found = wider
        return found

    def _region_of(self, X: pd.DataFrame) -> Array:
        codes = np.zeros(len(X), dtype=int)
        for code, region in enumerate(self.regions, 1):
            codes[region.contains(X)] = code
        return codes


def _labels_or_ranges(old: pd.DataFrame, new: pd.DataFrame) -> tuple[Array, Array]:
    """Returns codes for the rows of both. A column of many numbers or dates is cut into ranges."""
    both, rows = pd.concat([old, new], ignore_index=True), len(old)
    count = int(np.clip((rows / _ROWS_IN_A_RANGE) ** (1 / both.shape[1]), 2, _MAX_RANGES))
    for name, column in old.items():
        if column.dtype.kind in "iufM" and column.nunique() > count:
            cuts = column.quantile(np.arange(1, count) / count, interpolation="lower")
            both[name] = np.where(both[name].isna(), -1, np.searchsorted(cuts, both[name]))
    codes = both.groupby(list(both), dropna=False, observed=True).ngroup().to_numpy()
    return codes[:rows], codes[rows:]
