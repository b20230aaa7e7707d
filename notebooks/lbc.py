# %% [markdown]
# # Learn-by-Calibrating
#
# The slides of {cite:t}`thiagarajan2020slides` turn calibration from a test into a teacher. One network learns
# intervals around a second network's predictions, and the second learns to stay inside them, so no one has to choose a
# loss. They claim that this *Learn-by-Calibrating* (LbC) predicts better than the usual losses, above all on skewed
# noise and small data, and that its intervals are well calibrated. Two papers describe the method
# {cite:p}`thiagarajan2020learn,thiagarajan2020emulators`.
#
# Under skewed noise LbC does beat the squared loss and the plain Huber loss, as the slides say, though by less than they report. A Huber loss with a tuned
# threshold beats LbC in turn. On real data LbC predicts slightly worse than the squared loss, and on small samples the two are level. Its intervals collapse if the loss is
# taken literally. Smoothing the loss prevents that, but they still cover too little. Rescaled on held-out rows, as in our version, they cover as promised.

# %% tags=["hide-cell"]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch

from calibthesis import metrics
from calibthesis.data.synthetic import four_noises
from calibthesis.experiments.lbc import claims, dependence, drawings, figures, study
from calibthesis.lbc import LbCRegressor, hinge_loss, width_loss
from calibthesis.pipeline.estimates import level, overview, ratio, typical
from calibthesis.pipeline.report import Chapter
from calibthesis.plots import plot_intervals

chapter = Chapter("lbc")

# %% tags=["parameters"]
device = chapter.parameters["device"]
seed = chapter.parameters["seed"]
samples = chapter.parameters["samples"]
max_epochs = chapter.parameters["max_epochs"]
toy_rows = chapter.parameters["toy_rows"]
toy_epochs = chapter.parameters["toy_epochs"]
sine_samples = chapter.parameters["sine_samples"]
sine_sizes = chapter.parameters["sine_sizes"]
datasets = chapter.parameters["datasets"]
variant_datasets = chapter.parameters["variant_datasets"]
max_rows = chapter.parameters["max_rows"]
folds = chapter.parameters["folds"]
small_datasets = chapter.parameters["small_datasets"]
small_sizes = chapter.parameters["small_sizes"]
dependence_datasets = chapter.parameters["dependence_datasets"]

# %% [markdown]
# ## A loss is a belief about residuals
#
# Minimising a loss $\ell(r)$ of the residual $r = y - \hat y$ is maximum likelihood for noise of density proportional
# to $e^{-\ell(r)}$. The square, ℓ2, believes in Gaussian noise, and the absolute value, ℓ1, in Laplace noise. *Huber's
# loss* is a square near zero and a straight line beyond, so outliers weigh less. When the noise is symmetric all three
# aim at the same curve. When it is skewed, each aims somewhere else.

# %% tags=["hide-input"]
chapter.figure("losses", figures.losses())

