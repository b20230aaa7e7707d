"""Split-conformal sets of classes."""

import math
import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from calibthesis._checks import Array, as_probability
from calibthesis.forecasts._class import ClassForecast, check_same_classes, class_observations
from calibthesis.recalibrate._ranks import covering_rank

_SINGLE = np.finfo(np.float32)
_LOG_ROUNDING = 1e-5  # of a log probability that was computed in single precision


class ConformalSets(BaseEstimator):
    r"""Gives each row the set of classes that are likely enough, with a guarantee.

    .. math:: S = \{ k : p_k \ge t \}, \qquad P(Y \in S) \ge c

    Of the probabilities given to :math:`n` held-out labels, :math:`t` is the
    :math:`\lceil (n + 1) c \rceil`-th largest. The guarantee holds on exchangeable rows, however
    poor the forecast, and ties only raise the coverage. It is an average over rows: a row with no
    likely class can get an empty set. A probability within single-precision rounding of :math:`t`
    counts as tied with it, so the sets are the same in float32 and float64.

    Arguments:
        by_class: Whether each class has its own :math:`t`, from its own rows. Then
            :math:`P(Y \in S \mid Y = k) \ge c` for every class, however rare.

    Example:
        >>> f = ClassForecast([0.9, 0.8, 0.7, 0.4])
        >>> ConformalSets().fit([1, 1, 1, 1], f).predict(ClassForecast([0.5, 0.9]), 0.8)
        array([[ True,  True],
               [False,  True]])
    """

    def __init__(self, *, by_class: bool = False) -> None:
        self.by_class = by_class

    def fit(self, y: ArrayLike, forecast: ClassForecast) -> Self:
        """Learns from held-out labels, shape :math:`(n,)`."""
        codes, forecast = class_observations(y, forecast)
        scores = forecast._log_likelihoods(codes)
        groups = codes if self.by_class else np.zeros_like(codes)
        self._sizes = np.bincount(groups, minlength=len(forecast.classes) if self.by_class else 1)
        self._scores = scores[np.lexsort((-scores, groups))]
        self.classes_ = forecast.classes
        return self

    def predict(self, forecast: ClassForecast, coverage: float = 0.9) -> Array:
        """Returns whether each class is in each row's set, shape :math:`(n, m)`.

        Coverage :math:`c` needs :math:`c / (1 - c)` held-out rows, of each class if ``by_class``.
        A class that has fewer is put in every set, with a warning.
        """
        check_is_fitted(self)
        check_same_classes(forecast, self.classes_)
        thresholds = _less_rounding(
            self._thresholds(as_probability(coverage, "coverage")), forecast
        )
        sets = np.empty((len(forecast), len(self.classes_)), dtype=bool)
        for rows, piece in forecast._chunks():
            sets[rows] = piece._log_probabilities() >= thresholds
        return sets

    def _thresholds(self, coverage: float) -> Array:
        sizes, index = np.unique(self._sizes, return_inverse=True)
        ranks = np.array([covering_rank(coverage, size) for size in sizes.tolist()])[index]
        enough = ranks <= self._sizes
        if not enough.all():
            needed, short = math.ceil(round(coverage / (1 - coverage), 6)), self._sizes.argmin()
            found = f"y had {self._sizes[short]}, so every set holds every class"
            if len(enough) > 1:
                found = (
                    f"class {self.classes_.tolist()[short]!r} had {self._sizes[short]}, so every "
                    f"set holds it and any other such class ({(~enough).sum()} in all)"
                )
            warnings.warn(
                f"coverage {coverage:g} needs at least {needed} calibration rows, but {found}",
                stacklevel=3,
            )
        thresholds, starts = np.full(len(enough), -np.inf), self._sizes.cumsum() - self._sizes
        thresholds[enough] = self._scores[(starts + ranks - 1)[enough]]
        return thresholds


def _less_rounding(thresholds: Array, forecast: ClassForecast) -> Array:
    """Returns thresholds of log probability, lowered by what single precision may have lost."""
    if not forecast._logits:
        # Of two probabilities one is often 1 less the other, and so has that one's absolute error.
        lost = _SINGLE.eps if len(forecast.classes) == 2 else _SINGLE.tiny
        with np.errstate(divide="ignore"):
            thresholds = np.log(np.maximum(np.exp(thresholds) - lost, 0))
    return thresholds - _LOG_ROUNDING
