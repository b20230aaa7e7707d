import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import poisson
from sklearn.exceptions import NotFittedError

from calibthesis import GaussianForecast, QuantileForecast, SampleForecast, metrics
from calibthesis.recalibrate import (
    ConformalRecalibrator,
    IsotonicRecalibrator,
    OnlineRecalibrator,
    TemperatureScaler,
)

both = pytest.mark.parametrize("method", [IsotonicRecalibrator, ConformalRecalibrator])
LEVELS = np.arange(1, 100) / 100


def unit(rows):
    return GaussianForecast(np.zeros(rows), np.ones(rows))


@both
@pytest.mark.parametrize("factor", [0.02, 0.5, 5])
@pytest.mark.parametrize("as_quantiles", [False, True])
def test_a_wrong_scale_is_repaired(rng, method, factor, as_quantiles):
    mean, std = rng.normal(size=8000), rng.lognormal(size=8000)
    y, f = rng.normal(mean, std), GaussianForecast(mean, factor * std)
    f = QuantileForecast(f.quantile(LEVELS), LEVELS) if as_quantiles else f
    fitted = pickle.loads(pickle.dumps(method().fit(y[:4000], f[:4000])))
    new, truth = fitted.transform(f[4000:]), GaussianForecast(mean, std)[4000:]
    assert metrics.individual_calibration_error(truth, new) < 0.015


@both
def test_groups_are_repaired_separately(rng, method):
    groups = rng.choice(["a", "b"], 1000)
    y, f = rng.normal(scale=np.where(groups == "a", 1, 4)), unit(1000)
    fitted = method().fit(y, f, groups=groups)
    alone = method().fit(y[groups == "b"], f[groups == "b"])
    assert_allclose(
        fitted.transform(f[:2], groups=["b", "a"]).quantiles[:1], alone.transform(f[0]).quantiles
    )
    with pytest.raises(ValueError, match="'c', which fit did not see"):
        fitted.transform(f[0], groups=["c"])
    with pytest.raises(ValueError, match="both fit and transform"):
        fitted.transform(f)
    with pytest.raises(NotFittedError):
        method().transform(f)


@both
def test_counts_stay_calibrated(rng, method):
    y, f = rng.poisson(1.5, 6000), SampleForecast(np.tile(rng.poisson(2.5, 500), (6000, 1)))
    new = method().fit(y[:3000], f[:3000]).transform(f[3000:])
    assert metrics.calibration_error(y[3000:], new) < 0.02 < metrics.calibration_error(y, f)


