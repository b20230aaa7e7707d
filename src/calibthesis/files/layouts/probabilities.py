"""A column for each class, such as ``p_cat``, or one for the second of two, such as ``prob``."""

import re
import shlex
from collections.abc import Collection, Iterable, Sequence
from itertools import count, takewhile
from string import digits
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from calibthesis._checks import Array
from calibthesis.files._keys import plain_label
from calibthesis.files._options import Options
from calibthesis.files._wording import counted, listed
from calibthesis.files.layouts._layout import Layout, Roles
from calibthesis.files.tables import Table, normalise_name
from calibthesis.forecasts import ClassForecast

WORDS = ["probability", "proba", "probs", "prob", "pr", "p"]
_ALONE = [before + word for word in WORDS for before in ("", "y", "pred", "ypred", "predicted")]
_STEMS = [stem + after for stem in [*_ALONE, "pred"] for after in ("", "class")]
_PAIRS = [("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes")]  # the second is the event
_GAPS = {"na", "n/a", "#n/a", "nan", "null"}
_TIE = "0.5"


class Probabilities(Layout):
    noun = "probabilities"
    keywords: ClassVar[tuple[str, ...]] = ("probabilities",)

    @classmethod
    def has_role(cls, role: str) -> bool:
        return class_key(role).startswith(tuple(_STEMS))

    @classmethod
    def from_options(
        cls, table: Table, names: list[str], targets: Sequence[str], options: Options
    ) -> list[Layout]:
        return [_stated(table, options.probabilities, targets[0])]

    @classmethod
    def from_header(cls, table: Table, roles: Roles, target: str) -> Layout | None:
        observed = table.find(target)
        return _find_probabilities(table, roles, observed) if observed else None

    def read(self, table: Table) -> ClassForecast:
        p, names = table.complete(self.columns), self.columns
        totals = p.sum(axis=1)
        if (totals > (1 if len(names) == 1 else 50)).sum() > (totals > 0).sum() / 2:
            table.notes.append(f"the probabilities in {listed(names)} were read as percentages")
            p, totals = p / 100, totals / 100
        for name, column in zip(names, p.T, strict=True):
            table.refuse(name, (column < 0) | (column > 1), ", which is not a probability")
        if len(names) == 1:
            return ClassForecast(p, self.classes)
        if (wrong := np.abs(totals - 1) > _rounding(p)).any():
            row = wrong.argmax()
            raise table.error(
                f"{listed(names)} sum to {totals[row]:.4g} in row {table.row(row)}, and not to "
                "1; correct them, or give --probabilities a column for every class"
            )
        return ClassForecast(p / totals[:, None], self.classes)

    @property
    def summary(self) -> str:
        if len(self.columns) == 1:
            return f"the probability of {self.classes[1]}"
        return f"the probabilities of {len(self.columns)} classes"

    def observations(self, table: Table, target: str) -> Array:
        """Returns each row's class, or None if it has none or is a tie between 0 and 1."""
        known = {class_key(str(label)): label for label in self.classes}
        observed = class_labels(table, target, known)
        codes, labels = pd.factorize(observed)
        y = np.array([*(known.get(class_key(label)) for label in labels), None], dtype=object)[
            codes
        ]
        tie = (observed == _TIE) & (set(known) == {"0", "1"})
        unknown = pd.isna(y) & (codes >= 0) & ~tie
        table.refuse(target, unknown, f", which is none of {listed(self.classes)}")
        if tie.any():
            rows = counted(tie.sum(), "row was")
            table.notes.append(f"{rows} tied ({_TIE}), which counts as no target")
        return y

    def corrected_columns(self, forecast: Any, prefix: str) -> dict[str, Array]:
        order = [forecast.classes.tolist().index(c) for c in self.classes[-len(self.columns) :]]
        return dict(zip(self.columns, forecast.probabilities.T[order], strict=True))


def rival_probabilities(table: Table, names: Sequence[str], target: str) -> dict[str, Layout]:
    """A layout for each column, if they do not sum to one: they are then several models'."""
    if len(names) < 2 or not all(map(table.find, names)):
        return {}
    rivals = np.nanmean(_distance_from_one(table, map(table.require, names)) > 0.05) > 0.5
    return {name: _stated(table, [name], target) for name in names} if rivals else {}


