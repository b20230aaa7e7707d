"""Prepares rows for a test: leaves out copies, and finds the dependence that was not declared."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from calibthesis._checks import Array
from calibthesis._random import Seed
from calibthesis.metrics._duplicates import original_rows
from calibthesis.metrics._evaluation_set import EvaluationSet
from calibthesis.metrics._outcomes import reduce_to_outcomes
from calibthesis.metrics._undeclared import Undeclared, find_dependence, may_explain, time_offsets

_MAX_ROWS = 20_000  # in which dependence is sought


class Screened(NamedTuple):
    sets: list[EvaluationSet]
    repeated_rows: int
    undeclared: Undeclared


def screen(
    sets: Sequence[EvaluationSet],
    random_state: Seed,
    *,
    fixed: Collection[str] = (),
    residuals: Callable[[list[EvaluationSet]], Array] | None = None,
    threshold: float = 2.25,
    row_order: bool = False,
) -> Screened:
    """Returns sets of the same rows without their copies, and with their times and clusters.

    Arguments:
        sets: One for each target or model.
        random_state: Seeds the search for dependence.
        fixed: Columns whose labels are to be judged as they are, and so are no clusters.
        residuals: Gives what will be tested, shape (n, E). By default it is calibration.
        threshold: As in :func:`find_dependence`.
        row_order: Whether dependence is sought even if no column could explain it.
    """
    sets, first, total = list(sets), sets[0], len(sets[0])
    if first.time is None and first.clusters is None:
        each = [rows for rows in sets if not rows.is_joint] or sets
        y = np.column_stack([rows.y for rows in each])
        kept = original_rows(y, [rows.forecast for rows in each], first.X)
        sets = sets if kept.all() else [rows[kept] for rows in sets]
    first, found, X = sets[0], Undeclared(), sets[0].X
    undeclared = first.time is None or first.clusters is None
    if undeclared and (row_order or any(may_explain(column) for _, column in X.items())):
        heads = [rows[:_MAX_ROWS] for rows in sets]
        if residuals:
            tested = residuals(heads)
        else:
            tested = np.hstack([event_residuals(h.y, h.forecast, random_state) for h in heads])
        candidates = heads[0].X.loc[:, X.notna().all() & ~X.columns.isin(fixed)]
        found = find_dependence(
            tested, candidates, _sort_keys(heads[0]), heads[0].dependence, random_state, threshold
        )
    own = first.with_dependence(found.time, found.clusters)
    aliases = {name for name, _ in time_offsets(own.time, X)}
    for labels in (own.time, own.clusters):
        aliases |= {name for name, column in X.items() if _same_labels(column, labels)}
    changes = own.dependence
    changes["non_features"] = tuple(name for name in X if name in aliases)
    return Screened([replace(rows, **changes) for rows in sets], total - len(first), found)


def event_residuals(y: Any, forecast: Any, random_state: Seed) -> Array:
    """Returns the outcome of each event that is tested, less its probability, shape (n, E)."""
    events = reduce_to_outcomes(y, forecast, None, random_state)[0].events()
    return events.outcomes - events.stated


def _sort_keys(rows: EvaluationSet) -> list[Array]:
    """Returns the observations and the predictions, by which files are often sorted."""
    if rows.is_joint:
        return list(rows.y.T)
    if rows.is_classes:
        p = rows.forecast.probabilities
        return [pd.factorize(rows.y)[0], p[:, 0], p.max(axis=1)]
    lower, median, upper = rows.forecast.quantile([0.25, 0.5, 0.75]).T
    return [rows.y, median, (upper - lower).astype(np.float32)]


def _same_labels(column: pd.Series, labels: Array | None) -> bool:
    return (
        labels is not None
        and column.head(_MAX_ROWS).tolist() == pd.Series(labels[:_MAX_ROWS]).tolist()
    )