# %% [markdown]
# ```{glue:figure} losses
# :name: fig-losses
# :alt: Above, five loss functions. Below, a histogram of skewed noise with a vertical line where each loss is least.
#
# Under simulated skewed noise with outliers (beyond the right edge), each loss estimates something different: ℓ2 the
# mean, ℓ1 the median, Huber and ε-insensitive (ℓ1 with a flat bottom) a point in between, and quantile Huber (Huber
# with unequal slopes) a chosen quantile. None of them aims at the noise-free curve, at zero.
# ```
#
# ## Two networks in alternation
#
# The *mean network* gives the prediction $\hat y$, at the centre of every interval. Despite its name, $\hat y$ need not
# be the mean of $y$. The *interval network* gives a half-width $\delta^\alpha(x)$ for each promised coverage, or
# *level*, $\alpha$ in 0.1, 0.3, 0.5, 0.7, 0.9 and 0.99. (In the interval score, $\alpha$ was the share missed.) Each epoch trains one level, drawn at random. With the mean
# network frozen, the interval network takes a step on the loss below, in which a bar is a mean over the batch. The
# first term is the gap between the coverage promised and that reached. The second, of weight $\lambda$, charges for
# width.
#
# $$ \begin{aligned} &\Big| \alpha - \overline{\mathbb{1}[\,|r| \le \delta^\alpha]} \Big| \\ &+ \lambda\, \overline{|\delta^\alpha - r| + |\delta^\alpha + r|}. \end{aligned} $$ (eq-lbc-width)
#
# With the widths frozen, the mean network then takes a step on a *hinge loss*, which charges each row for coming within $\tau$ of
# an interval's end, or passing it. Row $i$ has the weight $w_i$, which we take to be proportional to its width:
#
# $$ \begin{aligned} \sum_i w_i \big[ &(\tau - \delta_i^\alpha - r_i)_+ \\ &+ (\tau - \delta_i^\alpha + r_i)_+ \big]. \end{aligned} $$ (eq-lbc-hinge)
#
# A better mean puts more rows inside the intervals, which then narrow, which presses the mean again.

# %% tags=["hide-input"]
chapter.figure("two-steps", drawings.two_steps())

# %% [markdown]
# ```{glue:figure} two-steps
# :name: fig-lbc-idea
# :alt: Twice, a straight band over wavy points. Above, an arrow marks its width. Below, the points outside it are red, and arrows point from the line towards them.
#
# The two steps, on simulated data. Rows inside the band are content. Each row outside it pulls the prediction equally
# hard, however far away it is.
# ```
#
# Here is the alternation by hand, with one number in place of each network, and a sigmoid in place of the indicator. It
# fits a 70% prediction interval to skewed noise.

# %%
y = torch.tensor(np.random.default_rng(0).exponential(size=1000))
centre, width = torch.zeros(2, dtype=y.dtype, requires_grad=True) + 0.5


def widths_loss(r, width):
    covered = torch.sigmoid((width - r.abs()) / 0.05).mean()
    return (0.7 - covered).abs() + 0.01 * ((width - r).abs() + (width + r).abs()).mean()


def centre_loss(r, width):
    return ((0.05 - width - r).relu() + (0.05 - width + r).relu()).mean()


for _ in range(300):
    width = width - 0.01 * torch.autograd.grad(widths_loss(y - centre.detach(), width), width)[0]
    centre = centre - 0.05 * torch.autograd.grad(centre_loss(y - centre, width.detach()), centre)[0]

r, ends, alpha = y - centre, width.expand(1000, 1), torch.tensor([0.7])
library = width_loss(r, ends, ends, alpha, sharpness_weight=0.01, temperature=0.05)
print(f"{centre:.2f} ± {width:.2f} covers {(r.abs() <= width).double().mean():.0%}")
print(f"The width's loss by hand {widths_loss(r, width):.4f}, the library {library:.4f}")
print(f"The hinge by hand {centre_loss(r, width):.4f}, the library {hinge_loss(r, ends, ends):.4f}")

# %% [markdown]
# Two things follow from the formulas. The indicator in {eq}`eq-lbc-width` has no gradient, and the other term only ever
# narrows an interval, so **taken literally the widths collapse**. What we call *LbC* replaces the indicator by a
# sigmoid. And {eq}`eq-lbc-hinge` is symmetric in $r$, so it cannot undo skew. It is least when as many rows lie
# beyond one end as beyond the other, wherever the noise-free curve may be. That point is nearer the median than ℓ2's, so under skewed
# noise it lessens the bias without removing it.
#
# *Ours*, the library's default, keeps the alternation and {eq}`eq-lbc-hinge`. It learns each width as a quantile of
# $|r|$, by the pinball loss {eq}`eq-pinball`, and trains all levels at once with equal $w_i$. Finally it multiplies
# each level's widths by the factor that makes them cover as promised on held-out rows. Here it is on the toy problem of
# [the first chapter](calibration.ipynb).

