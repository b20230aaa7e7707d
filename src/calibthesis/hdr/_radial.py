"""Exact HDR recalibration of a Gaussian, by moving each draw along its ray from the mean."""

from functools import partial

import numpy as np
from scipy.special import chdtr, chdtri

from calibthesis._checks import Array
from calibthesis.forecasts import JointForecast, JointGaussianForecast
from calibthesis.forecasts._joint_gaussian import norms
from calibthesis.hdr._maps import MonotoneMap, knots

_MIN_RADIUS = 1e-12


def fit_radii(radii: Array, dim: int) -> MonotoneMap:
    """Returns the Q–Q map from a standard normal's log radius to the observed log radius."""
    observed, levels = knots(_log(radii))
    return MonotoneMap(np.log(chdtri(dim, 1 - levels)) / 2, observed)


def warp_radii(radii: MonotoneMap, z: Array) -> Array:
    """Returns standard normal vectors, along the last axis, rescaled to the observed radii."""
    log_radii = log_norms(z)
    return z * np.exp(radii(log_radii) - log_radii)[..., None]


def unwarp_radii(radii: MonotoneMap, warped: Array) -> tuple[Array, Array]:
    """Returns the inverse of ``warp_radii``, and the log of that inverse's Jacobian."""
    inverse, observed = radii.inverse(), log_norms(warped)
    log_factors = inverse(observed) - observed
    jacobian = warped.shape[-1] * log_factors + inverse.log_slope(observed)
    return warped * np.exp(log_factors)[..., None], jacobian


def log_norms(vectors: Array) -> Array:
    return _log(norms(vectors))


class RadialForecast(JointForecast):
    """An elliptical distribution: a Gaussian whose Mahalanobis radius is recalibrated."""

    _per_row = ("base",)

    def __init__(self, base: JointGaussianForecast, radii: MonotoneMap) -> None:
        self.base, self.dim, self._radii = base, base.dim, radii

    def _sample(self, m: int, rng: np.random.Generator) -> Array:
        return self.base._sample(m, rng, partial(warp_radii, self._radii))

    def _log_density(self, y: Array) -> Array:
        z, jacobian = unwarp_radii(self._radii, self.base._whiten(y))
        return self.base._log_density_at(norms(z)) + jacobian

    def _hpd(self, y: Array, n_draws: int, rng: np.random.Generator) -> Array:
        normal = self._radii.inverse()(_log(self.base._radius(y[:, None])[:, 0]))
        return chdtr(self.dim, np.exp(2 * normal))

    def _log_volume(self, mass: float, n_draws: int, rng: np.random.Generator) -> Array:
        normal = _log(np.sqrt(chdtri(self.dim, 1 - mass)))
        return self.base._log_volume_at(float(np.exp(self._radii(normal))))


def _log(radii: Array) -> Array:
    return np.log(np.maximum(radii, _MIN_RADIUS))
