import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import TimeSeriesSplit
from threadpoolctl import threadpool_info, threadpool_limits

from calibthesis import GaussianForecast, QuantileForecast, metrics
from calibthesis._checks import PERCENTILES
from calibthesis.quantile import (
    AutoQuantileRegressor,
    MAQRRegressor,
    NeuralQuantileRegressor,
    QuantileSearch,
    _auto,
)
from calibthesis.quantile._blend import Blend
from calibthesis.quantile._screening import select_features
from calibthesis.quantile._shrinkage import ensemble_error_ratio


def quick(**settings):
    return AutoQuantileRegressor(**{"cv": 3, "max_epochs": 30, "verbose": False} | settings)


def test_a_table_as_it_comes_is_forecast_nearly_as_well_as_by_the_truth(rng):
    rows = 3000
    X = pd.DataFrame(
        {
            "size": pd.array(rng.integers(0, 10, rows), dtype="Int64"),
            "shop": pd.Categorical(rng.choice(["a", "b", None], rows)),
            "sale": pd.array(rng.choice([True, False, None], rows), dtype="boolean"),
            "day": pd.Timestamp("2024-01-01", tz="UTC")
            + pd.to_timedelta(rng.integers(0, 700, rows), "D"),
            "id": [f"order {i}" for i in range(rows)],
            "empty": np.nan,
        }
    )
    X.loc[rng.random(rows) < 0.2, "size"] = None
    mean = X["size"].fillna(-5) + 3 * X.shop.isna() + 3 * (X.day.dt.dayofweek > 4)
    truth = GaussianForecast(mean, np.where(X.shop == "a", 2, 0.5))
    y = truth.sample(1, rng)[:, 0]
    forecast = quick().fit(X[:1500], y[:1500]).predict_forecast(X[1500:])
    assert metrics.check_score(y[1500:], forecast) < 1.12 * metrics.check_score(
        y[1500:], truth[1500:]
    )
    assert metrics.coverage(y[1500:], forecast) == pytest.approx(0.9, abs=0.035)


@pytest.mark.parametrize(
    ("rows", "groups", "folds"),
    [(10, 0, 10), (2499, 0, 10), (2500, 0, 4), (99, 7, 7), (2500, 3, 3)],
)
def test_the_default_folds_suit_the_table(rng, monkeypatch, rows, groups, folds):
    def stop(splits, *_):
        raise InterruptedError(len(splits))

    monkeypatch.setattr("calibthesis.quantile._auto.shared_holdouts", stop)
    X = rng.normal(size=(rows, 1))
    with pytest.raises(InterruptedError, match=f"^{folds}$"):
        AutoQuantileRegressor().fit(X, X[:, 0], np.arange(rows) % groups if groups else None)


def test_intervals_hold_when_networks_linger_on_a_plateau():
    """No feature alone says anything about this target, so a fold may stop before it learns."""
    rng = np.random.default_rng(3)
    X = rng.normal(size=(6000, 8))
    y = rng.normal(np.sin(X.sum(axis=1)), 0.1)
    model = AutoQuantileRegressor(random_state=1).fit(X[:3000], y[:3000])
    assert metrics.coverage(y[3000:], model.predict_forecast(X[3000:])) > 0.86


@pytest.mark.parametrize("target", ["grades", "mostly zero"])
def test_intervals_cover_tied_targets(rng, target):
    X = rng.normal(size=(2500, 2))
    latent = X[:, 0] + rng.normal(size=2500)
    y = latent.round().clip(-2, 2) if target == "grades" else latent.clip(0)
    forecast = quick().fit(X[:1000], y[:1000]).predict_forecast(X[1000:])
    assert metrics.coverage(y[1000:], forecast) > 0.87
    assert metrics.calibration_error(y[1000:], forecast) < 0.04
    assert forecast.quantiles.min() == y.min()


