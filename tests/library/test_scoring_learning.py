"""Fitting a classifier, learning its utility, and the search for counterexamples."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from calibthesis.experiments.scoring.baselines import focal_loss
from calibthesis.experiments.scoring.problems import square
from calibthesis.experiments.scoring.trials import probabilities
from calibthesis.scoring import (
    ICNN,
    Brier,
    ConvexSum,
    MatrixEntropy,
    ProperLoss,
    Shannon,
    Spherical,
    WeightedEntropy,
    find_counterexample,
    fit_classifier,
    learn_utility,
)
from calibthesis.scoring._hypergradient import hypergradient_surrogate

QUICK = {"steps": 2, "warmup_steps": 5, "inner_steps": 2, "solver_steps": 2}


def linear(features, classes):
    model = nn.Linear(features, classes)
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    return model


def sectors(rows, seed):
    """Three classes that a linear model cannot fit."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 2))
    logits = np.column_stack([X[:, 0] ** 2, 2 * X[:, 0], 2 * X[:, 1]])
    return X, (logits + rng.gumbel(size=logits.shape)).argmax(1)


TRAIN, VALIDATION = sectors(200, 0), sectors(200, 1)


def test_the_log_score_fits_a_logistic_regression():
    ours = fit_classifier(linear(2, 3), TRAIN, ProperLoss(Shannon()), weight_decay=0.05)
    theirs = LogisticRegression(C=1 / (0.05 * 200), fit_intercept=False, tol=1e-8)
    X = np.column_stack([TRAIN[0], np.ones(200)])
    expected = theirs.fit(X, TRAIN[1]).predict_proba(X)
    np.testing.assert_allclose(probabilities(ours, TRAIN[0]), expected, atol=2e-3)


def test_the_implicit_gradient_matches_refitting():
    X, y, X_new, y_new = map(torch.tensor, (*TRAIN, *VALIDATION))
    G, decay = WeightedEntropy(3, weights=[1, 2, 0.5]).double(), 0.1

    def refit(G):
        model = fit_classifier(linear(2, 3).double(), TRAIN, ProperLoss(G), weight_decay=decay)
        return model, -cross_entropy(model(X_new), y_new)

    model, value = refit(G)
    loss = ProperLoss(G, utility_grad=True)(model(X), y)
    hypergradient_surrogate(loss, value, list(model.parameters()), decay, 20).backward()
    for index, step in enumerate(0.1 * torch.eye(3)):
        up, down = deepcopy(G), deepcopy(G)
        up.raw_weights.data += step
        down.raw_weights.data -= step
        finite_difference = (refit(up)[1] - refit(down)[1]) / 0.2
        assert_close(-G.raw_weights.grad[index], finite_difference, rtol=0.05, atol=3e-4)


@pytest.mark.parametrize(
    "options", [{"steps": 10}, {"steps": 30, "batch_size": 512, "solver_steps": 4}]
)
def test_a_learned_utility_cuts_the_regret_of_a_misspecified_model(options):
    regrets = []
    for seed in range(3):
        problem = square("fan", [0.2], 2000, 60, seed)
        costs, rows = problem.costs["0.2"], (problem.train, problem.validation)
        log = fit_classifier(linear(2, 2), problem.train, cross_entropy)
        G = learn_utility(log, *rows, payoff=-costs, inner_steps=4, random_state=seed, **options)
        models = log, fit_classifier(log, problem.train, ProperLoss(G))
        actions = [(probabilities(model, problem.test[0]) @ costs).argmin(1) for model in models]
        regrets.append([problem.cost("0.2", taken) for taken in actions])
    before, after = np.mean(regrets, 0)
    assert after < before / 3


def test_batches_bound_what_the_model_sees_and_skip_rows_that_do_not_count():
    model, sizes = linear(2, 3), set()
    model.register_forward_pre_hook(lambda _, inputs: sizes.add(len(inputs[0])))
    X, y = sectors(5000, 0)
    sparse = X, np.where(np.arange(5000) % 100, -100, y)
    first, second = (learn_utility(model, sparse, sparse, batch_size=8, **QUICK) for _ in range(2))
    assert sizes == {8}
    assert_close(first.state_dict(), second.state_dict())


@pytest.mark.parametrize(
    "aim",
    [
        {"payoff": [[0, -1], [0, -1], [-4, 0]]},
        {"utility": lambda p, y: -((p[:, 0] - (y == 0).to(p)) ** 2)},
        {},
    ],
    ids=["payoff", "utility", "likelihood"],
)
def test_each_aim_improves_and_leaves_a_proper_score_at_shannons_scale(aim):
    model, seen = linear(2, 3), []
    state = torch.get_rng_state()
    G = learn_utility(
        model, TRAIN, VALIDATION, steps=6, callback=lambda *step: seen.append(step[1:3]), **aim
    )
    assert max(seen, key=lambda step: step[0])[1] is G is not seen[0][1]
    assert find_counterexample(3, G=G, steps=20) is None
    labels = 0.99 * torch.eye(3)[TRAIN[1]] + 0.01 / 3
    assert_close(*(H(labels).mean() - H(labels.mean(0)) for H in (G, Shannon())), atol=1e-4, rtol=0)
    assert not model.weight.any()
    assert torch.equal(state, torch.get_rng_state())


