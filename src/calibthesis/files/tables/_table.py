"""A user's table: its columns by name, as numbers, dates or labels."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calibthesis._checks import Array
from calibthesis.files._options import Options
from calibthesis.files._wording import counted
from calibthesis.files.tables._dates import ZONE, read_dates
from calibthesis.files.tables._grid import FOOTNOTE, Grid, normalise_name
from calibthesis.files.tables._numbers import null_if_missing, read_numbers
from calibthesis.files.tables._totals import total_rows

_ESCAPE = r"^'(\s*[-+=@])"  # how a CSV keeps a spreadsheet from running its text
_LARGEST = 1e100  # squares of it can still be summed
_SAMPLE = 200


def notes_of(*tables: "Table | None") -> list[str]:
    """Returns the tables' notes as sentences that name their files."""
    return [f"{table.path.name}: {note}." for table in tables if table for note in table.notes]


class Table:
    """A file's columns. Each is interpreted on demand, so a fault in an unused one does no harm.

    Every message names the file, and the row as a spreadsheet numbers it.
    """

    def __init__(self, path: Path, grid: Grid, options: Options, keep_totals: bool) -> None:
        self.path, self._options, self.rows = path, options, grid.rows
        self.notes, self._separator = grid.notes, grid.separator
        self.cells: dict[str, pa.Array] = {}
        self.unnamed: set[str] = set()
        self.files: Array | None = None  # each row's, if they come from a folder
        self._formats = cache(self._unambiguous_formats)
        filled = np.zeros(len(self.rows), dtype=int)
        for place, (name, column) in enumerate(zip(grid.names, grid.columns, strict=True), 1):
            filled += (present := _present(column))
            name = re.sub(_ESCAPE, r"\1", _label(name))
            if not name and not present.any():
                continue
            if not name or re.fullmatch(r"Unnamed: \d+", name):
                self.unnamed.add(name := name or f"column {place}")
            if name in self.cells:
                raise self.error(f"the header has {name!r} twice; rename column {place}")
            self.cells[name] = column
        self._trim(filled, keep_totals)
        if not len(self):
            raise self.error("it has no rows below a header" if self.cells else "it is empty")

    def __len__(self) -> int:
        return len(self.rows)

    def error(self, cause: str) -> ValueError:
        return ValueError(f"{self.path}: {cause}")

    def row(self, position: Any) -> str:
        """The row's number, with its file if the table is a folder's."""
        file = "" if self.files is None else f" of {self.files[position]}"
        return f"{self.rows[position]}{file}"

    def find(self, name: str) -> str | None:
        """The column of this name, whatever its spaces and letter case."""
        if name in self.cells:
            return name
        found = [column for column in self.cells if normalise_name(column) == normalise_name(name)]
        if len(found) > 1:
            raise self.error(f"{name!r} could be the column {found[0]!r} or {found[1]!r}")
        return found[0] if found else None

    def require(self, name: str) -> str:
        if (found := self.find(name)) is not None:
            return found
        close = get_close_matches(name, self.cells, 1)
        listed = ", ".join(f"{column[:60]!r}" for column in list(self.cells)[:12])
        advice = f"did you mean {close[0]!r}?" if close else f"its header begins {listed}"
        guess = [note for note in self.notes if "--encoding" in note]
        raise self.error("; ".join([f"it has no column {name!r}", advice, *guess]))

    def split(self, text: str) -> tuple[str, str]:
        """The parts of ``COL`` or ``COL=MEANING``, where either may hold an equals sign too."""
        cuts = [(text[: m.start()], text[m.end() :]) for m in re.finditer("=", text)]
        found = [(name, meaning) for name, meaning in [(text, ""), *cuts] if self.find(name)]
        return [*found, *cuts, (text, "")][0]

    def keep(self, rows: Array) -> "Table":
        """Returns this table, cut down in place to the rows of a mask or at some positions."""
        if rows.dtype != bool or not rows.all():
            chosen = np.arange(len(self))[rows]
            self.cells = {name: column.take(chosen) for name, column in self.cells.items()}
            self.rows = self.rows[chosen]
            self.files = None if self.files is None else self.files[chosen]
        return self

    def copy(self) -> "Table":
        other = copy(self)
        other.cells, other.notes = dict(self.cells), list(self.notes)
        return other

    def drop_rows_without(self, targets: Sequence[str], known: Array | None = None) -> None:
        """Drops, with a note, the rows that lack a target: a number, unless ``known`` says."""
        if known is None:
            known = np.logical_and.reduce([~np.isnan(self.numbers(name)) for name in targets])
        if not known.any():
            raise self.error(f"no row has a value for {' and '.join(map(repr, targets))}")
        if dropped := int((~known).sum()):
            self.notes.append(f"{counted(dropped, 'row with no target was')} dropped")
        self.keep(known)

    def refuse(self, name: str, faulty: Array, cause: str) -> None:
        """Raises for the first faulty row, if any; ``cause`` follows the cell's content."""
        if faulty.any():
            first, others = int(faulty.argmax()), int(faulty.sum()) - 1
            content = self.cells[name][first].as_py()
            shown = "is empty" if content in (None, "") else f"has {str(content)[:60]!r}"
            count = f" (and {others:,} more)" if others else ""
            raise self.error(f"column {name!r}, row {self.row(first)}{count} {shown}{cause}")

    def complete(self, names: Sequence[str]) -> Array:
        """Returns columns that must be numbers throughout, shape (n, len(names))."""
        columns = [self.numbers(name) for name in names]
        for name, values in zip(names, columns, strict=True):
            self.refuse(name, np.isnan(values), ", but a number is needed there")
        return np.column_stack(columns)

    def kind(self, name: str) -> str:
        """``numbers`` or ``dates`` if half of the cells are, ``empty``, or else ``text``."""
        column = self.cells[name]
        sample = _sample(column) if column.type == pa.string() else column
        if not _present(sample).any():
            return "empty"
        if normalise_name(name) in map(normalise_name, self._options.text):
            return "text"
        if column.type != pa.string():
            return "numbers" if _is_number(column) else "dates" if _is_date(column) else "text"
        if _has(sample, r"^0\d+$") and _has(null_if_missing(column), r"\pL"):  # 01, 02, ALL
            return "text"
        for kind, (read, ways) in _KINDS.items():
            if any(pd.notna(read(sample, way)).mean() >= 0.5 for way in ways):
                return kind
        return "text"

    def values(self, name: str, kind: str) -> Array:
        advice = f"; correct it, or pass --ignore or --text {name!r}"
        if kind == "text":
            return self.labels(name)
        return self.numbers(name, advice) if kind == "numbers" else self.dates(name, advice)

    def numbers(self, name: str, advice: str = "") -> Array:
        """Returns finite floats, with NaN where a value is missing."""
        column = self.cells[name]
        if _is_number(column):
            values = _floats(column)
        else:
            values = self._interpret(name, "numbers", self._mark, advice)
            percent = pc.ends_with(pc.utf8_rtrim_whitespace(self.text(name)), "%").fill_null(False)
            bare = ~np.asarray(percent) & (np.abs(values) > 0) & (percent.true_count > 0)
            self.refuse(name, bare, f", with no per cent sign, unlike other rows{advice}")
        self.refuse(name, np.abs(values) > _LARGEST, f", which is too large to work with{advice}")
        return values

    def holds_proportions(self, name: str) -> bool:
        """Whether a column holds numbers from 0 to 1, and no others."""
        with suppress(ValueError):
            return self.kind(name) == "numbers" and not (abs(self.numbers(name) - 0.5) > 0.5).any()
        return False

    def dates(self, name: str, advice: str = "", utc: bool = False) -> Array:
        """Returns what the local clock showed, or else times in UTC."""
        if _is_date(column := self.cells[name]):
            column = pc.local_timestamp(column) if self.zoned(name) and not utc else column
            return column.to_numpy(zero_copy_only=False).astype("datetime64[us]")
        return self._interpret(name, "dates", self._day_first, advice, utc=utc)

    def zoned(self, name: str) -> bool:
        column = self.cells[name]
        return bool(getattr(column.type, "tz", None)) or _has(self.text(name)[:_SAMPLE], ZONE)

    def labels(self, name: str) -> Array:
        """Returns tidy text, with None where a cell is empty."""
        codes, distinct = pd.factorize(self.text(name).to_pandas())
        tidy = map(_label, distinct)
        labels = [t.lower() if t.lower() in ("true", "false") else t or None for t in tidy]
        return np.array([*labels, None], dtype=object)[codes]

    def missing(self, name: str) -> Array:
        """Returns which cells are empty, or hold a word such as NA."""
        return np.asarray(null_if_missing(self.text(name)).is_null())

    def text(self, name: str) -> pa.Array:
        try:
            text = self.cells[name].cast(pa.string())
        except pa.ArrowException:
            raise self.error(
                f"column {name!r} holds {self.cells[name].type}; remove it, or pass --ignore"
            ) from None
        escaped = self._separator and pc.starts_with(text, "'").true_count
        return pc.replace_substring_regex(text, _ESCAPE, r"\1") if escaped else text

    def for_writing(self, name: str) -> pa.Array:
        """The cells as they were read. Only decimal commas change, as outputs have points."""
        if self.cells[name].type != pa.string():
            return self.cells[name]
        text = self.text(name)
        numeric = self._mark("") == "," and self.kind(name) == "numbers"
        if numeric and _fitting(null_if_missing(text).drop_null(), read_numbers, ","):
            return pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
        return text

    def _interpret(
        self, name: str, kind: str, choose: Callable[[str], Any], advice: str, **how: bool
    ) -> Array:
        """The values in the format that fits all cells. If two fit, ``choose`` has to decide."""
        (read, ways), cells = _KINDS[kind], null_if_missing(self.text(name))
        present = np.asarray(cells.is_valid())
        likely = _fitting(cells.drop_null()[:_SAMPLE], read, ways)
        readings = {way: read(cells, way, **how) for way in likely}
        readings = {way: v for way, v in readings.items() if not (present & pd.isna(v)).any()}
        if not readings:
            rare, usual = sorted((present & pd.isna(read(cells, way)) for way in ways), key=np.sum)
            self.refuse(name, rare & usual, f", which is not a {kind[:-1]}{advice}")
            model = f"{cells[usual.argmax()].as_py()!r} in row {self.row(usual.argmax())}"
            self.refuse(name, rare, f", written unlike {model}")
        first, second = (*readings.values(), *readings.values())[:2]
        if not (differing := (first != second) & present).any():
            return first
        way = choose(cells[differing.argmax()].as_py())
        self.refuse(name, differing & (way is None), _QUESTIONS[kind])
        return readings[way]

    def _mark(self, example: str) -> str | None:
        """The decimal mark for a column of numbers like 1.234: the one that the others use."""
        plain = "." in example and self._separator == ","  # commas between cells imply points
        if self._options.decimal:
            return "," if self._options.decimal == "comma" else "."
        return _only(self._formats("numbers") | ({"."} if plain else set()))

    def _day_first(self, example: str) -> bool | None:
        """Whether the day is first in a column of dates like 01/02/2024, as it is in the others."""
        stated = self._options.dates
        return stated == "day-first" if stated else _only(self._formats("dates"))

    def _unambiguous_formats(self, kind: str) -> set[Any]:
        """The decimal marks, or orders of day and month, that some column can only be read in."""
        samples = [_sample(c) for c in self.cells.values() if c.type == pa.string()]
        fits = [_fitting(sample, *_KINDS[kind]) for sample in samples]
        return {found[0] for found in fits if len(found) == 1}

    def _trim(self, filled: Array, keep_totals: bool) -> None:
        """Leaves out empty rows, notes set apart below the table, and totals."""
        end = np.flatnonzero(filled > 1).max(initial=-1) + 1 or len(self)
        apart = np.logical_or.accumulate((filled == 0) & (np.arange(len(self)) >= end))
        self.notes += [FOOTNOTE.format(row) for row in self.rows[apart & (filled > 0)][:1]]
        self.empty_rows = self.rows[(filled == 0) & ~apart]
        self.keep((filled > 0) & ~apart)
        numeric = [column for name, column in self.cells.items() if self.kind(name) == "numbers"]
        if numeric and not keep_totals:
            numbers = np.array([_floats(column, self._mark("") or ".") for column in numeric]).T
            totals = total_rows(np.where(abs(numbers) < _LARGEST, numbers, np.nan), len(self.cells))
            self.notes += [f"row {r} sums up the rest, and was left out" for r in self.rows[totals]]
            self.keep(~np.isin(np.arange(len(self)), totals))


