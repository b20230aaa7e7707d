"""The recalibration that an audit advises."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from calibthesis._checks import Array
from calibthesis._random import Seed
from calibthesis.forecasts import (
    ClassForecast,
    JointForecast,
    JointSampleForecast,
    QuantileForecast,
)
from calibthesis.hdr import HDRRecalibrator
from calibthesis.metrics._evaluation_set import EvaluationSet
from calibthesis.recalibrate import ClassRecalibrator, ConformalRecalibrator, OnlineRecalibrator
from calibthesis.recalibrate._base import Bounds
from calibthesis.reports._delay import Delay

LEVELS = (0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975)
MIN_ROWS = 40
_MIN_SERIES = 50  # rows; shorter series learn too little alone
_WINDOWS, _MIN_WINDOW, _MAX_REFITS = 8, 150, 40
_DRAWS = 200


@dataclass(frozen=True)
class Corrector:
    """Corrects new rows by what calibration rows showed, within the ``groups`` of both.

    Without times it is split-conformal prediction, or the recalibrator for classes or for joint
    forecasts. With times, numbers are corrected online. Classes and joint forecasts that are
    ``drifting`` are refitted on a rolling window.
    """

    seed: Seed = 0
    bounds: Bounds = (None, None)
    delay: Delay = field(default_factory=Delay)
    drifting: bool = False
    min_group: int = MIN_ROWS  # a smaller group gets the correction of all rows

    def is_sequential(self, rows: EvaluationSet) -> bool:
        numbers = not (rows.is_joint or rows.is_classes)
        return rows.time is not None and (numbers or self.drifting)

    def apply(self, calibration: EvaluationSet, new: EvaluationSet, levels: Array | None) -> Any:
        """Returns the corrected forecast, by default at the levels that the rows support."""
        if not self.is_sequential(calibration):
            return self.fixed(calibration, new, levels)
        calibration = self.tabulated(calibration, levels)
        new = self.tabulated(new, getattr(calibration.forecast, "levels", None))
        return self.sequential(_concatenated(calibration, new), len(calibration))

    def fixed(self, calibration: EvaluationSet, new: EvaluationSet, levels: Array | None) -> Any:
        """Returns the new rows' forecast, corrected by one fit for each group."""
        if levels is None and not calibration.is_joint:
            calibration, new = self.tabulated(calibration), self.tabulated(new)
        corrected = self._fit(calibration, levels).transform(new.forecast)
        if calibration.groups is None or new.groups is None:
            return corrected
        corrected = self._as_array_forecast(corrected)
        values, levels = _values(corrected), getattr(corrected, "levels", None)
        for group in np.flatnonzero(np.bincount(calibration.groups) >= self.min_group):
            if (members := new.groups == group).any():
                own, theirs = calibration[calibration.groups == group], new[members]
                if levels is not None:  # those that the group is too small for rest on its tails
                    own, theirs = self.tabulated(own, levels), self.tabulated(theirs, levels)
                better = self._fit(own, None).transform(theirs.forecast)
                values[members] = _values(self._as_array_forecast(better, levels))
        return _like(corrected, values)

    def sequential(self, rows: EvaluationSet, start: int = 0) -> Any:
        """Returns the rows from ``start`` on, each corrected by what was known when it was issued.

        Their forecast must be :meth:`tabulated`. Rows beyond the end of ``time`` come last.
        """
        values, wanted = _values(rows.forecast), np.arange(len(rows)) >= start
        step, last_known = self.delay.schedule(rows.time, len(rows))
        order, series, rows = (
            np.argsort(step, kind="stable"),
            _series(rows),
            replace(rows, time=None),
        )
        correct = self._rolling if rows.is_joint or rows.is_classes else self._online
        for code in np.unique(series[wanted]):
            members = order[series[order] == code]
            available = np.searchsorted(step[members], last_known[members], side="right")
            values[members] = correct(rows[members], available, wanted[members])
        return _like(rows.forecast, values)[start:]

    def tabulated(self, rows: EvaluationSet, levels: Array | None = None) -> EvaluationSet:
        """Returns the rows with their forecast as quantiles, probabilities or joint draws."""
        return replace(rows, forecast=self._as_array_forecast(rows.forecast, levels))

    def _online(self, rows: EvaluationSet, available: Array, wanted: Array) -> Array:
        """Row t may learn from the first ``available[t]`` rows; the longest wait sets the delay."""
        delay = int(np.max(np.arange(len(rows)) - available))
        return OnlineRecalibrator(delay, bounds=self.bounds).replay(rows.y, rows.forecast).quantiles

    def _rolling(self, rows: EvaluationSet, available: Array, wanted: Array) -> Array:
        """Each block of rows is corrected by the latest outcomes that its first row could know."""
        observed = np.flatnonzero(~pd.isna(rows.y).reshape(len(rows), -1).any(axis=1))
        window = max(_MIN_WINDOW, int((~wanted).sum() or len(rows)) // _WINDOWS)
        values, places = _values(rows.forecast), np.flatnonzero(wanted)
        for block in np.array_split(places, min(_MAX_REFITS, -(-4 * len(places) // window))):
            recent = observed[observed < available[block[0]]][-window:]
            if len(recent) >= MIN_ROWS:
                fitted = self._fit(rows[recent], None, rolling=True)
                values[block] = _values(fitted.transform(rows.forecast[block]))
        return values

    def _fit(self, rows: EvaluationSet, levels: Array | None, rolling: bool = False) -> Any:
        recalibrator: Any
        if rows.is_classes:  # to choose among the maps at every refit would be slow and noisy
            method = "logistic" if rolling else "auto"
            recalibrator = ClassRecalibrator(method, random_state=self.seed)
        elif rows.is_joint:
            recalibrator = HDRRecalibrator(random_state=self.seed)
        else:
            recalibrator = ConformalRecalibrator(levels=levels, bounds=self.bounds)
        return recalibrator.fit(rows.y, rows.forecast)

    def _as_array_forecast(self, forecast: Any, levels: Any = None) -> Any:
        if isinstance(forecast, ClassForecast | JointSampleForecast):
            return forecast
        if isinstance(forecast, JointForecast):
            return JointSampleForecast(forecast.sample(_DRAWS, self.seed))
        levels = getattr(forecast, "levels", LEVELS) if levels is None else levels
        return QuantileForecast(forecast.quantile(levels), levels)


def respected_bounds(stated: Bounds, old: EvaluationSet, new: EvaluationSet) -> Bounds:
    """Returns the stated bounds, or else 0, and 1 or 100, if no observation lies beyond them.

    Summer's temperatures set no bound on winter's. So a bound that no observation touches is
    dropped if the new forecasts cross it and the old ones did not.
    """
    if old.is_classes:
        return stated
    y = np.concatenate([old.y.ravel(), new.y.ravel()])

    def holds(bound: float, beyond: np.ufunc) -> bool:
        before, now = (beyond(_centres(rows.forecast), bound).any() for rows in (old, new))
        return not beyond(y, bound).any() and (before or not now or (y == bound).any())

    low, high = stated
    if holds(0, np.less):
        ceilings = [c for c in (1, 100) if np.nanmax(y) >= 0.95 * c and holds(c, np.greater)]
        low, high = low or 0, next(iter(ceilings), None) if high is None else high
    return low, high


def _centres(forecast: Any) -> Array:
    return forecast.sample(1, 0) if isinstance(forecast, JointForecast) else forecast.quantile(0.5)


def _series(rows: EvaluationSet) -> Array:
    """Returns a code for the rows that learn together: a group, a long series, or all."""
    if rows.groups is not None:
        large = np.bincount(rows.groups) >= MIN_ROWS
        return np.where(large[rows.groups], rows.groups, -1)
    if rows.clusters is not None and not (rows.is_joint or rows.is_classes):
        codes = pd.factorize(rows.clusters)[0]
        if np.median(np.bincount(codes)) >= _MIN_SERIES:
            return codes
    return np.zeros(len(rows), dtype=int)


def _concatenated(old: EvaluationSet, new: EvaluationSet) -> EvaluationSet:
    """Returns both sets as one. New rows without times teach nothing."""

    def joined(first: Any, second: Any) -> Any:
        return None if first is None or second is None else np.concatenate([first, second])

    if new.time is None:
        new = replace(
            new, y=np.full(new.y.shape, np.nan, dtype=object if new.is_classes else float)
        )
    return EvaluationSet(
        old.name,
        joined(old.y, new.y),
        _like(old.forecast, joined(_values(old.forecast), _values(new.forecast))),
        pd.DataFrame(index=range(len(old) + len(new))),
        old.time if new.time is None else joined(old.time, new.time),
        joined(old.clusters, new.clusters),
        joined(old.groups, new.groups),
    )


def _values(forecast: Any) -> Array:
    name = next(n for n in ("probabilities", "quantiles", "samples") if hasattr(forecast, n))
    return np.array(getattr(forecast, name))


def _like(forecast: Any, values: Array) -> Any:
    if isinstance(forecast, ClassForecast):
        return ClassForecast(values, forecast.classes)
    if isinstance(forecast, QuantileForecast):
        return QuantileForecast(values, forecast.levels)
    return JointSampleForecast(values)
