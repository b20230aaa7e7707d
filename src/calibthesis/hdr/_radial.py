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
    log_radii = _log(norms(z))
    return z * np.exp(radii(log_radii) - log_radii)[..., None]


class RadialForecast(JointForecast):
    """An elliptical distribution: a Gaussian whose Mahalanobis radius is recalibrated."""

    _per_row = ("base",)

    def __init__(self, base: JointGaussianForecast, radii: MonotoneMap) -> None:
        self.base, self.dim, self._radii = base, base.dim, radii

    def _sample(self, m: int, rng: np.random.Generator) -> Array:
        return self.base._sample(m, rng, partial(warp_radii, self._radii))

    def _log_density(self, y: Array) -> Array:
        observed, to_normal = _log(self.base._radius(y)), self._radii.inverse()
        normal = to_normal(observed)
        jacobian = self.dim * (normal - observed) + to_normal.log_slope(observed)
        return self.base._log_density_at(np.exp(normal)) + jacobian

    def _hpd(self, y: Array, n_draws: int, rng: np.random.Generator) -> Array:
        normal = self._radii.inverse()(_log(self.base._radius(y[:, None])[:, 0]))
        return chdtr(self.dim, np.exp(2 * normal))

    def _log_volume(self, mass: float, n_draws: int, rng: np.random.Generator) -> Array:
        normal = _log(np.sqrt(chdtri(self.dim, 1 - mass)))
        return self.base._log_volume_at(float(np.exp(self._radii(normal))))


def _log(radii: Array) -> Array:
    return np.log(np.maximum(radii, _MIN_RADIUS))
