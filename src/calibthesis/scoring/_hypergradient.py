"""Hypergradients by implicit differentiation, with Hessian-vector products."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def hypergradient_surrogate(
    loss: Tensor, value: Tensor, parameters: list[Tensor], weight_decay: float, steps: int
) -> Tensor:
    """Returns a scalar whose gradient in the hyperparameters φ is that of ``-value``.

    ``parameters`` θ must minimise the training ``loss`` L(θ, φ) plus λ‖θ‖²/2, and ``value`` is the
    validation objective V(θ). By the implicit function theorem, the scalar is ∇L · v, with
    v = (∇²L + λI)⁻¹ ∇V held constant and all derivatives in θ. Conjugate gradients find v in at
    most ``steps`` iterations.
    """

    def flat_grad(output: Tensor, **options: Any) -> Tensor:
        grads = torch.autograd.grad(output, parameters, materialize_grads=True, **options)
        return torch.cat([grad.flatten() for grad in grads])

    loss_grad = flat_grad(loss, create_graph=True)

    def hessian_vector_product(v: Tensor) -> Tensor:
        return flat_grad(loss_grad @ v, retain_graph=True) + weight_decay * v

    return loss_grad @ _conjugate_gradients(hessian_vector_product, flat_grad(value), steps)


def _conjugate_gradients(matvec: Callable[[Tensor], Tensor], b: Tensor, steps: int) -> Tensor:
    """Returns an approximate solution of ``matvec(x) = b``, by truncated conjugate gradients.

    It stops at a relative residual of 1% or, as Newton-CG does, at a direction of non-positive
    curvature. If the first direction is such, it returns ``b``.
    """
    x, residual, direction = torch.zeros_like(b), b, b
    initial_norm_sq = norm_sq = b @ b
    for step in range(steps):
        product = matvec(direction)
        curvature = direction @ product
        if not curvature > 0:
            return b if step == 0 else x
        step_size = norm_sq / curvature
        x, residual = x + step_size * direction, residual - step_size * product
        previous_norm_sq, norm_sq = norm_sq, residual @ residual
        if norm_sq < 1e-4 * initial_norm_sq:
            break
        direction = residual + norm_sq / previous_norm_sq * direction
    return x
