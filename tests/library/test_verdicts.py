"""False alarms and power on simulated forecasts. ``make bench NAME=verdicts`` has the table."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import isotonic_regression
from scipy.special import expit
from scipy.stats import binom, norm, poisson, ttest_rel

from calibthesis import ClassForecast, GaussianForecast, QuantileForecast, metrics
from calibthesis.data.forecasters import CASES, DEPENDENCES, noise, simulate

pytestmark = pytest.mark.filterwarnings("ignore:there are too few")
LEVELS = [0.05, 0.5, 0.95]


def standard(rows):
    return QuantileForecast(np.tile(norm.ppf(LEVELS), (rows, 1)), LEVELS)


def assert_five_percent(alarms, catches):
    """Holds independent false alarms, shape (settings, trials), to a rate of 5%.

    Each setting, and then all of them pooled, must pass a one-sided binomial test at the 1% level.
    One setting alone shows only a gross excess. The pool must be large enough to fail nine times
    in ten if the true rate is ``catches``.
    """
    alarms = np.asarray(alarms)
    assert (alarms.sum(axis=1) <= binom.ppf(0.99, alarms.shape[1], 0.05)).all(), alarms.mean(axis=1)
    most = binom.ppf(0.99, alarms.size, 0.05)
    assert alarms.sum() <= most, alarms.mean()
    assert binom.sf(most, alarms.size, catches) >= 0.9


@pytest.fixture
def few_simulations(monkeypatch):
    """A Monte Carlo test keeps its level with fewer simulations, which leaves time for trials."""
    monkeypatch.setattr("calibthesis.metrics._null_distribution.SIMULATIONS", 399)


def rejects(case, dependence, rows, fault, seed):
    y, f, X, keyword = simulate(*case, dependence, rows, fault, seed)
    return metrics.diagnose(y, f, X, seed, **keyword).verdict == "miscalibrated"


def test_true_forecasts_are_rejected_no_more_often_than_stated(few_simulations):
    alarms = [
        [rejects(case, dependence, 300, "none", seed) for case in CASES for seed in range(8)]
        for dependence in DEPENDENCES
    ]
    assert_five_percent(alarms, catches=0.095)


@pytest.mark.parametrize("dependence", DEPENDENCES)
@pytest.mark.parametrize("fault", ["shift", "spread"])
def test_wrong_forecasts_are_rejected(few_simulations, dependence, fault):
    assert np.mean([rejects(case, dependence, 3000, fault, 0) for case in CASES]) >= 0.8


def alarms_under(dependence, rng, trials):
    """Returns the false alarms of the test, the worst group and the band, shape (3, trials)."""
    rows, alarms, naive = 1000, [], []
    f, X = standard(rows), rng.random((rows, 1))
    for seed in range(trials):
        if dependence == "overlapping":  # 24 steps ahead on a random walk
            y = np.convolve(rng.normal(size=rows + 23), np.ones(24), "valid") / np.sqrt(24)
            keyword = {"time": np.arange(rows)}
        elif dependence == "panel":
            series, week = np.divmod(np.arange(rows), 50)
            y = (rng.normal(size=20)[series] + rng.normal(size=50)[week]) / np.sqrt(2)
            keyword = {"time": week, "clusters": series}
        else:
            y, keyword = noise(dependence, (rows, 1), rng)
        curve = metrics.reliability(y, f, random_state=seed, **keyword)
        naive.append(metrics.calibration_test(y, f, seed).p_value < 0.05)
        alarms.append(
            [
                metrics.calibration_test(y, f, seed, **keyword).p_value < 0.05,
                metrics.worst_group(y, f, X, seed, **keyword).p_value < 0.05,
                ((curve.observed < curve.lower) | (curve.observed > curve.upper)).any(),
            ]
        )
    assert np.mean(naive) > 0.25  # so the dependence is strong enough to matter
    return np.transpose(alarms)


def test_each_test_and_band_allows_for_dependence(few_simulations, rng):
    dependences = ["serial", "clustered", "overlapping", "panel"]
    for alarms in np.stack([alarms_under(d, rng, 90) for d in dependences], axis=1):
        assert_five_percent(alarms, catches=0.105)


def test_rows_need_not_be_in_order_nor_times_be_numbers(rng):
    y, order = noise("serial", (500, 1), rng)[0], rng.permutation(500)
    days = pd.Series(pd.date_range("2020-01-01", periods=500), dtype="timestamp[us][pyarrow]")
    expected = metrics.evaluate(y, standard(500), time=range(500))
    for time in (days, days.astype(str)):
        found = metrics.evaluate(y[order], standard(500), time=time[order])
        assert_allclose(found, expected)


def test_copies_of_a_row_count_as_one(rng):
    y = rng.normal(size=200).repeat(8)
    found = metrics.diagnose(y, standard(1600), clusters=np.arange(1600) // 8)
    assert found.effective_rows == pytest.approx(199)


@pytest.mark.parametrize("keyword", ["time", "clusters"])
def test_too_few_units_give_no_p_value(rng, keyword):
    y, units = rng.normal(size=500), {keyword: np.arange(500) % 5}
    with pytest.warns(UserWarning, match="too few .* so there is no p-value"):
        assert np.isnan(metrics.calibration_test(y, standard(500), **units).p_value)
    assert np.isnan(metrics.calibration_test(y > 0, ClassForecast([0.5] * 500), **units).p_value)
    assert metrics.diagnose(y, standard(500), y[::-1], **units).verdict == "undecided"
    assert metrics.reliability(y, standard(500), **units).lower.isna().all()


@pytest.mark.parametrize(
    ("change", "faults"),
    [
        (lambda z, x, t: z + 0.4, ["too low"]),
        (lambda z, x, t: z - 9, ["too high"]),
        (lambda z, x, t: 4 * z, ["too narrow"]),
        (lambda z, x, t: z / 3, ["too wide"]),
        (lambda z, x, t: z + np.where(x > 0.5, 0.4, -0.4) - z / 12, ["local"]),
        (lambda z, x, t: 0.92 * z + 1.4 * (t - 0.5), ["drifting"]),
    ],
)
def test_the_fault_is_named(rng, change, faults):
    z, x, t = rng.normal(size=2000), rng.random(2000), np.linspace(0, 1, 2000)
    assert metrics.diagnose(change(z, x, t), standard(2000), x, time=t).faults == faults


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda z: z + 0.7, "too high"),
        (lambda z: z - 0.7, "too low"),
        (lambda z: 2 * z, "overconfident"),
        (lambda z: z / 2, "underconfident"),
    ],
)
def test_a_classifiers_fault_is_named_and_not_called_local(rng, change, fault):
    z = 2 * rng.normal(size=4000)
    y, f = rng.random(4000) < expit(z), ClassForecast(expit(change(z)))
    assert metrics.diagnose(y, f, z).faults == [fault]


def test_a_bias_that_the_top_label_hides_is_found():
    """Both halves lean to one class with 70%; one is right in 80% of rows, the other in 60%."""
    f = ClassForecast([0.7] * 1000 + [0.3] * 1000, ["no", "yes"])
    y = np.repeat(["yes", "no", "yes", "no"], [800, 200, 400, 600])
    table = metrics.class_calibration(y, f)
    assert_allclose(table.error, [0.1, 0.1, 0], atol=1e-12)
    assert table.p_value["top label"] > 0.05 > 1e-9 > metrics.calibration_test(y, f).p_value
    assert_allclose(metrics.reliability(y, f, of="no").observed, [0.2, 0.6])


def test_a_class_that_was_ruled_out_and_came_is_a_fault():
    f = ClassForecast([0] * 50 + [1] * 50)
    assert metrics.calibration_test([0] * 50 + [1] * 50, f).p_value == 1
    assert metrics.calibration_test([1] + [0] * 49 + [0] + [1] * 49, f).p_value < 0.001


def leaves_its_band(curve):
    return not curve.observed.between(curve.lower, curve.upper).all()


@pytest.mark.parametrize("dependence", ["independent", "clustered"])
def test_a_true_classifier_has_the_expected_error_and_a_wrong_one_leaves_its_band(dependence):
    ratios = []
    for seed in range(30):
        y, f, _, keyword = simulate("classes", "5 classes", dependence, 400, "none", seed)
        test = metrics.calibration_test(y, f, **keyword)
        ratios.append(test.error / test.expected)
    assert np.mean(ratios) == pytest.approx(1, abs=0.15)
    y, f, *_ = simulate("classes", "2 classes", dependence, 900, "spread", 0)
    assert leaves_its_band(metrics.reliability(y, f))


def test_a_true_classifier_stays_in_its_band(rng):
    """For independent rows the band depends on the forecast alone, so one serves every trial."""
    p = np.linspace(0.02, 0.98, 25)
    y = rng.random((1000, 25, 16)) < p[:, None]
    band = metrics.reliability(y[0].ravel(), ClassForecast(p.repeat(16)))
    curves = np.array([isotonic_regression(shares).x for shares in y.mean(axis=2)])
    assert_allclose(band.observed, curves[0])
    outside = (curves < band.lower.to_numpy()) | (curves > band.upper.to_numpy())
    assert_five_percent([outside.any(axis=1)], catches=0.08)


def test_a_classifiers_band_allows_for_clusters():
    cases = [simulate("classes", "5 classes", "clustered", 400, "none", s) for s in range(30)]
    alarms = [leaves_its_band(metrics.reliability(y, f, **keyword)) for y, f, _, keyword in cases]
    assert_five_percent([alarms], catches=0.3)


def test_ignored_labels_and_a_vocabulary(rng):
    z, X = rng.normal(size=(300, 500)) + np.linspace(6, 0, 500), rng.random((300, 1))
    f = ClassForecast.from_logits(z)
    y = f.sample(1, 0)[:, 0]
    padded = np.where(np.arange(300) < 40, -100, y)
    whole = metrics.evaluate(padded, f, clusters=np.arange(300) // 4)
    assert_allclose(whole, metrics.evaluate(y[40:], f[40:], clusters=np.arange(40, 300) // 4))
    table = metrics.class_calibration(y, f)
    assert (len(table), table.stated.iloc[:-1].sum()) == (22, pytest.approx(1))
    assert len(metrics.worst_group(padded, f, X).mask) == 300


def test_with_ties_a_level_is_met_anywhere_between_the_two_shares():
    y, f = [0] * 6 + [1] * 3 + [5], QuantileForecast([[0, 0, 1, 1]] * 10, [0.1, 0.5, 0.55, 0.95])
    assert_allclose(metrics.reliability(y, f).observed, [0.1, 0.5, 0.6, 0.9])
    assert metrics.calibration_error(y, f) == pytest.approx(0.025)
    assert metrics.calibration_error(y, f, ties="thesis") == pytest.approx(0.25)


def test_every_metric_accepts_exact_quantiles_of_counts(rng):
    rate, levels = rng.choice([0.3, 1.0, 4.0], 5000), [0.1, 0.25, 0.5, 0.75, 0.9]
    y, f = rng.poisson(rate), QuantileForecast(poisson.ppf(levels, rate[:, None]), levels)
    groups = metrics.group_calibration(y, f, rate)
    errors = [
        metrics.interval_calibration_error(y, f),
        metrics.worst_group(y, f, rate).error,
        metrics.distribution_calibration(y, f).error.max(),
        metrics.adversarial_group_calibration(y, f, fractions=[1]).error[0],
        groups.error.max(),
    ]
    assert max(errors) < 0.005
    assert_allclose(
        groups.coverage, [metrics.coverage(y[rate == r], f[rate == r]) for r in groups.index]
    )


def test_a_local_fault_is_found_among_ties(rng):
    x = rng.random(4000)
    y = np.maximum(rng.normal(size=4000) * np.where(x > 0.7, 2, 1), 0)
    f = QuantileForecast(standard(4000).quantiles.clip(0), LEVELS)
    worst = metrics.worst_group(y, f, x)
    assert worst.p_value < 0.001
    assert np.mean(worst.mask == (x > 0.7)) > 0.85


def test_compare_is_the_paired_t_test_adjusted_for_the_number_of_models(rng):
    y = rng.normal(size=100)
    models = {m: GaussianForecast(np.full(100, m), np.ones(100)) for m in (0, 0.3, 0.6)}
    table = metrics.compare(y, models | {"same": models[0]})
    old, new = (metrics.check_score(y, models[m], average=False) for m in (0, 0.6))
    test = ttest_rel(new, old)
    expected = [
        new.mean(),
        (new - old).mean(),
        *test.confidence_interval(1 - 0.05 / 3),
        3 * test.pvalue,
    ]
    assert_allclose(table.loc[0.6], expected)
    assert table.loc["same"].tolist() == table.loc[0].tolist()


def test_intervals_of_a_comparison_cover(rng):
    """The two models err equally, on either side. A third is really worse."""
    models = {m: QuantileForecast(standard(1000).quantiles + m, LEVELS) for m in (0.3, -0.3, 1)}
    alarms = []
    for dependence in DEPENDENCES:
        samples = (noise(dependence, (1000, 1), rng) for _ in range(200))
        tables = [metrics.compare(y, models, **keyword) for y, keyword in samples]
        alarms.append([not t.low[-0.3] < 0 < t.high[-0.3] for t in tables])
        assert np.mean([t.low[1] > 0 for t in tables]) > 0.95
    assert_five_percent(alarms, catches=0.09)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.calibration_test([0, 1], standard(2), time=[1]), "time has 1 rows"),
        (lambda: metrics.diagnose([0, 1], standard(2), clusters=[1, None]), "missing labels"),
        (lambda: metrics.evaluate([0], ClassForecast([0.5]), levels=[0.5]), "not for a Class"),
        (lambda: metrics.reliability([0], ClassForecast([0.5]), of=2), "of must be one of"),
        (lambda: metrics.compare([0], {"a": standard(1)}), "two or more by name"),
        (lambda: metrics.compare([0, 1], {"a": standard(2), "b": standard(3)}), "has 2 rows"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("rows", [300, 3000])
@pytest.mark.parametrize(
    "shape", [lambda t: t > 0.4, lambda t: t > 0.85, lambda t: abs(t - 0.5) < 0.1, lambda t: 2 * t]
)
def test_a_gross_drift_is_not_taken_for_long_autocorrelation(rng, rows, shape):
    t = np.linspace(0, 1, rows)
    assert "drifting" in metrics.diagnose(rng.normal(4 * shape(t)), standard(rows), time=t).faults
