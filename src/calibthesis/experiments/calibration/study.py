"""The studies of the chapter on calibration. Each returns the rows behind a figure or a claim."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm

from calibthesis import metrics
from calibthesis._checks import PERCENTILES
from calibthesis._random import generator
from calibthesis.data.synthetic import Problem, four_noises, patients
from calibthesis.experiments.shared.fitting import Checkpointed, fit_all, fit_with_checkpoints
from calibthesis.experiments.shared.recipes import paper_tables, published
from calibthesis.experiments.shared.tables import rounded
from calibthesis.experiments.shared.toy import exact_scores, toy_samples
from calibthesis.experiments.shared.trials import Replicate, Run, Scores
from calibthesis.forecasts import Forecast, GaussianForecast, QuantileForecast, SampleForecast
from calibthesis.pipeline.estimates import by_method, tidy
from calibthesis.recalibrate import ConformalRecalibrator

LOSSES = ("SQR", "Cali")
CASES = {
    "continuous": "True, continuous",
    "counts": "True, of counts",
    "faulty": "Too narrow in one group",
}


def forecasters(problem: Problem, seed: int) -> dict[str, Forecast]:
    """The true forecast, the marginal distribution of y, and the truth at half its width."""
    truth: Any = problem.truth
    past = np.quantile(four_noises(10 * len(truth), seed + 1000).y, PERCENTILES)
    return {
        "Truth": truth,
        "Ignores x": QuantileForecast(np.tile(past, (len(truth), 1)), PERCENTILES),
        "Too narrow": QuantileForecast((truth.quantiles + truth.quantile(0.5)) / 2, truth.levels),
    }


def notions(run: Run, rows: int, seeds: range) -> pd.DataFrame:
    """Every kind of calibration error, for each of :func:`forecasters` on fresh samples."""
    return by_method(
        run("notions", {Replicate("toy", s): partial(score_forecasters, rows, s) for s in seeds})
    )


def score_forecasters(rows: int, seed: int) -> Scores:
    problem = four_noises(rows, seed)
    return {name: _errors(problem, f, seed) for name, f in forecasters(problem, seed).items()}


def _errors(problem: Problem, forecast: Forecast, seed: int) -> dict[str, float]:
    """One error for each notion of calibration, at the percentiles, and the usual scores."""
    y = problem.y
    options: dict[str, Any] = {"levels": PERCENTILES, "random_state": seed}
    deciles = metrics.group_calibration(y, forecast, pd.qcut(problem.X.x, 10), **options)
    similar = metrics.distribution_calibration(y, forecast, **options)
    random = metrics.adversarial_group_calibration(y, forecast, fractions=[0.1], **options)
    return dict(metrics.evaluate(y, forecast, problem.X, **options)) | {
        "individual": metrics.individual_calibration_error(
            problem.truth, forecast, levels=PERCENTILES
        ),
        "distribution": np.average(similar.error, weights=similar["count"]),
        "deciles": deciles.error.max(),
        "random_groups": random.error[0],
    }


def sharper_counterexample() -> pd.DataFrame:
    """By level, the coverage and relative width of a calibrated forecast sharper than the truth."""
    std, shift = np.array([[10], [1]]), np.sin(2 * np.pi * PERCENTILES) / (4 * np.pi)
    true = std * norm.ppf(PERCENTILES)
    perturbed = std * norm.ppf(PERCENTILES + np.array([shift, -shift]))
    true_width, perturbed_width = (
        (q[:, :49:-1] - q[:, :49]).mean(axis=0) for q in (true, perturbed)
    )
    covered = {"level": PERCENTILES, "covered": norm.cdf(perturbed / std).mean(axis=0)}
    return pd.DataFrame(covered).assign(width=pd.Series(perturbed_width / true_width))


def proposition_1() -> pd.DataFrame:
    """By level, the pinball loss and coverage of a calibrated forecast f and of a rival g.

    The midpoints between 100 distinct observations are calibrated percentiles. The rival raises
    each quantile that lies below its observation to that observation.
    """
    y = np.sort(four_noises(100, seed=0).y)
    calibrated, table = np.tile((y[:-1] + y[1:]) / 2, (len(y), 1)), {"level": PERCENTILES}
    for name, quantiles in {"f": calibrated, "g": np.maximum(calibrated, y[:, None])}.items():
        f = QuantileForecast(quantiles, PERCENTILES)
        table[f"loss_{name}"] = np.array(
            [metrics.check_score(y, f, levels=[p]) for p in PERCENTILES]
        )
        table[f"observed_{name}"] = (y[:, None] <= quantiles).mean(axis=0)
    return pd.DataFrame(table)


def toy_fits(models: list[Any], training: int, validation: int, seed: int) -> list[Checkpointed]:
    """The models with their checkpoints, each trained on its own sample of the toy problem."""
    data, splits = toy_samples(len(models), training, validation, seed)
    return fit_with_checkpoints(models, data.X, data.y, splits, min(25, models[0].max_epochs))


def learning_curves(fits: list[Checkpointed]) -> list[pd.DataFrame]:
    """Each model's scores by epoch. The last row is for the epoch that validation chose."""
    stages = ([*checkpoints.items(), (model.best_epoch_, model)] for model, checkpoints in fits)
    return [pd.DataFrame(exact_scores(m) | {"epoch": e} for e, m in models) for models in stages]


