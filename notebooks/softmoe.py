# %% [markdown]
# # Soft MoE: is the routing calibrated, and can that save compute?
#
# A *soft mixture of experts* (Soft MoE) is a layer of many small networks, the experts. It holds two kinds of
# distribution: one over the tokens that each expert reads, and one over the experts that each token hears. Section 3.1
# of the thesis proposal {cite:p}`chung2025proposal` asks whether they are calibrated, and whether calibrated ones could
# be used to *prune*, that is, to skip experts or tokens at inference. It gives no method, so this chapter supplies one
# for each question.
#
# The weights are not calibrated as they come. A map learned on held-out inputs removes most of the error, but it does not
# improve pruning. What does is to *train* for pruning. A model that is trained so, and is good at its task, can be
# *certified* to keep its answers or its accuracy while it runs {glue:text}`reviews_speed` to {glue:text}`digits_speed` times
# as fast. Yet on every task a cascade from a small ordinary model to a large one, with the same certificate, is faster still.

# %% tags=["hide-cell"]
from dataclasses import replace

import numpy as np
import torch
from scipy.stats import binom

from calibthesis.data.pretrained import find_model
from calibthesis.experiments.softmoe import claims, examples, figures, routing, study
from calibthesis.experiments.softmoe.comparisons import TIMINGS, comparisons, summary
from calibthesis.experiments.softmoe.digits import Digits
from calibthesis.experiments.softmoe.reviews import Reviews
from calibthesis.pipeline.estimates import level, ratio
from calibthesis.pipeline.report import Chapter
from calibthesis.softmoe import SoftMoE

chapter = Chapter("softmoe")

# %% tags=["parameters"]
device = chapter.parameters["device"]
seed = chapter.parameters["seed"]
text_model = chapter.parameters["text_model"]
datasets = chapter.parameters["datasets"]
digits = chapter.parameters["digits"]
rotated = chapter.parameters["rotated"]
unsure_steps = chapter.parameters["unsure_steps"]
small = chapter.parameters["small"]
reviews = chapter.parameters["reviews"]

# %% tags=["hide-cell"]
pictures, texts = datasets
tasks = {
    "Digits": Digits(dataset=pictures, risk="changed", **digits),
    "Rotated digits": Digits(dataset=pictures, rotated=True, **digits | rotated),
    "Reviews": Reviews(dataset=texts, encoder=find_model(text_model, "text_model"), **reviews),
}
small_tasks = {name: replace(tasks[name], **small) for name in ("Digits", "Rotated digits")}
unsure_task = replace(
    tasks["Rotated digits"], steps=unsure_steps, for_pruning=False, risk="changed", widths=[]
)
options = {"seed": seed, "device": device, "large": True}
timed = options | {"timings": ["milliseconds"]}
scores, certificates = chapter.study("speeds", study.compare, tasks, **timed, parts=["tasks"])
first_pass, kept_experts, answers, kept_tokens = chapter.study(
    "kept", examples.examples, tasks, **options
)
unsure = chapter.study("unsure", study.pruner_alone, "Unsure", unsure_task, **timed)
calibration, choices = chapter.study(
    "routing", routing.routing, small_tasks, seed, device, parts=["tasks"]
)
compared = chapter.store("comparisons", comparisons(scores, certificates))
unsure = chapter.store("unsure_comparisons", comparisons(unsure))
chapter.figure("layer", figures.layer())

# %% [markdown]
# ## The layer
#
# ```{glue:figure} layer
# :name: fig-softmoe-layer
# :alt: Four tokens are joined to three slots by lines of varying width. Each slot feeds one expert, and the experts are joined to four outputs. The third expert is grey, and marked as pruned.
#
# Each expert reads one weighted average of the tokens, and each token's output is a weighted average of the experts'.
# The lines are as wide as the weights, which are made up here. The expert that is heard least is pruned.
# ```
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
# That output is a sum over the experts, in which expert $j$ has the total weight $\sum_i C_{ij}$, its *mass*. The mass
# is known before any expert runs. So, as in the author's later paper {cite:p}`chung2025implicit`, we can run only the
# $k$ experts of greatest mass, and count the others as zero. Here it is by hand, and then by the library.

# %%
layer = SoftMoE(dim=8, num_experts=6, normalize=False, random_state=0)
X = torch.randn(5, 8, generator=torch.Generator().manual_seed(0))

