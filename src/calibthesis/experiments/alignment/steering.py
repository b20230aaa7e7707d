"""A small adapter on a frozen language model, and sampling from several such policies at once.

The reference policy is the frozen model, sampled among its k likeliest tokens. An adapter adds a
term of low rank to their logits, and so moves probability among those same tokens. Once a
response's hidden states and candidates are stored, training needs the frozen model no more.
"""

import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis.data.pretrained import Pretrained
from calibthesis.language import principal_directions

DIRECTIONS = 128  # of the embeddings, along which an adapter can move


@dataclass(frozen=True)
class Responses:
    """Arrays or tensors with a row for each response and a column for each position in it."""

    hidden: Any  # (n, T, d)
    candidates: Any  # (n, T, k)
    reference: Any  # their log probabilities, (n, T, k)
    choice: Any  # the position of the token among them, or -1 after the end, (n, T)

    def __getitem__(self, rows: Any) -> "Responses":
        return Responses(*(part[rows] for part in vars(self).values()))

    def on(self, device: Any) -> "Responses":
        return Responses(*(torch.tensor(part, device=device) for part in vars(self).values()))

    def stored(self) -> "Responses":
        return Responses(*(part.cpu().numpy() for part in vars(self).values()))

    @property
    def lengths(self) -> Any:
        return (self.choice >= 0).sum(1)

    def total(self, log_p: Tensor) -> Tensor:
        """The sum of the chosen tokens' entries along each response."""
        chosen = log_p.gather(-1, self.choice.clamp(min=0)[..., None])[..., 0]
        return (chosen * (self.choice >= 0)).sum(-1)


@dataclass(frozen=True)
class Pool:
    """Responses whose candidates are rows of ``table``, the embeddings of those that occur."""

    responses: Responses
    table: Array


def gather(model: Pretrained, parts: Sequence[Responses]) -> Pool:
    """One pool of all these responses, with the embeddings of only the tokens that occur."""
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    responses = Responses(*map(np.concatenate, columns))
    used, rows = np.unique(responses.candidates, return_inverse=True)
    return Pool(replace(responses, candidates=rows.astype(np.int32)), embedding_table(model)[used])


class Adapter(nn.Module):
    """Adds ``e U (1, tanh(A h))`` to the logit of the token with embedding e. U starts at zero."""

    def __init__(self, width: int, rank: int, seed: int) -> None:
        super().__init__()
        start = generator(seed, "adapter").normal(size=(width, rank - 1))
        self.down = nn.Parameter(torch.tensor(start / 100, dtype=torch.float32))
        self.up = nn.Parameter(torch.zeros(min(width, DIRECTIONS), rank))

    def forward(self, hidden: Tensor, features: Tensor, reference: Tensor) -> Tensor:
        """Log probabilities of the candidates, whose ``features`` are ``e @ self.up``."""
        gates = nn.functional.pad((hidden.float() @ self.down).tanh(), (1, 0), value=1)
        return (reference + (features * gates[..., None, :]).sum(-1)).log_softmax(-1)

    def log_probs(self, responses: Responses, table: Tensor) -> Tensor:
        # One rank at a time: torch is several times slower on a matrix of so few columns.
        rows = responses.candidates.flatten().long()
        by_rank = torch.stack([(table @ column).gather(0, rows) for column in self.up.T])
        features = by_rank.T.unflatten(0, responses.candidates.shape)
        return self(responses.hidden, features, responses.reference)

    @torch.no_grad()
    def kl(self, responses: Responses, table: Tensor) -> Tensor:
        """Each response's sum of next-token KLs, an unbiased estimate if the policy sampled it."""
        log_p = self.log_probs(responses, table)
        by_token = (log_p.exp() * (log_p - responses.reference)).sum(-1)
        return (by_token * (responses.choice >= 0)).sum(1)


@cache
def embedding_table(model: Pretrained) -> Array:
    return principal_directions(model.language_model().get_output_embeddings().weight, DIRECTIONS)


