"""What a score costs in time. Each function is one trial, so that nothing else runs beside it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch

from calibthesis._random import generator
from calibthesis._training.device import resolve_device
from calibthesis.experiments.language.methods import CLUSTERS, LOG, PAIR
from calibthesis.experiments.language.training import Training
from calibthesis.experiments.shared.timing import seconds
from calibthesis.experiments.shared.trials import Run, run_one
from calibthesis.language import (
    convex_network_utility,
    corpus_utility,
    linear_proper_loss,
    semantic_utility,
)
from calibthesis.pipeline.estimates import tidy
from calibthesis.scoring import Shannon, Utility

TIMED_STEPS, WARM_UP = 100, 10
RANK, REPEATS = 16, 8


def study(run: Run, size: Sequence[int], device: str) -> pd.DataFrame:
    """The rows of :func:`output_layer`, for a size of vocabulary, width and tokens."""
    vocabulary, width, tokens = size
    trial = partial(output_layer, vocabulary, width, tokens, RANK, REPEATS, device)
    return run_one(run, "times", trial, timed=True)


def output_layer(
    vocabulary: int, width: int, tokens: int, rank: int, repeats: int, device: str
) -> pd.DataFrame:
    """The seconds for a forward and backward pass through the output layer and each loss."""
    rng, target_device = generator(0, "cost"), resolve_device(device)
    hidden, head = (rng.standard_normal((n, width), np.float32) / 8 for n in (tokens, vocabulary))
    layer = [torch.from_numpy(part).to(target_device).requires_grad_() for part in (hidden, head)]
    target = torch.from_numpy(rng.integers(vocabulary, size=tokens)).to(target_device)
    utilities = {
        LOG: Shannon(),
        CLUSTERS: corpus_utility(rng.zipf(1.1, vocabulary) % vocabulary, vocabulary).to(
            target_device
        ),
        "Low rank": semantic_utility(head[:, :rank], rank=rank).to(target_device),
        "Input-convex": convex_network_utility(head[:, :rank], rank=rank).to(target_device),
    }

    def step(G: Utility) -> None:
        torch.autograd.grad(linear_proper_loss(layer[0], layer[1], target, G), layer)

    rows = tidy(
        ("noise", name, k, {"seconds": seconds(partial(step, G), target_device)})
        for k in range(-1, repeats)
        for name, G in utilities.items()
    )
    return rows[rows.seed >= 0]  # the first round loads the kernels


def training_times(base: Training) -> dict[str, dict[str, float]]:
    """The seconds to make each loss from the text, and the mean for a step. The two take turns."""
    device, sample = resolve_device(base.device), base.sample
    runs = {name: replace(base, method=method).updates() for name, method in PAIR.items()}
    turns = [
        {name: seconds(updates.__next__, device) for name, updates in runs.items()}
        for _ in range(1 + min(TIMED_STEPS, base.setting.steps))
    ]
    step = pd.DataFrame(turns[1:]).tail(TIMED_STEPS - WARM_UP).mean()
    clustering = seconds(partial(corpus_utility, sample.train, len(sample.words)), device)
    prepare = {LOG: 0.0, CLUSTERS: clustering}
    return {name: {"prepare": prepare[name], "step": step[name]} for name in PAIR}
