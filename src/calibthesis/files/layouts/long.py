"""Long tables, which have a row for each level or draw of a forecast."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from calibthesis._checks import Array
from calibthesis.files._keys import duplicate_rows, row_codes, stated_keys
from calibthesis.files._options import Options
from calibthesis.files._output import carried_columns
from calibthesis.files._wording import counted, listed
from calibthesis.files.layouts._layout import Layout, NoForecastError
from calibthesis.files.layouts.quantiles import Quantiles, level_in
from calibthesis.files.layouts.samples import Samples
from calibthesis.files.tables import Table, normalise_name

# The usual names, likeliest first.
VALUES = [
    "value", "predicted", ".pred_quantile", "prediction", ".prediction", "forecast", "pred", "yhat",
    "y_pred",
]  # fmt: skip
_LEVELS = [
    "output_type_id", "quantile_level", ".quantile_levels", "quantile", "percentile", "level",
    "tau", "q",
]  # fmt: skip
_DRAWS = ["sample_id", "sample", "draw", ".draw", "draw_id", "member", "ensemble_member"]
_WIDTHS = ["interval_range", "range", "coverage", ".width"]
_TYPES = ["output_type", "type"]
USUAL_NAMES = [*VALUES, *_LEVELS[:5], *_DRAWS[:3]]
_COMMON = 0.9  # a level that more forecasts have is kept, at the cost of those that lack it


@dataclass(frozen=True, kw_only=True)
class Long(Layout):
    """Its ``columns`` are made by widening the table, and are then read as a wide table's."""

    index: str  # the column of the level, or of the number of the draw
    value: str
    output_type: str | None  # a hub's column that says which of the two a row holds
    by_level: bool  # or by class, and not by draw
    header: list[str]

    @classmethod
    def widen(cls, table: Table, options: Options, looks_wide: Callable[[], bool]) -> "Long | None":
        """Returns the layout if the table is long, and leaves it one row for each forecast."""
        long = _find(table, options, looks_wide)
        return _widen(table, long, options) if long else None

    @property
    def _wide(self) -> Layout:
        return Quantiles(self.columns, self.levels) if self.by_level else Samples(self.columns)

    def read(self, table: Table) -> Any:
        return self._wide.read(table)

    @property
    def summary(self) -> str:
        return self._wide.summary

    @property
    def description(self) -> str:
        return f"{self.summary} ({self.value} by {self.index})"

    @property
    def sources(self) -> list[str]:
        return [self.index, self.value]

    @property
    def markers(self) -> set[str]:
        return {self.output_type} if self.output_type else set()

    def corrected_columns(self, forecast: Any, prefix: str) -> dict[str, Array]:
        levels = np.broadcast_to(forecast.levels, forecast.quantiles.shape)
        return {self.index: levels, self.value: forecast.quantiles}

    def output(
        self, table: Table, rows: Array, added: dict[str, Array], replaced: Collection[str]
    ) -> dict[str, pa.Array]:
        """Returns a row for each level, under the header that the file had."""
        rows = rows.repeat(added[self.value].shape[1])
        level = self.index if self.output_type or self.by_level else "quantile_level"
        carried = carried_columns(table, [level], [*replaced, *table.unnamed])
        columns = {name: cells.take(rows) for name, cells in carried.items()}
        columns |= {name: pa.array(values.ravel()) for name, values in added.items()}
        if self.output_type:
            columns[self.output_type] = pa.repeat("quantile", len(rows))
        return {level if n == self.index else n: columns[n] for n in self.header if n in columns}


def refuse_repeats(table: Table, taken: Collection[str], options: Options) -> None:
    """Refuses wide rows that are the same forecasts over again, one for each level or draw."""
    ignored = set(map(table.find, options.ignore))
    for name in filter(None, map(table.find, [*_LEVELS, *_DRAWS, *_WIDTHS])):
        if name not in {*taken, *ignored} and _is_grid(table, name, {name, *taken}):
            raise table.error(
                f"its rows repeat for each {name!r}, so they are not separate forecasts; keep one "
                f"of them, or pass --ignore {name!r} if they are"
            )