def test_the_units_of_the_payoff_do_not_matter():
    payoff, p = np.array([[0, -1], [0, -1], [-4, 0]]), torch.tensor([0.2, 0.3, 0.5])
    plain, scaled = (
        learn_utility(linear(2, 3), TRAIN, VALIDATION, payoff=unit * payoff, **QUICK)
        for unit in (1, 1024)
    )
    assert_close(plain(p), scaled(p))


def test_a_sequence_model_with_padding_and_a_family_of_ones_own(rng):
    model = nn.Sequential(nn.Embedding(4, 4), nn.TransformerEncoderLayer(4, 1, 4, batch_first=True))
    tokens = rng.integers(4, size=(6, 5))
    rows, family = (tokens, np.where(tokens == 3, -100, tokens)), MatrixEntropy(4)
    seen = []
    with torch.no_grad():
        learn_utility(model, rows, rows, G=family, callback=lambda *s: seen.append(s[2]), **QUICK)
    assert torch.equal(family.matrix, MatrixEntropy(4).matrix)
    assert not torch.allclose(seen[-1].parts[0].matrix, family.matrix)


def test_learning_follows_the_models_device():
    """Any tensor made without naming a device lands on meta, and cannot mix with the rest."""
    model, family = linear(2, 3), ConvexSum(WeightedEntropy(3), ICNN(3))
    options = QUICK | {"payoff": np.eye(3), "G": family, "device": "cpu"}
    expected = learn_utility(model, TRAIN, VALIDATION, **options)
    with torch.device("meta"):
        found = learn_utility(model, TRAIN, VALIDATION, **options)
    assert_close(found.state_dict(), expected.state_dict())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"payoff": np.eye(3), "utility": max}, "not both"),
        ({"payoff": np.eye(2)}, "payoff is for 2 classes"),
        ({"G": Brier()}, "no parameters"),
        ({"G": ConvexSum(lambda p: -(p * p).sum(-1))}, "must be convex"),
        ({"utility": lambda p, y: (p.argmax(1) == y).float()}, "differentiable"),
        ({"train": TRAIN[0]}, "must be a pair"),
        ({"train": (TRAIN[0], TRAIN[1][:5])}, "has 5 rows"),
        ({"train": (TRAIN[0] * np.nan, TRAIN[1])}, "must be finite"),
        ({"train": (TRAIN[0], TRAIN[1] * 0)}, "two classes or more"),
        ({"validation": (TRAIN[0], TRAIN[1] + 1)}, "from 0 to 2"),
        ({"model": nn.Tanh()}, "parameters to train"),
    ],
)
def test_bad_input_is_named(changes, message):
    given = {"model": linear(2, 3), "train": TRAIN, "validation": VALIDATION}
    with pytest.raises(ValueError, match=message):
        learn_utility(**given | QUICK | changes)


def almost_identity(p):
    return ((p @ (0.95 * torch.eye(3) + 0.05).to(p)) * p.log()).sum(-1)


@pytest.mark.parametrize(
    "loss",
    [
        focal_loss,
        nn.CrossEntropyLoss(torch.tensor([1, 1, 1.01]).double(), reduction="none"),
        nn.CrossEntropyLoss(label_smoothing=0.01, reduction="none"),
        ProperLoss(almost_identity, reduction="none"),
        ProperLoss(lambda p: -(p * p.log()).sum(-1), reduction="none"),
    ],
)
def test_a_counterexample_is_found_and_holds(loss):
    found = find_counterexample(3, loss=loss)
    honest, other = (
        loss(torch.tensor(p).log().expand(3, 3), torch.arange(3)).numpy() @ found.truth
        for p in (found.truth, found.report)
    )
    assert honest - other == pytest.approx(found.gain)
    assert found.gain > 0


@pytest.mark.parametrize(
    "G", [Shannon(), Spherical(), MatrixEntropy(4), ICNN(4), lambda p: p[:, 0]]
)
def test_a_proper_score_has_no_counterexample(G):
    assert find_counterexample(4, G=G, steps=40) is None


def test_the_search_needs_one_loss_for_each_row():
    with pytest.raises(ValueError, match="one value for each row"):
        find_counterexample(2, loss=cross_entropy)
    with pytest.raises(ValueError, match="either G or loss"):
        find_counterexample(2)
