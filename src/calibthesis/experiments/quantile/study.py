"""The studies of the chapter on quantile methods. Each returns tidy rows."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from calibthesis import metrics
from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis.data.synthetic import four_noises
from calibthesis.experiments.quantile import maqr
from calibthesis.experiments.shared.fitting import (
    Part,
    Table,
    fit_all,
    fit_and_forecast,
    largest_first,
    with_targets,
)
from calibthesis.experiments.shared.recipes import LOSSES, paper_tables, published
from calibthesis.experiments.shared.tables import methods_in
from calibthesis.experiments.shared.toy import exact_scores, toy_samples
from calibthesis.experiments.shared.trials import Key, Replicate, Run, Scores
from calibthesis.parametric import GaussianRegressor
from calibthesis.pipeline.estimates import by_method, level, tidy
from calibthesis.quantile import MAQRRegressor, NeuralQuantileRegressor, fit_stacked

FEW_FEATURES, MANY_FEATURES, TEST_ROWS = 2, 20, 2000
# Calibration error and sharpness, both × 100, of Chung et al. (2021), as transcribed in a fork of
# their repository.
QUOTED = {
    "boston": [(9.0, 9.3), (8.5, 10.9), (6.9, 20.3), (6.2, 10.9)],
    "concrete": [(9.3, 7.0), (5.6, 17.3), (3.7, 18.1), (5.3, 16.0)],
    "energy": [(9.8, 2.0), (5.8, 3.6), (4.3, 5.1), (3.5, 3.2)],
    "kin8nm": [(4.4, 11.4), (3.5, 13.7), (2.9, 16.9), (1.8, 17.1)],
    "naval": [(9.7, 3.5), (5.9, 3.0), (4.7, 28.4), (2.3, 1.7)],
    "power": [(2.6, 13.4), (2.0, 13.1), (2.2, 21.0), (1.6, 19.9)],
    "wine_red": [(4.2, 29.5), (4.2, 26.0), (5.0, 41.4), (2.7, 39.3)],
    "yacht": [(9.4, 1.0), (8.3, 2.0), (7.5, 4.5), (6.8, 2.4)],
}
QUOTED_METHODS = ("SQR", "Cali", "Interval", "MAQR")
NETWORKS: dict[str, Callable] = {m: partial(published, m) for m in ("Interval", "SQR", "Cali")}
NETWORKS |= {f"{m}, ours": partial(NeuralQuantileRegressor, loss) for m, loss in LOSSES.items()}
NETWORKS |= {"Gaussian": GaussianRegressor}


def paper_scores(part: Part, y: Array) -> dict[str, float]:
    """The usual scores and the paper's two. ``width`` is the 95% interval's over the range of y."""
    random_groups = metrics.adversarial_group_calibration(*part).error.mean()
    width = metrics.sharpness(part.forecast, 0.95) / np.ptp(y)
    return dict(metrics.evaluate(*part)) | {"width": width, "adversarial": random_groups}


def score_fold(parts: Mapping[str, Part], y: Array) -> Scores:
    return {method: paper_scores(part, y) for method, part in parts.items()}


def networks(
    run: Run,
    names: Sequence[str],
    methods: Mapping[str, Callable],
    max_rows: int | None,
    folds: int,
    seed: int,
    **training: Any,
) -> pd.DataFrame:
    """Each network's test scores."""
    tables = paper_tables(names, max_rows, folds, seed)
    fits = fit_all(run, tables, methods, seed, **training)
    return by_method(_scores(run, tables, {key: test for key, (_, test) in fits.items()}))


def tuned_cali(
    run: Run,
    names: Sequence[str],
    option: str,
    values: Sequence[float],
    max_rows: int | None,
    folds: int,
    seed: int,
    **training: Any,
) -> pd.DataFrame:
    """Cali's test scores at each value of an option, and at the one that each fold chooses.

    A fold chooses the least error in random groups of its validation rows.
    """
    tables = paper_tables(names, max_rows, folds, seed)
    grid = {f"{value:g}": value for value in values}
    methods = {label: partial(published, "Cali", **{option: v}) for label, v in grid.items()}
    fits = fit_all(run, tables, methods, seed, **training)
    validations, tests = (
        _scores(run, tables, {key: parts[k] for key, parts in fits.items()}) for k in (0, 1)
    )
    for fold, scores in validations.items():
        best = pd.DataFrame(scores).loc["adversarial"].idxmin()
        tests[fold] = tests[fold] | {"Chosen": tests[fold][best] | {"choice": grid[best]}}
    return by_method(tests)


def script(
    run: Run,
    names: Sequence[str],
    methods: Sequence[str],
    max_rows: int | None,
    folds: int,
    seed: int,
    **training: Any,
) -> pd.DataFrame:
    """The test scores of these versions of the script for MAQR."""
    tables = paper_tables(names, max_rows, folds, seed)
    forecasts = maqr.forecasts(run, tables, methods, seed, **training)
    return by_method(_scores(run, tables, with_targets(tables, forecasts)))


def our_maqr(
    run: Run, names: Sequence[str], max_rows: int | None, folds: int, seed: int
) -> pd.DataFrame:
    """The test scores of the library's default, which makes its own folds of the other rows."""
    tables = paper_tables(names, max_rows, folds, seed)
    trials = {
        Key(name, "MAQR, ours", k): partial(
            fit_and_forecast, MAQRRegressor(random_state=seed + k), X, y, np.r_[a, b], test
        )
        for name, (X, y, splits) in largest_first(tables)
        for k, (a, b, test) in enumerate(splits)
    }
    return by_method(_scores(run, tables, with_targets(tables, run("our MAQR", trials))))


