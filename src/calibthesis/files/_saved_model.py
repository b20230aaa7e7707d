"""The file of ``forecast --save``: a line that gives its version, and then a compressed pickle."""

import pickle
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calibthesis._checks import Array
from calibthesis.files._features import FeatureSchema

_VERSION = 1
_HEADER = re.compile(rb"calibthesis model (\d{1,9})\n")


@dataclass
class SavedModel:
    target: str
    predictor: Any  # it has predict_forecast
    levels: Array
    inputs: FeatureSchema
    reading: dict[str, Any]  # the options that said how to read the files


def encode_saved_model(model: SavedModel) -> bytes:
    fields = vars(model) | {"inputs": vars(model.inputs)}
    return b"calibthesis model %d\n" % _VERSION + zlib.compress(pickle.dumps(fields), 1)


def read_saved_model(path: Path) -> SavedModel:
    """Returns the model, unpickling nothing until the header and the checksum have passed."""
    try:
        with path.open("rb") as file:
            header = _HEADER.fullmatch(file.readline(40))
            if not header:
                raise ValueError(f"{path}: it is not a model that forecast --save wrote")
            if (version := int(header[1])) != _VERSION:
                raise ValueError(
                    f"{path}: its format is version {version}, but this calibthesis reads version "
                    f"{_VERSION}; upgrade calibthesis, or fit the model again"
                )
            content = zlib.decompress(file.read())
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror or error}") from None
    except zlib.error:
        raise ValueError(f"{path}: it is truncated or damaged; copy or save it again") from None
    try:
        fields = pickle.loads(content)
        return SavedModel(**fields | {"inputs": FeatureSchema(**fields["inputs"])})
    except Exception as error:  # other versions of the libraries can make a pickle raise anything
        raise ValueError(f"{path}: it cannot be loaded here ({error}); fit it again") from None
