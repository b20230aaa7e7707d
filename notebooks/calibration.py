# %% [markdown]
# # What calibration is, and how to check it
#
# A forecast says that a value will stay below some mark nine times in ten. Does it? And if it does on average, does it
# for everyone? Section 2.1 of the thesis proposal {cite:p}`chung2025proposal` sets out these notions. It then claims
# that the usual way to train a quantile network, on the *pinball loss*, gives overconfident forecasts, and that a new
# *calibration loss* does better.
#
# We find that a forecast can be calibrated on average and wrong everywhere. Groups of rows defined by the features show
# this, but random groups do not. On real data the pinball loss does give overconfident networks. With the paper's training settings, those
# trained on the calibration loss are better calibrated, but they too are overconfident, and less accurate. Recalibrating on held-out rows does more than changing the loss.

# %% tags=["hide-cell"]
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import torch
from scipy.stats import norm

from calibthesis import GaussianForecast, metrics
from calibthesis.data.synthetic import patients
from calibthesis.experiments.calibration import claims, drawings, figures, study
from calibthesis.pipeline.estimates import level, overview, ratio, typical
from calibthesis.pipeline.report import Chapter
from calibthesis.plots import plot_reliability
from calibthesis.quantile import calibration_loss
from calibthesis.recalibrate import ConformalRecalibrator

chapter = Chapter("calibration")

# %% tags=["parameters"]
device = chapter.parameters["device"]
seed = chapter.parameters["seed"]
samples = chapter.parameters["samples"]
demo_rows = chapter.parameters["demo_rows"]
null_rows = chapter.parameters["null_rows"]
null_repeats = chapter.parameters["null_repeats"]
toy_sizes = chapter.parameters["toy_sizes"]
toy_validation = chapter.parameters["toy_validation"]
toy_samples = chapter.parameters["toy_samples"]
toy_epochs = chapter.parameters["toy_epochs"]
datasets = chapter.parameters["datasets"]
max_rows = chapter.parameters["max_rows"]
folds = chapter.parameters["folds"]
max_epochs = chapter.parameters["max_epochs"]

# %% [markdown]
# ## Count how often it holds
#
# To check a 90% quantile, count the observations that fall below it. Do that at every level, and plot the share against
# the level: this is a *reliability curve*. Its mean distance from the diagonal is the *calibration error*. Here it is by
# hand, for a forecast that is half as wide as it should be.

# %%
y = np.random.default_rng(0).normal(0, 1, 2000)
forecast = GaussianForecast(mean=np.zeros(2000), std=np.full(2000, 0.5))

p = np.arange(1, 100) / 100
shares = (y[:, None] <= 0.5 * norm.ppf(p)).mean(axis=0)
by_hand = np.abs(shares - p).mean()
print(f"by hand {by_hand:.4f}, the library {metrics.calibration_error(y, forecast):.4f}")

# %% tags=["hide-input"]
chapter.slider("spreads", drawings.spreads())

# %% [markdown]
# ```{glue} spreads-slider
# ```
#
# ```{glue:figure} spreads
# :name: fig-spreads
# :alt: A reliability curve against the diagonal. For a forecast that is too narrow it is flatter than the diagonal.
#
# A forecast that is too narrow has a flat reliability curve, since too many observations fall in both of its tails. One
# that is too wide has a steep curve. Both the truth and the forecast are Gaussian.
# ```
#
# ## Three forecasts of one curve
#
# A forecast gives each row $x$ a distribution $\hat F_x$, with quantiles $\hat Q_p(x)$. We start where the truth $F_x$
# is known, on the authors' toy problem {cite:p}`chung2021code`: a wavy curve with uniform noise, whose width differs
# between the four quarters of the range. One forecaster knows the truth. One never looks at $x$. One knows the curve
# but halves the noise.

# %% tags=["hide-input"]
notions = chapter.study("notions", study.notions, demo_rows, range(seed, seed + samples))
chapter.figure("three", figures.three_forecasters(demo_rows))
chapter.decide(claims.NOTIONS)
headings = {
    "calibration_expected": "Average: expected by chance",
    "calibration_error": "Average",
    "interval_calibration_error": "Interval",
    "distribution": "Distribution",
    "random_groups": "Worst random tenth",
    "deciles": "Worst decile of x",
    "worst_group_error": "Worst group found by search",
    "individual": "Individual",
    "sharpness": "Sharpness (90% width)",
    "check_score": "Check score",
    "interval_score": "Interval score",
    "crps": "CRPS",
}
chapter.table("notions", overview(notions, headings).T.rename_axis("Measure"))
chapter.quote(",", samples=samples, demo_rows=demo_rows, null_rows=null_rows, repeats=null_repeats)

