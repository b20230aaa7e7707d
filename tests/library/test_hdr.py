import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats
from torch import distributions as td

from calibthesis import JointDensityForecast, JointGaussianForecast, JointSampleForecast, metrics
from calibthesis.hdr import (
    ConformalRegions,
    GaussianAdjuster,
    HDRRecalibrator,
    MarginalRecalibrator,
)


def standard(rows, dim=2, std=1.0):
    return JointGaussianForecast(np.zeros((rows, dim)), np.full((rows, dim), std))


def laplace(rows, scale):
    return JointDensityForecast(td.Independent(td.Laplace(torch.zeros(rows, 2), scale), 1))


def residuals(rng, rows, dim, rho=0.6):
    return np.sqrt(rho) * rng.normal(size=(rows, 1)) + np.sqrt(1 - rho) * rng.normal(
        size=(rows, dim)
    )


@pytest.mark.parametrize("adjust", [False, True])
@pytest.mark.parametrize("factor", [1 / 3, 3])
@pytest.mark.parametrize(("dim", "rows"), [(1, 400), (8, 400), (128, 300), (40, 20)])
def test_held_out_error_is_within_chance(rng, adjust, factor, dim, rows):
    std = rng.lognormal(0, 0.3, (rows + 1000, dim))
    y, f = std * residuals(rng, rows + 1000, dim), JointGaussianForecast(0 * std, factor * std)
    new = HDRRecalibrator(adjust).fit(y[:rows], f[:rows]).transform(f[rows:])
    assert metrics.calibration_test(y[rows:], new, n_calibration=rows).p_value > 0.002


@pytest.mark.parametrize(
    "recalibrator",
    [HDRRecalibrator(), HDRRecalibrator(method="resample", n_draws=200), MarginalRecalibrator()],
    ids=["radial", "resampled", "marginal"],
)
def test_density_draws_and_regions_describe_one_distribution(rng, recalibrator):
    y = residuals(rng, 1000, 2) * rng.uniform(0.4, 1.3, (1000, 1)) + 0.3
    fitted = pickle.loads(pickle.dumps(recalibrator.fit(y, standard(1000))))
    points = 10 * stats.qmc.Halton(2, scramble=False).random(30_000) - 5
    mass = np.exp(fitted.transform(standard(len(points))).log_density(points)) * 100 / len(points)
    many = fitted.transform(standard(3000))
    draws = many.sample(1, 0)[:, 0]
    assert mass.sum() == pytest.approx(1, abs=0.04)
    assert_allclose(mass @ points**2, (draws**2).mean(axis=0), rtol=0.1)
    assert stats.kstest(many.hpd(draws, n_draws=100), "uniform").pvalue > 0.005


@pytest.mark.parametrize("bins", [None, 20])
@pytest.mark.parametrize("scale", [0.7, 2])
def test_resampling_moves_draws_towards_the_truth(bins, scale):
    recalibrator = HDRRecalibrator(method="resample", bins=bins)
    y = laplace(3000, 1.0).sample(1, 0)[:, 0]
    draws = recalibrator.fit(y, laplace(3000, scale)).transform(laplace(20, scale)).sample(777, 0)
    assert draws.shape == (20, 777, 2)
    sizes = np.abs(draws).sum(axis=-1)
    assert np.median(sizes) == pytest.approx(stats.gamma(2).median(), rel=0.05)
    assert np.median(sizes[:, :100]) == pytest.approx(np.median(sizes[:, -100:]), rel=0.08)


def test_resampling_warns_when_it_cannot_reach_the_observations(rng):
    fitted = HDRRecalibrator(False, method="resample").fit(
        rng.normal(0, 3, (300, 8)), standard(300, 8)
    )
    with pytest.warns(UserWarning, match="distinct"):
        fitted.transform(standard(2, 8)).sample(200)


@pytest.mark.parametrize("recipe", ["shrunk", "published"])
def test_adjust_recovers_the_truth_and_leaves_a_true_forecast_alone(rng, recipe):
    mean, cov = np.array([1, -2]), np.array([[4, -0.6], [-0.6, 0.25]])
    truth = JointGaussianForecast(np.tile(mean, (8000, 1)), cov=np.tile(cov, (8000, 1, 1)))
    y = truth.sample(1, rng)[:, 0]
    for f in (standard(8000), truth):
        adjusted = GaussianAdjuster(recipe=recipe, gate=False).fit(y, f).transform(f[0])
        assert_allclose(adjusted.mean[0], mean, atol=0.06)
        assert_allclose(adjusted.cov[0], cov, rtol=0.08)


