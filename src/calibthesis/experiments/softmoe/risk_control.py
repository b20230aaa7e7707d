"""What a pruner keeps and how often its guarantee fails, computed from one table of logits."""

import numpy as np
import torch
from torch import Tensor

from calibthesis._checks import Array
from calibthesis.softmoe._cascade import cascade_stop, margin
from calibthesis.softmoe._risk import certify
from calibthesis.softmoe._search import MARGINS, MASSES, cascade_steps

RATE, CONFIDENCE = 0.02, 0.95


def number_kept(rule: str, ranked: Tensor, shares: Tensor) -> Tensor:
    """How many are kept for each input at each threshold. The last column is unpruned.

    ``ranked[:, k - 1]`` holds the logits under the top k.
    """
    inputs, total = shares.shape
    if rule == "cascade":
        passes = torch.tensor(cascade_steps(total))
        margins = margin(ranked[:, passes - 1])
        kept = torch.cat([passes[cascade_stop(margins, threshold)] for threshold in MARGINS], 1)
    elif rule == "mass":
        retained = shares.sort(descending=True).values.cumsum(1)
        masses = shares.new_tensor(MASSES).repeat(inputs, 1)
        kept = (torch.searchsorted(retained, masses) + 1).clamp_max(total)
    else:
        kept = torch.arange(total, 0, -1).expand(inputs, -1)
    return torch.cat([kept, torch.full((inputs, 1), total)], 1)


def evaluate_rule(
    rule: str, ranked: Tensor, shares: Tensor, y: Tensor, draws: Array
) -> dict[str, float]:
    """A certified rule's test scores, and the share of bootstrap samples in which it fails.

    The inputs are the calibration set, then the test set with classes ``y``. ``draws[r, i]`` is how
    often draw r holds input i. Since draws are made with replacement, the mean over all inputs is a
    draw's true rate of disagreement.
    """
    classes, kept, rows = ranked.argmax(2), number_kept(rule, ranked, shares), len(ranked) - len(y)
    differs = (classes != classes[:, -1:]).gather(1, kept - 1).float().numpy()

    def certified_column(counts: Array) -> int:
        column = certify(enumerate(counts.tolist()[:-1]), rows, RATE, CONFIDENCE)
        return -1 if column is None else int(column)

    column = certified_column(differs[:rows].sum(0))
    true_rates = differs.mean(0)[list(map(certified_column, draws.astype(np.float32) @ differs))]
    predictions = classes[rows:].gather(1, kept[rows:, column, None] - 1)[:, 0]
    kept_unpadded = kept[rows:, column].minimum((shares[rows:] > 0).sum(1))  # padding has no share
    return {
        "kept": kept_unpadded.double().mean().item(),
        "accuracy": (predictions == y).double().mean().item(),
        "disagreement": float(differs[rows:, column].mean()),
        "broken": float(np.mean(true_rates > RATE)),
    }
