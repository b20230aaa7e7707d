"""What was written against a release, or stored by it, still works. Each has a folder."""

import inspect
import json
import lzma
import pickle
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator

from calibthesis.pipeline.agreement import compare

RELEASED = Path(__file__).with_name("released")
LATEST = RELEASED / "258e23b"
record = runpy.run_path(str(RELEASED / "record.py"))
each_release = pytest.mark.parametrize(
    "release", sorted(f.parent for f in RELEASED.glob("*/flags.json")), ids=lambda f: f.name
)


def read(release, name):
    return json.loads((release / f"{name}.json").read_text("utf-8"))


def pickles(release):
    return pickle.loads(lzma.decompress((release / "pickles.xz").read_bytes()))


def accepts(new, old):
    """Old parameters keep their names and places, optional ones stay so, and new ones are so."""
    now = {name: (kind, optional) for name, kind, optional in new}
    places = [name for name, kind, _ in old if kind.startswith("POSITIONAL")]
    added = [now[name] for name in now.keys() - {name for name, *_ in old}]
    return (
        list(now)[: len(places)] == places
        and all(now.get(name) in [(kind, True), (kind, optional)] for name, kind, optional in old)
        and all(optional or kind.startswith("VAR") for kind, optional in added)
    )


@each_release
def test_calls_still_work(release):
    new, old = record["signatures"](read(release, "modules")), read(release, "signatures")
    assert [name for name in old if name not in new or not accepts(new[name], old[name])] == []
    name = "calibthesis.metrics.calibration_test"
    assert not accepts(new[name][1:], old[name])
    assert not accepts([[parameter, kind, False] for parameter, kind, _ in new[name]], old[name])


@each_release
def test_commands_still_work(release):
    new, old = record["flags"](), read(release, "flags")
    for flag, (values, _) in old.items():
        assert new[flag][0] == values or (values, new[flag][0]) == (None, "?"), flag
    commands = {flag.split()[0] for flag in old}
    needed = [
        flag for flag, (_, required) in new.items() if required and flag.split()[0] in commands
    ]
    assert all(old[flag][1] for flag in needed)


@each_release
def test_pickles_give_what_they_did(release):
    for name, (content, expected) in pickles(release).items():
        stored = pickle.loads(content)
        if isinstance(stored, BaseEstimator):
            assert type(stored).__name__ in repr(stored)  # which reads every parameter
        assert_allclose(record["use"](name, stored), expected, 1e-4, 1e-5, err_msg=name)


def test_the_record_holds_every_class_that_could_be_stored():
    released = read(LATEST, "signatures")
    classes = {
        value.__name__
        for path, value in record["public"](read(LATEST, "modules")).items()
        if path in released and inspect.isclass(value) and not inspect.isabstract(value)
    }
    # Two are only for subclassing, and a trainer stores its model and not itself.
    assert classes - pickles(LATEST).keys() == {"Utility", "MomentUtility", "ProperTrainer"}


@pytest.mark.parametrize(
    "model", sorted(RELEASED.glob("*/models/*.model")), ids=lambda f: f"{f.parts[-3]}-{f.stem}"
)
def test_saved_models_forecast_as_they_did(model, tmp_path):
    written = record["forecast_command"](tmp_path, "--model", model)
    pd.testing.assert_frame_equal(written, pd.read_csv(model.with_suffix(".csv")), atol=1e-4)


@each_release
def test_every_stored_number_and_verdict_is_read(release, tmp_path):
    """Each is changed in a copy, in turn, and the comparison must notice just that one."""
    folder, copy = release / "results", tmp_path / "results"
    metrics, claims = read(folder, "metrics"), read(folder, "claims")

    def differing(name, content):
        shutil.copytree(folder, copy, dirs_exist_ok=True)
        (copy / f"{name}.json").write_text(json.dumps(content))
        return [check.item for check in compare(folder, copy, exact=True) if not check.agrees]

    assert differing("metrics", metrics) == []
    for name in metrics.keys() - {"version"}:
        assert differing("metrics", metrics | {name: metrics[name] + 1}) == [name]
    for claim in claims["claims"]:
        other = "inconclusive" if claim["verdict"] == "supported" else "supported"
        changed = [c | {"verdict": other} if c is claim else c for c in claims["claims"]]
        assert differing("claims", claims | {"claims": changed}) == [claim["id"]]


@each_release
def test_results_keep_their_fields(release):
    for name in ("claims", "provenance"):
        old = read(release / "results", name)
        fields = set.intersection(*map(set, old.get("claims", [{}])))
        for file in Path(__file__).parents[2].glob(f"results/*/{name}.json"):
            new = read(file.parent, name)
            assert new["version"] >= old["version"]
            assert new.keys() >= old.keys()
            assert all(claim.keys() >= fields - {"effect"} for claim in new.get("claims", []))


def test_a_moved_class_opens_before_anything_is_imported():
    content = pickles(LATEST)["CalibrationTest"][0]
    assert b"metrics._chance" in content
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer))"
    shown = subprocess.check_output([sys.executable, "-c", program], input=content)
    assert shown.startswith(b"CalibrationTest(error=")
