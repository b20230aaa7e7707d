# %% [markdown]
# # Does it pay to treat tokens unequally?
#
# A language model trains on the log score, which treats all tokens alike: *movie* for *film* is as wrong as *banana*.
# Section 3.2.2.1 of the thesis proposal {cite:p}`chung2025proposal` conjectures that a proper score which knows that
# some tokens matter more, or that some are alike, would train a model faster and to a better end.
#
# On transformers of up to two layers, and in adapting a small GPT-2, it does not. Scores learned for speed train no
# faster than the log score, and end no better. What such a score can do is move quality to the tokens that you care
# about, at a cost to the rest. A low-rank score adds little time, even on a large vocabulary.

# %% tags=["hide-cell"]

import matplotlib.pyplot as plt
import pandas as pd
import torch

from calibthesis.data.pretrained import find_model
from calibthesis.experiments.language import claims, corpus, cost, figures, study
from calibthesis.language import linear_proper_loss, semantic_utility
from calibthesis.pipeline.estimates import difference, level, overview
from calibthesis.pipeline.report import Chapter
from calibthesis.scoring import ProperLoss, Shannon

chapter = Chapter("language")

# %% tags=["parameters"]
device = chapter.parameters["device"]
bfloat16 = chapter.parameters["bfloat16"]
seed = chapter.parameters["seed"]
seeds = chapter.parameters["seeds"]
search_seeds = chapter.parameters["search_seeds"]
model = chapter.parameters["model"]
datasets = chapter.parameters["datasets"]
documents = chapter.parameters["documents"]
context = chapter.parameters["context"]
rank = chapter.parameters["rank"]
cost_size = chapter.parameters["cost_size"]
windows = chapter.parameters["windows"]
vocabulary = chapter.parameters["vocabulary"]
sizes = chapter.parameters["sizes"]
learning = chapter.parameters["learning"]
adaptation = chapter.parameters["adaptation"]

# %% [markdown]
# ## Scores that tell tokens apart
#
# Let the forecast $p$ give a probability to each of $V$ tokens, and let token $y$ come next. Every convex function $G$
# of $p$, called a *utility*, gives a proper score, by {eq}`eq-scoring-savage`. A higher score is better, and we train
# on its negative, the *loss*. Shannon's utility, $H = \sum_i p_i \log p_i$, gives the log score. All strictly proper
# scores are best at the same forecast, the true one. They can differ only in how a model gets there, and in what it
# gives up when it cannot.
#
# The proposal suggests two *asymmetric* families, which change if the tokens are relabelled. The *diagonal* one gives
# token $i$ a weight $a_i$, so that $G = \sum_i a_i p_i \log p_i$, and scores
#
# $$ a_y \log p_y + a_y - a \cdot p. $$ (language-eq-diagonal)
#
# The familiar weighted cross-entropy drops the last term, and so teaches a model to overstate the favoured tokens. The
# *low-rank* one gives each token a short vector $E_i$, so that $G = H + \lVert E^\top p \rVert^2$, and scores
#
# $$ \log p_y - \lVert E^\top p - E_y \rVert^2 + \lVert E_y \rVert^2. $$ (language-eq-semantic)
#
# If the vectors are embeddings, this charges less for a near miss. Here the next word is *film*. Two forecasts give it
# the same probability, and put the rest on *movie* or on *banana*. The log score cannot tell them apart.

# %%
G = semantic_utility([[1.0, 0.1], [1.0, 0.0], [-1.0, 0.3]])  # film, movie, banana
p = torch.linspace(0.05, 0.95, 50)
near, film = torch.stack([p, 1 - p, 0 * p], 1), torch.zeros(50, dtype=torch.long)

figure, ax = plt.subplots(figsize=(5, 2.8))
for name, forecast in {"movie": near, "banana": near[:, [0, 2, 1]]}.items():
    ax.plot(p, ProperLoss(G, reduction="none")(forecast.log(), film), label=f"The rest on {name}")
ax.plot(p, ProperLoss(Shannon(), reduction="none")(near.log(), film), "k:", label="Log score")
ax.set(xlabel="Probability given to film", ylabel="Loss")
ax.legend()
chapter.figure("near", figure)

