"""Where trials run: locally, or on the Dask cluster that $CALIBTHESIS_SCHEDULER names."""

import hashlib
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from typing import Any

import joblib
import torch

from calibthesis._training.device import resolve_device
from calibthesis.pipeline.project import PACKAGE

_TIMEOUT = 30  # seconds to wait for a scheduler, and for its first worker


@contextmanager
def workers(timed: bool = False) -> Iterator[joblib.Parallel]:
    """A pool that yields each result as soon as it is ready.

    Local workers share one GPU, so timed trials get a single worker there.
    """
    options = {"return_as": "generator_unordered", "batch_size": 1}
    if address := os.environ.get("CALIBTHESIS_SCHEDULER"):
        with joblib.parallel_config("dask", client=_cluster(address)[0]):
            yield joblib.Parallel(-1, pre_dispatch="all", **options)
    else:
        jobs = int(os.environ.get("CALIBTHESIS_JOBS", "-1"))
        jobs = 1 if timed and environment()["accelerator"] != "none" else jobs
        yield joblib.Parallel(jobs, initializer=_exit_with_parent, **options)


def environment() -> dict[str, str]:
    """What can change a trial's result besides its code and arguments, as the workers have it."""
    address = os.environ.get("CALIBTHESIS_SCHEDULER")
    return _cluster(address)[1] if address else _environment()


def _environment() -> dict[str, str]:
    libraries = ("numpy", "scipy", "pandas", "scikit-learn", "torch")
    accelerator = torch.cuda.get_device_name() if resolve_device("auto").type == "cuda" else "none"
    machine = {"accelerator": accelerator, "instructions": torch.backends.cpu.get_cpu_capability()}
    return {name: version(name) for name in libraries} | machine


@cache
def _cluster(address: str) -> tuple[Any, dict[str, str]]:
    """A Dask client and its workers' environment, which must be alike, as must their code."""
    from distributed import Client

    try:
        client = Client(address, timeout=_TIMEOUT, set_as_default=False)
        client.wait_for_workers(1, timeout=_TIMEOUT)
    except OSError as error:
        raise OSError(
            f"CALIBTHESIS_SCHEDULER is {address}, but no worker is there: {error}"
        ) from None
    if max(client.nthreads().values()) > 1:
        raise ValueError("trials need a process each; start the workers with --nthreads 1")
    if set(client.run(_digest).values()) != {_digest()}:
        raise ValueError("the workers run other code; install this version of calibthesis on them")
    first, *others = client.run(_environment).values()
    if other := next((found for found in others if found != first), None):
        raise ValueError(f"the workers' environments differ: one has {first}, another {other}")
    return client, first


def _digest() -> str:
    """A hash of every source file in the package."""
    files = [file for file in PACKAGE.rglob("*.py") if PACKAGE / "_sources" not in file.parents]
    return hashlib.sha256(b"".join(sorted(file.read_bytes() for file in files))).hexdigest()


def _exit_with_parent() -> None:
    """Makes this worker exit when its parent does, so that a killed run leaves no orphans."""

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, args=[os.getppid()], daemon=True).start()
