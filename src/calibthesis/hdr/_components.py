"""Any density as a mixture of one or more components, each with a mean and a scale."""

from typing import Any

import numpy as np

from calibthesis._checks import Array, from_tensor, require
from calibthesis._random import generator
from calibthesis.forecasts import JointDensityForecast, JointForecast
from calibthesis.forecasts._joint_gaussian import norms
from calibthesis.forecasts._mahalanobis import shrinkage
from calibthesis.forecasts._rows import Rows

_MIN_DRAWS, _MAX_DRAWS = 32, 160  # for moments that the distribution does not state


class Components(Rows):
    """The K components of each row, in which a draw is ``means + roots @ z``.

    ``weights`` has shape (n, K) and ``means`` (n, K, D). ``roots`` holds standard deviations, shape
    (n, K, D), or Cholesky factors of covariances, shape (n, K, D, D). Points have shape
    (n, K, m, D).
    """

    _per_row = ("weights", "means", "roots", "log_scales", "_positions")
    _independent = False  # whether a component's targets are known to be

    def __init__(self, forecast: JointForecast) -> None:
        rows, dim = len(forecast), forecast.dim
        self.weights, self._positions = np.ones((rows, 1)), np.arange(rows)[:, None]
        self._flat: JointForecast | None = forecast  # a row for each component; None if Gaussian
        moments = self._read(forecast) if isinstance(forecast, JointDensityForecast) else None
        if moments is None:
            count = _MIN_DRAWS if self._independent else min(_MIN_DRAWS + 4 * dim, _MAX_DRAWS)
            moments = _moments(self._flat_draws(count, generator(0, "moments")), self._independent)
        self.means, self.roots, self.dim = *moments, dim
        scales = self.roots if self.roots.ndim == 3 else np.diagonal(self.roots, axis1=2, axis2=3)
        require(scales > 0, scales, "the forecast's spread", "positive")
        self.log_scales = np.log(scales)

    @property
    def weight_features(self) -> Array:
        """Each component's log weight and log determinant, shape (n, K, 2)."""
        return np.stack([np.log(self.weights.clip(1e-30)), self.log_scales.sum(axis=2)], axis=2)

    def centred(self, values: Array) -> Array:
        """Returns values of shape (n, K, D), less their weighted mean over the components."""
        return values - self.weights[:, None] @ values

    def whiten(self, residuals: Array) -> Array:
        if self.roots.ndim == 3:
            return residuals / self.roots[:, :, None]
        return np.linalg.solve(self.roots, residuals.mT).mT

    def unwhiten(self, z: Array) -> Array:
        return z * self.roots[:, :, None] if self.roots.ndim == 3 else z @ self.roots.mT

    def sample(self, labels: Array, rng: np.random.Generator) -> Array:
        """Returns z, shape (n, m, D), for draws from the components ``labels``, shape (n, m)."""
        if self._flat is None:
            return rng.standard_normal((*labels.shape, self.dim))
        draws = self._flat_draws(labels.shape[1], rng)
        return pick(self.whiten(draws - self.means[:, :, None]), labels)

    def log_densities(self, z: Array) -> Array:
        """Returns the log density of z in each component, shape (n, K, m)."""
        if self._flat is None:
            return -((z**2).sum(axis=3) + self.dim * np.log(2 * np.pi)) / 2
        y = (self.means[:, :, None] + self.unwhiten(z)).reshape(-1, *z.shape[2:])
        logs = self._flat[self._positions.ravel()]._log_density(y).reshape(z.shape[:3])
        return logs + self.log_scales.sum(axis=2, keepdims=True)

    def _flat_draws(self, m: int, rng: np.random.Generator) -> Array:
        assert self._flat is not None
        draws = self._flat[self._positions.ravel()]._sample(m, rng)
        return draws.reshape(*self._positions.shape, m, -1)

    def _read(self, forecast: JointDensityForecast) -> tuple[Array, Array] | None:
        """Finds a torch distribution's components, and returns their moments if it states them."""
        from torch import distributions as td

        def rows(tensor: Any) -> Array:
            array = from_tensor(tensor)[forecast._rows].astype(np.float64, copy=False)
            return array if mixed else array[:, None]

        parts = forecast.distribution
        if mixed := isinstance(parts, td.MixtureSameFamily):
            choice, parts = parts.mixture_distribution, parts.component_distribution
            weights = rows(choice.probs.expand(parts.batch_shape))
            self.weights, count = weights / weights.sum(axis=1, keepdims=True), weights.shape[1]
            self._positions = forecast._rows[:, None] * count + np.arange(count)
        if isinstance(parts, td.MultivariateNormal | td.LowRankMultivariateNormal):
            self._flat = None
            return rows(parts.mean), rows(parts.scale_tril)
        self._independent = isinstance(parts, td.Independent)
        if self._independent and isinstance(parts.base_dist, td.Normal):
            self._flat = None
        elif mixed:
            self._flat = JointDensityForecast(_Flattened(parts))
        if not self._independent:
            return None
        try:
            means, stds = rows(parts.mean), rows(parts.stddev)
        except NotImplementedError:
            return None
        return (means, stds) if np.isfinite(means + stds).all() else None


