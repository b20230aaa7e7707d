"""The experts' two-layer MLPs, run as batched matrix products."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor, nn

# A bank is a stack of experts that share one batched product. Small experts gain by that. Large
# ones lose, since their activations, gradients and optimiser states then outgrow the cache.
MAX_BANK_WEIGHTS = 2**18  # in one layer of a bank
SMALL_BANK = 8  # with at most this many experts, each is large enough to be worth skipping
WEIGHT_COPY_COST = 32  # the inputs that an expert could process while its weights were being copied


class _Group(NamedTuple):
    """Experts of one bank that run as one batched product. An expert may be listed repeatedly."""

    experts: list[int]
    capacity: int  # the number of inputs to which each entry of the list is padded


class Experts(nn.Module):
    """Holds consecutive experts in banks, each of which runs as one batched product."""

    def __init__(
        self, count: int, dim: int, hidden_dim: int, activation: Callable[[Tensor], Tensor]
    ) -> None:
        super().__init__()
        self.count, self.per_bank = count, max(MAX_BANK_WEIGHTS // (dim * hidden_dim), 1)
        self.banks = nn.ModuleList(
            _Bank(min(self.per_bank, count - first), dim, hidden_dim, activation)
            for first in range(0, count, self.per_bank)
        )

    def forward(self, slots: Tensor) -> Tensor:
        """Returns the output of every slot, shape (batch, experts, slots per expert, dim)."""
        rows = slots.transpose(0, 1).flatten(1, 2)
        if len(self.banks) == 1:
            outputs = self.banks[0](rows)
        else:
            parts = zip(self.banks, rows.split(self.per_bank), strict=True)
            outputs = torch.cat([bank(part) for bank, part in parts])
        return outputs.unflatten(1, (len(slots), slots.shape[2])).transpose(0, 1)

    def run_chosen(self, slots: Tensor, chosen: Tensor, keep: Tensor) -> Tensor:
        """Returns expert ``chosen[b, k]``'s output on ``slots[b, k]``, or zeros if it is not kept.

        This is sparse MoE dispatch: slots are sorted by expert into a buffer, padded to a capacity
        so that neighbouring experts still share a batched product, and scattered back.
        ``chosen``, shape (batch, k), and ``keep``, shape (batch, experts), are on the CPU.
        """
        ranks, rows = keep.cumsum(0), slots.flatten(0, 1)
        groups, banks = list(self._groups(ranks[-1].tolist())), list(self.banks)
        offsets, total = [0] * self.count, 0
        for experts, capacity in groups:
            for entry, j in reversed(list(enumerate(experts))):  # so that the first entry wins
                offsets[j] = total + entry * capacity
            total += len(experts) * capacity
        # Each slot's position in the buffer, and the inverse map. Padding writes to a spare row.
        positions = (ranks + ranks.new_tensor(offsets) - 1).where(keep, total).gather(1, chosen)
        row_at = positions.new_full((total + 1,), len(rows))
        row_at[positions.flatten()] = torch.arange(len(rows), device=positions.device)
        row_at = row_at[:-1].to(slots.device)
        sizes = [len(experts) * capacity for experts, capacity in groups]
        outputs = rows.new_zeros(len(rows) + 1, *rows.shape[1:])
        sources, targets = row_at.clamp(max=len(rows) - 1).split(sizes), row_at.split(sizes)
        for (experts, _), source, target in zip(groups, sources, targets, strict=True):
            inputs, members = rows.index_select(0, source), [j % self.per_bank for j in experts]
            bank = banks[experts[0] // self.per_bank]
            output = bank(inputs.view(len(experts), -1, inputs.shape[2]), members)
            outputs.index_copy_(0, target, output.view_as(inputs))
        return outputs[:-1].view_as(slots)

    def _groups(self, loads: list[int]) -> Iterator[_Group]:
        """Yields the groups to run, given each expert's load: its number of inputs.

        A group is a bank, but idle experts split a small bank, so that their weights are not read.
        If loads are unbalanced, so that much would be padded, large experts run one by one, and
        busy small ones are listed several times.
        """
        large = self.per_bank <= SMALL_BANK
        for _, run in groupby(
            range(self.count), lambda j: (j // self.per_bank, large and loads[j] == 0)
        ):
            experts = list(run)
            max_load = max(loads[j] for j in experts)
            mean_load = sum(loads[j] for j in experts) // len(experts)
            if large and max_load > mean_load + WEIGHT_COPY_COST:
                yield from (_Group([j], loads[j]) for j in experts)
            elif max_load > 2 * mean_load + WEIGHT_COPY_COST:
                capacity = mean_load // 2 + 1
                yield _Group([j for j in experts for _ in range(0, loads[j], capacity)], capacity)
            elif max_load > 0:
                yield _Group(experts, max_load)


class _Bank(nn.Module):
    """A stack of MLPs. In the weight layout (expert, in, out), gradients need no copy."""

    def __init__(
        self, count: int, dim: int, hidden_dim: int, activation: Callable[[Tensor], Tensor]
    ) -> None:
        super().__init__()
        self.activation = activation
        self.weight_in = _uniform_parameter(dim, count, dim, hidden_dim)
        self.bias_in = _uniform_parameter(dim, count, 1, hidden_dim)
        self.weight_out = _uniform_parameter(hidden_dim, count, hidden_dim, dim)
        self.bias_out = _uniform_parameter(hidden_dim, count, 1, dim)

    def forward(self, rows: Tensor, members: list[int] | None = None) -> Tensor:
        """Returns the output of every expert, or of those listed, on its own entry of ``rows``."""
        weights: list[Tensor] = [self.bias_in, self.weight_in, self.bias_out, self.weight_out]
        if members and members != list(range(members[0], members[0] + len(members))):
            index = torch.tensor(members, device=rows.device)
            weights = [weight.index_select(0, index) for weight in weights]
        elif members and len(members) < len(self.bias_in):
            weights = [weight[members[0] : members[-1] + 1] for weight in weights]
        bias_in, weight_in, bias_out, weight_out = weights
        hidden = self.activation(torch.baddbmm(bias_in, rows, weight_in))
        return torch.baddbmm(bias_out, hidden, weight_out)


def _uniform_parameter(fan_in: int, *shape: int) -> nn.Parameter:
    """Returns a parameter drawn from U(±1/√fan_in), as in ``torch.nn.Linear``."""
    return nn.Parameter(torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5))