def together(*tables: pd.DataFrame) -> pd.DataFrame:
    """All methods' rows: the paper's first, then our versions, and then any others."""
    rows = pd.concat(tables)
    order = [*QUOTED_METHODS, *(f"{method}, ours" for method in QUOTED_METHODS)]
    return pd.concat(rows[rows.method == m] for m in methods_in(rows, "check_score", order))


def _scores(
    run: Run, tables: Mapping[str, Table], parts: Mapping[Key, Part]
) -> dict[tuple[str, int], Scores]:
    folds: dict[Replicate, dict[str, Part]] = defaultdict(dict)
    for key, part in parts.items():
        folds[Replicate(key.dataset, key.seed)][key.method] = part
    trials = {k: partial(score_fold, found, tables[k.dataset].y) for k, found in folds.items()}
    return run("scores", trials)


def quoted_error(names: Sequence[str], method: str) -> float:
    """The paper's mean calibration error over those of these data sets that it has, or NaN."""
    column = QUOTED_METHODS.index(method)
    return pd.Series([QUOTED[name][column][0] for name in names if name in QUOTED]).mean() / 100


def compare_with_paper(rows: pd.DataFrame, methods: Mapping[str, str]) -> pd.DataFrame:
    """A table of our 95% intervals and the paper's figures, marked above, below or within them.

    ``methods`` gives the paper's name for each of ours.
    """
    table = {}
    for name, (method, theirs) in product(rows.dataset.unique(), methods.items()):
        line, figures = {}, QUOTED.get(name, [()] * 4)[QUOTED_METHODS.index(theirs)]
        for metric, quoted in zip(("calibration_error", "width"), figures, strict=False):
            e, word = level(rows[rows.dataset == name], metric, method), metric.split("_")[-1]
            side = (
                "above" if quoted > 100 * e.high else "below" if quoted < 100 * e.low else "within"
            )
            line[f"Our {word}"] = f"{100 * e.mean:.1f}\u00a0±\u00a0{100 * (e.high - e.mean):.1f}"
            line[f"Paper's {word}"] = f"{quoted:.1f},\u00a0{side}"
        table[name, method] = line
    return pd.DataFrame(table).T.dropna().rename_axis(["Data", "Method"])


def misses(comparison: pd.DataFrame, word: str, side: str) -> str:
    """Names the cells of :func:`compare_with_paper` in which the paper lies on this side."""
    names = defaultdict(list)
    for (name, method), cell in comparison.get(f"Paper's {word}", {}).items():
        if cell.endswith(side):
            names[method].append(name)
    return "; ".join(f"{m} on {', '.join(found)}" for m, found in names.items()) or "none"


def dimensions(run: Run, rows: int, samples: int, seed: int, **training: Any) -> pd.DataFrame:
    """The pinball loss with few features and with many, and as ``harm`` their ratio.

    One feature sets the mean and one the standard deviation. The rest are noise.
    """
    rng, size = generator(seed, "dimensions"), rows + TEST_ROWS
    x = rng.normal(size=(samples * size, MANY_FEATURES))
    y = rng.normal(x[:, 0], np.exp(x[:, 1] / 2))
    splits = [np.split(b, [rows * 4 // 5, rows]) for b in np.arange(len(y)).reshape(samples, -1)]
    tables = {
        str(d): Table(pd.DataFrame(x[:, :d]), y, splits) for d in (FEW_FEATURES, MANY_FEATURES)
    }
    fits = fit_all(run, tables, {"SQR": partial(published, "SQR")}, seed, **training)
    forecasts = {key: test.forecast for key, (_, test) in fits.items()}
    forecasts |= maqr.forecasts(run, tables, [maqr.SHORT], seed, **training)
    targets = [y[test] for *_, test in splits]
    scores = {key: metrics.check_score(targets[key.seed], f) for key, f in forecasts.items()}
    results = []
    for (method, version), k in product({"SQR": "SQR", "MAQR": maqr.SHORT}.items(), range(samples)):
        few, many = (scores[Key(name, version, k)] for name in tables)
        results.append(("simulated", method, k, {"few": few, "many": many, "harm": many / few}))
    return tidy(results)


def grouped_fits(models: list[Any], rows: int, seed: int) -> list[Any]:
    """The models, each trained on its own sample of the toy problem."""
    data, splits = toy_samples(len(models), rows, rows // 4, seed)
    return fit_stacked(models, data.X, data.y, splits=splits)


def batching(
    run: Run, rows: int, samples: int, period: int, seed: int, **training: Any
) -> pd.DataFrame:
    """Cali's scores on the toy problem, with shuffled batches and with group batching."""
    make = partial(published, "Cali", **training)
    trials = {
        name: partial(
            grouped_fits,
            [make(group_period=every, random_state=seed + k) for k in range(samples)],
            rows,
            seed,
        )
        for name, every in {"Shuffled": None, "Grouped": period}.items()
    }
    scores = []
    for name, models in run("group batching", trials).items():
        for k, model in enumerate(models):
            test = four_noises(TEST_ROWS, seed + 1 + k)
            curve = metrics.adversarial_group_calibration(test.y, model.predict_forecast(test.X), k)
            scores.append(
                ("toy", name, k, exact_scores(model) | {"adversarial": curve.error.mean()})
            )
    return tidy(scores)
