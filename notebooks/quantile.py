# %% [markdown]
# # Quantile methods
#
# A model can state its uncertainty as quantiles: the value that the outcome should stay below one time in ten, nine times
# in ten, and so on. The usual way to learn them is simultaneous quantile regression ([SQR](calibration.ipynb)), a network
# trained on the pinball loss. Section 2.2 of the proposal {cite:p}`chung2025proposal` claims that four methods give
# better-calibrated quantiles: one that works around any regressor (MAQR), the calibration loss, the interval score, and
# batches grouped by a feature.
#
# The calibration loss and the interval score are better calibrated than SQR with the paper's training settings. With ours, SQR catches up. MAQR, run
# as a third party's script has it, is worse. Given residuals from held-out rows it is better, and with a weight decay that we picked on these data sets
# it nears the paper's figures. Whether grouped batches help on real data we could not tell, and on a toy problem they do harm.

# %% tags=["hide-cell"]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LinearRegression

from calibthesis import metrics
from calibthesis.data.synthetic import four_noises
from calibthesis.experiments.quantile import claims, drawings, figures, maqr, study, theory
from calibthesis.pipeline.estimates import difference, level, overview, ratio, typical
from calibthesis.pipeline.report import Chapter
from calibthesis.plots import plot_intervals
from calibthesis.quantile import MAQRRegressor, interval_loss, pinball_loss

chapter = Chapter("quantile")

# %% tags=["parameters"]
device = chapter.parameters["device"]
seed = chapter.parameters["seed"]
samples = chapter.parameters["samples"]
theorem_rows = chapter.parameters["theorem_rows"]
dimension_rows = chapter.parameters["dimension_rows"]
datasets = chapter.parameters["datasets"]
max_rows = chapter.parameters["max_rows"]
folds = chapter.parameters["folds"]
max_epochs = chapter.parameters["max_epochs"]
weight_datasets = chapter.parameters["weight_datasets"]
sharpness_weights = chapter.parameters["sharpness_weights"]
group_rows = chapter.parameters["group_rows"]
group_samples = chapter.parameters["group_samples"]
group_periods = chapter.parameters["group_periods"]

# %% [markdown]
# ## Quantiles around any regressor
#
# Model-agnostic quantile regression (MAQR) starts from a point prediction $\hat f$ and trusts that nearby rows have
# similar residuals. If so, the quantile of $y$ at $x$ is $\hat f(x)$ plus the quantile of the residuals near $x$.

# %% tags=["hide-input"]
chapter.figure("neighbours", drawings.maqr())

# %% [markdown]
# ```{glue:figure} neighbours
# :name: fig-maqr-idea
# :alt: Above, points around a curve, with the residuals in a shaded strip drawn as vertical lines. Below, those residuals in rising order.
#
# MAQR at one input, on simulated data. Its neighbours' residuals, in order, are an estimate of the quantile function of
# the noise there.
# ```
#
# ```{prf:algorithm} MAQR (Algorithms 1 and 2)
# :label: alg-maqr
#
# 1. Take the residuals $\epsilon_i = y_i - \hat f(x_i)$.
# 2. For each row $k$, gather the residuals of the $m$ rows within a radius $d_N$ of $x_k$, which shrinks as the number
#    of rows $N$ grows.
# 3. Give the $j$-th smallest of them the level $p = j/m$. It becomes the target of a new training example, with the
#    inputs $(x_k, p)$.
# 4. Fit any regressor $\hat g$ to those examples, and predict $\hat Q_p(x) = \hat f(x) + \hat g(x, p)$.
# ```
#
# Without $\hat g$, which only smooths between the rows, that takes a few lines. We use the 39 nearest rows, and the level
# $j / 40$, so that the 36th smallest residual is the 90% quantile.

# %%
rng = np.random.default_rng(0)
x = rng.uniform(0, 4, (500, 1))
y = rng.normal(x[:, 0], 0.1 + x[:, 0] / 4)

line = LinearRegression().fit(x, y)
residuals = y - line.predict(x)
nearest = np.abs(x[:, 0] - 3).argsort()[:39]
by_hand = line.predict([[3]])[0] + np.sort(residuals[nearest])[35]

