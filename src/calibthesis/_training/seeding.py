"""Seeds torch's global generator for a block, since initialisers take no generator argument."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from calibthesis._random import Seed, integer_seed


@contextmanager
def torch_seed(seed: int) -> Iterator[None]:
    """Seeds torch inside the block, and restores its generators' states afterwards."""
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(gpus):
        (torch.manual_seed if gpus else torch.default_generator.manual_seed)(seed)
        yield


@contextmanager
def seeded(module: nn.Module, random_state: Seed) -> Iterator[None]:
    """Seeds the weights made inside the block, alike on every device. ``None`` does nothing."""
    if random_state is None:
        yield
        return
    with torch_seed(integer_seed(random_state, "weights")), torch.device("cpu"):
        yield
    module.to(torch.get_default_device())
