"""Scores of partitions of the vocabulary. test_language.py shows them proper, and fuses them."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import homogeneity_score
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from calibthesis.language import (
    ClusterEntropy,
    corpus_utility,
    corpus_vectors,
    linear_proper_loss,
    ordinal_utility,
)
from calibthesis.scoring import Brier, ConvexSum, ProperLoss, Shannon, tune_weights


def text(length, size=400, seed=0):
    """Returns tokens whose class, the id modulo 8, is one or two past that of the token before."""
    rng = np.random.default_rng(seed)
    frequencies = 1 / np.arange(5, 5 + size // 8)
    members = rng.choice(size // 8, length, p=frequencies / frequencies.sum())
    return 8 * members + rng.choice([1, 2], length, p=[0.9, 0.1]).cumsum() % 8


def levels(G):
    return np.stack([part.clusters for part in G.parts[1:]])


def by_definition(partitions, weights, logits, y):
    cells = [logits.where(c == c[y][..., None], -torch.inf).logsumexp(-1) for c in partitions]
    return (torch.stack(cells, -1) - logits.logsumexp(-1, keepdim=True)) @ weights


@settings(max_examples=25)
@given(st.lists(st.integers(0, 4), min_size=2, max_size=12), st.sampled_from([1, 1000]))
def test_values_and_two_derivatives_are_those_of_the_definition(labels, scale):
    """At a scale of 1,000 the probability of most clusters underflows."""
    size, rng = len(labels), np.random.default_rng(0)
    partitions = [torch.arange(size), torch.tensor(labels), torch.arange(size) // 3]
    G = ConvexSum(Shannon(), *map(ClusterEntropy, partitions[1:]), weights=[1, 2, 3]).double()
    logits = torch.tensor(scale * rng.normal(size=(2, size, size)), requires_grad=True)
    y, direction = torch.arange(size).expand(2, -1), torch.tensor(rng.normal(size=logits.shape))

    def derivatives(scores):
        first = torch.autograd.grad(scores.sum(), [logits, G.raw_weights], create_graph=True)
        return scores, first, torch.autograd.grad(first[0], logits, direction)

    expected = derivatives(by_definition(partitions, G.weights, logits, y))
    torch.testing.assert_close(derivatives(G.score(logits, y)), expected)


def test_masked_logits_beside_the_target_are_harmless():
    logits = torch.tensor([0, -torch.inf, 1, 2, -torch.inf], requires_grad=True)
    loss = ProperLoss(ordinal_utility(range(5)))(logits, torch.tensor(0))
    assert loss.isfinite()
    assert torch.autograd.grad(loss, logits)[0].isfinite().all()


def test_a_cluster_with_no_probability_scores_minus_infinity():
    logits = torch.tensor([[0, -torch.inf, -torch.inf, -torch.inf, 0]] * 2)
    scores = ClusterEntropy([0, 0, 1, 1, 2]).score(logits, torch.tensor([1, 2]))
    torch.testing.assert_close(scores, torch.tensor([0.5, 0]).log())


def test_the_levels_add_no_pass_over_the_logits():
    class Passes(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **kwargs or {})
            tensors = filter(torch.is_tensor, tree_leaves(result))
            self.count += any(t.untyped_storage().nbytes() >= logits.nbytes for t in tensors)
            return result

    logits, counts = torch.zeros(10, 2000, requires_grad=True), []
    for G in (Shannon(), corpus_utility(text(5000, 2000), 2000)):
        with Passes() as passes:
            torch.autograd.grad(ProperLoss(G)(logits, torch.arange(10)), logits)
        counts.append(passes.count)
    assert counts[0] == counts[1]


def test_one_huge_cluster_among_many_small_ones_takes_linear_memory():
    G = ClusterEntropy(np.arange(10_000).clip(5000))
    assert sum(buffer.numel() for buffer in G.buffers()) < 5 * G.classes


def test_a_utility_survives_pickling_loading_compiling_and_moving():
    G, other = (corpus_utility(text(2000, seed=seed), 400) for seed in (0, 1))
    logits, y = torch.tensor(np.random.default_rng(0).normal(size=(400, 400))), torch.arange(400)
    expected = ProperLoss(G)(logits, y)
    assert ProperLoss(other)(logits, y) != expected
    other.load_state_dict(G.state_dict())
    compiled = torch.compile(ProperLoss(G), fullgraph=True, backend="eager", dynamic=True)
    for loss in (ProperLoss(other), ProperLoss(pickle.loads(pickle.dumps(G))), compiled):
        torch.testing.assert_close(loss(logits, y), expected)
    assert ProperLoss(G.to("meta"))(logits.to("meta"), y).is_meta  # so no value is read


def test_under_autocast_the_score_is_computed_in_single_precision():
    G, logits = corpus_utility(text(2000), 400), torch.linspace(-60, 60, 400).bfloat16()[None]
    with torch.autocast("cpu"):
        found = linear_proper_loss(torch.ones(1, 1), logits.T.float(), torch.tensor([40]), G)
    torch.testing.assert_close(found, ProperLoss(G)(logits.float(), torch.tensor([40])))


def test_the_classes_of_a_grammar_are_found_and_common_tokens_are_left_alone():
    tokens = text(40_000)
    labels = levels(corpus_utility(tokens, 400, clusters=[8]))[0]
    assert homogeneity_score(np.arange(400) % 8, labels) > 0.99
    alone = np.bincount(labels)[labels] == 1
    assert alone.sum() == 400 // 8
    assert np.bincount(tokens)[alone].min() >= np.bincount(tokens)[~alone].max()


def test_the_vectors_have_the_cosines_of_the_ppmi_matrix():
    tokens, pairs = text(500, 16), np.zeros((16, 2, 16))
    for d in (1, 2):
        np.add.at(pairs[:, d - 1], (tokens[d:], tokens[:-d]), 1)
    counts = np.bincount(tokens)
    ppmi = np.log(np.maximum(1, 500 * pairs / np.outer(counts, counts)[:, None])).reshape(16, -1)
    ppmi /= np.linalg.norm(ppmi, axis=1, keepdims=True)
    vectors = corpus_vectors(tokens, 16, dimensions=20)
    assert vectors.shape == (16, 20)
    np.testing.assert_allclose(vectors @ vectors.T, ppmi @ ppmi.T, atol=1e-4)


def test_rows_tensors_and_gaps_are_read_alike():
    rows = text(600).reshape(3, 200)
    expected = levels(corpus_utility(rows, 400))
    joined = np.pad(rows, [(0, 0), (0, 2)], constant_values=-100).ravel()
    tensor = torch.tensor(rows)
    for same in (tensor, list(tensor), rows.astype("u2"), [*rows.tolist(), []], joined.tolist()):
        np.testing.assert_array_equal(levels(corpus_utility(same, 400)), expected)


@settings(max_examples=30)
@given(st.lists(st.integers(0, 30), max_size=40), st.sampled_from([0, 1, 300]))
def test_tiny_texts_and_vocabularies_are_ordinary(tokens, unseen):
    tokens = [*tokens, -100, 31, 32, 33]
    tokens = np.where(np.equal(tokens, -100), -100, np.unique(tokens, return_inverse=True)[1] - 1)
    size = int(tokens.max()) + 1 + unseen
    G = corpus_utility(tokens, size)
    assert G.weights.sum().item() == pytest.approx(1)
    assert ProperLoss(G)(torch.zeros(size, size), torch.arange(size)) <= np.log(size) + 1e-5
    np.testing.assert_allclose(np.linalg.norm(corpus_vectors(tokens, size), axis=1), 1, 1e-5)


def test_no_cluster_is_over_its_share_though_most_tokens_never_occur():
    for k, labels in zip(
        (8, 64), levels(corpus_utility(text(2000), 6400, clusters=[8, 64])), strict=True
    ):
        assert np.bincount(labels).max() <= 6400 / k
        assert np.isin(labels[400:], labels[:400]).mean() > 0.5


def test_numbers_share_bins_by_their_order_and_other_tokens_keep_the_log_score():
    values = [5, np.nan, -np.inf, 1e9, 0.5, None, 5, 7, 8]
    G = ordinal_utility(values)
    coarse, fine = ([set(np.flatnonzero(row == row[i])) for i in (0, 3)] for row in levels(G))
    assert coarse == [{2, 4, 0, 6, 7}, {8, 3}]
    assert fine == [{0, 6, 7}, {8, 3}]
    logits, words = torch.arange(18.0).sin().view(2, 9), torch.tensor([1, 5])
    torch.testing.assert_close(G.score(logits, words), Shannon().score(logits, words))


def test_the_search_finds_the_best_weights_within_its_runs_and_leaves_the_start_alone():
    G, calls = ordinal_utility(range(8)), []

    def loss(candidate):
        calls.append(candidate.weights.detach())
        return ((calls[-1][1:] / calls[-1][0]).log() - torch.tensor([2, -1])).square().sum()

    weights = tune_weights(G, loss, runs=12).weights.detach()
    torch.testing.assert_close(weights, torch.tensor([0.0, 2, -1]).softmax(0), atol=0.01, rtol=0)
    assert len(calls) <= 12
    torch.testing.assert_close(G.weights, torch.full((3,), 1 / 3))


@pytest.mark.parametrize("runs", [1, 2, 9])
@pytest.mark.parametrize("seed", range(3))
def test_the_search_returns_its_best_run_amid_noise_and_divergence(runs, seed):
    G, rng, seen = ordinal_utility(range(8)), np.random.default_rng(seed), []

    def loss(candidate):
        diverged = seen and rng.random() < 0.3
        seen.append((np.nan if diverged else rng.normal(), candidate.weights))
        return seen[-1][0]

    tuned = tune_weights(G, loss, runs=runs)
    torch.testing.assert_close(seen[0][1], G.weights)
    torch.testing.assert_close(tuned.weights, seen[np.nanargmin([v for v, _ in seen])][1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: corpus_utility([], 5), "too little text"),
        (lambda: corpus_utility([3] * 50, 5), "too little text"),
        (lambda: corpus_utility([-100] * 5, 5), "too little text"),
        (lambda: corpus_utility([0, 1, 5], 5), "from 0 to 4.* holds 5"),
        (lambda: corpus_utility([0, 1, -1], 5), "holds -1"),
        (lambda: corpus_utility([0, 1, np.nan], 5), "integer ids"),
        (lambda: corpus_utility(["some", "words"], 5), "integer ids"),
        (lambda: corpus_utility(np.zeros((2, 2, 2), int), 5), "integer ids"),
        (lambda: corpus_utility([0, 1, 0], 1), "vocabulary_size"),
        (lambda: corpus_utility([0, 1, 2], 3, clusters=2), "a count for each level"),
        (lambda: corpus_utility([0, 1, 2], 3, strength=0), "strength"),
        (lambda: corpus_vectors([0, 1, 2], 3, dimensions=0), "dimensions"),
        (lambda: ordinal_utility([np.nan] * 9), "three distinct numbers"),
        (lambda: ordinal_utility(["one", "two"]), "a number or NaN"),
        (lambda: ordinal_utility(np.eye(3)), r"shape \(V,\)"),
        (lambda: tune_weights(Brier(), float), "ConvexSum of two parts"),
        (lambda: tune_weights(ordinal_utility(range(3)), lambda G: np.nan), "finite for G"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_manual_runs_and_its_score_trains_a_better_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = Path(__file__).parents[2] / "book" / "language-models.md", {}
    with torch.random.fork_rng(devices=[]):
        for example in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
            exec(example, names)
    loss = names["validation_loss"]
    assert loss(names["tuned"]) <= loss(names["G"]) < loss(Shannon())
