"""The preference losses that the chapter on alignment compares."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from calibthesis._checks import Array
from calibthesis.language import BetaMixture, dpo_loss, learn_preference_utility, simpo_loss
from calibthesis.scoring import Utility

METHODS = ("Supervised", "SimPO", "IPO", "DPO", "Brier", "Learned")
ORDERS = (0, 1, 2, 4)
SIMPO_SCALE, SIMPO_MARGIN = 10, 1  # SimPO divides by length, so it needs a larger β

Pair = Sequence[Tensor]  # the winners' values, then the losers'


def objective(method: str, beta: float, learned: Array) -> Callable[[Pair, Pair, Pair], Tensor]:
    """A method's loss, of the policy's and the reference's log probabilities and the lengths."""
    if method == "Supervised":
        return lambda policy, _, lengths: -policy[0].sum() / lengths[0].sum()
    if method == "SimPO":
        settings: dict[str, Any] = {"beta": SIMPO_SCALE * beta, "gamma": SIMPO_MARGIN}
        return lambda policy, _, lengths: simpo_loss(*policy, *lengths, **settings)
    if method == "IPO":
        return partial(_ipo_loss, beta)
    loss = partial(dpo_loss, beta=beta, G=preference_utility(method, learned))
    return lambda policy, reference, _: loss(*policy, *reference)


def _ipo_loss(beta: float, policy: Pair, reference: Pair, lengths: Pair) -> Tensor:
    """(h − 1 / 2β)², where h is the winner's log π / π₀ per token less the loser's, as in TRL."""
    winner, loser = ((p - r) / n for p, r, n in zip(policy, reference, lengths, strict=True))
    return (winner - loser - 1 / (2 * beta)).square().mean()


def preference_utility(method: str, learned: Array) -> Utility:
    """A method's utility. All have one curvature at even odds, so β means the same for each."""
    if method == "Learned":
        return BetaMixture(ORDERS, weights=learned)
    return BetaMixture([1] if method == "Brier" else [0])


def learn_mixture(train: Array, validation: Array, decay: float, device: str) -> Array:
    """The learned weight of each of ``ORDERS``, from the winners' features less the losers'."""
    G: Any = learn_preference_utility(
        train, validation, G=BetaMixture(ORDERS), steps=12, weight_decay=decay, device=device
    )
    return G.parts[0].G.weights.detach().cpu().numpy().astype(float)
