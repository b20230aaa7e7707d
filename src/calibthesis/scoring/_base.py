"""Base classes of utilities, and the Savage representation of a proper scoring rule."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from calibthesis.scoring._moments import moments
from calibthesis.scoring._tensors import (
    as_labels,
    as_vectors,
    as_weights,
    full_precision,
    logsumexp_of_first,
    max_log_ratio,
    positive_parameter,
    softplus,
)

Function: TypeAlias = Callable[[Tensor], Tensor]


class Utility(nn.Module):
    r"""A convex function :math:`G` of class probabilities, with the proper score that it implies.

    A subclass defines ``forward``, from shape :math:`(*, m)` to :math:`(*)`. It may override
    :meth:`score` with a closed form, and set ``classes`` if it suits only one :math:`m`.

    Example:
        >>> class Cubic(Utility):
        ...     def forward(self, p):
        ...         return (p**3).sum(-1)
        >>> Cubic().score(torch.zeros(2), torch.tensor(0))
        tensor(0.2500)
    """

    classes: int | None = None

    def score(self, logits: Tensor, y: Tensor) -> Tensor:
        r"""Returns :math:`S(\operatorname{softmax}(z), y)`, without checking its arguments.

        Logits or log probabilities have shape :math:`(*, m)`, and classes :math:`(*)`. A utility
        with no closed form differentiates ``forward``. It then clamps probabilities at
        :math:`e^{-40}`, or :math:`e^{-300}` in float64, with a straight-through gradient.
        """
        log_p = logits.log_softmax(-1).clamp(min=torch.finfo(logits.dtype).min)
        clamped = log_p.detach().clamp(min=-max_log_ratio(logits)) + (log_p - log_p.detach())
        return tangent_score(self, clamped.exp(), y)


class MomentUtility(Utility):
    r"""A utility whose score sees the forecast only through :math:`\log p_y` and :math:`F^\top p`.

    :math:`F` holds :math:`k` features of each class. The score then takes one pass over the logits
    and :math:`O(mk)` work, and a :class:`ConvexSum` of such parts shares that pass. A subclass
    defines ``forward``, :meth:`features` and :meth:`score_moments`.

    Example:
        >>> class SquaredMean(MomentUtility):
        ...     def forward(self, p):
        ...         return (p @ self.features(p))[..., 0] ** 2
        ...     def features(self, like):
        ...         return torch.arange(like.shape[-1]).to(like)[:, None]
        ...     def score_moments(self, log_p_y, mean, observed):
        ...         return (mean * (2 * observed - mean))[..., 0]
        >>> SquaredMean().score(torch.zeros(3), torch.tensor(2))
        tensor(3.)
    """

    def features(self, like: Tensor) -> Tensor:
        """Returns :math:`F`, shape :math:`(m, k)`, with the type and device of ``like``."""
        raise NotImplementedError

    def score_moments(self, log_p_y: Tensor, mean: Tensor, observed: Tensor) -> Tensor:
        r"""Returns scores from :math:`\log p_y`, :math:`F^\top p` and :math:`F_y`.

        ``log_p_y`` has shape ``(*)``. ``mean`` and ``observed`` have shape ``(*, k)``.
        """
        raise NotImplementedError

    def score(self, logits: Tensor, y: Tensor) -> Tensor:
        return self.score_moments(*_score_inputs(logits, y, self.features(logits)))


class PartitionUtility(Utility):
    """A utility whose score is the log probability of the outcome's cell in a partition.

    The score reads only that cell's classes beyond the softmax, and a :class:`ConvexSum` of such
    parts reads all their cells at once. A subclass defines ``forward`` and ``_cell``.
    """

    def _cell(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the classes in each outcome's cell, padded to ``(*, k)``, and their number."""
        raise NotImplementedError

    def score(self, logits: Tensor, y: Tensor) -> Tensor:
        return _partition_scores([self], logits, y)[0]


