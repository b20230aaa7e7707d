"""HDR recalibration of draws, with their ellipsoids in place of a density's level sets."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from calibthesis._checks import Array
from calibthesis.forecasts import JointGaussianForecast, JointSampleForecast
from calibthesis.forecasts._mahalanobis import draw_mean, draw_std, shrinkage, squared_distances
from calibthesis.hdr._corrections import shrunk
from calibthesis.hdr._maps import knots

_NEGLIGIBLE = 0.01
_MIN_DRAWS, _MIN_ROWS = 3, 5
_MIN_RADIUS = 0.05  # draws of counts may lie on the mean itself
_REPEATS = 4
_TINY = 1e-100


def mean_absolute_errors(y: Array, centres: Array) -> Array:
    """Returns each target's mean absolute error, shape (D,), or a tiny value in place of 0."""
    errors = np.abs(y - centres).mean(axis=0)
    return np.where(errors > 0, errors, 1e-12 * np.abs(y).mean(axis=0) + _TINY)


def leave_one_out_errors(y: Array, centres: Array) -> tuple[Array, Array]:
    """Returns mean absolute errors for scoring each of these rows, (n, D), and a new row, (D,).

    Each is a sum over the other rows, divided by n. Were the new row's error added to the sums of
    these rows, all n + 1 would be treated alike, and conformal coverage would be exact. Leaving it
    out can only lower their scales and raise their scores, so coverage is at least that.
    """
    errors = np.abs(y - centres) / len(y)
    total = errors.sum(axis=0)
    return total - errors + _TINY, total + _TINY


def replace_negligible(stds: Array, errors: Array) -> Array:
    """Returns standard deviations with negligible ones replaced by the mean absolute errors.

    Dividing by a negligible one would let a few rows widen all the others.
    """
    return np.where(stds > _NEGLIGIBLE * errors, stds, errors)


def radii(y: Array, draws: Array, errors: Array) -> tuple[Array, Array]:
    """Returns each observation's Mahalanobis distance, and half the log determinant."""
    points = np.concatenate([draws, y[:, None]], axis=1)
    squares, logs = _regularised_distances(points, draws.shape[1], errors)
    return np.sqrt(squares[:, -1]), logs


@dataclass(frozen=True)
class DrawCorrection:
    """Shifts and scales each target, and then moves each draw along its ray from the mean."""

    shift: Array
    scale: Array
    errors: Array
    log_radii: Array  # some quantiles of the draws' distances from their own ellipsoids
    log_factors: Array  # how much further than a draw an observation was, at the same levels

    @classmethod
    def fit(cls, y: Array, draws: Array, adjust: bool, rng: np.random.Generator) -> Self:
        errors = mean_absolute_errors(y, draw_mean(draws)[:, 0])
        varied = (draw_std(draws) > _NEGLIGIBLE * errors).any(axis=1)  # a point cannot be stretched
        if varied.sum() < _MIN_ROWS or draws.shape[1] < _MIN_DRAWS:
            raise ValueError(
                f"forecast needs {_MIN_ROWS} rows of {_MIN_DRAWS} draws or more that differ, "
                f"but has {varied.sum()} rows of {draws.shape[1]}"
            )
        y, draws = y[varied], draws[varied]
        marginals = JointGaussianForecast(
            draw_mean(draws)[:, 0], replace_negligible(draw_std(draws), errors)
        )
        shift, mixing = shrunk(y, marginals, ("mean", "scale") if adjust else ())
        moved = _adjusted(draws, shift, scale := np.diag(mixing))
        # A draw is nearer to an ellipsoid that it helped to shape. So each observation is compared
        # with a draw that, like it, was left out; under a true forecast the two are exchangeable.
        pairs, count = [], moved.shape[1] - 1
        for _ in range(_REPEATS):
            order = rng.random(moved.shape[:2]).argsort(axis=1)[..., None]
            points = np.concatenate([np.take_along_axis(moved, order, 1), y[:, None]], axis=1)
            pairs.append(_log_radii(points, count, errors)[:, count:])
        levels = knots(pairs[0][:, 1])[1]
        left_out, observed = np.quantile(np.vstack(pairs), levels, axis=0).T
        in_sample = np.quantile(_log_radii(moved, count + 1, errors), levels)
        return cls(shift, scale, errors, in_sample, observed - left_out)

    def __call__(self, draws: Array) -> JointSampleForecast:
        moved = _adjusted(draws, self.shift, self.scale)
        in_sample, mean = _log_radii(moved, moved.shape[1], self.errors), draw_mean(moved)
        factors = np.exp(np.interp(in_sample, self.log_radii, self.log_factors))
        return JointSampleForecast(mean + (moved - mean) * factors[..., None])


def _adjusted(draws: Array, shift: Array, scale: Array) -> Array:
    """Returns shifted and scaled draws.

    Where all draws agree, as on a count of zero, they stay: a shift would make that value
    impossible.
    """
    mean = draw_mean(draws)
    return mean + shift * (draw_std(draws) > 0)[:, None] + scale * (draws - mean)


def _log_radii(points: Array, n_fit: int, errors: Array) -> Array:
    return np.log(np.maximum(_regularised_distances(points, n_fit, errors)[0], _MIN_RADIUS**2)) / 2


def _regularised_distances(points: Array, n_fit: int, errors: Array) -> tuple[Array, Array]:
    """Returns ``squared_distances``, with the mean absolute error as a constant target's scale.

    Such a target has only the variance that shrinkage adds, so its scale is divided by that
    weight's root.
    """
    stds = draw_std(points[:, :n_fit])
    substitute = errors / shrinkage(n_fit, points.shape[2]) ** 0.5
    scales = np.where(stds > _NEGLIGIBLE * errors, stds, substitute)
    return squared_distances(points, n_fit, scales)
