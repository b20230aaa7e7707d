"""Trains a model of the next token under one proper score."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from calibthesis._random import generator
from calibthesis._training.device import resolve_device
from calibthesis.experiments.language.corpus import Corpus, Rows
from calibthesis.experiments.language.measures import measure
from calibthesis.language import linear_proper_loss
from calibthesis.scoring import Utility

CURVE_POINTS, CURVE_WINDOWS = 10, 96  # points of a learning curve, and the windows behind each
BETAS = 0.9, 0.98


@dataclass(frozen=True)
class Setting:
    """A model, built from a seed, with its text and the length of its training."""

    build: Callable[[int], Any]
    corpus: Corpus
    steps: int
    batch: int  # windows
    device: str
    bfloat16: bool = False  # for the products of training


def validation_scores(setting: Setting, G: Utility, lr: float, seed: int) -> dict[str, float]:
    """The scores on the validation set after training."""
    *_, model = updates(setting, G, lr, seed)
    return measure(model, setting.corpus.validation, setting.corpus)


def train_and_test(
    setting: Setting, G: Utility, lr: float, seed: int, test: Rows
) -> tuple[dict[str, float], dict[int, float]]:
    """The final scores, and the log loss along the way on the first of the test windows."""
    checkpoints, curve = np.linspace(0, setting.steps, CURVE_POINTS + 1)[1:].round(), {}
    curve_rows = test.first(CURVE_WINDOWS)
    for step, model in enumerate(updates(setting, G, lr, seed), 1):
        if step in checkpoints:
            curve[step] = measure(model, curve_rows, setting.corpus)["loss"]
    return measure(model, test, setting.corpus), curve


def updates(setting: Setting, G: Utility, lr: float, seed: int) -> Iterator[Any]:
    """Yields the model after each step."""
    model, batches = start(setting, seed)
    optimiser = torch.optim.Adam(model.parameters(), betas=BETAS, eps=1e-12, fused=True)
    G, device = deepcopy(G).to(model.head.device), model.head.device.type
    precision = torch.autocast(device, torch.bfloat16) if setting.bfloat16 else nullcontext()
    for factor, x, y in batches:
        optimiser.param_groups[0]["lr"] = lr * factor
        optimiser.zero_grad()
        with precision:
            loss = linear_proper_loss(model(x), model.head, y, G, bias=model.bias)
        loss.backward()
        optimiser.step()
        yield model


def start(setting: Setting, seed: int) -> tuple[Any, list[tuple]]:
    """A new model, and its batches. No window repeats until all have been seen.

    Each batch comes with its multiplier of the learning rate: a linear warm-up for a tenth of the
    run, and then a linear decay to zero.
    """
    device, steps = resolve_device(setting.device), setting.steps
    model, train = setting.build(seed).to(device), setting.corpus.train
    order = generator(seed, "windows").permutation(len(train.inputs))
    order = np.resize(order, steps * setting.batch)
    inputs, targets = (
        torch.tensor(part[order], device=device).split(setting.batch) for part in train
    )
    factors = [min(10 * k / steps, (steps + 1 - k) / (0.9 * steps), 1) for k in range(1, steps + 1)]
    return model, list(zip(factors, inputs, targets, strict=True))