class ConvexSum(Utility):
    r"""A sum of convex parts, whose weights can be learned (Eq. 3.20 of the thesis proposal).

    .. math:: G(p) = \sum_i w_i \, G_i(p), \qquad S = \sum_i w_i \, S_i, \qquad w_i > 0

    It is strictly proper if any part is.

    Arguments:
        parts: Utilities, or any differentiable convex functions.
        weights: The starting :math:`w`; by default all 1.

    Example:
        >>> from calibthesis.scoring import Brier, Shannon
        >>> ConvexSum(Shannon(), Brier(), weights=[1, 2])(torch.tensor([0.5, 0.5]))
        tensor(0.3069, grad_fn=<SumBackward1>)
    """

    def __init__(self, *parts: Function, weights: ArrayLike | None = None) -> None:
        super().__init__()
        if not parts:
            raise ValueError("ConvexSum needs at least one part")
        utilities = [as_utility(part) for part in parts]
        sizes = sorted({part.classes for part in utilities if part.classes})
        if len(sizes) > 1:
            raise ValueError(f"the parts must agree on the number of classes, but have {sizes}")
        self.classes = sizes[0] if sizes else None
        self.parts = nn.ModuleList(utilities)
        self.raw_weights = positive_parameter(as_weights(weights, len(parts)))

    @property
    def weights(self) -> Tensor:
        """The current :math:`w`."""
        return softplus(self.raw_weights)

    def forward(self, p: Tensor) -> Tensor:
        return (torch.stack([part(p) for part in self.parts], -1) * self.weights.to(p)).sum(-1)

    def score(self, logits: Tensor, y: Tensor) -> Tensor:
        terms = list(self._flattened_terms(logits))
        fused = _fused_scores([part for _, part in terms], logits, y)
        first, *rest = [
            weight * (fused[i] if i in fused else part.score(logits, y))
            for i, (weight, part) in enumerate(terms)
        ]
        return sum(rest, first)

    def _flattened_terms(self, like: Tensor) -> Iterator[tuple[Tensor, Any]]:
        """Yields each weight and part, with nested sums expanded."""
        for weight, part in zip(self.weights.to(like), self.parts, strict=True):
            if type(part) is ConvexSum:
                yield from ((weight * inner, leaf) for inner, leaf in part._flattened_terms(like))
            else:
                yield weight, part


def savage_score(G: Function, p: Tensor, y: Tensor) -> Tensor:
    r"""Returns the Savage representation of the score of :math:`G`; higher is better (Eq. 3.3).

    .. math:: S(p, y) = G(p) + \nabla G(p) \cdot (e_y - p)

    The score is proper exactly when :math:`G` is convex. Built-in utilities use their closed
    forms, and any other function is differentiated by autograd. Gradients reach ``p`` and the
    parameters of ``G``.

    References:
        Gneiting and Raftery (2007), Strictly Proper Scoring Rules, Prediction, and Estimation.

    Arguments:
        G: A differentiable function from shape :math:`(*, m)` to :math:`(*)`.
        p: Probabilities, shape :math:`(*, m)`.
        y: Classes, shape :math:`(*)`.

    Returns:
        Scores, shape :math:`(*)`, in float32 or better.

    Example:
        >>> savage_score(lambda p: (p * p).sum(-1), torch.tensor([0.25, 0.75]), torch.tensor(1))
        tensor(0.8750)
    """
    utility = as_utility(G)
    p = as_vectors(p, "p", utility.classes)
    y = as_labels(y, "y", p)
    valid = (p >= 0).all(-1) & ((p.sum(-1) - 1).abs() < 1e-2)
    if not valid.all():
        row = p.detach()[~valid][0]
        raise ValueError(
            "p must hold probabilities that sum to 1 along its last axis, "
            f"but a row has sum {row.sum():.4g} and minimum {row.min():.4g}"
        )
    with full_precision(p):
        if type(utility).score is Utility.score:
            return tangent_score(utility, p, y)
        return utility.score(p.where(p > 0, 1).log().where(p > 0, -torch.inf), y)