class _Flattened:
    """A torch distribution of batch shape (n, K), as one of batch shape (nK,)."""

    def __init__(self, parts: Any) -> None:
        self.parts, self.event_shape = parts, parts.event_shape
        self.batch_shape = (parts.batch_shape.numel(),)

    @property
    def support(self) -> Any:
        return self

    def check(self, values: Any) -> Any:
        return self.parts.support.check(values.unflatten(1, self.parts.batch_shape)).flatten(1, 2)

    def sample(self, shape: tuple[int]) -> Any:
        return self.parts.sample(shape).flatten(1, 2)

    def log_prob(self, values: Any) -> Any:
        return self.parts.log_prob(values.unflatten(1, self.parts.batch_shape)).flatten(1, 2)


def _moments(draws: Array, independent: bool) -> tuple[Array, Array]:
    """Returns means and roots from winsorised draws, since the density may have no moments."""
    count, dim = draws.shape[2:]
    median = np.median(draws, axis=2, keepdims=True)
    unit = np.abs(draws - median).mean(axis=2, keepdims=True)
    require(unit > 0, unit, "the spread of the forecast's draws", "positive")
    if independent:
        trimmed = np.sort(draws, axis=2)[:, :, 1:-1]
        return trimmed.mean(axis=2), trimmed.std(axis=2)
    z = winsorised((draws - median) / unit, 1.5)
    mean = z.mean(axis=2, keepdims=True)
    cov, weight = (z - mean).mT @ (z - mean) / count, shrinkage(count, dim)
    root = np.linalg.cholesky(cov * (1 - weight + weight * np.eye(dim)))
    return (median + unit * mean)[:, :, 0], unit.mT * root


def winsorised(vectors: Array, factor: float = 3) -> Array:
    """Returns vectors, shape (*, m, D), with no norm above ``factor`` times the ninth decile."""
    lengths = norms(vectors)
    limit = factor * np.quantile(lengths, 0.9, axis=-1, method="lower", keepdims=True) + 1e-300
    return vectors * (limit / np.maximum(lengths, limit))[..., None]


def choose(weights: Array, m: int, rng: np.random.Generator) -> Array:
    """Returns ``m`` components for each row, shape (n, m), with these probabilities."""
    return (weights.cumsum(axis=1)[:, :-1, None] <= rng.random((len(weights), 1, m))).sum(axis=1)


def pick(points: Array, labels: Array) -> Array:
    """Returns the points of the chosen components, from shape (n, K, m, D) to (n, m, D)."""
    return points[np.arange(len(labels))[:, None], labels, np.arange(labels.shape[1])]
