"""The interface of forecasts of several targets at once."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from calibthesis._checks import PERCENTILES, Array, as_count, as_matrix, as_probability, as_vector
from calibthesis._random import Seed, generator
from calibthesis.forecasts._base import Forecast
from calibthesis.forecasts._rows import Rows
from calibthesis.forecasts._sample import SampleForecast

_BLOCK_VALUES = 2**22
_MIN_BLOCK = 64


class JointForecast(Rows, ABC):
    r"""One predictive distribution on :math:`\mathbb{R}^D` for each of :math:`n` rows.

    ``len(f)`` is :math:`n`, ``f.dim`` is :math:`D`, and ``f[rows]`` selects rows. Where there is no
    closed form, methods use ``n_draws`` draws per row, seeded by ``random_state``.

    Example:
        >>> from calibthesis import JointGaussianForecast
        >>> f = JointGaussianForecast([[0, 0], [0, 0]], [[1, 1], [1, 1]])
        >>> f.contains([[1, 1], [2, 2]], 0.9)
        array([ True, False])
    """

    dim: int
    _default_levels = PERCENTILES

    def sample(self, m: int, random_state: Seed = None) -> Array:
        """Returns ``m`` draws for each row, in random order, shape :math:`(n, m, D)`."""
        return self._sample(as_count(m, "m"), generator(random_state, "sample"))

    def marginal(self, d: int, *, n_draws: int = 1000, random_state: Seed = 0) -> Forecast:
        """Returns the forecast of target ``d`` alone, counted from 0."""
        d = self._target(d)
        draws = np.empty((len(self), as_count(n_draws, "n_draws")))
        filled = np.zeros(len(self), int)
        for rows, block in self._blocks(n_draws, generator(random_state, "marginal")):
            start = filled[rows.start]
            draws[rows, start : start + block.shape[1]] = block[..., d]
            filled[rows] += block.shape[1]
        return SampleForecast(draws)

    def log_density(self, y: ArrayLike) -> Array:
        r"""Returns :math:`\log f(y)`, shape :math:`(n,)`, for ``y`` of shape :math:`(n, D)`."""
        return self._log_density(joint_observations(y, self)[:, None])[:, 0]

    def hpd(self, y: ArrayLike, *, n_draws: int = 1000, random_state: Seed = 0) -> Array:
        r"""Returns the mass of the least of the nested regions that holds ``y``, one per row.

        The regions are those of highest density, unless the forecast holds draws only or a
        recalibrator says otherwise:

        .. math:: \mathrm{HPD}(y) = P\big(f(\hat Y) \ge f(y)\big)

        From :math:`M` draws of which :math:`k` are denser it is :math:`(k + V) / (M + 1)`, with
        :math:`V` uniform and ties broken at random, so a true forecast gives uniform values.
        """
        y = joint_observations(y, self)
        return self._hpd(y, as_count(n_draws, "n_draws"), generator(random_state, "hpd"))

    def contains(
        self, y: ArrayLike, coverage: float = 0.9, *, n_draws: int = 1000, random_state: Seed = 0
    ) -> Array:
        """Returns whether each row of ``y`` is in the region of that mass, shape :math:`(n,)`."""
        mass = as_probability(coverage, "coverage")
        return self.hpd(y, n_draws=n_draws, random_state=random_state) <= mass

    @property
    def _has_density(self) -> bool:
        return True

    @property
    def _is_discrete(self) -> bool:
        return False

    @abstractmethod
    def _sample(self, m: int, rng: np.random.Generator) -> Array: ...

    @abstractmethod
    def _log_density(self, y: Array) -> Array:
        """Returns log densities, shape (n, m), of points of shape (n, m, D)."""

    def _centrality(self, y: Array) -> Array:
        """Returns the function whose upper level sets are the regions, shaped as a log density."""
        return self._log_density(y)

    def _hpd(self, y: Array, n_draws: int, rng: np.random.Generator) -> Array:
        observed = self._centrality(y[:, None])
        denser, tied = np.zeros((2, len(y)))
        for rows, block in self._blocks(n_draws, rng):
            densities = self[rows]._centrality(block)
            denser[rows] += (densities > observed[rows]).sum(axis=1)
            tied[rows] += (densities == observed[rows]).sum(axis=1)
        return (denser + rng.random(len(y)) * (tied + 1)) / (n_draws + 1)

    def _log_volume(self, mass: float, n_draws: int, rng: np.random.Generator) -> Array:
        """Returns the log volume of each row's region of this mass.

        The volume is estimated by importance sampling, as the mean of 1[in the region] / f over
        draws.
        """
        inside, volumes = int(mass * (n_draws + 1)) + 1, np.full(len(self), np.inf)
        if inside <= n_draws:
            for rows, blocks in groupby(self._blocks(n_draws, rng), key=lambda pair: pair[0]):
                f = self[rows]
                pairs = [(f._centrality(b), f._log_density(b)) for _, b in blocks]
                outwardness, logs = -np.concatenate(pairs, axis=2)
                logs = np.take_along_axis(logs, outwardness.argsort(axis=1), axis=1)
                volumes[rows] = logsumexp(logs[:, :inside], axis=1) - np.log(n_draws + 1)
        return volumes

    def _blocks(self, n_draws: int, rng: np.random.Generator) -> Iterator[tuple[slice, Array]]:
        """Yields ``n_draws`` draws for every row, in blocks of bounded size.

        Draws are divided before rows are, since a torch distribution samples all its rows at once.
        """
        block_rows = min(len(self), max(1, _BLOCK_VALUES // (_MIN_BLOCK * self.dim)))
        count = -(-n_draws // max(_MIN_BLOCK, _BLOCK_VALUES // (block_rows * self.dim)))
        for start in range(0, len(self), block_rows):
            rows = slice(start, start + block_rows)
            for size in np.diff(np.arange(count + 1) * n_draws // count):
                yield rows, self[rows]._sample(int(size), rng)

    def _target(self, d: int) -> int:
        if as_count(d, "d", 0) >= self.dim:
            raise ValueError(f"d must be a target from 0 to {self.dim - 1}, not {d}")
        return d

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} rows, {self.dim} targets)"


AnyForecast: TypeAlias = Forecast | JointForecast


def check_joint(forecast: Any, dim: int | None = None) -> JointForecast:
    if not isinstance(forecast, JointForecast):
        raise ValueError(
            f"forecast must be a joint forecast, such as a JointGaussianForecast, not "
            f"{type(forecast).__name__}; observations come first and the forecast second"
        )
    if dim not in (None, forecast.dim):
        raise ValueError(f"forecast has {forecast.dim} targets, but {dim} were expected")
    return forecast


def joint_observations(y: ArrayLike, forecast: JointForecast) -> Array:
    """Returns the observations, shape (n, D), after checking them against the forecast."""
    rows = len(check_joint(forecast))
    if forecast.dim == 1:
        return as_vector(y, "y", rows)[:, None]
    values = as_matrix(y, "y", "(n, D)", rows)
    if values.shape[1] != forecast.dim:
        raise ValueError(
            f"y has {values.shape[1]} columns, but the forecast has {forecast.dim} targets"
        )
    return values
