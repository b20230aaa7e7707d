"""What every reader returns, and how it tells the header from a title above it."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from calibthesis._checks import Array

PREAMBLE = 100  # the rows among which the header is sought
FOOTNOTE = "row {} begins a note below the table, which was left out"


@dataclass
class Grid:
    """The cells below the header, not yet interpreted."""

    names: list[str]
    columns: list[pa.Array]
    rows: Array  # each row's number, as a spreadsheet shows it
    separator: str = ""
    notes: list[str] = field(default_factory=list)


class Header(NamedTuple):
    found: int  # how many of the wanted names it holds
    filled: int
    position: int  # of its last row
    names: Sequence[Any] = ()


def normalise_name(name: str) -> str:
    """The form in which names are compared: blind to case, spaces and underscores.

    Between digits they stand for a point, so that ``q0_5`` is ``q0.5`` and not ``q05``.
    """
    name = re.sub(r"(?<=\d)[\s_]+(?=\d)", ".", unicodedata.normalize("NFKC", name).casefold())
    return re.sub(r"[\s_]", "", name)


def find_header(rows: Sequence[Sequence[Any]], wanted: Sequence[str]) -> Header:
    """The first of the fullest rows among those that hold most of the names wanted."""
    keys = {normalise_name(name) for name in wanted} - {""}
    candidates = [Header(0, 0, 0)]
    for start in range(min(len(rows), PREAMBLE)):
        position, row = _stacked(rows, start)
        cells = [normalise_name(str(cell)) for cell in row]
        if any(cells):  # the first cell always counts, since pandas leaves its index unnamed
            filled = 1 + sum(map(bool, cells[1:]))
            found = len(keys.intersection([*cells, *(normalise_name(str(c)) for c in rows[start])]))
            candidates.append(Header(found, filled, position, row))
    return max(candidates, key=lambda header: (header.found, header.filled))


def _stacked(rows: Sequence[Sequence[Any]], start: int) -> tuple[int, Sequence[Any]]:
    """The last row of a header, and its names. That of pandas, and so of sktime, may have several.

    They leave the index blank, and repeat a name above each of its columns. A further row may name
    the index. The names are joined, as in ``sales 0.1``.
    """
    names = rows[start]
    for end, row in enumerate(rows[start + 1 : start + 5], start):
        given = [name for name in names if name != ""]
        if len(row) != len(names) or not given or names[0] != "":
            return end, names
        pairs = list(zip(names, row, strict=True))
        below = len(set(given)) < len(given) and all((a == "") == (b == "") for a, b in pairs)
        beside = end > start and all((a == "") != (b == "") for a, b in pairs)
        if not (below or beside):
            return end, names
        names = [f"{a} {b}".strip() for a, b in pairs]
    return start, rows[start]