model = MAQRRegressor(LinearRegression(), n_neighbors=39, rescale=False, cv=None).fit(x, y)
print(f"by hand {by_hand:.4f}, the library {model.predict_forecast([[3]]).quantile(0.9)[0, 0]:.4f}")

# %% [markdown]
# The weak point is the first step. A flexible $\hat f$ fits its own rows too well, so their residuals are smaller than
# new ones. Our default takes them *out of fold*, each from a fit that did not see its row. It makes three smaller
# changes. It divides each residual by the size that a second model predicts for it, so that rows of unlike noise can
# serve as neighbours. It takes a fixed number of neighbours, so that none is left with too few. And it uses the level
# $j/(m+1)$, which is the chance that a new residual falls below the $j$-th. It then needs no $\hat g$, and reads a new
# row's quantiles from that row's own neighbours.

# %%
seen, new = four_noises(600, seed=0), four_noises(600, seed=1)
models = {"In sample": MAQRRegressor(cv=None), "Out of fold": MAQRRegressor()}

figure, row = plt.subplots(2, figsize=(4.3, 4.8), sharey=True)
for ax, (name, model) in zip(row, models.items(), strict=True):
    forecast = model.fit(seen.X, seen.y).predict_forecast(new.X)
    print(f"{name}: 90% intervals cover {metrics.coverage(new.y, forecast):.0%}")
    plot_intervals(new.y, forecast, new.X.x, coverages=[0.9], ax=ax, color=figures.COLOURS["MAQR"])
    ax.set_title(name)
chapter.figure("maqr", figure)

# %% [markdown]
# ```{glue:figure} maqr
# :name: fig-maqr
# :alt: Two fits of a wavy curve with 90% intervals. Above, many new points fall outside; below, few do.
#
# On the toy problem, around the same ensemble of trees, in-sample residuals give 90% intervals that new rows often
# miss.
# ```
#
# (quantile-theory)=
# ## Three results, checked
#
# The calibration loss {eq}`eq-cali` is justified by **Proposition 2**: it is least when exactly a share $p$ of the rows
# lies below the quantile, and elsewhere its gradient is never zero. MAQR is justified by **Theorem 1**, due to Stute:
# if the radius shrinks slowly enough, the neighbours' distribution converges to the true conditional one.
#
# The third method, *Interval*, trains on the *interval score*. For an interval from $l$ to $u$ that should miss a share
# $\alpha$ of rows, that charges for the width and for each miss, and should be least at the true quantiles:
#
# $$ \begin{aligned} S_\alpha = (u - l) &+ \tfrac{2}{\alpha} (l - y)_+ \\ &+ \tfrac{2}{\alpha} (y - u)_+. \end{aligned} $$ (eq-interval)

# %% tags=["hide-input"]
gaps = chapter.study("theorem", theory.theorem_gaps, theorem_rows, range(seed, seed + samples))
sweep = chapter.study("proposition", theory.proposition_2)
chapter.study("interval_ends", theory.expected_interval_scores)
chapter.figure("interval", drawings.interval_score())
chapter.figure("results", figures.theory(sweep, gaps))
chapter.decide(claims.THEORY)

