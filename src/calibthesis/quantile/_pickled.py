"""Reads the pickle in a model file of format 1, admitting only what such a file needs.

scikit-learn's objects are never built: their private state changes between its versions. Inert
records stand in for them, from which ``_archive`` takes the trees.
"""

import io
import pickle
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch

from calibthesis.quantile._archive import CLASSES

_STORED = (
    "AutoQuantileRegressor", "Blend", "ConformalRecalibrator", "CorrectedModel", "Encoder", "Gate",
    "IsotonicRecalibrator", "Linear", "MonotoneNetwork", "Neighbourhoods",
    "NeuralQuantileRegressor", "Objective", "Periodic", "QuantileForecast", "ResidualModel",
    "Scale", "Sequential", "SiLU", "Spread", "_Committee", "_Correction", "_Repair",
)  # fmt: skip
_ADMITTED = {f"{CLASSES[name].__module__}:{name}" for name in _STORED} | {
    "builtins:Ellipsis",
    "builtins:bytearray",
    "builtins:slice",
    "calibthesis.quantile._boosting:HistogramBooster",
    "calibthesis.quantile._boosting:RandomSplitBooster",
    "collections:OrderedDict",
    "numpy._core.multiarray:scalar",
    "numpy._core.numeric:_frombuffer",
    "numpy:dtype",
    "pandas._libs.tslibs.timestamps:_unpickle_timestamp",
    "pandas.arrays:ArrowStringArray",
    "pandas.core.indexes.base:Index",
    "pandas.core.indexes.base:_new_Index",
    "pandas.core.internals.managers:SingleBlockManager",
    "pandas.core.series:Series",
    "pandas:Index",
    "pandas:Series",
    "pandas:StringDtype",
    "pyarrow.lib:_restore_array",
    "pyarrow.lib:py_buffer",
    "pyarrow.lib:type_for_alias",
    "torch._utils:_rebuild_parameter",
    "torch._utils:_rebuild_tensor_v2",
}
_INERT = {
    "_loss:CyHalfSquaredError",
    "calibthesis.quantile._trees:Boosting",
    "numpy.random._mt19937:MT19937",
    "numpy.random._pcg64:PCG64",
    "numpy.random._pickle:__bit_generator_ctor",
    "numpy.random._pickle:__generator_ctor",
    "numpy.random._pickle:__randomstate_ctor",
    "numpy.random.bit_generator:SeedSequence",
    "numpy.random.bit_generator:__pyx_unpickle_SeedSequence",
    "numpy:ndarray",  # called directly, it would take any bytes for pointers
    "sklearn._loss._loss:CyHalfSquaredError",
    "sklearn._loss.link:IdentityLink",
    "sklearn._loss.link:Interval",
    "sklearn._loss.loss:HalfSquaredError",
    "sklearn.ensemble._forest:ExtraTreesRegressor",
    "sklearn.ensemble._hist_gradient_boosting.binning:_BinMapper",
    "sklearn.ensemble._hist_gradient_boosting.predictor:TreePredictor",
    "sklearn.neighbors._unsupervised:NearestNeighbors",
    "sklearn.tree._classes:ExtraTreeRegressor",
}


class _Record:
    """Keeps an object's attributes, and has none of its behaviour."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})


class _Tree(_Record):
    def __setstate__(self, state: Any) -> None:
        nodes, self.value = state["nodes"], state["values"]
        self.children_left, self.children_right = nodes["left_child"], nodes["right_child"]
        self.feature, self.threshold = nodes["feature"], nodes["threshold"]


def _storage(content: bytes) -> Any:
    """Returns a tensor's memory. torch's own function would unpickle it with no restriction."""
    try:
        return torch.load(io.BytesIO(content), weights_only=True)
    except pickle.UnpicklingError:
        raise ValueError("a tensor in it holds something other than numbers") from None


_REPLACED = {
    "numpy._core.multiarray:_reconstruct": lambda *_: np.empty(0),  # its state follows
    "sklearn.tree._tree:Tree": _Tree,
    "torch.storage:_load_from_bytes": _storage,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}:{name}"
        if path in _ADMITTED:
            return resolve_name(path)
        if path in _INERT:
            return type(name, (_Record,), {})
        if path in _REPLACED:
            return _REPLACED[path]
        raise ValueError(f"it names {f'{module}.{name}'[:80]!r}, which is no part of a model")


def unpickle(content: bytes) -> Any:
    return _Unpickler(io.BytesIO(content)).load()
