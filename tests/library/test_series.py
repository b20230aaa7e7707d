"""Regular series are found, and forecast from their own past alone."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from calibthesis import GaussianForecast, metrics
from calibthesis._calendar import find_series
from calibthesis.quantile import SeriesForecaster, load_model, save_model


def panel(times, count=3):
    return pd.DataFrame({"t": pd.Index(times).repeat(count), "shop": [*range(count)] * len(times)})


def dates(freq, periods=60, **options):
    return pd.date_range("2021-03-01", periods=periods, freq=freq, **options)


@pytest.mark.parametrize(
    ("times", "step", "seasons"),
    [
        (dates("15min", 200), "15 minutes", [96]),
        (dates("h", 260), "one hour", [24, 168]),
        (dates("D", tz="Europe/Paris"), "one day", [7]),
        (dates("B"), "one day", [7]),
        (dates("W", 90), "one week", [52]),
        (dates("28D"), "4 weeks", [13]),
        (dates("30D"), "30 days", [12]),
        (dates("MS", tz="Asia/Tokyo"), "one month", [12]),
        (dates("ME", 10), "one month", []),
        (pd.period_range("2000", periods=20, freq="Q"), "3 months", [4]),
        (dates("YS", 20), "one year", []),
        (np.arange(1950, 2020, 5), "5", []),
    ],
)
def test_the_step_and_the_seasons_are_found(rng, times, step, seasons):
    X = panel(times).sample(frac=0.9, random_state=0)
    model = SeriesForecaster("t").fit(X, rng.normal(size=len(X)))
    assert (model.series_, model.step_, model.seasons_) == (["shop"], step, seasons)


@pytest.mark.parametrize("period", [4, 7, 12])
def test_a_season_is_found_in_numbered_steps(rng, period):
    step = np.arange(120)
    y = rng.normal(0.1 * step + 4 * np.sin(2 * np.pi * step / period))
    X = pd.DataFrame({"t": np.round(2000 + step / period, 3)})
    assert SeriesForecaster("t").fit(X, y).seasons_ == [period]


def test_the_fewest_columns_that_name_the_series_are_found(rng):
    X = panel(dates("D"), 6)
    X = X.assign(store=X.shop // 2, item=X.shop.mod(2).map({0: "a", 1: "b"}))
    X = X.assign(offer=rng.integers(2, size=360), price=rng.random(360), row=np.arange(360))
    time = X.pop("t")
    assert find_series(X, time) == ["shop"]
    assert find_series(X.drop(columns="shop"), time) == ["item", "store"]
    assert find_series(X.drop(columns=["shop", "item"]), time) is None
    assert find_series(X, np.sort(rng.uniform(0, 360, 360))) is None
    assert find_series(X, rng.integers(360, size=360)) is None


def test_a_random_walk_is_covered_on_average_by_widening_intervals():
    held, widths = [], []
    for rng in map(np.random.default_rng, range(100, 120)):
        X = pd.DataFrame({"t": np.arange(125), "x": rng.normal(size=125)})
        y = rng.normal(size=125).cumsum() + 2 * X.x
        forecast = SeriesForecaster("t").fit(X[:100], y[:100]).predict_forecast(X[100:])
        held.append(metrics.coverage(y[100:], forecast))
        widths.append(np.diff(forecast.quantile([0.05, 0.95]))[[0, 8, 24], 0])
    assert np.mean(held) == pytest.approx(0.9, abs=0.08)
    assert np.mean(widths, axis=0) == pytest.approx(3.29 * np.sqrt([1, 9, 25]), rel=0.35)


def test_features_count_for_the_level_and_the_spread(rng):
    X = panel(dates("D", 360)).assign(x=rng.uniform(-1, 1, 1080), wild=rng.random(1080) < 0.5)
    mean, std = 100 * X.shop - 300 + 10 * X.x**2 + 5 * X.x, 0.5 + 2 * X.wild
    y = rng.normal(mean, std)
    forecast = SeriesForecaster("t").fit(X[:900], y[:900]).predict_forecast(X[900:])
    best = metrics.check_score(y[900:], GaussianForecast(mean, std)[900:])
    assert metrics.check_score(y[900:], forecast) < 1.3 * best
    widths = pd.Series(np.diff(forecast.interval(0.9), axis=0)[0]).groupby(X.wild.values[900:])
    assert widths.mean()[True] > 1.5 * widths.mean()[False]


@pytest.fixture(scope="module")
def fitted():
    """Series with gaps and a feature, of which one starts late and one ends early."""
    rng = np.random.default_rng(0)
    X = panel(dates("MS", 64), 6).assign(x=rng.normal(size=384))
    y = np.exp(5 + X.shop + X.index / 400 + rng.normal(0.1 * X.x**2, 0.03))
    absent = (X.shop == 0) & (X.index < 250) | (X.shop == 1) & (X.index > 300)
    kept = ~absent & (rng.random(384) < 0.9)
    X, y = X[kept].reset_index(drop=True), y[kept].to_numpy()
    return SeriesForecaster("t").fit(X, y), X, y


def test_a_backtest_sees_nothing_after_its_origin(fitted):
    model, X, y = fitted
    later = (X.t >= X.t.unique()[-6]).to_numpy()
    first, second = model.backtest(6), clone(model).fit(X, np.where(later, 3 * y, y)).backtest(6)
    assert later[first.rows].sum() == later.sum()
    assert_array_equal(first.forecast.quantiles, second.forecast.quantiles)
    assert_array_equal(first.naive.quantiles, second.naive.quantiles)
    assert model.backtest(1000).horizon <= 32


def test_the_naive_forecast_is_the_same_month_last_year(fitted):
    model, X, y = fitted
    result, by_key = model.backtest(12), pd.Series(y, [X.shop, X.t])
    rows = X.iloc[result.rows]
    expected = by_key.reindex([rows.shop, rows.t - pd.DateOffset(years=1)]).to_numpy()
    known = ~np.isnan(expected)
    assert_allclose(result.naive.quantile(0.5)[known, 0], expected[known])


def test_units_order_and_saving_change_nothing(fitted, tmp_path):
    model, X, y = fitted
    new = panel(dates("MS", 70)[64:], 7).assign(x=0.5)
    expected = model.predict_forecast(new).quantiles
    other = clone(model).fit(X[::-1], 1000 * y[::-1])
    assert_allclose(other.predict_forecast(new).quantiles, 1000 * expected, 1e-6)
    assert_allclose(model.predict_forecast(new[9:10]).quantiles, expected[9:10])
    save_model(model, tmp_path / "m")
    assert_array_equal(load_model(tmp_path / "m").predict_forecast(new).quantiles, expected)
    ahead = model.steps_ahead(new[:7])
    assert (ahead[1] > 12, ahead[6]) == (True, 0)


@pytest.mark.filterwarnings("error")
def test_counts_constants_and_newcomers_are_ordinary_data(rng):
    X = panel(np.arange(60), 5)
    y = np.choose(X.shop, [0, 7, rng.poisson(0.2, 300), rng.poisson(20, 300), 50])
    past = (X.t < 50) & ((X.shop < 4) | (X.t == 49))
    model = SeriesForecaster("t").fit(X[past], y[past])
    forecast = model.predict_forecast(X[X.t >= 50])
    assert (forecast.quantiles >= 0).all()
    assert (forecast.quantiles % 1 == 0).all()
    assert forecast.quantile(0.5)[:5, 0] == pytest.approx([0, 7, 0, 20, 50], rel=0.15)
    assert (clone(model).fit(X, 0 * y).predict(X[-5:]) == 0).all()


def test_bad_input_is_named(fitted):
    model, X, y = fitted
    for call, message in [
        (lambda: SeriesForecaster("when").fit(X, y), "lacks the column 'when'"),
        (lambda: SeriesForecaster("t", series=[]).fit(X, y), "not regular series"),
        (lambda: SeriesForecaster("t", season=0).fit(X, y), "season must be"),
        (lambda: model.predict(X.drop(columns="x")), "lacks the column 'x'"),
        (lambda: model.predict(X.assign(t=1)), "must hold dates"),
        (lambda: model.predict(X.assign(t="May")), "dates or numbers"),
        (lambda: model.predict(X.assign(t=X.t.shift())), "missing in row 0"),
        (lambda: model.backtest(0), "horizon must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
