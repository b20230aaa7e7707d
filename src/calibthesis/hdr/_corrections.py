"""Estimates of a Gaussian forecast's bias, scale and correlation, from held-out rows."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import ndtri
from sklearn.covariance import ledoit_wolf_shrinkage

from calibthesis._checks import Array
from calibthesis.forecasts import JointGaussianForecast
from calibthesis.forecasts._joint_gaussian import symmetric_root

# From observations, their forecast and the steps: a shift of the mean, and a mixing matrix.
Recipe: TypeAlias = Callable[[Array, JointGaussianForecast, Sequence[str]], tuple[Array, Array]]

_MIN_SCALE = 1e-8


def shrunk(y: Array, forecast: JointGaussianForecast, steps: Sequence[str]) -> tuple[Array, Array]:
    """Returns the shift and mixing matrix, from shrinkage estimates of the residuals' moments.

    The bias has the positive-part James–Stein estimate, the correlation Ledoit and Wolf's, and the
    log scales are shrunk towards their mean by empirical Bayes.
    """
    n, dim = y.shape
    shift, mixing = np.zeros(dim), np.eye(dim)
    if "mean" in steps:
        residuals = y - forecast.mean
        shift = james_stein(residuals.mean(axis=0), residuals.var(axis=0, ddof=1) / n)
    z = forecast._whiten((y - shift)[:, None])[:, 0]
    scale = np.maximum(np.sqrt((z**2).mean(axis=0)), _MIN_SCALE)
    z = z / scale
    if "correlation" in steps and dim > 1:
        weight = np.clip(ledoit_wolf_shrinkage(z, assume_centered=True), n**-2.0, 1)
        mixing = _root((1 - weight) * z.T @ z / n + weight * np.eye(dim))
    if "scale" in steps:
        logs, sampling_variance = np.log(scale), (z**2).var(axis=0) / (4 * n) + 1e-12
        prior_variance = max(
            logs.var() - sampling_variance.mean(), 0
        )  # the variance of the true log scales
        mixing = (
            np.exp(
                logs.mean()
                + prior_variance / (prior_variance + sampling_variance) * (logs - logs.mean())
            )[:, None]
            * mixing
        )
    return shift, mixing


def james_stein(estimate: Array, variance: Array) -> Array:
    """Returns the positive-part James–Stein shrinkage of an estimate of this variance."""
    chi_square = np.sum(estimate**2 / np.maximum(variance, (1e-12 * estimate) ** 2 + 1e-300))
    return estimate * (1 - len(estimate) / max(chi_square, len(estimate)))


def published(
    y: Array, forecast: JointGaussianForecast, steps: Sequence[str]
) -> tuple[Array, Array]:
    """Returns the authors' estimates: mean error, best-calibrated scales, and raw correlations."""
    residuals, dim = y - forecast.mean, forecast.dim
    shift = residuals.mean(axis=0) if "mean" in steps else np.zeros(dim)
    mixing = np.eye(dim)
    if "correlation" in steps and dim > 1:
        with np.errstate(invalid="ignore", divide="ignore"):
            # For a diagonal forecast these are the raw residuals.
            correlation = np.corrcoef((forecast._whiten(y[:, None])[:, 0] * forecast._scale).T)
        if not np.isfinite(correlation).all() or np.linalg.eigvalsh(correlation)[0] < 1e-10:
            raise ValueError(
                f"the correlation of {len(y)} residuals in {dim} targets is singular; "
                "use recipe='shrunk'"
            )
        mixing = _root(correlation)
    if "scale" in steps:
        sizes = np.sort(np.abs(forecast._whiten((y - shift)[:, None])[:, 0]), axis=0)
        mixing = np.array([_calibrated_scale(column) for column in sizes.T])[:, None] * mixing
    return shift, mixing


RECIPES: dict[str, Recipe] = {"shrunk": shrunk, "published": published}


def _calibrated_scale(sorted_sizes: Array) -> float:
    coverages = np.linspace(0, 1, 100)

    def error(scale: float) -> float:
        inside = np.searchsorted(sorted_sizes, scale * ndtri((1 + coverages) / 2), side="right")
        return np.abs(inside / len(sorted_sizes) - coverages).mean()

    return minimize_scalar(error, bounds=(_MIN_SCALE, 3)).x


def _root(matrix: Array) -> Array:
    return symmetric_root(*np.linalg.eigh(matrix))