def toy_training(
    run: Run, sizes: Sequence[int], validation: int, samples: int, seed: int, **training: Any
) -> dict[str, pd.DataFrame]:
    """Exact scores at the epoch that validation chose, and the learning curves.

    *early* and *late* are means over the second and the last quarter of the checkpoints up to that
    epoch. Nothing chose any one of those, so they can be compared with each other.
    """
    trials = {
        (size, loss): partial(
            toy_fits,
            [published(loss, random_state=seed + k, **training) for k in range(samples)],
            size,
            validation,
            seed + size,
        )
        for size in sizes[::-1]
        for loss in LOSSES
    }
    fits = run("toy problem", trials)
    curves = run("learning curves", {key: partial(learning_curves, f) for key, f in fits.items()})
    scores = []
    for (size, loss), runs in sorted(curves.items()):
        for k, curve in enumerate(runs):
            end = curve.iloc[-1].copy()
            end["error_expected"] = np.sqrt(
                2 / np.pi * PERCENTILES * (1 - PERCENTILES) / size
            ).mean()
            checkpoints = (curve.epoch[:-1] <= end.epoch).sum()
            quarters = np.array_split(np.arange(4 * checkpoints) // 4, 4)
            scores += [
                (f"{size} rows", loss, k, end),
                (f"{size} rows", f"{loss}, early", k, curve.iloc[quarters[1]].mean()),
                (f"{size} rows", f"{loss}, late", k, curve.iloc[quarters[3]].mean()),
            ]
    by_epoch = pd.concat(
        {
            (f"{size} training rows", loss, k): curve[
                ["epoch", "loss", "error", "width", "true_width"]
            ]
            for (size, loss), runs in sorted(curves.items(), key=lambda item: item[0][0])
            for k, curve in enumerate(runs)
        },
        names=["size", "method", "sample"],
    )
    return {"toy": tidy(scores), "learning_curves": rounded(by_epoch.droplevel(-1))}


def real(
    run: Run, names: Sequence[str], max_rows: int | None, folds: int, seed: int, **training: Any
) -> dict[str, pd.DataFrame]:
    """Each fold's scores, before and after recalibration, and each table's pooled error."""
    methods = {loss: partial(published, loss) for loss in LOSSES}
    scores = []
    pools: dict[tuple[str, str], list[Any]] = {}
    fits = fit_all(run, paper_tables(names, max_rows, folds, seed), methods, seed, **training)
    for (name, loss, k), (validation, (y, f)) in fits.items():
        recalibrated = ConformalRecalibrator().fit(*validation).transform(f)
        scores.append((name, loss, k, metrics.evaluate(y, f)))
        report = metrics.evaluate(y, recalibrated, n_calibration=len(validation.y))
        scores.append((name, f"{loss}, recalibrated", k, report))
        pools.setdefault((name, loss), []).append((y, f.quantiles))
    pooled: dict[str, dict[str, float]] = {}
    for (name, loss), parts in pools.items():
        y, quantiles = map(np.concatenate, zip(*parts, strict=True))
        test = metrics.calibration_test(y, QuantileForecast(quantiles, PERCENTILES))
        pooled.setdefault(name, {"Chance": test.expected})[loss] = test.error
    return {"real": tidy(scores), "pooled": pd.DataFrame(pooled).T.rename_axis("Data")}


def rejections(run: Run, cases: Sequence[str], rows: int, repeats: int) -> pd.DataFrame:
    """The :func:`rejection_rates` in each case."""
    rates = run("error rates", {c: partial(rejection_rates, c, rows, repeats) for c in cases})
    return tidy((case, "rejection_rate", 0, found) for case, found in rates.items())


def rejection_rates(case: str, rows: int, repeats: int) -> dict[str, float]:
    """How often each test rejects at the 5% level, and how often the curve leaves its band."""
    rejected = []
    for seed in range(repeats):
        problem = patients(rows, seed, std_ratio=2 if case == "faulty" else 1)
        y = problem.y
        forecast: Forecast = GaussianForecast(problem.X.age / 10, np.ones(rows))
        if case == "counts":
            draws = generator(seed, "counts").poisson(problem.X[["age"]] / 40, (rows, 51))
            y, forecast = draws[:, 0], SampleForecast(draws[:, 1:])
        curve = metrics.reliability(y, forecast, random_state=seed)
        rejected.append(
            {
                "calibration_test": metrics.calibration_test(y, forecast, seed).p_value <= 0.05,
                "band": not curve.observed.between(curve.lower, curve.upper).all(),
                "worst_group": metrics.worst_group(y, forecast, problem.X, seed).p_value <= 0.05,
            }
        )
    return pd.DataFrame(rejected).mean().to_dict()