def test_groups_stop_a_leak(rng):
    person = np.repeat(np.arange(300), 6)
    X = rng.normal(size=(300, 4))[person] + rng.normal(0, 0.01, (1800, 4))
    y = rng.normal(size=300)[person] + rng.normal(0, 0.05, 1800)
    leaky, grouped = (quick().fit(X[:600], y[:600], groups) for groups in (None, person[:600]))
    assert metrics.coverage(y[600:], leaky.predict_forecast(X[600:])) < 0.7
    assert metrics.coverage(y[600:], grouped.predict_forecast(X[600:])) > 0.8


def test_time_ordered_folds_judge_only_later_rows(rng):
    model = quick(cv=TimeSeriesSplit(3), max_epochs=2).fit(
        rng.normal(size=(80, 1)), rng.normal(size=80)
    )
    assert model.out_of_fold_rows_.tolist() == list(range(20, 80))
    assert len(model.out_of_fold_forecast_) == 60


@pytest.mark.parametrize("shape", ["rising", "walking", "stepping"])
def test_time_ordered_folds_follow_a_drift(rng, shape):
    day = np.arange(700)
    drift = {
        "rising": day / 50,
        "walking": rng.normal(0, 0.3, 700).cumsum(),
        "stepping": 8.0 * (day > 400),
    }[shape]
    X, y = np.column_stack([day, rng.normal(size=700)]), rng.normal(drift)
    model = quick(cv=TimeSeriesSplit(5)).fit(X[:650], y[:650])
    assert metrics.coverage(y[650:], model.predict_forecast(X[650:])) > 0.7


@pytest.mark.parametrize("model", [quick(cv=2, max_epochs=1), MAQRRegressor(cv=2, radius="auto")])
def test_boosting_a_small_table_takes_one_thread(rng, monkeypatch, model):
    threads = set()

    def spy(method):
        def call(*args, **options):
            threads.update(p["num_threads"] for p in threadpool_info() if p["user_api"] == "openmp")
            return method(*args, **options)

        return call

    for name in ("fit", "predict"):
        method = getattr(HistGradientBoostingRegressor, name)
        monkeypatch.setattr(HistGradientBoostingRegressor, name, spy(method))
    X = rng.normal(size=(60, 1))
    with threadpool_limits(2, "openmp"):
        model.fit(X, rng.normal(size=60)).predict(X)
    assert threads == {1}


def test_the_result_is_the_same_on_one_core_and_on_two(rng):
    X = rng.normal(size=(200, 2))
    y, found = X[:, 0] + rng.normal(size=200), []
    for threads in (2, 1):
        torch.set_num_threads(threads)
        found.append(quick(cv=2, max_epochs=2).fit(X, y).predict_forecast(X).quantiles)
        assert torch.get_num_threads() == threads
    np.testing.assert_allclose(*found, atol=1e-9)


def test_a_large_table_is_blended_from_a_sample(rng, monkeypatch):
    monkeypatch.setattr(_auto, "_ROWS_PER_PASS", 300)
    monkeypatch.setattr(_auto, "_MAX_RESIDUALS", 600)
    X = rng.normal(size=(3500, 1))
    y = 3 * X[:, 0] + rng.normal(size=3500)
    model = quick(max_epochs=10).fit(X[:2500], y[:2500])
    for rows, forecast in [
        (model.out_of_fold_rows_, model.out_of_fold_forecast_),
        (slice(2500, None), model.predict_forecast(X[2500:])),
    ]:
        truth = GaussianForecast(3 * X[rows, 0], np.ones(len(forecast)))
        assert metrics.check_score(y[rows], forecast) < 1.05 * metrics.check_score(y[rows], truth)


@pytest.mark.parametrize("share", [1, 0.5, 0.25])
def test_the_gain_from_averaging_is_found_when_models_differ_on_few_rows(rng, share):
    """Trees differ only where one has lost a row's nearest neighbour."""
    unsteady = rng.random(50_000) < share
    errors = rng.normal(size=50_000) + unsteady * rng.normal(0, 0.4 / share**0.5, (5, 50_000))
    truth = errors.mean(axis=0).std() / errors[0].std()
    assert ensemble_error_ratio(errors[0] - errors[1], errors[0], 5) == pytest.approx(
        truth, abs=0.01
    )


