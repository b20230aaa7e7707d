# %% [markdown]
# # A score that knows which tokens are alike
#
# A language model trains on the log score, or cross-entropy, which treats all tokens alike: *movie* for *film* is as
# wrong as *banana*. Section 3.2.2.1 of the thesis proposal {cite:p}`chung2025proposal` conjectures that a proper score
# which knows that some tokens are alike, or matter more, would train a model faster and to a better end.
#
# For small models, knowing which tokens are alike does help. Scoring the true token's *cluster*, as well as the token, lowers a small
# transformer's test loss from {glue:text}`log_loss` to {glue:text}`cluster_loss` nats a token. It reaches the log
# score's final loss {glue:text}`seconds_ratio` times as fast by the clock. **The gain shrinks at the largest sizes that we tried:** it falls from
# {glue:text}`gain_usual` nats to {glue:text}`gain_longest` in our longest run, and to {glue:text}`gain_widest` in our widest
# model, both of which are still tiny. It needs a large vocabulary, and for a pretrained model it is only
# {glue:text}`tuned_gain`. Putting the same knowledge in the starting weights does as well, and both together do better. Learning the
# score's weights adds little, and weighting informative tokens does not help.

# %% tags=["hide-cell"]
from dataclasses import replace

import pandas as pd
import torch

from calibthesis.data.pretrained import find_model
from calibthesis.experiments.language import claims, cost, figures, methods, study
from calibthesis.experiments.language.methods import CLUSTERS, LEARNED, LOG
from calibthesis.experiments.language.training import Setting
from calibthesis.language import ClusterEntropy, ordinal_utility
from calibthesis.pipeline.estimates import difference, level, overview, ratio
from calibthesis.pipeline.report import Chapter
from calibthesis.scoring import ConvexSum, ProperLoss, Shannon

chapter = Chapter("language")

# %% tags=["parameters"]
device = chapter.parameters["device"]
seed = chapter.parameters["seed"]
seeds = chapter.parameters["seeds"]
datasets = chapter.parameters["datasets"]
documents = chapter.parameters["documents"]
held_out = chapter.parameters["held_out"]
size = chapter.parameters["size"]
sweep = chapter.parameters["sweep"]
learning_runs = chapter.parameters["learning_runs"]
series_datasets = chapter.parameters["series_datasets"]
series_seeds = chapter.parameters["series_seeds"]
series_size = chapter.parameters["series_size"]
model = chapter.parameters["model"]
tuning_datasets = chapter.parameters["tuning_datasets"]
tuning_seeds = chapter.parameters["tuning_seeds"]
tuning_size = chapter.parameters["tuning_size"]
tuning_held_out = chapter.parameters["tuning_held_out"]
cost_size = chapter.parameters["cost_size"]

# %% [markdown]
# ## Score the cluster too
#
# A model gives each of $V$ tokens a logit $z_i$, and so a probability $p_i$. When token $y$ comes next, the log score
# $\log p_y$ pulls on the logits with the gradient
#
# $$ \frac{\partial \log p_y}{\partial z_i} = \mathbb{1}[i = y] - p_i. $$
#
# One logit rises, and every other falls. So a token learns where it belongs only when it occurs itself, and in a real
# vocabulary most tokens occur seldom. Now group the tokens into clusters, and let $P_c = \sum_{i \in c} p_i$. Score the
# forecast also by the probability that it gave to the cluster $c(y)$ of the true token:
#
# $$ S(p, y) = w_0 \log p_y + w_1 \log P_{c(y)}. $$ (language-eq-clusters)
#
# Both weights are positive. The new term is the log score of a coarser forecast, so the truth maximises it, as it does the first term. The sum is
# therefore *strictly proper*: it aims at the same distribution as the log score, and only takes another road there. Its
# [utility](scoring.ipynb) is $G(p) = w_0 \sum_i p_i \log p_i + w_1 \sum_c P_c \log P_c$, a case of the proposal's
# Eq. 3.20. The new term's gradient is
#
# $$ \frac{\partial \log P_{c(y)}}{\partial z_i} = \mathbb{1}[i \in c(y)]\, \frac{p_i}{P_{c(y)}} - p_i, $$
#
# which is positive for *every* member of the cluster. Here is that loss by hand, checked against the library's, when the
# next word is *film*.