def _widen(table: Table, long: Long, options: Options) -> Long:
    if len(options.target) > 1:
        raise table.error("it has a row for each level or draw, and so can have only one --target")
    kind = "quantiles" if long.by_level else "samples"
    places = _levels(table, long) if long.by_level else _draws(table, long)
    values = table.numbers(long.value)
    if not (usable := ~np.isnan(places) & ~np.isnan(values)).any():
        cause = f"no row has both a level or draw in {long.index!r} and a {long.value!r}"
        raise NoForecastError(table, f"{cause}; for plain predictions, audit has --point")
    if skipped := (~usable).sum():
        table.notes.append(f"{counted(skipped, 'row was')} skipped, as no {kind} are given there")
    table.keep(usable)
    places, values = places[usable], values[usable]
    codes = forecast_codes(table, long, places, options)
    if not long.by_level:  # hubs number their draws on from one forecast to the next
        places = pd.Series(places).groupby(codes).rank().to_numpy()
    grid, matrix = _pivot(table, kind, codes, places, values)
    collapse(table, long, codes, options.target[0])
    columns = {f"{long.value}[{p:.12g}]": pa.array(v) for p, v in zip(grid, matrix, strict=True)}
    table.cells |= columns
    whole = np.isnan(matrix).sum(axis=0) == 0
    if partial := (~whole).sum():
        table.notes.append(f"{counted(partial, 'forecast was')} left out, for lack of some {kind}")
    table.keep(whole)
    return replace(
        long, columns=list(columns), levels=tuple(grid.tolist()) if long.by_level else ()
    )


def _find(table: Table, options: Options, looks_wide: Callable[[], bool]) -> Long | None:
    """The layout of a long table, as yet without its wide columns."""
    targets = set() if options.truth else set(map(table.find, options.target))

    def first(stated: str | None, usual: Sequence[str]) -> str | None:
        found = [table.require(stated)] if stated else filter(None, map(table.find, usual))
        return next((name for name in found if name not in targets), None)

    if options.level_column and options.draw_column:
        raise ValueError("give only one of --level-column and --draw-column")
    draw = None if options.level_column else first(options.draw_column, _DRAWS)
    level = None if options.draw_column else first(options.level_column, _LEVELS)
    index, value = level or draw, first(options.value_column, VALUES)
    stated = options.level_column or options.draw_column or options.value_column
    if not index or not value:
        if stated:
            raise table.error(
                "a long table needs --value-column, and --level-column or --draw-column"
            )
        return None
    if not stated and not _is_long(table, index, value, looks_wide):
        return None
    column = first(None, _TYPES)
    chosen = _keep_one_type(table, column, bool(options.draw_column)) if column else None
    return Long(
        [],
        index=index,
        value=value,
        output_type=column if chosen else None,
        by_level=chosen == "quantile" if chosen else bool(level),
        header=list(table.cells),
    )


def _keep_one_type(table: Table, column: str, prefer_draws: bool) -> str | None:
    """The type whose rows are kept, as a hub's table may mix quantiles, samples and means."""
    codes, labels = pd.factorize(table.labels(column))
    types = np.array([*map(normalise_name, labels), ""], dtype=object)
    if not (present := [word for word in ("quantile", "sample") if word in types]):
        if column == table.find("output_type"):
            raise NoForecastError(
                table, f"{column!r} is neither 'quantile' nor 'sample' in any row"
            )
        return None
    chosen = present[-1] if prefer_draws else present[0]
    if not (kept := (types == chosen)[codes]).all():
        others = listed([label for label in labels if normalise_name(label) != chosen] or [""])
        skipped = counted((~kept).sum(), "row was")
        table.notes.append(f"{skipped} skipped, as of another type than {chosen}: {others}")
    table.keep(kept)
    table.cells[column] = pa.repeat(chosen, len(table))
    return chosen


def _is_long(table: Table, index: str, value: str, looks_wide: Callable[[], bool]) -> bool:
    """Whether it is long. A wide table may have such features, or call its rows samples."""
    if index == table.find("output_type_id"):
        return True
    numbering = index in map(table.find, _DRAWS) and len(table.cells[index].unique()) == len(table)
    doubtful = numbering or looks_wide()
    return not doubtful or _is_grid(table, index, {index, value})


def _is_grid(table: Table, index: str, taken: Collection[str]) -> bool:
    """Whether the other columns form sets of rows, each with one row for every index."""
    own = row_codes([table.labels(index)], len(table))
    if own.max() + 1 in (1, len(table)) or np.ptp(np.bincount(own)):
        return False
    others = [table.labels(n) for n in table.cells if n not in {*taken, *table.unnamed}]
    sets = row_codes(others, len(table))
    cells = row_codes([sets, own], len(table))
    return bool(cells.max() + 1 == (sets.max() + 1) * (own.max() + 1) == len(table))


