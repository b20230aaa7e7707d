"""The scores of one trained model: its routing's calibration, its pruning and its speed."""

from copy import deepcopy
from functools import partial

import numpy as np
import torch
from torch import Tensor

from calibthesis import ClassForecast, metrics
from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis._training.device import resolve_device
from calibthesis.experiments.shared.trials import Scores
from calibthesis.experiments.softmoe.ablations import Damage, damage, ranked_experts
from calibthesis.experiments.softmoe.cost import savings
from calibthesis.experiments.softmoe.models import Classifier
from calibthesis.experiments.softmoe.risk_control import CONFIDENCE, RATE, evaluate_rule
from calibthesis.experiments.softmoe.tokens import Rows
from calibthesis.recalibrate import TemperatureScaler
from calibthesis.softmoe import (
    CalibratedPruner,
    calibrate_routing,
    keep_top,
    pruned,
    routing_shares,
    routing_weights,
)
from calibthesis.softmoe._layer import PARTS, Part
from calibthesis.softmoe._models import Inputs
from calibthesis.softmoe._selection import Select

KEPT, TIMED = 4, (2, 4, 8, 16)  # experts or tokens
RULES = {"constant": "Constant k", "mass": "Retained mass", "cascade": "Cascade"}
TIMED_RULE = {"experts": "cascade", "tokens": "constant"}
_BATCH = 256


def logits(
    model: torch.nn.Module, rows: Rows, select: Select | None = None, of: Part = "experts"
) -> Tensor:
    """The model's logits, after pruning by ``select`` if it is given."""
    inputs = Inputs(rows.x, {"mask": rows.mask}, _BATCH)
    if select is None:
        return inputs.logits(model)
    with pruned(model, select, of=of):
        return inputs.logits(model)


def accuracy(outputs: Tensor, y: Tensor) -> float:
    return (outputs.argmax(1) == y).double().mean().item()


def shares(model: Classifier, rows: Rows, of: Part) -> Tensor:
    return torch.tensor(routing_shares(model, rows.x, of=of, mask=rows.mask))


def routing(
    model: Classifier, tuning: Rows, test: Rows, seed: int
) -> tuple[Classifier, Scores, Scores]:
    """A temperature-scaled copy, the routing's calibration, and the accuracy after pruning."""
    tuning_damage, test_damage, calibrated = (
        damage(model, tuning),
        damage(model, test),
        deepcopy(model),
    )
    calibration, rng = {}, generator(seed, "routing")
    accuracies: Scores = {}
    fitting = _sample_row_and_column(model, tuning, tuning_damage, rng)
    for name, (worst, p) in _sample_row_and_column(model, test, test_damage, rng).items():
        scaler = TemperatureScaler().fit(*fitting[name])
        calibration[name] = _calibration_scores(worst, p, scaler.transform(p))
    for of, name in zip(PARTS, ("C, pooled", "D, pooled"), strict=True):
        worst, worst_test = (
            getattr(effects, of).argmax(1) for effects in (tuning_damage, test_damage)
        )
        calibrate_routing(calibrated, tuning.x, worst.numpy(), of=of, mask=tuning.mask)
        raw, scaled = (ClassForecast(shares(m, test, of).numpy()) for m in (model, calibrated))
        calibration[name] = _calibration_scores(worst_test.numpy(), raw, scaled)
        frequencies = worst.bincount(minlength=len(raw.classes)) + 1.0
        rules: dict[str, tuple[Classifier, Select]] = {
            "Mass": (model, keep_top(KEPT)),
            "Calibrated mass": (calibrated, keep_top(KEPT)),
            "Fixed": (model, partial(_top_without_padding, frequencies.expand_as)),
            "Random": (
                model,
                partial(_top_without_padding, lambda p: torch.tensor(1 + rng.random(p.shape))),
            ),
        }
        controls = {
            method: accuracy(logits(model, tuning, rule, of), tuning.y)
            for method, (_, rule) in rules.items()
            if method in ("Fixed", "Random")
        }
        rules["Better control"] = rules[max(controls, key=controls.__getitem__)]
        for method, (router, rule) in rules.items():
            accuracies.setdefault(method, {})[of] = accuracy(logits(router, test, rule, of), test.y)
    accuracies["All"] = dict.fromkeys(PARTS, accuracy(logits(model, test), test.y))
    return calibrated, calibration, accuracies


