"""Derivative-free search for the weights of a sum of utilities."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np
import torch
from scipy.optimize import minimize

from calibthesis._checks import Array, as_count
from calibthesis.scoring._base import ConvexSum
from calibthesis.scoring._tensors import positive_parameter

_FIRST_STEP, _RANGE = np.log(3), np.log(100)  # of a weight's logarithm


def tune_weights(
    G: ConvexSum, validation_loss: Callable[[ConvexSum], float], *, runs: int = 12
) -> ConvexSum:
    r"""Returns a copy of ``G`` with the weights under which a model trains best.

    .. math:: \min_w V(\theta_w), \qquad \theta_w = \text{the model trained on } \sum_i w_i S_i

    The search is SciPy's COBYQA, a trust-region method, on the log ratio of each weight to the
    first. It does not differentiate through training, so it takes the memory of one run, and suits
    any optimiser. :func:`learn_utility` is for many parameters and a model that converges.

    The first run is of ``G`` as given, and the best run wins, so the result never validates worse
    than the start. The weights keep their sum, and each ratio changes at most a hundredfold.

    Arguments:
        G: A sum of :math:`n \ge 2` parts, such as :func:`~calibthesis.language.corpus_utility`'s.
        validation_loss: Trains a new model under the utility that it is given, and returns
            :math:`V`, such as the validation set's cross-entropy. Use one seed for all calls, and
            a :math:`V` that does not itself depend on the utility. NaN marks a run that diverged.
        runs: The most calls of ``validation_loss``. The first :math:`2n - 1` try the start, and
            each ratio times and over 3.

    Example:
        >>> from calibthesis.scoring import Brier, Shannon
        >>> tuned = tune_weights(ConvexSum(Shannon(), Brier()), lambda G: (G.weights[1] - 0.5) ** 2)
        >>> tuned.weights.detach().round(decimals=2)
        tensor([1.5000, 0.5000])
    """
    if not isinstance(G, ConvexSum) or len(G.parts) < 2:
        raise ValueError(f"G must be a ConvexSum of two parts or more, not {G!r}")
    start = np.array(G.weights.tolist())
    losses: dict[tuple[float, ...], float] = {}

    def reweighted(log_factors: Array) -> ConvexSum:
        weights, candidate = start * np.exp([0, *log_factors]), deepcopy(G)
        with torch.no_grad():
            candidate.raw_weights.copy_(positive_parameter(weights * start.sum() / weights.sum()))
        return candidate

    def objective(log_factors: Array) -> float:
        loss = torch.as_tensor(validation_loss(reweighted(log_factors)), dtype=torch.float64).item()
        if np.isfinite(loss):
            losses[tuple(log_factors)] = loss
        elif not losses:
            raise ValueError(f"validation_loss must be finite for G as given, but is {loss}")
        # A huge penalty for diverging would swamp the search's quadratic model.
        return loss if np.isfinite(loss) else max(losses.values())

    minimize(
        objective,
        np.zeros(len(start) - 1),
        method="COBYQA",
        bounds=[(-_RANGE, _RANGE)] * (len(start) - 1),
        options={"maxfev": as_count(runs, "runs"), "initial_tr_radius": _FIRST_STEP},
    )
    return reweighted(np.array(min(losses, key=losses.__getitem__)))
