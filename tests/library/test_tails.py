"""Extreme quantiles hold their level, or warn that the rows were too few."""

import numpy as np
import pytest
from scipy import stats

from calibthesis import metrics
from calibthesis._checks import PERCENTILES
from calibthesis.quantile import AutoQuantileRegressor, MAQRRegressor
from calibthesis.quantile._tails import Tails

LEVELS = np.array([0.001, 0.005, 0.01, 0.99, 0.995, 0.999])
UNBOUNDED = [-np.inf, np.inf]
LAWS = {
    "normal": stats.norm(),
    "Student": stats.t(2),
    "lognormal": stats.lognorm(1.5),
    "Pareto": stats.pareto(1.5),
    "counts": stats.nbinom(0.1, 0.05),
}


@pytest.mark.parametrize("stated", [1, 0.5], ids=["true", "narrow"])
@pytest.mark.parametrize("name", LAWS)
def test_extreme_quantiles_are_exceeded_no_more_often_than_they_say(name, stated, rng):
    law, beyond = LAWS[name], []
    percentiles = stated * law.ppf(PERCENTILES)
    for _ in range(60):
        scale = rng.uniform(1, 3, 1999)
        tails = Tails(scale * law.rvs(1999, rng), np.outer(scale, percentiles), UNBOUNDED)
        q = tails(2 * percentiles[None]).quantile(LEVELS)[0] / 2
        beyond.append(np.where(LEVELS < 0.5, law.cdf(np.nextafter(q, -np.inf)), law.sf(q)))
    ratios = np.mean(beyond, 0) / np.minimum(LEVELS, 1 - LEVELS)
    assert ratios.max() < 1.25
    assert ratios[-1] > 0.4


def test_the_forecast_shows_percentiles_and_is_one_distribution_beyond_them(rng):
    law = LAWS["Student"]
    percentiles = np.tile(law.ppf(PERCENTILES), (2000, 1))
    forecast = Tails(law.rvs(2000, rng), percentiles, UNBOUNDED)(percentiles)[:1]
    assert np.array_equal(forecast.levels, PERCENTILES)
    assert np.array_equal(forecast.quantiles[0, 1:-1], percentiles[0, 1:-1])
    p = (np.arange(200_000) + 0.5) / 200_000
    with pytest.warns(UserWarning, match="calibration rows, but there were 2000"):
        (q,) = forecast.quantile(p)
    many = forecast[np.zeros(200, int)]
    assert many.cdf(q[::1000]) == pytest.approx(p[::1000])
    assert np.exp(many.log_density(q[::1000])) == pytest.approx(p[0] * 2 / np.diff(q)[::1000], 0.5)
    assert forecast.mean == pytest.approx(q.mean(), abs=1e-3)
    assert metrics.crps([40], forecast) == pytest.approx(
        2 * np.mean((40 - q) * (p - (q > 40))), 1e-4
    )


def test_auto_holds_the_far_tail_of_a_cost_and_respects_its_floor(rng):
    X = rng.uniform(size=(12_000, 1))
    y = (1 + X[:, 0]) * rng.pareto(1.5, 12_000) * (rng.random(12_000) < 0.5)
    model = AutoQuantileRegressor(cv=2, max_epochs=3).fit(X[:2000], y[:2000])
    low, high = model.predict_forecast(X[2000:], levels=[0.001, 0.999]).quantiles.T
    assert np.mean(y[2000:] > high) < 0.003
    assert (low == 0).all()
    with pytest.warns(UserWarning, match="level 0.9999 needs 9999 .* there were 2000"):
        model.predict_forecast(X[:1], levels=[0.5, 0.9999])


def test_maqr_warns_of_a_level_beyond_its_neighbours(rng):
    X = rng.uniform(size=(100, 1))
    model = MAQRRegressor(n_neighbors=50, cv=2).fit(X, X[:, 0])
    with pytest.warns(UserWarning, match="level 0.999 needs 999 .* there were 50"):
        model.predict_forecast(X, levels=[0.5, 0.999])
