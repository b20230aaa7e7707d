"""Reads xlsx workbooks."""

import datetime
import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from calibthesis.files.tables._grid import PREAMBLE, Grid, find_header, normalise_name
from calibthesis.files.tables._limits import WORKBOOK_LIMITS, check_bytes, check_shape
from calibthesis.files.tables._numbers import as_plain_text

_ROW = re.compile(rb'row r="(\d+)"')
_COLUMN = re.compile(rb' r="([A-Z]+)\d+"(?![^<>]*/>)')  # of cells that hold something
_SHARED = re.compile(rb't="s"[^<>]*><[^<>]*>(\d+)')


def read_workbook(content: bytes, wanted: Sequence[str], chosen: str | None, flag: str) -> Grid:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(_inspected(content)))
        sheets = {name: book.get_sheet_by_name(name) for name in _candidates(book, chosen)}
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"it is not a readable xlsx workbook ({error})") from None
    headers = {
        name: find_header(sheet.to_python(False, PREAMBLE), wanted)
        for name, sheet in sheets.items()
    }
    best = max(headers.values(), key=lambda header: (header.found, header.filled))
    rivals = [n for n, h in headers.items() if h.found == best.found and 2 * h.filled > best.filled]
    if best.found and len(rivals) > 1:
        raise ValueError(
            f"the sheets {', '.join(map(repr, rivals))} could each be meant; name one with {flag}"
        )
    name = next(name for name, header in headers.items() if header == best)
    names, body = best.names, sheets[name].to_python(False)[best.position + 1 :]
    check_shape(len(body), len(names), WORKBOOK_LIMITS)
    columns = [_column([row[place] for row in body]) for place in range(len(names))]
    notes = [f"the sheet {name!r} was read"] if len(sheets) > 1 else []
    rows = best.position + 2 + np.arange(len(body))
    return Grid([_text(name) for name in names], columns, rows, notes=notes)


def _candidates(book: CalamineWorkbook, chosen: str | None) -> list[str]:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if chosen is None:
        names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    else:
        names = [
            sheet.name for sheet in sheets if normalise_name(sheet.name) == normalise_name(chosen)
        ]
    if not names:
        present = ", ".join(repr(sheet.name) for sheet in sheets) or "none"
        raise ValueError(f"it has no sheet {chosen or 'on view'!r}; its sheets are {present}")
    return names


def _inspected(content: bytes) -> bytes:
    """The workbook with its error values as text. One that would pass the limits is refused.

    The parser fills the rectangle between a sheet's farthest cells, copies a shared text into
    every cell that uses it, and would read ``#DIV/0!`` as an empty cell.
    """
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if not any(name.lower().endswith("workbook.xml") for name in archive.namelist()):
            raise ValueError("it is an archive, but not an xlsx workbook")
        size = sum(member.file_size for member in archive.infolist())
        check_bytes(size, "expands to", WORKBOOK_LIMITS)
        parts = {}
        for member in archive.infolist():
            with archive.open(member) as part:
                parts[member.filename] = part.read(member.file_size + 1)
    shared = next((xml for name, xml in parts.items() if "sharedstrings" in name.lower()), b"")
    lengths = [len(item) for item in re.split(rb"</(?:\w+:)?si>", shared)]
    sheets = [xml for xml in parts.values() if b"sheetData" in xml]
    for xml in sheets:
        check_shape(*_extent(xml), WORKBOOK_LIMITS)
        size += sum(lengths[min(int(item), len(lengths) - 1)] for item in _SHARED.findall(xml))
        check_bytes(size, "expands to", WORKBOOK_LIMITS)
    if not any(b' t="e"' in xml for xml in sheets):
        return content
    with zipfile.ZipFile(mended := io.BytesIO(), "w") as archive:
        for name, xml in parts.items():
            archive.writestr(name, xml.replace(b' t="e"', b' t="str"'))
    return mended.getvalue()


def _extent(xml: bytes) -> tuple[int, int]:
    """The last row and column that hold a value. Formatted but empty cells do not count."""
    end = max(xml.rfind(b"v>"), xml.rfind(b"is>"))
    rows = max(map(int, _ROW.findall(xml, 0, max(end, 0))), default=xml.count(b"<row", 0, end))
    letters = max(set(_COLUMN.findall(xml)), key=lambda name: (len(name), name), default=b"A")
    return rows, sum((letter - 64) * 26**place for place, letter in enumerate(letters[::-1][:9]))


def _column(cells: list[Any]) -> pa.Array:
    """Numbers or dates if all cells are, and otherwise text, to be read like a CSV's cells."""
    values = [None if cell == "" else cell for cell in cells]
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {int, float}:
        return pa.array([None if v is None else float(v) for v in values], pa.float64())
    if kinds == {datetime.date}:
        return pa.array(values)
    if kinds <= {datetime.date, datetime.datetime}:
        return pa.array(np.array(values, "datetime64[us]"))
    return pa.array([_text(cell) for cell in cells], pa.string())


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return as_plain_text(cell)
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)
