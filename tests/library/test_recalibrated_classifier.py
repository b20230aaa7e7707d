import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from calibthesis import ClassForecast
from calibthesis.recalibrate import ClassRecalibrator, RecalibratedClassifier


def repeated_clue(rng, rows):
    """Features, labels, and the true probability of "wet"."""
    y = rng.choice(["dry", "wet"], rows)
    clue = rng.normal(y == "wet")
    return np.tile(clue[:, None], 6), y, expit(clue - 0.5)


def test_scikit_learns_checks():
    check_estimator(RecalibratedClassifier(LogisticRegression(), cv=2))


@pytest.mark.parametrize("estimator", [GaussianNB(), RidgeClassifier()])
@pytest.mark.parametrize("cv", [5, TimeSeriesSplit(4)])
def test_true_probabilities_are_recovered(rng, estimator, cv):
    X, y, truth = repeated_clue(rng, 2000)
    p = RecalibratedClassifier(estimator, cv).fit(X, y).predict_proba(X)[:, 1]
    assert np.abs(p - truth).mean() < 0.03


def test_it_is_one_recalibrator_of_held_out_rows_after_a_refit(rng):
    X, y, _ = repeated_clue(rng, 300)
    model = GaussianNB().fit(X, y)
    final = ClassForecast(model.predict_proba(X), model.classes_)
    folds = cross_val_predict(model, X, y, cv=KFold(3), method="predict_proba")
    for estimator, held_out in [
        (model, ClassForecast(folds, model.classes_)),
        (FrozenEstimator(model), final),
    ]:
        expected = ClassRecalibrator().fit(y, held_out).transform(final).probabilities
        fitted = RecalibratedClassifier(estimator, KFold(3)).fit(X, y)
        assert_allclose(fitted.predict_proba(X), expected)


@pytest.mark.parametrize("cv", [5, GroupKFold(5)])
def test_groups_keep_copies_of_a_row_from_vouching_for_it(rng, cv):
    groups = np.arange(200).repeat(4)
    X, y = rng.normal(size=(200, 2))[groups], rng.integers(2, size=200)[groups]
    model = RecalibratedClassifier(KNeighborsClassifier(1), cv)
    assert model.fit(X, y, groups=groups).predict_proba(X).max() < 0.65
    assert model.set_params(cv=5).fit(X, y).predict_proba(X).max() > 0.9


@pytest.mark.parametrize("last", [LogisticRegression(), RidgeClassifier()])
@pytest.mark.filterwarnings("error")
def test_tables_with_a_class_of_one_row(rng, last):
    X = pd.DataFrame({"kind": rng.choice(["b", "c"], 60)}, index=rng.permutation(60))
    y = X.kind.mask(X.index == 0, "a")
    pipeline = make_pipeline(make_column_transformer((OneHotEncoder(), ["kind"])), last)
    model = RecalibratedClassifier(pipeline).fit(X, y)
    assert model.predict_forecast(X).classes.tolist() == ["a", "b", "c"]
    assert model.predict(X).tolist() == X.kind.tolist()
    assert model.feature_names_in_.tolist() == ["kind"]


def test_a_kernel_matrix_gives_what_its_features_do(rng):
    X, y, _ = repeated_clue(rng, 100)
    plain = RecalibratedClassifier(SVC(kernel="linear")).fit(X, y)
    kernel = RecalibratedClassifier(SVC(kernel="precomputed")).fit(X @ X.T, y)
    assert_allclose(kernel.predict_proba(X @ X.T), plain.predict_proba(X), atol=1e-3)


def test_impossible_requests_are_named():
    X = np.arange(6.0)[:, None]
    with pytest.raises(ValueError, match="one class"):
        RecalibratedClassifier(GaussianNB()).fit(X, [1] * 6)
    with pytest.raises(ValueError, match="no fold"):
        RecalibratedClassifier(GaussianNB(), KFold(2)).fit(X, [0, 0, 0, 1, 1, 1])
