# %% [markdown]
# # Proper scores for sentences and preferences
#
# A language model is *aligned* by tuning it on responses that someone preferred. Section 3.2.2.2 of the thesis proposal
# {cite:p}`chung2025proposal` asks for proper scores of whole sentences, and for a utility that agrees with the one
# implied by the preferences. A *utility* here is not a reward. It is a convex function $G$ of the forecast
# probabilities, and [each one gives a proper score](scoring.ipynb) $S_G$.
#
# Both can be built. Proper scores of sentences train a model towards the right distribution, and the usual loss for
# preferences turns out to be one proper score of a family whose shape can be learned. The learned score beats the usual one when clear
# pairs are mislabelled, as Brier's score does with no learning, and otherwise gains nothing that matters. A utility that encodes the wanted behaviour does no better than plain
# imitation, and both do worse than the usual loss.

# %% tags=["hide-cell"]
import matplotlib.pyplot as plt
import numpy as np
import torch

from calibthesis.data.pretrained import find_model
from calibthesis.experiments.alignment import (
    claims,
    enumerable,
    figures,
    objectives,
    study,
)
from calibthesis.language import BetaMixture, dpo_loss, preference_loss
from calibthesis.pipeline.estimates import level, overview, ratio
from calibthesis.pipeline.report import Chapter

chapter = Chapter("alignment")

# %% tags=["parameters"]
device = chapter.parameters["device"]
seed = chapter.parameters["seed"]
seeds = chapter.parameters["seeds"]
model = chapter.parameters["model"]
classifier = chapter.parameters["classifier"]
judge = chapter.parameters["judge"]
datasets = chapter.parameters["datasets"]
worlds = chapter.parameters["worlds"]
sentence_worlds = chapter.parameters["sentence_worlds"]
pairs = chapter.parameters["pairs"]
betas = chapter.parameters["betas"]
listed_steps = chapter.parameters["listed_steps"]
sentence_steps = chapter.parameters["sentence_steps"]
sampling = chapter.parameters["sampling"]
prompts = chapter.parameters["prompts"]
tuning = chapter.parameters["tuning"]

# %% [markdown]
# ## A toy language, small enough to list
#
# With {glue:text}`letters` letters, a full stop and at most {glue:text}`longest` tokens, there are
# {glue:text}`sentences` sentences, and every expectation is an exact sum. A *policy* is a distribution over them. Each
# simulated *world* draws a reference policy $\pi_0$ and a reward $r$, both of which depend on pairs of adjacent tokens.
# How far a policy has strayed from $\pi_0$ is measured by the Kullback–Leibler divergence (KL), in nats. The policy
# that maximises reward less $\beta$ times its KL is
#
# $$ \pi_\beta(y) \propto \pi_0(y) \exp\big(r(y) / \beta\big). $$ (alignment-eq-optimal)
#
# The policies that we train can represent it exactly, so any shortfall is due to the loss, the data or too short a run.
#
# ## Scores of whole sentences
#
# There are two ways to get a proper score of a sequence. `sequence_score` *sums* a proper token score along the
# observed sentence, its full stop included:
#
# $$ S(P, y) = \sum_t S_G\big(P(\cdot \mid y_{<t}),\, y_t\big). $$ (alignment-eq-sum)
#
# `kernel_score` needs only samples $X, X'$ from the model, and compares whole sentences through a positive definite
# kernel $k$. It is the score of the utility $G(P) = \mathbb{E}\, k(X, X')$:
#
# $$ S(P, y) = 2\, \mathbb{E}\, k(X, y) - \mathbb{E}\, k(X, X'). $$ (alignment-eq-kernel)
#
# Our kernel falls exponentially with the number of places at which two sentences differ.
#
# Each has a tempting simplification that is not proper: to average over tokens instead of summing, and to drop the
# kernel's second term. We train the reference towards {glue:text}`pairs` sentences from an aligned policy, $\pi_2$,
# under each. The kernel score is computed exactly, as only so small a language allows, and also from samples. Gradients
# from samples are noisy, so they get a fifth of the learning rate and three times the steps. We measure the distance from
# the target by the *total variation*, the share of probability that lies on the wrong sentences. A score passes if
# training cuts that distance to a quarter or less.

