"""Pictures of how the quantile methods work. They need no study."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from calibthesis.data.synthetic import four_noises
from calibthesis.plots._style import BLUE, GREEN, GREY, INDIGO, NARROW


def maqr() -> Figure:
    """The residuals near one input, and the quantile function that they give."""
    figure, (upper, lower) = plt.subplots(2, figsize=(NARROW, 5.2))
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 4, 90))
    fitted, residuals = np.sin(x), rng.normal(0, 0.05 + 0.12 * x)
    near = np.abs(x - 2.8) <= 0.45
    upper.axvspan(2.35, 3.25, color="0.92")
    upper.plot(x, fitted + residuals, ".", color=GREY)
    upper.plot(x, fitted, color="black")
    upper.vlines(x[near], fitted[near], (fitted + residuals)[near], color=INDIGO)
    upper.annotate(r"$\hat f$", (0.6, 0.9))
    upper.set(title="Take the neighbours' residuals", xlabel="$x$", ylabel="$y$")
    lower.plot(np.arange(1, near.sum() + 1) / near.sum(), np.sort(residuals[near]), "o", c=INDIGO)
    lower.set(title="Sort them, and read off a quantile", xlabel="Level $p$", ylabel="Residual")
    return figure


def interval_score() -> Figure:
    figure, ax = plt.subplots(figsize=(NARROW, 2.8))
    y = np.linspace(-3, 3, 241)
    for half_width, dashes in ((0.5, "-"), (1.5, "--")):
        score = 2 * half_width + 2 / 0.2 * (np.abs(y) - half_width).clip(0)
        ax.plot(y, score, dashes, color=GREEN, label=f"From −{half_width} to {half_width}")
    ax.set(xlabel="Observation", ylabel="Interval score", ylim=(0, 12))
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def batches() -> Figure:
    """One shuffled batch and one grouped batch of the toy problem."""
    figure, column = plt.subplots(2, figsize=(NARROW, 3.8), sharex=True)
    toy = four_noises(320, seed=0)
    x = toy.X.x.to_numpy()
    chosen = {"A shuffled batch": np.arange(64), "A grouped batch": np.argsort(x)[192:256]}
    for ax, (title, batch) in zip(column, chosen.items(), strict=True):
        ax.plot(x, toy.y, ".", color="0.8")
        ax.plot(x[batch], toy.y[batch], ".", color=BLUE)
        ax.set(title=title, ylabel="$y$")
    ax.set(xlabel="$x$", xticks=range(-10, 11, 5))
    return figure
