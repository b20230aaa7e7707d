"""The one way from a file to a forecast.

``open_files`` reads the tables. ``find_source`` takes a model's rows, widens them, joins the truth
and finds the layouts, as ``find_sources`` does for every model. Callers then choose the rows, and a
``Source`` reads them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from calibthesis._checks import Array
from calibthesis.files._features import feature_kinds, read_features, read_groups, read_times
from calibthesis.files._joint import dependence_columns, read_joint
from calibthesis.files._leaks import find_leaks
from calibthesis.files._options import Options
from calibthesis.files._search import find_layouts, find_models, note_unjudged, other_outputs, widen
from calibthesis.files._truth import join_truth
from calibthesis.files._wording import counted, listed
from calibthesis.files.layouts import Layout, Long, NoForecastError
from calibthesis.files.layouts.long import USUAL_NAMES, refuse_repeats
from calibthesis.files.tables import Table, read_table

_MODEL_COLUMNS = ["model", "model_id", "model_name", ".model"]


class Covariates(NamedTuple):
    features: pd.DataFrame
    time: Array | None
    clusters: Array | None


@dataclass(eq=False)
class Source:
    """One model's rows of a file, and where its forecasts are in them."""

    name: str  # the model's, if the file holds several
    table: Table
    targets: list[str]
    layouts: list[Layout]  # one for each target
    outputs: set[str]  # the columns that some model wrote, which are neither keys nor features

    @property
    def layout(self) -> Layout:
        """That of the first target, which is the only one for classes and in a comparison."""
        return self.layouts[0]

    def observations(self) -> Array:
        """Returns shape (n, D), with NaN or None where there is no observation."""
        pairs = zip(self.targets, self.layouts, strict=True)
        return np.column_stack([layout.observations(self.table, name) for name, layout in pairs])

    def has_forecast(self) -> Array:
        """Returns which rows have a forecast for every target."""
        return np.logical_and.reduce([layout.has_forecast(self.table) for layout in self.layouts])

    def read(self) -> tuple[Any, list[Any]]:
        """Returns the forecast of all targets, as ``Predictions`` has it, and that of each."""
        marginals = [layout.read(self.table) for layout in self.layouts]
        if len(marginals) == 1:
            return marginals[0], marginals
        joint = read_joint(self.table, self.targets, marginals)
        return marginals if joint is None else joint, marginals

    def covariates(self, options: Options, marginals: list[Any]) -> Covariates:
        """Returns the times, the groups, and as features the columns that a forecaster knew."""
        table, taken = self.table, {*self.targets, *self.outputs}
        time, group = (name and table.require(name) for name in (options.time, options.group))
        if both := {time, group} & taken:
            raise table.error(f"column {both.pop()!r} is judged, so it cannot be --time or --group")
        times, groups = read_times(table, time), read_groups(table, group)
        ignored = [name for name in options.ignore if table.find(name)]
        kinds = feature_kinds(table, {*taken, time, group}, ignored)
        features = read_features(table, kinds).reindex(range(len(table)))
        for target, y, forecast in zip(self.targets, self.observations().T, marginals, strict=True):
            points = other_outputs(table, target, [self.name, options.model or ""])
            if leaks := find_leaks(table, features, target, y, forecast, points):
                table.notes.append(
                    f"left out of the features, for giving {target!r} away: {listed(leaks)}"
                )
                features = features.drop(columns=leaks)
        return Covariates(features, times, groups)


def open_files(paths: Sequence[Path], options: Options) -> tuple[list[Table], Table | None]:
    """Returns the tables of predictions, and that of the truth if there is one."""
    if not options.target:
        raise ValueError("target must name at least one column")
    wanted: Sequence[str] = options.target
    if truth := read_truth(options):  # with no target to show the header, these names do
        wanted = [*set(truth.cells).difference(map(truth.find, options.target)), *USUAL_NAMES]
    tables = [read_table(path, wanted, options) for path in paths]
    for name in [*options.text, *options.ignore]:
        if not any(table and table.find(name) for table in [*tables, truth]):
            tables[0].require(name)
    return tables, truth


def read_truth(options: Options) -> Table | None:
    """Returns the observations with any totals, as a nation may be forecast beside its regions."""
    if not options.truth:
        return None
    own = replace(options, sheet=options.truth_sheet)
    return read_table(options.truth, own.target, own, sheet_flag="--truth-sheet", keep_totals=True)


