"""Ordering and rounding rows before they are stored."""

from collections.abc import Iterable

import pandas as pd


def methods_in(rows: pd.DataFrame, metric: str, order: Iterable[str] = ()) -> list[str]:
    """Every method that has the metric: first those in ``order``, and then any others."""
    present = list(rows.method[rows.metric == metric].unique())
    return [method for method in dict.fromkeys([*order, *present]) if method in present]


def rounded(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows to five significant digits, which is enough for a curve, and a third of the size."""
    numbers = rows.select_dtypes("floating").map(lambda value: float(f"{value:.5g}"))
    return rows.assign(**dict(numbers.items()))
