"""One run of training: a model, a loss and a learning rate."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from calibthesis._training.device import resolve_device
from calibthesis.data.pretrained import Pretrained
from calibthesis.experiments.language.corpus import Sample
from calibthesis.experiments.language.methods import Knowledge, Method
from calibthesis.experiments.language.transformer import FineTuned, Transformer

BETAS, EPSILON, WEIGHT_DECAY = (0.9, 0.98), 1e-6, 0.1


@dataclass(frozen=True, kw_only=True)
class Setting:
    """A model and the length of its run. A ``pretrained`` model brings its own size."""

    steps: int
    batch: int  # windows
    context: int  # tokens in a window
    rate: float  # the learning rate at which a search starts
    vocabulary: int = 0
    width: int = 0
    layers: int = 0
    pretrained: Pretrained | None = None
    spare: int = 0  # further windows that the clusters are found in, and that the run does not read
    bfloat16: bool = False  # for the products of training


@dataclass(frozen=True)
class Training:
    """All that one run needs. Calling it trains a new model."""

    setting: Setting
    sample: Sample
    known: Knowledge
    method: Method
    rate: float
    device: str

    def __call__(self) -> nn.Module:
        *_, model = self.updates()
        return model

    def updates(self) -> Iterator[nn.Module]:
        """Yields the model before training, and after each step of AdamW.

        The learning rate rises linearly for a tenth of the run, and then falls linearly to zero.
        """
        device, setting = resolve_device(self.device), self.setting
        steps = math.ceil(setting.steps * self.method.share)
        _keep_freed_memory()
        model = self._new_model().to(device)
        loss = deepcopy(self.method.loss(self.known, self.method.strength)).to(device)
        optimiser = _adamw(model)
        windows = np.resize(self.sample.train, (steps, setting.batch, setting.context + 1))
        schedule = np.interp(np.arange(1, steps + 1), [0, steps / 10, steps + 1], [0, 1, 0])
        yield model
        for factor, batch in zip(
            schedule, torch.tensor(windows, device=device).long(), strict=True
        ):
            for group in optimiser.param_groups:
                group["lr"] = self.rate * float(factor)
            with torch.autocast(device.type, torch.bfloat16) if setting.bfloat16 else nullcontext():
                logits = model(batch[:, :-1])
            optimiser.zero_grad()
            loss(logits.flatten(0, 1).float(), batch[:, 1:].flatten()).backward()
            optimiser.step()
            yield model

    def _new_model(self) -> nn.Module:
        setting = self.setting
        if setting.pretrained:
            return FineTuned(setting.pretrained)
        model = Transformer(self.known.counts, setting.width, setting.layers, self.sample.seed)
        if self.method.from_vectors:
            model.start_from(self.known.vectors)
        return model


def _adamw(model: nn.Module) -> torch.optim.AdamW:
    """AdamW that decays the matrices alone."""
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0},
    ]
    return torch.optim.AdamW(groups, betas=BETAS, eps=EPSILON, fused=True)


def _keep_freed_memory() -> None:
    """Frees one large block, after which glibc reuses smaller ones instead of mapping new pages.

    Page faults would otherwise take a quarter of a step, and hide a difference between the losses.
    """
    np.empty(2**25 - 2**16, np.uint8)
