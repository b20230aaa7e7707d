"""Joint forecasts given by a torch distribution. Torch is imported only when one is made."""

from typing import Any

import numpy as np
import pandas as pd

from calibthesis._checks import Array, from_tensor
from calibthesis._random import generator
from calibthesis.forecasts._joint import JointForecast


class JointDensityForecast(JointForecast):
    """Predicts any torch distribution that has ``sample`` and ``log_prob``, on any device.

    A torch distribution cannot be sliced, so ``f[rows]`` costs as much to evaluate as ``f``.

    Arguments:
        distribution: Batch shape :math:`(n,)` and event shape :math:`(D,)`.

    Example:
        >>> import torch
        >>> from torch.distributions import Independent, Laplace
        >>> f = JointDensityForecast(Independent(Laplace(torch.zeros(1, 2), 0.5), 1))
        >>> f.log_density([[1, -1]])
        array([-4.])
    """

    _per_row = ("_rows",)

    def __init__(self, distribution: Any) -> None:
        shapes = [getattr(distribution, f"{part}_shape", None) for part in ("batch", "event")]
        if any(shape is None or len(shape) != 1 or not shape[0] for shape in shapes):
            raise ValueError(
                "distribution must be a torch distribution of batch shape (n,) and event shape "
                f"(D,), but has {shapes[0]} and {shapes[1]}; Independent(d, 1) joins D scalars"
            )
        self.distribution = distribution
        self.dim = distribution.event_shape[0]
        self._rows = np.arange(distribution.batch_shape[0])
        self._typical = self._draw(1, generator(0, "typical"))  # a point inside each support
        if not self._typical.isfinite().all():
            raise ValueError("distribution must be finite, but its draws are not")

    @property
    def _is_discrete(self) -> bool:
        try:
            return bool(self.distribution.support.is_discrete)
        except (NotImplementedError, AttributeError):
            return False

    def _sample(self, m: int, rng: np.random.Generator) -> Array:
        draws = np.empty((len(self), m, self.dim))
        for positions in self._batches():
            draws[positions] = from_tensor(self._draw(m, rng)).swapaxes(0, 1)[self._rows[positions]]
        return draws

    def _log_density(self, y: Array) -> Array:
        import torch

        densities = np.empty(y.shape[:2])
        for positions in self._batches():
            rows = self._rows[positions]
            values = self._typical.expand(y.shape[1], -1, -1).clone()
            values[:, rows] = values.new_tensor(y[positions].swapaxes(0, 1))
            with torch.no_grad():
                inside = self._in_support(values)
                log_prob = self.distribution.log_prob(
                    values.where(inside[..., None], self._typical)
                )
            densities[positions] = from_tensor(log_prob.where(inside, -torch.inf)).T[rows]
        if np.isnan(densities).any():
            raise ValueError("distribution's log_prob returned NaN")
        return densities

    def _in_support(self, values: Any) -> Any:
        try:
            inside = self.distribution.support.check(values)
        except (NotImplementedError, AttributeError):
            inside = values.isfinite()
        return inside.reshape(*values.shape[:2], -1).all(-1)

    def _draw(self, m: int, rng: np.random.Generator) -> Any:
        import torch

        from calibthesis._training.seeding import torch_seed

        with torch_seed(int(rng.integers(2**62))), torch.no_grad():
            return self.distribution.sample((m,))

    def _batches(self) -> list[Array]:
        """Returns the selected rows in batches, none of which repeats a row."""
        repeat = pd.Series(self._rows).groupby(self._rows).cumcount().to_numpy()
        return [np.flatnonzero(repeat == k) for k in range(repeat.max() + 1)]