# %% [markdown]
# ```{glue:figure} three
# :name: fig-three
# :alt: Three columns, one per forecaster, each with intervals over x, a reliability curve and a PIT histogram. The first two follow the diagonal; the third does not.
#
# The forecast that ignores $x$ is useless, yet as well calibrated on average as the truth. Top: medians, with 50% and
# 90% prediction intervals. Middle: reliability curves. A
# calibrated curve stays wholly within the thin grey band 95 times in 100. Bottom: histograms of the PIT values, defined
# below. Their band is for each bar alone, so the odd bar falls outside it.
# ```
#
# Everything here rests on the *probability integral transform* (PIT) $u = \hat F_x(y)$, the level at which the
# observation fell. Under a true forecast $u$ is uniform, whatever we know about $x$. Each notion of calibration asks
# for that on some collection of sets $S$:
#
# $$ P\big(Y \le \hat Q_p(X) \;\big|\; X \in S\big) = p \quad \text{for all } p. $$ (eq-calibration)
#
# | Notion (the proposal's equation) | The sets $S$ | In `metrics` |
# |---|---|---|
# | Average (Eq. 2.2) | all rows together | `calibration_error` |
# | Interval | all rows, for central intervals in place of quantiles | `interval_calibration_error` |
# | Distribution | rows that got the same forecast | `distribution_calibration` |
# | Group | groups named beforehand | `group_calibration` |
# | Adversarial group (Eq. 2.3) | every set of positive probability | `adversarial_group_calibration`, `worst_group` |
# | Individual (Eq. 2.1) | each $x$ alone; measurable only if the truth is known | `individual_calibration_error` |
#
# An error is the gap between the two sides of {eq}`eq-calibration`, averaged over $p$. Calibration says nothing of how
# informative a forecast is. *Sharpness*, the width of an interval, measures that and nothing more. A *proper score*
# {cite:p}`gneiting2007strictly` weighs both, and is least in expectation for the truth. The check score, or pinball
# loss, is the one for a quantile,
#
# $$ \rho_p(y, q) = (y - q)\,(p - \mathbb{1}[y < q]). $$ (eq-pinball)
#
# Twice its integral over $p$ is the *continuous ranked probability score* (CRPS). The interval score is an interval's
# width, plus a charge for each observation outside it. We average it over central intervals, and [the next
# chapter](quantile-theory) gives its formula. The log score, $-\log \hat f_x(y)$, needs a density, and is infinite for
# the narrow forecaster, which rules out values that occur. Here are the rest, as means ± half their 95% intervals over
# {glue:text}`samples` samples of {glue:text}`demo_rows` rows. The first line is the error expected by chance, and the
# next seven are calibration errors. *Distribution* groups the rows by their forecast's median and width. The *worst
# random tenth* is the worst of 20 random groups, each a tenth of the sample. The search is described below. A group is
# smaller than the sample, so chance gives it a larger error than the first line shows.
#
# ```{glue} notions
# ```
#
# Even the truth has errors, because a finite sample is never exactly uniform. On $n$ rows chance alone gives an average
# error near $0.313/\sqrt{n}$. This book prints that level beside its errors.
#
# ### Calibrated on average, but not given the forecast
#
# *Distribution calibration* asks more than the average kind, and needs no features: among the rows that got the same
# forecast, that forecast must be right. Let a forecaster see a signal $s$ and announce $\mathcal{N}(2s, 2)$, a Gaussian of mean $2s$ and variance 2, where the
# truth is $\mathcal{N}(s, 1)$. Its errors really are $\mathcal{N}(0, 2)$, so average and interval calibration find nothing.
# But its high forecasts are too high, and its low ones too low.

# %%
rng = np.random.default_rng(0)
signal = rng.normal(size=6000)
y, overeager = rng.normal(signal), GaussianForecast(2 * signal, np.full(6000, np.sqrt(2)))

print(f"average: {metrics.calibration_error(y, overeager):.3f}")
print(f"interval: {metrics.interval_calibration_error(y, overeager):.3f}")
print(f"given the forecast: {metrics.distribution_calibration(y, overeager).error.mean():.3f}")