logits = X @ layer.phi
D, C = logits.softmax(dim=0), logits.softmax(dim=1)
slots = D.T @ X
Y = layer.experts(slots[None, :, None])[0, :, 0]
kept = C.sum(dim=0).topk(2).indices
by_hand = C[:, kept] @ Y[kept]

torch.allclose(by_hand, layer(X[None], top_k=2)[0], atol=1e-6)

# %% [markdown]
# A token has a mass too, $\sum_j D_{ij}$. In a transformer the experts are a small part of the work. There it pays to
# put the layer first, and to drop the tokens of least mass before all the other layers.
#
# ## Is the routing calibrated?
#
# A probability is calibrated *for an event*, and routing weights come with none. The proposal wants them to be
# informative for accuracy, which suggests one. Remove each candidate $j$ in turn, and measure the fall in the log odds
# of the true class $y$:
#
# $$ \begin{aligned} \Delta_j = {} & \operatorname{logit} P(y \mid x) \\ & - \operatorname{logit} P_{-j}(y \mid x). \end{aligned} $$ (eq-softmoe-damage)
#
# The event is that $j$ has the greatest $\Delta_j$.
#
# | Forecast | It predicts | A removal |
# |---|---|---|
# | Row $i$ of $C$ | The expert that token $i$ needs most | Sets $C_{ij}$ to zero |
# | Column $j$ of $D$ | The token that expert $j$ needs most | Hides token $i$ from that expert's slot |
#
# `routing_forecast` draws one row or column from each input, sorts its weights, and finds the event. From there it is
# an ordinary [forecast of classes](../classes.md), which `ClassRecalibrator` can correct:
#
# ```python
# worst, weights = routing_forecast(model, x, y)
# better = ClassRecalibrator().fit(worst, weights)
# ```
#
# Every removal costs a pass of the model, so we use small ones: {glue:text}`small_experts` experts, on
# {glue:text}`small_tokens` patches of an MNIST digit, which is either upright or rotated by a random angle. For each
# task we train {glue:text}`small_models` models in the ordinary way, and test each on pictures of its own. The maps are fitted on
# {glue:text}`map_rows` other held-out pictures. The *calibration error* is the mean gap between the greatest weight and
# how often its candidate matters most. *Chance* is the error that true probabilities would show.

# %% tags=["hide-input"]
chapter.figure("calibration", figures.calibration(calibration))
chapter.decide(claims.CALIBRATION)
chapter.figure("choices", figures.choices(choices))
chapter.decide(claims.CHOICES)
chapter.quote(
    ",",
    small_experts=small["experts"],
    small_tokens=small_tasks["Digits"].tokens,
    small_models=small["blocks"],
    map_rows=digits["calibration_rows"] // 2,
)
chapter.quote(
    ".3f",
    row_error=level(calibration, "error", "Rows of C").mean,
    row_error_after=level(calibration, "error", "Rows of C, recalibrated").mean,
    row_chance=level(calibration, "error_expected", "Rows of C, recalibrated").mean,
    column_error=level(calibration, "error", "Columns of D").mean,
    column_error_after=level(calibration, "error", "Columns of D, recalibrated").mean,
    column_chance=level(calibration, "error_expected", "Columns of D, recalibrated").mean,
)
chapter.quote(
    ".1%",
    by_mass=level(choices, "experts", "Mass").mean,
    by_recalibrated=level(choices, "experts", "Recalibrated weights").mean,
    by_temperatures=level(choices, "experts", "Temperatures").mean,
    by_training=level(choices, "experts", "Trained for pruning").mean,
    by_all=level(choices, "experts", "All").mean,
)

