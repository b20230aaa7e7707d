"""Reads the files of a folder as one table, as a forecast hub keeps them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa

from calibthesis.files._wording import counted, listed
from calibthesis.files.tables._limits import check_shape
from calibthesis.files.tables._table import Table
from calibthesis.files.tables._write import ENCODERS


def table_files(folder: Path) -> list[Path]:
    """Returns the tables in a folder and below it."""
    return [path for path in _visible(folder) if path.suffix.lower() in ENCODERS]


def read_folder(folder: Path, read: Callable[[Path], Table], truth: Path | None) -> Table:
    """Returns the rows of all its tables. Subfolders name the models, in a column ``model_id``."""
    folder = hub if (hub := folder / "model-output").is_dir() else folder
    parts, rows = [], 0
    for path in table_files(folder):
        if not (truth and path.samefile(truth)):
            parts.append(read(path))
            check_shape(rows := rows + len(parts[-1]), len(parts[-1].cells))
    if not parts:
        raise ValueError(f"{folder}: it holds no file that ends in {', '.join(ENCODERS)}")
    files = [part.path.relative_to(folder) for part in parts]
    notes = [f"{counted(len(parts), 'file was')} read"]
    if others := [path.name for path in _visible(folder) if path.suffix.lower() not in ENCODERS]:
        notes[0] += f", and not {listed(others, 3)}"
    for part, file in zip(parts, files, strict=True):
        notes += [f"in {file}, {note}" for note in part.notes]
        if len(file.parts) > 1 and not part.find("model_id"):
            part.cells["model_id"] = pa.repeat(file.parts[0], len(part))
    whole = parts[0].copy()
    for part in parts:
        for name in part.cells:
            if part is parts[0] or not whole.find(name):
                whole.cells[name] = _stacked(parts, name)
    whole.path, whole.notes, whole.empty_rows = folder, notes, whole.empty_rows[:0]
    whole.rows = np.concatenate([part.rows for part in parts])
    whole.files = np.array(files, dtype=object).repeat([len(part) for part in parts])
    return whole


def _visible(folder: Path) -> list[Path]:
    """Its files, without those of git or the locks of a spreadsheet."""
    found = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    return [folder / path for path in found if not any(p[0] in ".~" for p in path.parts)]


def _stacked(parts: list[Table], name: str) -> pa.Array:
    """A column of all the parts: as text if its type varies, and empty where a part lacks it."""
    found = {part: own for part in parts if (own := part.find(name))}
    columns = {part: part.cells[own] for part, own in found.items()}
    if len(types := {column.type for column in columns.values()}) > 1:
        columns, types = {part: part.text(own) for part, own in found.items()}, {pa.string()}
    return pa.concat_arrays([columns.get(part, pa.nulls(len(part), *types)) for part in parts])
