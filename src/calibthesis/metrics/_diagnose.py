"""One verdict on a forecast, and the names of its faults."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calibthesis._checks import Array, as_probability
from calibthesis._random import Seed
from calibthesis.forecasts._class import class_codes
from calibthesis.metrics._binary_events import combined_p_value
from calibthesis.metrics._dependence import Dependence, periods
from calibthesis.metrics._evaluation_set import EvaluationSet
from calibthesis.metrics._outcomes import Outcomes, SupportedForecast, reduce_to_outcomes
from calibthesis.metrics._rounding import ruled_out
from calibthesis.metrics._screening import event_residuals, screen
from calibthesis.metrics._worst_group import GroupSearch, WorstGroup

_TEST_WEIGHTS = {"overall": 2, "local": 1, "drifting": 1}  # of the weighted Bonferroni correction
_MAX_CROSSED = 0.1  # the share of rows from which crossing is a fault
_MIN_CONTRAST = 0.02  # given an overall fault, smaller group differences go unreported
_ROUNDING_SHARE = 0.2  # of the significance; a chance below it is no excuse for an impossible class


@dataclass(frozen=True)
class Diagnosis:
    """The result of :func:`diagnose`.

    Attributes:
        verdict: ``"consistent"`` with being calibrated, or ``"miscalibrated"``. It is
            ``"undecided"`` if there are too few clusters or periods of time for a p-value.
        faults: Largest first. ``"too narrow"``, ``"too wide"``, ``"too high"``, ``"too low"``,
            ``"overconfident"`` and ``"underconfident"`` describe all rows together. ``"local"`` and
            ``"drifting"`` mean that calibration differs between groups or between periods.
            ``"crossed"`` means that over a tenth of the rows had their quantiles out of order.
            ``"impossible"`` means that a class came that had probability 0, more often than the
            rounding of probabilities explains. The tests then leave those rows out.
        p_value: For the hypothesis that the forecast is calibrated in all these ways.
        p_values: Those of the separate tests, by name, each adjusted for the others.
        effective_rows: The effective sample size: the rows divided by the mean design effect.
        worst_group: The result of :func:`worst_group`, if there were features.
        faulty_class: The class that the faults describe, which :func:`reliability` shows with
            ``of``. Of two it is the second. It is None if the fault is in the top label's
            confidence, or if there is none.
        impossible_rows: The positions of the rows whose class had probability 0, rounded or not.
    """

    verdict: str
    faults: list[str]
    p_value: float
    p_values: dict[str, float]
    effective_rows: float
    worst_group: WorstGroup | None
    faulty_class: Any = None
    impossible_rows: tuple[int, ...] = ()


def diagnose(
    y: ArrayLike,
    forecast: SupportedForecast,
    X: Any = None,
    random_state: Seed = 0,
    *,
    levels: ArrayLike | None = None,
    n_calibration: int | None = None,
    time: Any = None,
    clusters: Any = None,
    significance: float = 0.05,
) -> Diagnosis:
    r"""Returns a verdict on a forecast's calibration, and the names of its faults.

    Up to three tests share one family-wise error rate, the ``significance``, by Bonferroni's
    correction with weights :math:`w = 2 : 1 : 1`:

    .. math:: p = \min_k \; p_k \sum_j w_j / w_k

    The ``overall`` test asks whether each of up to nine levels, and each interval between them,
    holds its share of all rows; for classes it is :func:`calibration_test`. The ``local`` test is
    :func:`worst_group`, and needs ``X``. The ``drifting`` test needs ``time``, and cuts the rows
    into six periods, and compares earlier ones with later ones and each with the rest.

    Rows that are plainly copies of others are left out. If errors are alike along a date in ``X``,
    or within most labels of a column that has twenty or more, that column is taken as the ``time``
    or the ``clusters``. Other arguments are those of :func:`evaluate`.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> y = np.random.default_rng(0).normal(size=200)
        >>> found = diagnose(y, GaussianForecast(np.zeros(200), np.full(200, 3)))
        >>> found.verdict, found.faults
        ('miscalibrated', ['too wide'])
    """
    whole = EvaluationSet.of("y", y, forecast, X, time, clusters)
    (rows,) = screen([whole], random_state).sets
    found = diagnose_screened(rows, random_state, significance, n_calibration, levels)
    Dependence.of(len(rows), rows.time, rows.clusters).warn_if_unknown(found.p_value)
    if found.worst_group and len(rows) < len(forecast):
        worst = replace(found.worst_group, mask=found.worst_group.contains(X))
        return replace(found, worst_group=worst)
    return found


def diagnose_screened(
    rows: EvaluationSet,
    random_state: Seed,
    significance: float = 0.05,
    n_calibration: int | None = None,
    levels: ArrayLike | None = None,
) -> Diagnosis:
    """Returns the diagnosis of rows as they are, with no search for copies or for dependence."""
    significance, forecast = as_probability(significance, "significance"), rows.forecast
    outcomes, kept = reduce_to_outcomes(
        rows.y, forecast, levels, random_state, rows.time, rows.clusters, n_calibration
    )
    impossible, by_rounding = np.zeros(len(rows), dtype=bool), 1.0
    if rows.is_classes:
        impossible, by_rounding = ruled_out(class_codes(rows.y, forecast), forecast)
    impossible_rows = tuple(rows.X.index[impossible].tolist())
    if refuted := by_rounding < _ROUNDING_SHARE * significance:
        if impossible.all():
            found = "miscalibrated", ["impossible"], 0.0, {"overall": 0.0}, float(len(rows)), None
            return Diagnosis(*found, None, impossible_rows)
        outcomes, kept = outcomes[~impossible], ~impossible

    p_values, sizes, worst = {"overall": outcomes.p_value(n_calibration)}, {}, None
    if (series := _series_columns(rows)) or rows.features is not None:
        table = rows.X.drop(columns=[name for name in rows.non_features if name not in series])
        search = GroupSearch(outcomes, kept, table, random_state, n_calibration, series=series)
        worst, sizes["local"] = search.described()
        p_values["local"] = worst.p_value
    if outcomes.dependence.time is not None:
        p_values["drifting"], sizes["drifting"] = _drift(outcomes, outcomes.dependence.time)
    total = sum(_TEST_WEIGHTS[name] for name, p in p_values.items() if not np.isnan(p))
    p_values = {
        name: float(np.minimum(p * total / _TEST_WEIGHTS[name], 1)) for name, p in p_values.items()
    }
    p = min((value for value in p_values.values() if not np.isnan(value)), default=np.nan)
    if np.isnan(p_values["overall"]) and not p < significance:  # a gross drift may still show
        p = np.nan

    events = outcomes.events()
    rejected = {name for name, value in p_values.items() if value < significance}
    faults: list[str] = []
    label = None
    if p < significance:
        faults, label = _ranked_faults(outcomes, rejected, sizes, np.abs(events.bias()).max())
        if worst and faults == ["local"]:
            label = worst.faulty_class
    if refuted:
        faults.append("impossible")
    if faults and rows.is_classes and len(forecast.classes) == 2:
        label = forecast.classes.tolist()[1]
    if (crossed := getattr(forecast, "n_crossed", 0) / len(forecast)) > _MAX_CROSSED:
        faults.insert(0 if crossed > 0.9 else len(faults), "crossed")
    verdict = "miscalibrated" if faults else "undecided" if np.isnan(p) else "consistent"
    design_effect = events.design_effect()
    effective = (
        float(len(outcomes) / design_effect.effect.mean()) if design_effect.known else np.nan
    )
    return Diagnosis(verdict, faults, p, p_values, effective, worst, label, impossible_rows)


def serial_correlation(y: ArrayLike, forecast: SupportedForecast, random_state: Seed = 0) -> float:
    r"""Returns the lag-one autocorrelation of the errors, in the order of the rows.

    It is the correlation between successive rows' outcomes, such as being below the median, each
    less its stated probability. For independent rows it is within about :math:`2 / \sqrt{n}` of 0.
    If it is well above that, give the tests ``time`` or ``clusters``.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> serial_correlation([-9, -9, 9, 9], GaussianForecast(np.zeros(4), np.ones(4)))
        0.25
    """
    residuals = event_residuals(y, forecast, random_state)
    residuals -= residuals.mean(axis=0)
    return float(np.sum(residuals[1:] * residuals[:-1]) / max(np.sum(residuals**2), 1e-12))


def _series_columns(rows: EvaluationSet) -> tuple[str, ...]:
    """Returns the columns that name the series of a panel. Its times can test each series."""
    if rows.time is None or rows.clusters is None:
        return ()
    labels = pd.Series(rows.clusters).tolist()
    return tuple(name for name in rows.non_features if rows.X[name].tolist() == labels)


def _ranked_faults(
    outcomes: Outcomes, rejected: set[str], sizes: dict[str, float], overall_size: float
) -> tuple[list[str], Any]:
    """Returns the faults, largest first, and the class that has those of all rows.

    An overall fault shows in every group too, so a group counts only if it differs from the rest.
    """
    min_size, label = _MIN_CONTRAST if "overall" in rejected else 0, None
    found = {name: size for name, size in sizes.items() if name in rejected and size > min_size}
    if "overall" in rejected or not found:
        names, label = outcomes.faults()
        found |= dict.fromkeys(names, overall_size)
    return sorted(found, key=lambda name: -found[name]), label


def _drift(outcomes: Outcomes, time: Array) -> tuple[float, float]:
    """Returns the p-value and size of the largest change over time, allowing for a trend."""
    events, period = outcomes.events(recalibrated=True), periods(time)
    design_effect = events.design_effect(trends=2)
    if not design_effect.known:
        return np.nan, 0.0
    spans = [period < k for k in np.unique(period)[1:]] + [
        period == k for k in np.unique(period)[1:-1]
    ]
    changes = [events.contrast(span, design_effect) for span in spans]
    differences, z_scores = np.swapaxes(changes, 0, 1)
    return combined_p_value(z_scores, design_effect), float(np.abs(differences).max())
