"""Matches rows by the columns that identify them, within a table or between tables."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from calibthesis._checks import Array
from calibthesis.files._options import Options
from calibthesis.files._wording import counted, listed
from calibthesis.files.tables import Table, normalise_name

_EXACT = 1e15  # longer identifiers would be rounded as numbers


def shared_keys(tables: Sequence[Table], taken: Collection[str], options: Options) -> list[str]:
    """The named columns that all tables have, of those in ``--keys`` if it is given."""
    first, skipped = tables[0], set(map(normalise_name, taken))
    names = map(first.require, options.keys) if options.keys else first.cells
    return [
        name
        for name in names
        if normalise_name(name) not in skipped
        and (options.keys or name not in first.unnamed)
        and all(table.find(name) for table in tables)
    ]


def row_codes(columns: Sequence[Array], rows: int) -> Array:
    """One code for each distinct row of these columns, counted in order of appearance."""
    codes = np.zeros(rows, dtype=np.int64)
    for column in columns:
        own, distinct = pd.factorize(column, use_na_sentinel=False)
        codes = pd.factorize(codes * len(distinct) + own)[0]
    return codes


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
    first, second = table.rows[codes == codes[again.argmax()]][:2]
    return f"rows {first} and {second}"


def mismatch(tables: Sequence[Table], keys: Sequence[str]) -> str:
    """Why no rows match: a key in which the tables have no value in common, if there is one."""
    for key in keys:
        if not set.intersection(*map(set, key_codes(tables, [key]))):
            examples = " and ".join(repr(t.labels(t.require(key))[0]) for t in tables[:2])
            return f"; {key!r} has no value in common (it begins {examples})"
    return ""


def join_truth(table: Table, truth: Table, options: Options) -> None:
    """Gives the table the targets of ``truth``, which are empty where it has no such row."""
    targets, source = [truth.require(name) for name in options.target], truth.path.name
    if not (keys := shared_keys([table, truth], targets, options)):
        raise truth.error(f"it shares no column with {table.path} by which to match rows")
    own, theirs = key_codes([table, truth], keys)
    if not (used := np.isin(theirs, own)).any():
        raise truth.error(
            f"no row matches {table.path} on {listed(keys)}{mismatch([table, truth], keys)}; "
            "name the columns to match on with --keys"
        )
    if rows := duplicate_rows(truth, np.where(used, theirs, -1)):
        raise truth.error(
            f"{rows} have the same {listed(keys)}, so a forecast would match both; remove one, or "
            "give the column that tells them apart the same name in both files"
        )
    found = positions(own, theirs)
    for name in targets:
        values = truth.numbers(name) if truth.kind(name) == "numbers" else truth.labels(name)
        if existing := table.find(name):
            table.notes.append(f"its own column {existing!r} was replaced by that of {source}")
        cells = pa.array(values, from_pandas=True).take(pa.array(found, mask=found < 0))
        table.cells[existing or name] = cells
    table.notes.append(
        f"observations come from {source}, matched on {listed(keys)}; "
        f"{counted((found < 0).sum(), 'forecast')} and {counted((~used).sum(), 'observation')} "
        "had no match"
    )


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
