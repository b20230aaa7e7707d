"""A smooth input-convex network."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from torch import Tensor, nn

from calibthesis._checks import as_count, as_number
from calibthesis._random import Seed, generator
from calibthesis.scoring._base import MomentUtility
from calibthesis.scoring._tensors import parameter, positive_parameter, softplus


class ICNN(MomentUtility):
    r"""An input-convex neural network (Eq. 3.21).

    .. math:: h_l = \operatorname{softplus}(W_l^\top p + U_l^\top h_{l-1}), \qquad
              G(p) = u \cdot h_L, \qquad U_l, u > 0

    Biases are part of :math:`W_l`, since :math:`p` sums to 1. Softplus is smooth, where a piecewise
    linear :math:`G` would give a score with no gradient. The cost is linear in :math:`m`.

    References:
        Amos, Xu and Kolter (2017), Input Convex Neural Networks.

    Arguments:
        m: The number of classes.
        hidden: The width of each layer.
        sharpness: The initial scale of :math:`W`. Each unit then curves :math:`G` across a random
            hyperplane through the simplex, over a distance of about ``1 / sharpness``.
        random_state: Seeds the initialisation.

    Example:
        >>> import torch
        >>> G, p, q = ICNN(3), torch.tensor([0.8, 0.1, 0.1]), torch.tensor([0.0, 0.5, 0.5])
        >>> bool(G((p + q) / 2) < (G(p) + G(q)) / 2)
        True
    """

    def __init__(
        self,
        m: int,
        *,
        hidden: Sequence[int] = (16, 16),
        sharpness: float = 10,
        random_state: Seed = 0,
    ) -> None:
        super().__init__()
        self.classes = as_count(m, "m", 2)
        if not isinstance(hidden, Sequence) or not hidden:
            raise ValueError(f"hidden must list one width or more, such as (16,), not {hidden!r}")
        self.hidden = [as_count(width, "each width in hidden") for width in hidden]
        rng, units = generator(random_state, "icnn"), sum(self.hidden)
        normals = rng.normal(size=(m, units))
        normals /= normals.std(0) * 2
        points = rng.dirichlet(np.full(m, 2 / m), units).T
        hyperplanes = normals - (normals * points).sum(0)
        # W of all layers side by side, then the inverse softplus of each U and of u.
        self.inputs = parameter(as_number(sharpness, "sharpness") * hyperplanes)
        self.raw_links = nn.ParameterList(
            positive_parameter(np.full((fan_in, fan_out), 1 / fan_in))
            for fan_in, fan_out in pairwise([*self.hidden, 1])
        )

    def forward(self, p: Tensor) -> Tensor:
        mean = p @ self.features(p)
        return self.score_moments(p[..., 0], mean, mean)  # with no tangent, this is G(p)

    def features(self, like: Tensor) -> Tensor:
        return self.inputs.to(like)

    def score_moments(self, log_p_y: Tensor, mean: Tensor, observed: Tensor) -> Tensor:
        r"""Returns :math:`G(p) + \nabla G(p) \cdot (e_y - p)`, by forward-mode differentiation."""
        primals, tangents = mean.split(self.hidden, -1), (observed - mean).split(self.hidden, -1)
        *weights, output_weight = (softplus(raw.to(mean)) for raw in self.raw_links)
        z, dz = primals[0], tangents[0]  # a layer's pre-activation, and its directional derivative
        for weight, primal, tangent in zip(weights, primals[1:], tangents[1:], strict=True):
            dz = tangent + (z.sigmoid() * dz) @ weight
            z = primal + softplus(z) @ weight
        return softplus(z).addcmul(z.sigmoid(), dz) @ output_weight.squeeze(1)
