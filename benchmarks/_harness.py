"""Times rivals side by side, and stores a table with its date, commit and hardware."""

import datetime
import subprocess
import time
import tracemalloc
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import pandas as pd
from tabulate import tabulate

from calibthesis._files import write_atomically
from calibthesis.pipeline.hardware import describe_hardware
from calibthesis.pipeline.trials import run_trials

RESULTS = Path(__file__).resolve().parents[1] / "results" / "benchmarks"


def run(title: str, trials: dict) -> dict:
    """Runs trials as a chapter does."""
    return {key: outcome.result for key, outcome in run_trials(trials, title).items()}


def side_by_side(rivals: dict[str, Callable[[], object]], repeats: int) -> pd.Series:
    """Median seconds. Rivals take turns, so that a slow spell of the machine hits them alike."""
    rounds = [{name: seconds(call) for name, call in rivals.items()} for _ in range(repeats)]
    return pd.DataFrame(rounds).median()


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def peak_megabytes(call: Callable[[], object]) -> float:
    """The most memory that Python and NumPy allocate during the call."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def publish(
    name: str, tables: list[pd.DataFrame], peers: list[str], rows: pd.DataFrame | None = None
) -> None:
    """Writes the Markdown that the book includes, and any tidy rows behind it."""
    describe = ["git", "describe", "--always", "--abbrev=10"]
    commit = subprocess.run(describe, capture_output=True, text=True, cwd=RESULTS.parents[1])
    versions = ", ".join(f"{peer} {version(peer)}" for peer in peers)
    parts = [tabulate(t, "keys", "pipe", showindex=False, disable_numparse=True) for t in tables]
    parts.append(
        f"Measured on {datetime.date.today()} at commit `{commit.stdout.strip() or 'unknown'}`, by "
        f"`make bench NAME={name}`. {describe_hardware()}; {versions}.\n"
    )
    write_atomically(RESULTS / f"{name}.md", "\n\n".join(parts))
    if rows is not None:
        write_atomically(RESULTS / f"{name}.csv", rows.to_csv(index=False, float_format="%.6g"))
    print(*parts, sep="\n\n")


def measures(*rows: tuple[str, str]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=["Measure", "Result"])
