"""Which losses are proper, and for which matrices is pᵀA log p convex? Each has three classes."""

from itertools import product

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax
from torch import Tensor, nn

from calibthesis import scoring
from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis.experiments.scoring.baselines import focal_loss

MISPRINT = "Shannon, with the proposal's sign"
TICKS = np.arange(-40, 21) / 20


def propriety(steps: int, seed: int) -> pd.DataFrame:
    """The most that a false report gains under each loss and, for a utility, |S(Q, Q) − G(Q)|."""
    rng = generator(seed, "families")
    families = {
        "Shannon": scoring.Shannon(),
        "Brier": scoring.Brier(),
        "Tsallis": scoring.Tsallis(),
        "PseudoSpherical": scoring.PseudoSpherical(),
        "Decision, not smoothed": scoring.DecisionUtility(rng.normal(size=(3, 4)), temperature=0),
        "MatrixEntropy": scoring.MatrixEntropy(3),
        "Quadratic": scoring.Quadratic(3),
        "WeightedEntropy": scoring.WeightedEntropy(3),
        "ConvexSum": scoring.ConvexSum(scoring.Shannon(), scoring.Quadratic(3, 1)),
        "ICNN": scoring.ICNN(3),
    }
    for parameter in nn.ModuleList(families.values()).parameters():
        parameter.data = torch.tensor(rng.normal(size=tuple(parameter.shape)))
    losses: dict = {name: scoring.ProperLoss(G) for name, G in families.items()} | {
        MISPRINT: scoring.ProperLoss(_misprint),
        "Class-weighted cross-entropy": nn.CrossEntropyLoss(torch.tensor([1.0, 1, 4])),
        "Focal loss": focal_loss,
        "Label smoothing": nn.CrossEntropyLoss(label_smoothing=0.1),
    }
    counterexamples = {
        n: scoring.find_counterexample(3, loss=loss, steps=steps) for n, loss in losses.items()
    }
    q, classes = torch.tensor([0.2, 0.3, 0.5], dtype=torch.float64), torch.arange(3)
    gaps = {
        name: abs(scoring.savage_score(G, q.expand(3, 3), classes) @ q - G(q)).item()
        for name, G in families.items()
    }
    return pd.DataFrame(
        {
            "loss": list(losses),
            "gain": [
                counterexample.gain if counterexample else 0
                for counterexample in counterexamples.values()
            ],
            "gap": [np.round(gaps.get(name, np.nan), 9) for name in losses],
            "at_half": [
                loss(q.log()[None].float(), classes[2:]).item() for loss in losses.values()
            ],
        }
    )


def _misprint(p: Tensor) -> Tensor:
    return -(p * p.log()).sum(-1)


def matrices(max_logit: int, seed: int) -> pd.DataFrame:
    """Whether pᵀA log p is convex, for A on a grid of two entries and for two random families."""
    rng, (upper, lower) = generator(seed, "matrices"), np.meshgrid(TICKS, TICKS)
    roots = rng.normal(size=(2000, 3, 3))
    edges = -np.abs(roots) * (1 - np.eye(3))
    kinds = {
        "grid": with_pair(upper, lower),
        "definite": roots @ roots.swapaxes(1, 2),
        "dominant": edges + np.eye(3) * (rng.random((2000, 3, 1)) - edges.sum(2, keepdims=True)),
    }
    return pd.concat(
        pd.DataFrame({"kind": k, "convex": is_convex(A, max_logit)}) for k, A in kinds.items()
    )


def is_convex(matrices: Array, max_logit: int = 14) -> Array:
    """Whether pᵀA log p is convex for each A, (n, 3, 3), by its Hessian on a grid of logits."""
    ticks = np.arange(-max_logit, max_logit + 0.5, 0.5)
    convex = np.ones(len(matrices), bool)
    for logits in product(ticks, ticks, [0]):
        p, A = softmax(logits), matrices[convex]
        hessian = A / p + A.swapaxes(1, 2) / p[:, None] - np.eye(3) * (p @ A / p**2)[:, None]
        tangents = (np.eye(3) - np.eye(3)[p.argmax()]) * np.sqrt(p)[:, None]  # well conditioned
        tangents = np.delete(tangents, p.argmax(), 0)
        (a, b), (_, c) = (tangents @ hessian @ tangents.T).transpose(1, 2, 0)
        convex[convex] = (a + c) / 2 - np.hypot((a - c) / 2, b) > -1e-7
    return convex


def with_pair(upper: Array, lower: Array) -> Array:
    """Identity matrices with these values at (0, 1) and (1, 0)."""
    matrices = np.tile(np.eye(3), (upper.size, 1, 1))
    matrices[:, 0, 1], matrices[:, 1, 0] = upper.ravel(), lower.ravel()
    return matrices
