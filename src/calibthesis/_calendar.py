"""Finds the regular series in a table: which columns name them, their step, and their cycles."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd

from calibthesis._checks import Array

YEAR = 365.2425  # in days, as are all lengths of time here
_UNITS = {"year": YEAR, "month": YEAR / 12, "week": 7, "day": 1, "hour": 1 / 24}
_UNITS |= {"minute": 1 / 1440, "second": 1 / 86400}
_PARTS = {"hour": 1, "day_of_week": 7, "day_of_year": 365}
_LEAST_STEPS = 8
_JITTER = 0.15  # in steps, by which a time may be off
_MAX_KEYS, _MAX_CANDIDATES = 3, 10


def as_times(column: Any) -> tuple[Array, bool]:
    """Returns numbers as they are, or dates as days since 1970, and whether they were dates."""
    column = pd.Series(column)
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind not in "iufM":
        raise ValueError(f"the time must be dates or numbers, not {column.dtype}")
    if dated := column.dtype.kind == "M":
        column = (pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")) / pd.Timedelta("1D")
    times = column.to_numpy(float, na_value=np.nan)
    if not np.isfinite(times).all():
        raise ValueError(f"the time is missing in row {np.isfinite(times).argmin()}")
    return times, dated


@dataclass(frozen=True)
class Clock:
    """Evenly spaced times. A month is a twelfth of a year, so its dates are a day or two off."""

    start: float
    step: float
    dated: bool

    @classmethod
    def of(cls, times: Array, dated: bool, series: Array) -> Self | None:
        """Returns the clock that the series keep, or None if they keep none.

        Up to half of a series' steps may lack a row. One row in a hundred may repeat a step, as
        when the clocks go back.
        """
        distinct = np.unique(times)
        if len(distinct) < _LEAST_STEPS:
            return None
        gaps = np.diff(distinct)
        counts = np.round(gaps / np.quantile(gaps, 0.25, method="lower"))
        step = np.ptp(distinct) / counts.sum()
        if dated:
            units = [unit * round(step / unit) for unit in _UNITS.values()]
            step = next((u for u in units if abs(u / step - 1) * counts.sum() < _JITTER), step)
        clock = cls(float(distinct[0]), float(step), dated)
        steps = clock.steps(times)
        if np.mean(np.abs((times - clock.start) / step - steps) < _JITTER) < 0.9:
            return None
        spans = pd.Series(steps).groupby(series).agg(["min", "max"])
        filled = len(pd.DataFrame({"series": series, "step": steps}).drop_duplicates())
        regular = (
            filled >= 0.99 * len(times)
            and filled >= 0.5 * (spans["max"] - spans["min"] + 1).sum()
            and filled >= len(spans) * max(_LEAST_STEPS / 2, steps.max() / 20)
        )
        return clock if regular else None

    def steps(self, times: Array) -> Array:
        return np.round((times - self.start) / self.step).astype(np.int64)

    def cycles(self) -> list[int]:
        """Returns the steps in a day and a week, or in a year if the steps are longer than days."""
        lengths = [1, 7] if self.step <= 1 else [YEAR]
        counts = [round(length / self.step) for length in lengths if self.dated]
        return [count for count in counts if 2 <= count <= 1440]

    def __str__(self) -> str:
        for name, unit in _UNITS.items() if self.dated else ():
            if (count := round(self.step / unit)) and np.isclose(count * unit, self.step):
                return f"one {name}" if count == 1 else f"{count} {name}s"
        return f"{self.step:.4g} days" if self.dated else f"{self.step:.4g}"


def series_codes(table: pd.DataFrame, keys: Sequence[str]) -> Array:
    """Returns the number of each row's series."""
    if not keys:
        return np.zeros(len(table), int)
    return table.groupby([*keys], dropna=False, observed=True).ngroup().to_numpy()


def find_series(table: pd.DataFrame, time: Any) -> list[str] | None:
    """Returns the fewest columns that part the rows into regular series, or None if none do.

    Labels are preferred to whole numbers, and then columns with fewer values.
    """
    times, dated = as_times(time)
    rows_at_once = len(times) / len(np.unique(times))
    ranked = {
        name: (column.dtype.kind in "iuf", column.nunique())
        for name, column in table.items()
        if 1 < column.nunique() <= 20 * rows_at_once
        and column.dtype.kind not in "mM"
        and (column.dtype.kind != "f" or (column % 1 == 0).all())
    }
    candidates = sorted(ranked, key=ranked.__getitem__)[:_MAX_CANDIDATES]
    for size in range(_MAX_KEYS + 1):
        for keys in combinations(candidates, size):
            enough = np.prod([ranked[name][1] for name in keys]) >= 0.99 * rows_at_once
            if enough and Clock.of(times, dated, series_codes(table, keys)):
                return [*keys]
    return None


def calendar_parts(dates: pd.DatetimeIndex) -> list[str]:
    """Returns the parts of a date whose cycles the dates follow through, twice or more.

    Until it has come round twice, a part is just the time by another name. A cycle shorter than
    two steps shows only as noise, as does the weekday of the first of each month.
    """
    days = np.unique(as_times(dates)[0])
    return [
        part
        for part, cycle in _PARTS.items()
        if np.ptp(days) >= 2 * cycle
        and np.median(np.diff(days)) <= 0.51 * cycle
        and getattr(dates, part).nunique() > 1
    ]
