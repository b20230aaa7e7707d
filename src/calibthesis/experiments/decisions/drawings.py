"""A picture of how a forecast becomes a decision. It needs no study."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from calibthesis.plots._style import BLUE, NARROW, RED


def umbrella() -> Figure:
    figure, ax = plt.subplots(figsize=(NARROW, 3))
    p = np.linspace(0, 1, 101)
    ax.plot(p, np.minimum(4 * p, 1 - p), color="0.85", linewidth=8)
    ax.plot(p, 4 * p, color=RED)
    ax.plot(p, 1 - p, color=BLUE)
    ax.axvline(0.2, color="black", linestyle=":")
    ax.annotate("Leave it", (0.4, 1.4), color=RED)
    ax.annotate("Take the umbrella", (0.55, 0.55), color=BLUE)
    ax.set(xlabel="Probability of rain", ylabel="Expected loss", ylim=(0, 1.8))
    return figure
