"""Cascades from a cheap model to a large one, under the certificate of ``CalibratedPruner``."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from calibthesis.experiments.softmoe.task import CONFIDENCE, RATE, Classify
from calibthesis.softmoe._cascade import margin
from calibthesis.softmoe._pruner import _failure_counter
from calibthesis.softmoe._risk import certify
from calibthesis.softmoe._search import MARGINS


class Certificate(NamedTuple):
    """The cheap model's answer stands if its two greatest logits differ by the threshold."""

    size: int | None  # of the cheap model; None leaves every input to the large one
    threshold: float
    operations: float  # for each input, on average


def cascade(cheap: Classify, large: Classify, threshold: float, x: Tensor) -> Tensor:
    logits = cheap(x)
    unsure = (margin(logits) < threshold).nonzero()[:, 0]
    if len(unsure):
        logits[unsure] = large(x[unsure])
    return logits


def in_batches(model: Classify, x: Tensor, batch: int) -> Tensor:
    return torch.cat([model(part) for part in x.split(batch)])


def count_flops(call: Callable[[], object]) -> int:
    """The operations in a call's matrix products. Attention is unfused, so that its own count."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops()


@torch.no_grad()
def certify_cascades(
    shortcuts: Mapping[str, Mapping[int, Classify]],
    large: Classify,
    x: Tensor,
    labels: Tensor | None,
    batch: int,
) -> dict[str, Certificate]:
    """Each rival's certified cascade of fewest operations. Its sizes share the chance of error.

    The last threshold is 0, so a cheap model that can be certified on its own is among them.
    """
    full, most = in_batches(large, x, batch), count_flops(partial(large, x[:1]))
    certificates = {}
    for name, by_size in shortcuts.items():
        test = len(x), RATE, 1 - (1 - CONFIDENCE) / len(by_size)
        failures, options = _failure_counter(full, labels, test), [Certificate(None, 0, most)]
        for size, cheap in by_size.items():
            logits = in_batches(cheap, x, batch)
            margins, first, last = margin(logits), logits.argmax(1), full.argmax(1)
            counts = ((t, failures(last.where(margins < t, first))) for t in MARGINS)
            if (threshold := certify(counts, *test)) is not None:
                passed_on = (margins < threshold).float().mean().item()
                operations = count_flops(partial(cheap, x[:1])) + passed_on * most
                options.append(Certificate(size, threshold, operations))
        certificates[name] = min(options, key=lambda option: option.operations)
    return certificates