def _top_without_padding(importance: Select, p: Tensor) -> Tensor:
    return keep_top(KEPT)(importance(p) * (p > 0))


def _sample_row_and_column(
    model: Classifier, rows: Rows, effects: Damage, rng: np.random.Generator
) -> dict[str, tuple[Array, ClassForecast]]:
    """One row of C and one column of D from each input, at random, so that they are independent."""
    dispatch, combine = routing_weights(model, rows.x, mask=rows.mask)
    inputs, token = np.arange(len(combine)), rng.integers(rows.mask.sum(1).numpy())
    expert = rng.integers(combine.shape[2], size=len(inputs))
    return {
        "Rows of C": (
            effects.rows[inputs, token].argmax(1).numpy(),
            ClassForecast(combine[inputs, token]),
        ),
        "Columns of D": (
            effects.columns[inputs, expert].argmax(1).numpy(),
            ClassForecast(dispatch[inputs, :, expert]),
        ),
    }


def _calibration_scores(
    worst: Array, raw: ClassForecast, calibrated: ClassForecast
) -> dict[str, float]:
    before, after = (metrics.class_calibration(worst, f).iloc[-1] for f in (raw, calibrated))
    return {
        "stated": before.stated,
        "right": before.observed,
        "error": before.error,
        "error_expected": before.expected,
        "repaired": after.error,
        "repaired_expected": after.expected,
    }


def certified(
    model: Classifier, of: Part, held_out: Rows, n_test: int, redraws: int, seed: int
) -> Scores:
    """Each rule's scores on the last ``n_test`` rows, after it is certified on the others."""
    p, count = shares(model, held_out, of), len(held_out.y)
    if of == "experts":
        ranked = ranked_experts(model, held_out, p)
    else:
        passes = [logits(model, held_out, keep_top(k + 1), of) for k in range(p.shape[1])]
        ranked = torch.stack(passes, 1)
    draws = generator(seed, "redraws").multinomial(count - n_test, [1 / count] * count, redraws)
    y = held_out.y[-n_test:]
    curve = {f"top_{k}": accuracy(ranked[-n_test:, min(k, p.shape[1]) - 1], y) for k in TIMED}
    by_rule = {name: evaluate_rule(rule, ranked, p, y, draws) for rule, name in RULES.items()}
    if of == "experts":  # as fine a rule as retained mass, but told another input's shares
        by_rule["Shuffled mass"] = evaluate_rule("mass", ranked, p.roll(1, 0), y, draws)
    return by_rule | {"Curve": curve | {"all": accuracy(ranked[-n_test:, -1], y)}}


def experts_needed(model: Classifier, test: Rows) -> dict[str, float]:
    """The accuracy lost with a quarter of the experts, and the fewest that change 5% of answers."""
    ranked = ranked_experts(model, test, shares(model, test, "experts"))
    changed = (ranked.argmax(2) != ranked[:, -1:].argmax(2)).double().mean(0)
    full = accuracy(ranked[:, -1], test.y)
    return {
        "accuracy": full,
        "lost": full - accuracy(ranked[:, ranked.shape[1] // 4 - 1], test.y),
        "needed": 2 + max(np.flatnonzero(changed > 0.05).tolist(), default=-1),
    }


def pruner(model: Classifier, of: Part, rows: Rows) -> CalibratedPruner:
    options: dict = {"confidence": CONFIDENCE, "rule": TIMED_RULE[of], "batch_size": _BATCH}
    return CalibratedPruner(model, RATE, of=of, **options).fit(rows.x, mask=rows.mask)


def speeds(fitted: CalibratedPruner, rows: Rows, repeats: int, device: str) -> dict[str, float]:
    """The full model's time over each pruning's, and its arithmetic over the pruner's."""
    fitted, target = deepcopy(fitted), resolve_device(device)
    moved = Rows(*(part.to(target) for part in rows))
    full = partial(logits, fitted.model.to(target), moved)
    calls: dict = {f"time_ratio_{k}": partial(full, keep_top(k), fitted.of) for k in TIMED}
    calls["time_ratio"] = partial(fitted.run, moved.x, mask=moved.mask)
    saved = savings([full], calls, repeats, target).set_index("pruning")
    return dict(saved.time_ratio) | {"arithmetic": saved.arithmetic_ratio["time_ratio"]}
