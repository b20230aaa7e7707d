# %% [markdown]
# # Soft MoE: is the routing calibrated, and can that save compute?
#
# A *soft mixture of experts* (Soft MoE) is a layer of many small networks, the experts. It holds two kinds of
# distribution: one over the tokens that each expert reads, and one over the experts that each token hears. Section 3.1
# of the thesis proposal {cite:p}`chung2025proposal` asks whether they are calibrated, and whether they could be used to
# *prune*, that is, to skip experts or tokens at inference. It gives no method, so this chapter supplies one for each
# question.
#
# They are not calibrated: they understate how often their first choice is the one that matters most. Pruning by them
# works all the same, and a model that is trained for it runs about twice as fast for a small loss of accuracy. But if
# the pruned model must be *guaranteed* to give nearly all the same answers, the pruners that we timed save too little
# time to matter, or lose some.

# %% tags=["hide-cell"]
import pandas as pd

from calibthesis import metrics
from calibthesis.data.pretrained import find_model
from calibthesis.experiments.softmoe import claims, figures, measures, risk_control, study, tokens
from calibthesis.pipeline.estimates import leads, level, overview
from calibthesis.pipeline.report import Chapter
from calibthesis.softmoe import CalibratedPruner, calibrate_routing, removal_damage, routing_shares

chapter = Chapter("softmoe")

# %% tags=["parameters"]
device = chapter.parameters["device"]
seed = chapter.parameters["seed"]
text_model = chapter.parameters["text_model"]
picture_model = chapter.parameters["picture_model"]
datasets = chapter.parameters["datasets"]
max_rows = chapter.parameters["max_rows"]
tuning_rows = chapter.parameters["tuning_rows"]
folds = chapter.parameters["folds"]
recipe = chapter.parameters["recipe"]
sweep = chapter.parameters["sweep"]
redraws = chapter.parameters["redraws"]
repeats = chapter.parameters["repeats"]

# %% [markdown]
# ## The layer
#
# Let $X$ hold $m$ tokens of width $d$, and let $\Phi$ hold a column for each of $n$ experts $f_j$. The *dispatch*
# weights $D$ and the *combine* weights $C$ are the same logits, normalised in two directions
# {cite:p}`puigcerver2024soft`:
#
# $$ \begin{aligned} D_{ij} &= \frac{\exp (X\Phi)_{ij}}{\sum_{i'} \exp (X\Phi)_{i'j}}, \\ C_{ij} &= \frac{\exp (X\Phi)_{ij}}{\sum_{j'} \exp (X\Phi)_{ij'}}. \end{aligned} $$ (eq-softmoe-routing)
#
# ```{prf:definition} Soft MoE (Definition 1 of section 3.1)
# :label: def-softmoe
#
# Expert $j$ sees one average of the tokens, its *slot*, and returns $\tilde Y_j = f_j\big((D^\top X)_j\big)$. The
# layer's output is $C \tilde Y$.
# ```
#
# `SoftMoE` with `normalize=False` is exactly this. Each column of $D$ sums to one over the tokens, and each row of $C$
# over the experts.
#
# (softmoe-tasks)=
# ## Two tasks for routing
#
# Our tokens come from frozen pretrained models, and are computed once. In both tasks the tokens that matter change from
# one input to the next.
#
# - *Digits.* An MNIST digit lies at a random place on a black picture of four times its area. DINOv2-small cuts that
#   into 16 patches.
# - *Reviews.* MiniLM reads two one-sentence film reviews together, as up to {glue:text}`longest` tokens with a mask.
#   The class is the first one's sentiment.
#
# The main model embeds the tokens at width {glue:text}`dim`, passes them through one Soft MoE layer, and classifies
# their mean. It has {glue:text}`experts` experts of {glue:text}`hidden` hidden units, and no residual connection, so
# everything passes through the experts. Three controls replace that layer. The *probe* has none, so it is linear. The
# *dense* layer runs one network on every token, sized to need as many operations as the experts. The *sparse* mixture
# sends each token to two of the same experts. An expert reads one slot however many tokens there are, so dropping
# tokens saves work mainly in later layers. To time that, we also train a *transformer* of three blocks, with a Soft MoE
# in the first.
#
# In each task {glue:text}`tuning_rows` inputs are set apart to choose learning rates and fit temperatures. Every other
# input is tested once, in {glue:text}`folds` folds. Four fifths of what a fold leaves train the models, and the last
# fifth certifies the pruners.

