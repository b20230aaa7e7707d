"""Which outcomes were known when a forecast was issued."""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from calibthesis._checks import Array
from calibthesis.metrics._undeclared import time_offsets

_HORIZON = re.compile(r"h|horizon|forecast.?horizon|lead.?(time)?|steps?.?ahead", re.IGNORECASE)


@dataclass(frozen=True)
class Delay:
    """A row's outcome is unknown for the next ``steps`` times, and until ``span`` has passed."""

    steps: int = 0
    span: Any = None  # in the units of the time
    columns: tuple[str, ...] = ()  # those that showed it

    def widened(self, time: Array | None, X: pd.DataFrame) -> Self:
        """Returns this delay, or a longer one if the rows' dates or horizons show it."""
        if offsets := {name: own for name, own in time_offsets(time, X) if own.any()}:
            values = np.concatenate([*offsets.values()])
            span = np.ptp(np.append(values, values[0] - values[0]))
            span = span if self.span is None else max(span, self.span)
            return type(self)(self.steps, span, tuple(offsets))
        for name, column in X.items():
            if time is not None and _HORIZON.fullmatch(str(name)) and column.dtype.kind in "iuf":
                ahead = int(np.ceil(column.fillna(0).max()))
                return type(self)(max(self.steps, ahead), self.span, (str(name),))
        return self

    def schedule(self, time: Any, rows: int) -> tuple[Array, Array]:
        """Returns each row's step in time, and the last step whose outcomes its forecast knew.

        Rows beyond the end of ``time`` follow the others, one at a step.
        """
        times, step = np.unique(time, return_inverse=True)
        last_known = step - 1 - self.steps
        if self.span is not None:
            last_known = np.minimum(last_known, np.searchsorted(times, time - self.span) - 1)
        later = len(times) + np.arange(rows - len(step))
        return np.r_[step, later], np.r_[last_known, later - 1]
