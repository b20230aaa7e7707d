"""Model files: a line that gives the format's version, and then the model."""

import re
import zipfile
import zlib
from os import PathLike
from pathlib import Path
from typing import Any

from sklearn.utils.validation import check_is_fitted

from calibthesis._files import write_atomically
from calibthesis.quantile._archive import MODELS, pack, unpack
from calibthesis.quantile._backtest import CorrectedModel
from calibthesis.quantile._pickled import unpickle

_VERSION = 2
_HEADER = re.compile(rb"calibthesis model (\d{1,9})\n")


def save_model(model: Any, path: str | PathLike) -> None:
    """Writes a fitted model as data alone, for :func:`load_model`.

    Unlike a pickle, the file runs no code when it is opened, and gives the same quantiles after
    scikit-learn or torch is upgraded. It holds values from the training rows.

    Arguments:
        model: A fitted :class:`AutoQuantileRegressor`, :class:`NeuralQuantileRegressor`,
            :class:`QuantileEnsemble` or :class:`SeriesForecaster`, or the ``model`` of a
            :func:`backtest` of one.
        path: The file to write.

    Example:
        >>> import tempfile
        >>> from calibthesis.quantile import NeuralQuantileRegressor
        >>> X = [[i] for i in range(20)]
        >>> model = NeuralQuantileRegressor(max_epochs=2).fit(X, range(20))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save_model(model, f"{folder}/my.model")
        ...     loaded = load_model(f"{folder}/my.model")
        >>> bool((loaded.predict(X) == model.predict(X)).all())
        True
    """
    estimator = model.estimator if isinstance(model, CorrectedModel) else model
    if type(estimator) not in MODELS:
        kinds = ", ".join(cls.__name__ for cls in MODELS if cls is not CorrectedModel)
        raise ValueError(
            f"model must be one of {kinds}, or a backtest's model of one, "
            f"not a {type(estimator).__name__}; pickle it instead"
        )
    check_is_fitted(estimator)
    write_atomically(Path(path), encode_fields({"predictor": model}))


def load_model(path: str | PathLike) -> Any:
    """Returns the model that :func:`save_model` or ``calibthesis forecast --save`` wrote."""
    return read_fields(Path(path))["predictor"]


def encode_fields(fields: dict[str, Any]) -> bytes:
    """Returns the file for a ``predictor``, and whatever else is kept with it."""
    try:
        return b"calibthesis model %d\n" % _VERSION + pack(fields)
    except ValueError as error:
        raise ValueError(f"the model cannot be saved: {error}") from None


def read_fields(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            header = _HEADER.fullmatch(file.readline(40))
            if not header:
                raise ValueError(
                    f"{path}: it is not a model that forecast --save or save_model wrote"
                )
            if not 1 <= (version := int(header[1])) <= _VERSION:
                raise ValueError(
                    f"{path}: its format is version {version}, but this calibthesis reads up to "
                    f"version {_VERSION}; upgrade calibthesis, or fit the model again"
                )
            content = file.read()
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror or error}") from None
    try:
        fields = unpack(pack(unpickle(zlib.decompress(content))) if version == 1 else content)
        if type(fields["predictor"]) not in MODELS:
            raise ValueError("it holds no model")
        return fields
    except (zlib.error, zipfile.BadZipFile, EOFError):
        raise ValueError(f"{path}: it is truncated or damaged; copy or save it again") from None
    except Exception as error:  # content that no version wrote can raise anything
        raise ValueError(f"{path}: it cannot be loaded: {error}") from None
