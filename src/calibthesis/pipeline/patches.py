"""Notices changes that a notebook makes to the package in memory.

Keys are made from source files, and workers import those afresh. So after ``study.SHARES = …`` in
a cell, stored tables and trials would answer for code that is no longer running.
"""

import inspect
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from calibthesis.pipeline.project import PACKAGE

# These keep the state of a run, and compute no result.
_STATEFUL = {f"calibthesis.pipeline.{name}" for name in ("patches", "prose", "report")}
_first_seen: dict[str, dict[str, Any]] = {}


def remember_modules() -> None:
    """Records the contents of the package's modules that were imported since the last call."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == PACKAGE.name and name not in _first_seen:
            _first_seen[name] = _contents(module)


def refuse_patches(modules: Iterable[str]) -> None:
    """Raises a ValueError if one of these modules has changed since it was recorded."""
    remember_modules()
    for module in _first_seen.keys() & set(modules) - _STATEFUL:
        now = _contents(sys.modules[module])
        if changed := [name for name, old in _first_seen[module].items() if now.get(name) != old]:
            raise ValueError(
                f"{module}.{changed[0]} was changed in memory, which a study cannot notice; "
                "edit its file or pass it as an argument, and restart the kernel"
            )


def _contents(owner: Any, depth: int = 4) -> dict[str, Any]:
    return {
        name: _state(value, depth)
        for name, value in list(vars(owner).items())
        if not name.startswith("__") or callable(value)
    }


def _state(value: Any, depth: int) -> Any:
    """Something comparable, which differs once the value is replaced or changed in place."""
    if isinstance(value, bool | int | float | str):
        return repr(value)
    if inspect.isfunction(value):  # not its attributes, where other libraries keep their caches
        return id(value), id(value.__code__), id(value.__defaults__), repr(value.__kwdefaults__)
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if depth and isinstance(value, Mapping):
        return [(repr(key), _state(item, depth - 1)) for key, item in value.items()]
    if depth and isinstance(value, list | tuple | set):
        return [_state(item, depth - 1) for item in value]
    is_ours = str(getattr(value, "__module__", "")).startswith(PACKAGE.name)
    if depth and is_ours and hasattr(value, "__dict__") and not inspect.ismodule(value):
        return id(value), _contents(value, depth - 1)
    return id(value)
