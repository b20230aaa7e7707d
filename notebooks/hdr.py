# %% [markdown]
# # Right marginals, wrong joint
#
# A forecast of several targets can be calibrated in each of them and still be wrong about how they move together.
# Section 2.3 of the proposal {cite:p}`chung2025proposal,chung2024sampling` claims that *highest density regions* expose
# this, that correcting the forecast and then resampling its samples repairs it, and that the repaired samples predict
# better.
#
# We find that the first two hold: the regions come to hold what they promise. In simulation the correction also recovers a correlation that the forecast
# missed, but on our real data the samples gain too little accuracy to matter. The published repair fails with many targets, and on
# the authors' own forecasts it leaves much of the error. Our version, which moves samples instead of choosing among them, leaves in both
# cases no more error than chance would.

# %% tags=["hide-cell"]
import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import chi2

from calibthesis import JointGaussianForecast, metrics
from calibthesis.experiments.hdr import claims, drawings, figures, measures, study
from calibthesis.hdr import GaussianAdjuster, HDRRecalibrator
from calibthesis.pipeline.estimates import level, overview, ratio, typical
from calibthesis.pipeline.report import Chapter
from calibthesis.plots import plot_reliability

chapter = Chapter("hdr")

# %% tags=["parameters"]
device = chapter.parameters["device"]
seed = chapter.parameters["seed"]
samples = chapter.parameters["samples"]
demo_rows = chapter.parameters["demo_rows"]
dimensions = chapter.parameters["dimensions"]
scale_rows = chapter.parameters["scale_rows"]
scale_samples = chapter.parameters["scale_samples"]
datasets = chapter.parameters["datasets"]
mixture_datasets = chapter.parameters["mixture_datasets"]
max_rows = chapter.parameters["max_rows"]
folds = chapter.parameters["folds"]
max_epochs = chapter.parameters["max_epochs"]
overfit_epochs = chapter.parameters["overfit_epochs"]
rollout_datasets = chapter.parameters["rollout_datasets"]
periods = chapter.parameters["periods"]
rollout_starts = chapter.parameters["rollout_starts"]

# %% [markdown]
# ## A correlation with the wrong sign
#
# A vector has no quantiles, so to check a forecast of one we first reduce it to a number. Any *projection* $g$ will do:
# the forecast is calibrated under $g$ if $g(x, y)$ is a typical sample of $g(x, \hat Y)$, where $\hat Y$ follows the
# forecast (Eq. 2.11). Taking one coordinate gives *marginal* calibration, which is blind to dependence.
#
# Taking the forecast's density $\hat f$ sees more. A *highest density region* (HDR) of probability $p$ is the smallest set to
# which the forecast gives probability $p$. The *HPD value* of an observation is the probability of the smallest such region
# that holds it:
#
# $$ \mathrm{HPD}_x(y) = P\big( \hat f_x(\hat Y) \ge \hat f_x(y) \big). $$ (eq-hpd)
#
# A forecast is *HDR calibrated* if the region of probability $p$ holds a share $p$ of observations, for every $p$. Its *HDR
# error* is the mean gap between the two, like the [calibration error](calibration.ipynb) of one target.

# %% tags=["hide-input"]
seeds = range(seed, seed + samples)
examples = chapter.study("examples", study.simulated, measures.examples, demo_rows, seeds)
chapter.slider("correlations", drawings.correlations())
chapter.figure("mirrored", figures.mirrored(demo_rows))
chapter.decide(claims.MIRRORED)
for error in ("hdr_error", "marginal_error"):
    chapter.quote(".3f", **{f"mirrored_{error}": level(examples, error, "Mirrored").mean})