# %% [markdown]
# ```{glue:figure} near
# :name: language-fig-near
# :alt: Three falling curves. With the rest on movie the loss runs parallel to the log score's. With the rest on banana it is far higher when film is thought unlikely.
#
# A low-rank score adds a charge for probability on unrelated tokens. The last term of {eq}`language-eq-semantic` lowers
# both coloured curves alike. It does not depend on the forecast, so it has no effect on training.
# ```
#
# (language-cost)=
# ## A large vocabulary
#
# The proposal points out that a quadratic $G$ on 128,000 tokens has some 16 billion entries, and suggests two ways out.
# One is the low-rank family. The other is to let $G$ be an *input-convex* network, one that is convex by construction,
# with a narrow first layer $E$. Both read the forecast only through the short vector $E^\top p$, so no matrix is ever
# $V \times V$. What remains large is the matrix of logits, tokens by vocabulary. `linear_proper_loss` never holds it
# whole. It scores a few tokens, adds their gradients to a running total, and forgets them.

# %%
torch.manual_seed(0)
hidden, weight, target = torch.randn(64, 8), torch.randn(500, 8), torch.randint(500, (64,))
G = semantic_utility(weight)
plain = ProperLoss(G)(hidden @ weight.T, target)
fused = linear_proper_loss(hidden, weight, target, G, chunk_size=16)
print(f"plain {plain:.5f}, fused {fused:.5f}")

# %% tags=["hide-input"]
options = {"device": device, "large": True}
chapter.study("cost", cost.study, cost_size, rank, seeds, **options, timings=["seconds"])
chapter.decide("cost-claims", claims.COST)
chapter.quote(",", cost_vocabulary=cost_size[0], cost_width=cost_size[1], rank=rank)

# %% [markdown]
# We time an output layer of width {glue:text}`cost_width` with a vocabulary of {glue:text}`cost_vocabulary`, forward
# and backward, at rank {glue:text}`rank`.
#
# ```{glue} cost-claims
# ```
#
# The [benchmarks](../benchmarks.md) set its memory and time beside torch's own losses. For a Hugging Face model, call
# `causal_lm_loss(model, G, **batch)` in place of `model(**batch).loss`, or give `ProperLoss(G)` to `Trainer` as its
# `compute_loss_func`.
#
# ## Learning a utility for speed
#
# The [previous chapter's algorithm](scoring.ipynb) looks only at where training ends up. To learn for *speed*, we stop
# training early, and ask which utility has done best by then.
#
# ```{prf:algorithm} Learning a utility for a short run
# :label: alg-language-learn
#
# Repeat {glue:text}`runs` times:
#
# 1. Train a new model under $G$ for {glue:text}`horizon` steps of Adam, keeping every step differentiable.
# 2. Measure the *aim*, such as the log loss, on validation text.
# 3. Differentiate that through the whole run, and move $G$'s parameters to lower it.
# ```
#
# A run sees most tokens too seldom to teach each one a parameter of its own. So we learn a linear function that sets a
# token's weight, or vector, from three things: how rare it is, whether it tells much about a review's sentiment, and
# its embedding. The embeddings are those of {glue:text}`model`, cut to {glue:text}`rank` principal components. The
# weights start equal, and the vectors start at those embeddings, scaled to a length of one half. That is knowledge that
# the log score does not get.
#
# We encode {glue:text}`documents` film reviews with a vocabulary of {glue:text}`vocabulary` pieces of words, and train
# transformers of three sizes from scratch, on up to {glue:text}`tokens` tokens. The utilities are learned on the
# smallest. For each size, every score then searches learning rates on {glue:text}`search_seeds` seeds, on a grid that
# grows until the best rate is not at its edge. With that rate it is then trained on {glue:text}`seeds` new seeds.
# Within a seed all scores share their starting weights, batches and test tokens, and no two seeds share a test token.

