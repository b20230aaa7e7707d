"""Calibrated uncertainty: forecasts, their evaluation, and methods that improve them."""

from calibthesis import _migrations, metrics  # noqa: F401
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

__all__ = [
    "ClassForecast",
    "Forecast",
    "GaussianForecast",
    "JointDensityForecast",
    "JointForecast",
    "JointGaussianForecast",
    "JointSampleForecast",
    "QuantileForecast",
    "SampleForecast",
    "metrics",
]
