"""The chapter's rivals do what their names say, under the certificate of the library's pruner."""

from dataclasses import replace
from functools import partial
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from calibthesis._training.seeding import torch_seed
from calibthesis.data.pretrained import find_model
from calibthesis.experiments.softmoe import digits, reviews, rivals
from calibthesis.experiments.softmoe.comparisons import comparisons
from calibthesis.experiments.softmoe.routing import recalibrated_mass
from calibthesis.experiments.softmoe.task import DENSE, SOFT_MOE, Rows, batches, classify
from calibthesis.pipeline.estimates import tidy
from calibthesis.softmoe import CalibratedPruner, keep_top, routing_shares

ROWS = {"max_rows": 70_000, "calibration_rows": 10_000, "test_rows": 10_000}
TASK = digits.Digits(
    dataset="mnist", **ROWS, blocks=2, batch=256, repeats=1, kept=[1, 2, 4],
    patch=14, dim=32, experts=16, hidden=256, steps=1,
)  # fmt: skip


@pytest.fixture
def encoder():
    with torch_seed(0):
        model = reviews._classifier(find_model("untrained")).eval().requires_grad_(False)
        for weight in model.parameters():
            weight.normal_(0, 0.5)  # so that the choice of tokens shows in the logits
    model.set_attn_implementation("eager")
    return model


@pytest.fixture
def ids():
    return torch.tensor(np.random.default_rng(0).integers(200, size=(5, 12)))


@pytest.mark.parametrize("labelled", [False, True])
def test_a_rival_gets_the_threshold_and_the_answers_that_the_pruner_would(labelled, monkeypatch):
    monkeypatch.setattr(rivals, "count_flops", lambda call: float(call.keywords == {}))
    with torch_seed(0):
        model, x = digits.PatchClassifier(14, 8, 8, 4).eval(), torch.rand(2000, 1, 28, 28)
        y = torch.randint(10, (2000,)) if labelled else None
    cheap, large = partial(classify, model, select=keep_top(4)), partial(classify, model)
    found = rivals.certify_cascades({"top": {4: cheap}}, large, x, y, 500)["top"]
    pruner = CalibratedPruner(model, 0.01, rule="cascade", first_k=4).fit(x, labels=y)
    assert (found.size, found.threshold) == (4, pruner.threshold_)
    assert 0 < found.operations < 1
    with torch.no_grad():
        assert_close(rivals.cascade(cheap, large, found.threshold, x), pruner.run(x).logits)


def test_a_rival_that_is_confidently_wrong_leaves_every_input_to_the_large_model():
    large, x = torch.nn.Linear(1, 2), torch.ones(400, 1)
    found = rivals.certify_cascades({"wrong": {1: lambda x: -1e9 * large(x)}}, large, x, None, 400)
    assert found["wrong"].size is None


def test_dropping_no_token_gives_the_encoders_logits(encoder, ids):
    whole = encoder(ids).logits
    assert_close(reviews.cut_short(encoder, 12, ids), whole)
    assert_close(reviews.drop_at_random(encoder, keep_top(11), ids), whole)
    assert_close(reviews.drop_by_attention(encoder, 12, ids), whole)


def test_attention_keeps_the_tokens_that_the_first_layer_attends_to(encoder, ids):
    output = encoder(ids, output_attentions=True, output_hidden_states=True)
    most = 1 + output.attentions[0].sum((1, 2))[:, 1:].topk(3).indices
    kept = torch.cat([0 * most[:, :1], most], 1)
    x = encoder.bert.encoder.layer[1](output.hidden_states[1].take_along_dim(kept[..., None], 1))
    expected = encoder.classifier(encoder.bert.pooler(x))
    assert_close(reviews.drop_by_attention(encoder, 4, ids), expected)
    assert not torch.allclose(expected, output.logits, atol=1e-3)


def test_a_quarter_turn_is_exact():
    pixels = np.random.default_rng(0).integers(256, size=(3, 28, 28), dtype=np.uint8)
    turned = digits.rotate(pixels, np.full(3, np.pi / 2))
    assert np.array_equal(turned, np.rot90(pixels, axes=(1, 2)))


def test_the_large_dense_model_does_the_arithmetic_of_the_soft_moe_model():
    models = digits.PatchClassifier(14, 32, 16, 256), digits.dense(TASK.equal_width())
    ours, dense = (rivals.count_flops(partial(m, torch.ones(1, 1, 28, 28))) for m in models)
    assert dense == pytest.approx(ours, rel=0.005)


def test_no_row_is_used_twice_and_a_pilot_scores_none_of_the_published_rows(monkeypatch):
    numbers = np.arange(70_000)
    monkeypatch.setattr(digits, "load_images", lambda name: (numbers, numbers))
    split, pilot = TASK.split(1000), replace(TASK, max_rows=50_000).split(0)
    assert np.array_equal(np.sort(np.concatenate([rows.y for rows in split])), numbers)
    piloted = np.r_[40_000:60_000, pilot.calibration.y, pilot.test.y]
    assert not np.isin(np.r_[split.calibration.y, split.test.y], piloted).any()
    with pytest.raises(ValueError, match="none for training"):
        replace(TASK, max_rows=20_000).split(0)


def test_each_pass_over_the_rows_shows_each_once():
    shown = np.concatenate([b.y for b in batches(Rows(np.arange(6), np.arange(6)), 4, 3, 0)])
    assert sorted(shown[:6]) == sorted(shown[6:]) == list(range(6))


@pytest.mark.parametrize("of", ["experts", "tokens"])
def test_a_map_that_changes_nothing_gives_the_raw_mass(of):
    class Unchanged:
        def transform(self, forecast):
            return forecast

    model, x = digits.PatchClassifier(7, 8, 6, 4), torch.rand(9, 1, 28, 28)
    mass = recalibrated_mass(model, x, of, Unchanged())
    assert np.allclose(mass / mass.sum(1, keepdims=True), routing_shares(model, x, of=of))


def test_rivals_are_compared_at_the_pruned_models_time_and_the_best_is_chosen_off_the_test_rows():
    cases = [  # method, use, size, milliseconds, accuracy
        (SOFT_MOE, "full", 0, 12, 0.9),
        *((SOFT_MOE, "plain", k, k, 0.8) for k in (2, 4, 8)),
        (DENSE, "full", 0, 10, 0.9),
        *((name, "plain", 1, 2, 0.5) for name in "AB"),
        ("A", "certified", 0, 6, 0.9),
        ("B", "certified", 0, 3, 0.9),
    ]
    scores = pd.concat(
        tidy([("task", name, 0, {"milliseconds": time, "accuracy": right})]).assign(use=use, size=k)
        for name, use, k, time, right in cases
    )
    certificates = pd.DataFrame({"dataset": "task", "method": ["A", "B"], "operations": [1, 2]})
    found = comparisons(scores, certificates).set_index(["method", "metric"]).value
    assert found["Soft MoE, plain", "speed"] == 3
    assert found["A, at equal time", "matched"] == pytest.approx(0.6)
    assert found["Best rival, certified", "speed"] == 2


@pytest.mark.parametrize("sizes", list(permutations([16, 32, 64])))
def test_plain_pruning_is_judged_at_the_middle_size_in_any_order(sizes):
    uses = [("full", 0, 128), *(("plain", size, size) for size in sizes)]
    scores = pd.DataFrame(uses, columns=["use", "size", "value"])
    rows = comparisons(scores.assign(dataset="a", seed=0, method="Soft MoE", metric="milliseconds"))
    assert rows.query("method == 'Soft MoE, plain' and metric == 'speed'").value.item() == 4
