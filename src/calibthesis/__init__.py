"""Calibrated uncertainty: forecasts, their evaluation, and methods that improve them."""

from calibthesis import _migrations, metrics  # noqa: F401
from calibthesis.files import Predictions, read_predictions
from calibthesis.forecasts import (
    ClassForecast,
    Forecast,
    GaussianForecast,
    JointDensityForecast,
    JointForecast,
    JointGaussianForecast,
    JointSampleForecast,
    QuantileForecast,
    SampleForecast,
)
from calibthesis.reports import Audit, Comparison, audit, compare

__all__ = [
    "Audit",
    "ClassForecast",
    "Comparison",
    "Forecast",
    "GaussianForecast",
    "JointDensityForecast",
    "JointForecast",
    "JointGaussianForecast",
    "JointSampleForecast",
    "Predictions",
    "QuantileForecast",
    "SampleForecast",
    "audit",
    "compare",
    "metrics",
    "read_predictions",
]