@given(st.integers(2, 400))
def test_conformal_ranks_match_integer_arithmetic(n):
    fitted = ConformalRecalibrator().fit(np.arange(1, n + 1), unit(n))
    ranks = [(n + 1) * k // 100 if k < 50 else -(-(n + 1) * k // 100) for k in range(1, 100)]
    assert_array_equal(fitted.transform(unit(1)).quantiles[0], [r for r in ranks if 1 <= r <= n])


@given(arrays(float, (10, 4), elements=st.integers(-4, 4)))
def test_conformal_coverage_holds_over_every_choice_of_test_row(table):
    levels = np.array([0.2, 0.5, 0.8])
    y, f = table[:, 0], QuantileForecast(table[:, 1:], levels)
    recalibrator = ConformalRecalibrator(normalize=False)
    others = ~np.eye(10, dtype=bool)
    q = np.vstack([recalibrator.fit(y[o], f[o]).transform(f[~o]).quantiles for o in others])
    assert (y < q[:, 0]).sum() <= 2
    assert ((y[:, None] <= q[:, 1:]).sum(axis=0) >= [5, 8]).all()


def test_conformal_widens_point_predictions():
    point = GaussianForecast(np.zeros(9), np.zeros(9))
    fitted = ConformalRecalibrator(levels=[0.1, 0.9]).fit(np.arange(9), point)
    assert_array_equal(fitted.transform(point[0]).quantiles, [[0, 8]])


def test_chosen_levels_that_need_more_rows_are_refused():
    chosen = [0.01, 0.25, 0.75, 0.9]
    with pytest.raises(ValueError, match=r"0\.01 needs at least 99 calibration rows, but y has 98"):
        ConformalRecalibrator(levels=chosen).fit(np.zeros(98), unit(98))
    own = QuantileForecast(unit(9).quantile(chosen), chosen)
    assert ConformalRecalibrator().fit([0] * 9, own).levels_.tolist() == chosen[1:]
    with pytest.raises(ValueError, match="group 'b' has 1"):
        ConformalRecalibrator().fit([0] * 4, unit(4), groups=list("aaab"))


@pytest.mark.parametrize("temperature", [0.2, 30])
def test_temperature_is_recovered(rng, temperature):
    logits = 2 * rng.normal(size=(20_000, 5))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    scaler = TemperatureScaler().fit(y, temperature * logits)
    assert scaler.temperature_ == pytest.approx(temperature, rel=0.03)
    assert_allclose(scaler.transform(temperature * logits), softmax(logits, axis=1), atol=0.02)


@pytest.mark.parametrize("draws", [10, 50])
def test_a_true_forecast_of_few_draws_is_left_calibrated(rng, draws):
    y, f = rng.normal(size=8000), SampleForecast(rng.normal(size=(8000, draws)))
    new = IsotonicRecalibrator(levels=[0.2, 0.5, 0.8]).fit(y[:4000], f[:4000]).transform(f[4000:])
    assert metrics.coverage(y[4000:], new, 0.6) == pytest.approx(0.6, abs=0.025)


def test_tests_allow_for_the_noise_of_recalibration(rng):
    p_values = []
    for seed in range(40):
        y, X = rng.normal(size=1100), rng.random((1000, 1))
        new = (
            IsotonicRecalibrator(levels=LEVELS[9::10]).fit(y[:100], unit(100)).transform(unit(1000))
        )
        report = metrics.evaluate(y[100:], new, X, seed, n_calibration=100)
        p_values.append(report[["calibration_p_value", "worst_group_p_value"]])
    assert (np.less(p_values, 0.05).sum(axis=0) <= 6).all()


both = pytest.mark.parametrize("kind", [ConformalRecalibrator, IsotonicRecalibrator])


@both
def test_exact_quantiles_of_counts_are_left_alone(rng, kind):
    rate, levels = rng.choice([0.3, 1.0, 4.0], 3000), [0.1, 0.3, 0.5, 0.7, 0.9]
    f = QuantileForecast(poisson.ppf(levels, rate[:, None]), levels)
    assert np.array_equal(kind().fit(rng.poisson(rate), f).transform(f).quantiles, f.quantiles)


@pytest.mark.parametrize("tiny", [1e-12, 1e-4, 1e-2])
def test_nearly_zero_widths_do_no_more_harm_than_zero_ones(rng, tiny):
    wet = rng.random(600) < 0.4
    y = np.where(wet, rng.normal(5, 1, 600), rng.exponential(1, 600) * (rng.random(600) < 0.2))

    def score(std):
        f = GaussianForecast(5 * wet, np.where(wet, 1, std))
        return metrics.check_score(y, ConformalRecalibrator().fit(y, f).transform(f))

    assert score(tiny) < 1.12 * score(0)


@both
@pytest.mark.filterwarnings("ignore:level")
def test_bounds_are_kept_in_the_tails_too(rng, kind):
    y, f = rng.beta(1, 3, 300), GaussianForecast(rng.uniform(0.1, 0.9, 300), np.full(300, 0.3))
    new = kind(bounds=(0, 1)).fit(y, f).transform(f)
    values = np.c_[new.quantile([1e-6, 0.5, 1 - 1e-6]), new.sample(50, 0)]
    assert (values.min(), values.max()) == (0, 1)
    assert (new.cdf(-1e-9).max(), new.cdf(1).min()) == (0, 1)
    with pytest.raises(ValueError, match=r"y must be within the bounds 0\.5 and inf"):
        kind(bounds=(0.5, None)).fit(y, f)


@both
@pytest.mark.filterwarnings("error")
def test_more_coverage_than_the_rows_support_warns(rng, kind):
    f = GaussianForecast(np.zeros(20), np.ones(20))
    new = kind().fit(rng.normal(size=20), f).transform(f)[:3]
    new.interval(0.9)
    with pytest.warns(
        UserWarning, match="99% interval needs 199 calibration rows, but there were 20"
    ):
        new.interval(0.99)
    new.quantile([0.05, 0.95])
    metrics.evaluate(np.zeros(3), new)
    kind().fit(np.zeros(3), new)
    for level in (0.001, 0.999):
        with pytest.warns(UserWarning, match=f"level {level} needs 999 calibration rows") as caught:
            new.quantile([0.5, level])
        assert caught[0].filename == __file__


@pytest.mark.parametrize("bounds", [(0, 1), (0, None), None])
@pytest.mark.parametrize("kind", [ConformalRecalibrator, IsotonicRecalibrator, OnlineRecalibrator])
@pytest.mark.filterwarnings("ignore:level")
def test_the_mean_and_scores_are_those_of_the_bounded_quantiles(rng, kind, bounds):
    y, f = rng.beta(2, 2, 300), GaussianForecast(np.full(300, 0.5), np.full(300, 0.2))
    fitted = kind(levels=[0.25, 0.5, 0.75], bounds=bounds)
    new = (fitted.update if kind is OnlineRecalibrator else fitted.fit)(y, f).transform(f[:4])
    draws = SampleForecast(new.quantile((np.arange(20_000) + 0.5) / 20_000))
    assert_allclose(new.mean, draws.mean, atol=1e-4)
    values = np.array([-0.5, 0.01, 0.6, 1.5])
    for row, value in enumerate(values[:, None]):
        assert metrics.crps(value, new[row]) == pytest.approx(metrics.crps(value, draws[row]), 1e-4)
    slopes = (new.cdf(values + 1e-6) - new.cdf(values - 1e-6)) / 2e-6
    assert_allclose(np.exp(new.log_density(values)), slopes, rtol=1e-4)
    if bounds:
        with pytest.raises(ValueError, match="point mass"):
            new.log_density(0)