# %% tags=["hide-input"]
encoders = find_model(text_model, "text_model"), find_model(picture_model, "picture_model")
setup = study.Setup(encoders, max_rows, tuning_rows, folds, recipe)
options = {"device": device, "large": True}
rates = chapter.study(
    "rates", study.learning_rates, datasets, setup, seed, **options, parts=["names"]
)
times = ["time_ratio", *(f"time_ratio_{k}" for k in measures.TIMED)]
models, routing, choices, guarantees, speeds = chapter.study(
    "models",
    study.compare_models,
    datasets,
    setup,
    rates,
    redraws,
    repeats,
    seed,
    **options,
    parts=["names"],
    timings=times,
)
best = rates.set_index(["Data", "Model"]).Chosen[datasets[0], "Soft MoE"]
first = {"name": datasets[0], "setup": setup, "rate": best} | options

headings = {"accuracy": "Accuracy", "lead": "Less Soft MoE's"}
chapter.table("models", overview(leads(models, "accuracy", "Soft MoE"), headings, by="dataset"))
chapter.table("rates", rates, ".2g")
chapter.quote(",", **recipe, tuning_rows=tuning_rows, folds=folds, longest=tokens.MAX_TOKENS)

# %% [markdown]
# ```{glue} models
# ```
#
# Figures are means ± half their 95% intervals. Soft MoE beats the probe on both tasks, so routing does some work. Its
# lead is small on the digits, where no model does well: most of what a mean of the tokens misses, routing misses too.
#
# ````{dropdown} The search for learning rates
# ```{glue} rates
# ```
# ````
#
# ## Is the routing calibrated?
#
# A probability is calibrated *for an event*, and routing weights come with none. The proposal wants them to be
# informative for accuracy, which suggests one. Remove each candidate $j$ in turn, and measure the fall in the log odds
# of the true class $y$:
#
# $$ \begin{aligned} \Delta_j = {} & \operatorname{logit} P(y \mid x) \\ & - \operatorname{logit} P_{-j}(y \mid x). \end{aligned} $$ (eq-softmoe-damage)
#
# The event is that $j$ has the greatest $\Delta_j$. That gives four forecasts to judge:
#
# | Forecast | It predicts | A removal |
# |---|---|---|
# | Row $i$ of $C$ | The expert that token $i$ needs most | Sets $C_{ij}$ to zero |
# | Column $j$ of $D$ | The token that expert $j$ needs most | Hides token $i$ from that expert's slot |
# | $C$, pooled: each expert's *mass* $\sum_i C_{ij}$, as a share | The expert that the input needs most | Prunes the expert |
# | $D$, pooled: each token's mass $\sum_j D_{ij}$, as a share | The token that the input needs most | Drops the token from the input |
#
# The proposal asks about the first two. Pruning uses the last two. We recalibrate those two with a pair of
# temperatures, and call the result *calibrated mass*. The routing logits are divided by $T$ before the weights are
# computed. Each mass is then raised to the power $1/U$. Both are fitted on held-out inputs, to give the most damaging
# removal the greatest likelihood. For experts, with $C^{(T)}$ the combine weights at temperature $T$:
#
# $$ p_j \propto \Big( \sum_i C^{(T)}_{ij} \Big)^{1/U}. $$ (eq-softmoe-temperatures)
#
# $T$ can change the ranking, and $U$ only the confidence. They are used for selection alone, so the unpruned network
# computes what it did before. Here is the library at work on one model of the digits.


# %%
def calibrate(model, held_out):
    known = removal_damage(model, held_out.x, held_out.y, mask=held_out.mask).argmax(1)
    calibrate_routing(model, held_out.x, known, mask=held_out.mask)


def routing_at_work(run, **settings):
    model, _, held_out, test = study.one_model(run, **settings)
    worst = removal_damage(model, test.x, test.y, mask=test.mask).argmax(1)
    raw = routing_shares(model, test.x, mask=test.mask)
    calibrate(model, held_out)
    calibrated = routing_shares(model, test.x, mask=test.mask)
    return pd.concat(
        metrics.classification_reliability(worst, p).assign(
            method=name, error=metrics.classification_calibration_error(worst, p)
        )
        for name, p in {"Mass": raw, "Calibrated mass": calibrated}.items()
    )