# %% tags=["hide-input"]
pretrained = find_model(model)
text = {"documents": documents, "model": pretrained, "context": context, "rank": rank}
protocol = {"seed": seed, "seeds": seeds, "search_seeds": search_seeds, "bfloat16": bfloat16}
protocol |= windows | options | {"parts": ["names"]}
scratch, curves, downstream, searches, texts = chapter.study(
    "scratch",
    study.from_scratch,
    datasets,
    text,
    vocabulary,
    sizes,
    learning,
    **protocol,
    timings=["seconds"],
)
chapter.figure("curves", figures.curves(curves))
chapter.figure("sizes", figures.sizes(scratch))
chapter.decide("scratch-claims", claims.SCRATCH)
headings = {"loss": "Log loss", "accuracy": "Accuracy"}
chapter.table("scratch", overview(scratch[scratch.method != "Champion"], headings, by="size"))
chapter.quote(
    ",",
    runs=learning["runs"],
    horizon=learning["horizon"],
    vocabulary=vocabulary,
    seeds=seeds,
    search_seeds=search_seeds,
)
chapter.quote(
    ",", documents=texts.documents[0], tokens=sizes[-1]["steps"] * windows["batch"] * context
)
chapter.quote(model=pretrained.name)

# %% [markdown]
# ```{glue:figure} curves
# :name: language-fig-curves
# :alt: For three sizes, the loss of the diagonal and the low-rank score less the log score's, against the step.
#
# On film reviews, the low-rank score leads the log score at the first measurement in the two smaller models. Soon
# afterwards both learned scores trail it. Each curve is a model's log loss less that of the model trained on the log
# score, in nats a token. It begins a tenth of the way through the run, so later for the largest model. Bands are
# standard errors over seeds.
# ```
#
# We call a score faster if it needs fewer steps, or seconds, to reach the loss that the log score has halfway through
# its run. The halfway loss depends much on the learning rate. So when we compare speeds, as in the curves above, all
# scores train at the log score's best rate. When we compare final losses, each has its own. At each size the verdicts
# rest on the family that did better in the search. The time spent on learning a utility is not charged. The verdicts
# divide the log score's steps or seconds by the learned score's, and the figure divides the other way.
#
# ```{glue:figure} sizes
# :name: language-fig-sizes
# :alt: For three sizes and two learned scores, the steps and the seconds to the halfway loss relative to the log score, and the difference in final loss.
#
# At all three sizes the learned scores are slightly slower than the log score, and end with a higher log loss: the
# diagonal one by enough to matter, and the low-rank one by about the least that would. Further left is better. Lines
# are 95% intervals, and grey marks changes too small to matter.
# ```
#
# ```{glue} scratch-claims
# ```
#
# The early lead of the low-rank score suggests that outside knowledge of which tokens are alike helps until the model
# has learned it for itself. Its final deficit is least in the largest model, but these seeds cannot tell a trend from
# none.
#
# The diagonal score starts out *as* the log score, and learning made it worse. We did not test why. The gradient
# through a short run may be too noisy, or what suits a short run may not suit a longer one. So this is a verdict on our
# way of learning as well as on the conjecture. The next section shows that the same algorithm does find a gain where
# there is one.
#
# ````{dropdown} The test scores, as means ± half their 95% intervals
# These intervals come mostly from the test text, which differs between seeds. The verdicts compare scores within each
# seed, on the same text, so their intervals are much narrower.
#
# ```{glue} scratch
# ```
# ````
#
# ## Learning a utility for a downstream cost
#
# A user may care for something other than the likelihood. We take two such aims, on the model of middle size.
#
# - *Important tokens* are those that say most about a review's sentiment, up to {glue:text}`share` of the text. They
#   are pieces of words, such as {glue:text}`examples`. The aim charges the log loss whenever one of them occurs. That
#   alone would reward a model for overstating them, so at every position it also charges the probability given to them
#   all. Up to a constant, this is the loss of {eq}`language-eq-diagonal`, with a weight of 1 on important tokens and 0
#   on the rest. We divide it by the number of times that they occur.
# - *Near guesses.* The model guesses the token that it expects to lie nearest the true one. The aim is their distance,
#   one less the cosine of those short embeddings, over all tokens.
#
# The first aim suits the diagonal family, and the second the low-rank one. We *learn* that family for the aim, by
# {prf:ref}`alg-language-learn`, on the smallest model. A guess has no useful gradient, so for the second aim learning
# uses a smooth substitute: the squared distance from the forecast's mean embedding to the true token's. We also *write*
# a utility down, with no learning. It is Shannon's, plus a multiple of the diagonal utility with those weights of 1 and
# 0, or of the low-rank one with the embeddings as its vectors. We search for the best multiple. The log score too
# chooses its learning rate by the aim.

