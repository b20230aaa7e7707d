"""Where the classes that old pickles name are now.

A pickle names each class by its module. So that :func:`pickle.load` still finds a class whose
module is gone, that module's name is registered, and resolves to the new place on first use.
"""

import sys
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

_MOVED = {
    "calibthesis.metrics._chance": {"CalibrationTest": "calibthesis.metrics:CalibrationTest"},
}


class _Moved(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in _MOVED[self.__name__]:
            raise AttributeError(name)
        return resolve_name(_MOVED[self.__name__][name])


sys.modules.update({name: _Moved(name) for name in _MOVED})