curves = chapter.study("reliability", routing_at_work, **first)
for name, error in curves.groupby("method", sort=False).error.first().items():
    print(f"{name}: calibration error {error:.3f}")
chapter.figure("reliability", figures.reliability(curves))

# %% [markdown]
# ```{glue:figure} reliability
# :name: fig-softmoe-reliability
# :alt: Two reliability curves for the expert of greatest share, before and after temperatures, beside the diagonal.
#
# In one model of the digits, the expert of greatest mass matters most far more often than its share says. Temperatures
# bring the curve near the diagonal. Grey bars show the range of chance.
# ```
#
# We repeat this in every fold, for all four forecasts. From each test input we take one row and one column at random,
# so that they are independent. Rows and columns are repaired by a single temperature. The *calibration error* is the
# mean gap between the greatest weight and how often its candidate matters most. *Chance* is the error that true
# probabilities would show.

# %% tags=["hide-input"]
chapter.figure("calibration", figures.calibration(routing))
chapter.decide("calibration-claims", claims.CALIBRATION)
chapter.figure("choices", figures.choices(choices))
chapter.decide("choice-claims", claims.CHOICES)
chapter.quote(kept=measures.KEPT)

# %% [markdown]
# ```{glue:figure} calibration
# :name: fig-softmoe-calibration
# :alt: For four forecasts and two tasks, the stated and the actual chance that the greatest weight matters most, and the calibration error before and after temperatures beside chance.
#
# All four forecasts are underconfident on both tasks. Temperatures reduce the error, but not to the level of chance.
# Left: *Stated* is the mean of the greatest weight, and *Happened* is how often removing its candidate hurt most.
# Right: the calibration error, before and after temperatures. Lines are 95% intervals.
# ```
#
# ```{glue} calibration-claims
# ```
#
# Single rows and columns err less than their sums do. Summing spreads the weight thinly over many candidates, while the
# first of them stays a good guess. So the weights are more useful as a ranking than as probabilities.
#
# ## Do the weights pick the right experts and tokens?
#
# To prune experts we follow the author's later paper {cite:p}`chung2025implicit`: run only the $k$ of greatest mass,
# and count the other rows of $\tilde Y$ as zero. $C$ is not renormalised. A pruned token leaves the input, just as when
# its damage was measured. We keep {glue:text}`kept` of either, in the main model. One control chooses at random. The
# other is *fixed*: it keeps the same experts, or the same token positions, for every input. They are those that were
# most often the most damaging to remove on the tuning inputs. Those inputs also say which control is the better.
#
# ```{glue:figure} choices
# :name: fig-softmoe-choices
# :alt: For two tasks, the accuracy with four experts and with four tokens, chosen by mass, by calibrated mass, by a fixed choice and at random, beside the accuracy with all.
#
# Mass always chooses better than chance, but not always better than a fixed choice. Lines are 95% intervals.
# ```
#
# ```{glue} choice-claims
# ```
#
# The verdicts average two tasks that disagree. On the digits, mass picks better experts than the fixed choice does, and
# calibration adds nothing. On the reviews the fixed choice is more accurate than mass, and calibration makes up part of
# that gap. For tokens it is the other way round: mass leads on the reviews, and the fixed places on the digits.
#
# ## What sets the number of experts needed?
#
# That paper finds that many small experts are easier to prune than a few large ones. But an input with $m$ tokens might
# simply need about $m$ experts, however many there are. So we vary the two separately on the digits. The experts share
# {glue:text}`width` hidden units, and neighbouring patches are averaged to leave fewer tokens. The number *needed* is
# the least $k$ such that keeping the top $k$ experts, or any more, changes at most 5% of the full model's answers. A
# layer of few experts caps that number. So we test its growth with tokens in the layer of most experts, and its growth
# with experts between the two layers that have most.

# %% tags=["hide-input"]
sizes = chapter.study("sizes", study.sizes, sweep=sweep, seed=seed, **first)
chapter.figure("sizes", figures.sizes(sizes))
chapter.decide("size-claims", claims.SIZES)
chapter.quote(",", width=sweep["width"], redraws=redraws)

