# %% [markdown]
# # Learning a scoring rule for the task
#
# Nearly every classifier is trained on the cross-entropy, or *log score*, whatever it will be used for. Section 3.2 of
# the thesis proposal {cite:p}`chung2025proposal` points out that this loss comes from one convex function among many.
# It conjectures that the best function differs by task and can be learned, and leaves the algorithm open. This chapter
# supplies one, and tests the conjecture.
#
# The conjecture holds for a model too simple for its data, clearly in simulation and narrowly on real data. On real tasks a linear model trained on the log score costs
# {glue:text}`saving` more than one trained on a learned score, and {glue:text}`written_saving` more than one trained on a
# score that is simply written down from the costs. Each task wants a score of its own. The learned score's gain vanishes once the model has a hidden layer, and a score learned from
# clean data alone, with no task in view, does not beat the log score.

# %% tags=["hide-cell"]

import matplotlib.pyplot as plt
import numpy as np
import torch
from torch import nn

from calibthesis.experiments.scoring import claims, figures, study, theory, trials
from calibthesis.experiments.scoring.problems import square
from calibthesis.pipeline.estimates import level, overview, ratio
from calibthesis.pipeline.report import Chapter
from calibthesis.scoring import (
    Brier,
    ProperLoss,
    Shannon,
    find_counterexample,
    fit_classifier,
    learn_utility,
    savage_score,
)

chapter = Chapter("scoring")

# %% tags=["parameters"]
device = chapter.parameters["device"]
seed = chapter.parameters["seed"]
samples = chapter.parameters["samples"]
grid_side = chapter.parameters["grid_side"]
datasets = chapter.parameters["datasets"]
max_rows = chapter.parameters["max_rows"]
rows = chapter.parameters["rows"]
folds = chapter.parameters["folds"]
decays = chapter.parameters["decays"]
fit_steps = chapter.parameters["fit_steps"]
utility_steps = chapter.parameters["utility_steps"]
width = chapter.parameters["width"]
likelihood_datasets = chapter.parameters["likelihood_datasets"]
blocks = chapter.parameters["blocks"]
trusted_rows = chapter.parameters["trusted_rows"]
search_steps = chapter.parameters["search_steps"]
hessian_reach = chapter.parameters["hessian_reach"]

# %% [markdown]
# ## A score is a tangent
#
# A forecast $p$ gives a probability to each of $m$ classes, and earns the score $S(p, y)$ when class $y$ occurs. The
# score is *proper* if, when classes follow $q$, no forecast expects more than $q$ itself. Savage's representation
# {cite:p}`gneiting2007strictly` builds all such scores. Take a convex function $G$, the *utility*. Lay its tangent at
# the forecast, and read the tangent's height at the corner $e_y$ of the class that occurred (Eq. 3.2–3.3):
#
# $$ S(p, y) = G(p) + \nabla G(p) \cdot (e_y - p). $$ (eq-scoring-savage)
#
# The expected score $S(p, q)$ is then the tangent's height at $q$ (Eq. 3.4–3.7). A tangent lies below a convex function
# and touches it at its own point, so $S(p, q) \le G(q) = S(q, q)$ (Eq. 3.9–3.10).
#
# *Shannon's* utility, $G(p) = \sum_i p_i \log p_i$, gives the log score, $S(p, y) = \log p_y$. *Brier's*,
# $\lVert p \rVert^2$, gives the squared error with its sign reversed, plus a constant.
#
# A decision problem has a utility too. If action $a$ pays $U(y, a)$, the *Bayes action* $a_p$ is the one that pays most
# on average under $p$. Then $U(y, a_p)$ is a proper score, and $G$ is what that action expects (Eq. 3.12–3.16). This
# $G$ is made of flat pieces, so we round its creases to train on it.

# %% tags=["hide-input"]
chapter.figure("scoring-savage", figures.tangents())

