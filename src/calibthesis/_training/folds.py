"""Cross-validation splits."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import GroupKFold, KFold, check_cv

from calibthesis._checks import Array, as_count, as_groups
from calibthesis._random import Seed, integer_seed


class Split(NamedTuple):
    """The row indices of one fold."""

    train: Array
    validation: Array


def make_folds(cv: Any, y: Array, groups: Any, random_state: Seed) -> list[Split]:
    """Returns the splits for ``cv``: a number of folds, a scikit-learn splitter, or splits.

    A number means shuffled ``KFold``, or ``GroupKFold`` if there are groups.
    """
    group_ids = None if groups is None else as_groups(groups, len(y))[0]
    if np.isscalar(cv) or cv is None:
        n_splits = as_count(cv, "cv", 2)
        available = len(y) if group_ids is None else group_ids.max() + 1
        if available < n_splits:
            kind = "rows" if group_ids is None else "groups"
            raise ValueError(
                f"cv={n_splits} needs at least {n_splits} {kind}, but there are {available}"
            )
        splitter = KFold if group_ids is None else GroupKFold
        cv = splitter(n_splits, shuffle=True, random_state=integer_seed(random_state, "folds"))
    folds = [
        as_split(split, len(y), "cv") for split in check_cv(cv).split(y[:, None], y, group_ids)
    ]
    if not folds:
        raise ValueError("cv yields no splits; a generator can be used only once")
    return folds


def as_split(split: tuple[ArrayLike, ArrayLike], rows: int, name: str) -> Split:
    """Returns a user's pair of indices or masks as checked row indices."""
    if not all(np.size(part) for part in split):
        raise ValueError(f"{name} must give both training and validation rows in every split")
    try:
        train, validation = (np.arange(rows)[np.asarray(part)] for part in split)
    except IndexError as error:
        raise ValueError(f"{name} must hold positions among {rows} rows: {error}") from None
    return Split(train, validation)


def held_out_rows(folds: list[Split]) -> tuple[Array, Array]:
    """Returns the validation rows of all folds in turn, and the fold of each.

    Time-series splits never validate on the earliest rows, so those are absent.
    """
    parts = [validation for _, validation in folds]
    return np.concatenate(parts), np.repeat(np.arange(len(parts)), [len(part) for part in parts])