# %% [markdown]
# ```{glue:figure} calibration
# :name: fig-softmoe-calibration
# :alt: For rows of C and columns of D, before and after recalibration: the stated and the actual chance that the greatest weight matters most, and the calibration error beside that of chance.
#
# On both tasks the raw weights are miscalibrated, and the learned map brings them near chance (grey). Above: the mean
# of the greatest weight, and how often removing its candidate hurt most. Lines are 95% intervals over models.
# ```
#
# The map cuts the error of the rows from {glue:text}`row_error` to {glue:text}`row_error_after`, where chance gives
# {glue:text}`row_chance`. It cuts that of the columns from {glue:text}`column_error` to
# {glue:text}`column_error_after`, where chance gives {glue:text}`column_chance`. For the rows a trace of error remains, and we
# cannot tell whether it is enough to matter.
#
# ## Does calibration buy better pruning?
#
# We keep a quarter of the experts, or of the tokens, and choose them in several ways.
#
# | Choice | Ranks by |
# |---|---|
# | Mass | The sum of the raw weights |
# | Recalibrated weights | The same sum, after the map has corrected every row of $C$ or column of $D$ |
# | Temperatures | The mass, with the logits divided by $T$ and the sum raised to the power $1/U$, which changes its shares but not their order. `calibrate_routing` fits both, to predict the removal that hurts the whole input most |
# | Fixed | How often a removal hurt most on held-out inputs, so that all inputs keep the same ones |
# | Random | Nothing |
#
# The proposal's aim is weights that are as informative as possible, so we also ask for that in training. `pruning_loss`
# adds a second pass, which keeps the top $k$, and pulls it towards the full model's prediction $\bar P$. That
# prediction is held fixed, so this is *self-distillation*:
#
# $$ \begin{aligned} & -\log P(y \mid x) \\ & + \operatorname{KL}\big(\bar P \,\|\, P_{\text{top } k}\big). \end{aligned} $$ (eq-softmoe-loss)
#
# ```{glue:figure} choices
# :name: fig-softmoe-choices
# :alt: For upright and rotated digits, the accuracy with a quarter of the experts and with a quarter of the tokens, under each way to choose them, and with all.
#
# Recalibration picks no better experts, and slightly worse tokens. Training to prune experts helps a lot. No pruner here is
# certified. Lines are 95% intervals over models.
# ```
#
# With a quarter of the experts, raw mass gives {glue:text}`by_mass`, recalibrated weights {glue:text}`by_recalibrated`
# and temperatures {glue:text}`by_temperatures`. Training for pruning gives {glue:text}`by_training`, and the ordinary
# model with all its experts {glue:text}`by_all`. The likely reason is that a choice depends on the *order* of the masses, which
# correcting the weights' *size* seldom changes. Training changes what the experts do, so that a few of them are enough.
#
# ## A pruner with a guarantee
#
# Keeping the top $k$ for a $k$ of your choice is *plain* pruning, and promises nothing. A *certified* pruner promises,
# with confidence $1 - \delta$, that at most a share $\alpha$ of the full model's answers change. Given labels, it
# promises instead that at most $\alpha$ of accuracy is lost. That allows more pruning, since some changes are
# corrections. Throughout, $\alpha$ is 1% and the confidence is 95%.
#
# Most of the answers that pruning changes were close calls. So a *cascade* first runs a few experts, and accepts the
# answer if its *margin*, the gap between the two greatest logits, reaches a threshold. Otherwise it adds experts. What
# needs a certificate is that threshold.
#
# ```{prf:algorithm} Certifying a threshold
# :label: alg-softmoe-pruner
#
# 1. List the thresholds in advance, from the most careful to the least.
# 2. For each in turn, count the changed answers $K$ among $N$ held-out inputs. It passes if
#    $P\big(\text{Binomial}(N, \alpha) \le K\big) \le \delta$.
# 3. Stop at the first failure, and return the threshold before it. If the very first fails, prune nothing.
# ```
#
# This is fixed-sequence testing {cite:p}`angelopoulos2021learn`. To return a threshold whose true rate exceeds
# $\alpha$, the procedure must pass the first such threshold in the list, which happens with probability at most
# $\delta$. The held-out inputs must be independent draws from the same source as later ones. Here it is for the model
# of digits in the next section, with a first pass of {glue:text}`fewest` experts and a second of all.

# %%
certified = np.inf
for threshold in np.arange(20, 0, -0.1):
    accepted = first_pass.margin >= threshold
    changed = first_pass.changed[accepted].sum()
    if binom.cdf(changed, len(first_pass), 0.01) > 0.05:
        break
    certified = threshold

share = np.mean(first_pass.margin >= certified)
print(f"At a threshold of {certified:.1f}, the first pass answers {share:.0%} of the inputs.")