# %%
words = ["film", "movie", "picture", "banana", "apple", "pear"]
cluster = torch.tensor([0, 0, 0, 1, 1, 1])
logits, y = torch.zeros(6, requires_grad=True), torch.tensor(0)


def cluster_loss(logits, y):
    log_p = logits.log_softmax(0)
    log_cluster = log_p[cluster == cluster[y]].logsumexp(0)
    return -(log_p[y] + log_cluster) / 2


G = ConvexSum(Shannon(), ClusterEntropy(cluster), weights=[0.5, 0.5])
print(f"by hand {cluster_loss(logits, y):.5f}, the library {ProperLoss(G)(logits, y):.5f}")

# %% tags=["hide-input"]
losses = {LOG: ProperLoss(Shannon()), CLUSTERS: cluster_loss}
pulls = {name: -torch.autograd.grad(loss(logits, y), logits)[0] for name, loss in losses.items()}
chapter.figure("pulls", figures.pulls(words, pulls))

# %% [markdown]
# ```{glue:figure} pulls
# :name: language-fig-pulls
# :alt: Two bar charts over six words. Under the log score film rises and the five others fall alike. With the clusters, movie and picture no longer fall, and the three fruits do.
#
# When *film* occurs, the log score pushes *movie* down as hard as *banana*. The cluster's term offsets that, so the
# similar words gain on the unrelated ones. The forecast starts uniform.
# ```
#
# ## Clusters from the text itself
#
# Tokens are alike if they follow the same tokens. That can be counted, with no model and no outside knowledge.
#
# ```{prf:algorithm} A utility from a corpus
# :label: alg-language-clusters
#
# 1. Count how often each token stands one and two places after each other token. Turn the counts into *pointwise mutual
#    information*, the logarithm of a count over what independence would give, and keep its positive part.
# 2. Reduce each token's row to a short unit vector, by a truncated singular value decomposition.
# 3. Leave the commonest tokens alone, since they need no help. Cluster the rest by k-means, at three levels from coarse
#    to fine.
# 4. Add one term of {eq}`language-eq-clusters` for each level, with equal weights.
# ```
#
# In the library that is `G = corpus_utility(train_ids, vocabulary_size)`, and [the manual](../language-models.md) puts it
# in a Hugging Face script. Here are some clusters of the middle level, found in presidents' speeches: those of every
# hundredth token by frequency, whatever they hold. Many tokens are pieces of words, and a dot marks one that continues
# a word.
#
# ```{glue} clusters
# ```
#
# ## A lower loss
#
# We train a transformer of width {glue:text}`width` and {glue:text}`layers` layers from scratch, with rotary positions and
# AdamW, for {glue:text}`steps` steps on {glue:text}`tokens` tokens in all. Its vocabulary is {glue:text}`vocabulary`
# pieces of words, learned by byte-pair encoding. There are two texts: film reviews, and the annual messages of the
# presidents of the United States. The method was developed on reviews and on source code, and never on the speeches.
#
# Each of {glue:text}`seeds` seeds draws its own training text, and has test text of its own, from documents that no run
# trains on. The clusters are found in just the text that the model reads. Within a seed all methods share that text, and
# their batches and random weights. Every method searches for its learning rate on validation reviews, until the best one
# is not at the edge of the grid, and uses it on both texts. Whatever a model trained on, it is judged by its log loss.
#
# | Control | The other explanation that it tests |
# |---|---|
# | Shuffled clusters | That any clusters would do. These have the same sizes, but random members. |
# | Label smoothing | That the gain comes from merely keeping rare tokens' probabilities up. Its amount is searched too. |
# | Vector start | That the knowledge is better given some other way. The embeddings and the output layer start from the tokens' vectors, and train on the log score. |

