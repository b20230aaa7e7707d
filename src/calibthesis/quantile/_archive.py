"""A fitted model as data alone: a zip of ``model.json`` and the ``.npy`` arrays that it names.

In the JSON, anything but a list, a string, a finite number, a truth value or null is an object
``{kind: content}``. A kind is one of the plain types below, or a class in ``CLASSES`` with its
attributes. Nothing in a file is imported or called, and no other library's private state is in it.
"""

import io
import json
import math
import zipfile
from dataclasses import is_dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit
from torch import nn

from calibthesis._calendar import Clock
from calibthesis._training.features import Encoder
from calibthesis._training.network import Gate, Linear, Periodic
from calibthesis._training.regressor import Scale
from calibthesis.forecasts import QuantileForecast
from calibthesis.quantile._auto import AutoQuantileRegressor, _Committee
from calibthesis.quantile._backtest import CorrectedModel
from calibthesis.quantile._blend import Blend, _Repair
from calibthesis.quantile._effects import BoxCox, Effects
from calibthesis.quantile._horizons import Errors
from calibthesis.quantile._networks import LevelInputNetwork, MonotoneNetwork, Objective
from calibthesis.quantile._neural import NeuralQuantileRegressor
from calibthesis.quantile._plain_trees import BoostedTrees, Forest, Trees
from calibthesis.quantile._residuals import Neighbourhoods, ResidualModel, Spread
from calibthesis.quantile._series import SeriesForecaster, _Fit
from calibthesis.quantile._stacks import QuantileEnsemble
from calibthesis.quantile._tails import TailedForecast, Tails
from calibthesis.recalibrate import ConformalRecalibrator, IsotonicRecalibrator
from calibthesis.recalibrate._base import RecalibratedForecast
from calibthesis.recalibrate._conformal import _Correction

MODELS = (
    AutoQuantileRegressor, NeuralQuantileRegressor, QuantileEnsemble, SeriesForecaster,
    CorrectedModel,
)  # fmt: skip
_PARTS = (
    Blend, BoostedTrees, BoxCox, Clock, ConformalRecalibrator, Effects, Encoder, Errors, Forest,
    Gate, GroupKFold, IsotonicRecalibrator, KFold, LevelInputNetwork, Linear, MonotoneNetwork,
    Neighbourhoods, Objective, Periodic, QuantileForecast, RecalibratedForecast, ResidualModel,
    Scale, Spread, TailedForecast, Tails, TimeSeriesSplit, Trees, _Committee, _Correction, _Fit,
    _Repair, nn.ReLU, nn.Sequential, nn.SiLU,
)  # fmt: skip
CLASSES: dict[str, Any] = {cls.__name__: cls for cls in (*MODELS, *_PARTS)}

_LIBRARIES = ("calibthesis", "numpy", "pandas", "scikit-learn", "scipy", "torch")
# By name, since what stands in for scikit-learn's classes in a pickle is reduced alike.
_REDUCTIONS = {
    "ExtraTreesRegressor": lambda forest: Forest(Trees.of_estimators(forest.estimators_)),
    "HistogramBooster": lambda booster: BoostedTrees(Trees.of_histogram_boosting(booster.model)),
    "RandomSplitBooster": lambda booster: BoostedTrees(
        Trees.of_estimators(booster.trees), booster.mean, booster.learning_rate
    ),
}


