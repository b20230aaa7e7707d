"""Networks that map features and levels to quantiles, and the objective that trains them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor, nn
from torch.nn.functional import pad, softplus

from calibthesis._checks import PERCENTILES, Array
from calibthesis._training.network import Network
from calibthesis.quantile import _fused_mlp
from calibthesis.quantile._losses import (
    unchecked_calibration_loss,
    unchecked_interval_loss,
    unchecked_pinball_loss,
)

_KNOTS = ndtri([0, 0.01, 0.025, *np.arange(1, 20) / 20, 0.975, 0.99, 1])


@dataclass(frozen=True)
class Objective:
    """The loss hyperparameters of ``NeuralQuantileRegressor`` that a stack's members share."""

    loss: str
    scaled: bool
    stopping: str
    n_levels: int


class QuantileNetwork(Network):
    """Simultaneous quantile regression: trains at random levels, validates at the percentiles."""

    extra_inputs: int  # the MLP's input units beyond the features
    outputs: int  # its output units
    margins: tuple[float, float]  # the least level drawn: for other losses, and the interval score
    sharpness_weight: Tensor
    percentiles: Tensor

    def __init__(self, body: nn.Module, objective: Objective, sharpness_weight: float) -> None:
        super().__init__()
        self.body, self.objective = body, objective
        self.register_buffer("sharpness_weight", torch.tensor([sharpness_weight]))
        self.register_buffer("percentiles", torch.tensor(PERCENTILES[None], dtype=torch.float32))

    def quantiles(self, x: Tensor, levels: Tensor) -> Tensor:
        """Returns quantiles, shape (S, n, K), for features, (S, n, d), and levels, (S, K)."""
        raise NotImplementedError

    def forward(self, x: Tensor, levels: Tensor | None = None) -> Tensor:
        return self.quantiles(x, self.percentiles if levels is None else levels)

    def sample_levels(self, rng: np.random.Generator, steps: int) -> Array:
        loss, n_levels = self.objective.loss, self.objective.n_levels
        margin = self.margins[loss == "interval"]
        if loss == "pinball":
            return rng.uniform(margin, 1 - margin, (steps, n_levels))
        lower = rng.uniform(margin, 0.5, (steps, n_levels // 2))
        return np.hstack([lower, 1 - lower[:, ::-1]])

    def losses(self, x: Tensor, y: Tensor, levels: Tensor) -> Iterator[Tensor]:
        yield self._loss(y, self.quantiles(x, levels), levels)

    def criterion(self, outputs: Tensor, y: Tensor) -> Tensor:
        criteria = {
            "interval": unchecked_interval_loss,
            "check": unchecked_pinball_loss,
            "loss": self._loss,
        }
        return criteria[self.objective.stopping](y, outputs, self.percentiles)

    def _loss(self, y: Tensor, q: Tensor, levels: Tensor) -> Tensor:
        if self.objective.loss == "pinball":
            return unchecked_pinball_loss(y, q, levels)
        if self.objective.loss == "interval":
            return unchecked_interval_loss(y, q, levels)
        # On a GPU, computing a penalty of weight 0 costs less than waiting to read the weight.
        unpenalised = self.sharpness_weight.is_cpu and not self.sharpness_weight.any()
        weight = None if unpenalised else self.sharpness_weight
        return unchecked_calibration_loss(y, q, levels, weight, self.objective.scaled)


class LevelInputNetwork(QuantileNetwork):
    """The network of Chung et al. (2021): the level is an input, so each costs a forward pass."""

    rows_per_pass = 160
    extra_inputs = 1
    outputs = 1
    margins = 1e-7, 1e-7  # all of (0, 1), as far as single precision can tell 1 − p from 1

    def quantiles(self, x: Tensor, levels: Tensor) -> Tensor:
        if _fused_mlp.supports(self.body, x):
            return _fused_mlp.quantiles(self.body, x, levels)
        shape = (*x.shape[:2], levels.shape[1], -1)
        pairs = torch.cat([x[:, :, None].expand(shape), levels[:, None, :, None].expand(shape)], -1)
        return self.body(pairs.flatten(1, 2)).view(shape[:3])


class MonotoneNetwork(QuantileNetwork):
    """A quantile function that is a monotone linear spline in z = Φ⁻¹(p).

    The MLP outputs the median and the spline's positive slopes. All levels come from one pass and
    one small matrix product, and they cannot cross. Equal slopes give a Gaussian, which is about
    where training starts.
    """

    extra_inputs = 0
    outputs = len(_KNOTS)
    margins = 1e-4, 5e-3  # the interval score weighs level p by 1 / p, which makes steps noisy
    knots: Tensor

    def __init__(self, body: nn.Module, objective: Objective, sharpness_weight: float) -> None:
        super().__init__(body, objective, sharpness_weight)
        self.register_buffer("knots", torch.tensor(_KNOTS[None, :, None], dtype=torch.float32))

    def quantiles(self, x: Tensor, levels: Tensor) -> Tensor:
        z = math.sqrt(2) * torch.erfinv(2 * levels[:, None] - 1)
        starts, ends = self.knots[:, :-1], self.knots[:, 1:]
        basis = z.clamp(starts, ends) - starts.clamp(min=0) - ends.clamp(max=0)
        outputs = self.body(x)
        # The first output is the median. Giving it a zero basis function, not slicing it off,
        # keeps the softplus on contiguous memory, where it is nearly three times faster.
        return torch.baddbmm(outputs[..., :1], softplus(outputs), pad(basis, (0, 0, 1, 0)))
