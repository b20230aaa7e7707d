"""Every utility is put through the same laws, with autograd as the referee."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from calibthesis.scoring import (
    ICNN,
    Brier,
    ConvexSum,
    DecisionUtility,
    MatrixEntropy,
    ProperLoss,
    PseudoSpherical,
    Quadratic,
    Shannon,
    Spherical,
    Tsallis,
    WeightedEntropy,
    savage_score,
)


def entropy(p):
    return (p * p.log()).sum(-1)


def payoff(m):
    return np.random.default_rng(0).normal(size=(m, 3))


FAMILIES = {
    "shannon": lambda m: Shannon(),
    "brier": lambda m: Brier(),
    "spherical": lambda m: Spherical(),
    "tsallis": lambda m: Tsallis(1.5),
    "pseudo-spherical": lambda m: PseudoSpherical(3),
    "weighted": WeightedEntropy,
    "matrix": MatrixEntropy,
    "quadratic": Quadratic,
    "low rank": lambda m: Quadratic(m, 2),
    "icnn": lambda m: ICNN(m, hidden=(3, 2)),
    "decision": lambda m: DecisionUtility(payoff(m)),
    "hard decision": lambda m: DecisionUtility(payoff(m), temperature=0),
    "function": lambda m: ConvexSum(entropy),
    "sum": lambda m: ConvexSum(
        Shannon(), Brier(), ConvexSum(WeightedEntropy(m), Quadratic(m, 2)), Shannon()
    ),
}
families = pytest.mark.parametrize("family", FAMILIES)


def draw(family, m=4, seed=0, spread=1.0, rows=6):
    """A utility with random parameters, with logits and classes for it."""
    rng, G = np.random.default_rng(seed), FAMILIES[family](m).double()
    for parameter in G.parameters():
        parameter.data = torch.tensor(rng.normal(0, spread, tuple(parameter.shape)))
    return G, torch.tensor(rng.normal(0, 2, (rows, m))), torch.tensor(rng.integers(m, size=rows))


def expected_score(G, p, q):
    classes = torch.arange(p.shape[-1]).expand(p.shape)
    return (savage_score(G, p[:, None].expand(-1, p.shape[-1], -1), classes) * q).sum(-1)


@families
@settings(max_examples=12)
@given(st.integers(2, 6), st.integers(0, 10**6), st.sampled_from([0.1, 1, 10]))
def test_any_parameters_give_a_convex_utility_and_a_proper_score(family, m, seed, spread):
    G, logits, y = draw(family, m, seed, spread, rows=60)
    p, q = logits.softmax(-1), logits.roll(1, 0).softmax(-1)
    share = torch.linspace(0, 1, len(p), dtype=p.dtype)
    between = G(share[:, None] * p + (1 - share[:, None]) * q)
    assert (between <= share * G(p) + (1 - share) * G(q) + 1e-9).all()
    assert_close(expected_score(G, q, q), G(q))
    assert (expected_score(G, p, q) <= G(q) + 1e-9).all()
    assert_close(savage_score(G, p, y), savage_score(G.forward, p, y))


@families
def test_derivatives_match_finite_differences(family):
    G, logits, y = draw(family, rows=2)
    loss, inputs = ProperLoss(G, utility_grad=True), (logits.requires_grad_(), *G.parameters())
    assert torch.autograd.gradcheck(lambda z, *_: loss(z, y), inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(lambda z, *_: loss(z, y), inputs, fast_mode=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", ["shannon", "sum"])
def test_function_transforms_agree_with_autograd(family):
    G, logits, y = draw(family, rows=2)
    loss = ProperLoss(G)
    expected = torch.autograd.functional.hessian(lambda z: loss(z, y), logits)
    assert_close(torch.func.hessian(loss)(logits, y), expected)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("G", [Shannon(), WeightedEntropy(5), entropy])
@pytest.mark.parametrize("target", [[[0, 4, 2], [1, 1, 3]], [[0, 7, 2], [7, 7, 3]], [[7] * 3] * 2])
def test_shannon_is_cross_entropy(G, reduction, target, rng):
    logits = torch.tensor(rng.normal(size=(2, 3, 5)), dtype=torch.float32, requires_grad=True)
    options, y = {"ignore_index": 7, "reduction": reduction}, torch.tensor(target)
    ours = ProperLoss(G, **options)(logits, y)
    theirs = cross_entropy(logits.transpose(1, 2), y, **options)
    assert_close(ours, theirs, equal_nan=True)
    assert_close(*(torch.autograd.grad(loss.sum(), logits) for loss in (ours, theirs)))


@families
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_extreme_logits_give_finite_losses_and_derivatives(family, dtype):
    logits = torch.tensor([[1e4, -1e4, 0], [-90, 90, 0], [6e4, 6e4, 6e4]], dtype=dtype)
    loss, y = ProperLoss(FAMILIES[family](3)), torch.tensor([1, 0, 2])
    assert loss(logits, y).dtype == torch.float32
    assert loss(logits, y).isfinite()
    logits = logits.float().requires_grad_()
    (grad,) = torch.autograd.grad(loss(logits, y), logits, create_graph=True)
    assert grad.isfinite().all()
    assert torch.autograd.grad(grad[:, 0].sum(), logits)[0].isfinite().all()


@pytest.mark.parametrize("G", [Shannon(), entropy])
def test_a_hopeless_forecast_keeps_its_gradient(G):
    logits = torch.tensor([500, -500, -torch.inf], requires_grad=True)
    ProperLoss(G)(logits, torch.tensor(1)).backward()
    assert_close(logits.grad, torch.tensor([1.0, -1, 0]))


def test_zero_probabilities():
    p, y = torch.tensor([[1.0, 0, 0]] * 2), torch.tensor([0, 1])
    assert savage_score(Shannon(), p, y).tolist() == [0, -np.inf]
    assert savage_score(Brier(), p, y).tolist() == [1, -1]
    assert savage_score(MatrixEntropy(3), p, y).tolist() == [np.inf, -np.inf]
    assert savage_score(lambda p: torch.xlogy(p, p).sum(-1), p, y)[0] == 0


@families
def test_every_mode_gives_the_same_loss(family):
    G, logits, y = draw(family)
    loss, logits = ProperLoss(G.float()), logits.float()
    expected = loss(logits, y)
    modes = torch.no_grad(), torch.inference_mode(), torch.autocast("cpu"), torch.device("meta")
    for mode in modes:
        with mode:
            found = loss(logits.clone(), y.clone())
        assert found == expected
        assert not found.requires_grad
    assert pickle.loads(pickle.dumps(loss))(logits, y) == expected


# A plain function needs autograd inside the loss. The other four are compiled as parts of "sum".
NOT_COMPILED = "function", "brier", "weighted", "quadratic", "low rank"


@pytest.mark.parametrize("family", [name for name in FAMILIES if name not in NOT_COMPILED])
def test_a_loss_compiles_whole_and_runs_on_meta(family):
    G, logits, y = draw(family)
    loss = ProperLoss(G)
    torch.compiler.reset()
    backend = "aot_eager" if family in ("sum", "icnn") else "eager"  # tracing the backward is slow
    compiled = torch.compile(loss, fullgraph=True, backend=backend)
    for target in (y, y.where(torch.arange(6) > 1, -100)):  # one graph serves both
        values = [run(logits.requires_grad_(), target) for run in (compiled, loss)]
        assert_close(*((value, *torch.autograd.grad(value, logits)) for value in values))
    assert loss(logits.to("meta"), y.to("meta")).is_meta


@families
def test_an_ignored_row_may_hold_anything(family):
    G, logits, y = draw(family)
    expected = ProperLoss(G)(logits[1:], y[1:])
    logits[0], y[0] = torch.nan, -100
    found = ProperLoss(G)(logits.requires_grad_(), y)
    assert_close(found, expected)
    assert not torch.autograd.grad(found, logits)[0][0].any()


@pytest.mark.parametrize("asked", [False, True])
def test_the_utility_gets_gradients_only_if_asked(asked):
    G, logits, y = draw("sum")
    ProperLoss(G, utility_grad=asked)(logits.requires_grad_(), y).backward()
    assert {parameter.grad is not None for parameter in G.parameters()} == {asked}


def test_matrices_are_those_of_the_formulas():
    G, logits, _ = draw("matrix")
    p = logits.softmax(-1)
    assert_close(G(p), ((p @ G.matrix) * p.log()).sum(-1))
    assert_close(Quadratic(4)(p), Brier()(p))
    assert_close(Quadratic.from_factor([[0], [1], [2], [3]])(p), (p @ torch.arange(4.0).to(p)) ** 2)


def test_the_powers_meet_the_named_scores():
    _, logits, y = draw("shannon")
    pairs = (Tsallis(1 + 1e-6), Shannon(), 0), (Tsallis(2), Brier(), 1)
    for G, named, offset in (*pairs, (PseudoSpherical(2), Spherical(), 0)):
        assert_close(G.score(logits, y) + offset, named.score(logits, y), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("family", [Tsallis, PseudoSpherical])
def test_a_masked_class_does_not_reach_the_exponent(family):
    G, logits = family(1.5), torch.tensor([0.3, -1, -torch.inf])
    masked, absent = (G.score(z, torch.tensor(1)) for z in (logits, logits[:2]))
    assert_close(*((s, torch.autograd.grad(s, G.raw_excess)) for s in (masked, absent)))


def test_a_decision_scores_the_payoff_of_the_bayes_action():
    G, logits, y = draw("hard decision", rows=50)
    p = logits.softmax(-1)
    best = (p.numpy() @ payoff(4)).argmax(1)
    assert G.action(p).tolist() == best.tolist()
    assert savage_score(G, p, y).tolist() == payoff(4)[y, best].tolist()
    assert_close(DecisionUtility(payoff(4), temperature=1e-9)(p), G(p))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda z, y: ProperLoss(Shannon), "such as Shannon"),
        (lambda z, y: ProperLoss(Shannon(), reduction="avg"), "reduction must be one of"),
        (lambda z, y: ProperLoss(Shannon())(z, y.float()), "integers"),
        (lambda z, y: ProperLoss(Shannon())(z, y + 3), "from 0 to 2, but holds 3"),
        (lambda z, y: ProperLoss(Shannon())(z.T, y), "classes are on the last axis"),
        (lambda z, y: ProperLoss(Quadratic(4))(z, y), "must have 4 classes"),
        (lambda z, y: ProperLoss(lambda p: p.sum())(z, y), "G must map shape"),
        (lambda z, y: ProperLoss(lambda p: p.detach().sum(-1))(z, y), "differentiable"),
        (lambda z, y: savage_score(Brier(), z, y), "sum to 1"),
        (lambda z, y: WeightedEntropy(2, weights=[1, 0]), "positive"),
        (lambda z, y: ConvexSum(Quadratic(2), Quadratic(3)), "agree"),
        (lambda z, y: Tsallis(1), "above 1"),
        (lambda z, y: ConvexSum(), "at least one"),
        (lambda z, y: ICNN(3, hidden=8), "hidden must list"),
        (lambda z, y: DecisionUtility([[1, 1], [2, 2]]), "nothing to decide"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.zeros(2, 3), torch.tensor([0, 1]))
