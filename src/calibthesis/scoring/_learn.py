"""Bilevel optimisation of a utility: gradient ascent on the validation objective."""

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
from calibthesis.scoring._fit import (
    Loss,
    as_dataset,
    copy_for_training,
    minimise_lbfgs,
    trainable_parameters,
)
from calibthesis.scoring._hypergradient import hypergradient_surrogate
from calibthesis.scoring._icnn import ICNN
from calibthesis.scoring._tensors import IGNORE_INDEX, as_labels, as_vectors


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
    r"""Returns the :math:`G` whose loss trains ``model`` best for a task, by bilevel optimisation.

    .. math:: \max_\phi V(\theta_\phi), \qquad
              \theta_\phi = \arg\min_\theta L(\theta, \phi), \qquad
              \nabla_\phi V = -\nabla_{\phi\theta}^2 L \, (\nabla_\theta^2 L)^{-1} \nabla_\theta V

    :math:`L` is the training loss under :math:`G_\phi`, with weight decay. :math:`V` is the mean on
    the validation rows of ``utility``, or of the score of ``DecisionUtility(payoff)``; given
    neither, it is the log likelihood. The model is first fitted to the cross-entropy. Each step
    then refits it to :math:`G_\phi`, computes the hypergradient by implicit differentiation with
    conjugate gradients, and updates :math:`\phi` by Adam.

    By default every pass takes all rows, and the model is fitted by L-BFGS. With ``batch_size``
    each pass takes a new random batch, and the model is fitted by Adam, so neither the time nor the
    memory of a step grows with the rows. Adam needs more ``warmup_steps`` and ``inner_steps``.

    :math:`G` is normalised to Shannon's scale, or it would merely learn to undo the weight decay.
    The scale is the Jensen gap over the one-hot training labels, with 1% label smoothing: the mean
    of :math:`G` minus :math:`G` of the mean.

    Arguments:
        model: Maps ``X`` to logits, shape :math:`(*, m)`. It is copied, as by
            :func:`fit_classifier`, and must be twice differentiable.
        train: ``X``, and classes ``y`` of shape :math:`(*)`. A class of -100 is ignored.
        validation: The validation set, in the same form.
        payoff: What each action pays under each class, shape :math:`(m, A)`.
        utility: Maps probabilities :math:`(n, m)` and classes :math:`(n,)` to rewards,
            differentiably.
        G: The family to search, at its initial parameters; it is copied. By default the sum of a
            :class:`WeightedEntropy`, an :class:`ICNN` of one layer and, given a payoff, its
            :class:`DecisionUtility`.
        steps: Updates of :math:`\phi`.
        learning_rate: Adam's learning rate for :math:`\phi`.
        weight_decay: On the model's parameters, as in :func:`fit_classifier`.
        warmup_steps: Updates of the model on the cross-entropy; 0 for a model already fitted.
        inner_steps: Updates of the model in each refit.
        solver_steps: The maximum number of conjugate-gradient iterations in each step.
        batch_size: The rows of ``X`` in a batch.
        model_learning_rate: Adam's learning rate for the model, given ``batch_size``.
        callback: Called after each refit with the step, :math:`V`, :math:`G` and the model. The
            last two change afterwards, so copy what you keep.
        random_state: Seeds the default family, and the batches.
        device: The device for training, and of the result.

    Returns:
        The :math:`G` of the step with the highest :math:`V`. It is a sum whose one weight sets the
        scale, and whose ``parts[0]`` is the member of the family. Minibatch estimates of
        :math:`V` are too noisy to select by, so with ``batch_size`` both learning rates decay
        linearly to zero, and the last :math:`G` is returned.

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
    steps, learning_rate = as_count(steps, "steps"), as_number(learning_rate, "learning_rate")
    weight_decay = as_number(weight_decay, "weight_decay")
    as_count(warmup_steps, "warmup_steps", 0)
    as_count(inner_steps, "inner_steps")
    as_count(solver_steps, "solver_steps")
    model = copy_for_training(model, device)
    parameters = trainable_parameters(model)
    batch_size = None if batch_size is None else as_count(batch_size, "batch_size")
    rng = None if batch_size is None else generator(random_state, "batches")
    train_set = _Dataset(model, train, "train", batch_size, rng)
    validation_set = _Dataset(model, validation, "validation", batch_size, rng)
    task = None if payoff is None else DecisionUtility(payoff)
    for name, given in (("payoff", task), ("G", None if G is None else as_utility(G))):
        if given is not None and given.classes not in (None, train_set.classes):
            raise ValueError(
                f"{name} is for {given.classes} classes, but the model gives {train_set.classes}"
            )
    family = _default_family(train_set.classes, task, random_state) if G is None else as_utility(G)
    if not trainable_parameters(family):
        raise ValueError("G has no parameters to learn; try ConvexSum(G, WeightedEntropy(m))")
    family = deepcopy(family).to(train_set.y.device)
    outer_optimiser = torch.optim.Adam(
        trainable_parameters(family), learning_rate, betas=(0.7, 0.99), eps=1e-12
    )
    scale = _RelativeScale(train_set.labels(), train_set.classes)
    model_learning_rate = as_number(model_learning_rate, "model_learning_rate")
    inner_optimiser = torch.optim.Adam(parameters, model_learning_rate, weight_decay=weight_decay)

    def refit(G: Utility, updates: int) -> None:
        if batch_size is None:
            return minimise_lbfgs(partial(train_set.loss, G), parameters, weight_decay, updates)
        for _ in range(updates):
            inner_optimiser.zero_grad()
            train_set.batch().loss(G).backward(inputs=parameters)
            inner_optimiser.step()

    # The fused kernels of attention and of recurrent layers have no second derivative.
    with sdpa_kernel(SDPBackend.MATH), torch.backends.cudnn.flags(enabled=False):
        if warmup_steps > 0:
            refit(Shannon(), warmup_steps)
        best, best_value = None, -np.inf
        for step in range(steps + 1):
            normalised = ConvexSum(deepcopy(family), weights=[1 / scale(family).item()])
            normalised.to(train_set.y.device).requires_grad_(False)
            if batch_size is not None:
                lr_factor = 1 - step / (steps + 1)
                outer_optimiser.param_groups[0]["lr"] = learning_rate * lr_factor
                inner_optimiser.param_groups[0]["lr"] = model_learning_rate * lr_factor
            refit(normalised, inner_steps)
            value = _validation_objective(validation_set.batch(), task, utility)
            if best is None or batch_size is not None or value.item() > best_value:
                best, best_value = normalised, value.item()
            if callback is not None:
                callback(step, value.item(), normalised, model)
            if step < steps:
                outer_optimiser.zero_grad()
                loss = train_set.batch().loss(family) / scale(family)
                surrogate = hypergradient_surrogate(
                    loss, value, parameters, weight_decay, solver_steps
                )
                surrogate.backward(inputs=trainable_parameters(family))
                outer_optimiser.step()
    assert best is not None
    for parameter, original in zip(best.parts.parameters(), family.parameters(), strict=True):
        parameter.requires_grad_(original.requires_grad).grad = None
    return best


class _Dataset:
    """Inputs and labels, with the model's current logits for the labels that are not ignored."""

    def __init__(
        self,
        model: nn.Module,
        dataset: tuple[Any, Any],
        name: str,
        batch_size: int | None,
        rng: Any,
    ) -> None:
        self.model, self.batch_size, self.rng = model, batch_size, rng
        X, y = as_dataset(dataset, name, model)
        self.X = X[:batch_size]
        with torch.no_grad():
            logits = self._output()
        if batch_size is not None:
            logits = logits[:1].expand(len(X), *logits.shape[1:])
        self.X, self.y = X, as_labels(y, f"y of {name}", logits, IGNORE_INDEX)
        self.classes, labelled = logits.shape[-1], self.y != IGNORE_INDEX
        self.none_ignored = bool(labelled.all())
        self.labelled_rows = np.flatnonzero(labelled.reshape(len(X), -1).any(1).cpu().numpy())
        if len(self.labelled_rows) == 0:
            raise ValueError(f"every label in {name} is {IGNORE_INDEX}, which is ignored")

    def batch(self) -> Self:
        """Returns a random minibatch of rows that have a label, or all rows if they fit in one."""
        if self.batch_size is None or self.batch_size >= len(self.X):
            return self
        chosen = self.rng.choice(
            self.labelled_rows, min(self.batch_size, len(self.labelled_rows)), replace=False
        )
        batch, index = copy(self), torch.as_tensor(chosen, device=self.y.device)
        batch.X, batch.y = self.X[index], self.y[index]
        return batch

    def labels(self) -> Tensor:
        return self.y.flatten() if self.none_ignored else self.y[self.y != IGNORE_INDEX]

    def logits(self) -> Tensor:
        logits = self._output().reshape(-1, self.classes)
        return logits if self.none_ignored else logits[self.y.flatten() != IGNORE_INDEX]

    def loss(self, G: Utility) -> Tensor:
        return -G.score(self.logits(), self.labels()).mean()

    def _output(self) -> Tensor:
        output = self.model(self.X)
        if not isinstance(output, Tensor):
            raise ValueError(f"model must return a tensor of logits, not {type(output).__name__}")
        return as_vectors(output, "the model's output")


