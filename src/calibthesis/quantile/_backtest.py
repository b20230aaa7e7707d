"""Expanding-window (walk-forward) evaluation of a model on time-ordered rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import has_fit_parameter
from tqdm import tqdm

from calibthesis._checks import PERCENTILES, Array, as_groups, as_vector, from_tensor
from calibthesis._training.folds import Split
from calibthesis._training.wrappers import predict_forecast
from calibthesis.forecasts import QuantileForecast
from calibthesis.forecasts._base import check_forecast, grid
from calibthesis.metrics._dependence import periods
from calibthesis.recalibrate import ConformalRecalibrator

_TIME_BLOCKS = 6  # of which the later half are forecast
_CV_BLOCKS = 20
_MIN_TRAINING_ROWS = 10


@dataclass(frozen=True)
class CorrectedModel:
    """An estimator fitted to all rows, with the correction that its backtest calls for."""

    estimator: Any
    correction: ConformalRecalibrator

    def predict_forecast(self, X: Any) -> QuantileForecast:
        return self.correction.transform(predict_forecast(self.estimator, X))


class Backtest(NamedTuple):
    """What :func:`backtest` returns."""

    rows: Array
    """The positions of the rows that were forecast, in time order."""
    forecast: QuantileForecast
    """Their forecasts, each from earlier rows alone, and uncorrected."""
    model: CorrectedModel
    """Its ``predict_forecast(X)`` uses a fit to all rows, corrected by a
    :class:`~calibthesis.recalibrate.ConformalRecalibrator` for the errors of ``forecast``."""


def backtest(
    estimator: Any, X: Any, y: ArrayLike, *, time: Any = None, groups: Any = None
) -> Backtest:
    """Returns out-of-sample forecasts of the later half of the rows, and a corrected final model.

    This is an expanding-window backtest: each of the last three sixths of the rows is forecast from
    a fit to the earlier ones alone. Unlike the folds within one fit, these blocks tune nothing, so
    their errors are not optimistic. Keep the time itself out of ``X``: every new row lies beyond
    its range. For regular series, :class:`SeriesForecaster` also follows the level and the trend.

    Arguments:
        estimator: A regressor of this library, or a pipeline that ends in one. It is cloned. If its
            ``fit`` takes ``groups``, it gets the groups, or else twenty contiguous blocks of time.
        X: Features, shape :math:`(n, d)`.
        y: Observations, shape :math:`(n,)`.
        time: Any sortable values, shape :math:`(n,)`. By default the rows are in time order.
        groups: One label per row, if the new rows will be of other groups. No row is then forecast
            by a fit that saw its group.

    Example:
        >>> from calibthesis.quantile import NeuralQuantileRegressor
        >>> X = np.random.default_rng(0).uniform(size=(120, 1))
        >>> result = backtest(NeuralQuantileRegressor(max_epochs=2), X, X[:, 0])
        >>> int(result.rows[0]), result.forecast
        (60, QuantileForecast(60 rows))
    """
    X = X if isinstance(X, pd.DataFrame) else np.asarray(from_tensor(X))
    y = as_vector(y, "y", len(X))
    times = np.arange(len(y)) if time is None else as_groups(time, len(y), "time")[0]
    group_ids = None if groups is None else as_groups(groups, len(y))[0]
    folds, cv_groups = expanding_window_splits(times, group_ids), _cv_groups(times, group_ids)

    def fit(rows: Array) -> Any:
        model, features = clone(estimator), _safe_indexing(X, rows)
        if not has_fit_parameter(model, "groups"):
            return model.fit(features, y[rows])
        if isinstance(cv := model.get_params().get("cv"), int):
            model.set_params(cv=min(cv, len(np.unique(cv_groups[rows]))))
        return model.fit(features, y[rows], groups=cv_groups[rows])

    forecasts = [
        check_forecast(predict_forecast(fit(train), _safe_indexing(X, test)))
        for train, test in tqdm(folds, desc="backtest", delay=2, leave=False, disable=None)
    ]
    levels, rows = grid(forecasts[0], None), np.concatenate([fold.validation for fold in folds])
    order = np.argsort(times[rows], kind="stable")
    held_out = QuantileForecast(np.vstack([f.quantile(levels) for f in forecasts])[order], levels)
    correction = ConformalRecalibrator().fit(y[rows[order]], held_out)
    return Backtest(rows[order], held_out, CorrectedModel(fit(np.arange(len(y))), correction))


def unconditional_forecast(y: Array, time: Any, groups: Any) -> QuantileForecast:
    """Returns the naive forecast of a backtest's rows: the quantiles of the earlier targets."""
    return backtest(_Unconditional(), y[:, None], y, time=time, groups=groups).forecast


class _Unconditional(BaseEstimator):
    def fit(self, X: Any, y: Array) -> Self:
        self.quantiles_ = np.quantile(y, PERCENTILES)
        return self

    def predict_forecast(self, X: Any) -> QuantileForecast:
        return QuantileForecast(np.tile(self.quantiles_, (len(X), 1)), PERCENTILES)


def expanding_window_splits(times: Array, groups: Array | None) -> list[Split]:
    """Returns a split for each later block of time, training on earlier rows of other groups."""
    blocks, cv_groups = periods(times, _TIME_BLOCKS), _cv_groups(times, groups)
    folds = []
    for block in np.unique(blocks)[-_TIME_BLOCKS // 2 :]:
        train, test = blocks < block, blocks == block
        if groups is not None and train.any():
            groups_recur = np.isin(groups[train], groups[test]).mean() > 0.5
            if groups_recur:  # test on half of them, or little would be left to train on
                test &= np.isin(groups, np.unique(groups[test])[block % 2 :: 2])
            train &= ~np.isin(groups, groups[test])
        if (
            train.sum() >= _MIN_TRAINING_ROWS
            and len(np.unique(cv_groups[train])) > 1
            and test.sum() > 2
        ):
            folds.append(Split(np.flatnonzero(train), np.flatnonzero(test)))
    if not folds:
        more = "distinct times" if groups is None else "distinct times or groups"
        raise ValueError(f"a backtest needs more {more}, to have both earlier and later rows")
    return folds


def _cv_groups(times: Array, groups: Array | None) -> Array:
    """Returns the groups for the estimator's own folds: the user's, or else blocks of time."""
    return periods(times, _CV_BLOCKS) if groups is None else groups
