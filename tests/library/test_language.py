from copy import deepcopy
from functools import cache
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from calibthesis import language
from calibthesis.language import (
    BetaMixture,
    GroupedEntropy,
    SequenceKernel,
    Symmetric,
    dpo_loss,
    kernel_score,
    learn_preference_utility,
    linear_proper_loss,
    preference_loss,
    sequence_score,
    simpo_loss,
)
from calibthesis.scoring import (
    ICNN,
    Brier,
    ConvexSum,
    ProperLoss,
    Shannon,
    Spherical,
    WeightedEntropy,
)

V = 12


def utility(name, size=V):
    return deepcopy(utilities(size)[name])


@cache
def utilities(size):
    rng = np.random.default_rng(0)
    table, counts = rng.normal(size=(size, 5)), rng.integers(100, size=size)
    return {
        "log": Shannon(),
        "brier": Brier(),
        "frequency": WeightedEntropy(size, weights=language.frequency_weights(counts)),
        "information": WeightedEntropy(size, weights=language.information_weights(counts)),
        "grouped": GroupedEntropy(language.frequency_bands(counts, 3), weights=[1, 2, 3]),
        "semantic": language.semantic_utility(table, rank=3),
        "clusters": language.cluster_utility(table, clusters=3),
        "corpus": language.corpus_utility(rng.integers(size - 2, size=300), size, clusters=[2, 4]),
        "ordinal": language.ordinal_utility(np.where(np.arange(size) % 4, counts, np.nan)),
        "mixed": ConvexSum(
            language.ClusterEntropy(counts % 3), language.semantic_utility(table, rank=3), Brier()
        ),
        "network": language.convex_network_utility(table, rank=3, hidden=(4, 4)),
    }


every_utility = pytest.mark.parametrize("name", utilities(V))


def normal(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).normal(size=shape))


def layer():
    target = torch.tensor([[0, 3, -100, 11, 5], [-100, 7, 7, 2, -100]])
    tensors = normal(2, 5, 4), normal(V, 4, seed=1), normal(V, seed=2)
    return *(x.requires_grad_() for x in tensors), target


