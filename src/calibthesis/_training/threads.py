"""A thread pool for fits that are each too small to use all the cores."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import joblib
import sklearn  # noqa: F401  loads its OpenMP, for the controller to find
import torch
from threadpoolctl import ThreadpoolController

# Found once and here: a search for libraries can deadlock with an import on another thread.
OPENMP = ThreadpoolController().select(user_api="openmp")


def run_in_threads(jobs: Sequence[Callable[[], Any]]) -> Iterator[Any]:
    """Yields each job's result in order. As many run at once as torch has threads."""
    cores = torch.get_num_threads()
    if cores == 1:
        yield from (job() for job in jobs)
        return
    threads_per_job = max(1, cores // 4)

    def run(job: Callable[[], Any]) -> Any:
        torch.set_num_threads(threads_per_job)
        with OPENMP.limit(limits=threads_per_job):
            return job()

    try:
        with warnings.catch_warnings():  # scikit-learn's own filters can leak between threads
            pool = joblib.Parallel(cores, "threading", return_as="generator", pre_dispatch="all")
            yield from pool(map(joblib.delayed(run), jobs))
    finally:
        torch.set_num_threads(cores)
