import copy
import pickle

import numpy as np
import pytest
import torch
from scipy.stats import binom
from sklearn.exceptions import NotFittedError
from torch import nn
from torch.testing import assert_close

from calibthesis import metrics
from calibthesis.recalibrate import ClassRecalibrator
from calibthesis.softmoe import (
    CalibratedPruner,
    SoftMoE,
    calibrate_routing,
    drop_tokens,
    keep_top,
    pruned,
    pruning_loss,
    removal_damage,
    routing_forecast,
    routing_shares,
)
from calibthesis.softmoe._search import MASSES

RULES = ["cascade", "mass", "constant"]


class Classifier(nn.Module):
    """A user's own model, with a mask and dropout."""

    def __init__(self):
        super().__init__()
        self.layer, self.dropout = SoftMoE(3, 8, 1, 4, False, random_state=1), nn.Dropout()
        self.layer.phi.data *= 3
        for bias in (self.layer.experts.banks[0].bias_in, self.layer.experts.banks[0].bias_out):
            bias.data *= 0.2  # so that the class depends on the input

    def forward(self, x, mask=None, top_k=None):
        return self.dropout(self.layer(x, mask, top_k)).sum(1)


class Reader(Classifier):
    """One that can drop tokens."""

    def forward(self, x, mask=None, tokens=None):
        if tokens is not None:
            keep = tokens(self.layer.shares(x, mask, of="tokens"))
            x, mask = drop_tokens(x, keep if mask is None else keep & mask)
        return super().forward(x, mask)


@pytest.fixture
def model():
    return Classifier().double().eval()


def inputs(rows, seed=0):
    return torch.as_tensor(np.random.default_rng(seed).normal(size=(rows, 4, 3)))


def lengths(rows):
    return torch.arange(4) <= torch.arange(rows)[:, None] % 4


@pytest.mark.parametrize("of", ["experts", "tokens"])
@pytest.mark.parametrize("rule", RULES)
def test_the_guarantee_holds_over_repeated_samples(rule, of, rng, monkeypatch):
    """The pool is the population, so each pruner's true rate is known exactly."""
    # Each mass costs a pass of the model, and the guarantee must hold for any fixed grid.
    monkeypatch.setattr("calibthesis.softmoe._search.MASSES", MASSES[::3])
    model, true_rate, rates = Reader().double().eval(), {}, []
    pool = inputs(2000) if of == "experts" else inputs(8000).view(2000, 16, 3)
    full = model(pool).argmax(1)
    for _ in range(30):
        pruner = CalibratedPruner(model, 0.2, confidence=0.9, rule=rule, of=of)
        threshold = pruner.fit(pool[rng.integers(2000, size=150)]).threshold_
        if threshold not in true_rate:
            true_rate[threshold] = (pruner.predict(pool) != full).double().mean().item()
        rates.append(true_rate[threshold])
    assert np.sum(np.array(rates) > 0.2) <= binom.ppf(0.99, 30, 0.1)
    assert np.mean(rates) > 0.08  # it does not get there by pruning nothing


def test_tokens_are_counted_without_padding_and_the_last_pass_keeps_them_all():
    model, x, mask = Reader().double().eval(), inputs(400), lengths(400)
    pruner = CalibratedPruner(model, 0.1, rule="cascade", of="tokens").fit(x, mask=mask)
    pruner.threshold_ = np.inf
    assert torch.equal(pruner.run(x, mask=mask).experts, mask.sum(1).float())
    longer = x.view(100, 16, 3)
    assert_close(pruner.run(longer).logits, model(longer))


def test_training_for_tokens_pulls_the_shortened_model_towards_the_whole():
    model, x, y = Reader().double().eval(), inputs(20), torch.arange(20) % 3
    whole, short = model(x).log_softmax(1), model(x, tokens=keep_top(2)).log_softmax(1)
    expected = (whole.exp() * (whole - short)).sum(1) - whole[range(20), y]
    assert_close(pruning_loss(model, x, y, keep_top(2), of="tokens"), expected.mean())


def test_a_model_that_cannot_drop_tokens_is_told_how(model):
    with pytest.raises(ValueError, match=r"Classifier\.forward must take .* 'tokens'"):
        CalibratedPruner(model, of="tokens").fit(inputs(5))


def test_the_cascade_stops_at_the_first_wide_margin_and_runs_no_expert_twice(model):
    pruner = CalibratedPruner(model, 0.1, rule="cascade", batch_size=16).fit(inputs(300))
    x = inputs(40, seed=1)
    output = pruner.run(x)
    assert len(output.experts.unique()) > 2
    for row, logits, experts, evaluations in zip(x, *output, strict=True):
        for k in (1, 2, 4, 8):
            expected = model(row[None], top_k=k)[0]
            if expected.max() - expected.median() >= pruner.threshold_:
                break
        assert_close(logits, expected)
        assert (experts, evaluations) == (k, k)