# %% [markdown]
# The library does this for several cascades and two simpler rules, shares $\delta$ among them, and takes the cheapest.
# With labels, an exact test for paired outcomes replaces the binomial one. [The manual](../pruning.md) has the options.
#
# ```python
# pruner = CalibratedPruner(model, rate=0.01).fit(x)
# classes = pruner.predict(x_new)
# ```
#
# (softmoe-tasks)=
# ## Three tasks, and the rivals
#
# - *Digits.* MNIST, cut into {glue:text}`patches` patches. The model embeds them at width {glue:text}`dim`, passes them
#   through one layer of {glue:text}`experts` experts with {glue:text}`hidden` hidden units each, and classifies their
#   mean. It is trained from the pixels, for pruning. Its pruner promises to change at most 1% of the answers.
# - *Rotated digits.* The same, with each digit turned by a random angle, which leaves a linear model far behind. The
#   pruner promises to lose at most 1 point of accuracy.
# - *Reviews.* The last {glue:text}`tokens` tokens of IMDb reviews that are at least that long. We fine-tune MiniLM, a
#   pretrained encoder of six layers, on {glue:text}`training_reviews` reviews. `insert_soft_moe` puts a layer before
#   its first, whose dispatch weights choose the tokens that the encoder reads. The pruner is a cascade from
#   {glue:text}`kept_tokens` tokens, and promises to lose at most 1 point.
#
# Each task also has a *large dense model*, with no experts. For digits it has two hidden layers, and does as many
# multiplications as the Soft MoE model. For reviews it is the encoder without the new layer. The two encoders share
# their first {glue:text}`shared_steps` steps of fine-tuning. In the last {glue:text}`pruning_steps`, one is distilled to
# the router's tokens, and the other to those of each rival below in turn. Within a task, all models learn from the same
# rows.

# %% tags=["hide-input"]
chapter.table("models", summary(compared, "full", ["accuracy", "milliseconds"]))
chapter.figure("pictures", figures.pictures(kept_experts))
chapter.slider("answers", figures.answers(answers))
chapter.figure("sentences", figures.sentences(kept_tokens))
chapter.quote(
    ",",
    fewest=digits["kept"][0],
    label=answers.label[0],
    kept_experts=digits["kept"][1],
    patches=tasks["Digits"].tokens,
    dim=digits["dim"],
    experts=digits["experts"],
    hidden=digits["hidden"],
    tokens=reviews["tokens"],
    kept_tokens=reviews["kept"][1],
    training_reviews=tasks["Reviews"].training_rows,
    shared_steps=reviews["steps"],
    pruning_steps=reviews["pruning_steps"],
    shallow_layers=reviews["shallow_layers"],
    digit_rows=digits["calibration_rows"],
    digit_tests=digits["test_rows"],
    digit_batch=digits["batch"],
    review_rows=reviews["calibration_rows"],
    review_tests=reviews["test_rows"],
    review_batch=reviews["batch"],
    unsure_steps=unsure_steps,
)

# %% [markdown]
# ```{glue} models
# ```
#
# Figures are means ± half their 95% intervals. Here is what pruning keeps of the first test inputs.
#
# ```{glue:figure} pictures
# :name: fig-softmoe-pictures
# :alt: Four handwritten digits, each drawn once for every expert that is kept, with the patches that this expert reads shaded blue.
#
# Each row is one digit, with the {glue:text}`kept_experts` experts that it keeps and their shares of the mass. Blue
# shows the dispatch weights: each expert leans on one or two patches, and most, though not all, differ between digits.
# ```
#
# ```{glue} answers-slider
# ```
#
# ```{glue:figure} answers
# :name: fig-softmoe-answers
# :alt: The probability of each digit from 0 to 9, under the pruned model and under the full one.
#
# Add experts, and the answer settles. This is the first test digit, a {glue:text}`label`, on which a single expert
# disagrees with all of them. The single expert happens to be right. It is a close call for the full model, and what a cascade should pass on.
# ```
#
# ```{glue:figure} sentences
# :name: fig-softmoe-sentences
# :alt: The ends of three film reviews, with the kept words in bold blue and the dropped words in grey.
#
# The router keeps (bold) most of the words that carry an opinion, and drops most of the small ones.
# ```
#
# Someone who wants a faster classifier has other options. Each of these rivals stands in for the large dense model.
#
# | Rival | What it runs |
# |---|---|
# | Smaller dense model | For digits, a narrower network. For reviews, logistic regression on the words, or the encoder's first {glue:text}`shallow_layers` layers, fine-tuned |
# | Text cut short | The encoder, on the last few tokens |
# | Tokens at random | The encoder, on a random few |
# | Tokens by attention | The encoder's first layer, and then the others on the tokens that received most attention there |
#
# Each comes in several sizes, and gets the same certificate as our pruner: it is the first pass of a cascade that ends
# in the large dense model, and keeps the same promise about that model. Its sizes share $\delta$, and the cheapest is
# used. A cascade that passes nothing on is the small model alone.
#
# ## Accuracy against time
#
# All times are for the whole model on one processor core, from the bytes of a picture or the text of a review. Digits
# go in batches of {glue:text}`digit_batch`, and reviews in batches of {glue:text}`review_batch`. The pruners are
# certified on {glue:text}`digit_rows` digits or {glue:text}`review_rows` reviews, and tested on
# {glue:text}`digit_tests` or {glue:text}`review_tests` others, in disjoint blocks.
#
# Each model is trained once, and certified once. So the intervals cover the choice of test inputs and the noise of the
# clock. They do not cover another training run, another calibration set or another processor.

