"""ADJUST: correcting a Gaussian forecast's mean, scale and correlation."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from calibthesis._checks import Array, check_choice
from calibthesis._random import Seed, generator
from calibthesis.forecasts import JointGaussianForecast
from calibthesis.forecasts._joint import check_joint, joint_observations
from calibthesis.hdr._corrections import RECIPES
from calibthesis.hdr._radial import fit_radii, warp_radii
from calibthesis.metrics._joint_scores import energy_of_draws

STEPS = ("mean", "scale", "correlation")
_MIN_ROWS = 5
_GATE_DRAWS = 40_000  # over all rows


class GaussianAdjuster(BaseEstimator):
    r"""Corrects the mean, the scale and the correlation of a joint Gaussian forecast.

    .. math::
        \mu' = \mu + b, \qquad
        \Sigma' = \operatorname{diag}(s \sigma) \, P \, \operatorname{diag}(s \sigma)

    A forecast that has its own correlations keeps them: :math:`s` and :math:`P` then describe its
    whitened residuals.

    Arguments:
        steps: Which of ``"mean"``, ``"scale"`` and ``"correlation"`` to consider.
        recipe: ``"shrunk"`` takes :math:`s` as a root mean square and :math:`P` from standardised
            residuals, and shrinks all three estimates, so it works with fewer rows than targets.
            ``"published"`` follows the authors' code: :math:`s \le 3` best calibrates each target's
            intervals, and :math:`P` is the correlation of raw residuals.
        gate: Keeps a step only if it lowers the calibration rows' cross-validated energy score,
            with each target in units of its mean predicted standard deviation.
        random_state: Seeds the folds and the gate's draws.

    Attributes:
        steps_: The steps that were kept.

    Example:
        >>> y = np.random.default_rng(0).normal(5, 1, size=(500, 2))
        >>> f = JointGaussianForecast(np.zeros((500, 2)), np.ones((500, 2)))
        >>> GaussianAdjuster().fit(y, f).transform(f[0]).mean.round()
        array([[5., 5.]])
    """

    def __init__(
        self,
        steps: Sequence[str] = STEPS,
        *,
        recipe: str = "shrunk",
        gate: bool = True,
        random_state: Seed = 0,
    ) -> None:
        self.steps = steps
        self.recipe = recipe
        self.gate = gate
        self.random_state = random_state

    def fit(self, y: ArrayLike, forecast: JointGaussianForecast) -> Self:
        """Learns from held-out observations, shape :math:`(n, D)`."""
        return self._fit(joint_observations(y, _gaussian(forecast)), forecast, radial=False)

    def transform(self, forecast: JointGaussianForecast) -> JointGaussianForecast:
        """Returns the corrected Gaussian forecast."""
        check_is_fitted(self)
        return _gaussian(forecast, len(self._correction[0]))._affine(*self._correction)

    def _fit(self, y: Array, forecast: JointGaussianForecast, radial: bool) -> Self:
        """Fits; with ``radial``, steps are scored after the recalibration to follow."""
        check_choice(self.recipe, "recipe", RECIPES)
        asked = [self.steps] if isinstance(self.steps, str) else list(self.steps)
        for step in asked:
            check_choice(step, "each of steps", STEPS)
        if len(y) < _MIN_ROWS:
            raise ValueError(f"adjusting needs at least {_MIN_ROWS} rows, but y has {len(y)}")
        steps = [step for step in STEPS if step in asked]
        kept = self._select_steps(y, forecast, steps, radial) if self.gate else steps
        self._correction = RECIPES[self.recipe](y, forecast, kept)
        self.steps_ = tuple(kept)
        return self

    def _held_out(
        self, y: Array, forecast: JointGaussianForecast, steps: Sequence[str], count: int
    ) -> Iterator[tuple[Array, JointGaussianForecast]]:
        """Yields each fold's rows, and their forecast as corrected by the other folds."""
        fold_of = generator(self.random_state, "adjust").permutation(len(y)) % count
        for fold in range(min(count, len(y))):
            rows = fold_of == fold
            yield (
                rows,
                forecast[rows]._affine(*RECIPES[self.recipe](y[~rows], forecast[~rows], steps)),
            )

    def _select_steps(
        self, y: Array, forecast: JointGaussianForecast, steps: list[str], radial: bool
    ) -> list[str]:
        """Returns the steps kept by forward selection on the held-out energy score."""
        # Common random numbers: the draws' noise cancels in the comparison of candidates.
        size = (len(y), int(np.clip(_GATE_DRAWS // len(y), 8, 200)), forecast.dim)
        z = generator(self.random_state, "gate").standard_normal(size)
        unit = forecast.std.mean(axis=0)

        def energy(candidate: list[str]) -> float:
            folds, draws = list(self._held_out(y, forecast, candidate, 5)), z
            if radial:
                radii = np.concatenate([f._radius(y[rows, None])[:, 0] for rows, f in folds])
                draws = warp_radii(fit_radii(radii, forecast.dim), z)
            return sum(
                energy_of_draws(y[rows] / unit, f._unwhiten(draws[rows]) / unit).sum()
                for rows, f in folds
            )

        kept: list[str] = []
        best = energy(kept)
        for step in steps:
            if (score := energy([*kept, step])) < best * (1 - 1e-9):
                kept, best = [*kept, step], score
        return kept


def _gaussian(forecast: Any, dim: int | None = None) -> JointGaussianForecast:
    if not isinstance(check_joint(forecast, dim), JointGaussianForecast):
        raise ValueError(f"forecast must be a JointGaussianForecast, not {type(forecast).__name__}")
    return forecast
