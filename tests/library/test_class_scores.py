import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.metrics import brier_score_loss, log_loss

from calibthesis import ClassForecast, GaussianForecast, metrics
from calibthesis.decisions import expected_loss
from calibthesis.recalibrate import ClassRecalibrator, ConformalSets, TemperatureScaler


def problem(rng, n, m):
    z = 2 * rng.normal(size=(n, m))
    return (z + rng.gumbel(size=z.shape)).argmax(axis=1), z


@pytest.mark.parametrize("m", [2, 7])
def test_scores_agree_with_scikit_learn(rng, m):
    y, z = problem(rng, 300, m)
    p, words = softmax(z, axis=1), np.array(list("gfedcba"[:m]))
    for labels, f in [(y, ClassForecast.from_logits(z)), (words[y], ClassForecast(p, words))]:
        brier = brier_score_loss(y, p[:, 1] if m == 2 else p)
        assert metrics.brier_score(labels, f) == pytest.approx(brier)
        assert metrics.log_score(labels, f) == pytest.approx(log_loss(y, p))
    assert_allclose(metrics.score_decomposition(labels, f).score, [log_loss(y, p), brier])


def test_ignored_tokens_are_left_out_as_in_torch(rng):
    z, y = torch.tensor(rng.normal(size=(3, 8, 5))), torch.tensor(rng.integers(5, size=(3, 7)))
    y[:, :2] = -100
    f = ClassForecast.from_logits(z[:, :-1])
    each = torch.nn.functional.cross_entropy(z[:, :-1].mT, y, reduction="none")
    each = each.masked_fill(y < 0, torch.nan).ravel()
    assert_allclose(metrics.log_score(y, f, average=False), each)
    assert metrics.log_score(y, f) == pytest.approx(each.nanmean().item())
    assert_array_equal(np.isnan(metrics.brier_score(y, f, average=False)), each.isnan())


def test_certainty_is_ordinary():
    f = ClassForecast([1, 0, 1])
    assert metrics.brier_score([1, 0, 0], f, average=False).tolist() == [0, 0, 1]
    assert metrics.log_score([1, 0, 0], f, average=False).tolist() == [0, 0, np.inf]
    assert metrics.log_score([0], ClassForecast.from_logits([[0, 1e5]])) == 1e5
    table = metrics.score_decomposition([1] * 99 + [0], ClassForecast([1] * 100))
    assert table.removable.log_score == np.inf
    assert np.isfinite(table.remaining).all()


@pytest.mark.parametrize("n", [1, 2, 5, 7])
def test_a_few_rows_can_be_decomposed(n):
    table = metrics.score_decomposition([1] * n, ClassForecast([0.75] * n))
    assert_allclose(table.removable + table.remaining, [-np.log(0.75), 1 / 16])
    assert (table.removable >= 0).all()


@pytest.mark.parametrize(("n", "m"), [(100, 2), (100, 10), (200, 500)])
def test_a_true_forecast_has_nothing_to_remove(rng, n, m):
    problems = [problem(rng, n, m) for _ in range(4)]
    tables = [metrics.score_decomposition(y, ClassForecast.from_logits(z)) for y, z in problems]
    assert np.mean([t.removable / t.score for t in tables]) < 0.01


@pytest.mark.parametrize(("n", "m", "bias"), [(6000, 2, 1), (4000, 3, 1), (1000, 200, 0)])
def test_removable_is_the_distance_from_the_truth(rng, n, m, bias):
    y, z = problem(rng, n, m)
    table = metrics.score_decomposition(y, ClassForecast.from_logits(2 * z + bias * np.arange(m)))
    best = [s(y, ClassForecast.from_logits(z)) for s in (metrics.log_score, metrics.brier_score)]
    assert_allclose(table.removable, table.score - best, rtol=0.1)
    shares = ClassForecast(np.tile(np.bincount(y, minlength=m) / n, (n, 1)))
    assert_allclose(
        table.uncertainty, [metrics.log_score(y, shares), metrics.brier_score(y, shares)]
    )


