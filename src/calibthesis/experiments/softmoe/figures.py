"""The figures of the Soft MoE chapter."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter, StrMethodFormatter

from calibthesis.experiments.shared.plotting import (
    Colours,
    Groups,
    contrasts,
    dot_plot,
    group_rows,
    shade_chance,
    shade_margin,
)
from calibthesis.experiments.softmoe.claims import CERTIFIED, PLAIN
from calibthesis.experiments.softmoe.comparisons import wide
from calibthesis.experiments.softmoe.task import DENSE, LINEAR, SOFT_MOE
from calibthesis.pipeline.estimates import level
from calibthesis.pipeline.slider import Slider
from calibthesis.plots._style import BLUE, GREEN, GREY, NARROW, ORANGE, PINK, RED, SKY, as_text

COLOURS = Colours({SOFT_MOE: BLUE, "Smaller dense model": RED, "Text cut short": GREEN})
COLOURS |= {"Tokens at random": GREY, "Tokens by attention": PINK}
TASK_COLOURS = Colours({"Digits": SKY, "Rotated digits": ORANGE})


def layer() -> Figure:
    """A drawing of the layer, with made-up weights and one expert pruned."""
    figure, ax = plt.subplots(figsize=(NARROW, 3.8))
    logits = np.array([[2, 0, -1], [1, 0.5, 0.3], [-1, 1.6, 0.4], [-0.5, 2, 0]])
    dispatch, combine = (np.exp(logits) / np.exp(logits).sum(k, keepdims=True) for k in (0, 1))
    tokens, experts, skipped = range(4), np.arange(3) + 0.5, combine.sum(0).argmin()

    def box(x: float, y: float, text: str, colour: str) -> None:
        style = {"boxstyle": "round,pad=0.45", "facecolor": "white", "edgecolor": colour}
        ax.text(x, y, text, ha="center", va="center", color=colour, bbox=style)

    for i in tokens:
        box(i, 3, f"token {i + 1}", "black")
        box(i, 0, f"output {i + 1}", "black")
    for j, x in enumerate(experts):
        colour = GREY if j == skipped else (BLUE, RED, GREEN)[j]
        style: dict = {"color": colour, "alpha": 0.3 if j == skipped else 0.8, "zorder": 0}
        for i in tokens:
            ax.plot([i, x], [3, 1.95], linewidth=7 * dispatch[i, j], **style)
            ax.plot([x, i], [1.25, 0], linewidth=7 * combine[i, j], **style)
        ax.plot([x, x], [1.95, 1.25], **style)
        box(x, 1.95, f"slot {j + 1}", colour)
        box(x, 1.25, "pruned" if j == skipped else f"expert {j + 1}", colour)
    ax.text(-0.6, 2.4, "Dispatch,\n$D$", va="center")
    ax.text(-0.6, 0.7, "Combine,\n$C$", va="center")
    ax.set(xlim=(-0.6, 3.45), ylim=(-0.25, 3.25))
    ax.axis("off")
    return figure


def calibration(rows: pd.DataFrame) -> Figure:
    figure, (upper, lower) = plt.subplots(2, figsize=(NARROW, 5.4))
    groups = {name.replace(", ", ",\n"): part for name, part in group_rows(rows, "method").items()}
    shown = {"Stated": "stated", "Happened": "observed"}
    chances = {
        name: {word: level(part, metric, part.method.iloc[0]) for word, metric in shown.items()}
        for name, part in groups.items()
    }
    dot_plot(
        upper,
        chances,
        {"Stated": GREY, "Happened": "black"},
        "Chance that the greatest\nweight matters most",
    )
    dot_plot(lower, _by_task(groups, "error"), TASK_COLOURS, "Calibration error")
    renamed = {name: part.assign(method="any") for name, part in groups.items()}
    shade_chance(lower, renamed, "error_expected", "any")
    lower.set_xlim(0)
    for ax in (upper, lower):
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return figure


def choices(rows: pd.DataFrame) -> Figure:
    figure, column = plt.subplots(2, figsize=(NARROW, 6), sharex=True)
    for ax, part in zip(column, ("experts", "tokens"), strict=True):
        groups = group_rows(rows[rows.metric == part], "method")
        dot_plot(
            ax, _by_task(groups, part), TASK_COLOURS, f"Accuracy with a quarter\nof the {part}"
        )
        ax.xaxis.set_major_formatter(PercentFormatter(1, 0))
        ax.tick_params(labelbottom=True)
    column[0].legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return figure


def speeds(scores: pd.DataFrame) -> Figure:
    """A panel for each task, of accuracy against time."""
    tasks = group_rows(wide(scores))
    figure, column = plt.subplots(len(tasks), figsize=(NARROW, 2.9 * len(tasks)), squeeze=False)
    for ax, (task, rows) in zip(column[:, 0], tasks.items(), strict=True):
        keys, axes = ["method", "use", "size"], ["milliseconds", "accuracy"]
        means = rows.groupby(keys, sort=False)[axes].mean().reset_index()
        for name, points in means[~means.method.isin([DENSE, LINEAR])].groupby(
            "method", sort=False
        ):
            full = means[
                (means.use == "full") & (means.method == (SOFT_MOE if name == SOFT_MOE else DENSE))
            ]
            plain = points[points.use == "plain"].sort_values("size")
            curve = pd.concat([plain, full])[axes].T.to_numpy()
            ax.plot(*curve, "o-", color=COLOURS[name], markersize=4, label=name)
            star = points[points.use == "certified"][axes].T.to_numpy()
            ax.plot(*star, "*", color=COLOURS[name], markersize=13, mec="black", mew=0.6, zorder=3)
        ax.set(title=task, xscale="log", xlabel="Milliseconds for each input", ylabel="Accuracy")
        ax.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.legend(loc="lower left" if rows.method.nunique() > 4 else "lower right")
    return figure


def speed_ups(rows: pd.DataFrame) -> Figure:
    """The ratios of speed that the claims rest on."""
    figure, column = plt.subplots(2, figsize=(NARROW, 4.6))
    groups = {**group_rows(rows), "All": rows}
    panels = {
        "Soft MoE, full": ([PLAIN, CERTIFIED], "Speed ÷ the full model's"),
        "Best rival, certified": ([CERTIFIED], "Speed ÷ the best certified rival's"),
    }
    for ax, (base, (methods, label)) in zip(column, panels.items(), strict=True):
        dot_plot(
            ax, contrasts(groups, "speed", methods, base), {PLAIN: SKY, CERTIFIED: BLUE}, label
        )
        shade_margin(ax, 1, 0.2)
    figure.legend(*column[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def answers(rows: pd.DataFrame) -> Slider:
    """One digit's class probabilities, with some of the experts and with all."""
    full = rows[rows.kept == rows.kept.max()]
    parts = [full.assign(kept=k, curve="All experts") for k in rows.kept.unique()]
    both = pd.concat([*parts, rows.assign(curve="Pruned")]).sort_values("kept", kind="stable")
    labels = {"kept": "Experts kept", "curve": "Model", "digit": "Digit"}
    table = both[[*labels, "probability"]].rename(columns=labels | {"probability": "Probability"})
    return Slider(table, 1, {"All experts": (GREY, ":"), "Pruned": (BLUE, "o")})


