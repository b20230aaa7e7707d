"""Stored studies, in a tiny chapter that runs in this process."""

import hashlib
import json
import linecache
import shutil
import sys
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from calibthesis.cli import main
from calibthesis.data import catalogue
from calibthesis.experiments import own_method
from calibthesis.experiments.lbc import figures
from calibthesis.experiments.lbc import study as lbc
from calibthesis.experiments.quantile import study as quantile
from calibthesis.experiments.quantile import theory
from calibthesis.pipeline import patches, project, provenance, report, spotcheck, studies
from calibthesis.pipeline.estimates import tidy
from calibthesis.pipeline.parameters import check_parameters
from calibthesis.pipeline.store import MANIFEST, Table

NOTEBOOK = """\
# %%
import numpy as np

from calibthesis.pipeline.estimates import level, tidy
from calibthesis.pipeline.report import Chapter

chapter = Chapter("tiny")

# %% tags=["parameters"]
size = chapter.parameters["size"]
names = chapter.parameters["names"]

# %%
SHIFT = 1


def draw(seed):
    return SHIFT + np.random.default_rng(seed).normal()


def noise(names, size):
    return tidy((n, "A", k, {"x": draw(k + len(n))}) for n in names for k in range(size))


def doubled(rows):
    return rows.assign(value=2 * rows.value)


def alone(names):
    return tidy((name, "B", k, {"y": 1 / 3 + k / 100}) for name in names for k in range(5))


rows = chapter.study("noise", noise, names, size, parts=["names"])
chapter.study("doubled", doubled, rows)
chapter.study("alone", alone, names, parts=["names"])
chapter.quote(title="a title")
chapter.finish(mean=level(rows, "x", "A"))
"""
ALL = ["noise", "doubled", "alone"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the notebook after an edit, and returns its chapter. The first run is published."""
    for folder in ("src/calibthesis", "notebooks"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "notebooks/tiny.py").write_text(NOTEBOOK)
    (tmp_path / "params.yaml").write_text("tiny: {default: {size: 4, names: [a, bb]}}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CALIBTHESIS_JOBS", "1")
    monkeypatch.setattr(report, "use_style", lambda: None)
    # A kernel must use the same processor instructions as this process, which publishes.
    monkeypatch.setattr("calibthesis.pipeline.runner.avx2_variables", dict)

    def run(old="", new="", out="new", **overrides):
        assert old in NOTEBOOK
        source, glued, names = NOTEBOOK.replace(old, new), {}, {"__name__": "__main__"}
        settings = {"results": str(tmp_path / out), "overrides": overrides}
        with monkeypatch.context() as patch:
            patch.setenv("CALIBTHESIS_RUN", json.dumps(settings))
            patch.setattr(report, "glue", lambda key, value, display: glued.update({key: value}))
            patch.setitem(linecache.cache, "<cell>", (0, None, source.splitlines(True), "<cell>"))
            exec(compile(source, "<cell>", "exec"), names)
        names["chapter"].glued = glued
        return names["chapter"]

    assert run(out="results/tiny").computed == ALL
    return run


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.*")}


def test_reading_gives_the_same_files_and_keeps_the_machine_that_computed(
    run, tmp_path, monkeypatch
):
    monkeypatch.setattr(provenance, "describe_hardware", lambda: "another machine")
    chapter = run()
    assert chapter.computed == []
    assert contents(tmp_path / "new") == contents(tmp_path / "results/tiny")
    assert "<td>noise, doubled, alone</td>" in chapter.glued["provenance"].data.split("read")[1]
    run(size=5)
    hardware = json.loads((tmp_path / "new/provenance.json").read_text())["hardware"]
    assert hardware.startswith("another machine / ")


@pytest.mark.parametrize(
    ("old", "new", "computed"),
    [
        ("a title", "another", []),
        ("def doubled(rows):", 'def doubled(rows):\n    "A docstring."  # and a comment', []),
        ("for n in names for k in range(size)", "for n in names for k in range(size) ", []),
        ("names, size, parts", "size=size, names=names, parts", []),
        ("SHIFT = 1", "SHIFT = 2", ["noise", "doubled"]),
        (".normal()", ".uniform()", ["noise", "doubled"]),
        ('chapter.parameters["size"]', "5", ["noise", "doubled"]),
        ("2 * rows", "3 * rows", ["doubled"]),
        ("doubled, rows)", "doubled, rows[1:])", ["doubled"]),
        ("alone, names", "alone, names[::-1]", ["alone"]),
    ],
)
def test_an_edit_to_the_notebook_recomputes_just_what_it_could_change(run, old, new, computed):
    assert run(old, new).computed == computed


def test_fresh_computes_everything(run, monkeypatch):
    monkeypatch.setenv("CALIBTHESIS_FRESH", "1")
    assert run().computed == ALL


@pytest.mark.parametrize(
    ("file", "old", "new", "computed"),
    [
        ("tables/alone.csv", "0.33", "0.34", ["alone"]),
        (MANIFEST, '"version": 1', '"version": 2', ALL),
        (MANIFEST, "}", "", ALL),
    ],
)
def test_altered_files_are_not_read(run, tmp_path, file, old, new, computed):
    path = tmp_path / "results/tiny" / file
    path.write_text(path.read_text().replace(old, new))
    assert run().computed == computed


def test_a_study_with_code_that_cannot_be_followed_is_always_computed(run):
    edit = "return rows.assign(value=2 * rows.value)", "import math\n    return rows"
    assert run(*edit).computed == ["doubled"]
    shutil.copytree("new", "results/tiny", dirs_exist_ok=True)
    assert run(*edit).computed == ["doubled"]
    assert studies.Study("x", theory.proposition_2, {"rows": lambda: 1}).key() is None


def test_a_key_follows_the_library_the_experiment_and_the_data(tmp_path, monkeypatch):
    package = shutil.copytree(project.PACKAGE, tmp_path / "calibthesis")
    monkeypatch.setattr(project, "PACKAGE", package)
    study = studies.Study("real", lbc.real, {"names": ["power"], "methods": lbc.METHODS})
    keys = [study.key()]

    def changes():
        keys.append(study.key())
        return keys[-1] != keys[-2]

    for name, added, matters in [
        ("experiments/lbc/figures", "COLOURS = {}", False),
        ("experiments/lbc/study", "QUOTED = {}  # and a comment", False),
        ("experiments/lbc/study", "SHARES = (0.5, 0.5)", True),
        ("experiments/shared/point_losses", "LOSSES = {}", True),  # reached through an argument
        ("metrics/__init__", "def coverage(): ...", True),
    ]:
        with (package / f"{name}.py").open("a") as file:
            file.write(f"{added}\n")
        assert changes() == matters, name
    records = catalogue.catalogue()
    for name, change, matters in [
        ("power", {"about": "Other words."}, False),
        ("yacht", {"files": []}, False),
        ("power", {"files": []}, True),
    ]:
        monkeypatch.setitem(records, name, replace(records[name], **change))
        assert changes() == matters, name


@pytest.mark.parametrize(
    "patch",
    [
        lambda patcher: patcher.setattr(lbc, "SHARES", (0.5, 0.5)),
        lambda patcher: patcher.setitem(lbc.METHODS, "Other", lbc.PointRegressor),
        lambda patcher: patcher.setattr(lbc.PointRegressor, "fit", print, raising=False),
    ],
)
def test_a_change_to_the_package_in_memory_is_refused(monkeypatch, patch):
    study = studies.Study("small", lbc.small_data, {})
    key = study.key()
    with monkeypatch.context() as patcher:
        patcher.setitem(figures.COLOURS, "Ours", "red")
        assert study.key() == key
        patch(patcher)
        with pytest.raises(ValueError, match="was changed in memory"):
            study.key()


def test_what_another_library_caches_on_a_function_is_no_patch(monkeypatch):
    monkeypatch.setattr(Table.rows, "cache", {}, raising=False)
    monkeypatch.setattr(patches, "_first_seen", {})
    patches.remember_modules()
    Table.rows.cache["filled"] = 1
    patches.refuse_patches([Table.__module__])
    monkeypatch.setattr(Table.rows, "__defaults__", (1,))
    with pytest.raises(ValueError, match="Table was changed in memory"):
        patches.refuse_patches([Table.__module__])


def test_a_table_survives_storage(rng):
    rows = pd.DataFrame(
        {
            "double": [*rng.normal(size=2) * 1e-300, np.inf, np.nan],
            "single": rng.normal(size=4).astype("float32"),
            "whole": np.array([1, 2, 3, 2**62 + 1]),
            "flag": [True, False, True, True],
            "text": ["NA", "0.20", 'ℓ2, "quoted"\n', np.nan],
            "level": pd.Categorical(["b", "a", "b", None], ["c", "b", "a"], ordered=True),
            "size": pd.Categorical([10, 2, 2, 10], [10, 2]),
        }
    )
    table = Table.of(rows)
    stored = Table(table.csv, json.loads(json.dumps(table.dtypes)))
    pd.testing.assert_frame_equal(stored.rows(), rows, check_exact=True)
    with pytest.raises(ValueError, match="numbers or text"):
        Table.of(pd.DataFrame({"model": [object()]}))


def forge(folder, name, old, new):
    """Changes a table, and its digest with it."""
    file, manifest = folder / "tables" / f"{name}.csv", folder / MANIFEST
    before = hashlib.sha256(file.read_bytes()).hexdigest()
    file.write_text(file.read_text().replace(old, new))
    after = hashlib.sha256(file.read_bytes()).hexdigest()
    manifest.write_text(manifest.read_text().replace(before, after))


@pytest.mark.parametrize(
    ("old", "new", "fails_here", "fails_elsewhere"),
    [
        ("", "", False, False),
        ("bb,B,0,y,0.33", "bb,B,0,y,0.34", True, False),
        (",y,0.3", ",y,0.9", True, True),
        ("bb,B,0,", "bb,B,7,y,0.3\nbb,B,0,", True, True),
    ],
)
def test_a_spotcheck_sees_a_forged_table(
    run, tmp_path, monkeypatch, old, new, fails_here, fails_elsewhere
):
    forge(tmp_path / "results/tiny", "alone", old, new)
    chapter = run()
    assert chapter.computed == []
    for fails, elsewhere in ((fails_here, False), (fails_elsewhere, True)):
        spotcheck.recompute(chapter, 1)
        found = json.loads((tmp_path / "new/spotcheck.json").read_text())
        assert all(check["agrees"] for check in found["checks"]) != fails
        assert any("another processor" in note for note in found["notes"]) == elsewhere
        assert "5 of 5 parts" in found["notes"][-1]
        assert "(100%)" in found["notes"][-1]
        monkeypatch.setattr(provenance, "describe_hardware", lambda: "another machine")


def test_the_spotcheck_command(run, tmp_path, capsys):
    forge(tmp_path / "results/tiny", "alone", "bb,B,0,y,0.33", "bb,B,0,y,0.34")
    before = contents(tmp_path / "results")
    assert spotcheck.main(["tiny", "1"]) == "spotcheck: results differ in tiny"
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "MISMATCH" in line]
    assert line.startswith("alone.csv, bb")
    assert "from line 7" in line
    assert contents(tmp_path / "results") == before
    (tmp_path / "results/tiny" / MANIFEST).unlink()
    assert "tiny has no stored studies yet" in spotcheck.main(["tiny", "1"])


def test_each_draw_is_new_and_fits_its_time():
    seconds = [*range(1, 41), 500]
    draws = [spotcheck.draw(seconds, 100, workers=2) for _ in range(200)]
    assert {k for drawn in draws for k in drawn} == set(range(40))
    assert all(160 <= sum(seconds[k] for k in drawn) <= 200 for drawn in draws)
    assert spotcheck.draw([900, 700], 100, workers=2) == [1]


MINE = """
import numpy as np
from calibthesis import GaussianForecast

class Flat:
    def fit(self, X, y): self.mean = y.mean() + 0 * X.to_numpy(float).sum()
    def predict_forecast(self, X):
        return GaussianForecast(np.full(len(X), self.mean), np.full(len(X), 3.0))
class Sharp(Flat):
    def predict_forecast(self, X): return GaussianForecast(3 * X.x0, np.ones(len(X)))
class Points(Flat):
    def predict_forecast(self, X): return np.zeros(len(X))
class Needy(Flat):
    def __init__(self, size): ...
class Broken(Flat):
    def fit(self, X, y): 1 / 0
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(MINE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("mine", None)


@pytest.mark.parametrize("name", ["quantile", "lbc"])
def test_a_readers_method_is_judged_beside_the_others(mine, name, tmp_path, monkeypatch, rng):
    x = rng.normal(size=300)
    rows = pd.DataFrame({"x0": x, "town": rng.choice(["a", "b"], 300), "y": rng.normal(3 * x)})
    table = catalogue.add_own(rows, ["y"], "")
    settings = {"datasets": [table], "max_rows": None, "folds": 3, "seed": 0}
    overrides = settings | ({"variant_datasets": [table]} if name == "lbc" else {})
    run = {"results": str(tmp_path / "out"), "overrides": overrides}
    monkeypatch.setenv("CALIBTHESIS_RUN", json.dumps(run))
    monkeypatch.setenv("CALIBTHESIS_JOBS", "1")
    monkeypatch.setattr(report.PROSE, "_passages", {"": None})  # so that glue starts no IPython
    with plt.rc_context():
        chapter = report.Chapter(name)
    chapter.study("real", own_method.study, own_method.load("mine:Flat"), "Flat", name, **settings)
    own_method.compare(chapter, "mine:Sharp")
    assert chapter.results["method"].key is None
    text = (tmp_path / "out/method.txt").read_text("utf-8")
    loss = {"quantile": "Pinball loss", "lbc": "RMSE"}[name]
    assert f"Supported: {loss} is lower with Sharp (yours) than with Flat." in text
    assert (tmp_path / "out/method.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("chapter", "method", "message"),
    [
        ("hdr", "mine:Flat", "with --method, the chapter must be one of"),
        ("lbc", "mine", "takes module:Class"),
        ("lbc", "yours:Flat", "No module named 'yours'"),
        ("lbc", "mine:Round", "no attribute 'Round'"),
        ("lbc", "mine:Needy", "missing 1 required"),
        ("lbc", "mine:Broken", "ZeroDivisionError"),
        ("lbc", "mine:Points", "must return a forecast of 40 rows"),
        ("lbc", "sklearn.linear_model:Ridge", "has no method predict_forecast"),
    ],
)
def test_a_bad_method_gets_one_line_before_any_work(
    mine, tmp_path, capsys, chapter, method, message
):
    assert main(["chapter", chapter, "--method", method]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "build").exists()


def test_a_method_that_no_list_names_is_still_shown():
    methods = ["ℓ2", "New", "Ours"]
    names = ["rmse", "interval_score", "pooled_error", "pooled_expected", "check_score"]
    rows = tidy(("data", m, k, dict.fromkeys(names, 1 + k)) for m in methods for k in range(2))
    assert [text.get_text() for text in figures.real(rows).legends[0].texts] == methods
    assert list(quantile.together(rows).method.unique()) == methods


@pytest.mark.parametrize(
    ("chapter", "name", "value", "message"),
    [
        ("quantile", "sharpness_weights", [0.3], "two or more values"),
        ("quantile", "sharpness_weights", [0.5, 0], "increasing"),
        ("quantile", "sharpness_weights", [0, 2], "at most 1"),
        ("quantile", "sharpness_weights", 0.3, "a list"),
        ("quantile", "datasets", ["cement"], "the data set must be one of"),
        ("quantile", "folds", 1, "at least 2"),
        ("quantile", "max_epochs", 0, "positive"),
        ("quantile", "max_epochs", None, "a whole number"),
        ("quantile", "device", "gpu", "'auto', 'cpu' or"),
        ("lbc", "datasets", ["concrete"], "variant_datasets must be among datasets"),
        ("lbc", "sine_sizes", [50], "a list of 3"),
        ("softmoe", "small", {"dim": 4}, "with the keys"),
        ("scoring", "decays", ["1e-3"], "a number"),
    ],
)
def test_parameters_that_would_fail_later_are_refused(chapter, name, value, message):
    with pytest.raises(ValueError, match=message):
        check_parameters(chapter, project.parameters(chapter) | {name: value})
