"""A fused forward and backward pass for the two-layer ReLU MLP that takes the level as an input.

It costs little more than its three large matrix products, and agrees with autograd up to rounding.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

_relu_backward = torch.ops.aten.threshold_backward


def supports(body: nn.Module, x: Tensor) -> bool:
    """Returns whether the fused pass applies. A GPU does better with one batched product."""
    return x.is_cpu and [type(m) for m in body.children()][1::2] == [nn.ReLU, nn.ReLU]


def quantiles(body: Any, x: Tensor, levels: Tensor) -> Tensor:
    """Returns ``body``'s output, (S, n, K), for every pair of row, (S, n, d), and level, (S, K).

    The first layer is a term for the row plus a term for the level, so it needs no product by pair.
    """
    first, _, second, _, last = body
    row_term = torch.baddbmm(first.bias, x, first.weight[:, :-1])
    level_term = levels[..., None] * first.weight[:, -1:]
    outputs = _FusedLayers.apply(row_term, level_term, second.weight, second.bias, last.weight)
    return outputs + last.bias


class _FusedLayers(torch.autograd.Function):
    """Computes h2 v, where h1 = relu(a + b) and h2 = relu(h1 W + c).

    Members take turns in buffers that stay in the CPU's cache. With one output unit, the factor v
    can be applied last to the gradients of W and c, which also give the gradient of v. The backward
    pass recomputes h1 and overwrites h2.
    """

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, W: Tensor, c: Tensor, v: Tensor) -> Tensor:
        n_pairs = a.shape[1] * b.shape[1]
        h1, h2_all = a.new_empty(n_pairs, W.shape[1]), a.new_empty(len(a), n_pairs, W.shape[2])
        ctx.save_for_backward(a, b, W, c, v, h2_all)
        outputs = [
            torch.mm(_first_activations(a[s], b[s], h1), W[s], out=h2).add_(c[s]).relu_()
            @ v[s, :, 0]
            for s, h2 in enumerate(h2_all)
        ]
        return torch.stack(outputs).unflatten(1, (a.shape[1], -1))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, ...]:
        a, b, W, c, v, h2_all = ctx.saved_tensors
        h1, grad_h1 = a.new_empty(2, h2_all.shape[1], W.shape[1])
        member_grads = []
        for s, (grad, h2, backward_weight) in enumerate(
            zip(grad_output, h2_all, v * W.mT, strict=True)
        ):
            grad_h2 = _relu_backward(grad.reshape(-1, 1), h2, 0, grad_input=h2)
            torch.mm(grad_h2, backward_weight, out=grad_h1)
            _relu_backward(grad_h1, _first_activations(a[s], b[s], h1), 0, grad_input=grad_h1)
            grad_pairs = grad_h1.unflatten(0, grad.shape)
            member_grads.append(
                (grad_pairs.sum(1), grad_pairs.sum(0), h1.T @ grad_h2, grad_h2.sum(0, True))
            )
        grad_a, grad_b, grad_W, grad_c = map(torch.stack, zip(*member_grads, strict=True))
        grad_v = (grad_W * W).sum(1, keepdim=True) + grad_c * c
        return grad_a, grad_b, grad_W * v.mT, grad_c * v.mT, grad_v.mT


def _first_activations(a: Tensor, b: Tensor, buffer: Tensor) -> Tensor:
    """Returns relu(a + b) for every pair of row and level, written into ``buffer``."""
    torch.add(a[:, None], b, out=buffer.view(len(a), len(b), -1))
    return buffer.relu_()
