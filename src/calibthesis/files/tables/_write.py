"""Writes tables in which text stays text, whatever program opens them."""

import codecs
import io
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

_FORMULA = r"^(\s*[-+=@])"
_SIGNED = r"^\s*[-+][\d.,]+([eE][-+]?\d+)?%?\s*$"
_PLAIN = r"^(-?(0|[1-9]\d{0,14})(\.(0|\d{0,19}[1-9]))?(e-\d\d)?)?$"  # as its number is spelled
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")  # by ECMA-376
_SHEET_ROWS, _CELL_LENGTH = 1_048_575, 32_767
_EXACT = 10**15  # a spreadsheet rounds longer integers


def encode_table(columns: dict[str, Any], path: Path) -> bytes:
    """Returns the content of a file of the kind that ``path`` names."""
    check_table_name(path)
    try:
        return ENCODERS[path.suffix.lower()](pa.table(columns))
    except (pa.ArrowException, ValueError) as error:
        raise ValueError(f"{path} cannot be written: {error}") from None


def check_table_name(path: Path) -> None:
    """Refuses a name whose suffix is that of no format that can be written."""
    if path.suffix.lower() not in ENCODERS:
        raise ValueError(f"{path}: the name must end in one of {', '.join(ENCODERS)}")


def _delimited(table: pa.Table, separator: str) -> bytes:
    names = _escape_formulas(pa.array(table.column_names)).to_pylist()
    columns = [_escape_formulas(_whole_seconds(_as_text(column))) for column in table.columns]
    texts = [column for column in columns if column.type == pa.string()]
    plain = not any(pc.any(pc.match_substring_regex(c, '[,\t"\r\n]')).as_py() for c in texts)
    quoting = "none" if plain else "needed"  # which would quote carried numbers too
    options = pyarrow.csv.WriteOptions(delimiter=separator, quoting_style=quoting)
    pyarrow.csv.write_csv(pa.table(columns, names), file := io.BytesIO(), options)
    content = file.getvalue()
    return content if content.isascii() else codecs.BOM_UTF8 + content  # which Excel needs


def _as_text(column: pa.Array) -> pa.Array:
    """The column as text, unless it holds numbers, booleans or dates without a time zone."""
    kind, types = column.type, pa.types
    tests = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean, types.is_date)
    if any(test(kind) for test in tests) or (types.is_timestamp(kind) and not kind.tz):
        return column
    return column.cast(pa.string())


def _whole_seconds(column: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(column.type):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.timestamp("s"))
    return column


def _escape_formulas(column: pa.Array) -> pa.Array:
    """The column with an apostrophe before any text that a spreadsheet would run as a formula."""
    if column.type != pa.string():
        return column
    escaped = pc.replace_substring_regex(column, _FORMULA, r"'\1")
    return pc.if_else(pc.match_substring_regex(column, _SIGNED), column, escaped)


def _as_numbers(column: pa.Array) -> pa.Array:
    """The column as numbers, unless a cell would lose by it, as 007, 1.10 and 12E3 would."""
    if column.type != pa.string() or not pc.all(pc.match_substring_regex(column, _PLAIN)).as_py():
        return column
    fractions = pc.any(pc.match_substring_regex(column, "[.e]")).as_py()
    return pc.if_else(pc.equal(column, ""), None, column).cast("double" if fractions else "int64")


def _parquet(table: pa.Table) -> bytes:
    table = pa.table([_as_numbers(column) for column in table.columns], table.column_names)
    pyarrow.parquet.write_table(table, file := io.BytesIO())
    return file.getvalue()


def _workbook(table: pa.Table) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell.cell import Cell

    def cell(value: Any) -> Any:
        if not (isinstance(value, str) or (isinstance(value, int) and abs(value) >= _EXACT)):
            return value
        escaped = _UNSAFE.sub(lambda found: f"_x{ord(found[0]):04X}_", str(value))
        text = Cell(sheet, row=1, column=1, value=escaped)
        text.data_type = "s"  # and not a formula or an error value
        return text

    columns = [_as_text(_as_numbers(column)) for column in table.columns]
    longest = [pc.max(pc.utf8_length(c)).as_py() or 0 for c in columns if c.type == pa.string()]
    if len(table) > _SHEET_ROWS or max(longest, default=0) > _CELL_LENGTH:
        raise ValueError(
            f"a sheet holds {_SHEET_ROWS:,} rows and {_CELL_LENGTH:,} characters in a cell; "
            "write CSV or Parquet"
        )
    book = Workbook(write_only=True)
    sheet = book.create_sheet("Forecast")
    sheet.append([cell(name) for name in table.column_names])
    for row in zip(*(column.to_pylist() for column in columns), strict=True):
        sheet.append([cell(value) for value in row])
    book.save(file := io.BytesIO())
    return file.getvalue()


ENCODERS: dict[str, Callable[[pa.Table], bytes]] = {
    ".csv": partial(_delimited, separator=","),
    ".tsv": partial(_delimited, separator="\t"),
    ".xlsx": _workbook,
    ".parquet": _parquet,
}
