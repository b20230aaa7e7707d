"""The null distribution of a rank histogram, for Monte Carlo tests and bands.

K levels cut (0, 1) into K + 1 bins. Under calibration an observation falls in each with probability
equal to its width, so the counts are multinomial, whatever the data. Simulating them costs the same
for ten rows as for a million. Ties can only lower the error, so with ties the tests are
conservative.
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
        p_value: The probability that a calibrated forecast errs at least as much. Like
            ``expected``, it is NaN if there are too few clusters or periods of time.
    """

    error: float
    expected: float
    p_value: float


def bin_probabilities(levels: Array) -> Array:
    return np.diff(levels, prepend=0, append=1)


def bin_counts(ranks: Array, levels: Array) -> Array:
    return np.bincount(ranks, minlength=len(levels) + 1)


def observed_shares(counts: Array) -> Array:
    """Returns the share of observations at or below each level, from counts (*, K + 1)."""
    cumulative = counts.cumsum(axis=-1)
    return cumulative[..., :-1] / cumulative[..., -1:]


def nearest_shares(counts: Array, levels: Array) -> Array:
    """Returns each level clipped to [P(y < q), P(y ≤ q)], from counts (*, 2, K + 1)."""
    at, below = np.moveaxis(observed_shares(counts), -2, 0)
    return np.clip(levels, below, at)


def mean_absolute_gap(counts: Array, levels: Array) -> Array:
    return np.abs(observed_shares(counts) - levels).mean(axis=-1)


def simulate_counts(
    rows: float,
    levels: Array,
    random_state: Seed,
    n_calibration: float | None = None,
    dof: float | None = None,
) -> Array:
    """Returns rank histograms of calibrated forecasts, shape (SIMULATIONS, K + 1).

    After recalibration on finitely many rows, the bins' true probabilities are spacings of uniform
    order statistics, which are Dirichlet. If ``rows`` is an effective sample size estimated with
    ``dof`` degrees of freedom, each simulation scales it by χ² / dof, as in Student's t.
    """
    rng = generator(random_state, "chance")
    widths = bin_probabilities(levels)
    if n_calibration is not None:
        widths = rng.dirichlet((n_calibration + 1) * widths, SIMULATIONS)
    sizes = rows * rng.chisquare(dof, SIMULATIONS) / dof if dof else rows
    return rng.multinomial(np.maximum(sizes, 1).astype(int), widths, SIMULATIONS)


def p_value(statistic: Array | float, simulated: Array) -> float:
    """Returns the Monte Carlo p-value, (1 + #{simulated ≥ statistic}) / (1 + simulations)."""
    at_least = simulated >= statistic * (1 - 1e-12)  # equal counts must tie despite rounding
    return float((1 + at_least.sum()) / (1 + len(simulated)))


def simultaneous_band(simulated: Array, levels: Array, confidence: float) -> tuple[Array, Array]:
    """Returns the sup-t band p ± c √(p (1 − p)), which holds whole simulated curves."""
    std = np.sqrt(levels * (1 - levels))
    max_t = (np.abs(observed_shares(simulated) - levels) / std).max(axis=1)
    half_width = std * np.quantile(max_t, confidence, method="higher") * (1 + 1e-12)
    return (levels - half_width).clip(0, 1), (levels + half_width).clip(0, 1)
