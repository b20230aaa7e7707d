"""Recalibration by relabelling quantile levels."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from calibthesis._checks import LEVEL_TOLERANCE, Array
from calibthesis._random import Seed, generator
from calibthesis.forecasts import Forecast, QuantileForecast
from calibthesis.recalibrate._base import Bounds, Recalibrator

_MIN_CLIP = 4.0  # in standard deviations


class IsotonicRecalibrator(Recalibrator):
    r"""Quantile recalibration: composes the forecast with the empirical CDF of its PIT values.

    .. math:: Q'_p = Q_{R^{-1}(p)}, \qquad R(p) = \hat P(u \le p)

    Kuleshov et al. (2018) fit :math:`R` to the sorted PIT values :math:`u` by isotonic regression.
    Those points are already monotone, so the fit passes through them. We place the k-th at
    :math:`k / (n + 1)`, which is unbiased, and interpolate on the normal scale, where the tails of
    a badly overconfident forecast do not round to 0 and 1.

    Where observations equal a :class:`~calibthesis.QuantileForecast`'s quantiles, a level moves
    only as far as it must for :math:`P(y < q) \le p \le P(y \le q)` to hold.

    New quantiles stay within the old forecast's support. To go beyond the outermost draw or to
    widen a point mass, use :class:`ConformalRecalibrator`.

    Arguments:
        levels: The levels returned; by default a :class:`~calibthesis.QuantileForecast`'s own,
            and otherwise 0.01, …, 0.99.
        random_state: Seeds the breaking of ties.
        bounds: The least and the greatest value that the target can take, such as ``(0, None)``.
            The result's mass beyond a bound is moved onto it, for its mean and every score too.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> recalibrator = IsotonicRecalibrator(levels=[0.25, 0.75])
        >>> recalibrator = recalibrator.fit([-3, 0, 3], GaussianForecast([0, 0, 0], [1, 1, 1]))
        >>> recalibrator.transform(GaussianForecast([10], [2])).quantiles
        array([[ 4., 16.]])
    """

    def __init__(
        self,
        *,
        levels: ArrayLike | None = None,
        random_state: Seed = 0,
        bounds: Bounds | None = None,
    ) -> None:
        self.levels = levels
        self.random_state = random_state
        self.bounds = bounds

    def _learn(self, y: Array, forecast: Forecast) -> Array:
        def score_quantiles(noise: Array) -> Array:
            z = forecast._to_normal(y, noise)
            limit = np.abs(z[np.isfinite(z)]).max(
                initial=_MIN_CLIP
            )  # for observations off the support
            return np.quantile(z.clip(-limit, limit), self.levels_, method="weibull")

        if isinstance(forecast, QuantileForecast):
            return ndtri(self.levels_).clip(
                score_quantiles(np.zeros(len(y))), score_quantiles(np.ones(len(y)))
            )
        return score_quantiles(generator(self.random_state, "isotonic").random(len(y)))

    def _apply(self, correction: Array, forecast: Forecast) -> Array:
        new = forecast._from_normal(correction[None])
        if isinstance(
            forecast, QuantileForecast
        ):  # rounding would separate a quantile from its ties
            same = np.abs(ndtr(correction)[:, None] - forecast.levels) <= LEVEL_TOLERANCE
            new[:, same.any(axis=1)] = forecast.quantiles[:, same.argmax(axis=1)[same.any(axis=1)]]
        return new
