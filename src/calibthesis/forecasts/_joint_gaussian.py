"""Joint forecasts given by a mean and a covariance."""

import copy
from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtr, gammaln

from calibthesis._checks import Array, as_matrix, require
from calibthesis._random import Seed
from calibthesis.forecasts._gaussian import GaussianForecast
from calibthesis.forecasts._joint import JointForecast
from calibthesis.forecasts._rows import chunks

_ROUNDING = 1e-5  # a covariance that was stored in single precision is this inexact
_SINGULAR = 1e-12


class JointGaussianForecast(JointForecast):
    r"""Predicts :math:`Y_i \sim \mathcal{N}(\mu_i, \Sigma_i)`.

    Its HPD values are exact: :math:`F_{\chi^2_D}\big((y - \mu)^\top \Sigma^{-1} (y - \mu)\big)`. A
    singular covariance can be sampled and scored, but has no density, and says so.

    Arguments:
        mean: :math:`\mu`, shape :math:`(n, D)`.
        std: The standard deviations of independent targets, shape :math:`(n, D)`.
        cov: :math:`\Sigma`, shape :math:`(n, D, D)`. Give either this or ``std``.

    Example:
        >>> f = JointGaussianForecast([[0, 0]], cov=[[[1, 0.9], [0.9, 1]]])
        >>> f.hpd([[1, 1]]).round(2), f.hpd([[1, -1]]).round(2)
        (array([0.41]), array([1.]))
    """

    # A draw is mean + _scale * (_factor @ z). One factor may serve all rows, which saves n D²
    # values for diagonal and adjusted forecasts.

    def __init__(
        self, mean: ArrayLike, std: ArrayLike | None = None, cov: ArrayLike | None = None
    ) -> None:
        self.mean = as_matrix(mean, "mean", "(n, D)").copy()
        rows, self.dim = self.mean.shape
        if std is not None and cov is None:
            self._scale = _shaped(as_matrix(std, "std", "(n, D)"), "std", self.mean.shape).copy()
            require(self._scale >= 0, self._scale, "std", "non-negative")
            self._factor, self._singular = np.eye(self.dim)[None], np.zeros(rows, dtype=bool)
        elif cov is not None and std is None:
            matrices = _shaped(
                as_matrix(cov, "cov", "(n, D, D)"), "cov", (rows, self.dim, self.dim)
            )
            self._scale, self._factor, self._singular = _factorise(matrices)
        else:
            raise ValueError("give exactly one of std and cov")
        self._singular |= (self._scale == 0).any(axis=1)
        self._per_row = ("mean", "_scale", "_singular")
        if len(self._factor) > 1:
            self._per_row += ("_factor",)

    @property
    def std(self) -> Array:
        """Each target's standard deviation, shape :math:`(n, D)`."""
        return self._scale * np.linalg.norm(self._factor, axis=2)

    @property
    def cov(self) -> Array:
        """The covariances, shape :math:`(n, D, D)`."""
        root = self._scale[..., None] * self._factor
        return root @ root.mT

    def marginal(self, d: int, *, n_draws: int = 1000, random_state: Seed = 0) -> GaussianForecast:
        """Returns the exact forecast of target ``d``."""
        return GaussianForecast(self.mean[:, self._target(d)], self.std[:, d])

    @property
    def _has_density(self) -> bool:
        return not self._singular.any()

    def _sample(
        self, m: int, rng: np.random.Generator, warp_radii: Callable[[Array], Array] | None = None
    ) -> Array:
        """Returns draws; ``warp_radii`` first transforms the standard normals."""
        draws = np.empty((len(self), m, self.dim))
        for rows in chunks(len(self), max(m, self.dim) * self.dim):
            z = rng.standard_normal(draws[rows].shape)
            self[rows]._unwhiten(warp_radii(z) if warp_radii else z, out=draws[rows])
        return draws

    def _unwhiten(self, z: Array, out: Array | None = None) -> Array:
        """Returns targets from whitened coordinates, both of shape (n, m, D)."""
        targets = np.matmul(z, self._factor.mT * self._scale[:, None], out=out)
        targets += self.mean[:, None]
        return targets

    def _whiten(self, y: Array) -> Array:
        """Returns whitened coordinates, which are standard normal under the forecast."""
        if self._singular.any():
            row = self._singular.argmax()
            raise ValueError(f"forecast has no density: the covariance of row {row} is singular")
        scaled = (y - self.mean[:, None]) / self._scale[:, None]
        if len(self._factor) == 1:
            return (scaled.reshape(-1, self.dim) @ np.linalg.inv(self._factor[0]).T).reshape(
                scaled.shape
            )
        return np.linalg.solve(self._factor, scaled.mT).mT

    def _radius(self, y: Array) -> Array:
        """Returns Mahalanobis distances, shape (n, m), from points (n, m, D)."""
        return norms(self._whiten(y))

    def _log_density_at(self, radius: Array) -> Array:
        half_log_det = np.log(self._scale).sum(axis=1) + np.linalg.slogdet(self._factor).logabsdet
        return -(radius**2 + self.dim * np.log(2 * np.pi)) / 2 - half_log_det[:, None]

    def _log_density(self, y: Array) -> Array:
        return self._log_density_at(self._radius(y))

    def _hpd(self, y: Array, n_draws: int, rng: np.random.Generator) -> Array:
        return chdtr(self.dim, self._radius(y[:, None])[:, 0] ** 2)

    def _log_volume_at(self, radius: float) -> Array:
        log_mode = self._log_density_at(np.zeros((len(self), 1)))[:, 0]
        return log_ball_volume(radius, self.dim) - log_mode - self.dim * np.log(2 * np.pi) / 2

    def _affine(self, shift: Array, mixing: Array) -> Self:
        """Returns a copy with the mean shifted, and the factor times ``mixing``."""
        moved = copy.copy(self)
        moved.mean, moved._factor = self.mean + shift, self._factor @ mixing
        return moved


def norms(vectors: Array) -> Array:
    return np.sqrt(np.einsum("...d,...d->...", vectors, vectors))


def log_ball_volume(radius: float, dim: int) -> float:
    """Returns the log volume of a ball in ``dim`` dimensions."""
    with np.errstate(divide="ignore"):
        return dim * np.log(np.sqrt(np.pi) * radius) - gammaln(dim / 2 + 1)


def symmetric_root(values: Array, vectors: Array) -> Array:
    """Returns the symmetric square root of a matrix, from its eigendecomposition."""
    return vectors * np.sqrt(values.clip(0))[..., None, :] @ vectors.mT


def _shaped(values: Array, name: str, shape: tuple[int, ...]) -> Array:
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, to match mean, but has {values.shape}")
    return values


def _factorise(cov: Array) -> tuple[Array, Array, Array]:
    """Returns standard deviations, roots of the correlations, and which are singular.

    Factorising correlations keeps the targets' units from affecting the result.
    """
    variances = np.diagonal(cov, axis1=1, axis2=2)
    require(variances >= 0, variances, "the diagonal of cov", "non-negative")
    scale = np.sqrt(variances)
    unit = np.where(scale > 0, scale, 1)
    correlation = cov / unit[:, :, None] / unit[:, None, :]
    require(np.abs(correlation - correlation.mT) <= _ROUNDING, cov, "cov", "symmetric")
    values, vectors = np.linalg.eigh(correlation)
    smallest = values[:, 0]
    if (indefinite := smallest < -_ROUNDING * values[:, -1]).any():
        raise ValueError(f"cov must be positive semidefinite, but row {indefinite.argmax()} is not")
    return scale, symmetric_root(values, vectors), smallest <= _SINGULAR
