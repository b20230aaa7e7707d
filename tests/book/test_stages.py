import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from dvc.repo import Repo

from calibthesis.pipeline import lab, project, stages
from calibthesis.pipeline.parameters import check_parameters

ROOT = Path(__file__).resolve().parents[2]
every_chapter = pytest.mark.parametrize("chapter", project.chapters())


def test_dvc_yaml_is_current():
    assert (ROOT / "dvc.yaml").read_text() == stages.describe(), "run make stages"


NOTEBOOK = """\
# %% [markdown]
# Prose.

# %% tags=["remove-cell"]
size = 1  # hidden
"""
WRITER = """\
import pathlib, sys
names = ["claims.json", "metrics.json", "provenance.json", "verdicts.json", "tables/rows.csv"]
for name in ["book/chapters/tiny.ipynb", *(f"results/tiny/{name}" for name in names)]:
    pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(name).write_text('{"core_minutes_in_trials": 0}')
"""


def test_the_chapters_called_stale_are_those_that_dvc_reruns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "site"))
    for folder in ("src/calibthesis", "notebooks"):
        Path(folder).mkdir(parents=True)
    Path("notebooks/tiny.py").write_text(NOTEBOOK)
    Path("params.yaml").write_text("tiny: {default: {size: 4}}")
    Path("write.py").write_text(WRITER)
    Repo.init(no_scm=True).close()
    shutil.copy(ROOT / ".dvcignore", ".")
    shutil.copy(ROOT / ".dvc" / "config", ".dvc/config.local")
    tiny = yaml.safe_load(stages.describe())["stages"]["tiny"]
    tiny["cmd"] = f"{sys.executable} -S write.py"
    Path("dvc.yaml").write_text(yaml.safe_dump({"stages": {"tiny": tiny}}))

    def reruns(file, text):
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_text(text)
        announced = stages.stale()
        stages.main("fingerprint")
        with Repo() as repo:
            assert [stage.name for stage in repo.reproduce(run_cache=False)] == announced
        return bool(announced)

    assert reruns("notebooks/tiny.py", NOTEBOOK)
    assert not reruns("notebooks/tiny.py", NOTEBOOK.replace("hidden", "other"))
    assert not reruns("results/tiny/tables/.ipynb_checkpoints/rows.csv", "")
    assert not reruns("results/tiny/tables/.DS_Store", "")
    assert reruns("results/tiny/tables/rows.csv", "altered")
    assert reruns("params.yaml", "tiny: {default: {size: 5, odd: [1.0e-5, 'no', '010', '1:30']}}")
    assert not reruns("results/tiny/tables/.DS_Store", "DVC's lock spells those in its own way")
    assert reruns("notebooks/tiny.py", NOTEBOOK.replace("Prose", "Other"))
    Path("notebooks/tiny.py").write_text(NOTEBOOK.replace("= 1", "= 2"))
    assert stages.status().startswith("Out of date: tiny (1 min).")


def test_a_wrong_python_is_refused_before_anything_is_installed(tmp_path):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "old.py").write_text("import sys; sys.version_info = 3, 10, 4; exec(sys.argv[2])")
    command = ["make", "env", f"PYTHON={sys.executable} old.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode
    assert "needs Python 3.11.2 to 3.14, not 3.10.4" in result.stderr
    assert not (tmp_path / ".venv").exists()


@every_chapter
def test_profiles_change_only_parameters_that_the_default_has(chapter):
    for profile in project.PROFILES:
        assert project.parameters(chapter, profile).keys() == project.parameters(chapter).keys()
        check_parameters(chapter, project.parameters(chapter, profile))


@every_chapter
def test_a_notebook_takes_every_parameter_from_its_chapter(chapter):
    source = project.notebook_path(chapter).read_text("utf-8")
    taken = re.findall(r'^(\w+) = chapter.parameters\["\1"\]$', source, re.MULTILINE)
    assert sorted(taken) == sorted(project.parameters(chapter))


@every_chapter
def test_a_readers_copy_holds_nothing_that_only_the_book_renders(chapter):
    text = "\n".join(cell.source for cell in lab.notebook(chapter).cells)
    assert not re.findall(r"```\{.*|\{[a-z:]+\}`.*|\(eq-.*|\]\([^:)]*\.(?:md|ipynb).*", text)


def test_dvc_plots_name_published_columns():
    for plot in yaml.safe_load(stages.describe())["plots"]:
        ((file, axes),) = plot.items()
        assert {axes["x"], axes["y"], "method", "metric"} <= set(pd.read_csv(ROOT / file, nrows=0))
