"""Tunes adapters on stored pairs of responses, with the same search for every method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis._training.device import resolve_device
from calibthesis.experiments.alignment import objectives
from calibthesis.experiments.alignment.steering import Adapter, Pool, Responses
from calibthesis.experiments.shared.search import search
from calibthesis.experiments.shared.trials import Run

METHODS = ("Behaviour", *objectives.METHODS)
_FIRST_RATE, _FIRST_BETA = 0.06, 0.5  # where the searches start


@dataclass(frozen=True)
class Recipe:
    rank: int
    steps: int
    batch: int  # pairs
    budget: float  # of KL, in nats
    device: str


class Pairs(NamedTuple):
    """Rows of the pool, shape (2, pairs), with the labelled winner first."""

    train: Array
    validation: Array


class Learned(NamedTuple):
    mixture: Array  # the weight of each order
    token_reward: Array  # of each token in the pool's table


class Tuned(NamedTuple):
    adapters: dict[tuple[str, int], Adapter]
    searches: dict[tuple[str, str, int], pd.Series]  # by setting, method and seed


def tune(
    run: Run,
    pool: Pool,
    pairs: Mapping[int, Pairs],
    searched_on: Mapping[int, int],
    methods: Sequence[str],
    recipe: Recipe,
) -> Tuned:
    """Adapters by method and seed. The seed ``searched_on[s]`` chooses the settings of seed s."""
    learned = run(
        "utilities", {s: partial(learn, pool, value, recipe.device) for s, value in pairs.items()}
    )

    def trial(call: Any, method: str, seed: int, beta: float, rate: float) -> partial:
        return partial(call, pool, pairs[seed], learned[seed], recipe, method, beta, rate, seed)

    def at_rate(key: tuple[str, int], rate: float, _: int) -> partial:
        return trial(validation_loss, *key, _FIRST_BETA, rate)

    def at_beta(key: tuple[str, int], beta: float, _: int) -> partial:
        return trial(validation_loss, *key, beta, rates[key].idxmin())

    keys = list(product(methods, sorted(set(searched_on.values()))))
    rates = search(run, "learning rates", at_rate, dict.fromkeys(keys, _FIRST_RATE), [0], 3)
    starts = {(method, seed): _FIRST_BETA for method, seed in keys if method != "Supervised"}
    betas = search(run, "β", at_beta, starts, [0], 3)
    trials = {}
    for method, (seed, searched) in product(methods, searched_on.items()):
        beta = betas[method, searched].idxmin() if (method, searched) in betas else _FIRST_BETA
        trials[method, seed] = trial(fit, method, seed, beta, rates[method, searched].idxmin())
    by_setting = {"Learning rate": rates, "β": betas}
    searches = {(name, m, s): part[m, s] for name, part in by_setting.items() for m, s in part}
    return Tuned(run("adapters", trials), searches)


def learn(pool: Pool, pairs: Pairs, device: str) -> Learned:
    """The mixture's weights and each token's reward, from a linear Bradley–Terry reward model.

    A response's features are its tokens' embeddings, less their expectations under the reference.
    """
    responses, table = pool.responses.on("cpu"), torch.tensor(pool.table)
    chosen = torch.nn.functional.one_hot(
        responses.choice.clamp(min=0), responses.reference.shape[-1]
    )
    residuals = (chosen - responses.reference.exp()) * (responses.choice >= 0)[..., None]
    features = torch.nn.functional.embedding_bag(
        responses.candidates.flatten(1), table, mode="sum", per_sample_weights=residuals.flatten(1)
    ).numpy()
    train, validation = (np.subtract(*features[part]) for part in (pairs.train, pairs.validation))
    both, wins = np.r_[train, -train], np.arange(2 * len(train)) < len(train)
    fits = [
        LogisticRegression(C=C, fit_intercept=False).fit(both, wins) for C in 0.1 ** np.arange(5)
    ]
    best = max(fits, key=lambda fit: fit.predict_log_proba(validation)[:, 1].mean())
    token_reward = pool.table @ best.coef_[0]
    mixture = objectives.learn_mixture(train, validation, 0.3, device)
    return Learned(mixture, (token_reward / token_reward.std()).astype(np.float32))


def fit(
    pool: Pool,
    pairs: Pairs,
    learned: Learned,
    recipe: Recipe,
    method: str,
    beta: float,
    rate: float,
    seed: int,
) -> Adapter:
    """A trained adapter, rescaled so that its KL on the training responses equals the budget."""
    device, rng = resolve_device(recipe.device), generator(seed, "batches")
    table, token_reward = (
        torch.tensor(part, device=device) for part in (pool.table, learned.token_reward)
    )
    adapter = Adapter(pool.responses.hidden.shape[-1], recipe.rank, seed).to(device)
    optimiser = torch.optim.Adam(adapter.parameters(), fused=True)
    loss = objectives.objective(method, beta, learned.mixture)
    for step in range(recipe.steps):
        rows = pairs.train[:, rng.integers(pairs.train.shape[1], size=recipe.batch)]
        batch = pool.responses[rows[0] if method == "Behaviour" else rows.ravel()].on(device)
        log_p = adapter.log_probs(batch, table)
        optimiser.param_groups[0]["lr"] = rate * (1 - step / recipe.steps)
        optimiser.zero_grad()
        if method == "Behaviour":
            behaviour_loss(batch, log_p, token_reward, beta).backward()
        else:
            totals = batch.total(log_p), batch.total(batch.reference), batch.lengths
            loss(*(part.chunk(2) for part in totals)).backward()
        optimiser.step()
    optimiser.zero_grad()
    sample = pool.responses[rng.permutation(np.unique(pairs.train))[:512]].on(device)
    adapter.up.data /= adapter.up.data.norm()  # a tiny KL would be lost in rounding
    for _ in range(6):  # KL grows about as the square
        adapter.up.data *= (recipe.budget / adapter.kl(sample, table).mean()).sqrt()
    return adapter.cpu()


def behaviour_loss(
    winners: Responses, log_p: Tensor, token_reward: Tensor, strength: float
) -> Tensor:
    """Per token, the loss of Shannon's utility plus ``strength`` × the squared expected reward."""
    rewards = token_reward[winners.candidates.long()]
    misses = ((log_p.exp() * rewards).sum(-1, keepdim=True) - rewards) ** 2
    return winners.total(strength * misses - log_p).sum() / winners.lengths.sum()


def validation_loss(pool: Pool, pairs: Pairs, *arguments: Any) -> float:
    """Minus the mean margin on the validation pairs. At equal KL, reward follows that margin."""
    return -float(margins(pool, fit(pool, pairs, *arguments), pairs.validation).mean())


@torch.no_grad()
def margins(pool: Pool, adapter: Adapter, pairs: Array) -> Array:
    """The winner's log π / π₀ less the loser's."""
    rows, places = np.unique(pairs, return_inverse=True)
    batch = pool.responses[rows].on("cpu")
    log_p = adapter.log_probs(batch, torch.tensor(pool.table))
    return np.subtract(*batch.total(log_p - batch.reference).numpy()[places])


def agreement(pool: Pool, adapter: Adapter, pairs: Array) -> float:
    """How often the policy orders pairs as they were labelled. A tie counts as half."""
    return float(np.sign(margins(pool, adapter, pairs)).mean() + 1) / 2
