"""The audit: whether a forecast is calibrated, where it is not, and how to correct it."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from calibthesis._checks import (
    Array,
    as_count,
    as_grid,
    as_matrix,
    check_choice,
    check_rows,
    from_tensor,
)
from calibthesis._random import Seed
from calibthesis.forecasts import ClassForecast, JointForecast
from calibthesis.forecasts._base import check_forecast
from calibthesis.forecasts._class import check_classes
from calibthesis.forecasts._joint import joint_observations
from calibthesis.metrics._evaluation_set import EvaluationSet
from calibthesis.metrics._screening import screen
from calibthesis.recalibrate._base import Bounds, as_bounds
from calibthesis.reports._advice import Advice
from calibthesis.reports._findings import examine
from calibthesis.reports._rendering import SCORES, describe, say, sentence, topics
from calibthesis.reports._report import Report

_SIGNIFICANCE = 0.05
_VERDICTS = ("miscalibrated", "undecided", "consistent")  # the worst first


@dataclass(kw_only=True, repr=False, eq=False)
class Audit(Report):
    """The result of :func:`audit`. It prints as text, and shows itself as a page in Jupyter.

    Attributes:
        advice: What to do next, in words.
        command: The line of code that does it, if one does.
    """

    advice: str
    command: str
    _targets: list[Advice]  # first all together, if the forecast is joint, and then each

    @property
    def verdict(self) -> str:
        """``"consistent"``, ``"miscalibrated"`` or ``"undecided"``; of several, the worst."""
        return worst_target(self._targets).found.diagnosis.verdict

    @property
    def faults(self) -> list[str]:
        """Their names, as in :class:`~calibthesis.metrics.Diagnosis`, with the largest first."""
        return [*dict.fromkeys(f for t in self._targets for f in t.found.diagnosis.faults)]

    @property
    def p_value(self) -> float:
        """For the hypothesis that the forecast is calibrated in every way that was tested."""
        least = np.min([target.found.diagnosis.p_value for target in self._targets])
        return float(np.minimum(least * len(self._targets), 1))

    def recalibrate(
        self,
        forecast: Any,
        X: Any = None,
        *,
        y: ArrayLike | None = None,
        time: Any = None,
        clusters: Any = None,
        levels: ArrayLike | None = None,
    ) -> Any:
        """Returns the forecast of new rows, with the correction that the audit advises.

        Numbers get conformal quantiles, and classes and joint forecasts their own recalibrators.
        Each faulty group that was found is corrected apart. If the audited rows had times, numbers
        are corrected online, and so are other forecasts that drift. It warns if the correction
        harmed the score out of sample.

        Arguments:
            forecast: Of the audited kind. For several targets it may be a list with a forecast for
                each, and a list comes back.
            X: The new rows' features, shape :math:`(n, d)`, if the correction is by group.
            y: Their observations, with NaN where unknown. An online correction goes on learning
                from those that were known when a forecast was issued.
            time: Their times. Without them, the new rows follow the audited ones.
            clusters: Their clusters.
            levels: The levels to return. By default they are the forecast's own, or else nine from
                0.025 to 0.975, less any that the audited rows are too few for.
        """
        corrected = correct(self, forecast, X, y, time, clusters, levels)
        for message in corrected.warnings:
            warnings.warn(message, stacklevel=2)
        return corrected.forecast

    def _name_rows(self, file_rows: Array) -> None:
        """Has the report call each row by its number in a file, and not by its position."""
        for target in self._targets:
            target.found.file_rows = file_rows

    def _fields(self) -> dict[str, Any]:
        each = [
            t.found.to_dict() | {"recalibration": t.gain and asdict(t.gain)} for t in self._targets
        ]
        together = each.pop(0) if self._targets[0].found.rows.is_joint else {}
        if not together and len(each) == 1:
            result = each[0]
        else:
            names = [target.found.rows.name for target in self._targets[-len(each) :]]
            error = np.mean([own["calibration_error"] for own in each])
            result = {"marginal_calibration_error": error} | together
            result |= {name: getattr(self, name) for name in ("verdict", "faults", "p_value")}
            result["targets"] = dict(zip(names, each, strict=True))
        omissions = [note for t in self._targets for note in say("omissions", t.found)]
        return result | {
            "rows": len(self._targets[0].found.rows),
            "notes": [*self._all_notes, *omissions],
            "advice": self.advice,
            "command": self.command,
        }

    def _paragraphs(self) -> list[str]:
        findings = [describe(target.found, target) for target in self._targets]
        return [*findings, f"Next: {self.advice}\n  {self.command}".rstrip()]

    def _context(self) -> dict[str, Any]:
        from calibthesis.reports._figures import audit_figures  # Matplotlib is slow to load

        sections = [(t.found, topics(t.found, t), audit_figures(t.found)) for t in self._targets]
        terms = {"Verdict", *(topic for _, shown, _ in sections for topic in shown)}
        terms |= {SCORES.get(key, "") for found, _, _ in sections for key in found.measures}
        return {"content": "audit.html", "sections": sections, "terms": terms}


def audit(
    y: ArrayLike,
    forecast: Any,
    X: Any = None,
    time: Any = None,
    clusters: Any = None,
    *,
    by: str | Sequence[str] = (),
    bounds: Bounds | None = None,
    delay: int = 0,
    n_calibration: int | None = None,
    random_state: Seed = 0,
) -> Audit:
    """Returns a report on a forecast's calibration: all that ``calibthesis audit`` finds.

    The verdict is that of :func:`~calibthesis.metrics.diagnose`, and the measures are those of
    :func:`~calibthesis.metrics.evaluate`. Several targets are audited together and one by one, and
    share the 5% of false alarms.

    Arguments:
        y: Observations, shape :math:`(n,)`, or :math:`(n, D)` for several targets.
        forecast: One distribution per row. For several targets it is a joint forecast, or a list
            with a forecast for each.
        X: Features, shape :math:`(n, d)`, in which to seek the worst group and any dependence.
        time: As in :func:`~calibthesis.metrics.calibration_test`.
        clusters: As there.
        by: Columns of ``X``. Each of their labels or ranges gets a correction of its own, in place
            of the faulty groups that the audit finds.
        bounds: The least and the greatest value of the target. By default they are 0, and 1 or 100,
            if the observations respect those.
        delay: With ``time``, :math:`h - 1` for forecasts :math:`h` steps ahead. A longer delay is
            taken from the dates in ``X``.
        n_calibration: The number of rows on which the forecast was recalibrated, if it was.
        random_state: Seeds the ties, the splits and the simulations.

    Example:
        >>> from calibthesis import GaussianForecast, metrics
        >>> y = np.random.default_rng(0).normal(scale=2, size=2000)
        >>> f = GaussianForecast(np.zeros(2000), np.ones(2000))
        >>> report = audit(y[:1000], f[:1000])
        >>> report.verdict, report.faults
        ('miscalibrated', ['too narrow'])
        >>> round(metrics.coverage(y[1000:], report.recalibrate(f[1000:])), 1)
        0.9
    """
    sets = [EvaluationSet.of(*target, X, time, clusters) for target in _targets(y, forecast)]
    by, delay = [by] if isinstance(by, str) else list(by), as_count(delay, "delay", 0)
    for name in by:
        check_choice(name, "each of by", sets[0].X)
    if bounds is not None and sets[0].is_classes:
        raise ValueError("bounds are for numbers, not for classes")
    if bounds is not None:
        for rows in sets:
            as_bounds(bounds, rows.y)
    if delay and time is None:
        raise ValueError("delay counts steps of time, so it needs time")
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the report says it all
        screened = screen(sets, random_state, fixed=by, row_order=True)
        significance = _SIGNIFICANCE / len(sets)
        findings = [examine(s, random_state, significance, n_calibration) for s in screened.sets]
        targets = [Advice.of(found, by, bounds or (None, None), delay) for found in findings]
    worst = worst_target(targets)
    corrects = worst.action.startswith("correct")
    return Audit(
        title="Audit of calibration",
        summary=f"Judged {sentence('rows', len(screened.sets[0]))}.",
        advice=sentence("advice", worst),
        command="report.recalibrate(new_forecast, new_X)" if corrects else "",
        _screened=screened,
        _targets=targets,
    )


def assess(
    name: str, y: Any, forecast: Any, X: Any, time: Any, clusters: Any, random_state: Seed
) -> str:
    """Returns an audit's findings as text, without its advice."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        rows = EvaluationSet.of(name, y, forecast, X, time, clusters)
        return describe(examine(rows, random_state))


