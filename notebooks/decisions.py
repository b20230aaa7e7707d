# %% [markdown]
# # What calibration is worth in a decision
#
# Chapter 3 of the proposal {cite:p}`chung2025proposal` claims that forecasts exist to be acted on, that each decision
# needs its own kind of calibration, and that no single metric tells how useful a forecast will be. We put forecasts to
# work: guarding against a threshold, acting on a classifier, ordering stock, and searching for an optimum.
#
# We find it largely right. Tasks do disagree about which forecaster is best. To foresee its own loss a forecast needs more than
# average calibration, both in a threshold decision and in a classification with lopsided costs. But better calibration is no promise of better
# decisions. Threshold calibration hardly lowered the loss itself, and recalibration raised the shops' profits by a little less than would matter.
# In a search with a wrong model it did harm.

# %% tags=["hide-cell"]
import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import norm

from calibthesis import GaussianForecast, JointSampleForecast, metrics
from calibthesis.decisions import Inventory, ThresholdDecision, ThresholdRecalibrator
from calibthesis.experiments.decisions import (
    claims,
    drawings,
    figures,
    measures,
    optimisation,
    study,
)
from calibthesis.pipeline.estimates import level, overview, ratio, typical
from calibthesis.pipeline.report import Chapter
from calibthesis.plots import plot_reliability

chapter = Chapter("decisions")

# %% tags=["parameters"]
device = chapter.parameters["device"]
seed = chapter.parameters["seed"]
samples = chapter.parameters["samples"]
demo_rows = chapter.parameters["demo_rows"]
datasets = chapter.parameters["datasets"]
max_rows = chapter.parameters["max_rows"]
folds = chapter.parameters["folds"]
max_epochs = chapter.parameters["max_epochs"]
demand_datasets = chapter.parameters["demand_datasets"]
bakeries = chapter.parameters["bakeries"]
test_days = chapter.parameters["test_days"]
order_draws = chapter.parameters["order_draws"]
searches = chapter.parameters["searches"]
search_steps = chapter.parameters["search_steps"]

# %% [markdown]
# ## The umbrella
#
# You take an umbrella if rain above some mark is likely enough. Being caught without one costs four times as much as
# carrying it in vain. The best action is the one of least expected loss under your forecast, and the forecast also
# tells you what loss to expect. Can you believe it?

# %% tags=["hide-input"]
chapter.figure("expected-losses", drawings.umbrella())

# %% [markdown]
# ```{glue:figure} expected-losses
# :name: fig-umbrella-idea
# :alt: Two straight lines of expected loss against the probability of rain, which cross at 0.2. The lower of the two is shaded.
#
# With a probability $p$ of rain, leaving the umbrella expects to lose $4p$, and taking it $1 - p$. So take it from
# $p = 0.2$ on. The grey line is the loss that the forecast then foresees.
# ```
#
# Take an overeager forecaster, who sees a signal $s \sim \mathcal{N}(0, 1)$ and announces $\mathcal{N}(2s, 2)$ where
# the truth is $\mathcal{N}(s, 1)$. The observation less the announced mean has a variance of 2, just as announced, so [average
# calibration](calibration.ipynb) is *perfect*. Here is its decision by hand, with the mark at 1, and then by the library,
# before and after a repair.

# %%
past, (y, forecast) = measures.overeager(demo_rows, seed=0), measures.overeager(demo_rows, seed=1)

rain = norm.sf(1, forecast.mean, forecast.std)
take = 4 * rain > 1 - rain
foreseen = np.where(take, 1 - rain, 4 * rain).mean()
paid = np.where(take, y <= 1, 4 * (y > 1)).mean()
print(f"By hand: expects to lose {foreseen:.2f}, and loses {paid:.2f}")

# %%
repaired = ThresholdRecalibrator().fit(past.y, past.forecast).transform(forecast)

umbrella = ThresholdDecision(threshold=1, miss=4, false_alarm=1)
figure, row = plt.subplots(2, figsize=(4.3, 6))
for ax, name, f in zip(row, ["Base", "Threshold"], [forecast, repaired], strict=True):
    loss, took = umbrella.loss_gap(y, f), umbrella.decide(f)
    print(f"{name}: expects to lose {loss.predicted:.2f}, and loses {loss.realised:.2f}")
    for days, label, line in [(took, "umbrella", "-"), (~took, "none", "--")]:
        plot_reliability(y[days], f[days], ax=ax, label=label, ls=line, color=figures.COLOURS[name])
    ax.legend(title=name, loc="lower right")
chapter.figure("umbrella", figure)

