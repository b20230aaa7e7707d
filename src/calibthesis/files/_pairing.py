"""Pairs the rows of several models by what identifies them."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from calibthesis._checks import Array
from calibthesis.files._keys import duplicate_rows, key_codes, mismatch, random_terms, shared_keys
from calibthesis.files._options import Options
from calibthesis.files._source import Source
from calibthesis.files._wording import listed
from calibthesis.files.tables import Table

_CHANGES = 20  # observations that change this often do not agree row by row through chance


def pair(
    complete: list[Source], others: list[Source], options: Options
) -> tuple[list[Array], list[str]]:
    """Returns each model's rows as codes, which are equal in paired rows, and notes on how."""
    sources = complete + others
    tables = [source.table for source in sources]
    in_order = [np.arange(len(table)) for table in tables]
    if all(_alike([getattr(t, name) for t in tables]) for name in ("path", "rows", "files")):
        return in_order, []
    taken = set(sources[0].targets).union(*(source.outputs for source in sources))
    keys, y = shared_keys(tables, taken, options), _observation_codes(sources)
    outputs = [] if options.keys else _disagreeing(tables, keys, np.concatenate(y))
    keys = [key for key in keys if key not in outputs]
    codes = key_codes(tables, keys)
    repeats = [
        (t, rows) for t, c in zip(tables, codes, strict=True) if (rows := duplicate_rows(t, c))
    ]
    matched = (np.bincount(np.concatenate(codes[: len(complete)])) == len(complete)).sum()
    lined_up = not options.keys and _alike(y) and np.count_nonzero(np.diff(y[0])) >= _CHANGES
    if (repeats and _alike(codes)) or (lined_up and (repeats or matched < len(y[0]))):
        return in_order, ["Rows were paired by their order, as no columns identify them all."]
    if repeats:
        table, rows = repeats[0]
        cause = f"{rows} have the same {listed(keys)}" if keys else "no column identifies its rows"
        raise table.error(
            f"{cause}, so they cannot be paired with another model's; add a column that does, or "
            "give all models the same rows in the same order"
        )
    if not matched:
        raise ValueError(
            f"the models share no row by {listed(keys)}{mismatch(tables[: len(complete)], keys)}; "
            "name the columns that identify a row with --keys"
        )
    unused = f", and not on {listed(outputs)}, on which the models disagree" if outputs else ""
    return codes, [f"Rows were matched on {listed(keys)}{unused}."]


def check_observations(source: Source, first: Source, rows: Array) -> None:
    """Refuses a source whose observations are not those of the first, in these of its rows."""
    own, y = source.observations()[:, 0], first.observations()[rows, 0]
    # One model may have saved its observations as float32.
    same = own == y if first.layout.classes else np.isclose(own, y, rtol=2e-7, atol=0)
    if not same.all():
        row = same.argmin()
        raise source.table.error(
            f"row {source.table.row(row)} observes {own[row]}, but its pair, row "
            f"{first.table.row(rows[row])} of {first.table.path}, observes {y[row]}; the rows are "
            "not the same, or else pass --truth FILE to judge all by one set of observations"
        )


def _disagreeing(tables: Sequence[Table], keys: list[str], y: Array) -> list[str]:
    """The columns that keep rows apart, though the rest identify them and the observations agree.

    Each column is left out in turn, the least alike first.
    """
    sizes = [len(table) for table in tables]

    def likeness(key: str) -> tuple[int, int]:
        """How many values recur in another table. Among equals, keys tend to come first."""
        counts = np.array([np.bincount(own, minlength=len(y)) for own in codes[key]])
        return -counts.max(axis=0).sum(), -keys.index(key)

    codes = {key: key_codes(tables, [key]) for key in keys}
    owner = np.arange(len(sizes)).repeat(sizes)
    model, outcome, *each = random_terms([owner, y, *map(np.concatenate, codes.values())])
    terms, spare = dict(zip(keys, each, strict=True)), list[str]()
    rows = sum(each, np.zeros(len(y), np.uint64))
    for forced, key in product((False, True, False), sorted(keys, key=likeness)):
        if (count := _distinct(rows)) <= max(sizes) or key in spare:
            continue
        fewer = rows - terms[key]
        joined = _distinct(rows[y >= 0]) - _distinct(fewer[y >= 0])
        # While two continuous outputs keep all rows apart, to leave out one of them joins none.
        if joined or (forced and len(y) - count < min(sizes) / 10):
            agreeing = _distinct((rows + outcome)[y >= 0]) - _distinct((fewer + outcome)[y >= 0])
            if _distinct(fewer + model) == len(y) and agreeing >= 0.9 * joined:
                rows, spare = fewer, [*spare, key]
    return [k for k in keys if k in spare and _distinct(rows + terms[k]) > _distinct(rows)]


def _observation_codes(sources: list[Source]) -> list[Array]:
    """Each source's observations as codes, with −1 where there is none."""
    each = [source.observations()[:, 0] for source in sources]
    y = np.concatenate(each)
    codes = pd.factorize(y if y.dtype == object else y.clip(-1e38, 1e38).astype(np.float32))[0]
    return np.split(codes, np.cumsum([*map(len, each)])[:-1])


def _alike(values: Sequence[Any]) -> bool:
    return all(np.array_equal(own, values[0]) for own in values)


def _distinct(values: Array) -> int:
    return len(pd.unique(values))
