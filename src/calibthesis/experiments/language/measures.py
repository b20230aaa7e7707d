"""The metrics of a next-token model, and the utilities that correspond to them."""

from typing import Any

import numpy as np
import torch

from calibthesis.experiments.language.corpus import Corpus, Rows
from calibthesis.scoring import Quadratic, Shannon, Utility, WeightedEntropy


@torch.no_grad()
def measure(model: Any, rows: Rows, corpus: Corpus) -> dict[str, float]:
    """The mean log loss, accuracy, distance and loss on important tokens.

    ``important`` is the loss of entropy weighted by those tokens' indicator, for each that occurs.
    Their plain log loss is improper: it rewards giving the whole set too much probability.
    ``distance`` is one less the cosine between the true token and the guess expected to be nearest.
    """
    inputs, targets = (torch.tensor(part, device=model.head.device).split(32) for part in rows)
    is_important, E = (
        torch.tensor(a).to(model.head) for a in (corpus.important, corpus.directions)
    )
    parts = []
    for x, y in zip(inputs, targets, strict=True):
        logits = torch.nn.functional.linear(model(x)[y >= 0], model.head, model.bias)
        p, y = logits.softmax(1), y[y >= 0]
        loss, guess = torch.nn.functional.cross_entropy(logits, y, reduction="none"), p @ E @ E.T
        columns = loss, p.argmax(1) == y, 1 - (E[guess.argmax(1)] * E[y]).sum(1)
        parts.append(
            torch.stack(
                [*columns, p @ is_important + is_important[y] * (loss - 1), is_important[y]], 1
            )
        )
    loss, accuracy, distance, important, share = torch.cat(parts).mean(0).tolist()
    return {
        "loss": loss,
        "accuracy": accuracy,
        "distance": distance,
        "important": important / max(share, 1e-9),
    }


def metric_utility(metric: str, corpus: Corpus) -> Utility:
    """The utility whose loss is that measure, or for the distance a smooth version of it."""
    if metric == "important":
        return WeightedEntropy(len(corpus.tokens), weights=corpus.important + 1e-9)
    return Quadratic.from_factor(corpus.directions) if metric == "distance" else Shannon()


def steps_to(curve: dict[int, float], loss: float) -> float:
    """The interpolated step at which a curve first reaches a loss, or else its last step."""
    steps, lowest = np.array(list(curve)), np.minimum.accumulate(list(curve.values()))
    return float(np.interp(-loss, -lowest, steps))
