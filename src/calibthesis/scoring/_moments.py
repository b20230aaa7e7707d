"""A fused softmax that gives log p[y] and expected features, with custom derivatives."""

import inspect
from typing import Any

import torch
from torch import Tensor

from calibthesis.scoring._tensors import pick


def moments(logits: Tensor, y: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
    """Returns ``log p[y]``, shape ``(*)``, and ``p @ features``, shape ``(*, k)``."""
    if torch.compiler.is_compiling():  # the compiler fuses these, and cannot trace a custom jvp
        return pick(logits.log_softmax(-1), y), logits.softmax(-1) @ features
    if logits.ndim == 2:
        return _Moments.apply(logits, y, features)[:2]
    log_p_y, mean, _ = _Moments.apply(logits.reshape(-1, len(features)), y.reshape(-1), features)
    return log_p_y.reshape(y.shape), mean.reshape(*y.shape, features.shape[1])


class _Moments(torch.autograd.Function):
    """Allocates two tensors as large as the logits, where autograd would allocate seven.

    ``p`` is an output so that the backward pass, which reads it, can itself be differentiated.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(logits: Tensor, y: Tensor, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        p = logits.softmax(-1)
        log_p_y = pick(logits, y) - logits.amax(-1) + p.amax(-1).log()  # p[y] may underflow
        return log_p_y, (features.T @ p.T).T, p  # over twice as fast as p @ features

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs[1:], *output[1:])
        ctx.save_for_forward(*inputs[1:], *output[1:])

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor | None) -> tuple[Tensor, None, Tensor | None]:
        y, features, mean, p = ctx.saved_tensors
        grad_log_p_y, grad_mean, grad_p = grad_outputs
        grad_mean = torch.zeros_like(mean) if grad_mean is None else grad_mean
        offset = (grad_mean * mean).sum(-1, keepdim=True)
        if grad_log_p_y is not None:
            offset = offset + grad_log_p_y[:, None]
        centred = (grad_mean @ features.T).sub_(offset)  # softmax's VJP is p * (g - p·g)
        if grad_p is not None:
            centred = centred + (grad_p - (grad_p * p).sum(-1, keepdim=True))
        grad_logits = centred.mul_(p)
        if grad_log_p_y is not None:
            grad_logits.scatter_add_(-1, y[:, None], grad_log_p_y[:, None])
        return grad_logits, None, p.T @ grad_mean if ctx.needs_input_grad[2] else None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        y, features, _, p = ctx.saved_tensors
        d_logits, _, d_features = tangents
        d_logits = torch.zeros_like(p) if d_logits is None else d_logits
        d_log_p = d_logits - (p * d_logits).sum(-1, keepdim=True)
        d_p = p * d_log_p
        d_mean = d_p @ features + (0 if d_features is None else p @ d_features)
        return pick(d_log_p, y), d_mean, d_p


# Torch would recompute the signature on every call, at a tenth of the cost of a small batch.
vars(_Moments.forward)["__signature__"] = inspect.signature(_Moments.forward)