# %% [markdown]
# (sharper-than-truth)=
# ### Sharper than the truth, and calibrated
#
# The proposal says that a forecast sharper than the true noise can never be calibrated. That fits our third forecaster,
# which is too narrow on every row. But sharpness is a *mean* width, and errors can cancel. Let half the rows have
# Gaussian noise of standard deviation 10, and half of 1. Asked for the quantile of level $p$, announce the true one of
# level $p + b(p)$ for the first half, and of $p - b(p)$ for the second, where $b(p) = \sin(2\pi p) / 4\pi$. For
# example, the quartiles announced for the noisy half are its true quantiles at 0.33 and 0.67, which lie too close
# together.

# %% tags=["hide-input"]
chapter.study("counterexample", study.sharper_counterexample)
chapter.decide(claims.SHARPER, claims.GROUPS)
chapter.figure("groups", figures.groups(demo_rows))
for key, method in {"blind": "Ignores x", "true": "Truth"}.items():
    for groups in ("random_groups", "deciles"):
        chapter.quote(".3f", **{f"{groups}_{key}": level(notions, groups, method).mean})
worst_group = partial(level, notions, "worst_group_error")
chapter.quote(
    ".3f", searched_blind=worst_group("Ignores x").mean, searched_true=worst_group("Truth").mean
)

# %% [markdown]
# Over both halves the level is exactly $p$, and the narrowing of the noisy half outweighs the widening of the quiet
# one. So "sharpest subject to calibration" does not lead to the truth, unless the calibration is of a stronger kind.
#
# ## Random groups cannot see $x$
#
# Adversarial group calibration concerns *every* large enough subset. The authors' code approximates it by the worst of
# some random subsets. But a random subset is a small copy of the whole, and it inherits the whole's calibration.
#
# ```{glue:figure} groups
# :name: fig-groups
# :alt: Above, two nearly equal curves of error against random group size. Below, errors by decile of x, which are many times larger for the forecast that ignores x.
#
# On the toy problem, random groups cannot tell the truth from a forecast that ignores $x$. Groups defined by $x$ can.
# Top: the worst of 20 random groups, averaged over repeats. Their rows are drawn with replacement, so even a
# full-sized group differs from the sample. Bottom: grey bars show the error expected by chance.
# ```
#
# In the worst random tenth, the forecast that ignores $x$ has an error of {glue:text}`random_groups_blind`, and the truth {glue:text}`random_groups_true`. In the
# worst decile of $x$ they have {glue:text}`deciles_blind` and {glue:text}`deciles_true`.
#
# Deciles work here because there is one feature. With many, someone has to find the bad region. `worst_group` searches
# ranges and labels of one or two features on half of the rows, and then tests the winner on the other half, which keeps
# its p-value honest. It gives the blind forecaster {glue:text}`searched_blind` and the truth
# {glue:text}`searched_true`. Below, it is asked about a forecast that is right for everyone except smokers over 52,
# whose costs vary three times as much as it thinks.

# %%
clinic = patients(2 * demo_rows, seed=0, std_ratio=3)
forecast = GaussianForecast(mean=clinic.X.age / 10, std=np.ones(len(clinic.y)))

found = metrics.worst_group(clinic.y, forecast, clinic.X)
print(f"{found.description}: error {found.error:.3f}, by chance {found.expected:.3f}")

figure, ax = plt.subplots(figsize=(4.3, 3.6))
older_smokers = (clinic.X.smoker & (clinic.X.age > 52)).to_numpy()
plot_reliability(clinic.y, forecast, ax=ax, label="Everyone", color="0.4")
plot_reliability(clinic.y[older_smokers], forecast[older_smokers], ax=ax, label="Older smokers")
ax.legend()
chapter.figure("at-work", figure)

# %% tags=["hide-input"]
cases = list(study.CASES)
rates = chapter.study(
    "rejections", study.rejections, cases, null_rows, null_repeats, parts=["cases"]
)
table = rates.pivot_table("value", "dataset", "metric", sort=False)
table = table.rename(index=study.CASES, columns={"band": "leaves the band"})
chapter.table("rates", table.rename_axis("Forecast"), ".1%")
chapter.quote(".1%", rate_margin=1.96 * np.sqrt(0.05 * 0.95 / null_repeats))

