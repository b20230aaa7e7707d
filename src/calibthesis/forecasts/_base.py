"""The interface of univariate forecasts."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from calibthesis._checks import (
    PERCENTILES,
    Array,
    as_count,
    as_floats,
    as_grid,
    as_levels,
    as_probability,
    as_vector,
)
from calibthesis._random import Seed, generator
from calibthesis.forecasts._rows import Rows, chunks


class Forecast(Rows, ABC):
    """One predictive distribution on the real line for each of :math:`n` rows.

    ``len(f)`` is :math:`n`, and ``f[rows]`` selects rows by position. This class is for
    ``isinstance`` and annotations; build one of its three kinds.

    Attributes:
        mean: The expected value of each row, shape :math:`(n,)`. For a skewed target it can be far
            from the median.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> f = GaussianForecast([0, 10, 20], [1, 1, 1])
        >>> f[1:].quantile([0.5])
        array([[10.],
               [20.]])
    """

    if TYPE_CHECKING:  # a real property would hide the array that a Gaussian stores by this name

        @property
        def mean(self) -> Array: ...

    def quantile(self, levels: ArrayLike) -> Array:
        r"""Returns :math:`Q_p = \inf\{y : F(y) \ge p\}`, shape :math:`(n, K)`, at K levels."""
        return self._quantile(as_levels(levels)[None])

    def cdf(self, y: ArrayLike) -> Array:
        r"""Returns :math:`P(Y \le y)`, shape :math:`(n,)`, at one value, or one per row."""
        return self._cdf_limits(self._per_row_values(y))[1]

    def log_density(self, y: ArrayLike) -> Array:
        r"""Returns :math:`\log f(y)`, shape :math:`(n,)`; refused if there are point masses."""
        return self._log_density(self._per_row_values(y))

    def interval(self, coverage: float = 0.9) -> tuple[Array, Array]:
        """Returns the lower and upper ends of the central interval, each of shape :math:`(n,)`."""
        tail = (1 - as_probability(coverage, "coverage")) / 2
        lower, upper = self.quantile([tail, 1 - tail]).T
        return lower, upper

    def sample(self, m: int, random_state: Seed = None) -> Array:
        """Returns ``m`` independent draws for each row, shape :math:`(n, m)`."""
        rng = generator(random_state, "sample")
        draws = np.empty((len(self), as_count(m, "m")))
        for rows in chunks(*draws.shape):
            draws[rows] = self[rows]._draw(m, rng)
        return draws

    @abstractmethod
    def _quantile(self, p: Array) -> Array:
        """Returns quantiles at levels of shape (1, K) or (n, K)."""

    @abstractmethod
    def _cdf_limits(self, y: Array) -> tuple[Array, Array]:
        """Returns P(Y < y) and P(Y ≤ y)."""

    @abstractmethod
    def _crps(self, y: Array) -> Array: ...

    @abstractmethod
    def _log_density(self, y: Array) -> Array: ...

    @property
    def _default_levels(self) -> Array:
        return PERCENTILES

    @property
    def _width(self) -> int:
        """The values stored per row, which sizes chunks."""
        return 1

    def _pit(self, y: Array, noise: Array) -> Array:
        """Returns the randomised PIT: a fraction ``noise`` of the way from F(y−) to F(y)."""
        below, at = self._cdf_limits(y)
        return below + noise * (at - below)

    def _to_normal(self, y: Array, noise: Array) -> Array:
        """Returns the normal score Φ⁻¹(PIT), in which far tails do not round to 0 or 1."""
        return ndtri(self._pit(y, noise))

    @abstractmethod
    def _from_normal(self, z: Array) -> Array:
        """Returns the inverse of ``_to_normal``, for z of shape (1, K)."""

    def _draw(self, m: int, rng: np.random.Generator) -> Array:
        return self._from_normal(rng.standard_normal((len(self), m)))

    def _per_row_values(self, y: ArrayLike) -> Array:
        values = as_floats(y, "y")
        return as_vector(values, "y", len(self)) if values.ndim else np.full(len(self), values)


def check_forecast(forecast: Any) -> Forecast:
    if not isinstance(forecast, Forecast):
        advice = "observations come first and the forecast second"
        if hasattr(forecast, "classes"):
            advice = "for classes, use metrics.evaluate, brier_score or a ClassRecalibrator"
        elif isinstance(forecast, Rows):
            advice = "marginal(d) and metrics.project make a joint forecast univariate"
        raise ValueError(
            "forecast must be a GaussianForecast, QuantileForecast or SampleForecast, not "
            f"{type(forecast).__name__}; {advice}"
        )
    return forecast


def observations(y: ArrayLike, forecast: Forecast) -> Array:
    """Returns the observations, shape (n,), after checking them against the forecast."""
    return as_vector(y, "y", len(check_forecast(forecast)))


def grid(forecast: Any, levels: ArrayLike | None) -> Array:
    """Returns the increasing levels to work on: those given, or else the forecast's own."""
    return forecast._default_levels if levels is None else as_grid(levels)


def refuse_point_masses(has_mass: Array) -> None:
    if has_mass.any():
        raise ValueError(f"forecast has no density: row {has_mass.argmax()} has a point mass")