# %% [markdown]
# ```{glue:figure} interval
# :name: fig-interval-score
# :alt: The interval score against the observation, for a narrow and a wide interval. Each is flat inside its interval and rises steeply outside.
#
# The score of two 80% prediction intervals. The narrow one is cheaper when it holds, and dearer when it misses. Moving an
# end outward costs 1, and saves $2 / \alpha$ times the chance of a miss there, so it pays until that chance is $\alpha / 2$.
# ```
#
# ```{glue:figure} results
# :name: fig-quantile-results
# :alt: Above, a loss with two sloping branches and one isolated zero between them. Below, a gap that keeps falling with more rows when the radius shrinks, and levels off when it is fixed.
#
# Proposition 2 and Theorem 1 hold on simulated data. Top: the loss is zero at one
# isolated point, and jumps on either side of it. Bottom: a radius of $N^{-1/6}$ keeps improving, where a fixed one
# stalls at its bias.
# ```
#
# The loss as printed jumps, because it switches on in full as soon as the share below the quantile is off by one row. So its value
# does not say how far away the minimum is. And the figure shows a constant quantile: among quantiles that depend on
# $x$, every one that leaves the right share below it has zero loss, however useless. So a low value need not mean
# useful quantiles, and this loss is a poor judge of when to stop training.
#
# This check uses the formula as printed. The networks that we train follow the authors' code, which multiplies each
# level's term by the gap $|\hat p - p|$. Their loss and its gradient therefore fade as the share nears $p$.
#
# (quantile-real-data)=
# ## The methods on real data
#
# The proposal summarises a paper {cite:p}`chung2021beyond`. We take that paper's four smallest data sets, its
# proportions of training, validation and test rows, and its networks, which run to their own stopping rule. Every row
# is tested once, in {glue:text}`folds` folds, and a row is never tested by a model that trained on a copy of it.
#
# *Cali* is the network trained on the calibration loss. We found no code by the authors for MAQR, so *MAQR* follows a
# script in a fork of their repository {cite:p}`fork2025script`. There $\hat f$ and $\hat g$ are both networks, and the residuals
# are those of the training and validation rows. A neighbour at the distance $d$ counts with the kernel weight $e^{-d^2 / 2}$.
# The script averages, over the rows, the weight of the 40th neighbour, and keeps the neighbours that weigh more than that.
#
# Beside each method stands this library's default for it, marked *ours*. Our networks predict all levels in one pass,
# in rising order, so that no two quantiles cross. They learn at a higher rate, average their weights over recent steps,
# and stop when the interval score of the validation rows no longer falls. Our MAQR wraps an ensemble of trees.
# *Gaussian* is a plain baseline: a network that predicts a mean and a variance.

# %% tags=["hide-input"]
training = {"max_epochs": max_epochs, "device": device}
protocol = {"max_rows": max_rows, "folds": folds, "seed": seed}
each = ["names", "methods"]
networks = chapter.study(
    "networks", study.networks, datasets, study.NETWORKS, **protocol, **training, parts=each
)
versions = chapter.study(
    "script", study.script, datasets, list(maqr.VERSIONS), **protocol, **training, parts=each
)
ours = chapter.study("our_maqr", study.our_maqr, datasets, **protocol, parts=["names"])
real = chapter.store("real", study.together(networks, versions.query("method == 'MAQR'"), ours))
chapter.figure("real", figures.real(real))
chapter.figure("leads", figures.leads(real))
chapter.decide(claims.REAL)

levels = {"calibration_error": "Error", "calibration_expected": "Chance"}
levels |= {"adversarial": "Random groups", "coverage": "90% covers"}
layout = levels, {"check_score": "Pinball loss ÷ SQR's"}, "SQR"
chapter.table("overall", overview(real, *layout))
chapter.table("by-data", overview(real, *layout, by="dataset"))
named = {"sqr": "SQR", "cali": "Cali", "interval": "Interval", "maqr": "MAQR", "our": "MAQR, ours"}
for key, method in (named | {"our_sqr": "SQR, ours", "our_cali": "Cali, ours"}).items():
    chapter.quote(".3f", **{f"{key}_error": level(real, "calibration_error", method).mean})
    chapter.quote(".0%", **{f"{key}_covers": level(real, "coverage", method).mean})
    chapter.quote(".3f", **{f"{key}_loss": typical(real, "check_score", method)})
for key in ("sqr", "interval"):
    chapter.quote(
        ".3f", **{f"{key}_gap": level(real, "interval_calibration_error", named[key]).mean}
    )
chapter.quote(".3f", chance=level(real, "calibration_expected", "SQR").mean)
chapter.quote(folds=folds)

