"""The usual ways to adapt a classifier to a task, which a learned utility has to beat."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from calibthesis._checks import Array
from calibthesis.scoring import ConvexSum, DecisionUtility, Shannon


class PlattScaling(nn.Module):
    """A temperature, and an offset for each class; with two classes this is Platt's scaling."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.zeros(()))
        self.offsets = nn.Parameter(torch.zeros(classes))

    def forward(self, logits: Tensor) -> Tensor:
        return logits * (1 + self.scale) + self.offsets


def focal_loss(logits: Tensor, y: Tensor, gamma: float = 2) -> Tensor:
    """The focal loss of each row, −(1 − p)^γ log p, where p is the true class's probability."""
    log_loss = cross_entropy(logits, y, reduction="none")
    return (-torch.expm1(-log_loss)) ** gamma * log_loss


def weighted_loss(costs: Array, power: float, logits: Tensor, y: Tensor) -> Tensor:
    """The cross-entropy, with each class weighted by a power of a random action's regret on it.

    The weights also shift the logits, so that these stay probabilities and costs count only once.
    """
    weights = logits.new_tensor((costs.mean(1) - costs.min(1)) ** power)
    return cross_entropy(logits + weights.log(), y, weights)


def written_utility(costs: Array, share: float) -> ConvexSum:
    """The task's own utility, smoothed, with a share of Shannon's to keep it strictly convex."""
    task = DecisionUtility(-costs / DecisionUtility(-costs).stake)
    return ConvexSum(Shannon(), task, weights=[share, 1])


def tuned_offsets(p: Array, y: Array, costs: Array) -> Array:
    """The offsets to each action's expected cost that minimise the realised cost on these rows.

    They are found by exact coordinate descent. With two actions, that gives the best threshold.
    """
    expected, offsets, rows = p @ costs, np.zeros(costs.shape[1]), np.arange(len(y))
    for action in 2 * list(range(len(offsets))):
        others = np.where(np.arange(len(offsets)) == action, np.inf, expected + offsets)
        runner_up = others.argmin(1)
        lead = others[rows, runner_up] - expected[:, action]  # it is taken where lead > offset
        leads, group = np.unique(lead, return_inverse=True)
        savings = np.bincount(group, costs[y, action] - costs[y, runner_up])
        totals = np.append(0, savings.cumsum())
        cuts = np.concatenate([leads[:1] - 1e-6, (leads[1:] + leads[:-1]) / 2, leads[-1:] + 1e-6])
        best = cuts[totals > totals.max() - 1e-9]
        offsets[action] = best[np.abs(best - offsets[action]).argmin()]
    return offsets
