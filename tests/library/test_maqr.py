import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import TimeSeriesSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from calibthesis import GaussianForecast, metrics
from calibthesis.forecasts._sample import order_statistics
from calibthesis.quantile import MAQRRegressor


def problem(rows, rng):
    X = rng.uniform(-1, 1, (rows, 2))
    truth = GaussianForecast(2 * X[:, 0], 0.6 + 0.5 * X[:, 1])
    return X, truth.sample(1, rng)[:, 0], truth


class Recorder(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        Recorder.table = X, y
        return self


@pytest.mark.parametrize("bandwidth", [None, 0.7])
@pytest.mark.parametrize(("metric", "order"), [("euclidean", 2), ("chebyshev", np.inf)])
def test_the_published_table_is_algorithms_1_and_2(rng, metric, order, bandwidth):
    X, y, _ = problem(60, rng)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    options = {"n_neighbors": 10, "metric": metric, "bandwidth": bandwidth}
    model = MAQRRegressor.as_published(LinearRegression(), quantile_model=Recorder(), **options)
    residuals = (y - model.fit(X, y).estimator_.predict(X)) / y.std()
    distances = np.linalg.norm(X[:, None] - X, order, axis=2)
    closeness = -distances if bandwidth is None else rbf(distances, bandwidth)
    inside = closeness >= np.sort(closeness)[:, -11].mean()  # each row is its own nearest
    expected = []
    for x, near, weights in zip(X, inside, rbf(distances, bandwidth or np.inf), strict=True):
        values = residuals[near] if near.sum() > 1 else []
        expected += [(*x, np.average(values <= e, weights=weights[near]), e) for e in values]
    found = np.column_stack(Recorder.table)
    assert_allclose(
        *(sorted(np.round(table, 9).tolist()) for table in (found, expected)), atol=1e-8
    )


def rbf(distances, bandwidth):
    return np.exp(-(distances**2) / (2 * bandwidth**2))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"rescale": False},
        {"radius": "auto"},
        {"radius": "auto", "bandwidth": 1},
        {"quantile_model": KNeighborsRegressor(40), "n_neighbors": 60},
    ],
)
def test_the_true_quantiles_are_approached(rng, settings):
    model = MAQRRegressor(LinearRegression(), **settings).fit(*problem(2000, rng)[:2])
    X, _, truth = problem(100, rng)
    assert metrics.individual_calibration_error(truth, model.predict_forecast(X)) < 0.05


def test_out_of_fold_residuals_keep_a_memorising_model_honest(rng):
    (X, y, _), (X_new, y_new, _) = problem(1000, rng), problem(2000, rng)
    honest, in_sample = (MAQRRegressor(KNeighborsRegressor(1), cv=cv).fit(X, y) for cv in (5, None))
    forecast = honest.predict_forecast(X_new)
    assert metrics.coverage(y_new, forecast) == pytest.approx(0.9, abs=0.03)
    assert forecast.n_crossed == 0
    assert metrics.coverage(y_new, in_sample.predict_forecast(X_new)) < 0.01


def test_groups_and_time_order_stop_leaks(rng):
    person = np.repeat(np.arange(200), 10)
    X = person[:, None] + rng.normal(0, 0.01, (2000, 1))
    y = rng.normal(size=200)[person] + rng.normal(0, 0.05, 2000)

    def coverage(cv=5, groups=None):
        model = MAQRRegressor(KNeighborsRegressor(3), cv=cv).fit(X[:1000], y[:1000], groups)
        return metrics.coverage(y[1000:], model.predict_forecast(X[1000:]))

    assert coverage() < 0.3
    assert coverage(groups=person[:1000]) > 0.7
    assert coverage(TimeSeriesSplit()) > 0.7


def test_a_fitted_estimator_is_used_as_it_is(rng):
    fitted = LinearRegression().fit(*problem(5, rng)[:2])
    X, y, _ = problem(100, rng)
    prefit, frozen = MAQRRegressor(fitted, prefit=True), MAQRRegressor(FrozenEstimator(fitted))
    assert_allclose(prefit.fit(X, y).predict(X), frozen.fit(X, y).predict(X), atol=1e-6)
    assert_array_equal(prefit.estimator_.coef_, fitted.coef_)
    with pytest.raises(ValueError, match="not fitted"):
        MAQRRegressor(LinearRegression(), prefit=True).fit(X, y)


def test_a_pipeline_gets_the_users_own_table(rng):
    X = pd.DataFrame(
        {"kind": rng.choice(["a", "b"], 80), "gaps": np.nan}, index=rng.permutation(80)
    )
    pipeline = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["kind"])), LinearRegression()
    )
    y = 5.0 * (X.kind == "a")
    assert_allclose(MAQRRegressor(pipeline).fit(X, y).predict(X), y, atol=1e-6)


def test_memory_is_far_below_a_distance_matrix(rng):
    X, y, _ = problem(12_000, rng)
    tracemalloc.start()
    MAQRRegressor(LinearRegression(), rescale=False).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X) ** 2


@given(arrays(float, st.tuples(st.just(2), st.integers(1, 9)), elements=st.integers(-5, 5)))
def test_order_statistics_agree_with_numpy(values):
    levels = np.arange(1, 20) / 20
    for unbiased, method in ((True, "weibull"), (False, "interpolated_inverted_cdf")):
        expected = np.quantile(values, levels, axis=1, method=method).T
        assert_allclose(order_statistics(values, levels, unbiased), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("settings", "groups", "message"),
    [
        ({"bandwidth": 0}, None, "bandwidth must be"),
        ({"radius": 1e-9}, None, "no row has a neighbour"),
        ({"cv": 1}, None, "cv must be an integer of at least 2"),
        ({}, [0, 1] * 10, "at least 5 groups"),
        ({}, [0, 1], "groups has 2 rows"),
        ({"cv": [([0, 1], [99])]}, None, "positions among 20 rows"),
    ],
)
def test_bad_settings_are_named(rng, settings, groups, message):
    with pytest.raises(ValueError, match=message):
        MAQRRegressor(LinearRegression(), **settings).fit(*problem(20, rng)[:2], groups)