# %% [markdown]
# ```{glue} correlations-slider
# ```
#
# ```{glue:figure} correlations
# :name: fig-hdr-correlations
# :alt: Points along a rising diagonal, and an ellipse that crosses them. Many points lie outside it, in red.
#
# Whatever its correlation, this forecast is right about each target alone. But with the wrong sign, its 90% region
# misses far more than a tenth of the observations. Those are simulated, with a correlation of 0.8.
# ```
#
# ```{glue:figure} mirrored
# :name: fig-mirrored
# :alt: Observations along one diagonal and forecast samples along the other. Marginal reliability curves lie on the ideal line; the HDR curve lies far below it.
#
# Our version of the proposal's Figure 2.2, on simulated data. The forecast (blue) has the correlation of the
# observations (black) reversed. Each target alone is perfectly calibrated, but the regions hold too few points.
# ```
#
# The calibration error of each target alone is {glue:text}`mirrored_marginal_error`, and the HDR error is {glue:text}`mirrored_hdr_error`.
#
# ### What even the regions miss
#
# No one projection sees everything. Take two independent standard Gaussians, and give them both the same random sign. Each
# target is still a standard Gaussian, and the distance from the centre is unchanged. So a forecast of independence passes
# both tests so far. *Copula calibration* projects by the joint distribution function, and catches it.

# %%
rng = np.random.default_rng(0)
y = np.abs(rng.normal(size=(2000, 2))) * rng.choice([-1, 1], (2000, 1))
independent = JointGaussianForecast(np.zeros((2000, 2)), std=np.ones((2000, 2)))

print(f"marginal: {metrics.marginal_calibration_error(y, independent):.3f}")
print(f"HDR: {metrics.hdr_calibration_error(y, independent):.3f}")
print(f"copula: {metrics.copula_calibration_error(y, independent):.3f}")

# %% [markdown]
# ## The published repair
#
# Let $r$ be the density of the HPD values on held-out rows; it is flat for a calibrated forecast. The repaired forecast
# gives each contour of $\hat f$ the probability that it really received:
#
# $$ \hat f'(y) = \hat f(y)\; r\big(\mathrm{HPD}(y)\big). $$ (eq-hdr)
#
# ```{prf:algorithm} HDR recalibration (Algorithms 3 and 4)
# :label: alg-hdr
#
# To fit (Algorithm 3):
#
# 1. Correct the forecast by ADJUST, below.
# 2. Find the HPD value of each held-out observation, and make a histogram of them. That is $r$.
#
# To sample at a new input (Algorithm 4):
#
# 3. Draw a large *pool* of points from the corrected forecast, and sort them by HPD value into the histogram's bins.
# 4. Resample the pool, so that each bin gets the share that it had of the held-out observations.
# ```
#
# Here it is by hand, for a forecast that is too wide. For a standard Gaussian the HPD value is a $\chi^2$ probability of
# the squared distance.


# %%
def bin_of(points):
    return (10 * chi2.cdf((points**2).sum(axis=1), 2)).astype(int).clip(max=9)


y, pool = rng.normal(0, 0.6, (2000, 2)), rng.normal(size=(20_000, 2))
weights = np.bincount(bin_of(y), minlength=10)[bin_of(pool)]
by_hand = rng.choice(pool, 5000, p=weights / weights.sum())

fitted = HDRRecalibrator(adjust=False, method="resample", bins=10).fit(y, independent)
library = fitted.transform(independent[:50]).sample(100, 0)
print(f"The spread is {y.std():.2f}: by hand {by_hand.std():.2f}, the library {library.std():.2f}")

# %% [markdown]
# Resampling cannot move or tilt the regions. So a first step, called *ADJUST*, corrects a Gaussian forecast's mean, scale
# and correlation, by those of its held-out residuals.

# %%
y = rng.multivariate_normal([1, 0], [[4, 1.6], [1.6, 1]], size=2000)
residuals = y - independent.mean

adjusted = GaussianAdjuster().fit(y, independent).transform(independent[:1])
print("by hand", residuals.mean(axis=0).round(1), np.cov(residuals.T).round(1).tolist())
print("library", adjusted.mean[0].round(1), adjusted.cov[0].round(1).tolist())