# %%
seen, new = four_noises(2 * toy_rows, seed=0), four_noises(toy_rows, seed=1)
model = LbCRegressor(max_epochs=toy_epochs, device=device).fit(seen.X, seen.y)
forecast = model.predict_forecast(new.X)
for promise in (0.5, 0.9):
    print(f"{promise:.0%} intervals cover {metrics.coverage(new.y, forecast, promise):.0%}")

figure, ax = plt.subplots(figsize=(4.3, 3))
plot_intervals(new.y, forecast, new.X.x, ax=ax, color=figures.COLOURS["Ours"])
chapter.figure("at-work", figure)

# %% tags=["hide-input"]
histories = chapter.study("alternation", study.alternation, toy_rows, toy_epochs, device)
chapter.figure("alternation", figures.alternation(histories))

# %% [markdown]
# ```{glue:figure} at-work
# :name: fig-lbc-at-work
# :alt: A wavy curve with 50% and 90% intervals, which are wide where the points scatter and narrow where they do not.
#
# On new rows of the toy problem, the learned 50% and 90% intervals follow the noise.
# ```
#
# ```{glue:figure} alternation
# :name: fig-alternation
# :alt: Coverage at six levels, and the error, against epoch for three variants. In the first all coverages fall to zero; in the others they settle near their dotted targets.
#
# On the toy problem, the loss as written drives every coverage to zero. With a sigmoid, or with the pinball loss,
# coverage stays near its dotted target while the error falls.
# ```
#
# ## The synthetic example
#
# The slides report about a third of Huber's squared error under skewed noise. They do not give their curve or their
# noise, so we use $\sin 3x$ with Gaussian noise; with exponential noise; and with that plus a jump on one row in
# twenty. The slides' rivals are ℓ2 and Huber's loss, whose threshold they do not give. We set it at one standard deviation of $y$. Under skewed noise
# Huber's loss then ties with ℓ2, as it does in the slides. We add a rival of our own, Huber's loss with a *tuned* threshold.
#
# Every method has the same network, and four candidates: four thresholds, four settings of LbC's $\lambda$ and $\tau$, or else four restarts.
# The candidate of least absolute error on validation rows is scored, against the noise-free curve.

# %% tags=["hide-input"]
training = {"max_epochs": max_epochs, "device": device}
sines, curves = chapter.study("synthetic", study.sines, sine_sizes, sine_samples, seed, **training)
chapter.figure("sine", figures.sines(curves, sine_sizes[0]))
chapter.figure("sine-errors", figures.sine_errors(sines))
chapter.table("sine-beside", study.compare_with_slides(sines), ".4f")
chapter.decide(claims.SINES)
skewed = sines[sines.dataset == "asymmetric"]
for key, method in {"l2": "ℓ2", "huber": "Huber", "tuned": "Huber, tuned", "lbc": "LbC"}.items():
    chapter.quote(".3f", **{f"{key}_mse": typical(skewed, "mse", method)})
slides = study.QUOTED["asymmetric"]
chapter.quote(
    ".2f",
    our_lead=ratio(skewed, "mse", "Huber", "LbC").mean,
    their_lead=slides["Huber"] / slides["LbC"],
    oracle=ratio(skewed, "mse_oracle", "LbC", "Huber, tuned").mean,
)

