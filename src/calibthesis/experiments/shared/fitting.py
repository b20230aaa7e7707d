"""Trials that train regressors and return their forecasts, leaving the scoring for later."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from calibthesis._checks import Array
from calibthesis._training.neural import NeuralRegressor, fit_stacked
from calibthesis.data.load import load_regression
from calibthesis.experiments.shared.splits import duplicate_groups, k_fold_splits
from calibthesis.experiments.shared.trials import Key, Run
from calibthesis.forecasts import Forecast

Checkpointed = tuple[Any, dict[int, Any]]  # a fitted model, and its checkpoints by epoch


class Table(NamedTuple):
    """A data set and its splits. A split's rows are for training, validation, …, testing."""

    X: pd.DataFrame
    y: Array
    splits: list[list[Array]]


class Part(NamedTuple):
    """The observations of one part of a split, and their forecast."""

    y: Array
    forecast: Any


def load_folds(
    names: Sequence[str],
    max_rows: int | None,
    folds: int,
    shares: Sequence[float],
    seed: int,
    load: Callable = load_regression,
) -> dict[str, Table]:
    """Each data set with its k-fold splits. ``shares`` divide the rows outside the test fold."""
    loaded = {name: load(name, max_rows) for name in names}
    return {n: Table(X, y, k_fold_splits(X, folds, shares, seed)) for n, (X, y) in loaded.items()}


def largest_first(tables: Mapping[str, Table]) -> list[tuple[str, Table]]:
    """The tables in the order that keeps parallel workers busy to the end."""
    return sorted(tables.items(), key=lambda item: -len(item[1].splits[0][0]))


def fit_all(
    run: Run,
    tables: Mapping[str, Table],
    methods: Mapping[str, Callable],
    seed: int,
    **training: Any,
) -> dict[Key, list[Part]]:
    """Each method's forecasts of the held-out parts of each split. Methods share their seeds."""
    trials = {}
    for (name, table), (method, make) in product(largest_first(tables), methods.items()):
        models = [make(random_state=seed + k, **training) for k in range(len(table.splits))]
        trials[name, method] = partial(stacked_forecasts, models, *table)
    forecasts = run("networks", trials)
    return {
        Key(name, method, k): [
            Part(table.y[rows], f)
            for rows, f in zip(held_out, forecasts[name, method][k], strict=True)
        ]
        for (name, table), method in product(tables.items(), methods)
        for k, (_, *held_out) in enumerate(table.splits)
    }


def stacked_forecasts(
    models: Sequence[NeuralRegressor], X: pd.DataFrame, y: Array, splits: Sequence[Sequence[Array]]
) -> list[list[Forecast]]:
    """Each model's forecasts of its split's held-out parts, of which the first stops training."""
    fit_stacked(models, X, y, splits=[(train, validation) for train, validation, *_ in splits])
    return [
        [model.predict_forecast(X.iloc[rows]) for rows in held_out]
        for model, (_, *held_out) in zip(models, splits, strict=True)
    ]


def fit_and_forecast(model: Any, X: pd.DataFrame, y: Array, train: Array, test: Array) -> Forecast:
    """The test forecast of a model that makes its own folds. Duplicate rows share a fold."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # capped on purpose
        model.fit(X.iloc[train], y[train], groups=duplicate_groups(X.iloc[train]))
    return model.predict_forecast(X.iloc[test])


def with_targets(tables: Mapping[str, Table], forecasts: Mapping[Key, Forecast]) -> dict[Key, Part]:
    """Test forecasts with their observations, in the order of the tables."""
    return {
        key: Part(table.y[table.splits[key.seed][-1]], forecast)
        for name, table in tables.items()
        for key, forecast in forecasts.items()
        if key.dataset == name
    }


def fit_with_checkpoints(
    models: Sequence[NeuralRegressor],
    X: Any,
    y: Array,
    splits: Sequence[tuple[Array, Array]],
    every: int,
) -> list[Checkpointed]:
    """Each fitted model, with copies of it from the first epoch and at intervals of ``every``."""
    checkpoints: dict[int, dict[int, Any]] = defaultdict(dict)

    def save_checkpoint(model: NeuralRegressor) -> None:
        epoch = len(model.validation_curve_)
        if epoch == 1 or epoch % every == 0:
            checkpoints[id(model)][epoch] = deepcopy(model)

    fit_stacked(models, X, y, splits=splits, callback=save_checkpoint)
    return [(model, checkpoints[id(model)]) for model in models]
