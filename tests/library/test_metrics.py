import numpy as np
import pytest
import scoringrules
import uncertainty_toolbox as toolbox
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.calibration import calibration_curve
from sklearn.metrics import mean_pinball_loss

from calibthesis import GaussianForecast, QuantileForecast, SampleForecast, metrics

LEVELS = np.arange(1, 100) / 100


@pytest.fixture
def case(rng):
    mean, std = rng.normal(size=3000), rng.uniform(0.5, 2, 3000)
    return mean, std, rng.normal(mean + 0.1, 1.3 * std)


def test_scores_agree_with_uncertainty_toolbox(case):
    mean, std, y = case
    f = GaussianForecast(mean, std)
    assert metrics.crps(y, f) == pytest.approx(toolbox.crps_gaussian(*case))
    assert metrics.log_score(y, f) == pytest.approx(toolbox.nll_gaussian(*case))
    assert metrics.check_score(y, f) == pytest.approx(toolbox.check_score(*case))
    central = np.concatenate([(1 - LEVELS) / 2, (1 + LEVELS) / 2])
    assert metrics.interval_score(y, f, levels=central) == pytest.approx(
        toolbox.interval_score(*case)
    )


def test_calibration_agrees_with_uncertainty_toolbox(case):
    mean, std, y = case
    f = GaussianForecast(mean, std)
    central = np.concatenate([(1 - LEVELS) / 2, (1 + LEVELS) / 2])
    ours = {
        "quantile": metrics.calibration_error(y, f),
        "interval": metrics.interval_calibration_error(y, f, levels=central),
    }
    for kind, error in ours.items():  # their grid includes 0 and 1, where there is no error
        theirs = toolbox.mean_absolute_calibration_error(*case, num_bins=101, prop_type=kind)
        assert error == pytest.approx(theirs * 101 / 99)


def test_scores_agree_with_other_libraries(rng):
    y, draws = rng.normal(size=50), rng.normal(size=(50, 9))
    theirs = scoringrules.crps_ensemble(y, draws, estimator="nrg")
    assert_allclose(metrics.crps(y, SampleForecast(draws), average=False), theirs)
    f = QuantileForecast(draws[:, :3], [0.1, 0.3, 0.9])
    losses = [
        mean_pinball_loss(y, q, alpha=p) for q, p in zip(f.quantiles.T, f.levels, strict=True)
    ]
    assert metrics.check_score(y, f) == pytest.approx(np.mean(losses))
    theirs = scoringrules.interval_score(y, f.quantiles[:, 0], f.quantiles[:, 2], 0.2)
    assert_allclose(metrics.interval_score(y, f, average=False), theirs)


def test_true_forecasts_of_counts_look_calibrated_unless_ties_are_counted_plainly(rng):
    draws = rng.poisson(0.7, (20_000, 4))
    y, f = draws[:, 0], SampleForecast(draws[:, 1:])
    assert stats.kstest(metrics.pit(y, f), "uniform").pvalue > 0.01
    assert metrics.interval_calibration_error(y, f) < 0.01
    plain = np.abs((y[:, None] <= f.quantile(LEVELS)).mean(axis=0) - LEVELS).mean()
    assert metrics.calibration_error(y, f, ties="thesis") == pytest.approx(plain)
    assert plain > 0.1
    lower, upper = f.quantile([0.2, 0.8]).T
    gap = abs(((lower <= y) & (y <= upper)).mean() - 0.6)
    error = metrics.interval_calibration_error(y, f, levels=[0.2, 0.8], ties="thesis")
    assert error == pytest.approx(gap)


def test_tie_breaking_is_independent_of_data_drawn_with_the_same_seed():
    x = np.random.default_rng(0).random(2000)
    f = GaussianForecast(np.zeros(2000), np.zeros(2000))
    assert abs(np.corrcoef(x, metrics.pit(np.zeros(2000), f, random_state=0))[0, 1]) < 0.1


@pytest.mark.parametrize(("n_calibration", "rows"), [(None, 400), (400, 200)])
def test_expected_error_follows_the_square_root_law(rng, n_calibration, rows):
    f = GaussianForecast(np.zeros(400), np.ones(400))
    test = metrics.calibration_test(rng.normal(size=400), f, n_calibration=n_calibration)
    assert test.expected == pytest.approx(0.313 / np.sqrt(rows), rel=0.04)


def rejections(rng, target, repeats):
    levels, rejected = np.array([0.1, 0.3, 0.5, 0.7, 0.9]), []
    for seed in range(repeats):
        X = rng.random((300, 2))
        if target == "counts":
            draws = rng.poisson(2 * X[:, :1], (300, 11))
            y, f = draws[:, 0], SampleForecast(draws[:, 1:])
        else:
            y, f = rng.normal(scale=X[:, 0]), GaussianForecast(np.zeros(300), X[:, 0])
        if target == "three quantiles":
            levels = [0.05, 0.5, 0.95]
            f = QuantileForecast(f.quantile(levels), levels)
        curve = metrics.reliability(y, f, levels=levels, random_state=seed)
        rejected.append(
            [
                metrics.calibration_test(y, f, seed, levels=levels).p_value <= 0.05,
                metrics.worst_group(y, f, X, seed, levels=levels).p_value <= 0.05,
                not curve.observed.between(curve.lower, curve.upper).all(),
            ]
        )
    return np.sum(rejected, axis=0)


