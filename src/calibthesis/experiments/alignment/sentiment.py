"""The trials of DPO's experiment on controlled sentiment that need the pretrained models."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis._training.device import resolve_device
from calibthesis.data.pretrained import Pretrained
from calibthesis.experiments.alignment.steering import (
    Adapter,
    Responses,
    embedding_table,
    sample,
    sentence_ends,
)
from calibthesis.language import causal_lm_loss
from calibthesis.scoring import Shannon

DRAWS = 4  # responses to a prompt, which make six pairs
QUESTION = "Review: {}\nIs this review positive or negative?"
_ROWS, _BATCH, _RATE = 400, 16, 0.005  # sampled together; of the supervised stage


@dataclass(frozen=True)
class Protocol:
    """``supervised`` holds the weights that the supervised stage changed in the model."""

    model: Pretrained
    labeller: Pretrained
    judge: Pretrained
    prompt_tokens: int
    longest: int
    top_k: int
    device: str
    supervised: Mapping[str, Array] = field(default_factory=dict)

    def reference(self) -> Any:
        model = deepcopy(self.model.language_model())
        model.load_state_dict(
            {k: torch.tensor(v) for k, v in self.supervised.items()}, strict=False
        )
        return model.to(resolve_device(self.device))


def distinct_prefixes(protocol: Protocol, texts: Sequence[str], count: int) -> Array:
    """The first tokens of ``count`` texts, a prompt and a response long. No prompt repeats."""
    encoded = protocol.model.tokenizer()([text[:400] for text in texts])["input_ids"]
    size = protocol.prompt_tokens + protocol.longest
    distinct = {
        tuple(ids[: protocol.prompt_tokens]): ids[:size] for ids in encoded if len(ids) >= size
    }
    if len(distinct) < count:
        raise ValueError(f"{count} prompts are needed, but the texts open in {len(distinct)} ways")
    return generator(0, "openings").permutation(np.array([*distinct.values()]))[:count]


def supervised_fine_tune(
    protocol: Protocol, windows: Array
) -> tuple[dict[str, Array], list[float]]:
    """The biases and norms after one epoch of tuning, and the held-out loss before and after."""
    model = protocol.reference()
    tuned = {name: p.requires_grad_() for name, p in model.named_parameters() if p.ndim == 1}
    optimiser, tokens = torch.optim.Adam(tuned.values()), torch.tensor(windows, device=model.device)

    def loss(batch: Tensor) -> Tensor:
        return causal_lm_loss(model, Shannon(), batch, labels=batch)

    held_out, batches = tokens[: len(tokens) // 10], tokens[len(tokens) // 10 :].split(_BATCH)
    before = torch.no_grad()(loss)(held_out).item()
    for step, batch in enumerate(batches):
        optimiser.param_groups[0]["lr"] = _RATE * (1 - step / len(batches))
        optimiser.zero_grad()
        loss(batch).backward()
        optimiser.step()
    weights = {name: p.detach().cpu().numpy() for name, p in tuned.items()}
    return weights, [before, torch.no_grad()(loss)(held_out).item()]


def respond(protocol: Protocol, prompts: Array, seed: int) -> tuple[Responses, Array]:
    """The reference's responses, and the labeller's rating of each."""
    repeated = prompts.repeat(DRAWS, 0)
    (responses,) = _generate(protocol, repeated, [None], generator(seed, "responses"))
    return responses.stored(), labeller_ratings(protocol, _texts(protocol, repeated, responses))


def evaluate(
    protocol: Protocol, prompts: Array, policies: dict[Any, Adapter], seed: int
) -> dict[Any, pd.DataFrame]:
    """Each policy's responses: text, reward, KL and length. The key ``None`` is the reference."""
    device = resolve_device(protocol.device)
    table = torch.tensor(embedding_table(protocol.model), device=device)
    adapters = {None: None} | {key: deepcopy(a).to(device) for key, a in policies.items()}
    sampled = _generate(protocol, prompts, list(adapters.values()), generator(seed, "test"))
    texts = [_texts(protocol, prompts, responses) for responses in sampled]
    rewards = judge_ratings(protocol, list(chain(*texts))).reshape(len(sampled), -1)
    tables = {}
    for i, (key, adapter) in enumerate(adapters.items()):
        kl = 0.0 if adapter is None else adapter.kl(sampled[i], table).cpu()
        columns = {"reward": rewards[i], "kl": kl, "length": sampled[i].lengths.cpu()}
        tables[key] = pd.DataFrame({"text": texts[i]} | columns)
    return tables


def labeller_ratings(protocol: Protocol, texts: Sequence[str]) -> Array:
    """The classifier's probability of its last class, which must be the positive one."""
    classifier = protocol.labeller.classifier(resolve_device(protocol.device))
    return _ratings(protocol.labeller, classifier.device, lambda x: classifier(x).logits, texts)


def judge_ratings(protocol: Protocol, texts: Sequence[str]) -> Array:
    """The probability that the judge answers "positive", and not "negative"."""
    judge = protocol.judge.seq2seq_model(resolve_device(protocol.device))
    answers = [ids[0] for ids in protocol.judge.tokenizer()(["negative", "positive"])["input_ids"]]

    def logits(x: Tensor) -> Tensor:
        start = torch.full_like(x[:, :1], judge.config.decoder_start_token_id)
        return judge(x, decoder_input_ids=start, use_cache=False).logits[:, 0, answers]

    return _ratings(protocol.judge, judge.device, logits, list(map(QUESTION.format, texts)))


@torch.no_grad()
def _ratings(
    model: Pretrained,
    device: torch.device,
    logits: Callable[[Tensor], Tensor],
    texts: Sequence[str],
) -> Array:
    distinct = list(dict.fromkeys(texts))
    tokens = pd.Series(model.tokenizer()(distinct)["input_ids"], distinct)
    ratings = pd.Series(np.nan, distinct)
    for _, group in tokens.groupby(tokens.map(len)):  # equal lengths need no padding
        outputs = torch.cat([*map(logits, torch.tensor(group.tolist(), device=device).split(64))])
        ratings[group.index] = outputs.double().softmax(-1)[:, -1].cpu().numpy()
    return ratings[list(texts)].to_numpy()


def _generate(
    protocol: Protocol, prompts: Array, adapters: Sequence[Adapter | None], rng: np.random.Generator
) -> list[Responses]:
    model = protocol.reference()
    table = torch.tensor(embedding_table(protocol.model), device=model.device)
    size, width = model.get_output_embeddings().weight.shape
    ends = sentence_ends(protocol.model.tokenizer(), size)
    policies = [adapter or Adapter(width, 1, 0).to(model.device) for adapter in adapters]
    parts = [
        sample(model, table, batch, policies, ends, protocol.longest, protocol.top_k, rng)
        for batch in np.array_split(prompts, -(-len(prompts) * min(len(policies), 4) // _ROWS))
    ]
    columns = [
        torch.cat([part.unflatten(0, (len(policies), -1)) for part in column], 1)
        for column in zip(*(vars(part).values() for part in parts), strict=True)
    ]
    return [Responses(*fields) for fields in zip(*columns, strict=True)]


def _texts(protocol: Protocol, prompts: Array, responses: Responses) -> list[str]:
    tokens = responses.candidates.gather(-1, responses.choice.clamp(min=0)[..., None])[..., 0]
    rows = zip(prompts.tolist(), tokens.tolist(), responses.lengths.tolist(), strict=True)
    return protocol.model.tokenizer().decode([prompt + ids[:n] for prompt, ids, n in rows])