# %% [markdown]
# ```{glue:figure} sizes
# :name: fig-softmoe-sizes
# :alt: The accuracy lost with a quarter of the experts, and the number of experts needed, against the experts in the layer, with a line for each number of tokens.
#
# On the digits, a layer of many experts loses little when three quarters are skipped. The number needed grows with both
# the tokens and the experts. Bars are standard errors over folds.
# ```
#
# ```{glue} size-claims
# ```
#
# So the number needed is not simply the number of tokens. It grows with the experts too, but much more slowly than they
# do, so the *share* needed falls. That is the paper's finding. It comes at a price here: the layers with the most
# experts are the least accurate before any pruning.
#
# ## A pruner with a guarantee
#
# How many are enough? Let the user name a tolerated rate $\alpha$ of disagreement with the full model, and a confidence
# $1 - \delta$. Disagreement needs no labels, so any held-out inputs will do. `CalibratedPruner` offers three rules,
# each with one threshold. With `of="tokens"` it prunes tokens in the same ways.
#
# | Rule | For each input, keep |
# |---|---|
# | Constant k | the top $k$ |
# | Retained mass | the fewest whose shares add up to the threshold |
# | Cascade | the top sixteenth, then twice as many, and so on, until the two greatest logits differ by the threshold |
#
# ```{prf:algorithm} Certifying a threshold
# :label: alg-softmoe-pruner
#
# 1. List the thresholds in advance, from the most careful to the least.
# 2. For each in turn, count the disagreements $K$ among $N$ held-out inputs. It passes if
#    $P\big(\text{Binomial}(N, \alpha) \le K\big) \le \delta$.
# 3. Stop at the first failure, and return the threshold before it. If there is none, prune nothing and warn.
# ```
#
# This is fixed-sequence testing {cite:p}`angelopoulos2021learn`. To return a threshold whose true rate exceeds
# $\alpha$, the procedure must pass the first such threshold in the list, which happens with probability at most
# $\delta$. So the rate need not be monotone. The held-out inputs must be independent draws from the same source as
# later ones.


# %%
def pruner_at_work(run, **settings):
    model, fresh, held_out, test = study.one_model(run, **settings)
    calibrate(model, held_out)
    pruner = CalibratedPruner(model, rate=0.05, confidence=0.95, rule="cascade")
    pruner.fit(fresh.x, mask=fresh.mask)
    logits, kept, _ = pruner.run(test.x, mask=test.mask)
    changed = logits.argmax(1) != model(test.x, test.mask).argmax(1)
    return pd.DataFrame({"kept": [float(kept.mean())], "changed": [float(changed.float().mean())]})


kept, changed = chapter.study("pruner", pruner_at_work, **first).iloc[0]
print(f"{kept:.1f} experts on average; {changed:.1%} of the answers change")

# %% [markdown]
# The proposal's aim is to make the weights as informative as possible, so we also *train* for pruning. `pruning_loss`
# adds a second pass that keeps the top $k$, for a new $k$ at each step. It pulls that pass towards the full model's
# prediction $\bar P$, which is held fixed:
#
# $$ -\log P(y \mid x) + \operatorname{KL}\big(\bar P \,\|\, P_{\text{top } k}\big). $$ (eq-softmoe-loss)
#
# Experts are still pruned in the main model, but from here on tokens are pruned in the transformer. Each pruner
# promises at most {glue:text}`rate` disagreement, with 95% confidence. A test set only estimates the true rate. So we
# also treat a fold's certifying and test inputs together as a population, draw {glue:text}`redraws` sets from it with
# replacement, and certify on each. The true rate of every threshold is then known exactly. A promise is *broken* if the
# threshold that a set certifies has a true rate above $\alpha$. For speed we compute each input's answer at every $k$
# once, and look it up; the library's unit tests check that this agrees with `CalibratedPruner`.
#
# To see whether mass knows *how many* experts an input needs, a control takes that number from another input's mass.