def test_binned_error_takes_forecasts_words_and_ignored_rows(rng):
    error = metrics.classification_calibration_error
    y, z = problem(rng, 400, 12)
    p = softmax(2 * z, axis=1)
    assert error(y, ClassForecast.from_logits(2 * z)) == pytest.approx(error(y, p))
    assert error(np.array(list("abcdefghijkl"))[y], p) == error(y.astype(str), p) == error(y, p)
    assert error(np.r_[[-100] * 9, y[9:]], p) == error(y[9:], p[9:])
    assert error(y == 0, ClassForecast(p[:, 0])) == error(y == 0, p[:, 0])


@pytest.mark.parametrize(("m", "row"), [(2, 1), (5, "top label")])
def test_both_tables_give_the_same_binned_error(rng, m, row):
    y, z = problem(rng, 300, m)
    f = ClassForecast(rng.multinomial(15, softmax(2 * z, axis=1)) / 15)  # all on the bins' edges
    error = metrics.class_calibration(y, f).error.loc[row]
    assert metrics.classification_calibration_error(y, f) == pytest.approx(error, rel=1e-12)


def test_rounding_in_a_sum_does_not_part_tied_probabilities(rng):
    p = rng.multinomial(10, [0.2] * 5, 200) / 10
    assert_array_equal(ClassForecast(p).probabilities, p)


def test_logits_of_a_language_model_are_never_copied(rng):
    z = rng.standard_normal((2, 56, 50_257), dtype=np.float32)[:, :-1]
    y = np.where(rng.random((2, 55)) < 0.7, z.argmax(axis=2), rng.integers(50_257, size=(2, 55)))
    y[:, :5] = -100
    tracemalloc.start()
    try:
        f = ClassForecast.from_logits(z)
        TemperatureScaler().fit(y, z)
        scaled = ClassRecalibrator().fit(y, f).transform(f)
        assert metrics.log_score(y, scaled) < metrics.log_score(y, f)
        metrics.score_decomposition(y, f)
        metrics.classification_reliability(y, scaled)
        ConformalSets().fit(y, scaled)
        expected_loss(scaled, lambda a, token: token != a, [0, 1])
        assert tracemalloc.get_traced_memory()[1] < z.nbytes / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("score", [metrics.brier_score, metrics.score_decomposition])
def test_bad_input_is_named(score):
    with pytest.raises(ValueError, match="must be a ClassForecast"):
        score([0], GaussianForecast([0], [1]))
    with pytest.raises(ValueError, match=r"a class \('a', 'b'\), but holds c"):
        score(["c"], ClassForecast([0.5], ["a", "b"]))
    with pytest.raises(ValueError, match="only the label -100"):
        score([-100], ClassForecast([0.5]))


@pytest.mark.parametrize(
    ("columns", "y", "classes"),
    [
        (["spam", "ham"], ["spam", "ham"], ["spam", "ham"]),
        (["spam", "ham"], [0, 1], ["spam", "ham"]),
        (["p_spam", "p_ham"], ["spam", "ham"], ["p_spam", "p_ham"]),
        (["p_1", "p_0"], [1, 0], ["p_1", "p_0"]),
        ([2, 1], [2, 1], [2, 1]),
        ([0, 1], ["a", "b"], [0, 1]),
        (["p_0", "p_1"], [0, 1], [0, 1]),
    ],
)
def test_a_frames_columns_are_its_classes(columns, y, classes):
    frame = pd.DataFrame([[0.9, 0.1], [0.2, 0.8]], columns=columns)
    for f in (ClassForecast(frame), ClassForecast.from_logits(np.log(frame))):
        assert f.classes.tolist() == classes
        assert metrics.log_score(y, f) == pytest.approx(-np.log(0.9 * 0.8) / 2)


def test_a_label_that_a_frame_lacks_is_refused():
    f = ClassForecast(pd.DataFrame([[0.9, 0.1], [0.2, 0.8]], columns=["spam", "ham"]))
    with pytest.raises(ValueError, match="eggs"):
        metrics.log_score(["spam", "eggs"], f)