def pack(content: Any) -> bytes:
    """Returns the archive, which also records the versions of the libraries that wrote it."""
    arrays: list[np.ndarray] = []
    versions = {name: version(name) for name in _LIBRARIES}
    described = {"versions": versions, "content": _describe(content, arrays)}
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zip:
        zip.writestr("model.json", json.dumps(described, allow_nan=False))
        for number, array in enumerate(arrays):
            with zip.open(f"{number}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)
    return packed.getvalue()


def unpack(packed: bytes) -> Any:
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        return _rebuild(json.loads(archive.read("model.json"))["content"], archive)


def _describe(value: Any, arrays: list[np.ndarray]) -> Any:
    """Returns the JSON for a value, and appends its arrays."""

    def nested(part: Any) -> Any:
        return _describe(part, arrays)

    name = type(value).__name__
    if name in _REDUCTIONS:
        return nested(_REDUCTIONS[name](value))
    if CLASSES.get(name) is type(value):
        return {name: {key: nested(part) for key, part in _attributes(value).items()}}
    match value:
        case np.str_():
            return str(value)
        case np.generic():
            return {"scalar": nested(np.asarray(value))}
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | int() | float() | str():
            return value
        case list():
            return [*map(nested, value)]
        case tuple() | range():
            return {"tuple": nested([*value])}
        case set():
            return {"set": nested(sorted(value))}
        case dict():
            return {"dict": [[nested(key), nested(part)] for key, part in value.items()]}
        case np.ndarray() if value.dtype == object:
            return {"labels": nested(value.tolist())}
        case np.ndarray():
            arrays.append(value)
            return {"array": f"{len(arrays) - 1}.npy"}
        case torch.Tensor():
            kind = "parameter" if isinstance(value, nn.Parameter) else "tensor"
            return {kind: nested(value.detach().numpy())}
        case pd.Index():
            return {"index": nested(value.tolist())}
        case pd.Series():
            return {"series": nested([value.to_numpy(), value.index])}
        case pd.Timestamp():
            return {"time": value.isoformat()}
        case np.dtype() | pd.DatetimeTZDtype():
            return {"dtype": str(value)}
        case _ if value is ...:
            return {"all": None}
    raise ValueError(f"it holds a {name}, which cannot be stored as data")


def _attributes(value: Any) -> dict[str, Any]:
    if isinstance(value, tuple):
        return value._asdict()  # type: ignore[attr-defined]
    if isinstance(value, nn.Module):
        settings = {key: part for key, part in vars(value).items() if not key.startswith("_")}
        tensors = [*value.named_parameters(recurse=False), *value.named_buffers(recurse=False)]
        return settings | dict(tensors) | dict(value.named_children())
    if isinstance(value, Neighbourhoods):  # its search index is scikit-learn's, and is built anew
        return {key: part for key, part in vars(value).items() if key != "index"}
    return vars(value)


_PLAIN_TYPES: dict[str, Any] = {
    "all": lambda _: ...,
    "dict": dict,
    "dtype": pd.api.types.pandas_dtype,
    "float": float,
    "index": pd.Index,
    "labels": lambda labels: np.array(labels, dtype=object),
    "parameter": lambda array: nn.Parameter(torch.from_numpy(array)),
    "scalar": lambda array: array[()],
    "series": lambda parts: pd.Series(*parts),
    "set": set,
    "tensor": torch.from_numpy,
    "time": pd.Timestamp,
    "tuple": tuple,
}


def _rebuild(described: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(described, list):
        return [_rebuild(part, archive) for part in described]
    if not isinstance(described, dict):
        return described
    ((kind, content),) = described.items()
    if kind == "array":
        return np.load(io.BytesIO(archive.read(content)), allow_pickle=False)
    if kind in _PLAIN_TYPES:
        return _PLAIN_TYPES[kind](_rebuild(content, archive))
    if kind not in CLASSES:
        raise ValueError(f"it names {kind[:80]!r}, which is no part of a model")
    return _instance(CLASSES[kind], {key: _rebuild(part, archive) for key, part in content.items()})


def _instance(cls: Any, attributes: dict[str, Any]) -> Any:
    is_record = is_dataclass(cls) and cls.__dataclass_params__.frozen  # type: ignore[union-attr]
    if is_record or issubclass(cls, tuple | Neighbourhoods):
        return cls(**attributes)
    instance = object.__new__(cls)
    if isinstance(instance, nn.Module):
        nn.Module.__init__(instance)
    for key, value in attributes.items():
        if type(value) is torch.Tensor:
            instance.register_buffer(key, value)
        else:
            setattr(instance, key, value)
    return instance
