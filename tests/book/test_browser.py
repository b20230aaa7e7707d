"""Reads the book in Chromium, and in JupyterLab on loopback. Run it with ``make browser``."""

import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import nbformat
import pytest
import yaml
from bs4 import BeautifulSoup
from playwright.sync_api import expect
from pypdf import PdfReader

from calibthesis.pipeline import lab
from calibthesis.pipeline.browser import load, offline_page, print_to_pdf
from calibthesis.pipeline.report import SMALLEST_TEXT
from calibthesis.plots._style import DPI

BOOK = Path(__file__).resolve().parents[2] / "book"
SITE = BOOK / "_build" / "html"
CONTENTS = yaml.safe_load((BOOK / "_toc.yml").read_text())
ENTRIES = [entry for part in CONTENTS["parts"] for entry in part["chapters"]]
PAGES = ["index", *(e["file"] for entry in ENTRIES for e in (entry, *entry.get("sections", [])))]
CHAPTERS = [name for name in PAGES if name.startswith("chapters/")]


def has_slider(name):
    return "-slider" in (BOOK / f"{name}.ipynb").read_text("utf-8")


@pytest.fixture(scope="module")
def tab():
    with offline_page() as page:
        yield page


@cache
def anchors(file):
    return {tag["id"] for tag in BeautifulSoup(file.read_text("utf-8"), "html.parser")(id=True)}


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_whole(tab, name):
    faults = []
    tab.on("requestfailed", lambda request: faults.append(request.url))
    tab.on("pageerror", lambda error: faults.append(error.message))
    tab.set_viewport_size({"width": 390, "height": 800})
    load(tab, SITE / f"{name}.html")
    assert not faults

    assert tab.locator("article .math:not(:has(mjx-container))").all_inner_texts() == []
    assert tab.locator("mjx-merror, mjx-mtext[style*='red']").count() == 0
    broken = "images => images.filter(i => !i.naturalWidth || !i.alt).map(i => i.src)"
    assert tab.locator("article img").evaluate_all(broken) == []
    assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth"), "wider than a phone"

    for link in map(urlsplit, tab.locator("a[href]").evaluate_all("all => all.map(a => a.href)")):
        if link.scheme == "file":
            file = Path(unquote(link.path))
            assert file.is_file()
            assert not link.fragment or unquote(link.fragment) in anchors(file), link.geturl()


def test_search_lists_only_pages_that_hold_the_term(tab):
    term = "umbrella"
    tab.goto(f"{(SITE / 'search.html').as_uri()}?q={term}")
    tab.get_by_text("Search finished").wait_for()
    links = tab.locator("#search-results li > a").evaluate_all("all => all.map(a => a.href)")
    listed = {Path(unquote(urlsplit(link).path)) for link in links}
    assert SITE / "chapters" / "decisions.html" in listed
    assert [file for file in listed if term not in file.read_text("utf-8").lower()] == []


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("Eq. 2.8", "The sharpness penalty"),
        ("3.19", "Other convex families"),
        ("Algorithm 4", "HDR recalibration"),
        ("temperature scaling", "ClassRecalibrator"),
        ("Platt scaling", "ClassRecalibrator"),
        ("WIS", "check_score"),
        ("prediction interval", "interval(0.9)"),
    ],
)
def test_search_leads_from_the_fields_words_to_ours(tab, query, found):
    tab.goto(f"{(SITE / 'search.html').as_uri()}?q={quote(query)}")
    tab.get_by_text("Search finished").wait_for()
    tab.locator("#search-results li > a").first.click()
    expect(tab.locator("tr:target, dt:target ~ dd").first).to_contain_text(found)


@pytest.mark.parametrize("name", CHAPTERS)
def test_the_text_of_figures_is_legible_on_a_phone(tab, name):
    tab.set_viewport_size({"width": 390, "height": 800})
    load(tab, SITE / f"{name}.html")
    scales = tab.locator("article figure img:visible").evaluate_all(
        "all => all.map(i => i.getBoundingClientRect().width / i.naturalWidth)"
    )
    assert min(scales) * SMALLEST_TEXT * DPI / 72 >= 10


@pytest.mark.parametrize("name", [name for name in CHAPTERS if has_slider(name)])
def test_a_slider_moves_its_figure_and_paper_gets_a_still_one(tab, name):
    tab.set_viewport_size({"width": 390, "height": 800})
    load(tab, SITE / f"{name}.html")
    figure = tab.locator("figure:has(.slider)").first
    before = figure.locator(".scatterlayer").inner_html()
    figure.locator(".slider-rail-touch-rect").click(position={"x": 220, "y": 5})
    tab.wait_for_function("h => document.querySelector('.scatterlayer').innerHTML != h", arg=before)
    expect(figure.locator("img")).to_be_hidden()
    tab.emulate_media(media="print")
    shown = [figure.locator(part).is_visible() for part in ("img", ".slider")]
    tab.emulate_media(media="screen")
    assert shown == [True, False]