class _RelativeScale:
    """The Jensen gap E[G(Y)] − G(E[Y]) of the smoothed labels Y, divided by Shannon's.

    Linear terms in G, which do not affect training, cancel.
    """

    def __init__(self, y: Tensor, classes: int) -> None:
        present, counts = y.unique(return_counts=True)
        if len(present) < 2:
            raise ValueError("y of train must hold two classes or more, but holds one")
        self.frequencies = counts / len(y)
        smoothed_labels = (
            0.99 * (torch.arange(classes, device=y.device) == present[:, None]) + 0.01 / classes
        )
        self.points = torch.cat([smoothed_labels, self.frequencies[None] @ smoothed_labels])
        self.shannon_gap = self._jensen_gap(Shannon())

    def __call__(self, G: Utility) -> Tensor:
        scale = self._jensen_gap(G) / self.shannon_gap
        if not scale > 0:
            raise ValueError(
                f"G must be convex and not linear, but its scale is {scale.item():.3g}"
            )
        return scale

    def _jensen_gap(self, G: Utility) -> Tensor:
        values = G(self.points)
        return (self.frequencies * (values[:-1] - values[-1])).sum()


def _default_family(m: int, task: DecisionUtility | None, random_state: Seed) -> ConvexSum:
    parts = [WeightedEntropy(m), ICNN(m, hidden=(16,), sharpness=20, random_state=random_state)]
    if task is None:
        return ConvexSum(*parts, weights=[1, 0.1])
    return ConvexSum(*parts, DecisionUtility(task.payoff / task.stake), weights=[1, 0.1, 1])


def _validation_objective(
    dataset: _Dataset, task: DecisionUtility | None, utility: Loss | None
) -> Tensor:
    """Returns V, the mean reward on the data set, differentiable in the model's parameters."""
    if utility is None:
        rewards = (task or Shannon()).score(dataset.logits(), dataset.labels())
    else:
        rewards = utility(dataset.logits().softmax(-1), dataset.labels())
    if not isinstance(rewards, Tensor) or not rewards.requires_grad:
        raise ValueError("utility must be differentiable by torch; for hard decisions give payoff")
    if not rewards.isfinite().all():
        raise ValueError("the utility of the validation set must be finite, but is NaN or infinite")
    return rewards.mean()
