"""The pruner's two promises, and its choice of the cheapest rule."""

import numpy as np
import pytest
import torch
from scipy.stats import binom, multinomial
from torch import nn
from torch.testing import assert_close

from calibthesis._training.seeding import torch_seed
from calibthesis.softmoe import CalibratedPruner, SoftMoE, VisionTransformer, _cost, _pruner
from calibthesis.softmoe._risk import certify, credits, critical_value

pytestmark = pytest.mark.filterwarnings("ignore:nothing will be pruned")


class Scripted(nn.Module):
    """Its input lists the class that it gives with 1, 2, ..., 16 tokens kept, by a margin of 1."""

    def __init__(self):
        super().__init__()
        self.layer = SoftMoE(1, 1, 1, 1)
        self.layer.forward = lambda x, mask: x

    def forward(self, x, tokens=None):
        self.layer(x[..., None], None)
        shares = (0.001 ** torch.arange(16.0, dtype=torch.float64)).expand(x.shape)
        kept = 16 if tokens is None else tokens(shares)[0].sum()
        return torch.eye(2)[x[:, kept - 1]]


def test_certification_is_the_exact_binomial_test_and_stops_at_the_first_failure():
    for count in range(70, 100):
        passed = certify([(1, count)], 10_000, 0.01, 0.95) is not None
        assert passed == (binom.cdf(count, 10_000, 0.01) <= 0.05)
    assert certify([(4, 0), (3, 1), (2, 500), (1, 0)], 10_000, 0.01, 0.95) == 3


@pytest.mark.parametrize(
    ("rows", "rate", "confidence"), [(30, 0.2, 0.9), (120, 0.05, 0.95), (200, 0.02, 0.8)]
)
def test_the_paired_test_has_its_level_whatever_the_share_corrected(rows, rate, confidence):
    """Every outcome is enumerated, on a grid that is not the one the test was built on."""
    pairs = np.argwhere(np.add.outer(np.arange(rows + 1), np.arange(rows + 1)) <= rows)
    spoiled, corrected = pairs.T
    outcomes, test = np.c_[pairs, rows - spoiled - corrected], (rows, rate, confidence)
    passes = spoiled - credits(*test)[corrected] <= critical_value(*test)
    sizes = [
        multinomial.pmf(outcomes[passes], rows, [p + rate, p, 1 - 2 * p - rate]).sum()
        for p in np.linspace(1e-3, 0.999, 120) ** 2 * (1 - rate) / 2
    ]
    assert 0.7 * (1 - confidence) < max(sizes) <= 1 - confidence
    assert credits(*test).min() >= 0  # so labels never certify less


@pytest.mark.parametrize(("rows", "confidence"), [(1000, 0.99), (10_000, 0.95)])
def test_the_paired_test_has_its_level_in_large_samples(rows, confidence, rng):
    test, draws = (rows, 0.01, confidence), 100_000
    for p in (0, 0.0003, 0.003, 0.03, 0.3):
        spoiled, corrected, _ = rng.multinomial(rows, [p + 0.01, p, 0.99 - 2 * p], draws).T
        passed = np.sum(spoiled - credits(*test)[corrected] <= critical_value(*test))
        assert passed <= binom.ppf(0.9999, draws, 1 - confidence)


def scripted(rng, spoil, correct, rows=150):
    """Returns inputs and labels. Each count of tokens errs on its own, at these overall rates."""
    y = rng.integers(2, size=(rows, 1))
    wrong = rng.random((rows, 1)) < 0.3
    flips = rng.random((rows, 16)) < np.where(wrong, correct / 0.3, spoil / 0.7)
    flips[:, -1] = False
    return torch.tensor(y ^ wrong ^ flips), y[:, 0]


def prunes(pruner, x):
    return pruner.run(x[:1]).experts.item() < 16


@pytest.fixture
def _cost_is_tokens_kept(monkeypatch):
    monkeypatch.setattr(_pruner, "estimated_seconds", lambda call, _: call().experts.mean().item())
    monkeypatch.setattr("calibthesis.softmoe._search.MARGINS", (2, 0))


@pytest.mark.usefixtures("_cost_is_tokens_kept")
@pytest.mark.parametrize("labelled", [False, True])
def test_choosing_among_rules_keeps_the_promise(labelled, rng):
    """All pruning has a risk just over the rate, and each rule has its own chance of hiding that.

    Were each tested at the full level, some rule would pass in about half of the fits.
    """
    pruner, broken = CalibratedPruner(Scripted(), 0.1, confidence=0.75, of="tokens"), 0
    for _ in range(120):
        x, y = scripted(rng, *((0.201, 0.1) if labelled else (0.0707, 0.0303)))
        broken += prunes(pruner.fit(x, labels=y if labelled else None), x)
    assert 5 <= broken <= binom.ppf(0.99, 120, 0.25)


