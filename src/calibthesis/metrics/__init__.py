"""Calibration metrics and proper scores. Observations come first, and lower scores are better.

Scores are in ``_scores`` (univariate), ``_joint_scores`` and ``_class_scores``; ``_compare`` tests
their differences. ``_class_maps`` and ``_class_blend`` hold the recalibration maps that the score
decomposition needs.

Every calibration test starts in ``_outcomes``, which reduces observations and a forecast to
``_quantile_ranks`` or ``_class_outcomes``. P-values come from ``_null_distribution`` (Monte Carlo)
or ``_binary_events`` (likelihood ratios), with design effects from ``_dependence``.

The public calls are in ``_calibration`` (all rows), ``_groups`` (given groups), ``_worst_group`` (a
``_region_search`` over ``_conditions``, and a ``_label_scan``), ``_projections`` (joint forecasts)
and ``_classification`` (binned reliability). ``_rounding`` says what a probability of 0 means.
``_evaluate`` and ``_diagnose`` combine them; the latter first
prepares an ``_evaluation_set`` by ``_screening`` it for ``_duplicates`` and for ``_undeclared``
dependence.
"""

from calibthesis.metrics._calibration import (
    calibration_error,
    calibration_test,
    class_calibration,
    individual_calibration_error,
    interval_calibration_error,
    reliability,
)
from calibthesis.metrics._class_scores import brier_score, score_decomposition
from calibthesis.metrics._classification import (
    classification_calibration_error,
    classification_reliability,
)
from calibthesis.metrics._compare import compare
from calibthesis.metrics._diagnose import Diagnosis, diagnose, serial_correlation
from calibthesis.metrics._evaluate import evaluate
from calibthesis.metrics._groups import (
    adversarial_group_calibration,
    distribution_calibration,
    group_calibration,
)
from calibthesis.metrics._joint_scores import energy_score, variogram_score
from calibthesis.metrics._null_distribution import CalibrationTest
from calibthesis.metrics._outcomes import pit
from calibthesis.metrics._projections import (
    copula_calibration_error,
    hdr_calibration_error,
    marginal_calibration_error,
    project,
)
from calibthesis.metrics._scores import (
    check_score,
    coverage,
    crps,
    interval_score,
    log_score,
    sharpness,
)
from calibthesis.metrics._worst_group import WorstGroup, worst_group

__all__ = [
    "CalibrationTest",
    "Diagnosis",
    "WorstGroup",
    "adversarial_group_calibration",
    "brier_score",
    "calibration_error",
    "calibration_test",
    "check_score",
    "class_calibration",
    "classification_calibration_error",
    "classification_reliability",
    "compare",
    "copula_calibration_error",
    "coverage",
    "crps",
    "diagnose",
    "distribution_calibration",
    "energy_score",
    "evaluate",
    "group_calibration",
    "hdr_calibration_error",
    "individual_calibration_error",
    "interval_calibration_error",
    "interval_score",
    "log_score",
    "marginal_calibration_error",
    "pit",
    "project",
    "reliability",
    "score_decomposition",
    "serial_correlation",
    "sharpness",
    "variogram_score",
    "worst_group",
]