@pytest.mark.parametrize("name", [name for name in PAGES if name.startswith("api/")])
def test_the_copy_button_gives_code_and_a_name_leads_to_its_source(tab, name):
    load(tab, SITE / f"{name}.html")
    tab.evaluate("() => { document.execCommand = () => (window.copied = getSelection() + '') }")
    tab.locator(".doctest button.copybtn").first.dispatch_event("click")
    copied = tab.evaluate("copied")
    assert "import" in copied
    exec(copied, {})
    assert tab.locator("a[href*='_modules/calibthesis/']").count() > 0


@pytest.mark.parametrize("name", PAGES)
def test_nothing_is_clipped(tab, name):
    """Formulas, verdicts and API summaries must fit a phone. Other tables may scroll only there."""
    clipped = "all => all.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.textContent)"
    beyond = (
        "all => all.filter(e => e.firstChild.offsetWidth > e.closest('p').offsetWidth + 1)"
        ".map(e => e.textContent)"
    )
    load(tab, SITE / f"{name}.html")
    tab.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    for width, parts in {
        390: "div.math, div.math > mjx-container, .claim, #provenance .results-table, "
        "section:has(> dl.py) > .pst-scrollable-table-container",
        1280: ".results-table, .pst-scrollable-table-container",
    }.items():
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.locator(f"article :is({parts})").evaluate_all(clipped) == []
        assert tab.locator("article p > span.math > mjx-container").evaluate_all(beyond) == []


def test_paper_shows_every_tab_and_no_folded_code(tab):
    page = tab.context.browser.new_page(offline=True)
    page.emulate_media(media="print")
    for name, parts, shown in [
        ("your-data", ".sd-tab-content", True),
        ("chapters/quantile", ".cell:not(.tag_solution) details.hide", False),
        ("chapters/quantile", ".tag_solution details.hide", True),
    ]:
        load(page, SITE / f"{name}.html")
        assert {part.is_visible() for part in page.locator(parts).all()} == {shown}
    page.close()


@pytest.mark.parametrize("name", [name for name in PAGES if name.startswith("api/")])
def test_the_reference_borrows_no_boilerplate(name):
    text = (SITE / f"{name}.html").read_text("utf-8")
    assert not re.search("overridden by all subclasses|extra representation|Alias for field", text)


@pytest.mark.parametrize("name", [name for name in PAGES if name.startswith("api/")])
def test_no_sentence_is_taken_for_a_type(name):
    """Napoleon reads whatever precedes a colon in the first line of ``Returns`` as a type.

    Our docstrings leave types to the signature, so such a field can only be half a sentence.
    """
    page = BeautifulSoup((SITE / f"{name}.html").read_text("utf-8"), "html.parser")
    fields = [dt for dt in page.select("dl.field-list > dt") if dt.text.startswith("Return type")]
    assert [field.find_next_sibling("dd").text for field in fields] == []


def test_a_pdf_has_contents_and_no_link_to_this_disk(tmp_path):
    links = '<a href="rows.csv">rows</a> <a href="https://example.org/">source</a>'
    chapter = '<section style="break-before: page; height: 1500px"><h2>{}</h2></section>'.format
    chapters = f'<div class="toctree-wrapper">{chapter("First")}{chapter("Second one")}</div>'
    restless = "<script>onafterprint = () => title.style.height = '3000px'</script>"
    (tmp_path / "page.html").write_text(f"<h1 id='title'>Book</h1>{links}{chapters}{restless}")
    # Playwright allows one session in a thread, and the fixture may hold one.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(print_to_pdf, tmp_path / "page.html", tmp_path / "page.pdf").result()
    found = re.findall(rb"/URI \((.*?)\)", (tmp_path / "page.pdf").read_bytes())
    assert found == [b"https://example.org/"]
    pages = [page.extract_text() for page in PdfReader(tmp_path / "page.pdf").pages]
    assert "Second one" in pages[int(re.search(r"Second one\s*(\d)", pages[0])[1]) - 1]
    assert "Second one4" in pages[0]


