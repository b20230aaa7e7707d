"""Finds the columns that were made from the target, such as its log, a residual or a hit flag.

Any forecast seems to fail where such a column says so. A strong feature has noise of its own, so
only relations that are exact, but for rounding, count.
"""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from calibthesis._checks import Array
from calibthesis.files._keys import row_codes
from calibthesis.files.tables import Table

_MOST_ROWS, _MANY_ROWS, _PAIRED_ROWS = 2000, 500, 150
_LEAST = 5  # rows of each kind, in four times as many; fewer may follow the target by chance
_FEW = 20  # values; a column with more is compared by its order
_LEVELS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975, 0.99, 0.995)


def find_leaks(
    table: Table, X: pd.DataFrame, target: str, y: Array, forecast: Any, outputs: Collection[str]
) -> list[str]:
    """Returns the names of those columns of ``X``. The model's ``outputs`` are not among them."""
    if len(y) < 4 * _LEAST or X.empty:
        return []
    rows = np.random.default_rng(0).permutation(len(y))[:_MOST_ROWS]
    X, y, forecast = X.iloc[rows], y[rows], forecast[rows]
    suspects = X.drop(columns=[*outputs], errors="ignore")
    if hasattr(forecast, "classes"):
        found = _of_classes(suspects, target, y, table.labels(target)[rows], forecast)
    else:
        points = X.select_dtypes("number").filter(items=[*outputs]).to_numpy().T
        found = _of_numbers(suspects, y.astype(float), forecast, points)
    return [name for name in X if name in found]


def _of_classes(X: pd.DataFrame, target: str, y: Array, labels: Array, forecast: Any) -> set[str]:
    p, classes = forecast.probabilities, pd.Index(forecast.classes).get_indexer(y)
    stated, hit = p[np.arange(len(y)), classes], p.argmax(axis=1) == classes
    found, observed = _in_order_of(X, [stated], p.max(axis=1)), row_codes([labels], len(y))
    for name, codes in _codes(X).items():
        # Many labels with one class each are clusters of rows, and no restatement.
        few = codes.max() <= 2 * observed.max() + 2
        if any(_determines(own, codes) for own in (observed, classes, hit)) or (
            few and _determines(codes, classes)
        ):
            found.add(name)
    if len(forecast.classes) == 2 and np.bincount(classes, minlength=2).min() >= _LEAST:
        event = classes == 1
        if _gap(pd.Series(p[:, 1]), event) <= 0:
            found |= {str(n) for n, x in X.select_dtypes("number").items() if _gap(x, event) > 0}
        # Other outcomes of the same event exclude it, and fill the other rows or share its name.
        flags = X.astype(object).isin([1, "true"]).loc[:, X.nunique() == 2]
        rivals = [
            name for name, own in flags.items() if own.sum() >= _LEAST and not own[event].any()
        ]
        whole = (flags[rivals].sum(axis=1) + event == 1).all()
        found |= {name for name in rivals if whole or _words(name) & _words(target)}
    return found


def _of_numbers(X: pd.DataFrame, y: Array, forecast: Any, points: Array) -> set[str]:
    levels = np.asarray(getattr(forecast, "levels", _LEVELS))
    q, median = forecast.quantile(levels), forecast.quantile(0.5).ravel()
    gaps, pit = y[:, None] - q, forecast.cdf(y)
    made = [y, pit, abs(pit - 0.5), np.maximum(levels * gaps, (levels - 1) * gaps).mean(axis=1)]
    for centre in [median, getattr(forecast, "samples", median[:, None]).mean(axis=1), *points]:
        ratio = np.divide(y - centre, y, out=np.full(len(y), np.nan), where=y != 0)
        made += [y - centre, abs(y - centre), ratio, abs(ratio)]
    found = _in_order_of(X, made, median)
    if len(y) >= _MANY_ROWS:  # an error on any other scale, such as a z-score, still has its sign
        errors = X.select_dtypes("number")[y != median]
        for name, x in errors.loc[:, errors.nunique() >= _FEW].items():
            if 0 <= _gap(x, (y > median)[y != median]) <= x.std() / 20:
                found.add(str(name))
    beyond = np.hstack([gaps, np.maximum(-gaps, gaps[:, ::-1])])  # a quantile, or an interval
    for name, own in _codes(X).items():
        foreseen = np.sum(own[np.argsort(median)] != own[np.argsort(y)]) < _LEAST
        if (_bins(own, y) and not foreseen) or _flags(own, beyond):
            found.add(name)
    return found | _summands(X.drop(columns=[*found]), y)


