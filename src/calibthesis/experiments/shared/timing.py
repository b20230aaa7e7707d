"""Clocks for timed trials."""

import time
from collections.abc import Callable

import torch


def clock(device: torch.device) -> float:
    """Processor seconds or, on a GPU, the wall clock once the work queued there is done."""
    if device.type != "cuda":
        return time.process_time()
    torch.cuda.synchronize(device)
    return time.perf_counter()


def seconds(call: Callable[[], object], device: torch.device) -> float:
    """The time that one call takes, by :func:`clock`."""
    start = clock(device)
    call()
    return clock(device) - start
