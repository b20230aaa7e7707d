"""Checks a chapter's parameters before any work, against those of its profiles."""

import re
from collections.abc import Mapping
from typing import Any, NoReturn

from calibthesis.data.catalogue import look_up
from calibthesis.pipeline import project

_REPLICATES = re.compile(r"(\w+_)?(samples|folds|worlds|seeds)|periods|blocks|searches|bakeries")
# Claims compare the ends of these grids.
_GRIDS = re.compile(r"sharpness_weights|theorem_rows|betas|sweep\.\w+")
_TUPLES = ("sine_sizes", "cost_size", "demand_datasets", "likelihood_datasets")
_AT_MOST = {"sharpness_weights": 1}
_SUBSETS = {"variant_datasets": "datasets"}


def check_parameters(chapter: str, values: Mapping[str, Any]) -> None:
    """Raises a ValueError that names the first parameter which the chapter could not use."""
    profiles = project.chapters()[chapter]
    for name, value in values.items():
        if name not in profiles["default"]:
            known = ", ".join(profiles["default"])
            raise ValueError(f"{chapter} declares no parameter {name!r}; it has {known}")
        _check(name, value, [profile[name] for profile in profiles.values() if name in profile])
    for name in project.datasets(dict(values)):
        look_up(name)
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device := values.get("device", "cpu")):
        _refuse("device", "'auto', 'cpu' or 'cuda[:N]'", device)
    for name, whole in _SUBSETS.items():
        if name in values and not set(values[name]) <= set(values[whole]):
            _refuse(name, f"among {whole}, which is {values[whole]}", values[name])


def _check(name: str, value: Any, examples: list[Any]) -> None:
    """A value must be of the kind that the profiles give it."""
    if value is None and None in examples:
        return
    examples = [example for example in examples if example is not None] or [1]
    match examples[0]:
        case bool() | str() as example:
            if type(value) is not type(example):
                _refuse(name, "text" if isinstance(example, str) else "true or false", value)
        case dict() as example:
            if not isinstance(value, dict) or value.keys() != example.keys():
                _refuse(name, f"a mapping with the keys {', '.join(example)}", value)
            for key, item in value.items():
                _check(f"{name}.{key}", item, [found[key] for found in examples])
        case list():
            _check_list(name, value, examples)
        case _:
            _check_number(name, value, examples)


def _check_list(name: str, value: Any, examples: list[list[Any]]) -> None:
    if not isinstance(value, list) or not value:
        _refuse(name, f"a list, such as {examples[0]}", value)
    for item in value:
        _check(name, item, [found for example in examples for found in example])
    if _GRIDS.fullmatch(name) and not _is_grid(value):
        _refuse(name, "two or more values in increasing order, which are compared", value)
    if name in _TUPLES and len(value) != len(examples[0]):
        _refuse(name, f"a list of {len(examples[0])}, such as {examples[0]}", value)


def _is_grid(values: list[Any]) -> bool:
    return len(values) > 1 and (isinstance(values[0], dict) or values == sorted(set(values)))


def _check_number(name: str, value: Any, examples: list[Any]) -> None:
    is_whole = all(isinstance(example, int) for example in examples)
    if isinstance(value, bool) or not isinstance(value, int if is_whole else int | float):
        _refuse(name, "a whole number" if is_whole else "a number, such as 0.001", value)
    if _REPLICATES.fullmatch(name) and value < 2:
        _refuse(name, "at least 2, for an interval", value)
    if not (value > 0 or (value == 0 and 0 in examples)):
        _refuse(name, "at least 0" if 0 in examples else "positive", value)
    if value > _AT_MOST.get(name, value):
        _refuse(name, f"at most {_AT_MOST[name]}", value)


def _refuse(name: str, expected: str, value: Any) -> NoReturn:
    raise ValueError(f"{name} must be {expected}, not {value!r}")
