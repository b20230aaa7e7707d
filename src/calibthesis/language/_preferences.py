"""Bradley–Terry losses on pairs of responses, of which the first was preferred."""

from collections.abc import Sequence
from math import comb
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from calibthesis._checks import Array, as_count, as_matrix, as_number
from calibthesis.scoring import ConvexSum, ProperLoss, Shannon, Utility, learn_utility
from calibthesis.scoring._base import Function, as_utility
from calibthesis.scoring._tensors import as_weights, parameter, pick


class Symmetric(Utility):
    r"""A binary utility averaged over both orders of the classes.

    .. math:: G^\ast(q) = \tfrac12 \big( G(q) + G(1 - q) \big)

    Preference data list the winner first, so the outcome is always class 0, and a pair that goes
    the other way shows up as :math:`1 - q`. Only a symmetric :math:`G` is proper for such data.

    Example:
        >>> G = Symmetric(lambda p: p[..., 0] ** 3)
        >>> G(torch.tensor([[0.2, 0.8], [0.8, 0.2]]))
        tensor([0.2600, 0.2600])
    """

    classes = 2

    def __init__(self, G: Function) -> None:
        super().__init__()
        self.G = as_utility(G)
        if self.G.classes not in (None, 2):
            raise ValueError(f"a preference has two outcomes, but G has {self.G.classes} classes")

    def forward(self, p: Tensor) -> Tensor:
        return (self.G(p) + self.G(p.flip(-1))) / 2

    def score(self, logits: Tensor, y: Tensor) -> Tensor:
        return (self.G.score(logits, y) + self.G.score(logits.flip(-1), 1 - y)) / 2


class BetaMixture(Utility):
    r"""A learnable mixture of symmetric scores from the Beta family, defined by its curvature.

    .. math:: G''(q) = \sum_\alpha w_\alpha \, 4^\alpha \big( q (1 - q) \big)^{\alpha - 1},
              \qquad w_\alpha > 0, \quad \sum_\alpha w_\alpha = 1

    Order 0 is the log score and order 1 is Brier's. Higher orders weight close pairs more,
    and their gradient vanishes on a confidently wrong pair. Whatever the weights,
    :math:`G''(\frac12)` is Shannon's, so learning them changes the shape and not the scale.

    Arguments:
        orders: The integers :math:`\alpha`, from 0 to 16.
        weights: The initial :math:`w`, up to a factor; by default equal.

    Example:
        >>> BetaMixture([1]).score(torch.zeros(2), torch.tensor(0)).detach()  # −2 (1 − q)²
        tensor(-0.5000)
    """

    classes = 2

    def __init__(
        self, orders: Sequence[int] = (0, 1, 2, 4), *, weights: ArrayLike | None = None
    ) -> None:
        super().__init__()
        self.orders = [as_count(order, "each order", 0) for order in orders]
        if not self.orders or max(self.orders) > 16:
            raise ValueError(f"orders must list integers from 0 to 16, not {orders!r}")
        self.raw_weights = parameter(np.log(as_weights(weights, len(self.orders))))

    @property
    def weights(self) -> Tensor:
        """The current :math:`w`."""
        return self.raw_weights.softmax(-1)

    def forward(self, p: Tensor) -> Tensor:
        return (p * self._score(p, p.flip(-1), p.where(p > 0, 1).log())).sum(-1)

    def score(self, logits: Tensor, y: Tensor) -> Tensor:
        log_p = logits.log_softmax(-1)
        return self._score(pick(log_p, y).exp(), pick(log_p, 1 - y).exp(), pick(log_p, y))

    def _score(self, q: Tensor, one_minus_q: Tensor, log_q: Tensor) -> Tensor:
        """Returns −∫(1 − t) G''(t) dt over [q, 1]: an incomplete beta function for each order.

        For integer orders that function is a binomial tail probability.
        """
        scores = []
        for a in self.orders:
            if a == 0:
                scores.append(log_q)
                continue
            n = 2 * a
            tail = sum(comb(n, j) * one_minus_q**j * q ** (n - j) for j in range(a + 1, n + 1))
            scores.append(-tail * (4**a / (a * comb(n, a))))
        return torch.stack(scores, -1) @ self.raw_weights.to(q).softmax(-1)


