"""The figures of the chapter on next tokens."""

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from calibthesis.experiments.shared.plotting import (
    Colours,
    contrasts,
    dot_plot,
    group_rows,
    shade_margin,
)
from calibthesis.pipeline.estimates import difference
from calibthesis.plots._style import BLUE, GREEN, ORANGE, RED, WIDTH

COLOURS = Colours({"Diagonal": BLUE, "Low rank": RED, "Learned": GREEN, "Written": ORANGE})


def curves(rows: pd.DataFrame) -> Figure:
    """Each family's test loss less the log score's during training, on the first data set."""
    shown = group_rows(rows[rows.dataset == rows.dataset.iloc[0]], "size")
    figure, row = plt.subplots(1, len(shown), figsize=(WIDTH, 2.8), sharey=True)
    for ax, (size, part) in zip(row, shown.items(), strict=True):
        losses = part.pivot(index="step", columns=["method", "seed"], values="loss")
        for family in _rivals(part):
            gap = losses[family] - losses["Log"]
            mean, error = gap.mean(axis=1), gap.sem(axis=1)
            ax.plot(mean, color=COLOURS[family], label=family)
            ax.fill_between(
                mean.index, mean - error, mean + error, color=COLOURS[family], alpha=0.2, lw=0
            )
        ax.axhline(0, color="black", linestyle=":")
        ax.set(title=size, xlabel="Step")
    row[0].set_ylabel("Loss above the log score's")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def sizes(rows: pd.DataFrame) -> Figure:
    figure, row = plt.subplots(1, 3, figsize=(WIDTH, 2.6), sharey=True)
    parts, families = group_rows(rows, "size"), _rivals(rows[rows.metric == "loss"])
    for ax, unit in zip(row, ("steps", "seconds"), strict=False):
        groups = contrasts(parts, unit, families, "Log")
        dot_plot(ax, groups, COLOURS, f"{unit.capitalize()} ÷ the log score's")
        shade_margin(ax, 1, 0.2)
    groups = contrasts(parts, "loss", families, "Log", difference)
    dot_plot(row[2], groups, COLOURS, "Final loss above its loss")
    shade_margin(row[2], 0, 0.01)
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def downstream(rows: pd.DataFrame) -> Figure:
    figure, row = plt.subplots(1, 3, figsize=(WIDTH, 2.3), sharey=True)
    names = {"important": "For important\ntokens", "distance": "For near\nguesses"}
    methods = dict.fromkeys(["Written", *_rivals(rows)])
    parts = {name: rows[rows.aim == aim] for aim, name in names.items()}
    for ax, (metric, label) in zip(
        row[::2],
        {"important": "Loss on important tokens", "loss": "Loss on all tokens"}.items(),
        strict=True,
    ):
        groups = contrasts(parts, metric, methods, "Log", difference)
        dot_plot(ax, groups, COLOURS, f"{label},\nless the log score's")
        shade_margin(ax, 0, 0.01)
    groups = contrasts(parts, "distance", methods, "Log")
    dot_plot(row[1], groups, COLOURS, "Distance of the guess\n÷ the log score's")
    shade_margin(row[1], 1, 0.03)
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def _rivals(rows: pd.DataFrame) -> list[str]:
    """Every method but the log score, and the champion, which is a copy of one."""
    return [method for method in rows.method.unique() if method not in ("Log", "Champion")]
