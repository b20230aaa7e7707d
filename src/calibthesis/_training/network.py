"""Networks whose every tensor has a leading axis of S independent members."""

import copy
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from calibthesis._checks import Array

ACTIVATIONS: dict[str, Any] = {"relu": partial(nn.ReLU, inplace=True), "silu": nn.SiLU}


class Network(nn.Module):
    """What the trainer needs of a model. Inputs are (S, n, d), and losses are (S,).

    A setting that differs between members is a buffer, so that it follows its member.
    """

    rows_per_pass = 4096  # over all members, when predicting

    def sample_levels(self, rng: np.random.Generator, steps: int) -> Array:
        """Returns one member's random levels for an epoch, shape (steps, k); by default none."""
        return np.empty((steps, 0))

    def losses(self, x: Tensor, y: Tensor, levels: Tensor) -> Iterator[Tensor]:
        """Yields a batch's losses; the trainer takes an optimiser step after each.

        It must not read a tensor's values in Python, which would wait for the GPU at every step.
        """
        yield self.criterion(self(x), y)

    def criterion(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Returns the validation loss of the forward pass' outputs, for early stopping."""
        raise NotImplementedError

    @torch.no_grad()
    def predict(self, x: Tensor, *arguments: Tensor) -> Tensor:
        batches = x.split(max(1, self.rows_per_pass // len(x)), dim=1)
        return torch.cat([self(batch, *arguments) for batch in batches], dim=1)

    def tensors(self) -> list[Tensor]:
        return [*self.parameters(), *self.buffers()]

    def select(self, members: Any) -> Self:
        """Returns a copy that holds only the members listed."""
        return self._with_tensors([tensor[members] for tensor in self.tensors()])

    def join(self, others: Sequence[Self]) -> Self:
        """Returns a copy that holds this network's members and then the others'."""
        groups = zip(self.tensors(), *(other.tensors() for other in others), strict=True)
        return self._with_tensors([torch.cat(group) for group in groups])

    def _with_tensors(self, tensors: list[Tensor]) -> Self:
        replacements = {
            id(old): nn.Parameter(new.detach()) if isinstance(old, nn.Parameter) else new
            for old, new in zip(self.tensors(), tensors, strict=True)
        }
        return copy.deepcopy(self, replacements)


def parameter(values: Array) -> nn.Parameter:
    """Returns the values as a float32 parameter, with a leading axis of one member."""
    return nn.Parameter(torch.tensor(values[None], dtype=torch.float32))


class Linear(nn.Module):
    """An affine layer for each member, initialised as ``torch.nn.Linear`` is."""

    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.weight = parameter(rng.uniform(-1, 1, (inputs, outputs)) / np.sqrt(inputs))
        self.bias = parameter(rng.uniform(-1, 1, (1, outputs)) / np.sqrt(inputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


class Periodic(nn.Module):
    """Periodic embeddings (learned Fourier features): appends 0.15 sin(ωx + φ) for ``columns``.

    They let a small network follow steps and oscillations in one feature, as a tree can. The small
    amplitude keeps it from using them to memorise noise. All features are first smoothly clipped to
    (−4, 4), by x / √(1 + (x / 4)²).
    """

    def __init__(self, columns: list[int], n_frequencies: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.columns = columns
        self.frequency = parameter(
            rng.normal(size=(1, len(columns), n_frequencies)) * np.geomspace(0.5, 4, n_frequencies)
        )
        self.phase = parameter(rng.uniform(0, 2 * np.pi, (1, len(columns), n_frequencies)))

    def forward(self, x: Tensor) -> Tensor:
        x = x * (1 + (x / 4) ** 2).rsqrt()
        sinusoids = torch.addcmul(self.phase, x[..., self.columns, None], self.frequency).sin()
        return torch.cat([x, 0.15 * sinusoids.flatten(2)], dim=-1)


class Gate(nn.Module):
    """A learned scaling layer: multiplies each feature's inputs by 1 + ``gain`` · ``change``.

    The gain multiplies the scale's learning rate, so irrelevant features fade before the network
    has fitted their noise. ``owners`` gives the feature that each input came from. The idea is from
    RealMLP (Holzmüller, Grinsztajn and Steinwart, 2024), whose default settings we read.
    """

    def __init__(self, owners: list[int], gain: float) -> None:
        super().__init__()
        self.owners, self.gain = owners, gain
        self.change = parameter(np.zeros((1, max(owners) + 1)))

    def forward(self, x: Tensor) -> Tensor:
        return x * (1 + self.gain * self.change)[..., self.owners]


def mlp(sizes: Sequence[int], activation: str, rng: np.random.Generator) -> nn.Sequential:
    """Returns a multilayer perceptron of one member, with layers of these sizes."""
    layers = [m for a, b in pairwise(sizes) for m in (Linear(a, b, rng), ACTIVATIONS[activation]())]
    return nn.Sequential(*layers[:-1])
