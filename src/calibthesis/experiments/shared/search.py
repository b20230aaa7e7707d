"""A logarithmic grid search for one hyperparameter, widened until the best value is interior."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from calibthesis.experiments.shared.trials import Run

MAX_WIDENINGS = 5


def search(
    run: Run,
    title: str,
    trial: Callable[[Any, float, int], partial],
    starts: Mapping[Any, float],
    seeds: Sequence[int],
    factor: float = 2,
) -> dict[Any, pd.Series]:
    """For each key, the mean loss over the seeds at each value tried. ``idxmin`` is the best.

    ``trial(key, value, seed)`` is a call that returns a loss. Values are a start times powers of
    the factor. A run that diverges loses, and a tie goes to the value that was tried first.
    """
    losses: dict[Any, dict[int, float]] = {key: {} for key in starts}
    pending = [(key, power) for key in starts for power in (0, -1, 1)]
    for _ in range(1 + MAX_WIDENINGS):
        trials = {
            (key, power, seed): trial(key, starts[key] * factor**power, seed)
            for key, power in pending
            for seed in seeds
        }
        results = run(title, trials)
        for key, power in pending:
            mean = np.mean([results[key, power, seed] for seed in seeds])
            losses[key][power] = np.nan_to_num(mean, nan=np.inf)
        best = {key: min(tried, key=tried.__getitem__) for key, tried in losses.items()}
        pending = [(k, p + d) for k, p in best.items() for d in (-1, 1) if p + d not in losses[k]]
        if not pending:
            break
    return {
        key: pd.Series({starts[key] * factor**power: loss for power, loss in tried.items()})
        for key, tried in losses.items()
    }


def search_table(losses: Mapping[Any, pd.Series], names: Sequence[str]) -> pd.DataFrame:
    """A table of each search's choice and range. ``names`` are the headings of a key's fields."""
    table = {
        key: {
            "Chosen": tried.idxmin(),
            "Least tried": min(tried.index),
            "Greatest": max(tried.index),
        }
        for key, tried in losses.items()
    }
    return pd.DataFrame(table).T.rename_axis(list(names))