# %% tags=["hide-input"]
usual, protocol = {"usual": Setting(**size)}, study.Protocol(seed, seeds, documents, held_out)
reviews, options = datasets[0], {"device": device, "large": True}
rivals = methods.PAIR | methods.CONTROLS
searches = chapter.study(
    "searches", study.tune, reviews, usual, rivals, protocol, **options, parts=["methods"]
)
chosen = {"searches": searches, "protocol": protocol} | options
everything = rivals | methods.SHORTER
texts = chapter.study(
    "texts", study.compare, datasets, usual, everything, **chosen, parts=["names", "methods"]
)
weights, learned = chapter.study(
    "learned", study.learned, datasets, usual, learning_runs, **chosen, parts=["names"]
)
clusters, sentences = chapter.study(
    "examples", study.examples, datasets[-1], usual, methods.PAIR, **chosen
)
scratch = chapter.store("scratch", pd.concat([texts[texts.method.isin(rivals)], learned]))
by_text = dict(iter(scratch.groupby("dataset", sort=False)))
chapter.figure("texts", figures.gains(by_text))
chapter.figure("frequency", figures.by_frequency(scratch))
chapter.decide(claims.TEXTS)
chapter.table("scratch", overview(scratch, {"loss": "Test loss (nats)"}, by="dataset"))
chapter.table("clusters", figures.cluster_table(clusters))
chapter.table("sentences", figures.sentence_table(sentences))
window = size["batch"] * size["context"]
chapter.quote(",", **{k: size[k] for k in ("width", "layers", "steps", "vocabulary")}, seeds=seeds)
chapter.quote(",", tokens=size["steps"] * window, learning_runs=learning_runs)
gain = {name: difference(scratch, "loss", LOG, name) for name in [*rivals, LEARNED]}
chapter.quote(
    ".3f",
    log_loss=level(scratch, "loss", LOG).mean,
    cluster_loss=level(scratch, "loss", CLUSTERS).mean,
    gain=gain[CLUSTERS].mean,
    shuffled_gain=gain["Shuffled clusters"].mean,
    smoothing_gain=gain["Label smoothing"].mean,
    start_gain=gain["Vector start"].mean,
    both_gain=gain["Vector start and clusters"].mean,
)

# %% [markdown]
# ```{glue:figure} texts
# :name: language-fig-texts
# :alt: For film reviews and speeches, each method's gain in test loss over the log score. The clusters and the vector start gain much, the two together most, and shuffled clusters and label smoothing less.
#
# The clusters lower the test loss on both texts, and add to what a start from the same vectors gives. Further right is
# better. Lines are 95% intervals, and grey marks changes too small to matter.
# ```
#
# The clusters gain {glue:text}`gain` nats. Shuffled clusters gain {glue:text}`shuffled_gain` and label smoothing
# {glue:text}`smoothing_gain`, so most of the gain is the knowledge of which tokens are alike. That knowledge can also be
# put in the starting weights, where it gains {glue:text}`start_gain`. The two together gain {glue:text}`both_gain`, so
# for a new model, do both. `corpus_vectors` gives the vectors.
#
# If the score works as we said, its gain should come from the rare tokens. We sort the test tokens by how often they
# occurred in training, and split the gain among those bands.
#
# ```{glue:figure} frequency
# :name: language-fig-frequency
# :alt: The part of the gain that comes from each band of frequency. It is large for tokens seen under a hundred times, and near zero for commoner ones.
#
# The gain comes from tokens that the model saw fewer than a hundred times, and common tokens do not pay for it. Both texts
# are pooled, and lines are 95% intervals.
# ```
#
# A model this small writes nonsense under either loss, and the gain is not one that the eye can see. These are the first
# seed's models continuing its first test passages, from the same random numbers.
#
# ```{glue} sentences
# ```
#
# ````{dropdown} The test losses, as means ± half their 95% intervals
# These intervals come mostly from the test text, which differs between seeds. The verdicts compare methods within each
# seed, so theirs are much narrower.
#
# ```{glue} scratch
# ```
# ````
#
# ## Sooner, by the clock
#
# How soon do the clusters reach the loss at which the log score ends? A curve from one run would mislead, since the
# learning rate decays and much of the progress comes at the end. So we train whole runs of several lengths, and
# interpolate between their final losses. All of them use the same clusters.

