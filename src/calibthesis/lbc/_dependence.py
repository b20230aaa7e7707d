"""Partial dependence, with intervals."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from calibthesis._checks import as_count, as_grid, as_table
from calibthesis._random import Seed, generator
from calibthesis._training.wrappers import predict_forecast
from calibthesis.forecasts._base import check_forecast

_RESULT_COLUMNS = ("coverage", "prediction", "lower", "upper")


def partial_dependence(
    model: Any,
    X: Any,
    features: Any,
    *,
    coverages: Sequence[float] = (0.5, 0.9),
    grid_size: int = 20,
    max_rows: int = 500,
    random_state: Seed = 0,
) -> pd.DataFrame:
    r"""Returns the partial dependence of a model's median and intervals on one or two features.

    .. math:: P(x^s) = \frac{1}{n} \sum_i \mathcal{F}(x^s, x_i^c)

    A band is thus a typical row's interval at :math:`x^s`, not a confidence band for the curve.
    Where features are correlated, some of the synthetic rows are unlike any real one.

    Arguments:
        model: A fitted estimator with ``predict_forecast``, or a pipeline that ends in one.
        X: Rows to average over, shape :math:`(n, d)`, in the form that the model takes.
        features: A column or a list of two, by name or position. They may hold text.
        coverages: The central intervals.
        grid_size: The most values per feature. A number with more is spaced evenly between its
            2nd and 98th percentiles; text keeps its most frequent categories.
        max_rows: Larger tables are sampled down to this.
        random_state: Seeds that sample.

    Returns:
        A row for each combination of values and each ``coverage``, with the ``prediction`` and its
        ``lower`` and ``upper`` ends. :func:`~calibthesis.plots.plot_partial_dependence` draws it.

    Example:
        >>> from sklearn.linear_model import LinearRegression
        >>> from calibthesis.quantile import MAQRRegressor
        >>> X = pd.DataFrame({"dose": [1, 2] * 10})
        >>> model = MAQRRegressor(LinearRegression()).fit(X, 3 * X.dose)
        >>> partial_dependence(model, X, "dose", coverages=[0.9]).round(1)
           dose  coverage  prediction  lower  upper
        0     1       0.9         3.0    3.0    3.0
        1     2       0.9         6.0    6.0    6.0
    """
    table = as_table(X)
    names = _feature_names(table, features)
    grids = [_grid(table[name], as_count(grid_size, "grid_size", 2)) for name in names]
    order = generator(random_state, "dependence").permutation(len(table))
    rows = table.iloc[np.sort(order[: as_count(max_rows, "max_rows")])]
    alphas = as_grid(coverages, "coverages")
    results = []
    for values in product(*grids):
        modified = rows.copy()
        for name, value in zip(names, values, strict=True):
            dtype = None if table[name].dtype.kind in "iuf" else table[name].dtype
            modified[name] = pd.Series(value, rows.index, dtype=dtype)
        forecast = check_forecast(
            predict_forecast(model, modified if hasattr(X, "columns") else modified.to_numpy())
        )
        median = forecast.quantile(0.5).mean()
        results += [(*values, a, median, *np.mean(forecast.interval(a), axis=1)) for a in alphas]
    labels = [f"{name} (feature)" if name in _RESULT_COLUMNS else name for name in names]
    return pd.DataFrame(results, columns=[*labels, *_RESULT_COLUMNS])


def _feature_names(table: pd.DataFrame, features: Any) -> list[Any]:
    names = []
    for feature in features if isinstance(features, list | tuple) else [features]:
        if feature in table.columns:
            names.append(feature)
        elif isinstance(feature, int | np.integer) and 0 <= feature < table.shape[1]:
            names.append(table.columns[feature])
        else:
            raise ValueError(
                f"features holds {feature!r}, but X has the columns {list(table.columns)}"
            )
    if len(names) not in (1, 2) or len(set(names)) < len(names):
        raise ValueError(f"features must be one column or two different ones, not {features!r}")
    return names


def _grid(column: pd.Series, size: int) -> list[Any]:
    """Returns at most ``size`` values at which to evaluate a feature."""
    counts = column.dropna().value_counts()
    counts = counts[counts > 0]
    if counts.empty:
        raise ValueError(f"X column {column.name!r} has no values to vary")
    if column.dtype.kind in "iufM" and len(counts) > size:
        low, high = column.quantile([0.02, 0.98])
        return list(dict.fromkeys(low + (high - low) * share for share in np.linspace(0, 1, size)))
    return counts.head(size).sort_index().index.tolist()