# %% tags=["hide-input"]
chapter.figure("adjust", drawings.adjust())
chapter.figure("repair", figures.repair(demo_rows))
chapter.decide(claims.REPAIR, claims.PROPOSITIONS)
chapter.quote(",", demo_rows=demo_rows)

# %% [markdown]
# ```{glue:figure} adjust
# :name: fig-hdr-adjust
# :alt: Four panels of one tilted cloud of points. A small circle off to one side is moved onto it, stretched, and tilted to fit.
#
# ADJUST moves the forecast's 90% region onto the held-out observations, which are simulated here.
# ```
#
# ```{glue:figure} repair
# :name: fig-hdr-repair
# :alt: Two rows of three panels. In both the reliability curve ends on the diagonal, but only after adjustment do the resampled points lie along the observations.
#
# Our version of Figure 2.3, on simulated data. Top: resampling alone makes a biased, round forecast HDR calibrated, and
# leaves it biased and round. Bottom: after ADJUST, the resampled samples look like the data.
# ```
#
# (hdr-propositions)=
# ### The four propositions
#
# The paper on which this part of the proposal rests proves four results.
#
# 1. The true distribution is calibrated under every projection.
# 2. HDR calibration is calibration under one projection, the density. A reliability curve plots the observed share
#    against the stated level. A high density means a low HPD value, so a point $(p, q)$ on one notion's curve must be
#    $(1 - p, 1 - q)$ on the other's.
# 3. The *recalibration map*, which replaces each stated level by the share that it held on held-out rows, calibrates
#    the projected forecast.
# 4. The resampled samples are HDR calibrated.
#
# We check our implementation against each, on samples of {glue:text}`demo_rows` rows. The *error of chance* is the
# error that a calibrated forecast would show on so few. It is larger after recalibration, whose rows are a finite
# sample too. All four hold, to within that error.
#
# ## Our repair: moving samples instead of choosing them
#
# Resampling can only return points that the forecast drew. If the forecast is too narrow, the observations lie where it
# never draws, and the more targets there are the sooner that happens. For a Gaussian there is a way out. Its HPD value
# depends only on the distance from the mean, in standard deviations. So we keep each sample's direction, and give it a
# distance taken from the held-out rows. This *radial* recalibration is the Gaussian case of {cite:t}`dheur2025latent`,
# and the library's default.
#
# Our ADJUST differs too. It shrinks its estimates when rows are few, since a correlation matrix is otherwise mostly
# noise. And it keeps each of its three steps only if cross-validation shows a gain, because one wild row can ruin a
# scale. Last, we measure each held-out row's distance under an ADJUST that was fitted without that row, which the
# published method does not do.
#
# Here is the radial step by hand. A sample at the forecast's $p$-quantile of distance moves to the held-out rows'
# $p$-quantile.

# %%
y = rng.standard_t(5, (2000, 2))  # wider than the forecast, and with heavier tails
samples = rng.normal(size=(20_000, 2))

distance = np.linalg.norm(samples, axis=1, keepdims=True)
moved = samples / distance * np.quantile(np.linalg.norm(y, axis=1), chi2.cdf(distance**2, 2))

library = HDRRecalibrator(adjust=False).fit(y, independent).transform(independent[:1])
for name, points in {"by hand": moved, "the library": library.sample(20_000, 0)[0]}.items():
    print(f"{name}: 90% lie within {np.quantile(np.linalg.norm(points, axis=1), 0.9):.1f}")

# %% tags=["hide-input"]
chapter.figure("radial", drawings.radial())

# %% [markdown]
# ```{glue:figure} radial
# :name: fig-hdr-radial
# :alt: A few samples near the centre of a wide cloud of observations, each with an arrow pointing straight outward.
#
# Radial recalibration keeps each sample's direction and its rank in distance. So it can reach observations that the
# forecast would never have drawn.
# ```
#
# Here our whole method, ADJUST and then radial recalibration, repairs a forecast that is too narrow, and that takes two
# correlated targets for independent.

