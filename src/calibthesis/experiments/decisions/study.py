"""The studies of the chapter on decisions. Each returns tidy rows."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.naive_bayes import GaussianNB

from calibthesis import metrics
from calibthesis.data.joint import daily_demand
from calibthesis.data.load import load_table
from calibthesis.experiments.decisions import measures
from calibthesis.experiments.decisions.optimisation import minimise
from calibthesis.experiments.shared.fitting import Part, Table, fit_all, load_folds
from calibthesis.experiments.shared.recipes import JOINT_METHODS
from calibthesis.experiments.shared.trials import Replicate, Run
from calibthesis.parametric import GaussianRegressor
from calibthesis.pipeline.estimates import by_method, tidy

SHARES = (0.45, 0.15, 0.4)  # outside the test fold: training, validation, recalibration
PERIODS = (0.45, 0.1, 0.2)  # the same parts in order of time; the remaining days are tested
CLASSES = 4

Fits = dict[Replicate, list[Part]]  # the forecasts for recalibration, and for testing


def networks(
    run: Run, names: Sequence[str], max_rows: int | None, folds: int, seed: int, **training: Any
) -> Fits:
    """A Gaussian network's forecasts on each fold of each table."""
    tables = load_folds(names, max_rows, folds, SHARES, seed)
    fits = fit_all(run, tables, {"Base": GaussianRegressor}, seed, **training)
    return {Replicate(key.dataset, key.seed): parts for key, (_, *parts) in fits.items()}


def umbrellas(run: Run, rows: int, seeds: range, **protocol: Any) -> pd.DataFrame:
    """The loss gaps of threshold decisions, for a simulated forecaster and for the networks."""
    fits = networks(run, **protocol)
    simulated = {
        Replicate("simulated", s): [measures.overeager(rows, 2 * s + i) for i in (0, 1)]
        for s in seeds
    }
    trials = {key: partial(measures.umbrellas, *parts) for key, parts in (simulated | fits).items()}
    scores = by_method(run("umbrellas", trials))
    return scores.assign(kind=np.where(scores.dataset == "simulated", "simulated", "real"))


def rankings(run: Run, **protocol: Any) -> pd.DataFrame:
    """How well each metric ranks forecasters by their loss on each task."""
    trials = {
        key: partial(measures.rankings, held_out.y, test)
        for key, (held_out, test) in networks(run, **protocol).items()
    }
    return by_method(run("rankings", trials))


def classes(
    run: Run, names: Sequence[str], max_rows: int | None, folds: int, seed: int
) -> pd.DataFrame:
    """The loss gaps of two classifiers, which predict the quartile of each table's target."""
    tables = {
        name: table._replace(y=pd.qcut(table.y, CLASSES, labels=False))
        for name, table in load_folds(names, max_rows, folds, (0.5, 0.5), seed).items()
    }
    keys = [Replicate(name, k) for name, k in product(tables, range(folds))]
    forest = RandomForestClassifier(30, min_samples_leaf=10, random_state=seed)
    frames = []
    for name, model in {"Naive Bayes": GaussianNB(), "Forest": forest}.items():
        fits = {k: partial(measures.classify, model, tables[k.dataset], k.seed) for k in keys}
        trials = {
            key: partial(measures.class_decisions, held_out, test, seed + key.seed)
            for key, (held_out, test) in run(name, fits).items()
        }
        frames.append(by_method(run("decisions", trials)).assign(model=name))
    return pd.concat(frames, ignore_index=True)


def shops(names: Sequence[str], bakeries: int) -> dict[str, Table]:
    """The restaurant, and the first so many bakeries, each from the day of its first sale."""
    stores = np.unique(load_table(names[1]).store)[:bakeries]
    days = [daily_demand(names[0]), *(daily_demand(names[1], store) for store in stores)]
    opened = [y.any(axis=1).cumsum() > 0 for _, y in days]
    days = [(X[since], y[since]) for (X, y), since in zip(days, opened, strict=True)]
    cuts = np.cumsum(PERIODS)
    return {
        str(k): Table(X, y, [np.split(np.arange(len(y)), np.round(cuts * len(y)).astype(int))])
        for k, (X, y) in enumerate(days)
    }


def orders(
    run: Run,
    names: Sequence[str],
    bakeries: int,
    days: int | None,
    draws: int,
    seed: int,
    **training: Any,
) -> dict[str, pd.DataFrame]:
    """The profits of every shop, and the bakeries' drift, over at most so many test days."""
    tables = shops(names, bakeries)
    fits = fit_all(run, tables, {"Base": GaussianRegressor}, seed, **training)
    parts = {
        int(key.dataset): (held_out, Part(new.y[:days], new.forecast[:days]))
        for key, (_, held_out, new) in fits.items()
    }
    # A ruinous shortage is rare, so it takes more draws to foresee.
    plans = {
        "Tight budget": (("Base", "Marginal", "Published", "Our ADJUST alone", "Ours"), draws),
        "Ruinous shortage": (("Marginal", "Published"), 3 * draws),
    }
    training_demand = [table.y[table.splits[0][0]] for table in tables.values()]
    profits = {
        Replicate(terms, k): partial(
            measures.profits,
            {name: JOINT_METHODS[name] for name in methods},
            measures.make_shop(terms, training_demand[k]),
            held_out,
            new,
            count,
            seed + k,
        )
        for (terms, (methods, count)), (k, (held_out, new)) in product(plans.items(), parts.items())
    }
    drifts = {
        Replicate("bakeries", k): partial(measures.drift, *p) for k, p in parts.items() if k > 0
    }
    return {"profits": by_method(run("orders", profits)), "drift": by_method(run("drift", drifts))}


def dependence(rows: int, seeds: range) -> pd.DataFrame:
    """What a forecast of simulated demand gains from its correlation, under each of the terms."""
    return by_method({("simulated", s): measures.worth_of_dependence(rows, s) for s in seeds})


def searches(
    run: Run, kernels: Sequence[str], functions: Sequence[str], steps: int, seeds: range
) -> pd.DataFrame:
    """The final regret and calibration error of Bayesian optimisation, by kernel and function."""
    keys = product(kernels, functions, ("Base", "Isotonic"), seeds)
    trials = {
        (kernel, name, method, seed): partial(minimise, name, kernel, method != "Base", steps, seed)
        for kernel, name, method, seed in keys
    }
    scores: dict[str, list[Any]] = {kernel: [] for kernel in kernels}
    for (kernel, name, method, seed), (regrets, last) in run("optimisation", trials).items():
        values = {"regret": regrets[-1], "error": metrics.calibration_error(*last)}
        scores[kernel].append((name, method, seed, values))
    return pd.concat([tidy(s).assign(surrogate=k) for k, s in scores.items()], ignore_index=True)