# %% tags=["hide-input"]
times = chapter.study(
    "times", study.times, datasets, usual["usual"], protocol, **options, timings=["prepare", "step"]
)
speeds = chapter.store("speeds", study.speeds(texts, times, size["steps"]))
chapter.figure("speed", figures.speed(texts, size["steps"]))
chapter.figure("speed-ups", figures.speed_ups(speeds))
chapter.decide(claims.SPEED)
chapter.quote(
    ",.0f",
    steps_needed=level(speeds, "steps", CLUSTERS).mean,
    log_seconds=level(speeds, "seconds", LOG).mean,
    cluster_seconds=level(speeds, "seconds", CLUSTERS).mean,
)
chapter.quote(
    ".1f",
    seconds_ratio=ratio(speeds, "seconds", LOG, CLUSTERS).mean,
    clustering_seconds=level(times, "prepare", CLUSTERS).mean,
)
chapter.quote(".2f", step_ratio=ratio(times, "step", CLUSTERS, LOG).mean)

# %% [markdown]
# ```{glue:figure} speed
# :name: language-fig-speed
# :alt: For each text, the final loss of runs of three lengths under the clusters, less the log score's after a full run. The line falls through zero well before the full length.
#
# Where a line crosses zero, a shorter run with the clusters ends as well as a whole run with the log score. Bars are 95%
# intervals.
# ```
#
# The clusters need {glue:text}`steps_needed` steps in place of {glue:text}`steps`. Timed in turns with torch's own
# cross-entropy, a step takes {glue:text}`step_ratio` times as long, and finding the clusters takes
# {glue:text}`clustering_seconds` seconds. With both charged, the run takes {glue:text}`cluster_seconds` seconds in place
# of {glue:text}`log_seconds`.
#
# ```{glue:figure} speed-ups
# :name: language-fig-speed-ups
# :alt: The speed-up of the clusters over the log score, counted in steps and in seconds.
#
# The clusters reach the log score's final loss sooner, on both texts together. Lines are 95% intervals, and grey marks
# changes too small to matter.
# ```
#
# (language-learning)=
# ## Does learning the score add anything?
#
# The proposal wants $G$ learned. Its clusters already come from data, but their equal weights were written down.
# `tune_weights` learns them, for each text: it trains a whole model under each of {glue:text}`learning_runs` choices, and
# keeps the one that validates best. Its first choice is the equal weights, so it never validates worse. It uses no
# gradient, and so needs only the memory of one run. The runs are as long as the test's, since what suits a short run need
# not suit a long one. The table gives each level's weight over the log score's, from coarse to fine.

# %% tags=["hide-input"]
best = weights.loc[weights.groupby("dataset", sort=False).loss.idxmin()].set_index("dataset")
chapter.table("weights", best.filter(like="level").rename(figures.NAMES).rename_axis("Text"), ".2f")
both = {"Both texts": scratch[scratch.method.isin([CLUSTERS, LEARNED])]}
chapter.figure("learning", figures.gains(both, CLUSTERS, "Gain over equal weights (nats)"))
chapter.decide(claims.LEARNING)
chapter.quote(".3f", learning_gain=difference(scratch, "loss", CLUSTERS, LEARNED).mean)