def test_gates_help_a_network_to_ignore_irrelevant_features(rng):
    X = rng.normal(size=(1500, 30))
    y = X[:, 0] * X[:, 1] + rng.normal(0, 0.1, 1500)
    plain, gated = (
        NeuralQuantileRegressor(gating=gating, max_epochs=40).fit(X[:500], y[:500]).score(X, y)
        for gating in (0, 6)
    )
    assert 1 - gated < (1 - plain) / 2


EFFECTS = {  # the target's mean and spread, and how many of the first columns it depends on
    "product": (lambda X: (X[:, 0] * X[:, 1], 0.1), 2),
    "behind a strong one": (lambda X: (30 * X[:, 0] + np.cos(2 * X[:, 1]), 0.1), 2),
    "on the spread alone": (lambda X: (20 * X[:, 0], np.exp(X[:, 1] / 2)), 2),
    "all weak": (lambda X: (3 * X[:, 0] + X.sum(axis=1) / 10, 1), 20),
}


@pytest.mark.parametrize("effect", EFFECTS)
def test_screening_keeps_the_columns_that_matter_and_few_others(rng, effect):
    X, (truth, needed) = rng.normal(size=(1000, 20)), EFFECTS[effect]
    kept = select_features(X, rng.normal(*truth(X)), 0)
    assert kept[:needed].all()
    assert kept[needed:].sum() <= 5


def test_screening_keeps_a_rare_label_and_drops_a_constant(rng):
    X = np.column_stack([rng.normal(size=300), np.arange(300) < 3, np.zeros(300)])
    assert select_features(X, X @ [1, 2, 0], 0).tolist() == [True, True, False]


def test_irrelevant_columns_cost_little(rng):
    X = rng.uniform(-1, 1, (1500, 20))
    y = np.sin(6 * X[:, 0]) * X[:, 1] + rng.normal(0, 0.05, 1500)
    alone, crowded = (
        metrics.check_score(y[400:], quick().fit(x[:400], y[:400]).predict_forecast(x[400:]))
        for x in (X[:, :2], X)
    )
    assert crowded < 1.5 * alone


def test_the_blend_finds_the_true_mixture_of_two_wrong_widths(rng):
    unit = GaussianForecast(np.zeros(5000), np.ones(5000)).quantile(PERCENTILES)
    blend = Blend(rng.normal(size=5000), np.stack([0.2 * unit, 2.2 * unit]), seed=0)
    assert blend.weights.tolist() == [0.6, 0.4]


def test_the_search_follows_the_users_utility(rng):
    X, y = rng.normal(size=(300, 1)), rng.normal(size=300)
    template = NeuralQuantileRegressor("calibration", max_epochs=20, stopping="loss")

    def chosen(criterion):
        search = QuantileSearch(
            template, sharpness_weights=[0, 1], group_periods=[None, 2], criterion=criterion
        )
        assert len(search.fit(X, y).results_) == 4
        return search.best_params_["sharpness_weight"]

    assert chosen(lambda y, f: -metrics.sharpness(f)) == 1
    assert chosen("adversarial") == chosen("check") == 0


def test_a_value_that_many_rows_share_gets_its_probability(rng):
    """Averages of quantiles lie a little off zero, so the blend is given such parts."""
    x = rng.normal(size=2000)
    y = np.maximum(rng.normal(x - 0.3), 0)
    parts = np.maximum(norm.ppf(PERCENTILES, x[:, None] - 0.3), 0) + rng.normal(
        0.1, 0.1, (2, 2000, 1)
    )
    f = QuantileForecast(Blend(y, parts, 0)(parts), PERCENTILES)
    assert f.cdf(0).mean() == pytest.approx(np.mean(y == 0), abs=0.015)