# %%
rng = np.random.default_rng(0)
y = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], size=2000)
forecast = JointGaussianForecast(np.zeros((2000, 2)), std=np.full((2000, 2), 0.5))

better = HDRRecalibrator().fit(y[:1000], forecast[:1000]).transform(forecast[1000:])

figure, ax = plt.subplots(figsize=(4.3, 3.6))
for name, f in {"Base": forecast[1000:], "Ours": better}.items():
    print(f"{name}: HDR error {metrics.hdr_calibration_error(y[1000:], f):.3f}")
    plot_reliability(y[1000:], f, ax=ax, label=name, color=figures.COLOURS[name])
ax.legend()
chapter.figure("at-work", figure)

# %% tags=["hide-input"]
scale_seeds = range(seed, seed + scale_samples)
scales = chapter.study("scales", study.scales, dimensions, scale_rows, scale_seeds)
chapter.figure("scales", figures.scales(scales))
chapter.decide(claims.SCALES)
most = scales.query("most and dataset == 'Three times too wide'")
for method in ("Published", "Ours"):
    chapter.quote(".2f", **{f"most_{method.lower()}": level(most, "error", method).mean})
chapter.quote(most=max(dimensions))
p_values = scales.query("method == 'Ours' and metric == 'p_value'").value
chapter.quote(rejected=(p_values <= 0.05).sum(), runs=len(p_values), scale_rows=scale_rows)

# %% [markdown]
# ```{glue:figure} at-work
# :name: fig-hdr-at-work
# :alt: Two reliability curves. The base forecast's lies far below the diagonal, and the repaired one's on it.
#
# After the repair, each region holds the share of new rows that it promises.
# ```
#
# The two methods part as the targets multiply. Below, each gets {glue:text}`scale_rows` calibration rows of a forecast
# that takes correlated targets for independent, and whose standard deviations are three times too small, or too large.
# *Marginal*, the proposal's baseline, recalibrates each target alone. With {glue:text}`most` targets and a forecast that is too wide, the
# published method's HDR error is {glue:text}`most_published`, and ours is {glue:text}`most_ours`. Resampling can narrow a forecast, so this is a second weakness. A likely cause,
# which we did not isolate, is that their ADJUST estimates a large correlation matrix without shrinking it, and that $r$ is then learned
# from the same rows.
#
# ```{glue:figure} scales
# :name: fig-scales
# :alt: HDR error against the number of targets. Our method stays at the level of chance; the error of the other two grows with the number of targets.
#
# On simulated data, radial recalibration stays at chance (grey) up to the most targets tried. A test of whether the
# error exceeds chance rejects it in {glue:text}`rejected` of {glue:text}`runs` runs, where it would reject a calibrated
# forecast about once in twenty. The published method beats the marginal one with several targets, and fails with many. Bands are 95% intervals.
# ```
#
# ## Real data
#
# Calibration is not accuracy, so we also measure the *energy score*, a proper score for samples of a vector. It rewards
# samples for lying near the observation and for differing from one another. Lower is better:
#
# $$ \mathbb{E}\|\hat Y - y\| - \tfrac12 \, \mathbb{E}\|\hat Y - \hat Y'\|. $$ (eq-energy)
#
# That hardly sees a wrong correlation. The *variogram score* does: for each pair of targets, it takes the squared error with which the
# samples predict $|y_d - y_e|^{1/2}$.
#
# On each of the data sets {glue:text}`tables` we predict several measured columns from the rest. Every row is tested once,
# in {glue:text}`folds` folds, and the other rows are dealt {glue:text}`shares` for training, stopping and
# recalibration. The *base* model is a network that predicts independent Gaussians. One version stops early, on held-out
# rows. The other trains for {glue:text}`overfit_epochs` epochs and overfits, which leaves more to repair.
# Beside the two whole methods, *Published* and *Ours*,
# we run each without its ADJUST, and our ADJUST with no radial step after it.

