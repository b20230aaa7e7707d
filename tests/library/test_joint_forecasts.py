import pickle
import tracemalloc

import numpy as np
import pytest
import scoringrules
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from torch import distributions as td

from calibthesis import JointDensityForecast, JointGaussianForecast, JointSampleForecast, metrics


@pytest.fixture
def gaussian(rng):
    root = rng.normal(size=(4, 3, 3))
    return JointGaussianForecast(rng.normal(size=(4, 3)), cov=root @ root.mT + 0.1 * np.eye(3))


def as_torch(f):
    return JointDensityForecast(td.MultivariateNormal(torch.tensor(f.mean), torch.tensor(f.cov)))


def correlated(rows, rho):
    return JointGaussianForecast(
        np.zeros((rows, 2)), cov=np.tile([[1, rho], [rho, 1]], (rows, 1, 1))
    )


def test_the_gaussian_agrees_with_scipy(rng):
    root, mean, y = rng.normal(size=(3, 3)), rng.normal(size=3), rng.normal(size=3)
    f = JointGaussianForecast([mean], cov=[root @ root.T])
    assert_allclose(f.cov[0], root @ root.T)
    assert_allclose(f.log_density([y]), stats.multivariate_normal(mean, root @ root.T).logpdf(y))
    assert_allclose(f.hpd([y]), stats.chi2(3).cdf(np.sum(np.linalg.solve(root, y - mean) ** 2)))
    assert_allclose(np.cov(f.sample(100_000, 0)[0].T), root @ root.T, atol=0.03)
    assert_allclose(f.marginal(1).std, np.linalg.norm(root[1]))


@pytest.mark.parametrize("rows", [slice(None), [3, 0, 3], 2])
def test_monte_carlo_agrees_with_the_closed_forms(gaussian, rows):
    exact, general = gaussian[rows], pickle.loads(pickle.dumps(as_torch(gaussian)[rows]))
    y = exact.sample(1, 0)[:, 0]
    assert_allclose(general.log_density(y), exact.log_density(y))
    assert_allclose(general.hpd(y, n_draws=20_000), exact.hpd(y), atol=0.015)
    assert_allclose(
        general.marginal(2, n_draws=20_000).cdf(y[:, 2]), exact.marginal(2).cdf(y[:, 2]), atol=0.015
    )


def test_a_torch_distribution_is_seeded_without_touching_global_state(gaussian):
    before = torch.get_rng_state()
    f = as_torch(gaussian)
    assert_array_equal(f.sample(3, 1), f.sample(3, 1))
    assert not np.array_equal(f.sample(3), f.sample(3))
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("kind", ["flat", "mixture", "flow"])
def test_true_forecasts_have_uniform_hpd_values(kind):
    base = td.Independent(td.Normal(torch.zeros(2000, 2), 1), 1)
    peaks = td.Independent(td.Normal(torch.tensor([[-3.0, 0], [3, 3]]).expand(2000, 2, 2), 1), 1)
    f = JointDensityForecast(
        {
            "flat": td.Independent(td.Uniform(-torch.ones(2000, 2), 1), 1),
            "mixture": td.MixtureSameFamily(td.Categorical(torch.ones(2000, 2)), peaks),
            "flow": td.TransformedDistribution(base, td.ExpTransform()),
        }[kind]
    )
    assert stats.kstest(f.hpd(f.sample(1, 0)[:, 0], n_draws=5), "uniform").pvalue > 0.01
    assert np.isfinite(f.log_density(np.full((2000, 2), -2))).all() == (kind == "mixture")


def test_a_reversed_correlation_shows_in_joint_projections_alone():
    truth, wrong = correlated(1500, 0.8), correlated(1500, -0.8)
    y = truth.sample(1, 0)[:, 0]
    for projection in ("hdr", "copula", 0, 1, lambda y: y.sum(axis=-1)):
        right, reversed_ = (
            metrics.calibration_test(*metrics.project(y, f, projection, n_draws=30))
            for f in (truth, wrong)
        )
        assert right.p_value > 0.01
        assert (reversed_.p_value < 0.01) != isinstance(projection, int)
    assert metrics.marginal_calibration_error(y, wrong) == metrics.marginal_calibration_error(
        y, truth
    )
    assert metrics.calibration_error(y, wrong) == metrics.hdr_calibration_error(y, wrong) > 0.2
    assert metrics.variogram_score(y, truth, n_draws=50) < metrics.variogram_score(
        y, wrong, n_draws=50
    )