# %% [markdown]
# ```{glue:figure} real
# :name: fig-quantile-real
# :alt: For nine methods, the calibration error beside chance, and the coverage of 90% prediction intervals.
#
# On four real data sets, the published SQR, Cali and MAQR cover far too little, and Interval nearly enough. Lines are 95%
# intervals, and grey marks the error of chance.
# ```
#
# SQR's calibration error is {glue:text}`sqr_error`, where chance alone would give {glue:text}`chance`. The calibration loss
# lowers it to {glue:text}`cali_error`, while MAQR raises it to {glue:text}`maqr_error`.
#
# The interval score aims at central prediction intervals. Over all their sizes, SQR's miss the stated coverage by
# {glue:text}`sqr_gap` on average, and Interval's by {glue:text}`interval_gap`. At 90%, SQR's hold {glue:text}`sqr_covers` of the new
# rows, Cali's {glue:text}`cali_covers` and Interval's {glue:text}`interval_covers`. Both losses pay for that in accuracy:
# the pinball loss is {glue:text}`sqr_loss` for SQR, {glue:text}`cali_loss` for Cali and {glue:text}`interval_loss` for Interval.
#
# ```{glue:figure} leads
# :name: fig-quantile-leads
# :alt: Three panels of each method's lead over SQR, in the calibration of quantiles, in that of intervals, and in pinball loss.
#
# Each method against the published SQR, on the real data sets. A *lead* is SQR's calibration error less the method's. To the
# right is better, and grey marks differences too small to matter.
# ```
#
# How a network is trained matters as much as its loss. With our settings SQR's error is {glue:text}`our_sqr_error`, and Cali's
# {glue:text}`our_cali_error`. Our MAQR is the most accurate method here, with a pinball loss of {glue:text}`our_loss`. Its 90%
# intervals hold {glue:text}`our_covers`, a little too many. The Gaussian network is as well calibrated as any, but less accurate than SQR.
#
# ````{dropdown} The numbers, as means ± half their 95% intervals
# ```{glue} overall
# ```
#
# ```{glue} by-data
# ```
# ````
#
# ### Beside the paper's table
#
# The paper reports each method's calibration error and the width of its 95% interval, as a share of the target's range.
# Both are multiplied by 100. We **quote them second-hand**, from a third party's transcription
# {cite:p}`fork2025report`. Each quoted figure says whether it lies within, above or below our 95% interval. Theirs are
# means of five splits, with noise of their own, so even a perfect replication would miss some.

# %% tags=["hide-input"]
comparison = study.compare_with_paper(real, {method: method for method in study.QUOTED_METHODS})
chapter.table("beside", comparison)
for word in ("error", "width"):
    chapter.quote(
        **{f"{word}s_{side}": study.misses(comparison, word, side) for side in ("above", "below")}
    )

# %% [markdown]
# ```{glue} beside
# ```
#
# The three networks replicate closely, and MAQR does not. These are the cells that we miss:
#
# | The paper's | Is below our interval for | Is above it for |
# |---|---|---|
# | Error | {glue:text}`errors_below` | {glue:text}`errors_above` |
# | Width | {glue:text}`widths_below` | {glue:text}`widths_above` |
#
# ### What MAQR needs
#
# The fork's script need not be what the authors ran, so we look for the change that would explain their figures. Its $\hat g$ is slow
# to train, and we first stop that after {glue:text}`short_epochs` epochs. From there we change one thing at a time:
#
# - **The neighbours.** *No ĝ* reads the quantiles straight from the 40 nearest rows. *No kernel* weighs neighbours alike, within the mean
#   distance to the 40th. *Wider radius* takes the 120th. *Unbiased levels* are $j / (m + 1)$, and *rescaled residuals* are divided by their predicted size.
# - **The mean model.** It stops after five epochs with no gain, in place of 200. Or it has weight decay, as in AdamW: either 1, a value from
#   our pilot runs on these data sets, or the value of least squared error on the validation rows. Or it is our ensemble of trees.
# - **The residuals.** They come from the validation rows alone, which the mean model did not train on. Those are few, so a control takes
#   as few from the training rows.