# %% tags=["hide-input"]
training = {"max_epochs": max_epochs, "device": device}
protocol = {"max_rows": max_rows, "folds": folds, "seed": seed} | training
real = chapter.study(
    "real", study.real, datasets, overfit_epochs=overfit_epochs, **protocol, parts=["names"]
)
chapter.figure("real", figures.real(real))
chapter.figure("accuracy", figures.accuracy(real))
chapter.decide(claims.REAL)
for method in ("Base", "Published", "Ours"):
    chapter.quote(".3f", **{f"{method.lower()}_error": level(real, "hdr_error", method).mean})
    chapter.quote(".3f", **{f"{method.lower()}_energy": typical(real, "energy", method)})
chapter.quote(".3f", chance=level(real, "hdr_expected", "Ours").mean)
without = "Published, no ADJUST"
chapter.quote(
    ".2f",
    adjust_real=ratio(real, "variogram", without, "Published").mean,
    adjust_simulated=ratio(
        examples, "variogram", f"Independent: {without}", "Independent: Published"
    ).mean,
)

columns = {"hdr_error": "HDR error", "hdr_expected": "Chance", "coverage": "90% covers"}
layout = columns | {"marginal_error": "Marginal error"}, {"energy": "Energy ÷ base"}, "Base"
chapter.table("by-base", overview(real, *layout, by="base"))
chapter.table("by-data", overview(real, *layout, by="dataset"))
chapter.quote(tables=", ".join(datasets), folds=folds, overfit_epochs=overfit_epochs)
chapter.quote(shares=" : ".join(f"{100 * share:.0f}" for share in study.SHARES))

# %% [markdown]
# ```{glue:figure} real
# :name: fig-hdr-real
# :alt: For two base networks and seven methods, the HDR error beside its chance level.
#
# On the real data sets, both whole methods bring the HDR error close to the level of chance (grey). Lines are 95% intervals.
# ```
#
# Over both networks the HDR error falls from {glue:text}`base_error` to {glue:text}`published_error` by the published method, and to
# {glue:text}`ours_error` by ours. Chance alone would leave {glue:text}`chance`.
# The figure averages each fold's error. The verdict on radial recalibration pools each data set's folds instead, since one
# fold's noise can hide a small bias.
#
# The overfitted network shows why the published method needs its ADJUST. That network's regions are far too small, and
# resampling cannot reach beyond its samples, so they must first be widened. Radial recalibration widens them unaided. Our
# ADJUST keeps only the corrections that improve the energy score, so alone it leaves most of the HDR error. With the
# few targets of these data sets, recalibrating each alone does about as well as the published method. With the sixteen of
# scm20d, below, it does not.
#
# ```{glue:figure} accuracy
# :name: fig-hdr-accuracy
# :alt: Each method's gain in energy score, and each ADJUST's gain in variogram score. All lie inside the band of changes too small to matter.
#
# On the real data sets no method changes the accuracy by enough to matter (grey). To the right is better, and lines are 95% intervals.
# ```
#
# The base model's energy score is {glue:text}`base_energy`, and after the published method it is {glue:text}`published_energy`. Nor does ADJUST
# improve accuracy here: without it the variogram score is {glue:text}`adjust_real` times that with it. This test can show a gain, where there is a strong
# correlation to find. For the simulated targets at the top of this chapter, forecast as independent, the same ratio is {glue:text}`adjust_simulated`.
#
# ````{dropdown} The numbers, by network and by data set
# Cells are means ± half their 95% intervals. *Conformal* makes each region as large as it had to be to hold the
# promised share of the recalibration rows. That guarantees its coverage, but gives no samples.
#
# ```{glue} by-base
# ```
#
# ```{glue} by-data
# ```
# ````
#
# (hdr-authors)=
# ### On the authors' own forecasts
#
# The authors' repository {cite:p}`chung2024code` holds their base forecasts for one data set, scpf, in five splits. The
# first table below repairs those. Its column *Authors' code* is **quoted** from a separate run of that code on the same
# forecasts. The second table repeats our study on scm20d, which has 16 targets. Its rows are successive days, which we
# shuffle, so it shows the method's reach and not a forecast of the future. These are the stored results of a frozen
# stage, so that building the book needs neither download.
#
# ```{include} ../../results/benchmarks/hdr_authors.md
# ```
#
# Our implementation of the published method matches the authors' code. On their forecasts that method leaves several
# times the error of chance, though very unevenly between splits, while ours leaves none that can be seen. The fault
# lies with their ADJUST: on these forecasts resampling does better without it. The five splits share their rows, so the
# intervals of the first table are somewhat too narrow.
#
# ### A base that is not Gaussian
#
# A mixture density network predicts a mixture of Gaussians. *Resampled* chooses among its samples, as the proposal
# does. *Ours* moves each sample towards or away from the mean of its own component, and so can widen the mixture too.
# The mixture does model the dependence between targets. The marginal method keeps that if it moves each coordinate of a joint sample, and throws it
# away if it draws each target afresh. Either way it returns samples with no density, so it has no regions to score. The
# table is for {glue:text}`mixture_tables`.

