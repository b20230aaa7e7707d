"""The figures of the chapter on alignment."""

import matplotlib.pyplot as plt
import pandas as pd
import torch
from matplotlib.figure import Figure

from calibthesis.experiments.alignment import objectives
from calibthesis.experiments.alignment.enumerable import LABELS
from calibthesis.experiments.alignment.study import SENTENCE_SCORES, TEXT_METHODS
from calibthesis.experiments.shared.plotting import Colours, dot_plot, shade_margin
from calibthesis.experiments.shared.tables import methods_in
from calibthesis.language import BetaMixture, preference_loss
from calibthesis.pipeline.estimates import difference, level, ratio
from calibthesis.plots._style import (
    BLUE,
    GREEN,
    GREY,
    INDIGO,
    NARROW,
    ORANGE,
    PINK,
    RED,
    SKY,
)

COLOURS = Colours({"Supervised": SKY, "SimPO": PINK, "IPO": INDIGO, "DPO": GREY})
COLOURS |= {"Brier": ORANGE, "Learned": GREEN, "Behaviour": RED, "Reference": "black"}


def sentences(rows: pd.DataFrame) -> Figure:
    panels = {
        "distance": "Total variation from the target",
        "length": "Length above the target's (tokens)",
        "entropy": "Entropy above the target's (nats)",
    }
    colours = Colours(zip(SENTENCE_SCORES, [BLUE] * 4 + [RED] * 2, strict=True))
    figure, column = plt.subplots(3, figsize=(NARROW, 5.6))
    for ax, (metric, label) in zip(column, panels.items(), strict=True):
        dot_plot(
            ax, {m: {m: level(rows, metric, m)} for m in methods_in(rows, metric)}, colours, label
        )
        ax.axvline(0, color="black", linestyle=":")
    allowed = level(rows, "quarter", SENTENCE_SCORES[0]).mean
    column[0].axvline(allowed, color=GREY, linestyle="--")
    column[0].annotate(" allowed", (allowed, 0), color=GREY, va="center")
    return figure


def listed(rows: pd.DataFrame) -> Figure:
    figure, column = plt.subplots(len(LABELS), figsize=(NARROW, 5.2), sharex=True)
    for ax, labels in zip(column, LABELS, strict=True):
        part = rows[rows.dataset == labels]
        methods = [m for m in methods_in(part, "share") if m != "DPO"]
        dot_plot(ax, {m: {m: difference(part, "share", m, "DPO")} for m in methods}, COLOURS, "")
        shade_margin(ax, 0, 0.03)
        ax.set_title(f"{labels.capitalize()} labels")
    column[-1].set_xlabel("Share of the possible gain, less DPO's")
    return figure


def steered(rows: pd.DataFrame) -> Figure:
    figure, column = plt.subplots(2, figsize=(NARROW, 3.8))
    methods = methods_in(rows, "reward", ("Reference", *TEXT_METHODS))
    for ax, base in zip(column, ("DPO", "Supervised"), strict=True):
        ratios = {m: {m: ratio(rows, "reward", m, base)} for m in methods if m != base}
        dot_plot(ax, ratios, COLOURS, f"The judge's rating ÷ that of {base}")
        shade_margin(ax, 1, 0.03)
    return figure


def correlations(rows: pd.DataFrame) -> Figure:
    figure, ax = plt.subplots(figsize=(NARROW, 2.2))
    clean = rows[rows.dataset == "clean"]
    found = {m: {m: level(clean, "correlation", m)} for m in methods_in(clean, "correlation")}
    dot_plot(ax, found, COLOURS, "Correlation with the true reward")
    shade_margin(ax, 1, 0.1)
    ax.set_xlim(right=1.01)
    return figure


def gradient_weights(mixtures: pd.DataFrame) -> Figure:
    figure, ax = plt.subplots(figsize=(NARROW, 3.2))
    margins = torch.linspace(-6, 6, 121, requires_grad=True)
    scores = {"DPO": (BetaMixture([0]), "-"), "Brier": (BetaMixture([1]), "-")}
    for (name, weights), style in zip(mixtures.items(), ("--", "-.", ":"), strict=True):
        scores[f"Learned, {name} labels"] = (
            BetaMixture(objectives.ORDERS, weights=weights.tolist()),
            style,
        )
    for name, (G, style) in scores.items():
        (grad,) = torch.autograd.grad(preference_loss(margins, G, reduction="sum"), margins)
        ax.plot(margins.detach(), -grad, style, color=COLOURS[name.partition(",")[0]], label=name)
    ax.set(xlabel="Margin of the labelled winner", ylabel="Pull on the pair")
    ax.legend()
    return figure