# %% [markdown]
# ```{glue:figure} at-work
# :name: fig-clinic
# :alt: Two reliability curves. That of all patients lies near the diagonal, and that of older smokers is much flatter.
#
# On simulated patients, a fault that hardly shows overall is plain among the older smokers, where we put it. The grey band
# that shows is the range of chance for the older smokers. The band for everyone is narrower, and lies inside it.
# ```
#
# The library has three tests. `calibration_test` asks whether the average error exceeds chance. The *band* asks whether
# the reliability curve leaves the grey band at any level. `worst_group` is the search above. A test that cries wolf is
# worthless, so we count their false alarms. Each line below is {glue:text}`repeats` fresh samples of
# {glue:text}`null_rows` patients, tested at the 5% level. A valid test should reject the first two forecasts 5% of the
# time, give or take {glue:text}`rate_margin`. In the second line the target is a small Poisson count in place of a
# cost, so ties abound; `pit` breaks them at random. In the last line the older smokers' costs vary twice as much as
# forecast.
#
# ```{glue} rates
# ```
#
# The last line shows what each test is for. A fault in one group hardly moves the average error, so `calibration_test`
# seldom notices. The band does, because it is narrowest in the tails, where the surprises land. Only `worst_group` says
# who is affected.
#
# ## A lower pinball loss can be worse calibrated
#
# ```{prf:proposition} Proposition 1 of section 2.2
# :label: prop-pinball
#
# If a quantile model $f$ has no calibration error on a finite data set, some other model $g$ has a lower pinball loss
# on it at every level, and a larger calibration error.
# ```
#
# The proposal refers to {cite:t}`chung2021beyond` for the proof, so here is a construction of our own. Let
# $g_p(x_i) = \max(f_p(x_i), y_i)$. A row at or below its quantile keeps its loss. A row above it now has none, and
# since $f$ is calibrated a share $1 - p$ of rows were above. So the loss falls at every level. But now every
# observation is at or below every quantile. The construction needs rows that $x$ can tell apart: if all had the same
# $x$, a calibrated $f$ would already be optimal.

# %% tags=["hide-input"]
rivals = chapter.study("proposition", study.proposition_1)
chapter.figure("proposition", figures.proposition(rivals))
chapter.decide(claims.PROPOSITION)

# %% [markdown]
# ```{glue:figure} proposition
# :name: fig-proposition
# :alt: Above, the pinball loss by level, which is lower for g everywhere. Below, the observed share by level, which is ideal for f and always one for g.
#
# On 100 rows of the toy problem, $g$ has the lower loss at every level, and is as badly calibrated as can be.
# ```
#
# This is a statement about memorising the training rows. On new rows the pinball loss is proper, and only the truth
# minimises it. Whether real training goes astray is a question for experiment.
#
# ## Two losses on the toy problem
#
# *Simultaneous quantile regression* (SQR) trains one network for all levels, on the pinball loss at random ones. *Cali*
# trains the same network on the proposal's calibration loss (Eq. 2.5). That looks at the share $\hat p$ of a batch that
# lies below the quantile. If the share is too small it raises the quantile, and if too large it lowers it. A bar is a
# mean over the batch, and $(z)_+ = \max(z, 0)$:
#
# $$ \begin{aligned} \mathcal{C} = {} &\mathbb{1}[\hat p < p]\; \overline{(y - \hat Q_p)_+} \\ + {} &\mathbb{1}[\hat p > p]\; \overline{(\hat Q_p - y)_+}. \end{aligned} $$ (eq-cali)
#
# In training, like the authors' code, we also multiply each level's term by the gap $|\hat p - p|$. The loss is then near zero for any
# forecast that is calibrated on average, however wide. Here is {eq}`eq-cali` by hand, without that factor, for a 90% quantile that is too low.

# %%
y, quantile = torch.arange(10.0), torch.full((10,), 6.5)

share = (y <= quantile).float().mean()  # 0.7, so the rows above must pull the quantile up
by_hand = (y - quantile).relu().mean() if share < 0.9 else (quantile - y).relu().mean()
library = calibration_loss(y, quantile[:, None], torch.tensor([0.9]))
print(f"by hand {by_hand:.3f}, the library {library:.3f}")

# %% [markdown]
# The proposal's Figure 2.1 reports that SQR's test loss keeps falling while its calibration gets worse, that it ends
# sharper than the noise allows, and that Cali ends wider and better calibrated. We train both with the authors' network
# and settings. They do not record their number of training rows, so we try three.
#
# Their stopping rule judges each network by its own loss on validation rows. Training stops after 200 epochs with no
# improvement, or at a limit, and the best epoch is kept. Validation picks a lucky epoch, so to follow the trend we compare epochs
# that nothing picked: if epoch 1,000 is kept, *early* means epochs 250 to 500, and *late* 750 to 1,000.
# Since the truth is known, we compute every score exactly, with no noise from test rows. The training rows are still a
# finite sample, so even quantiles that fit them perfectly would have an error of about $0.313/\sqrt{n}$.

