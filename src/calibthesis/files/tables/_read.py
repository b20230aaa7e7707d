"""Tells a file's format by its content, and reads it."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from calibthesis.files._options import Options
from calibthesis.files.tables._delimited import read_delimited
from calibthesis.files.tables._folder import read_folder
from calibthesis.files.tables._grid import Grid
from calibthesis.files.tables._limits import LIMITS, check_bytes
from calibthesis.files.tables._parquet import read_parquet
from calibthesis.files.tables._table import Table
from calibthesis.files.tables._workbook import read_workbook


def read_table(
    path: Path,
    wanted: Sequence[str],
    options: Options,
    *,
    sheet_flag: str = "--sheet",
    keep_totals: bool = False,
) -> Table:
    """Returns the table in a file or a folder of files. Its header should hold ``wanted``."""
    if path.is_dir():
        how = partial(read_table, sheet_flag=sheet_flag, keep_totals=keep_totals)
        truth = None if options.truth == path else options.truth
        return read_folder(path, lambda file: how(file, wanted, options), truth)
    try:
        check_bytes(path.stat().st_size)
        with path.open("rb") as file:
            content = file.read(None if path.is_file() else LIMITS["bytes"] + 1)
        check_bytes(len(content))
        grid = _read(content, wanted, options, sheet_flag)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror or error}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return Table(path, grid, options, keep_totals)


def _read(content: bytes, wanted: Sequence[str], options: Options, sheet_flag: str) -> Grid:
    if content.startswith(b"PK\x03\x04"):
        return read_workbook(content, wanted, options.sheet, sheet_flag)
    if content.startswith(b"PAR1\x15") or content[:4] == content[-4:] == b"PAR1":
        return read_parquet(content)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError("it is an old or password-protected workbook; save it as xlsx or CSV")
    if content.startswith((b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ")):
        raise ValueError("it is compressed; unpack it first")
    return read_delimited(content, wanted, options.encoding)
