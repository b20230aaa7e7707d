"""The records of ``catalogue.yaml``."""

import hashlib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd
import yaml

from calibthesis._checks import check_choice
from calibthesis._files import cache_folder, write_atomically

CATALOGUE = Path(__file__).with_suffix(".yaml")


@dataclass(frozen=True)
class File:
    source: str
    sha256: str

    @property
    def name(self) -> str:
        return PurePosixPath(self.source).name


@dataclass(frozen=True)
class Record:
    name: str
    about: str
    credit: str
    licence: str
    files: list[File]
    targets: list[str]
    shape: list[int]
    wheel: dict[str, str] | None = None
    read: dict[str, Any] = field(default_factory=dict)
    stacked: bool = False  # whether the files hold further rows, not further columns
    drop: list[str] = field(default_factory=list)


@cache
def catalogue() -> dict[str, Record]:
    """Every record, by the name of its data set."""
    entries = yaml.safe_load(CATALOGUE.read_text("utf-8"))
    return {name: _record(name, entry) for name, entry in entries.items()}


def look_up(name: str) -> Record:
    """The record of a data set in the catalogue, or of a table that a reader added."""
    if name not in catalogue() and (path := _own_record_path(name)).is_file():
        return _record(name, yaml.safe_load(path.read_text("utf-8")))
    check_choice(name, "the data set", catalogue())
    return catalogue()[name]


def add_own(table: pd.DataFrame, targets: list[str], about: str) -> str:
    """The name under which chapters can load a reader's table, which is saved in the cache."""
    content = table.to_parquet(compression="brotli")
    file = File("table.parquet.brotli", hashlib.sha256(content).hexdigest())
    name = f"own_{hashlib.sha256(content + repr(targets).encode()).hexdigest():.8}"
    entry: dict[str, Any] = {"targets": targets, "files": [vars(file)], "shape": list(table.shape)}
    entry |= {"about": about, "credit": "Your own", "licence": "not published"}
    write_atomically(_own_record_path(name).with_name(file.name), content)
    write_atomically(_own_record_path(name), yaml.safe_dump(entry))
    return name


def _record(name: str, entry: dict[str, Any]) -> Record:
    return Record(name=name, **entry | {"files": [File(**file) for file in entry["files"]]})  # type: ignore[arg-type]


def _own_record_path(name: str) -> Path:
    return cache_folder() / "data" / name / "record.yaml"
