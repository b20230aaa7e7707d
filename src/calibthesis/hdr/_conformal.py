"""Conformal regions from HPD values."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from calibthesis._checks import Array, as_count, as_probability
from calibthesis._random import Seed, generator
from calibthesis.forecasts import JointForecast, JointGaussianForecast, JointSampleForecast
from calibthesis.forecasts._joint import check_joint, joint_observations
from calibthesis.forecasts._joint_gaussian import log_ball_volume
from calibthesis.forecasts._mahalanobis import draw_mean
from calibthesis.hdr._draws import leave_one_out_errors, radii
from calibthesis.recalibrate._ranks import covering_rank, rows_needed


class ConformalRegions(BaseEstimator):
    r"""Gives regions with guaranteed coverage, but no distribution (HPD-split, Izbicki et al.).

    .. math:: \{ y : \mathrm{HPD}(y) \le u_{(k)} \}, \qquad k = \lceil (n + 1) p \rceil

    A Gaussian's regions are ranked by radius, which orders them alike and never rounds to 1. For
    other densities, observations beyond all draws are ranked at random; coverage still holds, but
    a region that reaches so far is not bounded.

    The regions of a :class:`~calibthesis.JointSampleForecast` are the ellipsoids of its draws' mean
    and covariance, ranked by radius, so they can reach beyond the draws. Negligible deviations are
    replaced as in :class:`ConformalBands`.

    Arguments:
        n_draws: The draws behind an HPD value that has no closed form.
        random_state: Seeds them.

    Example:
        >>> f = JointGaussianForecast(np.zeros((9, 2)), np.ones((9, 2)))
        >>> regions = ConformalRegions().fit([[r, 0] for r in range(1, 10)], f)
        >>> regions.contains([[0, 7.9], [0, 8.1]], f[:2], 0.8)
        array([ True, False])
    """

    def __init__(self, *, n_draws: int = 1000, random_state: Seed = 0) -> None:
        self.n_draws = n_draws
        self.random_state = random_state

    def fit(self, y: ArrayLike, forecast: JointForecast) -> Self:
        """Learns from held-out observations, shape :math:`(n, D)`."""
        y, errors = joint_observations(y, forecast), None
        if isinstance(forecast, JointSampleForecast):
            errors, self._errors = leave_one_out_errors(y, draw_mean(forecast.samples)[:, 0])
        self.scores_ = np.sort(self._scores(y, forecast, "calibration rows", errors))
        self._kind, self._dim = type(forecast), forecast.dim
        return self

    def contains(self, y: ArrayLike, forecast: JointForecast, coverage: float = 0.9) -> Array:
        """Returns whether each row of ``y`` is in its region, shape :math:`(n,)`."""
        threshold = self._threshold(forecast, coverage)
        return self._scores(y, forecast, "new rows") <= threshold

    def size(self, forecast: JointForecast, coverage: float = 0.9) -> Array:
        """Returns the side of a cube of each region's volume, shape :math:`(n,)`.

        It is exact for ellipsoids, and otherwise estimated from draws: infinite, if the region
        reaches beyond them all.
        """
        threshold = self._threshold(forecast, coverage)
        if isinstance(forecast, JointGaussianForecast):
            log_volumes = forecast._log_volume_at(threshold)
        elif isinstance(forecast, JointSampleForecast):
            draws = forecast.samples
            log_volumes = (
                log_ball_volume(threshold, self._dim) + radii(draws[:, 0], draws, self._errors)[1]
            )
        else:
            log_volumes = forecast._log_volume(
                threshold, self.n_draws, generator(self.random_state, "size")
            )
        return np.exp(log_volumes / self._dim)

    def _threshold(self, forecast: JointForecast, coverage: float) -> float:
        check_is_fitted(self)
        if type(check_joint(forecast, self._dim)) is not self._kind:
            raise ValueError(f"forecast must be a {self._kind.__name__}, as it was in fit")
        return conformal_quantile(self.scores_, coverage)

    def _scores(
        self, y: ArrayLike, forecast: JointForecast, purpose: str, errors: Array | None = None
    ) -> Array:
        y = joint_observations(y, forecast)
        if isinstance(forecast, JointGaussianForecast):
            return forecast._radius(y[:, None])[:, 0]
        if isinstance(forecast, JointSampleForecast):  # rounded, so that tied rows stay tied
            errors = self._errors if errors is None else errors
            return radii(y, forecast.samples, errors)[0].round(9)
        return forecast._hpd(
            y, as_count(self.n_draws, "n_draws"), generator(self.random_state, purpose)
        )


def conformal_quantile(scores: Array, coverage: float) -> float:
    """Returns the ⌈(n + 1) p⌉-th of the sorted scores, which a new one stays within."""
    rank = covering_rank(as_probability(coverage, "coverage"), len(scores))
    if rank > len(scores):
        raise ValueError(
            f"coverage {coverage} needs at least {rows_needed(coverage)} calibration rows, "
            f"but there were {len(scores)}"
        )
    return scores[rank - 1]
