"""What the chapter on decisions measures on one replicate."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import clone

from calibthesis import ClassForecast, metrics
from calibthesis._checks import PERCENTILES, Array
from calibthesis._random import generator
from calibthesis.decisions import (
    DecisionRecalibrator,
    Inventory,
    ThresholdDecision,
    ThresholdRecalibrator,
    expected_loss,
    threshold_calibration_error,
)
from calibthesis.experiments.shared.fitting import Part, Table
from calibthesis.experiments.shared.trials import Scores
from calibthesis.forecasts import (
    Forecast,
    GaussianForecast,
    JointGaussianForecast,
    JointSampleForecast,
    QuantileForecast,
)
from calibthesis.recalibrate import (
    ClassRecalibrator,
    ConformalRecalibrator,
    IsotonicRecalibrator,
    OnlineRecalibrator,
)

ACTIONS, COST_TABLES = 3, 100
RUIN = 25  # fifty times an ordinary cost
# The budget, the penalty for each unit short beyond an allowance, and that allowance. The first and
# last are shares of the mean total demand.
TERMS = {"Tight budget": (1.1, 2, 0.05), "Ruinous shortage": (3, 20, 0.2)}
CORRELATION = 0.8
SERVICE_LEVEL = 0.9  # the share of days on which an order should suffice
MONTH = 30  # days
TASKS = ("Rare low", "Rare high", "Safe order")
SCALES = (0.6, 0.8, 1, 1.25, 1.6)
_Z = stats.norm.ppf(PERCENTILES)
SHAPES = (_Z, stats.t.ppf(PERCENTILES, 3), _Z * 1.4 ** np.sign(_Z), _Z / 1.4 ** np.sign(_Z))


def overeager(rows: int, seed: int) -> Part:
    """Observations, and a forecast that doubles their signal yet is calibrated on average."""
    rng = generator(seed, "overeager")
    signal = rng.normal(size=rows)
    return Part(rng.normal(signal), GaussianForecast(2 * signal, np.full(rows, np.sqrt(2))))


def umbrellas(held_out: Part, new: Part) -> Scores:
    """Each method's loss gap over 27 threshold decisions: 9 deciles at 3 ratios of costs."""
    methods: Any = {"Isotonic": IsotonicRecalibrator(), "Threshold": ThresholdRecalibrator()}
    forecasts = {name: m.fit(*held_out).transform(new.forecast) for name, m in methods.items()}
    thresholds, scores = np.quantile(held_out.y, np.arange(1, 10) / 10), {}
    decisions = [ThresholdDecision(m, p, 1 - p) for m, p in product(thresholds, (0.2, 0.5, 0.8))]
    for name, f in ({"Base": new.forecast} | forecasts).items():
        gaps = pd.DataFrame(vars(decision.loss_gap(new.y, f)) for decision in decisions)
        scores[name] = _loss_gap(gaps) | {"calibration_error": metrics.calibration_error(new.y, f)}
    return scores


def classify(model: Any, table: Table, fold: int) -> list[Part]:
    """A classifier's forecasts of a fold's recalibration and test rows."""
    training, *others = table.splits[fold]
    fitted = clone(model).fit(table.X.iloc[training], table.y[training])
    forecasts = (ClassForecast(fitted.predict_proba(table.X.iloc[rows])) for rows in others)
    return [Part(table.y[rows], f) for rows, f in zip(others, forecasts, strict=True)]


def class_decisions(held_out: Part, new: Part, seed: int) -> Scores:
    """Each method's loss gap, when the Bayes action is taken under random cost matrices.

    In the *lopsided* ones, each action is ruinous for one class, drawn at random.
    """
    scaler = ClassRecalibrator("temperature").fit(*held_out)
    scaled = [scaler.transform(part.forecast) for part in (held_out, new)]
    decision = DecisionRecalibrator(n_actions=ACTIONS, random_state=seed).fit(held_out.y, scaled[0])
    forecasts = {
        "Base": new.forecast,
        "Temperature": scaled[1],
        "Temperature + decision": decision.transform(scaled[1]),
        "Auto": ClassRecalibrator(random_state=seed).fit(*held_out).transform(new.forecast),
    }
    rng, classes = generator(seed, "costs"), len(new.forecast.classes)
    tables = rng.random((COST_TABLES, ACTIONS, classes))
    lopsided = tables + RUIN * np.eye(classes)[rng.integers(classes, size=tables.shape[:2])]

    def outcome(f: ClassForecast, costs: Array) -> dict[str, float]:
        losses = expected_loss(f, costs)
        realised = costs[losses.argmin(axis=1), new.y]
        gaps = realised - losses.min(axis=1)
        return {"realised": realised.mean(), "gap": gaps.mean(), "standard_error": stats.sem(gaps)}

    return {
        name: {
            prefix + metric: value
            for prefix, costs in {"": tables, "lopsided_": lopsided}.items()
            for metric, value in _loss_gap(pd.DataFrame(outcome(f, t) for t in costs)).items()
        }
        for name, f in forecasts.items()
    }


def _loss_gap(decisions: pd.DataFrame) -> dict[str, float]:
    """The mean gap from the predicted loss, and its chance level, as shares of the loss."""
    loss = decisions.realised.mean()
    chance = np.sqrt(2 / np.pi) * decisions.standard_error.mean()
    return {"gap": decisions.gap.abs().mean() / loss, "gap_expected": chance / loss, "loss": loss}