def are_probabilities(table: Table, names: list[str], target: str) -> bool:
    """Whether most rows of these columns sum to one, over as many classes as were observed."""
    if len(names) < 2 or not all(map(table.holds_proportions, names)):
        return False
    p = np.column_stack([*map(table.numbers, names)])
    p = p[~np.isnan(p).any(axis=1)]
    # Indicators of a category sum to one too, as do the shares of a whole beside a number.
    if not (p % 1).any() or np.mean(abs(p.sum(axis=1) - 1) <= _rounding(p)) < 0.9:
        return False
    return bool((name := table.find(target)) and len(_observed_classes(table, name)) <= len(names))


def summing_to_one(table: Table, names: list[str], target: str) -> Layout | None:
    """The layout of adjacent columns that are probabilities, whatever they are called."""
    shares = [name for name in names if table.holds_proportions(name)]
    sums = np.cumsum([0, *(np.nanmean(table.numbers(name)) for name in shares)])
    distances = abs(sums - sums[:, None] - 1)
    for start, end in sorted(np.argwhere(distances < 0.1), key=lambda at: distances[*at])[:10]:
        if are_probabilities(table, shares[start:end], target):
            return _stated(table, shares[start:end], target)
    return None


def _rounding(p: Array) -> float:
    """How far from one a row may sum, as each of its terms may be a whole percentage."""
    return min(0.005 * p.shape[1], 0.25 if np.allclose(p, p.round(2), atol=1e-7) else 0.05) + 1e-9


def _distance_from_one(table: Table, names: Iterable[str]) -> Array:
    """How far each row's sum is from one, or from 100 per cent."""
    totals = np.sum([table.numbers(name) for name in names], axis=0)
    return np.minimum(abs(totals - 1), abs(totals / 100 - 1))


def _find_probabilities(table: Table, roles: Roles, target: str) -> Layout | None:
    named = {class_key(role): name for role, name in roles if Probabilities.has_role(role)}
    if not named or not (seen := _observed_classes(table, target)):
        return None
    for stem in _STEMS if len(seen) > 1 else ():
        family = {key.removeprefix(stem): n for key, n in named.items() if key.startswith(stem)}
        if all(class_key(label) in family for label in seen):
            return _unshifted(table, _each_class(table, family, seen), target)
        if len(run := list(takewhile(family.__contains__, map(str, count())))) >= len(seen):
            return _stated(table, [family[number] for number in run], target)
    if len(seen) > 2:
        return None
    for key, name in named.items():
        if class_key(target) == f"{key}outcome":  # as prob1_outcome is, beside prob1 and prob2
            return _one_class(table, name, target, None)
    events = dict.fromkeys(_ALONE) | {stem + class_key(c): c for stem in _STEMS for c in seen}
    if "proba" in named and "proba" not in named["proba"].lower():
        del named["proba"]  # prob_a is for a model or class called a
    single = [key for key in named if key in events]
    numbered = [key for key in named if key[-1].isdecimal() and key.rstrip(digits) in _STEMS]
    if len(single) != 1 or len(numbered) > 1:
        return None
    return _one_class(table, named[single[0]], target, events[single[0]])


def _stated(table: Table, texts: Sequence[str], target: str) -> Layout:
    """The layout that ``COL`` or ``COL=CLASS`` states, for each class or for one of two."""
    seen = _observed_classes(table, target)
    spelled = {class_key(label): label for label in seen}
    names, stated, labels = [], [], []
    for text in texts:
        name, label = table.split(text)
        names.append(table.require(name))
        endings = [label] if label else _suffixes(names[-1])
        known = next((spelled[class_key(e)] for e in endings if class_key(e) in spelled), None)
        stated.append(known or label)
        labels.append(known or endings[-1])
    if len(names) == 1:
        return _one_class(table, names[0], target, stated[0] or None)
    counting = [str(number) for number in range(len(names))]
    if lacking := [label for label in seen if label not in labels]:
        if labels == counting and len(seen) == len(names):  # as scikit-learn orders them
            labels = seen
        elif set(seen) <= set(counting) and not any(stated):
            labels = counting
        else:
            raise table.error(
                f"none of {listed(names)} is named for the class {lacking[0]!r} of {target!r}; "
                "say which is which with --probabilities COL=CLASS"
            )
        table.notes.append(f"{listed(names)} were taken for the classes {listed(labels)}")
    layout = Probabilities(names, classes=typed(labels))
    return _unshifted(table, layout, target) if all(map(table.find, texts)) else layout


