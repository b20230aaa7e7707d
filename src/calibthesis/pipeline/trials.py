"""Runs trials in parallel, and caches each result on disk."""

import os
import pickle
import sys
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import joblib
import torch
from joblib.hashing import NumpyHasher
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from calibthesis._files import cache_folder, write_atomically
from calibthesis.pipeline.fingerprint import Code, Name
from calibthesis.pipeline.project import PACKAGE
from calibthesis.pipeline.workers import environment, workers

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Outcome:
    result: Any
    seconds: float  # of processor time


def run_trials(
    trials: Mapping[Key, partial], title: str = "trials", timed: bool = False
) -> dict[Key, Outcome]:
    """Each trial's outcome, from the cache or else computed and cached as soon as it ends.

    A trial is a function with all of its arguments, data included, so workers read no files.
    $CALIBTHESIS_FRESH ignores the cache.
    """
    paths = {key: cache_folder() / "trials" / name for key, name in _cache_keys(trials).items()}
    fresh = os.environ.get("CALIBTHESIS_FRESH", "0") not in ("", "0")
    done = {} if fresh else {key: found for key in trials if (found := _stored(paths[key]))}
    pending = [key for key in trials if key not in done]
    if pending:
        with workers(timed) as pool:
            finished = pool(joblib.delayed(_call)(key, trials[key]) for key in pending)
            for key, outcome in tqdm(
                finished, title, len(trials), initial=len(done), mininterval=1
            ):
                write_atomically(paths[key], pickle.dumps(outcome))
                done[key] = outcome
    return {key: done[key] for key in trials}


def _call(key: Key, trial: Callable[[], Any]) -> tuple[Key, Outcome]:
    """The trial's outcome, on one thread so that rounding does not depend on the core count."""
    threads, start = torch.get_num_threads(), time.process_time()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            return key, Outcome(trial(), time.process_time() - start)
    finally:
        torch.set_num_threads(threads)


def _stored(path: Path) -> Outcome | None:
    try:
        return pickle.loads(path.read_bytes())
    except (OSError, EOFError, pickle.UnpicklingError):
        return None


def _cache_keys(trials: Mapping[Key, partial]) -> dict[Key, str]:
    """Digests of each trial's arguments, the code that it reaches, and the environment."""
    modules = {trial.func.__module__ for trial in trials.values()}
    if not all(hasattr(sys.modules[module], "__file__") for module in modules):
        raise ValueError("a trial must be defined in a module, so that edits to it are noticed")
    sources = {
        module: Path(str(sys.modules[module].__file__)).read_text("utf-8") for module in modules
    }
    fingerprint = cache(Code(PACKAGE, sources).fingerprint)
    versions, names = environment(), {}
    for key, trial in trials.items():
        hasher = _Hasher()
        call = hasher.hash((trial.func, trial.args, trial.keywords, versions))
        names[key] = call + fingerprint(frozenset(hasher.definitions))
    return names


class _Hasher(NumpyHasher):
    """joblib's hasher, which also records the functions and classes that it pickles."""

    def __init__(self) -> None:
        super().__init__("sha1")
        self.definitions: set[Name] = set()

    def save(self, value: Any) -> None:
        if callable(value) and hasattr(value, "__qualname__"):
            module = str(getattr(value, "__module__", ""))
            self.definitions.add((module, value.__qualname__.partition(".")[0]))
        if isinstance(value, torch.Tensor):  # its pickle holds its address in memory
            content = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
            value = (str(value.dtype), tuple(value.shape), value.requires_grad, content)
        super().save(value)
