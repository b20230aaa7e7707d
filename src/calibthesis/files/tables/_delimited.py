"""Reads CSV, TSV and their relatives."""

import csv
import io
import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import pyarrow as pa
from bs4 import UnicodeDammit

from calibthesis.files.tables._grid import FOOTNOTE, PREAMBLE, Grid, find_header
from calibthesis.files.tables._limits import LIMITS, check_shape

logging.getLogger("bs4.dammit").disabled = True  # it would print the failure that is raised here

_SEPARATORS = ",;\t| "
_SAMPLE = 500_000  # characters, and whatever else completes a line
_BATCH = 500_000  # cells that are Python objects at one time


def read_delimited(content: bytes, wanted: Sequence[str], encoding: str | None) -> Grid:
    text, notes = _decode(content, encoding)
    text = text.replace("\0", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\n\x1a")
    csv.field_size_limit(LIMITS["bytes"])
    sample = text[: text.find("\n", _SAMPLE) + 1 or None]
    separator = max(_SEPARATORS, key=lambda mark: _separator_rank(sample, mark, wanted))
    _, _, position, names = find_header(_first_rows(sample, separator), wanted)
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")  # a quarter of a StringIO's size
    next(islice(_reader(lines, separator), position, None), None)
    check_shape(text.count("\n"), len(names))
    stream = chain.from_iterable(_rows(lines, separator, names, position + 2, notes))
    batches = iter(lambda: list(islice(stream, _BATCH)), [])
    cells = pa.chunked_array([pa.array(b, pa.string()) for b in batches], pa.string())
    cells, width = cells.combine_chunks(), len(names)
    rows = np.arange(len(cells) // max(width, 1))
    columns = [cells.take(rows * width + place) for place in range(width)]
    return Grid(list(names), columns, position + 2 + rows, separator, notes)


def _decode(content: bytes, encoding: str | None) -> tuple[str, list[str]]:
    """Returns the text, and a note if its encoding had to be guessed."""
    if encoding or not content:
        try:
            return content.decode(encoding or "ascii").lstrip("\ufeff"), []
        except (LookupError, UnicodeError) as error:
            raise ValueError(f"--encoding {encoding} does not fit: {error}") from None
    # A table has too few words for a detector, which would garble UTF-8 and Western letters.
    found = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"])
    if (text := found.unicode_markup) is None or found.contains_replacement_characters:
        raise ValueError("it is not an xlsx workbook, Parquet or known text; try --encoding")
    name = found.original_encoding or "utf-8"
    note = f"it is not plain UTF-8 and was read as {name}; if letters look wrong, pass --encoding"
    guessed = not name.startswith("utf") or "\0" in text[:2]
    return text, [note] if guessed else []


def _reader(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _first_rows(sample: str, separator: str) -> list[list[str]]:
    """The rows that may hold the header. Between spaces, a comment would pass for one."""
    rows = list(islice(_reader(io.StringIO(sample), separator), PREAMBLE))
    if separator != " ":
        check_shape(1, max(map(len, rows), default=0))
    return [[] if separator == " " and "".join(row).startswith("#") else row for row in rows]


def _separator_rank(sample: str, separator: str, wanted: Sequence[str]) -> tuple[int, ...]:
    """A separator's rank: it should reveal the names wanted, and cut rows as it cuts the header."""
    rows = _first_rows(sample, separator)
    header = find_header(rows, wanted)
    widths = [len(row) for row in rows[header.position :]]
    agreeing = sum(width == widths[0] > 1 for width in widths)
    return header.found, agreeing, separator != " ", header.filled


def _rows(
    lines: Iterable[str], separator: str, names: Sequence[str], first: int, notes: list[str]
) -> Iterator[list[str]]:
    """Rows of full width. Only blanks, stray separators and a footnote may be ragged."""
    named = max((place + 1 for place, name in enumerate(names) if name.strip()), default=0)
    width, number, footnote = len(names), first - 1, 0
    try:
        for number, row in enumerate(_reader(lines, separator, strict=True), first):
            if len(row) == width and not footnote:
                yield row
            elif not footnote and not "".join(row[width:] if len(row) >= named else row).strip():
                yield (row + [""] * width)[:width]
            elif len(row) == 1 or not "".join(row).strip():
                footnote = footnote or number
            else:
                found = f"{footnote} has one cell" if footnote else f"{number} has {len(row)} cells"
                commas = separator == "," and len(row) > width
                hint = "; are decimal commas left unquoted?" if commas else ""
                raise ValueError(f"row {found}, but the header has {width}{hint}")
    except csv.Error:
        raise ValueError(f"row {number + 1} has an unmatched quotation mark") from None
    if footnote:
        notes.append(FOOTNOTE.format(footnote))
