"""Forecasts: one predictive distribution for each of n rows.

``_base`` is the univariate interface, implemented by ``_gaussian``, ``_quantile`` and ``_sample``.
``_joint`` is the multivariate one, implemented by ``_joint_gaussian``, ``_joint_density`` and
``_joint_sample``, whose regions come from ``_mahalanobis``. ``_class`` holds class probabilities.
All get row selection and chunking from ``_rows``.
"""

from calibthesis.forecasts._base import Forecast
from calibthesis.forecasts._class import ClassForecast
from calibthesis.forecasts._gaussian import GaussianForecast
from calibthesis.forecasts._joint import JointForecast
from calibthesis.forecasts._joint_density import JointDensityForecast
from calibthesis.forecasts._joint_gaussian import JointGaussianForecast
from calibthesis.forecasts._joint_sample import JointSampleForecast
from calibthesis.forecasts._quantile import QuantileForecast
from calibthesis.forecasts._sample import SampleForecast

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
]
