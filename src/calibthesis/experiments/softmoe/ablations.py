"""The effect of every ablation of the one-layer model, without a forward pass for each.

Its head is linear and pruning does not renormalise, so its logits are a sum of the experts' logits,
each weighted by its share of the combine weight.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from calibthesis.experiments.softmoe.models import Classifier
from calibthesis.experiments.softmoe.tokens import Rows
from calibthesis.softmoe._calibration import log_odds


class Damage(NamedTuple):
    """The fall in the log odds of the true class. Padding has minus infinity."""

    experts: Tensor  # (inputs, experts): expert j is pruned
    tokens: Tensor  # (inputs, tokens): token i is dropped
    rows: Tensor  # (inputs, tokens, experts): combine weight (i, j) is set to zero
    columns: Tensor  # (inputs, experts, tokens): token i is masked in expert j's dispatch


def expert_logits(model: Classifier, tokens: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Each expert's logits, (inputs, experts, classes), and weights, (inputs, tokens, experts)."""
    dispatch, combine = model.layer.route(tokens, mask)
    outputs = model.layer.experts((dispatch.mT @ tokens)[:, :, None])[:, :, 0]
    return outputs @ model.head.weight.T, combine / mask.sum(1)[:, None, None]


@torch.no_grad()
def ranked_experts(model: Classifier, rows: Rows, shares: Tensor) -> Tensor:
    """Logits under the top k of these shares, for every k, shape (inputs, experts, classes)."""
    logits, weights = expert_logits(model, model.embed(rows.x), rows.mask)
    order = shares.argsort(descending=True, stable=True)[..., None]
    return (weights.sum(1)[..., None] * logits).take_along_dim(order, 1).cumsum(1) + model.head.bias


@torch.no_grad()
def damage(model: Classifier, rows: Rows) -> Damage:
    batches = zip(*(part.split(256) for part in rows), strict=True)
    return Damage(*map(torch.cat, zip(*(_damage(model, *b) for b in batches), strict=True)))


def _damage(model: Classifier, x: Tensor, mask: Tensor, y: Tensor) -> Damage:
    tokens = model.embed(x)
    logits, weights = expert_logits(model, tokens, mask)
    logits = logits.double()  # an expert with a tiny share does a tiny damage
    shares = weights.sum(1)[..., None]
    total = (shares * logits).sum(1)

    def log_odds_drop(change: Tensor) -> Tensor:
        before = (total + model.head.bias).view(len(y), *[1] * (change.ndim - 2), -1)
        labels = y.view(before.shape[:-1])
        after = log_odds(before + change, labels.expand(change.shape[:-1]))
        return log_odds(before, labels) - after

    dropped, masked = [], []
    for others in ~torch.eye(x.shape[1], dtype=torch.bool):
        new_logits, new_weights = expert_logits(model, tokens, mask & others)
        dropped.append((new_weights.sum(1)[..., None] * new_logits).sum(1) - total)
        masked.append(shares * (new_logits - logits))
    return Damage(
        log_odds_drop(-shares * logits),
        log_odds_drop(torch.stack(dropped, 1)).masked_fill(~mask, -torch.inf),
        log_odds_drop(-weights[..., None] * logits[:, None]),
        log_odds_drop(torch.stack(masked, 2)).masked_fill(~mask[:, None], -torch.inf),
    )