class Stacked(Classifier):
    """Its layers run in another order than they were made, and it changes an output in place."""

    def __init__(self, order):
        super().__init__()
        self.other, self.order = SoftMoE(3, 8, 2, 4, False, random_state=2), order

    def forward(self, x):
        for name in self.order:
            x = getattr(self, name)(x).mul_(3).add_(x)
        return x.sum(1)


@pytest.mark.parametrize("order", [("layer", "other"), ("other", "layer"), ("layer", "layer")])
@pytest.mark.parametrize("least_work", [0, 1e9])
def test_a_cascade_reuses_only_work_that_still_holds(order, least_work, monkeypatch):
    monkeypatch.setattr("calibthesis.softmoe._layer.LEAST_WORK", least_work)
    model, x = Stacked(order).double().eval(), inputs(200)
    output = CalibratedPruner(model, 0.1, rule="cascade", batch_size=70).fit(x).run(x)
    assert len(output.experts.unique()) > 2
    for k in output.experts.unique():
        with pruned(model, keep_top(int(k))):
            assert_close(output.logits[output.experts == k], model(x[output.experts == k]))
    afresh = 2 * output.experts - 1
    reused = order == ("layer", "other")
    assert_close(output.evaluations, (afresh + output.experts) / 2 if reused else afresh)


@pytest.mark.parametrize("of", ["experts", "tokens"])
def test_a_line_of_weights_forecasts_the_entry_whose_removal_hurts_most(model, of):
    x, y, mask, layer = inputs(12), torch.arange(12) % 3, lengths(12), model.layer
    worst, forecast = routing_forecast(model, x, y, of=of, mask=mask, batch_size=5)
    for row, weights in enumerate(torch.tensor(forecast.probabilities)):
        real = x[row, mask[row]]
        dispatch, combine = (part[0] for part in layer.route(real[None]))
        lines = combine if of == "experts" else dispatch.T
        ranked, order = lines.sort(descending=True)
        line = (ranked - weights[: lines.shape[1]]).abs().sum(1).argmin()
        assert_close(weights[: lines.shape[1]], ranked[line])
        chances = []
        for entry in order[line]:
            cut = lines.clone()
            cut[line, entry] = 0
            D, C = (dispatch, cut) if of == "experts" else (cut.T / cut.sum(1), combine)
            logits = (C @ layer.experts((D.T @ real)[None, :, None])[0, :, 0]).sum(0)
            chances.append(logits.softmax(0)[y[row]].item())
        assert worst[row] == np.argmin(chances)


@pytest.mark.parametrize("of", ["experts", "tokens"])
def test_a_class_recalibrator_brings_lines_of_weights_to_chance(model, of):
    worst, raw = routing_forecast(model, inputs(5000), of=of, batch_size=5000)
    better = ClassRecalibrator().fit(worst[:3000], raw[:3000]).transform(raw[3000:])
    before, after = (
        metrics.class_calibration(worst[3000:], f).loc["top label"] for f in (raw[3000:], better)
    )
    assert after.error - after.expected < 0.02 < before.error - before.expected


def test_the_full_model_has_every_expert_even_if_it_asks_for_fewer(model):
    x = inputs(5)
    expected = model(x)
    model.forward = lambda x: Classifier.forward(model, x, top_k=2)
    with pytest.warns(UserWarning, match="nothing will be pruned"):
        assert_close(CalibratedPruner(model).fit(x).run(x).logits, expected)


def test_too_few_inputs_prune_nothing_and_say_so(model):
    x = inputs(299)
    with pytest.warns(UserWarning, match="nothing will be pruned.*at least 299 inputs"):
        pruner = CalibratedPruner(model).fit(x[:298])
    assert pruner.threshold_ is None
    assert torch.equal(pruner.run(x).logits, model(x))
    assert (pruner.run(x).evaluations == 8).all()
    assert CalibratedPruner(model, rule="cascade").fit(x).threshold_ is not None


@pytest.mark.parametrize("rule", RULES)
def test_the_pruner_takes_a_mask_pickles_and_leaves_the_model_as_it_was(model, rule):
    x, mask = inputs(200), lengths(200)
    before = model(x)
    pruner = CalibratedPruner(model.train(), 0.2, rule=rule, batch_size=64).fit(x, mask=mask)
    spoiled = x.masked_fill(~mask[..., None], torch.nan)
    assert_close(
        pickle.loads(pickle.dumps(pruner)).run(spoiled, mask=mask), pruner.run(x, mask=mask)
    )
    assert model.dropout.training
    assert torch.equal(model.eval()(x), before)


def test_damage_is_the_fall_in_log_odds(model):
    x, y, mask = inputs(12), torch.arange(12) % 3, lengths(12)

    def odds(model, mask):
        return model(x, mask).softmax(1)[range(12), y].logit().detach().numpy()

    silenced = copy.deepcopy(model)
    (bank,) = silenced.layer.experts.banks
    bank.weight_out.data[5] = bank.bias_out.data[5] = 0
    experts = removal_damage(model, x, y, mask=mask, batch_size=5)
    assert experts[:, 5] == pytest.approx(odds(model, mask) - odds(silenced, mask))
    fall = odds(model, mask) - odds(model, mask & (torch.arange(4) != 2))
    tokens = removal_damage(model, x, y, of="tokens", mask=mask)
    assert tokens[:, 2] == pytest.approx(np.where(mask[:, 2], fall, -np.inf))
    assert removal_damage(model, x) == pytest.approx(removal_damage(model, x, model(x).argmax(1)))


