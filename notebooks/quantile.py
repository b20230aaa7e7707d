# %% [markdown]
# # Quantile methods
#
# Section 2.2 of the proposal {cite:p}`chung2025proposal` claims that four methods give better-calibrated quantiles than
# [SQR](calibration.ipynb), a network trained on the pinball loss. They are a recipe that works around any regressor,
# the calibration loss, the interval score, and batches grouped by a feature.
#
# Two of the four do. With the published training settings, the calibration loss and the interval score are better
# calibrated than SQR on real tables, though their lead disappears once all three are trained with our settings. The
# recipe, run as written, is worse than SQR, but our version of it is the most accurate method here. Grouped batches do
# not help.

# %% tags=["hide-cell"]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LinearRegression

from calibthesis import metrics
from calibthesis.data.synthetic import four_noises
from calibthesis.experiments.quantile import claims, drawings, figures, maqr, study, theory
from calibthesis.pipeline.estimates import level, overview, ratio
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

figure, row = plt.subplots(1, 2, figsize=(8, 2.8), sharey=True)
for ax, (name, model) in zip(row, models.items(), strict=True):
    forecast = model.fit(seen.X, seen.y).predict_forecast(new.X)
    print(f"{name}: 90% intervals cover {metrics.coverage(new.y, forecast):.0%}")
    plot_intervals(new.y, forecast, new.X.x, coverages=[0.9], ax=ax, color=figures.COLOURS["MAQR"])
    ax.set_title(name)
chapter.figure("maqr", figure)

# %% [markdown]
# ```{glue:figure} maqr
# :name: fig-maqr
# :alt: Two fits of a wavy curve with 90% intervals. On the left many new points fall outside; on the right few do.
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
# :alt: Left, a loss with two sloping branches and one isolated zero between them. Right, a gap that keeps falling with more rows when the radius shrinks, and levels off when it is fixed.
#
# Proposition 2 and Theorem 1 hold on simulated data. Left: the loss is zero at one
# isolated point, and jumps on either side of it. Right: a radius of $N^{-1/6}$ keeps improving, where a fixed one
# stalls at its bias.
# ```
#
# The loss jumps because it switches on in full as soon as the share below the quantile is off by one row. So its value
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
# The paper's *Cali* adds to the calibration loss $\mathcal{C}$ a penalty $\mathcal{P}$ on the width between the levels
# $p$ and $1 - p$, for as long as that interval covers more than it should (Eq. 2.8):
#
# $$ \mathcal{L} = (1 - \lambda)\, \mathcal{C} + \lambda\, \mathcal{P}. $$ (eq-combined)
#
# As in the paper, each fold chooses $\lambda$ by *random groups* of its validation rows. It draws groups of several
# sizes, takes the worst calibration error at each size, and keeps the $\lambda$ for which the mean of those errors is
# least. We can afford the values {glue:text}`weights`. Nearly every fold chooses zero, so Cali's results are nearly
# those of the calibration loss with no penalty.
#
# Beside each method stands this library's default for it, marked *ours*. Our networks predict all levels in one pass,
# in rising order, so that no two quantiles cross. They learn at a higher rate, average their weights over recent steps,
# and stop when the interval score of the validation rows no longer falls. Our Cali keeps the library's small default
# penalty. Our MAQR wraps an ensemble of trees, where the published one wraps a network, so these tables cannot say
# which of our changes to it matters most. *Gaussian* is a plain baseline: a network that predicts a mean and a
# variance.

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
chapter.decide(claims.REAL)
chapter.table(
    "beside", comparison := study.compare_with_paper(real, {m: m for m in study.QUOTED_METHODS})
)
changes = chapter.store("changes", pd.concat([networks.query("method == 'SQR'"), versions, ours]))
chapter.decide(claims.CHANGES)

levels = {"calibration_error": "Error", "calibration_expected": "Chance"}
levels |= {"adversarial": "Random groups", "coverage": "90% covers"}
layout = levels, {"check_score": "Pinball loss ÷ SQR's"}, "SQR"
chapter.table("overall", overview(real, *layout))
chapter.table("by-data", overview(real, *layout, by="dataset"))
for word in ("error", "width"):
    within = sum("within" in cell for cell in comparison.get(f"Paper's {word}", []))
    chapter.quote(**{f"{word}s_within": within})
chapter.quote(cells=len(comparison))
named = {"sqr": "SQR", "cali": "Cali", "interval": "Interval", "maqr": "MAQR", "our": "MAQR, ours"}
for key, method in named.items():
    chapter.quote(".0%", **{f"{key}_covers": level(real, "coverage", method).mean})
    chapter.quote(".2f", **{f"{key}_loss": ratio(real, "check_score", method, "SQR").mean})
chapter.quote(folds=folds, weights=", ".join(map(str, sharpness_weights)))

