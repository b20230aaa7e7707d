"""What ``AutoQuantileRegressor``'s intervals hold on small tables, where every row counts."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from _harness import publish
from _ours import auto
from _peers import Task
from _tables import LEVELS, table

from calibthesis import QuantileForecast, metrics
from calibthesis.experiments.shared.splits import k_fold_splits
from calibthesis.pipeline.trials import run_trials

TABLES, SHUFFLES = ["yacht", "energy", "concrete", "airfoil"], 2


def judged(name, seed):
    """Every row is forecast once, by a model that was fitted on four fifths of the table."""
    X, y = table(name, 2000)
    quantiles = np.empty((len(y), len(LEVELS)))
    for train, test in k_fold_splits(X, 5, [1], seed):
        quantiles[test] = auto(Task(X, y, train, train[:0], test, LEVELS, seed, 1))["Auto"]
    forecast = QuantileForecast(quantiles, LEVELS)
    return len(y), metrics.coverage(y, forecast, 0.5), metrics.coverage(y, forecast)


def main():
    trials = {key: partial(judged, *key) for key in product(TABLES, range(SHUFFLES))}
    outcomes, rows = run_trials(trials, "quantile coverage"), []
    for name in TABLES:
        size, *held = np.mean([outcomes[name, seed].result for seed in range(SHUFFLES)], axis=0)
        rows.append([f"{name}, {size:,.0f} rows", *(f"{share:.3f}" for share in held)])
    publish(
        "quantile_coverage",
        [pd.DataFrame(rows, columns=["Table", "50% covers", "90% covers"])],
        ["scikit-learn", "torch"],
    )


if __name__ == "__main__":
    main()