def find_source(
    table: Table, truth: Table | None, options: Options, like: Source | None = None
) -> Source:
    """Returns the one model's source that the table holds, or that ``--model`` chooses.

    New rows need no observations, but their layouts must be ``like`` those of another source.
    """
    if column := _model_column(table, options):
        _choose_rows(
            table, column, options.model, "left out of the output" if like else "not judged"
        )
    if like and like.layout.classes:  # the classes cannot be told without observations
        long = widen(table, options) if isinstance(like.layout, Long) else None
        columns = [*map(table.require, like.layout.columns)]
        layout = replace(long or like.layout, columns=columns, classes=like.layout.classes)
        return Source("", table, like.targets, [layout], set(columns))
    long = widen(table, options)
    targets = like.targets if like else _add_targets(table, truth, options)
    model = None if column else options.model
    layouts = [long] if long else find_layouts(table, targets, options, model)
    outputs = {name for layout in layouts for name in layout.columns}
    outputs |= set(dependence_columns(table, targets))
    if like:
        _check_alike(table, layouts, like.layouts)
    elif not long:
        refuse_repeats(table, outputs, options)
        note_unjudged(table, outputs, options)
    return Source("", table, targets, layouts, outputs)


def find_sources(
    table: Table, truth: Table | None, options: Options, name: str, only_file: bool
) -> tuple[list[Source], dict[str, NoForecastError]]:
    """Returns a source for each model in a table of this ``name``, and why any other has none."""
    column, parts = _model_column(table, options), {name: table.copy()}
    # Where each file is a model, a column of that name may be the make of a car.
    if column and (only_file or options.model_column) and len(names := _models(table, column)) > 1:
        labels = table.labels(column)
        parts = {model: table.copy().keep(labels == model) for model in names}
        if unnamed := len(table) - sum(map(len, parts.values())):
            table.notes.append(f"{counted(unnamed, 'row was')} skipped, as no model is named")
    sources, failures = [], {}
    for part, rows in parts.items():
        rows.notes = []
        try:
            long = widen(rows, options)
            (target,) = _add_targets(rows, truth, options)
            found = {"": long} if long else find_models(rows, target, options, only_file)
        except NoForecastError as error:
            failures[part] = error
            continue
        outputs = {own for layout in found.values() for own in layout.columns}
        if not long:
            refuse_repeats(rows, outputs, options)
            note_unjudged(rows, outputs, options)
        outputs |= other_outputs(rows, target, [*found, part]) | (long.markers if long else set())
        outputs |= {column} if column and len(_models(rows, column)) < 2 else set()
        if len(found) > 1:  # the notes are on the file, and on no one model
            table.notes, rows.notes = table.notes + rows.notes, []
        for model, layout in found.items():
            own = model if model and len(found) > 1 else part
            sources.append(Source(own, rows.copy(), [target], [layout], outputs))
    return sources, failures


def _models(table: Table, column: str) -> list[str]:
    return list(pd.unique(table.labels(column)[~table.missing(column)]))


def _choose_rows(table: Table, column: str, model: str | None, fate: str) -> None:
    names, own = _models(table, column), table.labels(column) == model
    if model and not own.any():
        raise table.error(f"{column!r} holds {listed(names)}, and not {model!r}")
    if model and not own.all():
        table.notes.append(
            f"{counted((~own).sum(), 'row was')} {fate}, as {column!r} is not {model!r}"
        )
        table.keep(own)
    elif len(names) > 1:
        table.notes.append(
            f"the {len(names):,} values of {column!r} are taken together; if they are rival "
            "forecasts, pass --model NAME or run calibthesis compare"
        )


def _model_column(table: Table, options: Options) -> str | None:
    if options.model_column:
        return table.require(options.model_column)
    ignored = {None, *map(table.find, options.ignore)}
    return next((name for name in map(table.find, _MODEL_COLUMNS) if name not in ignored), None)


def _add_targets(table: Table, truth: Table | None, options: Options) -> list[str]:
    """The targets as the table spells them, once those of the truth are joined to it."""
    if truth:
        join_truth(table, truth, options)
    try:
        return [table.require(name) for name in options.target]
    except ValueError as error:
        raise ValueError(f"{error} (for observations in another file, pass --truth)") from None


def _check_alike(table: Table, layouts: list[Layout], audited: list[Layout]) -> None:
    for old, new in zip(audited, layouts, strict=True):
        if old.levels:
            alike = len(old.levels) == len(new.levels) and np.allclose(old.levels, new.levels)
        else:
            alike = old.summary == new.summary
        if not alike:
            raise table.error(f"it has {new.description}, but the audit judged {old.description}")
