"""The figures of the chapter on next tokens."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calibthesis.experiments.language import methods
from calibthesis.experiments.language.measures import BANDS
from calibthesis.experiments.language.methods import CLUSTERS, LEARNED, LOG, NUMBER_TOKEN, ORDINAL
from calibthesis.experiments.shared.plotting import Colours, dot_plot, group_rows, shade_margin
from calibthesis.experiments.shared.tables import methods_in
from calibthesis.pipeline.estimates import Estimate, difference, level, ratio
from calibthesis.plots._style import BLUE, GREEN, GREY, INDIGO, NARROW, ORANGE, PINK, RED, SKY, WINE

COLOURS = Colours({LOG: GREY, CLUSTERS: BLUE, LEARNED: SKY, ORDINAL: BLUE, NUMBER_TOKEN: RED})
COLOURS |= {"Shuffled clusters": PINK, "Label smoothing": ORANGE, "Diagonal": WINE, "Low rank": RED}
COLOURS |= {"Vector start": GREEN, "Vector start and clusters": INDIGO}
NAMES = {"movie_reviews": "Film reviews", "speeches": "Speeches"}
NAMES |= {"bakery": "Bakeries' demand", "rf1": "River flows"}
SIZES = {"vocabulary": "Vocabulary", "steps": "Steps", "width": "Width"}
GAIN = "Gain over the log score (nats)"


def pulls(words: Sequence[str], by_method: Mapping[str, Any]) -> Figure:
    """How much each token's logit rises when the first word occurs."""
    figure, column = plt.subplots(len(by_method), figsize=(NARROW, 3.8), sharex=True, sharey=True)
    for ax, (method, pull) in zip(column, by_method.items(), strict=True):
        ax.bar(words, pull, color=COLOURS[method])
        ax.axhline(0, color="black", linewidth=0.8)
        ax.set(title=method, ylabel="Pull on the logit")
    return figure


def gains(groups: Mapping[str, pd.DataFrame], base: str = LOG, label: str = GAIN) -> Figure:
    """A panel for each group of rows, with each method's gain over the base."""
    shown = [m for m in methods_in(pd.concat(groups), "loss") if m != base]
    height = 0.5 + len(groups) * (0.5 + 0.25 * len(shown))
    figure, column = plt.subplots(len(groups), figsize=(NARROW, height), sharex=True, squeeze=False)
    for ax, (name, rows) in zip(column.flat, groups.items(), strict=True):
        dot_plot(ax, {m: {m: difference(rows, "loss", base, m)} for m in shown}, COLOURS, "")
        shade_margin(ax, 0, 0.01)
        ax.set_title(NAMES.get(name, name))
    ax.set_xlabel(label)
    return figure


def speed(rows: pd.DataFrame, steps: int) -> Figure:
    """The final loss of runs of each length under the clusters, less the log score's."""
    groups, runs = group_rows(rows), methods.SHORTER | {CLUSTERS: methods.PAIR[CLUSTERS]}
    figure, row = plt.subplots(1, len(groups), figsize=(NARROW, 2.8), sharey=True, squeeze=False)
    for ax, (name, part) in zip(row.flat, groups.items(), strict=True):
        points = {m.share * steps: difference(part, "loss", key, LOG) for key, m in runs.items()}
        _curve(ax, points, COLOURS[CLUSTERS])
        ax.axhline(0, color=COLOURS[LOG], linestyle=":")
        ax.set(title=NAMES.get(name, name), xlabel="Clusters' steps")
    row[0, 0].set_ylabel("Final loss less the\nlog score's (nats)")
    return figure


def speed_ups(rows: pd.DataFrame) -> Figure:
    figure, ax = plt.subplots(figsize=(NARROW, 1.5))
    ratios = {f"In {u}": {CLUSTERS: ratio(rows, u, LOG, CLUSTERS)} for u in ("steps", "seconds")}
    dot_plot(ax, ratios, COLOURS, "The log score's run ÷ the clusters'")
    shade_margin(ax, 1, 0.2)
    return figure


def by_size(rows: pd.DataFrame, usual: Mapping[str, int], sweep: Mapping[str, list[int]]) -> Figure:
    """The clusters' gain as each size moves away from the usual one."""
    figure, column = plt.subplots(len(sweep), figsize=(NARROW, 5.4), sharey=True)
    for ax, (size, values) in zip(column, sweep.items(), strict=True):
        settings = {value: f"{size} {value}" for value in values} | {usual[size]: "usual"}
        _curve(
            ax, {v: level(rows, "gain", settings[v]) for v in sorted(settings)}, COLOURS[CLUSTERS]
        )
        ax.axhspan(-0.01, 0.01, color="0.92", zorder=0)
        ax.set_xlabel(SIZES[size])
    figure.supylabel(GAIN, fontsize="medium")
    return figure


