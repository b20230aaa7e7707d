"""Full-batch training by L-BFGS: the inner problem of learning a utility."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from calibthesis._checks import as_count, as_number, check_rows
from calibthesis._training.device import resolve_device

Loss: TypeAlias = Callable[[Tensor, Tensor], Tensor]


def fit_classifier(
    model: nn.Module,
    train: tuple[Any, Any],
    loss: Loss,
    *,
    weight_decay: float = 1e-4,
    steps: int = 100,
    device: str | torch.device = "auto",
) -> nn.Module:
    r"""Returns a copy of ``model`` fitted to ``loss`` by full-batch L-BFGS.

    .. math:: \min_\theta \; \ell(f_\theta(X), y) + \tfrac{\lambda}{2} \|\theta\|^2

    Few proper losses are convex in the logits, so start from a fit to the cross-entropy.

    Arguments:
        model: Maps ``X`` to logits, shape :math:`(*, m)`. Frozen parameters stay as they are. The
            copy is in evaluation mode, so dropout is off and batch statistics are fixed.
        train: ``X``, and classes ``y`` of shape :math:`(*)`, as arrays or tensors.
        loss: Maps logits and classes to a scalar, as :class:`ProperLoss` does.
        weight_decay: :math:`\lambda`.
        steps: The maximum number of iterations.
        device: The device for training, and of the returned copy.

    Example:
        >>> from calibthesis.scoring import Brier, ProperLoss
        >>> model = nn.Linear(1, 2)
        >>> model = fit_classifier(model, ([[0.0]] * 4, [1, 1, 1, 0]), ProperLoss(Brier()))
        >>> round(model.bias.softmax(-1)[1].item(), 2)
        0.75
    """
    model = copy_for_training(model, device)
    X, y = as_dataset(train, "train", model)
    weight_decay, steps = as_number(weight_decay, "weight_decay"), as_count(steps, "steps")
    minimise_lbfgs(lambda: loss(model(X), y), trainable_parameters(model), weight_decay, steps)
    return model


@torch.enable_grad()
def minimise_lbfgs(
    loss: Callable[[], Tensor], parameters: list[Tensor], weight_decay: float, steps: int
) -> None:
    """Minimises ``loss() + weight_decay / 2 * ‖parameters‖²``, updating them in place."""
    optimiser = torch.optim.LBFGS(
        parameters,
        max_iter=steps,
        max_eval=steps + 20,
        history_size=10,
        tolerance_grad=1e-5,
        tolerance_change=1e-7,
        line_search_fn="strong_wolfe",
    )

    def closure() -> Tensor:
        value = loss()
        if value.ndim > 0 or not value.isfinite():
            raise ValueError(f"the training loss must be a finite scalar, but is {value}")
        grads = torch.autograd.grad(value, parameters, materialize_grads=True)
        with torch.no_grad():
            for parameter, grad in zip(parameters, grads, strict=True):
                parameter.grad = grad.add(parameter, alpha=weight_decay).contiguous()
            return value + weight_decay / 2 * sum(p.square().sum() for p in parameters)

    optimiser.step(closure)
    optimiser.zero_grad()


def trainable_parameters(module: nn.Module) -> list[Tensor]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def copy_for_training(model: nn.Module, device: str | torch.device) -> nn.Module:
    """Returns a deep copy of the model on ``device``, in evaluation mode."""
    if not isinstance(model, nn.Module) or not trainable_parameters(model):
        raise ValueError(f"model must be a torch module with parameters to train, not {model!r}")
    return deepcopy(model).to(resolve_device(device)).eval()


def as_dataset(dataset: tuple[Any, Any], name: str, model: nn.Module) -> tuple[Tensor, Tensor]:
    """Returns X and y as tensors on the model's device.

    X takes the model's dtype, unless it holds token ids: integers that come as a tensor, or that
    go to a model with an embedding layer.
    """
    if not isinstance(dataset, tuple | list) or len(dataset) != 2:
        raise ValueError(f"{name} must be a pair (X, y), not {type(dataset).__name__}")
    like = trainable_parameters(model)[0]
    try:
        X, y = (v if isinstance(v, Tensor) else torch.from_numpy(np.array(v)) for v in dataset)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold arrays of numbers: {error}") from None
    if X.ndim == 0 or y.ndim == 0 or len(X) == 0:
        raise ValueError(f"{name} has no rows; expected at least one")
    check_rows(y, f"y of {name}", len(X))
    if not X.isfinite().all():
        raise ValueError(f"X of {name} must be finite (no NaN or infinity)")
    are_token_ids = not X.is_floating_point() and (
        isinstance(dataset[0], Tensor) or any(isinstance(m, nn.Embedding) for m in model.modules())
    )
    return X.detach().to(like.device, X.dtype if are_token_ids else like.dtype), y.to(like.device)