def test_the_worst_group_is_found_from_hpd_values(rng):
    x = rng.random(2000)
    y = rng.normal(size=(2000, 3)) * np.where(x > 0.8, 2, 1)[:, None]
    found = metrics.worst_group(y, JointGaussianForecast(0 * y, np.ones_like(y)), x)
    assert found.p_value < 0.001
    assert np.mean(found.mask == (x > 0.8)) > 0.93


@pytest.mark.parametrize("draws", [7, 1100])
def test_scores_of_draws_agree_with_scoringrules_in_any_order(rng, draws):
    y, samples = rng.normal(size=(2, 3)), rng.normal(size=(2, draws, 3))
    by_radius = np.take_along_axis(samples, (samples**2).sum(-1, keepdims=True).argsort(1), 1)
    for f in map(JointSampleForecast, (samples, by_radius)):
        energy = scoringrules.es_ensemble(y, samples, estimator="fair")
        assert_allclose(metrics.energy_score(y, f, average=False), energy)
        assert_allclose(
            metrics.variogram_score(y, f, average=False),
            scoringrules.vs_ensemble(y, samples, p=0.5),
        )


@pytest.mark.parametrize("n_draws", [2, 3, 50])
def test_the_energy_score_is_never_negative_however_heavy_the_tails(n_draws):
    wild = JointDensityForecast(td.Independent(td.Cauchy(torch.zeros(2000, 2), 1.0), 1))
    scores = metrics.energy_score(np.zeros((2000, 2)), wild, n_draws=n_draws, average=False)
    assert scores.min() >= -1e-9  # the triangle inequality


def test_the_energy_score_of_one_target_is_the_crps(rng):
    y, f = rng.normal(size=50), JointGaussianForecast(np.zeros((50, 1)), np.full((50, 1), 2))
    assert metrics.energy_score(y, f, n_draws=5000) == pytest.approx(
        metrics.crps(y, f.marginal(0)), rel=0.01
    )


def test_the_energy_scores_memory_does_not_grow_with_the_draws(monkeypatch):
    monkeypatch.setattr("calibthesis.forecasts._joint._BLOCK_VALUES", 2**16)
    f, peaks = correlated(10, 0), []
    for draws in (6400, 25_600):  # two blocks, and eight
        tracemalloc.start()
        metrics.energy_score(f.mean, f, n_draws=draws)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize(
    "f",
    [
        correlated(2, 1),
        JointGaussianForecast(np.zeros((2, 2)), [[1, 0], [1, 1]]),
    ],
)
def test_without_a_density_the_rest_still_works(f):
    report = metrics.evaluate(np.zeros((2, 2)), f)
    assert report.index.tolist() == [
        "marginal_calibration_error",
        "energy_score",
        "variogram_score",
    ]
    assert report.notna().all()
    with pytest.raises(ValueError, match="no density"):
        f.hpd(np.zeros((2, 2)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: JointGaussianForecast([[0, 0]]), "exactly one of std and cov"),
        (lambda: JointGaussianForecast([[0, 0]], [[1]]), "std must have shape"),
        (lambda: correlated(1, 2), "positive semidefinite"),
        (lambda: JointGaussianForecast([[0, 0]], cov=[[[1, 0], [0.5, 1]]]), "symmetric"),
        (lambda: JointDensityForecast(td.Normal(torch.zeros(3, 2), 1)), "Independent"),
        (lambda: correlated(1, 0).hpd([[0, 0, 0]]), "y has 3 columns"),
        (lambda: correlated(1, 0).marginal(2), "from 0 to 1"),
        (lambda: metrics.crps([0], correlated(1, 0)), "marginal"),
        (lambda: metrics.project([[0, 0]], correlated(1, 0), lambda y: y), "must return shape"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
