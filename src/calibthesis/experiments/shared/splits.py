"""The splits that every method in a comparison shares."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from calibthesis._checks import Array
from calibthesis._random import generator


def duplicate_groups(X: pd.DataFrame) -> Array:
    """A group number for each row, which equal rows share."""
    return pd.factorize(pd.util.hash_pandas_object(X, index=False))[0]


def random_split(X: pd.DataFrame, shares: Sequence[float], seed: int) -> list[Array]:
    """The row positions of random parts of about these shares. Equal rows stay together."""
    groups = duplicate_groups(X)
    rank = generator(seed, "split").permutation(groups.max() + 1)[groups]
    order = np.argsort(rank, kind="stable")
    cuts = np.round(np.cumsum(shares[:-1]) * len(X)).astype(int)
    return np.split(order, np.searchsorted(rank[order], rank[order][cuts]))


def k_fold_splits(
    X: pd.DataFrame, folds: int, shares: Sequence[float], seed: int
) -> list[list[Array]]:
    """K-fold splits, each ending with its test fold. ``shares`` divide the other rows at random."""
    splits = []
    for k, test in enumerate(random_split(X, [1 / folds] * folds, seed)):
        rest = np.setdiff1d(np.arange(len(X)), test)
        splits.append([*(rest[p] for p in random_split(X.iloc[rest], shares, seed + 1 + k)), test])
    return splits
