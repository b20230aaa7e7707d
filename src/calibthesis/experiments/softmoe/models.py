"""The classifiers of the Soft MoE chapter, and their training."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from calibthesis._random import generator
from calibthesis._training.device import resolve_device
from calibthesis._training.seeding import seeded
from calibthesis.experiments.softmoe.tokens import Rows
from calibthesis.softmoe import SoftMoE, drop_tokens, keep_top, pruning_loss
from calibthesis.softmoe._experts import Experts
from calibthesis.softmoe._layer import Part
from calibthesis.softmoe._selection import Select
from calibthesis.softmoe._vit import _Block

KINDS = ("Probe", "Dense", "Sparse MoE", "Soft MoE", "Transformer")
TOP_K = 2  # experts for each token of the sparse mixture


@dataclass(frozen=True)
class Recipe:
    dim: int
    experts: int
    hidden: int  # in each expert
    epochs: int
    batch: int
    device: str


class Classifier(nn.Module):
    """Embeds the tokens, applies one layer with no way around it, and classifies their mean.

    The dense layer does as much arithmetic as the experts. The transformer has three blocks with
    attention in place of the layer, of which the first has a Soft MoE of narrow experts.
    """

    def __init__(self, kind: str, rows: Rows, recipe: Recipe, seed: int) -> None:
        super().__init__()
        dim, experts, hidden, self.kind = recipe.dim, recipe.experts, recipe.hidden, kind
        length = rows.mask.sum().item() / len(rows.mask)
        layers: dict[str, Any] = {
            "Probe": nn.Identity,
            "Dense": lambda: _dense(dim, round(experts * hidden / length)),
            "Sparse MoE": lambda: SparseMoE(dim, experts, hidden),
            "Soft MoE": lambda: SoftMoE(dim, experts, 1, hidden, normalize=False),
            "Transformer": lambda: nn.ModuleList(
                _Block(dim, 2, _dense(dim, 4 * dim) if k else SoftMoE(dim, experts, 1, dim, False))
                for k in range(3)
            ),
        }
        with seeded(self, seed):
            self.embed = nn.Linear(rows.x.shape[2], dim)
            self.head = nn.Linear(dim, int(rows.y.max()) + 1)
            self.layer: Any = layers[kind]()

    def forward(self, x: Tensor, mask: Any, tokens: Select | None = None) -> Tensor:
        x = self.embed(x)
        if self.kind == "Transformer":
            for depth, block in enumerate(self.layer):
                x, mask = block(x, mask, None, tokens if depth == 0 else None)
        elif self.kind.endswith("MoE"):
            if tokens is not None:
                x, mask = drop_tokens(x, tokens(self.layer.shares(x, mask, of="tokens")) & mask)
            x = self.layer(x, mask)
        else:
            x = self.layer(x)
        weights = x.new_ones(x.shape[:2]) if mask is None else mask.to(x.dtype)
        return self.head((weights[..., None] * x).sum(1) / weights.sum(1, keepdim=True))


class SparseMoE(nn.Module):
    """Top-k routing of each token. ``imbalance`` is the auxiliary load-balancing loss."""

    def __init__(self, dim: int, experts: int, hidden: int) -> None:
        super().__init__()
        self.router = nn.Linear(dim, experts)
        self.experts = Experts(experts, dim, hidden, nn.functional.gelu)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        real = x[mask]
        p = self.router(real).softmax(1)
        gates, chosen = p.topk(TOP_K)
        keep = torch.zeros_like(p, dtype=torch.bool).scatter_(1, chosen, True)
        self.imbalance = p.shape[1] / TOP_K * (keep.to(p.dtype).mean(0) * p.mean(0)).sum()
        slots = real[:, None, None].expand(-1, TOP_K, 1, -1)
        outputs = self.experts.run_chosen(slots, chosen.cpu(), keep.cpu())[:, :, 0]
        mixed = (outputs * (gates / gates.sum(1, keepdim=True))[..., None]).sum(1)
        return torch.zeros_like(x).index_put([mask], mixed)


def train(
    kind: str, rows: Rows, recipe: Recipe, lr: float, seed: int, prune: Part | None = None
) -> Classifier:
    """A classifier on the CPU, trained by AdamW with linear warm-up and decay.

    With ``prune``, a second pass keeps only the top k experts or tokens. Each step draws k
    log-uniformly, from a sixteenth to a half of them.
    """
    device = resolve_device(recipe.device)
    model = Classifier(kind, rows, recipe, seed).to(device)
    x, mask, y = (part.to(device) for part in rows)
    batch_rng, rng = generator(seed, "batches"), generator(seed, "pruning")
    shuffles = [
        torch.tensor(batch_rng.permutation(len(x)), device=device) for _ in range(recipe.epochs)
    ]
    batches = [batch for shuffle in shuffles for batch in shuffle.split(recipe.batch)]
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    for step, b in enumerate(batches):
        optimiser.param_groups[0]["lr"] = lr * np.interp(
            step / len(batches), [0, 0.2, 1], [0.04, 1, 0]
        )
        if prune:
            total = recipe.experts if prune == "experts" else x.shape[1]
            select = keep_top(max(round(total / 2 ** rng.uniform(1, 4)), 1))
            loss = pruning_loss(model, x[b], y[b], select, of=prune, mask=mask[b])
        else:
            loss = nn.functional.cross_entropy(model(x[b], mask[b]), y[b])
        optimiser.zero_grad()
        (loss + 0.01 * vars(model.layer).pop("imbalance", 0)).backward()
        optimiser.step()
    optimiser.zero_grad()
    return model.cpu().eval()


def _dense(dim: int, hidden: int) -> nn.Module:
    return nn.Sequential(nn.Linear(dim, hidden), nn.GELU(), nn.Linear(hidden, dim))