# %% [markdown]
# ```{glue:figure} sine
# :name: fig-sine
# :alt: Three noisy sine curves with four fits each. Under asymmetric noise every fit lies above the noise-free curve.
#
# Under simulated asymmetric noise every fit, LbC included, floats above the noise-free curve.
# ```
#
# ```{glue:figure} sine-errors
# :name: fig-sine-errors
# :alt: For three kinds of noise, ratios of squared errors. Under skewed noise LbC leads ℓ2 and the plain Huber loss, and the tuned Huber loss leads LbC.
#
# Under simulated skewed noise LbC beats the slides' rivals (top), and a tuned Huber loss beats LbC (bottom). Lines are 95% intervals, and grey marks
# differences too small to matter.
# ```
#
# Under exponential noise LbC's squared error is {glue:text}`lbc_mse`, against {glue:text}`l2_mse` for ℓ2 and {glue:text}`huber_mse` for Huber's loss. So Huber's is
# {glue:text}`our_lead` times LbC's, where the slides have {glue:text}`their_lead`. Under Gaussian noise the rivals are the better.
#
# The tuned Huber loss reaches {glue:text}`tuned_mse`. Our skewed noise is always positive, so every fit lies above the curve: ℓ2 by the noise's mean, and a Huber
# loss with a small threshold by little more than its median. LbC lies between them, since {eq}`eq-lbc-hinge` centres each interval between the two tails, and the widest
# intervals pull towards the long one. Even if each may pick its candidate by the noise-free curve, LbC's error is {glue:text}`oracle` times the tuned Huber loss's.
#
# ````{dropdown} Our mean squared errors beside the slides'
# Theirs appear to be measured against the noise-free curve too. The problems differ, so compare along a row and not between rows.
#
# ```{glue} sine-beside
# ```
# ````
#
# ## Real data
#
# The slides say that LbC consistently generalises better on benchmarks, without naming them or giving numbers. On
# each of ours, every row is tested once, in {glue:text}`folds` folds. The rival is the same network under ℓ2, with
# intervals of constant width. A quarter of the rows outside the test fold are held out of training. They decide when to
# stop, set the rival's width, and rescale our version's. Nothing is tuned. We judge the mean over the data sets, which
# asks less than "consistently" does.
#
# We measure three things. The root mean squared error (RMSE) judges the predictions. The *gap in coverage* is the
# distance between the share of rows that an interval holds and the share promised, over all folds together, averaged
# over the six levels. The interval score {eq}`eq-interval` charges both for width and for misses.

# %% tags=["hide-input"]
protocol = {"max_rows": max_rows, "folds": folds, "seed": seed} | training
real = chapter.study(
    "real", study.real, datasets, study.METHODS, **protocol, parts=["names", "methods"]
)
chapter.figure("real", figures.real(real))
chapter.decide(claims.REAL)
levels = {"pooled_error": "Gap", "pooled_expected": "By chance", "held_0.9": "90% covers"}
ratios = {
    "rmse": "RMSE ÷ ℓ2's",
    "mae": "Abs. error ÷ ℓ2's",
    "interval_score": "Interval score ÷ ℓ2's",
}
chapter.table("real-table", overview(real, levels, ratios, "ℓ2", by="dataset"))
chapter.quote(".2f", rmse_ratio=ratio(real, "rmse", "ℓ2", "LbC").mean)
for key, method in {"gap": "LbC", "our_gap": "Ours"}.items():
    chapter.quote(".3f", **{key: level(real, "pooled_error", method).mean})
chapter.quote(".3f", chance=level(real, "pooled_expected", "LbC").mean)
chapter.quote(".0%", covers=level(real, "held_0.9", "LbC").mean)
chapter.quote(".0%", our_covers=level(real, "held_0.9", "Ours").mean)
chapter.quote(folds=folds, max_rows=f"{max_rows:,}" if max_rows else "all their")