class Largest(TorchDispatchMode):
    """Notes the most numbers that any new tensor stores."""

    size = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        for t in filter(torch.is_tensor, tree_leaves(result)):
            self.size = max(self.size, t.untyped_storage().nbytes() // t.element_size())
        return result


@every_utility
def test_a_token_score_is_the_tangent_of_its_utility_and_is_best_at_the_truth(name):
    G, logits = utility(name).double(), normal(30, V)
    p = logits.softmax(-1).requires_grad_()
    (grad,) = torch.autograd.grad(G(p).sum(), p)
    scores = G.score(logits[:, None].expand(-1, V, -1), torch.arange(V).expand(30, -1))
    torch.testing.assert_close(scores, (G(p) - (grad * p).sum(-1))[:, None] + grad)
    assert ((p @ scores.T).argmax(1) == torch.arange(30)).all()


@given(st.lists(st.integers(0, 10**6), min_size=2, max_size=30), st.floats(0, 1))
def test_weights_average_one_over_the_text_and_favour_rare_tokens(counts, power):
    counts = np.array(counts)
    for weights in (
        language.frequency_weights(counts, power=power),
        language.information_weights(counts),
    ):
        assert np.average(weights, weights=counts + 1) == pytest.approx(1)
        assert (np.diff(weights[np.argsort(counts)]) <= 1e-12).all()


@every_utility
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("chunk_size", [3, None])
def test_the_fused_loss_has_the_values_and_gradients_of_the_plain_one(name, reduction, chunk_size):
    G, (hidden, weight, bias, target) = utility(name).double(), layer()
    options = {"reduction": reduction, "utility_grad": True}
    plain = ProperLoss(G, **options)(hidden @ weight.T + bias, target)
    fused = linear_proper_loss(
        hidden, weight, target, G, bias=bias, chunk_size=chunk_size, **options
    )
    torch.testing.assert_close(fused, plain)
    inputs, upstream = [hidden, weight, bias, *G.parameters()], normal(*plain.shape, seed=3)
    expected = torch.autograd.grad(plain, inputs, upstream)
    for _ in range(2):  # the second pass finds the stored gradients gone
        found = torch.autograd.grad(fused, inputs, upstream, retain_graph=True)
        torch.testing.assert_close(found, expected)


def test_the_fused_log_score_is_cross_entropy_with_any_ignore_index(monkeypatch):
    monkeypatch.setattr(language._fused, "_LOGITS_PER_SLICE", 2 * V)
    hidden, weight, _, target = layer()
    target = target.clamp(min=0)
    fused = linear_proper_loss(hidden, weight, target, Shannon(), ignore_index=7)
    plain = functional.cross_entropy((hidden @ weight.T).mT, target, ignore_index=7)
    torch.testing.assert_close(fused, plain)
    torch.testing.assert_close(*(torch.autograd.grad(x, [hidden, weight]) for x in (fused, plain)))


def test_the_fused_loss_takes_a_plain_function_and_leaves_a_utility_alone():
    hidden, weight, _, target = layer()
    squares = linear_proper_loss(hidden, weight, target, lambda p: (p * p).sum(-1))
    torch.testing.assert_close(squares, linear_proper_loss(hidden, weight, target, Brier()))
    G = utility("semantic")
    linear_proper_loss(hidden, weight, target, G).backward()
    assert all(parameter.grad is None for parameter in G.parameters())


def test_a_batch_that_is_all_ignored_has_no_gradient():
    hidden, weight, _, target = layer()
    loss = linear_proper_loss(hidden, weight, torch.full_like(target, -100), Shannon())
    loss.backward()
    assert loss.isnan()
    assert not hidden.grad.any()
    assert not weight.grad.any()


def test_under_autocast_the_fused_loss_stays_close():
    hidden, weight, _, target = layer()
    G, inputs = utility("semantic"), [hidden, weight]
    exact = linear_proper_loss(hidden, weight, target, G)
    with torch.autocast("cpu"):
        rough = linear_proper_loss(hidden.float(), weight.float(), target, G)
    assert rough.dtype == torch.float32
    assert rough.item() == pytest.approx(exact.item(), rel=0.02)
    gradients = (torch.autograd.grad(x, inputs) for x in (rough, exact))
    torch.testing.assert_close(*gradients, atol=0.02, rtol=0.02)


@every_utility
def test_no_tensor_is_as_large_as_the_logits_or_the_vocabulary_squared(name):
    G, hidden, weight = utility(name, 500), normal(200, 4).float(), normal(500, 4).float()
    inputs, target = (hidden.requires_grad_(), weight.requires_grad_()), torch.arange(200)
    with Largest() as fused:
        linear_proper_loss(*inputs, target, G, chunk_size=10, utility_grad=True).backward()
    with Largest() as plain:
        ProperLoss(G)(hidden @ weight.T, target)
    assert (fused.size, plain.size) == (10 * 500, 200 * 500)


@pytest.mark.parametrize("name", ["log", "corpus"])
def test_the_fused_loss_reads_no_value_in_any_chunk(name):
    class Reads(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            self.count += any(word in operation.name() for word in ("local_scalar", "nonzero"))
            return operation(*args, **kwargs or {})

    (hidden, weight, _, target), counts = layer(), set()
    G = utility(name)
    for size in (1, 100):
        with Reads() as reads:
            linear_proper_loss(hidden, weight, target, G, chunk_size=size).backward()
        counts.add(reads.count)
    assert len(counts) == 1


@pytest.mark.parametrize("G", [Shannon(), Brier(), WeightedEntropy(2, weights=[1, 4])], ids=repr)
def test_a_sum_of_token_scores_is_proper_for_sequences_of_any_length(G):
    sentences = torch.tensor([[0, -100, -100], [1, 0, -100], [1, 1, 0], [1, 1, 1]])  # 0 ends one
    logits = normal(40, 1, 3, 2).expand(-1, 4, -1, -1)
    targets = sentences.expand(40, -1, -1)
    p = sequence_score(logits, targets, Shannon()).exp()
    torch.testing.assert_close(p.sum(1), torch.ones(40).double())
    assert ((p @ sequence_score(logits, targets, G).T).argmax(1) == torch.arange(40)).all()


@pytest.mark.parametrize("embeddings", [None, [[1.0, 0], [0.5, 1]]])
def test_the_kernel_score_and_its_gradient_are_unbiased(embeddings):
    kernel, sentences = SequenceKernel(embeddings), torch.tensor([[0, -100], [1, 0], [1, 1]])
    logits = normal(3).requires_grad_()
    p, gram = logits.softmax(0), kernel(sentences[:, None], sentences).double()
    exact = 2 * p @ gram[1] - p @ gram @ p
    draws = torch.tensor(list(product(range(3), repeat=4)))
    target = sentences[1].expand(len(draws), -1)
    scores = kernel_score(sentences[draws], target, log_prob=p.log()[draws], kernel=kernel)
    expected = p.detach()[draws].prod(1) @ scores
    close = {"atol": 1e-6, "rtol": 0}
    torch.testing.assert_close(expected, exact, **close)
    grads = (torch.autograd.grad(x, logits, retain_graph=True) for x in (expected, exact))
    torch.testing.assert_close(*grads, **close)
    assert torch.linalg.eigvalsh(gram).min() > 0


@pytest.mark.parametrize("G", [None, Shannon(), BetaMixture([0])], ids=repr)
def test_dpo_is_the_shannon_case(G):
    chosen, rejected, *reference = (300 * normal(4, 50)).requires_grad_().unbind()
    published = -functional.logsigmoid(0.2 * (chosen - rejected - reference[0] + reference[1]))
    ours = dpo_loss(chosen, rejected, *reference, beta=0.2, G=G, reduction="none")
    torch.testing.assert_close(ours, published, atol=1e-12, rtol=1e-13)
    grads = (torch.autograd.grad(x.sum(), [chosen, rejected]) for x in (ours, published))
    torch.testing.assert_close(*grads, atol=1e-12, rtol=0)


def test_simpo_is_as_published():
    chosen, rejected, lengths = *normal(2, 3), (torch.tensor([1, 5, 9]), torch.tensor([4, 2, 9]))
    published = -functional.logsigmoid(2.5 * (chosen / lengths[0] - rejected / lengths[1]) - 1.4)
    ours = simpo_loss(chosen, rejected, *lengths, beta=2.5, gamma=1.4)
    torch.testing.assert_close(ours, published.mean())


LOPSIDED = WeightedEntropy(2, weights=[1, 5])
GRID = torch.linspace(0.005, 0.995, 199).double()


@pytest.mark.parametrize("truth", [0.1, 0.5, 0.75, 0.95])
@pytest.mark.parametrize(
    "G", [Shannon(), Brier(), Spherical(), BetaMixture(), BetaMixture([4]), LOPSIDED, ICNN(2)]
)
def test_the_optimum_is_the_true_probability_of_the_preference(G, truth):
    won, lost = (preference_loss(m, G, reduction="none") for m in (GRID.logit(), -GRID.logit()))
    assert GRID[(truth * won + (1 - truth) * lost).argmin()].item() == pytest.approx(truth)


def test_without_symmetry_the_optimum_is_wrong():
    logits, first = torch.stack([GRID, 1 - GRID], -1).log(), torch.zeros(199, dtype=torch.long)
    risk = -0.75 * LOPSIDED.score(logits, first) - 0.25 * LOPSIDED.score(logits.flip(-1), first)
    assert abs(GRID[risk.argmin()] - 0.75) > 0.02


def test_a_beta_mixture_has_the_stated_curvature():
    G, q = BetaMixture([0, 1, 3], weights=[2, 1, 1]).double(), GRID.clone().requires_grad_()
    (grad,) = torch.autograd.grad(G(torch.stack([q, 1 - q], -1)).sum(), q, create_graph=True)
    spread = q * (1 - q)
    expected = 0.5 / spread + 0.25 * 4 + 0.25 * 64 * spread**2
    torch.testing.assert_close(torch.autograd.grad(grad.sum(), q)[0], expected, rtol=1e-6, atol=0)


def test_a_learned_preference_utility_turns_from_the_log_score_when_clear_pairs_are_swapped(rng):
    gaps = rng.normal(size=(1200, 2))
    gaps *= np.sign(gaps[:, :1])  # the first feature decides
    gaps[::12] = [-4, 6]
    G = learn_preference_utility(gaps[:600], gaps[600:], steps=10, device="cpu")
    assert G.parts[0].G.weights[0] < 0.1
    p = torch.tensor([[0.2, 0.8], [0.8, 0.2]])
    torch.testing.assert_close(*G(p))


ONE, H, W, Y = torch.ones(3), torch.ones(3, 4), torch.ones(V, 4), torch.tensor([0, 1, 2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linear_proper_loss(H, W.T, Y, Shannon()), r"\(V, d\)"),
        (lambda: linear_proper_loss(H, W, Y + V, Shannon()), "class from 0 to 11"),
        (lambda: linear_proper_loss(H, W, Y[:2], Shannon()), "target must have shape"),
        (lambda: linear_proper_loss(H, W, Y, WeightedEntropy(3)), "G has 3 classes"),
        (lambda: linear_proper_loss(H, W, Y, Shannon(), bias=ONE), "bias must have shape"),
        (lambda: linear_proper_loss(H, W.to("meta"), Y, Shannon()), "weight is on meta"),
        (lambda: linear_proper_loss(H, W, Y, Shannon(), chunk_size=0), "chunk_size"),
        (lambda: language.frequency_weights([3, -1]), "zero or more"),
        (lambda: language.semantic_utility(W), "rows are equal"),
        (lambda: language.cluster_utility(np.eye(3), clusters=4), "only 3 tokens"),
        (lambda: kernel_score(Y[None], Y), "at least 2 draws"),
        (lambda: dpo_loss(ONE, ONE[:, None], ONE, ONE), "rejected has shape"),
        (lambda: dpo_loss(ONE, ONE, ONE, ONE, beta=0), "beta"),
        (lambda: simpo_loss(ONE, ONE, Y, ONE), "chosen_length must be positive"),
        (lambda: Symmetric(WeightedEntropy(3)), "two outcomes"),
        (lambda: learn_preference_utility(H, H[:, :2]), "validation has 2 features"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