def _unshifted(table: Table, layout: Layout, target: str) -> Layout:
    """The layout, unless columns counted from 0 fit labels counted from 1 better."""
    if set(layout.classes) != set(range(len(layout.columns))):
        return layout
    seen, names = (
        _observed_classes(table, target),
        dict(zip(layout.classes, layout.columns, strict=True)),
    )
    if seen and "0" not in seen:
        labels = class_labels(table, target)
        named, shifted = (
            sum(np.nansum(table.numbers(names[int(c) - by])[labels == c]) for c in seen)
            for by in (0, 1)
        )
        if shifted > named:
            pairs = shlex.join(f"{name}={number + 1}" for number, name in names.items())
            raise table.error(
                f"{target!r} is never 0, and its classes seem to be counted from 1; if they are, "
                f"pass --probabilities {pairs}, and otherwise give each column its own number"
            )
    return layout


def _each_class(table: Table, family: dict[str, str], seen: list[str]) -> Layout:
    """The observed classes' columns, and those of other classes if they fall short of one."""
    labels = {family[class_key(label)]: label for label in seen}
    if (_distance_from_one(table, labels) > 1e-6).any():
        for key, name in family.items():
            ending = next((e for e in _suffixes(name) if class_key(e) == key), None)
            if ending and table.kind(name) == "numbers":
                labels.setdefault(name, ending)
    names = [name for name in table.cells if name in labels]
    return Probabilities(names, classes=typed([labels[name] for name in names]))


def _suffixes(name: str) -> list[str]:
    """The name, and each shorter end of it that begins a word or a number."""
    starts = re.finditer(r"^|(?<=[_ .:(])(?=.)|(?<=[^\W\d_])(?=\d)", name)
    return [name[start.end() :] for start in starts]


def _one_class(table: Table, name: str, target: str, event: str | None) -> Layout:
    seen = _observed_classes(table, target)
    spelled = {label.lower(): label for label in [*filter(None, [event]), *seen]}
    usual = next((pair for pair in _PAIRS if set(spelled) <= set(pair)), None)
    pair = [spelled.get(label, label) for label in usual] if usual else sorted(spelled.values())
    if len(pair) != 2:
        raise table.error(
            f"{name!r} can be the probability of one of two classes, but {target!r} holds "
            f"{listed(pair)}; give --probabilities one column for each class"
        )
    if event is None and not usual:
        p, labels = table.numbers(name), class_labels(table, target)
        advice = f"pass --probabilities {f'{name}={pair[0]}'!r}"
        if pd.Series(p[labels == pair[1]]).mean() < pd.Series(p[labels == pair[0]]).mean():
            raise table.error(
                f"{name!r} could be for {pair[0]!r} or {pair[1]!r}; if the first, {advice}"
            )
        table.notes.append(
            f"{name!r} was taken for the probability of {pair[1]!r}; if not, {advice}"
        )
    pair = pair[::-1] if event and event.lower() == pair[0].lower() else pair
    return Probabilities([name], classes=typed(pair))


def class_labels(table: Table, target: str, known: Collection[str] = ()) -> Array:
    """Each row's class, or None. A word such as NA is a class if it has a column or is known."""
    codes, labels = pd.factorize(table.labels(target))
    gaps = _GAPS.intersection(map(str.lower, labels)).difference(known)
    for gap in list(gaps):
        endings = tuple(stem + gap for stem in _STEMS)
        if any(class_key(name) == gap or class_key(name).endswith(endings) for name in table.cells):
            gaps.remove(gap)
    tidy = [
        None if t.lower() in gaps else re.sub("^0[.,]50*$", _TIE, plain_label(t)) for t in labels
    ]
    return np.array([*tidy, None], dtype=object)[codes]


def _observed_classes(table: Table, target: str) -> list[str]:
    """The classes that were observed, in order, each in its first spelling."""
    labels = pd.unique(class_labels(table, target))[::-1]
    seen = set({class_key(label): label for label in labels if label}.values())
    seen -= {_TIE} if seen <= {"0", "1", _TIE} else set()
    try:
        return sorted(seen, key=lambda label: float(label.replace(",", ".")))
    except ValueError:
        return sorted(seen)


def typed(labels: Sequence[str]) -> tuple[Any, ...]:
    return tuple(map(int, labels) if all(map(_is_integer, labels)) else labels)


def _is_integer(label: str) -> bool:
    return label.removeprefix("-").isdecimal()


def class_key(text: str) -> str:
    return re.sub(r"(?<!\d)\.|\.(?!\d)|[:=()\[\]]", "", normalise_name(text))