# %% tags=["hide-input"]
chapter.figure("promises", figures.promises(guarantees))
chapter.decide("promise-claims", claims.PROMISES)
chapter.figure("speeds", figures.speeds(speeds, guarantees))
chapter.decide("speed-claims", claims.SPEEDS)
chapter.table(
    "speeds-table",
    overview(
        speeds, {"arithmetic": "Arithmetic, full ÷ pruned", "time_ratio": "Time, full ÷ pruned"}
    ),
)
chapter.quote(".0%", rate=risk_control.RATE)
chapter.finish(
    accuracy=level(models, "accuracy", "Soft MoE"),
    combine_error=level(routing, "error", "C, pooled"),
    dispatch_error=level(routing, "error", "D, pooled"),
    cascade_experts=level(guarantees, "Cascade: kept", "Experts, plain"),
    cascade_disagreement=level(guarantees, "Cascade: disagreement", "Experts, plain"),
)

# %% [markdown]
# ```{glue:figure} promises
# :name: fig-softmoe-promises
# :alt: For five models and three rules, the mean number of experts or tokens kept, and the share of promises broken beside the five percent allowed.
#
# Every rule breaks its promise less often than the share allowed (dotted). The cascade ends with the fewest experts or
# tokens, above all after training for pruning. *Plain* is ordinary training, *calibrated* adds the two temperatures,
# and *trained* is training for pruning. Both tasks are averaged, and lines are 95% intervals.
# ```
#
# ```{glue} promise-claims
# ```
#
# Mass does not know how many experts an input needs: another input's mass does as well. The cascade does know, because
# it looks at the answer. It spends its experts on the inputs whose class is in doubt.
#
# The two verdicts on training concern the constant rule. Training for pruning lowers the constant number of experts on
# the digits, and leaves it as it was on the reviews. Under the cascade it also lowers the number of tokens greatly, on
# both tasks.
#
# The promise concerns the predicted class, and not the probabilities. If you need those, [recalibrate](../classes.md)
# the pruned model.
#
# ## Accuracy against time
#
# We time each model on one processor core, in batches of 256, taking turns with its pruned self. The frozen model that
# makes the tokens is not counted. The certified pruner is the cascade for experts. For tokens it is a constant number,
# since each pass of a cascade would repeat the first attention layer.
#
# ```{glue:figure} speeds
# :name: fig-softmoe-speeds
# :alt: Accuracy against speed for two tasks, when experts or tokens are pruned, after plain training and after training for pruning. Stars mark the certified pruners.
#
# After training for it, keeping a few experts or tokens is much faster, and loses little accuracy. No certified pruner
# is faster than the full model by enough to matter, and the cascade is slower. From the right, the dots keep 2, 4, 8,
# 16 and all. Grey marks changes too small to matter.
# ```
#
# ```{glue} speeds-table
# ```
#
# ```{glue} speed-claims
# ```
#
# Keeping the *accuracy* is much easier than keeping the *answers*. These models are unsure of many inputs. Any pruning
# flips some of those, about as often to the right class as to the wrong one, and the guarantee counts every flip. So a
# certified constant usually keeps most of the experts or tokens. The exception is the model of digits trained to prune
# experts, which keeps about half. We did not time that pruner, but the dot for 16 experts shows how little it stands to
# gain. The cascade ends with fewer, but the unsure inputs go through all of its passes.
# Before you use one, time it. If accuracy is all that you need, train with `pruning_loss`, and choose $k$ on validation
# rows.
#
# ## Where we differ from the source
#
# - The proposal defines no event for the weights to predict. Ours, {eq}`eq-softmoe-damage`, is one choice among
#   several, and the verdicts on calibration hold for it alone. Nothing in training asks the weights to match it.
# - Our models use {eq}`eq-softmoe-routing` as the proposal states it. The original paper normalises tokens and columns
#   of $\Phi$ first, which is the library's default.
# - Both tasks are built so that a mean of the tokens is not enough. The models are small, sit on frozen tokens, and
#   train for {glue:text}`epochs` epochs. The `full` profile trains larger ones for longer, and adds Fashion-MNIST.
# - The proposal's remarks on stability and on accuracy at large scale are quoted from other work, and are not tested
#   here.
#
# ## Claims
#
# These are the headlines. [The claims page](../claims.md#how-a-claim-is-decided) explains the verdicts, and lists the
# details too.
#
# ```{glue} claims
# ```
#
# ## Provenance
#
# ```{glue} provenance
# ```
