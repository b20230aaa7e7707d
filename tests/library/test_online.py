import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from calibthesis import GaussianForecast, QuantileForecast, SampleForecast, metrics
from calibthesis.recalibrate import OnlineRecalibrator

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


def online(delay=0, **options):
    return OnlineRecalibrator(delay, levels=LEVELS, **options)


def standard(rows):
    return GaussianForecast(np.zeros(rows), np.ones(rows))


def drifting(rng, rows=200):
    f = GaussianForecast(rng.normal(size=rows), rng.uniform(0.5, 2, rows))
    return rng.normal(f.mean + np.linspace(3, 9, rows), 2 * f.std), f


def worst_gap(y, quantiles):
    """How far any level is from lying between the shares below and at or below its quantile."""
    below, reached = (y[:, None] < quantiles).mean(axis=0), (y[:, None] <= quantiles).mean(axis=0)
    return np.abs(LEVELS.clip(below, reached) - LEVELS).max()


def score_ratio(y, f, corrected):
    return metrics.check_score(y, corrected) / metrics.check_score(y, f, levels=LEVELS)


@pytest.mark.parametrize(
    ("delay", "adversary"),
    [
        (4, lambda t, q: q[-1] + 0.01 if q[-1] < 5 else -5),
        (0, lambda t, q: q[t % 5]),
        (0, lambda t, q: (q[1] + q[2]) / 2),
        (4, lambda t, q: 5 if t // 5 % 2 else -5),
    ],
    ids=["beats the upper quantile", "sits on a quantile", "hides between two", "jumps"],
)
def test_an_adversary_who_sees_the_forecast_cannot_spoil_long_run_coverage(delay, adversary):
    """It chooses eight observations at a time, from the latest quantiles."""
    live, f = online(delay), QuantileForecast(np.tile(LEVELS, (8, 1)), LEVELS)
    y, issued = [], [f.quantiles]
    for turn in range(1250):
        y += [np.clip(adversary(turn, issued[-1][-1]), -5, 5)] * 8
        issued.append(live.replay(y[-8:], f).quantiles)
    assert worst_gap(np.array(y), np.vstack(issued[1:])) < 0.025


@pytest.mark.parametrize("delay", [0, 1, 5])
def test_a_row_knows_exactly_the_rows_before_its_delay(rng, delay):
    y, f = drifting(rng)
    changed = np.r_[y[:100], y[100:] - 20]
    first, second = (online(delay).replay(v, f).quantiles for v in (y, changed))
    assert (first != second).any(axis=1).argmax() == 101 + delay
    assert_array_equal(first[: delay + 1], f.quantile(LEVELS)[: delay + 1])


@pytest.mark.parametrize("delay", [0, 3])
def test_live_use_and_resuming_agree_with_one_replay(rng, delay):
    y, f = drifting(rng, 80)
    y[[0, 20, 21, 49, 78, 79]] = np.nan
    whole, live = online(delay).replay(y, f).quantiles, online(delay)
    for t in range(80):
        assert_array_equal(live.transform(f[t]).quantiles[0], whole[t])
        if t >= delay:
            live.update(y[t - delay], f[t - delay])
    resumed = pickle.loads(pickle.dumps(online(delay).update(y[:50], f[:50])))
    assert_array_equal(resumed.replay(pd.array(y[50:]), f[50:]).quantiles, whole[50:])


def test_an_unobserved_row_teaches_nothing(rng):
    y, f = drifting(rng)
    known = rng.random(200) < 0.7
    gappy = online().replay(np.where(known, y, None), f)
    assert_array_equal(gappy.quantiles[known], online().replay(y[known], f[known]).quantiles)


def test_each_series_is_corrected_as_if_alone(rng):
    (y, f), groups = drifting(rng), rng.choice(["a", "b", "c"], 200)
    recalibrator = online(2)
    together = recalibrator.replay(y, f, groups=groups).quantiles
    for rows in (groups == label for label in "abc"):
        assert_array_equal(together[rows], online(2).replay(y[rows], f[rows]).quantiles)
    unseen = recalibrator.transform(f[0], groups=["d"])
    assert_array_equal(unseen.quantiles, f[0].quantile(LEVELS))


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(rng, unit):
    y, f = drifting(rng)
    other = online().replay(unit * (y + 7), GaussianForecast(unit * (f.mean + 7), unit * f.std))
    assert_allclose(other.quantiles / unit - 7, online().replay(y, f).quantiles, atol=1e-6)


@pytest.mark.parametrize("delay", [0, 5])
@pytest.mark.parametrize("variety", [0, 1])
def test_a_true_forecast_is_hardly_harmed(rng, delay, variety):
    f = GaussianForecast(np.zeros(3000), rng.lognormal(0, variety, 3000))
    noise = np.convolve(rng.normal(size=3000 + delay), np.ones(delay + 1), "valid")
    y = f.std * noise / np.sqrt(delay + 1)
    assert score_ratio(y, f, online(delay).replay(y, f)) < 1.03


def test_every_block_is_covered_through_jumps(rng):
    y = rng.normal(np.repeat([0, 30, -5, 0], 500), np.repeat([1, 10, 0.1, 1], 500))
    corrected = online().replay(y, standard(2000))
    held = metrics.coverage(y, corrected, average=False).reshape(4, 500).mean(axis=1)
    assert_allclose(held, 0.9, atol=0.04)
    assert score_ratio(y, standard(2000), corrected) < 0.3


@pytest.mark.parametrize("mean", [0.2, 3])
def test_exact_quantiles_of_counts_stay_and_wrong_ones_are_corrected(rng, mean):
    rates = mean * rng.lognormal(0, 0.5, 2000)
    f = QuantileForecast(stats.poisson.ppf(LEVELS, rates[:, None]), LEVELS)
    y = rng.poisson(rates)
    corrected = online().replay(y, f)
    assert (corrected.quantiles == f.quantiles).mean() > 0.95
    assert score_ratio(y, f, corrected) < 1.003
    y = rng.poisson(3 * rates)
    assert worst_gap(y, f.quantiles) > 0.1
    assert worst_gap(y, online().replay(y, f).quantiles) < 0.04  # ties allow 50 rows of slack


def test_bounds_are_kept_with_mass_on_them(rng):
    y = rng.normal(0.5, 1, 1500).clip(0, 1)
    recalibrator = online(bounds=(0, 1))
    quantiles = recalibrator.replay(y, standard(1500)).quantiles
    assert (quantiles.min(), quantiles.max()) == (0, 1)
    assert worst_gap(y, quantiles) < 0.02
    assert online(bounds=(0, None)).transform(standard(1)).quantiles.min() == 0


@pytest.mark.parametrize("tiny", [0, 1e-9])
@pytest.mark.parametrize("share", [0.1, 0.9, 1])
def test_negligible_widths_do_not_blow_intervals_up(rng, tiny, share):
    y, f = rng.normal(size=1000), standard(1000)
    f.std[rng.random(1000) < share] = tiny
    corrected = online().replay(y, f)
    assert metrics.coverage(y, corrected) == pytest.approx(0.9, abs=0.03)
    assert metrics.sharpness(corrected) < 1.5 * 3.29  # the truth's width
    assert metrics.sharpness(corrected, average=False).max() < 10 * 3.29


def test_one_wild_observation_is_soon_forgotten(rng):
    y = rng.normal(2, 1, 600)
    y[300] = 1e12
    corrected = online().replay(y, SampleForecast(rng.normal(size=(600, 50))))
    assert np.abs(corrected.quantiles).max() < 15


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([0, np.inf], {}, "finite"),
        ([0], {}, "y has 1 rows"),
        (["a", None], {}, "real numbers"),
        (np.ma.masked_equal([0, 1], 1), {}, "masked"),
        ([0, -1], {"bounds": (0, None)}, "within the bounds"),
        ([0, 0], {"bounds": (1, 0)}, "bounds must have low below"),
        ([0, 0], {"bounds": 0}, "bounds must be"),
        ([0, 0], {"delay": -1}, "delay must be"),
        ([0, 0], {"levels": [0.5]}, "two or more"),
    ],
)
def test_bad_input_is_named(y, options, message):
    with pytest.raises(ValueError, match=message):
        OnlineRecalibrator(**options).replay(y, standard(2))


def test_groups_go_to_every_call_or_none():
    with pytest.raises(ValueError, match="every call"):
        online().update([0], standard(1), groups=["a"]).transform(standard(1))
