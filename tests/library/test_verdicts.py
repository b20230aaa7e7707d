"""False alarms and power on simulated forecasts. ``make bench NAME=verdicts`` has the table."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import isotonic_regression
from scipy.special import expit
from scipy.stats import binom, norm, poisson, ttest_rel

from calibthesis import ClassForecast, GaussianForecast, QuantileForecast, SampleForecast, metrics
from calibthesis.data import hard_cases
from calibthesis.data.forecasters import CASES, DEPENDENCES, noise, simulate
from calibthesis.metrics._compare import default_score
from calibthesis.metrics._label_scan import scan_labels
from calibthesis.metrics._outcomes import reduce_to_outcomes
from calibthesis.recalibrate import ClassRecalibrator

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


def test_labels_of_true_forecasts_stand_out_no_more_often_than_stated(rng):
    def alarm(case, time=None):
        outcomes = reduce_to_outcomes(case["y"], case["forecast"], None, 0, time)[0]
        test = scan_labels(outcomes, case["X"].drop(columns="week", errors="ignore"), None, 10)
        return test is not None and test.p_value < 0.05

    hubs = (hard_cases.hub(rng, regions=6) for _ in range(100))
    depots = (hard_cases.depots(rng, labels=50, rows=800) for _ in range(100))
    alarms = [[alarm(case, case["X"].week) for case in hubs], list(map(alarm, depots))]
    assert_five_percent(alarms, catches=0.125)


def test_overconfidence_is_caught_about_as_often_as_by_spiegelhalter(rng):
    ours, his = [], []
    for case in (hard_cases.wrong_slope(rng) for _ in range(150)):
        y, p = case["y"], case["forecast"].probabilities[:, 1]
        ours.append("overconfident" in metrics.diagnose(**case).faults)
        his.append(abs((y - p) @ (1 - 2 * p)) > 1.96 * np.sqrt((1 - 2 * p) ** 2 @ (p * (1 - p))))
    assert np.mean(ours) > 0.75 * np.mean(his) > 0.4


def test_true_probabilities_pass_though_few_or_rounded(rng):
    cases = [lambda: hard_cases.wrong_slope(rng, 1), lambda: hard_cases.rounded_rare_event(rng)]
    alarms = [[bool(metrics.diagnose(**case()).faults) for _ in range(150)] for case in cases]
    assert_five_percent(alarms, catches=0.11)


def test_rounding_excuses_only_a_few_events_at_zero(rng):
    case = hard_cases.rounded_rare_event(rng)
    zeros = np.flatnonzero(case["forecast"].probabilities[:, 1] == 0)
    case["y"][zeros[:20]] = True
    assert metrics.diagnose(**case).faults == ["impossible"]


@pytest.mark.parametrize("decimals", [2, 17])
def test_an_impossible_row_is_named_and_the_others_are_judged(rng, decimals):
    first = rng.random(400).round(decimals)
    f = ClassForecast(np.column_stack([first, 1 - first, 0 * first]))
    y, X = f.sample(1, 0)[:, 0], rng.random(400)
    y[[3, 17]] = -100, 2
    found = metrics.diagnose(y, f, X)
    assert (found.faults, found.impossible_rows) == (["impossible"], (17,))
    y[100:] = 0
    assert {"impossible"} < set(metrics.diagnose(y, f, X).faults)
    assert metrics.diagnose([2, 2], f[:2]).impossible_rows == (0, 1)


def test_denormal_probabilities_get_a_verdict_and_a_finite_map():
    f = ClassForecast(np.append(np.arange(1, 21) * 1e-320, [0.99] * 10))
    y = np.append(np.arange(20) // 10 * (np.arange(20) % 2), [1] * 10)
    assert metrics.diagnose(y, f).verdict == "miscalibrated"
    assert metrics.evaluate(y, f).brier_score == pytest.approx((5 + 10 * 0.01**2) / 30)
    between = ClassForecast((np.arange(1, 21) + 0.5) * 1e-320)
    assert np.isfinite(
        ClassRecalibrator("isotonic").fit(y, f).transform(between).probabilities
    ).all()


@pytest.mark.parametrize(("classes", "rows"), [(4, 1500), (10, 3000), (50, 8000)])
def test_the_fault_is_named_for_the_class_that_has_it(rng, classes, rows):
    case = hard_cases.understated_class(rng, classes, rows)
    found = metrics.diagnose(**case)
    assert (found.faults, found.faulty_class) == (["too low"], 3)
    curve = metrics.reliability(**case, of=3)
    assert (curve.observed > curve.upper).any()


@pytest.mark.parametrize("classes", [3, 10, 50])
@pytest.mark.parametrize(("scale", "fault"), [(1.5, "overconfident"), (0.6, "underconfident")])
def test_a_wrong_temperature_is_the_top_labels_fault(rng, classes, scale, fault):
    z = 1.5 * rng.normal(size=(2000, classes)) + np.linspace(0, 1, classes)
    y = (z + rng.gumbel(size=z.shape)).argmax(axis=1)
    found = metrics.diagnose(y, ClassForecast.from_logits(scale * z))
    assert (found.faults, found.faulty_class) == ([fault], None)


def test_a_valid_correction_passes_its_check(few_simulations, rng):
    cases = [
        lambda: hard_cases.corrected_on_sites(rng, 20, 30),
        lambda: hard_cases.corrected_by_group(rng),
    ]
    alarms = [[bool(metrics.diagnose(**case()).faults) for _ in range(30)] for case in cases]
    assert_five_percent(alarms, catches=0.2)
    case = hard_cases.corrected_by_group(rng)
    assert "too narrow" in metrics.diagnose(**case | {"y": 1.5 * case["y"]}).faults


def test_crossed_quantiles_are_compared_as_they_were_given(rng):
    y, q, levels = rng.normal(size=50), rng.normal(size=(50, 2)), np.array([0.1, 0.9])
    models = {"given": QuantileForecast(q, levels), "sorted": QuantileForecast(np.sort(q), levels)}
    errors = y[:, None] - q
    losses = (errors * (levels - (errors < 0))).mean(axis=1)
    assert metrics.compare(y, models).score.given == pytest.approx(losses.mean())
    table = metrics.compare(y, models, score=metrics.interval_score)
    assert table.score.given == pytest.approx(20 * losses.mean())
    assert table.high["sorted"] < 0
    score = default_score([*models.values()], 0)[1]
    assert_allclose(score(y[9::2], models["given"][9::2], average=False), losses[9::2])


@pytest.mark.parametrize("score", [None, metrics.crps])
def test_ensembles_of_unlike_size_are_compared_fairly(rng, score):
    models = {m: SampleForecast(rng.normal(size=(4000, m))) for m in (40, 3)}
    models["exact"] = GaussianForecast(np.zeros(4000), np.ones(4000))
    table = metrics.compare(rng.normal(size=4000), models, score=score)
    assert_allclose(table.score, 1 / np.sqrt(np.pi), atol=0.025)
    assert default_score([models[40], models["exact"]], 0)[0] == "crps"


@pytest.mark.parametrize("score", [None, metrics.log_score])
def test_too_few_events_give_no_winner(rng, score):
    tables = [metrics.compare(**hard_cases.few_events(rng), score=score) for _ in range(60)]
    assert not any(table.high["low"] < 0 for table in tables)
    y = np.arange(100) % 2
    models = {"coin": ClassForecast([0.5] * 100), "sure": ClassForecast(0.01 + 0.98 * y)}
    assert metrics.compare(y, models, score=score).high["sure"] < 0


def test_a_comparison_covers_with_clusters_of_unlike_scale(rng):
    tables = [
        metrics.compare(**hard_cases.unlike_clusters(rng), score=metrics.crps).loc["biased"]
        for _ in range(200)
    ]
    assert_five_percent([[not t.low < hard_cases.CRPS_OF_BIAS < t.high for t in tables]], 0.125)
    assert all((t.p_value < 0.05) == (t.low > 0 or t.high < 0) for t in tables)


def test_a_float32_copy_is_no_different(rng):
    p, q = np.full(5000, 0.3), np.tile([999.1, 1000.1, 1001.1], (5000, 1))
    cases = [(rng.random(5000) < 0.5, ClassForecast, p)]
    cases.append((rng.normal(1000.5, 1, 5000), lambda q: QuantileForecast(q, LEVELS), q))
    for y, build, values in cases:
        models = {"64": values, "32": values.astype(np.float32), "other": values + 0.01}
        table = metrics.compare(y, {name: build(v) for name, v in models.items()})
        assert table.loc["32", ["difference", "p_value"]].tolist() == [0, 1]
        assert table.p_value["other"] < 0.001