# %% [markdown]
# ```{glue:figure} real
# :name: fig-lbc-real
# :alt: For each data set, the two versions of LbC relative to the squared-error network in RMSE and interval score, and each method's gap in coverage.
#
# Over the real data sets LbC does not beat the ℓ2 network. Our version covers as promised, and LbC does not. In the first two panels, to the right is better, and
# grey marks changes too small to matter. In the third it marks the *gap of chance*, which perfectly calibrated intervals would show by luck on so few rows.
# Lines are 95% intervals.
# ```
#
# The ℓ2 network's RMSE is {glue:text}`rmse_ratio` times LbC's. LbC's gap in coverage is {glue:text}`gap`, where chance would give {glue:text}`chance`, and ours is
# {glue:text}`our_gap`. At 90%, LbC's prediction intervals cover {glue:text}`covers` of new rows, and ours {glue:text}`our_covers`.
#
# By the interval score, our version's widths clearly beat constant ones only on `grid_stability`, and LbC's on no data set. For insurance charges, which are
# very skewed, both versions have a much lower *absolute* error than ℓ2, because they aim nearer the median.
#
# ````{dropdown} The numbers, as means ± half their 95% intervals
# ```{glue} real-table
# ```
# ````
#
# (lbc-ablations)=
# ### One level at a time, and two widths
#
# The slides train one random level in each epoch, because all six at once are "very challenging". They also mention
# separate lower and upper widths, but do not use them. We test four changes. The slides' version gets all levels at once, or no charge for width,
# $\lambda = 0$. Our version gets one level at a time, or two widths. Those last two seemed to help on `concrete` and `insurance`, so we test on the other four data sets.

# %% tags=["hide-input"]
options = chapter.study(
    "options", study.real, variant_datasets, study.VARIANTS, **protocol, parts=["names", "methods"]
)
variants = pd.concat([real[real.dataset.isin(variant_datasets)], options], ignore_index=True)
chapter.figure("variants", figures.variants(chapter.store("variants", variants)))
chapter.decide(claims.VARIANTS)
for key, method in {"charged_gap": "LbC", "free_gap": "LbC, λ = 0"}.items():
    chapter.quote(".3f", **{key: level(variants, "pooled_error", method).mean})
chapter.quote(
    ".0%", all_levels=ratio(variants, "interval_score", "LbC, all levels", "LbC").mean - 1
)

# %% [markdown]
# ```{glue:figure} variants
# :name: fig-lbc-variants
# :alt: For each data set, the interval score of the method without each of four changes, relative to that with it.
#
# On the real data sets, the slides' version is worse with all levels at once or with no charge for width, and our version gains from neither option. To the right, the change is better. Lines are
# 95% intervals.
# ```
#
# The slides are right about their version: with all levels at once its interval score is {glue:text}`all_levels` higher. Without the charge for width, its
# gap in coverage on these data sets falls from {glue:text}`charged_gap` to {glue:text}`free_gap`. We cannot tell whether that is calibrated, and the interval score is then far worse. For our version, what we noticed on the first two data sets does
# not recur on these four. Two widths, `symmetric=False`, may still be worth a trial on a target that is known to be skewed.
#
# ### Small data
#
# The slides single out small data as where LbC shines. We cut each of three data sets into {glue:text}`samples` samples
# that share no rows. A network gets a few rows of one sample. It trains on four fifths of them, uses the rest to decide
# when to stop, and is tested on further rows of that sample.

# %% tags=["hide-input"]
small = chapter.study(
    "small", study.small_data, small_datasets, small_sizes, samples, seed, **training
)
chapter.figure("small", figures.small_data(small))
chapter.decide(claims.SMALL)
chapter.quote(samples=samples)
chapter.quote(".3f", small_ratio=ratio(small, "rmse", "ℓ2", "LbC").mean)

# %% [markdown]
# ```{glue:figure} small
# :name: fig-lbc-curves
# :alt: The squared-error network's error relative to LbC's, for two sizes of sample from each of three data sets.
#
# Averaged over these small samples, LbC and the ℓ2 network are equally accurate. To the right, LbC wins. Lines are 95% intervals.
# ```
#
# The ℓ2 network's RMSE is {glue:text}`small_ratio` times LbC's.
#
# ## Partial dependence, with intervals
#
# A *partial dependence* plot sets one feature to a value in every row, and averages the predictions. The slides average
# the intervals' ends too, and read meaning into the bands for a power plant's output and for insurance charges. A band
# is then a typical row's interval, not the uncertainty of the curve. `lbc.partial_dependence` computes it for any of
# our regressors.
#
# One fit can show almost any pattern, so we refit LbC to {glue:text}`samples` bootstrap samples of each data set, and ask
# what the typical fit shows. The slides read off that output falls with temperature, most steeply in the cold, and that
# charges rise ever faster with age. They also show a feature whose curve is flat but whose band is wider at low values.
# Our copy of the slides does not name that feature. We take the air pressure, whose curve varies little beside
# temperature's.

