"""A picture of how Learn-by-Calibrating works. It needs no study."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from calibthesis.plots._style import BLUE, GREY, NARROW, RED


def two_steps() -> Figure:
    """The widths fit a poor prediction, and then the rows outside them pull it."""
    figure, (upper, lower) = plt.subplots(2, figsize=(NARROW, 5), sharex=True, sharey=True)
    x = np.linspace(-1, 1, 40)
    y, prediction = np.random.default_rng(0).normal(np.sin(3 * x), 0.15), 0.8 * x
    residuals = y - prediction
    half_width = np.quantile(np.abs(residuals), 0.7)
    outside = np.abs(residuals) > half_width
    for ax in (upper, lower):
        ax.fill_between(x, prediction - half_width, prediction + half_width, color=BLUE, alpha=0.2)
        ax.plot(x, prediction, color=BLUE)
        ax.plot(x, y, ".", color=GREY)
        ax.set_ylabel("$y$")
    upper.annotate(
        "", (0, half_width), (0, -half_width), arrowprops={"arrowstyle": "<->", "color": BLUE}
    )
    upper.set_title("Set the width, to hold 70% of the rows")
    lower.plot(x[outside], y[outside], "o", color=RED)
    pulls = 0.4 * np.sign(residuals[outside])
    scale: dict = {"angles": "xy", "scale_units": "xy", "scale": 1}
    lower.quiver(x[outside], prediction[outside], 0 * pulls, pulls, color=RED, **scale)
    lower.set(title="Move the prediction towards the rest", xlabel="$x$", xticks=[-1, 0, 1])
    return figure
