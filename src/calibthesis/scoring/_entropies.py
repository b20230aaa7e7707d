"""Utilities of the form pᵀA log p."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from calibthesis._checks import as_count
from calibthesis.scoring._base import MomentUtility, PartitionUtility, Utility
from calibthesis.scoring._tensors import (
    as_weights,
    max_log_ratio,
    pick,
    positive_parameter,
    softplus,
)


class Shannon(MomentUtility, PartitionUtility):
    r"""Negative entropy, whose loss is the cross-entropy.

    .. math:: G(p) = \sum_i p_i \log p_i, \qquad S(p, y) = \log p_y

    Example:
        >>> Shannon()(torch.tensor([0.5, 0.5]))
        tensor(-0.6931)
    """

    def forward(self, p: Tensor) -> Tensor:
        return _p_log_p(p).sum(-1)

    def features(self, like: Tensor) -> Tensor:
        return like.new_zeros(like.shape[-1], 0)

    def score_moments(self, log_p_y: Tensor, mean: Tensor, observed: Tensor) -> Tensor:
        return log_p_y

    def score(self, logits: Tensor, y: Tensor) -> Tensor:
        return pick(logits.log_softmax(-1), y)

    def _cell(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return y[..., None], torch.ones_like(y)


class WeightedEntropy(MomentUtility):
    r"""Entropy with a weight for each class: a diagonal :math:`A` (Eq. 3.19).

    .. math:: G(p) = \sum_i a_i p_i \log p_i, \qquad S(p, y) = a_y \log p_y + a_y - a \cdot p

    Class-weighted cross-entropy lacks the last term, and so is improper.

    Arguments:
        m: The number of classes.
        weights: The initial :math:`a > 0`, shape :math:`(m,)`; by default all 1.

    Example:
        >>> WeightedEntropy(2, weights=[1, 3])(torch.tensor([0.5, 0.5])).detach()
        tensor(-1.3863)
    """

    def __init__(self, m: int, *, weights: ArrayLike | None = None) -> None:
        super().__init__()
        self.classes = as_count(m, "m", 2)
        self.raw_weights = positive_parameter(as_weights(weights, m))

    @property
    def weights(self) -> Tensor:
        """The current :math:`a`."""
        return softplus(self.raw_weights)

    def forward(self, p: Tensor) -> Tensor:
        return _p_log_p(p) @ self.weights.to(p)

    def features(self, like: Tensor) -> Tensor:
        return self.weights.to(like)[:, None]

    def score_moments(self, log_p_y: Tensor, mean: Tensor, observed: Tensor) -> Tensor:
        return observed[..., 0] * log_p_y + (observed - mean)[..., 0]


class MatrixEntropy(Utility):
    r"""Entropy with a full matrix: a positive diagonal plus a graph Laplacian (Eq. 3.17).

    .. math::
        G(p) = p^\top A \log p = \sum_i a_i p_i \log p_i \qquad
             {} + \sum_{i<j} w_{ij} (p_i - p_j) \log \frac{p_i}{p_j}

    The score is that of :class:`WeightedEntropy`, minus :math:`\sum_j w_{yj} (r_j - 1 + \log r_j)`
    for the ratios :math:`r_j = p_j / p_y`. It is exact while every ratio is below :math:`e^{40}`,
    or :math:`e^{300}` in float64, and is extrapolated linearly in :math:`\log r_j` beyond.

    :math:`G` is infinite where a probability is zero. So classes cannot be masked, and the loss has
    no lower bound on separable data. Gradients grow with the ratios; clip them in training.

    Arguments:
        m: The number of classes. Initially :math:`a_i = 1` and :math:`w_{ij} = 0.01 / m`.

    Example:
        >>> MatrixEntropy(2).matrix.detach()
        tensor([[ 1.0050, -0.0050],
                [-0.0050,  1.0050]])
    """

    def __init__(self, m: int) -> None:
        super().__init__()
        self.diagonal = WeightedEntropy(m)
        self.classes = m
        self.raw_edges = positive_parameter(np.full((m, m), 0.01 / m))

    @property
    def matrix(self) -> Tensor:
        """The current :math:`A`, shape :math:`(m, m)`."""
        adjacency = self._adjacency(self.raw_edges)
        return torch.diag(self.diagonal.weights + adjacency.sum(1)) - adjacency

    def forward(self, p: Tensor) -> Tensor:
        adjacency, log_p = self._adjacency(p), p.clamp(min=torch.finfo(p.dtype).tiny).log()
        return self.diagonal(p) + ((p * adjacency.sum(1) - p @ adjacency) * log_p).sum(-1)

    def score(self, logits: Tensor, y: Tensor) -> Tensor:
        log_ratio = logits - pick(logits, y)[..., None]
        clamped = log_ratio.clamp(max=max_log_ratio(logits))
        overshoot = (log_ratio - max_log_ratio(logits)).relu()
        pairwise = clamped.exp() * (1 + overshoot) - 1 + log_ratio
        adjacency = self._adjacency(logits).index_select(0, y.reshape(-1)).reshape(logits.shape)
        penalty = (adjacency * pairwise).sum(-1).where(~pick(logits, y).isneginf(), torch.inf)
        return self.diagonal.score(logits, y) - penalty

    def _adjacency(self, like: Tensor) -> Tensor:
        """Returns the symmetric edge weights w, with a zero diagonal, shape (m, m)."""
        upper = softplus(self.raw_edges.to(like)).triu(1)
        return upper + upper.T


def _p_log_p(p: Tensor) -> Tensor:
    return p * p.where(p > 0, 1).log()