# %% tags=["hide-input"]
imitated = chapter.study("sentences", study.sentences, sentence_worlds, pairs, sentence_steps, seed)
chapter.figure("imitation", figures.sentences(imitated))
chapter.decide(claims.SENTENCES)
chapter.quote(
    ",", letters=enumerable.LETTERS, longest=enumerable.LONGEST, pairs=pairs, worlds=worlds
)
chapter.quote(sentences=len(enumerable.World(0).sentences))
chapter.quote(".0%", noise=enumerable.LABELS["noisy"], outlying=enumerable.LABELS["outlying"])
allowed = level(imitated, "quarter", "Sum of Brier scores").mean
chapter.quote(
    ".3f",
    start=4 * allowed,
    allowed=allowed,
    left_by_sum=level(imitated, "distance", "Sum of Brier scores").mean,
    left_by_samples=level(imitated, "distance", "Kernel, sampled").mean,
)

# %% [markdown]
# ```{glue:figure} imitation
# :name: alignment-fig-sentences
# :alt: Total variation, excess length and excess entropy for six ways of training. The proper scores lie near zero on all; the mean of log scores is too short, and the kernel's first term has far too little entropy.
#
# The proper scores (blue) come nearer to the target than the dashed line that we allowed. Averaging over tokens makes sentences too short, and the kernel's first
# term alone collapses onto a few of them. Lines are 95% intervals over worlds.
# ```
#
# Summing Brier scores cuts the distance from {glue:text}`start` to {glue:text}`left_by_sum`, where we had allowed
# {glue:text}`allowed`. The kernel score from samples, the only form of it that a real model could use, leaves
# {glue:text}`left_by_samples` after its longer run. So the sums are the practical choice.
#
# ## DPO is one proper score among many
#
# Take the logarithm of {eq}`alignment-eq-optimal`, and it says that $r = \beta \log (\pi_\beta / \pi_0)$ plus a constant,
# which cancels when two responses are compared. So a policy is its own reward model. Direct preference optimisation (DPO)
# {cite:p}`rafailov2024direct` reads the policy in training that way, as
# $\hat r = \beta \log (\pi / \pi_0)$, and forecasts that the winner $y_w$ of a pair beats the loser $y_l$ with
# probability $q = \sigma(m)$. Here $\sigma$ is the logistic function, and $m = \hat r(y_w) - \hat r(y_l)$ is the pair's
# *margin*. Its loss is the log score of that forecast. Any binary proper score can stand in:
#
# $$ \ell(m) = -S_G\big(\sigma(m),\, \text{first}\big). $$ (alignment-eq-family)
#
# Each pair is stored with its winner first, so the outcome that we score is always “first”. Had the other response won,
# the pair would be stored reversed, with the forecast $1 - q$. The loss is least at the true probability if
# $G(q) = G(1 - q)$, so `preference_loss` makes every $G$ symmetric. `BetaMixture` is a family of them, set by its
# curvature,
#
# $$ G''(q) = \sum_\alpha w_\alpha\, 4^\alpha \big(q (1 - q)\big)^{\alpha - 1}, $$ (alignment-eq-mixture)
#
# with weights that sum to one. Order $\alpha = 0$ is DPO, exactly, and order 1 is the Brier score. Here are both losses by
# hand for one pair, beside the library's. Then each trains a policy in one world.

# %%
winner, loser, winner_before, loser_before = torch.tensor([-4.0, -7.0, -5.0, -6.0])  # log π, log π₀
margin = 0.5 * ((winner - winner_before) - (loser - loser_before))
q = torch.sigmoid(margin)

for order, by_hand in {0: -q.log(), 1: 2 * (1 - q) ** 2}.items():
    loss = dpo_loss(winner, loser, winner_before, loser_before, beta=0.5, G=BetaMixture([order]))
    print(f"Order {order}: by hand {by_hand:.4f}, the library {loss:.4f}")

# %%
world = enumerable.World(0)
winners, losers = world.pairs(pairs, "noisy", np.random.default_rng(0))
old = world.reference

