"""Conformal bands that hold whole paths."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from calibthesis._checks import Array, as_count
from calibthesis._random import Seed, generator
from calibthesis.forecasts import JointForecast, JointGaussianForecast
from calibthesis.forecasts._joint import check_joint, joint_observations
from calibthesis.forecasts._joint_sample import all_draws
from calibthesis.forecasts._mahalanobis import draw_mean
from calibthesis.hdr._conformal import conformal_quantile
from calibthesis.hdr._draws import leave_one_out_errors, replace_negligible


class ConformalBands(BaseEstimator):
    r"""Gives a lower and an upper path between which all :math:`D` targets lie at once.

    .. math:: \big[\mu_d - r_{(k)} \, \sigma^-_d, \; \mu_d + r_{(k)} \, \sigma^+_d\big], \qquad
        k = \lceil (n + 1) p \rceil

    :math:`\mu_d` is the forecast's mean, and :math:`\sigma^\pm_d` are its semideviations above and
    below that, times :math:`\sqrt{2}`, so a skewed forecast gets a skewed band. Each held-out row's
    :math:`r` is the least at which the band holds the whole row. On exchangeable rows a new one is
    then held with probability at least :math:`p`. Unlike Bonferroni's band, this one narrows when
    the targets move together.

    A deviation under a hundredth of the target's mean absolute error is replaced by that error, as
    when all draws of a count are zero. Each row takes it from the other held-out rows alone, which
    keeps the guarantee.

    Arguments:
        n_draws: The draws per row, for a forecast that is neither Gaussian nor made of draws.
        random_state: Seeds them.

    Example:
        >>> f = JointGaussianForecast(np.zeros((9, 2)), np.tile([1, 10], (9, 1)))
        >>> ConformalBands().fit([[r, 0] for r in range(1, 10)], f).predict(f[0], 0.8)
        (array([[ -8., -80.]]), array([[ 8., 80.]]))
    """

    def __init__(self, *, n_draws: int = 200, random_state: Seed = 0) -> None:
        self.n_draws = n_draws
        self.random_state = random_state

    def fit(self, y: ArrayLike, forecast: JointForecast) -> Self:
        """Learns from held-out observations, shape :math:`(n, D)`."""
        y = joint_observations(y, forecast)
        mean, deviations = self._mean_and_semideviations(forecast, "calibration rows")
        errors, self._errors = leave_one_out_errors(y, mean)
        below, above = replace_negligible(deviations, errors)
        self.scores_ = np.sort(np.maximum((mean - y) / below, (y - mean) / above).max(axis=1))
        return self

    def predict(self, forecast: JointForecast, coverage: float = 0.9) -> tuple[Array, Array]:
        """Returns the lower and the upper paths, each of shape :math:`(n, D)`."""
        check_is_fitted(self)
        # A tied observation on the very edge must not fall outside by rounding.
        radius = conformal_quantile(self.scores_, coverage) * (1 + 1e-12)
        mean, deviations = self._mean_and_semideviations(
            check_joint(forecast, len(self._errors)), "new rows"
        )
        below, above = radius * replace_negligible(deviations, self._errors)
        return mean - below, mean + above

    def contains(self, y: ArrayLike, forecast: JointForecast, coverage: float = 0.9) -> Array:
        """Returns whether each row of ``y`` is wholly in its band, shape :math:`(n,)`."""
        y, (lower, upper) = joint_observations(y, forecast), self.predict(forecast, coverage)
        return np.asarray(((lower <= y) & (y <= upper)).all(axis=1))

    def size(self, forecast: JointForecast, coverage: float = 0.9) -> Array:
        """Returns the geometric mean of each band's widths, shape :math:`(n,)`.

        That is the side of a cube of the same volume, as in :meth:`ConformalRegions.size`.
        """
        lower, upper = self.predict(forecast, coverage)
        with np.errstate(divide="ignore"):
            return np.exp(np.log(upper - lower).mean(axis=1))

    def _mean_and_semideviations(
        self, forecast: JointForecast, purpose: str
    ) -> tuple[Array, Array]:
        """Returns the mean (n, D), and the lower and upper semideviations (2, n, D)."""
        if isinstance(forecast, JointGaussianForecast):
            return forecast.mean, np.stack([forecast.std] * 2)
        count, rng = as_count(self.n_draws, "n_draws"), generator(self.random_state, purpose)
        draws = all_draws(forecast, count, rng)
        mean = draw_mean(draws)
        semivariances = [
            (side(draws - mean, 0) ** 2).mean(axis=1) for side in (np.minimum, np.maximum)
        ]
        return mean[:, 0], np.sqrt(2 * np.stack(semivariances))
