"""Learns a utility for next tokens, by unrolled differentiation through runs of training."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import parametrize

from calibthesis._random import generator
from calibthesis._training.device import resolve_device
from calibthesis.experiments.language.corpus import Corpus
from calibthesis.experiments.language.measures import metric_utility
from calibthesis.experiments.language.training import BETAS, Setting, start
from calibthesis.scoring import ConvexSum, ProperLoss, Quadratic, Shannon, Utility, WeightedEntropy

LEARNING_RATES = {
    "loss": 0.1,
    "important": 0.2,
    "distance": 0.2,
}  # a downstream G has further to go
VALIDATION_WINDOWS = 64  # windows


def learn(
    setting: Setting, family: str, metric: str, lr: float, runs: int, horizon: int, seed: int
) -> Utility:
    """The utility after ``runs`` steps of hypergradient descent on the validation ``metric``.

    Each step trains a new model for ``horizon`` steps, and differentiates through them all.
    """
    device = resolve_device(setting.device)
    G = _family(family, setting.corpus).to(device)
    outer_loss = ProperLoss(metric_utility(metric, setting.corpus)).to(device)
    hyperparameters = [weight for name, weight in G.named_parameters() if name.endswith("mixing")]
    optimiser, rng = torch.optim.Adam(hyperparameters, betas=(0.7, 0.99)), generator(seed, "judged")
    for run in range(runs):
        model, batches = start(replace(setting, steps=horizon), seed + run)
        rows = rng.permutation(len(setting.corpus.validation.inputs))[:VALIDATION_WINDOWS]
        x, y = (torch.tensor(part[rows], device=device) for part in setting.corpus.validation)
        with sdpa_kernel(SDPBackend.MATH), parametrize.cached():  # fused kernels differentiate once
            weights = _unrolled_adam(model, ProperLoss(G, utility_grad=True), batches, lr)
            outer_loss(_logits(model, weights, x), y).backward(inputs=hyperparameters)
        for weight in hyperparameters:  # one erratic run must not outweigh the rest
            weight.grad = nn.functional.normalize(weight.grad.nan_to_num(), dim=None)  # type: ignore
        optimiser.param_groups[0]["lr"] = LEARNING_RATES[metric] * (1 - run / runs)
        optimiser.step()
        optimiser.zero_grad()
    for module in list(G.modules()):
        for name in list(getattr(module, "parametrizations", ())):
            parametrize.remove_parametrizations(module, name)
    return G.cpu()


def _unrolled_adam(model: Any, loss: ProperLoss, batches: list[tuple], lr: float) -> Tensor:
    """The flattened weights after Adam's steps, as a differentiable function of the loss."""
    weights = nn.utils.parameters_to_vector(model.parameters())
    first_moment = second_moment = torch.zeros_like(weights)
    for step, (schedule, x, y) in enumerate(batches, 1):
        (grad,) = torch.autograd.grad(
            loss(_logits(model, weights, x), y), weights, create_graph=True
        )
        first_moment = grad.lerp(first_moment, BETAS[0])
        second_moment = (grad**2).lerp(second_moment, BETAS[1])
        step_size = lr * schedule * (1 - BETAS[1] ** step) ** 0.5 / (1 - BETAS[0] ** step)
        weights = weights - step_size * first_moment * (second_moment + 1e-16).rsqrt()
    return weights


def _logits(model: Any, weights: Tensor, x: Tensor) -> Tensor:
    shapes = {name: weight.shape for name, weight in model.named_parameters()}
    parts = weights.split([shape.numel() for shape in shapes.values()])
    named = {name: part.view(shapes[name]) for name, part in zip(shapes, parts, strict=True)}
    hidden = functional_call(model, named, (x,))
    return nn.functional.linear(hidden, named.get("head", model.head), named["bias"])


def _family(name: str, corpus: Corpus) -> Utility:
    """The initial utility: equal weights, or a weak quadratic term in the embeddings."""
    rarity = np.log(corpus.counts + 1.0)
    rarity = (np.average(rarity, weights=corpus.counts) - rarity) / 2
    features = np.column_stack([corpus.directions, rarity, 2.0 * corpus.important])
    size, rank = corpus.directions.shape
    if name == "Diagonal":
        G = WeightedEntropy(size)
        return parametrize.register_parametrization(G, "raw_weights", _LinearInFeatures(features))  # type: ignore
    term = Quadratic.from_factor(corpus.directions / 2)
    parametrize.register_parametrization(term, "factor", _LinearInFeatures(features, rank))
    return ConvexSum(Shannon(), term)


class _LinearInFeatures(nn.Module):
    """Adds a linear function of each token's features to its parameters.

    A run sees most tokens too seldom to learn a separate parameter for each.
    """

    features: Tensor

    def __init__(self, features: np.ndarray, *columns: int) -> None:
        super().__init__()
        self.register_buffer("features", torch.tensor(features, dtype=torch.float32))
        self.mixing = nn.Parameter(torch.zeros(features.shape[1], *columns))

    def forward(self, values: Tensor) -> Tensor:
        return values + self.features @ self.mixing / np.sqrt(self.mixing[0].numel())