# %% [markdown]
# ```{glue:figure} umbrella
# :name: fig-umbrella
# :alt: Two reliability plots, each split by decision. Before the repair one curve bows above the diagonal and one below. After it both are near the diagonal.
#
# Though calibrated over all days, the simulated forecast is too high on the days when it advises an umbrella and too
# low on the rest (top). Threshold recalibration mends both (bottom).
# ```
#
# The repaired forecast knows its loss, though in this decision it does not lose less.
#
# The remedy {cite:p}`sahoo2021threshold` is to ask for calibration on each side of every such decision. Let $\hat F_x$
# be the forecast's distribution function, and $u = \hat F_x(y)$ its value at the observation, which is uniform for a
# calibrated forecast. We act when the chance $\hat F_x(y_0)$ of staying below the mark $y_0$ is at most $\alpha$; for the umbrella, $y_0 = 1$ and $\alpha = 0.8$. We
# ask that $u$ be uniform on those days alone, for every $y_0$, $\alpha$ and $p$:
#
# $$ P\big( u \le p \;\big|\; \hat F_x(y_0) \le \alpha \big) = p. $$ (eq-threshold)
#
# A pair $(y_0, \alpha)$ splits the days in two: those on which we act, and the rest. `ThresholdRecalibrator` finds the
# pair with the greatest calibration error within its two parts, recalibrates each part, and repeats.
#
# (decisions-umbrellas)=
# ### Does the predicted loss come true?
#
# The *loss gap* is the absolute difference between the predicted and the realised loss, as a share of the realised. We
# average it over nine marks and three pairs of costs. We compare threshold recalibration with *isotonic* recalibration,
# which relabels the levels in the same way for every row, and so aims at average calibration alone.
#
# We apply both to the overeager forecaster, and to networks that predict a Gaussian on the real data sets
# {glue:text}`tables`. There every row is tested once, in {glue:text}`folds` folds. *Base* is the forecast before
# repair, and *by chance* is the gap that sampling noise alone would give.

# %% tags=["hide-input"]
training = {"max_epochs": max_epochs, "device": device}
protocol = {"names": datasets, "max_rows": max_rows, "folds": folds, "seed": seed}
seeds = range(seed, seed + samples)
umbrellas = chapter.study("umbrellas", study.umbrellas, demo_rows, seeds, **protocol, **training)
gaps = {"gap": "Loss gap", "gap_expected": "By chance"}
table = overview(umbrellas, gaps, {"loss": "Loss ÷ base"}, "Base", by="dataset")
chapter.table("umbrellas", table)
chapter.figure("loss-gaps", figures.loss_gaps(umbrellas))
chapter.decide(claims.UMBRELLAS)
real = umbrellas.query("kind == 'real'")
for method in ("Isotonic", "Threshold"):
    chapter.quote(".0%", **{f"{method.lower()}_gap": level(real, "gap", method).mean})
    chapter.quote(".4f", **{f"{method.lower()}_loss": typical(real, "loss", method)})
chapter.quote(tables=" and ".join(datasets), folds=folds)

# %% [markdown]
# ```{glue:figure} loss-gaps
# :name: fig-loss-gaps
# :alt: Above, the loss gap before and after two recalibrations, in simulation and on two data sets. Below, the loss after isotonic relative to threshold recalibration.
#
# Threshold recalibration closes most of the loss gap in simulation and for the protein structures, where it also decides better. For the power plant's output
# there was little to close. Grey marks the gap of chance at the top, and changes too small to matter below. Lines are 95% intervals.
# ```
#
# Over both real data sets, isotonic recalibration leaves a loss gap of {glue:text}`isotonic_gap`, and threshold recalibration one of {glue:text}`threshold_gap`. The
# loss itself falls only from {glue:text}`isotonic_loss` to {glue:text}`threshold_loss`, which is too little to matter. It falls by more for the overeager forecaster,
# whose fault is just the one that the method mends.
#
# ````{dropdown} The numbers, as means ± half their 95% intervals
# ```{glue} umbrellas
# ```
# ````
#
# ## A classifier with costs
#
# The proposal points to the same question for classes {cite:p}`zhao2021decisions`. The usual repair, *temperature
# scaling*, makes a classifier's confidence right on average. But a decision can depend on any class's probability. Any
# decision sorts the rows into groups, by the action taken. *Decision recalibration* searches for the decision in whose
# groups the probabilities are most wrong on average, corrects them in each group, and repeats. We apply it after
# temperature scaling, so the verdict measures what it adds. *Auto* is the library's default `ClassRecalibrator`. It
# blends several standard repairs by cross-validation, and knows nothing of decisions.
#
# We cut each data set's target into {glue:text}`classes` equally common classes, and predict them by naive Bayes and by a
# random forest. A decision is a random table of costs for {glue:text}`actions` actions, and we average over
# {glue:text}`cost_tables` of those. *Even* costs are uniform between 0 and 1. In *lopsided* ones, each action also costs {glue:text}`ruin` more for
# one class, so that small errors in that class's probability matter.

