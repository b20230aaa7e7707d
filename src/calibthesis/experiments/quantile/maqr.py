"""MAQR as a fork's script runs it, and with one thing changed at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from torch import Tensor, nn

from calibthesis._checks import Array
from calibthesis._training.folds import Split
from calibthesis._training.neural import fit_stacked
from calibthesis._training.regressor import Scale
from calibthesis._training.trainer import Member
from calibthesis.experiments.shared.fitting import Table, fit_and_forecast, largest_first
from calibthesis.experiments.shared.point_losses import PointRegressor
from calibthesis.experiments.shared.trials import Key, Run
from calibthesis.forecasts import Forecast
from calibthesis.quantile import MAQRRegressor

SHORT, SHORT_EPOCHS = "ĝ stopped sooner", 20
DECAYS = (0, 0.3, 1, 3)
_SCRIPT: dict[str, Any] = {"learning_rate": 1e-3, "batch_size": 64, "patience": 200, "averaging": 0}


@dataclass(frozen=True)
class Version:
    """What differs from the script. Validation rows choose among the settings of ``means``."""

    means: Sequence[dict[str, Any]] = ({},)  # without any, the mean is the library's trees
    options: Sequence[tuple[str, Any]] = ()
    residuals: str = "all"  # or those of the "validation" rows, or of as few "training" rows
    epochs: int | None = SHORT_EPOCHS


VERSIONS = {
    "MAQR": Version(epochs=None),
    SHORT: Version(),
    "No ĝ": Version(options=[("quantile_model", None), ("radius", None), ("bandwidth", None)]),
    "No kernel": Version(options=[("bandwidth", None)]),
    "Wider radius": Version(options=[("n_neighbors", 120)], epochs=SHORT_EPOCHS // 2),
    "Unbiased levels": Version(options=[("unbiased", True)]),
    "Rescaled residuals": Version(options=[("rescale", True)]),
    "Mean stopped sooner": Version([{"patience": 5}]),
    "Weight decay of 1": Version([{"weight_decay": 1}]),
    "Weight decay, validated": Version(
        [{"weight_decay": decay} if decay else {} for decay in DECAYS]
    ),
    # A fifth of the rows give a fifth of the steps in an epoch.
    "Held-out residuals": Version(residuals="validation", epochs=5 * SHORT_EPOCHS),
    "As few, in sample": Version(residuals="training", epochs=5 * SHORT_EPOCHS),
    "Trees for the mean": Version([]),
}


class _Skip(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class MeanModel(PointRegressor):
    """The script's mean network, whose second layer has a skip connection."""

    def _make_mlp(
        self, x: Array, outputs: int, rng: np.random.Generator, extra: int = 0
    ) -> nn.Module:
        layers = list(super()._make_mlp(x, outputs, rng, extra).children())
        return nn.Sequential(*layers[:2], _Skip(*layers[2:4]), layers[4])


class QuantileModel(PointRegressor):
    """The script's ĝ, which takes the levels and the residuals without standardising them."""

    def _make_member(self, x: Array, y: Array, split: Split | None) -> Member:
        member = super()._make_member(x, y, split)
        member.x, member.x_validation = map(self._x_scale.restore, (member.x, member.x_validation))
        member.y, member.y_validation = map(self._y_scale.restore, (member.y, member.y_validation))
        self._x_scale = self._y_scale = Scale(np.zeros(()), np.ones(()))
        return member


def forecasts(
    run: Run,
    tables: Mapping[str, Table],
    methods: Sequence[str],
    seed: int,
    max_epochs: int,
    device: str,
) -> dict[Key, Forecast]:
    """The test forecasts of these ``VERSIONS``. The script lets ĝ run ten times the epochs."""
    settings = {repr(setting): setting for m in methods for setting in VERSIONS[m].means}
    training: dict[str, Any] = _SCRIPT | {"max_epochs": max_epochs, "device": device}
    means = {
        (name, label): partial(fit_means, table, seed, **training | setting)
        for (name, table), (label, setting) in product(largest_first(tables), settings.items())
    }
    fitted, trials = run("mean networks", means), {}
    for (name, (X, y, splits)), method in product(largest_first(tables), methods):
        version = VERSIONS[method]
        stacks = [fitted[name, repr(setting)] for setting in version.means]
        epochs = min(version.epochs or 10 * max_epochs, 10 * max_epochs)
        for k, (train, validation, test) in enumerate(splits):
            mean = min(
                (s[k] for s in stacks), key=lambda m: m.validation_curve_.min(), default=None
            )
            changes: Any = {"batch_size": 1024, "max_epochs": epochs, "random_state": seed + k}
            model = MAQRRegressor.as_published(
                mean,
                prefit=bool(stacks),
                bandwidth=1,
                n_neighbors=40,
                quantile_model=QuantileModel(**training | changes),
                random_state=seed + k,
            ).set_params(**dict(version.options))
            rows = {
                "all": np.r_[train, validation],
                "validation": validation,
                "training": train[: len(validation)],
            }[version.residuals]
            trials[Key(name, method, k)] = partial(fit_and_forecast, model, X, y, rows, test)
    return run("MAQR", trials)


def fit_means(table: Table, seed: int, **settings: Any) -> list[MeanModel]:
    """A squared-error network for each split, stopped on that split's validation rows."""
    models = [MeanModel(random_state=seed + k, **settings) for k in range(len(table.splits))]
    return fit_stacked(models, table.X, table.y, splits=[(a, b) for a, b, _ in table.splits])
