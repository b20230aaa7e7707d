"""The Soft MoE layer beside soft-moe-pytorch, and the time that pruning saves."""

from functools import partial

import pandas as pd
import soft_moe_pytorch
import torch
from _harness import publish, side_by_side

from calibthesis.softmoe import SoftMoE

# batch, tokens, width, experts, slots per expert, hidden width, and the speed-up to reach
TRAINING = [
    (64, 16, 32, 64, 1, 32, 2),
    (64, 64, 64, 64, 1, 64, 2),
    (64, 64, 128, 16, 4, 512, 1),
    (256, 16, 128, 64, 1, 512, 1),
    (32, 196, 384, 16, 1, 1536, 1),
    (16, 256, 512, 4, 16, 2048, 1),
]
BATCH, TOKENS, WIDTH, EXPERTS, KEPT = 256, 16, 128, 64, 16
REPEATS = 9


def timed(rivals, repeats):
    """Milliseconds on one thread, and on two."""
    for threads in (1, 2):
        torch.set_num_threads(threads)
        yield 1000 * side_by_side(rivals, repeats)


def step(layer, x):
    """A forward and a backward pass, and an update by torch's default Adam."""
    optimiser = torch.optim.Adam(layer.parameters(), 1e-5)

    def call():
        optimiser.zero_grad()
        x.grad = None
        layer(x).square().mean().backward()
        optimiser.step()

    call()
    return call


def training(batch, tokens, dim, experts, slots, hidden, target):
    x = torch.randn(batch, tokens, dim, requires_grad=True)
    peer = soft_moe_pytorch.SoftMoE(
        dim,
        num_experts=experts,
        num_slots=slots,
        expert_mult=hidden / dim,
        offload_unused_experts_to_cpu=False,  # by default it visits every expert on every call
    )
    rivals = {"peer": step(peer, x), "ours": step(SoftMoE(dim, experts, slots, hidden), x)}
    one, two = timed(rivals, REPEATS)
    return {
        "Batch × tokens × width": f"{batch} × {tokens} × {dim}",
        "Experts × slots × hidden": f"{experts} × {slots} × {hidden}",
        "soft-moe-pytorch": f"{one.peer:.1f} ms",
        "Ours": f"{one.ours:.1f} ms",
        "Speed-up": f"{one.peer / one.ours:.2f}×",
        "On two threads": f"{two.peer / two.ours:.2f}×",
        "Target": f"at least {target}×",
    }


@torch.no_grad()
def pruning(batch, hidden):
    layer, x = SoftMoE(WIDTH, EXPERTS, 1, hidden), torch.randn(batch, TOKENS, WIDTH)
    rivals = {"full": partial(layer, x), "pruned": partial(layer, x, top_k=KEPT)}
    one, two = timed(rivals, 2 * REPEATS)
    return {
        "Batch": batch,
        "Hidden width": hidden,
        f"All {EXPERTS}": f"{one.full:.1f} ms",
        f"Top {KEPT}": f"{one.pruned:.1f} ms",
        "Speed-up": f"{one.full / one.pruned:.2f}×",
        "On two threads": f"{two.full / two.pruned:.2f}×",
        "Target": "at least 2.5×"
        if (batch, hidden) == (BATCH, 512)
        else f"at least {1 if hidden == 512 else 0.9}×",
    }


def tables():
    torch.manual_seed(0)
    sizes = [(batch, hidden) for batch in (BATCH, 16, 4, 1) for hidden in (8, 32, 128, 512)]
    return [
        pd.DataFrame(training(*size) for size in TRAINING),
        pd.DataFrame(pruning(*size) for size in sizes),
    ]


if __name__ == "__main__":
    publish("softmoe", tables(), ["torch", "soft-moe-pytorch"])
