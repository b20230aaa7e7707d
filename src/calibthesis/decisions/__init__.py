"""Decisions from forecasts, and the kinds of calibration that they need.

``_bayes`` minimises expected loss; ``_threshold`` and ``_inventory`` are two decision problems.
``_threshold_calibration`` and ``_decision_calibration`` recalibrate a forecast so that its
predicted losses are right.
"""

from calibthesis.decisions._bayes import bayes_action, expected_loss
from calibthesis.decisions._decision_calibration import DecisionRecalibrator
from calibthesis.decisions._inventory import Inventory
from calibthesis.decisions._threshold import LossGap, ThresholdDecision
from calibthesis.decisions._threshold_calibration import (
    ThresholdRecalibrator,
    threshold_calibration_error,
)

__all__ = [
    "DecisionRecalibrator",
    "Inventory",
    "LossGap",
    "ThresholdDecision",
    "ThresholdRecalibrator",
    "bayes_action",
    "expected_loss",
    "threshold_calibration_error",
]