# %% tags=["hide-input"]
mixture = chapter.study("mixture", study.mixtures, mixture_datasets, **protocol, parts=["names"])
chapter.table("mixture", overview(mixture, *layout))
chapter.quote(mixture_tables=", ".join(mixture_datasets))

# %% [markdown]
# ```{glue} mixture
# ```
#
# *Resampled* and *Ours* bring the HDR error to about the level of chance here too, and leave the energy score where it was.
# Drawing the targets independently throws away what the mixture had learned, and makes the samples worse.
#
# ## Running a model forward
#
# The proposal tests on the dynamics of a fusion plasma. That data is not public, so **river flows stand in for it**. A
# network predicts the next six hours' change at eight gauges. We take one such network, and an *ensemble*: the equal mixture of
# {glue:text}`members` of them, trained from different seeds. The published method needs a Gaussian, so it gets one with the ensemble's means
# and spreads. Ours takes the mixture as it is.
#
# We test on {glue:text}`periods` successive periods, and before each one train and recalibrate anew on the past. First we judge one step. Then
# comes a *rollout*, in which the model is fed its own samples for two days.

# %% tags=["hide-input"]
rivers = chapter.study("rollouts", study.rivers, periods, rollout_starts, seed, **training)
ensemble = rivers.query("dataset == 'Ensemble'")
chapter.figure("one-step", figures.one_step(rivers))
chapter.figure("rollouts", figures.rivers(ensemble))
chapter.decide(claims.RIVERS)
for method in ("Base", "Published", "Ours"):
    chapter.quote(".2f", **{f"step_{method.lower()}": level(ensemble, "hdr_error", method).mean})
chapter.quote(periods=periods, members=study.MEMBERS)

