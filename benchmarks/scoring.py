"""Proper losses beside torch's cross-entropy, forward and backward, at 1,000 classes."""

from functools import partial

import pandas as pd
import torch
from _harness import publish, side_by_side
from torch.nn.functional import cross_entropy

from calibthesis import scoring

CLASSES, ROWS = 1000, (64, 256, 1024, 4096)
CHEAP = {
    "`WeightedEntropy` (diagonal)": scoring.WeightedEntropy(CLASSES),
    "`Quadratic`, rank 8": scoring.Quadratic(CLASSES, 8),
    "`Quadratic`, rank 16": scoring.Quadratic(CLASSES, 16),
}
OTHERS = {
    "`Shannon`": scoring.Shannon(),
    "`Shannon` + rank 8": scoring.ConvexSum(scoring.Shannon(), scoring.Quadratic(CLASSES, 8)),
    "`Brier`": scoring.Brier(),
    "`ICNN`": scoring.ICNN(CLASSES),
    "`MatrixEntropy`": scoring.MatrixEntropy(CLASSES),
    "Entropy as a plain function": lambda p: (p * p.log()).sum(-1),
}


def step(loss, logits, y):
    torch.autograd.grad(loss(logits, y), logits)


def column(rows):
    logits, y = torch.randn(rows, CLASSES, requires_grad=True), torch.randint(CLASSES, (rows,))
    ratios, milliseconds = {}, []
    for name, G in (CHEAP | OTHERS).items():
        losses = {"torch": cross_entropy, "ours": scoring.ProperLoss(G)}
        rivals = {key: partial(step, loss, logits, y) for key, loss in losses.items()}
        time = side_by_side(rivals, repeats=max(15, 60_000 // rows) if name in CHEAP else 15)
        ratios[name] = f"{time.ours / time.torch:.1f}×"
        milliseconds.append(1000 * time.torch)
    return {"`cross_entropy`": f"{pd.Series(milliseconds).median():.1f} ms"} | ratios


def main():
    torch.manual_seed(0)
    table = pd.DataFrame({f"{rows:,} rows": column(rows) for rows in ROWS})
    publish("scoring", [table.rename_axis("Loss").reset_index()], ["torch"])


if __name__ == "__main__":
    main()
