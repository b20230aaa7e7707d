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
    position: int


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
    for position, row in enumerate(rows[:PREAMBLE]):
        cells = [normalise_name(str(cell)) for cell in row]
        if any(cells):  # the first cell always counts, since pandas leaves its index unnamed
            filled = 1 + sum(map(bool, cells[1:]))
            candidates.append(Header(len(keys.intersection(cells)), filled, position))
    return max(candidates, key=lambda header: (header.found, header.filled))
