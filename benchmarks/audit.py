"""``calibthesis audit`` from start to exit, beside a program that only reads the same file."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from _harness import publish, side_by_side
from scipy.stats import norm

COMMAND = Path(sys.executable).with_name("calibthesis")


def cases(rows):
    """Each case's table, the way it is saved, and the options of its audit."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(rows, 8))).add_prefix("x")
    X["shop"] = rng.choice(list("abcdefgh"), rows)
    X["time"] = pd.date_range("2020-01-01", periods=rows, freq="h")
    base = X.assign(y=rng.normal(X.x0, np.exp(X.x1 / 4)))
    quantiles = base.assign(**{f"q{p}": norm.ppf(p / 100, X.x0) for p in range(5, 100, 5)})
    samples = base.assign(**{f"sample_{k + 1}": rng.normal(X.x0) for k in range(50)})
    joint = base.assign(z=rng.normal(base.y), y_mean=X.x0, y_std=1, z_mean=X.x0, z_std=1.4)
    return {
        "19 quantiles": (quantiles, {}, "y"),
        "19 quantiles, with `--report`": (quantiles, {}, "y --report page.html"),
        "19 quantiles, with decimal commas": (quantiles, {"sep": ";", "decimal": ","}, "y"),
        "Mean and std": (base.assign(mean=X.x0, std=1), {}, "y"),
        "50 samples": (samples, {}, "y"),
        "Two targets, each with mean and std": (joint, {}, "y z"),
    }


def measure(rows, repeats):
    with tempfile.TemporaryDirectory() as folder:
        run = partial(subprocess.run, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        for name, (table, form, options) in cases(rows).items():
            table.round(dict.fromkeys(table.select_dtypes(float), 6)).to_csv(
                Path(folder, "in.csv"), index=False, **form
            )
            reading = f"import pandas; pandas.read_csv('in.csv', **{form})"
            rivals = {
                "audit": partial(run, [COMMAND, "audit", "in.csv", "--target", *options.split()]),
                "reading": partial(run, [sys.executable, "-c", reading]),
            }
            taken = side_by_side(rivals, repeats)
            yield {
                "Predictions": name,
                "`audit`": f"{taken.audit:.1f} s",
                "`pandas.read_csv`": f"{taken.reading:.1f} s",
                "Ratio": f"{taken.audit / taken.reading:.1f}",
            }


def save_hub(rows, folder):
    """A forecast hub's table, of 20 levels for each forecast, and its observations."""
    rng = np.random.default_rng(0)
    levels, count = np.linspace(0.025, 0.975, 20).round(3), rows // 20
    place, week = np.divmod(np.arange(count), 500)
    days = (pd.Timestamp("2015-01-03") + pd.to_timedelta(week, "W")).strftime("%Y-%m-%d")
    mean = rng.uniform(100, 1000, count)
    keys = pd.DataFrame({"location": [f"{p:03}" for p in place], "target_end_date": days})
    keys.assign(y=rng.normal(mean, 20).round()).to_csv(Path(folder, "truth.csv"), index=False)
    keys.loc[keys.index.repeat(20)].assign(
        horizon=1,
        target="wk inc flu hosp",
        output_type="quantile",
        output_type_id=np.tile(levels, count),
        value=norm.ppf(levels, mean[:, None], 20).round(2).ravel(),
    ).to_csv(Path(folder, "hub.csv"), index=False)


def cost(command, folder):
    """A program's seconds from start to exit, and its peak resident memory in gigabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9  # Linux counts kilobytes


def measure_long(sizes):
    for rows in sizes:
        with tempfile.TemporaryDirectory() as folder:
            save_hub(rows, folder)
            options = ["hub.csv", "--target", "y", "--truth", "truth.csv"]
            seconds, memory = cost([COMMAND, "audit", *options], folder)
            reading, _ = cost(
                [sys.executable, "-c", "import pandas; pandas.read_csv('hub.csv')"], folder
            )
        yield {
            "Rows of a long table": f"{rows:,}",
            "`audit --truth`": f"{seconds:.1f} s",
            "Per million rows": f"{seconds / rows * 1e6:.1f} s",
            "Peak memory": f"{memory:.2f} GB",
            "Ratio to `pandas.read_csv`": f"{seconds / reading:.1f}",
        }


if __name__ == "__main__":
    long = pd.DataFrame(measure_long([500_000, 1_000_000, 2_000_000]))
    publish("audit", [pd.DataFrame(measure(100_000, repeats=3)), long], ["pandas", "pyarrow"])