# %% [markdown]
# ```{glue:figure} scoring-savage
# :name: fig-scoring-savage
# :alt: For three utilities, a convex curve with a tangent, and its curvature. Shannon's curvature is highest at the ends, Brier's is constant, and the decision's is a single bump.
#
# Scores differ in where they bend. Left: the tangent at the forecast $p$ meets the two sides at the two scores, and the
# orange gap is what $p$ loses when the truth is $q$. Right: the curvature. In the decision a miss costs four false
# alarms.
# ```
#
# Differentiating {eq}`eq-scoring-savage` gives $\nabla_p S = \nabla^2 G(p)\,(e_y - p)$. So every proper score pulls the
# forecast towards the outcome, and with two classes the curvature says only *how hard*. Shannon's utility attends most to forecasts near
# 0 and 1. A decision attends only to those near its threshold.
#
# Here is {eq}`eq-scoring-savage` by hand, with autograd for the tangent. Given Shannon's utility it returns $\log p_y$, and
# given Brier's it agrees with the library.


# %%
def score(G, p, y):
    tangent = torch.func.grad(G)(p)
    corner = torch.eye(len(p))[y]
    return G(p) + tangent @ (corner - p)


p, y = torch.tensor([0.7, 0.2, 0.1]), torch.tensor(1)
print(f"Shannon: {score(lambda p: p @ p.log(), p, y):.4f}, and log p is {p[y].log():.4f}")
print(f"Brier: {score(lambda p: p @ p, p, y):.4f}, the library {savage_score(Brier(), p, y):.4f}")

# %% tags=["hide-input"]
chapter.slider("exponents", figures.exponents())

# %% [markdown]
# ```{glue} exponents-slider
# ```
#
# ```{glue:figure} exponents
# :name: fig-scoring-exponents
# :alt: A convex utility over the probability of class 1, with a rising score if class 1 occurs and a falling one if class 0 does.
#
# Bend the utility, and its score follows. This is Tsallis's family, scaled to one depth. Exponent 1 is the log score, which
# punishes a confident mistake without limit, and 2 is Brier's. Greater ones are flat in the middle, and attend only to the ends.
# ```
#
# (scoring-families)=
# ### Families that stay convex
#
# | Utility | $G(p)$ | Proposal |
# |---|---|---|
# | `Shannon`, `Brier`, `Spherical` | $p \cdot \log p$, $\ \lVert p \rVert^2$, $\ \lVert p \rVert$ | |
# | `Tsallis` | $(\sum_i p_i^\alpha - 1) / (\alpha - 1)$, which runs from Shannon's to Brier's | |
# | `PseudoSpherical` | $\lVert p \rVert_\alpha$ | |
# | `DecisionUtility` | $\max_a \sum_y p_y U(y, a)$, smoothed | Eq. 3.16 |
# | `MatrixEntropy` | $p^\top A \log p$, with $A$ a diagonal plus a graph's Laplacian | Eq. 3.17 |
# | `Quadratic` | $p^\top E E^\top p$, of full or low rank | Eq. 3.18 |
# | `WeightedEntropy` | $\sum_i a_i p_i \log p_i$ | Eq. 3.19 |
# | `ConvexSum` | $\sum_i w_i G_i(p)$ | Eq. 3.20 |
# | `ICNN` | a smooth input-convex network {cite:p}`amos2017input` | Eq. 3.21 |
#
# The library keeps each one's parameters where it is convex, with weights positive, however they are trained, and `ProperLoss(G)` turns it, or any convex function of your own,
# into a replacement for `nn.CrossEntropyLoss`. When in doubt about a loss, ask `find_counterexample` for a lie that
# pays. It finds one against class weights:

# %%
found = find_counterexample(2, loss=nn.CrossEntropyLoss(weight=torch.tensor([1.0, 4.0])))
print(
    f"If the truth is {found.truth.round(2)}, stating {found.report.round(2)} gains {found.gain:.2f}"
)

