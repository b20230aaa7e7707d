"""Decisions that depend on whether the target exceeds a threshold."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from calibthesis._checks import Array, as_number
from calibthesis.forecasts._base import Forecast, check_forecast, observations


@dataclass(frozen=True)
class LossGap:
    """The result of :meth:`ThresholdDecision.loss_gap`.

    Attributes:
        predicted: The mean loss that the forecast expects of its own decisions.
        realised: The mean loss that they incurred.
        gap: Realised minus predicted.
        standard_error: Of the gap, for independent rows.
    """

    predicted: float
    realised: float
    gap: float
    standard_error: float


@dataclass(frozen=True)
class ThresholdDecision:
    r"""Whether to guard against :math:`Y > y_0`, such as by taking an umbrella.

    .. math:: \text{act if } \; c_\text{miss} \, P(Y > y_0) > c_\text{false alarm} \, P(Y \le y_0)

    Arguments:
        threshold: :math:`y_0`.
        miss: The loss of not acting when :math:`Y > y_0`.
        false_alarm: The loss of acting when :math:`Y \le y_0`. Right decisions cost nothing.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> umbrella, rain = ThresholdDecision(1, miss=9), GaussianForecast([-1, 0], [1, 1])
        >>> umbrella.decide(rain), umbrella.loss_gap([2, 2], rain).realised
        (array([False,  True]), 4.5)
    """

    threshold: float
    miss: float = 1.0
    false_alarm: float = 1.0

    def __post_init__(self) -> None:
        as_number(self.threshold, "threshold", low=-np.inf)
        as_number(self.miss, "miss")
        as_number(self.false_alarm, "false_alarm")

    def decide(self, forecast: Forecast) -> Array:
        """Returns whether to act on each row, shape :math:`(n,)`."""
        waiting, acting = self._losses(check_forecast(forecast).cdf(self.threshold))
        return acting < waiting

    def loss_gap(self, y: ArrayLike, forecast: Forecast) -> LossGap:
        """Returns the predicted loss and the realised loss on ``y``, shape :math:`(n,)`."""
        below, acted = observations(y, forecast) <= self.threshold, self.decide(forecast)
        predicted, realised = (
            np.choose(acted, self._losses(probability))
            for probability in (forecast.cdf(self.threshold), below)
        )
        gaps = realised - predicted
        error = gaps.std(ddof=1) / np.sqrt(len(gaps)) if len(gaps) > 1 else np.nan
        return LossGap(*map(float, (predicted.mean(), realised.mean(), gaps.mean(), error)))

    def _losses(self, below: Array) -> tuple[Array, Array]:
        """Returns the expected losses of waiting and of acting."""
        return self.miss * (1.0 - below), self.false_alarm * (1.0 * below)