@pytest.mark.usefixtures("_cost_is_tokens_kept")
def test_labels_credit_the_answers_that_pruning_corrects(rng):
    x, y = scripted(rng, 0.12, 0.12, rows=600)  # more are spoiled than the rate allows
    pruner = CalibratedPruner(Scripted(), 0.1, of="tokens")
    assert prunes(pruner.fit(x, labels=y), x)
    assert prunes(pruner.fit({"x": x, "labels": torch.tensor(y)}), x)
    assert not prunes(pruner.fit(x), x)


@pytest.mark.usefixtures("_cost_is_tokens_kept")
def test_choosing_needs_no_more_inputs_than_one_rule(rng):
    x, _ = scripted(rng, 0, 0, rows=299)
    assert prunes(CalibratedPruner(Scripted(), of="tokens").fit(x), x)


class Wide(nn.Module):
    """Wide experts, after two dense layers. A bias that is ``sure`` decides every answer."""

    def __init__(self, sure, stem=8):
        super().__init__()
        with torch_seed(0):
            self.stem = nn.Sequential(nn.Linear(32, stem), nn.Linear(stem, 32))
        self.layer, self.sure = SoftMoE(32, 32, 1, 256, random_state=0), sure
        for name, weight in self.layer.named_parameters():
            if "bias" in name:
                weight.data.zero_()

    def forward(self, x):
        logits = self.layer(self.stem(x)).sum(1)
        logits[:, 0] += self.sure
        return logits


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def test_a_sure_model_is_pruned_by_the_cheapest_rule_and_the_same_each_time():
    x = noise(100, 2, 32)
    first, second = (CalibratedPruner(Wide(100), 0.1).fit(x) for _ in range(2))
    assert first.cost_ == second.cost_ < 0.6
    assert (first.rule_, first.threshold_, first.steps_) == ("constant", 1, [])


@pytest.mark.parametrize(
    "model",
    [Wide(0), Wide(100, stem=30_000), nn.Sequential(SoftMoE(32, 8, 1, 4), nn.Flatten())],
    ids=["unsure", "experts are little of the work", "too small to skip experts"],
)
def test_where_pruning_cannot_pay_the_full_model_runs_and_ranks_nothing(model):
    x = noise(50, 2, 32)
    with pytest.warns(UserWarning, match="clearly faster than the full model"):
        pruner = CalibratedPruner(model, 0.1).fit(x)
    assert (pruner.rule_, pruner.cost_) == ("full", 1)
    with torch.no_grad(), _cost._Counter() as bare:
        expected = model(x)
    with _cost._Counter() as wrapped:
        assert torch.equal(pruner.run(x).logits, expected)
    assert wrapped.work.flops == bare.work.flops
    assert wrapped.work.calls <= bare.work.calls + 6


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("layer", "multiply_adds"),
    [
        (nn.Linear(8, 5), 8 * 5),
        (nn.LSTM(8, 5), 4 * 5 * (8 + 5)),
        (nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), 4 * 8 * 8 + 2 * 8 * 16),
    ],
)
def test_fused_layers_are_counted(layer, multiply_adds, mode):
    with mode(), _cost._Counter() as counter:
        layer(noise(6, 2, 8))
    assert counter.work.flops == pytest.approx(2 * 12 * multiply_adds, rel=0.1)


def test_a_saved_pruner_of_any_model_is_loaded_into_a_copy(tmp_path):
    def make(seed, dim=8):
        return VisionTransformer(4, 2, 3, num_experts=8, dim=dim, random_state=seed)

    x, path, blank = noise(100, 1, 4, 4), tmp_path / "pruner.safetensors", make(1)
    pruner = CalibratedPruner(make(0), np.float32(0.25), rule="cascade").fit(x)
    pruner.save(path)
    loaded = CalibratedPruner.load(path, blank)
    assert_close(loaded.run(x), pruner.run(x))
    assert (loaded.rate, loaded.threshold_) == (0.25, pruner.threshold_)
    assert_close(blank.state_dict(), make(1).state_dict())
    with pytest.raises(ValueError, match="pass a model of the same architecture"):
        CalibratedPruner.load(path)
    with pytest.raises(ValueError, match="does not match"):
        CalibratedPruner.load(path, make(0, dim=4))
    path.write_bytes(path.read_bytes().replace(b'version\\": 1', b'version\\": 2'))
    with pytest.raises(ValueError, match="later version"):
        CalibratedPruner.load(path, blank)
    path.write_text("something else")
    with pytest.raises(ValueError, match="is not a file that"):
        CalibratedPruner.load(path, blank)
