"""The training loop of a stack: each member has its own rows and its own early stopping."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn
from tqdm import tqdm

from calibthesis._checks import Array
from calibthesis._training.network import Network
from calibthesis._training.optimiser import StackedAdam


@dataclass(frozen=True)
class TrainingConfig:
    """The hyperparameters that all members of a stack share."""

    learning_rate: float
    weight_decay: float
    batch_size: int
    max_epochs: int
    patience: int
    averaging: float  # the span in epochs of the weights' exponential moving average; 0 for none
    device: torch.device
    progress: bool = False


@dataclass
class Member:
    """One network and its data. Training replaces ``network`` by its best checkpoint."""

    network: Network
    x: Array
    y: Array
    x_validation: Array
    y_validation: Array
    rng: np.random.Generator
    group_period: int | None = None
    validation_curve: list[float] = field(default_factory=list)  # the loss after each epoch
    to_beat: float = math.inf  # a rival's validation loss

    def improved(self, epochs: int, by: float = 0) -> bool:
        """Returns whether the last epochs cut the least validation loss by more than so much."""
        earlier, recent = self.validation_curve[:-epochs], self.validation_curve[-epochs:]
        return not earlier or min(recent) + by < min(earlier)

    def is_promising(self, patience: int) -> bool:
        """Returns whether it still improves, fast enough to catch a rival that is ahead."""
        gap = max(0, min(self.validation_curve) - self.to_beat)
        return self.improved(patience, by=gap / 4)

    def batches(self, epoch: int, steps: int, batch_size: int) -> Array:
        """Returns an epoch's row indices, shape (steps, batch_size).

        Batches overlap a little, so that all are full. Every ``group_period`` epochs the rows are
        sorted by one feature instead of shuffled (group batching).
        """
        rows = len(self.x)
        order = self.rng.permutation(rows)
        if self.group_period and epoch % self.group_period == 0:
            feature = epoch // self.group_period % self.x.shape[1]
            order = order[np.argsort(self.x[order, feature], kind="stable")]
        starts = np.arange(steps) * max(rows - batch_size, 0) // max(steps - 1, 1)
        return order[(starts[:, None] + np.arange(batch_size)) % rows]


class _Stack:
    """The members that are still training, as one network under one optimiser."""

    def __init__(self, members: Sequence[Member], config: TrainingConfig) -> None:
        self.members, self.config = list(members), config
        rows = max(len(member.x) for member in members)
        self.batch_size = min(config.batch_size, rows)
        self.steps = math.ceil(rows / self.batch_size)
        self.x, self.y = self._padded("x"), self._padded("y")
        self.x_validation = self._padded("x_validation")
        self.y_validation = self._padded("y_validation")
        self.network = members[0].network.join([m.network for m in members[1:]]).to(config.device)
        self.ema = self.network.join([]) if config.averaging else self.network
        self.best = self.network.join([])  # a copy
        self.optimiser = StackedAdam(
            list(self.network.parameters()), config.learning_rate, config.weight_decay
        )

    def train_epoch(self, epoch: int) -> None:
        device = self.config.device
        rows = np.stack(
            [m.batches(epoch, self.steps, self.batch_size) for m in self.members], axis=1
        )
        rows += self.x.shape[1] * np.arange(len(self.members))[:, None]
        levels = self._tensor([self.network.sample_levels(m.rng, self.steps) for m in self.members])
        x, y = self.x.flatten(0, 1), self.y.flatten(0, 1)
        weights, ema = list(self.network.parameters()), list(self.ema.parameters())
        for step, batch in enumerate(torch.as_tensor(rows, device=device)):
            inputs, targets = (
                a.index_select(0, batch.ravel()).unflatten(0, batch.shape) for a in (x, y)
            )
            for loss in self.network.losses(inputs, targets, levels[:, step]):
                self.optimiser.step(loss)
            if self.config.averaging:
                # Warm-up: a short window at first keeps the initial weights out of the average.
                window = min(self.config.averaging * self.steps, (epoch * self.steps + step) / 4)
                get_ema_multi_avg_fn(1 - 1 / max(window, 1))(ema, weights, None)

    @torch.no_grad()
    def validate(self) -> None:
        """Records each member's validation loss, and checkpoints the members that improved."""
        outputs = self.ema.predict(self.x_validation)
        losses = self.ema.criterion(outputs, self.y_validation).nan_to_num(math.inf, math.inf)
        for member, loss in zip(self.members, losses.tolist(), strict=True):
            member.validation_curve.append(loss)
        improved = [i for i, member in enumerate(self.members) if member.improved(epochs=1)]
        for best, current in zip(self.best.tensors(), self.ema.tensors(), strict=True):
            best[improved] = current[improved]

    def stop_members(self, stopped: list[int]) -> None:
        """Gives these members their best checkpoints, and drops them from the stack."""
        for i in stopped:
            self.members[i].network = self.best.select([i])
        kept = [i for i in range(len(self.members)) if i not in stopped]
        self.members = [self.members[i] for i in kept]
        for name in ("x", "y", "x_validation", "y_validation"):
            setattr(self, name, getattr(self, name)[kept])
        self.network, self.best = self.network.select(kept), self.best.select(kept)
        self.ema = self.ema.select(kept) if self.config.averaging else self.network
        self.optimiser.keep(kept, list(self.network.parameters()))

    def _padded(self, name: str) -> Tensor:
        """Returns the members' arrays of this name stacked, the shorter ones padded cyclically."""
        arrays = [getattr(member, name) for member in self.members]
        rows = np.arange(max(map(len, arrays)))
        return self._tensor([array[rows % len(array)] for array in arrays])

    def _tensor(self, arrays: list[Array]) -> Tensor:
        return torch.as_tensor(np.stack(arrays, dtype=np.float32), device=self.config.device)


def train(
    members: Sequence[Member],
    config: TrainingConfig,
    after_epoch: Callable[[Member], None] | None = None,
) -> None:
    """Trains all members in place. ``after_epoch`` sees each with its current weights."""
    stack = _Stack(members, config)
    disable = None if config.progress else True  # None shows the bar on a terminal alone
    for epoch in tqdm(range(config.max_epochs), "epochs", leave=False, delay=2, disable=disable):
        stack.train_epoch(epoch)
        stack.validate()
        if after_epoch:
            for i, member in enumerate(stack.members):
                member.network = stack.ema.select([i])
                after_epoch(member)
        last = epoch + 1 == config.max_epochs
        stopped = [
            i
            for i, member in enumerate(stack.members)
            if last or not member.is_promising(config.patience)
        ]
        if stopped:
            stack.stop_members(stopped)
        if not stack.members:
            break
    if any(math.isinf(min(member.validation_curve)) for member in members):
        raise ValueError("training diverged: no validation loss was finite; lower learning_rate")
