"""The order statistics that give split conformal prediction its finite-sample guarantee."""

import math
from fractions import Fraction


def _exact(level: float) -> Fraction:
    """Returns the fraction that a level stands for, so that 100 × 0.07 is exactly 7."""
    return Fraction(level).limit_denominator(10**9) or Fraction(level)


def conformal_rank(level: float, rows: int) -> int:
    """Returns (n + 1) p rounded away from the median: a rank counted from 1."""
    p = _exact(level)
    return math.floor((rows + 1) * p) if p < 0.5 else covering_rank(level, rows)


def covering_rank(coverage: float, rows: int) -> int:
    """Returns ⌈(n + 1) p⌉, the least rank that a new score stays within with probability p."""
    return math.ceil((rows + 1) * _exact(coverage))


def rows_needed(level: float) -> int:
    """Returns the least n for which ``conformal_rank`` lies between 1 and n."""
    p = _exact(level)
    return math.ceil(1 / min(p, 1 - p)) - 1