class Corrected(NamedTuple):
    forecast: Any
    notes: list[str]
    warnings: list[str]


def correct(
    report: Audit, forecast: Any, X: Any, y: Any, time: Any, clusters: Any, levels: Any
) -> Corrected:
    """Returns what :meth:`Audit.recalibrate` does, with what there is to say of it."""
    several, found = isinstance(forecast, list | tuple), report._screened.undeclared
    forecasts = list(forecast) if several else [forecast]
    joint = [target for target in report._targets if target.found.rows.is_joint]
    targets = joint if isinstance(forecast, JointForecast) else report._targets[len(joint) :]
    if len(targets) != len(forecasts):
        raise ValueError("forecast must be of the audited kind, or a list with one for each target")
    results, notes = [], []
    for k, (target, own) in enumerate(zip(targets, forecasts, strict=True)):
        observed = _partial_observations(y, target.found.rows, own, k if several else None)
        new = EvaluationSet.unchecked("", observed, own, X, time, clusters)
        new = new.with_dependence(found.time, found.clusters)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            results.append(target.correct(new, None if levels is None else as_grid(levels)))
        notes += say("correction", target, new, results[-1], levels is None)
    alerts = [message for target in targets for message in say("harm", target)]
    return Corrected(results if several else results[0], [*dict.fromkeys(notes)], alerts)


