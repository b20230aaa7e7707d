"""What an audit measures of one target, or of several together."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from calibthesis import metrics
from calibthesis._checks import LEVEL_TOLERANCE, Array
from calibthesis._random import Seed, generator
from calibthesis.forecasts import QuantileForecast, SampleForecast
from calibthesis.forecasts._quantile import as_given
from calibthesis.metrics._dependence import Dependence, periods
from calibthesis.metrics._diagnose import diagnose_screened
from calibthesis.metrics._evaluation_set import EvaluationSet
from calibthesis.metrics._quantile_ranks import Faults
from calibthesis.metrics._scores import paired

_COVERAGES = (0.5, 0.8, 0.9, 0.95)
MAX_JOINT_ROWS = 5_000  # a joint forecast's scores cost many draws for each row


@dataclass(frozen=True)
class Interval:
    stated: float
    coverage: float
    width: float | None = None  # a joint forecast's region has none
    rests_on: str | None = None  # "tails" or "interpolation", unless both its ends were supplied


@dataclass(frozen=True)
class Event:
    """Something that happens in a row or not, such as the 90% interval holding its observation."""

    stated: Array
    happened: Array
    label: Any = None  # the class that it is about; None for the top label, or for an interval

    def rates(self, rows: Any) -> tuple[float, float]:
        """Returns the mean stated probability and the observed frequency in some rows."""
        return float(self.stated[rows].mean()), float(self.happened[rows].mean())


@dataclass
class Findings:
    rows: EvaluationSet
    seed: Seed
    diagnosis: metrics.Diagnosis
    measures: dict[str, float]  # named as by metrics.evaluate
    event: Event  # whose rate is shown by period
    intervals: list[Interval] = field(default_factory=list)
    classes: pd.DataFrame | None = None
    elsewhere: Faults = field(default_factory=lambda: Faults([]))  # outside a faulty group
    file_rows: Array | None = None  # each row's number in its file, if it came from one

    @property
    def worst(self) -> metrics.WorstGroup | None:
        return self.diagnosis.worst_group

    @property
    def group_event(self) -> Event:
        """The event whose rate is shown inside the worst group and outside it."""
        if self.rows.is_classes and self.worst:
            return _class_event(self.rows, self.worst.faulty_class)
        return self.event

    @property
    def impossible_rows(self) -> list[int]:
        """The rows whose class had probability 0: their numbers in the file, or else positions."""
        positions = [*self.diagnosis.impossible_rows]
        return positions if self.file_rows is None else self.file_rows[positions].tolist()

    @property
    def dependence(self) -> Dependence:
        return Dependence.of(len(self.rows), self.rows.time, self.rows.clusters)

    @property
    def periods(self) -> list[tuple[float, float]]:
        """The stated and the observed rate of the event, in each of some successive periods."""
        if self.rows.time is None:
            return []
        blocks = periods(self.rows.time)
        return [self.event.rates(blocks == block) for block in np.unique(blocks)]

    @property
    def scored_rows(self) -> int:
        return min(len(self.rows), MAX_JOINT_ROWS) if self.rows.is_joint else len(self.rows)

    @property
    def crossed_rows(self) -> int:
        return getattr(self.rows.forecast, "n_crossed", 0)

    @property
    def extrapolated(self) -> list[str]:
        """The measures that rest on tails beyond the supplied quantiles."""
        return ["crps"] if isinstance(self.rows.forecast, QuantileForecast) else []

    @property
    def unpaired_levels(self) -> list[float]:
        """The levels p, other than the median, that were supplied without 1 − p."""
        if not isinstance(forecast := self.rows.forecast, QuantileForecast):
            return []
        alone = np.delete(forecast.levels, paired(forecast.levels).ravel())
        return alone[alone != 0.5].tolist()

    @property
    def tied_share(self) -> float:
        """The share of observations that equal one of their quantiles."""
        if not isinstance(forecast := self.rows.forecast, QuantileForecast):
            return 0.0
        return float((self.rows.y == forecast.quantiles.T).any(axis=0).mean())

    @property
    def true_coverage(self) -> float:
        """What a true forecast's 90% interval holds, which is less if it has few draws."""
        if not isinstance(forecast := self.rows.forecast, SampleForecast):
            return 0.9
        draws = forecast.samples.shape[1]
        lower, upper = SampleForecast([np.arange(draws)]).interval(0.9)
        return (upper - lower).item() / (draws + 1)

    def coverage_by_width(self) -> pd.DataFrame:
        """Returns the interval's coverage in three bins of its width, if that varies."""
        if self.rows.is_joint or self.rows.is_classes:
            return pd.DataFrame()
        width = metrics.sharpness(self.rows.forecast, self.event.stated[0], average=False)
        if np.ptp(width) <= 0.01 * width.max():
            return pd.DataFrame()
        thirds = np.searchsorted(np.quantile(width, [1 / 3, 2 / 3]), width)
        table = pd.DataFrame({"width": width, "held": self.event.happened}).groupby(thirds)
        ends = {"narrowest": ("width", "min"), "widest": ("width", "max")}
        return table.agg(**ends, rows=("held", "size"), coverage=("held", "mean"))

    def to_dict(self) -> dict[str, Any]:
        names = "verdict", "faults", "p_value", "p_values", "effective_rows"
        result: dict[str, Any] = {name: getattr(self.diagnosis, name) for name in names}
        result |= self.measures | {"worst_group": self.worst and self.worst.description}
        if worst := self.worst:
            for name in ("error", "p_value", "expected", "faults"):
                result[f"worst_group_{name}"] = getattr(worst, name)
            result["worst_group_rows"] = int(worst.mask.sum())
            if not self.rows.is_classes:
                result["worst_group_coverage"] = self.event.rates(worst.mask)[1]
        if self.classes is not None:
            result["classes"] = self.classes.reset_index().to_dict("records")
            result["faulty_class"] = self.diagnosis.faulty_class
            result["impossible_rows"] = self.impossible_rows
        return result | {
            "periods": [{"stated": stated, "observed": seen} for stated, seen in self.periods],
            "intervals": [asdict(interval) for interval in self.intervals],
            "extrapolated": self.extrapolated,
            "crossed_rows": self.crossed_rows,
        }


