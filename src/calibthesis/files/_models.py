"""Several models' predictions, on the rows and levels that all of them have."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from calibthesis._checks import Array
from calibthesis.files._keys import duplicate_rows, key_codes, mismatch, positions, shared_keys
from calibthesis.files._options import Options, as_path
from calibthesis.files._source import Source, find_sources, open_files
from calibthesis.files._wording import counted, listed
from calibthesis.files.layouts import Layout
from calibthesis.files.tables import Table, notes_of
from calibthesis.forecasts import ClassForecast, QuantileForecast


@dataclass
class Models:
    """The n rows for which every model has a forecast, and there is an observation."""

    target: str
    y: Array  # (n,): numbers, or labels for ClassForecasts
    forecasts: dict[str, Any]  # by name, in the order given
    features: pd.DataFrame  # the first model's remaining columns
    time: Array | None
    clusters: Array | None
    layouts: dict[str, Layout]  # the columns and levels that each was read from
    notes: list[str]
    table: Table  # the first model's
    rows: dict[str, Array] = field(default_factory=dict)  # of the models that lack many of the n

    def __len__(self) -> int:
        return len(self.y)

    def column(self, name: str) -> pd.Series:
        """Returns any column of the first model's file, named as it is there."""
        name = self.table.require(name)
        return pd.Series(self.table.values(name, self.table.kind(name)), name=name)


def read_models(
    paths: str | PathLike[str] | Sequence[str | PathLike[str]],
    target: str | Sequence[str],
    *,
    baseline: str | None = None,
    **keywords: Any,
) -> Models:
    """Returns the models in some files, each of which has one, or several by columns or by rows.

    The ``baseline`` comes first. The keywords are those of ``read_predictions``, but for ``model``.
    """
    options = Options.of(target=target, **keywords)
    files = [as_path(p, "paths") for p in (paths if isinstance(paths, list | tuple) else [paths])]
    if not files or len(options.target) != 1 or options.model:
        raise ValueError("a comparison takes one path or more, one target, and no model")
    tables, truth = open_files(files, options)
    notes, sources = notes_of(*tables, truth), []
    for table, name in zip(tables, _file_names(files), strict=True):
        table.notes = []
        found = find_sources(table, truth, options, compared_files=len(files))
        sources += [replace(source, name=source.name or name) for source in found]
    sources = _ordered(sources, baseline)
    counts = [len(source.table) for source in sources]
    pairing = _pair(sources, options)
    y, usable = _observations(sources)
    for source, count in zip(sources, counts, strict=True):
        if left := count - len(source.table.keep(usable)):
            source.table.notes.append(
                f"{counted(left, 'row was')} left out, of {count:,}, for lack of an observation or "
                "of some model's forecast"
            )
    forecasts, covariates = _on_shared_levels(sources), sources[0].covariates(options)
    notes += [f"{source.name}: {note}." for source in sources for note in source.table.notes]
    layouts = {source.name: source.layout for source in sources}
    y = np.array(y[usable].tolist())
    target, table = sources[0].targets[0], sources[0].table
    return Models(target, y, forecasts, *covariates, layouts, notes + pairing, table)


def _file_names(paths: list[Path]) -> list[str]:
    """The shortest names that tell the files apart."""
    for names in ([p.stem for p in paths], [p.name for p in paths], [str(p) for p in paths]):
        if len(set(names)) == len(names):
            return names
    raise ValueError(f"{max(names, key=names.count)} is given twice")


def _ordered(sources: list[Source], baseline: str | None) -> list[Source]:
    """The sources under distinct names, with the baseline first."""
    names = [source.name for source in sources]
    if len(sources) < 2:
        raise sources[0].table.error(
            f"it holds one model, with {sources[0].layout.description}; give another file, or name "
            "the column that tells models apart with --model-column"
        )
    for source in sources:
        if names.count(source.name) > 1:
            source.name = f"{source.table.path.stem}: {source.name}"
    if len(set(names := [source.name for source in sources])) < len(names):
        raise ValueError(f"two models are called {max(names, key=names.count)!r}; rename one")
    if baseline and baseline not in names:
        raise ValueError(f"--baseline must be one of {listed(names)}, not {baseline!r}")
    return sorted(sources, key=lambda source: source.name != baseline)


