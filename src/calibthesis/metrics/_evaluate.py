"""The usual metrics in one call."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calibthesis._checks import LEVEL_TOLERANCE, Array, as_table
from calibthesis._random import Seed
from calibthesis.forecasts import ClassForecast, JointSampleForecast
from calibthesis.forecasts._base import Forecast, grid, observations
from calibthesis.forecasts._joint import JointForecast
from calibthesis.metrics._calibration import (
    calibration_test,
    class_calibration,
    interval_calibration_error,
)
from calibthesis.metrics._class_scores import score_decomposition
from calibthesis.metrics._joint_scores import energy_score, variogram_score
from calibthesis.metrics._outcomes import SupportedForecast, reduce_to_outcomes
from calibthesis.metrics._projections import marginal_calibration_error, project
from calibthesis.metrics._scores import (
    check_score,
    coverage,
    crps,
    interval_score,
    log_score,
    paired,
    sharpness,
)
from calibthesis.metrics._worst_group import GroupSearch


def evaluate(
    y: ArrayLike,
    forecast: SupportedForecast,
    X: Any = None,
    random_state: Seed = 0,
    *,
    levels: ArrayLike | None = None,
    n_calibration: int | None = None,
    time: Any = None,
    clusters: Any = None,
) -> pd.Series:
    """Returns a forecast's calibration, scores, coverage and width.

    Arguments:
        y: Observations, shape :math:`(n,)`.
        forecast: One distribution per row.
        X: Features for :func:`worst_group`, shape :math:`(n, d)`.
        random_state: Seeds the ties and the simulations.
        levels: As in :func:`check_score`.
        n_calibration: As in :func:`calibration_test`.
        time: As there.
        clusters: As there.

    Returns:
        ``calibration_error``, ``calibration_expected``, ``calibration_p_value``,
        ``interval_calibration_error``, ``check_score``, ``interval_score``, ``crps``, and the
        ``coverage`` and ``sharpness`` of the central 90%. With ``X``, also ``worst_group_error``
        and ``worst_group_p_value``. An interval that the levels do not reach gives NaN.

        A joint forecast gets the same keys for calibration, coverage and the worst group, which
        assess its nested regions. Its others are ``marginal_calibration_error``, ``energy_score``,
        ``variogram_score`` and, if it has a density, ``log_score``. A singular Gaussian has no
        regions.

        A class forecast gets the keys for calibration and the worst group; ``top_label_error``,
        ``top_label_expected`` and ``top_label_p_value``; ``accuracy``; and ``log_score`` and
        ``brier_score``, each with its ``_removable`` part from :func:`score_decomposition`.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> report = evaluate([0, 3], GaussianForecast([0, 0], [1, 1]))
        >>> report[["coverage", "sharpness"]].round(2).to_dict()
        {'coverage': 0.5, 'sharpness': 3.29}
    """
    options: dict[str, Any] = {"n_calibration": n_calibration, "time": time, "clusters": clusters}
    if isinstance(forecast, ClassForecast):
        report = _class_scores(y, forecast, random_state, options)
    elif isinstance(forecast, JointForecast):
        report = _joint_scores(y, forecast, levels, random_state)
        if not (forecast._has_density or isinstance(forecast, JointSampleForecast)):
            return pd.Series(report)
        report["coverage"] = float(forecast.contains(y, 0.9, random_state=random_state).mean())
        y, forecast = project(y, forecast, n_draws=1000, random_state=random_state)
    else:
        report = _scores(observations(y, forecast), forecast, grid(forecast, levels), random_state)
    test = calibration_test(y, forecast, random_state, levels=levels, **options)
    report = {f"calibration_{name}": value for name, value in asdict(test).items()} | report
    if X is not None:
        outcomes, kept = reduce_to_outcomes(y, forecast, levels, random_state, **options)
        table = as_table(X, len(forecast))
        worst = GroupSearch(outcomes, kept, table, random_state, n_calibration).test
        outcomes.dependence.warn_if_unknown(worst.p_value)
        report |= {"worst_group_error": worst.error, "worst_group_p_value": worst.p_value}
    return pd.Series(report)


def _class_scores(
    y: ArrayLike, forecast: ClassForecast, random_state: Seed, options: dict[str, Any]
) -> dict[str, float]:
    top = class_calibration(y, forecast, random_state, **options).iloc[-1]
    parts = score_decomposition(y, forecast, random_state=random_state)
    return {
        **top[["error", "expected", "p_value"]].add_prefix("top_label_"),
        "accuracy": top.observed,
        **parts.score,
        **parts.removable.add_suffix("_removable"),
    }


def _scores(y: Array, forecast: Forecast, p: Array, random_state: Seed) -> dict[str, float]:
    supplied = forecast._default_levels
    has_pairs = paired(p).size > 0
    spans_90 = max(supplied[0], 1 - supplied[-1]) <= 0.05 + LEVEL_TOLERANCE
    return {
        "interval_calibration_error": (
            interval_calibration_error(y, forecast, levels=p, random_state=random_state)
            if has_pairs
            else np.nan
        ),
        "check_score": check_score(y, forecast, levels=p),
        "interval_score": interval_score(y, forecast, levels=p) if has_pairs else np.nan,
        "crps": crps(y, forecast),
        "coverage": coverage(y, forecast) if spans_90 else np.nan,
        "sharpness": sharpness(forecast) if spans_90 else np.nan,
    }


def _joint_scores(
    y: ArrayLike, forecast: JointForecast, levels: ArrayLike | None, random_state: Seed
) -> dict[str, float]:
    scores = {
        "marginal_calibration_error": marginal_calibration_error(
            y, forecast, levels=levels, random_state=random_state
        ),
        "energy_score": energy_score(y, forecast, random_state),
        "variogram_score": variogram_score(y, forecast, random_state),
    }
    if forecast._has_density:
        scores["log_score"] = log_score(y, forecast)
    return scores
