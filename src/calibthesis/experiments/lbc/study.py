"""The studies of the chapter on Learn-by-Calibrating. Each returns tidy rows."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from calibthesis import metrics
from calibthesis._checks import Array
from calibthesis.data.load import load_regression
from calibthesis.data.synthetic import NOISES, four_noises, noisy_sine
from calibthesis.experiments.shared.fitting import (
    Table,
    fit_all,
    fit_with_checkpoints,
    load_folds,
    stacked_forecasts,
)
from calibthesis.experiments.shared.point_losses import PointRegressor
from calibthesis.experiments.shared.splits import random_split
from calibthesis.experiments.shared.tables import rounded
from calibthesis.experiments.shared.toy import toy_samples
from calibthesis.experiments.shared.trials import Run
from calibthesis.forecasts import Forecast
from calibthesis.lbc import LbCRegressor
from calibthesis.lbc._regressor import COVERAGES
from calibthesis.pipeline.estimates import cells, pooled, tidy

SHARES = (0.75, 0.25)  # outside the test fold: training; validation and rescaling
# The slides' mean squared errors.
QUOTED = {
    "symmetric": {"ℓ2": 0.002, "Huber": 0.001, "LbC": 0.0008},
    "asymmetric": {"ℓ2": 0.038, "Huber": 0.041, "LbC": 0.012},
    "asymmetric with outliers": {"ℓ2": 0.043, "Huber": 0.039, "LbC": 0.014},
}
METHODS: dict[str, Any] = {
    "ℓ2": PointRegressor,
    "LbC": LbCRegressor.as_published,
    "Ours": LbCRegressor,
}
VARIANTS: dict[str, Any] = {
    "LbC, all levels": partial(LbCRegressor.as_published, one_level=False),
    "LbC, λ = 0": partial(LbCRegressor.as_published, sharpness_weight=0.0),
    "Ours, one level": partial(LbCRegressor, one_level=True),
    "Ours, two widths": partial(LbCRegressor, symmetric=False),
}
_CANDIDATES: dict[str, list[Any]] = {
    "ℓ2": [PointRegressor] * 4,
    "Huber": [partial(PointRegressor, loss="Huber", setting=1)] * 4,
    "Huber, tuned": [partial(PointRegressor, loss="Huber", setting=s) for s in (0.03, 0.1, 0.3, 1)],
    "LbC": [
        partial(LbCRegressor.as_published, margin=margin, sharpness_weight=weight)
        for margin, weight in product((0.05, 1), (0.01, 0.1))
    ],
}


def scores(y: Array, forecast: Forecast) -> dict[str, float]:
    """The errors of the median, the interval score and the coverage at each level."""
    errors = y - forecast.quantile(0.5)[:, 0]
    return {
        "rows": len(y),
        "rmse": np.sqrt(np.mean(errors**2)),
        "mae": np.mean(np.abs(errors)),
        "interval_score": metrics.interval_score(y, forecast),
    } | {f"held_{alpha}": metrics.coverage(y, forecast, alpha) for alpha in COVERAGES}


def toy_history(model: LbCRegressor, rows: int, every: int) -> dict[int, LbCRegressor]:
    """The model's checkpoints by epoch, from training on the toy problem."""
    data, splits = toy_samples(1, rows, rows, seed=0)
    ((_, checkpoints),) = fit_with_checkpoints([model], data.X, data.y, splits, every)
    return checkpoints