# %% tags=["hide-input"]
changes = chapter.store("changes", pd.concat([networks.query("method == 'SQR'"), versions, ours]))
chapter.figure("changes", figures.changes(changes))
chapter.decide(claims.CHANGES)
chapter.table("decay", study.compare_with_paper(changes, {"Weight decay of 1": "MAQR"}))
named = {"short": maqr.SHORT, "held_out": "Held-out residuals", "decay": "Weight decay of 1"}
for key, method in (named | {"validated": "Weight decay, validated"}).items():
    chapter.quote(".3f", **{f"{key}_error": level(changes, "calibration_error", method).mean})
chapter.quote(".3f", paper_error=study.quoted_error(datasets, "MAQR"))
chapter.quote(short_epochs=maqr.SHORT_EPOCHS)

# %% [markdown]
# ```{glue:figure} changes
# :name: fig-changes
# :alt: For the script for MAQR, twelve changes to it, and our default, the lead over SQR in calibration and in pinball loss. Three changes reach most of the way to the paper's figure.
#
# On the real data sets, what closes the gap to the paper (dashed) is residuals of the right size. To the right is better, lines are
# 95% intervals, and the band marks differences too small to matter.
# ```
#
# Stopping $\hat g$ sooner lowers the error from {glue:text}`maqr_error` to {glue:text}`short_error`, about level with SQR's. The radius and the
# weights change little. What matters is that the mean network has fitted its own rows too well, so that their residuals are too small.
# Held-out residuals bring the error to {glue:text}`held_out_error`. Equally few training residuals do harm, so it is holding them out that helps. Stopping the mean sooner does as well, at a greater cost in accuracy. A weight decay of 1
# brings it to {glue:text}`decay_error`, beside the paper's {glue:text}`paper_error`, and gives nearly the paper's widths too:
#
# ```{glue} decay
# ```
#
# So the paper's table is within reach of its method, with a mean model that overfits less than the script's. But squared error on validation
# rows chooses too little decay, and leaves {glue:text}`validated_error`. Trees overfit more still, so with in-sample residuals they
# calibrate worst. But they predict best, and the out-of-fold residuals of our default keep that accuracy and repair their calibration.
#
# ### Trading calibration for sharpness
#
# The paper adds to the calibration loss $\mathcal{C}$ a penalty $\mathcal{P}$ on the width between the levels
# $p$ and $1 - p$, for as long as that interval covers more than it should (Eq. 2.8):
#
# $$ \mathcal{L} = (1 - \lambda)\, \mathcal{C} + \lambda\, \mathcal{P}. $$ (eq-combined)
#
# It chooses $\lambda$ by *random groups* of the validation rows: draw groups of several sizes, take the worst calibration error at each size, and
# keep the $\lambda$ for which the mean of those errors is least. On the two smallest data sets that picks zero in {glue:text}`zero_chosen` of
# the folds, and zero is what Cali has elsewhere in this chapter. `QuantileSearch` makes the choice for you, by that criterion or by one of your own.

# %% tags=["hide-input"]
weights = chapter.study(
    "weights",
    study.tuned_cali,
    weight_datasets,
    "sharpness_weight",
    [float(weight) for weight in sharpness_weights],
    **protocol,
    **training,
    parts=["names"],
)
ends = {f"{min(sharpness_weights):g}": "least", f"{max(sharpness_weights):g}": "greatest"}
frontier = weights.query("method != 'Chosen'")
frontier = frontier.assign(label="λ = " + frontier.method, method=frontier.method.replace(ends))
chapter.figure("frontier", figures.frontier(chapter.store("frontier", frontier)))
chapter.decide(claims.WEIGHTS)
chapter.quote(".0%", zero_chosen=weights.query("metric == 'choice'").value.eq(0).mean())

# %% [markdown]
# ```{glue:figure} frontier
# :name: fig-frontier
# :alt: For each data set and value of lambda, the interval's relative width and the calibration error.
#
# A greater $\lambda$ narrows the intervals and raises the calibration error. Lines are 95% intervals.
# Grey marks changes too small to matter at the top, and the error of chance below.
# ```
#
# (quantile-dimensions)=
# ## MAQR in many dimensions
#
# The proposal expects MAQR to suffer in many dimensions, where neighbours are far apart. We simulate
# {glue:text}`dimension_rows` rows in which one feature sets the mean and another the spread, and then add idle
# features, which affect neither. The table gives the pinball loss on new rows, for MAQR, with $\hat g$ stopped sooner, and for SQR.

