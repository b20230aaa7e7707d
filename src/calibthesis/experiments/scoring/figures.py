"""The figures of the chapter on learned scoring rules."""

import matplotlib.pyplot as plt
import pandas as pd
import torch
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from calibthesis.experiments.scoring.theory import TICKS
from calibthesis.experiments.shared.plotting import (
    Colours,
    contrasts,
    dot_plot,
    group_rows,
    shade_margin,
)
from calibthesis.experiments.shared.tables import methods_in
from calibthesis.pipeline.estimates import ratio
from calibthesis.pipeline.slider import Slider
from calibthesis.plots._style import BLUE, GREEN, GREY, INDIGO, NARROW, ORANGE, RED, WIDTH, WINE
from calibthesis.plots.scoring import plot_curvature, plot_utility
from calibthesis.scoring import Brier, DecisionUtility, Shannon, Tsallis, savage_score

COLOURS = Colours({"Log": GREY, "Tuned threshold": INDIGO, "Cost-weighted": ORANGE})
COLOURS |= {"Written G": BLUE, "Learned G": RED, "Other G": WINE}


def tangents() -> Figure:
    utilities = {
        "Shannon": Shannon(),
        "Brier": Brier(),
        "Decision": DecisionUtility([[0, -0.2], [-0.8, 0]]),
    }
    figure, grid = plt.subplots(3, 2, figsize=(WIDTH, 6.4), sharex=True)
    stated, true = torch.tensor([0.8, 0.2]), torch.tensor([0.4, 0.6])
    for (left, right), (name, G) in zip(grid, utilities.items(), strict=True):
        ends = savage_score(G, stated.expand(2, 2), torch.arange(2))
        plot_utility(G, ax=left, color="black")
        left.plot([0, 1], ends, "o--", color=WINE, clip_on=False, markersize=4)
        left.plot(stated[1], G(stated), "o", color="black")
        left.vlines(true[1], ends @ true, G(true), color=ORANGE, linewidth=3)
        for text, p in {"$p$": stated, "$q$": true}.items():
            left.annotate(text, (p[1], G(p)), (0, 7), textcoords="offset points", ha="center")
        left.annotate(
            "$S(p, 1)$", (1, ends[1]), (-12, -3), textcoords="offset points", ha="right", color=WINE
        )
        left.set_title(name, loc="left")
        plot_curvature(G, ax=right, color="black").set_ylim(0.05, 200)
    for ax in grid[:-1].flat:
        ax.set_xlabel("")
    return figure


def exponents() -> Slider:
    """Tsallis's utility on two classes, and the score of each outcome, as its exponent varies."""
    stated = torch.linspace(0.01, 0.99, 50)
    p, parts = torch.stack([1 - stated, stated], 1), []
    for alpha in (1, 1.25, 1.5, 2, 2.5, 3, 4, 6):
        G = Shannon() if alpha == 1 else Tsallis(alpha).requires_grad_(False)
        depth = -G(torch.tensor([0.5, 0.5]))
        curves = {"Utility G": G(p)} | {
            f"Score if class {y} occurs": savage_score(G, p, torch.full((50,), y)) for y in (0, 1)
        }
        for name, values in curves.items():
            points = {"Stated probability of class 1": stated, "Height, scaled": values / depth}
            parts.append(pd.DataFrame({"Exponent": alpha, "Curve": name} | points))
    styles = dict(zip(curves, [("black", "-"), (ORANGE, "-"), (WINE, "-")], strict=True))
    return Slider(pd.concat(parts), 2, styles, {"ylim": (-6, 0.2)})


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
    figure, (top, bottom) = plt.subplots(2, figsize=(NARROW, 5.4))
    dot_plot(top, _against_log(rows), COLOURS, "The log score's regret ÷ this method's")
    shade_margin(top, 1, 0.2)
    top.set_xscale("log")
    for (task, curve), dashes in zip(curvatures.groupby("task"), ("-", "-.", "--"), strict=True):
        positive = curve.curvature.where(curve.curvature > 0)
        bottom.plot(curve.p, positive, color=RED, linestyle=dashes, label=task)
    bottom.set(
        xlabel="Probability of class 1", ylabel="Curvature ÷ Shannon's", xlim=(0, 1), yscale="log"
    )
    bottom.legend(
        title="Threshold", loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, columnspacing=1
    )
    bottom.axhline(1, color=GREY, linestyle=":")
    figure.legend(*top.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def real(linear: pd.DataFrame, network: pd.DataFrame) -> Figure:
    figure, column = plt.subplots(2, figsize=(NARROW, 6.2), sharex=True, height_ratios=[3, 2])
    panels = {"Linear models": linear, "With a hidden layer": network}
    for ax, (title, rows) in zip(column, panels.items(), strict=True):
        groups = _against_log(rows)
        groups["All"] = {m: ratio(rows, "cost", "Log", m) for m in _rivals(rows)}
        dot_plot(ax, groups, COLOURS, "The log score's test cost ÷ this method's")
        shade_margin(ax, 1, 0.03)
        ax.set_title(title)
    column[0].set_xlabel("")
    figure.legend(*column[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def transfer(rows: pd.DataFrame) -> Figure:
    figure, ax = plt.subplots(figsize=(NARROW, 2.2))
    groups = {**group_rows(rows), "All": rows}
    ratios = contrasts(groups, "cost", ["Other G"], "Learned G")
    dot_plot(ax, ratios, COLOURS, "Cost with another task's score ÷ its own")
    shade_margin(ax, 1, 0.03)
    return figure


def from_data(rows: pd.DataFrame) -> Figure:
    figure, ax = plt.subplots(figsize=(NARROW, 2.6))
    methods = [method for method in methods_in(rows, "log_loss") if method != "Log"]
    ratios = {
        case.capitalize(): {method: ratio(part, "log_loss", "Log", method) for method in methods}
        for case, part in group_rows(rows, "case").items()
    }
    dot_plot(ax, ratios, COLOURS, "The log score's log loss ÷ this method's")
    shade_margin(ax, 1, 0.03)
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def _against_log(rows: pd.DataFrame) -> dict[str, dict]:
    return {
        name: {m: ratio(part, "cost", "Log", m) for m in _rivals(part)}
        for name, part in rows.groupby("dataset", sort=False)
    }


def _rivals(rows: pd.DataFrame) -> list[str]:
    return [method for method in methods_in(rows, "cost", COLOURS) if method != "Log"]
