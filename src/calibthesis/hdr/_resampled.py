"""Algorithms 3 and 4: HDR recalibration of any density, by choosing among its draws."""

import warnings

import numpy as np

from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis.forecasts import JointForecast
from calibthesis.hdr._maps import MonotoneMap, knots

_POOL_VALUES = 2**24
_OVERSAMPLING = 4
_MIN_DISTINCT = 0.25


def ranks(forecast: JointForecast, y: Array, n_draws: int, rng: np.random.Generator) -> Array:
    """Returns each observation's density rank on (0, 1), in a pool of ``n_draws`` with it."""
    return JointForecast._hpd(forecast, y, n_draws - 1, rng)


def fit_rank_cdf(u: Array, bins: int | None) -> MonotoneMap:
    """Returns the CDF of the ranks: from equal bins, or from knots that leave no bin empty."""
    if bins is None:
        edges, levels = knots(u)
        return MonotoneMap(np.r_[0, edges, 1], np.r_[0, levels, 1])
    counts, edges = np.histogram(u, bins, range=(0, 1))
    return MonotoneMap(edges, np.r_[0, counts.cumsum()] / len(u))


class ResampledForecast(JointForecast):
    """A density reweighted by its HPD value, and sampled by importance resampling."""

    _per_row = ("base",)

    def __init__(self, base: JointForecast, shares: MonotoneMap, pool: int) -> None:
        self.base, self.dim, self._shares, self._pool = base, base.dim, shares, pool

    def _sample(self, m: int, rng: np.random.Generator) -> Array:
        draws, distinct = np.empty((len(self), m, self.dim)), 0
        block_rows, block_draws = (
            max(1, _POOL_VALUES // (self._pool * self.dim)),
            self._pool // _OVERSAMPLING,
        )
        for top in range(0, len(self), block_rows):
            base = self.base[top : top + block_rows]
            for left in range(0, m, block_draws):
                pool = base._sample(self._pool, rng)
                wanted = self._shares.inverse()(rng.random((len(base), min(block_draws, m - left))))
                positions = (wanted * self._pool).astype(int).clip(max=self._pool - 1)
                picks = np.take_along_axis(np.argsort(-base._centrality(pool)), positions, axis=1)
                block = np.take_along_axis(pool, picks[..., None], axis=1)
                draws[top : top + block_rows, left : left + block_draws] = block
                distinct += len(base) + int(np.count_nonzero(np.diff(np.sort(positions))))
        if (share := distinct / (len(self) * m)) < _MIN_DISTINCT:
            warnings.warn(
                f"only {share:.0%} of the draws are distinct: observations fall where the base "
                "forecast rarely draws, and resampling cannot go beyond its draws. Widen the base "
                "forecast, or use method='radial'",
                stacklevel=3,
            )
        return draws

    def _log_density(self, y: Array) -> Array:
        rng = generator(0, "resampled density")
        u = np.column_stack([ranks(self.base, v, self._pool, rng) for v in y.swapaxes(0, 1)])
        return self.base._log_density(y) + self._shares.log_slope(u)

    def _hpd(self, y: Array, n_draws: int, rng: np.random.Generator) -> Array:
        return self._shares(ranks(self.base, y, self._pool, rng))

    def _log_volume(self, mass: float, n_draws: int, rng: np.random.Generator) -> Array:
        base_mass = float(self._shares.inverse()(np.array(mass)))
        return self.base._log_volume(base_mass, self._pool - 1, rng)