figure, ax = plt.subplots(figsize=(4.3, 3))
for name, G in {"DPO": BetaMixture([0]), "Brier": BetaMixture([1])}.items():
    policy, path = world.start.clone().requires_grad_(), []
    optimiser = torch.optim.Adam([policy], 0.02)
    for _ in range(listed_steps):
        new = world.log_prob(policy)
        path.append(world.gain_and_kl(new.detach())[::-1])
        optimiser.zero_grad()
        dpo_loss(new[winners], new[losers], old[winners], old[losers], beta=0.5, G=G).backward()
        optimiser.step()
    ax.plot(*np.transpose(path), color=figures.COLOURS[name], label=name)
kl = np.linspace(0, path[-1][0], 200)
ax.plot(kl, world.frontier(kl), "k:", label="The best possible")
ax.set(xlabel="KL from the reference (nats)", ylabel="Gain in reward")
ax.legend()
chapter.figure("paths", figure)

# %% [markdown]
# ```{glue:figure} paths
# :name: alignment-fig-frontier
# :alt: Gain in reward against KL along two runs of training, below the dotted curve of the best possible gain.
#
# Any method gains more reward by straying further, so methods must be compared at equal KL. One label in five was
# swapped.
# ```
#
# `learn_preference_utility` learns the weights $w$ of the orders 0, 1, 2 and 4 from the pairs themselves. Under $G$'s
# loss it fits a reward that is linear in a response's features. Here the features are the pairs of adjacent tokens at
# each place; on real text they come from the tokens' embeddings. The function then moves $w$ by gradient steps through
# that fit, to raise a smooth count of the held-out pairs that the reward orders rightly.
#
# We compare this *Learned* score with DPO, with Brier, and with three others.
#
# | Method | Its loss |
# |---|---|
# | Supervised | The log loss of the winners alone |
# | SimPO {cite:p}`meng2024simpo` | DPO's, with no reference policy, and divided by length |
# | IPO {cite:p}`azar2023general` | $(h - 1 / (2\beta))^2$, where $h$ is the winner's $\log (\pi / \pi_0)$ per token less the loser's, as in the library TRL |
#
# In each of {glue:text}`worlds` worlds, {glue:text}`pairs` pairs are drawn from $\pi_0$, and the first of each wins
# with probability $\sigma(r(y_1) - r(y_2))$. These labels are *clean*. For *noisy* ones we then swap {glue:text}`noise`
# of them at random. For *outlying* ones we swap the {glue:text}`outlying` of pairs whose rewards differ most. That is a
# control, built so that a score which distrusts surprising labels should win.
#
# We divide a policy's gain in expected reward by the greatest gain possible at the same KL, and call that its *share of
# the possible gain*. Each method is trained at several $\beta$, and we interpolate its share at one nat of KL. If all
# its runs lie on one side of one nat, we take the nearest.

# %% tags=["hide-input"]
listed, mixtures = chapter.study("listed", study.listed, worlds, pairs, betas, listed_steps, seed)
chapter.figure("listed", figures.listed(listed))
chapter.decide(claims.LISTED)
headings = {
    "kl": "KL",
    "share": "Share of the possible gain",
    "correlation": "Correlation with the reward",
}
table = overview(listed[listed.dataset != "all"], headings, by="dataset")
chapter.table("listed-table", table.rename_axis(["Labels", "Method"]))
by_labels = dict(iter(listed.groupby("dataset")))
shares = {labels: level(by_labels[labels], "share", "DPO") for labels in enumerable.LABELS}
chapter.quote(
    ".1%",
    **{f"dpo_{labels}": share.mean for labels, share in shares.items()},
    learned_noisy=level(by_labels["noisy"], "share", "Learned").mean,
    learned_outlying=level(by_labels["outlying"], "share", "Learned").mean,
)

