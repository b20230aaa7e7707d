"""The benchmarks of ``.ci/gpu``: what pruning and the fused loss save on a device."""

import sys
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import cross_entropy

from calibthesis._training.device import resolve_device
from calibthesis.experiments.shared.timing import seconds
from calibthesis.language import corpus_utility, linear_proper_loss
from calibthesis.scoring import ConvexSum, Quadratic, Shannon
from calibthesis.softmoe import SoftMoE

WIDTH, RANK, REPEATS = 256, 32, 9


@torch.no_grad()
def pruning(batch, hidden, device):
    layer = SoftMoE(WIDTH, 64, 1, hidden).to(device)
    run = partial(layer, torch.randn(batch, 16, WIDTH, device=device))
    rounds = [[seconds(partial(run, top_k=k), device) for k in (None, 16)] for _ in range(REPEATS)]
    full, pruned = np.median(rounds, 0)
    return {"batch": batch, "hidden": hidden, "speed-up with 16 of 64 experts": full / pruned}


def losses(tokens, vocabulary, device):
    layer = [
        torch.randn(n, WIDTH, device=device).div(4).requires_grad_() for n in (tokens, vocabulary)
    ]
    y = torch.randint(vocabulary, (tokens,), device=device)
    G = ConvexSum(Shannon(), Quadratic(vocabulary, RANK)).to(device)
    text = np.random.default_rng(0).zipf(1.1, 400_000) % vocabulary
    clusters = corpus_utility(text, vocabulary).to(device)
    rivals = {
        "cross_entropy": lambda: cross_entropy(layer[0] @ layer[1].T, y),
        "fused, log score": lambda: linear_proper_loss(*layer, y, Shannon()),
        "fused, log score + clusters": lambda: linear_proper_loss(*layer, y, clusters),
        f"fused, log score + rank {RANK}": lambda: linear_proper_loss(*layer, y, G),
    }
    for name in list(rivals) * REPEATS:
        if on_gpu := device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
        time = seconds(lambda name=name: torch.autograd.grad(rivals[name](), layer), device)
        peak = torch.cuda.max_memory_allocated(device) if on_gpu else float("nan")
        yield {"loss": name, "milliseconds": 1000 * time, "peak megabytes": peak / 1e6}


def main(device):
    scale = 16 if device.type == "cuda" else 1  # a rehearsal on the CPU is kept small
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    print(f"{name}, torch {torch.__version__}\n\nSoft MoE, full ÷ pruned")
    sizes = [(scale * batch, scale * hidden) for batch in (1, 16, 256) for hidden in (8, 128)]
    print(pd.DataFrame(pruning(*size, device) for size in sizes).round(2).to_string(index=False))
    tokens, vocabulary = 128 * scale, 8000 * scale
    print(f"\nThe output layer and the loss, for {tokens:,} tokens of {vocabulary:,}")
    table = pd.DataFrame(losses(tokens, vocabulary, device)).groupby("loss", sort=False).median()
    print(table.round(1).to_string())


if __name__ == "__main__":
    main(resolve_device(sys.argv[1]))
