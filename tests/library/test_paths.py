"""Regions, recalibration and bands for forecasts of whole paths."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import cdist
from torch import distributions as td

from calibthesis import JointDensityForecast, JointGaussianForecast, JointSampleForecast, metrics
from calibthesis.forecasts._mahalanobis import draw_std, squared_distances
from calibthesis.hdr import ConformalBands, ConformalRegions, HDRRecalibrator
from calibthesis.plots import plot_band

OLD, NEW = slice(600), slice(600, None)


def walks(rng, *shape):
    return rng.normal(size=shape).cumsum(axis=-1)


def counts(rng, *shape):
    return rng.poisson(0.4, shape).cumsum(axis=-1)


def skewed(rng, *shape):
    return np.exp(walks(rng, *shape) / 2)


def normal(rows, std):
    return JointGaussianForecast(np.zeros((rows, len(std))), np.tile(std, (rows, 1)))


@pytest.mark.parametrize(("draws", "dim"), [(40, 3), (5, 12)])
def test_distances_are_those_of_the_stated_covariance(rng, draws, dim):
    points = walks(rng, 1, draws + 2, dim)
    own, weight = points[0, :draws], dim**2 / (dim**2 + draws**2)
    cov = (1 - weight) * np.cov(own.T, ddof=0) + weight * np.diag(own.var(axis=0))
    expected = cdist(points[0], [own.mean(axis=0)], "mahalanobis", VI=np.linalg.inv(cov))
    squares, logs = squared_distances(points, draws, draw_std(own[None]))
    assert_allclose(squares[0], expected[:, 0] ** 2)
    assert_allclose(logs, np.linalg.slogdet(cov).logabsdet / 2)


@pytest.mark.parametrize("process", [walks, counts, skewed])
@pytest.mark.parametrize(("draws", "dim"), [(1, 2), (30, 3), (8, 24)])
def test_true_draws_give_uniform_values(rng, process, draws, dim):
    y, f = process(rng, 1000, dim), JointSampleForecast(process(rng, 1000, draws, dim))
    assert stats.kstest(metrics.pit(y, f), "uniform").pvalue > 0.005
    assert metrics.coverage(y, f) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize(("draws", "dim"), [(30, 3), (15, 24)])
def test_right_margins_with_the_wrong_dependence_are_rejected(rng, draws, dim):
    y = rng.normal(size=(300, dim)) * np.sqrt(np.arange(1, dim + 1))
    f = JointSampleForecast(walks(rng, 300, draws, dim))
    assert metrics.calibration_test(y, f).p_value < 0.001
    assert metrics.calibration_test(*metrics.project(y, f)).p_value < 0.001


@pytest.mark.parametrize(("draws", "dim"), [(60, 4), (10, 24)])
@pytest.mark.parametrize("fault", ["none", "narrow and low", "light tails"])
def test_recalibrated_draws_are_calibrated_and_keep_their_dependence(rng, draws, dim, fault):
    y, f = walks(rng, 1200, dim), JointSampleForecast(walks(rng, 1200, draws, dim))
    heavy = y / np.sqrt(rng.chisquare(4, (1200, 1)) / 4)
    y = {"none": y, "narrow and low": 3 * y + 2, "light tails": heavy}[fault]
    fitted = pickle.loads(pickle.dumps(HDRRecalibrator().fit(y[OLD], f[OLD])))
    better = fitted.transform(f[NEW])
    assert better.samples.shape == f[NEW].samples.shape
    assert metrics.calibration_error(y[NEW], better) < 0.05
    assert metrics.energy_score(y[NEW], better) < 1.01 * metrics.energy_score(y[NEW], f[NEW])
    before, after = (np.corrcoef(g.samples.reshape(-1, dim).T) for g in (f[NEW], better))
    assert_allclose(after, before, atol=0.1)


def test_recalibrated_draws_follow_the_units_of_each_target(rng):
    y, draws, unit = 2 * walks(rng, 100, 3) + 1, walks(rng, 100, 20, 3), np.array([1e-6, 1, 1e6])
    f, g = JointSampleForecast(draws), JointSampleForecast(draws * unit)
    plain, scaled = HDRRecalibrator().fit(y, f), HDRRecalibrator().fit(y * unit, g)
    assert_allclose(scaled.transform(g).samples / unit, plain.transform(f).samples, atol=1e-6)


@pytest.mark.parametrize("method", [ConformalRegions, ConformalBands])
def test_exactly_the_promised_share_of_left_out_rows_is_held(rng, method):
    y, f = 5 * skewed(rng, 20, 6), JointSampleForecast(walks(rng, 20, 30, 6))
    others = ~np.eye(20, dtype=bool)
    assert sum(method().fit(y[o], f[o]).contains(y[~o], f[~o], 0.8)[0] for o in others) == 16
    with pytest.raises(ValueError, match="at least 99 calibration rows"):
        method().fit(y, f).size(f, 0.99)


@pytest.mark.parametrize("method", [ConformalRegions, ConformalBands])
def test_ties_and_constant_targets_are_held(rng, method):
    y = np.c_[counts(rng, 1200, 3), np.full(1200, 0.1)]
    draws = np.c_[counts(rng, 20, 3), np.full(20, 0.1)]
    f = JointSampleForecast(np.tile(draws, (1200, 1, 1)))
    assert 0.87 < method().fit(y[OLD], f[OLD]).contains(y[NEW], f[NEW]).mean() < 0.99


@pytest.mark.parametrize("method", [ConformalRegions, ConformalBands])
@pytest.mark.parametrize(("rate", "stated"), [(0.03, 0.03), (0.03, 0.002), (0.03, 0), (0.3, 0.05)])
def test_sparse_counts_are_held_over_every_choice_of_new_row(rng, method, rate, stated):
    """This share is the coverage of rows in random order, so no table may fall short."""
    others = ~np.eye(20, dtype=bool)
    for _ in range(3):
        y, f = rng.poisson(rate, (20, 28)), JointSampleForecast(rng.poisson(stated, (20, 20, 28)))
        assert sum(method().fit(y[o], f[o]).contains(y[~o], f[~o], 0.9)[0] for o in others) >= 18


@pytest.mark.parametrize("method", [ConformalRegions, ConformalBands])
def test_sparse_counts_are_held_without_waste(rng, method):
    held = []
    for _ in range(40):
        y, f = rng.poisson(0.03, (99, 28)), JointSampleForecast(rng.poisson(0.03, (99, 20, 28)))
        held.append(method().fit(y[:49], f[:49]).contains(y[49:], f[49:]).mean())
    assert 0.88 < np.mean(held) < 0.94


@pytest.mark.parametrize("tiny", [0, 1e-9])
def test_negligible_spreads_blow_nothing_up(rng, tiny):
    y, draws = walks(rng, 400, 3), walks(rng, 400, 30, 3)
    sound = JointSampleForecast(draws)
    draws[::4] *= tiny
    f = JointSampleForecast(draws)
    for method in (ConformalRegions, ConformalBands):
        assert method().fit(y, f).size(f).max() < 2 * method().fit(y, sound).size(sound).max()
    assert np.abs(HDRRecalibrator().fit(y, f).transform(f).samples).max() < 15


def test_every_kind_of_forecast_gives_the_area_of_the_same_ellipse(rng):
    std = np.array([1.0, 4.0])
    y, gaussian = rng.normal(0, std, (400, 2)), normal(400, std)
    radius = np.sort(np.linalg.norm(y / std, axis=1))[360]
    side = np.sqrt(np.pi * radius**2 * std.prod())
    assert_allclose(ConformalRegions().fit(y, gaussian).size(gaussian), side)
    narrow = normal(400, std / 1.2)
    for f in (
        JointSampleForecast(gaussian.sample(300, 0)),
        JointDensityForecast(td.Independent(td.Normal(torch.zeros(400, 2), torch.tensor(std)), 1)),
        HDRRecalibrator(False).fit(y, narrow).transform(narrow),
        HDRRecalibrator(False, method="resample").fit(y, narrow).transform(narrow),
    ):
        assert ConformalRegions().fit(y, f).size(f).mean() == pytest.approx(side, rel=0.04)
        assert ConformalBands().fit(y, f).contains(y, f).mean() == pytest.approx(0.9, abs=0.03)


def test_a_region_beyond_all_draws_is_infinite(rng):
    f = JointDensityForecast(td.Independent(td.Normal(torch.zeros(30, 2), 1), 1))
    regions = ConformalRegions(n_draws=50).fit(rng.normal(50, 1, (30, 2)), f)
    assert np.isinf(regions.size(f)).all()


def test_bands_are_sidaks_on_independent_steps_and_narrower_on_correlated_ones(rng):
    f, sidak = normal(4000, np.ones(12)), 2 * stats.norm.ppf((1 + 0.9 ** (1 / 12)) / 2)
    independent = ConformalBands().fit(rng.normal(size=(4000, 12)), f)
    assert_allclose(independent.size(f), sidak, rtol=0.02)
    correlated = ConformalBands().fit(walks(rng, 4000, 12) / np.sqrt(np.arange(1, 13)), f)
    assert correlated.size(f).max() < 0.9 * sidak


def test_skewed_draws_get_a_skewed_band(rng):
    y, f = skewed(rng, 300, 4), JointSampleForecast(skewed(rng, 300, 100, 4))
    (lower, upper), mean = ConformalBands().fit(y, f).predict(f), f.samples.mean(axis=1)
    assert (upper - mean).mean() > 1.5 * (mean - lower).mean()


def test_the_plot_marks_the_steps_outside_the_band():
    days = np.arange("2024-01-01", "2024-01-04", dtype="datetime64[D]")
    ax = plot_band([0, 0, 0], [1, 1, 1], [-1, 1, 2], steps=days)
    assert ax.lines[1].get_ydata().tolist() == [-1, 2]
    with pytest.raises(ValueError, match="at least lower"):
        plot_band([1], [0])


def test_impossible_requests_are_named(rng):
    y, f = walks(rng, 20, 2), JointSampleForecast(walks(rng, 20, 9, 2))
    with pytest.raises(ValueError, match="at most 400"):
        HDRRecalibrator().fit(np.zeros((9, 401)), normal(9, np.ones(401)))
    with pytest.raises(ValueError, match="draws or more that differ"):
        HDRRecalibrator().fit(y, JointSampleForecast(np.ones((20, 9, 2))))
    for first, second in [(f, normal(20, [1, 1])), (normal(20, [1, 1]), f)]:
        with pytest.raises(ValueError, match="in both fit and transform"):
            HDRRecalibrator().fit(y, first).transform(second)
    with pytest.raises(ValueError, match="3 targets, but 2"):
        ConformalBands().fit(y, f).predict(normal(1, [1, 1, 1]))
