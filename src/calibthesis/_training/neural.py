"""The base class of neural regressors, and fitting several of them as one stack."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from calibthesis._checks import Array, as_count, as_number, as_probability, as_vector, check_choice
from calibthesis._random import Seed, generator
from calibthesis._training.device import resolve_device
from calibthesis._training.folds import Split, as_split
from calibthesis._training.network import ACTIVATIONS, Gate, Network, Periodic, mlp
from calibthesis._training.regressor import Regressor, Scale
from calibthesis._training.trainer import Member, TrainingConfig, train

_MIN_ROWS = 5


@dataclass(kw_only=True, eq=False, repr=False)
class NeuralRegressor(Regressor):
    """Splits off a validation set, standardises, and trains. Subclasses supply the network.

    The hyperparameters are described in ``NeuralQuantileRegressor``.
    """

    hidden_layers: Sequence[int] = (64, 64)
    activation: str = "relu"
    n_frequencies: int = 0
    gating: float = 0.0
    learning_rate: float = 1e-2
    weight_decay: float = 0.0
    batch_size: int | None = None
    max_epochs: int = 1000
    patience: int = 50
    averaging: float = 5
    validation_fraction: float = 0.2
    device: str = "auto"
    verbose: bool = False
    random_state: Seed = 0

    _may_differ: ClassVar[tuple[str, ...]] = ("random_state", "validation_fraction")

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Trains on ``X``, shape :math:`(n, d)`, and ``y``, shape :math:`(n,)`."""
        return fit_stacked([self], X, y)[0]

    @abstractmethod
    def _build(self, x: Array, rng: np.random.Generator) -> Network:
        """Returns an untrained network of one member, after checking the hyperparameters."""

    def _make_mlp(
        self, x: Array, outputs: int, rng: np.random.Generator, extra: int = 0
    ) -> nn.Module:
        """Returns an MLP from the features, and ``extra`` further inputs, to ``outputs`` units."""
        check_choice(self.activation, "activation", ACTIVATIONS)
        sizes = np.atleast_1d(self.hidden_layers).tolist()
        hidden = [as_count(size, "each of hidden_layers") for size in sizes]
        n_frequencies = as_count(self.n_frequencies, "n_frequencies", 0)
        non_binary = [j for j in range(x.shape[1]) if n_frequencies and len(np.unique(x[:, j])) > 2]
        feature_of_input = [
            *range(x.shape[1] + extra),
            *np.repeat(non_binary, n_frequencies).tolist(),
        ]
        body = mlp([len(feature_of_input), *hidden, outputs], self.activation, rng)
        gain = as_number(self.gating, "gating")
        if gain == 0 and n_frequencies == 0:
            return body
        embedding = Periodic(non_binary, n_frequencies, rng)
        if gain == 0:
            return nn.Sequential(embedding, body)
        return nn.Sequential(embedding, Gate(feature_of_input, gain), body)

    def _training_config(self, rows: int) -> TrainingConfig:
        default_batch_size = int(np.clip(rows // 16, 64, 512))
        return TrainingConfig(
            learning_rate=as_number(self.learning_rate, "learning_rate"),
            weight_decay=as_number(self.weight_decay, "weight_decay"),
            batch_size=as_count(
                default_batch_size if self.batch_size is None else self.batch_size, "batch_size"
            ),
            max_epochs=as_count(self.max_epochs, "max_epochs"),
            patience=as_count(self.patience, "patience"),
            averaging=as_number(self.averaging, "averaging"),
            device=resolve_device(self.device),
            progress=self.verbose,
        )

    def _make_member(self, x: Array, y: Array, split: Split | None) -> Member:
        """Returns a new network with its standardised training and validation sets."""
        rng = generator(self.random_state, "training")
        if split is None:
            fraction = as_probability(self.validation_fraction, "validation_fraction")
            n_validation = int(np.clip(round(fraction * len(x)), 1, len(x) - 1))
            order = rng.permutation(len(x))
            split = Split(train=order[n_validation:], validation=order[:n_validation])
        self._x_scale, self._y_scale = Scale.of(x[split.train]), Scale.of(y[split.train])
        return Member(
            self._build(x, rng),
            self._x_scale.remove(x[split.train]),
            self._y_scale.remove(y[split.train]),
            self._x_scale.remove(x[split.validation]),
            self._y_scale.remove(y[split.validation]),
            rng,
        )

    def _store_fit(self, member: Member) -> None:
        """Stores the member's network and validation curve as this estimator's fitted state."""
        # In float64 on the CPU a prediction does not depend on its batch, and a pickle opens on
        # any machine.
        self._fitted: Any = member.network.to("cpu", torch.float64)
        self.validation_curve_ = np.array(member.validation_curve)
        self.best_epoch_ = int(self.validation_curve_.argmin()) + 1

    def _outputs(self, X: Any, *arguments: Array) -> Array:
        """Returns the network's outputs for the rows of ``X``, in standardised units."""
        x = self._encode(X)
        inputs = (torch.tensor(a)[None] for a in (self._x_scale.remove(x), *arguments))
        return self._fitted.predict(*inputs)[0].numpy()


Model = TypeVar("Model", bound=NeuralRegressor)


@torch.inference_mode(False)
@torch.enable_grad()
def fit_stacked(
    models: Sequence[Model],
    X: Any,
    y: ArrayLike,
    *,
    splits: Iterable[tuple[ArrayLike, ArrayLike]] | None = None,
    callback: Callable[[Model], None] | None = None,
    to_beat: Sequence[float] | None = None,
) -> list[Model]:
    """Returns the regressors, fitted as one batched network, which is far faster than in turn.

    Each keeps its own initial weights, batches, scaling and early stopping. When all have equally
    many rows, each ends where it would have alone, up to rounding.

    Arguments:
        models: Regressors of one class, which may differ in ``random_state`` and in the weights
            of their loss' terms, but in no other hyperparameter. They are fitted in place.
        X: Features, shape :math:`(n, d)`.
        y: Targets, shape :math:`(n,)`.
        splits: For each model, the indices of its training rows and of its validation rows, as
            a scikit-learn splitter yields them. By default each holds out rows at random.
        callback: Called after every epoch with each model that is still training, which then
            predicts with its current weights.
        to_beat: For each model, a rival's validation loss, in the units of ``validation_curve_``.
            A model that is behind stops once ``patience`` epochs gain under a quarter of the gap.

    Example:
        >>> from calibthesis.quantile import NeuralQuantileRegressor
        >>> X = np.linspace(0, 1, 50)[:, None]
        >>> seeds = [NeuralQuantileRegressor(max_epochs=2, random_state=s) for s in range(3)]
        >>> [model.predict(X).shape for model in fit_stacked(seeds, X, X[:, 0])]
        [(50,), (50,), (50,)]
    """
    models = list(models)
    _check_stackable(models)
    first = models[0]
    for model in models:
        model._reset()
    x, target = first._prepare_fit(X, y, _MIN_ROWS)
    for model in models[1:]:
        for name in vars(first).keys() & {"_encoder", "n_features_in_", "feature_names_in_"}:
            setattr(model, name, getattr(first, name))
    checked_splits = (
        [None] * len(models) if splits is None else [as_split(s, len(x), "splits") for s in splits]
    )
    if len(checked_splits) != len(models):
        raise ValueError(
            f"splits has {len(checked_splits)} entries, but there are {len(models)} models"
        )
    members = [
        model._make_member(x, target, s) for model, s in zip(models, checked_splits, strict=True)
    ]
    if to_beat is not None:
        for member, loss in zip(members, as_vector(to_beat, "to_beat", len(models)), strict=True):
            member.to_beat = loss
    model_of = {id(member): model for member, model in zip(members, models, strict=True)}

    def after_epoch(member: Member) -> None:
        model = model_of[id(member)]
        model._store_fit(member)
        if callback:
            callback(model)

    config = first._training_config(max(len(member.x) for member in members))
    train(members, config, after_epoch if callback else None)
    for model, member in zip(models, members, strict=True):
        model._store_fit(member)
    return models


def _check_stackable(models: list[Any]) -> None:
    if len({type(model) for model in models}) != 1 or not isinstance(models[0], NeuralRegressor):
        raise ValueError("models must be one or more neural regressors of a single class")
    if len(set(map(id, models))) < len(models):
        raise ValueError("models holds the same object twice; make copies with sklearn.base.clone")
    may_differ = models[0]._may_differ
    for name, value in models[0].get_params().items():
        equal = (np.array_equal(getattr(model, name), value) for model in models)
        if name not in may_differ and not all(equal):
            raise ValueError(
                f"models differ in {name}, but may differ only in {', '.join(may_differ)}"
            )
