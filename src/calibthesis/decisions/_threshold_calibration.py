"""Calibration on either side of every threshold decision (Sahoo et al., 2021)."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from calibthesis._checks import PERCENTILES, Array, as_count, as_floats, as_levels
from calibthesis._random import Seed
from calibthesis.forecasts import QuantileForecast
from calibthesis.forecasts._base import Forecast, check_forecast, observations
from calibthesis.metrics._null_distribution import nearest_shares
from calibthesis.metrics._outcomes import quantile_ranks
from calibthesis.recalibrate import IsotonicRecalibrator

_DECILES = np.arange(1, 10) / 10
_CUTOFFS = np.arange(1, 20) / 20
_MIN_ROWS = 30
_NULL_ERROR = 0.313  # a calibrated forecast's error on n rows is about this over √n


class _Split(NamedTuple):
    error: float
    threshold: float
    cutoff: float
    sizes: Array


def threshold_calibration_error(
    y: ArrayLike,
    forecast: Forecast,
    *,
    thresholds: ArrayLike | None = None,
    cutoffs: ArrayLike | None = None,
    random_state: Seed = 0,
) -> float:
    r"""Returns the calibration error among the rows that a threshold decision treats alike.

    .. math:: P\big(u \le p \;\big|\; \hat F(y_0) \le \alpha\big) = p

    Each pair :math:`(y_0, \alpha)` cuts the rows in two. The two sides'
    :func:`~calibthesis.metrics.calibration_error` is weighted by their sizes, and averaged over
    pairs. A true forecast scores up to about :math:`0.44 / \sqrt{n}`.

    Arguments:
        y: Observations, shape :math:`(n,)`.
        forecast: One distribution per row.
        thresholds: The values :math:`y_0`; by default the deciles of ``y``.
        cutoffs: The probabilities :math:`\alpha`; by default 0.05, 0.1, …, 0.95.
        random_state: Seeds the breaking of ties.

    Example:
        >>> from calibthesis import QuantileForecast
        >>> f = QuantileForecast([[-2, -1], [1, 2]], [0.25, 0.75])
        >>> threshold_calibration_error([0, 0], f, thresholds=[0], cutoffs=[0.5])
        0.5
    """
    y = observations(y, forecast)
    return float(
        np.mean([cut.error for cut in _splits(y, forecast, thresholds, cutoffs, random_state)])
    )


class ThresholdRecalibrator(BaseEstimator):
    """Threshold calibration: recalibrates both sides of the worst decision, and repeats.

    It starts with plain isotonic recalibration, and stops when no decision's error exceeds twice
    what chance would give. The result has the levels 0.01, …, 0.99.

    Arguments:
        thresholds: As in :func:`threshold_calibration_error`. If you know yours, give it alone.
        cutoffs: As there.
        max_rounds: The most decisions to recalibrate.
        random_state: Seeds the breaking of ties.

    Attributes:
        cuts_: The threshold and the cutoff of each round.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> rng = np.random.default_rng(0)
        >>> f = GaussianForecast(rng.choice([-2, 2], 2000), np.ones(2000))
        >>> fitted = ThresholdRecalibrator().fit(rng.normal(f.mean / 2), f)
        >>> fitted.transform(GaussianForecast([-2, 2], [1, 1])).quantile(0.5).ravel().round()
        array([-1.,  1.])
    """

    def __init__(
        self,
        *,
        thresholds: ArrayLike | None = None,
        cutoffs: ArrayLike | None = None,
        max_rounds: int = 10,
        random_state: Seed = 0,
    ) -> None:
        self.thresholds = thresholds
        self.cutoffs = cutoffs
        self.max_rounds = max_rounds
        self.random_state = random_state

    def fit(self, y: ArrayLike, forecast: Forecast) -> Self:
        """Learns from held-out observations, shape :math:`(n,)`."""
        y = observations(y, forecast)
        repairs, cuts = [self._isotonic().fit(y, forecast)], []
        current = repairs[0].transform(forecast)
        for _ in range(as_count(self.max_rounds, "max_rounds", 0)):
            candidates = [
                cut
                for cut in _splits(y, current, self.thresholds, self.cutoffs, self.random_state)
                if cut.sizes.min() >= _MIN_ROWS
                and cut.error > 2 * _NULL_ERROR * np.sqrt(cut.sizes).sum() / len(y)
            ]
            if not candidates:
                break
            worst = max(candidates, key=lambda cut: cut.error)
            side = current.cdf(worst.threshold) <= worst.cutoff
            repairs.append(self._isotonic().fit(y, current, groups=side))
            cuts.append((worst.threshold, worst.cutoff))
            current = repairs[-1].transform(current, groups=side)
        self._repairs, self.cuts_ = repairs, cuts
        return self

    def transform(self, forecast: Forecast) -> QuantileForecast:
        """Returns the recalibrated forecast."""
        check_is_fitted(self)
        current = self._repairs[0].transform(check_forecast(forecast))
        for repair, (threshold, cutoff) in zip(self._repairs[1:], self.cuts_, strict=True):
            current = repair.transform(current, groups=current.cdf(threshold) <= cutoff)
        return current

    def _isotonic(self) -> IsotonicRecalibrator:
        return IsotonicRecalibrator(levels=PERCENTILES, random_state=self.random_state)


def _splits(
    y: Array,
    forecast: Forecast,
    thresholds: ArrayLike | None,
    cutoffs: ArrayLike | None,
    seed: Seed,
) -> Iterator[_Split]:
    ranks = quantile_ranks(y, forecast, None, seed)
    total, levels = ranks.counts(), ranks.levels
    values = np.quantile(y, _DECILES) if thresholds is None else as_floats(thresholds, "thresholds")
    for threshold in np.unique(values).tolist():
        probability = forecast.cdf(threshold)
        for cutoff in as_levels(_CUTOFFS if cutoffs is None else cutoffs, "cutoffs").tolist():
            counts = ranks[probability <= cutoff].counts()
            sides = np.stack([counts, total - counts])
            sizes = sides[:, 0].sum(axis=1)
            gaps = np.abs(nearest_shares(sides[sizes > 0], levels) - levels)
            error = gaps.mean(axis=1) @ sizes[sizes > 0] / len(y)
            yield _Split(float(error), threshold, cutoff, sizes)
