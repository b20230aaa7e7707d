"""Long tables of probabilities, which have a row for each class of a forecast."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from calibthesis._checks import Array
from calibthesis.files._keys import random_terms, row_codes, stated_keys
from calibthesis.files._options import Options
from calibthesis.files._wording import counted
from calibthesis.files.layouts._layout import Layout
from calibthesis.files.layouts.long import VALUES, Long, collapse, forecast_codes
from calibthesis.files.layouts.probabilities import WORDS, Probabilities, class_labels, typed
from calibthesis.files.tables import Table


class LongClasses(Long):
    """Its ``index`` is known by the data: it is the column over which the values sum to one."""

    @classmethod
    def widen(cls, table: Table, options: Options, looks_wide: Callable[[], bool]) -> Long | None:
        names = [options.value_column] if options.value_column else [*VALUES, *WORDS]
        values = [n for n in map(table.find, names) if n and table.holds_proportions(n)]
        if not values or options.probabilities or len(options.target) > 1:
            return None
        value, given = values[0], ~np.isnan(table.numbers(values[0]))
        if not (index := _find_index(table.copy().keep(given), value, options)):
            return None
        if skipped := (~given).sum():
            table.notes.append(f"{counted(skipped, 'row was')} skipped, as no {value!r} is given")
        header = list(table.keep(given).cells)
        long = cls([], index=index, value=value, output_type=None, by_level=True, header=header)
        places, labels = pd.factorize(class_labels(table, index, known=["na", "null"]), sort=True)
        table.refuse(index, places < 0, ", but a class is needed there")
        codes = forecast_codes(table, long, places, options)
        matrix = np.zeros((len(labels), codes.max() + 1))  # a class with no row has no chance
        matrix[places, codes] = table.numbers(value)
        collapse(table, long, codes, options.target[0])
        columns = {f"p[{label}]": pa.array(p) for label, p in zip(labels, matrix, strict=True)}
        table.cells |= columns
        return replace(long, columns=list(columns), classes=typed(list(labels)))

    @property
    def _wide(self) -> Layout:
        return Probabilities(self.columns, classes=self.classes)

    def observations(self, table: Table, target: str) -> Array:
        return self._wide.observations(table, target)

    def corrected_columns(self, forecast: Any, prefix: str) -> dict[str, Array]:
        p = forecast.probabilities
        return {self.index: np.broadcast_to(forecast.classes, p.shape), self.value: p}


def _find_index(table: Table, value: str, options: Options) -> str | None:
    p, target = table.numbers(value), table.find(options.target[0])
    flat = [
        n for n, c in table.cells.items() if not (n in table.unnamed or pa.types.is_nested(c.type))
    ]
    sizes = {name: len(table.cells[name].unique()) for name in flat}
    likely = [n for n in flat if n not in (value, target) and abs(p.mean() * sizes[n] - 1) < 0.25]
    if not likely or sizes[value] < 2:
        return None
    keys = stated_keys(table, options) or [n for n in flat if n != value and sizes[n] < len(p)]
    terms = dict(zip(keys, random_terms([*map(table.labels, keys)]), strict=True))
    rows = sum(terms.values(), np.zeros(len(p), np.uint64))
    for name in likely:
        codes = row_codes([rows - terms.get(name, 0)], len(p))
        whole = (abs(np.bincount(codes, p) - 1) < 0.1) & (np.bincount(codes) > 1)
        if whole.mean() > 0.5 and _may_be_classes(table, name, target):
            return name
    return None


def _may_be_classes(table: Table, name: str, target: str | None) -> bool:
    """Whether the column holds a class that was observed, and no levels of quantiles."""
    if table.kind(name) == "numbers" and np.nanmax(table.numbers(name) % 1) > 0:
        return False
    observed = (
        {label.casefold() for label in class_labels(table, target) if label} if target else ()
    )
    return not observed or any(str(c).casefold() in observed for c in class_labels(table, name))
