"""Validation of logits and labels, precision, and the softplus parametrisation."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from calibthesis._checks import Array, as_vector, require
from calibthesis._training.device import readable

IGNORE_INDEX = -100  # as in torch's cross_entropy
_LOG2_E = 1 / math.log(2)


def as_vectors(values: Any, name: str, classes: int | None = None) -> Tensor:
    """Returns logits or probabilities as a tensor of shape ``(*, m)``, in float32 or float64."""
    if not isinstance(values, Tensor):
        values = torch.from_numpy(np.array(values, dtype=float))
    if values.ndim == 0 or values.shape[-1] < 2 or (classes and values.shape[-1] != classes):
        raise ValueError(
            f"{name} must have {classes or 'two or more'} classes on the last axis, "
            f"but has shape {tuple(values.shape)}"
        )
    return values if values.dtype == torch.float64 else values.float()


def as_labels(labels: Any, name: str, vectors: Tensor, ignore_index: int | None = None) -> Tensor:
    """Returns an int64 label for each of ``vectors``, on their device."""
    return validate_labels(labels, name, vectors, ignore_index)[0]


def validate_labels(
    labels: Any, name: str, vectors: Tensor, ignore_index: int | None
) -> tuple[Tensor, bool]:
    """Returns the labels as :func:`as_labels` does, and True if certainly none is ignored."""
    labels = torch.as_tensor(labels, device=vectors.device)
    *shape, classes = vectors.shape
    if labels.is_floating_point() or labels.is_complex():
        raise ValueError(f"{name} must hold classes as integers, but has type {labels.dtype}")
    if list(labels.shape) not in (shape, [*shape, 1]):
        raise ValueError(
            f"{name} must have shape {tuple(shape)}, since classes are on the last axis of "
            f"{tuple(vectors.shape)}, but has shape {tuple(labels.shape)}"
        )
    labels = labels.long().reshape(shape)
    if not readable(labels):
        return labels, False
    low, high = torch.stack(labels.aminmax()).tolist() if labels.numel() else (0, 0)
    if low >= 0 and high < classes:
        return labels, ignore_index is None or not low <= ignore_index <= high
    invalid = (labels < 0) | (labels >= classes)
    if ignore_index is not None:
        invalid &= labels != ignore_index
    if len(found := labels[invalid]) > 0:
        raise ValueError(f"{name} must be a class from 0 to {classes - 1}, but holds {found[0]}")
    return labels, False


def autocast_enabled(like: Tensor) -> bool:
    return like.device.type != "meta" and torch.is_autocast_enabled(like.device.type)


def full_precision(like: Tensor) -> AbstractContextManager:
    """Returns a context that disables autocast on the device of ``like``."""
    return (
        torch.autocast(like.device.type, enabled=False) if autocast_enabled(like) else nullcontext()
    )


def pick(vectors: Tensor, y: Tensor) -> Tensor:
    """Returns entry ``y`` of each vector, shape ``(*)``."""
    return vectors.gather(-1, y[..., None])[..., 0]


def logsumexp_of_first(x: Tensor, counts: Tensor) -> Tensor:
    """Returns the log-sum-exp of each vector's first ``counts`` entries, shape ``(*)``.

    On a CPU, ``masked_fill`` and the ``exp`` of −∞ are slow. So this adds a window of a step from 0
    to −∞, and takes powers of 2.
    """
    width = x.shape[-1]
    if width == 1:
        return x[..., 0]
    step = nn.functional.pad(x.new_zeros(width), (0, width), value=-torch.inf)
    x = x + step.unfold(0, width, 1).index_select(0, width - counts.flatten()).view(x.shape)
    top = x.detach().amax(-1).clamp(min=torch.finfo(x.dtype).min)
    return ((x - top[..., None]) * _LOG2_E).exp2().sum(-1).log() + top


def max_log_ratio(like: Tensor) -> float:
    """Returns the log of a ratio whose square does not overflow the dtype of ``like``."""
    return 300.0 if like.dtype == torch.float64 else 40.0


def softplus(x: Tensor) -> Tensor:
    """Returns log(1 + eˣ). Torch's default threshold of 20 is a discontinuity in float64."""
    return nn.functional.softplus(x, threshold=40)


def parameter(values: Array) -> nn.Parameter:
    return nn.Parameter(torch.from_numpy(np.array(values, dtype=np.float32, order="C")))


def positive_parameter(values: Array) -> nn.Parameter:
    """Returns the unconstrained parameter whose softplus is ``values``."""
    return parameter(values + np.log(-np.expm1(-values)))


def as_weights(weights: Any, count: int) -> Array:
    """Returns ``count`` positive weights; by default all 1."""
    weights = np.ones(count) if weights is None else as_vector(weights, "weights", count)
    require(weights > 0, weights, "weights", "positive")
    return weights