_KINDS: dict[str, tuple[Callable[..., Array], Any]] = {
    "numbers": (read_numbers, ".,"),
    "dates": (read_dates, (True, False)),
}
_QUESTIONS = {
    "numbers": ", whose mark could be decimal or for thousands; pass --decimal point or comma",
    "dates": ", which could have the day or the month first; pass --dates day-first or month-first",
}


def _fitting(cells: pa.Array, read: Callable[..., Array], ways: Any) -> list[Any]:
    return [way for way in ways if pd.notna(read(cells, way)).all()]


def _only(options: set[Any]) -> Any:
    return next(iter(options)) if len(options) == 1 else None


def _sample(column: pa.Array) -> pa.Array:
    """Some cells that are not missing, spread over the column."""
    cells = null_if_missing(column[:: len(column) // _SAMPLE + 1]).drop_null()
    return cells if 2 * len(cells) > _SAMPLE else null_if_missing(column).drop_null()[:_SAMPLE]


def _floats(column: pa.Array, mark: str = ".") -> Array:
    if column.type == pa.string():
        return read_numbers(null_if_missing(column), mark)
    if pa.types.is_duration(column.type):
        return np.asarray(column) / np.timedelta64(1, "s")
    return np.asarray(column.cast(pa.float64(), safe=False))


def _present(column: pa.Array) -> Array:
    if column.type == pa.string():
        blank = pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)).fill_null(True)
    else:
        blank = column.is_null(nan_is_null=True)
    return ~blank.to_numpy(zero_copy_only=False)


def _has(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.match_substring_regex(cells, pattern).true_count)


def _label(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _is_number(column: pa.Array) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_duration)
    return any(test(column.type) for test in tests)


def _is_date(column: pa.Array) -> bool:
    return pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