def _levels(table: Table, long: Long) -> Array:
    """Each row's level, or NaN if it holds a mean, a minimum or the like."""
    name = long.index
    if table.kind(name) == "numbers":
        levels = table.numbers(name)
        levels = levels / 100 if np.nanmedian(levels) > 1 else levels
    else:
        codes, labels = pd.factorize(table.labels(name))
        levels = np.array([*map(level_in, labels), None], dtype=float)[codes]
    advice = ", which is no level from 0 to 1; if it numbers the draws, pass --draw-column"
    table.refuse(name, (levels < 0) | (levels > 1), advice)
    return np.where((levels > 0) & (levels < 1), levels.round(7), np.nan)  # as float32 holds them


def _draws(table: Table, long: Long) -> Array:
    codes = pd.factorize(table.labels(long.index))[0]
    return np.where(codes < 0, np.nan, codes)


def forecast_codes(table: Table, long: Long, places: Array, options: Options) -> Array:
    """A code for each row's forecast. Observations tell them apart only if nothing else does."""
    target = table.find(options.target[0])
    remaining = [
        n for n in table.cells if n not in {long.index, long.value, target, *table.unnamed}
    ]
    keys = {n: table.labels(n) for n in stated_keys(table, options) or remaining}
    sizes = {name: len(pd.unique(labels)) for name, labels in keys.items()}
    for name in [name for name, size in sizes.items() if size == len(table) > 1]:
        table.notes.append(f"{name!r} differs in every row, so it was left out")
        del keys[name], sizes[name], table.cells[name]
    codes = row_codes(list(keys.values()), len(table))
    rows = duplicate_rows(table, row_codes([codes, places], len(table)))
    if rows and target and target != long.value and not stated_keys(table, options):
        codes = row_codes([codes, table.labels(target)], len(table))
        rows = duplicate_rows(table, row_codes([codes, places], len(table)))
    if rows:
        raise table.error(
            f"{rows} have the same {listed([*keys, long.index])}; remove one, or add a column that "
            "tells their forecasts apart"
        )
    if np.median(np.bincount(codes)) < 2:
        cause = f", as {max(sizes, key=sizes.__getitem__)!r} varies" if sizes else ""
        raise table.error(
            f"most forecasts have only one {long.index!r}{cause}; name the columns that identify "
            "a forecast with --keys"
        )
    return codes


def _pivot(
    table: Table, kind: str, codes: Array, places: Array, values: Array
) -> tuple[Array, Array]:
    """The levels or draws to keep, shape (K,), and their values, shape (K, n), NaN if lacking."""
    columns, grid = pd.factorize(places, sort=True)
    count = codes.max() + 1
    kept = np.bincount(columns) > _COMMON * count
    if kept.sum() < 2:
        kept = np.bincount(columns) > count / 2
    if kept.sum() < 2:
        raise table.error(f"its forecasts have no two {kind} in common; judge each kind apart")
    if not kept.all():
        lacking = listed(grid[~kept].tolist())
        which = f"the levels {lacking}" if kind == "quantiles" else "the last draws"
        table.notes.append(f"{which} were left out, as too many forecasts lack them")
    matrix, used = np.full((kept.sum(), count), np.nan), kept[columns]
    matrix[kept.cumsum()[columns[used]] - 1, codes[used]] = values[used]
    return grid[kept], matrix


def collapse(table: Table, long: Long, codes: Array, target: str) -> None:
    """Keeps one row of each forecast: the first that has its observation."""
    del table.cells[long.index], table.cells[long.value]
    seen = np.full(len(table), np.nan)
    if (name := table.find(target)) and table.kind(name) == "numbers":
        seen = table.numbers(name)
    elif name:
        seen = np.where(table.missing(name), np.nan, row_codes([table.labels(name)], len(table)))
    order = np.argsort(np.isnan(seen), kind="stable")
    chosen = order[np.unique(codes[order], return_index=True)[1]]
    if name:
        differing = ~np.isnan(seen) & (seen != seen[chosen][codes])
        table.refuse(name, differing, ", unlike an earlier row of the same forecast")
    table.keep(chosen)