def tangent_score(G: Function, p: Tensor, y: Tensor) -> Tensor:
    """Returns G(p) + ∇G(p)·(e_y − p) by autograd, even under ``no_grad`` or inference mode."""
    grad_enabled = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        point = p if grad_enabled and p.requires_grad else p.detach().clone().requires_grad_()
        value = G(point)
        if not isinstance(value, Tensor) or value.shape != y.shape:
            found = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
            raise ValueError(f"G must map shape {tuple(p.shape)} to {tuple(y.shape)}, not {found}")
        if not value.requires_grad:
            raise ValueError("G must be differentiable by torch, but its value has no gradient")
        (grad,) = torch.autograd.grad(
            value.sum(), point, create_graph=grad_enabled, materialize_grads=True
        )
        needs_grad = p.requires_grad or (grad_enabled and _is_trainable(G, p))
    residual = (torch.arange(p.shape[-1], device=p.device) == y[..., None]).to(p) - p
    score = value + (grad.where((p > 0) | (residual != 0), 0) * residual).sum(-1)  # 0 log 0 is 0
    return score if needs_grad else score.detach()


def as_utility(G: Function) -> Utility:
    """Returns ``G`` as a module, wrapping a plain function."""
    if isinstance(G, type) or not callable(G):
        raise ValueError(f"G must be a function or a utility, such as Shannon(), not {G!r}")
    return G if isinstance(G, Utility) else _Wrapped(G)


class _Wrapped(Utility):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function

    def forward(self, p: Tensor) -> Tensor:
        return self.function(p)


def _is_trainable(G: Function, p: Tensor) -> bool:
    """Returns whether G has parameters that require grad, including any in a closure."""
    return G(p.detach()).requires_grad


def _score_inputs(logits: Tensor, y: Tensor, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the arguments of ``score_moments``: log p[y], p @ features and features[y]."""
    log_p_y, mean = moments(logits, y, features)
    return log_p_y, mean, features.index_select(0, y.flatten()).reshape(mean.shape)


def _fused_scores(parts: Sequence[Utility], logits: Tensor, y: Tensor) -> dict[int, Tensor]:
    """Returns the scores of the parts that can share a softmax, by their place in ``parts``."""
    by_moments = {i: part for i, part in enumerate(parts) if isinstance(part, MomentUtility)}
    by_cells = {i: part for i, part in enumerate(parts) if isinstance(part, PartitionUtility)}
    # The log score is of both kinds, and joins a pass that another part needs anyway.
    if all(i in by_moments for i in by_cells):
        by_cells = {}
    by_moments = {i: part for i, part in by_moments.items() if i not in by_cells}
    scores = _moment_scores(list(by_moments.values()), logits, y) if by_moments else []
    scores += _partition_scores(list(by_cells.values()), logits, y) if by_cells else []
    return dict(zip([*by_moments, *by_cells], scores, strict=True))


def _partition_scores(parts: Sequence[PartitionUtility], logits: Tensor, y: Tensor) -> list[Tensor]:
    """Returns each part's scores, from one softmax and one gather, as cross-entropy takes.

    The gradient of every further gather would be another tensor as large as the logits.
    """
    members, sizes = zip(*[part._cell(y) for part in parts], strict=True)
    log_p = logits.log_softmax(-1).gather(-1, torch.cat(members, -1))
    cells = log_p.split([cell.shape[-1] for cell in members], -1)
    return [logsumexp_of_first(cell, size) for cell, size in zip(cells, sizes, strict=True)]


def _moment_scores(parts: Sequence[MomentUtility], logits: Tensor, y: Tensor) -> list[Tensor]:
    """Returns each part's scores, from one softmax and one product with all their features."""
    blocks = [part.features(logits) for part in parts]
    widths = [block.shape[1] for block in blocks]
    nonempty = [block for block in blocks if block.shape[1]] or blocks[:1]
    features = nonempty[0] if len(nonempty) == 1 else torch.cat(nonempty, 1)
    log_p_y, mean, observed = _score_inputs(logits, y, features)
    per_part = zip(parts, mean.split(widths, -1), observed.split(widths, -1), strict=True)
    return [part.score_moments(log_p_y, *pair) for part, *pair in per_part]
