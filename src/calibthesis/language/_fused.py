"""A fused linear layer and loss, computed in chunks of tokens like fused cross-entropy."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from calibthesis._checks import as_count, check_choice
from calibthesis.scoring._base import Function, Utility, as_utility
from calibthesis.scoring._loss import detached
from calibthesis.scoring._tensors import (
    as_vectors,
    autocast_enabled,
    full_precision,
    validate_labels,
)

# A chunk has enough rows for fast matrix products. A CPU scores it in smaller slices, whose
# temporaries the allocator can reuse instead of asking the system for fresh pages.
_LOGITS_PER_CHUNK, _LOGITS_PER_SLICE = 2**25, 2**21


def linear_proper_loss(
    hidden: Tensor,
    weight: Tensor,
    target: Tensor,
    G: Function,
    *,
    bias: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    utility_grad: bool = False,
    chunk_size: int | None = None,
) -> Tensor:
    r"""Returns ``ProperLoss(G)(hidden @ weight.T + bias, target)``, in bounded memory.

    .. math:: \ell = -S(\operatorname{softmax}(W h + b), y)

    Each chunk of tokens is scored and differentiated in the forward pass, and its logits are freed.
    Only ``reduction="none"`` recomputes them in the backward pass. Ignored tokens cost nothing.
    Matrix products follow autocast, while scores and sums are in float32 or better. There is no
    second derivative: use :class:`~calibthesis.scoring.ProperLoss` for that.

    Arguments:
        hidden: :math:`h`, shape :math:`(*, d)`.
        weight: :math:`W`, shape :math:`(V, d)`.
        target: Tokens, shape :math:`(*)`.
        G: A utility, or any differentiable convex function from :math:`(*, V)` to :math:`(*)`.
        bias: :math:`b`, shape :math:`(V,)`.
        ignore_index: A target that adds nothing to the loss or its gradient.
        reduction: ``"mean"`` over the targets that are not ignored, ``"sum"`` or ``"none"``.
        utility_grad: Whether gradients reach the parameters of ``G``. They reach only those of a
            module, and not tensors that a plain function refers to.
        chunk_size: Tokens in a chunk; by default as many as have :math:`2^{25}` logits.

    Example:
        >>> from calibthesis.scoring import Shannon
        >>> hidden, weight = torch.ones(3, 8), torch.zeros(1000, 8)
        >>> linear_proper_loss(hidden, weight, torch.tensor([7, 0, -100]), Shannon())
        tensor(6.9078)
    """
    check_choice(reduction, "reduction", ("mean", "sum", "none"))
    _check_layer(hidden, weight, bias)
    utility = as_utility(G) if utility_grad else detached(as_utility(G))
    if utility.classes and len(weight) != utility.classes:
        raise ValueError(f"G has {utility.classes} classes, but weight has {len(weight)} rows")
    logits_like = hidden.new_empty(()).expand(*hidden.shape[:-1], len(weight))
    target, none_ignored = validate_labels(target, "target", logits_like, ignore_index)
    if chunk_size is None:
        chunk_size = max(1, _LOGITS_PER_CHUNK // len(weight))
    positions = slice(None) if none_ignored else (target.flatten() != ignore_index).nonzero()[:, 0]
    y = target.flatten()[positions]
    losses = _LinearLoss.apply(
        _ChunkedLoss(utility, y, as_count(chunk_size, "chunk_size"), _matmul_dtype(hidden, weight)),
        reduction != "none",
        torch.is_grad_enabled(),
        hidden.reshape(-1, hidden.shape[-1])[positions],
        weight,
        bias,
        *(utility.parameters() if utility_grad else ()),
    )
    if reduction == "none":
        all_losses = losses.new_zeros(target.numel())
        all_losses[positions] = losses
        return all_losses.view(target.shape)
    if reduction == "sum":
        return losses
    if len(y) == 0:
        return losses + torch.nan  # as in torch: NaN, with no gradient
    return losses / len(y)


class _ChunkedLoss:
    """One pass over the tokens, which computes their losses and accumulates gradients.

    It copies no value to the host, so it never synchronises with a GPU.
    """

    def __init__(self, G: Utility, target: Tensor, chunk_size: int, dtype: torch.dtype) -> None:
        self.G, self.target, self.chunk_size, self.dtype = G, target, chunk_size, dtype

    def loss(self, logits: Tensor, y: Tensor) -> Tensor:
        return -self.G.score(as_vectors(logits, "logits"), y)

    def __call__(
        self, inputs: Sequence[Any], needs_grad: Sequence[bool], grad_losses: Tensor | None = None
    ) -> tuple[Tensor, list[Any]]:
        """Returns each token's loss, and the gradients of ``losses @ grad_losses``.

        ``inputs`` are the hidden states, the weight, the bias and the parameters of G. A gradient
        is None where ``needs_grad`` is false.
        """
        hidden, weight, bias, *parameters = inputs
        sum_dtype = torch.promote_types(self.dtype, torch.float32)
        losses = hidden.new_empty(len(hidden), dtype=sum_dtype)
        if grad_losses is None:
            grad_losses = torch.ones_like(losses)
        grad_losses = grad_losses.expand_as(losses)
        grads = [
            torch.zeros_like(x, dtype=torch.promote_types(x.dtype, sum_dtype)) if need else None
            for x, need in zip(inputs, needs_grad, strict=True)
        ]
        grad_hidden, grad_weight, grad_bias, *grad_parameters = grads
        parameter_grads = [
            (p, g) for p, g in zip(parameters, grad_parameters, strict=True) if g is not None
        ]
        hidden, weight = hidden.to(self.dtype), weight.to(self.dtype)
        buffer = hidden.new_empty(min(self.chunk_size, len(hidden)), len(weight))
        slice_size = max(1, _LOGITS_PER_SLICE // len(weight)) if hidden.is_cpu else self.chunk_size
        with full_precision(hidden):
            for start in range(0, len(hidden), self.chunk_size):
                chunk = slice(start, start + self.chunk_size)
                block = torch.mm(hidden[chunk], weight.T, out=buffer[: len(hidden[chunk])])
                if bias is not None:
                    block += bias
                parts = (
                    x.split(slice_size)
                    for x in (self.target[chunk], grad_losses[chunk], losses[chunk])
                )
                for logits, y, grad_loss, out in zip(block.split(slice_size), *parts, strict=True):
                    out[:] = (
                        self._loss_and_grad_in_place(logits, y, grad_loss, parameter_grads)
                        if any(needs_grad)
                        else self.loss(logits, y)
                    )
                # If any gradient is needed, the block now holds the gradient of the logits.
                if grad_hidden is not None:
                    _addmm_(grad_hidden[chunk], block, weight)
                if grad_weight is not None:
                    _addmm_(grad_weight, block.T, hidden[chunk])
                if grad_bias is not None:
                    grad_bias += block.sum(0, dtype=sum_dtype)
        return losses, grads

    def _loss_and_grad_in_place(
        self,
        logits: Tensor,
        y: Tensor,
        grad_loss: Tensor,
        parameter_grads: list[tuple[Tensor, Tensor]],
    ) -> Tensor:
        """Returns the losses, overwrites ``logits`` with their gradient, and accumulates G's."""
        with torch.enable_grad():
            leaf = logits.detach().requires_grad_()
            losses = self.loss(leaf, y)
        grad_logits, *increments = torch.autograd.grad(
            losses, [leaf, *(p for p, _ in parameter_grads)], grad_loss, materialize_grads=True
        )
        logits.copy_(grad_logits)
        for (_, total), increment in zip(parameter_grads, increments, strict=True):
            total += increment
        return losses.detach()