def _pair(sources: list[Source], options: Options) -> list[str]:
    """Notes on how rows were matched. Every table is left with the same rows in one order."""
    tables = [source.table for source in sources]
    if all(t.path == tables[0].path and np.array_equal(t.rows, tables[0].rows) for t in tables):
        return []
    keys = shared_keys(
        tables, set(sources[0].targets).union(*(s.outputs for s in sources)), options
    )
    codes = key_codes(tables, keys)
    repeats = [
        (t, rows) for t, own in zip(tables, codes, strict=True) if (rows := duplicate_rows(t, own))
    ]
    if repeats:
        if all(np.array_equal(own, codes[0]) for own in codes):
            return ["Rows were paired by their order, as no columns tell them all apart."]
        table, rows = repeats[0]
        cause = f"{rows} have the same {listed(keys)}" if keys else "no column identifies its rows"
        raise table.error(
            f"{cause}, so they cannot be paired with another model's; add a column that does, or "
            "give all models the same rows in the same order"
        )
    shared = codes[0][np.isin(codes[0], reduce(np.intersect1d, codes))]
    if not len(shared):
        raise ValueError(
            f"the models share no row by {listed(keys)}{mismatch(tables, keys)}; name the columns "
            "that identify a row with --keys"
        )
    for table, own in zip(tables, codes, strict=True):
        table.keep(positions(shared, own))
    return [f"Rows were matched on {listed(keys)}."]


def _observations(sources: list[Source]) -> tuple[Array, Array]:
    """The observations, on which all must agree, and which rows can be used."""
    first = sources[0]
    for source in sources:
        if set(source.layout.classes) != set(first.layout.classes):
            a, b = (
                f"the classes {listed(s.layout.classes)}" if s.layout.classes else "a number"
                for s in (first, source)
            )
            raise ValueError(f"{first.name} predicts {a}, but {source.name} predicts {b}")
    each = [source.observations()[:, 0] for source in sources]
    y, usable = each[0], np.ones(len(first.table), dtype=bool)
    for source, own in zip(sources, each, strict=True):
        usable &= ~pd.isna(own) & source.has_forecast()
        # One model may have saved its observations as float32.
        same = own == y if first.layout.classes else np.isclose(own, y, rtol=2e-7, atol=0)
        if (differing := ~same & ~pd.isna(own) & ~pd.isna(y)).any():
            row = differing.argmax()
            raise source.table.error(
                f"row {source.table.rows[row]} observes {own[row]}, but its pair, row "
                f"{first.table.rows[row]} of {first.table.path}, observes {y[row]}; the rows are "
                "not the same, or else pass --truth FILE to judge all by one set of observations"
            )
    if not usable.any():
        raise ValueError("no row has both an observation and every model's forecast")
    return y, usable


def _on_shared_levels(sources: list[Source]) -> dict[str, Any]:
    """Each model's forecast. If any gives quantiles, all are taken at the levels those share."""
    stated = [set(source.layout.levels) for source in sources if source.layout.levels]
    levels = sorted(set.intersection(*stated)) if stated else []
    if stated and len(levels) < 2:
        each = (f"{s.name} has {listed(s.layout.levels)}" for s in sources if s.layout.levels)
        raise ValueError(f"the models need two levels in common, but {'; '.join(each)}")
    forecasts, classes = {}, sources[0].layout.classes
    for source in sources:
        layout, notes = source.layout, source.table.notes
        if extra := [level for level in layout.levels if level not in levels]:
            notes.append(f"the levels {listed(extra)} were left out, as another model lacks them")
            columns = [layout.columns[layout.levels.index(level)] for level in levels]
            source.layouts = [replace(layout, columns=columns, levels=tuple(levels))]
        forecast, _ = source.read()
        if levels and not layout.levels:
            notes.append("its quantiles were taken at the levels that the other models give")
            forecast = QuantileForecast(forecast.quantile(levels), levels)
        if layout.classes != classes:
            order = [layout.classes.index(label) for label in classes]
            forecast = ClassForecast(forecast.probabilities[:, order], classes)
        forecasts[source.name] = forecast
    return forecasts