# %% tags=["hide-input"]
propriety = chapter.study("lies", theory.propriety, search_steps, seed)
matrices = chapter.study("matrices", theory.matrices, hessian_reach, seed)
gains = propriety.set_index("loss").gain.map(lambda gain: f"{gain:.2f}" if gain else "none found")
chapter.table("scoring-lies", gains.rename_axis("Loss").to_frame("Gain from a lie"))
chapter.figure("scoring-convexity", figures.convexity(matrices))
chapter.decide(claims.FAMILIES, claims.MATRICES)

# %% [markdown]
# Here is the same search on three classes, with random parameters for each family. The proposal prints Shannon's
# utility with a minus sign, which is a slip: that function is concave, and rewards the worst forecast. The last three
# are popular losses that are not proper either.
#
# ```{glue} scoring-lies
# ```
#
# ## When is $p^\top A \log p$ convex?
#
# The proposal expects Eq. 3.17 to be convex "under suitable conditions". The natural guess, a positive definite $A$, is
# wrong. The Hessian is
#
# $$ \begin{aligned} H_{ij} = {} & \frac{A_{ij}}{p_j} + \frac{A_{ji}}{p_i} \\ & - \mathbb{1}[i = j]\, \frac{(A^\top p)_j}{p_j^2}. \end{aligned} $$ (eq-scoring-hessian)
#
# ```{prf:proposition}
# :label: prop-scoring-convex
#
# For $p^\top A \log p$ to be convex on the simplex, no entry of $A$ off the diagonal may be positive. If also no row of
# $A$ has a negative sum, it is convex.
# ```
#
# For the first part, let $A_{ij} > 0$, and take the second derivative along the line between $e_i$ and $e_j$, just
# inside the simplex. Near $e_i$, where $p_j \to 0$, the negative term $-A_{ij}\, p_i / p_j^2$ outgrows the rest. For
# the second, write $G = \sum_i r_i\, p_i \log p_i - \sum_{i \ne j} A_{ij}\, p_i \log (p_i / p_j)$, with $r_i$ the sum
# of row $i$. Both $p_i \log p_i$ and $p_i \log(p_i / p_j)$ are convex. `MatrixEntropy` covers the symmetric matrices of
# this kind.
#
# ```{glue:figure} scoring-convexity
# :name: fig-scoring-convexity
# :alt: Left, three curves, one of which hooks downwards at both ends. Right, a small square of matrices that give a convex function, within the far larger region of positive definite ones.
#
# A positive definite $A$ is not enough. Left: with two classes, a small positive entry off the diagonal bends $G$ down
# at the ends. Right: the identity on three classes, with two entries changed. A test of {eq}`eq-scoring-hessian` on a
# grid passes the green region, which is just the square that the proposition guarantees.
# ```
#
# (scoring-brier)=
# ## Log against Brier
#
# The proposal takes heart from {cite:t}`hui2021square`, who found that a squared loss does about as well as the
# cross-entropy. We compare the two proper versions on four tables. They ask whether a predicted `protein` structure is
# close to the true one, whether a simulated power grid is stable, what grade a white wine got, and which digit a
# picture from `mnist` shows, shrunk to 6 × 6 pixels.
#
# Every row is tested once, in {glue:text}`folds` folds, and duplicates stay on one side. From the other folds we take
# at most {glue:text}`rows` rows for training, and as many for validation. The models are linear, or have
# {glue:text}`width` hidden units. Both losses start from the same weights, and choose a weight decay on the validation
# rows. The calibration error concerns class 1 if there are two classes, and otherwise the likeliest class. *Chance* is
# the error that a true forecast would show.

# %% tags=["hide-input"]
protocol = {"rows": rows, "max_rows": max_rows, "seed": seed, "device": device}
protocol |= {"decays": decays, "fit_steps": fit_steps, "utility_steps": utility_steps}
brier = chapter.study("brier", study.brier, datasets, folds, width, **protocol, parts=["names"])
calibration = {"calibration_error": "Calibration error", "calibration_expected": "Chance"}
quality = {"error_rate": "Error rate", "log_loss": "Log loss"} | calibration
chapter.table("brier", overview(brier, quality, by="case"))
chapter.decide(claims.BRIER)
chapter.quote(",", folds=folds, rows=rows, width=width, samples=samples, decays=len(decays))