def test_true_forecasts_are_rejected_at_the_stated_rate(rng, monkeypatch):
    """A Monte Carlo test has the level 5% with 199 simulations, as with 1,999."""
    monkeypatch.setattr("calibthesis.metrics._null_distribution.SIMULATIONS", 199)
    counts = np.array(
        [rejections(rng, t, 200) for t in ("continuous", "counts", "three quantiles")]
    )
    for found, repeats in [(counts, 200), (counts.sum(axis=0), 600)]:
        low, high = stats.binom.interval(0.999, repeats, 0.05)
        assert low <= found.min() <= found.max() <= high


def test_groups_are_judged_like_separate_data(case):
    mean, std, y = case
    f, wide = GaussianForecast(mean, std), std > 1
    table = metrics.group_calibration(y, f, np.where(wide, "wide", "narrow"))
    assert table.loc["wide", "count"] == wide.sum()
    assert table.loc["wide", "error"] == pytest.approx(metrics.calibration_error(y[wide], f[wide]))


def test_random_groups_match_explicit_resampling(case, rng):
    mean, std, y = case
    f = GaussianForecast(mean, std)
    rows = rng.integers(len(y), size=(200, 5, 30))
    errors = np.abs((f.cdf(y)[rows][..., None] <= LEVELS).mean(axis=2) - LEVELS).mean(axis=2)
    table = metrics.adversarial_group_calibration(y, f, fractions=[0.01], n_groups=5, n_trials=200)
    assert table.error[0] == pytest.approx(errors.max(axis=1).mean(), rel=0.08)


def test_stronger_notions_see_errors_that_cancel_on_average(rng):
    side = rng.choice([-1.0, 1.0], 20_000)
    truth, f = (
        GaussianForecast(np.zeros(20_000), np.ones(20_000)),
        GaussianForecast(0.3 * side, np.ones(20_000)),
    )
    y = truth.sample(1, random_state=0)[:, 0]
    shift = np.abs(stats.norm.cdf(stats.norm.ppf(LEVELS) + 0.3) - LEVELS).mean()
    assert metrics.calibration_error(y, f) < 0.01
    assert_allclose(metrics.distribution_calibration(y, f).error, [shift, shift], atol=0.01)
    assert metrics.individual_calibration_error(truth, f) == pytest.approx(shift)
    assert metrics.individual_calibration_error(truth, truth) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_change_only_the_units(case, unit):
    mean, std, y = case
    before = metrics.evaluate(y, GaussianForecast(mean, std), std)
    after = metrics.evaluate(unit * (y + 5), GaussianForecast(unit * (mean + 5), unit * std), std)
    before[["check_score", "interval_score", "crps", "sharpness"]] *= unit
    assert_allclose(after, before, rtol=1e-9)


@pytest.mark.parametrize(
    ("levels", "missing"),
    [
        ([0.05, 0.95], []),
        ([0.1, 0.9], ["coverage", "sharpness"]),
        ([0.01, 0.97], ["interval_calibration_error", "interval_score"]),
    ],
)
def test_evaluate_marks_intervals_that_the_levels_do_not_reach(levels, missing):
    report = metrics.evaluate([0.5], QuantileForecast([[0, 1]], levels), X=[[1]])
    assert report.index[report.isna()].tolist() == missing


def test_classifier_reliability_agrees_with_scikit_learn(rng):
    p = rng.random(500)
    y = rng.random(500) < p**2
    table = metrics.classification_reliability(y, p, bins=7)
    assert_allclose([table.frequency, table.confidence], calibration_curve(y, p, n_bins=7))
    band = np.array(stats.binom.interval(0.95, table["count"], table.confidence))
    assert_allclose([table.lower, table.upper], band / table["count"].to_numpy())
    top = metrics.classification_calibration_error(y == (p > 0.5), np.maximum(p, 1 - p))
    assert metrics.classification_calibration_error(y, np.c_[1 - p, p]) == pytest.approx(top)


F = GaussianForecast([0, 0], [1, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.crps(F, [0, 0]), "observations come first"),
        (lambda: metrics.evaluate([0], F), "y has 1 rows, but 2"),
        (lambda: metrics.check_score([0, 0], F, levels=[0]), "levels must be strictly"),
        (lambda: metrics.interval_score([0, 0], F, levels=[0.1, 0.5]), "pair"),
        (lambda: metrics.calibration_error([0, 0], F, ties="x"), "ties must be one of"),
        (lambda: metrics.group_calibration([0, 0], F, ["a", np.nan]), "missing labels"),
        (lambda: metrics.worst_group([0, 0], F, [[1]]), "X has 1 rows"),
        (lambda: metrics.log_score([0], SampleForecast([[0, 1]])), "no density"),
        (lambda: metrics.classification_calibration_error([2], [[0.5, 0.5]]), "class from 0 to 1"),
        (lambda: metrics.classification_calibration_error([0], [[0.5, 0.9]]), "sum of"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_fair_crps_is_unbiased_for_any_number_of_draws(rng):
    y, draws = rng.normal(size=20_000), rng.normal(size=(20_000, 3))
    fair = metrics.crps(y, SampleForecast(draws), fair=True)
    assert fair == pytest.approx(1 / np.sqrt(np.pi), rel=0.02)
    assert metrics.crps(y, SampleForecast(draws)) > 1.25 * fair
