"""The figures of the Soft MoE chapter."""

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from calibthesis.experiments.shared.plotting import Colours, dot_plot, means, shade_margin
from calibthesis.experiments.softmoe.measures import KEPT, RULES, TIMED
from calibthesis.experiments.softmoe.risk_control import CONFIDENCE
from calibthesis.pipeline.estimates import level
from calibthesis.plots._style import BLUE, GREEN, GREY, INDIGO, ORANGE, PINK, RED, SKY, WIDTH

COLOURS = Colours(
    {"Mass": BLUE, "Calibrated mass": ORANGE, "Fixed": PINK, "Random": GREY, "All": "black"}
)
COLOURS |= {
    "Constant k": SKY,
    "Retained mass": RED,
    "Cascade": INDIGO,
    "plain": BLUE,
    "trained": GREEN,
}
NAMES = {"mnist": "Digits", "fashion_mnist": "Clothes", "movie_reviews": "Reviews"}


def reliability(rows: pd.DataFrame) -> Figure:
    figure, ax = plt.subplots(figsize=(4, 3.4))
    ax.plot([0, 1], [0, 1], color="black", linestyle=":", linewidth=1)
    ax.vlines(rows.confidence, rows.lower, rows.upper, color="0.88", linewidth=6)
    for name, curve in rows.groupby("method", sort=False):
        ax.plot(curve.confidence, curve.frequency, marker=".", color=COLOURS[name], label=name)
    ax.set(xlabel="Greatest share", ylabel="How often it matters most")
    ax.legend()
    return figure


def calibration(rows: pd.DataFrame) -> Figure:
    lines = {"Stated": "stated", "Happened": "right"}
    errors = {"Error": "error", "After temperatures": "repaired", "Chance": "error_expected"}
    colours = dict(zip([*lines, *errors], [SKY, INDIGO, BLUE, ORANGE, GREY], strict=True))
    figure, row = plt.subplots(1, 2, figsize=(WIDTH, 4), sharey=True)
    labels = "That the greatest weight matters most", "Calibration error"
    for ax, shown, label in zip(row, (lines, errors), labels, strict=True):
        groups = {
            f"{method}: {NAMES[name].lower()}": {
                k: level(part, m, method) for k, m in shown.items()
            }
            for (method, name), part in rows.groupby(["method", "dataset"])
        }
        dot_plot(ax, groups, colours, label)
        ax.set_xlim(0)
    figure.legend(loc="outside upper center", ncols=5)
    return figure


def choices(rows: pd.DataFrame) -> Figure:
    methods = [name for name in rows.method.unique() if name != "Better control"]  # a copy of one
    tasks = {NAMES[name]: part for name, part in rows.groupby("dataset", sort=False)}
    figure, row = plt.subplots(1, 2, figsize=(WIDTH, 2.8), sharey=True, sharex=True)
    for ax, part in zip(row, ("experts", "tokens"), strict=True):
        dot_plot(ax, means(tasks, part, methods), COLOURS, f"Accuracy with {KEPT} {part}")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    return figure


def sizes(rows: pd.DataFrame) -> Figure:
    figure, row = plt.subplots(1, 2, figsize=(WIDTH, 3))
    labels = {"lost": "Accuracy lost with a quarter", "needed": "Experts needed"}
    for ax, (metric, label) in zip(row, labels.items(), strict=True):
        shown = rows[(rows.method == "cell") & (rows.metric == metric)]
        style = {"palette": "crest", "errorbar": "se", "markersize": 4, "linewidth": 1.5}
        sns.pointplot(
            shown, x="experts", y="value", hue="tokens", ax=ax, legend=ax is row[0], **style
        )
        ax.set(xlabel="Experts in the layer", ylabel=label, ylim=(min(0, shown.value.min()), None))
    row[0].legend(title="Tokens")
    return figure


def promises(rows: pd.DataFrame) -> Figure:
    figure, row = plt.subplots(1, 2, figsize=(WIDTH, 3.6), sharey=True)
    models = sorted(set(rows.method) - {"Worst"})
    for ax, (metric, label) in zip(
        row, {"kept": "Mean number kept", "broken": "Share of promises broken"}.items(), strict=True
    ):
        groups = {
            m: {rule: level(rows, f"{rule}: {metric}", m) for rule in RULES.values()}
            for m in models
        }
        dot_plot(ax, groups, COLOURS, label)
        ax.set_xlim(0)
    row[1].axvline(1 - CONFIDENCE, color="black", linestyle=":")
    row[1].set_xlim(right=max(row[1].get_xlim()[1], 1.1 * (1 - CONFIDENCE)))
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def speeds(times: pd.DataFrame, accuracies: pd.DataFrame) -> Figure:
    """A row of panels for each task."""
    averages = pd.concat([times, accuracies]).groupby(["dataset", "method", "metric"]).value.mean()
    tasks = times.dataset.unique()
    size = WIDTH, 2.5 * len(tasks)
    figure, grid = plt.subplots(len(tasks), 2, figsize=size, sharey="row", squeeze=False)
    for row, task in zip(grid, tasks, strict=True):
        for ax, (part, rule) in zip(
            row, {"Experts": "Cascade", "Tokens": "Constant k"}.items(), strict=True
        ):
            for training in ("plain", "trained"):
                point, colour = averages[task, f"{part}, {training}"], COLOURS[training]
                x, y = ([point[f"{name}_{k}"] for k in TIMED] for name in ("time_ratio", "top"))
                ax.plot(
                    [*x, 1],
                    [*y, point["all"]],
                    "o-",
                    color=colour,
                    markersize=4,
                    label=f"Top k, {training}",
                )
                ax.plot(
                    point.time_ratio,
                    point[f"{rule}: accuracy"],
                    "*",
                    color=colour,
                    markersize=12,
                    mec="black",
                    label=f"Certified, {training}",
                )
            shade_margin(ax, 1, 0.2)
            ax.set(title=f"{NAMES[task]}: {part.lower()}", xlabel="Speed ÷ the full model's")
        row[0].set_ylabel("Accuracy")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure
