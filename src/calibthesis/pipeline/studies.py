"""A study is a function of its arguments that returns tables. Its key says what made them."""

import inspect
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, is_dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from calibthesis.data.catalogue import catalogue
from calibthesis.pipeline import project
from calibthesis.pipeline.fingerprint import Code, Name, digest, read_function
from calibthesis.pipeline.patches import refuse_patches
from calibthesis.pipeline.trials import one_thread

# Their versions are provenance, and no part of a key, so that any machine can read a study.
_LIBRARIES = {"numpy", "pandas", "scipy", "sklearn", "torch", *sys.stdlib_module_names}


@dataclass(frozen=True)
class Study:
    """A function and its arguments by name. If it takes ``run``, that runs its trials.

    It returns a table, which takes the study's name, or several in a mapping. ``parts`` names the
    lists or mappings whose items each have rows of their own, which no other item affects.
    ``timings`` names the metrics and columns that hold times. A ``large`` study is worth a GPU.
    """

    name: str
    function: Callable[..., Any]
    arguments: dict[str, Any]
    parts: Sequence[str] = ()
    timings: Sequence[str] = ()
    large: bool = False

    def compute(self, run: Callable[..., Any], device: str) -> dict[str, pd.DataFrame]:
        given = self.arguments | ({"device": device} if "device" in self.arguments else {})
        with one_thread():
            found = self.function(**given | ({"run": run} if _takes_run(self.function) else {}))
        return {self.name: found} if isinstance(found, pd.DataFrame) else dict(found)

    def split(self) -> Iterator["Study"]:
        """The same study for each combination of one item from each of its ``parts``."""
        for items in product(*(self.arguments[name] for name in self.parts)):
            arguments = dict(self.arguments)
            for name, item in zip(self.parts, items, strict=True):
                whole = arguments[name]
                arguments[name] = {item: whole[item]} if isinstance(whole, Mapping) else [item]
            yield replace(self, arguments=arguments)

    def key(self) -> str | None:
        """A digest of the arguments, the code that they and the function reach, and the data.

        Data sets count if an argument or that code names them. A study that uses code from outside
        the package and the notebook has no key, since edits to that code would go unnoticed.
        """
        inputs = _Inputs()
        call = inputs.describe([self.function, self.arguments])
        code = Code(project.PACKAGE).reachable(inputs.roots)
        refuse_patches(code)
        text = ascii([call, code]).replace("\\", "")
        data = [
            replace(record, about="", credit="", licence="")
            for name, record in sorted(catalogue().items())
            if f"'{name}'" in text
        ]
        return None if inputs.has_foreign_code else digest([call, code, data])

    def uses_transformers(self) -> bool:
        return "calibthesis.data.pretrained" in ascii(_Inputs().describe(self.arguments))


def named_arguments(function: Callable[..., Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
    """The arguments of a call by their names, without ``run``."""
    signature = inspect.signature(partial(function, None) if _takes_run(function) else function)
    named = dict(signature.bind(*args, **kwargs).arguments)
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            named |= sorted(named.pop(parameter.name, {}).items())
    return named


def _takes_run(function: Callable[..., Any]) -> bool:
    return "run" in inspect.signature(function).parameters


class _Inputs:
    """Describes values alike on every machine, and collects the package's code that they name."""

    def __init__(self) -> None:
        self.roots: set[Name] = set()
        self.has_foreign_code = False
        self._seen: set[Callable[..., Any]] = set()

    def describe(self, value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return str(value.dtype), self.describe(value.tolist())
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | tuple | range):
            return [self.describe(item) for item in value]
        if isinstance(value, Mapping):
            return "mapping", self.describe(list(value.items()))
        if isinstance(value, pd.DataFrame):
            return "table", digest([value.to_csv(lineterminator="\n"), [*map(str, value.dtypes)]])
        if isinstance(value, partial):
            return "partial", self.describe([value.func, value.args, value.keywords])
        if inspect.isfunction(value) and value.__module__ == "__main__":
            return self._notebook_function(value)
        if inspect.isroutine(value) or inspect.isclass(value):
            if inspect.ismethod(value):
                return self.describe(value.__self__), value.__name__
            self.has_foreign_code |= "<" in value.__qualname__  # a lambda, or a closure
            return self._reference(str(value.__module__), *value.__qualname__.split("."))
        if is_dataclass(value):
            return self.describe([type(value), vars(value)])
        self.has_foreign_code = True
        return None

    def _reference(self, module: str, *path: str) -> str:
        library = module.partition(".")[0]
        if library == project.PACKAGE.name:
            self.roots.add((module, *path))
        elif library not in _LIBRARIES:
            self.has_foreign_code = True
        return ".".join([library if library in _LIBRARIES else module, *path])

    def _notebook_function(self, function: Any) -> Any:
        """Its code, and the present values of the notebook's names that it reads."""
        if function.__closure__ or function.__name__ == "<lambda>":
            self.has_foreign_code = True
            return None
        if function in self._seen:
            return function.__name__
        self._seen.add(function)
        code, names, has_imports = read_function(textwrap.dedent(inspect.getsource(function)))
        self.has_foreign_code |= has_imports
        values = [self.describe([function.__defaults__, function.__kwdefaults__])]
        for name, *path in names:
            if inspect.ismodule(value := function.__globals__.get(name)):
                values.append(self._reference(value.__name__, *path))
            else:
                values.append(self.describe(value))
        return code, values