def test_standardising_keeps_a_correlation_that_raw_residuals_dilute(rng):
    std = rng.lognormal(0, 0.7, (4000, 2))
    y, f = std * residuals(rng, 4000, 2, rho=0.8), JointGaussianForecast(0 * std, std)
    for recipe, expected in (("shrunk", 0.8), ("published", 0.8 * np.exp(-0.49))):
        adjusted = (
            GaussianAdjuster("correlation", recipe=recipe, gate=False)
            .fit(y, f)
            .transform(standard(1))
        )
        assert_allclose(adjusted.cov[0], [[1, expected], [expected, 1]], atol=0.05)


def test_the_gate_drops_a_step_that_one_outlier_would_spoil(rng):
    y = rng.normal(size=(300, 2))
    y[0] = [200, 0]
    assert "scale" not in GaussianAdjuster().fit(y, standard(300)).steps_
    assert "scale" in GaussianAdjuster().fit(3 * y[1:], standard(299)).steps_


@pytest.mark.parametrize("seed", range(12))
def test_a_wild_row_never_gets_a_scale_through_the_radial_gate(seed):
    y = np.random.default_rng(seed).normal(size=(600, 4))
    y[0, :2] = 10_000
    fitted = HDRRecalibrator(random_state=seed).fit(y, standard(600, 4))
    assert "scale" not in fitted.adjuster_.steps_


def test_each_targets_units_change_only_its_units(rng):
    y, unit = residuals(rng, 200, 2) + 0.1, np.array([1e-6, 1e5])
    f, scaled = standard(200), JointGaussianForecast(0 * y, np.tile(unit, (200, 1)))
    before = HDRRecalibrator().fit(y, f).transform(f)
    after = HDRRecalibrator().fit(y * unit, scaled).transform(scaled)
    assert_allclose(after.sample(3, 0) / unit, before.sample(3, 0), atol=1e-5)


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize("as_draws", [False, True])
def test_marginals_are_repaired_and_dependence_is_kept_on_request(rng, independent, as_draws):
    f = JointGaussianForecast(np.zeros((2000, 2)), cov=np.tile([[4, 3.2], [3.2, 4]], (2000, 1, 1)))
    f = JointSampleForecast(f.sample(500, 0)) if as_draws else f
    y = np.column_stack([rng.exponential(size=2000), rng.normal(size=2000).clip(0)])
    y[0] = 1e3
    new = MarginalRecalibrator(independent=independent).fit(y, f).transform(f[:20])
    draws, levels = new.sample(500, 0).reshape(-1, 2), [0.1, 0.4, 0.7, 0.98]
    assert_allclose(
        np.quantile(draws, levels, axis=0), np.quantile(y, levels, axis=0), rtol=0.1, atol=0.15
    )
    assert (stats.spearmanr(draws).statistic > 0.5) != independent


def test_conformal_regions_cover_exactly_over_every_choice_of_test_row(rng):
    y, f, others = rng.normal(0, 50, (10, 3)), standard(10, 3), ~np.eye(10, dtype=bool)
    inside = [
        ConformalRegions().fit(y[o], f[o]).contains(y[~o], f[~o], np.float32(0.8)) for o in others
    ]
    assert np.sum(inside) == 8
    with pytest.raises(ValueError, match="at least 19 calibration rows"):
        ConformalRegions().fit(y, f).contains(y, f, 0.95)


def test_impossible_requests_are_named(rng):
    y = rng.normal(size=(6, 8))
    with pytest.raises(ValueError, match="singular"):
        HDRRecalibrator.as_published().fit(y, standard(6, 8))
    with pytest.raises(ValueError, match="no density"):
        HDRRecalibrator(method="resample").fit(y, JointSampleForecast(np.ones((6, 3, 8))))
    with pytest.raises(ValueError, match="must be a JointGaussianForecast"):
        HDRRecalibrator(GaussianAdjuster(), method="resample").fit(y[:, :2], laplace(6, 1.0))
    with pytest.raises(ValueError, match="2 targets, but 8"):
        HDRRecalibrator().fit(y, standard(6, 8)).transform(standard(1))
