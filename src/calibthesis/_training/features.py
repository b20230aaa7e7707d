"""Encodes a user's features as a matrix of numbers."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from calibthesis._checks import Array, as_table

_MAX_ONE_HOT = 200  # categories of one column


def as_features(X: Any, allow_nan: bool) -> pd.DataFrame:
    """Returns ``X`` as a DataFrame. Input without column names must be numeric."""
    if not hasattr(X, "columns"):
        finite = "allow-nan" if allow_nan else True
        X = check_array(X, dtype=np.float64, ensure_all_finite=finite, input_name="X")
    if 0 in X.shape:
        raise ValueError(f"X is empty: it has shape {X.shape}")
    return as_table(X)


class Encoder:
    """One-hot encodes categories, expands dates into calendar features, and imputes numbers.

    A missing category is a category of its own, and one seen once or never is all zeros. A missing
    number, where allowed, gets median imputation and a missing-indicator column.
    """

    def __init__(self, table: pd.DataFrame, allow_nan: bool) -> None:
        self.allow_nan = allow_nan
        self.dates = [c.dtype if c.dtype.kind == "M" else None for _, c in table.items()]
        self.labels = [
            None if column.dtype.kind in "biufmM" else _repeated_categories(column)
            for _, column in table.items()
        ]
        numbers = pd.DataFrame(self._to_matrix(table))
        self.gappy = numbers.isna().any().to_numpy()  # the columns that get a missing indicator
        numbers.loc[:, numbers.isna().all()] = 0.0
        self.medians = numbers.median().to_numpy()

    def __call__(self, table: pd.DataFrame) -> Array:
        numbers = self._to_matrix(table)
        missing = np.isnan(numbers)
        return np.hstack([np.where(missing, self.medians, numbers), missing[:, self.gappy]])

    def _to_matrix(self, table: pd.DataFrame) -> Array:
        blocks = []
        for (name, column), labels, date in zip(
            table.items(), self.labels, self.dates, strict=True
        ):
            if labels is not None:
                blocks.append(_category_features(labels.get_indexer(as_strings(column)), labels))
                continue
            try:
                block = (
                    _as_floats(column)[:, None] if date is None else _date_features(column, date)
                )
            except (TypeError, ValueError) as error:
                kind = "numbers" if date is None else "dates"
                raise ValueError(
                    f"X column {name!r} must hold {kind}, as it did in fit: {error}"
                ) from None
            invalid = (np.isinf(block) if self.allow_nan else ~np.isfinite(block)).any(axis=1)
            if invalid.any():
                row = invalid.argmax()
                found = "NaN" if np.isnan(block[row, 0]) else "infinity"
                raise ValueError(f"X must be finite, but column {name!r} has {found} in row {row}")
            blocks.append(block)
        return np.hstack(blocks, dtype=np.float64)


def _as_floats(column: pd.Series) -> Array:
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    return pd.to_numeric(column).to_numpy(dtype=np.float64, na_value=np.nan)


def _category_features(ranks: Array, labels: pd.Index) -> Array:
    """Returns one-hot columns for the most frequent labels, and a binary code for the others.

    So no two labels are encoded alike, and a million of them need only twenty columns more.
    """
    one_hot = ranks[:, None] == np.arange(min(len(labels), _MAX_ONE_HOT))
    codes = (ranks + 1 - _MAX_ONE_HOT).clip(0)
    bits = np.arange(max(len(labels) - _MAX_ONE_HOT, 0).bit_length())
    return np.hstack([one_hot, (codes[:, None] >> bits & 1).astype(bool)])


def _date_features(column: pd.Series, fitted_dtype: Any) -> Array:
    """Returns the seconds since 1970, day of the year, day of the week and hour, shape (n, 4)."""
    dates = pd.to_datetime(column).dt
    if dates.tz and getattr(fitted_dtype, "tz", None):
        dates = dates.tz_convert(fitted_dtype.tz).dt
    elapsed = dates.tz_localize(None) - pd.Timestamp(0)
    parts = (elapsed, dates.day_of_year, dates.day_of_week, dates.hour)
    return np.column_stack([_as_floats(part) for part in parts])


def as_strings(column: pd.Series) -> pd.Series:
    """Returns categories as strings. A NaN turns integers into floats, so 1.0 becomes ``1``."""
    labels = column.astype(object).where(column.notna(), "")
    return labels.map(lambda v: str(v).removesuffix(".0") if isinstance(v, float) else str(v))


def _repeated_categories(column: pd.Series) -> pd.Index:
    """Returns the categories that are encoded, most frequent first."""
    counts = (
        as_strings(column).value_counts().sort_index().sort_values(ascending=False, kind="stable")
    )
    repeated = counts[counts > 1]  # a label seen once is an identifier
    return (repeated if len(repeated) else counts[:1]).index
