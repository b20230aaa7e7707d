"""Learns a utility by implicit differentiation of the fit that it leads to."""

from collections.abc import Callable
from copy import copy, deepcopy
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from calibthesis._checks import as_count, as_number
from calibthesis._random import Seed, generator
from calibthesis.scoring._base import ConvexSum, Function, Utility, as_utility
from calibthesis.scoring._decision import DecisionUtility
from calibthesis.scoring._entropies import Shannon, WeightedEntropy
from calibthesis.scoring._fit import Loss, as_rows, minimise, trainable, working_copy
from calibthesis.scoring._icnn import ICNN
from calibthesis.scoring._tensors import as_labels, as_vectors

IGNORED = -100


@torch.enable_grad()
def learn_utility(
    model: nn.Module,
    train: tuple[Any, Any],
    validation: tuple[Any, Any],
    *,
    payoff: ArrayLike | None = None,
    utility: Loss | None = None,
    G: Function | None = None,
    steps: int = 30,
    learning_rate: float = 0.3,
    weight_decay: float = 1e-4,
    warmup_steps: int = 100,
    inner_steps: int = 10,
    solver_steps: int = 10,
    batch_size: int | None = None,
    model_learning_rate: float = 0.01,
    callback: Callable[[int, float, Utility, nn.Module], object] | None = None,
    random_state: Seed = 0,
    device: str | torch.device = "auto",
) -> ConvexSum:
    r"""Learns the :math:`G` whose loss trains ``model`` best for a task.

    .. math:: \max_\phi V(\theta_\phi), \qquad
              \theta_\phi = \arg\min_\theta L(\theta, \phi), \qquad
              \nabla_\phi V = -\nabla_{\phi\theta}^2 L \, (\nabla_\theta^2 L)^{-1} \nabla_\theta V

    :math:`L` is the training loss under :math:`G_\phi`, with weight decay. :math:`V` is the mean on
    the validation rows of ``utility``, or of the score of ``DecisionUtility(payoff)``; given
    neither, it is the log likelihood. The model is first fitted to the cross-entropy. Each step
    then refits it to :math:`G_\phi`, solves for the inverse by conjugate gradients, and moves
    :math:`\phi` by Adam.

    By default every pass takes all rows, and the model is fitted by L-BFGS. With ``batch_size``
    each pass takes a new random batch, and the model is fitted by Adam, so neither the time nor the
    memory of a step grows with the rows. Adam needs more ``warmup_steps`` and ``inner_steps``.

    :math:`G` is held at Shannon's scale, or it would merely learn to undo the weight decay. Its
    scale is the mean of :math:`G` over the training labels, smoothed by 1%, less :math:`G` at their
    mean.

    Arguments:
        model: Maps ``X`` to logits, shape :math:`(*, m)`. It is copied, as by
            :func:`fit_classifier`, and must be twice differentiable.
        train: ``X``, and classes ``y`` of shape :math:`(*)`. A class of -100 is ignored.
        validation: Other rows, in the same form.
        payoff: What each action pays under each class, shape :math:`(m, A)`.
        utility: Maps probabilities :math:`(n, m)` and classes :math:`(n,)` to rewards,
            differentiably.
        G: The family to search, at its starting point; it is copied. By default the sum of a
            :class:`WeightedEntropy`, an :class:`ICNN` of one layer and, given a payoff, its
            :class:`DecisionUtility`.
        steps: Updates of :math:`\phi`.
        learning_rate: Adam's.
        weight_decay: On the model's parameters, as in :func:`fit_classifier`.
        warmup_steps: Updates of the model on the cross-entropy; 0 for a model already fitted.
        inner_steps: Updates of the model in each refit.
        solver_steps: The most conjugate-gradient iterations in each step.
        batch_size: The rows of ``X`` in a batch.
        model_learning_rate: Adam's for the model, given ``batch_size``.
        callback: Called after each refit with the step, :math:`V`, :math:`G` and the model. The
            last two change afterwards, so copy what you keep.
        random_state: Seeds the default family, and the batches.
        device: Where to compute, and where the result stays.

    Returns:
        The :math:`G` of the step with the highest :math:`V`. It is a sum whose one weight sets the
        scale, and whose ``parts[0]`` is the member of the family. Batches are too noisy to choose
        by, so with them both learning rates fall to zero, and the last :math:`G` is returned.

    Example:
        >>> from calibthesis.scoring import ProperLoss
        >>> X = torch.linspace(-2, 2, 40)[:, None]
        >>> y = (torch.arange(40) % 7 < 2 * X[:, 0] + 3).long()
        >>> train, validation = (X[::2], y[::2]), (X[1::2], y[1::2])
        >>> payoff = [[0, -1], [-4, 0]]  # a miss costs four false alarms
        >>> G = learn_utility(nn.Linear(1, 2), train, validation, payoff=payoff, steps=2)
        >>> ProperLoss(G)(torch.zeros(40, 2), y).shape
        torch.Size([])
    """
    if payoff is not None and utility is not None:
        raise ValueError("give payoff or utility, not both")
    steps, rate = as_count(steps, "steps"), as_number(learning_rate, "learning_rate")
    decay = as_number(weight_decay, "weight_decay")
    as_count(warmup_steps, "warmup_steps", 0)
    as_count(inner_steps, "inner_steps")
    as_count(solver_steps, "solver_steps")
    model = working_copy(model, device)
    weights = trainable(model)
    size = None if batch_size is None else as_count(batch_size, "batch_size")
    rng = generator(random_state, "batches") if size else None
    fitted = _Rows(model, train, "train", size, rng)
    held_out = _Rows(model, validation, "validation", size, rng)
    task = None if payoff is None else DecisionUtility(payoff)
    for name, given in (("payoff", task), ("G", None if G is None else as_utility(G))):
        if given is not None and given.classes not in (None, fitted.classes):
            raise ValueError(
                f"{name} is for {given.classes} classes, but the model gives {fitted.classes}"
            )
    family = _default_family(fitted.classes, task, random_state) if G is None else as_utility(G)
    if not trainable(family):
        raise ValueError("G has no parameters to learn; try ConvexSum(G, WeightedEntropy(m))")
    family = deepcopy(family).to(fitted.y.device)
    optimiser = torch.optim.Adam(trainable(family), rate, betas=(0.7, 0.99), eps=1e-12)
    scale = _Scale(fitted.counted(), fitted.classes)
    model_rate = as_number(model_learning_rate, "model_learning_rate")
    descent = torch.optim.Adam(weights, model_rate, weight_decay=decay)

    def refit(G: Utility, updates: int) -> None:
        if not size:
            return minimise(partial(fitted.loss, G), weights, decay, updates)
        for _ in range(updates):
            descent.zero_grad()
            fitted.batch().loss(G).backward(inputs=weights)
            descent.step()

    # The fused kernels of attention and of recurrent layers have no second derivative.
    with sdpa_kernel(SDPBackend.MATH), torch.backends.cudnn.flags(enabled=False):
        if warmup_steps:
            refit(Shannon(), warmup_steps)
        best: tuple[float, ConvexSum] | None = None
        for step in range(steps + 1):
            current = ConvexSum(deepcopy(family), weights=[1 / scale(family).item()])
            current.to(fitted.y.device).requires_grad_(False)
            if size:
                left = 1 - step / (steps + 1)
                optimiser.param_groups[0]["lr"] = rate * left
                descent.param_groups[0]["lr"] = model_rate * left
            refit(current, inner_steps)
            value = _value(held_out.batch(), task, utility)
            if best is None or size or value.item() > best[0]:
                best = value.item(), current
            if callback is not None:
                callback(step, value.item(), current, model)
            if step < steps:
                optimiser.zero_grad()
                loss = fitted.batch().loss(family) / scale(family)
                surrogate = _surrogate(loss, value, weights, decay, solver_steps)
                surrogate.backward(inputs=trainable(family))
                optimiser.step()
    assert best is not None
    for kept, original in zip(best[1].parts.parameters(), family.parameters(), strict=True):
        kept.requires_grad_(original.requires_grad).grad = None
    return best[1]


