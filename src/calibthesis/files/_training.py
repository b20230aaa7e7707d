"""The tables that a model is fitted to, and the new rows that it then forecasts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from calibthesis._calendar import find_series
from calibthesis._checks import Array
from calibthesis.files._features import (
    FeatureSchema,
    feature_kinds,
    read_features,
    read_groups,
    read_times,
)
from calibthesis.files._options import Options
from calibthesis.files._output import carried_columns, quantile_columns, quantile_name
from calibthesis.files._wording import counted
from calibthesis.files.tables import Table, encode_table, notes_of, read_table
from calibthesis.forecasts import QuantileForecast

_LEAST_ROWS = 20
_LEAST_CHAPTER_ROWS, _MOST_LABELS = 200, 30


@dataclass
class NewRows:
    """Rows to forecast, whose own columns pass to the output."""

    table: Table
    features: pd.DataFrame

    @property
    def notes(self) -> list[str]:
        return notes_of(self.table)

    def check_output(self, levels: Array, path: Path) -> None:
        """Refuses, before the fit, columns that could not be written beside the quantiles."""
        kept = carried_columns(self.table, [quantile_name(level) for level in levels])
        encode_table({name: column[:1] for name, column in kept.items()}, path)

    def encode(self, forecast: QuantileForecast, path: Path) -> bytes:
        """Returns a file of the kind that ``path`` names: the rows, with their quantiles."""
        added = quantile_columns(forecast)
        return encode_table(carried_columns(self.table, added) | added, path)


class TrainingSet(NamedTuple):
    target: str
    y: Array
    features: pd.DataFrame
    time: Array | None
    clusters: Array | None
    schema: FeatureSchema
    new: NewRows | None
    notes: list[str]  # on both files


class NumericSet(NamedTuple):
    targets: list[str]
    y: Array  # shape (n, D)
    features: pd.DataFrame
    notes: list[str]


def read_training_set(
    path: Path,
    options: Options,
    *,
    new: Path | None = None,
    new_sheet: str | None = None,
    series: Sequence[str] | None = (),
) -> TrainingSet:
    """Returns the rows that have the one target, and any ``new`` rows with the same features.

    With a time and no group, ``series`` names the columns of the series. If it is empty they are
    found, and if it is None the rows are not taken for series.
    """
    train = read_table(path, options.target, options)
    for name in [*options.text, *options.ignore]:
        train.require(name)
    (target,) = map(train.require, options.target)
    time, group = (name and train.require(name) for name in (options.time, options.group))
    if target in (time, group):
        raise ValueError(f"{target!r} is the target, so it cannot be --time or --group")
    train.drop_rows_without([target])
    if len(train) < _LEAST_ROWS:
        raise train.error(
            f"fitting needs {_LEAST_ROWS} rows with a target, and it has {len(train)}"
        )
    groups = read_groups(train, group)
    if groups is not None and len(set(groups)) < 2:
        raise train.error(f"column {group!r} holds one group, and --group needs two or more")
    times = read_times(train, time)
    if not (kinds := feature_kinds(train, {target, group}, options.ignore)):
        raise train.error("it has no columns to predict from")
    table = read_new_table(new, list(kinds), options, new_sheet) if new else None
    keys = [*dict.fromkeys(map(train.require, series))] if series else None
    if {target, time} & {*(keys or ())}:
        raise ValueError("--series cannot name the target or the time")
    if time and table and not keys and not table.find(time):
        kinds.pop(time, None)
    elif time and not group and series is not None:
        if keys is None:
            others = read_features(train, {n: kind for n, kind in kinds.items() if n != time})
            keys = find_series(others, times)
        if keys is not None:
            kinds |= {name: train.kind(name) for name in [time, *keys]}
    schema = FeatureSchema.of(train, kinds, time, keys)
    X, y = schema.features(train), train.numbers(target)
    rows = NewRows(table, schema.new_features(table)) if table else None
    if not time and (dates := [name for name, kind in kinds.items() if kind == "dates"]):
        train.notes.append(f"if the new rows come later than these, pass --time {dates[0]!r}")
    return TrainingSet(target, y, X, times, groups, schema, rows, notes_of(train, table))


def read_new_rows(
    path: Path, schema: FeatureSchema, options: Options, *, sheet: str | None = None
) -> NewRows:
    """Returns rows to forecast, with the features that a saved model was fitted on."""
    table = read_new_table(path, list(schema.kinds), options, sheet)
    return NewRows(table, schema.new_features(table))


def read_new_table(path: Path, wanted: Sequence[str], options: Options, sheet: str | None) -> Table:
    """Returns a table that will be written out again. A note says if its rows will move."""
    table = read_table(path, wanted, replace(options, sheet=sheet), sheet_flag="--new-sheet")
    if len(gaps := table.empty_rows[table.empty_rows < table.rows[-1]]):
        table.notes.append(
            f"{counted(len(gaps), 'row was')} empty and left out, beginning with row {gaps[0]}, "
            "so later rows move up in the output"
        )
    return table


def read_numeric_set(path: Path, options: Options) -> NumericSet:
    """Returns a table for a chapter: labels are one-hot encoded, and medians fill the gaps."""
    table = read_table(path, options.target, options)
    targets = list(dict.fromkeys(map(table.require, options.target)))
    table.drop_rows_without(targets)
    if (count := len(table)) < _LEAST_CHAPTER_ROWS:
        raise table.error(f"a chapter needs {_LEAST_CHAPTER_ROWS} rows with a target, not {count}")
    kinds = feature_kinds(table, targets, options.ignore)
    X = read_features(table, kinds)
    for name, kind in kinds.items():
        if kind == "dates" or (kind == "text" and X[name].nunique() > _MOST_LABELS):
            table.notes.append(f"{name!r} holds dates or too many labels, and is left out")
            del X[name]
    if X.empty:
        raise table.error("it has no columns to predict from")
    X = pd.get_dummies(X.fillna(X.median(numeric_only=True))).astype(float)
    return NumericSet(targets, table.complete(targets), X, notes_of(table))
