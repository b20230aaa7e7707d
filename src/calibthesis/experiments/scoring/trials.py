"""Trials that train one classifier under many losses, each with the same rows and tuning.

A method chooses its settings on the validation rows, and is then refitted on those rows too. A
threshold or a recalibration counts as a setting, and is carried over to the refitted model.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import permutations, product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from calibthesis import ClassForecast, metrics
from calibthesis._checks import Array
from calibthesis._random import integer_seed
from calibthesis._training.seeding import torch_seed
from calibthesis.experiments.scoring import baselines
from calibthesis.experiments.scoring.problems import Problem, Rows
from calibthesis.scoring import (
    Brier,
    DecisionUtility,
    ProperLoss,
    Shannon,
    Tsallis,
    Utility,
    fit_classifier,
    learn_utility,
)
from calibthesis.scoring._fit import Loss


@dataclass(frozen=True)
class Settings:
    decays: list[float]
    fit_steps: int
    utility_steps: int
    device: str


class ModelKey(NamedTuple):
    task: str
    method: str


@dataclass
class Comparison:
    """The trained models, any offsets to their actions' expected costs, and each task's utility."""

    models: dict[ModelKey, nn.Module] = field(default_factory=dict)
    offsets: dict[ModelKey, Array] = field(default_factory=dict)
    utilities: dict[str, Utility] = field(default_factory=dict)


class Fit(NamedTuple):
    model: nn.Module
    loss: Loss
    decay: float
    scalers: tuple[nn.Module, ...] = ()

    def with_scalers(self) -> nn.Module:
        return nn.Sequential(self.model, *self.scalers)


def compare_on_tasks(
    problem: Problem, width: int, settings: Settings, seed: int, with_baselines: bool = True
) -> Comparison:
    """For each task, models trained on a learned utility, the log score and the baselines."""
    trainer, result = _Trainer(problem, width, settings, seed), Comparison()
    for task, costs in problem.costs.items():
        criterion = DecisionUtility(-costs)
        result.utilities[task], learned = trainer.learn(payoff=-costs)
        fits = {"Log": (log := trainer.best(trainer.log_fits, criterion)), "Learned G": learned}
        if with_baselines:
            weighted = [partial(baselines.weighted_loss, costs, power) for power in (0.5, 1)]
            written = [ProperLoss(baselines.written_utility(costs, share)) for share in (0.3, 0.03)]
            fits["Cost-weighted"] = trainer.best(trainer.fine_tune(weighted), criterion)
            fits["Written G"] = trainer.best(trainer.fine_tune(written), criterion)
            (X, y), key = problem.validation, ModelKey(task, "Tuned threshold")
            fits["Tuned threshold"] = log
            result.offsets[key] = baselines.tuned_offsets(probabilities(log.model, X), y, costs)
        result.models |= {
            ModelKey(task, method): trainer.refit_on_all_rows(fit) for method, fit in fits.items()
        }
    return result


def cost(comparison: Comparison, problem: Problem, task: str, key: ModelKey) -> float:
    """A model's test cost on a task, which need not be the one that it was trained for."""
    expected = probabilities(comparison.models[key], problem.test[0]) @ problem.costs[task]
    return problem.cost(task, (expected + comparison.offsets.get(key, 0)).argmin(1))


def task_scores(comparison: Comparison, problem: Problem, seed: int) -> list[tuple[str, str, dict]]:
    """Task, method and test scores. *Other G* is the model learned for each other task in turn."""
    scores = [
        (
            *key,
            {"cost": cost(comparison, problem, key.task, key)}
            | classifier_scores(model, problem.test, seed),
        )
        for key, model in comparison.models.items()
    ]
    return scores + [
        (task, "Other G", {"cost": cost(comparison, problem, task, ModelKey(other, "Learned G"))})
        for task, other in permutations(problem.costs, 2)
    ]


def compare_on_likelihood(problem: Problem, settings: Settings, seed: int) -> dict[str, nn.Module]:
    """Linear models by method, with utilities learned from the validation likelihood alone."""
    trainer = _Trainer(problem, 0, settings, seed)
    (_, learned), (_, tsallis) = trainer.learn(), trainer.learn(G=Tsallis(1.2))
    return {
        "Log": trainer.refit_on_all_rows(trainer.base),
        "Recalibrated": trainer.refit_on_all_rows(
            trainer.best(map(trainer.recalibrate, trainer.log_fits), Shannon())
        ),
        "Learned G": trainer.refit_on_all_rows(learned),
        "Learned Tsallis": trainer.refit_on_all_rows(tsallis),
    }


