"""Design effects of serially correlated or clustered rows.

The mean of n dependent rows has the variance of the mean of n / d independent ones, where d is the
design effect. Every test divides its sample size by an estimate of d, and uses Student's t with
that estimate's degrees of freedom.
"""

import math
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from calibthesis._checks import Array, as_groups

MIN_DOF = 5  # degrees of freedom: six clusters, or five cosines
_MIN_COSINES, _MAX_COSINES, _STEPS_PER_COSINE = 10, 30, 150
_MIN_HALF_PERIOD = 5  # the least half-period of a cosine, in autocorrelation times
_BLOCKS = 6
_BREAK_THRESHOLD = 7  # standard errors


class DesignEffect(NamedTuple):
    effect: Array  # for each series of residuals
    dof: float  # the degrees of freedom of that estimate

    @property
    def known(self) -> bool:
        return self.dof >= MIN_DOF


@dataclass(frozen=True)
class Dependence:
    """Each row's rank in time and its cluster, where given.

    A subset of rows with too few degrees of freedom of its own uses the ``fallback`` estimate.
    """

    time: Array | None = None
    clusters: Array | None = None
    fallback: DesignEffect | None = None

    @classmethod
    def of(cls, rows: int, time: Any, clusters: Any) -> Self:
        """Returns the dependence. Given a time, fewer than six clusters are taken as fixed."""
        ranks = None if time is None else as_groups(time, rows, "time")[0]
        codes = None if clusters is None else as_groups(clusters, rows, "clusters")[0]
        if ranks is not None and codes is not None and _effective_count(codes) < MIN_DOF + 1:
            codes = None
        return cls(ranks, codes)

    def __bool__(self) -> bool:
        return self.time is not None or self.clusters is not None

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(None if v is None else v[rows] for v in (self.time, self.clusters)))

    def design_effect(
        self, residuals: Array, kinds: Array | int = 0, trends: int = 0
    ) -> DesignEffect:
        """Returns the design effect of each column of ``residuals``, shape (n, E).

        It is the long-run or cluster-robust variance over the ordinary variance; with both time and
        clusters, their excesses over 1 add. A rare event says little about its own dependence, so
        no column gets less than the pooled effect of its kind, nor less than 1. A test of drift
        leaves out the ``trends`` lowest frequencies.
        """
        if not self:
            return DesignEffect(np.ones(residuals.shape[1]), math.inf)
        centred = residuals - residuals.mean(axis=0)
        kinds = np.broadcast_to(kinds, centred.shape[1])
        same_kind = np.equal.outer(kinds, kinds).astype(float)
        estimates = []
        if self.time is not None:
            estimates.append(_long_run_variance(centred, self.time, same_kind, trends))
        if self.clusters is not None:
            estimates.append(_cluster_robust_variance(centred, self.clusters))
        dof, iid_variance = min(f for _, f in estimates), np.square(centred).mean(axis=0)
        effect, total = np.ones(len(iid_variance)), iid_variance.sum()
        for robust_variance, _ in estimates:
            pooled = robust_variance.sum() / total if total > 1e-12 else len(centred) / (dof + 1)
            by_kind = _ratio(same_kind @ robust_variance, same_kind @ iid_variance, pooled)
            effect += np.maximum(_ratio(robust_variance, iid_variance, 1), by_kind).clip(1) - 1
        if dof < MIN_DOF and self.fallback:
            return DesignEffect(np.full_like(effect, self.fallback.effect.max()), self.fallback.dof)
        return DesignEffect(effect, dof)

    def halves(self, rows: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Returns two sets of rows that share no cluster and no block of time."""
        order = rng.permutation(rows)
        sides = []
        if self.time is not None:
            sides.append(periods(self.time, _BLOCKS) % 2)
        if self.clusters is not None:
            sides.append(rng.permutation(self.clusters.max() + 1)[self.clusters] % 2)
        if not sides:
            return order[: rows // 2], order[rows // 2 :]
        side = np.mean(sides, axis=0)[order]
        return order[side == 0], order[side == 1]

    def warn_if_unknown(self, p_value: float) -> None:
        if np.isnan(p_value):
            warnings.warn(f"{self.shortage}, so there is no p-value", stacklevel=3)

    @property
    def shortage(self) -> str:
        units = "clusters of comparable size"
        if self.time is not None:
            units = "periods longer than the errors' autocorrelation time"
        return f"there are too few {units}; {MIN_DOF + 1} are needed"


def periods(time: Array, count: int = 6) -> Array:
    """Returns each row's period, of ``count`` about equally full ones. Equal times share one."""
    return np.searchsorted(np.sort(time), time) * count // len(time)


def _cluster_robust_variance(centred: Array, clusters: Array) -> tuple[Array, float]:
    """Returns the cluster-robust estimate of n Var(mean), and its degrees of freedom.

    It is G / (G − 1) · Σ_g (Σ_{i ∈ g} e_i)² / n, for an effective number G of clusters.
    """
    count, squares = _effective_count(clusters), np.square(_group_sums(centred, clusters))
    # A rare event shows in few clusters. Satterthwaite's approximation allows for that.
    parts = squares.sum(axis=1)
    satterthwaite = 2 * parts.sum() ** 2 / max(parts @ parts, 1e-300)
    dof = min(count - 1, max(satterthwaite, MIN_DOF)) if parts.any() else count - 1
    return squares.sum(axis=0) / len(centred) * count / max(count - 1, 1), dof


def _long_run_variance(
    centred: Array, time: Array, same_kind: Array, trends: int
) -> tuple[Array, float]:
    """Returns the equal-weighted cosine estimate of the long-run variance, and its dof, ν.

        Ω = (1 / ν) Σ_j Λ_j², where Λ_j = √(2 / T) Σ_t e_t cos(π j (t − ½) / T)

    See Lazarus, Lewis, Stock and Watson (2018), second-hand. Here rows at one time are summed, and
    ν is smaller for a longer autocorrelation time. For equal ν it is less biased than batch means.
    """
    steps = np.unique(time, return_inverse=True)[1]
    sums, sizes = _group_sums(centred, steps), np.bincount(steps)
    detrended = _remove_breaks(sums, sizes, same_kind) if len(sums) > _MAX_COSINES else sums
    cosines = slow_cosines(sizes, autocorrelation_time(detrended, same_kind), trends)
    if not len(cosines):
        return np.zeros(centred.shape[1]), 0
    projections = cosines @ (detrended if trends else sums)
    return (np.square(projections) / (cosines**2 @ sizes)[:, None]).mean(axis=0), len(cosines)


def slow_cosines(sizes: Array, tau: float, trends: int = 0) -> Array:
    """Returns the cosines that are slow beside the autocorrelation time ``tau``, shape (ν, T).

    ``sizes`` holds the number of rows at each time. The ``trends`` slowest cosines are left out.
    """
    steps, rows = len(sizes), int(sizes.sum())
    resolvable = steps / (1 + _MIN_HALF_PERIOD * math.sqrt(tau**2 - 1))
    # Noise can hide a slow component from the autocorrelations, so short series get few cosines.
    max_cosines = trends + np.clip(steps / _STEPS_PER_COSINE, _MIN_COSINES, _MAX_COSINES)
    highest = int(min(max_cosines, resolvable, rows**2 / float(sizes @ sizes) - 1))
    frequencies = np.arange(trends, highest) + 1
    return np.cos(np.pi * np.outer(frequencies, (sizes.cumsum() - sizes / 2) / rows))


def _remove_breaks(sums: Array, sizes: Array, same_kind: Array) -> Array:
    """Returns the series less a linear trend and two level shifts, if they dwarf the noise.

    Left in, they would pass for long autocorrelation. The change points are found by binary
    segmentation with the CUSUM statistic.
    """
    steps, before = np.arange(len(sums)), sizes.cumsum()[:-1]
    terms, remainder = [np.ones(len(sums)), steps], sums
    for _ in range(2):
        cusum = np.square(remainder.cumsum(axis=0)[:-1]).sum(axis=1) / (
            before * (sizes.sum() - before)
        )
        terms.append(steps > cusum.argmax())
        regressors = np.column_stack(terms) * sizes[:, None]
        remainder = sums - regressors @ np.linalg.lstsq(regressors, sums)[0]
    noise = np.square(remainder).mean(axis=0).sum() * autocorrelation_time(remainder, same_kind)
    return remainder if np.square(sums - remainder).sum() > _BREAK_THRESHOLD**2 * noise else sums


def autocorrelation_time(series: Array, same_kind: Array) -> float:
    """Returns the largest integrated autocorrelation time of any kind, 1 + 2 Σ_k ρ_k.

    The sum stops at the first lag whose autocorrelation is not positive, or at √T.
    """
    variance = same_kind @ np.square(series).sum(axis=0)
    tau, positive = np.ones(len(variance)), variance > 1e-12
    for lag in range(1, math.isqrt(len(series)) + 1):
        correlation = _ratio(
            same_kind @ np.einsum("te,te->e", series[lag:], series[:-lag]), variance, 0
        )
        positive &= correlation > 0
        if not positive.any():
            break
        tau += 2 * correlation * positive
    return float(tau.max())


def _group_sums(values: Array, codes: Array) -> Array:
    return np.column_stack([np.bincount(codes, column) for column in values.T])


def _effective_count(codes: Array) -> float:
    """Returns Kish's effective number of groups, (Σ n_g)² / Σ n_g²."""
    return len(codes) ** 2 / float(np.square(np.bincount(codes)).sum())


def _ratio(numerator: Array, denominator: Array, otherwise: float) -> Array:
    out = np.full(len(numerator), float(otherwise))
    return np.divide(numerator, denominator, out=out, where=denominator > 1e-12)
