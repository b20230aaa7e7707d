"""What the user says about a file, where it could be read in more than one way."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

_CHOICES = {"decimal": ("point", "comma"), "dates": ("day-first", "month-first")}


@dataclass(frozen=True)
class Options:
    """The keywords of :func:`read_predictions`, which documents them. Make it with :meth:`of`."""

    target: tuple[str, ...] = ()
    truth: Path | None = None
    truth_sheet: str | None = None
    sheet: str | None = None
    time: str | None = None
    group: str | None = None
    model: str | None = None
    model_column: str | None = None
    quantiles: tuple[str, ...] = ()  # each COL or COL=LEVEL
    mean: tuple[str, ...] = ()
    std: tuple[str, ...] = ()
    samples: tuple[str, ...] = ()
    probabilities: tuple[str, ...] = ()  # each COL or COL=CLASS
    point: tuple[str, ...] = ()
    coverage: float | None = None
    value_column: str | None = None
    level_column: str | None = None
    draw_column: str | None = None
    keys: tuple[str, ...] = ()  # each COL, or COL=NAME with its name in the truth
    ignore: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    encoding: str | None = None
    decimal: str | None = None
    dates: str | None = None

    @classmethod
    def of(cls, **keywords: Any) -> Self:
        """Returns checked options. None stands for an option that is not given."""
        lists = {field.name for field in fields(cls) if field.default == ()}
        checked: dict[str, Any] = {
            name: _names(value, name) if name in lists else _single(value, name)
            for name, value in keywords.items()
            if value is not None
        }
        return cls(**checked)


def as_path(value: Any, argument: str) -> Path:
    if not isinstance(value, str | PathLike):
        raise ValueError(f"{argument} must be the path of a file, not a {type(value).__name__}")
    return Path(value)


def _single(value: Any, argument: str) -> Any:
    if argument == "truth":
        return as_path(value, argument)
    if argument == "coverage":
        return _proportion(value, argument)
    if not isinstance(value, str):
        raise ValueError(f"{argument} must be a string, not a {type(value).__name__}")
    if argument in _CHOICES and value not in _CHOICES[argument]:
        first, second = _CHOICES[argument]
        raise ValueError(f"{argument} must be {first!r} or {second!r}, not {value!r}")
    return value


def _names(value: Any, argument: str) -> tuple[str, ...]:
    if isinstance(value, Mapping) and argument == "quantiles":
        levels = (_proportion(level, "each level of quantiles") for level in value.values())
        value = dict(zip(value, map(np.format_float_positional, levels), strict=True))
    if isinstance(value, Mapping) and argument in ("quantiles", "probabilities", "keys"):
        return tuple(f"{column}={meaning}" for column, meaning in value.items())
    several = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    names = tuple(value) if several else (value,)
    for name in names:
        if not isinstance(name, str):
            raise ValueError(f"{argument} takes the names of columns, not {name!r}")
    return names


def _proportion(value: Any, argument: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{argument} must be a number between 0 and 1, not {value!r}")
    return float(value)
