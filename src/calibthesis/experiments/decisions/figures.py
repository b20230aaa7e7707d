"""The figures of the chapter on decisions."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from calibthesis.experiments.decisions.measures import MONTH, SERVICE_LEVEL, TASKS
from calibthesis.experiments.shared.plotting import (
    Colours,
    by_row,
    dot_plot,
    gains_over,
    group_rows,
    means,
    shade_chance,
    shade_margin,
)
from calibthesis.experiments.shared.tables import methods_in
from calibthesis.pipeline.estimates import cells, stratified
from calibthesis.plots._style import BLUE, GREEN, GREY, INDIGO, NARROW, ORANGE, RED, SKY, WINE

COLOURS = Colours(
    {"Base": GREY, "Isotonic": ORANGE, "Threshold": BLUE, "Once": ORANGE, "Online": RED}
)
COLOURS |= {"Temperature": ORANGE, "Temperature + decision": BLUE, "Auto": SKY}
COLOURS |= {"Marginal": ORANGE, "Published": WINE, "Our ADJUST alone": GREEN, "Ours": INDIGO}
_GAP = "Loss gap, as a share of the loss"


def loss_gaps(rows: pd.DataFrame) -> Figure:
    figure, (ax, lower) = plt.subplots(2, figsize=(NARROW, 4.4))
    groups = {**group_rows(rows), "Both real": rows[rows.kind == "real"]}
    dot_plot(ax, means(groups, "gap", rows.method.unique()), COLOURS, _GAP)
    shade_chance(ax, groups, "gap_expected", "Threshold")
    losses = gains_over(groups, "loss", ["Threshold"], "Isotonic")
    dot_plot(lower, losses, COLOURS, "Loss, isotonic ÷ threshold")
    shade_margin(lower, 1, 0.03)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def classes(rows: pd.DataFrame) -> Figure:
    figure, column = plt.subplots(2, figsize=(NARROW, 6.6))
    groups = {f"{m},\n{d}": p for (m, d), p in rows.groupby(["model", "dataset"], sort=False)}
    groups |= {"All": rows}
    for ax, (title, gap) in zip(
        column, {"Even": "gap", "Lopsided": "lopsided_gap"}.items(), strict=True
    ):
        dot_plot(ax, means(groups, gap, rows.method.unique()), COLOURS, _GAP)
        shade_chance(ax, groups, f"{gap}_expected", "Temperature")
        ax.set_title(f"{title} costs")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def profits(rows: pd.DataFrame) -> Figure:
    shares = cells(rows, "profit")
    gains = shares.drop(columns="Base").sub(shares.Base, axis=0)
    figure, ax = plt.subplots(figsize=(NARROW, 3))
    label = "Gain over the base, as a share\nof what perfect foresight earns"
    dot_plot(ax, {m: {m: stratified(gain)} for m, gain in gains.items()}, COLOURS, label)
    for position, (method, gain) in enumerate(gains.items()):
        ax.plot(gain, np.full(len(gain), position + 0.25), "|", color=COLOURS[method], alpha=0.6)
    shade_margin(ax, 0, 0.03)
    return figure


def drift(rows: pd.DataFrame) -> Figure:
    figure, (left, right) = plt.subplots(2, figsize=(NARROW, 5.2), sharey=True)
    months = rows[rows.metric.str.startswith("short_")]
    months = months.assign(day=MONTH * (months.metric.str.removeprefix("short_").astype(int) + 0.5))
    sns.lineplot(
        months, x="day", y="value", hue="method", palette=COLOURS.of(months.method), seed=0, ax=left
    )
    whole = rows[rows.metric == "short"]
    for position, (method, shops) in enumerate(whole.groupby("method", sort=False)):
        jittered = position + np.linspace(-0.25, 0.25, len(shops))
        right.plot(jittered, shops.value, "o", markersize=3.5, color=COLOURS[method])
    right.set_xticks(range(whole.method.nunique()), whole.method.unique())
    for ax, title in zip(
        (left, right), ("All bakeries, by month", "Each bakery, over all months"), strict=True
    ):
        ax.axhline(1 - SERVICE_LEVEL, color="black", linestyle=":", linewidth=1)
        ax.set(title=title, ylabel="Days short", ylim=(0, None))
    left.set(xlabel="Days since the one recalibration")
    left.yaxis.set_major_formatter(PercentFormatter(1, 0))
    left.legend(title="", ncols=3)
    right.autoscale(axis="y")
    return figure


def searches(rows: pd.DataFrame) -> Figure:
    figure, (left, right) = plt.subplots(2, figsize=(NARROW, 5.4))
    groups = {f"{k}, {f}": p for (k, f), p in rows.groupby(["surrogate", "dataset"], sort=False)}
    methods = methods_in(rows, "regret", ["Base"])
    regrets, errors = (
        gains_over(groups, "regret", methods[1:], "Base"),
        means(groups, "error", methods),
    )
    dot_plot(left, errors, COLOURS, "Calibration error at the last step")
    dot_plot(right, regrets, COLOURS, "The base's final regret ÷ this one's")
    shade_margin(right, 1, 0.2)
    left.set_xlim(0)
    figure.legend(*left.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def foretelling(rows: pd.DataFrame) -> Figure:
    figure, ax = plt.subplots(figsize=(NARROW, 2.4))
    measures = [method for method in rows.method.unique() if method not in TASKS]
    correlations = by_row(means({"": rows}, "mean", measures))
    dot_plot(
        ax, correlations, dict.fromkeys(measures, BLUE), "Rank correlation with\na task's loss"
    )
    ax.axvline(0, color="black", linestyle=":", linewidth=1)
    return figure


def rankings(rows: pd.DataFrame) -> Figure:
    tables = rows[rows.metric.isin(TASKS)].groupby("dataset", sort=False)
    figure, row = plt.subplots(len(tables), figsize=(NARROW, 3 * len(tables)), squeeze=False)
    for ax, (name, part) in zip(row.flat, tables, strict=True):
        rho = part.pivot_table("value", "method", "metric", sort=False)
        sns.heatmap(rho, vmin=-1, vmax=1, cmap="RdBu", annot=True, fmt="z.2f", cbar=False, ax=ax)
        ax.axhline(len(rho) - len(TASKS), color="white", linewidth=4)
        ax.set(title=name, xlabel="Loss of the task, on other rows", ylabel="")
    return figure
