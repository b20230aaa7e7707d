"""What a score costs in time. Each function is one trial, so that nothing else runs beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from calibthesis._random import generator
from calibthesis._training.device import resolve_device
from calibthesis.experiments.language.training import Setting, updates
from calibthesis.experiments.shared.timing import seconds
from calibthesis.experiments.shared.trials import Run, run_one
from calibthesis.language import convex_network_utility, linear_proper_loss, semantic_utility
from calibthesis.pipeline.estimates import tidy
from calibthesis.scoring import Shannon, Utility

TIMED_STEPS = 20


def study(run: Run, size: Sequence[int], rank: int, repeats: int, device: str) -> pd.DataFrame:
    """The rows of :func:`output_layer`, for a size of vocabulary, width and tokens."""
    vocabulary, width, tokens = size
    trial = partial(output_layer, vocabulary, width, tokens, rank, repeats, device)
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
        "Log": Shannon(),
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


def step_seconds(
    cases: Mapping[Any, tuple[Setting, Mapping[str, Utility]]], seeds: Sequence[int]
) -> dict[tuple[Any, str, int], float]:
    """The median time of a step of training, by case, method and seed. The methods take turns."""
    medians: dict[Any, float] = {}
    for case, (setting, utilities) in cases.items():
        short, target_device = replace(setting, steps=TIMED_STEPS), resolve_device(setting.device)
        for seed in seeds:
            runs = {method: updates(short, G, 1e-3, seed) for method, G in utilities.items()}
            times = [
                {m: seconds(r.__next__, target_device) for m, r in runs.items()}
                for _ in range(TIMED_STEPS)
            ]
            medians |= {(case, m, seed): time for m, time in pd.DataFrame(times).median().items()}
    return medians
