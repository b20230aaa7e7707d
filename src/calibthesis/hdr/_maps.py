"""Piecewise-linear, invertible approximations of an empirical distribution function."""

from dataclasses import dataclass

import numpy as np

from calibthesis._checks import Array


def knots(values: Array) -> tuple[Array, Array]:
    """Returns some order statistics of unit-free values, and their plotting positions k / (n + 1).

    They have Chebyshev spacing, dense in both tails, so that an outlier moves only the outermost.
    They are few enough for the slopes between them to estimate a density. Ties become a very steep
    step.
    """
    n, ordered = len(values), np.sort(values.round(8))
    shares = (1 - np.cos(np.linspace(0, np.pi, round(2 * n ** (1 / 3)) + 2))) / 2
    outer = np.minimum([1, 3, 7], n - 1)
    chosen = np.unique(ordered[np.r_[np.round(shares * (n - 1)).astype(int), outer, n - 1 - outer]])
    first, last = np.searchsorted(ordered, chosen) + 1, np.searchsorted(ordered, chosen, "right")
    ranks, place = np.unique(np.r_[first, last], return_index=True)
    step = 1e-9 * (last > first)
    return np.r_[chosen - step, chosen + step][place], ranks / (n + 1)


@dataclass(frozen=True)
class MonotoneMap:
    """Linear between knots, and continuing beyond them with the slope ``outer``."""

    inputs: Array
    outputs: Array
    outer: float = 1.0

    def __call__(self, x: Array) -> Array:
        beyond = x - x.clip(self.inputs[0], self.inputs[-1])
        return np.interp(x, self.inputs, self.outputs) + self.outer * beyond

    def inverse(self) -> "MonotoneMap":
        return MonotoneMap(self.outputs, self.inputs, 1 / self.outer)

    def log_slope(self, x: Array) -> Array:
        slopes = np.r_[self.outer, np.diff(self.outputs) / np.diff(self.inputs), self.outer]
        with np.errstate(divide="ignore"):
            return np.log(slopes)[np.searchsorted(self.inputs, x)]
