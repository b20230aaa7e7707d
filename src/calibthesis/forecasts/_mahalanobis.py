"""Mahalanobis distances under the mean and covariance of each row's own draws."""

import numpy as np

from calibthesis._checks import Array
from calibthesis.forecasts._rows import chunks


def draw_mean(draws: Array) -> Array:
    """Returns the mean, shape (n, 1, D). It is exact for equal draws, so their variance is 0."""
    return draws[:, :1] + (draws - draws[:, :1]).mean(axis=1, keepdims=True)


def draw_std(draws: Array) -> Array:
    """Returns the standard deviations, shape (n, D)."""
    return np.sqrt(((draws - draw_mean(draws)) ** 2).mean(axis=1))


def shrinkage(count: int, dim: int) -> float:
    """Returns the weight that shrinks correlations towards the identity.

    Without shrinkage, D + 1 points would all be equally far from their mean.
    """
    return max(dim**2 / (dim**2 + count**2), 1e-6)


def squared_distances(points: Array, n_fit: int, scales: Array) -> tuple[Array, Array]:
    """Returns squared Mahalanobis distances, shape (n, m), and half the log determinants.

    ``points`` has shape (n, m, D), and the first ``n_fit`` of each row give its mean and
    covariance. ``scales``, shape (n, D), are the targets' standard deviations.
    """
    rows, count, dim = points.shape
    weight, scales = shrinkage(n_fit, dim), np.where(scales > 0, scales, 1)
    squares, half_log_dets = np.empty((rows, count)), np.log(scales).sum(axis=1)
    for piece in chunks(rows, count * dim):
        z = (points[piece] - draw_mean(points[piece, :n_fit])) / scales[piece, None]
        if dim > count:  # rotate the points into the subspace that they span
            z = np.asarray(np.linalg.qr(z.mT, mode="r")).mT
        sample, kept = z[:, :n_fit], z.shape[2]
        correlation = (1 - weight) / n_fit * (sample.mT @ sample) + weight * np.eye(kept)
        squares[piece] = np.einsum("nmd,nmd->nm", z @ np.linalg.inv(correlation), z)
        half_log_dets[piece] += (
            np.linalg.slogdet(correlation).logabsdet + (dim - kept) * np.log(weight)
        ) / 2
    return squares.clip(0), half_log_dets
