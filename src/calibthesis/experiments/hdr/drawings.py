"""Pictures of highest density regions, and of how they are repaired. They need no study."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy.stats import chi2

from calibthesis._checks import Array
from calibthesis.experiments.hdr.measures import RHO, gaussian
from calibthesis.pipeline.slider import Slider
from calibthesis.plots._style import BLUE, GREY, NARROW, RED


def correlations() -> Slider:
    """The 90% region of a forecast with the right marginals, as its correlation varies."""
    y, parts = gaussian(150, rho=RHO).sample(1, 0)[:, 0], []
    for rho in (-0.9, -0.8, -0.6, -0.3, 0, 0.3, 0.6, 0.8, 0.9):
        inside = gaussian(len(y), rho=rho).contains(y, 0.9)
        region = _ellipse([0, 0], [[1, rho], [rho, 1]])
        curves = {"Its 90% region": region, "Inside": y[inside], "Outside": y[~inside]}
        parts += [
            pd.DataFrame(
                {"The forecast's correlation": rho, "Curve": name, "Target 1": a, "Target 2": b}
            )
            for name, (a, b) in ((name, points.T) for name, points in curves.items())
        ]
    styles = dict(zip(curves, [(BLUE, "-"), (GREY, "o"), (RED, "o")], strict=True))
    return Slider(pd.concat(parts), -0.8, styles)


def adjust() -> Figure:
    """A forecast's 90% region after each step of ADJUST."""
    figure, grid = plt.subplots(2, 2, figsize=(NARROW, 4.8), sharex=True, sharey=True)
    y = gaussian(200, (1.5, 1), rho=RHO).sample(1, 0)[:, 0] * [1.5, 1]
    steps = {
        "The forecast": ([0, 0], 0.4 * np.eye(2)),
        "1. Shift": (y.mean(0), 0.4 * np.eye(2)),
        "2. Stretch": (y.mean(0), np.diag(y.var(0))),
        "3. Tilt": (y.mean(0), np.cov(y.T)),
    }
    for ax, (title, (mean, cov)) in zip(grid.flat, steps.items(), strict=True):
        ax.plot(*y.T, ".", color=GREY, markersize=3)
        ax.plot(*_ellipse(mean, cov).T, color=BLUE)
        ax.set_title(title)
    figure.supxlabel("Target 1", fontsize="medium")
    figure.supylabel("Target 2", fontsize="medium")
    return figure


def radial() -> Figure:
    """Samples of a narrow forecast, each moved along its ray to where observations lie."""
    figure, ax = plt.subplots(figsize=(NARROW, 3.8))
    y, samples = (gaussian(n, std=std).sample(1, n)[:, 0] for n, std in ((300, 1), (14, 0.35)))
    distances = np.linalg.norm(samples, axis=1, keepdims=True)
    moved = np.quantile(np.linalg.norm(y, axis=1), chi2.cdf((distances / 0.35) ** 2, 2))
    ax.plot(*y.T, ".", color="0.75", zorder=0, label="Observations")
    ax.plot(*samples.T, "o", color=BLUE, markersize=4, label="Samples")
    scale: dict = {"angles": "xy", "scale_units": "xy", "scale": 1}
    ax.quiver(*samples.T, *(samples * (moved / distances - 1)).T, color=BLUE, width=0.005, **scale)
    ax.set(xlabel="Target 1", ylabel="Target 2", aspect="equal")
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def _ellipse(mean: ArrayLike, cov: ArrayLike) -> Array:
    """The boundary of a Gaussian's 90% highest density region."""
    angles = np.linspace(0, 2 * np.pi, 61)
    circle = np.sqrt(chi2.ppf(0.9, 2)) * np.column_stack([np.cos(angles), np.sin(angles)])
    return mean + circle @ np.linalg.cholesky(np.asarray(cov, float)).T
