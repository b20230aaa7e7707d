"""Regressors that predict quantiles, and their losses.

- ``_losses``: the pinball, interval and calibration losses.
- ``_neural``: quantile regression by a network; ``_networks`` has its two architectures, and
  ``_fused_mlp`` a fast forward and backward pass for one of them.
- ``_stacks``: the cross-validation ensemble, and the hyperparameter search.
- ``_maqr``: model-agnostic quantile regression; ``_residuals`` has its nearest-neighbour model.
- ``_auto``: a stacked ensemble of networks, trees and MAQR; ``_blend`` averages and recalibrates
  their quantiles, ``_shrinkage`` narrows the intervals, and ``_screening`` selects features.
- ``_trees``, ``_boosting``: extra trees, and gradient boosting with early stopping.
- ``_backtest``: expanding-window evaluation on time-ordered rows.
- ``_series``: forecasts of regular series; ``_smoothing`` follows their level, trend and season,
  ``_effects`` has their scales and features, and ``_horizons`` the errors by the distance ahead.
- ``_saving``: model files; ``_archive`` is their format, ``_plain_trees`` holds their trees, and
  ``_pickled`` reads those of format 1.
"""

from calibthesis._training.neural import fit_stacked
from calibthesis._training.wrappers import check_scorer, predict_forecast
from calibthesis.quantile._auto import AutoQuantileRegressor
from calibthesis.quantile._backtest import Backtest, backtest
from calibthesis.quantile._losses import calibration_loss, interval_loss, pinball_loss
from calibthesis.quantile._maqr import MAQRRegressor
from calibthesis.quantile._neural import NeuralQuantileRegressor
from calibthesis.quantile._saving import load_model, save_model
from calibthesis.quantile._series import SeriesBacktest, SeriesForecaster
from calibthesis.quantile._stacks import QuantileEnsemble, QuantileSearch

__all__ = [
    "AutoQuantileRegressor",
    "Backtest",
    "MAQRRegressor",
    "NeuralQuantileRegressor",
    "QuantileEnsemble",
    "QuantileSearch",
    "SeriesBacktest",
    "SeriesForecaster",
    "backtest",
    "calibration_loss",
    "check_scorer",
    "fit_stacked",
    "interval_loss",
    "load_model",
    "pinball_loss",
    "predict_forecast",
    "save_model",
]