# %% tags=["hide-input"]
toy, curves = chapter.study(
    "toy",
    study.toy_training,
    toy_sizes,
    toy_validation,
    toy_samples,
    seed,
    max_epochs=toy_epochs,
    device=device,
    parts=["sizes"],
)
chapter.figure("training", figures.training(curves))
chapter.figure("early-late", figures.early_and_late(toy))
chapter.decide(claims.TOY)
for stage in ("early", "late"):
    chapter.quote(".3f", **{f"{stage}_loss": typical(toy, "loss", f"SQR, {stage}")})
    chapter.quote(".3f", **{f"{stage}_error": level(toy, "error", f"SQR, {stage}").mean})
chapter.quote(toy_validation=toy_validation)

# %% [markdown]
# ```{glue:figure} training
# :name: fig-training
# :alt: Pinball loss, calibration error and interval width against epoch for SQR and Cali, at three training sizes.
#
# Our version of the proposal's Figure 2.1. SQR ends near the true width, or below it with the fewest rows, while Cali stops early and wide. Each line is
# a fresh sample, and its dot is the epoch that validation chose.
# ```
#
# ```{glue:figure} early-late
# :name: fig-early-late
# :alt: For three training sizes and their mean, the ratio of SQR's late loss to its early loss, and the rise in its calibration error.
#
# On the toy problem SQR's loss falls at every size, while its calibration worsens with the fewest rows. Lines are 95% intervals, and grey marks changes too small to matter.
# ```
#
# From early to late, SQR's pinball loss falls from {glue:text}`early_loss` to {glue:text}`late_loss`, while its calibration error rises from {glue:text}`early_error` to
# {glue:text}`late_error`. The rise is real, and falls just short of what would matter. It comes mostly from the smallest samples. Only there does SQR end sharper
# than the truth, and over all sizes that difference is negligible: one feature leaves a network little room to memorise. Real data sets give it more.
#
# Cali does end far wider than the truth. Its loss is small for any forecast that is calibrated on average, so validation sees no reason to go on learning the curve. Whether it ends
# better calibrated than SQR, these samples cannot tell.
#
# ## Real data, before and after recalibration
#
# This part of the proposal summarises a paper {cite:p}`chung2021beyond`. We take that paper's four smallest data sets,
# its proportions of training, validation and test rows, and its stopping rule. Every row is tested once,
# in {glue:text}`folds` folds, and never by a model that trained on a copy of it.
#
# A model that is miscalibrated on average is easy to repair, given rows that it has not trained on. *Conformal
# recalibration* takes the errors $y - \hat Q_p$ on those rows, and adds their own $p$-quantile to $\hat Q_p$, so that a
# share $p$ of those rows lies below it. We apply `ConformalRecalibrator` with the validation rows.

# %% tags=["hide-input"]
training = {"max_epochs": max_epochs, "device": device}
real, pooled = chapter.study(
    "real", study.real, datasets, max_rows, folds, seed, **training, parts=["names"]
)
chapter.figure("repairs", figures.real(real))
chapter.decide(claims.REAL)
chapter.table("pooled", pooled)
levels = {"calibration_error": "Error", "calibration_expected": "Chance", "coverage": "90% covers"}
chapter.table("real", overview(real, levels, {"check_score": "Pinball loss ÷ SQR's"}, "SQR"))
chapter.quote(".0%", sqr_covers=level(real, "coverage", "SQR").mean)
chapter.quote(".0%", cali_covers=level(real, "coverage", "Cali").mean)
chapter.quote(".2f", cali_cost=ratio(real, "check_score", "Cali", "SQR").mean)
errors = {"sqr": "SQR", "cali": "Cali", "recalibrated": "SQR, recalibrated"}
for key, method in errors.items():
    chapter.quote(".3f", **{f"{key}_error": level(real, "calibration_error", method).mean})
chapter.quote(".3f", chance=level(real, "calibration_expected", "SQR").mean)
chapter.quote(folds=folds, toy_epochs=f"{toy_epochs:,}")
chapter.finish(
    sqr_error=level(real, "calibration_error", "SQR"),
    cali_error=level(real, "calibration_error", "Cali"),
    sqr_coverage=level(real, "coverage", "SQR"),
    sqr_coverage_recalibrated=level(real, "coverage", "SQR, recalibrated"),
    cali_loss_ratio=ratio(real, "check_score", "Cali", "SQR"),
)

