"""Losses for predicted quantiles, on plain tensors.

Checking a tensor's values waits for the GPU, so training calls the ``unchecked_`` functions.
"""

import torch
from torch import Tensor


def pinball_loss(y: Tensor, q: Tensor, levels: Tensor) -> Tensor:
    r"""Returns the pinball loss, averaged over rows and levels.

    .. math:: \rho_p(y, q) = (y - q)(p - \mathbb{1}[y < q])

    The true :math:`p`-quantile minimises its expectation.

    Arguments:
        y: Observations, shape :math:`(*, n)`.
        q: Quantiles, shape :math:`(*, n, K)`. They may cross.
        levels: Levels :math:`p \in (0, 1)`, shape :math:`(K,)` or :math:`(*, K)`.

    Returns:
        A loss in the units of ``y``, shape :math:`(*)`.

    Example:
        >>> y, q = torch.tensor([4.0]), torch.tensor([[0.0, 2.0]])
        >>> pinball_loss(y, q, torch.tensor([0.25, 0.75]))
        tensor(1.2500)
    """
    _check_arguments(y, q, levels)
    return unchecked_pinball_loss(y, q, levels)


def interval_loss(y: Tensor, q: Tensor, levels: Tensor) -> Tensor:
    r"""Returns the interval score, averaged over rows and central intervals.

    .. math:: (u - l) + \frac{(l - y)_+ + (y - u)_+}{a} \qquad
        = \frac{\rho_a(y, l) + \rho_{1-a}(y, u)}{a}

    Here :math:`l` and :math:`u` are the quantiles at :math:`a` and :math:`1 - a`. Shapes are as in
    :func:`pinball_loss`, and the levels must be symmetric about 0.5, like 0.1, 0.5, 0.9.

    Example:
        >>> y, q = torch.tensor([4.0]), torch.tensor([[0.0, 2.0]])
        >>> interval_loss(y, q, torch.tensor([0.25, 0.75]))
        tensor(10.)
    """
    _check_arguments(y, q, levels)
    _check_symmetric(levels)
    return unchecked_interval_loss(y, q, levels)


def calibration_loss(
    y: Tensor,
    q: Tensor,
    levels: Tensor,
    *,
    sharpness_weight: float | Tensor = 0.0,
    scaled: bool = False,
) -> Tensor:
    r"""Returns the combined calibration loss of Chung et al. (2021), averaged over levels.

    .. math::
        (1 - \lambda) \, \mathcal{C} + \lambda \, \mathcal{P}, \qquad
        \mathcal{C} = \overline{(\operatorname{sign}(p - \hat p) (y - q_p))_+}, \qquad
        \mathcal{P} = \mathbb{1}[|\hat p - \widehat{1 - p}| > |2p - 1|] \, \overline{w_+}

    :math:`\hat p` is the share of the :math:`n` rows with :math:`y \le q_p`, so :math:`\mathcal{C}`
    pulls a quantile towards the side that holds too many. :math:`w` is the width between the
    levels :math:`p` and :math:`1 - p`, which is penalised only while it covers too much.

    Arguments:
        y: Observations, shape :math:`(*, n)`.
        q: Quantiles, shape :math:`(*, n, K)`.
        levels: Shape :math:`(K,)` or :math:`(*, K)`. If :math:`\lambda > 0` they must be symmetric,
            as in :func:`interval_loss`.
        sharpness_weight: :math:`\lambda \in [0, 1]`, a number or shape :math:`(*)`.
        scaled: Multiplies :math:`\mathcal{C}` by :math:`|\hat p - p|`, as the authors' code does
            and their formula does not.

    Example:
        >>> y, q, median = torch.tensor([1.0, 3.0]), torch.zeros(2, 1), torch.tensor([0.5])
        >>> calibration_loss(y, q, median), calibration_loss(y, q + 2, median)
        (tensor(2.), tensor(0.))
    """
    _check_arguments(y, q, levels)
    weight = torch.as_tensor(sharpness_weight, dtype=_dtype(y, q, levels), device=q.device)
    if not ((weight >= 0) & (weight <= 1)).all():
        raise ValueError(f"sharpness_weight must be from 0 to 1, not {sharpness_weight}")
    if not weight.any():
        return unchecked_calibration_loss(y, q, levels, None, scaled)
    _check_symmetric(levels)
    return unchecked_calibration_loss(y, q, levels, weight, scaled)


