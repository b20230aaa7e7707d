import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline

from calibthesis import GaussianForecast, metrics
from calibthesis.quantile import backtest
from calibthesis.quantile._backtest import expanding_window_splits


class Latest(BaseEstimator):
    """Predicts the greatest target that it has seen."""

    def fit(self, X, y):
        self.latest_ = np.max(y)
        return self

    def predict_forecast(self, X):
        return GaussianForecast(np.full(len(X), self.latest_), np.ones(len(X)))


@given(st.integers(0, 1000), st.integers(4, 40), st.booleans())
def test_folds_share_neither_a_time_nor_a_group(seed, count, groups_persist):
    rng = np.random.default_rng(seed)
    times = rng.integers(20, size=200)
    groups = rng.integers(count, size=200) if groups_persist else times // 3
    for past, later in expanding_window_splits(times, groups):
        assert times[past].max() < times[later].min()
        assert not set(groups[past]) & set(groups[later])


@pytest.mark.parametrize("estimator", [Latest(), make_pipeline(Latest())])
def test_each_block_is_forecast_from_the_rows_before_it(rng, estimator):
    day = rng.permutation(120)
    dates = pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(day, "D")
    result = backtest(estimator, pd.DataFrame({"x": day}, index=day), day, time=dates)
    assert day[result.rows].tolist() == list(range(60, 120))
    assert result.forecast.quantile(0.5)[:, 0].tolist() == [59] * 20 + [79] * 20 + [99] * 20
    next_block = result.model.predict_forecast(np.zeros((20, 1)))
    assert metrics.coverage(np.arange(120, 140), next_block) >= 0.9


def test_bad_input_is_named():
    X, y = np.zeros((30, 1)), np.zeros(30)
    with pytest.raises(ValueError, match="time has 2 rows"):
        backtest(Latest(), X, y, time=[1, 2])
    with pytest.raises(ValueError, match="time must be free of missing"):
        backtest(Latest(), X, y, time=[np.nan, *range(29)])
    with pytest.raises(ValueError, match="more distinct times"):
        backtest(Latest(), X, y, time=y)
