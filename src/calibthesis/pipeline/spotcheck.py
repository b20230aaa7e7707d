"""Recomputes a random sample of a chapter's published rows from the raw data, and compares them."""

import argparse
import json
import math
import os
import random
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd
from nbformat.v4 import new_code_cell
from tqdm import tqdm

from calibthesis._files import write_atomically
from calibthesis.pipeline import project
from calibthesis.pipeline.agreement import Check, compare, compare_rows, must_be_identical, report
from calibthesis.pipeline.runner import missing_studies, run_chapter

if TYPE_CHECKING:
    from calibthesis.pipeline.report import Chapter
    from calibthesis.pipeline.studies import Study

_ELSEWHERE = (
    "Some of these were published from another processor, other libraries or a GPU, where training "
    "drifts about as much as seeds do. For those this checks each row's labels and each mean over "
    "seeds. It cannot catch a change within that noise, nor any in a table without seeds."
)


def spotcheck(name: str, minutes: float) -> bool:
    """Whether the published results pass. It prints the comparison, and what that covered."""
    project.parameters(name)  # refuses an unknown name before anything is removed
    if not 0 < minutes < math.inf:
        raise ValueError(f"the minutes must be a positive number, not {minutes:g}")
    if notice := missing_studies(name):
        raise ValueError(f"{notice} `make verify NAME={name}` checks all of it.")
    out = project.sources() / "build" / "spotcheck" / name
    shutil.rmtree(out, ignore_errors=True)
    os.environ.setdefault("CALIBTHESIS_DATA", str(project.sources() / "data"))
    cell = f"from calibthesis.pipeline.spotcheck import recompute\nrecompute(chapter, {minutes})"
    run_chapter(name, out=out, only_read=True, appendix=[new_code_cell(cell)])
    new = project.results(name, out)
    found = json.loads((new / "spotcheck.json").read_text("utf-8"))
    derived = [check for check in compare(project.results(name), new, True) if not check.agrees]
    checks = [Check(**check) for check in found["checks"]] + derived
    print(f"\n{report(checks)}\n")
    if not derived:
        print("The published metrics and verdicts all follow from the stored tables.")
    print(*found["notes"], sep="\n")
    return all(check.agrees for check in checks)


def recompute(chapter: "Chapter", minutes: float) -> None:
    """Writes ``spotcheck.json``. It runs in the kernel of a chapter that has read its studies."""
    from calibthesis.pipeline.provenance import machine
    from calibthesis.pipeline.workers import choose_device, execute, local_jobs

    parts, seconds = [], []
    for name, study in chapter.studies.items():
        parts += (split := list(study.split()))
        seconds += [chapter.results[name].core_seconds / len(split)] * len(split)
    drawn = draw(seconds, 60 * minutes, local_jobs())
    devices = {
        k: choose_device(parts[k].arguments.get("device", "cpu"), parts[k].large) for k in drawn
    }
    checks, covered, all_exact = [], 0, True
    for device in sorted(set(devices.values())):
        calls = {k: partial(parts[k].compute, _run, device) for k in drawn if devices[k] == device}
        for k, tables in tqdm(execute(calls, device), "spotcheck", len(calls)):
            here = machine(device, parts[k].uses_transformers())
            exact = must_be_identical(vars(chapter.results[parts[k].name]), here)
            all_exact &= exact
            for name, rows in tables.items():
                check, count = _check(parts[k], name, chapter.tables[name], rows, exact)
                checks.append(check)
                covered += count
    total = sum(
        len(chapter.tables[t]) for result in chapter.results.values() for t in result.tables
    )
    notes = [] if all_exact else [_ELSEWHERE]
    notes.append(
        f"Recomputed {len(drawn)} of {len(parts)} parts: {covered:,} of {total:,} rows "
        f"({covered / total:.0%}). A change to any other row is not seen; each run draws anew."
    )
    if long := {parts[k].name: s for k, s in enumerate(seconds) if s > 60 * minutes}:
        needs = ", ".join(f"{name} ({math.ceil(s / 60)})" for name, s in long.items())
        notes.append(f"To draw from these studies, allow as many minutes as shown: {needs}.")
    content = {"checks": sorted(map(asdict, checks), key=str), "notes": notes}
    assert chapter.folder
    write_atomically(chapter.folder / "spotcheck.json", json.dumps(content))


def draw(seconds: Sequence[float], limit: float, workers: int) -> list[int]:
    """Random parts that the workers can finish within the limit, or else the shortest one."""
    loads, drawn = [0.0] * workers, []
    for k in random.SystemRandom().sample(range(len(seconds)), len(seconds)):
        if min(loads) + seconds[k] <= limit:
            loads[loads.index(min(loads))] += seconds[k]
            drawn.append(k)
    return sorted(drawn, key=lambda k: -seconds[k]) or [seconds.index(min(seconds))]


def _run(title: str, trials: Mapping[Any, partial], timed: bool = False) -> dict[Any, Any]:
    """Runs trials in turn, with no cache."""
    return {key: trial() for key, trial in trials.items()}


def _check(
    part: "Study", name: str, published: pd.DataFrame, rows: pd.DataFrame, exact: bool
) -> tuple[Check, int]:
    """The check of a part's rows against the published ones with its labels, and their number."""
    from calibthesis.pipeline.store import Table

    new = Table.of(rows).rows()
    if part.parts and list(new) == list(published):
        labels = list(new.select_dtypes(exclude=["number", "bool"]))
        published = published[published[labels].isin(new[labels].to_dict("list")).all(axis=1)]
        published, new = (table.sort_values(labels, kind="stable") for table in (published, new))
    item = ", ".join([f"{name}.csv", *(str(*part.arguments[p]) for p in part.parts)])
    return compare_rows(item, published, new, exact, part.timings.__contains__), len(published)


def main(arguments: Sequence[str]) -> str | None:
    """The error message with which to exit, or None if the chapter passes."""
    parser = argparse.ArgumentParser(prog="spotcheck")
    parser.add_argument("name")
    parser.add_argument("minutes", type=float)
    options = parser.parse_args(arguments)
    try:
        passed = spotcheck(options.name, options.minutes)
    except (OSError, ValueError) as error:
        return f"spotcheck: {error}"
    return None if passed else f"spotcheck: results differ in {options.name}"


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