def make_shop(terms: str, past: Array) -> Inventory:
    """A shop under terms that we invented, scaled to its past demand. Goods sell at triple cost."""
    total, ones = past.sum(axis=1).mean(), np.ones(past.shape[1])
    budget, penalty, allowance = TERMS[terms]
    return Inventory(
        3 * ones, ones, budget=budget * total, penalty=penalty, allowance=allowance * total
    )


def profits(
    methods: Mapping[str, Any], shop: Inventory, held_out: Part, new: Part, n_draws: int, seed: int
) -> Scores:
    """Profits as shares of that with the demand known."""
    best, scores = _foresight(shop, new.y), {}
    for name, method in methods.items():
        f = new.forecast if method is None else clone(method).fit(*held_out).transform(new.forecast)
        orders = shop.order(f, n_draws=n_draws, random_state=seed)
        scores[name] = {"profit": shop.profit(orders, new.y).mean() / best}
    return scores


def worth_of_dependence(rows: int, seed: int) -> Scores:
    """Under each of the terms, the share of profit that knowing a strong correlation gains."""
    cov = 35**2 * (CORRELATION + (1 - CORRELATION) * np.eye(3))
    truth = JointGaussianForecast(np.full((1, 3), 100), cov=cov[None])
    y, scores = truth.sample(rows, seed)[0].clip(0), {}
    for terms in TERMS:
        shop = make_shop(terms, y)
        joint, independent = (
            shop.profit(shop.order(f, n_draws=1000, random_state=seed).repeat(rows, 0), y).mean()
            for f in (truth, JointGaussianForecast(truth.mean, truth.std))
        )
        scores[terms] = {"gain": (joint - independent) / _foresight(shop, y[: rows // 10])}
    return scores


def _foresight(shop: Inventory, y: Array) -> float:
    return float(shop.profit(shop.order(JointSampleForecast(y[:, None])), y).mean())


def drift(held_out: Part, new: Part) -> Scores:
    """Each method's calibration, cost and stock-outs when ordering for a newsvendor.

    The optimal order is each product's quantile at ``SERVICE_LEVEL``.
    """
    levels, records = PERCENTILES[4::5], []
    months = np.array_split(np.arange(len(new.y)), max(len(new.y) // MONTH, 1))
    for d in range(new.y.shape[1]):
        past, y, f = (held_out.y[:, d], held_out.forecast.marginal(d)), new.y[:, d], new.forecast
        online = OnlineRecalibrator(levels=levels)
        online.update(*past)
        forecasts: dict[str, Forecast] = {
            "Base": f.marginal(d),
            "Once": ConformalRecalibrator(levels=levels).fit(*past).transform(f.marginal(d)),
            "Online": online.replay(y, f.marginal(d)),
        }
        for name, forecast in forecasts.items():
            test = metrics.calibration_test(y, forecast, levels=levels)
            short = y > forecast.quantile(SERVICE_LEVEL)[:, 0]
            scores = {"error": test.error, "error_expected": test.expected, "short": short.mean()}
            scores["cost"] = metrics.check_score(y, forecast, levels=[SERVICE_LEVEL])
            scores |= {f"short_{k}": short[days].mean() for k, days in enumerate(months)}
            records.append(scores | {"method": name})
    return pd.DataFrame(records).groupby("method", sort=False).mean().to_dict("index")


def rankings(past: Array, new: Part) -> Scores:
    """Spearman's correlation of each metric on half of the rows with each task's loss on the rest.

    It is taken over forecasters that share one median. ``mean`` averages the tasks.
    """
    mean, std = new.forecast.mean[:, None], new.forecast.std[:, None]
    first, second = np.array_split(np.arange(len(mean)), 2)
    spreads, thresholds = (std, np.sqrt(np.mean(std**2))), np.quantile(past, [0.1, 0.9])
    measured, losses = [], []
    for scale, shape, spread in product(SCALES, SHAPES, spreads):
        f = QuantileForecast(mean + scale * spread * shape, PERCENTILES)
        y, forecast = new.y[first], f[first]
        general = {
            "Calibration error": metrics.calibration_error(y, forecast),
            "Threshold error": threshold_calibration_error(y, forecast),
            "Sharpness": metrics.sharpness(forecast),
            "CRPS": metrics.crps(y, forecast),
        }
        measured.append(general | _task_losses(y, forecast, thresholds))
        losses.append(_task_losses(new.y[second], f[second], thresholds))
    table = pd.DataFrame(measured).rank()
    rho = pd.DataFrame({t: table.corrwith(loss.rank()) for t, loss in pd.DataFrame(losses).items()})
    rho = rho.fillna(0)
    tasks, diagonal = rho.loc[list(TASKS)].to_numpy(), np.eye(len(TASKS), dtype=bool)
    return rho.assign(mean=rho.mean(axis=1)).to_dict("index") | {
        "Same task": {"mean": tasks[diagonal].mean()},
        "Other tasks": {"mean": tasks[~diagonal].mean()},
    }


def _task_losses(y: Array, f: Forecast, thresholds: Array) -> dict[str, float]:
    low = ThresholdDecision(thresholds[0], 0.1, 0.9)
    high = ThresholdDecision(thresholds[1], 0.9, 0.1)
    order = metrics.check_score(y, f, levels=[0.95])
    losses = low.loss_gap(y, f).realised, high.loss_gap(y, f).realised, order
    return dict(zip(TASKS, losses, strict=True))
