"""The time of ``AutoQuantileRegressor`` beside LightGBM's, its growth, and the memory of MAQR."""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import joblib
import pandas as pd
from _harness import measures, publish, seconds, side_by_side
from _ours import auto
from _peers import lightgbm_models
from _tables import task

from calibthesis import QuantileForecast, metrics
from calibthesis.data.load import load_regression
from calibthesis.quantile import MAQRRegressor

TIMED = [
    ("friedman", 3000),
    ("friedman", 5000),
    ("california", 3000),
    ("grid_stability", 3000),
    ("power", 7654),
]
GROWTH = (50_000, 200_000)
REPEATS = 3


def sized(name, rows):
    return task(name, 0, rows, rows // 4, joblib.cpu_count())


def beside_lightgbm(name, rows):
    job, found = sized(name, rows), {}
    rivals = {
        "LightGBM": lambda: lightgbm_models(job)[2],
        "Auto": lambda: auto(job)["Auto"],
        "Quick": lambda: auto(job, cv=3, max_epochs=30)["Auto"],
    }
    time = side_by_side({k: lambda k=k: found.update({k: rivals[k]()}) for k in rivals}, REPEATS)
    score = {
        key: metrics.check_score(job.y[job.test], QuantileForecast(quantiles, job.levels))
        for key, quantiles in found.items()
    }
    row = {"Table": f"{name}, {rows:,} rows", "LightGBM": f"{time['LightGBM']:.1f} s"}
    for key in list(rivals)[1:]:
        row[f"{key}: time"] = f"{time[key] / time['LightGBM']:.2f}"
        row[f"{key}: score"] = f"{score[key] / score['LightGBM']:.3f}"
    return row


def maqr():
    X, y = load_regression("protein")
    MAQRRegressor().fit(X, y).predict_forecast(X[:5000])


def cost(call):
    """Seconds, and the peak resident megabytes of the whole process, imports included."""
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds(call), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def main():
    calls = [maqr, *(partial(auto, sized("friedman", rows)) for rows in GROWTH)]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        (_, protein), (small, _), (large, memory) = pool.map(cost, calls)
    growth = f"{large:.0f} s ÷ {small:.0f} s = {large / small:.1f}"
    sizes = measures(
        (f"Auto on {GROWTH[1]:,} rows ÷ {GROWTH[0]:,}", growth),
        (f"Auto on {GROWTH[1]:,} rows", f"{memory:,.0f} MB"),
        ("MAQR on protein's 45,730 rows", f"{protein:,.0f} MB"),
    )
    auto(sized("friedman", 100))  # loads what the first fit would
    times = pd.DataFrame(beside_lightgbm(*table) for table in TIMED)
    publish("quantile_cost", [times, sizes], ["lightgbm", "scikit-learn", "torch"])


if __name__ == "__main__":
    main()