# %% [markdown]
# ```{glue:figure} listed
# :name: alignment-fig-listed
# :alt: The share of the possible gain in reward for five methods, less DPO's, with clean, noisy and outlying labels.
#
# In the toy language the other proper scores beat DPO by enough to matter only when the clearest pairs are mislabelled. SimPO is much
# worse throughout. Supervised tuning stops far short of the others' KL. Lines are 95% intervals, and grey marks changes too small to matter.
# ```
#
# With clean labels DPO takes {glue:text}`dpo_clean` of the possible gain, so no score could beat it by enough to matter.
# With noisy labels there is room, but the learned score takes little of it: {glue:text}`learned_noisy` against DPO's
# {glue:text}`dpo_noisy`. Outlying labels cut DPO's share to {glue:text}`dpo_outlying`, while the learned score keeps
# {glue:text}`learned_outlying`. Brier's does about as well there, with no learning. Supervised tuning has no $\beta$, and
# stops well short of one nat.
#
# ````{dropdown} The numbers, as means ± half their 95% intervals
# ```{glue} listed-table
# ```
# ````
#
# ## Steering a real model towards praise
#
# DPO's authors tested it by making a language model write positive film reviews. We follow their protocol in miniature.
#
# 1. *A supervised stage.* We tune the biases and norms of {glue:text}`model` on the openings of {glue:text}`supervised`
#    reviews, less a tenth. Its loss on that tenth falls from {glue:text}`before` to {glue:text}`after` nats a token.
#    Sampled among its {glue:text}`top_k` likeliest tokens, this is the reference policy.
# 2. *Preferences.* It continues the first {glue:text}`prompt_tokens` tokens of {glue:text}`pool` reviews, four times
#    each, to the end of the sentence or for {glue:text}`response_tokens` tokens. A sentiment classifier, DistilBERT,
#    says which of each pair is more positive. So these pairs are *model-labelled*.
# 3. *Tuning.* A policy adds to the reference's logits a small adapter, of rank {glue:text}`rank`. After training it is
#    scaled to a KL of {glue:text}`budget` nats. Each method searches its learning rate and $\beta$, for the greatest mean
#    lead of winners over losers in $\log(\pi / \pi_0)$, on validation pairs.
# 4. *Judging.* Each of {glue:text}`seeds` seeds runs a search of its own, and its policies answer {glue:text}`test` new
#    prompts. Another model, Flan-T5, is asked whether the result is positive, and its probability is the *rating*.
#
# On sentences that people labelled, the classifier is right {glue:text}`labeller` of the time, and the judge
# {glue:text}`judge`. The classifier was trained on some of them.

# %% tags=["hide-input"]
models = find_model(model), find_model(classifier, "classifier"), find_model(judge, "judge")
(reviews,) = datasets
protocol = {"seeds": seeds, "seed": seed, "device": device}
steered, searches, checks, responses = chapter.study(
    "steered", study.steered, reviews, models, sampling, prompts, tuning, **protocol, large=True
)
chapter.figure("steered", figures.steered(steered))
chapter.decide(claims.TEXT, claims.BEHAVIOUR)
headings = {"kl": "KL", "reward": "Rating", "wins": "Win rate", "length": "Length"}
headings |= {"agreement": "Test pairs ordered rightly"}
chapter.table("steered-table", overview(steered, headings))
chosen = searches.groupby(["Setting", "Method"], sort=False).Chosen.agg(["min", "median", "max"])
chapter.table("searches", chosen.set_axis(["Least chosen", "Median", "Greatest"], axis=1), ".2g")
chapter.table("responses", responses, ".2f")
chapter.quote(",", **prompts, **tuning, seeds=seeds, top_k=sampling["top_k"], shown=study.SHOWN)
chapter.quote(
    model=models[0].name,
    prompt_tokens=sampling["prompt_tokens"],
    response_tokens=sampling["longest"],
)
chapter.quote(".0%", labeller=checks.labeller[0], judge=checks.judge[0])
ratings = {name: level(steered, "reward", name) for name in steered.method.unique()}
chapter.quote(
    ".2f",
    dpo_kl=level(steered, "kl", "DPO").mean,
    supervised_kl=level(steered, "kl", "Supervised").mean,
    before=checks.before[0],
    after=checks.after[0],
    **{f"{name.lower()}_rating": rating.mean for name, rating in ratings.items()},
)

