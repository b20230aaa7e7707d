"""Calibration tests of binary events: each must occur with its stated probability.

An event may be "at or below the median", "inside the 90% interval" or "the top label is right". An
observation that equals a quantile may be counted on either side of it, so each outcome has a lower
and an upper bound, and the tests take the bias nearest to zero that the bounds allow.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import rel_entr, stdtr

from calibthesis._checks import Array
from calibthesis.metrics._dependence import Dependence, DesignEffect

LOCATION, DISPERSION = 0, 1  # the kinds of event


@dataclass(frozen=True)
class BinaryEvents:
    """E binary events on each of n rows. Every array but ``kinds`` has shape (n, E)."""

    stated: Array
    lower_outcomes: Array
    upper_outcomes: Array
    outcomes: Array  # fractional where tied; used only to estimate the design effect
    kinds: Array
    dependence: Dependence

    def __getitem__(self, rows: Any) -> Self:
        names = ("stated", "lower_outcomes", "upper_outcomes", "outcomes", "dependence")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def design_effect(self, trends: int = 0) -> DesignEffect:
        if not self.dependence:  # only the shape is used, so skip the subtraction
            return self.dependence.design_effect(self.stated)
        return self.dependence.design_effect(self.outcomes - self.stated, self.kinds, trends)

    def bias_bounds(self) -> Array:
        """Returns bounds on each event's frequency minus its probability, shape (2, E)."""
        frequencies = np.stack([self.lower_outcomes.mean(0), self.upper_outcomes.mean(0)])
        return frequencies - self.stated.mean(0)

    def bias(self) -> Array:
        """Returns each event's bias: the value within its bounds that is nearest to zero."""
        return np.clip(0, *self.bias_bounds())

    def z_scores(self, design_effect: DesignEffect, n_calibration: int | None = None) -> Array:
        """Returns each event's :func:`count_z_scores`, allowing for the design effect."""
        rows, variances = len(self.stated), self.stated * (1 - self.stated)
        moments = variances.sum(axis=0), np.einsum("ne,ne->e", variances, self.stated)
        effect = design_effect.effect * calibration_effect(rows, n_calibration)
        return count_z_scores(rows * self.bias(), *moments) / np.sqrt(effect)

    def p_value(self, n_calibration: int | None = None) -> float:
        design_effect = self.design_effect()
        return combined_p_value(self.z_scores(design_effect, n_calibration), design_effect)

    def contrast(self, inside: Array, design_effect: DesignEffect) -> tuple[Array, Array]:
        """Returns the difference in each event's bias between ``inside`` and the other rows.

        It comes as a between-group standard deviation, which is comparable with a bias, and as a
        two-sample z statistic.
        """
        (low, high), (other_low, other_high) = (self[s].bias_bounds() for s in (inside, ~inside))
        difference = np.clip(0, low - other_high, high - other_low)
        variance = sum(
            ((self.stated[side] * (1 - self.stated[side])).sum(axis=0) + 0.5) / side.sum() ** 2
            for side in (inside, ~inside)
        )
        return difference * inside.std(), difference / np.sqrt(variance * design_effect.effect)


def count_z_scores(excess: Array, variance: Array, moment: Array) -> Array:
    """Returns the signed root likelihood ratio of counts, which is standard normal under the null.

        z = sign(q − p) √(2 N KL(q ‖ p))

    A count is Poisson binomial, with ``variance`` Σ p_i (1 − p_i) and ``moment`` Σ p_i² (1 − p_i).
    It is approximated by the Binomial(N, p) of the same variance and skewness, and q is the share
    that its ``excess`` over the mean gives there. Unlike Wald's, it is accurate for rare events.
    """
    excess = excess - excess.clip(-0.5, 0.5)  # continuity correction
    variance = variance.clip(1e-12)
    p = (moment / variance).clip(1e-12, 1 - 1e-12)
    q = (p + excess * p * (1 - p) / variance).clip(0, 1)
    divergence = rel_entr(q, p) + rel_entr(1 - q, 1 - p)
    divergence_per_share = divergence.clip(0) / np.abs(q - p).clip(1e-300)
    return np.sign(excess) * np.sqrt(2 * np.abs(excess) * divergence_per_share)


def weighted_z_score(weights: Array, stated: Array, happened: Array) -> float:
    """Returns the z-score of Σ w_i (y_i − p_i), corrected for skewness.

    It is the signed root likelihood ratio of the scaled Poisson count with the same three moments.
    """
    terms = weights**2 * stated * (1 - stated)
    excess, variance = weights @ (happened - stated), max(terms.sum(), 1e-12)
    g = max(excess * (terms @ (weights * (1 - 2 * stated))) / variance**2, -1)
    correction = 2 * (rel_entr(1 + g, 1) - g) / g**2 if abs(g) > 1e-4 else 1
    return float(excess * np.sqrt(correction / variance))


def calibration_effect(rows: int, n_calibration: int | None) -> float:
    """Returns the factor by which the noise of a recalibration raises the variance of a bias.

    It multiplies the design effect, since the calibration rows are as dependent as those tested.
    """
    return 1 + rows / n_calibration if n_calibration else 1


def combined_p_value(z_scores: Array, design_effect: DesignEffect, weights: Any = None) -> float:
    """Returns Simes's p-value over two-sided t tests, or NaN if the design effect is unknown."""
    if not design_effect.known:
        return np.nan
    return simes(two_sided(z_scores, design_effect.dof).ravel(), weights)


def two_sided(z_scores: Array, dof: float) -> Array:
    return 2 * stdtr(min(dof, 1e6), -np.abs(z_scores))


def simes(p_values: Any, weights: Any = None) -> float:
    """Returns Simes's p-value of the global null, min_k m p_(k) / k; NaN if any p-value is.

    With ``weights``, k / m is the share of the weight that the k least p-values hold.
    """
    order = np.argsort(p_values)
    held = np.cumsum(np.ones(len(order)) if weights is None else np.asarray(weights)[order])
    return float(np.min(np.asarray(p_values)[order] * held[-1] / held))
