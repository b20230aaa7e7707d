from functools import cache, partial
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from calibthesis import GaussianForecast, metrics
from calibthesis._training import device
from calibthesis._training.network import parameter
from calibthesis._training.optimiser import StackedAdam
from calibthesis._training.trainer import Member
from calibthesis.lbc import LbCRegressor
from calibthesis.quantile import NeuralQuantileRegressor, _fused_mlp, fit_stacked, pinball_loss
from calibthesis.quantile._losses import unchecked_calibration_loss


def problem(rows, seed=0):
    x = np.random.default_rng(seed).uniform(-1, 1, rows)
    truth = GaussianForecast(2 * x, 0.6 + 0.5 * x)
    return x[:, None], truth.sample(1, seed)[:, 0], truth


@pytest.mark.parametrize(
    ("loss", "architecture"),
    [
        ("pinball", "monotone"),
        ("interval", "monotone"),
        ("calibration", "monotone"),
        ("pinball", "paper"),
    ],
)
def test_the_true_quantiles_are_learned(loss, architecture):
    model = NeuralQuantileRegressor(loss, architecture=architecture, max_epochs=30)
    X, _, truth = problem(500, seed=1)
    forecast = model.fit(*problem(3000)[:2]).predict_forecast(X)
    assert metrics.individual_calibration_error(truth, forecast) < 0.06


@pytest.mark.parametrize("loss", ["pinball", "calibration"])
def test_members_of_a_stack_end_where_they_would_alone(loss):
    X, y, _ = problem(150)
    models = [
        NeuralQuantileRegressor(loss, sharpness_weight=seed / 4, patience=2, random_state=seed)
        for seed in range(4)
    ]
    fit_stacked(models, X, y)
    assert len({len(model.validation_curve_) for model in models}) > 1
    for model in models:
        alone = clone(model).fit(X, y)
        assert alone.best_epoch_ == model.best_epoch_ == len(model.validation_curve_) - 2
        assert_allclose(alone.predict(X), model.predict(X), atol=1e-3)


def test_the_best_validated_weights_are_kept():
    X, y, _ = problem(100)
    model = NeuralQuantileRegressor(stopping="check", learning_rate=0.1, patience=5)
    fit_stacked([model], X, y, splits=[(range(60), range(60, 100))])
    score = metrics.check_score(y[60:], model.predict_forecast(X[60:])) / y[:60].std()
    assert score == pytest.approx(model.validation_curve_.min(), rel=1e-4)
    assert model.validation_curve_[-1] > model.validation_curve_.min()


def test_rows_outside_a_split_are_never_seen():
    X, y, _ = problem(100)

    def fit(y):
        models = [NeuralQuantileRegressor(max_epochs=3) for _ in range(2)]
        splits = [(range(40), range(40, 50)), (range(70), range(70, 100))]
        return fit_stacked(models, X, y, splits=splits)[0].predict(X)

    assert_array_equal(fit(y), fit(np.where(np.arange(100) < 50, y, 1e3)))


def test_the_optimiser_is_adam(rng):
    start = rng.normal(size=4)
    ours, theirs = parameter(start), parameter(start)
    stacked, reference = StackedAdam([ours], 0.1), torch.optim.Adam([theirs], 0.1)
    for _ in range(5):
        stacked.step(ours.sin().sum(1))
        reference.zero_grad()
        theirs.sin().sum().backward()
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_group_epochs_sort_by_each_feature_in_turn(rng):
    x = rng.normal(size=(50, 2))
    member = Member(None, x, None, None, None, rng, group_period=3)
    for epoch, feature in [(0, 0), (1, None), (3, 1), (6, 0)]:
        batches = member.batches(epoch, steps=4, batch_size=16)
        assert set(batches.ravel()) == set(range(50))
        assert [(np.diff(x[batches, f]) > 0).all() for f in (0, 1)] == [feature == 0, feature == 1]


def test_the_default_head_cannot_cross_however_far_from_the_data():
    model = NeuralQuantileRegressor(max_epochs=2).fit(*problem(50)[:2])
    far = np.linspace(-1e3, 1e3, 101)[:, None]
    assert model.predict_forecast(far, levels=np.linspace(1e-6, 1 - 1e-6, 777)).n_crossed == 0


def test_the_callback_sees_every_epoch():
    X, y, _ = problem(50)
    seen = []
    fit_stacked(
        [NeuralQuantileRegressor(max_epochs=3)],
        X,
        y,
        callback=lambda m: seen.append(m.predict(X)[0]),
    )
    assert len(set(seen)) == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": "l2"}, "loss must be one of"),
        ({"sharpness_weight": 2}, "sharpness_weight must be"),
        ({"max_epochs": 0}, "max_epochs must be"),
        ({"group_period": 0}, "group_period must be"),
        ({"hidden_layers": (8, 0)}, "hidden_layers"),
        ({"device": "cuda:99"}, "CUDA devices"),
        ({"device": "mps"}, "device must be"),
        ({"learning_rate": 1e30, "patience": 2}, "diverged"),
    ],
)
def test_bad_settings_are_named_and_leave_no_stale_fit(settings, message):
    X, y, _ = problem(200)
    model = NeuralQuantileRegressor(max_epochs=3).fit(X, y)
    with pytest.raises(ValueError, match=message):
        model.set_params(**settings).fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_a_stack_must_share_its_schedule():
    with pytest.raises(ValueError, match="differ in patience"):
        fit_stacked([NeuralQuantileRegressor(patience=p) for p in (1, 2)], *problem(20)[:2])


