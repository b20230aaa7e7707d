"""Pictures of a utility, on a line between two classes or on the triangle between three.

Unlike the other plots, these import torch.
"""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from torch import Tensor

from calibthesis._checks import as_count
from calibthesis.plots._style import axes
from calibthesis.scoring import Shannon, savage_score
from calibthesis.scoring._base import Function, as_utility

__all__ = ["plot_curvature", "plot_score", "plot_utility"]

CORNERS = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
_MARGIN = 1e-3  # keeps clear of the boundary, where many utilities are infinitely steep


def plot_utility(
    G: Function,
    classes: Sequence[int] = (0, 1),
    *,
    m: int | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draws :math:`G` as a curve for two classes, or as a coloured triangle for three.

    Arguments:
        G: A utility, or any differentiable function of probabilities.
        classes: Two or three classes, which share all but a trace of the probability.
        m: The number of classes in all; by default that of ``G``, or the fewest possible.
        ax: Where to draw. A triangle's colours are in ``ax.collections[-1]``, for a colour bar.
        style: Passed to ``plot`` or ``tripcolor``.

    Example:
        >>> ax = plot_utility(Shannon(), (0, 1, 2))
    """
    return _draw(G, as_utility(G), "Utility $G(p)$", classes, m, ax, style)


def plot_score(
    G: Function,
    y: int,
    classes: Sequence[int] = (0, 1),
    *,
    m: int | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draws what each forecast scores if class ``y`` occurs; otherwise as :func:`plot_utility`.

    Example:
        >>> ax = plot_score(Shannon(), 1)
    """

    def score(p: Tensor) -> Tensor:
        return savage_score(G, p, torch.full((len(p),), y))

    return _draw(G, score, f"Score $S(p, {y})$", classes, m, ax, style)


def plot_curvature(
    G: Function,
    classes: Sequence[int] = (0, 1),
    *,
    relative: bool = False,
    m: int | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    r"""Draws the curvature of :math:`G`, on a logarithmic scale; otherwise as :func:`plot_utility`.

    The curvature is the second derivative along :math:`e_i - e_j`, averaged over the pairs of
    ``classes``. With ``relative`` it is divided by Shannon's, which shows how much more the score
    cares about a forecast than cross-entropy does. Curvature that is not positive is left blank.

    Example:
        >>> ax = plot_curvature(lambda p: (p * p).sum(-1), relative=True)
    """

    def curvature(p: Tensor) -> Tensor:
        values = _curvature(G, p, classes) / (_curvature(Shannon(), p, classes) if relative else 1)
        if not (values > 0).any():
            raise ValueError("G has no positive curvature to draw")
        return values.where(values > 0, torch.nan)

    label = "Curvature ÷ Shannon's" if relative else "Curvature"
    if len(classes) == 3:
        style.setdefault("norm", LogNorm(style.pop("vmin", None), style.pop("vmax", None)))
    ax = _draw(G, curvature, label, classes, m, ax, style)
    if len(classes) == 2:
        ax.set_yscale("log")
    return ax


@torch.enable_grad()
def _curvature(G: Function, p: Tensor, classes: Sequence[int]) -> Tensor:
    p, curvatures = p.clone().requires_grad_(), []
    (grad,) = torch.autograd.grad(G(p).sum(), p, create_graph=True)
    for i, j in combinations(classes, 2):
        directional = grad[:, i] - grad[:, j] + 0 * p[:, i]  # a linear G has no graph of its own
        (hessian_product,) = torch.autograd.grad(directional.sum(), p, retain_graph=True)
        curvatures.append(hessian_product[:, i] - hessian_product[:, j])
    return torch.stack(curvatures).mean(0)


def _draw(
    G: Function,
    function: Callable[[Tensor], Tensor],
    label: str,
    classes: Sequence[int],
    m: int | None,
    ax: Axes | None,
    style: dict[str, Any],
) -> Axes:
    classes, utility = [as_count(c, "each of classes", 0) for c in classes], as_utility(G)
    if len(classes) not in (2, 3) or len(set(classes)) < len(classes):
        raise ValueError(f"classes must be two or three different classes, not {classes}")
    m = utility.classes or (max(classes) + 1 if m is None else as_count(m, "m", 2))
    if max(classes) >= m:
        raise ValueError(f"classes must be from 0 to {m - 1}, not {classes}")
    side = 400 if len(classes) == 2 else 60
    steps = np.indices([side + 1] * (len(classes) - 1)).reshape(len(classes) - 1, -1).T
    steps = steps[steps.sum(1) <= side]
    shares = np.column_stack([side - steps.sum(1), steps]) / side
    p = np.full((len(shares), m), _MARGIN / m)
    p[:, classes] += (1 - _MARGIN) * shares
    like = next(utility.parameters(), torch.zeros(()))
    values = function(torch.from_numpy(p).to(like)).detach().cpu().numpy()
    ax = axes(ax)
    if len(classes) == 2:
        ax.plot(p[:, classes[1]], values, **style)
        ax.set(xlabel=f"Probability of class {classes[1]}", ylabel=label, xlim=(0, 1))
        return ax
    across, up = (shares @ CORNERS).T
    style = {"shading": "gouraud", "cmap": "viridis"} | style
    ax.tripcolor(across, up, values, **style)
    for name, (x, y), shift in zip(classes, CORNERS, (-0.07, -0.07, 0.06), strict=True):
        ax.text(x, y + shift, str(name), ha="center", va="center")
    ax.set(aspect="equal", title=label, xlim=(-0.05, 1.05), ylim=(-0.12, 0.98))
    ax.set_axis_off()
    return ax
