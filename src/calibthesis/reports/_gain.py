"""What a correction gains on rows that it was not fitted to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from calibthesis import metrics
from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis.forecasts import JointGaussianForecast
from calibthesis.metrics._dependence import Dependence
from calibthesis.metrics._evaluation_set import EvaluationSet
from calibthesis.reports._correction import MIN_ROWS, Corrector
from calibthesis.reports._findings import MAX_JOINT_ROWS

_MAX_ROWS = 20_000


@dataclass(frozen=True)
class Gain:
    """The calibration error and the score before and after a correction, out of sample."""

    rows: int
    error_before: float
    error_after: float
    error_expected: float
    score: str
    score_before: float
    score_after: float
    score_margin: float  # half the width of the difference's 95% interval

    @property
    def effect(self) -> int:
        """−1 if the score clearly improves, 1 if it clearly worsens, and otherwise 0."""
        change = self.score_after - self.score_before
        clear = np.fmin(self.score_margin, 0.1 * abs(self.score_before))  # the margin may be NaN
        return int(np.sign(change)) if abs(change) > clear else 0


class _Fold(NamedTuple):
    rows: EvaluationSet
    corrected: Any
    n_calibration: int | None


def estimate_gain(corrector: Corrector, rows: EvaluationSet) -> Gain | None:
    """Returns the gain by two-fold cross-validation, or prequentially for a correction over time.

    The folds are judged apart: pooled, their errors would cancel and flatter the correction. With
    too few rows it returns None.
    """
    try:
        folds = _folds(corrector, rows) if len(rows) >= MIN_ROWS else []
    except ValueError:  # too few rows for such extreme levels, or for so many targets
        folds = []
    if not folds:
        return None
    (name, score), seed = _score(rows, folds[0].corrected), corrector.seed
    errors, scores, margins = [], [], []
    for old, new, n_calibration in folds:
        levels = getattr(new, "levels", None)
        options: dict[str, Any] = {"random_state": seed, **old.dependence}
        before = metrics.calibration_error(old.y, old.forecast, levels=levels, random_state=seed)
        after = metrics.calibration_test(old.y, new, n_calibration=n_calibration, **options)
        table = metrics.compare(old.y, {"old": old.forecast, "new": new}, score=score, **options)
        errors.append([before, after.error, after.expected])
        scores.append(table.score.to_numpy())
        margins.append(table.high.iloc[1] - table.difference.iloc[1])
    (error_before, error_after, expected), (old, new) = np.mean(errors, 0), np.mean(scores, 0)
    count, margin = sum(len(fold.rows) for fold in folds), np.linalg.norm(margins) / len(folds)
    return Gain(count, error_before, error_after, expected, name, old, new, float(margin))


def _folds(corrector: Corrector, rows: EvaluationSet) -> list[_Fold]:
    if corrector.is_sequential(rows):
        recent = corrector.tabulated(rows[np.argsort(np.asarray(rows.time))[-_MAX_ROWS:]])
        return [_Fold(recent, corrector.sequential(recent), None)]
    rows = rows if rows.is_joint else corrector.tabulated(rows)
    dependence = Dependence.of(len(rows), rows.time, rows.clusters)
    halves = dependence.halves(len(rows), generator(corrector.seed, "halves"))
    limit = MAX_JOINT_ROWS if rows.is_joint else _MAX_ROWS
    first, second = (rows[half[: limit // 2]] for half in halves)
    return [
        _Fold(test, corrector.fixed(fit, test, None), len(fit))
        for fit, test in [(first, second), (second, first)]
    ]


def _score(rows: EvaluationSet, corrected: Any) -> tuple[str, Callable[..., Array] | None]:
    """Returns the score's name, and the score unless it is the default of ``metrics.compare``."""
    if isinstance(rows.forecast, JointGaussianForecast) and not hasattr(corrected, "samples"):
        return "log_score", metrics.log_score
    if rows.is_joint:
        return "energy_score", None
    return "brier_score" if rows.is_classes else "check_score", None