# %% [markdown]
# ```{glue} weights
# ```
#
# On new seeds, the learned weights gain {glue:text}`learning_gain` nats over equal ones,
# for {glue:text}`learning_runs` further runs of training. On both texts the search favours the finest clusters.
#
# ```{glue:figure} learning
# :name: language-fig-learning
# :alt: The gain in test loss of learned weights over equal ones, with its interval.
#
# Learning the weights adds little to writing them down. The line is a 95% interval, and grey marks changes too small to
# matter.
# ```
#
# ## Where the gain is, and where it fades
#
# On the reviews, we now change one size at a time. In each setting the log score searches for its learning rate, and the
# clusters must use that one, which can only count against them.

# %% tags=["hide-input"]
varied = study.variations(usual["usual"], sweep)
corner = {name: s for name, s in varied.items() if s.vocabulary == min(sweep["vocabulary"])}
log_alone, clusters_alone = ({name: methods.PAIR[name]} for name in (LOG, CLUSTERS))
shared = {"protocol": protocol, "parts": ["settings"]} | options
sizes, sizes_searches = chapter.study(
    "sizes", study.tune_and_compare, "sizes", [reviews], varied, log_alone, clusters_alone, **shared
)
families, families_searches = chapter.study(
    "families",
    study.tune_and_compare,
    "families",
    [reviews],
    usual | corner,
    methods.FAMILIES,
    {},
    **shared,
)
centre = by_text[reviews][by_text[reviews].method.isin(methods.PAIR)]
everywhere = chapter.store("map", pd.concat([centre, sizes, families]))
gains = chapter.store("gains", study.gains(everywhere))
chapter.figure("map", figures.by_size(gains, size, sweep))
chapter.decide(claims.trends(sweep))
panels = {f"{s.vocabulary:,} tokens": name for name, s in (corner | usual).items()}
panels = {title: everywhere[everywhere.setting == name] for title, name in panels.items()}
chapter.figure("families", figures.gains(panels))
chapter.decide(claims.FAMILIES)
ends = {
    "gain_shortest": f"steps {min(sweep['steps'])}",
    "gain_longest": f"steps {max(sweep['steps'])}",
    "gain_fewest": f"vocabulary {min(sweep['vocabulary'])}",
    "gain_widest": f"width {max(sweep['width'])}",
    "gain_usual": "usual",
}
chapter.quote(".3f", **{key: level(gains, "gain", name).mean for key, name in ends.items()})
chapter.quote(",", fewest=min(sweep["vocabulary"]), longest=max(sweep["steps"]) * window)

