"""The keys of trials, and ways to run them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

Run = Callable[..., dict[Any, Any]]  # Chapter.run: a title and {key: trial} give {key: result}
Scores = dict[str, dict[str, float]]  # by method and metric


class Key(NamedTuple):
    """One method on one replicate. ``seed`` numbers the fold or sample, as in the tidy rows."""

    dataset: str
    method: str
    seed: int


class Replicate(NamedTuple):
    """One fold or sample of a data set, which all methods share."""

    dataset: str
    seed: int


def run_one(run: Run, title: str, trial: partial, **options: Any) -> Any:
    """The result of a single trial."""
    return run(title, {title: trial}, **options)[title]


def run_in_chunks(run: Run, title: str, trial: partial, rows: Any, size: int) -> list[Any]:
    """The result of ``trial`` on each successive chunk of ``size`` rows."""
    trials = {i: partial(trial, rows[i : i + size]) for i in range(0, len(rows), size)}
    return list(run(title, trials).values())
