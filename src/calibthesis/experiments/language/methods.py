"""The ways to train that the chapter compares. Each makes its loss from the training text alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis.experiments.language.corpus import Sample
from calibthesis.language import (
    ClusterEntropy,
    corpus_utility,
    corpus_vectors,
    information_weights,
    ordinal_utility,
    semantic_utility,
)
from calibthesis.scoring import ConvexSum, ProperLoss, Shannon, WeightedEntropy


class Knowledge(NamedTuple):
    """What a seed's training text says of its tokens, before any model is trained."""

    counts: Array
    vectors: Array
    clusters: ConvexSum


def study_text(sample: Sample) -> Knowledge:
    text, options = (sample.train, len(sample.words)), {"random_state": sample.seed}
    return Knowledge(
        sample.counts,
        corpus_vectors(*text, **options),
        corpus_utility(*text, **options),  # type: ignore[arg-type]
    )


class NumberTokenLoss(nn.Module):
    """Cross-entropy plus the expected distance from the true number (Zausinger et al., 2025).

    Token i is the number i. Distances are scaled to 0–9, the range that its authors' weight is for.
    """

    def __init__(self, weight: float) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, logits: Tensor, y: Tensor) -> Tensor:
        values = torch.linspace(0, 9, logits.shape[1], device=logits.device)
        distance = (logits.softmax(1) * (values - values[y, None]).abs()).sum(1).mean()
        return nn.functional.cross_entropy(logits, y) + self.weight * distance


def log_score(known: Knowledge, smoothing: float) -> nn.Module:
    return nn.CrossEntropyLoss(label_smoothing=smoothing)


def clusters(known: Knowledge, strength: Any) -> nn.Module:
    """``corpus_utility``, at one strength or at one for each level."""
    return _weighted(list(known.clusters.parts[1:]), strength)


def shuffled_clusters(known: Knowledge, strength: float) -> nn.Module:
    """The same clusters, after the tokens that share one have changed places at random."""
    levels = [part.get_buffer("clusters").numpy() for part in known.clusters.parts[1:]]
    shared = np.flatnonzero(np.bincount(levels[0])[levels[0]] > 1)
    order = np.arange(len(known.counts))
    order[shared] = generator(0, "shuffled").permutation(shared)
    return _weighted([ClusterEntropy(labels[order]) for labels in levels], strength)


def diagonal(known: Knowledge, _: float) -> nn.Module:
    weights = information_weights(known.counts)
    return ProperLoss(WeightedEntropy(len(weights), weights=weights))


def low_rank(known: Knowledge, strength: float) -> nn.Module:
    return ProperLoss(semantic_utility(known.vectors, strength=strength))


def ordinal(known: Knowledge, strength: float) -> nn.Module:
    return ProperLoss(ordinal_utility(np.arange(len(known.counts)), strength=strength))


def number_token(known: Knowledge, weight: float) -> nn.Module:
    return NumberTokenLoss(weight)


def _weighted(levels: list[Any], strength: Any) -> nn.Module:
    weights = np.append(1, np.broadcast_to(strength, len(levels)))
    return ProperLoss(ConvexSum(Shannon(), *levels, weights=weights / weights.sum()))


LOG, CLUSTERS, LEARNED = "Log score", "Clusters", "Learned weights"


@dataclass(frozen=True)
class Method:
    """A loss, made at a strength. That is a search's first value if ``searched``, or else fixed."""

    loss: Callable[[Knowledge, Any], nn.Module]
    strength: Any = 1
    searched: bool = False
    from_vectors: bool = False  # whether the model starts from the tokens' vectors
    share: float = 1  # of the setting's steps
    like: str = LOG  # the method whose learning rate it takes, if it has no search of its own


PAIR = {LOG: Method(log_score, 0), CLUSTERS: Method(clusters, like=CLUSTERS)}
UNTUNED = {"Not tuned": Method(log_score, 0, share=0)}
SHORTER = {
    f"{CLUSTERS}, {share:.0%} of the steps": Method(clusters, share=share, like=CLUSTERS)
    for share in (0.4, 0.7)
}
CONTROLS = {
    "Shuffled clusters": Method(shuffled_clusters),
    "Label smoothing": Method(log_score, 0.01, searched=True),
    "Vector start": Method(log_score, 0, from_vectors=True),
    "Vector start and clusters": Method(clusters, from_vectors=True),
}
FAMILIES = {
    "Diagonal": Method(diagonal),
    "Low rank": Method(low_rank, searched=True),
}
ORDINAL, NUMBER_TOKEN = "Ordinal", "Number Token Loss"
NUMBERS = {LOG: PAIR[LOG], ORDINAL: Method(ordinal), NUMBER_TOKEN: Method(number_token, 0.3)}
MULTIPLES = (4, 16)  # of those two's usual weights
HEAVIER = {
    f"{name} × {k}": replace(NUMBERS[name], strength=k * NUMBERS[name].strength, like=name)
    for name, k in product((ORDINAL, NUMBER_TOKEN), MULTIPLES)
}