# %% [markdown]
# ```{glue:figure} repairs
# :name: fig-repairs
# :alt: Calibration error and coverage for SQR and Cali on four data sets, before and after recalibration. Coverage rises to about 0.9 after it.
#
# On every real data set Cali is better calibrated than SQR, but both cover far too little. Recalibration mends both. Lines
# are 95% intervals, and grey is the error of chance on so few rows: darker before recalibration, and lighter after it.
# ```
#
# SQR's calibration error is {glue:text}`sqr_error`, where chance alone would give {glue:text}`chance`. Training on the calibration loss lowers it to
# {glue:text}`cali_error`, and recalibrating SQR to {glue:text}`recalibrated_error`.
#
# Here are the means over the data sets, ± half their 95% intervals. Chance is higher after recalibration, since the
# validation rows are a finite sample too.
#
# ```{glue} real
# ```
#
# Before recalibration, SQR's 90% prediction intervals cover {glue:text}`sqr_covers` of new rows, and Cali's
# {glue:text}`cali_covers`. Cali's loss asks for calibration only on the training rows, and the network has probably
# overfitted them. Cali also pays for its gain, with {glue:text}`cali_cost` times SQR's pinball loss. Recalibrated SQR
# has an error at the level of chance, and the lowest pinball loss of the four.
#
# One fold has so few test rows that chance makes up much of its error. Pooling each data set's folds removes most of that,
# though it also lets the folds' own biases cancel. These are the pooled calibration errors:
#
# ```{glue} pooled
# ```
#
# ## Where we differ from the source
#
# - The proposal does not give the data behind its Figure 2.1. We use the toy problem in the authors' repository,
#   standardise it, and validate on {glue:text}`toy_validation` rows, where they use 500. Unstandardised, the network learns far more slowly.
#   We allow it {glue:text}`toy_epochs` epochs, as their development branch does, so that their stopping rule ends the training.
# - The paper repeats five random splits, and has four larger data sets, which the `full` profile adds.
# - The paper also has a penalty on width, of weight $\lambda$, which [the next chapter](quantile.ipynb) tunes. Here $\lambda = 0$. Each step of training draws 30
#   levels, which for Cali are 15 pairs $p$ and $1 - p$.
# - We break ties at random, and let a quantile that equals its observation count on either side. Counting
#   $y \le \hat Q_p$, as the proposal does, makes a true forecast of counts look miscalibrated; `ties="thesis"` does
#   that on request.
#
# ## Exercises
#
# **Exercise 1.** Show that the pinball loss {eq}`eq-pinball` is least at the true quantile. Differentiate its expectation in $q$,
# and check the result on exponential data at $p = 0.9$.

# %% tags=["solution"]
# The derivative is P(y < q) - p, which is zero where a share p lies below q.
y, q = np.random.default_rng(0).exponential(size=(20_000, 1)), np.linspace(0, 5, 251)
losses = ((y - q) * (0.9 - (y < q))).mean(axis=0)
print(f"The loss is least at {q[losses.argmin()]:.2f}, and the true quantile is {np.log(10):.2f}.")

# %% [markdown]
# **Exercise 2.** Where does $0.313 / \sqrt{n}$ come from? Under a true forecast the share below the $p$-quantile is nearly
# Gaussian, with variance $p(1 - p) / n$. Find the mean absolute gap, and average it over $p$.

# %% tags=["solution"]
# A Gaussian's mean absolute value is √(2/π) times its standard deviation.
p = np.linspace(0, 1, 10_001)
print(f"{np.mean(np.sqrt(2 / np.pi * p * (1 - p))):.3f}, which is √(2π) / 8.")

# %% [markdown]
# **Exercise 3.** You have 99 held-out rows, and a 90% quantile that is too low. Which of the 99 errors should conformal
# recalibration add to it? Check with `ConformalRecalibrator(normalize=False)`.

# %% tags=["solution"]
# A new error is equally likely to fall in each of the 100 gaps, so take the 90th smallest.
y = np.random.default_rng(0).normal(1, 2, 99)
forecast = GaussianForecast(np.zeros(99), np.ones(99))
by_hand = norm.ppf(0.9) + np.sort(y - norm.ppf(0.9))[89]
fitted = ConformalRecalibrator(levels=[0.1, 0.9], normalize=False).fit(y, forecast)
print(f"by hand {by_hand:.3f}, the library {fitted.transform(forecast).quantiles[0, 1]:.3f}")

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