# %% tags=["hide-input"]
dimensions = chapter.study(
    "dimensions", study.dimensions, dimension_rows, samples, seed, **training
)
headings = {"few": f"{study.FEW_FEATURES} features", "many": f"{study.MANY_FEATURES} features"}
chapter.table("dimensions", overview(dimensions, headings))
chapter.decide(claims.DIMENSIONS)
chapter.quote(",", dimension_rows=dimension_rows, group_rows=group_rows, period=group_periods[0])

# %% [markdown]
# ```{glue} dimensions
# ```
#
# Idle features harm both methods, and MAQR more, as the proposal expects.
#
# (group-batching)=
# ## Group batching
#
# A random batch resembles the whole data set, so a calibration loss on it asks only for average calibration. *Group
# batching* sorts the rows by one feature every few epochs, so that each batch is a slice of that feature.

# %% tags=["hide-input"]
chapter.figure("batches", drawings.batches())

# %% [markdown]
# ```{glue:figure} batches
# :name: fig-batches
# :alt: The toy problem twice. One batch is scattered over the whole range, and the other fills one slice of it.
#
# Errors in different regions can cancel within a shuffled batch. They cannot within a grouped one.
# ```
#
# We give it the paper's test. Cali trains on the real data sets with one epoch in every {glue:text}`periods` grouped, and each fold chooses
# that period on its validation rows. The measure is the calibration error in the worst random group.

# %% tags=["hide-input"]
periods = chapter.study(
    "periods",
    study.tuned_cali,
    datasets,
    "group_period",
    group_periods,
    **protocol,
    **training,
    parts=["names"],
)
grouping = chapter.store("grouping", pd.concat([networks.query("method == 'Cali'"), periods]))
chapter.figure("grouping", figures.grouping(grouping))
for key, method in {"shuffled": "Cali", "grouped": "Chosen"}.items():
    chapter.quote(".3f", **{key: level(grouping, "adversarial", method).mean})
chapter.quote(".3f", grouping_gain=difference(grouping, "adversarial", "Cali", "Chosen"))
chapter.quote(periods=" or ".join(map(str, group_periods)))

# %% [markdown]
# ```{glue:figure} grouping
# :name: fig-grouping
# :alt: For four data sets and their mean, the gain from grouped batches, with intervals that mostly include zero.
#
# Grouped batches seem to help on the two larger data sets, and not on the two smaller. To the right is better, lines are 95% intervals, and
# grey marks differences too small to matter.
# ```
#
# The error is {glue:text}`shuffled` with shuffled batches, and {glue:text}`grouped` with grouped ones. The gain, with its 95% interval, is
# {glue:text}`grouping_gain`: it may be nothing, or just enough to matter. The paper's larger data sets could decide it.
#
# (group-batching-toy)=
# ### Where the truth is known
#
# Random groups are drawn without regard to $x$, so [opposite errors in different regions cancel](fig-groups) in them. On the toy problem we can add
# two exact measures. *Worst tenth* is the calibration error in the worst of ten equal slices of $x$. *Individual* is the error at each $x$
# alone, averaged over $x$. Cali trains on {glue:text}`group_rows` rows, with one epoch in {glue:text}`period` grouped.

# %% tags=["hide-input"]
batching = chapter.study(
    "batching", study.batching, group_rows, group_samples, group_periods[0], seed, **training
)
headings = {"adversarial": "Random groups", "worst": "Worst tenth", "individual": "Individual"}
table = overview(batching, headings | {"loss": "Pinball loss"})
chapter.table("batching", table.rename_axis("Batches"))
chapter.decide(claims.BATCHING)
chapter.finish(
    published_maqr_coverage=level(real, "coverage", "MAQR"),
    our_maqr_coverage=level(real, "coverage", "MAQR, ours"),
    our_maqr_check_ratio=ratio(real, "check_score", "MAQR, ours", "MAQR"),
)

