"""Calibration of joint forecasts, seen through a projection to one number."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from calibthesis._checks import Array, as_count, as_floats, check_choice
from calibthesis._random import Seed, generator
from calibthesis.forecasts import (
    Forecast,
    GaussianForecast,
    JointForecast,
    JointGaussianForecast,
    JointSampleForecast,
    SampleForecast,
)
from calibthesis.forecasts._joint import joint_observations
from calibthesis.forecasts._joint_sample import all_draws
from calibthesis.forecasts._rows import chunks
from calibthesis.metrics._calibration import calibration_error

Projection: TypeAlias = str | int | Callable[[Array], ArrayLike]


def project(
    y: ArrayLike,
    forecast: JointForecast,
    projection: Projection = "hdr",
    *,
    n_draws: int = 200,
    random_state: Seed = 0,
) -> tuple[Array, Forecast]:
    r"""Returns univariate observations and their forecast, projected from joint ones.

    .. math:: z = g(x, y), \qquad \hat Z = g(x, \hat Y)

    A true forecast is calibrated under every :math:`g`, so ``calibration_test(*project(y, f, g))``
    and ``worst_group(*project(y, f, g), X)`` test it.

    Arguments:
        y: Observations, shape :math:`(n, D)`.
        forecast: One distribution per row.
        projection: ``"hdr"`` for the HPD value on the normal scale, which for a
            :class:`~calibthesis.JointSampleForecast` is the rank of a Mahalanobis distance;
            ``"copula"`` for the joint CDF; a target's number for its marginal; or a function from
            points of shape :math:`(n, m, D)` to values of shape :math:`(n, m)`.
        n_draws: The draws per row. The copula's cost grows with their square.
        random_state: Seeds the draws.

    Returns:
        :math:`z`, shape :math:`(n,)`, and the forecast of it.

    Example:
        >>> from calibthesis import JointSampleForecast
        >>> f = JointSampleForecast([[[0, 1], [2, 3]]])
        >>> total, forecast_of_total = project([[1, 1]], f, lambda y: y.sum(axis=-1))
        >>> total, forecast_of_total.samples
        (array([2.]), array([[1., 5.]]))
    """
    y, n_draws = joint_observations(y, forecast), as_count(n_draws, "n_draws")
    if not callable(projection) and not isinstance(projection, str):
        marginal = forecast.marginal(projection, n_draws=n_draws, random_state=random_state)
        return y[:, projection], marginal
    if isinstance(projection, str):
        check_choice(projection, "projection", ("hdr", "copula"))
    if projection == "hdr":
        mass = forecast.hpd(y, n_draws=n_draws, random_state=random_state).clip(1e-16, 1 - 1e-16)
        return ndtri(mass), GaussianForecast(np.zeros(len(y)), np.ones(len(y)))
    draws = all_draws(forecast, n_draws, generator(random_state, "projection"))
    points = np.concatenate([y[:, None], draws], axis=1)
    values = as_floats(
        (projection if callable(projection) else _multivariate_ranks)(points), "the projection"
    )
    if values.shape != points.shape[:2]:
        raise ValueError(f"projection must return shape {points.shape[:2]}, not {values.shape}")
    return values[:, 0], SampleForecast(values[:, 1:])


def hdr_calibration_error(
    y: ArrayLike,
    forecast: JointForecast,
    *,
    levels: ArrayLike | None = None,
    n_draws: int = 1000,
    random_state: Seed = 0,
) -> float:
    r"""Returns how far the highest density regions are from holding their stated share of ``y``.

    .. math:: \operatorname{mean}_p \big| \hat P(\mathrm{HPD}(y) \le p) - p \big|

    ``y`` has shape :math:`(n, D)`. :func:`calibration_test`, :func:`reliability` and
    :func:`worst_group` take a joint forecast too, and assess the same regions.

    Example:
        >>> from calibthesis import JointGaussianForecast
        >>> f = JointGaussianForecast([[0, 0]], [[1, 1]])
        >>> hdr_calibration_error([[9, 9]], f, levels=[0.25, 0.75])
        0.5
    """
    projected = project(y, forecast, "hdr", n_draws=n_draws, random_state=random_state)
    return calibration_error(*projected, levels=levels, random_state=random_state)


def copula_calibration_error(
    y: ArrayLike,
    forecast: JointForecast,
    *,
    levels: ArrayLike | None = None,
    n_draws: int = 200,
    random_state: Seed = 0,
) -> float:
    r"""Returns :func:`calibration_error` under the projection :math:`g(x, y) = \hat F_x(y)`.

    With many targets few points lie wholly below another, and this has little power.

    Example:
        >>> from calibthesis import JointGaussianForecast
        >>> f = JointGaussianForecast([[0, 0]], [[1, 1]])
        >>> copula_calibration_error([[9, 9]], f, levels=[0.25, 0.75])
        0.5
    """
    projected = project(y, forecast, "copula", n_draws=n_draws, random_state=random_state)
    return calibration_error(*projected, levels=levels, random_state=random_state)


def marginal_calibration_error(
    y: ArrayLike,
    forecast: JointForecast,
    *,
    levels: ArrayLike | None = None,
    n_draws: int = 200,
    random_state: Seed = 0,
) -> float:
    """Returns the mean of each target's own :func:`calibration_error`, blind to their dependence.

    Example:
        >>> from calibthesis import JointGaussianForecast
        >>> f = JointGaussianForecast([[0, 0], [0, 0]], [[1, 1], [1, 1]])
        >>> marginal_calibration_error([[-1, 9], [1, 9]], f, levels=[0.5])
        0.25
    """
    y = joint_observations(y, forecast)
    if not isinstance(forecast, JointGaussianForecast):  # draw once for all the targets
        rng = generator(random_state, "marginal")
        forecast = JointSampleForecast(all_draws(forecast, as_count(n_draws, "n_draws"), rng))
    errors = [
        calibration_error(column, forecast.marginal(d), levels=levels, random_state=random_state)
        for d, column in enumerate(y.T)
    ]
    return float(np.mean(errors))


def _multivariate_ranks(points: Array) -> Array:
    """Returns each point's multivariate pre-rank: how many lie at or below it in every target.

    The observation counts among the points, which keeps it exchangeable with the draws.
    """
    counts = np.empty(points.shape[:2])
    for row, row_points in enumerate(points):
        for piece in chunks(len(row_points), len(row_points)):
            below = np.ones((len(row_points[piece]), len(row_points)), dtype=bool)
            for column in row_points.T:
                below &= column <= column[piece, None]
            counts[row, piece] = below.sum(axis=1)
    return counts
