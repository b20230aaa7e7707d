"""Means and paired ratios with their intervals, and the tidy rows that they come from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import t


@dataclass(frozen=True)
class Estimate:
    """A mean over replicates, with its 95% interval."""

    mean: float
    low: float
    high: float
    replicates: int = 0

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}} [{self.low:{spec}}, {self.high:{spec}}]".replace("-", "−")

    def exp(self) -> "Estimate":
        mean, low, high = np.exp([self.mean, self.low, self.high])
        return Estimate(mean, low, high, self.replicates)


def estimate(values: ArrayLike, overlap: float = 0) -> Estimate:
    """The mean of one value per seed, with Student's t interval.

    Random splits of one table share rows, so their results vary less than fresh data would.
    ``overlap``, the ratio of test to training rows, gives Nadeau and Bengio's corrected resampled
    variance, ``s² (1/n + overlap)``.
    """
    return _interval([np.asarray(values, dtype=float)], overlap)


def stratified(values: pd.Series) -> Estimate:
    """The mean over data sets of each one's mean over its replicates, indexed as by :func:`cells`.

    Folds hold out different rows and train from different seeds, so their spread shows both kinds
    of noise. The interval is about these data sets, and not about others like them.
    """
    return _interval([part.to_numpy(float) for _, part in values.groupby(level="dataset")], 0)


def _interval(strata: list[np.ndarray], overlap: float) -> Estimate:
    """The mean of the strata's means. Its t interval has Welch–Satterthwaite degrees of freedom."""
    if (fewest := min(map(len, strata), default=0)) < 2:
        raise ValueError(f"an interval needs at least 2 seeds, not {fewest}")
    counts = np.array([len(part) for part in strata])
    variances = np.array([part.var(ddof=1) for part in strata]) * (1 / counts + overlap)
    mean, total = float(np.mean([part.mean() for part in strata])), variances.sum()
    df = 1 / ((variances / total) ** 2 / (counts - 1)).sum() if total else 1
    half_width = float(t.ppf(0.975, df) * np.sqrt(total) / len(strata))
    return Estimate(mean, mean - half_width, mean + half_width, int(counts.sum()))


def cells(rows: pd.DataFrame, metric: str, log: bool = False) -> pd.DataFrame:
    """One metric, with a row per data set and seed and a column per method."""
    chosen = rows[rows.metric == metric]
    chosen = chosen.assign(value=np.log(chosen.value)) if log else chosen
    return chosen.pivot_table("value", ["dataset", "seed"], "method", sort=False)


def pooled(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows, and more with the calibration error pooled over each data set's folds.

    One fold's noise hides a small bias. A fold gives its number of ``rows``, and as ``held_P`` its
    empirical coverage at the nominal level P. Its ``pooled_error`` is its contribution to the
    pooled error, so their mean is that error and their spread is its noise. ``pooled_expected``
    is a calibrated forecast's expected error, the half-normal mean ``√(2 P (1 - P) / (π n))``.
    """
    keys, added = [name for name in rows if name not in ("seed", "metric", "value")], []
    wanted = rows[rows.metric.str.match("held_|rows$")]
    for key, part in wanted.groupby(keys, sort=False):
        coverage = part.pivot(index="seed", columns="metric", values="value")
        count = coverage.pop("rows").sum()
        p = coverage.columns.str.removeprefix("held_").astype(float).to_numpy()
        errors = ((coverage - p) * np.sign(coverage.mean() - p)).mean(axis=1)
        expected = np.sqrt(2 / np.pi * p * (1 - p) / count).mean()
        both = pd.DataFrame({"pooled_error": errors, "pooled_expected": expected}).reset_index()
        added.append(
            both.melt("seed", var_name="metric").assign(**dict(zip(keys, key, strict=True)))
        )
    return pd.concat([rows, *added], ignore_index=True)


def level(rows: pd.DataFrame, metric: str, method: str) -> Estimate:
    """One method's mean of a metric, stratified by data set."""
    return stratified(cells(rows, metric)[method].dropna())


def typical(rows: pd.DataFrame, metric: str, method: str) -> float:
    """One method's geometric mean, as a verdict on a ratio gives it."""
    return stratified(cells(rows, metric, log=True)[method].dropna()).exp().mean


def ratio(rows: pd.DataFrame, metric: str, method: str, base: str) -> Estimate:
    """The geometric mean of paired ratios."""
    logs = cells(rows, metric, log=True)
    return stratified((logs[method] - logs[base]).dropna()).exp()


def difference(rows: pd.DataFrame, metric: str, method: str, base: str) -> Estimate:
    """The mean of paired differences."""
    values = cells(rows, metric)
    return stratified(values[method] - values[base])


def leads(rows: pd.DataFrame, metric: str, base: str) -> pd.DataFrame:
    """The rows, and more with each method's paired difference from the base, as ``lead``."""
    values = cells(rows, metric)
    gaps = values.sub(values[base], axis=0).drop(columns=base).melt(ignore_index=False)
    return pd.concat([rows, gaps.reset_index().assign(metric="lead")], ignore_index=True)


def overview(
    rows: pd.DataFrame,
    levels: Mapping[str, str],
    ratios: Mapping[str, str] | None = None,
    base: str = "",
    by: str = "",
) -> pd.DataFrame:
    """Each method's means ± half their 95% intervals. Both mappings give metrics their headings."""
    if by:
        parts = {k: overview(p, levels, ratios, base) for k, p in rows.groupby(by, sort=False)}
        return pd.concat(parts, names=[by.capitalize().replace("Dataset", "Data")])
    table: dict[str, dict[str, str]] = {}
    for metric, heading in {**levels, **(ratios or {})}.items():
        for method in rows.method[rows.metric == metric].unique():
            e = (
                level(rows, metric, method)
                if metric in levels
                else ratio(rows, metric, method, base)
            )
            half_width = (e.high - e.low) / 2
            plus_minus = (
                f" ±\u00a0{half_width:.3f}"
                if half_width and not metric.endswith("expected")
                else ""
            )
            table.setdefault(heading, {})[method] = f"{e.mean:.3f}{plus_minus}".replace("-", "−")
    return pd.DataFrame(table).rename_axis("Method")


def holds(condition: Any) -> str:
    """The verdict on a deterministic statement."""
    return "supported" if condition else "not supported"


def tidy(scores: Iterable[tuple[str, str, int, Mapping[str, float]]]) -> pd.DataFrame:
    """A long table with one row for each value in (data set, method, seed, {metric: value})."""
    rows = [(*key, metric, value) for *key, values in scores for metric, value in values.items()]
    return pd.DataFrame(rows, columns=["dataset", "method", "seed", "metric", "value"])


def by_method(found: Mapping[tuple[str, int], Mapping[str, Mapping[str, float]]]) -> pd.DataFrame:
    """The table of :func:`tidy`, from {(data set, seed): {method: {metric: value}}}."""
    return tidy((d, m, s, values) for (d, s), part in found.items() for m, values in part.items())