def _summands(X: pd.DataFrame, y: Array) -> set[str]:
    """The columns of which y is a linear function, such as the parts of a total."""
    X = X.select_dtypes("number").dropna(axis=1)
    if not 0 < 2 * X.shape[1] < len(np.unique(y)):
        return set()
    scaled, y = ((X - X.mean()) / X.std()).fillna(0).to_numpy(), (y - y.mean()) / y.std()
    weights = np.linalg.lstsq(scaled, y, rcond=None)[0]
    return set(X.columns[abs(weights) > 1e-6]) if abs(scaled @ weights - y).max() < 1e-9 else set()


def _codes(X: pd.DataFrame) -> dict[str, Array]:
    """The columns that are not all but constant, as codes."""
    codes = {name: row_codes([X[name]], len(X)) for name in X}
    return {name: own for name, own in codes.items() if len(X) - np.bincount(own).max() >= _LEAST}


def _determines(first: Array, second: Array) -> bool:
    """Whether the second varies, but never among the several rows of one value of the first."""
    count, common = len(np.unique(first)), np.bincount(second).max()
    enough = 4 * count <= len(first) and len(second) - common >= _LEAST
    return bool(enough and row_codes([first, second], len(first)).max() + 1 == count)


def _gap(x: pd.Series, event: Array) -> float:
    """How far apart x keeps the rows of an event from the others; negative if they overlap."""
    if min(x[event].count(), x[~event].count()) < _LEAST:
        return -np.inf
    return float(max(x[event].min() - x[~event].max(), x[~event].min() - x[event].max()))


def _bins(codes: Array, y: Array) -> bool:
    """Whether the codes cut y into ranges. A feature that does so leaves gaps between them."""
    order = np.argsort(y)
    cuts, y = np.flatnonzero(np.diff(codes[order])), y[order]
    steps = np.diff(y)
    if len(cuts) != codes.max() or len(cuts) >= _FEW or not steps[cuts].all():
        return False
    below, start, end, above = y[np.clip(np.add.outer([-14, -4, 5, 15], cuts), 0, len(y) - 1)]
    flank = np.maximum(start - below, above - end) + steps[steps > 0].min()
    return bool(np.median((end - start) / flank) <= 2)


def _flags(codes: Array, beyond: Array) -> bool:
    """Whether the codes say on which side of some bound y fell. Rounding may move a few rows."""
    for distance in beyond.T if codes.max() == 1 else ():
        for over in (distance > 0, distance >= 0):
            agree = max(over == codes, over != codes, key=np.sum)
            if abs(distance[~agree]).max(initial=0) <= distance.std() / 50:
                return _bins(codes[agree], distance[agree])
    return False


def _in_order_of(X: pd.DataFrame, made: list[Array], stated: Array) -> set[str]:
    """The columns that order the rows as one of those ``made`` does, and ``stated`` does not."""
    first, second = np.triu_indices(min(len(X), _PAIRED_ROWS), 1)

    def signs(values: Array) -> Array:
        return np.nan_to_num(np.sign(values[..., first] - values[..., second]))

    orders, found = signs(np.array(made)), set()
    for name, x in X.select_dtypes("number").items():
        if x.nunique() >= _FEW:
            own = signs(x.to_numpy())
            pairs = abs(orders) @ abs(own)
            unlike, usual = (
                (pairs - abs(orders @ (s * abs(own)))) / 2 for s in (own, signs(stated))
            )
            follows = (pairs >= 0.9 * abs(own).sum()) & (unlike <= pairs / 200)
            if (follows & (20 * (unlike + 1) <= usual)).any():
                found.add(str(name))
    return found


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]{3,}", name.casefold()))