def by_frequency(rows: pd.DataFrame) -> Figure:
    """The gain on the tokens in each band of frequency, times the band's share of the text."""
    figure, ax = plt.subplots(figsize=(NARROW, 2.8))
    values = rows.pivot(index=["dataset", "method", "seed"], columns="metric", values="value")
    estimates = {}
    for band in (band for band in BANDS if f"loss {band}" in values):
        part = (values[f"loss {band}"] * values[f"share {band}"]).fillna(0).rename("value")
        label = f"{band} ({values[f'share {band}'].mean():.0%})"
        gain = difference(part.reset_index().assign(metric="part"), "part", LOG, CLUSTERS)
        estimates[label] = {CLUSTERS: gain}
    dot_plot(ax, estimates, COLOURS, "Contribution to the gain (nats)")
    ax.axvline(0, color="black", linestyle=":", linewidth=1)
    ax.set_ylabel("Count in training\n(share of test tokens)")
    return figure


def numbers(rows: pd.DataFrame) -> Figure:
    """For each series, the gain and the coverage as each added term gets more weight."""
    groups = group_rows(rows)
    figure, grid = plt.subplots(2, len(groups), figsize=(NARROW, 4.8), sharex=True, squeeze=False)
    for (top, bottom), (name, part) in zip(grid.T, groups.items(), strict=True):
        for method in (ORDINAL, NUMBER_TOKEN):
            runs = {1: method} | {k: f"{method} × {k}" for k in methods.MULTIPLES}
            gain = {k: difference(part, "loss", LOG, run) for k, run in runs.items()}
            _curve(top, gain, COLOURS[method], method)
            _curve(
                bottom,
                {k: level(part, "coverage 0.9", r) for k, r in runs.items()},
                COLOURS[method],
            )
        top.axhline(0, color=COLOURS[LOG], linestyle="--", label=LOG)
        bottom.axhline(level(part, "coverage 0.9", LOG).mean, color=COLOURS[LOG], linestyle="--")
        bottom.axhline(0.9, color="black", linestyle=":")
        top.set_title(NAMES.get(name, name))
    figure.supxlabel("Weight ÷ the usual one", fontsize="medium")
    grid[0, 0].set_ylabel("Gain in log loss (nats)")
    grid[1, 0].set_ylabel("Coverage of the 90%\nprediction interval")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def cluster_table(tokens: pd.DataFrame) -> pd.DataFrame:
    """Each cluster's size and commonest tokens. A dot marks a token that continues a word."""
    spelled = tokens.token.fillna("").str.replace(r"^(?=\w)", "·", regex=True).str.strip()
    by_cluster = spelled.groupby(tokens.cluster, sort=False)
    commonest = by_cluster.agg(lambda members: ", ".join(members[:8]))
    return pd.DataFrame({"Size": by_cluster.size(), "Commonest tokens": commonest}).reset_index(
        drop=True
    )


def sentence_table(rows: pd.DataFrame) -> pd.DataFrame:
    """Each prompt's continuations, with any run of white space as one space."""
    shown = rows.sort_values("prompt", kind="stable").replace(r"\s+", " ", regex=True)
    return shown[["prompt", "method", "continuation"]].rename(columns=str.capitalize)


def search_table(tried: pd.DataFrame) -> pd.DataFrame:
    """Each search's choice, and the range that it tried."""
    keys = ["dataset", "setting", "method", "parameter"]
    values = (
        tried.sort_values("loss", kind="stable").groupby(keys).value.agg(["first", "min", "max"])
    )
    return values.set_axis(["Chosen", "Least tried", "Greatest"], axis=1).rename_axis(
        index=str.capitalize
    )


def _curve(ax: Axes, points: Mapping[Any, Estimate], colour: str, label: str = "") -> None:
    """Draws estimates and their 95% intervals against a logarithmic axis."""
    mean, low, high = np.transpose([(e.mean, e.low, e.high) for e in points.values()])
    extents = [mean - low, high - mean]
    ax.errorbar(list(points), mean, extents, fmt="o-", markersize=4.5, color=colour, label=label)
    ax.set_xscale("log")
    ax.set_xticks(list(points), [f"{x:,.0f}" for x in points])
    ax.minorticks_off()
