"""The chapter's shortcuts give what the library gives the long way."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from calibthesis.experiments.softmoe import measures
from calibthesis.experiments.softmoe.ablations import damage, ranked_experts
from calibthesis.experiments.softmoe.cost import savings
from calibthesis.experiments.softmoe.models import Recipe, SparseMoE, train
from calibthesis.experiments.softmoe.tokens import Rows, Tokens, place_at_random
from calibthesis.softmoe import CalibratedPruner, keep_top, removal_damage
from calibthesis.softmoe._calibration import log_odds


@pytest.fixture(scope="module")
def rows():
    """Three to eight tokens of noise, of which the first also tells the class."""
    rng = np.random.default_rng(0)
    y, x = rng.integers(4, size=900), rng.normal(size=(900, 8, 5))
    x[range(900), 0, y] += 5
    mask = np.arange(8) < rng.integers(3, 9, size=(900, 1))
    return Rows(torch.tensor(x).float(), torch.tensor(mask), torch.tensor(y))


@pytest.fixture(scope="module")
def model(rows):
    return train("Soft MoE", rows, Recipe(6, 8, 4, 8, 64, "cpu"), 0.03, seed=0)


def test_pooled_removals_are_those_of_whole_passes(model, rows):
    found, shares = damage(model, rows), measures.shares(model, rows, "experts")
    expected = removal_damage(model, rows.x, rows.y, mask=rows.mask)
    assert_close(found.experts.float().numpy(), expected, rtol=0, atol=1e-3)
    whole, short = (
        log_odds(measures.logits(model, rows, rule, "tokens"), rows.y)
        for rule in (None, (torch.arange(8) != 1).expand_as)
    )
    assert_close(found.tokens[:, 1], whole - short, check_dtype=False, rtol=0, atol=1e-3)
    top = measures.logits(model, rows, keep_top(3))
    assert_close(ranked_experts(model, rows, shares)[:, 2], top, rtol=0, atol=1e-3)


def test_one_entry_of_a_row_or_a_column_is_removed_as_by_hand(model, rows):
    tokens, found, (token, expert) = model.embed(rows.x), damage(model, rows), (2, 5)
    dispatch, combine = model.layer.route(tokens, rows.mask)

    def odds(dispatch, combine):
        outputs = combine @ model.layer.experts((dispatch.mT @ tokens)[:, :, None])[:, :, 0]
        return log_odds(model.head(outputs.sum(1) / rows.mask.sum(1, keepdim=True)), rows.y)

    others = torch.ones(8, 8)
    others[token, expert] = 0
    hidden, whole = dispatch * others, odds(dispatch, combine)
    by_hand = odds(dispatch, combine * others), odds(hidden / hidden.sum(1, keepdim=True), combine)
    quick = found.rows[:, token, expert], found.columns[:, expert, token]
    expected = tuple(whole - without for without in by_hand)
    assert_close(quick, expected, check_dtype=False, rtol=0, atol=1e-3)
    assert torch.equal(found.columns[:, 0].isfinite(), rows.mask)


@pytest.mark.parametrize("of", ["experts", "tokens"])
@pytest.mark.parametrize("rule", measures.RULES)
def test_tabulated_promises_are_those_of_the_pruner(model, rows, rule, of):
    found = measures.certified(model, of, rows, 300, 200, 0)[measures.RULES[rule]]
    pruner = CalibratedPruner(model, 0.02, rule=rule, of=of).fit(rows.x[:600], mask=rows.mask[:600])
    output = pruner.run(rows.x[600:], mask=rows.mask[600:])
    differs = output.logits.argmax(1) != measures.logits(model, rows)[600:].argmax(1)
    assert 1 <= found["kept"] < 8
    assert found["kept"] == pytest.approx(output.experts.mean().item())
    assert found["disagreement"] == pytest.approx(differs.float().mean().item())
    assert found["broken"] < 0.1


def test_the_sparse_mixture_and_its_gradient_are_those_of_running_every_expert(rows):
    layer, x = SparseMoE(5, 4, 3), rows.x[:20]
    p = layer.router(x).softmax(2)
    gates = p * (p >= p.topk(2).values[..., 1:])
    every = layer.experts(x.flatten(0, 1)[:, None, None].expand(-1, 4, 1, -1)).view(20, 8, 4, 5)
    expected = (every * (gates / gates.sum(2, keepdim=True))[..., None]).sum(2)
    outputs = layer(x, rows.mask[:20]), expected * rows.mask[:20, :, None]
    assert_close(*((y, torch.autograd.grad(y.sum(), [*layer.parameters()])) for y in outputs))


def test_every_row_is_tested_once_and_the_tuning_rows_never():
    folds = Tokens(np.zeros((30, 1, 1)), np.ones((30, 1), bool), np.zeros(30), 5).folds(5, 0)
    assert sorted(np.concatenate([test for *_, test in folds])) == list(range(5, 30))
    assert all(sorted(np.concatenate(parts)) == list(range(5, 30)) for parts in folds)


def test_scattered_pictures_are_whole_and_reach_every_corner():
    canvas = place_at_random(np.ones((3000, 28, 28), np.uint8))
    assert (canvas.sum((1, 2)) == 28**2).all()
    assert canvas.any(0).all()


def test_half_the_rows_is_half_the_arithmetic():
    layer, x = torch.nn.Linear(4, 4), torch.ones(8, 4)
    saved = savings([partial(layer, x)], {"half": partial(layer, x[:4])}, 1, x.device)
    assert saved.arithmetic_ratio.tolist() == [2]
