"""The columns that are written, and the checks on where they go."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

import pyarrow as pa

from calibthesis._checks import Array
from calibthesis._files import write_atomically
from calibthesis.files.tables import Table, normalise_name, table_files
from calibthesis.forecasts import QuantileForecast


def quantile_name(level: float, prefix: str = "") -> str:
    return f"{prefix}q{level:.12f}".rstrip("0")


def quantile_columns(forecast: QuantileForecast, prefix: str = "") -> dict[str, Array]:
    pairs = zip(forecast.levels, forecast.quantiles.T, strict=True)
    return {quantile_name(level, prefix): values for level, values in pairs}


def carried_columns(
    table: Table, added: Collection[str], replaced: Collection[str] = ()
) -> dict[str, pa.Array]:
    """The columns that pass from the new rows to the output, beside those ``added``."""
    kept = [name for name in table.cells if name not in replaced]
    keys = set(map(normalise_name, added))
    for name in kept:
        if normalise_name(name) in keys:
            raise table.error(f"it already has a column {name!r}; rename or remove it")
    return {"" if n == "column 1" and n in table.unnamed else n: table.for_writing(n) for n in kept}


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Refuses, before any work, an output that would replace an input or could not be written."""
    each = (table_files(path) if path.is_dir() else [path] for path in inputs if path)
    taken = {path: "an input" for paths in each for path in paths}
    for path in filter(None, outputs):
        for other, role in taken.items():
            if _same(path, other):
                raise ValueError(f"{path} is also {role}; choose another name")
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} is a folder or a device; name a file")
        folder = next(parent for parent in _real(path).parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
            raise ValueError(f"{path} cannot be written, as {folder} is not a writable folder")
        taken[path] = "another output"


def write(path: Path, content: bytes | str) -> None:
    try:
        write_atomically(_real(path), content)
    except OSError as error:
        raise ValueError(f"{path} cannot be written: {error.strerror}") from None


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _same(first: Path, second: Path) -> bool:
    first, second = _real(first), _real(second)
    return first.samefile(second) if first.exists() and second.exists() else first == second
