"""The contract that every regressor keeps."""

import random
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from calibthesis import metrics
from calibthesis.lbc import LbCRegressor
from calibthesis.parametric import GaussianRegressor, MixtureDensityRegressor
from calibthesis.quantile import (
    AutoQuantileRegressor,
    MAQRRegressor,
    NeuralQuantileRegressor,
    QuantileEnsemble,
    QuantileSearch,
    _auto,
    _blend,
    _boosting,
    _maqr,
    _residuals,
    _screening,
    _trees,
    check_scorer,
    predict_forecast,
)

NETWORK = NeuralQuantileRegressor(max_epochs=15)
QUICK = [
    NETWORK,
    AutoQuantileRegressor(cv=2, max_epochs=2, verbose=False),
    GaussianRegressor(max_epochs=20, learning_rate=1e-2),
    LbCRegressor(max_epochs=15),
    MAQRRegressor(cv=2),
    QuantileEnsemble(NETWORK, cv=2),
    QuantileSearch(NETWORK, cv=2, criterion="check"),
]
every = pytest.mark.parametrize("model", QUICK, ids=lambda model: type(model).__name__)


@pytest.fixture(scope="module", autouse=True)
def _small_ensembles():
    """The contract holds at any size; other files test the accuracy of the real sizes."""

    def fit_forest(forest, x, y):
        return _trees.fit_forest(forest.set_params(n_estimators=3), x, y)

    def make_forest(rows, seed):
        return _trees.make_forest(rows, seed).set_params(n_estimators=3)

    def make_boosting(rows, seed):
        return _trees.make_boosting(rows, seed).set_params(max_iter=10, learning_rate=0.5)

    with pytest.MonkeyPatch.context() as patch:
        for module in (_auto, _residuals, _screening):
            patch.setattr(module, "fit_forest", fit_forest)
        for module in (_boosting, _maqr):
            patch.setattr(module, "make_boosting", make_boosting)
        patch.setattr(_maqr, "make_forest", make_forest)
        patch.setattr(_boosting, "_PATIENCE", 2)
        patch.setattr(_boosting.RandomSplitBooster, "learning_rate", 0.5)
        patch.setattr(_blend, "_simplex_grid", partial(_blend._simplex_grid, steps=2))
        yield


@pytest.fixture
def data(rng):
    X = pd.DataFrame({"x": rng.normal(size=300), "kind": rng.choice(["a", "b"], 300), "one": 1})
    return X, (X.x + 4 * (X.kind == "a") + rng.normal(0, 0.3, 300)).to_numpy()


@parametrize_with_checks([*QUICK, MixtureDensityRegressor(2, max_epochs=20, learning_rate=1e-2)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@every
def test_text_columns_are_used_and_new_labels_tolerated(model, data):
    X, y = data
    model = clone(model).fit(X, y)
    assert model.score(X, y) > 0.9
    assert np.isfinite(model.predict(X.assign(kind="never seen"))).all()


@every
def test_the_targets_units_change_only_the_units(model, data):
    X, y = data

    def quantiles(target):
        return clone(model).fit(X, target).predict_forecast(X).quantile([0.05, 0.5, 0.95])

    before = quantiles(y)
    for unit, origin in [(2.0**-30, 0), (2.0**20, 0), (1, 1e6)]:
        after = (quantiles(unit * y + origin) - origin) / unit
        assert_allclose(after, before, atol=0.02, err_msg=f"{unit=}, {origin=}")


@every
def test_forecasts_come_out_of_a_pipeline_in_a_grid_search(model, data):
    X, y = data[0][["x"]], data[1]
    pipeline = Pipeline([("scale", StandardScaler()), ("model", model)])
    split = [(np.arange(200), np.arange(200, 300))]
    search = GridSearchCV(pipeline, {"model__random_state": [1]}, scoring=check_scorer, cv=split)
    forecast, best = predict_forecast(search.fit(X, y), X), search.best_estimator_
    assert_array_equal(
        forecast.quantile(0.3), best[-1].predict_forecast(best[0].transform(X)).quantile(0.3)
    )
    assert search.score(X, y) == -metrics.check_score(y, forecast)


@every
def test_a_constant_target_is_predicted_exactly(model, data):
    X, _ = data
    assert_array_equal(
        clone(model).fit(X, np.full(300, 0.1)).predict_forecast(X).quantile([0.05, 0.5, 0.95]), 0.1
    )


@every
def test_global_random_state_is_left_alone(model, data):
    def states():
        legacy = np.random.get_state()  # noqa: NPY002
        return random.getstate(), legacy[1].tolist(), legacy[2], torch.get_rng_state().tolist()

    before = states()
    clone(model).fit(*data).predict_forecast(data[0]).sample(2)
    assert states() == before


@every
def test_too_few_rows_and_missing_targets_are_refused(model, data):
    X, y = data
    with pytest.raises(ValueError, match=r"needs at least \d+ rows"):
        clone(model).fit(X[:3], y[:3])
    with pytest.raises(ValueError, match="y must be finite"):
        clone(model).fit(X, np.where(X.x > 1, np.nan, y))
