"""The Soft MoE layer beside soft-moe-pytorch, and the time that pruning saves."""

import warnings
from functools import partial

import pandas as pd
import soft_moe_pytorch
import torch
from _harness import publish, side_by_side
from torch import nn

from calibthesis.softmoe import CalibratedPruner, SoftMoE, keep_top, pruning_loss

# batch, tokens, width, experts, slots per expert, and hidden width
TRAINING = [
    (64, 16, 32, 64, 1, 32),
    (64, 64, 64, 64, 1, 64),
    (64, 64, 128, 16, 4, 512),
    (256, 16, 128, 64, 1, 512),
    (32, 196, 384, 16, 1, 1536),
    (16, 256, 512, 4, 16, 2048),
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


def training(batch, tokens, dim, experts, slots, hidden):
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
    }


def classifier(signal, dim, experts, hidden):
    """A model trained for pruning, and new inputs: noise plus ``signal`` times a pattern."""
    patterns = torch.randn(10, 8, dim)

    def draw(rows):
        y = torch.randint(10, (rows,))
        return torch.randn(rows, 8, dim) + signal * patterns[y], y

    layer = SoftMoE(dim, experts, 1, hidden, normalize=False)
    model = nn.Sequential(layer, nn.Flatten(), nn.Linear(8 * dim, 10))
    optimiser = torch.optim.Adam(model.parameters(), 2e-3, fused=True)
    for _ in range(60):
        optimiser.zero_grad()
        pruning_loss(model, *draw(64), keep_top(4)).backward()
        optimiser.step()
    return model.eval(), draw(2000)[0], *draw(BATCH)


def certified(name, signal, dim=32, experts=EXPERTS, hidden=512, repeats=2 * REPEATS):
    model, held_out, x, y = classifier(signal, dim, experts, hidden)
    with warnings.catch_warnings(action="ignore"):  # that nothing is pruned, which the row says
        pruner = CalibratedPruner(model).fit(held_out)
    rivals = {"full": torch.no_grad()(partial(model, x)), "pruned": partial(pruner.run, x)}
    one, two = timed(rivals, repeats)
    return {
        "Model": name,
        "Accuracy": f"{(rivals['full']().argmax(1) == y).float().mean():.0%}",
        "Rule chosen": pruner.rule_,
        "Full model": f"{one.full:.1f} ms",
        "Default pruner": f"{one.pruned:.1f} ms",
        "Speed-up": f"{one.full / one.pruned:.2f}×",
        "On two threads": f"{two.full / two.pruned:.2f}×",
        "Speed-up by the count": f"{1 / pruner.cost_:.2f}×",
    }


def tables():
    torch.manual_seed(0)
    sizes = [(batch, hidden) for batch in (BATCH, 16, 4, 1) for hidden in (8, 32, 128, 512)]
    return [
        pd.DataFrame(training(*size) for size in TRAINING),
        pd.DataFrame(pruning(*size) for size in sizes),
        pd.DataFrame(
            [certified("Sure", 1.0), certified("Unsure", 0.1), certified("Tiny", 1.0, 3, 8, 4, 200)]
        ),
    ]


if __name__ == "__main__":
    publish("softmoe", tables(), ["torch", "soft-moe-pytorch"])