# %% tags=["hide-input"]
_, plots = chapter.study("dependence", dependence.study, max_rows, samples, seed, **training)
chapter.figure("dependence", figures.dependence(plots))
chapter.decide(claims.READINGS)
chapter.finish(
    huber_over_lbc_skewed=ratio(skewed, "mse", "Huber", "LbC"),
    our_mae_ratio=ratio(real, "mae", "Ours", "ℓ2"),
    our_interval_score_ratio=ratio(real, "interval_score", "Ours", "ℓ2"),
    our_coverage=level(real, "held_0.9", "Ours"),
)

# %% [markdown]
# ```{glue:figure} dependence
# :name: fig-dependence
# :alt: Top, partial dependence with nested bands for temperature and pressure at a power plant, and for age in insurance charges. Bottom, the band's width in each refit.
#
# Top: one fit's partial dependence with its 50% and 90% bands, and every refit's curve as a thin line. Bottom: every
# refit's band width. The curves agree between refits, except at high temperatures and pressures, where they fan out.
# The widths disagree throughout, so refit before reading meaning into the shape of a band.
# ```
#
# The slides' readings of the curves hold for the most part: output falls with temperature, and charges rise ever faster with
# age. The fall is a little steeper in the cold, by less than would matter. The band for pressure is hardly wider at low values, but
# that may not be the feature that they meant.
#
# ## Where we differ from the source
#
# - We found no code by the authors, and of their two papers we have read only the abstracts and one opening. The networks, the sigmoid, $\lambda$, $\tau$ and
#   the weights $w_i \propto \delta_i$ are our choices, and so are the synthetic problems. A verdict here is about the
#   method that the slides describe, filled in this way.
# - $\lambda$, $\tau$ and the sigmoid's width are measured in units of the mean absolute residual. Otherwise whether a
#   level can be reached at all depends on the units of $y$.
# - Each level's width is the last one's plus a positive amount, so intervals are nested. Every network stops early, and
#   LbC does so on its forecast's pinball loss. Larger data sets are sampled down to {glue:text}`max_rows` rows, except
#   that the small samples are cut from whole data sets.
#
# ## Exercises
#
# **Exercise 1.** With $\tau = 0$ and a fixed half-width $\delta$, which prediction minimises {eq}`eq-lbc-hinge` under exponential
# noise of mean 1? What happens as $\delta$ goes to zero, and as it grows?

# %% tags=["solution"]
# The loss is least when as many rows lie above the band as below it. That is the median for a
# narrow band, and drifts up the long tail for a wide one.
y, centres = np.random.default_rng(0).exponential(size=(20_000, 1)), np.linspace(0, 3, 151)
for delta in (0, 0.5, 2):
    losses = (np.abs(y - centres) - delta).clip(0).mean(axis=0)
    print(f"δ = {delta}: {centres[losses.argmin()]:.2f}")

# %% [markdown]
# **Exercise 2.** Show that the second term of {eq}`eq-lbc-width` is $2 \lambda \max(\delta, |r|)$. With the true indicator in the
# first term, what is the gradient in $\delta$ when the interval covers too *little*?

# %% tags=["solution"]
# It is 2λ times the share of rows inside. That is positive, so descent narrows the interval further.
r, width = torch.linspace(-1, 1, 100), torch.tensor(0.3, requires_grad=True)
ends = width.expand(100, 1)
loss = width_loss(r, ends, ends, torch.tensor([0.9]), sharpness_weight=0.1)
print(
    f"It covers 30% in place of 90%, and the gradient is {torch.autograd.grad(loss, width)[0]:.2f}."
)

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