# %% [markdown]
# ```{glue} brier
# ```
#
# The two losses make about as many mistakes. Brier's probabilities are a little worse, by log loss and by calibration.
#
# ## Learning $G$
#
# All strictly proper scores share one optimum, the truth. The choice among them can matter only when the model cannot
# reach it, for want of capacity, data or training. The curvature then decides *where* the model is allowed to be wrong.
#
# Minimising the training loss over $G$ would teach nothing: $G$ would just go flat. What we want is the $G$ whose
# *trained model* does best on other rows. Let $\theta$ be the model's weights, $\phi$ the parameters of $G$, and $L$
# the training loss with weight decay. Let the *value* $V$ say how well the model does on validation rows. Then we have
# a problem on two levels:
#
# $$ \begin{gathered} \max_\phi V(\theta_\phi), \\ \theta_\phi = \arg\min_\theta L(\theta, \phi). \end{gathered} $$ (eq-scoring-bilevel)
#
# The proposal names two sources to learn from, and they are two choices of $V$: the mean score under the task's own
# smoothed utility or, from data alone, the log likelihood. Since $\nabla_\theta L$ stays zero as $\phi$ moves, the
# gradient needs no record of the training run.
#
# ```{prf:algorithm} Learning a utility
# :label: alg-scoring-learn
#
# Fit $\theta$ to the cross-entropy. Then repeat:
#
# 1. Rescale $G_\phi$ so that $\overline{G(e_y)} - G(\bar p)$ is the entropy of the class frequencies $\bar p$, as it is for
#    Shannon's utility. Otherwise $G$ could win just by growing, which weakens the weight decay.
# 2. Refit $\theta$ to the loss of $G_\phi$, with a few steps of L-BFGS.
# 3. Solve $\nabla_\theta^2 L \; v = \nabla_\theta V$ by conjugate gradients.
# 4. Move $\phi$ along $\nabla_\phi V = -\nabla_\phi (v \cdot \nabla_\theta L)$, by Adam.
#
# Return the $G$ with the highest $V$.
# ```
#
# By default $G$ is the sum of a `WeightedEntropy`, an `ICNN` and, given a payoff, its smoothed `DecisionUtility`. On a
# large set, pass `batch_size`, and each of these steps reads one random batch in place of all the rows.
#
# Here it is on a problem built to need it. Points are uniform on the unit square, and class 1 has probability
# $x_2 / (x_1 + x_2)$, whose contours are a *fan* of straight lines. A linear model has parallel contours. It can get
# any one of them right, but not all. *Regret* is the expected cost above that of acting on the truth.

# %%
fan = square("fan", [0.2], rows, grid_side, seed=0)
costs = fan.costs["0.2"]  # a miss costs four false alarms, so flag above 0.2

torch.manual_seed(0)
log_model = fit_classifier(nn.Linear(2, 2), fan.train, ProperLoss(Shannon()), device=device)
G = learn_utility(
    log_model, fan.train, fan.validation, payoff=-costs, steps=utility_steps, device=device
)
task_model = fit_classifier(log_model, fan.train, ProperLoss(G), device=device)

figure, row = plt.subplots(1, 2, figsize=(6.4, 3.2), sharey=True)
ticks = (np.arange(grid_side) + 0.5) / grid_side
for ax, (name, model) in zip(row, {"Log": log_model, "Learned G": task_model}.items(), strict=True):
    p = trials.probabilities(model.cpu(), fan.test[0])
    print(f"{name}: regret {fan.cost('0.2', (p @ costs).argmin(1)):.4f}")
    for forecast, colour, style in ((fan.truth, "black", ":"), (p, figures.COLOURS[name], "-")):
        p_one = forecast[:, 1].reshape(grid_side, -1)
        ax.clabel(ax.contour(ticks, ticks, p_one, [0.2, 0.8], colors=colour, linestyles=style))
    ax.set(title=name, xlabel="$x_1$", ylabel="$x_2$")
chapter.figure("fan", figure)

