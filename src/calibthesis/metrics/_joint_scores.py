"""Proper scores for joint forecasts that need draws alone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist, pdist

from calibthesis._checks import Array, as_count, as_number
from calibthesis._random import Seed, generator
from calibthesis.forecasts import JointForecast, JointSampleForecast
from calibthesis.forecasts._joint import joint_observations
from calibthesis.forecasts._joint_gaussian import norms
from calibthesis.forecasts._joint_sample import all_draws
from calibthesis.forecasts._rows import chunks
from calibthesis.metrics._scores import reduce

_TILE = 512


def energy_score(
    y: ArrayLike,
    forecast: JointForecast,
    random_state: Seed = 0,
    *,
    exponent: float = 1,
    n_draws: int = 1000,
    average: bool = True,
) -> Any:
    r"""Returns the energy score, the CRPS of several targets.

    .. math:: \mathbb{E} \|\hat Y - y\|^\beta - \tfrac{1}{2} \mathbb{E} \|\hat Y - \hat Y'\|^\beta

    The estimate is unbiased, and its memory does not grow with the number of draws. Given draws
    enter through all :math:`M (M - 1)` distinct pairs, so their order is irrelevant. Fresh draws
    are independent, so each is paired with the next alone.

    Arguments:
        y: Observations, shape :math:`(n, D)`. Put the targets in comparable units.
        forecast: One distribution per row.
        random_state: Seeds the draws.
        exponent: :math:`\beta \in (0, 2]`; below 2 the score is strictly proper.
        n_draws: The fresh draws per row.
        average: False gives a score per row, shape :math:`(n,)`.

    Example:
        >>> from calibthesis import JointSampleForecast
        >>> energy_score([[0, 0]], JointSampleForecast([[[3, 4], [3, 4]]]))
        5.0
    """
    y, power = joint_observations(y, forecast), _exponent(exponent)
    scores = np.zeros(len(y))
    if isinstance(forecast, JointSampleForecast):
        for row, draws in enumerate(forecast.samples):
            tiles = [draws[start : start + _TILE] for start in range(0, len(draws), _TILE)]
            to_observed = sum((norms(tile - y[row]) ** power).sum() for tile in tiles) / len(draws)
            between_draws = sum((distances**power).sum() for distances in _distances(tiles))
            scores[row] = to_observed - between_draws / max(1, len(draws) * (len(draws) - 1))
    else:
        for rows, block in forecast._blocks(
            as_count(n_draws, "n_draws", 2), generator(random_state, "energy")
        ):
            scores[rows] += energy_of_draws(y[rows], block, power) * block.shape[1] / n_draws
    return reduce(scores, average)


def variogram_score(
    y: ArrayLike,
    forecast: JointForecast,
    random_state: Seed = 0,
    *,
    exponent: float = 0.5,
    n_draws: int = 1000,
    average: bool = True,
) -> Any:
    r"""Returns the variogram score, which detects wrong dependence better than the energy score.

    .. math:: \sum_{d, e} \big( |y_d - y_e|^p - \mathbb{E} |\hat Y_d - \hat Y_e|^p \big)^2

    It cannot see a bias that all targets share. The arguments are those of :func:`energy_score`,
    with :math:`p` as the ``exponent``.

    Example:
        >>> from calibthesis import JointSampleForecast
        >>> variogram_score([[0, 9]], JointSampleForecast([[[0, 1], [5, 4]]]))
        8.0
    """
    y, power = joint_observations(y, forecast), _exponent(exponent)
    scores, rng = np.zeros(len(y)), generator(random_state, "variogram")
    n_draws = as_count(n_draws, "n_draws")
    for rows in chunks(len(y), n_draws * forecast.dim // 32 + 1):
        draws = all_draws(forecast[rows], n_draws, rng)
        for d in range(1, forecast.dim):
            expected = (np.abs(draws[..., :d] - draws[..., d, None]) ** power).mean(axis=1)
            observed = np.abs(y[rows, :d] - y[rows, d, None]) ** power
            scores[rows] += 2 * ((observed - expected) ** 2).sum(axis=1)
    return reduce(scores, average)


def energy_of_draws(y: Array, draws: Array, power: float = 1) -> Array:
    """Returns each row's energy score from independent draws, shape (n, m, D).

    Each draw is paired with the next, cyclically. It is then in two pairs, so an extreme draw
    cancels between the two terms.
    """
    to_observed, between_draws = norms(draws - y[:, None]), norms(draws - np.roll(draws, 1, axis=1))
    return (to_observed**power).mean(axis=1) - (between_draws**power).mean(axis=1) / 2


def _distances(tiles: list[Array]) -> Iterator[Array]:
    """Yields the distance of every unordered pair of draws, a tile at a time."""
    for i, tile in enumerate(tiles):
        yield pdist(tile)
        yield from (cdist(tile, other) for other in tiles[:i])


def _exponent(exponent: float) -> float:
    if not 0 < as_number(exponent, "exponent") <= 2:
        raise ValueError(f"exponent must be above 0 and at most 2, not {exponent}")
    return exponent