# %% tags=["hide-input"]
chapter.figure("speeds", figures.speeds(scores))
chapter.figure("speed-ups", figures.speed_ups(compared))
chapter.table("certified", summary(compared, "certified", ["speed", "accuracy", "changed", "lost"]))
chapter.table("plain", summary(compared, "plain", ["speed", "accuracy", "changed", "lost"]))
chapter.table("certificates", certificates.drop(columns="operations").rename(columns=str.title))
chapter.decide(claims.SPEEDS, claims.UNSURE)


def speed(rows, task, method=claims.CERTIFIED):
    return ratio(rows[rows.dataset == task], "speed", method, "Soft MoE, full")


speeds = {f"{name}_speed": speed(compared, task) for task, name in claims.TASKS.items()}
rivals = {
    f"{name}_rival": speed(compared, task, "Best rival, certified").mean
    for task, name in claims.TASKS.items()
}
chapter.quote(".1f", **{name: e.mean for name, e in speeds.items()}, **rivals)
chapter.quote(
    ".1f",
    plain_speed=ratio(compared, "speed", claims.PLAIN, "Soft MoE, full").mean,
    plain_lost=100 * level(compared, "lost", claims.PLAIN).mean,
)
chapter.quote(".1f", unsure_speed=speed(unsure, "Unsure").mean)
chapter.quote(".0%", unsure_accuracy=level(unsure, "accuracy", "Soft MoE, full").mean)
chapter.finish(
    timings=[*TIMINGS, *speeds],
    accuracy=level(compared, "accuracy", "Soft MoE, full"),
    accuracy_lost=level(compared, "lost", claims.CERTIFIED),
    combine_error=level(calibration, "error", "Rows of C"),
    recalibrated_error=level(calibration, "error", "Rows of C, recalibrated"),
    **speeds,
)

