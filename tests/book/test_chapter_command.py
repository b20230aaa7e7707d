import json
import sys

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from calibthesis.cli import chapter, main
from calibthesis.data.load import load_regression

NOTEBOOK = """\
# %%
import os, sys
import torch
from calibthesis.pipeline.report import Chapter

chapter = Chapter("tiny")

# %% tags=["parameters"]
size = chapter.parameters["size"]

# %%
print(os.getpid(), file=sys.stderr)
chapter.finish(size=size)
if size == 99:
    os._exit(1)
if size == 98:
    raise torch.OutOfMemoryError("the GPU is\\nfull")
"""


@pytest.fixture
def book(tmp_path, monkeypatch):
    """A checkout with one tiny chapter, and a user's kernel that must not be started."""
    root = tmp_path / "checkout"
    (root / "src" / "calibthesis").mkdir(parents=True)
    (root / "notebooks").mkdir()
    (root / "notebooks" / "tiny.py").write_text(NOTEBOOK)
    (root / "params.yaml").write_text("tiny: {default: {size: 4}, smoke: {size: 2}}")
    kernel = tmp_path / "jupyter" / "kernels" / "python3"
    kernel.mkdir(parents=True)
    (kernel / "kernel.json").write_text(
        '{"argv": ["false"], "display_name": "", "language": "python"}'
    )
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    monkeypatch.chdir(root)
    return root


def published(root):
    return {p: p.read_bytes() for part in ("book", "results") for p in (root / part).rglob("*.*")}


def warning_and_command(root):
    """Whether the page starts with a warning, and the command that its provenance names."""
    top = json.loads((root / "book/chapters/tiny.ipynb").read_text())["cells"][0]
    provenance = json.loads((root / "results/tiny/provenance.json").read_text())
    return "not the published run" in "".join(top["source"]), provenance["command"]


def test_published_results_change_only_on_a_successful_default_run(book, capsys):
    """Every run starts a kernel, which is slow, so each is checked for several things."""
    assert main(["chapter", "tiny"]) == 0
    before = published(book)
    assert json.loads(before[book / "results/tiny/metrics.json"]) == {"version": 1, "size": 4}
    assert warning_and_command(book) == (False, "make verify NAME=tiny")

    assert main(["chapter", "tiny", "--set", "size=7"]) == 0
    *_, count, _, _, _, row = capsys.readouterr().out.strip().splitlines()
    assert count == "Of 1 headline numbers and verdicts, 1 moved."
    assert row.split() == ["size", "4", "7"]
    warns, command = warning_and_command(book / "build/custom")
    assert warns
    assert "--set size=7" in command

    assert main(["chapter", "tiny", "--profile", "smoke", "--set", "size=7"]) == 0
    assert capsys.readouterr().out.split()[-3:] == ["size", "2", "7"]
    assert main(["chapter", "tiny", "--set", "size=98", "--out", "."]) == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert "tiny.py, cell at line 12: OutOfMemoryError: the GPU is full" in last
    assert main(["chapter", "tiny", "--set", "size=99", "--out", "."]) == 1
    assert "the kernel died" in capsys.readouterr().err
    assert published(book) == before

    assert main(["chapter", "tiny"]) == 0
    assert published(book) == before
    assert not list(book.glob(".running*"))


def test_a_chapter_loads_a_readers_own_table(book, tmp_path, monkeypatch, capsys):
    rng = np.random.default_rng(0)
    houses = pd.DataFrame({"area": rng.uniform(size=300), "price": rng.uniform(size=300)})
    houses = houses.assign(town=rng.choice(["a", "b"], 300), id=[f"no. {k}" for k in range(300)])
    houses.loc[0, "price"] = houses.loc[1, "area"] = np.nan
    houses.to_csv(tmp_path / "houses.csv", index=False, sep=";", decimal=",")
    monkeypatch.setenv("CALIBTHESIS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setitem(chapter._TABLES, "tiny", ["datasets"])
    (book / "params.yaml").write_text("tiny: {default: {size: 4, datasets: [yacht], max_rows: 9}}")

    table = "--table", str(tmp_path / "houses.csv"), "Price"
    assert main(["chapter", "tiny", *table, "--set", "max_rows=250"]) == 0
    assert "samples 250 rows" in capsys.readouterr().out
    (name,) = json.loads((book / "build/custom/results/tiny/provenance.json").read_text())["data"]
    X, y = load_regression(name)
    kept = houses[1:]
    np.testing.assert_allclose(y, kept.price)
    expected = kept.area.fillna(kept.area.median()), kept.town == "a", kept.town == "b"
    np.testing.assert_allclose(X, np.transpose(expected))
    assert not (book / "results").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["chapter", "huge"], "must be one of 'tiny'"),
        (["chapter", "tiny", "--profile", "huge"], "the profile must be one of"),
        (["chapter", "tiny", "--set", "sise=1"], "declares no parameter 'sise'"),
        (["chapter", "tiny", "--set", "size=large"], "size must be a whole number"),
        (["chapter", "tiny", "--set", "size"], "KEY=VALUE"),
        (["chapter", "tiny", "--set", "size=[1"], "YAML value"),
        (["chapter", "tiny", "--table", "a.csv", "y"], "with --table, the chapter must be one of"),
        (["chapter", "hdr", "--table", "params.yaml"], "two or more target columns"),
        (["fetch", "cement"], "the data set must be one of"),
    ],
)
def test_bad_arguments_get_one_line_and_write_nothing(book, capsys, arguments, message):
    before = set(book.rglob("*"))
    assert main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert set(book.rglob("*")) == before


PAGE = """\
# %% [markdown]
# # A tiny chapter
#
# Its size is {glue:text}`size`, and $x^2$ is a formula. See [the manual](../library.md).

# %%
import matplotlib.pyplot as plt
from myst_nb import glue

from calibthesis.pipeline.report import Chapter

chapter = Chapter("tiny")
size = chapter.parameters["size"]
glue("size", size, display=False)
plt.plot([0, 1])
plt.show()
chapter.finish(size=size)
"""


def test_a_chapter_run_elsewhere_gets_a_page_of_its_own(book, tmp_path):
    (book / "notebooks" / "tiny.py").write_text(PAGE)
    assert main(["chapter", "tiny", "--out", str(tmp_path / "empty")]) == 0
    page = BeautifulSoup((tmp_path / "empty" / "tiny.html").read_text("utf-8"), "html.parser")
    assert page.title.text == "A tiny chapter"
    assert "Its size is 4," in page.body.text
    assert [element["src"][:15] for element in page.select("[src]")] == ["data:image/png;"]
    links = [tmp_path / "empty" / link["href"] for link in page.select("a[href]")]
    assert tmp_path / "empty/results/tiny/metrics.json" in links
    assert all(link.is_file() for link in links)


def test_a_missing_extra_is_named(book, monkeypatch, capsys):
    failing = "raise ModuleNotFoundError(\"No module named 'transformers'\")"
    (book / "notebooks" / "tiny.py").write_text(NOTEBOOK.replace("import os, sys", failing))
    assert main(["chapter", "tiny"]) == 1
    assert "calibthesis[language]" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "papermill", None)
    assert main(["chapter", "tiny"]) == 1
    assert "calibthesis[book]" in capsys.readouterr().err
