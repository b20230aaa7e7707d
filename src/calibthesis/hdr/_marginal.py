"""Recalibration of each target by itself."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from calibthesis._checks import Array, as_count
from calibthesis._random import Seed, generator
from calibthesis.forecasts import JointForecast, JointGaussianForecast, JointSampleForecast
from calibthesis.forecasts._joint import check_joint, joint_observations
from calibthesis.forecasts._joint_sample import all_draws
from calibthesis.hdr._maps import MonotoneMap, knots

_MAX_Z = 8.0  # in standard deviations


class WarpedForecast(JointForecast):
    """A Gaussian whose standardised targets each pass through an increasing map."""

    _per_row = ("base",)

    def __init__(self, base: JointGaussianForecast, maps: list[MonotoneMap]) -> None:
        self.base, self.dim, self._maps = base, base.dim, maps

    def _sample(self, m: int, rng: np.random.Generator) -> Array:
        return self._warp(self.base._sample(m, rng), self._maps)[0]

    def _log_density(self, y: Array) -> Array:
        inverses = [forward.inverse() for forward in self._maps]
        original, z = self._warp(y, inverses)
        return self.base._log_density(original) + sum(
            m.log_slope(z[..., d]) for d, m in enumerate(inverses)
        )

    def _warp(self, y: Array, maps: list[MonotoneMap]) -> tuple[Array, Array]:
        mean, std = self.base.mean[:, None], self.base.std[:, None]
        z = (y - mean) / np.where(std > 0, std, np.inf)
        return mean + std * np.stack([m(z[..., d]) for d, m in enumerate(maps)], axis=-1), z


class MarginalRecalibrator(BaseEstimator):
    r"""Recalibrates each target's quantiles, as isotonic recalibration does for one.

    .. math:: Y'_d = Q_d\big(R_d^{-1}(F_d(Y_d))\big)

    A Gaussian forecast comes back with an explicit density, whose own level sets are its regions.
    Any other comes back as a :class:`~calibthesis.JointSampleForecast`, within its draws' range.

    Arguments:
        independent: Samples the targets independently, as the thesis' single-dimensional baseline
            does. By default the base forecast's dependence is kept.
        n_draws: The draws per row, for a forecast that is neither Gaussian nor made of draws.
        random_state: Seeds those draws and the breaking of ties.

    Example:
        >>> y = np.random.default_rng(0).normal(0, [1, 3], size=(2000, 2))
        >>> f = JointGaussianForecast(np.zeros((2000, 2)), np.ones((2000, 2)))
        >>> MarginalRecalibrator().fit(y, f).transform(f[0]).sample(999, 0).std(axis=1).round()
        array([[1., 3.]])
    """

    def __init__(
        self, *, independent: bool = False, n_draws: int = 1000, random_state: Seed = 0
    ) -> None:
        self.independent = independent
        self.n_draws = n_draws
        self.random_state = random_state

    def fit(self, y: ArrayLike, forecast: JointForecast) -> Self:
        """Learns from held-out observations, shape :math:`(n, D)`."""
        y, rng = joint_observations(y, forecast), generator(self.random_state, "marginals")
        forecast, maps = self._gaussian_or_draws(forecast, rng), []
        for d, column in enumerate(y.T):
            z = forecast.marginal(d)._to_normal(column, rng.random(len(y)))
            observed, levels = knots(np.nan_to_num(z, posinf=_MAX_Z, neginf=-_MAX_Z))
            low, high = np.interp([0.1, 0.9], levels, observed)
            maps.append(
                MonotoneMap(ndtri(levels), observed, max(high - low, 1e-9) / (2 * ndtri(0.9)))
            )
        self.maps_ = maps
        return self

    def transform(self, forecast: JointForecast) -> JointForecast:
        """Returns the recalibrated forecast."""
        check_is_fitted(self)
        rng = generator(self.random_state, "marginal draws")
        base = self._gaussian_or_draws(check_joint(forecast, len(self.maps_)), rng)
        if isinstance(base, JointGaussianForecast):
            base = JointGaussianForecast(base.mean, base.std) if self.independent else base
            return WarpedForecast(base, self.maps_)
        count = base.samples.shape[1]
        normal = ndtri(np.arange(1, count + 1) / (count + 1))[None]
        moved = np.stack(
            [base.marginal(d)._from_normal(m(normal)) for d, m in enumerate(self.maps_)], -1
        )
        # Each draw keeps its rank in every target, with ties in random order, or gets a random one.
        noise = rng.random(base.samples.shape)
        order = (
            np.argsort(noise, axis=1)
            if self.independent
            else np.lexsort((noise, base.samples), axis=1)
        )
        draws = np.empty_like(moved)
        np.put_along_axis(draws, order, moved, axis=1)
        return JointSampleForecast(draws)

    def _gaussian_or_draws(
        self, forecast: JointForecast, rng: np.random.Generator
    ) -> JointGaussianForecast | JointSampleForecast:
        if isinstance(forecast, JointGaussianForecast):
            return forecast
        return JointSampleForecast(all_draws(forecast, as_count(self.n_draws, "n_draws"), rng))