class _Rows:
    """Rows, with the model's current logits for the classes in them that count."""

    def __init__(
        self, model: nn.Module, rows: tuple[Any, Any], name: str, size: int | None, rng: Any
    ) -> None:
        self.model, self.size, self.rng = model, size, rng
        X, y = as_rows(rows, name, model)
        self.X = X[:size]
        with torch.no_grad():
            logits = self._output()
        if size:
            logits = logits[:1].expand(len(X), *logits.shape[1:])
        self.X, self.y = X, as_labels(y, f"y of {name}", logits, IGNORED)
        self.classes, counts = logits.shape[-1], self.y != IGNORED
        self.whole = bool(counts.all())
        self.useful = np.flatnonzero(counts.reshape(len(X), -1).any(1).cpu().numpy())
        if len(self.useful) == 0:
            raise ValueError(f"every class in {name} is {IGNORED}, so no row counts")

    def batch(self) -> Self:
        if self.size is None or self.size >= len(self.X):
            return self
        chosen = self.rng.choice(self.useful, min(self.size, len(self.useful)), replace=False)
        part, index = copy(self), torch.as_tensor(chosen, device=self.y.device)
        part.X, part.y = self.X[index], self.y[index]
        return part

    def counted(self) -> Tensor:
        return self.y.flatten() if self.whole else self.y[self.y != IGNORED]

    def logits(self) -> Tensor:
        logits = self._output().reshape(-1, self.classes)
        return logits if self.whole else logits[self.y.flatten() != IGNORED]

    def loss(self, G: Utility) -> Tensor:
        return -G.score(self.logits(), self.counted()).mean()

    def _output(self) -> Tensor:
        output = self.model(self.X)
        if not isinstance(output, Tensor):
            raise ValueError(f"model must return a tensor of logits, not {type(output).__name__}")
        return as_vectors(output, "the model's output")