# %% [markdown]
# ```{glue:figure} map
# :name: language-fig-map
# :alt: Three panels of the clusters' gain, against the vocabulary, the number of steps and the width. It rises with the vocabulary, and peaks at the middle length and width.
#
# On film reviews the gain grows with the vocabulary, and shrinks in the longest run and the widest model. Bars are 95% intervals, and grey marks
# gains too small to matter.
# ```
#
# The score helps tokens that are rare *in the run*. With a vocabulary of {glue:text}`fewest`, nearly all
# are common, and it does no good: the gain is {glue:text}`gain_fewest` nats, against {glue:text}`gain_usual` with {glue:text}`vocabulary`.
# A longer run makes every token commoner, and after {glue:text}`longest` tokens of text the gain is {glue:text}`gain_longest`.
# The shortest run also gains less, {glue:text}`gain_shortest`, perhaps because so little text gives poor clusters.
#
# ## The proposal's own two families
#
# The proposal suggests two other utilities that tell tokens apart. The *diagonal* one gives token $i$ a weight $a_i$, so
# that $G = \sum_i a_i p_i \log p_i$, and scores
#
# $$ a_y \log p_y + a_y - a \cdot p. $$ (language-eq-diagonal)
#
# The familiar weighted cross-entropy drops the last term, and so teaches a model to overstate the favoured tokens. We
# take a token to be as informative as it is surprising, and make $a_i$ proportional to minus its log frequency. The
# *low-rank* utility gives each token a short vector $E_i$, adds $\lambda \lVert E^\top p \rVert^2$ to Shannon's, and scores
#
# $$ \log p_y - \lambda \lVert E^\top p - E_y \rVert^2 + \lambda \lVert E_y \rVert^2. $$ (language-eq-semantic)
#
# This charges less for a near miss. We give it the vectors that the clusters came from, and search for $\lambda$. Both
# families search for their learning rates.
#
# ```{glue:figure} families
# :name: language-fig-families
# :alt: With a small and a large vocabulary, the gain over the log score of the clusters, the diagonal score and the low-rank score.
#
# On film reviews, no score gains much with a small vocabulary. With a large one the clusters gain far more than the
# low-rank score, and the diagonal score loses. Lines are 95% intervals, and grey marks changes too small to matter.
# ```
#
# The diagonal score moves effort between tokens, but tells none of them about another. The low-rank score does, but its
# pull on a token is proportional to that token's probability, which for a rare one is tiny. The cluster's term divides
# by $P_{c(y)}$, so its pull does not vanish with the cluster's probability.
#
# ## Numbers as tokens
#
# Some models forecast a series by cutting its values into bins, and treating each bin as a token. Then we know which
# tokens are alike. `ordinal_utility` uses {eq}`language-eq-clusters`, with runs of neighbouring values as its clusters.
#
# The *Number Token Loss* {cite:p}`zausinger2025regress` has the same aim. It adds to the cross-entropy the expected
# distance from the true value, $\sum_i p_i \lvert v_i - v_y \rvert$. That term is not proper: it is least when all the
# probability lies on the median. So the more weight it gets, the narrower the forecast should become. Its authors
# recommend a weight of {glue:text}`number_weight` for digits, and we scale our values to a digit's range.
#
# We try both on bakeries' daily demand and on rivers' hourly flows. Each series is divided by its mean, cut into
# {glue:text}`bins` bins, and tested on its last tenth. Each loss searches for its learning rate at its usual weight, and
# keeps that rate at greater weights. *Coverage* is the share of outcomes inside the central 90% prediction interval, where
# a bin that straddles an end counts in part.

# %% tags=["hide-input"]
numbers, numbers_searches = chapter.study(
    "numbers",
    study.tune_and_compare,
    "numbers",
    series_datasets,
    {"series": Setting(**size | series_size)},
    methods.NUMBERS,
    methods.HEAVIER,
    replace(protocol, seeds=series_seeds),
    **options,
    parts=["names"],
)
chapter.figure("numbers", figures.numbers(numbers))
chapter.decide(claims.NUMBERS)
headings = {"loss": "Log loss", "crps": "CRPS (bins)", "error": "Median's error (bins)"}
headings |= {"coverage 0.5": "50% coverage", "coverage 0.9": "90% coverage"}
chapter.table("numbers-table", overview(numbers, headings, by="dataset"))
by_series = [numbers[numbers.dataset == name] for name in series_datasets]
chapter.quote(
    ".2f",
    bakery_gain=difference(by_series[0], "loss", LOG, methods.ORDINAL).mean,
    rf1_loss=difference(by_series[-1], "loss", methods.ORDINAL, LOG).mean,
)
heaviest = methods.MULTIPLES[-1]
covered = {
    "log_coverage": LOG,
    "ordinal_coverage": f"{methods.ORDINAL} × {heaviest}",
    "number_coverage": f"{methods.NUMBER_TOKEN} × {heaviest}",
}
chapter.quote(".0%", **{key: level(numbers, "coverage 0.9", m).mean for key, m in covered.items()})
chapter.quote(
    ",",
    bins=series_size["vocabulary"],
    heaviest=heaviest,
    number_weight=methods.NUMBERS[methods.NUMBER_TOKEN].strength,
)

