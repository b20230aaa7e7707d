"""Recalibration of class probabilities."""

from typing import Self

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from calibthesis._checks import check_choice
from calibthesis._random import Seed, generator
from calibthesis.forecasts._class import ClassForecast, check_same_classes, class_observations
from calibthesis.metrics._class_blend import MAPS, Blend, ClassMap

_MAX_VALUES = 2**21
_MAX_MATRIX_CLASSES = 1000


class ClassRecalibrator(BaseEstimator):
    r"""Learns a map from stated class probabilities :math:`p` to calibrated ones.

    ``"temperature"``
        :math:`\operatorname{softmax}(\log p / T)`. It keeps the likeliest class, and keeps zeros.
        It reads a few rows at a time and copies no logits, so it suits a language model.
    ``"logistic"``
        :math:`\operatorname{softmax}(a \log p + b)`, with a bias :math:`b_k` for each class, which
        undoes class weights. For two classes it is Platt scaling on the log odds.
    ``"isotonic"``
        Isotonic regression of each class against the rest, rescaled to sum to 1. It needs more
        rows.
    ``"matrix"``
        Multinomial logistic regression on :math:`\log p`, :math:`\log(p + 0.01)` and :math:`p`,
        shrunk towards treating all classes alike. It can correct one class mistaken for another.
    ``"auto"``
        The weighted mean of these four and :math:`p` itself, with the weights of least Brier score
        in five-fold cross-validation. Unless that makes the held-out labels five times
        likelier, the forecast is left exactly as it is. With over 100 classes, it tries only a
        temperature. Of a very large table it uses a sample: two million probabilities, or 5,000
        rows if that is more.

    Arguments:
        method: One of the above.
        random_state: Seeds the folds of ``"auto"``.

    Attributes:
        classes_: The classes, in the order of the columns.
        weights_: The weight of each map in use, by name. ``"unchanged"`` is :math:`p` itself.

    Example:
        >>> f = ClassForecast([0.99] * 400, classes=["dry", "wet"])
        >>> fitted = ClassRecalibrator().fit(["wet"] * 280 + ["dry"] * 120, f)
        >>> fitted.transform(f[0]).probabilities.round(1)
        array([[0.3, 0.7]])
    """

    def __init__(self, method: str = "auto", *, random_state: Seed = 0) -> None:
        self.method = method
        self.random_state = random_state

    def fit(self, y: ArrayLike, forecast: ClassForecast) -> Self:
        """Learns from held-out labels, shape :math:`(n,)`."""
        check_choice(self.method, "method", ["auto", *MAPS])
        codes, forecast = class_observations(y, forecast)
        if self.method == "matrix" and len(forecast.classes) > _MAX_MATRIX_CLASSES:
            raise ValueError(
                f"method 'matrix' takes at most {_MAX_MATRIX_CLASSES} classes, but the forecast "
                f"has {len(forecast.classes)}; use 'temperature'"
            )
        self._map: ClassMap
        if self.method == "auto":
            blend = Blend(codes, forecast, generator(self.random_state, "folds"), _MAX_VALUES)
            self._map, self.weights_ = blend, blend.weights
        else:
            self._map, self.weights_ = MAPS[self.method](codes, forecast), {self.method: 1.0}
        self.classes_ = forecast.classes
        return self

    def transform(self, forecast: ClassForecast) -> ClassForecast:
        """Returns the corrected forecast."""
        check_is_fitted(self)
        return self._map(check_same_classes(forecast, self.classes_))