# %% [markdown]
# ```{glue:figure} one-step
# :name: fig-one-step
# :alt: For one network and for the ensemble, each recalibration's gain in HDR error, with wide intervals.
#
# One step ahead on river flows, each recalibration lowers the HDR error on average, but the periods differ greatly. To the right is
# better, lines are 95% intervals, and grey marks differences too small to matter.
# ```
#
# The ensemble's HDR error is {glue:text}`step_base`. The published method leaves {glue:text}`step_published`, and ours {glue:text}`step_ours`. Both are far
# above what they reach on shuffled rows, since a river changes between the period that teaches the correction and the one that tests it. With
# so few periods we cannot tell the published method's gain from none. Successive periods also share rows of their past, so these
# intervals are, if anything, too narrow.
#
# ```{glue:figure} rollouts
# :name: fig-rollouts
# :alt: Relative energy score and coverage against hours ahead, for the ensemble and two recalibrations.
#
# As the ensemble is rolled out, each gauge's 90% interval covers less and less. The published method covers less than the ensemble itself, and
# ours about as much. A gain in energy score would show as a ratio above 1: the published method has none that matters, and for ours we cannot tell. Bands are 95% intervals over periods.
# ```
#
# ## An estimator that depends on the order of samples
#
# One way to estimate {eq}`eq-energy` is to split the samples in half, measure the first half against $y$, and the two
# halves against each other. That is sound for samples in random order. But resampling by bins naturally returns them
# densest first, and then the first half is the core and the second the tail. Here are the same samples in both orders,
# with distances raised to the power 1.7, as in the authors' code.

# %% tags=["hide-input"]
orders = chapter.study("orders", study.simulated, measures.order_of_draws, scale_rows, seeds[:5])
table = overview(orders, {"halves": "Split halves", "pairs": "All pairs"})
chapter.table("orders", table.rename_axis("Forecast and samples"))
chapter.quote(max_rows=f"{max_rows:,}" if max_rows else "all their")
chapter.finish(
    our_hdr_error=level(real, "hdr_error", "Ours"),
    published_hdr_error=level(real, "hdr_error", "Published"),
    our_energy_ratio=ratio(real, "energy", "Ours", "Base"),
    published_energy_ratio=ratio(real, "energy", "Published", "Base"),
)

# %% [markdown]
# ```{glue} orders
# ```
#
# In random order the two estimators agree. With the densest samples first, the split estimator scores a forecast of double
# the true width better than the true one, and gives it a negative value, which no energy score can take. The authors' code has this
# estimator, and does not shuffle the samples that it resamples. We do not know whether their published tables were
# computed that way. Ours use all pairs, and `sample` returns samples in random order.
#
# ## Where we differ from the source
#
# - We have not seen the paper's tables. Only the study of scpf is a replication, and it is of the authors' code.
# - Data sets are sampled down to {glue:text}`max_rows` rows, and targets are divided by their standard deviations.
# - *Published* uses the authors' ADJUST, which widens a standard deviation by a factor of at most 3, and their 100
#   bins. It resamples from pools of 1,000 samples. Their code keeps part of a pool of 50,000, which reaches further into
#   the tails, and the version of SciPy that it pins ignores that limit of 3. Neither difference bears on a forecast that is too wide.
# - The rollouts and the variogram score are our tests. We chose to judge ADJUST by that score on finding that the energy score hardly sees dependence.
# - After HDR recalibration, regions are contours of the adjusted *base* density, as in the proposal. The HDR errors
#   that we report are those of these regions, which need not be the densest ones of the repaired density {eq}`eq-hdr`.
#   For a mixture, ours are ellipsoids around the moved components.
#   The marginal method is judged on the contours of its own recalibrated density.
#
# ## Exercises
#
# **Exercise 1.** A Gaussian forecast is too narrow by a fifth in every direction. What share of observations does its 90% region
# hold with one target? With 10, and with 100?

# %% tags=["solution"]
# The region ends at a χ² quantile of the squared distance, and that distance concentrates.
for targets in (1, 10, 100):
    print(f"In dimension {targets}: {chi2.cdf(0.8**2 * chi2.ppf(0.9, targets), targets):.1%}")

# %% [markdown]
# **Exercise 2.** For the same forecast, what share of observations lies beyond the farthest of 1,000 samples, and so out of the
# reach of resampling? Why does radial recalibration not mind?

# %% tags=["solution"]
# The farthest sample lies near the 0.999 quantile. Moving samples needs none to lie out there.
for targets in (1, 10, 100):
    print(f"In dimension {targets}: {chi2.sf(0.8**2 * chi2.ppf(0.999, targets), targets):.1%}")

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
