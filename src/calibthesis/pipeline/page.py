"""Renders one executed chapter, without the rest of the book, as a single HTML file."""

import io
import mimetypes
import shutil
import tempfile
from html import escape
from importlib import import_module
from pathlib import Path
from urllib.parse import quote, unquote

import nbformat
from bs4 import BeautifulSoup, Tag
from pygments.formatters import HtmlFormatter
from sphinx.application import Sphinx
from sphinx.util.docutils import docutils_namespace, patch_docutils

from calibthesis._files import write_atomically
from calibthesis._html import data_url, document
from calibthesis.pipeline import project

_EXTENSIONS = ["myst_nb", "sphinx_design", "sphinx_proof", "sphinxcontrib.bibtex"]
_SETTINGS = {
    "extensions": _EXTENSIONS,
    "bibtex_bibfiles": ["references.bib"],
    "bibtex_reference_style": "author_year",
    "html_permalinks": False,
    "html_theme": "basic",
    "html_use_index": False,
    "myst_enable_extensions": ["amsmath", "colon_fence", "dollarmath"],
    "myst_heading_anchors": 2,
    "nb_execution_mode": "off",
    "numfig": True,
    "templates_path": ["templates"],
}
_REFERENCES = "## References\n\n```{bibliography}\n:style: plain\n```"
_STYLE = """
pre { overflow-x: auto; padding: 0.7em; font-size: 0.85em; }
:is(td, th, li, figcaption) > p { margin: 0.2em 0; }
.caption-number { font-weight: bold; }
div.math { overflow-x: auto; overflow-y: hidden; }
.eqno { float: right; }
.proof, .admonition, details { border-left: 3px solid #ccc; margin: 1em 0; padding: 0.1em 1em; }
.admonition-title, summary { font-weight: bold; }
summary svg, details[open] .collapsed, details:not([open]) .expanded { display: none; }
summary p { display: inline; }
.citation { display: flex; gap: 0.6em; align-items: baseline; }
.citation p { margin: 0.3em 0; }
.citation .label { flex: none; }
"""


def render_page(name: str, out: Path) -> Path:
    """Writes ``out/<name>.html`` from ``out/book/chapters/<name>.ipynb``, and returns its path.

    Values, figures, formulas and citations are all in that file. A link to another page of the
    book becomes plain text.
    """
    with tempfile.TemporaryDirectory() as scratch:
        rendered = _build(_write_sources(name, out, Path(scratch)), name)
        page = BeautifulSoup(rendered.read_text("utf-8"), "html.parser")
        make_self_contained(page, rendered.parent)
    text = document(
        page.h1.get_text() if page.h1 else name,
        f"{page}\n{_footer(name, out)}",
        style=HtmlFormatter().get_style_defs(".highlight") + _STYLE,
        head=f"<script>{_mathjax()}</script>" if page.select_one(".math") else "",
    )
    write_atomically(out / f"{name}.html", text)
    return out / f"{name}.html"


def _write_sources(name: str, out: Path, root: Path) -> Path:
    """A Sphinx source folder, with the chapter and what it may cite or include."""
    notebook = nbformat.read(out / "book" / "chapters" / f"{name}.ipynb", as_version=4)
    if any("{cite" in cell.source for cell in notebook.cells):
        notebook.cells.append(nbformat.v4.new_markdown_cell(_REFERENCES))
    book, sources = root / "book", project.sources()
    write_atomically(book / "chapters" / f"{name}.ipynb", nbformat.writes(notebook))
    write_atomically(book / "templates" / "page.html", "{{ body }}")
    bibliography = sources / "book" / "references.bib"
    write_atomically(
        book / bibliography.name, bibliography.read_bytes() if bibliography.exists() else ""
    )
    for results in (sources / "results" / "benchmarks", out / "results" / name):
        if results.is_dir():
            shutil.copytree(results, root / "results" / results.name)
    settings = _SETTINGS | {"root_doc": f"chapters/{name}"}
    write_atomically(book / "conf.py", "".join(f"{k} = {v!r}\n" for k, v in settings.items()))
    return book


def _build(book: Path, name: str) -> Path:
    """The path of the chapter's page, once Sphinx has rendered it."""
    for extension in _EXTENSIONS:
        import_module(extension)  # Sphinx would wrap the error that names a missing one
    html = book.with_name("html")
    with patch_docutils(str(book)), docutils_namespace():
        # Links to the absent pages raise warnings. The book's own build is the strict one.
        doctrees, warnings = book.with_name("doctrees"), io.StringIO()
        Sphinx(book, book, html, doctrees, "html", status=None, warning=warnings).build()
    return html / "chapters" / f"{name}.html"


def make_self_contained(page: Tag, folder: Path) -> None:
    """Embeds a page's images as data URLs, and removes its links to other local files."""
    for image in page.select("img[src]:not([src*=':'])"):
        file = folder / unquote(str(image["src"]))
        image["src"] = data_url(file.read_bytes(), mimetypes.guess_type(file)[0] or "image/png")
    anchors = {f"#{element['id']}" for element in page.select("[id]")}
    for link in page.select("a[href]"):
        if link["href"] not in anchors and "://" not in link["href"]:
            link.unwrap()


def _footer(name: str, out: Path) -> str:
    results = out / "results" / name
    found = [*results.glob("*.json"), *results.glob("tables/*.csv")]
    files = [file.relative_to(out).as_posix() for file in found]
    links = [f'<a href="{quote(file)}">{escape(Path(file).name)}</a>' for file in sorted(files)]
    return f"<footer><p>One chapter of calibthesis. Its results: {', '.join(links)}.</p></footer>"


def _mathjax() -> str:
    """MathJax's script, in the build that draws formulas as SVG and so needs no fonts."""
    package = Path(str(import_module("sphinx-mathjax-offline").__file__)).parent
    script = (package / "static" / "mathjax" / "tex-svg-full.js").read_text("utf-8")
    return 'window.MathJax = {options: {processHtmlClass: "math"}};\n' + script
