"""The two networks of Learn-by-Calibrating, and their alternating optimisation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from calibthesis._checks import Array
from calibthesis._training.network import Network
from calibthesis.lbc._losses import hinge_loss, unchecked_width_loss
from calibthesis.recalibrate._ranks import covering_rank

_EPS = 1e-8


@dataclass(frozen=True)
class Recipe:
    """The hyperparameters of ``LbCRegressor`` that all members of a stack share."""

    coverages: tuple[float, ...]
    calibration: str
    symmetric: bool
    one_level: bool
    weighting: str
    temperature: float
    rescale: bool


class AlternatingNetwork(Network):
    """Outputs the mean, K lower widths and K upper widths."""

    coverages: Tensor
    margin: Tensor
    sharpness_weight: Tensor

    def __init__(
        self, make_mlp: Callable[[int], nn.Module], recipe: Recipe, margin: float, weight: float
    ) -> None:
        super().__init__()
        self.recipe, self.count = recipe, len(recipe.coverages)
        self.mean = make_mlp(1)
        n_increments = self.count if recipe.symmetric else 2 * self.count
        self.steps = make_mlp(n_increments)
        settings = {"coverages": recipe.coverages, "margin": margin, "sharpness_weight": weight}
        for name, value in settings.items():
            self.register_buffer(name, torch.tensor([value], dtype=torch.float32))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.mean(x), *self.widths(x)], dim=-1)

    def widths(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the lower and upper widths: cumulative sums of softplus, so intervals nest."""
        increments = softplus(self.steps(x) - 1) + _EPS
        if self.recipe.symmetric:
            half_width = increments.cumsum(-1)
            return half_width, half_width
        return increments[..., : self.count].cumsum(-1), increments[..., self.count :].cumsum(-1)

    def sample_levels(self, rng: np.random.Generator, steps: int) -> Array:
        """Returns the index of the coverage that ``one_level`` trains this epoch, at each step."""
        return np.full((steps, 1), rng.integers(self.count))

    def losses(self, x: Tensor, y: Tensor, levels: Tensor) -> Iterator[Tensor]:
        """Yields the widths' loss with the mean frozen, then the mean's with the new widths."""
        residuals = y - self.mean(x)[..., 0]
        detached = residuals.detach()
        scale = detached.abs().mean(-1) + _EPS  # the unit of λ, τ and the temperature
        yield self._interval_loss(detached, scale, *self._active_widths(x, levels))
        with torch.no_grad():
            lower, upper, _ = self._active_widths(x, levels)
        yield hinge_loss(
            residuals, lower, upper, margin=self.margin * scale, weighting=self.recipe.weighting
        )

    def criterion(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Returns the check score of the forecast, with its widths rescaled as in prediction."""
        mean, lower, upper = self.split(outputs)
        factors = self.conformal_factors(outputs, y)[:, None]
        residuals = y - mean
        end_loss = _interval_pinball(residuals, lower * factors, upper * factors, self.coverages)
        return (end_loss * self.count * 2 + residuals.abs().mean(-1) / 2) / (2 * self.count + 1)

    def split(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean, lower, upper = outputs.split([1, self.count, self.count], dim=-1)
        return mean[..., 0], lower, upper

    def conformal_factors(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Returns the factor by which each width reaches its coverage on these rows, (S, K).

        This is split conformal prediction with normalised residuals: of the n scores
        max(−r / lower, r / upper) it takes the ⌈α(n + 1)⌉-th smallest, or else the largest.
        """
        if not self.recipe.rescale:
            return torch.ones_like(self.coverages)
        mean, lower, upper = self.split(outputs)
        r, rows = (y - mean)[..., None], y.shape[1]
        scores = torch.maximum(-r / lower, r / upper)
        ranks = [min(covering_rank(alpha, rows), rows) for alpha in self.recipe.coverages]
        return torch.stack(
            [scores[..., k].kthvalue(rank).values for k, rank in enumerate(ranks)], -1
        )

    def _active_widths(self, x: Tensor, levels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the widths and coverages being trained: all, or this epoch's one alone."""
        lower, upper = self.widths(x)
        if not self.recipe.one_level:
            return lower, upper, self.coverages
        index = levels.long()
        column = index[:, None].expand(-1, x.shape[1], -1)
        return lower.gather(-1, column), upper.gather(-1, column), self.coverages.gather(-1, index)

    def _interval_loss(
        self, residuals: Tensor, scale: Tensor, lower: Tensor, upper: Tensor, coverages: Tensor
    ) -> Tensor:
        if self.recipe.calibration == "pinball":
            return _interval_pinball(residuals, lower, upper, coverages)
        temperature = (
            self.recipe.temperature * scale if self.recipe.calibration == "smooth" else None
        )
        weight = self.sharpness_weight / scale
        return unchecked_width_loss(residuals, lower, upper, coverages, weight, temperature)


def _interval_pinball(residuals: Tensor, lower: Tensor, upper: Tensor, coverages: Tensor) -> Tensor:
    """Returns the mean pinball loss of the intervals' ends, at the levels (1 ± α) / 2."""
    r = residuals[..., None]
    if lower is upper:  # symmetric intervals have a cheaper form
        return ((r.abs() - upper).relu() + (1 - coverages[:, None]) * upper).mean((-2, -1)) / 2
    misses = (r - upper).relu() + (-r - lower).relu()
    return (misses + (1 - coverages[:, None]) / 2 * (lower + upper)).mean((-2, -1)) / 2