def preference_loss(
    margin: Tensor, G: Function | None = None, *, reduction: str = "mean"
) -> Tensor:
    r"""Returns the Bradley–Terry loss of reward margins, under a symmetric proper score.

    .. math:: \ell(m) = -S_{G^\ast}\big(\sigma(m), \text{first}\big)

    Its expectation is minimal where :math:`\sigma(m)` is the true probability of the preference.

    Arguments:
        margin: The winner's reward minus the loser's, :math:`m`, shape :math:`(*)`.
        G: A binary utility, which is made :class:`Symmetric`; by default Shannon's, for which
            :math:`\ell = -\log \sigma(m)`.
        reduction: ``"mean"``, ``"sum"`` or ``"none"``.

    Example:
        >>> preference_loss(torch.tensor([0.0, 2.0]), reduction="none")
        tensor([0.6931, 0.1269])
    """
    _check_same_shape(margin=margin)
    logits = torch.stack([margin, torch.zeros_like(margin)], -1)
    loss = ProperLoss(Symmetric(Shannon() if G is None else G), reduction=reduction)
    return loss(logits, torch.zeros_like(margin, dtype=torch.long))


def dpo_loss(
    chosen: Tensor,
    rejected: Tensor,
    reference_chosen: Tensor,
    reference_rejected: Tensor,
    *,
    beta: float = 0.1,
    G: Function | None = None,
    reduction: str = "mean",
) -> Tensor:
    r"""Returns the loss of direct preference optimisation (DPO), or its analogue for ``G``.

    It is the :func:`preference_loss` of the margin

    .. math:: m = \beta \log \frac{\pi(y_w)}{\pi_0(y_w)} - \beta \log \frac{\pi(y_l)}{\pi_0(y_l)}

    References:
        Rafailov et al. (2024), Direct Preference Optimization.

    Arguments:
        chosen: The log probability of each winning response :math:`y_w`, shape :math:`(*)`.
        rejected: That of each losing response :math:`y_l`.
        reference_chosen: The winners' under the reference policy :math:`\pi_0`.
        reference_rejected: The losers' under it. No gradient reaches the reference.
        beta: :math:`\beta > 0`, the weight of the KL penalty towards the reference.

    Example:
        >>> dpo_loss(*torch.tensor([-10.0, -30.0, -20.0, -20.0]))
        tensor(0.1269)
    """
    _check_same_shape(
        chosen=chosen,
        rejected=rejected,
        reference_chosen=reference_chosen,
        reference_rejected=reference_rejected,
    )
    difference = (chosen - reference_chosen.detach()) - (rejected - reference_rejected.detach())
    return preference_loss(as_number(beta, "beta", 1e-12) * difference, G, reduction=reduction)


def simpo_loss(
    chosen: Tensor,
    rejected: Tensor,
    chosen_length: Tensor,
    rejected_length: Tensor,
    *,
    beta: float = 2,
    gamma: float = 1,
    G: Function | None = None,
    reduction: str = "mean",
) -> Tensor:
    r"""Returns the loss of simple preference optimisation (SimPO), with no reference policy.

    It is the :func:`preference_loss` of the margin below. Unless :math:`\gamma = 0`, the two orders
    of a pair get probabilities that do not sum to 1, so the loss is not a proper score.

    .. math:: m = \frac{\beta}{|y_w|} \log \pi(y_w) - \frac{\beta}{|y_l|} \log \pi(y_l) - \gamma

    References:
        Meng, Xia and Chen (2024), SimPO.

    Arguments:
        chosen: The log probability of each winning response :math:`y_w`, shape :math:`(*)`.
        rejected: That of each losing response :math:`y_l`.
        chosen_length: The number of tokens in each winner.
        rejected_length: The number in each loser.
        beta: :math:`\beta > 0`.
        gamma: The margin :math:`\gamma \ge 0` by which the winner should lead.

    Example:
        >>> simpo_loss(*torch.tensor([-10.0, -30.0, 10, 20]))
        tensor(0.6931)
    """
    lengths = {"chosen_length": chosen_length, "rejected_length": rejected_length}
    _check_same_shape(chosen=chosen, rejected=rejected, **lengths)
    for name, length in lengths.items():
        if (length <= 0).any():
            raise ValueError(f"{name} must be positive, but holds {length.min().item()}")
    difference = chosen / chosen_length - rejected / rejected_length
    margin = as_number(beta, "beta", 1e-12) * difference - as_number(gamma, "gamma")
    return preference_loss(margin, G, reduction=reduction)


