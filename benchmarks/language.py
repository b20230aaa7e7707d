"""The fused loss beside plain and chunked cross-entropy, at the vocabulary of a large model.

Memory is the rise in the process's peak resident size, gradients included, so each rival runs in a
fresh process. It is read from /proc, and needs Linux.
"""

import re
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pandas as pd
import torch
from _harness import measures, publish, seconds
from torch.nn import functional

from calibthesis.language import linear_proper_loss
from calibthesis.scoring import ConvexSum, Quadratic, Shannon

TOKENS, WIDTH, VOCABULARY, RANK = 2048, 256, 128_000, 32
REPEATS = 2
PLAIN, CHUNKED = "cross_entropy, plain", "torch's chunked linear_cross_entropy"
LOG, OURS = "linear_proper_loss, log score", f"linear_proper_loss, log score + rank {RANK}"


def resident(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024e-6


def measure(name, tokens, vocabulary):
    """One forward and backward pass, after a small one that loads the kernels."""
    torch.manual_seed(0)
    hidden = torch.randn(tokens, WIDTH, requires_grad=True)
    weight = torch.randn(vocabulary, WIDTH).div_(WIDTH**0.5).requires_grad_()
    target = torch.randint(vocabulary, (tokens,))
    G = ConvexSum(Shannon(), Quadratic(vocabulary, RANK)) if name == OURS else Shannon()

    def loss(h, w, y):
        if name == PLAIN:
            return functional.cross_entropy(h @ w.T, y)
        if name == CHUNKED:
            options = torch.nn.LinearCrossEntropyOptions()
            return functional.linear_cross_entropy(h, w, y, options=options)
        return linear_proper_loss(h, w, y, G)

    loss(hidden[:2], weight.detach(), target[:2]).backward()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = resident("VmRSS")
    elapsed = seconds(lambda: loss(hidden, weight, target).backward())
    return {"name": name, "megabytes": resident("VmHWM") - before, "seconds": elapsed}


def compare(tokens=TOKENS, vocabulary=VOCABULARY, repeats=REPEATS):
    names = [PLAIN, CHUNKED, LOG, OURS]
    if not hasattr(functional, "linear_cross_entropy"):
        names.remove(CHUNKED)
    context = get_context("forkserver")
    context.set_forkserver_preload(["calibthesis.language"])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        runs = [pool.submit(measure, name, tokens, vocabulary) for name in names * repeats]
        cost = pd.DataFrame([run.result() for run in runs]).groupby("name", sort=False).median()
    table = pd.DataFrame(
        {
            "Loss": cost.index,
            "Added peak memory": cost.megabytes.map("{:,.0f} MB".format),
            "Forward and backward": cost.seconds.map("{:.1f} s".format),
        }
    )
    ratio = cost.loc[OURS] / cost.loc[PLAIN]
    ratios = measures(
        (f"Memory, log score + rank {RANK} over plain", f"{ratio.megabytes:.3f}", "at most 0.125"),
        (f"Time, log score + rank {RANK} over plain", f"{ratio.seconds:.2f}", "at most 1"),
    )
    return [table, ratios]


if __name__ == "__main__":
    publish("language", compare(), ["torch"])
