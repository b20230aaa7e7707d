"""Where trials run: locally, or on the Dask cluster that $CALIBTHESIS_SCHEDULER names."""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from importlib.metadata import version
from typing import Any

import joblib
import torch
from joblib.externals.loky import get_reusable_executor

from calibthesis._training.device import resolve_device
from calibthesis.pipeline.project import PACKAGE

_TIMEOUT = 30  # seconds to wait for a scheduler, and for its first worker
_CONTEXT_BYTES = 2**30  # allowed for what CUDA itself keeps on the card for each process
_HEADROOM = 1.5  # how much larger than the first trial the others may be

Calls = Mapping[Any, Callable[[], Any]]


def choose_device(device: str, large: bool) -> str:
    """The device for one study. ``auto`` keeps small trials on the cores.

    Local workers would have to share one card, whereas each of a cluster's has its own.
    """
    if device != "auto":
        return device
    return "cuda" if (large or _scheduler()) and _uses_gpu("auto") else "cpu"


def execute(calls: Calls, device: str, timed: bool = False) -> Iterator[tuple[Any, Any]]:
    """Yields each call's key and result as soon as it is ready. Timed calls take turns on a GPU."""
    on_gpu = _uses_gpu(device)
    if address := _scheduler():
        with joblib.parallel_config("dask", client=_cluster(address)):
            yield from _parallel(calls, -1, on_gpu, pre_dispatch="all")
    elif on_gpu:
        yield from _share_gpu(calls, 1 if timed else local_jobs(), resolve_device(device))
    else:
        yield from _parallel(calls, local_jobs(), False, initializer=_exit_with_parent)


def local_jobs() -> int:
    return joblib.effective_n_jobs(int(os.environ.get("CALIBTHESIS_JOBS", "-1")))


def environment(device: str = "auto") -> dict[str, str]:
    """What can change a trial's result besides its code and arguments, as the workers have it."""
    address = _scheduler()
    return _cluster_environment(address, device) if address else _environment(device)


def _scheduler() -> str | None:
    return os.environ.get("CALIBTHESIS_SCHEDULER")


def _uses_gpu(device: str) -> bool:
    return environment(device)["accelerator"] != "none"


def _environment(device: str) -> dict[str, str]:
    libraries, chosen = (
        ("numpy", "scipy", "pandas", "scikit-learn", "torch"),
        resolve_device(device),
    )
    accelerator = torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else "none"
    machine = {"accelerator": accelerator, "instructions": torch.backends.cpu.get_cpu_capability()}
    return {name: version(name) for name in libraries} | machine


def _parallel(calls: Calls, jobs: int, on_gpu: bool, **options: Any) -> Iterator[tuple[Any, Any]]:
    pool = joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1, **options)
    return pool([joblib.delayed(_work)(key, call, on_gpu) for key, call in calls.items()])


def _work(key: Any, call: Callable[[], Any], on_gpu: bool) -> tuple[Any, Any]:
    if on_gpu and resolve_device("auto").type != "cuda":  # its result would have the GPU's key
        raise OSError("a worker cannot use the GPU; set device to 'cpu'")
    return key, call()


def _share_gpu(calls: Calls, jobs: int, card: torch.device) -> Iterator[tuple[Any, Any]]:
    """Runs one call alone to measure its memory, and then as many at a time as fit.

    If later calls are larger and fill the card after all, the rest run half as many at a time.
    """
    pending = dict(calls)
    first = next(iter(pending))
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats(card)
    yield _work(first, pending.pop(first), True)
    each = _HEADROOM * torch.cuda.max_memory_reserved(card) + _CONTEXT_BYTES
    torch.cuda.empty_cache()
    jobs = max(1, min(jobs, int(torch.cuda.mem_get_info(card)[0] // each)))
    while pending:
        try:
            for key, result in _parallel(pending, jobs, True, initializer=_exit_with_parent):
                del pending[key]
                yield key, result
        except torch.OutOfMemoryError:
            if jobs == 1:
                raise
            jobs //= 2
        finally:
            get_reusable_executor(reuse=True).shutdown()  # idle workers keep their memory


@cache
def _cluster(address: str) -> Any:
    """A Dask client, whose workers run this code."""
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
    return client


@cache
def _cluster_environment(address: str, device: str) -> dict[str, str]:
    first, *others = _cluster(address).run(_environment, device).values()
    if other := next((found for found in others if found != first), None):
        raise ValueError(f"the workers' environments differ: one has {first}, another {other}")
    return first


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
