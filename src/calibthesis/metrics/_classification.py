"""The binned reliability table and expected calibration error (ECE) of a classifier."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import bdtrik

from calibthesis._checks import Array, as_count, as_floats
from calibthesis.forecasts._class import ClassForecast, class_observations


class Bins(NamedTuple):
    """The size, mean probability and observed frequency of each occupied bin."""

    size: Array
    confidence: Array
    frequency: Array

    @property
    def ece(self) -> float:
        return float(self.size @ np.abs(self.frequency - self.confidence) / self.size.sum())


def bin_means(probabilities: Array, happened: Array, bins: Array) -> Bins:
    sizes = np.bincount(bins)
    stated, observed = (
        np.bincount(bins, values)[sizes > 0] / sizes[sizes > 0]
        for values in (probabilities, happened)
    )
    return Bins(sizes[sizes > 0], stated.clip(0, 1), observed)


def as_labels(y: Any) -> Any:
    """Returns labels as numbers where possible, so that ``"10"`` means column 10 of an array."""
    try:
        return as_floats(y, "y")
    except ValueError:
        return y


def equal_width_bins(probabilities: Array, bins: int) -> Array:
    """Returns each probability's bin b from 1 to B, which spans ((b − 1) / B, b / B]."""
    return np.ceil(probabilities * bins).clip(1).astype(int)


def top_label(probabilities: Array, codes: Array) -> tuple[Array, Array]:
    """Returns each row's largest probability, and whether that class is its label."""
    return probabilities.max(axis=1), probabilities.argmax(axis=1) == codes


def classification_reliability(
    y: ArrayLike, probabilities: ArrayLike | ClassForecast, *, bins: int = 15
) -> pd.DataFrame:
    """Returns stated probabilities beside observed frequencies, in bins of equal width.

    Arguments:
        y: Labels, shape :math:`(n,)`, as a :class:`~calibthesis.ClassForecast` takes them.
        probabilities: Shape :math:`(n, m)`, to assess the confidence in the likeliest class; or
            shape :math:`(n,)`, to assess the probability of the second of two classes. A
            :class:`~calibthesis.ClassForecast` is assessed the second way if it has two classes.
        bins: The number of bins.

    Returns:
        A row per occupied bin, with its ``count``, mean ``confidence``, observed ``frequency``,
        and the ``lower`` and ``upper`` ends of the 95% binomial range for that bin alone.

    Example:
        >>> classification_reliability([1, 1, 1, 0], [0.75] * 4)
           count  confidence  frequency  lower  upper
        0      4        0.75       0.75   0.25    1.0
    """
    confidence, happened = _confidence_and_outcome(y, probabilities)
    binned = bin_means(confidence, happened, equal_width_bins(confidence, as_count(bins, "bins")))
    table = pd.DataFrame(binned._asdict()).rename(columns={"size": "count"})
    count, p = table["count"], table["confidence"]
    for end, level in (("lower", 0.025), ("upper", 0.975)):
        table[end] = (np.ceil(bdtrik(level, count, p)) / count).where((p > 0) & (p < 1), p)
    return table


def classification_calibration_error(
    y: ArrayLike, probabilities: ArrayLike | ClassForecast, *, bins: int = 15
) -> float:
    r"""Returns the expected calibration error of a classifier.

    .. math:: \sum_b \frac{n_b}{n} \, | \mathrm{frequency}_b - \mathrm{confidence}_b |

    The arguments are those of :func:`classification_reliability`.

    Example:
        >>> classification_calibration_error([0, 1], [[0.75, 0.25], [0.75, 0.25]])
        0.25
    """
    confidence, happened = _confidence_and_outcome(y, probabilities)
    return bin_means(confidence, happened, equal_width_bins(confidence, as_count(bins, "bins"))).ece


def _confidence_and_outcome(y: ArrayLike, given: ArrayLike | ClassForecast) -> tuple[Array, Array]:
    """Returns each row's confidence and binary outcome: the top label's, or the second class's."""
    if isinstance(given, ClassForecast):
        codes, forecast = class_observations(y, given)
        second = len(forecast.classes) == 2
    else:
        p = as_floats(given, "probabilities")
        codes, forecast = class_observations(as_labels(y), ClassForecast(p))
        second = p.shape[1:] in ((), (1,))
    confidence, happened = np.empty((2, len(codes)))
    for rows, piece in forecast._chunks():
        p = piece.probabilities
        if second:
            confidence[rows], happened[rows] = p[:, 1], codes[rows] == 1
        else:
            confidence[rows], happened[rows] = top_label(p, codes[rows])
    return confidence, happened
