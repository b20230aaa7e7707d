"""Looks up observations in a file of their own."""

import numpy as np
import pandas as pd
import pyarrow as pa

from calibthesis._checks import Array
from calibthesis.files._keys import duplicate_rows, key_codes, mismatch, positions, shared_keys
from calibthesis.files._options import Options
from calibthesis.files._wording import counted, listed
from calibthesis.files.tables import Table

_ADVICE = "name the columns to match on with --keys, as in date=day if the truth has another name"


def join_truth(table: Table, truth: Table, options: Options) -> None:
    """Gives the table the targets of ``truth``, which are empty where it has no such row."""
    truth = truth.copy()
    targets, source = [truth.require(name) for name in options.target], truth.path.name
    _rename_keys(table, truth, targets, options)
    as_of = None if "as_of" in options.keys else truth.find("as_of")
    if not (keys := shared_keys([table, truth], [*targets, *filter(None, [as_of])], options)):
        raise truth.error(
            f"it shares no column with {table.path} by which to match rows; {_ADVICE}"
        )
    if as_of and not (latest := _latest(truth, keys, as_of)).all():
        older = counted((~latest).sum(), "row was")
        table.notes.append(f"of {source}, the latest {as_of!r} is used, so {older} skipped")
        truth.keep(latest)
    own, theirs = key_codes([table, truth], keys)
    if not (used := np.isin(theirs, own)).any():
        cause = mismatch([table, truth], keys)
        raise truth.error(f"no row matches {table.path} on {listed(keys)}{cause}; {_ADVICE}")
    if rows := duplicate_rows(truth, np.where(used, theirs, -1)):
        raise truth.error(
            f"{rows} have the same {listed(keys)}, so a forecast would match both; remove one, or "
            f"{_ADVICE}"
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


def _rename_keys(table: Table, truth: Table, targets: list[str], options: Options) -> None:
    """Gives one name to each pair of ``--keys``, and to an unnamed index and the column like it."""
    for own, theirs in map(table.split, options.keys):
        if theirs:
            cells = truth.cells.pop(truth.require(theirs))
            truth.cells.pop(truth.find(own) or "", None)
            truth.cells[table.require(own)] = cells
            table.unnamed = table.unnamed - {table.require(own)}
    # An index of numbers may only count the rows, and would match any other count.
    for index in [n for n in table.cells if n in table.unnamed and table.kind(n) != "numbers"]:
        shares = {}
        for name in truth.cells:
            if name not in targets and (name in truth.unnamed or not table.find(name)):
                other = truth.copy()
                other.cells = {index: truth.cells[name]}
                wanted, given = key_codes([table, other], [index])
                shares[name] = np.isin(wanted, given).mean()
        if any(shares.values()):
            best = max(shares, key=shares.__getitem__)
            name = f"index ({best})" if best in truth.unnamed else best
            table.cells[name], truth.cells[name] = table.cells.pop(index), truth.cells.pop(best)


def _latest(truth: Table, keys: list[str], as_of: str) -> Array:
    """Which rows are the last version of their observation."""
    versions = pd.Series(truth.values(as_of, truth.kind(as_of))).rank(na_option="top")
    return np.asarray(versions == versions.groupby(key_codes([truth], keys)[0]).transform("max"))
