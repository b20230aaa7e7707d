"""Class probabilities: repair beside scikit-learn and probmetrics, coverage of sets, and cost."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from _classifiers import TABLES, Stored, classifiers, table
from _harness import measures, peak_megabytes, publish, side_by_side
from probmetrics.calibrators import get_calibrator
from scipy.special import softmax
from scipy.stats import gmean
from sklearn.calibration import CalibratedClassifierCV, _TemperatureScaling
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from threadpoolctl import threadpool_limits

from calibthesis import ClassForecast, metrics
from calibthesis.recalibrate import ClassRecalibrator, ConformalSets

TRAINING_ROWS, LEAST_TEST_ROWS, MOST_TEST_ROWS = 1500, 1000, 4000
DRAWS = {200: 8, 1000: 2, 5000: 1}  # of the calibration rows; a case is the mean over its draws
SCIKIT_LEARN = ["sigmoid", "isotonic", "temperature"]


def repairs(model, y, calibration, test):
    """Each method's probabilities for the test rows."""
    f, known = ClassForecast(model.probabilities_), y[calibration]
    yield "none", f[test].probabilities
    yield "auto", ClassRecalibrator().fit(known, f[calibration]).transform(f[test]).probabilities
    everything = [(np.arange(len(known)),) * 2]  # a frozen model needs no folds
    for method in SCIKIT_LEARN:
        peer = CalibratedClassifierCV(FrozenEstimator(model), method=method, cv=everything)
        yield method, peer.fit(calibration[:, None], known).predict_proba(test[:, None])
    peer = get_calibrator("logistic").fit(model.predict_proba(calibration), known)
    yield "probmetrics", peer.predict_proba(model.predict_proba(test))


def calibration_rows(y, size, rng):
    """Draws until every class is present, which scikit-learn's calibrators need."""
    while True:
        order = rng.permutation(len(y))
        if len(set(y[order[:size]])) == len(set(y)):
            return order[:size], order[size:][:MOST_TEST_ROWS]


def brier_scores(name):
    X, labels = table(name)
    y, rng = labels[TRAINING_ROWS:], np.random.default_rng(0)
    sizes = [n for n, draws in DRAWS.items() for _ in range(draws) if n + LEAST_TEST_ROWS <= len(y)]
    for kind, classifier in classifiers().items():
        classifier.fit(X[:TRAINING_ROWS], labels[:TRAINING_ROWS])
        model = Stored().fit(classifier, X[TRAINING_ROWS:])
        for size in sizes:
            calibration, test = calibration_rows(y, size, rng)
            yield {"table": name, "model": kind, "rows": size} | {
                method: metrics.brier_score(y[test], ClassForecast(p))
                for method, p in repairs(model, y, calibration, test)
            }


def repair_table(cases):
    ratios = cases.div(cases[SCIKIT_LEARN].min(axis=1), axis=0)
    names = {"none": "No repair", "auto": "`ClassRecalibrator`", "probmetrics": "probmetrics"}
    return pd.DataFrame(
        {
            "Brier score ÷ scikit-learn's best": names.get(method, f"scikit-learn, {method}"),
            "Geometric mean": f"{gmean(ratio):.3f}",
            **{f"{n:,} rows": f"{gmean(part):.3f}" for n, part in ratio.groupby("rows")},
            "Worst case": f"{ratio.max():.3f}",
            "Cases over 1.03": f"{(ratio > 1.03).sum()} of {len(ratio)}",
        }
        for method, ratio in ratios.items()
    )


