"""Random search for a counterexample to the propriety of a score or a loss."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import softmax
from torch import nn

from calibthesis._checks import Array, as_count
from calibthesis._random import Seed, generator
from calibthesis.scoring._base import Function
from calibthesis.scoring._fit import Loss
from calibthesis.scoring._loss import ProperLoss

N_CHAINS = 64
MAX_LOGIT = 8


@dataclass(frozen=True)
class Counterexample:
    """If labels follow ``truth``, predicting ``report`` raises the expected score by ``gain``."""

    truth: Array
    report: Array
    gain: float


def find_counterexample(
    m: int,
    *,
    G: Function | None = None,
    loss: Loss | None = None,
    steps: int = 100,
    random_state: Seed = 0,
) -> Counterexample | None:
    r"""Returns distributions with :math:`S(P, Q) > S(Q, Q)`, which no proper score has, or None.

    Stochastic hill climbing in 64 chains maximises :math:`(S(P, Q) - S(Q, Q)) / \|P - Q\|^2`. The
    ratio lets it find small violations too. It runs on the CPU, and costs :math:`O(m^2)` a step.

    Arguments:
        m: The number of classes.
        G: A differentiable function of probabilities, whose Savage score is checked.
        loss: Instead of ``G``, a map from logits :math:`(n, m)` and classes :math:`(n,)` to a loss
            for each row. It needs no gradient. A module's ``reduction`` is ignored.
        steps: The number of iterations.
        random_state: Seeds the search.

    Returns:
        The largest gain found beyond rounding error. ``None`` does not prove propriety.

    Example:
        >>> weighted = nn.CrossEntropyLoss(weight=torch.tensor([1.0, 4.0]))
        >>> found = find_counterexample(2, loss=weighted)
        >>> bool(found.report[1] > found.truth[1])
        True
        >>> find_counterexample(3, G=lambda p: (p**4).sum(-1)) is None
        True
    """
    as_count(m, "m", 2)
    if G is not None and loss is None:
        loss = ProperLoss(G)
    elif G is not None or loss is None:
        raise ValueError("give either G or loss")
    per_class_loss, rtol = _per_class_loss(loss, m)
    rng, best = generator(random_state, "counterexample"), None
    pairs, objectives = np.zeros((N_CHAINS, 2, m)), np.full(N_CHAINS, -np.inf)
    for _ in range(as_count(steps, "steps")):
        # Log-uniform step sizes, for noise that moves both logit vectors and noise that parts them.
        shared_std, own_std = 10 ** rng.uniform(-2, 1, (2, N_CHAINS, 1, 1))
        shared_noise = shared_std * rng.normal(size=(N_CHAINS, 1, m))
        noise = shared_noise + own_std * rng.normal(size=pairs.shape)
        proposals = (pairs + noise).clip(-MAX_LOGIT, MAX_LOGIT)
        truth, report = softmax(proposals, -1).swapaxes(0, 1)
        truth_loss, report_loss = losses = per_class_loss(proposals).swapaxes(0, 1)
        gain = (truth * (truth_loss - report_loss)).sum(-1)
        magnitude = (truth * np.abs(losses)).sum((0, -1))
        gain_lower_bound = gain - rtol * (magnitude + np.median(magnitude))
        if gain_lower_bound.max() > 0:
            chain = np.where(gain_lower_bound > 0, gain, 0).argmax()
            if best is None or gain[chain] > best.gain:
                best = Counterexample(truth[chain], report[chain], float(gain[chain]))
        objective = gain_lower_bound / (np.square(truth - report).sum(-1) + 1e-12)
        accepted = objective > objectives
        pairs[accepted], objectives[accepted] = proposals[accepted], objective[accepted]
    return best


def _per_class_loss(loss: Loss, m: int) -> tuple[Callable[[Array], Array], float]:
    """Returns a map from logits to the loss under each class, and its relative rounding error."""
    if isinstance(loss, nn.Module):
        loss = deepcopy(loss).to("cpu", torch.float64).eval()
        if hasattr(loss, "reduction"):
            loss.reduction = "none"  # type: ignore[assignment]
    dtype, y = torch.float64, torch.arange(m, device="cpu")
    try:
        output = loss(y.new_zeros(m, m, dtype=dtype), y)
    except RuntimeError:  # the function holds float32 tensors of its own
        dtype = torch.float32
        output = loss(y.new_zeros(m, m, dtype=dtype), y)
    if not isinstance(output, torch.Tensor) or output.shape != y.shape:
        raise ValueError("loss must return a tensor with one value for each row, not their mean")

    @torch.no_grad()
    def per_class_loss(logits: Array) -> Array:
        rows = torch.from_numpy(logits).to(dtype).reshape(-1, m)
        blocks = [
            loss(block.repeat_interleave(m, 0), y.repeat(len(block)))
            for block in rows.split(max(1, 2**22 // m**2))
        ]
        values = torch.cat(blocks).double().numpy().reshape(logits.shape)
        if not np.isfinite(values).all():
            raise ValueError("the loss must be finite for positive probabilities")
        return values

    return per_class_loss, 1e-9 if dtype == output.dtype == torch.float64 else 1e-5