def test_a_missing_number_is_located():
    X = pd.DataFrame({"a": [1, 2, np.nan, 4, 5], "b": list("vwxyz")})
    with pytest.raises(ValueError, match="column 'a' has NaN in row 2"):
        NeuralQuantileRegressor().fit(X, range(5))


@pytest.mark.parametrize("loss", ["pinball", "calibration", "interval"])
def test_the_fused_mlp_trains_as_it_does_by_autograd(loss, monkeypatch, rng):
    X = rng.normal(size=(200, 3))

    def fitted():
        make = partial(NeuralQuantileRegressor.as_published, loss, hidden_layers=(16, 8))
        models = fit_stacked([make(max_epochs=3, random_state=s) for s in (0, 1)], X, X[:, 0])
        return [model.predict_forecast(X).quantiles for model in models]

    fast = fitted()
    monkeypatch.setattr(_fused_mlp, "supports", lambda *_: False)
    np.testing.assert_allclose(fast, fitted(), atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        NeuralQuantileRegressor("pinball"),
        NeuralQuantileRegressor("interval"),
        NeuralQuantileRegressor("calibration"),
        NeuralQuantileRegressor.as_published("calibration"),
        LbCRegressor(),
        LbCRegressor.as_published(),
    ],
)
def test_a_training_step_never_waits_for_the_device(model, rng):
    """A meta tensor has no values, so a read that would wait for a GPU raises an error."""
    network = model._build(np.zeros((8, 2)), rng).to("meta")
    x, y = torch.zeros(1, 8, 2, device="meta"), torch.zeros(1, 8, device="meta")
    levels = torch.zeros(network.sample_levels(rng, 1).shape, device="meta")
    assert {loss.shape for loss in network.losses(x, y, levels)} == {(1,)}
    with pytest.raises(RuntimeError, match="meta"):
        pinball_loss(y, x, x[0, 0])


def test_a_penalty_of_weight_zero_is_the_same_computed_or_skipped(rng):
    """A GPU computes it, and the CPU skips it."""
    y, levels = torch.tensor(rng.normal(size=50)), torch.tensor([0.25, 0.75])
    q = torch.tensor(rng.normal([-3, 3], size=(50, 2)), requires_grad=True)
    losses = [unchecked_calibration_loss(y, q, levels, w, True) for w in (None, torch.tensor(0.0))]
    skipped, computed = ((loss, *torch.autograd.grad(loss, q)) for loss in losses)
    torch.testing.assert_close(computed, skipped, rtol=0, atol=0)


@pytest.fixture
def first_kernel(monkeypatch):
    """Pretends that there is a GPU, and returns a mock of the first call made on it."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", Mock())
    monkeypatch.setattr(device, "_cuda_works", cache(device._cuda_works.__wrapped__))
    return torch.ones


def test_a_gpu_that_torch_has_no_kernels_for_is_passed_over(first_kernel):
    first_kernel.side_effect = RuntimeError("CUDA error: no kernel image is available\nand so on")
    with pytest.warns(UserWarning, match="the CPU is used: CUDA error: no kernel image"):
        assert device.resolve_device("auto").type == "cpu"


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 MiB"),
        RuntimeError("CUDA error: out of memory\nand so on"),
    ],
)
def test_a_full_gpu_is_an_error_and_is_used_once_it_has_room(first_kernel, error):
    first_kernel.side_effect = error
    with pytest.raises(torch.OutOfMemoryError, match="the GPU is out of memory"):
        device.resolve_device("auto")
    assert device.resolve_device("cpu").type == "cpu"
    first_kernel.side_effect = None
    assert device.resolve_device("auto").type == "cuda"


def test_a_member_stops_early_only_if_it_cannot_catch_its_rival():
    models = [NeuralQuantileRegressor(learning_rate=1e-4, patience=3, max_epochs=9) for _ in "abc"]
    fit_stacked(models, *problem(200)[:2], to_beat=[0, 1000, 0])
    alone = NeuralQuantileRegressor(**models[0].get_params()).fit(*problem(200)[:2])
    assert [len(model.validation_curve_) for model in models] == [4, 9, 4]
    assert models[1].validation_curve_ == pytest.approx(alone.validation_curve_, rel=1e-4)


@pytest.mark.parametrize("loss", ["pinball", "calibration", "interval"])
def test_the_published_networks_train_at_all_levels(rng, loss):
    network = NeuralQuantileRegressor.as_published(loss)._build(np.eye(2), rng)
    levels = network.sample_levels(rng, 10_000).astype(np.float32)
    assert levels.min() > 0
    assert levels.max() < 1
    assert np.mean(levels < 0.005) == pytest.approx(0.005, rel=0.1)
    assert np.mean(levels < 1e-4) > 0