def coverage_table(repeats, rows=500):
    """Sets of 90%, from forecasts of five classes, some much rarer than others."""
    rng = np.random.default_rng(0)
    faults = {
        "True": lambda z: softmax(z, axis=1),
        "Overconfident, and blind to rarity": lambda z: softmax(3 * (z + np.arange(5) * 0.7), 1),
        "Ten votes, with ties and zeros": lambda z: rng.multinomial(10, softmax(z, axis=1)) / 10,
    }
    for name, state in faults.items():
        found = {False: [], True: []}
        for _ in range(repeats):
            z = 1.5 * rng.normal(size=(rows + 2000, 5)) - np.arange(5) * 0.7
            y, f = (z + rng.gumbel(size=z.shape)).argmax(axis=1), ClassForecast(state(z))
            for by_class, results in found.items():
                sets = ConformalSets(by_class=by_class).fit(y[:rows], f[:rows]).predict(f[rows:])
                held = sets[np.arange(len(sets)), y[rows:]]
                each = np.bincount(y[rows:], held) / np.bincount(y[rows:])
                results.append([held.mean(), sets.sum(axis=1).mean(), *each])
        for by_class, results in found.items():
            mean, margin = np.mean(results, 0), 1.96 * np.std(results, 0) / np.sqrt(repeats)
            worst = 2 + mean[2:].argmin()
            yield {
                "Forecast": name,
                "90% sets": "By class" if by_class else "Overall",
                "Coverage": f"{mean[0]:.1%} ± {margin[0]:.1%}",
                "Worst class": f"{mean[worst]:.1%} ± {margin[worst]:.1%}",
                "Classes in a set": f"{mean[1]:.2f}",
            }


def overconfident(shape, dtype):
    rng = np.random.default_rng(0)
    z = 3 * rng.standard_normal(shape, dtype=dtype)
    y = ClassForecast.from_logits(z).sample(1, rng).reshape(shape[:-1])
    return y, 1.5 * z


def evaluate(y, p):
    return metrics.evaluate(y, ClassForecast(p))


def scale(y, logits):
    f = ClassForecast.from_logits(logits)
    return ClassRecalibrator("temperature").fit(y, f).transform(f)


def judge_and_scale(y, logits):
    f = ClassForecast.from_logits(logits)
    return metrics.log_score(y, f), metrics.brier_score(y, scale(y, logits))


def cost_table(rows, tokens):
    y, z = overconfident((rows, 10), "float64")
    p, tenth = softmax(z, axis=1), slice(rows // 10)
    labels, logits = overconfident((2, tokens // 2, 50_257), "float32")
    large, ours = partial(evaluate, y, p), partial(scale, labels, logits)
    # The public class would first compute the logits from a model.
    theirs = partial(_TemperatureScaling().fit, logits.reshape(tokens, -1), labels.ravel())
    rivals = {"large": large, "small": partial(evaluate, y[tenth], p[tenth])}
    time = side_by_side(rivals | {"ours": ours, "theirs": theirs}, repeats=1)
    padded = np.where(np.arange(tokens // 2) % 10, labels, -100)
    return measures(
        (f"`evaluate`, {rows:,} rows of ten classes", f"{time.large:.1f} s"),
        ("That time ÷ the time for a tenth of them", f"{time.large / time.small:.1f}"),
        ("Its peak allocation", f"{peak_megabytes(large):.0f} MB"),
        (f"Fitting a temperature, {tokens} tokens of 50,257 classes", f"{time.ours:.2f} s"),
        ("Speed-up over scikit-learn's", f"{time.theirs / time.ours:.1f}×"),
        (
            "Peak allocation to fit, transform and score, with ignored labels",
            f"{peak_megabytes(partial(judge_and_scale, padded, logits)):.0f} MB",
        ),
    )


def main():
    warnings.simplefilter("ignore", ConvergenceWarning)
    warnings.filterwarnings("ignore", "'penalty' was deprecated")  # probmetrics uses it
    with threadpool_limits(1):
        draws = pd.DataFrame(row for name in TABLES for row in brier_scores(name))
        cases = draws.groupby(["table", "model", "rows"]).mean()
        tables = [repair_table(cases), pd.DataFrame(coverage_table(300)), cost_table(10**6, 500)]
    publish("classes", tables, ["scikit-learn", "probmetrics"], cases.reset_index())


if __name__ == "__main__":
    main()