# %% [markdown]
# ```{glue:figure} steered
# :name: alignment-fig-steered
# :alt: The judge's rating under the reference and each method, relative to DPO's and to that of supervised tuning.
#
# Every method makes the reviews more positive than the reference's, and the learned score is close to
# DPO. *Behaviour* imitates the winners under a score that uses a learned merit for each token, as the next
# section explains. Lines are 95% intervals, and grey marks changes too small to matter.
# ```
#
# DPO raises the rating from {glue:text}`reference_rating` to {glue:text}`dpo_rating`, and the learned score to
# {glue:text}`learned_rating`. The labels are the classifier's own, with none swapped, and as in the toy
# language there is then nothing to gain by learning the score.
#
# Here is what that looks like. These are the first {glue:text}`shown` test prompts of the first seed, whatever came of
# them. A prompt is the first {glue:text}`prompt_tokens` tokens of the text, and *Reference* is the model before tuning.
# The policies share their random numbers, so two of them differ only where tuning changed a token's odds enough.
#
# ```{glue} responses
# ```
#
# ````{dropdown} The numbers, and the searches
# The *win rate* is how often a policy's answer is rated above the reference's, from the same random numbers. A tie
# counts as half. For Behaviour, the search marked β is for its $\lambda$.
#
# ```{glue} steered-table
# ```
#
# ```{glue} searches
# ```
# ````
#
# ## A utility that encodes the behaviour
#
# A utility for preferences is binary and symmetric: it says how to weigh a pair, and nothing about what is wanted. The
# proposal hopes for more, a utility that holds the behaviour itself. So we learn from the pairs a *merit* $v_i$ for
# every token, by a logistic regression on the tokens' embeddings, and set
#
# $$ G(p) = \sum_i p_i \log p_i + \lambda\, (v \cdot p)^2. $$ (alignment-eq-behaviour)
#
# In the library this is `ConvexSum(Shannon(), Quadratic.from_factor(v[:, None]))`. Its score is the log score, less
# $\lambda$ times the squared error in the expected merit, plus a term that the forecast does not affect. We sum it along the winning responses, as in
# {eq}`alignment-eq-sum`, and search $\lambda$ in place of $\beta$. It is still proper, so it aims at the winners' own
# distribution. But it tells a limited model what to copy first.
#
# Its natural rival is supervised tuning, which is the case $\lambda = 0$, and which unlike the merits never sees a
# loser. Both are scaled to the same KL as the rest on the training responses, so we judge the direction in which they move the policy, and not
# the place where they would stop.
#
# The merits add nothing that matters: the rating is {glue:text}`behaviour_rating` with them and
# {glue:text}`supervised_rating` without ({numref}`alignment-fig-steered`). The experiment could have shown a gain, since DPO's
# {glue:text}`dpo_rating` stands clear of both, though on new prompts it also strays a little further, by {glue:text}`dpo_kl`
# nats against {glue:text}`supervised_kl`. A likely reason is propriety itself. Whatever its utility, a proper score of the
# winners aims at the winners, while a loss on pairs can aim beyond them. Indeed {eq}`alignment-eq-behaviour` is the same for
# $-v$ as for $v$: it says what to get right, and not which way to go.
#
# (alignment-agreement)=
# ## Does the learned utility agree with the data?
#
# The question has two readings. One is whether the reward that the trained policy implies, $\log (\pi / \pi_0)$, is the
# reward behind the labels. We test that for the learned score, on clean labels. The other is whether the shape of $G$
# follows the data, so we ask whether swapping labels lowers the learned weight $w_0$ of the log score.

# %% tags=["hide-input"]
chapter.figure("correlations", figures.correlations(listed))
chapter.figure("pulls", figures.gradient_weights(mixtures))
chapter.quote(".2f", correlation=level(by_labels["clean"], "correlation", "Learned").mean)
chapter.quote(".0%", ordered=level(steered, "agreement", "Learned").mean)
chapter.decide(claims.AGREEMENT)
chapter.quote(simpo_margin=objectives.SIMPO_MARGIN)
chapter.finish(
    kernel_total_variation=level(imitated, "distance", "Kernel, sampled"),
    dpo_share_clean=shares["clean"],
    dpo_share_noisy=shares["noisy"],
    dpo_rating_ratio=ratio(steered, "reward", "DPO", "Reference"),
)