# %% [markdown]
# ```{glue:figure} fan
# :name: fig-scoring-fan
# :alt: Two squares with dotted true contours at 0.2 and 0.8. The log model's contours cross both. The learned model's runs close to the one at 0.2, and is far from the one at 0.8.
#
# The learned loss spends a linear model where the decision is made. Its contour at 0.2 turns towards the true one
# (dotted), and it gives up the contour at 0.8, which this decision never reads.
# ```
#
# A fair rival also knows the costs, and has the same rows. Each method below ends in probabilities, on which we take
# the Bayes action. It chooses its settings on the validation rows, mostly by $V$. Thresholds minimise the plain cost
# there, and Learned G keeps the weight decay that gave the log score its best likelihood. Every method is then refitted
# on the training and validation rows together, and keeps any threshold that it chose.
#
# | Method | What it does |
# |---|---|
# | Log | The cross-entropy, at the best of {glue:text}`decays` weight decays |
# | Tuned threshold | Shifts each action's threshold to its validation optimum |
# | Cost-weighted | Weights each class by a power of what a random action loses on it, and corrects the probabilities so that the costs count only once |
# | Written G | The task's own smoothed utility plus a share of Shannon's, with no learning |
# | Learned G | {prf:ref}`alg-scoring-learn` |
# | Other G | Takes this task's Bayes action on the model of Learned G for another task, averaged over the other tasks |
#
# We draw {glue:text}`samples` samples of the fan, with tasks whose thresholds are 0.2, 0.5 and 0.8, and average their
# regrets. As a control we draw as many from a *logistic* truth, for which the linear model is right. The control has
# only the task with threshold 0.2, and so no Other G.

# %% tags=["hide-input"]
squares, learned = chapter.study("squares", study.squares, samples, grid_side, **protocol)
chapter.figure("regrets", figures.regrets(squares, learned))
chapter.decide(claims.FAN)
fans = squares[squares.dataset == "fan"]
errors = {name: level(fans, "calibration_error", name).mean for name in ("Log", "Learned G")}
chapter.quote(".3f", fan_log_error=errors["Log"], fan_learned_error=errors["Learned G"])

# %% [markdown]
# ```{glue:figure} regrets
# :name: fig-scoring-regrets
# :alt: Top, the log score's regret relative to each method's, on the fan and on a logistic truth. Bottom, the learned curvature for three thresholds.
#
# Learning the score removes most of the regret on the fan, and none where the linear model is right. Top: each
# method against the log score, and further right is better. Lines are 95% intervals, and grey marks changes too small to matter. Bottom: the mean
# curvature of Learned G, divided by Shannon's, for each threshold of the fan.
# ```
#
# The learned curvature peaks at the thresholds 0.2 and 0.8. That is no discovery, since the search starts from a sum
# that includes the task's own utility. For 0.5, which the log score already serves well, the curvature ends near
# Shannon's. Moving a threshold cannot match the learned score, since it cannot turn a contour.
#
# There is a price. The calibration error on the fan rises from {glue:text}`fan_log_error` to
# {glue:text}`fan_learned_error`. And on the logistic truth, where there is nothing to trade, the learned score gains nothing.
#
# ## Real tasks
#
# We return to the four tables, and give each several tasks. The costs are ours, chosen to be plausible. Every method
# trains a linear model. The log score and the learned one also train a network of {glue:text}`width` hidden units.
#
# | Data | Task | Actions and costs |
# |---|---|---|
# | `protein`, `grid_stability` | screen | Flag the structures within 5 Å of the true one, or the stable grids. A miss costs 4, a false alarm 1. |
# | | shortlist | The same, but a miss costs 1 and a false alarm 4. |
# | `wine_white` | reject | Flag grades of 5 or less. A miss costs 4, a false alarm 1. |
# | | select | Flag grades of 7 or more. A miss costs 2, a false alarm 1. |
# | | grade | Name the grade, from 4 or less to 8 or more. Each step of error costs 1. |
# | `mnist` | refer | Name the digit, where an error costs 1, or refer it to a person for 0.2. |
# | | amount | Name the digit. An error costs its size. |
# | | eights | Flag the eights. A miss costs 4, a false alarm 1. |