class _Scale:
    """Jensen's gap of G over the labels, relative to Shannon's. Linear terms in G cancel."""

    def __init__(self, y: Tensor, classes: int) -> None:
        present, counts = y.unique(return_counts=True)
        if len(present) < 2:
            raise ValueError("y of train must hold two classes or more, but holds one")
        self.shares = counts / len(y)
        corners = (
            0.99 * (torch.arange(classes, device=y.device) == present[:, None]) + 0.01 / classes
        )
        self.points = torch.cat([corners, self.shares[None] @ corners])
        self.unit = self._gap(Shannon())

    def __call__(self, G: Utility) -> Tensor:
        scale = self._gap(G) / self.unit
        if not scale > 0:
            raise ValueError(f"G must be convex and not flat, but its scale is {scale.item():.3g}")
        return scale

    def _gap(self, G: Utility) -> Tensor:
        values = G(self.points)
        return (self.shares * (values[:-1] - values[-1])).sum()


def _default_family(m: int, task: DecisionUtility | None, random_state: Seed) -> ConvexSum:
    parts = [WeightedEntropy(m), ICNN(m, hidden=(16,), sharpness=20, random_state=random_state)]
    if task is None:
        return ConvexSum(*parts, weights=[1, 0.1])
    return ConvexSum(*parts, DecisionUtility(task.payoff / task.stake), weights=[1, 0.1, 1])


def _value(rows: _Rows, task: DecisionUtility | None, utility: Loss | None) -> Tensor:
    if utility is None:
        rewards = (task or Shannon()).score(rows.logits(), rows.counted())
    else:
        rewards = utility(rows.logits().softmax(-1), rows.counted())
    if not isinstance(rewards, Tensor) or not rewards.requires_grad:
        raise ValueError("utility must be differentiable by torch; for hard decisions give payoff")
    if not rewards.isfinite().all():
        raise ValueError("the utility of the validation rows must be finite, but is not")
    return rewards.mean()


def _surrogate(
    loss: Tensor, value: Tensor, weights: list[Tensor], decay: float, steps: int
) -> Tensor:
    """A number whose gradient in G's parameters is that of minus ``value`` at the optimum."""

    def gradient(of: Tensor, **options: Any) -> Tensor:
        slopes = torch.autograd.grad(of, weights, materialize_grads=True, **options)
        return torch.cat([slope.flatten() for slope in slopes])

    slope = gradient(loss, create_graph=True)
    return slope @ _conjugate_gradients(
        lambda v: gradient(slope @ v, retain_graph=True) + decay * v, gradient(value), steps
    )


def _conjugate_gradients(times: Function, target: Tensor, steps: int) -> Tensor:
    """Solves ``times(x) = target``, but stops at a direction that does not curve upwards."""
    x, residual, direction = torch.zeros_like(target), target, target
    start = size = target @ target
    for step in range(steps):
        image = times(direction)
        curvature = direction @ image
        if not curvature > 0:
            return x if step else target
        x, residual = x + size / curvature * direction, residual - size / curvature * image
        previous, size = size, residual @ residual
        if size < 1e-4 * start:
            break
        direction = residual + size / previous * direction
    return x
