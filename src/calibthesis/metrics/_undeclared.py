"""Dependence between rows that the user did not declare, but that a column explains."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from calibthesis._checks import Array
from calibthesis._random import Seed, generator
from calibthesis.metrics._dependence import periods
from calibthesis.metrics._duplicates import counts_up

_MAX_COLUMNS, _MAX_SERIES = 4, 6
_MANY_LABELS = 20  # errors that differ between fewer labels are a local fault
_FEW_CLUSTERS, _PERMUTATIONS = 6, 30
_TRIMMED = 3  # groups, or 4% of many
_ORDER_ALONE = 1.6  # times the threshold, since most files are in no order that matters
_OVERLAP = 1.5  # off the threshold, for forecasts of several horizons, which usually share errors


@dataclass(frozen=True)
class Undeclared:
    """The columns along which errors are dependent, and whether the rows' order alone shows it."""

    time: str | None = None
    clusters: str | None = None
    row_order: bool = False


def find_dependence(
    residuals: Array,
    X: pd.DataFrame,
    sort_keys: list[Array],
    declared: dict[str, Array | None],
    random_state: Seed,
    threshold: float,
) -> Undeclared:
    """Returns the key, and then the date, within whose groups residuals are most alike.

    Arguments:
        residuals: What will be tested, shape (n, E).
        X: The columns to try, with no missing values.
        sort_keys: What else the file may be sorted by, such as the observations. Its order then
            says nothing of time.
        declared: The ``time`` and the ``clusters`` that are known. Those are not sought.
        random_state: Seeds the permutations.
        threshold: The z-score of :func:`_excess_variance` from which a column counts.
    """
    rng, step = generator(random_state, "dependence"), -(-residuals.shape[1] // _MAX_SERIES)
    residuals = residuals[:, ::step]
    if len(residuals) < 2 * _MANY_LABELS:
        return Undeclared()

    def strongest(columns: list[pd.Series], score: Callable[[pd.Series], float]) -> str | None:
        scores = {column.name: score(column) for column in columns[:_MAX_COLUMNS]}
        return max(
            (n for n in scores if scores[n] > threshold), key=scores.__getitem__, default=None
        )

    def over_time(time: pd.Series) -> float:
        ranks = pd.factorize(time, sort=True)[0]
        blocks = (periods(ranks, count) for count in {_MANY_LABELS, len(ranks) // 8})
        z = max(_excess_variance(residuals, codes, rng, units) for codes in blocks)
        offsets = [o for _, o in time_offsets(time.to_numpy(), X) if len(np.unique(o)) > 1]
        return z + _OVERLAP if offsets and time.dtype.kind == "M" and units is None else z

    key, clusters = None, declared["clusters"]
    if clusters is None:
        keys = [column for _, column in X.items() if _is_key(column, residuals)]
        key = strongest(keys, lambda column: _excess_variance(residuals, column, rng))
        clusters = None if key is None else X[key].to_numpy()
    if declared["time"] is not None:
        return Undeclared(clusters=key)
    few = clusters is None or len(pd.unique(clusters)) < _FEW_CLUSTERS  # tests take those as fixed
    units = None if few else pd.factorize(clusters)[0]
    dates = [column for _, column in X.items() if column.dtype.kind == "M" and column.nunique() > 1]
    if date := strongest(dates, over_time):
        return Undeclared(date, key)
    measured = [c for _, c in X.items() if c.dtype.kind in "iuf" and not _is_counter(c)]
    if any(map(_is_sorted, [*sort_keys, *(c for c in measured if c.nunique() >= _MANY_LABELS)])):
        return Undeclared(clusters=key)
    for _, column in X.items():  # a file that is sorted by a label shows that label's local fault
        if column.nunique() < _MANY_LABELS:
            residuals = _centred(residuals, column.to_numpy())
    threshold *= _ORDER_ALONE
    if counter := strongest([column for _, column in X.items() if _is_counter(column)], over_time):
        return Undeclared(counter, key)
    return Undeclared(None, key, over_time(pd.Series(range(len(X)))) > threshold)


def may_explain(column: pd.Series) -> bool:
    """Returns whether a column holds dates, or many labels or whole numbers."""
    if column.dtype.kind == "f" and (column % 1 > 0).any():
        return False
    return column.dtype.kind == "M" or column.nunique() >= _MANY_LABELS


def time_offsets(time: Array | None, X: pd.DataFrame) -> Iterator[tuple[str, Array]]:
    """Yields the columns that are the time by another name, each with its distance from it.

    Those are the date when a forecast was issued, and the date when its outcome was known.
    """
    if time is None or time.dtype.kind not in "iufM":
        return
    step = np.median(np.diff(steps)) if len(steps := np.unique(time)) > 1 else None
    for name, column in X.items():
        if column.dtype.kind == "M" == time.dtype.kind:
            offsets = (pd.to_datetime(column, utc=True).dt.tz_localize(None) - time).dropna()
            count, later = offsets.nunique(), (offsets >= pd.Timedelta(0)).mean() > 0.5
            recent = step is not None and count <= len(steps) and -offsets.max() <= 10 * step
            alias = later or recent or count < column.nunique()
        elif column.dtype.kind in "iuf" and time.dtype.kind != "M":
            offsets = (column.astype(float) - time).dropna()
            alias = 2 * offsets.nunique() <= column.nunique()
        else:
            continue
        if alias and len(offsets):
            yield str(name), offsets.to_numpy()


def _excess_variance(
    residuals: Array, labels: Any, rng: np.random.Generator, clusters: Array | None = None
) -> float:
    """Returns the z-score of the variance between groups, against permutations of the rows.

    The few groups that stand out most are trimmed. So dependence must be widespread to show, and a
    local fault remains one. Given ``clusters``, each one's groups are shifted cyclically in place
    of a permutation, so that only dependence across clusters counts.
    """
    codes, uniques = pd.factorize(labels, sort=True)
    count = len(uniques)
    residuals = residuals.clip(*np.quantile(residuals, [0.005, 0.995], axis=0))
    series = np.ascontiguousarray(residuals.T / residuals.std(axis=0).clip(1e-100)[:, None])
    trimmed = max(min(_TRIMMED, count // 7), count // 25)

    def log_variance(codes: Array) -> float:
        sizes = np.bincount(codes, minlength=count).clip(1)[:, None]
        means = np.column_stack([np.bincount(codes, values, count) for values in series]) / sizes
        distances = (np.square(means - np.median(means, axis=0)) * sizes).sum(axis=1)
        kept = np.argsort(distances)[: count - trimmed]
        centre = np.average(means[kept], axis=0, weights=sizes[kept, 0])
        return np.log((np.square(means - centre) * sizes)[kept].mean() + 1e-3)

    def shuffled() -> Array:
        if clusters is None:
            return rng.permutation(codes)
        return (codes + rng.integers(count, size=clusters.max() + 1)[clusters]) % count

    null = np.array([log_variance(shuffled()) for _ in range(_PERMUTATIONS)])
    return (log_variance(codes) - null.mean()) / null.std(ddof=1) if np.ptp(null) > 1e-9 else 0.0


def _is_key(column: pd.Series, residuals: Array) -> bool:
    """Returns whether a column has many labels, each with several rows.

    Whole numbers are labels, unless errors change smoothly with them, as they might with age.
    """
    if column.dtype.kind in "mM" or not may_explain(column) or column.nunique() > len(column) / 2:
        return False
    if column.dtype.kind not in "iuf":
        return True
    means = pd.DataFrame(residuals).groupby(column.to_numpy()).mean().to_numpy()
    means = means - means.mean(axis=0)
    return np.sum(means[1:] * means[:-1]) <= 0.4 * np.sum(means**2)


def _is_counter(column: pd.Series) -> bool:
    """Returns whether a column counts up in equal steps, as a number of days does."""
    return counts_up(column) and pd.Series(np.diff(column.unique())).value_counts(True).max() > 0.9


def _is_sorted(values: Array) -> bool:
    steps = np.sign(np.diff(np.asarray(values, dtype=float)))
    return abs(steps.sum()) > 0.9 * np.abs(steps).sum()


def _centred(residuals: Array, labels: Array) -> Array:
    means = pd.DataFrame(residuals).groupby(pd.factorize(labels)[0]).transform("mean")
    return residuals - means.to_numpy()
