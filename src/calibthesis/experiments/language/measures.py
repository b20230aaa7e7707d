"""What is measured of a trained model, on the windows that were held out."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from calibthesis._random import integer_seed
from calibthesis.experiments.language.corpus import Sample

BANDS = {"0": 0, "1–9": 1, "10–99": 10, "100–999": 100, "1,000+": 1000}  # counts in training
LEVELS = (0.5, 0.9)  # of central prediction intervals
PROMPTS, PROMPT_TOKENS, TOP_K = 3, 5, 40


@torch.no_grad()
def text_scores(model: nn.Module, sample: Sample) -> dict[str, float]:
    """The mean log loss, and its mean and share of the tokens in each band of frequency."""
    parts = [nn.functional.nll_loss(*pair, reduction="none") for pair in _forecasts(model, sample)]
    losses = pd.Series(torch.cat(parts).tolist())
    counts = sample.counts[sample.held_out[:, 1:].ravel()]
    scores = {"loss": losses.mean()}
    bands = pd.cut(counts, [*BANDS.values(), np.inf], right=False, labels=list(BANDS))
    for band, part in losses.groupby(bands, observed=True):
        scores |= {f"loss {band}": part.mean(), f"share {band}": len(part) / len(losses)}
    return scores


@torch.no_grad()
def number_scores(model: nn.Module, sample: Sample) -> dict[str, float]:
    """The log loss, the CRPS, the median's absolute error, and each interval's coverage.

    Token i is the number i. An outcome that straddles an interval's end counts as partly covered,
    which is the mean over its randomised probability integral transform.
    """
    parts = []
    for log_p, y in _forecasts(model, sample):
        cdf, log_p_y = log_p.double().exp().cumsum(1), log_p.gather(1, y[:, None])
        tails, top = (1 - cdf.new_tensor(LEVELS)) / 2, cdf.gather(1, y[:, None])
        below, within = (
            1 - ((top - end) / log_p_y.double().exp()).clamp(0, 1) for end in (tails, 1 - tails)
        )
        reached = torch.arange(cdf.shape[1], device=y.device) >= y[:, None]
        crps, error = (cdf - reached.to(cdf)).square().sum(1), ((cdf < 0.5).sum(1) - y).abs()
        parts.append(torch.column_stack([-log_p_y, crps, error, within - below]))
    names = ["loss", "crps", "error", *(f"coverage {level}" for level in LEVELS)]
    return dict(zip(names, torch.cat(parts).mean(0).tolist(), strict=True))


@torch.no_grad()
def continuations(model: nn.Module, sample: Sample) -> dict[str, str]:
    """For the start of the first held-out windows, the model's random continuation."""
    device, words = next(model.parameters()).device, np.array(sample.words)
    tokens = torch.tensor(sample.held_out[:PROMPTS, :PROMPT_TOKENS]).long()
    stream = torch.Generator().manual_seed(integer_seed(sample.seed, "continuations"))
    while tokens.shape[1] < sample.held_out.shape[1]:
        top = model(tokens.to(device))[:, -1].cpu().topk(min(TOP_K, len(words)))
        drawn = top.values.softmax(1).multinomial(1, generator=stream)
        tokens = torch.cat([tokens, top.indices.gather(1, drawn)], 1)
    spelled = words[tokens.numpy()]
    return {"".join(row[:PROMPT_TOKENS]): "".join(row[PROMPT_TOKENS:]) for row in spelled}


def _forecasts(model: nn.Module, sample: Sample) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields log probabilities, shape (n, V), and the tokens that came next."""
    windows = torch.tensor(sample.held_out, device=next(model.parameters()).device).long()
    for batch in windows.split(16):
        yield model(batch[:, :-1]).flatten(0, 1).log_softmax(1), batch[:, 1:].flatten()
