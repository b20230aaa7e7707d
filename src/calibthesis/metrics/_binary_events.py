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
        """Returns each event's signed root likelihood ratio, standard normal under the null.

            z = sign(q − p) √(2 N KL(q ‖ p) / design effect)

        An event's count is Poisson binomial. It is approximated by the Binomial(N, p) of the same
        variance and skewness, and q is the observed share on that scale. Unlike the Wald statistic,
        z is accurate for rare events.
        """
        rows, variances = len(self.stated), self.stated * (1 - self.stated)
        bias = self.bias()
        bias = bias - bias.clip(-0.5 / rows, 0.5 / rows)  # continuity correction
        variance = variances.sum(axis=0).clip(1e-12)
        p = (np.einsum("ne,ne->e", variances, self.stated) / variance).clip(1e-12, 1 - 1e-12)
        trials = variance / (p * (1 - p))
        q = (p + rows * bias / trials).clip(0, 1)
        divergence = rel_entr(q, p) + rel_entr(1 - q, 1 - p)
        divergence_per_bias = divergence.clip(0) / np.abs(q - p).clip(1e-300)
        effect = design_effect.effect + (rows / n_calibration if n_calibration else 0)
        return np.sign(bias) * np.sqrt(2 * rows * np.abs(bias) * divergence_per_bias / effect)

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


def combined_p_value(z_scores: Array, design_effect: DesignEffect) -> float:
    """Returns Simes's p-value over two-sided t tests, or NaN if the design effect is unknown."""
    if not design_effect.known:
        return np.nan
    return simes(2 * stdtr(min(design_effect.dof, 1e6), -np.abs(z_scores).ravel()))


def simes(p_values: Any) -> float:
    """Returns Simes's p-value of the global null, min_k m p_(k) / k; NaN if any p-value is."""
    ordered = np.sort(p_values)
    return float(np.min(ordered * len(ordered) / np.arange(1, len(ordered) + 1)))
