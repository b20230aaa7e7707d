"""The Learn-by-Calibrating regressor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from calibthesis._checks import Array, as_grid, as_number, check_choice
from calibthesis._training.network import Network
from calibthesis._training.neural import NeuralRegressor
from calibthesis._training.trainer import Member
from calibthesis.forecasts import QuantileForecast
from calibthesis.lbc._losses import WEIGHTINGS
from calibthesis.lbc._network import AlternatingNetwork, Recipe

COVERAGES = (0.1, 0.3, 0.5, 0.7, 0.9, 0.99)


@dataclass(kw_only=True, eq=False, repr=False)
class LbCRegressor(NeuralRegressor):
    r"""Trains a mean network and an interval network in alternation (Thiagarajan et al.).

    .. math:: P(\hat y - \delta^l_\alpha \le Y \le \hat y + \delta^u_\alpha) = \alpha

    On each batch the widths take a step with the mean frozen. Then the mean takes a step on
    :func:`hinge_loss` with the widths frozen, so the data set their own loss function. The forecast
    has the levels 0.5 and :math:`(1 \pm \alpha) / 2`, but promises only its intervals' coverage:
    under skewed noise symmetric ends are not quantiles, and :math:`\hat y` is neither the mean nor
    the median.

    Arguments:
        coverages: The levels :math:`\alpha`.
        calibration: The widths' loss. ``"smooth"`` is the slides' :func:`width_loss` with a sigmoid
            for its indicator. ``"hard"`` is that loss as written, under which widths collapse.
            ``"pinball"`` makes each width a quantile of its own row's residual.
        symmetric: One width for both sides, as in the slides' losses, or separate ones.
        one_level: Trains one random :math:`\alpha` per epoch, as the slides do, or all at once.
        weighting: The hinge's weights; see :func:`hinge_loss`.
        margin: The hinge's :math:`\tau`. This and the next two are in units of the batch's mean
            absolute residual, so that nothing depends on the units of ``y``.
        sharpness_weight: :math:`\lambda` of :func:`width_loss`.
        temperature: The width of the sigmoid.
        rescale: Multiplies each level's widths by the factor that gives its coverage on the
            validation rows, as split conformal prediction does. Level :math:`\alpha` needs
            :math:`\alpha / (1 - \alpha)` of them; with fewer it covers them all, and undercovers
            new rows.

    The remaining arguments are those of :class:`~calibthesis.quantile.NeuralQuantileRegressor`.

    Attributes:
        width_factors_: The factor of each coverage, in increasing order of coverage.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> X = rng.uniform(size=(500, 1))
        >>> model = LbCRegressor(max_epochs=50).fit(X, rng.normal(scale=X[:, 0]))
        >>> lower, upper = model.predict_forecast([[0.1], [0.9]]).interval(0.9)
        >>> bool(upper[0] - lower[0] < upper[1] - lower[1])
        True
    """

    _may_differ = (*NeuralRegressor._may_differ, "margin", "sharpness_weight")

    coverages: Sequence[float] = COVERAGES
    calibration: str = "pinball"
    symmetric: bool = True
    one_level: bool = False
    weighting: str = "uniform"
    margin: float = 0.05
    sharpness_weight: float = 0.01
    temperature: float = 0.1
    rescale: bool = True

    @classmethod
    def as_published(cls, **changes: Any) -> Self:
        """Returns the slides' method, with a sigmoid for the indicator, and any ``changes``.

        Example:
            >>> LbCRegressor.as_published().one_level
            True
        """
        recipe: dict[str, Any] = {
            "calibration": "smooth",
            "one_level": True,
            "weighting": "width",
            "rescale": False,
        }
        return cls(**recipe | changes)

    def predict(self, X: Any) -> Array:
        """Returns the mean network's output for each row of ``X``, shape :math:`(n,)`."""
        mean = self._outputs(X)[:, 0]
        return self._y_scale.restore(mean)

    def predict_forecast(self, X: Any) -> QuantileForecast:
        """Returns the prediction and its nested intervals for each row of ``X``."""
        outputs = self._outputs(X)
        widths = outputs[:, 1:].reshape(len(outputs), 2, -1) * self.width_factors_
        lower, upper = np.maximum.accumulate(widths, axis=-1).swapaxes(0, 1)
        quantiles = outputs[:, :1] + np.hstack([-lower[:, ::-1], np.zeros((len(lower), 1)), upper])
        return QuantileForecast(
            self._y_scale.restore(quantiles), interval_levels(self._fitted.recipe.coverages)
        )

    def _build(self, x: Array, rng: np.random.Generator) -> Network:
        check_choice(self.calibration, "calibration", ("pinball", "smooth", "hard"))
        check_choice(self.weighting, "weighting", WEIGHTINGS)
        recipe = Recipe(
            coverages=tuple(as_grid(self.coverages, "coverages").tolist()),
            calibration=self.calibration,
            symmetric=self.symmetric,
            one_level=self.one_level,
            weighting=self.weighting,
            temperature=as_number(self.temperature, "temperature", low=1e-6),
            rescale=self.rescale,
        )
        return AlternatingNetwork(
            lambda outputs: self._make_mlp(x, outputs, rng),
            recipe,
            as_number(self.margin, "margin"),
            as_number(self.sharpness_weight, "sharpness_weight"),
        )

    def _store_fit(self, member: Member) -> None:
        super()._store_fit(member)
        x, y = (torch.as_tensor(rows)[None] for rows in (member.x_validation, member.y_validation))
        self.width_factors_ = self._fitted.conformal_factors(self._fitted.predict(x), y)[0].numpy()


def interval_levels(coverages: Sequence[float]) -> Array:
    """Returns the levels of the median and of the central intervals' ends, in increasing order."""
    return np.sort([0.5, *((1 + side * alpha) / 2 for alpha in coverages for side in (-1, 1))])