def alternation(run: Run, rows: int, epochs: int, device: str) -> pd.DataFrame:
    """The error and each level's coverage on new rows of the toy problem, as training goes on."""
    settings: dict[str, Any] = {"max_epochs": epochs, "patience": epochs, "device": device}
    variants = {
        "As written": LbCRegressor.as_published(calibration="hard", **settings),
        "LbC": LbCRegressor.as_published(**settings),
        "Ours, before rescaling": LbCRegressor(rescale=False, **settings),
    }
    trials = {n: partial(toy_history, m, rows, max(1, epochs // 40)) for n, m in variants.items()}
    test = four_noises(2 * rows, seed=1)
    history = pd.DataFrame(
        {"method": name, "epoch": epoch} | scores(test.y, model.predict_forecast(test.X))
        for name, checkpoints in run("toy problem", trials).items()
        for epoch, model in checkpoints.items()
    )
    return rounded(history.drop(columns=["rows", "rmse", "interval_score"]))


def sines(
    run: Run, sizes: Sequence[int], samples: int, seed: int, **training: Any
) -> dict[str, pd.DataFrame]:
    """Each method's squared error from the noise-free curve, and its fit to the first sample.

    Validation rows choose among a method's settings. ``mse_oracle`` chooses by the noise-free
    curve.
    """
    blocks = np.arange(samples * sum(sizes)).reshape(samples, -1)
    splits = [np.split(rows, np.cumsum(sizes)[:-1]) for rows in blocks]
    problems = {noise: noisy_sine(noise, blocks.size, seed + k) for k, noise in enumerate(NOISES)}
    trials = {}
    for (noise, (X, y, _)), (method, candidates) in product(problems.items(), _CANDIDATES.items()):
        models = [
            make(random_state=s, **training) for s, make in enumerate(candidates * samples, seed)
        ]
        repeated = [split for split in splits for _ in candidates]
        trials[noise, method] = partial(stacked_forecasts, models, X, y, repeated)
    results, curves = [], []
    for (noise, method), fits in run("synthetic", trials).items():
        (X, y, curve), count = problems[noise], len(_CANDIDATES[method])
        for k, (_, validation, test) in enumerate(splits):
            by_part = zip(*fits[count * k : count * (k + 1)], strict=True)
            on_validation, on_test = (
                np.array([f.quantile(0.5)[:, 0] for f in part]) for part in by_part
            )
            chosen = np.abs(on_validation - y[validation]).mean(axis=1).argmin()
            oracle = ((on_validation - curve[validation]) ** 2).mean(axis=1).argmin()
            errors = ((on_test - curve[test]) ** 2).mean(axis=1)
            values = {
                "mse": errors[chosen],
                "mse_oracle": errors[oracle],
            }
            results.append((noise, method, k, values))
            if k == 0:
                fit = {"x": X.x.iloc[test], "prediction": on_test[chosen]}
                curves.append(
                    pd.DataFrame({"noise": noise, "method": method} | fit).sort_values("x")
                )
    return {"synthetic": tidy(results), "sine_fits": rounded(pd.concat(curves))}


def compare_with_slides(rows: pd.DataFrame) -> pd.DataFrame:
    """A table of our mean squared errors and the slides'."""
    ours = cells(rows, "mse").groupby(level="dataset", sort=False).mean()
    both = {"Slides, quoted": pd.DataFrame(QUOTED).T, "Our run": ours}
    return pd.concat(both, names=["From", "Noise"]).swaplevel().loc[list(NOISES)]


def real(
    run: Run,
    names: Sequence[str],
    methods: Mapping[str, Any],
    max_rows: int | None,
    folds: int,
    seed: int,
    **training: Any,
) -> pd.DataFrame:
    """Each fold's test scores, with each table's pooled coverage error."""
    tables = load_folds(names, max_rows, folds, SHARES, seed)
    return pooled(_test_scores(run, tables, methods, seed, training))


def small_data(
    run: Run, names: Sequence[str], sizes: Sequence[int], samples: int, seed: int, **training: Any
) -> pd.DataFrame:
    """Test scores after training on small disjoint samples of each table."""
    tables = {}
    for k, (name, size) in enumerate(product(names, sizes)):
        X, y = load_regression(name)
        blocks = random_split(X, [1 / samples] * samples, seed + k)
        splits = [np.split(rows[:300], [size * 4 // 5, size]) for rows in blocks]
        tables[f"{name}, {size} rows"] = Table(X, y, splits)
    return _test_scores(
        run, tables, {name: METHODS[name] for name in ("ℓ2", "LbC")}, seed, training
    )


def _test_scores(
    run: Run, tables: Mapping[str, Table], methods: Mapping[str, Any], seed: int, training: Any
) -> pd.DataFrame:
    fits = fit_all(run, tables, methods, seed, **training)
    return tidy((*key, scores(*test)) for key, (_, test) in fits.items())
