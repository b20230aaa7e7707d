"""A model file holds data alone, and opens whatever the versions of the libraries."""

import io
import json
import os
import pickle
import zipfile
import zlib
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit

from calibthesis.cli import main
from calibthesis.quantile import (
    AutoQuantileRegressor,
    MAQRRegressor,
    NeuralQuantileRegressor,
    QuantileEnsemble,
    backtest,
    load_model,
    save_model,
)
from calibthesis.quantile._plain_trees import BoostedTrees, Forest, Trees

# Written by release 258e23b under scikit-learn 1.8.0 and pandas 3.1.2, with its forecasts.
OLD = Path(__file__).with_name("stored") / "sklearn-1.8-pandas-3.model"
NETWORK = NeuralQuantileRegressor(max_epochs=2)
FITS = {
    "auto": lambda X, y: AutoQuantileRegressor(cv=2, max_epochs=1).fit(X, y.round()),
    "in time": lambda X, y: AutoQuantileRegressor(cv=TimeSeriesSplit(2), max_epochs=1).fit(X, y),
    "published": lambda X, y: NETWORK.as_published(max_epochs=2).fit(X, y),
    "ensemble": lambda X, y: QuantileEnsemble(NETWORK, cv=2).fit(X, y),
    "backtest": lambda X, y: backtest(NETWORK, X, y).model,
}


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "my.model"


@pytest.fixture
def table(rng):
    X = pd.DataFrame({"x": rng.normal(size=80), "kind": rng.choice(["a", "é", None], 80)})
    X["day"] = pd.date_range("2024-01-01", periods=80, tz="Europe/Paris")
    X["hour"] = pd.date_range("2024-01-01T00:00+05:30", periods=80, freq="h")
    return X, rng.normal(X.x)


def test_plain_trees_predict_as_scikit_learn_does(rng):
    x = np.column_stack(
        [rng.normal(size=600), rng.integers(3, size=600), 1 + rng.random(600) / 1e5]
    )
    y = rng.normal(x[:, 0] * x[:, 1])
    forest = ExtraTreesRegressor(7, random_state=0).fit(x[:300], y[:300])
    boosting = HistGradientBoostingRegressor(max_iter=20).fit(x[:300], y[:300])
    assert_array_equal(
        Forest(Trees.of_estimators(forest.estimators_)).predict(x), forest.predict(x)
    )
    plain = BoostedTrees(Trees.of_histogram_boosting(boosting))
    assert_array_equal(plain.predict(x), boosting.predict(x))


@pytest.mark.parametrize("kind", FITS)
def test_a_loaded_model_gives_the_same_quantiles(table, path, kind):
    X, y = table
    model = FITS[kind](X[:60], y[:60])
    save_model(model, path)
    save_model(load_model(path), path)
    loaded = load_model(path)
    assert_array_equal(loaded.predict_forecast(X).quantiles, model.predict_forecast(X).quantiles)
    with zipfile.ZipFile(path) as archive:
        assert {Path(name).suffix for name in archive.namelist()} == {".json", ".npy"}
        assert json.loads(archive.read("model.json"))["versions"]["torch"] == version("torch")


def test_what_cannot_be_saved_is_refused(table, path):
    X, y = table
    for model, message in [
        (MAQRRegressor(Ridge()), "not a MAQRRegressor"),
        (AutoQuantileRegressor(), "not fitted"),
        (QuantileEnsemble(NETWORK, cv=ShuffleSplit(2)).fit(X, y), "holds a ShuffleSplit"),
    ]:
        with pytest.raises(ValueError, match=message):
            save_model(model, path)
    assert not path.exists()


def test_the_command_sends_a_model_from_python_back_there(table, path, capsys):
    save_model(FITS["published"](*table), path)
    table[0].to_csv("new.csv")
    assert main(["forecast", "--model", str(path), "--new", "new.csv", "--out", "out.csv"]) == 1
    assert "load_model" in capsys.readouterr().err


def test_a_pickle_from_other_versions_forecasts_as_it_did(path):
    expected = pd.read_csv(OLD.with_suffix(".csv"))
    expected[["x", "kind", "day"]].to_csv("new.csv", index=False)
    assert main(["forecast", "--model", str(OLD), "--new", "new.csv", "--out", "out.csv"]) == 0
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected.drop(columns="site"))


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def pickled(content):
    return b"calibthesis model 1\n" + zlib.compress(content)


def archived(content, *arrays):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("model.json", json.dumps({"content": content}))
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w") as file:
                np.save(file, array)
    return b"calibthesis model 2\n" + packed.getvalue()


def in_a_tensor(payload):
    argument = pickle.BINBYTES + len(payload).to_bytes(4, "little") + payload
    return b"ctorch.storage\n_load_from_bytes\n(" + argument + b"tR."


LOOP = dict.fromkeys(["roots", "children", "feature", "threshold", "value"], {"array": "0.npy"})  # noqa: RUF024


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickled(pickle.dumps({"predictor": MakesFolder()})), "mkdir', which is no part"),
        (pickled(in_a_tensor(pickle.dumps(MakesFolder(), 2))), "other than numbers"),
        (pickled(pickle.dumps(Ridge())), "Ridge', which is no part"),
        (pickled(b"\x80\x04ccalibthesis.quantile._blend\nnp.load\n."), "no part of a model"),
        (archived({"os.mkdir": {"path": "ran"}}), "no part of a model"),
        (archived({"array": "0.npy"}, np.array([MakesFolder()])), "cannot be loaded"),
        (archived({"Trees": LOOP | {"precision": "float32"}}, np.zeros((1, 2), int)), "parent"),
    ],
    ids=["call", "tensor", "class", "attribute", "kind", "array", "loop"],
)
def test_a_file_that_names_anything_else_is_refused(path, content, message):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=message):
        load_model(path)
    assert not Path("ran").exists()
