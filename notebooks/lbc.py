# %% [markdown]
# # Learn-by-Calibrating
#
# The slides of {cite:t}`thiagarajan2020slides` turn calibration from a test into a teacher. One network learns
# intervals around a second network's predictions, and the second learns to stay inside them, so no one has to choose a
# loss. They claim that this *Learn-by-Calibrating* (LbC) predicts better than the usual losses, above all on skewed
# noise and small data, and that its intervals are well calibrated.
#
# We find neither. As written the intervals collapse. With the least repair that makes them train, they miss their
# promise by a few points. Under skewed noise LbC's predictions beat those of the squared loss, but lose to Huber's, and
# on real data sets its squared error is no lower than a standard network's. Rescaled on held-out rows, as in our version,
# the intervals do cover as promised.

# %% tags=["hide-cell"]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch

from calibthesis import metrics
from calibthesis.data.synthetic import four_noises
from calibthesis.experiments.lbc import claims, dependence, drawings, figures, study
from calibthesis.lbc import LbCRegressor, hinge_loss, width_loss
from calibthesis.pipeline.estimates import level, overview, ratio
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
# :alt: Left, five loss functions. Right, a histogram of skewed noise with a vertical line where each loss is least.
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
# *level*, $\alpha$ in 0.1, 0.3, 0.5, 0.7, 0.9 and 0.99. Each epoch trains one level, drawn at random. With the mean
# network frozen, the interval network takes a step on the loss below, in which a bar is a mean over the batch. The
# first term is the gap between the coverage promised and that reached. The second, of weight $\lambda$, charges for
# width.
#
# $$ \begin{aligned} &\Big| \alpha - \overline{\mathbb{1}[\,|r| \le \delta^\alpha]} \Big| \\ &+ \lambda\, \overline{|\delta^\alpha - r| + |\delta^\alpha + r|}. \end{aligned} $$ (eq-lbc-width)
#
# With the widths frozen, the mean network then takes a step on a loss that charges each row for coming within $\tau$ of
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
# sigmoid. And {eq}`eq-lbc-hinge` is symmetric in $r$, so it cannot correct for skew. It is least when as many rows lie
# beyond one end as beyond the other, wherever the noise-free curve may be.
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

figure, ax = plt.subplots(figsize=(6, 3))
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
# twenty. Every method has the same network, and tries four settings of its loss: Huber's bend, or LbC's $\lambda$ and
# $\tau$. ℓ2, which has no setting, gets four restarts. The candidate of least absolute error on validation rows is
# scored, against the noise-free curve.

# %% tags=["hide-input"]
training = {"max_epochs": max_epochs, "device": device}
sines, curves = chapter.study("synthetic", study.sines, sine_sizes, sine_samples, seed, **training)
chapter.figure("sine", figures.sines(curves, sine_sizes[0]))
chapter.table("sine-beside", study.compare_with_slides(sines), ".4f")
chapter.decide(claims.SINES)
skewed = sines[sines.dataset == "asymmetric"]
chapter.quote(".2f", oracle=ratio(skewed, "mse_oracle", "Huber, tuned", "LbC").mean)

# %% [markdown]
# ```{glue:figure} sine
# :name: fig-sine
# :alt: Three noisy sine curves with three fits each. Under asymmetric noise every fit lies above the noise-free curve.
#
# Under simulated asymmetric noise every fit, LbC included, floats above the noise-free curve.
# ```
#
# Here are the slides' mean squared errors beside ours. Theirs appear to be measured against the noise-free curve too.
# The problems differ, so compare along a row and not between rows.
#
# ```{glue} sine-beside
# ```
#
# The slides report a third of Huber's error under skewed noise. We find that Huber's loss is the better. Our skewed
# noise is always positive, so every fit lies above the curve, and nothing in {eq}`eq-lbc-hinge` removes that offset.
# That loss centres each interval between the two tails, so the widest intervals pull the prediction towards the long
# tail. Nor is the choice of settings to blame. Even if each method may pick the best of its four settings by comparing
# its predictions with the noise-free curve, Huber's error under exponential noise is still {glue:text}`oracle` times
# LbC's.
#
# ## Real data
#
# The slides say that LbC consistently generalises better on benchmark tables, without naming them or giving numbers. On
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
chapter.quote(".0%", covers=level(real, "held_0.9", "LbC").mean)
chapter.quote(".0%", our_covers=level(real, "held_0.9", "Ours").mean)
chapter.quote(folds=folds, max_rows=f"{max_rows:,}" if max_rows else "all their")

# %% [markdown]
# ```{glue:figure} real
# :name: fig-lbc-real
# :alt: For each data set, the two versions of LbC relative to the squared-error network in RMSE and interval score, and each method's gap in coverage.
#
# On no real data set does LbC clearly beat the ℓ2 network, in RMSE or in interval score. Our version covers as promised,
# and LbC does not. Lines are 95% intervals. In the first two panels grey marks changes too small to matter. In the
# third it marks the *gap of chance*, which perfectly calibrated intervals would show by luck on so few rows.
# ```
#
# LbC's 90% intervals cover {glue:text}`covers` of new rows, and ours {glue:text}`our_covers`. By the interval score,
# our version's widths clearly beat constant ones only on `grid_stability`. LbC's beat them on no data set, and are clearly
# worse on most. For insurance charges, which are very skewed, both versions have a much lower *absolute* error than ℓ2,
# because they aim nearer the median.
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
# separate lower and upper widths, but neither use them in their losses nor claim that they help. On two of our data sets,
# `concrete` and `insurance`, both options seemed to improve our version, so we test them on the other four. We also
# give the slides' version all levels at once.

# %% tags=["hide-input"]
options = chapter.study(
    "options", study.real, variant_datasets, study.VARIANTS, **protocol, parts=["names", "methods"]
)
variants = pd.concat([real[real.dataset.isin(variant_datasets)], options], ignore_index=True)
chapter.figure("variants", figures.variants(chapter.store("variants", variants)))
chapter.decide(claims.VARIANTS)

# %% [markdown]
# ```{glue:figure} variants
# :name: fig-lbc-variants
# :alt: For each data set, the interval score of three variants relative to the method without the change.
#
# On the real data sets, no option helps consistently. Lines are 95% intervals, and lower is better.
# ```
#
# So what we noticed on the first two data sets does not recur on these four, and the defaults remain the recommended
# setting. Two widths, `symmetric=False`, may still be worth a trial on a target that is known to be skewed.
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

# %% [markdown]
# ```{glue:figure} small
# :name: fig-lbc-curves
# :alt: LbC's error relative to the squared-error network's, for two sizes of sample from each of three data sets.
#
# Averaged over these small samples, LbC and the ℓ2 network are equally accurate. Lines are 95% intervals, and lower is
# better for LbC. Its verdict divides the other way, ℓ2's error by LbC's.
# ```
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
# age. But the fall is no steeper in the cold, and the band for pressure is no wider at low values.
#
# ## Where we differ from the source
#
# - We found no code by the authors, and have seen only the slides. The networks, the sigmoid, $\lambda$, $\tau$ and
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
