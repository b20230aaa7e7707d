"""Runs trials in parallel, and caches each result on disk."""

import pickle
import sys
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from joblib.hashing import NumpyHasher
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from calibthesis._files import cache_folder, write_atomically
from calibthesis.pipeline.fingerprint import Code, Name
from calibthesis.pipeline.project import PACKAGE, fresh_is_set
from calibthesis.pipeline.workers import environment, execute

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Outcome:
    result: Any
    seconds: float  # of processor time


def run_trials(
    trials: Mapping[Key, partial],
    title: str = "trials",
    timed: bool = False,
    device: str = "auto",
    *,
    fresh: bool = False,
    finished: set[str] | None = None,
) -> dict[Key, Outcome]:
    """Each trial's outcome, from the cache or else computed and cached as soon as it ends.

    A trial is a function with all of its arguments, data included, so workers read no files.
    ``device`` is the one that they use. ``fresh`` and $CALIBTHESIS_FRESH ignore the cache.
    ``finished`` collects the names of one run's trials. Those that it asks for again are read even
    so, and take no time.
    """
    finished = set() if finished is None else finished
    names, folder = _cache_keys(trials, device), cache_folder() / "trials"
    done = {}
    for key, name in names.items():
        may_read = not fresh and (name in finished or not fresh_is_set())
        if may_read and (found := _stored(folder / name)):
            done[key] = Outcome(found.result, 0) if name in finished else found
    if pending := {key: partial(_call, trials[key]) for key in trials if key not in done}:
        outcomes = execute(pending, device, timed)
        for key, outcome in tqdm(outcomes, title, len(trials), initial=len(done), mininterval=1):
            write_atomically(folder / names[key], pickle.dumps(outcome))
            done[key] = outcome
    finished.update(names.values())
    return {key: done[key] for key in trials}


@contextmanager
def one_thread() -> Iterator[None]:
    """Keeps the libraries to one thread, so that rounding does not depend on the core count."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)


def _call(trial: Callable[[], Any]) -> Outcome:
    start = time.process_time()
    with one_thread():
        return Outcome(trial(), time.process_time() - start)


def _stored(path: Path) -> Outcome | None:
    try:
        return pickle.loads(path.read_bytes())
    except (OSError, EOFError, pickle.UnpicklingError):
        return None


def _cache_keys(trials: Mapping[Key, partial], device: str) -> dict[Key, str]:
    """Digests of each trial's arguments, the code that it reaches, and the environment."""
    modules = {trial.func.__module__ for trial in trials.values()}
    if not all(hasattr(sys.modules[module], "__file__") for module in modules):
        raise ValueError("a trial must be defined in a module, so that edits to it are noticed")
    sources = {
        module: Path(str(sys.modules[module].__file__)).read_text("utf-8") for module in modules
    }
    fingerprint = cache(Code(PACKAGE, sources).fingerprint)
    versions, names = environment(device), {}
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