# %% tags=["hide-input"]
classes = chapter.study("classes", study.classes, **protocol, parts=["names"])
chapter.figure("classes-figure", figures.classes(classes))
chapter.decide(claims.CLASSES)
chapter.quote(classes=study.CLASSES, actions=measures.ACTIONS, cost_tables=measures.COST_TABLES)
chapter.quote(ruin=measures.RUIN)
chapter.quote(
    ".1%",
    scaled_gap=level(classes, "lopsided_gap", "Temperature").mean,
    decision_gap=level(classes, "lopsided_gap", "Temperature + decision").mean,
    chance_gap=level(classes, "lopsided_gap_expected", "Temperature").mean,
)

# %% [markdown]
# ```{glue:figure} classes-figure
# :name: fig-classes
# :alt: For two classifiers on two data sets, the loss gap after four ways to recalibrate, under even costs and under lopsided ones.
#
# With even costs, temperature scaling already brings the loss gap near to chance (grey). With lopsided costs it does not, and the other two repairs come
# closer. Lines are 95% intervals.
# ```
#
# With lopsided costs, temperature scaling leaves a loss gap of {glue:text}`scaled_gap`, where chance would give {glue:text}`chance_gap`. Decision recalibration
# narrows it to {glue:text}`decision_gap`. The library's default does as well, without knowing of decisions.
#
# ## Ordering under a budget
#
# A restaurant orders seven ingredients each day, and {glue:text}`bakeries` bakeries three products each. The demand is
# real, and the prices are ours. Goods sell at three times their cost, leftovers are lost, and the budget is a tenth
# above the mean demand. The day's shortages are added up. The first twentieth of the mean demand goes free, and each further unit is fined twice its cost.
#
# `Inventory` finds the order of greatest expected profit. The base model predicts independent Gaussians, and is
# trained, recalibrated and tested on successive periods. We compare four recalibrations from [the last
# chapter](hdr.ipynb):
#
# - *Marginal* recalibrates each product alone, and treats the products as independent.
# - *Our ADJUST alone* corrects the forecast's means, spreads and correlations.
# - *Published* is the authors' HDR recalibration. After their ADJUST, it resamples the samples so that each highest
#   density region holds its stated share of days.
# - *Ours* is radial recalibration. After our ADJUST, it reaches the same aim by moving samples towards the mean or away
#   from it.

# %% tags=["hide-input"]
profits, drift = chapter.study(
    "orders", study.orders, demand_datasets, bakeries, test_days, order_draws, seed, **training
)
worth = chapter.study("dependence", study.dependence, demo_rows, seeds[:5])
tight, ruinous = (profits[profits.dataset == terms] for terms in measures.TERMS)
chapter.figure("profits", figures.profits(tight))
chapter.decide(claims.ORDERS)
for key, method in {"base": "Base", "marginal": "Marginal", "published": "Published"}.items():
    chapter.quote(".1%", **{f"{key}_profit": level(tight, "profit", method).mean})
for method in ("Marginal", "Published"):
    chapter.quote(".1%", **{f"ruinous_{method.lower()}": level(ruinous, "profit", method).mean})
for key, terms in zip(("tight", "ruinous"), measures.TERMS, strict=True):
    chapter.quote("z.1%", **{f"{key}_worth": level(worth, "gain", terms).mean})
chapter.quote(correlation=measures.CORRELATION)
chapter.quote(bakeries=drift.seed.nunique(), order_draws=order_draws)