@pytest.mark.parametrize(("row", "of"), list(enumerate(["experts", "tokens"])))
def test_calibration_finds_planted_temperatures_and_spares_the_output(model, row, of, rng):
    x, truth = inputs(6000), copy.deepcopy(model)
    truth.layer.temperatures[row] = torch.tensor([3, 0.4])
    shares = routing_shares(truth, x, of=of)
    worst = (shares.cumsum(1) < rng.random((len(x), 1))).sum(1)
    before = model(x)
    assert calibrate_routing(model, x, worst, of=of) == pytest.approx((3, 0.4), rel=0.2)
    assert np.abs(routing_shares(model, x, of=of) - shares).mean() < 0.01
    assert model.layer.temperatures[1 - row].tolist() == [1, 1]
    assert torch.equal(model(x), before)


def test_the_loss_is_cross_entropy_plus_divergence_from_a_fixed_teacher(model):
    x, y = inputs(9), torch.arange(9) % 3
    teacher, student = (torch.distributions.Categorical(logits=model(x, top_k=k)) for k in (8, 2))
    fixed = torch.distributions.Categorical(logits=teacher.logits.detach())
    expected = (torch.distributions.kl_divergence(fixed, student) - teacher.log_prob(y)).mean()
    loss = pruning_loss(model, x, y, keep_top(2))
    assert_close(loss, expected)
    assert_close(*(torch.autograd.grad(value, model.layer.phi) for value in (loss, expected)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x: CalibratedPruner(nn.Linear(2, 2)).fit(x), "Linear has none"),
        (lambda m, x: CalibratedPruner(m, 0).fit(x), "rate"),
        (lambda m, x: CalibratedPruner(m, confidence=95).fit(x), "confidence"),
        (lambda m, x: CalibratedPruner(m, rule="best").fit(x), "rule must be one of"),
        (lambda m, x: CalibratedPruner(m, first_k=9).fit(x), "there are 8 experts"),
        (lambda m, x: CalibratedPruner(m).fit(x[:0]), "at least one row"),
        (lambda m, x: CalibratedPruner(m).fit(x, mask=lengths(3)), "mask has 3 rows"),
        (lambda m, x: CalibratedPruner(m).fit(x * torch.nan), "not finite"),
        (lambda m, x: CalibratedPruner(m, rule="mass").fit(x * torch.nan), "not finite"),
        (lambda m, x: CalibratedPruner(m.layer).fit(x), "must return logits"),
        (lambda m, x: CalibratedPruner(m).fit(x, labels=[0] * 4), "labels has 4 rows"),
        (lambda m, x: CalibratedPruner(m).fit(x, labels=[3] * 5), "a class from 0 to 2"),
        (lambda m, x: CalibratedPruner(m).fit(x, labels=[0, -100, 0, 0, 0]), "every row"),
        (lambda m, x: CalibratedPruner(m).fit(x, labels=list("abcab")), "labels"),
        (lambda m, x: CalibratedPruner(m).fit(), "x must be a tensor"),
        (lambda m, x: removal_damage(m, x, [3] * 5), "a class from 0 to 2"),
        (lambda m, x: calibrate_routing(m, x, [4] * 5, of="tokens"), "one of the 4 tokens"),
        (lambda m, x: routing_shares(m, x, layer=SoftMoE(3, 2)), "model's own"),
        (lambda m, x: routing_shares(nn.Sequential(m.layer, m), x), "each input once"),
    ],
)
def test_bad_input_is_named(model, call, message):
    with pytest.raises(ValueError, match=message):
        call(model, inputs(5))


def test_an_unfitted_pruner_says_so(model):
    with pytest.raises(NotFittedError):
        CalibratedPruner(model).predict(inputs(1))


def everything(model, x):
    model = copy.deepcopy(model)
    damages = [removal_damage(model, x, [0] * len(x), of=of) for of in ("experts", "tokens")]
    temperatures = calibrate_routing(model, x, damages[0].argmax(1))
    pruners = [CalibratedPruner(model, 0.2, rule=rule).fit(x).run(x) for rule in RULES]
    labelled = CalibratedPruner(model, 0.2, rule="mass").fit(x, labels=[0] * len(x)).run(x)
    worst = [routing_forecast(model, x, of=of)[0] for of in ("experts", "tokens")]
    return damages, temperatures, pruners, labelled, worst


def test_no_tensor_is_made_on_the_default_device(model):
    x = inputs(100)
    with torch.device("meta"):
        results = everything(model, x)
    assert_close(results, everything(model, x))