@pytest.mark.parametrize("name", [name for name in PAGES if not name.startswith("api")])
def test_every_class_in_the_prose_is_a_link(name):
    classes = {
        anchor.rpartition(".")[2]
        for page in (SITE / "api").glob("*.html")
        for anchor in anchors(page)
        if re.fullmatch(r"calibthesis\.([a-z]+\.)*[A-Z]\w+", anchor)
    }
    page = BeautifulSoup((SITE / f"{name}.html").read_text("utf-8"), "html.parser")
    plain = [code.text for code in page.select("article p code:not(a code)")]
    assert classes
    assert [text for text in plain if text.rpartition(".")[2] in classes] == []


def test_a_chapter_links_its_names_terms_and_verdicts(tab):
    load(tab, SITE / "chapters" / "quantile.html")
    assert tab.locator("a[href$='#calibthesis.quantile.QuantileSearch']").count() > 0
    assert tab.locator("a[href$='glossary.html#term-pinball-loss']").count() == 1
    verdicts = tab.locator(".claim a[href$='claims.html#how-a-claim-is-decided']")
    assert verdicts.count() == tab.locator(".claim").count() > 0


@pytest.mark.parametrize("name", CHAPTERS)
def test_a_downloaded_chapter_needs_only_jupyter(name):
    published = nbformat.read(BOOK / f"{name}.ipynb", as_version=4).cells
    downloaded = nbformat.read(SITE / "_sources" / f"{name}.ipynb", as_version=4).cells

    def sources(cells, kind):
        return [cell.source for cell in cells if cell.cell_type == kind]

    assert sources(downloaded, "code") == sources(published, "code")
    written, shown = ("\n".join(sources(cells, "markdown")) for cells in (published, downloaded))
    assert not re.search(r"\{(glue|cite|eq|prf)\b", shown)
    assert shown.count('src="data:image/png') == written.count("{glue:figure}")


NOTEBOOK = """\
# %% [markdown]
# The weight is {glue:text}`weight`, in {eq}`eq-loss`.
#
# $$ \\lambda x $$ (eq-loss)

# %%
import matplotlib.pyplot as plt
import pandas as pd

from calibthesis.pipeline.report import Chapter

chapter = Chapter("tiny")

# %% tags=["parameters"]
weight = chapter.parameters["weight"]

# %%
def losses(weight):
    return pd.DataFrame({"loss": [weight, 2 * weight]})


rows = chapter.study("losses", losses, weight)
chapter.figure("picture", rows.plot().figure)
chapter.table("rows", rows)
chapter.quote(weight=weight)
chapter.finish()

# %% [markdown]
# ```{glue:figure} picture
# :name: fig-picture
#
# A caption.
# ```
#
# ```{glue} rows
# ```
"""


def test_run_all_in_jupyterlab_shows_a_chapter_with_the_readers_edit(tab, tmp_path, monkeypatch):
    for folder in ("src/calibthesis", "notebooks"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "notebooks/tiny.py").write_text(NOTEBOOK)
    (tmp_path / "params.yaml").write_text("tiny: {default: {weight: 0.5}}")
    monkeypatch.chdir(tmp_path)
    for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--expose-app-in-browser",
    ]
    options += ["--LabApp.news_url=", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    arguments, variables = lab.command(copy := lab.prepare("tiny"), options)
    with subprocess.Popen(arguments, env=variables) as server:
        page = tab.context.browser.new_page(viewport={"width": 1200, "height": 2400})
        try:
            while not (tmp_path / f"jupyter/jpserver-{server.pid}-open.html").exists():
                assert server.poll() is None
                time.sleep(0.2)
            found = json.loads((tmp_path / f"jupyter/jpserver-{server.pid}.json").read_text())
            page.set_default_timeout(120_000)
            page.goto(f"{found['url']}lab/tree/tiny.ipynb?token={found['token']}")
            page.get_by_text("calibthesis | Idle").wait_for()
            page.locator(".cm-content", has_text="weight = 0.5").fill("weight = 0.125")
            page.get_by_role("menuitem", name="Run", exact=True).click()
            page.get_by_text("Run All Cells", exact=True).click()
            shown = page.locator(".jp-OutputArea-output")
            shown.get_by_role("cell", name="0.250").wait_for()
            expect(shown.get_by_text("The weight is 0.125, in (1).")).to_be_visible()
            expect(shown.locator("mjx-container")).to_have_count(1, timeout=60_000)
            assert shown.locator("img").evaluate("image => image.naturalWidth") > 0
            assert "glue" not in page.locator(".jp-Notebook").inner_text()
            page.evaluate("async () => { await jupyterapp.commands.execute('docmanager:save') }")
        finally:
            page.close()
            server.terminate()
    assert lab.prepare("tiny") == copy
    assert "weight = 0.125" in copy.read_text("utf-8")
    assert not (tmp_path / "results").exists()
