"""The studies of the chapter on joint calibration. Each returns tidy rows."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import pandas as pd

from calibthesis.data.joint import load_joint, river_flows
from calibthesis.experiments.hdr import measures
from calibthesis.experiments.hdr.rollout import fit_members, periods, rollouts
from calibthesis.experiments.shared.fitting import Table, fit_all, load_folds
from calibthesis.experiments.shared.recipes import JOINT_METHODS
from calibthesis.experiments.shared.trials import Key, Replicate, Run
from calibthesis.hdr import HDRRecalibrator, MarginalRecalibrator
from calibthesis.parametric import GaussianRegressor, MixtureDensityRegressor
from calibthesis.pipeline.estimates import by_method, pooled, tidy

SHARES = (0.55, 0.15, 0.3)  # outside the test fold: training, validation, recalibration
MEMBERS = 5
FACTORS = {"Three times too narrow": 1 / 3, "Three times too wide": 3}


def simulated(
    run: Run, measure: Callable[[int, int], Any], rows: int, seeds: range
) -> pd.DataFrame:
    """The scores that ``measure(rows, seed)`` gives on each seed."""
    return by_method(
        run("examples", {Replicate("simulated", s): partial(measure, rows, s) for s in seeds})
    )


def scales(run: Run, dimensions: Sequence[int], rows: int, seeds: range) -> pd.DataFrame:
    """HDR errors after recalibrating a wrong scale, by dimension. Every trial has its own data."""
    methods = {name: JOINT_METHODS[name] for name in ("Marginal", "Published", "Ours")}
    cases = enumerate(product(dimensions[::-1], FACTORS, seeds), seeds[0])
    trials = {
        (dim, case, seed): partial(
            measures.wrong_scale, methods, dim, FACTORS[case], rows, data_seed
        )
        for data_seed, (dim, case, seed) in cases
    }
    results = run("wrong scales", trials)
    return pd.concat(
        by_method({(case, seed): scores}).assign(targets=dim, most=dim == max(dimensions))
        for (dim, case, seed), scores in results.items()
    ).reset_index(drop=True)


def tables(names: Sequence[str], max_rows: int | None, folds: int, seed: int) -> dict[str, Table]:
    return load_folds(names, max_rows, folds, SHARES, seed, load_joint)


def real(
    run: Run, names: Sequence[str], max_rows: int | None, folds: int, seed: int, **options: Any
) -> pd.DataFrame:
    """The rows of :func:`gaussians` on these data sets."""
    return gaussians(run, tables(names, max_rows, folds, seed), seed=seed, **options)


def gaussians(
    run: Run, data: Mapping[str, Table], overfit_epochs: int, seed: int, **training: Any
) -> pd.DataFrame:
    """Each method's scores on a Gaussian network stopped early, and on an overfitted one."""
    no_validation = {
        name: Table(X, y, [[train, train, *rest] for train, _, *rest in splits])
        for name, (X, y, splits) in data.items()
    }
    longer = training | {"max_epochs": overfit_epochs}
    bases = {"Stopped early": (data, training), "Overfitted": (no_validation, longer)}
    return pd.concat(
        _compare(run, rows, partial(GaussianRegressor, **options), JOINT_METHODS, seed).assign(
            base=name
        )
        for name, (rows, options) in bases.items()
    ).reset_index(drop=True)


def mixtures(
    run: Run, names: Sequence[str], max_rows: int | None, folds: int, seed: int, **training: Any
) -> pd.DataFrame:
    """Each method's scores on a mixture density network."""
    methods = {
        "Base": None,
        "Marginal": MarginalRecalibrator(independent=True, n_draws=200),
        "Marginal, dependence kept": MarginalRecalibrator(n_draws=200),
        "Resampled": HDRRecalibrator(method="resample"),
        "Ours": HDRRecalibrator(),
    }
    data = tables(names, max_rows, folds, seed)
    return _compare(run, data, partial(MixtureDensityRegressor, **training), methods, seed)


def rivers(run: Run, count: int, starts: int, seed: int, **training: Any) -> pd.DataFrame:
    """Each method's scores in ``count`` successive test periods, on one network and on five.

    The published method takes a Gaussian, so it gets one with the ensemble's moments.
    """
    bases = {
        "Ensemble": (MEMBERS, ("Base", "Published", "Ours")),
        "One network": (1, ("Base", "Marginal", "Published", "Ours")),
    }
    flows, hours = river_flows()
    splits, make = periods(hours, count), partial(GaussianRegressor, **training)
    fits = {
        k: partial(
            fit_members,
            [make(random_state=seed + k + count * i) for i in range(MEMBERS)],
            flows,
            parts,
        )
        for k, parts in enumerate(splits)
    }
    members = run("ensembles", fits)
    trials = {
        Key(base, name, k): partial(
            rollouts, members[k][:size], name, flows, parts, starts, seed + k
        )
        for base, (size, methods) in bases.items()
        for name, (k, parts) in product(methods, enumerate(splits))
    }
    return tidy((*key, scores) for key, scores in run("rollouts", trials).items())


def _compare(
    run: Run, data: Mapping[str, Table], make: Callable, methods: Mapping[str, Any], seed: int
) -> pd.DataFrame:
    trials = {
        Replicate(key.dataset, key.seed): partial(measures.compare, methods, parts, seed + key.seed)
        for key, (_, *parts) in fit_all(run, data, {"Base": make}, seed).items()
    }
    return pooled(by_method(run("recalibration", trials)))
