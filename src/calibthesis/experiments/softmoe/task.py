"""What every task of the Soft MoE chapter provides, and the loop that trains its models."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis.softmoe import CalibratedPruner, pruned
from calibthesis.softmoe._models import logits_of
from calibthesis.softmoe._selection import Select

RATE, CONFIDENCE = 0.01, 0.95
SOFT_MOE, DENSE, LINEAR = "Soft MoE", "Large dense model", "Linear model"

Classify = Callable[[Tensor], Tensor]  # from a batch of prepared inputs to logits
Models = dict[str, nn.Module]


@dataclass(frozen=True)
class Rows:
    """Raw inputs, which are bytes of pixels or texts, and their classes."""

    raw: Array
    y: Array

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Array | slice) -> "Rows":
        return Rows(self.raw[rows], self.y[rows])

    def blocks(self, count: int) -> list["Rows"]:
        return [self[rows] for rows in np.array_split(np.arange(len(self)), count)]


class Split(NamedTuple):
    train: Rows
    calibration: Rows
    test: Rows


@dataclass(frozen=True, kw_only=True)
class Task:
    """A data set, with a Soft MoE classifier and its rivals.

    The last ``calibration_rows + test_rows`` of its first ``max_rows`` are held out. So a pilot
    with a small ``max_rows`` scores none of the rows that a run on all of them does.
    """

    dataset: str
    max_rows: int
    calibration_rows: int
    test_rows: int
    blocks: int  # of the test rows
    batch: int  # in inference
    repeats: int  # of each timing
    kept: Sequence[int]  # by plain pruning; the claims are about the middle one
    risk: Literal["changed", "lost"] = "lost"  # answers, or accuracy

    def split(self, seed: int) -> Split:
        rows, rng = self.load()[: self.max_rows], generator(seed, "held-out rows")
        count = self.calibration_rows + self.test_rows
        if count >= len(rows):
            raise ValueError(f"holding out {count} of {len(rows)} rows leaves none for training")
        held_out = rows[-count:][rng.permutation(count)]
        return Split(
            rows[:-count], held_out[: self.calibration_rows], held_out[self.calibration_rows :]
        )

    def load(self) -> Rows:
        raise NotImplementedError

    def prepare(self, raw: Array) -> Tensor:
        """The models' input. This step is timed with them."""
        raise NotImplementedError

    def trainers(self, rows: Rows, seed: int, device: str) -> dict[str, partial]:
        """Trials, each of which returns some of the task's models by name."""
        raise NotImplementedError

    def pruner(self, model: nn.Module) -> CalibratedPruner:
        return CalibratedPruner(model, RATE, confidence=CONFIDENCE, batch_size=self.batch)

    def shortcuts(self, models: Models, seed: int) -> Mapping[str, Mapping[int, Classify]]:
        """For each rival, its cheaper stand-ins for the large dense model, by their size."""
        raise NotImplementedError


def classify(model: nn.Module, x: Tensor, select: Select | None = None) -> Tensor:
    """The model's logits, after pruning by ``select`` if it is given."""
    if select is None:
        return logits_of(model(x))
    with pruned(model, select):
        return logits_of(model(x))


def batches(rows: Rows, size: int, steps: int, seed: int) -> list[Rows]:
    """Training batches, from one shuffle of the rows after another."""
    rng, epochs = generator(seed, "batches"), size * steps // len(rows) + 1
    order = np.concatenate([rng.permutation(len(rows)) for _ in range(epochs)])
    return [rows[batch] for batch in order[: size * steps].reshape(steps, size)]


def fit(model: nn.Module, losses: Iterator[Tensor], steps: int, rate: float) -> nn.Module:
    """The model on the CPU, after AdamW with clipped gradients, linear warm-up and linear decay."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, fused=True)
    for step, loss in enumerate(losses):
        optimiser.param_groups[0]["lr"] = rate * np.interp(step / steps, [0, 0.1, 1], [0.04, 1, 0])
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimiser.step()
        optimiser.zero_grad()
    return model.cpu().eval().requires_grad_(False)