def learn_preference_utility(
    train: ArrayLike, validation: ArrayLike, *, G: Function | None = None, **options: Any
) -> ConvexSum:
    r"""Returns the symmetric :math:`G` whose loss best trains a linear reward model.

    The reward is :math:`w \cdot \phi(y)`, for features :math:`\phi` such as a response's mean
    hidden state. The objective is a smoothed pairwise accuracy on the validation set,

    .. math:: V = \operatorname{mean} \, \sigma\big(4 m / \operatorname{rms}(m)\big), \qquad
              m = w \cdot \big(\phi(y_w) - \phi(y_l)\big)

    which no :math:`G` can raise merely by inflating the margins.

    Arguments:
        train: The winner's features minus the loser's, shape :math:`(n, d)`.
        validation: The same for the validation set.
        G: The binary family to search; by default a :class:`BetaMixture`.
        options: Passed to :func:`~calibthesis.scoring.learn_utility`.

    Returns:
        A sum whose one weight sets the scale, and whose ``parts[0].G`` is the member of the family.

    Example:
        >>> gaps = np.random.default_rng(0).normal(0.5, 1, (200, 3))
        >>> G = learn_preference_utility(gaps[:100], gaps[100:], steps=2)
        >>> G.parts[0].G.weights.shape
        torch.Size([4])
    """
    train = as_matrix(train, "train", "(n, d)")
    validation = as_matrix(validation, "validation", "(n, d)")
    if train.shape[1] != validation.shape[1]:
        raise ValueError(
            f"validation has {validation.shape[1]} features, but train has {train.shape[1]}"
        )
    if len(train) < 2 or not train.any():
        raise ValueError("train must hold two pairs or more, and some whose features differ")
    rms = np.sqrt(np.square(train).mean())
    return learn_utility(
        _LinearReward(train.shape[1]),
        _alternate_order(train / rms),
        _alternate_order(validation / rms),
        utility=_smooth_accuracy,
        G=Symmetric(BetaMixture() if G is None else G),
        **options,
    )


class _LinearReward(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(features, 1))

    def forward(self, differences: Tensor) -> Tensor:
        return nn.functional.pad(differences @ self.weight, (0, 1))


def _alternate_order(differences: Array) -> tuple[Array, Array]:
    """Returns features and labels with every other pair swapped, so that both classes occur."""
    labels = np.arange(len(differences)) % 2
    return differences * (1 - 2 * labels[:, None]), labels


def _smooth_accuracy(p: Tensor, y: Tensor) -> Tensor:
    """Returns σ(4 m / rms(m)) for each pair, where m is the log odds of its label."""
    log_p = p.clamp(min=1e-30).log()
    margin = pick(log_p, y) - pick(log_p, 1 - y)
    return (4 * margin / (margin.square().mean() + 1e-12).sqrt()).sigmoid()


def _check_same_shape(**tensors: Tensor) -> None:
    first = next(iter(tensors))
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise ValueError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if tensor.numel() == 0:
            raise ValueError(f"{name} is empty; expected at least one pair")
        if tensor.shape != tensors[first].shape:
            raise ValueError(
                f"{name} has shape {tuple(tensor.shape)}, but {first} has shape "
                f"{tuple(tensors[first].shape)}; each must hold one number per pair"
            )
