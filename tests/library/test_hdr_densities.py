"""HDR recalibration of mixtures and other densities, judged by the draws that come out."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats
from torch import distributions as td

from calibthesis import JointDensityForecast, JointSampleForecast, metrics
from calibthesis.hdr import ConformalRegions, GaussianAdjuster, HDRRecalibrator

ROWS, OLD, NEW = 900, slice(400), slice(400, None)


def independent(family, *parameters):
    return td.Independent(family(*map(torch.as_tensor, parameters)), 1)


def mixture(parts, weights=1.0):
    weights = torch.as_tensor(weights).expand(parts.batch_shape)
    return td.MixtureSameFamily(td.Categorical(weights), parts)


def correlated(means, stds):
    root = np.linalg.cholesky(0.7 + 0.3 * np.eye(means.shape[-1])) * stds[..., None]
    return td.MultivariateNormal(torch.tensor(means), scale_tril=torch.tensor(root))


def opaque(distribution):
    """The same density, with nothing to show its components or moments."""
    return td.TransformedDistribution(distribution, [td.AffineTransform(0.0, 1.0)])


def truth_and_forecast(rng, fault, dim):
    centre, offsets = rng.normal(size=(ROWS, 1, dim)), rng.normal(size=(ROWS, 3, dim))
    offsets -= offsets.mean(axis=1, keepdims=True)
    stds, sizes = rng.lognormal(0, 0.3, (ROWS, 3, dim)), np.array([[0.5], [1], [2]])
    c, s, modes = centre[:, 0], stds[:, 0], centre + 5 * offsets

    def gaussians(means, stds, weights=1.0):
        return mixture(independent(td.Normal, means, stds), weights)

    true = gaussians(centre + offsets, stds)
    pairs = {
        "none": (true, true),
        "narrow": (true, gaussians(centre + offsets / 3, stds / 3)),
        "wide": (true, gaussians(centre + offsets * 3, stds * 3)),
        "biased modes": (gaussians(modes, stds), gaussians(modes + 4, stds / 3)),
        "weights": (gaussians(modes, stds * sizes, [1, 2, 7]), gaussians(modes, stds * sizes / 2)),
        "heavy tails": (
            independent(td.StudentT, 3.0, c, 1.0),
            gaussians(centre + offsets / 3, stds * sizes / 3),
        ),
        "correlated": (mixture(correlated(modes, stds)), mixture(correlated(modes, stds / 2))),
        "Laplace modes": [mixture(independent(td.Laplace, modes, stds / k)) for k in (1, 3)],
        "shape": (correlated(c, s), independent(td.Laplace, c + 1, s / 4)),
        "no moments": [independent(td.Cauchy, c, s / k) for k in (1, 3)],
        "opaque": [opaque(correlated(c, s / k)) for k in (1, 3)],
        "opaque modes": [opaque(gaussians(modes, stds / k)) for k in (1, 3)],
    }
    return map(JointDensityForecast, pairs[fault])


FAULTS = ["narrow", "wide", "biased modes", "weights", "heavy tails", "correlated"]
FAULTS += ["Laplace modes", "shape", "no moments", "opaque", "opaque modes"]


@pytest.mark.parametrize(
    ("fault", "dim"),
    [*((fault, 7) for fault in FAULTS), ("narrow", 1), ("wide", 2), ("narrow", 30), ("shape", 30)],
)
def test_the_draws_hold_what_is_reported(rng, fault, dim):
    truth, f = truth_and_forecast(rng, fault, dim)
    y = truth.sample(1, rng)[:, 0]
    better = HDRRecalibrator().fit(y[OLD], f[OLD]).transform(f[NEW])
    draws = JointSampleForecast(better.sample(60, 0))
    reported = better.hpd(y[NEW], n_draws=60)
    assert np.mean(reported <= 0.9) == pytest.approx(0.9, abs=0.05)
    assert np.mean(reported <= 0.5) == pytest.approx(0.5, abs=0.11)  # 3.3 standard errors
    assert metrics.coverage(y[NEW], draws) == pytest.approx(np.mean(reported <= 0.9), abs=0.05)
    if fault in ("narrow", "wide", "biased modes", "weights", "correlated", "Laplace modes"):
        assert np.mean(truth[NEW].log_density(y[NEW]) - better.log_density(y[NEW])) < 0.3


def test_a_true_forecast_is_mostly_left_alone(rng):
    truth, f = truth_and_forecast(rng, "none", 4)
    losses = []
    for y in truth.sample(30, rng).swapaxes(0, 1):
        better = HDRRecalibrator().fit(y[:150], f[:150]).transform(f[NEW])
        losses.append(np.mean(f[NEW].log_density(y[NEW]) - better.log_density(y[NEW])))
    assert np.count_nonzero(losses) <= stats.binom.ppf(0.999, 30, 0.1)
    assert np.mean(losses) < 0.04


@pytest.mark.parametrize("adjust", [True, False])
@pytest.mark.parametrize("fault", ["heavy tails", "correlated", "Laplace modes", "opaque"])
def test_density_draws_and_regions_describe_one_distribution(rng, fault, adjust):
    truth, f = truth_and_forecast(rng, fault, 2)
    fitted = HDRRecalibrator(adjust).fit(truth.sample(1, rng)[OLD, 0] + 0.3, f[OLD])
    better = pickle.loads(pickle.dumps(fitted.transform(f)))
    assert stats.kstest(better.hpd(better.sample(1, 1)[:, 0], n_draws=30), "uniform").pvalue > 0.001
    # With q uniform on a box, the mean of q / f over draws is 1 only if f is the draws' density.
    draws = better.sample(40, 2)
    others = better.sample(9, 3)
    centres = others[np.arange(ROWS), better._log_density(others).argmax(axis=1), None]
    inside = (np.abs(draws - centres) < 0.5).all(axis=2)
    ratios = inside / np.exp(better._log_density(draws))
    assert ratios.mean() == pytest.approx(1, abs=0.1)


def test_a_region_has_the_area_of_the_true_ellipse(rng):
    f = JointDensityForecast(independent(td.Laplace, np.zeros((600, 2)), [0.2, 0.8]))
    y = rng.normal(0, [1, 4], (600, 2))
    better = HDRRecalibrator().fit(y, f).transform(f)
    side = np.sqrt(np.pi * stats.chi2(2).ppf(0.9) * 4)
    sizes = ConformalRegions(n_draws=200).fit(y, better).size(better)
    assert sizes.mean() == pytest.approx(side, rel=0.06)


def test_units_change_only_the_units_and_a_wild_row_little(rng):
    means, y, unit = rng.normal(size=(300, 3, 2)), rng.normal(1, 2, (300, 2)), np.array([1e-6, 1e5])

    def draws(y, unit):
        f = JointDensityForecast(mixture(independent(td.Normal, means * unit, unit / 3)))
        return HDRRecalibrator().fit(y * unit, f).transform(f).sample(20, 0) / unit

    assert_allclose(draws(y, unit), plain := draws(y, np.ones(2)), atol=1e-4)
    y[0] = [1e4, 0]
    quartiles = [np.quantile(d, [0.25, 0.75], axis=(0, 1)) for d in (plain, draws(y, unit))]
    assert_allclose(*quartiles, atol=0.3)


def test_counts_stay_counts_and_impossible_requests_are_named(rng):
    f = JointDensityForecast(independent(td.Poisson, np.full((200, 2), 5.0)))
    y = rng.poisson(6, (200, 2))
    assert (HDRRecalibrator().fit(y, f).transform(f).sample(3, 0) % 1 == 0).all()
    with pytest.raises(ValueError, match="discrete"):
        HDRRecalibrator(method="radial").fit(y, f)
    f = JointDensityForecast(independent(td.Laplace, np.zeros((200, 2)), 1.0))
    with pytest.raises(ValueError, match="not Gaussian"):
        HDRRecalibrator(GaussianAdjuster()).fit(y, f)
    with pytest.raises(ValueError, match="at least 5 rows"):
        HDRRecalibrator().fit(y[:4], f[:4])


def test_the_manuals_rollout_is_repaired():
    page, names = Path(__file__).parents[2] / "book/paths.md", {}
    before_bands = page.read_text("utf-8").split("## Regions and bands")[0]
    exec("\n".join(re.findall(r"```python\n(.*?)```", before_bands, re.DOTALL)), names)
    assert names["held"][0] < 0.3
    assert names["held"][1] == pytest.approx(0.9, abs=0.05)
