"""Plants a fault, audits, runs the command that is advised, and judges new rows."""

import contextlib
import io
import json
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import binom, norm

from calibthesis import read_predictions
from calibthesis.cli import main

ROWS = 1000
FAULTS = ("spread", "bias", "range", "label", "drift")
KINDS = ("quantiles", "Gaussian", "samples", "classes", "joint", "point")


def run(line):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main([*shlex.split(line.removeprefix("calibthesis ")), "--json"]) == 0
    return json.loads(printed.getvalue())


def planted(fault, kind, rng, start=0):
    """A table whose forecast takes the noise for standard normal, and the rows where it is not."""
    X = pd.DataFrame({"area": rng.uniform(30, 200, ROWS), "rooms": rng.integers(1, 6, ROWS)})
    X["depot"] = rng.choice(list("abcdefgh"), ROWS)
    faulty, shift, scale = np.ones(ROWS, dtype=bool), 0, 1
    if fault == "drift":
        X["day"] = pd.date_range("2020-01-01", periods=start + ROWS)[start:]
        shift = 1.2 * (np.arange(start, start + ROWS) > ROWS / 2)
    elif fault in ("range", "label"):
        faulty = (X.area > 170 if fault == "range" else X.depot == "c").to_numpy()
        shift, scale = (2 * faulty, 1) if kind == "classes" else (0, np.where(faulty, 3, 1))
    else:
        shift, scale = (0, 2) if fault == "spread" else (0.7, 1)
    mean = rng.normal(size=ROWS)
    if kind == "classes":
        return X.assign(y=rng.random(ROWS) < expit(mean / scale + shift), prob=expit(mean)), faulty
    y, other = mean + shift + scale * rng.normal(size=(2, ROWS))
    columns = {
        "quantiles": {f"q{p}": norm.ppf(p, mean) for p in (0.05, 0.5, 0.95)},
        "Gaussian": {"mean": mean, "std": 1},
        "samples": {f"sample_{k}": rng.normal(mean) for k in range(19)},
        "joint": {"z": other}
        | {f"{t}_draw_{k}": rng.normal(mean) for t in "yz" for k in range(19)},
        "point": {"guess": mean},
    }
    return X.assign(y=y, **columns[kind]), faulty


def trial(fault, kind, seed):
    """Returns the faulty region's gap from its promise, and whether the advised check passes."""
    rng = np.random.default_rng([seed, FAULTS.index(fault), KINDS.index(kind)])
    planted(fault, kind, rng)[0].round(4).to_csv("old.csv", index=False)
    new, faulty = planted(fault, kind, rng, start=ROWS)
    new.round(4).to_csv("new.csv", index=False)
    targets = ["y", "z"] if kind == "joint" else ["y"]
    point = " --point guess" if kind == "point" else ""
    found = run(f"audit old.csv --target {' '.join(targets)}{point}")
    assert found["verdict"] == "miscalibrated"
    check = run(found["command"].replace("--recalibrate old.csv", "--recalibrate new.csv"))[
        "command"
    ]
    out = read_predictions(shlex.split(check)[2], targets)
    if kind == "classes":
        sure = logit(new.prob) > 0  # a fault of confidence cancels over all rows
        gap = (out.y == out.forecast.classes[1]) - out.forecast.probabilities[:, 1]
        gap = gap[faulty & sure if fault == "spread" else faulty].mean()
    elif kind == "joint":
        gap = out.forecast.contains(out.y, 0.9)[faulty].mean() - 0.9
    else:
        lower, upper = out.forecast.interval(0.9)
        gap = ((lower <= out.y) & (out.y <= upper))[faulty].mean() - 0.9
    return gap, run(check)["verdict"] == "consistent"


def test_the_advice_mends_every_fault_of_every_kind_of_forecast(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gaps, passed = np.transpose([[trial(f, k, 0) for k in KINDS] for f in FAULTS], (2, 0, 1))
    # A region of 125 rows, corrected from as many, strays by up to 6 points by chance alone.
    assert np.abs(gaps).max() < 0.15
    assert gaps.mean(axis=0) == pytest.approx(0, abs=0.05)
    assert gaps.mean(axis=1) == pytest.approx(0, abs=0.05)
    assert (passed == 0).sum() <= binom.ppf(0.99, passed.size, 0.05)
