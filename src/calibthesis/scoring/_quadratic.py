"""Utilities built on a squared norm."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from calibthesis._checks import as_count, as_matrix
from calibthesis._random import Seed, generator
from calibthesis.scoring._base import MomentUtility, Utility
from calibthesis.scoring._tensors import parameter, pick


class Brier(Utility):
    r"""The squared norm, for the quadratic score: its loss is the Brier score minus 1.

    .. math:: G(p) = \|p\|^2, \qquad S(p, y) = 2 p_y - \|p\|^2 = 1 - \|e_y - p\|^2

    Example:
        >>> import torch
        >>> Brier()(torch.tensor([0.5, 0.5]))
        tensor(0.5000)
    """

    def forward(self, p: Tensor) -> Tensor:
        return (p * p).sum(-1)

    def score(self, logits: Tensor, y: Tensor) -> Tensor:
        p = logits.softmax(-1)
        return 2 * pick(p, y) - self(p)


class Spherical(Utility):
    r"""The Euclidean norm, for the spherical score.

    .. math:: G(p) = \|p\|, \qquad S(p, y) = p_y / \|p\|

    Example:
        >>> import torch
        >>> Spherical()(torch.tensor([0.5, 0.5]))
        tensor(0.7071)
    """

    def forward(self, p: Tensor) -> Tensor:
        return (p * p).sum(-1).sqrt()

    def score(self, logits: Tensor, y: Tensor) -> Tensor:
        p = logits.softmax(-1)
        return pick(p, y) / self(p)


class Quadratic(MomentUtility):
    r"""A quadratic form with :math:`A = E E^\top`, which is never materialised (Eq. 3.18).

    .. math:: G(p) = p^\top A p, \qquad S(p, y) = \|E_y\|^2 - \|E^\top p - E_y\|^2

    Row :math:`E_y` of the parameter ``factor`` places class :math:`y` in a space where near misses
    cost little. With a rank below :math:`m - 1` the score is proper but not strictly so; add
    :class:`Shannon` to make it strict.

    Arguments:
        m: The number of classes.
        rank: The columns of :math:`E`, which starts at random. By default it starts as the
            :math:`m \times m` identity, which gives :class:`Brier`.
        random_state: Seeds the initialisation.

    Example:
        >>> Quadratic(1000, rank=8).factor.shape
        torch.Size([1000, 8])
    """

    def __init__(self, m: int, rank: int | None = None, *, random_state: Seed = 0) -> None:
        super().__init__()
        self.classes = as_count(m, "m", 2)
        if rank is None:
            self.factor = parameter(np.eye(m))
        else:
            shape = m, as_count(rank, "rank")
            self.factor = parameter(generator(random_state, "factor").normal(0, rank**-0.5, shape))

    @classmethod
    def from_factor(cls, factor: ArrayLike) -> Self:
        """Returns the utility with a copy of :math:`E`, shape :math:`(m, r)`, e.g. embeddings."""
        initial = as_matrix(factor, "factor", "(m, r)")
        utility = cls(len(initial), 1)
        utility.factor = parameter(initial)
        return utility

    def forward(self, p: Tensor) -> Tensor:
        return (p @ self.features(p)).square().sum(-1)

    def features(self, like: Tensor) -> Tensor:
        return self.factor.to(like)

    def score_moments(self, log_p_y: Tensor, mean: Tensor, observed: Tensor) -> Tensor:
        return (mean * (2 * observed - mean)).sum(-1)