# %% [markdown]
# ```{glue:figure} numbers
# :name: language-fig-numbers
# :alt: For demand and for flows, the gain in log loss and the coverage of the 90% interval, against the weight of the added term. Both fall steeply for the Number Token Loss, and stay level for the ordinal score, which gains on demand and loses on flows.
#
# More weight on the Number Token Loss narrows its intervals until they miss, while the ordinal score keeps nearly the
# log score's coverage at all three weights. Bars are 95% intervals. The dotted line is the 90% that was promised.
# ```
#
# That is what being proper buys. The log score's intervals cover {glue:text}`log_coverage` of the outcomes. At
# {glue:text}`heaviest` times the usual weight the ordinal score's cover {glue:text}`ordinal_coverage`, and the Number Token
# Loss's {glue:text}`number_coverage`. With a proper score the weight decides how fast the model learns, and not what it
# aims at.
#
# Being proper does not promise a faster road, though. The ordinal score gains {glue:text}`bakery_gain` nats on the bakeries'
# noisy demand, but **on the rivers it loses {glue:text}`rf1_loss`,** and so it loses on the two together. The rivers are
# far more predictable, as their lower log loss shows. There the coarse terms probably say little, and only dilute the log score. So
# use it where the noise spans many values, and check it on validation data.
#
# ````{dropdown} The numbers, as means ± half their 95% intervals
# ```{glue} numbers-table
# ```
# ````
#
# (language-pretrained)=
# ## Fine-tuning a pretrained model
#
# A pretrained model already knows which English tokens are alike. So we give {glue:text}`model` a text that it knows
# badly: a web framework's messages, translated into dozens of languages. All its weights are tuned, on
# {glue:text}`tuning_tokens` tokens, and each loss searches for its learning rate. So short a text would give poor
# clusters, so here they are found in a far larger part of the training text, which favours them.

# %% tags=["hide-input"]
pretrained = find_model(model)
shape = {key: size[key] for key in ("batch", "context", "bfloat16")}
tuning = {"pretrained": Setting(**shape, **tuning_size, pretrained=pretrained)}
tuned, tuned_searches = chapter.study(
    "pretrained",
    study.tune_and_compare,
    "pretrained",
    tuning_datasets,
    tuning,
    methods.PAIR,
    methods.UNTUNED,
    replace(protocol, seeds=tuning_seeds, held_out=tuning_held_out),
    **options,
)
both = {pretrained.name: tuned[tuned.method.isin(methods.PAIR)]}
chapter.figure("pretrained", figures.gains(both))
chapter.decide(claims.PRETRAINED)
chapter.quote(".3f", tuned_gain=difference(tuned, "loss", LOG, CLUSTERS).mean)
chapter.quote(model=pretrained.name, tuning_tokens=f"{tuning_size['steps'] * window:,}")
ends = {"before": "Not tuned", "tuned_log": LOG, "tuned_clusters": CLUSTERS}
chapter.quote(".3f", **{key: level(tuned, "loss", name).mean for key, name in ends.items()})

# %% [markdown]
# Tuning on the log score lowers the test loss from {glue:text}`before` to {glue:text}`tuned_log` nats, so there is much to
# learn. With the clusters it ends at {glue:text}`tuned_clusters`. That is a real gain, but a tenth of the one from scratch.
#
# ```{glue:figure} pretrained
# :name: language-fig-pretrained
# :alt: The gain in test loss of the clusters over the log score, in fine-tuning, with its interval.
#
# The clusters help a little in fine-tuning on translated messages. The line is a 95% interval, and grey marks changes too small
# to matter.
# ```
#
# (language-cost)=
# ## A large vocabulary
#
# The proposal points out that a quadratic $G$ on 128,000 tokens has some 16 billion entries. It suggests a low rank, or
# an *input-convex* network with a narrow first layer $E$. Both read the forecast only through the short vector
# $E^\top p$. The clusters need less still: beyond the softmax, they read only the members of the true token's clusters.
# What remains large is the matrix of logits, and `linear_proper_loss` never holds it whole. We time it for an output layer
# of width {glue:text}`cost_width` and {glue:text}`cost_vocabulary` tokens, forward and backward, at rank {glue:text}`rank`.
# The [benchmarks](../benchmarks.md) have other sizes, and the memory.

