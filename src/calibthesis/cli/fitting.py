"""The fitted model, with forecasts of held-out rows by which to judge it."""

from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from calibthesis._checks import Array
from calibthesis.forecasts import QuantileForecast
from calibthesis.quantile import AutoQuantileRegressor, backtest

_SMALL = 2_000  # with fewer rows, ten folds usually beat five, and are still quick


class Outcome(NamedTuple):
    predictor: Any  # it has predict_forecast
    held_out: QuantileForecast
    rows: Array  # the positions of the held-out rows
    caveat: str


def fit(
    X: pd.DataFrame, y: Array, times: Array | None, groups: Array | None, options: Namespace
) -> Outcome:
    folds = 10 if times is None and len(y) < _SMALL else 5
    model = AutoQuantileRegressor(
        cv=folds if groups is None else min(folds, len(np.unique(groups))),
        max_epochs=options.epochs,
        device=options.device,
        random_state=options.seed,
    )
    if times is None:
        rows = model.fit(X, y, groups).out_of_fold_rows_
        caveat = f"These {len(rows):,} rows also tuned the model, which flatters it a little."
        return Outcome(model, model.out_of_fold_forecast_, rows, caveat)
    result = backtest(model, X, y, time=times, groups=groups)
    caveat = (
        f"These {len(result.rows):,} rows were forecast from earlier ones alone. "
        "The quantiles of new rows are corrected for the errors shown."
    )
    return Outcome(result.model, result.forecast, result.rows, caveat)