# %% [markdown]
# ```{glue:figure} real
# :name: fig-quantile-real
# :alt: For nine methods, the calibration error beside chance, the coverage of 90% intervals, and the pinball loss relative to SQR's.
#
# On four real tables, Cali and Interval are better calibrated than SQR, but every published method covers far too
# little. Lines are 95% intervals. Grey marks the error of chance on the left, and changes too small to matter on the
# right.
# ```
#
# SQR's 90% intervals hold only {glue:text}`sqr_covers` of the new rows. Cali's hold {glue:text}`cali_covers`, and it
# pays for its calibration with {glue:text}`cali_loss` times SQR's pinball loss. Interval reaches
# {glue:text}`interval_covers` at no such cost. The published MAQR holds {glue:text}`maqr_covers`, as in-sample
# residuals would lead one to expect. Ours holds {glue:text}`our_covers`, a little too many, with {glue:text}`our_loss`
# times SQR's pinball loss. The plain Gaussian network is as well calibrated as any, but less accurate than SQR.
#
# How a network is trained matters as much as its loss. With our settings SQR is level with Interval, and its mean
# calibration error is below Cali's.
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
# {cite:p}`fork2025report`. Each quoted figure says whether it lies within, above or below our 95% interval. Within it
# lie {glue:text}`errors_within` of the {glue:text}`cells` errors, and {glue:text}`widths_within` of the
# {glue:text}`cells` widths. Theirs are means of five splits, with noise of their own, so even a perfect replication
# would miss some.
#
# ```{glue} beside
# ```
#
# The three networks land near the paper's errors, and the paper's error for SQR lies within our interval on every
# table. The paper's error for MAQR is below our interval on all four. The authors published no code for MAQR, so that
# gap may lie in a detail of theirs that the algorithms do not state.
#
# ### Trading calibration for sharpness
#
# The proposal offers $\lambda$ as a dial between calibration and sharpness. `QuantileSearch` turns it for you, by the
# proposal's criterion or by one of your own.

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

# %% [markdown]
# ```{glue:figure} frontier
# :name: fig-frontier
# :alt: For each table and value of lambda, the interval's relative width and the calibration error.
#
# A greater $\lambda$ narrows the intervals and raises the calibration error, on every table. Lines are 95% intervals.
# Grey marks changes too small to matter on the left, and the error of chance on the right.
# ```
#
# (quantile-dimensions)=
# ## MAQR in many dimensions
#
# The proposal expects MAQR to suffer in many dimensions, where neighbours are far apart. We simulate
# {glue:text}`dimension_rows` rows in which one feature sets the mean and another the spread, and then add idle
# features, which affect neither. The table gives the pinball loss on new rows, for the published MAQR and for SQR.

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
# Idle features harm both methods, and SQR more. MAQR's neighbours need only supply the spread, since its regressor
# supplies the mean. To save time, its $\hat g$ is boosted trees here, in place of a network. Trees may ignore idle
# features better, so that change may favour MAQR; we did not test it.
#
# (group-batching)=
# ## Group batching
#
# A random batch resembles the whole table, so a calibration loss on it asks only for average calibration. *Group
# batching* sorts the rows by one feature every few epochs, so that each batch is a slice of that feature. We train the
# published Cali on {glue:text}`group_rows` rows of the toy problem, and group one epoch in {glue:text}`period`.
#
# The paper judges this by random groups. Those are drawn without regard to $x$, so [opposite errors in different
# regions cancel](fig-groups) in them. Here the truth is known, so we add two exact measures. *Worst tenth* is the
# calibration error in the worst of ten equal slices of $x$. *Individual* is the error at each $x$ alone, averaged over
# $x$.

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
batching = chapter.study(
    "batching", study.batching, group_rows, group_samples, group_periods[0], seed, **training
)
headings = {"adversarial": "Random groups", "worst": "Worst tenth", "individual": "Individual"}
table = overview(batching, headings | {"loss": "Pinball loss"})
chapter.figure("batches", drawings.batches())
chapter.table("batching", table.rename_axis("Batches"))
chapter.decide(claims.BATCHING)
chapter.finish(
    published_maqr_coverage=level(real, "coverage", "MAQR"),
    our_maqr_coverage=level(real, "coverage", "MAQR, ours"),
    our_maqr_check_ratio=ratio(real, "check_score", "MAQR, ours", "MAQR"),
)

# %% [markdown]
# ```{glue:figure} batches
# :name: fig-batches
# :alt: The toy problem twice. One batch is scattered over the whole range, and the other fills one slice of it.
#
# Errors in different regions can cancel within a shuffled batch. They cannot within a grouped one.
# ```
#
# ```{glue} batching
# ```
#
# Grouping does not help by any of these measures, and makes individual calibration worse. The random groups show a
# small part of the true error, and cannot tell grouped batches from random ones. This is one problem and one period;
# the paper tunes the period for each table.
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
# none of its settings was tuned. But the idea of hiding columns came from seeing it lose on puma32h, so that table is
# no blind test. *Ratio* is its mean pinball loss over that of the best of seven peers, picked afresh for each table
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
# - The paper repeats five random splits of eight tables, and tries 21 values of $\lambda$. The `full` profile has the
#   other four tables and every value. The paper's results on real data also use group batching, with a tuned period,
#   and ours do not.
# - The authors published no code for MAQR. We run the algorithms as written, with the networks of a third party's
#   script, and the mean distance to the 40th neighbour as the radius. It fits on the training and validation rows
#   together. In the study of dimensions its $\hat g$ is boosted trees, which are much faster.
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
