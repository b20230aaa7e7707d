"""Forecasts given by a mean and a standard deviation."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import erf, ndtr, ndtri

from calibthesis._checks import Array, as_vector, require
from calibthesis.forecasts._base import Forecast, refuse_point_masses


class GaussianForecast(Forecast):
    r"""Predicts :math:`Y_i \sim \mathcal{N}(\mu_i, \sigma_i^2)`.

    Arguments:
        mean: :math:`\mu`, shape :math:`(n,)`.
        std: :math:`\sigma \ge 0`, shape :math:`(n,)`. Zero is a point mass.

    Example:
        >>> GaussianForecast([0, 1], [1, 0]).cdf([0, 1])
        array([0.5, 1. ])
    """

    _per_row = ("mean", "std")
    mean: Array

    def __init__(self, mean: ArrayLike, std: ArrayLike) -> None:
        self.mean = as_vector(mean, "mean").copy()
        self.std = as_vector(std, "std", len(self.mean)).copy()
        require(self.std >= 0, self.std, "std", "non-negative")

    def _quantile(self, p: Array) -> Array:
        return self._from_normal(ndtri(p))

    def _cdf_limits(self, y: Array) -> tuple[Array, Array]:
        return ndtr(self._standardise(y, -np.inf)), ndtr(self._standardise(y, np.inf))

    def _crps(self, y: Array) -> Array:
        z = self._standardise(y, 0)
        dispersion = np.sqrt(2 / np.pi) * np.exp(-(z**2) / 2) - 1 / np.sqrt(np.pi)
        return (y - self.mean) * erf(z / np.sqrt(2)) + self.std * dispersion

    def _log_density(self, y: Array) -> Array:
        refuse_point_masses(self.std == 0)
        return -(self._standardise(y, 0) ** 2) / 2 - np.log(np.sqrt(2 * np.pi) * self.std)

    def _to_normal(self, y: Array, noise: Array) -> Array:
        return self._standardise(y, ndtri(noise))

    def _from_normal(self, z: Array) -> Array:
        return self.mean[:, None] + self.std[:, None] * z

    def _standardise(self, y: Array, on_point_mass: Array | float) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            z = (y - self.mean) / self.std
        return np.where(np.isnan(z), on_point_mass, z)
