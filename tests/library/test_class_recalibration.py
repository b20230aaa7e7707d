import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax, softmax
from sklearn.base import clone
from sklearn.isotonic import IsotonicRegression

from calibthesis import ClassForecast, metrics
from calibthesis.decisions import DecisionRecalibrator
from calibthesis.recalibrate import ClassRecalibrator, ConformalSets, TemperatureScaler

METHODS = ["temperature", "logistic", "isotonic", "matrix", "auto"]
EVERY = [*map(ClassRecalibrator, METHODS), DecisionRecalibrator()]


def problem(rng, n, m, bias=0):
    z = 2 * rng.normal(size=(n, m)) + bias
    return (z + rng.gumbel(size=z.shape)).argmax(axis=1), z


@pytest.mark.parametrize("size", [1e-9, 1e-3, 1, 30, 1e5, 1e12])
def test_temperature_is_the_likeliest_at_any_scale(rng, size):
    scaler = TemperatureScaler().fit([1, 1, 1, 0], [[-size, 0]] * 4)
    assert_allclose(scaler.transform([[-size, 0]]), [[0.25, 0.75]], rtol=1e-5)
    y, z = problem(rng, 200, 4)
    best = minimize_scalar(lambda t: -log_softmax(z / t, 1)[range(200), y].sum(), bounds=(0.1, 9))
    assert TemperatureScaler().fit(y, size * z).temperature_ == pytest.approx(size * best.x, 1e-4)


def test_temperature_of_a_perfect_and_of_a_useless_model():
    z = [[0, 2], [2, 0]]
    assert_allclose(TemperatureScaler().fit([1, 0], z).transform(z), [[0, 1], [1, 0]])
    assert_allclose(TemperatureScaler().fit([0, 1], z).transform(z), 0.5, atol=1e-3)


@pytest.mark.parametrize("mask", [-np.inf, -1e9, np.finfo("f").min, np.finfo("d").min])
def test_temperature_takes_tokens_masks_and_ignored_labels(rng, mask):
    y, z = problem(rng, 120, 4)
    plain = TemperatureScaler().fit(y[10:], z[10:] / 2)
    padded = np.c_[z / 2, np.full(120, mask)].reshape(6, 20, 5)
    scaler = TemperatureScaler().fit(np.r_[[-100] * 10, y[10:]].reshape(6, 20), padded)
    expected = np.c_[plain.transform(z / 2), np.zeros(120)].reshape(6, 20, 5)
    assert_allclose(scaler.transform(padded), expected)


def test_temperature_takes_words_and_forecasts_and_questions_probabilities(rng):
    y, z = problem(rng, 100, 2)
    words, p = np.array(["<=50K", ">50K"])[y], softmax(z, axis=1)
    expected, f = TemperatureScaler().fit(y, z).transform(z), ClassForecast(p)
    assert_allclose(TemperatureScaler().fit(words, z).transform(z), expected)
    assert_allclose(TemperatureScaler().fit(words, f).transform(f).probabilities, expected)
    with pytest.warns(UserWarning, match="look like probabilities"):
        TemperatureScaler().fit(y, p)


@pytest.mark.parametrize(
    ("method", "distort"),
    [
        ("temperature", lambda z: 3 * z),
        ("logistic", lambda z: z / 2 + [1, 0, -1]),
        ("matrix", lambda z: z[:, [1, 2, 0]]),
        ("auto", lambda z: 2 * z + [1, 0, -1]),
        ("auto", lambda z: z[:, [1, 2, 0]]),
    ],
)
def test_each_method_undoes_its_own_distortion(rng, method, distort):
    y, z = problem(rng, 4000, 3)
    f = ClassForecast.from_logits(distort(z))
    new = ClassRecalibrator(method).fit(y[:3000], f[:3000]).transform(f[3000:])
    assert np.abs(new.probabilities - softmax(z[3000:], axis=1)).mean() < 0.02


def test_isotonic_agrees_with_scikit_learn(rng):
    p, new = rng.random(2000).round(2), rng.random(100)
    y = rng.random(2000) < p**3
    ours = ClassRecalibrator("isotonic").fit(y, ClassForecast(p)).transform(ClassForecast(new))
    assert_allclose(
        ours.probabilities[:, 1], IsotonicRegression().fit(p, y).predict(new), atol=3e-4
    )


def test_auto_corrects_what_no_logistic_curve_can(rng):
    z = rng.normal(size=4000)
    truth = np.where(z > 1, 0.9, np.where(z > -1, 0.5, 0.4))
    y, f = rng.random(4000) < truth, ClassForecast(expit(z))
    fitted = ClassRecalibrator().fit(y, f)
    assert max(fitted.weights_, key=fitted.weights_.get) == "isotonic"
    assert np.abs(fitted.transform(f).probabilities[:, 1] - truth).mean() < 0.025


@pytest.mark.parametrize("recalibrator", [ClassRecalibrator(), DecisionRecalibrator()])
@pytest.mark.parametrize("m", [2, 4])
def test_a_true_forecast_is_usually_left_alone(rng, recalibrator, m):
    alone = 0
    for _ in range(16):
        y, z = problem(rng, 200, m)
        f = ClassForecast.from_logits(z)
        alone += np.array_equal(recalibrator.fit(y, f).transform(f).probabilities, f.probabilities)
    assert alone >= 11


