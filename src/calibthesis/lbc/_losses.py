"""The losses of Learn-by-Calibrating, on plain tensors.

Checking a tensor's values waits for the GPU, so training calls ``unchecked_width_loss``. Checking
shapes does not.
"""

import torch
from torch import Tensor

from calibthesis._checks import check_choice

WEIGHTINGS = ("width", "uniform")


def empirical_calibration_error(
    residuals: Tensor,
    lower: Tensor,
    upper: Tensor,
    coverages: Tensor,
    *,
    temperature: float | Tensor | None = None,
) -> Tensor:
    r"""Returns the gap between each interval's empirical and nominal coverage.

    .. math:: \Big| \alpha - \frac{1}{n} \sum_i \mathbb{1}[-\delta^l_i \le r_i \le \delta^u_i] \Big|

    Arguments:
        residuals: :math:`r = y - \hat y`, shape :math:`(*, n)`.
        lower: Widths :math:`\delta^l` below the prediction, shape :math:`(*, n, K)`.
        upper: Widths :math:`\delta^u` above it, of the same shape; for symmetric ones, ``lower``.
        coverages: :math:`\alpha`, shape :math:`(K,)` or :math:`(*, K)`.
        temperature: Replaces the indicator, which has no gradient, by a sigmoid of the distance
            inside the interval, divided by this. A number or shape :math:`(*)`, in the units of r.

    Returns:
        Shape :math:`(*, K)`.

    Example:
        >>> r, widths = torch.tensor([0.5, 3.0]), torch.ones(2, 1)
        >>> empirical_calibration_error(r, widths, widths, torch.tensor([0.9]))
        tensor([0.4000])
    """
    _check_shapes(residuals, lower, upper)
    _check_coverages(coverages, lower.shape[-1])
    return _calibration_error(residuals, lower, upper, coverages, temperature)


def width_loss(
    residuals: Tensor,
    lower: Tensor,
    upper: Tensor,
    coverages: Tensor,
    *,
    sharpness_weight: float | Tensor = 0.1,
    temperature: float | Tensor | None = None,
) -> Tensor:
    r"""Returns the interval network's loss, summed over coverages, shape :math:`(*)`.

    .. math:: \mathrm{error}_\alpha + \lambda \, \overline{|\delta^u - r| + |r + \delta^l|}

    The first term is :func:`empirical_calibration_error`, whose arguments these are. Without a
    ``temperature`` only the second has a gradient, and it only ever narrows the intervals.
    ``sharpness_weight``, a number or shape :math:`(*)`, is the slides' :math:`\lambda_1` and
    :math:`\lambda_2`, in the inverse of the residuals' units.

    Example:
        >>> r, widths = torch.tensor([0.5, 3.0]), torch.ones(2, 1)
        >>> width_loss(r, widths, widths, torch.tensor([0.9]), sharpness_weight=0.1)
        tensor(0.8000)
    """
    _check_shapes(residuals, lower, upper)
    _check_coverages(coverages, lower.shape[-1])
    return unchecked_width_loss(residuals, lower, upper, coverages, sharpness_weight, temperature)


def unchecked_width_loss(
    residuals: Tensor,
    lower: Tensor,
    upper: Tensor,
    coverages: Tensor,
    sharpness_weight: float | Tensor,
    temperature: float | Tensor | None,
) -> Tensor:
    """Returns :func:`width_loss` of arguments that are known to be valid."""
    error = _calibration_error(residuals, lower, upper, coverages, temperature)
    below, above = _slack(residuals, lower, upper)
    sharpness = _per_batch(sharpness_weight, below) * (below.abs() + above.abs())
    return (error + sharpness.mean(-2)).sum(-1)


def hinge_loss(
    residuals: Tensor,
    lower: Tensor,
    upper: Tensor,
    *,
    margin: float | Tensor = 0.05,
    weighting: str = "width",
) -> Tensor:
    r"""Returns the mean network's loss, averaged over coverages, shape :math:`(*)`.

    .. math:: \sum_i w_i \big[ (\tau - \delta^l_i - r_i)_+ + (\tau - \delta^u_i + r_i)_+ \big]

    Arguments:
        residuals: Shape :math:`(*, n)`.
        lower: Shape :math:`(*, n, K)`.
        upper: Shape :math:`(*, n, K)`.
        margin: :math:`\tau`, a number or shape :math:`(*)`, in the units of the residuals.
        weighting: The :math:`w_i` sum to one and carry no gradient. They are in proportion to each
            row's ``"width"``, or ``"uniform"``.

    Example:
        >>> r, widths = torch.tensor([0.5, 3.0]), torch.ones(2, 1)
        >>> hinge_loss(r, widths, widths, margin=0)
        tensor(1.)
    """
    check_choice(weighting, "weighting", WEIGHTINGS)
    _check_shapes(residuals, lower, upper)
    below, above = _slack(residuals, lower, upper)
    tau = _per_batch(margin, below)
    hinge = (tau - below).relu() + (tau - above).relu()
    if weighting == "width":
        widths = (lower + upper).detach() + torch.finfo(hinge.dtype).tiny
        hinge = hinge * (widths / widths.mean(-2, keepdim=True))
    return hinge.mean((-2, -1))


def _calibration_error(
    residuals: Tensor,
    lower: Tensor,
    upper: Tensor,
    coverages: Tensor,
    temperature: float | Tensor | None,
) -> Tensor:
    slack = torch.minimum(*_slack(residuals, lower, upper))
    if temperature is None:
        inside = slack >= 0
    else:
        inside = (slack / _per_batch(temperature, slack)).sigmoid()
    return (coverages - inside.to(slack.dtype).mean(-2)).abs()


def _slack(residuals: Tensor, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    """Returns how far inside the lower and the upper end each observation is; negative outside."""
    r = residuals.reshape(*lower.shape[:-1], 1)
    return lower + r, upper - r


def _check_coverages(coverages: Tensor, count: int) -> None:
    if coverages.shape[-1:] != (count,) or not ((coverages > 0) & (coverages < 1)).all():
        raise ValueError(f"coverages must be {count} values between 0 and 1, not {coverages}")


def _check_shapes(residuals: Tensor, lower: Tensor, upper: Tensor) -> None:
    if lower.ndim < 2 or not lower.numel() or lower.shape != upper.shape:
        raise ValueError(
            f"lower and upper must share a shape (*, n, K), "
            f"not {tuple(lower.shape)} and {tuple(upper.shape)}"
        )
    column = (*lower.shape[:-1], 1)
    if residuals.shape not in (column[:-1], column):
        raise ValueError(f"residuals must have shape {column[:-1]}, not {tuple(residuals.shape)}")


def _per_batch(value: float | Tensor, like: Tensor) -> Tensor:
    """Returns a number, or one for each batch, shaped to broadcast against (*, n, K)."""
    return torch.as_tensor(value, dtype=like.dtype, device=like.device)[..., None, None]
