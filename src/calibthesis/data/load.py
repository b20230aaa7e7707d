"""Reads the catalogue's tables."""

import io
import pickle
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.io import arff, loadmat

from calibthesis._checks import Array
from calibthesis.data.catalogue import File, Record, look_up
from calibthesis.data.fetch import fetch


def load_table(name: str, max_rows: int | None = None) -> pd.DataFrame:
    """Returns all rows, or a fixed random sample. Unnamed columns are c0, c1, …."""
    table = _table(name)
    if max_rows and max_rows < len(table):
        return table.sample(max_rows, random_state=0).reset_index(drop=True)
    return table.copy()


def load_regression(name: str, max_rows: int | None = None) -> tuple[pd.DataFrame, Array]:
    """Returns the features and the first target."""
    table, targets = load_table(name, max_rows), look_up(name).targets
    return table.drop(columns=targets), table[targets[0]].to_numpy(dtype=float)


@cache
def _table(name: str) -> pd.DataFrame:
    record = look_up(name)
    axis = "index" if record.stacked else "columns"
    table = pd.concat([_read(record, file) for file in record.files], axis=axis)
    table = table.reset_index(drop=True)
    table = table.loc[:, ~table.columns.duplicated()].drop(columns=record.drop)
    if list(table.shape) != record.shape:
        raise ValueError(f"{name} was read with shape {table.shape}, but should be {record.shape}")
    return table.rename(columns=lambda c: c if isinstance(c, str) else f"c{c}")


def _read(record: Record, file: File) -> pd.DataFrame:
    content = fetch(record, file)
    match file.name.partition(".")[2]:
        case "xlsx":
            return pd.read_excel(io.BytesIO(content), **record.read)
        case "parquet.brotli":
            return pd.read_parquet(io.BytesIO(content))
        case "arff":
            return pd.DataFrame(arff.loadarff(io.StringIO(content.decode()))[0])
        case "mat":
            return pd.DataFrame(loadmat(io.BytesIO(content))[file.name.removesuffix(".mat")])
    return pd.read_csv(io.BytesIO(content), **record.read)


def unpickle_arrays(content: bytes) -> Any:
    """The contents of a pickle of NumPy arrays. One that holds any other class is refused."""
    return _ArrayUnpickler(io.BytesIO(content), encoding="latin1").load()


class _ArrayUnpickler(pickle.Unpickler):
    """Builds arrays and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {"_reconstruct": np.empty(0).__reduce__()[0], "ndarray": np.ndarray}
        allowed["dtype"] = np.dtype
        if name not in allowed:
            raise pickle.UnpicklingError(f"a file of arrays may not refer to {module}.{name}")
        return allowed[name]
