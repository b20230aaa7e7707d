"""The fitted model, with forecasts of held-out rows by which to judge it."""

from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from calibthesis import files, metrics
from calibthesis._checks import Array
from calibthesis.forecasts import QuantileForecast
from calibthesis.quantile import AutoQuantileRegressor, SeriesBacktest, SeriesForecaster, backtest
from calibthesis.quantile._backtest import unconditional_forecast


class Outcome(NamedTuple):
    predictor: Any  # it has predict_forecast
    held_out: QuantileForecast
    rows: Array  # the positions of the held-out rows
    caveat: str


def fit(
    X: pd.DataFrame,
    y: Array,
    times: Array | None,
    groups: Array | None,
    levels: Array,
    options: Namespace,
) -> Outcome:
    model = AutoQuantileRegressor(
        cv="auto" if times is None else 5,  # a backtest fits several times
        max_epochs=options.epochs,
        device=options.device,
        random_state=options.seed,
    )
    if times is None:
        rows = model.fit(X, y, groups).out_of_fold_rows_
        caveat = f"These {len(rows):,} rows also tuned the model, which flatters it a little."
        return Outcome(model, model.out_of_fold_forecast_, rows, caveat)
    result = backtest(model, X, y, time=times, groups=groups)
    naive = unconditional_forecast(y, times, groups)
    own, other = (
        metrics.check_score(y[result.rows], f, levels=levels) for f in (result.forecast, naive)
    )
    caveat = (
        f"These {len(result.rows):,} rows were forecast from earlier ones alone. "
        "The quantiles of new rows are corrected for the errors shown.\n"
        f"  Check score {own:.4g}, against {other:.4g} for the earlier targets' own quantiles."
    )
    return Outcome(result.model, result.forecast, result.rows, caveat)


def fit_series(
    X: pd.DataFrame,
    y: Array,
    schema: files.FeatureSchema,
    new: files.NewRows | None,
    levels: Array,
    seed: int,
) -> Outcome:
    model = SeriesForecaster(str(schema.time), series=schema.series, random_state=seed).fit(X, y)
    result, lines = backtest_for(model, new, levels)
    return Outcome(model, result.forecast, result.rows, "\n  ".join(lines))


def describe_series(model: SeriesForecaster) -> str:
    by = f" by {' and '.join(model.series_)}" if model.series_ else ""
    lengths = " and ".join(map(str, model.seasons_))
    season = f"a season of {lengths} steps" if lengths else "no season"
    return f"Found {model.n_series_:,} series{by}. A step is {model.step_}, with {season}."


def backtest_for(
    model: SeriesForecaster, new: files.NewRows | None, levels: Array
) -> tuple[SeriesBacktest, list[str]]:
    """Returns a backtest that looks as far ahead as the new rows do, and what to say of it."""
    ahead = model.steps_ahead(new.features) if new else np.zeros(0, int)
    result = model.backtest(int(ahead.max(initial=0)) or None)
    own, naive = (
        metrics.check_score(result.y, f, levels=levels) for f in (result.forecast, result.naive)
    )
    lines = [
        f"The backtest forecast {len(result.rows):,} rows from earlier ones alone, up to "
        f"{files.counted(result.horizon, 'step')} ahead. Its 90% intervals held "
        f"{metrics.coverage(result.y, result.forecast):.0%}.",
        f"Check score {own:.4g}, against {naive:.4g} for the naive forecast: the last value"
        + (" at the same point of the season." if model.seasons_ else "."),
    ]
    if (ahead > result.horizon).any():
        lines.append(
            f"New rows lie up to {ahead.max():,} steps ahead, too far for the history to check."
        )
    if unknown := int((ahead == 0).sum()):
        lines.append(
            f"No earlier value of the series is known for {files.counted(unknown, 'new row')}, "
            "so the quantiles there are those of all series' latest values."
        )
    return result, lines