def sentence_ends(tokenizer: Any, size: int) -> Tensor:
    texts = tokenizer.backend_tokenizer.decode_batch([[i] for i in range(size)], False)
    ends = [text == tokenizer.eos_token or bool(re.search(r"[.!?\n]", text)) for text in texts]
    return torch.tensor(ends)


@torch.no_grad()
def sample(
    model: Any,
    table: Tensor,
    prompts: Array,
    policies: Sequence[Adapter],
    ends: Tensor,
    longest: int,
    top_k: int,
    rng: np.random.Generator,
) -> Responses:
    """One response to each prompt from each policy, in rows ordered by policy and then by prompt.

    The policies share their random numbers, so they differ only where they must, and rows that
    agree so far share one pass through the model.
    """
    from transformers import DynamicCache

    device, head, count = model.device, model.get_output_embeddings(), len(prompts)
    rows = len(policies) * count
    features = [table @ policy.up for policy in policies]
    stored = _empty(rows, longest, head.in_features, top_k, device)
    noise = torch.tensor(rng.gumbel(size=(longest, count, top_k)), device=device)
    tokens, node = torch.tensor(prompts, device=device).unique(dim=0, return_inverse=True)
    active, node = torch.arange(rows, device=device), node.repeat(len(policies))
    renamed = "cache" in inspect.signature(model.base_model.forward).parameters
    past, keyword = DynamicCache(), "cache" if renamed else "past_key_values"
    for position in range(longest):
        state = model.base_model(tokens, use_cache=True, **{keyword: past})[0][:, -1]
        logits, candidates = (part[node] for part in head(state).topk(top_k))
        hidden, reference = _standardised(state)[node], logits.log_softmax(-1)
        log_p = torch.empty_like(reference)
        for i, policy in enumerate(policies):
            mask = active // count == i
            log_p[mask] = policy(hidden[mask], features[i][candidates[mask]], reference[mask])
        choice = (log_p + noise[position, active % count]).argmax(-1)
        for store, value in zip(
            vars(stored).values(), (hidden, candidates, reference, choice), strict=True
        ):
            store[active, position] = value
        token = candidates.gather(1, choice[:, None])[:, 0]
        running = ~ends.to(device)[token]
        if not running.any():
            break
        branches, node = torch.stack([node, token], 1)[running].unique(dim=0, return_inverse=True)
        past.reorder_cache(branches[:, 0])
        active, tokens = active[running], branches[:, 1:]
    return stored


@torch.no_grad()
def teacher_force(
    model: Any,
    prompts: Sequence[list[int]],
    responses: Sequence[list[int]],
    longest: int,
    top_k: int,
) -> Responses:
    """The states and candidates along given responses. Each token is made a candidate."""
    device, head = model.device, model.get_output_embeddings()
    stored = _empty(len(prompts), longest, head.in_features, top_k, device)
    texts = [
        torch.tensor(p + r[:longest], device=device)
        for p, r in zip(prompts, responses, strict=True)
    ]
    states = model.base_model(nn.utils.rnn.pad_sequence(texts, True), use_cache=False)[0]
    for row, (prompt, text) in enumerate(zip(prompts, texts, strict=True)):
        state, tokens = states[row, len(prompt) - 1 : len(text) - 1], text[len(prompt) :, None]
        logits = head(state)
        candidates = logits.scatter(1, tokens, torch.inf).topk(top_k).indices
        values = _standardised(state), candidates, logits.gather(1, candidates).log_softmax(-1), 0
        for store, value in zip(vars(stored).values(), values, strict=True):
            store[row, : len(tokens)] = value
    return stored


def _empty(rows: int, longest: int, width: int, top_k: int, device: torch.device) -> Responses:
    return Responses(
        torch.zeros(rows, longest, width, device=device, dtype=torch.half),
        torch.zeros(rows, longest, top_k, device=device, dtype=torch.long),
        torch.zeros(rows, longest, top_k, device=device),
        torch.full((rows, longest), -1, device=device),
    )


def _standardised(state: Tensor) -> Tensor:
    """The state, scaled by its median size and clipped, since a few coordinates are huge."""
    return (state / state.abs().median(-1, keepdim=True).values).clamp(-3, 3).div(3).half()
