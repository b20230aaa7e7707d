"""Several models' predictions, on the rows and levels that they share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from calibthesis._checks import Array
from calibthesis.files._keys import positions
from calibthesis.files._options import Options, as_path
from calibthesis.files._pairing import check_observations, pair
from calibthesis.files._source import Source, find_sources, open_files
from calibthesis.files._wording import counted, listed
from calibthesis.files.layouts import Layout, NoForecastError, TopLabel
from calibthesis.files.tables import Table, notes_of
from calibthesis.forecasts import ClassForecast

_COMPLETE = 0.9  # of the rows of the fullest model


@dataclass
class Models:
    """The n rows for which every complete model has a forecast, and there is an observation."""

    target: str
    y: Array  # (n,): numbers, or labels for ClassForecasts
    forecasts: dict[str, Any]  # by name, in the order given, but that the first is complete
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
    sources, failures, names = list[Source](), dict[str, NoForecastError](), _file_names(files)
    for table, name in zip(tables, names, strict=True):
        found, failed = find_sources(table, truth, options, name, only_file=len(files) == 1)
        sources, failures = sources + found, failures | failed
    if failures and (len(sources) < 2 or baseline in failures):
        name = baseline if baseline and baseline in failures else next(iter(failures))
        raise ValueError(f"{failures[name]}" + ("" if name in names else f" (in model {name!r})"))
    notes = notes_of(*tables, truth)
    notes += [f"{name} was left out: {error.cause}." for name, error in failures.items()]
    sources = _with_levels_in_common(_ordered(sources, baseline), notes)
    complete, rows = _share_rows(sources, baseline, options, notes)
    levels = _shared_levels(complete) or _shared_levels(sources)
    first, forecasts, layouts = complete[0], {}, {}
    for source in sorted(sources, key=lambda source: source is not first):
        name = source.name
        if source not in complete and len(source.table) < 2:
            notes.append(f"{name} was left out, as it has under two of the rows that others share.")
        elif source.layout.levels and (lacking := sorted(levels - set(source.layout.levels))):
            notes.append(f"{name} was left out, as it lacks rows and the levels {listed(lacking)}.")
        else:
            forecasts[name], layouts[name] = _read(source, levels, complete), source.layout
    covariates = first.covariates(options, [forecasts[first.name]])
    kept = [source for source in sources if source.name in forecasts]
    notes += [f"{source.name}: {note}." for source in kept for note in source.table.notes]
    y = np.array(first.observations()[:, 0].tolist())
    rows = {name: own for name, own in rows.items() if name in forecasts and len(own) < len(y)}
    return Models(first.targets[0], y, forecasts, *covariates, layouts, notes, first.table, rows)


def _file_names(paths: list[Path]) -> list[str]:
    """The shortest names that tell the files apart."""
    stems = [path.resolve().name if path.is_dir() else path.stem for path in paths]
    for names in (stems, [p.name for p in paths], [str(p) for p in paths]):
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
    first = sources[0]
    for source in sources:
        if isinstance(source.layout, TopLabel):
            raise source.table.error(
                "it has the probability of its own top label alone, and models are compared on the "
                "same event; save a probability for each class, or audit each model"
            )
        if set(source.layout.classes) != set(first.layout.classes):
            a, b = (
                f"the classes {listed(s.layout.classes)}" if s.layout.classes else "a number"
                for s in (first, source)
            )
            raise ValueError(f"{first.name} predicts {a}, but {source.name} predicts {b}")
    return sorted(sources, key=lambda source: source.name != baseline)


def _with_levels_in_common(sources: list[Source], notes: list[str]) -> list[Source]:
    """The sources, less any that share under two levels with every other."""
    stated = {s.name: set(s.layout.levels) for s in sources if s.layout.levels}
    odd = [n for n, own in stated.items() if sum(len(own & o) > 1 for o in stated.values()) < 2]
    if len(odd) == len(stated):
        return sources
    notes += [f"{name} was left out, as no other model has two of its levels." for name in odd]
    return [source for source in sources if source.name not in odd]


def _share_rows(
    sources: list[Source], baseline: str | None, options: Options, notes: list[str]
) -> tuple[list[Source], dict[str, Array]]:
    """The complete models, and where each model's rows are among those that they share.

    Every table is left with its own part of those rows, in their order.
    """
    usable = {s: ~pd.isna(s.observations()[:, 0]) & s.has_forecast() for s in sources}
    counts = sorted((own.sum() for own in usable.values()), reverse=True)
    if not counts[1]:
        raise ValueError("no row has both an observation and two models' forecasts")
    least = min(_COMPLETE * counts[0], counts[1])
    complete = [s for s in sources if usable[s].sum() >= least or s.name == baseline]
    others = [source for source in sources if source not in complete]
    if usable[complete[0]].sum() < least:
        notes.append(f"All are compared on the few rows of {baseline}, as it is the baseline.")
    paired, how = pair(complete, others, options)
    codes = {s: own[usable[s]] for s, own in zip(complete + others, paired, strict=True)}
    own, rows = codes[complete[0]], {}
    shared = own[np.isin(own, reduce(np.intersect1d, (codes[s] for s in complete)))]
    if not len(shared):
        raise ValueError("no row has both an observation and every model's forecast")
    for source in complete + others:
        found, count = positions(shared, codes[source]), len(source.table)
        rows[source.name] = np.flatnonzero(found >= 0)
        if left := count - len(source.table.keep(usable[source]).keep(found[found >= 0])):
            lacking = [s.name for s in complete if not np.isin(codes[source], codes[s]).all()]
            causes = [f"a forecast by {' or '.join(lacking)}"] if lacking else []
            causes += ["an observation or a forecast"] if not usable[source].all() else []
            source.table.notes.append(
                f"{counted(left, 'row was')} left out, of {count:,}, "
                f"for lack of {', or of '.join(causes or ['a match'])}"
            )
        check_observations(source, complete[0], rows[source.name])
    notes += how
    return complete, rows


def _shared_levels(sources: list[Source]) -> set[float]:
    stated = [set(source.layout.levels) for source in sources if source.layout.levels]
    levels = set.intersection(*stated) if stated else set()
    if stated and len(levels) < 2:
        each = (f"{s.name} has {listed(s.layout.levels)}" for s in sources if s.layout.levels)
        raise ValueError(f"the models need two levels in common, but {'; '.join(each)}")
    return levels


def _read(source: Source, levels: set[float], complete: list[Source]) -> Any:
    """The forecast as it was saved, at these levels, or with the classes in the first's order."""
    layout, classes = source.layout, complete[0].layout.classes
    if extra := set(layout.levels) - levels:
        poorer = [s.name for s in complete if s.layout.levels and extra - set(s.layout.levels)]
        cause = f"not given by {listed(poorer)}" if poorer else "not given by all"
        source.table.notes.append(f"the levels {listed(sorted(extra))} were left out, as {cause}")
        columns = [layout.columns[layout.levels.index(level)] for level in sorted(levels)]
        source.layouts = [replace(layout, columns=columns, levels=tuple(sorted(levels)))]
    forecast, _ = source.read()
    if layout.classes == classes:
        return forecast
    order = [layout.classes.index(label) for label in classes]
    return ClassForecast(forecast.probabilities[:, order], classes)
