"""Utilities built on a power of the probabilities, whose exponent can be learned."""

import numpy as np
import torch
from torch import Tensor

from calibthesis._checks import as_number
from calibthesis.scoring._base import Utility
from calibthesis.scoring._tensors import pick, positive_parameter, softplus


class _Power(Utility):
    def __init__(self, alpha: float = 2) -> None:
        super().__init__()
        if as_number(alpha, "alpha", 1) == 1:
            raise ValueError("alpha must be above 1; for the limit at 1, use Shannon()")
        self.raw_excess = positive_parameter(np.array(alpha - 1.0))

    @property
    def alpha(self) -> Tensor:
        r"""The current :math:`\alpha`."""
        return 1 + self._alpha_minus_one(self.raw_excess)

    def _alpha_minus_one(self, like: Tensor) -> Tensor:
        """Returns β = α − 1, kept apart from the 1 so that it stays accurate near 0."""
        return softplus(self.raw_excess.to(like))


class Tsallis(_Power):
    r"""Negative Tsallis entropy: Shannon's as :math:`\alpha \to 1`, and Brier's minus 1 at 2.

    .. math:: G(p) = \frac{\sum_i p_i^\alpha - 1}{\alpha - 1}, \qquad
              S(p, y) = \frac{\alpha \, p_y^{\alpha - 1} - 1}{\alpha - 1} - \sum_i p_i^\alpha

    The loss is bounded, which makes it robust to label noise.

    Arguments:
        alpha: The initial :math:`\alpha > 1`.

    Example:
        >>> Tsallis(2)(torch.tensor([0.5, 0.5])).detach()
        tensor(-0.5000)
    """

    def forward(self, p: Tensor) -> Tensor:
        beta = self._alpha_minus_one(p)
        return (p * torch.expm1(beta * p.where(p > 0, 1).log())).sum(-1) / beta

    def score(self, logits: Tensor, y: Tensor) -> Tensor:
        beta, log_p = self._alpha_minus_one(logits), _finite_log_softmax(logits)
        observed_term = torch.expm1(beta * pick(log_p, y)) * (1 + 1 / beta)
        return observed_term + 1 - ((1 + beta) * log_p).exp().sum(-1)


class PseudoSpherical(_Power):
    r"""The :math:`\alpha`-norm, for the pseudospherical score. It is :class:`Spherical` at 2.

    .. math:: G(p) = \|p\|_\alpha, \qquad S(p, y) = \big(p_y / \|p\|_\alpha\big)^{\alpha - 1}

    As :math:`\alpha` grows, the score nears 1 if the most probable class occurs, and 0 if not.

    Arguments:
        alpha: The initial :math:`\alpha > 1`.

    Example:
        >>> PseudoSpherical(3).score(torch.zeros(8), torch.tensor(0)).detach()
        tensor(0.2500)
    """

    def forward(self, p: Tensor) -> Tensor:
        alpha, p_max = 1 + self._alpha_minus_one(p), p.detach().amax(-1)
        return p_max * ((p / p_max[..., None]) ** alpha).sum(-1) ** (1 / alpha)

    def score(self, logits: Tensor, y: Tensor) -> Tensor:
        beta = self._alpha_minus_one(logits)
        # The escort distribution is proportional to p ** alpha.
        log_escort = ((1 + beta) * _finite_log_softmax(logits)).log_softmax(-1)
        return (pick(log_escort, y) * (beta / (1 + beta))).exp()


def _finite_log_softmax(logits: Tensor) -> Tensor:
    """Returns clamped log probabilities: a masked class's −∞ would make α's gradient NaN."""
    return logits.log_softmax(-1).clamp(min=-1e18)