# %% [markdown]
# ```{glue:figure} profits
# :name: fig-profits
# :alt: For four recalibrations, the gain in profit over the base model in each shop, and its mean with an interval.
#
# Every recalibration raises the profit of most shops. The four mean gains are alike, and about the least that would
# matter. Each tick is a shop, and each line a 95% interval for the mean. Grey marks gains too small to matter.
# ```
#
# Orders from the base model earn {glue:text}`base_profit` of what perfect foresight would, and after the published method {glue:text}`published_profit`. That gain is
# just under the least that would matter, and could fall on either side of it in another run.
#
# The marginal method earns {glue:text}`marginal_profit`, so what moves the profit is the correction of each product's level and spread. Under this budget, dependence could not have mattered.
# On simulated demand with a correlation of {glue:text}`correlation`, knowing that correlation gains {glue:text}`tight_worth`, since the budget leaves no room to hedge.
#
# So we also try a shop in which a large shortage is *ruinous*: an ample budget, and a penalty of twenty times cost beyond a fifth of the mean demand. There the
# simulated correlation is worth {glue:text}`ruinous_worth`, still a little less than would matter. In the real shops the published method earns
# {glue:text}`ruinous_published`, and the marginal one {glue:text}`ruinous_marginal`. Ordering of this kind is a weak test of a joint forecast.
#
# ## When the world drifts
#
# A correction is learned in one period and spent in the next, when it can be out of date. Suppose that a lost sale
# costs a bakery nine times as much as a leftover. Its best order for each product is then the 0.9 quantile of demand,
# and that order should fall short on one day in ten. We compare the same base forecasts, recalibrated *once* before the
# test period, and recalibrated *online*, after each day's sales, by [`OnlineRecalibrator`](../series.md).

# %% tags=["hide-input"]
chapter.figure("drift", figures.drift(drift))
errors = {"error": "Calibration error", "error_expected": "By chance", "short": "Days short"}
chapter.table("drift-table", overview(drift, errors, {"cost": "Cost ÷ base"}, "Base"))
chapter.decide(claims.DRIFT)

# %% [markdown]
# ```{glue:figure} drift
# :name: fig-drift
# :alt: The share of days on which the order falls short, by month and by bakery, for the base forecast and two recalibrations.
#
# Recalibrated once, most bakeries fall short less often than promised, and a few much more often. Recalibrated online,
# they keep the promise over the whole period, though not in every month. The dotted line is the promise, and bands are
# 95% intervals over bakeries.
# ```
#
# ```{glue} drift-table
# ```
#
# Keeping the promise does not clearly make the orders cheaper. Recalibrated once, most bakeries order somewhat too much, which
# at these prices is a mild mistake, and following recent errors probably adds noise to the orders.
#
# The shops share one calendar, so these intervals and those of the last section speak of other shops in the same
# months, and not of other years.
#
# ## Searching for an optimum
#
# *Bayesian optimisation* looks for the minimum of a costly function. It fits a *surrogate*, here a Gaussian process, to
# the values seen so far, and tries the point that promises the greatest expected improvement. The proposal cites
# conflicting evidence on it: {cite:t}`deshpande2024online` find that calibration helps, and {cite:t}`foldager2023role`
# find it little related to success.
#
# We search three test functions for {glue:text}`search_steps` steps, with the surrogate as it is or recalibrated at
# each step on its leave-one-out forecasts. The two share their starting points. One surrogate fits its *kernel*, which sets how smooth it is, to the
# data. The other is *misspecified*: its kernel is fixed, and too smooth. *Regret* is how far the best value found lies above the true
# minimum.

# %% tags=["hide-input"]
cases = {"kernels": list(optimisation.KERNELS), "functions": list(optimisation.FUNCTIONS)}
found = chapter.study(
    "optimisation",
    study.searches,
    **cases,
    steps=search_steps,
    seeds=range(seed, seed + searches),
    parts=list(cases),
)
chapter.figure("optimisation", figures.searches(found))
chapter.decide(claims.SEARCHES)
chapter.quote(search_steps=search_steps)

# %% [markdown]
# ```{glue:figure} optimisation
# :name: fig-optimisation
# :alt: For two surrogates on three test functions, the calibration error with and without recalibration, and the final regret without it relative to that with it.
#
# Isotonic recalibration makes the misspecified surrogate better calibrated on all three functions, and its search worse
# on all three. With a fitted kernel it improves calibration on two functions and worsens it on one, and its effect on the
# search is undecided. The error is measured at random points, not at those tried. Lines are 95% intervals, and grey
# marks changes too small to matter.
# ```
#
# A likely reason for the harm is that honest, wider forecasts send the search exploring, and so few steps leave no time
# to profit from it.
#
# ## Which metric foretells utility?
#
# Finally the proposal's own question. If forecasters differ in accuracy, any metric that sees accuracy ranks them well,
# which teaches nothing about calibration. So we take each Gaussian network of the first section, and make from it
# {glue:text}`forecasters` forecasters that all share its median, so that their point predictions are equally accurate. They differ in their spread, in having heavy or
# skewed tails, and in whether the spread follows the features.
#
# On half of the test rows we compute four metrics. One is the calibration error. The *threshold error* is the
# calibration error within the two sides of a threshold decision, as in {eq}`eq-threshold`, averaged over many
# decisions. *Sharpness* is the mean width of the 90% interval. The *continuous ranked probability score* (CRPS) is a
# proper score of the whole distribution. On the other half we measure the loss of three tasks: guarding against a rare
# low value, guarding against a rare high one, and ordering when a shortage costs nineteen times a surplus (*Safe
# order*). If the tasks rank the forecasters differently, no one metric can rank them for all.