def examine(
    rows: EvaluationSet, seed: Seed, significance: float = 0.05, n_calibration: int | None = None
) -> Findings:
    """Returns the diagnosis of a forecast, with its scores and its coverage."""
    options = rows.dependence | {"n_calibration": n_calibration}
    diagnosis = diagnose_screened(rows, seed, significance, n_calibration)
    if rows.is_classes:
        measured = _of_classes(rows, seed, options, diagnosis.faulty_class)
    else:
        measured = (_of_regions if rows.is_joint else _of_numbers)(rows, seed, options)
    found = Findings(rows, seed, diagnosis, **measured)
    if "local" in diagnosis.faults and found.worst:
        rest = replace(rows, non_features=tuple(rows.X))[~found.worst.mask]
        others = diagnose_screened(rest, seed)
        names = [f for f in others.faults if f not in ("crossed", "drifting", "impossible")]
        found.elsewhere = Faults(names, others.faulty_class)
    return found


def _of_numbers(rows: EvaluationSet, seed: Seed, options: dict[str, Any]) -> dict[str, Any]:
    y, forecast = rows.y, rows.forecast
    measures = metrics.evaluate(y, as_given(forecast), random_state=seed, **options).to_dict()
    if isinstance(forecast, QuantileForecast):
        measures["weighted_interval_score"] = 2 * measures["check_score"]
    intervals = [
        Interval(c, metrics.coverage(y, forecast, c), metrics.sharpness(forecast, c), rests_on)
        for c, rests_on in _coverages(forecast).items()
    ]
    supplied = [interval.stated for interval in intervals if not interval.rests_on]
    stated = min(supplied, key=lambda c: abs(c - 0.9), default=0.9)
    event = Event(np.full(len(y), stated), metrics.coverage(y, forecast, stated, average=False))
    return {"measures": measures, "event": event, "intervals": intervals}


def _of_regions(rows: EvaluationSet, seed: Seed, options: dict[str, Any]) -> dict[str, Any]:
    scored = rows[np.sort(generator(seed, "scored").permutation(len(rows))[:MAX_JOINT_ROWS])]
    options = options | scored.dependence
    measures = metrics.evaluate(scored.y, scored.forecast, random_state=seed, **options).to_dict()
    hpd = metrics.pit(rows.y, rows.forecast, seed)
    regions = [Interval(c, float(np.mean(hpd <= c))) for c in _COVERAGES]
    event = Event(np.full(len(rows), 0.9), hpd <= 0.9)
    return {"measures": measures, "event": event, "intervals": regions}


def _of_classes(
    rows: EvaluationSet, seed: Seed, options: dict[str, Any], faulty_class: Any
) -> dict[str, Any]:
    y, forecast = rows.y, rows.forecast
    return {
        "measures": metrics.evaluate(y, forecast, random_state=seed, **options).to_dict(),
        "event": _class_event(rows, faulty_class),
        "classes": metrics.class_calibration(y, forecast, seed, **options),
    }


def _class_event(rows: EvaluationSet, label: Any) -> Event:
    """Returns the event that a class comes. Without one, it is the second of two, or the top."""
    p, labels = rows.forecast.probabilities, rows.forecast.classes.tolist()
    label = labels[1] if len(labels) == 2 else label
    if label not in labels:
        return Event(p.max(axis=1), rows.y == rows.forecast.classes[p.argmax(axis=1)])
    return Event(p[:, labels.index(label)], rows.y == label, label)


def _coverages(forecast: Any) -> dict[float, str | None]:
    """Returns the intervals to show, the central 90% among them, and what each rests on."""
    if not isinstance(forecast, QuantileForecast):
        return dict.fromkeys(_COVERAGES)
    levels = forecast.levels
    supplied = (1 - 2 * levels[paired(levels)[0]]).round(9).tolist()
    shown = supplied if len(supplied) <= 4 else [c for c in supplied if c in _COVERAGES]
    inside = max(levels[0], 1 - levels[-1]) <= 0.05 + LEVEL_TOLERANCE
    central = {0.9: "interpolation" if inside else "tails"} | dict.fromkeys(shown or supplied[:1])
    return dict(sorted(central.items()))
