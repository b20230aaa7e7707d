"""However pandas happens to store a column, it means the same."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression

from calibthesis import GaussianForecast, metrics
from calibthesis._training.features import Encoder, as_features
from calibthesis.quantile import MAQRRegressor, NeuralQuantileRegressor

ORDERED = {
    "decimal": lambda n: [Decimal(int(v)) for v in n],
    "boxed with a gap": lambda n: [pd.NA, *map(float, n[1:])],
    "date": lambda n: [datetime.date(2020, 1, 1) + datetime.timedelta(int(v)) for v in n],
    "duration": lambda n: pd.to_timedelta(n, "D"),
    "tiny": lambda n: n * 1e-12,
    "far from zero": lambda n: n + 1.7e12,
}


@pytest.mark.parametrize("kind", ORDERED)
def test_ordered_columns_keep_their_order(rng, kind):
    n = np.arange(400)
    X, y = pd.DataFrame({"c": ORDERED[kind](n)}), rng.normal(5 * (n > 200))
    assert MAQRRegressor(cv=2, rescale=False, n_neighbors=50).fit(X, y).score(X, y) > 0.8
    found = metrics.worst_group(y, GaussianForecast(0 * n, np.ones(400)), X)
    assert np.mean(found.mask == (n > 200)) > 0.9


@pytest.mark.parametrize(
    ("seen", "new"),
    [
        (pd.Categorical([1, 2, 1, 2]), pd.Series([1, 2, None]).astype("category")),
        ([True, False, None, True, False], [True, False]),
        ([True, False], [True, False, None]),
        (day := pd.date_range("2024", periods=2, tz="UTC"), day.tz_convert("Asia/Tokyo")),
    ],
)
def test_equal_values_are_encoded_alike(seen, new):
    seen, new = (as_features(pd.DataFrame({"c": column}), True) for column in (seen, new))
    encoder = Encoder(seen, allow_nan=True)
    assert_array_equal(encoder(new)[:2], encoder(seen)[:2])


def test_a_column_that_varies_by_rounding_alone_is_ignored(rng):
    X = np.column_stack([rng.normal(size=50), [0.3, 0.1 + 0.2] * 25])
    with torch.inference_mode():
        model = NeuralQuantileRegressor(max_epochs=2).fit(X, X[:, 0])
    assert_allclose(model.predict(X.astype(np.float32)), model.predict(X), atol=1e-4)


def test_a_few_compound_groups_are_enough(rng):
    groups = pd.MultiIndex.from_product([["a", "b", "c"], [1]]).repeat(10)
    X = rng.normal(size=(30, 1))
    model = MAQRRegressor(LinearRegression(), cv=None).fit(X, X[:, 0], groups)
    table = metrics.group_calibration(X[:, 0], model.predict_forecast(X), groups)
    assert table["count"].to_dict() == {("a", 1): 10, ("b", 1): 10, ("c", 1): 10}


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, lambda X: X.convert_dtypes(dtype_backend="pyarrow")]
)
def test_polars_and_arrow_frames_are_read_like_numpy_backed_ones(rng, convert):
    X = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=400), "shop": ["a", "b"] * 200})
    y, f = rng.normal(3 * (X.shop == "a") * (X.index > 200)), GaussianForecast([0] * 400, [1] * 400)
    found, expected = (metrics.worst_group(y, f, table) for table in (convert(X), X))
    assert found.description == expected.description
    assert found.features == ("day", "shop")
    model = NeuralQuantileRegressor(max_epochs=2)
    first, second = (model.fit(t, y).predict(t) for t in (convert(X), X))
    assert np.array_equal(first, second)


@pytest.mark.parametrize("count", [2, 100, 101, 200, 201, 202, 456, 5000])
def test_no_two_labels_are_encoded_alike(count):
    labels = pd.DataFrame({"c": [f"shop {k}" for k in range(count)]})
    encoder = Encoder(pd.concat([labels, labels]), allow_nan=True)
    encoded = encoder(pd.concat([labels, pd.DataFrame({"c": ["unseen"]})]))
    assert len(np.unique(encoded, axis=0)) == count + 1
    assert encoded.shape[1] <= min(count, 200 + np.log2(count) + 1)


def test_each_of_many_labels_gets_its_own_forecast(rng):
    labels, means = (
        pd.DataFrame({"c": [f"shop {k:03}" for k in range(230)]}),
        rng.normal(0, 30, 230),
    )
    rows = np.arange(230).repeat(8)
    model = NeuralQuantileRegressor(max_epochs=40).fit(labels.iloc[rows], rng.normal(means[rows]))
    errors = np.abs(model.predict(labels) - means)
    assert max(errors[100:200].mean(), errors[200:].mean()) < 8  # one forecast would give 24
