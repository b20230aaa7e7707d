"""The columns that describe a row: its features, its time and its group."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from calibthesis._calendar import calendar_parts
from calibthesis._checks import Array
from calibthesis.files._wording import counted
from calibthesis.files.tables import Table, normalise_name

_MOST_NAMED = 5


def feature_kinds(
    table: Table, taken: Collection[str | None], ignored: Sequence[str]
) -> dict[str, str]:
    """Returns what each other column holds, sorted by name so that the file's order is irrelevant.

    An unnamed column is a row index, and no feature.
    """
    skipped = {*taken, *table.unnamed, *map(table.require, ignored)}
    names = [name for name in sorted(table.cells, key=normalise_name) if name not in skipped]
    return {name: kind for name in names if (kind := table.kind(name)) != "empty"}


def read_features(table: Table, kinds: dict[str, str]) -> pd.DataFrame:
    return pd.DataFrame({n: table.values(table.require(n), kind) for n, kind in kinds.items()})


def read_groups(table: Table, name: str | None) -> Array | None:
    """Returns a label for every row, or None if no column is named."""
    if not name:
        return None
    labels = table.labels(name)
    table.refuse(name, pd.isna(labels), ", but --group needs a value in every row")
    return labels


def read_times(table: Table, name: str | None) -> Array | None:
    """Returns a number or a time in UTC for every row, or None if no column is named."""
    if not name:
        return None
    if table.kind(name) == "numbers":
        times = table.numbers(name)
    else:
        times = table.dates(name, "; --time takes dates or numbers", utc=True)
    table.refuse(name, pd.isna(times), ", but --time needs a value in every row")
    return times


@dataclass
class FeatureSchema:
    """What a fitted model knows of its columns, so that new rows are read alike.

    A model's file stores these fields by name, so they hold no class of this package.
    """

    source: str  # the name of the training file
    kinds: dict[str, str]
    time: str | None  # the column among them that gives its calendar parts alone, or the steps
    parts: list[str]
    labels: dict[str, set[str]]
    ranges: dict[str, tuple[Any, Any]]
    series: list[str] | None = None  # if the rows are series, their columns; the time stays whole

    @classmethod
    def of(
        cls, train: Table, kinds: dict[str, str], time: str | None, series: list[str] | None
    ) -> Self:
        X, parts = read_features(train, kinds), []
        if time and kinds.get(time) == "dates" and series is None:
            parts = calendar_parts(pd.DatetimeIndex(X[time]))
        others = {name: kind for name, kind in kinds.items() if name != time}
        texts = [name for name, kind in others.items() if kind == "text"]
        timed = bool(parts) or series is not None
        return cls(
            train.path.name,
            kinds if timed else others,
            time if timed else None,
            parts,
            {name: set(X[name].dropna()) for name in texts if X[name].duplicated().any()},
            {name: (X[name].min(), X[name].max()) for name in others if name not in texts},
            series,
        )

    @property
    def names(self) -> list[str]:
        plain = [name for name in self.kinds if name not in (self.time, *(self.series or ()))]
        return plain + [f"the {part.replace('_', ' ')} of {self.time}" for part in self.parts]

    def features(self, table: Table) -> pd.DataFrame:
        """Returns a table's columns by name, read as whatever they held in training."""
        if not self.kinds:
            return pd.DataFrame({"constant": np.zeros(len(table))})
        X = read_features(table, self.kinds)
        if self.time and self.series is not None:
            X[self.time] = read_times(table, table.require(self.time))
            return X
        if self.time:
            dates = pd.DatetimeIndex(X.pop(self.time))
            X = pd.concat([X, *(pd.Series(getattr(dates, part)) for part in self.parts)], axis=1)
        return X.set_axis(self.names, axis=1)

    def new_features(self, new: Table) -> pd.DataFrame:
        """Returns the features, refusing columns unlike the training set's, and noting values."""
        if missing := [name for name in self.kinds if not new.find(name)]:
            raise new.error(
                f"it lacks {', '.join(map(repr, missing[:12]))}, which {self.source} has; "
                "add what is missing, or leave it out of the fit with --ignore"
            )
        for name, kind in self.kinds.items():
            if {kind, other := new.kind(new.require(name))} == {"numbers", "dates"}:
                raise new.error(
                    f"column {name!r} holds {other}, but in {self.source} it holds {kind}"
                )
        X = self.features(new)
        for name, known in self.labels.items():
            new.notes.extend(_unseen_label_notes(X[name].dropna(), known))
        outside = {name: (X[name] < a) | (X[name] > b) for name, (a, b) in self.ranges.items()}
        new.notes.extend(_extrapolation_notes(pd.DataFrame(outside)))
        return X


def _unseen_label_notes(labels: pd.Series, known: set[str]) -> list[str]:
    spellings = {label.casefold(): label for label in sorted(known)}
    unseen = labels[~labels.isin(known)]
    alike = unseen.map(lambda label: label.casefold() in spellings).astype(bool)
    notes = []
    if not alike.all():
        example = unseen[~alike].iloc[0][:60]
        notes.append(f"{labels.name!r} has labels not seen in training, such as {example!r}")
    if alike.any():
        example = unseen[alike].iloc[0]
        notes.append(
            f"in {counted(alike.sum(), 'row')}, {labels.name!r} differs from a known label only by "
            f"case, as {example[:60]!r} from {spellings[example.casefold()][:60]!r}, and counts as "
            "a new one"
        )
    return notes


def _extrapolation_notes(outside: pd.DataFrame) -> list[str]:
    if not outside.any(axis=None):
        return []
    counts = outside.sum().sort_values(ascending=False, kind="stable")
    named = [f"{name!r} ({count:,})" for name, count in counts.items() if count]
    listed = ", ".join(named[:_MOST_NAMED]) + (" and others" if len(named) > _MOST_NAMED else "")
    rows = counted(outside.any(axis=1).sum(), "row")
    return [
        f"warning: in {rows} of {len(outside):,}, a feature is outside its range in training, "
        f"where no coverage was checked: {listed}"
    ]