# %% tags=["hide-input"]
rankings = chapter.study("rankings", study.rankings, **protocol, **training, parts=["names"])
chapter.figure("agreement", figures.rankings(rankings))
chapter.figure("foretelling", figures.foretelling(rankings))
chapter.decide(claims.RANKINGS)
guides = {"crps": "CRPS", "error": "Calibration error", "same": "Same task", "other": "Other tasks"}
chapter.quote(
    ".2f", **{f"{key}_guide": level(rankings, "mean", m).mean for key, m in guides.items()}
)
chapter.quote(forecasters=2 * len(measures.SCALES) * len(measures.SHAPES))
chapter.finish(
    our_profit=level(tight, "profit", "Ours"),
    online_cost_ratio=ratio(drift, "cost", "Online", "Once"),
    crps_rank_correlation=level(rankings, "mean", "CRPS"),
    calibration_rank_correlation=level(rankings, "mean", "Calibration error"),
)

# %% [markdown]
# ```{glue:figure} foretelling
# :name: fig-foretelling
# :alt: The mean rank correlation with a task's loss, for four metrics, the same task and the other tasks. The same task's is highest.
#
# On the real data sets, no general metric foretells a task's loss as well as that task's own loss on other rows. Lines are 95% intervals.
# ```
#
# The calibration error's rank correlation with a task's loss is {glue:text}`error_guide`, and the CRPS's is {glue:text}`crps_guide`. The CRPS's lead is about
# the least that would matter, and another run could fall short of it. A task agrees with itself at {glue:text}`same_guide`, and with the other tasks at {glue:text}`other_guide`.
#
# ```{glue:figure} agreement
# :name: fig-agreement
# :alt: Two tables of rank correlations between four metrics or three tasks and the three tasks' losses, coloured by size.
#
# On both data sets the CRPS is the steadiest guide among the four metrics, but a task's own loss on the first half of the
# rows (the diagonal of the last three lines) is a better one. *Rare high* and *Safe order* agree with each other, and
# not at all with *Rare low*. Each entry is the rank correlation, across forecasters, between that line's
# measure on the first half and that column's loss on the second, averaged over folds.
# ```
#
# ## Where we differ from the source
#
# - The proposal states the umbrella problem and cites the others; the experiments are all ours. The demand data of the
#   paper on HDR recalibration {cite:p}`chung2024sampling` is not public, so the restaurant and the bakeries stand in
#   for it, under invented prices.
# - We know threshold calibration from the proposal's account. Weighting the two sides by size, and stopping once the
#   worst error is under twice its chance level, are our choices. Decision recalibration follows its authors' code.
# - Orders maximise the mean profit over {glue:text}`order_draws` samples, or three times as many where a shortage is ruinous, which costs every method a little.
# - The optimisation study is far smaller than either of the cited ones, and cannot settle their dispute. It refits an isotonic
#   map at each step, where {cite:t}`deshpande2024online` recalibrate online, so its claims are ours and not theirs.
#
# ## Exercises
#
# **Exercise 1.** A loaf costs 1 and sells for 3, and leftovers are lost. Show that the best order is a quantile of demand. Which?
# Check with `Inventory`.

# %% tags=["solution"]
# One more loaf costs 1, and earns 3 if demand exceeds the order. So stop at the 2/3 quantile.
demand = np.random.default_rng(0).gamma(5, 10, 600)
order = Inventory(price=[3], cost=[1]).order(JointSampleForecast(demand[None, :, None]))
print(f"The quantile is {np.quantile(demand, 2 / 3):.0f}, and the order {order[0, 0]:.0f}.")

# %% [markdown]
# **Exercise 2.** A third forecaster ignores the signal, and always announces $\mathcal{N}(0, 2)$. Is it calibrated? Does it foresee
# its loss? Does it lose less than the overeager one?

# %% tags=["solution"]
# Yes, yes and no. Calibration lets you believe a forecast, but does not make it informative.
y, overeager = measures.overeager(20_000, seed=2)
blind = GaussianForecast(np.zeros(len(y)), overeager.std)
for name, f in {"Blind": blind, "Overeager": overeager}.items():
    loss, error = umbrella.loss_gap(y, f), metrics.calibration_error(y, f)
    print(f"{name}: error {error:.3f}, expects {loss.predicted:.2f}, loses {loss.realised:.2f}")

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
