import json
import shutil

import numpy as np
import pandas as pd
import pytest

from calibthesis.cli import main
from calibthesis.pipeline import verify
from calibthesis.pipeline.agreement import compare, same_machine

NOTEBOOK = """\
# %% [markdown]
# # Tiny

# %%
from calibthesis.pipeline.report import Chapter

chapter = Chapter("tiny")

# %% tags=["parameters"]
size = chapter.parameters["size"]

# %%
chapter.finish(size=size)
"""


def test_an_altered_number_fails_verification_and_is_left_as_it_was(tmp_path, monkeypatch, capsys):
    (tmp_path / "src" / "calibthesis").mkdir(parents=True)
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "notebooks" / "tiny.py").write_text(NOTEBOOK)
    (tmp_path / "params.yaml").write_text("tiny: {default: {size: 4}}")
    monkeypatch.chdir(tmp_path)
    assert main(["chapter", "tiny"]) == 0
    published, altered = tmp_path / "results/tiny/metrics.json", '{"version": 1, "size": 4.00001}'
    published.write_text(altered)
    assert verify.main([]) == "verify: results differ in tiny"
    assert "MISMATCH" in capsys.readouterr().out
    assert published.read_text() == altered
    assert "must be one of 'tiny'" in verify.main([".."])


def results(folder, seed=0, shift=0.0, error=0.5, verdict="supported", seconds=1.0):
    """A results folder with a hundred cells of five seeds each."""
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "tables").mkdir(parents=True)
    documents = {
        "metrics": {"version": 1, "error": error},
        "claims": {"claims": [{"id": "claim", "verdict": verdict}]},
        "provenance": {"tolerances": {"error": 0.1}},
    }
    for name, content in documents.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    rows = pd.MultiIndex.from_product(
        [range(100), ["error", "fit_seconds"], range(5)], names=["size", "metric", "seed"]
    ).to_frame(index=False)
    value = np.random.default_rng(seed).normal(size=len(rows)) + shift * (rows["size"] == 7)
    rows["value"] = np.where(rows.metric == "error", value, seconds)
    rows.to_csv(folder / "tables" / "rows.csv", index=False)
    return folder


@pytest.mark.parametrize(
    ("change", "fails_here", "fails_elsewhere"),
    [
        ({}, [], []),
        ({"seconds": 9.0}, [], []),
        ({"error": 0.55}, ["error"], []),
        ({"error": 0.65}, ["error"], ["error"]),
        ({"verdict": "inconclusive"}, ["claim"], []),
        ({"verdict": "small"}, ["claim"], []),
        ({"verdict": "negligible"}, ["claim"], []),
        ({"verdict": "not supported"}, ["claim"], ["claim"]),
        ({"seed": 1}, ["rows.csv"], []),
        ({"shift": 10}, ["rows.csv"], ["rows.csv"]),
    ],
)
def test_another_machine_may_differ_as_seeds_do(tmp_path, change, fails_here, fails_elsewhere):
    old, new = results(tmp_path / "old"), results(tmp_path / "new", **change)
    for exact, expected in ((True, fails_here), (False, fails_elsewhere)):
        assert [c.item for c in compare(old, new, exact) if not c.agrees] == expected


@pytest.mark.parametrize("exact", [True, False])
def test_whatever_is_missing_on_one_side_is_a_mismatch(tmp_path, exact):
    old, new = results(tmp_path / "old"), results(tmp_path / "new")
    (new / "tables" / "rows.csv").unlink()
    (new / "metrics.json").write_text("{}")
    (new / "claims.json").write_text('{"claims": []}')
    for checks in (compare(old, new, exact), compare(new, old, exact)):
        assert [check.agrees for check in checks] == [False] * 3


@pytest.mark.parametrize(
    ("claim", "agrees"), [("faster-per-second", True), ("saves-time", True), ("sentiment", False)]
)
def test_only_a_verdict_on_time_may_change_on_the_same_machine(tmp_path, claim, agrees):
    for name, verdict in {"old": "supported", "new": "inconclusive"}.items():
        results(tmp_path / name)
        record = {"claims": [{"id": claim, "verdict": verdict}]}
        (tmp_path / name / "claims.json").write_text(json.dumps(record))
    checks = compare(tmp_path / "old", tmp_path / "new", exact=True)
    assert all(check.agrees for check in checks) == agrees


@pytest.mark.parametrize(("torch", "same"), [("2.13.0", True), ("2.13.1+cpu", False)])
def test_a_builds_label_is_not_another_version(tmp_path, torch, same):
    for name, version in {"old": "2.13.0+cpu", "new": torch}.items():
        record = {"hardware": "one", "environment": {"torch": version}}
        (results(tmp_path / name) / "provenance.json").write_text(json.dumps(record))
    assert same_machine(tmp_path / "old", tmp_path / "new") == same


@pytest.mark.parametrize(("timings", "agrees"), [(["fit_seconds"], True), ([], False)])
def test_a_run_that_lists_its_timings_is_not_judged_by_their_names(tmp_path, timings, agrees):
    for name, (seconds, verdict) in {"old": (1, "supported"), "new": (2, "negligible")}.items():
        folder = results(tmp_path / name, seconds=seconds)
        for file, content in {
            "provenance": {"timings": timings},
            "metrics": {"fit_seconds": seconds},
            "claims": {"claims": [{"id": "saves-time", "verdict": verdict, "timed": agrees}]},
        }.items():
            (folder / f"{file}.json").write_text(json.dumps(content))
    checks = compare(tmp_path / "old", tmp_path / "new", exact=True)
    assert [check.agrees for check in checks] == ([True] * 2 if agrees else [False] * 3)


def test_a_curve_without_seeds_may_end_elsewhere_on_another_machine(tmp_path):
    for name, epochs in {"old": 3, "new": 4}.items():
        file = results(tmp_path / name) / "tables" / "rows.csv"
        pd.DataFrame({"epoch": range(epochs), "loss": 0.5}).to_csv(file, index=False)
    for exact in (True, False):
        assert compare(tmp_path / "old", tmp_path / "new", exact)[-1].agrees != exact


def test_a_small_effect_may_not_reverse(tmp_path):
    old, new = (
        results(tmp_path / "a", verdict="small"),
        results(tmp_path / "b", verdict="not supported"),
    )
    assert [c.item for c in compare(old, new, exact=False) if not c.agrees] == ["claim"]
