import importlib
import json
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial

import numpy as np
import pandas as pd
import pytest

from calibthesis.experiments.shared.fitting import stacked_forecasts
from calibthesis.pipeline import project, workers
from calibthesis.pipeline.trials import run_trials
from calibthesis.quantile import NeuralQuantileRegressor

FATAL = """
import os, signal

def kill_once(trial, mark):
    if not os.path.exists(mark):
        open(mark, "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    return trial()
"""


@pytest.fixture
def scheduler(tmp_path, monkeypatch):
    """A real scheduler and two workers on loopback, away from the driver's folder and cache."""
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    (elsewhere / "fatal.py").write_text(FATAL)
    monkeypatch.syspath_prepend(elsewhere)
    path = os.pathsep.join([str(elsewhere), str(project.PACKAGE.parent)])
    variables = os.environ | {"PYTHONPATH": path, "CALIBTHESIS_CACHE": os.devnull}
    variables["DASK_TEMPORARY_DIRECTORY"] = str(elsewhere)
    file = elsewhere / "scheduler.json"
    shared = ["--host", "127.0.0.1", "--scheduler-file", str(file), "--no-dashboard"]
    shared += ["--dashboard-address", "127.0.0.1:0"]
    guide = (project.sources() / "book" / "pipeline.md").read_text("utf-8")
    worker = ["worker", *re.search(r"dask worker \S+ (.*)", guide)[1].split()]
    with ExitStack() as stack:
        processes = []
        for role in (["scheduler", "--port", "0"], worker, worker):
            command = [sys.executable, "-m", "dask", *role, *shared]
            processes.append(
                stack.enter_context(subprocess.Popen(command, cwd=elsewhere, env=variables))
            )
            stack.callback(processes[-1].kill)
        while not (file.exists() and file.read_text().endswith("}")):
            assert processes[0].poll() is None
            time.sleep(0.1)
        address = json.loads(file.read_text())["address"]
        client = workers._cluster(address)
        stack.callback(client.close)
        client.wait_for_workers(2, timeout=60)
        yield address, processes[1:]


def test_a_cluster_gives_the_local_results_though_a_worker_dies(scheduler, tmp_path, monkeypatch):
    address, processes = scheduler
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)))
    parts = [np.split(np.arange(300), 3)]
    models = [NeuralQuantileRegressor(max_epochs=3, random_state=seed) for seed in range(6)]
    trials = {
        k: partial(stacked_forecasts, [m], X, X[0].to_numpy(), parts) for k, m in enumerate(models)
    }
    monkeypatch.setenv("CALIBTHESIS_FRESH", "1")
    monkeypatch.setenv("CALIBTHESIS_JOBS", "1")
    local = run_trials(trials)

    monkeypatch.setenv("CALIBTHESIS_SCHEDULER", address)
    fatal = partial(importlib.import_module("fatal").kill_once, trials[3], str(tmp_path / "mark"))
    remote = run_trials(trials | {3: fatal})
    assert sorted(process.poll() is None for process in processes) == [False, True]
    for key in trials:
        assert np.array_equal(*(run[key].result[0][-1].quantiles for run in (local, remote)))

    monkeypatch.setattr(workers, "_digest", lambda: os.getpid())
    with pytest.raises(ValueError, match="workers run other code"):
        workers._cluster.__wrapped__(address)
