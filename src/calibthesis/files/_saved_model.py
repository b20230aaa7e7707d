"""What ``forecast --save`` keeps: the model, and how to read new rows for it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calibthesis._checks import Array
from calibthesis.files._features import FeatureSchema


@dataclass
class SavedModel:
    target: str
    predictor: Any  # it has predict_forecast
    levels: Array
    inputs: FeatureSchema
    reading: dict[str, Any]  # the options that said how to read the files


def encode_saved_model(model: SavedModel) -> bytes:
    from calibthesis.quantile._saving import encode_fields  # it loads torch

    return encode_fields(vars(model) | {"inputs": vars(model.inputs)})


def read_saved_model(path: Path) -> SavedModel:
    from calibthesis.quantile._saving import read_fields

    fields = read_fields(path)
    try:
        return SavedModel(inputs=FeatureSchema(**fields.pop("inputs")), **fields)
    except (KeyError, TypeError):
        raise ValueError(
            f"{path}: it does not say how to read a table, as a file of forecast --save does; "
            "open it in Python, with calibthesis.quantile.load_model"
        ) from None
