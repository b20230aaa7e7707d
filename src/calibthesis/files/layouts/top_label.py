"""A classifier's predicted label and its confidence, which forecast that the label is right."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from calibthesis._checks import Array
from calibthesis.files.layouts._layout import LABEL, PREDICTION, Layout, Roles
from calibthesis.files.layouts.probabilities import WORDS, Probabilities, class_key, class_labels
from calibthesis.files.tables import Table

_CONFIDENCE = rf"(?:{PREDICTION}|max|top1?)?(?:(conf|confidence)|score|{'|'.join(WORDS)})"


@dataclass(frozen=True, kw_only=True)
class TopLabel(Probabilities):
    label: str

    keywords = ()

    @classmethod
    def has_role(cls, role: str) -> bool:
        return False

    @classmethod
    def from_header(cls, table: Table, roles: Roles, target: str) -> Layout | None:
        labels = [name for role, name in roles if re.fullmatch(f"{LABEL}|label", role)]
        found = [(m, name) for role, name in roles if (m := re.fullmatch(_CONFIDENCE, role))]
        if not (labels and found and (observed := table.find(target))):
            return None
        match, name = max(found, key=lambda pair: bool(pair[0][1]))
        if table.kind(name) != "numbers" or not (0 <= np.nanmedian(table.numbers(name)) <= 100):
            return None
        y, guesses = _keys(table, observed), {label: _keys(table, label) for label in labels}
        label = max(labels, key=lambda label: (guesses[label] == y).sum())
        others = [role for role in roles if role.column != name]
        if not (guesses[label] == y).any() or Probabilities.from_header(table, others, target):
            return None
        two = len({*y, *guesses[label]} - {None}) <= 2
        if two and not _is_confidence(table.numbers(name), guesses[label], bool(match[1])):
            return None
        return cls([name], classes=("wrong", "right"), label=label)

    @property
    def summary(self) -> str:
        return "the confidence that the top label is right"

    @property
    def sources(self) -> list[str]:
        return [self.label, *self.columns]

    def observations(self, table: Table, target: str) -> Array:
        y, guess = _keys(table, target), _keys(table, table.require(self.label))
        outcomes = np.array(self.classes, dtype=object)[(y == guess).astype(int)]
        return np.where(pd.isna(y) | pd.isna(guess), np.array(None), outcomes)


def _keys(table: Table, name: str) -> Array:
    codes, labels = pd.factorize(class_labels(table, name))
    return np.array([*map(class_key, labels), None], dtype=object)[codes]


def _is_confidence(p: Array, guess: Array, named_so: bool) -> bool:
    """Of two classes, whether p is high for either guess. One class's probability decides it."""
    ranges = pd.Series(p / 100 if np.nanmedian(p) > 1 else p).groupby(guess).describe()
    if len(ranges) < 2:
        return named_so
    return bool(ranges["min"].max() <= ranges["max"].min() and (ranges["50%"] > 0.5).all())