# %% tags=["hide-input"]
chapter.figure("downstream", figures.downstream(downstream))
chapter.decide("downstream-claims", claims.DOWNSTREAM)
chapter.quote(share=f"{corpus.IMPORTANT_SHARE:.0%}", examples=texts.examples.fillna("")[0])

# %% [markdown]
# ```{glue:figure} downstream
# :name: language-fig-downstream
# :alt: For scores written and learned for each of two aims, the change from the log score in the loss on important tokens, the distance of the guess, and the loss on all tokens.
#
# Weights lower the loss on important tokens, and raise it overall. Scores built on embeddings hardly bring guesses
# nearer. Further left is better. Lines are 95% intervals, and grey marks changes too small to matter.
# ```
#
# ```{glue} downstream-claims
# ```
#
# Learning finds about as much of the gain on important tokens as writing the weights down does. For near guesses there
# is almost nothing to find: a model trained on the log score already knows which tokens are alike, and can use that
# when it guesses.
#
# (language-adaptation)=
# ## Adapting a pretrained model
#
# We now adapt the pretrained model to the reviews, on {glue:text}`adapted_tokens` tokens. Its body is frozen, so we run
# it over the text once and store its outputs. We train a small network that corrects its last hidden state, and a bias
# for each token. The output layer would take most of the time, so the model predicts only the reviews'
# {glue:text}`adapted_vocabulary` commonest tokens, which are {glue:text}`covered` of the text. It still reads the
# others, but is not scored on them. Both families are learned afresh for this model, on fewer and shorter runs, and the
# learning rates are searched again. The table gives means ± half their 95% intervals, and *Start* is the model before
# adaptation.

# %% tags=["hide-input"]
rows, more, covered = chapter.study(
    "adaptation", study.adapted, datasets, text, adaptation, **protocol
)
chapter.table("adapted", overview(rows[rows.method != "Champion"], headings))
chapter.decide("adaptation-claims", claims.ADAPTATION)
chapter.table("searches", pd.concat([searches, more]), ".2g")
gain = difference(rows, "loss", "Start", "Log")
chapter.quote(
    ",",
    adapted_tokens=adaptation["steps"] * windows["batch"] * context,
    adapted_vocabulary=adaptation["vocabulary"],
)
chapter.quote(covered=f"{covered.share[0]:.0%}", gain=f"{gain.mean:.2f}")
chapter.finish(
    scratch_log_loss=level(scratch, "loss", "Log"),
    scratch_learned_excess=difference(scratch, "loss", "Champion", "Log"),
    adaptation_gain=gain,
)

# %% [markdown]
# ```{glue} adapted
# ```
#
# ```{glue} adaptation-claims
# ```
#
# Under the log score, adaptation gains {glue:text}`gain` nats on the model that it starts from. The choice of score
# changes almost none of that.
#
# ````{dropdown} Every search in this chapter
# Each is for a learning rate, unless it says otherwise.
#
# ```{glue} searches
# ```
# ````
#
# ## What this shows, and what it does not
#
# Our transformers are far from converged when they stop, and a large model sees trillions of tokens. So a better model
# here means only one with a lower log loss at the end of a short, fixed run. The results do not show what happens to a
# large model, or late in training, where an effect of either sign could appear. The `full` profile holds longer runs of
# deeper models on three texts, for a GPU; we have not run it.
#
# ## Where we differ from the source
#
# - The proposal names no way to learn $G$, no embeddings and no test of importance. All are our choices.
# - A quadratic of low rank is not strictly proper, so we add it to the log score.
# - Each utility is learned once, on runs shorter than those that test it, so the intervals leave out the luck of that
#   learning and of the searches. In adaptation the seeds also share their training text.
# - The input-convex network is timed, but not trained on.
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
