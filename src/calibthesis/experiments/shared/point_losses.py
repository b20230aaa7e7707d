"""A network that predicts a point under a fixed loss: LbC's baseline, and MAQR's two models."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from calibthesis._checks import Array
from calibthesis._training.network import Network
from calibthesis._training.neural import NeuralRegressor
from calibthesis._training.trainer import Member
from calibthesis.forecasts import QuantileForecast
from calibthesis.lbc._regressor import COVERAGES, interval_levels
from calibthesis.recalibrate._ranks import covering_rank


def _huber(r: Tensor, threshold: Tensor | float) -> Tensor:
    inner = r.abs().clamp(max=threshold)
    return inner * (r.abs() - inner / 2) / threshold


# Each takes a residual and the loss's one setting, both in standard deviations of the target.
LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "ℓ2": lambda r, _: r**2,
    "Huber": _huber,
    "ℓ1": lambda r, _: r.abs(),
    "ε-insensitive": lambda r, epsilon: (r.abs() - epsilon).relu(),
    "quantile Huber": lambda r, level: torch.where(r > 0, level, 1 - level) * _huber(r, 0.1),
}


class _PointNetwork(Network):
    setting: Tensor

    def __init__(self, body: nn.Module, loss: str, setting: float) -> None:
        super().__init__()
        self.body, self.loss = body, loss
        self.register_buffer("setting", torch.tensor([[setting]], dtype=torch.float32))

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x)[..., 0]

    def criterion(self, outputs: Tensor, y: Tensor) -> Tensor:
        return LOSSES[self.loss](y - outputs, self.setting).mean(-1)


@dataclass(kw_only=True, eq=False, repr=False)
class PointRegressor(NeuralRegressor):
    """A point predictor, with conformal intervals of constant width from its validation rows."""

    loss: str = "ℓ2"
    setting: float = 0.1

    _may_differ = (*NeuralRegressor._may_differ, "setting")

    def predict_forecast(self, X: Any) -> QuantileForecast:
        offsets = np.r_[-self._half_widths[::-1], 0, self._half_widths]
        quantiles = self._outputs(X)[:, None] + offsets
        return QuantileForecast(self._y_scale.restore(quantiles), interval_levels(COVERAGES))

    def _build(self, x: Array, rng: np.random.Generator) -> Network:
        return _PointNetwork(self._make_mlp(x, 1, rng), self.loss, self.setting)

    def _store_fit(self, member: Member) -> None:
        super()._store_fit(member)
        predicted = self._fitted.predict(torch.as_tensor(member.x_validation)[None])[0].numpy()
        errors = np.sort(np.abs(member.y_validation - predicted))
        self._half_widths = errors[
            [min(covering_rank(a, len(errors)), len(errors)) - 1 for a in COVERAGES]
        ]