def log_against_brier(
    problem: Problem, width: int, settings: Settings, seed: int
) -> dict[str, nn.Module]:
    """A model for each score, from the same initialisation and at its own best weight decay."""
    trainer = _Trainer(problem, width, settings, seed)
    brier = trainer.best(trainer.fit_each_decay(ProperLoss(Brier())), Brier())
    return {"Log": trainer.base.model, "Brier": brier.model}


def probabilities(model: nn.Module, X: Array) -> Array:
    return _logits(model, X).softmax(-1).numpy()


def classifier_scores(model: nn.Module, rows: Rows, seed: int) -> dict[str, float]:
    """Error rate, log loss and calibration error: of class 1 of two, or else of the top label."""
    X, y = rows
    f = ClassForecast.from_logits(_logits(model, X))
    table = metrics.class_calibration(y, f, seed)
    calibration = table.iloc[1 if len(f.classes) == 2 else -1]
    return {
        "error_rate": 1 - table.observed.iloc[-1],
        "log_loss": metrics.log_score(y, f),
        "calibration_error": calibration.error,
        "calibration_expected": calibration.expected,
    }


def classifier_scores_by_method(
    models: dict[str, nn.Module], rows: Rows, seed: int
) -> dict[str, dict[str, float]]:
    return {method: classifier_scores(model, rows, seed) for method, model in models.items()}


class _Trainer:
    """Fits the log score at each weight decay. Other losses start from the best of those fits."""

    def __init__(self, problem: Problem, width: int, settings: Settings, seed: int) -> None:
        self.problem, self.settings, self.seed = problem, settings, seed
        with torch_seed(integer_seed(seed, "classifier")):
            features = problem.train[0].shape[1]
            hidden = [nn.Linear(features, width), nn.Tanh()] if width else []
            self.start = nn.Sequential(*hidden, nn.Linear(width or features, problem.classes))
        self.log_fits = self.fit_each_decay(cross_entropy)
        self.base = self.best(self.log_fits, Shannon())

    def best(self, fits: Iterable[Fit], criterion: Utility) -> Fit:
        X, y = self.problem.validation
        return max(
            fits,
            key=lambda f: (
                criterion.score(_logits(f.with_scalers(), X), torch.tensor(y)).mean().item()
            ),
        )

    def fit_each_decay(self, loss: Loss) -> list[Fit]:
        return [self._fit(self.start, self.problem.train, loss, d) for d in self.settings.decays]

    def fine_tune(self, losses: Iterable[Any]) -> list[Fit]:
        """Each loss at the log score's weight decay, and at a tenth of it."""
        settings = product(losses, (self.base.decay, self.base.decay / 10))
        return [self._fit(self.base.model, self.problem.train, *setting) for setting in settings]

    def learn(self, **objective: Any) -> tuple[Utility, Fit]:
        model, decay, train = self.base.model, self.base.decay, self.problem.train
        G = learn_utility(
            model,
            train,
            self.problem.validation,
            steps=self.settings.utility_steps,
            weight_decay=decay,
            warmup_steps=0,
            random_state=self.seed,
            device=self.settings.device,
            **objective,
        ).cpu()
        return G, Fit(model, ProperLoss(G), decay)

    def refit_on_all_rows(self, fit: Fit) -> nn.Module:
        X, y = map(np.concatenate, zip(self.problem.train, self.problem.validation, strict=True))
        decay = fit.decay * len(self.problem.train[1]) / len(y)
        return fit._replace(
            model=self._fit(fit.model, (X, y), fit.loss, decay).model
        ).with_scalers()

    def recalibrate(self, fit: Fit) -> Fit:
        (X, y), start = self.problem.validation, baselines.PlattScaling(self.problem.classes)
        scaler = self._fit(start, (_logits(fit.model, X).numpy(), y), cross_entropy, 1e-4).model
        return fit._replace(scalers=(scaler,))

    def _fit(self, model: nn.Module, rows: Rows, loss: Loss, decay: float) -> Fit:
        steps, device = self.settings.fit_steps, self.settings.device
        fitted = fit_classifier(model, rows, loss, weight_decay=decay, steps=steps, device=device)
        return Fit(fitted.cpu(), loss, decay)


@torch.no_grad()
def _logits(model: nn.Module, X: Array) -> Tensor:
    return model(torch.tensor(X, dtype=torch.float32)).double()
