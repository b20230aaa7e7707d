"""The one way from a file to a forecast.

``open_files`` reads the tables, and ``find_sources`` takes each model's rows, widens them, joins
the truth and finds the layouts. Callers then choose the rows, and a ``Source`` reads them.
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
from calibthesis.files._keys import join_truth
from calibthesis.files._options import Options
from calibthesis.files._search import find_layouts, find_models, other_outputs, widen
from calibthesis.files._wording import counted, listed
from calibthesis.files.layouts import Layout
from calibthesis.files.layouts.long import USUAL_NAMES, refuse_repeats
from calibthesis.files.layouts.probabilities import target_aliases
from calibthesis.files.tables import Table, read_table

_MODEL_COLUMNS = ["model", "model_id", "model_name"]


class Covariates(NamedTuple):
    features: pd.DataFrame
    time: Array | None
    clusters: Array | None


@dataclass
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

    def covariates(self, options: Options) -> Covariates:
        """Returns the times, the groups, and as features all other columns."""
        table, taken = self.table, {*self.targets, *self.outputs}
        if self.layout.classes:
            taken |= target_aliases(table, self.targets[0])
        time, group = (name and table.require(name) for name in (options.time, options.group))
        if both := {time, group} & taken:
            raise table.error(f"column {both.pop()!r} is judged, so it cannot be --time or --group")
        times, groups = read_times(table, time), read_groups(table, group)
        ignored = [name for name in options.ignore if table.find(name)]
        kinds = feature_kinds(table, {*taken, time, group}, ignored)
        return Covariates(read_features(table, kinds).reindex(range(len(table))), times, groups)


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


def find_sources(
    table: Table,
    truth: Table | None,
    options: Options,
    *,
    like: Source | None = None,
    compared_files: int = 0,
) -> list[Source]:
    """Returns the table's one source, or one for each model if it is among ``compared_files``.

    New rows need no observations, but their layouts must be ``like`` those of another source.
    """
    column, parts = _rows_by_model(table, options, compared_files)
    sources = []
    for name, rows in parts.items():
        if like and like.layout.classes:  # the classes cannot be told without observations
            layout = replace(like.layout, columns=[*map(rows.require, like.layout.columns)])
            return [Source(name, rows, like.targets, [layout], set(layout.columns))]
        long = widen(rows, options)
        targets = like.targets if like else _add_targets(rows, truth, options)
        if long:
            models = {"": [long]}
        elif compared_files:
            found = find_models(rows, targets[0], options, only_file=compared_files == 1)
            models = {model: [layout] for model, layout in found.items()}
        else:
            models = {"": find_layouts(rows, targets, options, None if column else options.model)}
        outputs = {n for layouts in models.values() for layout in layouts for n in layout.columns}
        outputs |= set(dependence_columns(rows, targets))
        if like:
            _check_alike(rows, models[""], like.layouts)
        elif not long:
            refuse_repeats(rows, outputs, options)
        if compared_files:  # rows are paired on all other columns, so no model's may be among them
            outputs |= long.markers if long else other_outputs(rows, targets[0], models)
            outputs |= {column} if column else set()
        for model, layouts in models.items():
            own = model if model and len(models) > 1 else name
            sources.append(Source(own, rows.copy(), targets, layouts, outputs))
            rows.notes = []  # the first model has them
    return sources


def _rows_by_model(
    table: Table, options: Options, compared_files: int
) -> tuple[str | None, dict[str, Table]]:
    """The column that names the models, if any, and the rows of each model that is to be read."""
    column = _model_column(table, options)
    if not column:
        return None, {"": table}
    labels = table.labels(column)
    names = [name for name in pd.unique(labels) if name]
    if options.model:
        if options.model not in names:
            raise table.error(f"{column!r} holds {listed(names)}, and not {options.model!r}")
        return column, {"": table.keep(labels == options.model)}
    if len(names) < 2:
        return column, {"": table}
    if not compared_files:
        table.notes.append(
            f"the {len(names):,} values of {column!r} are taken together; if they are rival "
            "forecasts, pass --model NAME or run calibthesis compare"
        )
        return column, {"": table}
    if compared_files > 1 and not options.model_column:  # it may be the make of a car
        return None, {"": table}
    parts = {name: table.copy().keep(labels == name) for name in names}
    if unnamed := pd.isna(labels).sum():
        parts[names[0]].notes.append(f"{counted(unnamed, 'row was')} skipped, as no model is named")
    return column, parts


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