def pictures(rows: pd.DataFrame) -> Figure:
    """A row for each digit, and a picture for each kept expert, with the patches that it reads."""
    digits = group_rows(rows, "example")
    shape = len(digits), len(rows) // len(digits)
    size = NARROW, 1.15 * NARROW * shape[0] / max(shape[1], 4)
    figure, grid = plt.subplots(*shape, figsize=size, squeeze=False)
    for axes, experts in zip(grid, digits.values(), strict=True):
        for ax, (_, expert) in zip(axes, experts.iterrows(), strict=True):
            extent = (0, 1, 0, 1)
            ax.imshow(_square(expert.dispatch), "Blues", vmin=0, vmax=2, extent=extent)
            ink = _square(expert.pixels) / 255
            ax.imshow(np.stack([0 * ink, 0 * ink, 0 * ink, ink], 2), extent=extent)
            ax.set_title(f"No. {expert.expert}: {expert.share:.0%}", fontsize=9)
            ax.axis("off")
    return figure


def sentences(rows: pd.DataFrame) -> Figure:
    """The reviews in lines of text, with their kept tokens in bold."""
    figure, ax = plt.subplots(figsize=(NARROW, 1))
    columns, line, words = 51, 0.0, ("negative", "positive")
    for tokens in group_rows(rows, "example").values():
        label, answer = (words[tokens[name].iloc[0]] for name in ("label", "answer"))
        ax.text(0, line, f"A {label} review, which it calls {answer}", size=10)
        column, line = 0, line + 1.2
        for quoted, kept in zip(tokens.token, tokens.kept, strict=True):
            continues, text = quoted.startswith("'##"), quoted[1:-1].removeprefix("##")
            column += 0 if continues or column == 0 else 1
            if column + len(text) > columns:
                column, line = 0, line + 1
            _token(ax, column, line, text, bool(kept))
            column += len(text)
        line += 2
    ax.set(xlim=(0, columns), ylim=(line - 1.5, -1))
    ax.axis("off")
    figure.set_figheight(0.18 * line)
    return figure


def _token(ax: Axes, column: int, line: float, text: str, kept: bool) -> None:
    style: dict = {"color": BLUE, "weight": "bold"} if kept else {"color": GREY}
    ax.text(column, line, as_text(text), family="monospace", size=9.8, **style)


def _square(numbers: str) -> np.ndarray:
    values = np.array(numbers.split(), float)
    return values.reshape(round(len(values) ** 0.5), -1)


def _by_task(groups: Groups, metric: str) -> dict:
    return {
        name: {
            task: level(part, metric, part.method.iloc[0])
            for task, part in group_rows(rows).items()
        }
        for name, rows in groups.items()
    }
