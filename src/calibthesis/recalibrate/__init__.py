"""Recalibrators: each maps a forecast to a better one. Fit on rows the model was not trained on.

For numbers there are ``_isotonic`` and ``_conformal``, which share ``_base``, and ``_online``,
whose state for one series is in ``_tracker``. For classes there are ``_class``, ``_temperature``
and ``_sets``, and ``_classifier`` wraps a scikit-learn classifier in the first. ``_ranks``
has the exact order statistics of split conformal prediction.
"""

from calibthesis.recalibrate._class import ClassRecalibrator
from calibthesis.recalibrate._classifier import RecalibratedClassifier
from calibthesis.recalibrate._conformal import ConformalRecalibrator
from calibthesis.recalibrate._isotonic import IsotonicRecalibrator
from calibthesis.recalibrate._online import OnlineRecalibrator
from calibthesis.recalibrate._sets import ConformalSets
from calibthesis.recalibrate._temperature import TemperatureScaler

__all__ = [
    "ClassRecalibrator",
    "ConformalRecalibrator",
    "ConformalSets",
    "IsotonicRecalibrator",
    "OnlineRecalibrator",
    "RecalibratedClassifier",
    "TemperatureScaler",
]
