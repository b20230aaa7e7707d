"""Calibration as a statement about counts, and how those counts vary by chance.

K levels cut (0, 1) into K + 1 cells. A calibrated forecast drops each observation in a cell with
probability equal to its width, so the counts are multinomial, whatever the data. Simulating them
costs the same for ten rows as for a million. Ties can only lessen the error, so with them the
simulated error is an upper bound.
"""

from dataclasses import dataclass

import numpy as np

from calibthesis._checks import Array
from calibthesis._random import Seed, generator

SIMULATIONS = 1999


@dataclass(frozen=True)
class CalibrationTest:
    """The result of :func:`calibration_test`.

    Attributes:
        error: The calibration error found.
        expected: The mean error of a calibrated forecast on as many rows.
        p_value: The chance that a calibrated forecast errs at least as much. Like ``expected``,
            it is NaN if there are too few clusters or stretches of time.
    """

    error: float
    expected: float
    p_value: float


def cell_widths(levels: Array) -> Array:
    return np.diff(levels, prepend=0, append=1)


def count_cells(cells: Array, levels: Array) -> Array:
    return np.bincount(cells, minlength=len(levels) + 1)


def observed_shares(counts: Array) -> Array:
    """The share of observations at or below each level, from counts of shape (*, K + 1)."""
    running = counts.cumsum(axis=-1)
    return running[..., :-1] / running[..., -1:]


def nearest_shares(counts: Array, levels: Array) -> Array:
    """The share nearest the level, from P(y < q) to P(y ≤ q). Counts have shape (*, 2, K + 1)."""
    at, below = np.moveaxis(observed_shares(counts), -2, 0)
    return np.clip(levels, below, at)


def error_of(counts: Array, levels: Array) -> Array:
    return np.abs(observed_shares(counts) - levels).mean(axis=-1)


def simulate_counts(
    rows: float,
    levels: Array,
    random_state: Seed,
    n_calibration: int | None = None,
    freedom: float | None = None,
) -> Array:
    """Draws the counts of calibrated forecasts, shape (SIMULATIONS, K + 1).

    After recalibration on finitely many rows the cells' true probabilities are spacings of uniform
    order statistics, which are Dirichlet. If ``rows`` is an effective number, estimated with some
    degrees of ``freedom``, each forecast gets a number of its own, as in Student's distribution.
    """
    rng = generator(random_state, "chance")
    widths = cell_widths(levels)
    if n_calibration is not None:
        widths = rng.dirichlet((n_calibration + 1) * widths, SIMULATIONS)
    sizes = rows * rng.chisquare(freedom, SIMULATIONS) / freedom if freedom else rows
    return rng.multinomial(np.maximum(sizes, 1).astype(int), widths, SIMULATIONS)


def p_value(statistic: Array | float, simulated: Array) -> float:
    at_least = simulated >= statistic * (1 - 1e-12)  # equal counts must tie despite rounding
    return float((1 + at_least.sum()) / (1 + len(simulated)))


def simultaneous_band(simulated: Array, levels: Array, confidence: float) -> tuple[Array, Array]:
    """The band, shaped like the binomial deviation, that holds whole simulated curves."""
    deviation = np.sqrt(levels * (1 - levels))
    worst = (np.abs(observed_shares(simulated) - levels) / deviation).max(axis=1)
    reach = deviation * np.quantile(worst, confidence, method="higher") * (1 + 1e-12)
    return (levels - reach).clip(0, 1), (levels + reach).clip(0, 1)