@pytest.mark.parametrize("recalibrator", EVERY, ids=repr)
def test_votes_words_pickles_and_subsets(rng, recalibrator):
    y, z = problem(rng, 300, 3, bias=[2, 0, -30])  # the last class never occurs
    words = np.array(["b", "c", "a"])
    f = ClassForecast(rng.multinomial(5, softmax(z / 4 + [0, 1, 6], axis=1)) / 5, words)
    before = f.probabilities
    fitted = clone(recalibrator).fit(words[y], f)
    new = fitted.transform(f)
    assert_array_equal(f.probabilities, before)
    assert_array_equal(new.classes, words)
    assert_allclose(new.probabilities.sum(axis=1), 1)
    assert metrics.brier_score(words[y], new) < metrics.brier_score(words[y], f)
    assert (new.probabilities > 0).all() or fitted.method == "temperature"
    again = pickle.loads(pickle.dumps(fitted)).transform(f[7])
    assert_allclose(again.probabilities, new[7].probabilities)
    with pytest.raises(ValueError, match=r"but fit saw 3 \('b', 'c', 'a'\)"):
        fitted.transform(ClassForecast(before, sorted(words)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("recalibrator", EVERY, ids=repr)
@pytest.mark.parametrize(
    ("y", "p"),
    [([1], [0.3]), ([0] * 9, [1] * 9), ([0, 1] * 5, [0.5] * 10), ([0, 1] * 5, [0, 1] * 5)],
)
def test_degenerate_rows_still_give_probabilities(recalibrator, y, p):
    new = clone(recalibrator).fit(y, ClassForecast(p)).transform(ClassForecast([0, 0.4, 1]))
    assert_allclose(new.probabilities.sum(axis=1), 1)


@pytest.mark.parametrize("by_class", [False, True])
@pytest.mark.parametrize("tied", [False, True])
def test_sets_cover_as_promised(rng, by_class, tied):
    """Leaving each row out in turn makes the guarantee a count, with no chance in it."""
    y, z = problem(rng, 120, 3, bias=[2, 0, -1])
    p = softmax(3 * z + [2, 0, -2], axis=1)
    f = ClassForecast(rng.multinomial(4, p) / 4 if tied else p)
    fits = [
        ConformalSets(by_class=by_class).fit(y[rest], f[rest]) for rest in ~np.eye(120, dtype=bool)
    ]
    held = np.array([fit.predict(f[i], 0.8)[0, y[i]] for i, fit in enumerate(fits)])
    groups = y * by_class
    counts, promised = np.bincount(groups, held), np.ceil(np.bincount(groups) * 4 / 5)
    assert (counts >= promised).all() if tied else (counts == promised).all()


def test_a_class_with_too_few_rows_is_in_every_set():
    y, f = ["a"] * 9 + ["b"] * 8, ClassForecast([[0.8, 0.2, 0]] * 17, ["a", "b", "c"])
    new = ClassForecast([[0.7, 0.1, 0.2]], f.classes)
    with pytest.warns(UserWarning, match=r"at least 9 .* class 'c' had 0.*\(2 in all\)"):
        assert ConformalSets(by_class=True).fit(y, f).predict(new).tolist() == [[False, True, True]]
    with pytest.warns(UserWarning, match="at least 99 calibration rows, but y had 17"):
        assert ConformalSets().fit(y, f).predict(new, 0.99).all()


F, WIDE = ClassForecast([0.2, 0.7]), ClassForecast.from_logits(np.zeros((2, 1001)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ClassRecalibrator("platt").fit([0, 1], F), "method must be one of"),
        (lambda: ClassRecalibrator().fit([0, 1], [0.2, 0.7]), "must be a ClassForecast"),
        (lambda: ClassRecalibrator().transform(F), "not fitted"),
        (lambda: ClassRecalibrator("matrix").fit([0, 1], WIDE), "at most 1000 classes"),
        (lambda: DecisionRecalibrator().fit([0, 1], WIDE), "at most 1000 classes"),
        (lambda: DecisionRecalibrator(n_actions=1).fit([0, 1], F), "n_actions"),
        (lambda: ConformalSets().fit([0, 1], F).predict(F, 90), "coverage must be"),
        (lambda: ConformalSets().fit([0, 1], F).predict(WIDE), "has 1001 classes"),
        (lambda: TemperatureScaler().fit([0], [[0, np.nan]]), "finite"),
        (lambda: TemperatureScaler().fit([0], np.ma.masked_equal([[0, 2]], 2)), "masked"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("types", [(np.float64, np.float32), (np.float32, np.float64)])
@pytest.mark.parametrize("by_class", [False, True])
@pytest.mark.parametrize("form", ["second", "columns", "logits"])
def test_sets_do_not_depend_on_the_precision(rng, types, by_class, form):
    for p in [0.95, 0.7, 1 / 3, 0.9999, 1 - 1e-9, 1e-50]:
        columns = np.tile([(1 - p) / 3, (1 - p) * 2 / 3, p], (90, 1))
        y = np.arange(90) % (2 if form == "second" else 3)
        fitted, new = (
            ClassForecast.from_logits((np.log(columns) + 20).astype(kind))
            if form == "logits"
            else ClassForecast((columns if form == "columns" else columns[:, 2]).astype(kind))
            for kind in types
        )
        sets = ConformalSets(by_class=by_class).fit(y, fitted)
        assert sets.predict(new).all()
        assert_array_equal(sets.predict(new), sets.predict(fitted))