class _LinearLoss(torch.autograd.Function):
    """Computes a summed loss's gradients in the forward pass, for ``backward`` to rescale.

    Unreduced losses, and a second backward pass, recompute the logits instead.
    """

    @staticmethod
    def forward(
        ctx: Any, chunked_loss: _ChunkedLoss, reduce: bool, grad_enabled: bool, *inputs: Any
    ) -> Tensor:
        grads_now = reduce and grad_enabled
        losses, grads = chunked_loss(
            inputs, [grads_now and need for need in ctx.needs_input_grad[3:]]
        )
        ctx.chunked_loss, ctx.grads = chunked_loss, grads if grads_now else None
        ctx.save_for_backward(*inputs)
        return losses.sum() if reduce else losses

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        grads, ctx.grads = ctx.grads, None  # with no other reference, autograd need not copy them
        factor = grad_output
        if grads is None:
            # Small gradients underflow in half precision, so normalise now and rescale at the end.
            factor = grad_output.abs().max() if grad_output.numel() else grad_output.sum()
            grad_output = (grad_output / factor).where(grad_output != 0, 0)
            _, grads = ctx.chunked_loss(ctx.saved_tensors, ctx.needs_input_grad[3:], grad_output)
        return None, None, None, *(grad if grad is None else grad.mul_(factor) for grad in grads)


def _addmm_(total: Tensor, left: Tensor, right: Tensor) -> None:
    """Adds ``left @ right`` to ``total`` in place, which may have a wider dtype."""
    if total.dtype == left.dtype:
        total.addmm_(left, right)
    else:
        total += left @ right


def _matmul_dtype(hidden: Tensor, weight: Tensor) -> torch.dtype:
    common = torch.promote_types(hidden.dtype, weight.dtype)
    use_autocast = common != torch.float64 and autocast_enabled(hidden)
    return torch.get_autocast_dtype(hidden.device.type) if use_autocast else common


def _check_layer(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    layer = {"hidden": hidden, "weight": weight} | ({} if bias is None else {"bias": bias})
    for name, value in layer.items():
        if not isinstance(value, Tensor) or not value.is_floating_point():
            found = getattr(value, "dtype", type(value).__name__)
            raise ValueError(f"{name} must be a floating-point tensor, not {found}")
        if value.device != hidden.device:
            raise ValueError(f"{name} is on {value.device}, but hidden is on {hidden.device}")
    if weight.ndim != 2 or len(weight) < 2 or hidden.shape[-1:] != weight.shape[1:]:
        raise ValueError(
            "hidden and weight must have shapes (*, d) and (V, d), with V at least 2, "
            f"but have {tuple(hidden.shape)} and {tuple(weight.shape)}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"bias must have shape ({len(weight)},), but has {tuple(bias.shape)}")
