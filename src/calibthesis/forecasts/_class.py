"""Forecasts given by the probability of each class."""

import copy
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from calibthesis._checks import (
    Array,
    as_count,
    as_floats,
    as_matrix,
    as_vector,
    check_rows,
    from_tensor,
    require,
)
from calibthesis._random import Seed, generator
from calibthesis.forecasts._rows import Rows, chunks

IGNORED = -100  # the label that torch's losses skip
_SUM_TOLERANCE = 1e-2


class ClassForecast(Rows):
    r"""Predicts :math:`P(Y_i = c_k) = p_{ik}` for each of :math:`n` rows and :math:`m` classes.

    ``len(f)`` is :math:`n`, and ``f[rows]`` selects rows by position. Wherever observations go with
    it, they are values of ``classes``; a row labelled −100 is left out, as in torch.

    Arguments:
        probabilities: Shape :math:`(n, m)`, or :math:`(n,)` for the second of two classes. Exact
            zeros and ones are fine. Each row must sum to 1 within 0.01, and is then rescaled.
        classes: The label of each column, such as a classifier's ``classes_``. By default they are
            a data frame's column names, which ``y`` may also give without a shared prefix such as
            ``p_``, or by position. For an array, or names that only count from 0, they are 0 to
            :math:`m - 1`, which also stand for :math:`m` distinct words in sorted order.

    Example:
        >>> f = ClassForecast([0.25, 1], classes=["dry", "wet"])
        >>> f.probabilities
        array([[0.75, 0.25],
               [0.  , 1.  ]])
        >>> f[1].sample(2).tolist()
        [['wet', 'wet']]
    """

    _per_row = ("_rows",)  # positions in _values, so that selecting rows copies no logits

    def __init__(self, probabilities: ArrayLike, classes: Any = None) -> None:
        p = as_floats(probabilities, "probabilities")
        require((p >= 0) & (p <= 1), p, "probabilities", "between 0 and 1")
        if p.shape[1:] in ((), (1,)):
            second = as_vector(p, "probabilities")
            p = np.column_stack([1 - second, second])
        else:
            totals = as_matrix(p, "probabilities", "(n, m)").sum(axis=1)
            require(np.abs(totals - 1) < _SUM_TOLERANCE, totals, "the sum of probabilities", "1")
            # Dividing by a total that is 1 but for rounding would break a random forest's ties.
            p = p / np.where(np.abs(totals - 1) < 1e-12, 1, totals)[:, None]
        self._set_values(p, logits=False)
        self._set_classes(classes, probabilities)

    @classmethod
    def from_logits(cls, logits: ArrayLike, classes: Any = None) -> Self:
        r"""Predicts :math:`p = \operatorname{softmax}(z)`. A logit of :math:`-\infty` gives 0.

        Logits have shape :math:`(*, m)`, such as (batch, tokens, vocabulary), and their leading
        axes become the rows. Metrics read a few rows at a time, and the logits are not copied,
        unless they are a tensor on a GPU or in half precision.

        Example:
            >>> ClassForecast.from_logits([[[0, 0], [0, -np.inf]]]).probabilities
            array([[0.5, 0.5],
                   [1. , 0. ]])
        """
        z = np.asarray(from_tensor(logits))
        if z.dtype.kind not in "iuf" or np.ma.is_masked(logits):
            z = as_floats(logits, "logits")
        if z.ndim < 2 or z.shape[-1] < 2 or not z.size:
            raise ValueError(
                "logits must have shape (*, m), with a column for each of two or more classes, "
                f"but has shape {z.shape}"
            )
        largest = z.max(axis=-1).ravel()
        require(np.isfinite(largest), largest, "the largest of a row's logits", "finite")
        if largest.max() <= 1 and z.min() >= 0 and np.allclose(z.sum(-1), 1, atol=_SUM_TOLERANCE):
            warnings.warn(
                "logits look like probabilities, since every row is non-negative and sums to 1; "
                "if they are, pass ClassForecast(probabilities) instead",
                stacklevel=2,
            )
        forecast = cls.__new__(cls)
        forecast._set_values(z, logits=True)
        forecast._set_classes(classes, logits)
        return forecast

    @property
    def probabilities(self) -> Array:
        """Shape :math:`(n, m)`."""
        if not self._logits:
            return self._selected()
        p = self._shifted_logits()
        np.exp(p, out=p)
        return np.divide(p, p.sum(axis=1, keepdims=True), out=p)

    def sample(self, m: int, random_state: Seed = None) -> Array:
        """Returns ``m`` independent labels for each row, shape :math:`(n, m)`."""
        noise = generator(random_state, "sample").random((len(self), as_count(m, "m")))
        codes = np.empty(noise.shape, dtype=int)
        for rows in chunks(len(self), m * len(self.classes)):
            cumulative = self[rows].probabilities.cumsum(axis=1)
            cumulative /= cumulative[:, -1:]
            codes[rows] = (cumulative[:, None] <= noise[rows, :, None]).sum(axis=2)
        return self.classes[codes]

    def _set_values(self, values: Array, logits: bool) -> None:
        self._values, self._logits = values, logits
        self._rows = np.arange(values.size // values.shape[-1])
        self._temperature = 1.0  # divides the logits as they are read, so as not to copy them

    def _set_classes(self, classes: Any, values: Any) -> None:
        self._named, m = classes is not None, self._values.shape[-1]
        self.classes = _flat(classes) if self._named else _column_names(values, m)
        if len(self.classes) != m:
            raise ValueError(
                f"classes has {len(self.classes)} labels, but the forecast has {m} classes"
            )
        require(~pd.Index(self.classes).duplicated(), self.classes, "classes", "distinct")

    def _selected(self) -> Array:
        """Returns a copy of the rows. Flattening ``logits[:, :-1]`` would copy it all."""
        rows = np.unravel_index(self._rows, self._values.shape[:-1])
        return self._values[rows].astype(np.float64, copy=False)

    def _shifted_logits(self) -> Array:
        """Returns the logits less the largest of their row, over the temperature."""
        z = self._selected() if self._logits else self._log_probabilities()
        z -= z.max(axis=1, keepdims=True)
        if self._temperature != 1:
            with np.errstate(over="ignore"):  # a class may be masked by the least of all floats
                z /= self._temperature
        return z

    def _log_probabilities(self) -> Array:
        """Returns log p, which is exact even where p would round to 0."""
        with np.errstate(divide="ignore"):
            return (
                log_softmax(self._shifted_logits(), 1) if self._logits else np.log(self._selected())
            )

    def _log_likelihoods(self, codes: Array) -> Array:
        """Returns the log probability of one class in each row."""
        return np.concatenate(
            [f._log_probabilities()[np.arange(len(f)), codes[rows]] for rows, f in self._chunks()]
        )

    def _tempered(self, temperature: float) -> Self:
        """Returns the forecast whose logits are these divided by ``temperature``."""
        new = copy.copy(self)
        if not self._logits:
            new._set_values(self._shifted_logits(), logits=True)
        new._temperature *= temperature
        return new

    def _mapped(self, function: Callable[[Self], Array]) -> Self:
        """Returns the forecast whose probabilities ``function`` gives, chunk by chunk."""
        new = copy.copy(self)
        new._set_values(np.empty((len(self), len(self.classes))), logits=False)
        for rows, piece in self._chunks():
            new._values[rows] = function(piece)
        return new

    def _chunks(self) -> Iterator[tuple[slice, Self]]:
        """Yields slices of rows and their forecasts, in chunks that bound memory."""
        return ((rows, self[rows]) for rows in chunks(len(self), len(self.classes)))

    def __repr__(self) -> str:
        return f"ClassForecast({len(self)} rows, {len(self.classes)} classes)"


def check_classes(forecast: Any) -> ClassForecast:
    if not isinstance(forecast, ClassForecast):
        raise ValueError(
            f"forecast must be a ClassForecast, not {type(forecast).__name__}; observations come "
            "first and the forecast second"
        )
    return forecast


def check_same_classes(forecast: Any, classes: Array) -> ClassForecast:
    """Returns the forecast, if its classes are those that a recalibrator was fitted on."""
    own, fitted = check_classes(forecast).classes.tolist(), classes.tolist()
    by_position = not forecast._named and list(range(len(own))) in (own, fitted)
    if own != fitted and not (by_position and len(own) == len(fitted)):
        raise ValueError(
            f"forecast has {len(forecast.classes)} classes ({_listed(forecast.classes)}), "
            f"but fit saw {len(classes)} ({_listed(classes)})"
        )
    return forecast


def class_codes(y: Any, forecast: ClassForecast) -> Array:
    """Returns each label's column, or −1 if ignored, after checking it against the forecast."""
    labels, classes = _flat(y), check_classes(forecast).classes
    check_rows(labels, "y", len(forecast))
    codes, uniques = pd.factorize(labels, use_na_sentinel=False)
    if not forecast._named:
        classes = _implied_classes(classes, [c for c in uniques.tolist() if c not in {IGNORED}])
    columns = {IGNORED: -1} | {label: k for k, label in enumerate(classes.tolist())}
    codes = np.array([columns.get(label, -2) for label in uniques.tolist()])[codes]
    numbered = not forecast._named and classes.tolist() == list(range(len(classes)))
    expected = f"from 0 to {len(classes) - 1}" if numbered else f"({_listed(classes)})"
    require(codes > -2, labels, "y", f"a class {expected}")
    if (codes < 0).all():
        raise ValueError(f"y holds only the label {IGNORED}, which marks a row as ignored")
    return codes


def class_observations(y: Any, forecast: ClassForecast) -> tuple[Array, ClassForecast]:
    """Returns the column of each label that counts, and the forecast of those rows."""
    codes = class_codes(y, forecast)
    return codes[codes >= 0], forecast[codes >= 0]


def _column_names(values: Any, m: int) -> Array:
    """Returns a data frame's column names, unless they only count from 0, or else 0 to m − 1."""
    names = list(getattr(values, "columns", []))
    counting = [re.sub(r"^\D*", "", str(name)) for name in names] == list(map(str, range(m)))
    usable = len(set(names)) == m and all(map(np.isscalar, names))
    return _flat(names) if usable and not counting else np.arange(m)


def _implied_classes(names: Array, labels: list[Any]) -> Array:
    """Returns the label that each column stands for, when the classes were not stated."""
    if (present := set(labels)) <= (known := set(names.tolist())):
        return names
    if names.dtype.kind in "UO":
        words = list(map(str, names))
        prefix = words[0][: words[0].find("_") + 1]
        stems = [word.removeprefix(prefix) for word in words]
        if (spelt := {str(label): label for label in labels}).keys() <= set(stems):
            return np.array([spelt.get(stem, stem) for stem in stems], dtype=object)
    if not all(isinstance(label, str) for label in labels):
        return np.arange(len(names)) if present <= set(range(len(names))) else names
    if present & known:
        return names
    if len(labels) != len(names):
        raise ValueError(
            f"y holds {len(labels)} distinct labels for {len(names)} columns; "
            "pass classes to say which is which"
        )
    return np.array(sorted(labels))


def _listed(classes: Array) -> str:
    shown = ", ".join(map(repr, classes[:8].tolist()))
    return f"{shown}, …" if len(classes) > 8 else shown


def _flat(labels: Any) -> Array:
    mixed = isinstance(labels, list | tuple) and len({*map(type, labels)}) > 1
    return np.asarray(from_tensor(labels), dtype=object if mixed else None).ravel()
