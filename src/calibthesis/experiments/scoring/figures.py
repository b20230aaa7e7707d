"""The figures of the chapter on learned scoring rules."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
import torch
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from calibthesis.experiments.scoring.study import AXES
from calibthesis.experiments.scoring.theory import TICKS
from calibthesis.experiments.shared.plotting import Colours, dot_plot, shade_margin
from calibthesis.experiments.shared.tables import methods_in
from calibthesis.pipeline.estimates import ratio
from calibthesis.plots._style import BLUE, GREEN, GREY, INDIGO, ORANGE, PINK, RED, SKY, WIDTH, WINE
from calibthesis.plots.scoring import plot_curvature, plot_score, plot_utility
from calibthesis.scoring import Brier, DecisionUtility, Shannon, savage_score

COLOURS = Colours(
    {"Log": GREY, "Tuned threshold": INDIGO, "Recalibrated": SKY, "Cost-weighted": ORANGE}
)
COLOURS |= {"Focal": PINK, "Written G": BLUE, "Learned G": RED, "Other G": WINE}


def tangents() -> Figure:
    utilities = {
        "Shannon": Shannon(),
        "Brier": Brier(),
        "Decision": DecisionUtility([[0, -0.2], [-0.8, 0]]),
    }
    figure, grid = plt.subplots(3, 3, figsize=(WIDTH, 6.6), height_ratios=[4, 3, 4])
    stated, true = torch.tensor([0.8, 0.2]), torch.tensor([0.4, 0.6])
    for (top, middle, bottom), (name, G) in zip(grid.T, utilities.items(), strict=True):
        ends = savage_score(G, stated.expand(2, 2), torch.arange(2))
        plot_utility(G, ax=top, color="black")
        top.plot([0, 1], ends, "o--", color=WINE, clip_on=False, markersize=4)
        top.plot(stated[1], G(stated), "o", color="black")
        top.vlines(true[1], ends @ true, G(true), color=ORANGE, linewidth=3)
        for text, p in {"$p$": stated, "$q$": true}.items():
            top.annotate(text, (p[1], G(p)), (0, 7), textcoords="offset points", ha="center")
        top.annotate(
            "$S(p, 1)$", (1, ends[1]), (-12, -3), textcoords="offset points", ha="right", color=WINE
        )
        top.set(title=name, xlabel="")
        plot_curvature(G, ax=middle, color="black").set_ylim(0.05, 200)
        three = DecisionUtility(np.diag([1, 1, 3]), temperature=0.1) if name == "Decision" else G
        plot_score(three, 2, (0, 1, 2), ax=bottom, vmin=-3 if name == "Shannon" else None)
        figure.colorbar(bottom.collections[-1], shrink=0.7)
    for ax in grid[:2, 1:].flat:
        ax.set_ylabel("")
    return figure


def convexity(rows: pd.DataFrame) -> Figure:
    figure, (left, right) = plt.subplots(1, 2, figsize=(WIDTH, 3.2))
    for value, colour in ((0.05, WINE), (0, "black"), (-0.05, GREEN)):
        A, label = torch.tensor([[1.0, value], [value, 1.0]]), f"{value:g}".replace("-", "−")
        plot_utility(lambda p, A=A: ((p @ A) * p.log()).sum(-1), ax=left, color=colour, label=label)  # type: ignore[misc]
    left.legend(title="Off the diagonal", loc="upper center")
    region = rows.convex[rows.kind == "grid"].to_numpy().reshape(len(TICKS), -1)
    right.pcolormesh(TICKS, TICKS, region, cmap=ListedColormap(["white", "#b3e2d5"]))
    right.fill([-1, 0, 0, -1], [-1, -1, 0, 0], fill=False, edgecolor="black")
    right.axline((-2, 0), slope=-1, color=WINE, linestyle="--")
    right.text(
        -0.9, 0.5, "positive definite\n(above the line)", color=WINE, ha="center", va="center"
    )
    right.text(-0.5, -0.5, "convex", ha="center", va="center")
    right.set(xlabel="$A_{01}$", ylabel="$A_{10}$", aspect="equal", xlim=(-2, 1), ylim=(-2, 1))
    return figure


def regrets(rows: pd.DataFrame, curvatures: pd.DataFrame) -> Figure:
    figure, (left, right) = plt.subplots(1, 2, figsize=(WIDTH, 3.4), width_ratios=[3, 2])
    dot_plot(left, _against_log(rows), COLOURS, "Regret ÷ the log score's")
    shade_margin(left, 1, 0.2)
    left.set_xscale("log")
    for (task, curve), dashes in zip(curvatures.groupby("task"), ("-", "-.", "--"), strict=True):
        positive = curve.curvature.where(curve.curvature > 0)
        right.plot(curve.p, positive, color=RED, linestyle=dashes, label=task)
    right.set(
        xlabel="Probability of class 1", ylabel="Curvature ÷ Shannon's", xlim=(0, 1), yscale="log"
    )
    right.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, columnspacing=1)
    right.axhline(1, color=GREY, linestyle=":")
    figure.legend(*left.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def real(rows: pd.DataFrame) -> Figure:
    figure, ax = plt.subplots(figsize=(WIDTH, 4.6))
    groups = _against_log(rows)
    groups["All"] = {m: ratio(rows, "cost", m, "Log") for m in _rivals(rows)}
    dot_plot(ax, groups, COLOURS, "Test cost ÷ the log score's")
    shade_margin(ax, 1, 0.03)
    figure.legend(loc="outside upper center", ncols=4)
    return figure


def gain_map(rows: pd.DataFrame) -> Figure:
    """The percentage of the cost that learning saves, as a geometric mean over tables and folds."""
    cells = rows[rows.method == "cell"]
    saved = 100 * (1 - np.exp(-np.log(cells.value).groupby([cells[axis] for axis in AXES]).mean()))
    panels = saved.groupby("asymmetry")
    figure, row = plt.subplots(1, len(panels), figsize=(WIDTH, 2.8), sharey=True)
    style = {"cmap": "RdBu", "vmin": -20, "vmax": 20, "cbar": False, "fmt": ""}
    for ax, (asymmetry, part) in zip(row, panels, strict=True):
        table = part.droplevel("asymmetry").unstack()
        labels = table.map(lambda value: f"{round(value):+d}%".replace("-", "−").replace("+0", "0"))
        sns.heatmap(table, annot=labels, ax=ax, **style)
        ax.set(title=f"A miss costs {asymmetry}", xlabel="Training rows", ylabel="")
    row[0].set_ylabel("Hidden units")
    row[0].tick_params(axis="y", rotation=0)
    return figure


def _against_log(rows: pd.DataFrame) -> dict[str, dict]:
    return {
        name: {m: ratio(part, "cost", m, "Log") for m in _rivals(part)}
        for name, part in rows.groupby("dataset", sort=False)
    }


def _rivals(rows: pd.DataFrame) -> list[str]:
    return [method for method in methods_in(rows, "cost", COLOURS) if method != "Log"]
