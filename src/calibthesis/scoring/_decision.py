"""The utility of a decision problem."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from calibthesis._checks import as_matrix, as_number
from calibthesis.scoring._base import MomentUtility
from calibthesis.scoring._tensors import as_vectors, pick


class DecisionUtility(MomentUtility):
    r"""The expected payoff of the Bayes action, smoothed by log-sum-exp (Eq. 3.12–3.16).

    .. math:: G(p) = \tau \log \sum_a \exp \Big( \sum_y p_y U(y, a) / \tau \Big)

    At :math:`\tau = 0`, :math:`G` is the plain maximum and :math:`S(p, y) = U(y, a_p)`, the payoff
    of the Bayes action. That score evaluates decisions, but has no gradient to train on.

    Arguments:
        payoff: :math:`U`, shape :math:`(m, A)`: a row for each class, a column for each action.
        temperature: :math:`\tau`, in the payoff's units. By default a tenth of ``stake``, the
            range of a class's payoffs (maximum minus minimum), averaged over the classes.

    Example:
        >>> G = DecisionUtility([[0, -1], [-4, 0]], temperature=0)  # a miss costs four false alarms
        >>> p = torch.tensor([[0.9, 0.1], [0.7, 0.3]])
        >>> G.action(p), G(p)
        (tensor([0, 1]), tensor([-0.4000, -0.7000]))
    """

    payoff: Tensor

    def __init__(self, payoff: ArrayLike, *, temperature: float | None = None) -> None:
        super().__init__()
        table = as_matrix(payoff, "payoff", "(m, A)")
        if min(table.shape) < 2:
            raise ValueError(
                f"payoff needs two classes and two actions or more, but has shape {table.shape}"
            )
        self.stake = float((table.max(1) - table.min(1)).mean())
        if self.stake == 0:
            raise ValueError("payoff is the same for every action, so there is nothing to decide")
        self.classes = len(table)
        self.temperature = (
            self.stake / 10 if temperature is None else as_number(temperature, "temperature")
        )
        self.register_buffer("payoff", torch.from_numpy(table.copy()))

    def action(self, p: Tensor) -> Tensor:
        """Returns the Bayes action for probabilities of shape :math:`(*, m)`."""
        p = as_vectors(p, "p", self.classes)
        return (p @ self.features(p)).argmax(-1)

    def forward(self, p: Tensor) -> Tensor:
        expected = p @ self.features(p)
        if self.temperature == 0:
            return pick(expected, expected.argmax(-1))
        return self.temperature * (expected / self.temperature).logsumexp(-1)

    def features(self, like: Tensor) -> Tensor:
        return self.payoff.to(like)

    def score_moments(self, log_p_y: Tensor, mean: Tensor, observed: Tensor) -> Tensor:
        if self.temperature == 0:
            return pick(observed + 0 * mean, mean.argmax(-1))  # a zero gradient, rather than none
        log_policy = (mean / self.temperature).log_softmax(-1)
        return (log_policy.exp() * (observed - self.temperature * log_policy)).sum(-1)
