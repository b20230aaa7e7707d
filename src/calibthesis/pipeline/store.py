"""Studies on disk: CSV files at full precision, and ``studies.json``, which says what made them."""

import hashlib
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from calibthesis._files import write_atomically

MANIFEST = Path("tables", "studies.json")
_VERSION = 1


@dataclass(frozen=True)
class Table:
    """A table as it is stored. A new table goes through this form too, and so is used as read."""

    csv: bytes
    dtypes: dict[str, Any]  # a name or, for a categorical column, its categories

    @classmethod
    def of(cls, rows: pd.DataFrame) -> "Table":
        """A named index becomes the first columns, and any other is dropped."""
        rows = rows.reset_index(drop=not any(rows.index.names)).infer_objects()
        csv = rows.to_csv(index=False, float_format=lambda x: repr(float(x)), lineterminator="\n")
        return cls(csv.encode(), {str(name): _dtype(column) for name, column in rows.items()})

    def rows(self) -> pd.DataFrame:
        dtypes = {
            name: pd.CategoricalDtype(**dtype) if isinstance(dtype, dict) else dtype
            for name, dtype in self.dtypes.items()
        }
        missing = {"keep_default_na": False, "na_values": [""]}  # so that "NA" stays a label
        return pd.read_csv(
            io.BytesIO(self.csv), dtype=dtypes, float_precision="round_trip", **missing
        )

    def sha256(self) -> str:
        return hashlib.sha256(self.csv).hexdigest()


@dataclass(frozen=True)
class Result:
    """A study's tables, and the run that made them."""

    key: str | None
    core_seconds: float
    hardware: str
    environment: dict[str, str]
    tables: dict[str, Table]


def has_studies(folder: Path) -> bool:
    return bool(_manifest(folder))


def read_study(folder: Path, name: str, key: str) -> Result | None:
    """The study in a results folder, or None unless it has this key and its files are intact."""
    entry = _manifest(folder).get(name, {})
    if entry.get("key") != key:
        return None
    tables = {}
    for stem, record in entry["tables"].items():
        file = table_path(folder, stem)
        tables[stem] = Table(file.read_bytes() if file.is_file() else b"", record["dtypes"])
        if tables[stem].sha256() != record["sha256"]:
            return None
    return Result(**entry | {"tables": tables})


def write_manifest(folder: Path, results: Mapping[str, Result]) -> None:
    studies = {}
    for name, result in results.items():
        tables = {k: {"sha256": t.sha256(), "dtypes": t.dtypes} for k, t in result.tables.items()}
        studies[name] = vars(result) | {"tables": tables}
    text = json.dumps({"version": _VERSION, "studies": studies}, indent=2, ensure_ascii=False)
    write_atomically(folder / MANIFEST, text + "\n")


def table_path(folder: Path, name: str) -> Path:
    return folder / "tables" / f"{name}.csv"


def _manifest(folder: Path) -> dict[str, Any]:
    """Each study's entry. A manifest that is missing, damaged or of another version has none."""
    try:
        content = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return {}
    return content["studies"] if content.get("version") == _VERSION else {}


def _dtype(column: pd.Series) -> Any:
    if isinstance(dtype := column.dtype, pd.CategoricalDtype):
        return {"categories": dtype.categories.tolist(), "ordered": bool(dtype.ordered)}
    if dtype.kind in "biuf":
        return str(dtype)
    if all(isinstance(value, str) for value in column.dropna()):
        return "str"
    raise ValueError(f"a stored column must hold numbers or text, but {column.name!r} does not")
