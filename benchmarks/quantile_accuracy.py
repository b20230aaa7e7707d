"""``AutoQuantileRegressor`` beside its peers, on the same splits and levels."""

from functools import partial

import numpy as np
import pandas as pd
from _harness import measures, publish
from _ours import auto
from _peers import PACKAGES, PEERS
from _tables import LEVELS, UNSEEN, task

from calibthesis import QuantileForecast, metrics
from calibthesis.pipeline.estimates import cells, estimate, tidy
from calibthesis.pipeline.trials import run_trials

TABLES = list(UNSEEN)
SEEDS, TRAINING, TEST = 3, 2000, 3000


def scores():
    tasks = {(n, s): task(n, s, TRAINING, TEST) for s in range(SEEDS) for n in TABLES}
    trials = {(key, entry): partial(entry, tasks[key]) for key in tasks for entry in [*PEERS, auto]}
    for ((name, seed), _), outcome in run_trials(trials, "quantile peers").items():
        rows = tasks[name, seed]
        options = {"random_state": seed, "n_calibration": len(rows.fit) + len(rows.stop)}
        for method, quantiles in outcome.result.items():
            report = metrics.evaluate(
                rows.y[rows.test], QuantileForecast(quantiles, LEVELS), **options
            )
            yield name, method, seed, report


def main():
    rows = tidy(scores())
    means = rows.pivot_table("value", ["metric", "dataset"], "method", sort=False)
    check = means.loc["check_score"].loc[TABLES]
    peers = check.drop(columns="Auto")
    ratios = check.Auto / peers.min(axis=1)
    verdicts = []
    for name, best in peers.idxmin(axis=1).items():
        own = rows[rows.dataset == name]
        logs, ours = cells(own, "check_score", log=True), means.Auto.xs(name, level=1)
        interval = estimate(logs.Auto - logs[best], overlap=0.25).exp()
        rejected = cells(own, "calibration_p_value").Auto <= 0.05
        verdicts.append(
            {
                "Data": name,
                "Best peer": best,
                "Ratio": f"{ratios[name]:.3f}",
                "95% interval": f"{interval.low:.2f} to {interval.high:.2f}",
                "Error": f"{ours.calibration_error:.3f}",
                "Chance": f"{ours.calibration_expected:.3f}",
                "Rejected": f"{rejected.sum()} of {SEEDS}",
                "90% covers": f"{ours.coverage:.3f}",
            }
        )
    overall = measures(
        ("Geometric mean of the ratios", f"{np.exp(np.log(ratios).mean()):.3f}"),
        ("Largest ratio", f"{ratios.max():.3f}"),
    )
    everyone = check.T.map("{:#.4g}".format).rename_axis("Check score").reset_index()
    publish("quantile_accuracy", [overall, pd.DataFrame(verdicts), everyone], PACKAGES, rows)


if __name__ == "__main__":
    main()
