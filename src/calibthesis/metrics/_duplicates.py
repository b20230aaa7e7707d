"""Rows that are copies of others, as a careless join makes them. They add no evidence."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from calibthesis._checks import Array
from calibthesis.forecasts import ClassForecast, JointForecast

_MIN_COPIED = 0.05  # of the rows
_MANY_VALUES = 20


def original_rows(y: Array, forecasts: Sequence[Any], X: pd.DataFrame | None) -> Array:
    """Returns a mask of all rows but copies, if those are common and cannot be coincidence.

    Counts and classes do coincide. So rows are copies only if the same forecasts and features
    always bring the same one of many numbers, or if nearly every row is there equally often.
    """
    rows, features = len(forecasts[0]), [] if X is None else [_without_row_numbers(X)]
    outcomes = _codes(np.reshape(y, (rows, -1)))
    if outcomes.max() + 1 >= (1 - _MIN_COPIED) * rows:
        return np.ones(rows, dtype=bool)
    inputs = _codes(*map(_summary, forecasts), *features)
    codes = _codes(inputs, outcomes)
    first, copies = ~pd.Index(codes).duplicated(), np.bincount(codes)
    if np.mean(~first) > _MIN_COPIED:
        again = pd.Index(inputs).duplicated()
        same = pd.Series(outcomes).groupby(inputs).transform("first") == outcomes
        numbers = not isinstance(forecasts[0], ClassForecast)
        varied = numbers and len(np.unique(outcomes[again])) >= _MANY_VALUES
        fewest = copies.min()
        even = len(copies) >= _MANY_VALUES and fewest > 1 and np.mean(copies == fewest) > 0.9
        if even or (varied and same[again].mean() > 0.99):
            return first
    return np.ones(rows, dtype=bool)


def counts_up(column: pd.Series) -> bool:
    """Returns whether a column holds many whole numbers in order, as a row's number does."""
    whole = column.dtype.kind in "iuf" and (column % 1 == 0).all()
    return whole and column.is_monotonic_increasing and column.nunique() >= _MANY_VALUES


def _without_row_numbers(X: pd.DataFrame) -> pd.DataFrame:
    return X.loc[:, [not (column.is_unique and counts_up(column)) for _, column in X.items()]]


def _summary(forecast: Any) -> Array:
    """Returns a few numbers for each row, which are equal where the forecasts are."""
    if isinstance(forecast, ClassForecast):
        return np.concatenate([_hashes(piece.probabilities) for _, piece in forecast._chunks()])
    if isinstance(forecast, JointForecast):
        given = getattr(forecast, "samples", getattr(forecast, "mean", np.zeros(len(forecast))))
        return given.reshape(len(forecast), -1)
    return forecast.quantile([0.1, 0.5, 0.9])


def _hashes(values: Any) -> Array:
    return pd.util.hash_pandas_object(pd.DataFrame(values), index=False).to_numpy()


def _codes(*parts: Any) -> Array:
    """Returns a code for each row, shared by the rows that are equal in all the parts."""
    return pd.factorize(_hashes(np.column_stack([_hashes(p) for p in parts if np.size(p)])))[0]
