"""Forecasts given by draws."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from calibthesis._checks import LEVEL_TOLERANCE, Array, as_matrix
from calibthesis.forecasts._base import Forecast


def random_rank(draws: Array, value: Array, noise: Array) -> Array:
    """Returns each value's randomised rank among its draws: uniform on (0, 1) if exchangeable."""
    below = (draws < value[:, None]).sum(axis=1)
    tied = (draws == value[:, None]).sum(axis=1)
    return (below + noise * (tied + 1)) / (draws.shape[1] + 1)


def order_statistics(values: Array, levels: Array, unbiased: bool = True) -> Array:
    """Returns each row's interpolated quantiles.

    The k-th of m values is at the Weibull plotting position k / (m + 1) if ``unbiased``, else at k
    / m.
    """
    ordered, m = np.sort(values), values.shape[1]
    position = np.clip(levels * (m + 1 if unbiased else m) - 1, 0, m - 1).round(9)
    below = position.astype(int)
    left, right = ordered[:, below], ordered[:, np.minimum(below + 1, m - 1)]
    return left + (position - below) * (right - left)


class SampleForecast(Forecast):
    r"""Predicts the empirical distribution of :math:`M` draws per row.

    .. math:: F_i(y) = \frac{1}{M} \sum_j \mathbb{1}[\hat y_{ij} \le y]

    Quantiles are order statistics, without interpolation, so forecasts of counts stay counts.

    Arguments:
        samples: Draws in any order, shape :math:`(n, M)`.

    Example:
        >>> SampleForecast([[4, 1, 3, 2]]).quantile([0.25, 0.6])
        array([[1., 3.]])
    """

    _per_row = ("samples",)

    def __init__(self, samples: ArrayLike) -> None:
        self.samples = as_matrix(samples, "samples", "(n, M)").copy()

    @property
    def mean(self) -> Array:
        """The mean of each row's draws, shape :math:`(n,)`."""
        return self.samples.mean(axis=1)

    @property
    def _width(self) -> int:
        return self.samples.shape[1]

    def _quantile(self, p: Array) -> Array:
        rank = np.ceil((p - LEVEL_TOLERANCE) * self._width).astype(int).clip(1)
        return np.take_along_axis(np.sort(self.samples), rank - 1, axis=1)

    def _cdf_limits(self, y: Array) -> tuple[Array, Array]:
        return (self.samples < y[:, None]).mean(axis=1), (self.samples <= y[:, None]).mean(axis=1)

    def _pit(self, y: Array, noise: Array) -> Array:
        return random_rank(self.samples, y, noise)

    def _from_normal(self, z: Array) -> Array:
        return order_statistics(self.samples, ndtr(z[0]))  # undoes the rank among M + 1

    def _draw(self, m: int, rng: np.random.Generator) -> Array:
        return np.take_along_axis(self.samples, rng.integers(self._width, size=(len(self), m)), 1)

    def _crps(self, y: Array) -> Array:
        errors = np.sort(self.samples) - y[:, None]
        midpoints = (np.arange(self._width) + 0.5) / self._width
        return 2 * (errors * ((errors > 0) - midpoints)).mean(axis=1)

    def _log_density(self, y: Array) -> Array:
        raise ValueError("forecast has no density: a SampleForecast holds draws only")
