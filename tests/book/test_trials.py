import importlib
import os
import shutil
import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch.distributions import Independent, Normal

from calibthesis import JointDensityForecast
from calibthesis.pipeline import trials
from calibthesis.pipeline.trials import run_trials
from calibthesis.quantile import NeuralQuantileRegressor

TRIAL = """
import os, uuid

def stamp(value, fail=False):
    if fail:
        raise RuntimeError("the trial failed")
    return os.getpid(), uuid.uuid4()
"""


@pytest.fixture
def stamp(tmp_path, monkeypatch):
    """A trial whose result differs whenever it really runs."""
    (tmp_path / "stamping.py").write_text(TRIAL)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("CALIBTHESIS_JOBS", "1")
    yield importlib.import_module("stamping").stamp
    del sys.modules["stamping"]


def run(trial):
    return run_trials({"only": trial})["only"].result


def test_a_trial_reruns_exactly_when_something_that_it_rests_on_changes(
    stamp, tmp_path, monkeypatch
):
    trial = partial(stamp, np.arange(3))
    seen = [run(trial)]
    (tmp_path / "stamping.py").write_text(TRIAL + "# a comment\n")
    assert run(partial(stamp, np.arange(3))) == seen[0]
    seen.append(run(partial(stamp, np.arange(4))))
    (tmp_path / "stamping.py").write_text(TRIAL.replace("uuid4", "uuid1"))
    seen.append(run(trial))
    monkeypatch.setattr(trials, "environment", lambda _: {"torch": "other"})
    seen.append(run(trial))
    for stored in (tmp_path / "cache" / "trials").iterdir():
        stored.write_bytes(stored.read_bytes()[:20])
    seen.append(run(trial))
    monkeypatch.setenv("CALIBTHESIS_FRESH", "1")
    seen.append(run(trial))
    assert len(set(seen)) == len(seen)


def test_the_code_of_a_trials_arguments_counts(stamp, tmp_path, monkeypatch):
    package = shutil.copytree(trials.PACKAGE, tmp_path / "copy" / "calibthesis")
    monkeypatch.setattr(trials, "PACKAGE", package)
    trial = partial(stamp, {"models": [NeuralQuantileRegressor()]})
    first = run(trial)
    for name, kept in {"metrics/_scores": True, "_training/trainer": False}.items():
        file = package / f"{name}.py"
        file.write_text(
            file.read_text("utf-8").replace(" + 1", " + 2").replace("2 /", "3 /"), "utf-8"
        )
        assert (run(trial) == first) == kept


def test_finished_trials_survive_a_failure(stamp, tmp_path):
    with pytest.raises(RuntimeError, match="the trial failed"):
        run_trials({0: partial(stamp, 0), 1: partial(stamp, 1, fail=True)})
    (stored,) = (tmp_path / "cache" / "trials").iterdir()
    assert trials._stored(stored).result == run(partial(stamp, 0))


def test_trials_run_in_workers_and_return_under_their_keys(stamp, monkeypatch):
    monkeypatch.setenv("CALIBTHESIS_JOBS", "2")
    outcomes = run_trials({"b": partial(stamp, 0), "a": partial(stamp, 1)})
    assert list(outcomes) == ["b", "a"]
    assert os.getpid() not in [outcome.result[0] for outcome in outcomes.values()]


def test_tensors_are_known_by_their_content(stamp):
    def mixture(weights):
        return JointDensityForecast(Independent(Normal(torch.tensor([weights]), 1.0), 1))

    first, copy, other = (mixture(w) for w in ([0.0, 1], [0.0, 1], [0.0, 2]))
    assert run(partial(stamp, first)) == run(partial(stamp, copy)) != run(partial(stamp, other))


def test_a_fresh_run_computes_a_trial_once_and_counts_its_time_once(stamp, monkeypatch):
    trial, finished = {0: partial(stamp, 0)}, set()
    cached = run_trials(trial)[0]
    monkeypatch.setenv("CALIBTHESIS_FRESH", "1")
    first, again = (run_trials(trial, finished=finished)[0] for _ in range(2))
    assert cached.result != first.result == again.result
    assert first.seconds > again.seconds == 0
