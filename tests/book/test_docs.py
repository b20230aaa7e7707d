"""Runs the examples of the documentation as they are printed."""

import contextlib
import io
import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
import torch

from calibthesis.cli import main

ROOT = Path(__file__).resolve().parents[2]


def run_examples(page, folder, names=None):
    """Runs a page's Python and commands in order, and returns what each one printed."""
    blocks = re.findall(r"```(python|bash)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    names, printed = {} if names is None else names, {}
    with contextlib.chdir(folder), torch.random.fork_rng(devices=[]):
        for language, code in blocks:
            commands = re.findall(
                r"^calibthesis ((?:audit|compare|forecast) .*)", code, re.MULTILINE
            )
            for example in [code] if language == "python" else commands:
                with contextlib.redirect_stdout(io.StringIO()) as output:
                    if language == "python":
                        exec(example, names)
                    else:
                        assert main(shlex.split(example, comments=True)) == 0, example
                printed[example] = output.getvalue()
    return printed


def read_out(page, folder, names=None):
    """All that a page prints, and the percentages in it by their labels."""
    text = "".join(run_examples(f"book/{page}.md", folder, names).values())
    return text, {k: int(v) for k, v in re.findall(r"^(\w+): (\d+)%", text, re.MULTILINE)}


def test_the_guide_says_what_its_examples_show(tmp_path):
    printed = run_examples("book/your-data.md", tmp_path)

    def audit_of(file):
        return next(text for line, text in printed.items() if line.startswith(f"audit {file}"))

    assert "intervals are too narrow" in audit_of("forest_calibration")
    assert re.search(
        r"where age > \d+, the predictions are too high", audit_of("forest_calibration")
    )
    assert re.search(r"local: where age ≤ .* area ≤ .* too low\.", audit_of("corrected.csv"))
    assert re.search(r"miscalibrated .*\ncovered: (8[7-9]|9[0-3])%", "".join(printed.values()))
    assert "too narrow" in (tmp_path / "report.html").read_text("utf-8")
    assert "3 quantiles from 0.05 to 0.95" in audit_of("lightgbm_calibration")
    assert json.loads(audit_of("torch_calibration"))["columns"] == ["mean", "std"]
    for file in ("corrected.csv", "priced.csv"):
        rows = pd.read_csv(tmp_path / file)
        held = rows.price.between(rows["q0.05"], rows["q0.95"]).mean()
        assert held == pytest.approx(0.9, abs=0.04)
        assert f"the 90% interval holds {held:.1%}" in audit_of(file)


@pytest.mark.parametrize(
    ("page", "shown"), [("README.md", "Worst group"), ("book/library.md", "calibration_error")]
)
def test_the_examples_run(page, shown, tmp_path):
    assert shown in "".join(run_examples(page, tmp_path).values())


def test_the_page_on_classes(tmp_path):
    printed, _ = read_out("classes", tmp_path, names := {})
    assert "The probability of class fraud is too high" in printed
    scores, outcomes = names["scores"], names["outcomes"]
    assert (scores.removable > 0.2 * scores.score).all()
    covered = names["sets"].groupby(names["y"][names["test"]]).mean().to_numpy().diagonal()
    assert covered == pytest.approx(0.9, abs=0.05)
    assert outcomes["repaired"]["paid"] < outcomes["forest"]["paid"]
    assert outcomes["repaired"]["predicted"] == pytest.approx(
        outcomes["repaired"]["paid"], rel=0.15
    )


def test_the_page_on_series(tmp_path):
    printed, held = read_out("series", tmp_path)
    assert [held["backtest"], held["online"]] == pytest.approx([90, 90], abs=4)
    assert held["later"] < 50
    assert "from its own past and temperature." in printed
    assert "Calibration is drifting over time" in printed
    for file in ("quantiles.csv", "corrected.csv"):
        out = pd.read_csv(tmp_path / file)
        assert out.sales.between(out["q0.05"], out["q0.95"]).mean() > 0.8


def test_the_page_on_paths(tmp_path):
    printed, held = read_out("paths", tmp_path)
    assert held.pop("raw") < 20
    assert held == pytest.approx({"recalibrated": 90, "band": 90, "region": 90}, abs=4)
    band, region = map(float, re.findall(r"of size (.*)", printed))
    assert region < band / 2
    assert "tea and cake together: miscalibrated" in printed
    assert printed.count("consistent with being calibrated") == 2


def test_the_pages_on_files_and_comparing(tmp_path):
    printed, _ = read_out("files", tmp_path)
    assert "200 rows: cases against 3 quantiles from 0.1 to 0.9" in printed
    assert "matched on 'week'" in printed
    assert "Better than old: new." in read_out("comparing", tmp_path)[0]
