"""Exact tests that pruning changes few answers or loses little accuracy, in a fixed sequence."""

from collections.abc import Iterable
from functools import cache, lru_cache

import numpy as np
from scipy.stats import binom

from calibthesis._checks import Array


def certify(
    counts: Iterable[tuple[float, int]], rows: int, rate: float, confidence: float
) -> float | None:
    """Returns the last threshold that passes fixed-sequence testing, or None if the first fails.

    Each threshold comes with its count of failures, and its null hypothesis is that their rate
    exceeds ``rate``.
    """
    most, certified = critical_value(rows, rate, confidence), None
    for threshold, count in counts:
        if count > most:
            break
        certified = threshold
    return certified


@cache
def critical_value(rows: int, rate: float, confidence: float) -> int:
    """Returns the largest k with P(Binomial(rows, rate) ≤ k) ≤ 1 − confidence, or -1 if none."""
    return int(np.sum(binom.cdf(np.arange(rows + 1), rows, rate) <= 1 - confidence)) - 1


@lru_cache(8)
def credits(rows: int, rate: float, confidence: float) -> Array:
    r"""Returns how many spoiled answers are forgiven, for each number of corrected ones from 0.

    This is an exact unconditional test of non-inferiority for paired binary data. With :math:`b`
    answers spoiled and :math:`c` corrected, it rejects :math:`p_b - p_c > \alpha` if :math:`b` is
    at most the binomial critical value, or

    .. math:: b \le \max_{c' \le c} \; n\alpha + c' - z \sqrt{n\alpha + 2c'}.

    :math:`z` is the least value at which the trinomial probability of rejection is within the
    level, whatever the nuisance parameter :math:`p_c`. Rejection grows rarer as :math:`p_b` grows,
    so only :math:`p_b = p_c + \alpha` is searched.
    """
    most, corrected = critical_value(rows, rate, confidence), np.arange(rows + 1)
    nuisance = np.append(0, np.geomspace(0.01 / rows, (1 - rate) / 2, 150))
    likely = [np.arange(*binom.interval(1 - 1e-9, rows, p) + np.array([0, 1])) for p in nuisance]
    case = np.repeat(np.arange(len(nuisance)), [len(values) for values in likely])
    c, p = np.concatenate(likely).astype(int), nuisance[case]
    weights, spoil_rate = binom.pmf(c, rows, p), np.minimum((p + rate) / (1 - p), 1)

    # A hundredth of the level is held back for the peaks between the points of the grid.
    level = max(0.99 * (1 - confidence), binom.cdf(most, rows, rate) + 1e-12)
    low, high, allowed = 0.0, 8.0, np.full(rows + 1, most)
    for _ in range(11):
        z = (low + high) / 2
        bound = np.floor(rows * rate + corrected - z * np.sqrt(rows * rate + 2 * corrected))
        trial = np.maximum.accumulate(bound.clip(most)).astype(int)
        if np.bincount(case, weights * binom.cdf(trial[c], rows - c, spoil_rate)).max() <= level:
            high, allowed = z, trial
        else:
            low = z
    return allowed - most