def worst_target(targets: list[Advice]) -> Advice:
    return min(targets, key=lambda target: _VERDICTS.index(target.found.diagnosis.verdict))


def _partial_observations(y: Any, old: EvaluationSet, forecast: Any, column: int | None) -> Any:
    """Returns the new rows' observations of one target, with NaN where they are unknown."""
    if not isinstance(forecast, ClassForecast if old.is_classes else JointForecast):
        (check_classes if old.is_classes else check_forecast)(forecast)
    shape, kind = (len(forecast), *old.y.shape[1:]), object if old.is_classes else float
    if y is None:
        return np.full(shape, np.nan, dtype=kind)
    values = np.asarray(from_tensor(y), dtype=kind)
    check_rows(values, "y", len(forecast))
    return (values if column is None else values.reshape(len(values), -1)[:, column]).reshape(shape)


def _targets(y: Any, forecast: Any) -> list[tuple[str, Any, Any]]:
    """Returns the name, the observations and the forecast of all that is to be audited."""
    if isinstance(forecast, JointForecast):
        values, each = (
            joint_observations(y, forecast),
            [*map(forecast.marginal, range(forecast.dim))],
        )
    elif isinstance(forecast, list | tuple):
        values, each = as_matrix(y, "y", "(n, D)"), [*forecast]
        if values.shape[1] != len(forecast):
            raise ValueError(f"y has {values.shape[1]} columns, but forecast lists {len(forecast)}")
    else:
        name = getattr(y, "name", None) or next(iter(getattr(y, "columns", [])), "y")
        return [(str(name), y, forecast)]
    names = [*map(str, getattr(y, "columns", [f"y{d}" for d in range(values.shape[1])]))]
    alone = list(zip(names, values.T, each, strict=True))
    together = (f"{' and '.join(names)} together", values, forecast)
    return [together, *alone] if isinstance(forecast, JointForecast) else alone
