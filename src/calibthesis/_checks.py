"""Turns what users pass into checked float64 arrays, or says what is wrong with it."""

from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]

LEVEL_TOLERANCE = 1e-9
PERCENTILES = np.arange(1, 100) / 100
PERCENTILES.flags.writeable = False


def from_tensor(values: Any) -> Any:
    """Returns a tensor on any device as an array, without importing torch; else ``values``."""
    if not hasattr(values, "detach"):
        return values
    values = values.detach().cpu()
    return (values.float() if values.element_size() == 2 else values).numpy()


def as_floats(values: ArrayLike, name: str) -> Array:
    """Returns a non-empty, finite float64 array of any shape."""
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries; drop or fill them")
    try:
        array = np.asarray(from_tensor(values))
        if array.dtype.kind in "cmM":
            raise TypeError(f"found {array.dtype}")
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None
    if array.size == 0:
        raise ValueError(f"{name} is empty; expected at least one value")
    require(np.isfinite(array), array, name, "finite (no NaN or infinity)")
    return array


def require(holds: Array, array: Array, name: str, expected: str) -> None:
    """Raises a ValueError that quotes the first value of ``array`` where ``holds`` is false."""
    if not holds.all():
        position = tuple(np.argwhere(~holds)[0])
        place = f" in row {position[0]}" if position else ""
        raise ValueError(f"{name} must be {expected}, but holds {array[position]}{place}")


def as_vector(values: ArrayLike, name: str, rows: int | None = None) -> Array:
    """Returns shape ``(n,)``, reading ``(n, 1)`` as the same thing."""
    array = _flatten_column(as_floats(values, name), name)
    check_rows(array, name, rows)
    return array


def as_matrix(values: ArrayLike, name: str, shape: str, rows: int | None = None) -> Array:
    """Returns an array with the number of axes that ``shape``, such as ``"(n, K)"``, names."""
    array = as_floats(values, name)
    if array.ndim != shape.count(",") + 1:
        raise ValueError(f"{name} must have shape {shape}, but has shape {array.shape}")
    check_rows(array, name, rows)
    return array


def check_rows(values: Any, name: str, rows: int | None) -> None:
    if rows is not None and len(values) != rows:
        raise ValueError(f"{name} has {len(values)} rows, but {rows} were expected")


def as_levels(levels: ArrayLike, name: str = "levels") -> Array:
    """Returns levels in (0, 1), shape ``(K,)``, in the order given."""
    given = from_tensor(levels)
    array = _flatten_column(np.atleast_1d(as_floats(given, name)), name)
    if getattr(given, "dtype", None) == np.float32:
        array = array.round(6)  # 0.1 in single precision means 0.1
    require((array > 0) & (array < 1), array, name, "strictly between 0 and 1")
    return array


def as_grid(levels: ArrayLike, name: str = "levels") -> Array:
    """Returns distinct levels in increasing order."""
    grid = np.sort(as_levels(levels, name))
    repeated = grid[1:][np.diff(grid) <= LEVEL_TOLERANCE]
    if len(repeated):
        raise ValueError(f"{name} must be distinct, but {repeated[0]} is repeated")
    return grid


def as_probability(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must be a number strictly between 0 and 1, not {value!r}")
    return float(str(value)) if isinstance(value, np.floating) else float(value)


def as_number(value: Any, name: str, low: float = 0, high: float = np.inf) -> float:
    if not isinstance(value, Real) or not low <= float(value) <= high or np.isinf(float(value)):
        span = f"of at least {low}" if high == np.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be a finite number {span}, not {value!r}")
    return float(value)


def as_count(value: Any, name: str, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}")
    return int(value)


def check_choice(value: Any, name: str, choices: Any) -> None:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def as_groups(groups: Any, rows: int, name: str = "groups") -> tuple[Array, pd.Index]:
    """Returns each row's group as a code, and the sorted labels that the codes index."""
    if not isinstance(groups, pd.Series | pd.Categorical):
        kind = object if isinstance(groups, list | tuple) else None  # else NaN turns into "nan"
        groups = groups.to_flat_index() if isinstance(groups, pd.MultiIndex) else groups
        groups = pd.Series(_flatten_column(np.asarray(from_tensor(groups), dtype=kind), name))
    check_rows(groups, name, rows)
    codes, labels = pd.factorize(groups, sort=True)
    require(codes >= 0, np.asarray(groups), name, "free of missing labels")
    return codes, pd.Index(labels.tolist(), name="group", tupleize_cols=False)


def as_table(X: Any, rows: int | None = None, name: str = "X") -> pd.DataFrame:
    """Returns features as a table; an array's columns are called ``x0``, ``x1``, and so on."""
    X = X.to_pandas() if hasattr(X, "to_pandas") else X  # as from polars
    if isinstance(X, pd.Series) and X.name is not None:
        X = X.to_frame()
    if not isinstance(X, pd.DataFrame):
        X = from_tensor(X)
        if np.ndim(X) not in (1, 2):
            raise ValueError(f"{name} must have shape (n, d), but has shape {np.shape(X)}")
        X = pd.DataFrame(X).set_axis(range(np.shape(X)[1] if np.ndim(X) == 2 else 1), axis=1)
        X = X.add_prefix("x")
    check_rows(X, name, rows)
    table = X.infer_objects().reset_index(drop=True)
    for position, (_, column) in enumerate(table.items()):
        if isinstance(column.dtype, pd.ArrowDtype):
            table.isetitem(position, column := pa.array(column).to_pandas())
        if column.dtype == np.dtype(object):
            table.isetitem(position, _infer_dtype(column))
    return table


def _infer_dtype(column: pd.Series) -> pd.Series:
    """Returns an object column as numbers or dates if it holds them, as a database's may."""
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind in ("integer", "floating", "mixed-integer-float", "decimal"):
        return column.where(column.notna(), np.nan).astype(float)
    if kind in ("date", "datetime"):
        return pd.to_datetime(column, utc=True).dt.tz_localize(None)
    return column


def _flatten_column(array: Array, name: str) -> Array:
    if array.ndim == 2 and array.shape[1] == 1:
        return array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name} must have shape (n,) or (n, 1), but has shape {array.shape}")
    return array