# %% tags=["hide-input"]
costs = chapter.study("cost", cost.study, cost_size, **options, timings=["seconds"])
chapter.table("cost", overview(costs, {}, {"seconds": "Time ÷ the log score's"}, LOG))
chapter.decide(claims.COST)
chapter.quote(",", cost_vocabulary=cost_size[0], cost_width=cost_size[1], rank=cost.RANK)
tried = [sizes_searches, families_searches, numbers_searches, tuned_searches]
chapter.table(
    "searches", figures.search_table(pd.concat([searches.assign(dataset=reviews), *tried])), ".2g"
)
chapter.finish(
    log_score_loss=level(scratch, "loss", LOG),
    clusters_gain=gain[CLUSTERS],
    steps_ratio=ratio(speeds, "steps", LOG, CLUSTERS),
)

# %% [markdown]
# ```{glue} cost
# ```
#
# ## What this shows, and what it does not
#
# Our transformers are far from converged when they stop, and a large model sees trillions of tokens. A better model here
# is one with a lower log loss at the end of a short, fixed run. Since the gain is lower in our longest run, nothing
# here says that it would survive at that scale. It is likeliest to matter where text or time is short, and the vocabulary
# is large. The `full` profile holds longer runs of deeper models, for a GPU; we have not run it.
#
# ````{dropdown} Every search in this chapter
# ```{glue} searches
# ```
# ````
#
# ## Where we differ from the source
#
# - The proposal names no way to learn $G$, and no measure of similarity or importance. All are our choices.
# - Scoring clusters is not among its suggestions, though the utility is one of its sums of convex parts.
# - A quadratic of low rank is not strictly proper, so we add it to the log score. The input-convex network is timed, but
#   not trained on.
# - Searches and the learning of weights use one seed, so the intervals leave out their luck.
#
# ## Exercises
#
# **Exercise 1.** Set $w_0 = 0$ in {eq}`language-eq-clusters`, so that only the cluster is scored. Is the score still proper? Is it
# *strictly* proper? Find two forecasts of the six words that it cannot tell apart.

# %% tags=["solution"]
# No forecast beats the truth, but any forecast with the right total for each cluster ties with it.
truth = torch.tensor([0.4, 0.2, 0.1, 0.1, 0.1, 0.1])
other = torch.tensor([0.1, 0.2, 0.4, 0.1, 0.1, 0.1])
for name, G in {"Clusters alone": ClusterEntropy(cluster), "The log score": Shannon()}.items():
    loss = ProperLoss(G, reduction="none")
    expected = [truth @ loss(p.log().expand(6, 6), torch.arange(6)) for p in (truth, other)]
    print(f"{name}: the truth expects to lose {expected[0]:.3f}, and the other {expected[1]:.3f}")

# %% [markdown]
# **Exercise 2.** The digits 0 to 8 are equally likely. Find the forecast that minimises the expected cross-entropy plus the
# Number Token Loss, at a weight of 1. Do the same for `ordinal_utility`. How much probability does each leave to the digit 0?

# %% tags=["solution"]
digits = torch.arange(9)
distance = (digits - digits[:, None]).abs().float().mean(0)  # of each digit from the outcome
ordinal = ProperLoss(ordinal_utility(digits))
losses = {
    "Number Token Loss": lambda z: -z.log_softmax(0).mean() + z.softmax(0) @ distance,
    "Ordinal score": lambda z: ordinal(z.expand(9, 9), digits),
}
for name, loss in losses.items():
    z = torch.linspace(-1, 1, 9).requires_grad_()
    for _ in range(300):
        z = z - torch.autograd.grad(loss(z), z)[0]
    print(f"{name}: {z.softmax(0)[0]:.3f}, where the truth is {1 / 9:.3f}")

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