# %% [markdown]
# ```{glue} batching
# ```
#
# Here grouping makes both exact measures worse, and the random groups do not notice. This is one problem, which Cali fits badly, and one period.
#
# (auto-benchmark)=
# ## One line that beats gradient boosting
#
# No single method wins everywhere, so `AutoQuantileRegressor` fits several and lets out-of-fold rows weigh them: two
# networks, a quantile forest, and MAQR around a blend of those and boosting. Columns that tell no more about the target
# than shuffled ones are hidden from these models, except for one network, which sees them all.
#
# ```python
# forecast = AutoQuantileRegressor().fit(X, y).predict_forecast(X_new)
# ```
#
# The tables below are stored results of a frozen stage, not of this notebook. They come from five data sets on which
# none of its settings was tuned. But the idea of hiding columns came from seeing it lose on puma32h, so that data set is
# no blind test. *Ratio* is its mean pinball loss over that of the best of seven peers, picked afresh for each data set
# with hindsight. *Error* is the calibration error. *Chance* is the error that luck alone would give, with so few rows
# to train and to test on, and *rejected* counts the splits on which `calibration_test` fails it at 5%. The
# [benchmarks page](../benchmarks.md) has the method and the running times.
#
# *Auto*, as the tables call it, has a lower pinball loss than every boosting method on all five. It beats RealMLP, a
# neural network with tuned defaults, on three, and cannot be told from it on fish and puma32h.
#
# Three errors lie far below chance, because of ties: the targets of abalone and compactiv are whole numbers, and
# california's is capped. A quantile that equals many observations is right at a whole range of levels, so the error is
# a lenient test there. On whole numbers an interval also covers more than it promises, since its ends count as inside.
#
# ```{include} ../../results/benchmarks/quantile_accuracy.md
# ```
#
# ## Where we differ from the source
#
# - The paper repeats five random splits of eight data sets, and tries 21 values of $\lambda$ and seven periods. The `full` profile has the
#   other four data sets and every value. The paper's results also use group batching, and our table beside them does not.
# - The script for MAQR standardises by the training rows, and we by those and the validation rows. We sort quantiles that cross, and let
#   batches overlap a little, so that all are full.
# - The paper also compares mPAIC, which the proposal does not describe; we leave it out.
#
# ## Exercises
#
# **Exercise 1.** Show that the interval score {eq}`eq-interval` is $2 / \alpha$ times the sum of two pinball losses, at the levels
# $\alpha / 2$ and $1 - \alpha / 2$. Which levels does training on it therefore stress?

# %% tags=["solution"]
# The factor 2 / α grows without limit as α shrinks, so it stresses the tails.
y, ends = torch.tensor([-2.0, 0.3, 4.0]), torch.tensor([-1.0, 1.0]).expand(3, 2)
alpha, p = 0.2, torch.tensor([0.1, 0.9])
both = 2 * pinball_loss(y, ends, p)  # which averages over the two levels
print(f"{2 / alpha * both:.3f}, and the interval score is {interval_loss(y, ends, p):.3f}")

# %% [markdown]
# **Exercise 2.** The published MAQR gives the $j$-th of $m$ residuals the level $j / m$. With 10 neighbours, how often does a new
# residual fall below its "90% quantile"? Work it out, and then simulate it.

# %% tags=["solution"]
# The new residual is equally likely to take each of 11 ranks, and 9 of them lie below the ninth.
residuals = np.random.default_rng(0).normal(size=(100_000, 11))
below = residuals[:, 10] < np.sort(residuals[:, :10])[:, 8]
print(f"{below.mean():.1%} in simulation, and 9 / 11 is {9 / 11:.1%}.")

# %% [markdown]
# ## Verdicts
#
# [The claims page](../claims.md#how-a-claim-is-decided) explains how each is decided. The quantities in a ratio are
# geometric means.
#
# ```{glue} claims
# ```
#
# ## Provenance
#
# ```{glue} provenance
# ```
