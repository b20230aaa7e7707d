"""MNIST, upright or rotated, classified from its pixels by networks trained end to end."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis._training.device import resolve_device
from calibthesis._training.seeding import torch_seed
from calibthesis.data.images import load_images
from calibthesis.experiments.softmoe.task import (
    DENSE,
    LINEAR,
    SOFT_MOE,
    Classify,
    Models,
    Rows,
    Split,
    Task,
    batches,
    fit,
)
from calibthesis.softmoe import SoftMoE, drop_tokens, keep_top, patchify, pruning_loss
from calibthesis.softmoe._selection import Select

SIDE, CLASSES, TRAINING_BATCH, LEARNING_RATE = 28, 10, 128, 0.005
PIXELS = SIDE**2


class PatchClassifier(nn.Module):
    """Embeds each patch by a map of its own, applies one Soft MoE layer, and classifies the mean.

    There is no residual connection, so everything passes through the experts.
    """

    def __init__(self, patch: int, dim: int, experts: int, hidden: int) -> None:
        super().__init__()
        self.patch, count = patch, (SIDE // patch) ** 2
        self.embedding = nn.Parameter(torch.randn(count, patch**2, dim) / patch)
        self.position = nn.Parameter(0.2 * torch.randn(count, dim))
        self.norm = nn.LayerNorm(dim)
        self.layer = SoftMoE(dim, experts, 1, hidden, normalize=False)
        self.head = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, CLASSES))

    def forward(self, images: Tensor, tokens: Select | None = None) -> Tensor:
        x = torch.einsum("btp,tpd->btd", patchify(images, self.patch), self.embedding)
        x = self.norm(x + self.position)
        if tokens is not None:  # the chapter's rules keep equally many of each input
            x, _ = drop_tokens(x, tokens(self.layer.shares(x, of="tokens")))
        return self.head(self.layer(x).mean(1))


@dataclass(frozen=True, kw_only=True)
class Digits(Task):
    """``widths`` are those of the smaller dense models. With none, there are no rivals."""

    rotated: bool = False
    patch: int
    dim: int
    experts: int
    hidden: int
    steps: int
    for_pruning: bool = True
    widths: Sequence[int] = ()

    @property
    def tokens(self) -> int:
        return (SIDE // self.patch) ** 2

    def load(self) -> Rows:
        """The rows on which the library was tried come first, and so are never held out."""
        return Rows(*load_images(self.dataset))[np.r_[40_000:60_000, :40_000, 60_000:70_000]]

    def split(self, seed: int) -> Split:
        train, *held_out = super().split(seed)
        rng = generator(seed, "held-out angles")
        return Split(train, *(self._shown(rows, rng) for rows in held_out))

    def prepare(self, raw: Array) -> Tensor:
        return torch.tensor(raw[:, None], dtype=torch.float).div_(255)

    def trainers(self, rows: Rows, seed: int, device: str) -> dict[str, partial]:
        trials = [train_soft_moe, train_dense_models] if self.widths else [train_soft_moe]
        return {trial.__name__: partial(trial, self, rows, seed, device) for trial in trials}

    def shortcuts(self, models: Models, seed: int) -> Mapping[str, Mapping[int, Classify]]:
        return {"Smaller dense model": {width: models[str(width)] for width in self.widths}}

    def train(
        self, build: Callable[[], nn.Module], loss: Callable, rows: Rows, seed: int, device: str
    ) -> nn.Module:
        """A new model, trained on batches that are alike for all models. Angles are drawn anew."""
        target, rng = resolve_device(device), generator(seed, "angles")
        with torch_seed(seed):
            model = build().to(target)
        shown = (self._shown(b, rng) for b in batches(rows, TRAINING_BATCH, self.steps, seed))
        losses = (
            loss(model, self.prepare(b.raw).to(target), torch.tensor(b.y, device=target))
            for b in shown
        )
        return fit(model, losses, self.steps, LEARNING_RATE)

    def equal_width(self) -> int:
        """The width w at which ``dense`` does the Soft MoE model's multiplications."""
        products = self.dim * (
            PIXELS + self.experts * (3 * self.tokens + 2 * self.hidden) + CLASSES
        )
        return round(np.roots([1, PIXELS + CLASSES, -products]).max())

    def _shown(self, rows: Rows, rng: np.random.Generator) -> Rows:
        if not self.rotated:
            return rows
        return Rows(rotate(rows.raw, rng.uniform(0, 2 * np.pi, len(rows))), rows.y)


def train_soft_moe(task: Digits, rows: Rows, seed: int, device: str) -> Models:
    rng = generator(seed, "experts kept")

    def loss_for_pruning(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        return pruning_loss(model, x, y, keep_top(int(rng.choice(task.kept))))

    build = partial(PatchClassifier, task.patch, task.dim, task.experts, task.hidden)
    loss = loss_for_pruning if task.for_pruning else _cross_entropy
    return {SOFT_MOE: task.train(build, loss, rows, seed, device)}


def train_dense_models(task: Digits, rows: Rows, seed: int, device: str) -> Models:
    builds = {str(width): partial(dense, width) for width in task.widths}
    builds |= {DENSE: partial(dense, task.equal_width()), LINEAR: partial(dense, 0)}
    return {
        name: task.train(build, _cross_entropy, rows, seed, device)
        for name, build in builds.items()
    }


def dense(width: int) -> nn.Module:
    """A network with two hidden layers of this width, or with none if it is 0."""
    if width == 0:
        return nn.Sequential(nn.Flatten(), nn.Linear(PIXELS, CLASSES))
    hidden = [nn.Linear(PIXELS, width), nn.GELU(), nn.Linear(width, width), nn.GELU()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(width, CLASSES))


def rotate(pixels: Array, angles: Array) -> Array:
    """Each image turned anticlockwise about its centre, by bilinear interpolation."""
    cos, sin, zero = np.cos(angles), np.sin(angles), np.zeros(len(angles))
    maps = torch.tensor(np.stack([cos, -sin, zero, sin, cos, zero], 1)).float().view(-1, 2, 3)
    images = torch.tensor(pixels[:, None], dtype=torch.float)
    grid = nn.functional.affine_grid(maps, list(images.shape), align_corners=False)
    return nn.functional.grid_sample(images, grid, align_corners=False)[:, 0].round().byte().numpy()


def _cross_entropy(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return nn.functional.cross_entropy(model(x), y)
