"""What to do after an audit: the correction for one target, and the next step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from calibthesis._checks import Array
from calibthesis.forecasts import JointSampleForecast
from calibthesis.metrics._evaluation_set import EvaluationSet
from calibthesis.recalibrate._base import Bounds, as_bounds
from calibthesis.reports._correction import MIN_ROWS, Corrector, respected_bounds
from calibthesis.reports._delay import Delay
from calibthesis.reports._findings import Findings
from calibthesis.reports._gain import Gain, estimate_gain
from calibthesis.reports._grouping import MIN_REGION, Grouping


@dataclass(frozen=True)
class Advice:
    found: Findings
    stated_bounds: Bounds
    corrector: Corrector
    grouping: Grouping
    gain: Gain | None

    @classmethod
    def of(cls, found: Findings, by: Sequence[str], bounds: Bounds, delay: int) -> Self:
        """Returns the correction that fits the faults, with its gain out of sample."""
        rows, faults = found.rows, found.diagnosis.faults
        corrector = Corrector(
            found.seed,
            respected_bounds(bounds, rows, rows),
            Delay(delay).widened(rows.time, rows.X),
            drifting="drifting" in faults,
            min_group=MIN_ROWS if by else MIN_REGION,
        )
        grouping = Grouping(by) if by else _faulty_regions(found, corrector)
        gain = estimate_gain(corrector, grouping.assign(rows, rows)[0])
        return cls(found, bounds, corrector, grouping, gain)

    @property
    def action(self) -> str:
        """The next step, which ``templates/sentences.txt`` puts in words."""
        diagnosis = self.found.diagnosis
        if not diagnosis.faults:
            if self.gain and self.gain.effect < 0:
                return "correct for the score"
            if diagnosis.verdict == "undecided":
                return "gather periods"
            return "untested" if np.isnan([*diagnosis.p_values.values()]).any() else "nothing"
        if not self.gain:
            return "gather rows"
        if "drifting" in diagnosis.faults:
            return "correct over time"
        if self.grouping:
            return "correct by group"
        return "gather rows in the group" if diagnosis.faults == ["local"] else "correct"

    @property
    def is_sequential(self) -> bool:
        return self.corrector.is_sequential(self.found.rows)

    def corrector_for(self, new: EvaluationSet) -> Corrector:
        """Returns the corrector, with the bounds and the delay that the new rows too respect."""
        bounds = respected_bounds(self.stated_bounds, self.found.rows, new)
        return replace(
            self.corrector, bounds=bounds, delay=self.corrector.delay.widened(new.time, new.X)
        )

    def correct(self, new: EvaluationSet, levels: Array | None) -> Any:
        corrector = self.corrector_for(new)
        corrected = corrector.apply(*self.grouping.assign(self.found.rows, new), levels)
        if isinstance(corrected, JointSampleForecast):
            return JointSampleForecast(corrected.samples.clip(*as_bounds(corrector.bounds)))
        return corrected


def _faulty_regions(found: Findings, corrector: Corrector) -> Grouping:
    rows, faults, worst = found.rows, found.diagnosis.faults, found.worst
    if worst is None or not faults or len(rows) < MIN_ROWS:
        return Grouping()
    local = "local" in faults and worst.mask.sum() >= MIN_REGION
    grouping = Grouping(regions=[worst] if local else [])
    try:
        return grouping if rows.is_joint else grouping.boosted(corrector, rows)
    except ValueError:  # the rows are too few for such extreme levels
        return grouping
