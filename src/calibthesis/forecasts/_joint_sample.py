"""Joint forecasts given by draws."""

import numpy as np
from numpy.typing import ArrayLike

from calibthesis._checks import Array, as_matrix
from calibthesis._random import Seed
from calibthesis.forecasts._joint import JointForecast
from calibthesis.forecasts._mahalanobis import draw_std, squared_distances
from calibthesis.forecasts._rows import chunks
from calibthesis.forecasts._sample import SampleForecast, random_rank


class JointSampleForecast(JointForecast):
    r"""Predicts the empirical distribution of :math:`M` draws per row. It has no density.

    Metrics use all of its draws, whatever ``n_draws`` says, and do not depend on their order.

    Its regions are ellipsoids. ``hpd`` and ``contains`` rank the observation among the draws by

    .. math:: g(y) = (y - m)^\top S^{-1} (y - m),

    where :math:`m` and :math:`S` are the mean and covariance of all :math:`M + 1` points, with
    correlations shrunk by a share :math:`D^2 / (D^2 + (M + 1)^2)`. The observation is treated like
    a draw, so a true forecast of any shape gives exactly uniform values.

    Arguments:
        samples: Shape :math:`(n, M, D)`.

    Example:
        >>> JointSampleForecast([[[0, 5], [1, 7]]]).marginal(1).samples
        array([[5., 7.]])
    """

    _per_row = ("samples",)

    def __init__(self, samples: ArrayLike) -> None:
        self.samples = as_matrix(samples, "samples", "(n, M, D)").copy()
        self.dim = self.samples.shape[2]

    def marginal(self, d: int, *, n_draws: int = 1000, random_state: Seed = 0) -> SampleForecast:
        """Returns the draws of target ``d``."""
        return SampleForecast(self.samples[..., self._target(d)])

    @property
    def _has_density(self) -> bool:
        return False

    def _sample(self, m: int, rng: np.random.Generator) -> Array:
        picks = rng.integers(self.samples.shape[1], size=(len(self), m, 1))
        return np.take_along_axis(self.samples, picks, axis=1)

    def _hpd(self, y: Array, n_draws: int, rng: np.random.Generator) -> Array:
        noise, ranks = rng.random(len(y)), np.empty(len(y))
        for rows in chunks(len(y), self.samples[0].size):
            points = np.concatenate([self.samples[rows], y[rows, None]], axis=1)
            squares = squared_distances(points, points.shape[1], draw_std(points))[0].round(9)
            ranks[rows] = random_rank(squares[:, :-1], squares[:, -1], noise[rows])
        return ranks

    def _log_density(self, y: Array) -> Array:
        raise ValueError(
            "forecast has no density, since it holds draws only; its regions, the energy score "
            "and the variogram score need none"
        )


def all_draws(forecast: JointForecast, n_draws: int, rng: np.random.Generator) -> Array:
    """Returns the forecast's own draws if it consists of draws, and otherwise new ones."""
    if isinstance(forecast, JointSampleForecast):
        return forecast.samples
    return forecast._sample(n_draws, rng)
