"""Matches rows by the columns that identify them, within a table or between tables."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from calibthesis._checks import Array
from calibthesis.files._options import Options
from calibthesis.files.tables import Table, normalise_name

_EXACT = 1e15  # longer identifiers would be rounded as numbers


def stated_keys(table: Table, options: Options) -> list[str]:
    """The columns of ``--keys``. Pairs such as ``a=b`` alone leave all the others as keys."""
    if not any(map(table.find, options.keys)) and all("=" in key for key in options.keys):
        return []
    return [table.require(table.split(key)[0]) for key in options.keys]


def shared_keys(tables: Sequence[Table], taken: Collection[str], options: Options) -> list[str]:
    """The named columns that all tables have, of those in ``--keys`` if it is given."""
    first, skipped = tables[0], set(map(normalise_name, taken))
    names = stated_keys(first, options) or [n for n in first.cells if n not in first.unnamed]
    return [n for n in names if normalise_name(n) not in skipped and all(t.find(n) for t in tables)]


def row_codes(columns: Sequence[Array], rows: int) -> Array:
    """One code for each distinct row of these columns, counted in order of appearance."""
    codes = np.zeros(rows, dtype=np.int64)
    for column in columns:
        own, distinct = pd.factorize(column, use_na_sentinel=False)
        codes = pd.factorize(codes * len(distinct) + own)[0]
    return codes


def random_terms(columns: Sequence[Array]) -> list[Array]:
    """A random integer for each value of each column.

    Their sum stands for the row, and a subtraction leaves a column out of it.
    """
    rng, codes = np.random.default_rng(0), (row_codes([c], len(c)) for c in columns)
    return [rng.integers(2**64, size=own.max() + 1, dtype=np.uint64)[own] for own in codes]


def key_codes(tables: Sequence[Table], keys: Sequence[str]) -> list[Array]:
    """Each table's rows as codes, which are equal where the keys are, however they are spelled."""
    ends = np.cumsum([len(table) for table in tables])
    columns = [np.concatenate(_comparable(tables, key)) for key in keys]
    return np.split(row_codes(columns, ends[-1]), ends[:-1])


def positions(wanted: Array, codes: Array) -> Array:
    """Where each wanted code is among ``codes``, or −1."""
    places = np.full(max(wanted.max(initial=0), codes.max(initial=0)) + 1, -1)
    places[codes] = np.arange(len(codes))
    return places[wanted]


def duplicate_rows(table: Table, codes: Array) -> str | None:
    """Words for the first two rows of one code, or None. A negative code matches no other."""
    again = pd.Index(codes).duplicated() & (codes >= 0)
    if not again.any():
        return None
    first, second = np.flatnonzero(codes == codes[again.argmax()])[:2]
    return f"rows {table.row(first)} and {table.row(second)}"


def mismatch(tables: Sequence[Table], keys: Sequence[str]) -> str:
    """Why no rows match: a key in which the tables have no value in common, if there is one."""
    for key in keys:
        if not set.intersection(*map(set, key_codes(tables, [key]))):
            examples = " and ".join(repr(t.labels(t.require(key))[0]) for t in tables[:2])
            return f"; {key!r} has no value in common (it begins {examples})"
    return ""


def plain_label(label: str) -> str:
    """The one spelling of 01, 1 and 1.0, since a spreadsheet turns each into the others."""
    return re.sub(r"^(-?)0*(\d+)([.,]0+)?$", r"\1\2", label)


def _comparable(tables: Sequence[Table], key: str) -> list[Array]:
    columns = [(table, table.require(key)) for table in tables]
    kinds = {table.kind(name) for table, name in columns}
    if kinds == {"dates"}:
        utc = all(table.zoned(name) for table, name in columns)
        return [table.dates(name, utc=utc) for table, name in columns]
    if kinds == {"numbers"}:
        with suppress(ValueError):  # a word among them makes them labels
            numbers = [table.numbers(name) for table, name in columns]
            if not any((np.abs(values) > _EXACT).any() for values in numbers):
                return numbers
    labels = (pd.factorize(table.labels(name)) for table, name in columns)
    return [np.array([*map(plain_label, found), None], object)[codes] for codes, found in labels]
