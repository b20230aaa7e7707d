"""The scikit-learn base class of every regressor, and standardisation."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import column_or_1d, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from calibthesis._checks import Array, as_floats, as_vector, from_tensor
from calibthesis._training.features import Encoder, as_features


@dataclass(frozen=True)
class Scale:
    """Standardisation of columns: ``remove`` gives z-scores, and ``restore`` inverts it.

    ``centre`` is the mean and ``spread`` the standard deviation. A column that is constant up to
    rounding error has a spread of 0 and z-scores of 0.
    """

    centre: Array
    spread: Array

    @classmethod
    def of(cls, values: Array) -> Self:
        constant = np.ptp(values, axis=0) <= 8 * np.finfo(float).eps * np.abs(values[0])
        return cls(
            np.where(constant, values[0], values.mean(axis=0)),
            np.where(constant, 0, values.std(axis=0)),
        )

    def remove(self, values: Array) -> Array:
        return (values - self.centre) / np.where(self.spread > 0, self.spread, np.inf)

    def restore(self, values: Array) -> Array:
        return self.centre + self.spread * values


class Regressor(RegressorMixin, BaseEstimator, ABC):
    """Checks and encodes input, and derives point predictions from forecasts.

    A subclass keeps its model in ``_fitted``, and sets that only once fitting has succeeded.
    """

    @abstractmethod
    def predict_forecast(self, X: Any) -> Any:
        """Returns a predictive distribution for each row of ``X``, shape :math:`(n, d)`."""

    def predict(self, X: Any) -> Array:
        """Returns the forecast's median for each row of ``X``, shape :math:`(n,)`."""
        return self.predict_forecast(X).quantile(0.5)[:, 0]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def _reset(self) -> None:
        """Marks the model unfitted, so that a failed refit cannot pair it with a new encoder."""
        for name in vars(self).keys() & {"_fitted", "feature_names_in_"}:
            delattr(self, name)

    def _prepare_fit(self, X: Any, y: ArrayLike, min_rows: int) -> tuple[Array, Array]:
        """Returns the encoded features and the checked target, after fitting the encoder."""
        self._reset()
        allow_nan = get_tags(self).input_tags.allow_nan
        X = from_tensor(X)
        table = as_features(X, allow_nan)
        validate_data(self, X, y, skip_check_array=True)
        target = self._as_target(y, len(table))
        if len(table) < min_rows:
            raise ValueError(
                f"{type(self).__name__} needs at least {min_rows} rows, "
                f"but X has {len(table)} (n_samples={len(table)})"
            )
        self._encoder = Encoder(table, allow_nan)
        return self._encoder(table), target

    def _as_target(self, y: ArrayLike, rows: int) -> Array:
        values = as_floats(y, "y")
        if values.shape[1:] == (1,):
            values = column_or_1d(values, warn=True)
        return as_vector(values, "y", rows)

    def _encode(self, X: Any) -> Array:
        """Returns new rows as the fitted encoder's matrix, after checking their columns."""
        check_is_fitted(self)
        X = from_tensor(X)
        table = as_features(X, self._encoder.allow_nan)
        validate_data(self, X, reset=False, skip_check_array=True)
        return self._encoder(table)
