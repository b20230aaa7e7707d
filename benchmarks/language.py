"""The fused loss beside plain and chunked cross-entropy, and the cost of other scores in it.

Memory is the rise in the process's peak resident size, gradients included, so each rival runs in a
fresh process. It is read from /proc, and needs Linux.
"""

import ctypes
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from _harness import publish, seconds, side_by_side
from torch.nn import functional

from calibthesis.language import corpus_utility, linear_proper_loss, ordinal_utility
from calibthesis.scoring import ConvexSum, ProperLoss, Quadratic, Shannon

TOKENS, WIDTH, VOCABULARY, RANK = 2048, 256, 128_000, 32
SIZES = ((8192, 64, 256, 41), (8192, 256, 2048, 5), (128_000, 256, 256, 7))  # V, d, tokens, repeats
TEXT, M_MMAP_THRESHOLD = 3_000_000, -3
PLAIN, CHUNKED = "cross_entropy, plain", "torch's chunked linear_cross_entropy"
LOG, OURS = "linear_proper_loss, log score", f"linear_proper_loss, log score + rank {RANK}"


def resident(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024e-6


def layer(vocabulary, width, tokens):
    torch.manual_seed(0)
    hidden = torch.randn(tokens, width, requires_grad=True)
    weight = torch.randn(vocabulary, width).div_(width**0.5).requires_grad_()
    return hidden, weight, torch.randint(vocabulary, (tokens,))


def unfused(loss, hidden, weight, target):
    return loss(hidden @ weight.T, target)


def step(loss, hidden, weight, target):
    torch.autograd.grad(loss(hidden, weight, target), [hidden, weight])


def measure(loss, size):
    """One forward and backward pass, after a small one that loads the kernels."""
    hidden, weight, target = layer(*size)
    loss(hidden[:2], weight.detach(), target[:2]).backward()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = resident("VmRSS")
    elapsed = seconds(partial(step, loss, hidden, weight, target))
    return {"megabytes": resident("VmHWM") - before, "seconds": elapsed}


def measure_live_memory(loss, size):
    """Returns freed blocks to the system at once. Those that glibc keeps would hide a small gap."""
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**16)
    return measure(loss, size)


def in_fresh_processes(measure, losses, size):
    context = get_context("forkserver")
    context.set_forkserver_preload(["calibthesis.language"])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        runs = {name: pool.submit(measure, loss, size) for name, loss in losses.items()}
        return pd.DataFrame({name: run.result() for name, run in runs.items()}).T


def chunked(hidden, weight, target):
    options = torch.nn.LinearCrossEntropyOptions()
    return functional.linear_cross_entropy(hidden, weight, target, options=options)


def compare(tokens=TOKENS, vocabulary=VOCABULARY):
    losses = {PLAIN: partial(unfused, functional.cross_entropy)}
    if hasattr(functional, "linear_cross_entropy"):
        losses[CHUNKED] = chunked
    losses[LOG] = partial(linear_proper_loss, G=Shannon())
    losses[OURS] = partial(linear_proper_loss, G=ConvexSum(Shannon(), Quadratic(vocabulary, RANK)))
    cost = in_fresh_processes(measure, losses, (vocabulary, WIDTH, tokens))
    ratio = cost / cost.loc[PLAIN]
    return pd.DataFrame(
        {
            "Loss": cost.index,
            "Added peak memory": cost.megabytes.map("{:,.0f} MB".format),
            "Forward and backward": cost.seconds.map("{:.1f} s".format),
            "Memory ÷ plain": ratio.megabytes.map("{:.2f}".format),
            "Time ÷ plain": ratio.seconds.map("{:.2f}".format),
        }
    )


def zipf_text(vocabulary, length=TEXT):
    frequencies = 1 / np.arange(1, vocabulary + 1)
    return np.random.default_rng(0).choice(vocabulary, length, p=frequencies / frequencies.sum())


def partitions(sizes=SIZES):
    """Yields each utility's cost over the log score's. All tokens are numbers, the dearest case."""
    built = {}
    for vocabulary, width, tokens, repeats in sizes:
        if vocabulary not in built:
            built[vocabulary] = {
                "log": Shannon(),
                "corpus_utility": corpus_utility(zipf_text(vocabulary), vocabulary),
                "ordinal_utility": ordinal_utility(np.arange(vocabulary)),
            }
        size = vocabulary, width, tokens
        utilities, inputs = built[vocabulary], layer(*size)
        fused = {name: partial(linear_proper_loss, G=G) for name, G in utilities.items()}
        plain = {name: partial(unfused, ProperLoss(G)) for name, G in utilities.items()}
        time, plain_time = (
            side_by_side({name: partial(step, f, *inputs) for name, f in losses.items()}, repeats)
            for losses in (fused, plain)
        )
        memory = in_fresh_processes(measure_live_memory, fused, size).megabytes
        for name in ("corpus_utility", "ordinal_utility"):
            yield {
                "Utility": f"`{name}`",
                "Vocabulary": f"{vocabulary:,}",
                "Width": width,
                "Tokens": f"{tokens:,}",
                "Fused time ÷ log score's": f"{time[name] / time.log:.2f}",
                "Fused memory ÷ log score's": f"{memory[name] / memory.log:.2f}",
                "`ProperLoss` time ÷ log score's": f"{plain_time[name] / plain_time.log:.2f}",
            }


if __name__ == "__main__":
    publish("language", [compare(), pd.DataFrame(partitions())], ["torch"])
