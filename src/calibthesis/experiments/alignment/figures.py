"""The figures of the chapter on alignment."""

from functools import partial

import matplotlib.pyplot as plt
import pandas as pd
import torch
from matplotlib.figure import Figure

from calibthesis.experiments.alignment import objectives, tuning
from calibthesis.experiments.alignment.study import LABELS, SENTENCE_SCORES
from calibthesis.experiments.shared.plotting import Colours, dot_plot, shade_margin
from calibthesis.experiments.shared.tables import methods_in
from calibthesis.language import BetaMixture, preference_loss
from calibthesis.pipeline.estimates import difference, level, ratio
from calibthesis.plots._style import BLUE, GREEN, GREY, INDIGO, ORANGE, PINK, RED, SKY, WIDTH, WINE

COLOURS = Colours(
    {"Supervised": SKY, "SimPO": PINK, "IPO": INDIGO, "Robust DPO": WINE, "DPO": GREY}
)
COLOURS |= {"Brier": ORANGE, "Learned": GREEN, "Behaviour": RED, "Reference": "black"}


def sentences(rows: pd.DataFrame) -> Figure:
    panels = {
        "distance": "Total variation\nfrom the target",
        "length": "Length above\nthe target's (tokens)",
        "entropy": "Entropy above\nthe target's (nats)",
    }
    colours = Colours(zip(SENTENCE_SCORES, [BLUE] * 4 + [RED] * 2, strict=True))
    figure, row = plt.subplots(1, 3, figsize=(WIDTH, 2.8), sharey=True)
    for ax, (metric, label) in zip(row, panels.items(), strict=True):
        dot_plot(
            ax, {m: {m: level(rows, metric, m)} for m in methods_in(rows, metric)}, colours, label
        )
        ax.axvline(0, color="black", linestyle=":")
    return figure


def against_dpo(rows: pd.DataFrame, metric: str, label: str, ratios: bool) -> Figure:
    methods = [m for m in methods_in(rows, metric, ("Reference", *tuning.METHODS)) if m != "DPO"]
    figure, row = plt.subplots(1, 2, figsize=(WIDTH, 3), sharey=True, sharex=True)
    for ax, labels in zip(row, LABELS, strict=True):
        part = rows[rows.dataset == labels]
        compare = partial(ratio if ratios else difference, part, metric)
        dot_plot(ax, {m: {m: compare(m, "DPO")} for m in methods}, COLOURS, label)
        shade_margin(ax, 1 if ratios else 0, 0.03)
        ax.set_title(f"{labels.capitalize()} labels")
    return figure


def gradient_weights(mixtures: pd.DataFrame) -> Figure:
    figure, ax = plt.subplots(figsize=(WIDTH * 0.8, 2.8))
    margins = torch.linspace(-6, 6, 121, requires_grad=True)
    scores = {"DPO": (BetaMixture([0]), "-"), "Brier": (BetaMixture([1]), "-")}
    for (name, weights), style in zip(mixtures.items(), ("--", ":"), strict=True):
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