def unchecked_pinball_loss(y: Tensor, q: Tensor, levels: Tensor) -> Tensor:
    return _pinball_by_level(y, q, levels).mean(-1)


def unchecked_interval_loss(y: Tensor, q: Tensor, levels: Tensor) -> Tensor:
    return 2 * (_pinball_by_level(y, q, levels) / torch.minimum(levels, 1 - levels)).mean(-1)


def unchecked_calibration_loss(
    y: Tensor, q: Tensor, levels: Tensor, sharpness_weight: Tensor | None, scaled: bool
) -> Tensor:
    """Returns :func:`calibration_loss`. A weight of None is 0, without computing the penalty."""
    errors = _errors(y, q, levels)
    tolerance = 2 * torch.finfo(levels.dtype).eps  # so that 7 rows of 100 equal the level 0.07
    gap = errors.detach().clone().ge_(0).mean(-2) - levels
    gap = gap * (gap.abs() > tolerance)
    loss = (errors * gap.sign().unsqueeze(-2)).relu().mean(-2)
    loss = (loss * gap.abs() if scaled else loss).mean(-1)
    if sharpness_weight is None:
        return loss
    side = (levels - 0.5).sign()
    widths = ((q - q.flip(-1)) * side.unsqueeze(-2)).relu().mean(-2)
    overcovers = (gap - gap.flip(-1)) * side > tolerance
    return (1 - sharpness_weight) * loss + sharpness_weight * (widths * overcovers).mean(-1)


def _pinball_by_level(y: Tensor, q: Tensor, levels: Tensor) -> Tensor:
    """Returns the mean pinball loss at each level, shape (*, K).

    It is written as the error times its constant gradient, which spares autograd most of its work.
    """
    errors = _errors(y, q, levels)
    grad = errors.detach().clone().gt_(0).sub_(levels.unsqueeze(-2))
    return (errors * grad).sum(-2) / errors.shape[-2]


def _errors(y: Tensor, q: Tensor, levels: Tensor) -> Tensor:
    """Returns q − y in floating point, shape (*, n, K)."""
    return (q - y.reshape(*q.shape[:-1], 1)).to(_dtype(y, q, levels))


def _dtype(y: Tensor, q: Tensor, levels: Tensor) -> torch.dtype:
    """Returns the type of q − y, or that of the levels if both are integers."""
    dtype = torch.promote_types(y.dtype, q.dtype)
    return dtype if dtype.is_floating_point else levels.dtype


def _check_arguments(y: Tensor, q: Tensor, levels: Tensor) -> None:
    if q.ndim < 2 or not q.numel():
        raise ValueError(f"q must have shape (*, n, K) and hold values, not {tuple(q.shape)}")
    if y.shape not in (q.shape[:-1], (*q.shape[:-1], 1)):
        raise ValueError(f"y must have shape {tuple(q.shape[:-1])}, not {tuple(y.shape)}")
    if levels.shape[-1:] != q.shape[-1:]:
        raise ValueError(f"levels must have {q.shape[-1]} entries, not shape {tuple(levels.shape)}")
    if not ((levels > 0) & (levels < 1)).all():
        raise ValueError(f"levels must be strictly between 0 and 1, not {levels}")


def _check_symmetric(levels: Tensor) -> None:
    if (levels + levels.flip(-1) - 1).abs().max() > 1e-6:
        raise ValueError(f"levels must be symmetric about 0.5, like 0.1, 0.5, 0.9, not {levels}")
