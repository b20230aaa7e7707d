"""Calibrated uncertainty: forecasts, their evaluation, and methods that improve them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from calibthesis.files import Predictions, read_predictions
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


def __getattr__(name: str) -> Any:
    """Imports the reports and the readers on first use, since they load scikit-learn and Arrow."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    package = "files" if name in ("Predictions", "read_predictions") else "reports"
    return getattr(import_module(f"{__name__}.{package}"), name)
