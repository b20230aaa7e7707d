"""The stacked trainer beside the paper's method, trained one model at a time."""

from functools import partial
from unittest import mock

import numpy as np
import torch
from _harness import measures, publish, side_by_side
from torch import nn

from calibthesis.quantile import NeuralQuantileRegressor, _fused_mlp, fit_stacked, pinball_loss

ROWS, TRAINING, FEATURES, BATCH, EPOCHS = 4000, 3200, 8, 64, 20
STEPS = EPOCHS * TRAINING // BATCH


def paper(X, y):
    """The paper's network, levels and validation, in plain torch."""
    X, y = torch.tensor(X, dtype=torch.float32), torch.tensor(y, dtype=torch.float32)
    network = nn.Sequential(
        nn.Linear(FEATURES + 1, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1)
    )
    optimiser = torch.optim.Adam(network.parameters(), 1e-3)

    def loss(rows, levels):
        inputs = X[rows].repeat_interleave(len(levels), 0), levels.repeat(len(rows))[:, None]
        return pinball_loss(y[rows], network(torch.cat(inputs, 1)).view(len(rows), -1), levels)

    for _ in range(EPOCHS):
        for rows in torch.randperm(TRAINING).split(BATCH):
            optimiser.zero_grad()
            loss(rows, torch.rand(30).clamp(min=1e-6)).backward()
            optimiser.step()
        with torch.no_grad():
            for rows in torch.arange(TRAINING, ROWS).split(BATCH):
                loss(rows, torch.arange(1, 100) / 100)


def stacked(X, y, members):
    settings = {"batch_size": BATCH, "max_epochs": EPOCHS, "patience": EPOCHS, "device": "cpu"}
    fit_stacked([NeuralQuantileRegressor(**settings, random_state=s) for s in range(members)], X, y)


def published(X, y, supports):
    """Ten of the paper's own networks, for a quarter of the rows and epochs."""
    make = partial(NeuralQuantileRegressor.as_published, max_epochs=EPOCHS // 4, device="cpu")
    with mock.patch.object(_fused_mlp, "supports", supports):
        fit_stacked([make(random_state=s) for s in range(10)], X[: ROWS // 4], y[: ROWS // 4])


def main():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, FEATURES))
    y = X[:, 0] + rng.normal(size=ROWS)
    rivals = {"paper": partial(paper, X, y)} | {m: partial(stacked, X, y, m) for m in (1, 32)}
    rows = []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        time = side_by_side(rivals, repeats=3) / STEPS * 1e6
        label = "1 thread" if threads == 1 else f"{threads} threads"
        rows += [
            (f"Paper's method, {label}", f"{time['paper']:.0f} µs"),
            (f"Monotone head alone, {label}", f"{time[1]:.0f} µs"),
            (f"32 stacked, {label}", f"{time[32] / 32:.0f} µs"),
            (f"Speed-up, {label}", f"{32 * time['paper'] / time[32]:.1f}×"),
        ]
    torch.set_num_threads(1)
    ways = {"autograd": lambda *_: False, "ours": _fused_mlp.supports}
    time = side_by_side({name: partial(published, X, y, way) for name, way in ways.items()}, 7)
    time *= 1e6 / (10 * EPOCHS // 4 * np.ceil(TRAINING / 4 / BATCH))
    rows += [
        ("Paper's network, 10 stacked, by autograd", f"{time.autograd:.0f} µs"),
        ("The same, by our own backward pass", f"{time.ours:.0f} µs"),
        ("Their ratio, on 1 thread", f"{time.ours / time.autograd:.2f}"),
    ]
    publish("trainer", [measures(*rows)], ["torch"])


if __name__ == "__main__":
    main()
