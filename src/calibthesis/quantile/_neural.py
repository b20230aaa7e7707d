"""Quantile regression by a neural network."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from calibthesis._checks import PERCENTILES, Array, as_count, as_grid, as_number, check_choice
from calibthesis._training.folds import Split
from calibthesis._training.network import Network
from calibthesis._training.neural import NeuralRegressor
from calibthesis._training.trainer import Member
from calibthesis.forecasts import QuantileForecast
from calibthesis.quantile._networks import (
    LevelInputNetwork,
    MonotoneNetwork,
    Objective,
    QuantileNetwork,
)

_ARCHITECTURES: dict[str, type[QuantileNetwork]] = {
    "monotone": MonotoneNetwork,
    "paper": LevelInputNetwork,
}


@dataclass(kw_only=True, eq=False, repr=False)
class NeuralQuantileRegressor(NeuralRegressor):
    r"""Learns all quantiles at once, by minimising a loss at random levels.

    .. math:: \min_\theta \; \mathbb{E}_{p \sim U(0, 1)} \, \mathcal{L}(y, Q_\theta(x, p), p)

    It scales its own inputs and target, and takes text columns in a DataFrame.
    :meth:`as_published` gives the settings of Chung et al. (2021), and :func:`fit_stacked` trains
    many of these at once. On small tables a network's intervals tend to be too narrow, so check
    them on held-out rows, and recalibrate if need be.

    Arguments:
        loss: ``"pinball"`` (SQR), ``"calibration"`` or ``"interval"``; see :func:`pinball_loss`,
            :func:`calibration_loss` and :func:`interval_loss`.
        architecture: ``"monotone"`` gives all levels in one pass, and they cannot cross.
            ``"paper"`` feeds the level in beside :math:`x`.
        sharpness_weight: :math:`\lambda` of the calibration loss.
        scaled: Whether the calibration loss is scaled by the coverage gap.
        group_period: Every so many epochs, batches are runs of rows sorted by one feature, a
            different one each time (group batching). None always shuffles.
        n_levels: The random levels per step. The last two losses draw pairs p and 1 − p.
        hidden_layers: The widths of the hidden layers.
        activation: ``"relu"`` or ``"silu"``.
        n_frequencies: The number of learned Fourier features to add for each non-binary feature.
        gating: Gives each feature a scale that learns this many times as fast as a weight, so that
            irrelevant features fade early; 0 for none. Either option also softly clips outliers.
        learning_rate: Adam's step size.
        weight_decay: Its decoupled weight decay.
        batch_size: By default a sixteenth of the training rows, from 64 to 512.
        max_epochs: The most passes over the training rows.
        patience: Training stops this many epochs after the best one, whose weights are kept.
        stopping: The validation loss for early stopping: the ``"interval"`` score, which is quick
            to notice overconfidence, the ``"check"`` score, or the training ``"loss"``.
        averaging: The span in epochs of an exponential moving average of the weights; 0 for none.
        validation_fraction: The share of rows held out for early stopping.
        device: Where to train; ``"auto"`` takes a GPU if there is one. Prediction uses the CPU.
        verbose: Whether to show a progress bar.
        random_state: Seeds the split, the weights, the batches and the levels.

    Attributes:
        validation_curve_: The validation loss after each epoch, for standardised targets.
        best_epoch_: The epoch, from 1, whose weights were kept.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> X = rng.uniform(size=(500, 1))
        >>> model = NeuralQuantileRegressor(max_epochs=50).fit(X, rng.normal(scale=X[:, 0]))
        >>> lower, upper = model.predict_forecast([[0.1], [0.9]]).interval(0.9)
        >>> bool(upper[0] - lower[0] < upper[1] - lower[1])
        True
    """

    _may_differ = (*NeuralRegressor._may_differ, "sharpness_weight", "group_period")

    loss: str = field(default="pinball", kw_only=False)
    architecture: str = "monotone"
    sharpness_weight: float = 0.05
    scaled: bool = True
    group_period: int | None = None
    n_levels: int = 30
    stopping: str = "interval"

    @classmethod
    def as_published(cls, loss: str = "pinball", **changes: Any) -> Self:
        """Returns a regressor with the defaults of the authors' code, and any ``changes``.

        Example:
            >>> NeuralQuantileRegressor.as_published("calibration").patience
            200
        """
        recipe: dict[str, Any] = {
            "architecture": "paper",
            "sharpness_weight": 0.0,
            "n_levels": 60 if loss == "interval" else 30,
            "learning_rate": 1e-3,
            "batch_size": 64,
            "patience": 200,
            "stopping": "loss",
            "averaging": 0,
        }
        return cls(loss, **recipe | changes)

    def predict_forecast(self, X: Any, *, levels: ArrayLike | None = None) -> QuantileForecast:
        """Returns quantiles for each row of ``X`` at ``levels``, by default 0.01, …, 0.99."""
        grid = PERCENTILES if levels is None else as_grid(levels)
        quantiles = self._outputs(X, grid)
        return QuantileForecast(self._y_scale.restore(quantiles), grid)

    def _build(self, x: Array, rng: np.random.Generator) -> Network:
        check_choice(self.loss, "loss", ("pinball", "calibration", "interval"))
        check_choice(self.architecture, "architecture", _ARCHITECTURES)
        check_choice(self.stopping, "stopping", ("interval", "check", "loss"))
        levels = as_count(self.n_levels, "n_levels", 2)
        network_class = _ARCHITECTURES[self.architecture]
        return network_class(
            self._make_mlp(x, network_class.outputs, rng, network_class.extra_inputs),
            Objective(self.loss, self.scaled, self.stopping, levels),
            as_number(self.sharpness_weight, "sharpness_weight", high=1),
        )

    def _make_member(self, x: Array, y: Array, split: Split | None) -> Member:
        member = super()._make_member(x, y, split)
        if self.group_period is not None:
            member.group_period = as_count(self.group_period, "group_period")
        return member