# %% [markdown]
# In the toy language the two rewards have a correlation of {glue:text}`correlation`. On the reviews the implied reward
# orders {glue:text}`ordered` of new pairs as they were labelled, where a coin would order half.
#
# ```{glue:figure} correlations
# :name: alignment-fig-correlation
# :alt: For six methods, the correlation between the reward that the policy implies and the true reward. The proper scores of pairs lie near one.
#
# With clean labels, the proper scores of pairs recover the reward of the toy language. Lines are 95% intervals, and grey
# marks what is near enough to a perfect correlation.
# ```
#
# ```{glue:figure} pulls
# :name: alignment-fig-utility
# :alt: The gradient of five losses against the margin. DPO's stays high for very negative margins, while Brier's and those learned from wrong labels fall.
#
# Learned from wrong labels, the score pulls less on pairs that the policy finds very unlikely, which are often the
# swapped ones. DPO pulls hardest on just those. The pull is the slope of the loss, and the learned scores are means
# over the toy language's worlds.
# ```
#
# ## Human preferences
#
# We also tune the adapter on two sets of pairs that people judged: which of two replies is less harmful
# (`hh_harmless`), and which answers an instruction better (`pandalm`). They need a separate download, so the table is
# a [stored run](../benchmarks.md). Some of that text is offensive, and none is ever shown.
#
# The model reads the last 16 tokens of a prompt and the first 24 of a response. There is no supervised stage. We
# choose the settings on two fifths of the prompts. The rest are cut into five folds, and each is tested once.
# *Agreement* is how often the implied reward orders a pair as the people did.
#
# ```{include} ../../results/benchmarks/human_preferences.md
# ```
#
# On harmlessness, DPO and the other proper scores of pairs learn a little: they beat a coin, though not clearly the rule
# that the shorter reply wins. That rule too sees only the shortened replies, so two long ones tie and count as half. The learned
# score does no better than DPO. Imitating the winners learns nothing, and nor does SimPO. On instructions no method
# beats a coin, so that set is too small, or too hard for this model, to rank them.
#
# ## What this shows, and what it does not
#
# The toy language shows what each loss aims at, exactly, when the policy can represent the optimum. The sentiment
# experiment shows that the losses work on a real model's text, with a small adapter, short responses and little KL.
# Neither says how the family ranks on a large model tuned in full, where larger margins may set its members apart. The
# `full` profile holds larger settings for a GPU; we have not run it.
#
# ## Where we differ from the sources
#
# - The proposal gives no algorithm. The scores of sentences, the family and both ways of learning are our reading.
# - DPO's authors train all the weights of a larger model, and trace a whole curve of reward against KL. We train an
#   adapter, and scale it to one KL.
# - On the reviews we run only the methods that a claim compares. IPO and SimPO are in the other two experiments.
# - SimPO's margin $\gamma$ is fixed at {glue:text}`simpo_margin`. A search of it might serve SimPO better.
# - The seeds of the sentiment experiment share one reference and one pool of responses. They differ in its split, the
#   searches, the batches and the new prompts, so their intervals leave out the luck of the pool.
#
# ## Exercises
#
# **Exercise 1.** A language has two sentences, of one token and of four, and they are equally likely. A model gives the short
# one probability $p$. Which $p$ maximises the expected *sum* of log scores? Which maximises their *mean* over the tokens?

# %% tags=["solution"]
p = np.linspace(0.01, 0.99, 99)
summed = np.log(p) + np.log(1 - p)
averaged = np.log(p) / 1 + np.log(1 - p) / 4  # the long sentence now counts a quarter as much
print(f"The sum is best at {p[summed.argmax()]:.2f}, and the mean at {p[averaged.argmax()]:.2f}.")

# %% [markdown]
# **Exercise 2.** One response is always better than another, but a fifth of the labels are swapped. At which margin does DPO
# settle on this pair? Does Brier's score settle elsewhere? What does that say about where their difference can come from?

# %% tags=["solution"]
margins = torch.linspace(0, 4, 401)
for name, G in {"DPO": BetaMixture([0]), "Brier": BetaMixture([1])}.items():
    right, swapped = (preference_loss(m, G, reduction="none") for m in (margins, -margins))
    print(f"{name} settles at {margins[(0.8 * right + 0.2 * swapped).argmin()]:.2f}")
# Both are proper, so both forecast 0.8. They differ only if the model cannot fit every pair.
print(f"The log odds of 0.8 are {np.log(0.8 / 0.2):.2f}.")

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
