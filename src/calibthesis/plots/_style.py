"""The palette and Matplotlib style of the whole book, and the escaping of users' labels."""

from typing import Any

import matplotlib.pyplot as plt
import seaborn as sns
from matplotlib.axes import Axes

# The colour-blind-safe palette of Okabe and Ito, with two of Paul Tol's in place of its yellow.
BLUE, RED, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PINK, SKY, INDIGO, WINE, GREY = "#CC79A7", "#56B4E9", "#332288", "#882255", "#777777"
PALETTE = [BLUE, RED, GREEN, ORANGE, PINK, SKY, INDIGO, WINE, GREY]

WIDTH = 8  # inches; the width of the book's text
NARROW = 4.3  # inches; what a phone shows without scrolling
DPI = 120


def use_style() -> None:
    sns.set_theme(
        context="paper",
        style="ticks",
        palette=PALETTE,
        font_scale=1.1,
        rc={
            "axes.spines.right": False,
            "axes.spines.top": False,
            "figure.constrained_layout.use": True,
            "figure.dpi": DPI,
            "legend.fontsize": 9,
            "legend.frameon": False,
            "lines.linewidth": 1.5,
        },
    )


def axes(ax: Axes | None) -> Axes:
    return ax or plt.subplots(layout="constrained")[1]


def as_text(label: object) -> str:
    """Returns a label with its dollar signs escaped, which Matplotlib would read as mathtext."""
    return str(label).replace("$", r"\$")


def escape_label(style: dict[str, Any]) -> dict[str, Any]:
    return style | ({"label": as_text(style["label"])} if style.get("label") else {})
