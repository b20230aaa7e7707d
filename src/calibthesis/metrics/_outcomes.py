"""Reduces observations and any kind of forecast to the outcomes that calibration tests use."""

from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from calibthesis._checks import Array, as_count, check_choice
from calibthesis._random import Seed, generator
from calibthesis.forecasts import ClassForecast, Forecast, JointForecast, QuantileForecast
from calibthesis.forecasts._base import grid, observations
from calibthesis.forecasts._class import class_codes
from calibthesis.forecasts._joint import AnyForecast
from calibthesis.metrics._class_outcomes import ClassOutcomes
from calibthesis.metrics._dependence import Dependence
from calibthesis.metrics._quantile_ranks import QuantileRanks
from calibthesis.metrics._scores import by_chunks

SupportedForecast: TypeAlias = AnyForecast | ClassForecast
Outcomes: TypeAlias = QuantileRanks | ClassOutcomes

_TIES = ("random", "thesis")


def pit(y: ArrayLike, forecast: AnyForecast, random_state: Seed = 0) -> Array:
    r"""Returns the probability integral transform of ``y``; both have shape :math:`(n,)`.

    .. math:: u \sim \mathrm{Uniform}[F(y-), F(y)]

    For samples it is the randomised rank of :math:`y` among :math:`M + 1`. A true Gaussian or
    sample forecast gives exactly uniform values, for counts as for continuous targets.

    A :class:`~calibthesis.QuantileForecast` need not. Between its levels :math:`F` is
    interpolated, and quantiles do not say how much mass a tied value holds. The calibration
    errors and tests therefore compare ``y`` with the quantiles themselves.

    For a joint forecast and ``y`` of shape :math:`(n, D)` it is the HPD value. The calibration
    errors, tests and plots therefore judge a joint forecast's highest density regions.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> pit([0, 2], GaussianForecast([0, 0], [1, 1])).round(3)
        array([0.5  , 0.977])
    """
    if isinstance(forecast, JointForecast):
        return forecast.hpd(y, random_state=random_state)
    y = observations(y, forecast)
    noise = generator(random_state, "pit").random(len(y))
    return by_chunks(lambda f, y, noise: f._pit(y, noise), forecast, y, noise)


def quantile_ranks(
    y: ArrayLike,
    forecast: AnyForecast,
    levels: ArrayLike | None,
    random_state: Seed,
    ties: str = "random",
) -> QuantileRanks:
    """Returns each observation's rank among its forecast's quantiles at ``levels``."""
    check_choice(ties, "ties", _TIES)
    joint = isinstance(forecast, JointForecast)
    if isinstance(forecast, JointForecast) or (
        ties == "random" and not isinstance(forecast, QuantileForecast)
    ):
        u, p = pit(y, forecast, random_state), grid(forecast, levels)
        return QuantileRanks(ranks := np.searchsorted(p, u), ranks, p, joint)
    y, p = observations(y, forecast), grid(forecast, levels)

    def rank_bounds(f: Forecast, y: Array) -> Array:
        quantiles = f.quantile(p)
        return np.stack([y[:, None] > quantiles, y[:, None] >= quantiles], axis=1).sum(axis=2)

    min_rank, max_rank = by_chunks(rank_bounds, forecast, y, width=len(p)).T
    return QuantileRanks(min_rank, min_rank if ties == "thesis" else max_rank, p)


def reduce_to_outcomes(
    y: ArrayLike,
    forecast: SupportedForecast,
    levels: ArrayLike | None,
    random_state: Seed,
    time: Any = None,
    clusters: Any = None,
    n_calibration: int | None = None,
    focus: Any = None,
) -> tuple[Outcomes, Any]:
    """Returns the outcomes, and the index of the rows kept: all but those labelled −100.

    The class ``focus`` gets a column of its own, however many there are.
    """
    outcomes: Outcomes
    kept: Any
    if n_calibration is not None:
        as_count(n_calibration, "n_calibration")
    if not isinstance(forecast, ClassForecast):
        outcomes, kept = quantile_ranks(y, forecast, levels, random_state), slice(None)
    elif levels is not None:
        raise ValueError("levels are for forecasts of numbers, not for a ClassForecast")
    else:
        codes = class_codes(y, forecast)
        kept = codes >= 0
        outcomes = ClassOutcomes.of(codes[kept], forecast[kept], focus)
    return replace(outcomes, dependence=Dependence.of(len(forecast), time, clusters)[kept]), kept