# %% [markdown]
# ```{glue:figure} speeds
# :name: fig-softmoe-speeds
# :alt: For digits, rotated digits and reviews, accuracy against time for the pruned Soft MoE model and its rivals. Stars mark the certified pruners and cascades.
#
# Dots are plain pruning, or a rival's sizes, and each line ends in its full model. Stars are certified. Up and to the
# left is better. Certified pruning saves time on all three tasks, but small ordinary models save more.
# ```
#
# Plain pruning runs {glue:text}`plain_speed` times as fast over the three tasks, but loses {glue:text}`plain_lost` points of
# accuracy. The certified pruner runs {glue:text}`digits_speed` times as fast as its full model on digits,
# {glue:text}`rotated_speed` times on rotated digits, and {glue:text}`reviews_speed` times on reviews. The best certified
# rivals run {glue:text}`digits_rival`, {glue:text}`rotated_rival` and {glue:text}`reviews_rival` times as fast as that
# same model. The best is the one that needed the fewest operations on the calibration rows.
#
# ```{glue:figure} speed-ups
# :name: fig-softmoe-speed-ups
# :alt: For each task and for all together, the speed of plain and certified pruning relative to the full model, and of certified pruning relative to its best rival.
#
# On every task, certified pruning is faster than the full model, and slower than its best rival. Lines are 95% intervals, and
# grey marks changes too small to matter.
# ```
#
# ```{glue} certified
# ```
#
# *Speed* is relative to the full Soft MoE model. Changes and losses are relative to each method's own full model. On upright digits the
# promise is about the answers changed, and on the other two tasks only about the points lost. It concerns true rates, so an estimate from the test rows can exceed 1% by chance.
#
# ````{dropdown} Plain pruning, and the rules that were certified
# Plain pruning keeps {glue:text}`kept_experts` experts or {glue:text}`kept_tokens` tokens. For the claims at equal time,
# a rival's accuracy is interpolated between its sizes.
#
# ```{glue} plain
# ```
#
# ```{glue} certificates
# ```
#
# Among the smaller models of reviews, the size is the number of layers, and 0 is the regression on words.
# ````
#
# A speed-up says how much of a model was spare, and not that the model was a good buy. Our models of digits have far
# more experts than the task needs, and a narrow dense network never had that excess. On reviews the router is the
# best of the ways to choose the encoder's tokens. But a regression on the words is nearly free and not far behind the
# encoder, so it makes the better first pass. That encoder has seen few reviews and is often unsure, which also limits our pruner.
#
# (softmoe-unsure)=
# ## Where it fails: an unsure model
#
# A cascade saves time on the inputs that it is sure of. We train the model of rotated digits for only
# {glue:text}`unsure_steps` steps, and not for pruning, so that it is right {glue:text}`unsure_accuracy` of the time.
# Certified to change at most 1% of its answers, it runs {glue:text}`unsure_speed` times as fast as without pruning, which our clock cannot tell from no gain. It has
# many close calls, no training for pruning and the stricter promise, and we did not separate the three. Where no rule is clearly cheaper, the pruner warns and runs
# the full model. So first make the model good, and then certify it.
#
# Two more limits are worth knowing. Skipping experts pays only in [large batches](../benchmarks.md#soft-moe). And the
# promise concerns the predicted class, not the probabilities: if you need those, [recalibrate](../classes.md) the pruned
# model.
#
# ## Where we differ from the source
#
# - The proposal defines no event for the weights to predict. Ours, {eq}`eq-softmoe-damage`, is one choice among
#   several, and the verdicts on calibration hold for it alone. They are for small models of digits, and not for the
#   encoder.
# - Our models use {eq}`eq-softmoe-routing` as the proposal states it. The original paper normalises tokens and columns
#   of $\Phi$ first, which is the library's default.
# - The models are small, and their learning rates were set in pilot runs and not searched. The `full` profile trains
#   them for longer, on longer reviews. For harder pictures, put `fashion_mnist` in the place of `mnist` in `datasets`.
# - The proposal's remarks on stability and on accuracy at large scale are quoted from other work, and are not tested
#   here.
#
# ## Exercises
#
# **Exercise 1.** Suppose that pruning changes none of the held-out answers. How many inputs does {prf:ref}`alg-softmoe-pruner`
# then need, to certify a rate of 1% with 95% confidence? How many for 0.1%?

# %% tags=["solution"]
# With K = 0 the test is (1 - α)^N ≤ 0.05, so N is about 3 / α: the "rule of three".
for alpha in (0.01, 0.001):
    print(f"{alpha:.1%} needs {np.ceil(np.log(0.05) / np.log(1 - alpha)):,.0f} inputs.")

# %% [markdown]
# **Exercise 2.** Keep $k$ experts of the layer that we built by hand. At most what rank has its output, a matrix with a row for each
# token? What does that say of the tokens' outputs when $k = 1$?

# %% tags=["solution"]
# Each output is a combination of the k experts' vectors. With one, all point the same way.
for k in (1, 2, 3):
    print(f"With {k} kept, the rank is {torch.linalg.matrix_rank(layer(X[None], top_k=k)[0])}.")

# %% [markdown]
# **Exercise 3.** A first pass costs an eighth of the full model, and the second starts afresh. What share of the inputs must the
# first pass answer, for the cascade to break even? For it to be four times as fast?

# %% tags=["solution"]
# The cost is 1/8 + (1 - share), and its reciprocal is the speed-up.
for speed_up in (1, 4):
    print(f"{speed_up} times as fast needs {1 + 1 / 8 - 1 / speed_up:.1%}.")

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
