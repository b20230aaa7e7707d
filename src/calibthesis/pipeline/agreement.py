"""Whether two runs of a chapter agree."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import t
from tabulate import tabulate

from calibthesis.pipeline.verdicts import TIMED_NAME, upgrade

_REPLICATE_COLUMNS = ("seed", "block")
_RTOL = 1e-3  # what arithmetic alone may change on another processor
_ALPHA = 0.01  # the family-wise error rate of one table


@dataclass(frozen=True)
class Check:
    """One line of the comparison: an item's two values, and the difference that is allowed."""

    item: str
    published: str
    new: str
    allowed: str
    agrees: bool


def same_machine(published: Path, new: Path) -> bool:
    """Whether two runs must give identical results, by :func:`must_be_identical`."""
    return must_be_identical(*(_read_json(folder, "provenance") for folder in (published, new)))


def must_be_identical(*runs: Mapping[str, Any]) -> bool:
    """Whether runs had the same hardware and library versions, and used no GPU.

    A GPU adds in no fixed order, so even one card does not repeat itself. A local version label,
    as in 2.13.0+cpu, names a build of the same code, and is ignored.
    """
    first, *others = (
        (run["hardware"], {name: v.partition("+")[0] for name, v in run["environment"].items()})
        for run in runs
    )
    return all(other == first for other in others) and first[1].get("accelerator", "none") == "none"


def compare(published: Path, new: Path, exact: bool) -> list[Check]:
    """A check for each metric, verdict and table in either of two results folders."""
    return [
        check
        for checks in (_metrics, _verdicts, _tables)
        for check in checks(published, new, exact)
    ]


def report(checks: list[Check]) -> str:
    """The checks as a table of text."""
    rows = [(*astuple(check)[:-1], "ok" if check.agrees else "MISMATCH") for check in checks]
    return tabulate(rows, ["", "Published", "New", "Allowed", ""], disable_numparse=True)


def moved(published: Path, new: Path, heading: str = "Published") -> str:
    """A table, as text, of the headline numbers and verdicts that differ between two runs."""
    checks = [*_metrics(published, new, True), *_verdicts(published, new, True)]
    rows = [(c.item, c.published, c.new) for c in checks if c.published != c.new]
    count = f"Of {len(checks)} headline numbers and verdicts, {len(rows)} moved."
    table = tabulate(rows, ["", heading, "New"], disable_numparse=True)
    return f"{count}\n\n{table}" if rows else count


def _metrics(published: Path, new: Path, exact: bool) -> Iterator[Check]:
    old, fresh = (_read_json(folder, "metrics") for folder in (published, new))
    tolerances = _read_json(published, "provenance").get("tolerances", {})
    is_timing = _timings(published)
    for name in old | fresh:
        if name != "version" and not is_timing(name):
            a, b = old.get(name, np.nan), fresh.get(name, np.nan)
            allowed = 0 if exact else max(tolerances.get(name, 0), _RTOL * abs(a))
            yield Check(name, f"{a:g}", f"{b:g}", f"± {allowed:.2g}", bool(abs(a - b) <= allowed))


def _verdicts(published: Path, new: Path, exact: bool) -> Iterator[Check]:
    old, fresh = (
        {claim["id"]: claim for claim in upgrade(_read_json(folder, "claims"))}
        for folder in (published, new)
    )
    for name in old | fresh:
        a, b = (run.get(name, {}).get("verdict", "missing") for run in (old, fresh))
        if (fresh | old)[name]["timed"]:
            yield Check(name, a, b, "any (a timing)", "missing" not in (a, b))
            continue
        is_reversal = "not supported" in (a, b) and bool({a, b} & {"supported", "small"})
        tolerated = not exact and not is_reversal and "missing" not in (a, b)
        yield Check(name, a, b, "same" if exact else "no reversal", a == b or tolerated)


def _tables(published: Path, new: Path, exact: bool) -> Iterator[Check]:
    names = {file.name for folder in (published, new) for file in folder.glob("tables/*.csv")}
    for name in sorted(names):
        old, fresh = (_read_table(folder / "tables" / name) for folder in (published, new))
        yield compare_rows(name, old, fresh, exact, _timings(published))


def compare_rows(
    name: str, old: pd.DataFrame, new: pd.DataFrame, exact: bool, is_timing: Callable[[str], Any]
) -> Check:
    """The check of one table, to six digits and without its timings. ``old`` numbers the lines."""
    old, new = (_comparable(table, is_timing) for table in (old, new))
    allowed = "same" if exact else "t-test over seeds"
    if list(old) == list(new) and not exact and not set(old) & set(_REPLICATE_COLUMNS):
        return Check(name, f"{len(old)} rows", f"{len(new)} rows", "any (no seeds)", True)
    if old.shape != new.shape or list(old) != list(new):
        return Check(name, f"shape {old.shape}", f"shape {new.shape}", allowed, False)
    new = new.set_axis(old.index)
    differing = _differs(old, new).any(axis=1) if exact else _fails_t_test(old, new)
    count = int(differing.sum())
    found = f"{count} differ, from line {differing.idxmax() + 2}" if count else "all agree"
    return Check(name, f"{len(old)} rows", found, allowed, not count)


def _differs(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    return (old != new) & (old.notna() | new.notna())


def _fails_t_test(old: pd.DataFrame, new: pd.DataFrame) -> pd.Series:
    """A mask of the rows whose labels differ, or whose means over seeds differ significantly.

    The test is Student's two-sample t-test, with a Bonferroni correction for the whole table.
    Rows that were not repeated over seeds have no variance, and always pass.
    """
    changed = _differs(old, new)
    numbers = old.select_dtypes("number").columns.difference(_REPLICATE_COLUMNS)
    values = [name for name in numbers if changed[name].any()]
    relabelled = changed.drop(columns=values).any(axis=1)
    if not values or relabelled.any():
        return relabelled
    keys = old.drop(columns=[*values, *_REPLICATE_COLUMNS], errors="ignore").select_dtypes(
        exclude=float
    )
    group = pd.util.hash_pandas_object(keys.assign(everything=0), index=False)
    a, b = (table[values].replace([np.inf, -np.inf], np.nan).groupby(group) for table in (old, new))
    seeds, mean = a.transform("count"), a.transform("mean")
    std_error = np.sqrt((a.transform("var") + b.transform("var")) / seeds)
    half_width = std_error * t.isf(_ALPHA / (2 * a.ngroups * len(values)), 2 * seeds - 2)
    gap = (mean - b.transform("mean")).abs()
    return (gap > half_width + _RTOL * mean.abs()).any(axis=1)


def _timings(folder: Path) -> Callable[[str], Any]:
    """Tells whether a metric or a column of that run is a timing."""
    listed = _read_json(folder, "provenance").get("timings")
    return TIMED_NAME.search if listed is None else listed.__contains__


def _comparable(table: pd.DataFrame, is_timing: Callable[[str], Any]) -> pd.DataFrame:
    """A table without its timings, and rounded as the earliest results were stored."""
    if "metric" in table:
        table = table[~table.metric.astype(str).map(is_timing).astype(bool)]
    table = table[[name for name in table if not is_timing(name)]]
    rounded = table.select_dtypes("floating").map(lambda value: float(f"{value:.6g}"))
    return table.assign(**dict(rounded.items()))


def _read_table(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, float_precision="round_trip") if path.exists() else pd.DataFrame()


def _read_json(folder: Path, name: str) -> dict[str, Any]:
    return json.loads((folder / f"{name}.json").read_text("utf-8"))
