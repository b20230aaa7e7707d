"""Temperature scaling for classifiers."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from calibthesis.forecasts._class import ClassForecast, class_observations
from calibthesis.metrics._class_maps import Temperature
from calibthesis.metrics._classification import as_labels


class TemperatureScaler(BaseEstimator):
    r"""Divides logits by the held-out maximum-likelihood temperature (Guo et al. 2017).

    .. math:: p = \operatorname{softmax}(z / T)

    The likeliest class never changes. :math:`T` is kept as ``temperature_``. Logits and labels are
    read as by :meth:`~calibthesis.ClassForecast.from_logits`, a few rows at a time. A row whose
    label has a logit of :math:`-\infty` is left out, since no temperature helps it.

    Example:
        >>> logits = [[0, 10]] * 4
        >>> TemperatureScaler().fit([1, 1, 1, 0], logits).transform([[0, 10]]).round(3)
        array([[0.25, 0.75]])
    """

    def fit(self, y: ArrayLike, logits: ArrayLike | ClassForecast) -> Self:
        """Learns from held-out labels, shape :math:`(*)`, and logits, shape :math:`(*, m)`."""
        if not isinstance(logits, ClassForecast):
            y, logits = as_labels(y), ClassForecast.from_logits(logits)
        self.temperature_ = Temperature(*class_observations(y, logits)).temperature
        return self

    def transform(self, logits: ArrayLike | ClassForecast) -> Any:
        """Returns probabilities, shape :math:`(*, m)`.

        Given a :class:`~calibthesis.ClassForecast` it returns another, and copies no logits.
        """
        check_is_fitted(self)
        if isinstance(logits, ClassForecast):
            return logits._tempered(self.temperature_)
        scaled = ClassForecast.from_logits(logits)._tempered(self.temperature_)
        return scaled.probabilities.reshape(np.shape(logits))
