import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

from calibthesis import GaussianForecast, QuantileForecast, SampleForecast, metrics

# Small integers, so that ties and zero spreads are common.
values = arrays(float, (3, 4), elements=st.integers(-3, 3))
forecasts = st.one_of(
    values.map(lambda v: GaussianForecast(v[:, 0], np.abs(v[:, 1]))),
    values.map(lambda v: QuantileForecast(v, [0.05, 0.3, 0.5, 0.8])),
    values.map(SampleForecast),
)
points = arrays(float, 3, elements=st.integers(-10, 10).map(lambda v: v / 2))


@given(forecasts, st.floats(1e-6, 1 - 1e-6))
def test_quantile_is_the_least_value_whose_cdf_reaches_the_level(f, p):
    q = f.quantile(p)[:, 0]
    assert (f.cdf(q + 1e-12) >= p - 1e-8).all()
    assert (f.cdf(q - 1e-6) <= p + 1e-8).all()


@given(forecasts, points)
def test_crps_is_twice_the_integrated_pinball_loss(f, y):
    fine = (np.arange(20_000) + 0.5) / 20_000
    integral = 2 * metrics.check_score(y, f, levels=fine, average=False)
    assert_allclose(metrics.crps(y, f, average=False), integral, atol=1e-3)


@given(forecasts, points)
def test_samples_follow_the_cdf(f, y):
    assert_allclose(
        (f.sample(5000, random_state=0) <= y[:, None]).mean(axis=1), f.cdf(y), atol=0.035
    )


@given(forecasts)
def test_rows_survive_selection_and_pickling(f):
    whole = f.quantile([0.01, 0.4])
    for rows in (
        1,
        -1,
        slice(1, None),
        [2, 0, 0],
        np.array([True, False, True]),
        torch.tensor([1]),
    ):
        expected = np.atleast_2d(whole[np.asarray(rows) if torch.is_tensor(rows) else rows])
        assert_array_equal(pickle.loads(pickle.dumps(f[rows])).quantile([0.01, 0.4]), expected)


def test_gaussian_agrees_with_scipy(rng):
    mean, std, y = rng.normal(size=5), rng.uniform(0.1, 2, 5), rng.normal(size=5)
    f, reference = GaussianForecast(mean, std), stats.norm(mean, std)
    assert_allclose(f.cdf(y), reference.cdf(y))
    assert_allclose(f.log_density(y), reference.logpdf(y))
    assert_allclose(f.interval(0.8), reference.interval(0.8))


@pytest.mark.parametrize("y", [-9, -0.5, 0.5, 2, 7])
def test_quantile_density_integrates_to_the_cdf(y):
    f = QuantileForecast([[0, 1, 4]], [0.2, 0.5, 0.9])
    mass = integrate.quad(lambda t: np.exp(f.log_density(t)[0]), -40, y, points=[0, 1, 4])[0]
    assert mass == pytest.approx(f.cdf(y)[0], abs=1e-7)


def test_tails_continue_the_outer_slopes():
    f = QuantileForecast([[0, 1, 4]], [0.2, 0.5, 0.9])
    q = f.quantile([0.2 - 1e-6, 0.9 + 1e-6])[0]
    assert_allclose([-q[0] / 1e-6, (q[1] - 4) / 1e-6], [1 / 0.3, 3 / 0.4], rtol=1e-4)


def test_equal_quantiles_are_a_point_mass():
    f = QuantileForecast([[0, 0, 0, 5]], [0.1, 0.3, 0.6, 0.9])
    assert (f.cdf(-1e-9), f.cdf(0)) == (0, 0.6)
    with pytest.raises(ValueError, match="point mass"):
        f.log_density(1)


def test_crossed_rows_are_sorted_and_counted_after_ordering_the_levels():
    given_values = np.array([[2.0, 1], [1, 2], [5, 5]])
    f = QuantileForecast(given_values, [0.9, 0.1])
    assert_array_equal(f.quantile([0.1 + 5e-10, 0.9]), [[1, 2], [1, 2], [5, 5]])
    assert (f.n_crossed, f[[0, 2]].n_crossed, given_values[0, 0]) == (1, 0, 2)


@pytest.mark.parametrize(
    "wrap",
    [
        list,
        pd.Series,
        pd.DataFrame,
        lambda v: pd.Series(v, index=[7, 3], dtype="Int64"),
        lambda v: np.array(v, dtype=np.float32)[:, None],
        lambda v: torch.tensor(v, dtype=torch.bfloat16, requires_grad=True),
    ],
)
def test_containers_are_interchangeable(wrap):
    f = GaussianForecast(wrap([0, 2]), wrap([1, 0]))
    assert_array_equal(f.cdf(wrap([0, 2])), [0.5, 1])


def test_single_precision_levels_match():
    f = QuantileForecast([[0, 1, 3]], torch.tensor([0.05, 0.5, 0.95]))
    assert metrics.evaluate([1], f).sharpness == 3


UNIT = GaussianForecast([0, 0], [1, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GaussianForecast([], []), "mean is empty"),
        (lambda: GaussianForecast([0, np.nan], [1, 1]), "mean must be finite.*row 1"),
        (lambda: GaussianForecast([0], [-1]), "std must be non-negative.*-1"),
        (lambda: GaussianForecast([0, 1], [1]), "std has 1 rows, but 2"),
        (lambda: GaussianForecast(["a"], [1]), "mean must be an array of real numbers"),
        (lambda: GaussianForecast(np.zeros((2, 2)), [1, 1]), r"mean must have shape \(n,\)"),
        (lambda: QuantileForecast([[0]], [0.5]), "two or more"),
        (lambda: QuantileForecast([[0, 1]], [5, 95]), "strictly between 0 and 1"),
        (lambda: QuantileForecast([[0, 1]], [0.5, 0.5]), "distinct"),
        (lambda: QuantileForecast([[0, 1, 2]], [0.1, 0.9]), "3 columns"),
        (lambda: SampleForecast([1, 2]), r"shape \(n, M\)"),
        (lambda: UNIT.cdf([0, np.inf]), "y must be finite"),
        (lambda: UNIT.cdf(np.ma.masked_equal([0, -99], -99)), "y has masked entries"),
        (lambda: UNIT.interval(90), "coverage must be"),
        (lambda: UNIT.sample(0), "m must be an integer"),
        (lambda: UNIT[[]], "selects nothing"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_evaluation_does_not_import_torch():
    code = (
        "import sys, calibthesis.cli, calibthesis.plots, calibthesis.recalibrate;"
        "import calibthesis.hdr, calibthesis.decisions;"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@given(values)
def test_the_mean_of_quantiles_is_the_integral_of_the_quantile_function(v):
    f = QuantileForecast(v, [0.05, 0.3, 0.5, 0.8])
    assert_allclose(f.mean, f.quantile((np.arange(20_000) + 0.5) / 20_000).mean(axis=1), atol=1e-3)