# %% tags=["hide-input"]
real = chapter.study("real", study.real, datasets, folds, 0, **protocol, parts=["names"])
network = chapter.study("network", study.real, datasets, folds, width, **protocol, parts=["names"])
chapter.figure("real", figures.real(real, network))
chapter.figure("transfer", figures.transfer(real))
chapter.decide(claims.REAL, claims.NETWORK)
tasks = real.assign(task=real.dataset + ": " + real.task)
chapter.table("tasks", overview(tasks, calibration, {"cost": "Cost ÷ Log's"}, "Log", by="task"))
chapter.quote(
    ".1%",
    saving=ratio(real, "cost", "Log", "Learned G").mean - 1,
    written_saving=ratio(real, "cost", "Log", "Written G").mean - 1,
    weighted_saving=ratio(real, "cost", "Log", "Cost-weighted").mean - 1,
    other_loss=ratio(real, "cost", "Other G", "Learned G").mean - 1,
)
chapter.quote(".3f", network_ratio=ratio(network, "cost", "Log", "Learned G").mean)
chapter.table("price", overview(real, {"log_loss": "Log loss"} | calibration))

# %% [markdown]
# ```{glue:figure} real
# :name: fig-scoring-real
# :alt: For four tables and for all together, the log score's test cost relative to each method's, with intervals. Top, linear models. Bottom, networks.
#
# In a linear model, a learned score and a written one save a few percent, most of all on the digits. With a hidden layer
# learning saves little, or loses. Each table's tasks are averaged, and further right is better. Lines are 95%
# intervals, and grey marks changes too small to matter.
# ```
#
# The log score costs {glue:text}`saving` more than the learned score, and {glue:text}`written_saving` more than the written
# one. It costs {glue:text}`weighted_saving` more than class weighting, the usual remedy for unequal costs.
#
# Both scores' savings are clear of zero, but close to the *margin*, the smallest change that would matter. Every row of
# the tables is already tested, so more folds would not settle on which side of it they lie. Read *supported* and *small*
# alike here: a real gain, of about the least size that matters.
#
# The choice of score matters more than the way it is found. A score learned for another task on the same table costs
# {glue:text}`other_loss` more than the task's own.
#
# ```{glue:figure} transfer
# :name: fig-scoring-transfer
# :alt: For four tables and for all together, the cost under another task's score relative to the cost under the task's own.
#
# Each task is better served by its own score than by another's. The models are linear. Lines are 95% intervals, and grey
# marks changes too small to matter.
# ```
#
# A model that can fit its data has less to trade. In the networks, the log score costs
# {glue:text}`network_ratio` times as much as the learned one, which is no difference that matters.
#
# As on the fan, better decisions come with worse probabilities on average. Use a tailored score's forecasts for its own decision,
# and for nothing else.
#
# ```{glue} price
# ```
#
# ````{dropdown} Each task, as means ± half their 95% intervals
# ```{glue} tasks
# ```
# ````
#
# (scoring-likelihood)=
# ## From data alone
#
# With no task in view, $V$ is the log likelihood of the validation rows. We learn the exponent of `Tsallis`, and also
# the larger default family (Learned G). The digits are cut into {glue:text}`blocks` blocks that share no row. Each is used
# as it is, and then as a control in which the log score should be beatable: {glue:text}`noise` of the training labels are
# redrawn at random, beside {glue:text}`trusted_rows` clean validation rows. Test labels are always clean. *Recalibrated*
# fits a temperature and class offsets to the log score's model, on the validation rows.

