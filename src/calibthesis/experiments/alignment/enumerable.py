"""A language so small that every sentence can be listed, and every expectation is a sum."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from calibthesis._checks import Array
from calibthesis._random import generator, integer_seed
from calibthesis.experiments.alignment.objectives import learn_mixture, objective
from calibthesis.language import SequenceKernel, kernel_score, sequence_score
from calibthesis.scoring import Brier, Shannon

LETTERS, LONGEST = 3, 5
STOP, PADDING = LETTERS, -100
TOKENS = LETTERS + 1
# The share of labels that is swapped: at random if noisy, and in the clearest pairs if outlying.
LABELS = {"clean": 0.0, "noisy": 0.2, "outlying": 0.05}
_RATE = 0.15


class World:
    """A reference policy and a reward, each with one number for every pair of adjacent tokens.

    A policy is a table of logits by position, previous token and next token. The optimal policy at
    any KL penalty is such a table.
    """

    def __init__(self, seed: int) -> None:
        words = [w for n in range(LONGEST + 1) for w in product(range(LETTERS), repeat=n)]
        self.sentences = torch.tensor([[*w, STOP, *[PADDING] * LONGEST][:LONGEST] for w in words])
        previous = torch.nn.functional.pad(self.sentences[:, :-1].clamp(min=0), (1, 0), value=STOP)
        self.contexts = torch.arange(LONGEST) * TOKENS + previous
        self.mask = self.sentences != PADDING
        self.lengths = self.mask.sum(1)
        cells = torch.nn.functional.one_hot(
            self.contexts * TOKENS + self.sentences.clamp(min=0), LONGEST * TOKENS**2
        )
        self.transition_counts = (cells * self.mask[..., None]).sum(1).float()
        logits, rewards = torch.tensor(generator(seed, "world").normal(size=(2, TOKENS, TOKENS)))
        self.start = (logits / 2 - (torch.arange(TOKENS) == STOP) / 2).float().repeat(LONGEST, 1)
        self.reference = self.log_prob(self.start)
        reward = self.transition_counts @ rewards.float().repeat(LONGEST, 1).flatten()
        reward = reward - self.reference.exp() @ reward
        self.reward = 2 * reward / (self.reference.exp() @ reward**2).sqrt()

    def log_prob(self, policy: Tensor) -> Tensor:
        """The log probability of every sentence, for policies with any leading axes."""
        return policy.log_softmax(-1).flatten(-2) @ self.transition_counts.T

    def optimal(self, beta: Any) -> Tensor:
        """The log probabilities that maximise reward less ``beta`` times KL."""
        return (self.reference + self.reward / beta).log_softmax(-1)

    def gain_and_kl(self, log_prob: Tensor) -> tuple[Array, Array]:
        p = log_prob.exp()
        return (p @ self.reward).numpy(), (p * (log_prob - self.reference)).sum(-1).numpy()

    def frontier(self, kl: Array) -> Array:
        """The most reward that any policy can gain at each KL."""
        gains, kls = self.gain_and_kl(self.optimal(torch.logspace(2, -1.5, 400)[:, None]))
        return np.interp(np.sqrt(kl.clip(0)), np.sqrt([0, *kls]), [0, *gains])

    def pairs(self, count: int, labels: str, rng: np.random.Generator) -> Tensor:
        """Winners and losers by the Bradley–Terry model, with some swapped as ``LABELS`` says."""
        p = self.reference.double().softmax(-1).numpy()
        drawn = torch.from_numpy(rng.choice(len(p), (2, count), p=p))
        gaps = self.reward[drawn[0]] - self.reward[drawn[1]]
        kept = rng.random(count) < gaps.sigmoid().numpy()
        order = np.argsort(-gaps.abs().numpy(), kind="stable")
        swapped = order if labels == "outlying" else rng.permutation(count)
        kept[swapped[: round(LABELS[labels] * count)]] ^= True
        return drawn.where(torch.from_numpy(kept), drawn.flip(0))


def preferences(
    methods: Sequence[str], betas: Sequence[float], count: int, labels: str, steps: int, seed: int
) -> dict[str, Any]:
    """The exact scores of a policy for each method and β, and the learned mixture's weights."""
    world = World(seed)
    pairs = world.pairs(count, labels, generator(seed, "pairs"))
    gaps = (world.transition_counts[pairs[0]] - world.transition_counts[pairs[1]]).numpy()
    weights = learn_mixture(gaps[count // 4 :], gaps[: count // 4], 1e-3, "cpu")
    tables = []
    for method in methods:
        policies = _minimise(
            _pair_loss(world, objective(method, 1, weights), pairs, betas),
            world.start.repeat(len(betas), 1, 1),
            steps,
            _RATE,
        )
        log_prob = world.log_prob(policies)
        gain, kl = world.gain_and_kl(log_prob)
        columns = {"gain": gain, "kl": kl, "share": gain / world.frontier(kl)}
        columns["correlation"] = _correlation(log_prob - world.reference, world)
        tables.append(pd.DataFrame({"method": method, "beta": betas} | columns))
    return {"policies": pd.concat(tables, ignore_index=True), "weights": weights}


def _pair_loss(
    world: World, loss: Callable[..., Tensor], pairs: Tensor, betas: Sequence[float]
) -> Callable[[Tensor], Tensor]:
    """The summed loss of one policy per β. β scales the inputs, as it does a margin."""
    scale = torch.tensor(betas)[:, None]
    reference = (scale * world.reference)[:, pairs].unbind(1)
    lengths = world.lengths.expand(len(betas), -1)[:, pairs].unbind(1)

    def total(policies: Tensor) -> Tensor:
        log_prob = (scale * world.log_prob(policies)).index_select(1, pairs.flatten())
        return loss(log_prob.chunk(2, 1), reference, lengths)

    return total


def _correlation(implied: Tensor, world: World) -> Array:
    p = world.reference.exp()
    implied = implied - (implied @ p)[:, None]
    return ((implied * world.reward) @ p / (implied**2 @ p * (world.reward**2 @ p)).sqrt()).numpy()


def fit_sentence_score(method: str, count: int, steps: int, seed: int) -> dict[str, float]:
    """How far from the target a policy ends, after training on a sentence-level score.

    The target, which supplies the training sentences, is the optimal policy at β = 2.
    """
    world = World(seed)
    rng = torch.Generator().manual_seed(integer_seed(seed, "imitation"))
    target = world.optimal(2).exp()
    data = torch.multinomial(target, count, True, generator=rng)
    shares = torch.bincount(data, minlength=len(target)) / count
    kernel = SequenceKernel(bandwidth=0.5)

    def summed(policy: Tensor) -> Tensor:
        G = Brier() if "Brier" in method else Shannon()
        scores = sequence_score(policy[world.contexts], world.sentences, G)
        return -shares @ (scores / world.lengths if method.startswith("Mean") else scores)

    def sampled(policy: Tensor) -> Tensor:
        log_prob = world.log_prob(policy)
        observed = world.sentences[data[torch.randint(count, (128,), generator=rng)]]
        drawn = torch.multinomial(log_prob.exp(), 128 * 8, True, generator=rng).view(128, 8)
        samples = world.sentences[drawn]
        if method == "Kernel, sampled":
            return -kernel_score(samples, observed, log_prob=log_prob[drawn], kernel=kernel).mean()
        similarity = kernel(samples, observed[:, None])
        return -((similarity - similarity.mean(1, keepdim=True)) * log_prob[drawn]).mean()

    def exact(policy: Tensor) -> Tensor:
        p = world.log_prob(policy).exp()
        return p @ gram @ (p - 2 * shares)

    gram = kernel(world.sentences[:, None], world.sentences)
    loss = exact if method == "Kernel, exact" else sampled if "Kernel" in method else summed
    # Gradients from samples are noisy, so they need smaller steps, and more of them.
    schedule = (3 * steps, _RATE / 5) if loss is sampled else (steps, _RATE)
    p = world.log_prob(_minimise(loss, world.start.clone(), *schedule)).exp()
    return {
        "distance": float((p - target).abs().sum() / 2),
        "quarter": float((world.reference.exp() - target).abs().sum() / 8),
        "length": float((p - target) @ world.lengths.float()),
        "entropy": float(torch.special.entr(p).sum() - torch.special.entr(target).sum()),
    }


def _minimise(loss: Callable[[Tensor], Tensor], policy: Tensor, steps: int, rate: float) -> Tensor:
    optimiser = torch.optim.Adam([policy.requires_grad_()], fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = rate * (1 - step / steps)
        optimiser.zero_grad()
        loss(policy).backward()
        optimiser.step()
    return policy.detach()
