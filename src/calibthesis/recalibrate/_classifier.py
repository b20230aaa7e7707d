"""Class recalibration as a scikit-learn classifier."""

from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import PredefinedSplit, check_cv
from sklearn.utils import Tags, _safe_indexing, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from calibthesis._checks import Array, as_count, as_groups
from calibthesis._random import Seed, generator
from calibthesis.forecasts import ClassForecast
from calibthesis.recalibrate._class import ClassRecalibrator


class RecalibratedClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """A classifier whose probabilities have passed through a :class:`ClassRecalibrator`.

    One recalibrator is fitted to the out-of-fold probabilities of all rows, and the classifier is
    then refitted on all rows. A classifier without ``predict_proba`` gives the softmax of its
    ``decision_function``, in units of that function's standard deviation.

    Arguments:
        estimator: Any scikit-learn classifier or pipeline. It is cloned. A ``FrozenEstimator`` is
            already fitted, so all rows recalibrate it, and must be new to it.
        cv: The number of shuffled, stratified folds, or a splitter such as ``GroupKFold()`` or
            ``TimeSeriesSplit()``. A held-out row counts only if its fold's fit saw its class.
        method: As in :class:`ClassRecalibrator`.
        random_state: Seeds the folds.

    Attributes:
        classes_: The classes, in the order of the columns.
        estimator_: The classifier, fitted on all rows.
        recalibrator_: The fitted :class:`ClassRecalibrator`.

    Example:
        >>> from sklearn.naive_bayes import GaussianNB
        >>> rng = np.random.default_rng(0)
        >>> y = rng.choice(["dry", "wet"], 2000)
        >>> X = np.tile(rng.normal(y == "wet")[:, None], 10)  # one clue, counted ten times
        >>> for model in GaussianNB(), RecalibratedClassifier(GaussianNB()):
        ...     print(model.fit(X, y).predict_proba([[1.3] * 10]).round(1))
        [[0. 1.]]
        [[0.3 0.7]]
    """

    def __init__(
        self, estimator: Any, cv: Any = 5, *, method: str = "auto", random_state: Seed = 0
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.method = method
        self.random_state = random_state

    def fit(self, X: Any, y: ArrayLike, *, groups: Any = None) -> Self:
        """Learns from features and labels. The rows of one of ``groups`` stay in one fold."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        labels = column_or_1d(
            check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True
        )
        check_classification_targets(labels)
        X, labels, groups = indexable(X, labels, groups)
        final = clone(self.estimator).fit(X, labels)
        classes = np.asarray(final.classes_)
        if len(classes) < 2:
            raise ValueError("y holds one class, but a classifier needs two or more")
        if isinstance(final, FrozenEstimator):
            held_out, outputs = labels, _outputs(final, X, classes)
        else:
            held_out, outputs = self._out_of_fold(X, labels, groups, classes)
        unit = None
        if not hasattr(final, "predict_proba"):
            unit = float(outputs[np.isfinite(outputs)].std()) or 1.0
        recalibrator = ClassRecalibrator(self.method, random_state=self.random_state)
        self.recalibrator_ = recalibrator.fit(held_out, _forecast(outputs, classes, unit))
        self.estimator_, self.classes_, self._unit = final, classes, unit
        return self

    def predict_forecast(self, X: Any) -> ClassForecast:
        """Returns the recalibrated forecast of each row."""
        check_is_fitted(self)
        outputs = _outputs(self.estimator_, X, self.classes_)
        return self.recalibrator_.transform(_forecast(outputs, self.classes_, self._unit))

    def predict_proba(self, X: Any) -> Array:
        """Returns the recalibrated probabilities, shape :math:`(n, m)`."""
        return self.predict_forecast(X).probabilities

    def predict(self, X: Any) -> Array:
        """Returns the likeliest class after recalibration, shape :math:`(n,)`."""
        columns = self.predict_proba(X).argmax(axis=1)
        return self.classes_[columns]

    @property
    def n_features_in_(self) -> int:
        """The number of features that the classifier was fitted on."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        """Their names, if it was fitted on a table."""
        return self.estimator_.feature_names_in_

    def _out_of_fold(self, X: Any, y: Array, groups: Any, classes: Array) -> tuple[Array, Array]:
        """Returns the held-out rows' labels, and the outputs of fits that did not see them."""
        labels, outputs = [], []
        for train, test in self._folds(X, y, groups):
            seen = np.unique(y[train])
            test = np.asarray(test)[np.isin(y[test], seen)]
            if len(seen) > 1 and len(test):
                model = clone(self.estimator).fit(self._rows(X, train, train), y[train])
                labels.append(y[test])
                outputs.append(_outputs(model, self._rows(X, test, train), classes))
        if not labels:
            raise ValueError(
                "cv gives no fold that trains on two classes and holds out one of them"
            )
        return np.concatenate(labels), np.vstack(outputs)

    def _folds(self, X: Any, y: Array, groups: Any) -> Any:
        if not isinstance(self.cv, Integral):
            return check_cv(self.cv, y, classifier=True).split(X, y, groups)
        count, rng = as_count(self.cv, "cv", 2), generator(self.random_state, "classifier folds")
        if groups is None:  # dealt class by class, since StratifiedKFold refuses rare classes
            order = np.lexsort((rng.random(len(y)), np.unique(y, return_inverse=True)[1]))
            folds = order.argsort() % count
        else:
            codes, names = as_groups(groups, len(y))
            folds = rng.permutation(len(names))[codes] % count
        return PredefinedSplit(folds).split()

    def _rows(self, X: Any, rows: Array, train: Array) -> Any:
        """Returns some rows of the features; of a kernel matrix, only the training columns."""
        X = _safe_indexing(X, rows)
        return _safe_indexing(X, train, axis=1) if get_tags(self).input_tags.pairwise else X

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags


def _outputs(model: Any, X: Any, classes: Array) -> Array:
    """Returns probabilities or else decision values, with a column for each of ``classes``."""
    if hasattr(model, "predict_proba"):
        values, unseen = model.predict_proba(X), 0.0
    else:
        values, unseen = model.decision_function(X), -np.inf
        values = np.c_[-values, values] / 2 if values.ndim == 1 else values
    outputs = np.full((len(values), len(classes)), unseen)
    outputs[:, pd.Index(classes).get_indexer(model.classes_)] = values
    return outputs


def _forecast(outputs: Array, classes: Array, unit: float | None) -> ClassForecast:
    if unit is None:
        return ClassForecast(outputs, classes)
    return ClassForecast(softmax(outputs / unit, axis=1), classes)