# %% tags=["hide-input"]
(digits,) = likelihood_datasets
from_data = chapter.study("from_data", study.from_data, digits, blocks, trusted_rows, **protocol)
chapter.figure("from-data", figures.from_data(from_data))
chapter.table("alone", overview(from_data, quality, by="case"))
chapter.decide(claims.FROM_DATA)
chapter.quote(blocks=blocks, trusted_rows=trusted_rows, noise=f"{study.NOISE:.0%}")
chapter.finish(
    fan_regret_ratio=ratio(fans, "cost", "Learned G", "Log"),
    real_cost_ratio=ratio(real, "cost", "Learned G", "Log"),
    written_cost_ratio=ratio(real, "cost", "Written G", "Log"),
    other_task_cost_ratio=ratio(real, "cost", "Other G", "Learned G"),
)

# %% [markdown]
# ```{glue:figure} from-data
# :name: fig-scoring-from-data
# :alt: The log score's test log loss relative to that of three other methods. With clean labels none lies to the right of one, and with noisy labels the learned exponent and recalibration do.
#
# On digits with clean labels, no learned score beats the log score. With noisy labels the same search finds one that does.
# Further right is better. Lines are 95% intervals, and grey marks changes too small to matter.
# ```
#
# ````{dropdown} The numbers, as means ± half their 95% intervals
# ```{glue} alone
# ```
# ````
#
# With clean labels this is to be expected: the aim is the log score, and training on it directly is hard to beat. The
# learned exponent matches it, and the larger family does worse. The control shows that the search can find a better score
# when there is one. Even there, recalibrating on the same clean rows does better still, and the larger family is erratic.
#
# ## Where we differ from the source
#
# - The proposal gives no algorithm, data or costs. {prf:ref}`alg-scoring-learn` and the tasks are ours, and a verdict
#   on them does not rule out a better way of learning $G$.
# - We drop the minus sign from its Shannon utility, and restrict the $A$ of Eq. 3.17 as in
#   {prf:ref}`prop-scoring-convex`.
# - The maximum in Eq. 3.16 gives a score with no gradient. For training and for $V$ we smooth it, at a temperature of a
#   tenth of the gap between a class's best and worst payoffs, averaged over the classes. Test costs use the plain Bayes
#   action.
# - Our squared loss is the Brier score of a softmax, on small models. It is not a rerun of Hui and Belkin's
#   experiments.
# - The fan favours a tailored loss by design. The real models are small, and nothing here speaks for deep networks. The
#   `full` profile has wider models, more rows and more steps.
#
# ## Exercises
#
# **Exercise 1.** The *linear score* pays $p_y$, the probability that was given to what happened. If class 1 has a true
# probability of 0.6, which forecast expects most? Is the score proper?

# %% tags=["solution"]
stated = np.linspace(0, 1, 101)
expected = 0.6 * stated + 0.4 * (1 - stated)  # a straight line, so it peaks at an end
print(f"Stating {stated[expected.argmax()]:g} expects most, so the score is not proper.")

# %% [markdown]
# **Exercise 2.** Find the score of the utility $G(p) = \lVert p \rVert$ from {eq}`eq-scoring-savage`, and check it with `score`.

# %% tags=["solution"]
# The gradient is p / ‖p‖. Its product with p cancels G, which leaves the spherical score.
p, y = torch.tensor([0.7, 0.2, 0.1]), torch.tensor(1)
print(f"p_y / ‖p‖ is {p[y] / p.norm():.4f}, and the score {score(torch.linalg.norm, p, y):.4f}.")

# %% [markdown]
# **Exercise 3.** Steps 3 and 4 of {prf:ref}`alg-scoring-learn` find a gradient without retraining. Try them on one weight, with
# $L = (\theta - 2)^2 + \phi\, \theta^2$ and $V = -(\theta - 1)^2$, at $\phi = 0.5$. Compare with the exact gradient.

# %% tags=["solution"]
phi = torch.tensor(0.5, requires_grad=True)
theta = 2 / (1 + phi)  # the minimum of L
(exact,) = torch.autograd.grad(-((theta - 1) ** 2), phi)

v = -2 * (theta - 1) / (2 + 2 * phi)  # the slope of V, over the curvature of L
implicit = -v * 2 * theta  # the slope of L in θ changes with φ by 2θ
print(f"The implicit gradient is {implicit:.4f}, and the exact one {exact:.4f}.")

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
