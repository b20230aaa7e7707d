"""Makes the notebook behind each chapter's download button readable in plain Jupyter.

Jupyter knows nothing of glue, citations or theorems, so the prose is taken from the rendered page.
"""

from pathlib import Path

import nbformat
from bs4 import BeautifulSoup

from calibthesis.pipeline.page import make_self_contained


def prose(page: Path) -> list[str]:
    """The HTML before, between and after the page's code cells."""
    article = BeautifulSoup(page.read_text("utf-8"), "html.parser").article
    for clutter in article.select(".headerlink, svg"):
        clutter.decompose()
    for formula in article.select(".math"):
        number = formula.select_one(".eqno")
        tag = rf"\tag{{{number.extract().text.strip('()')}}}" if number else ""
        delimiter = "$" if formula.name == "span" else "$$"
        formula.string = f"{delimiter}{formula.text.strip()[2:-2].strip()}{tag}{delimiter}"
    make_self_contained(article, page.parent)
    for cell in article.select("div.cell"):
        cell.replace_with("\0")
    for section in article.select("section"):
        section.unwrap()
    lines = article.decode_contents().splitlines()
    return "\n".join(filter(str.strip, lines)).split("\0")  # a blank line would end the HTML


def rewrite(app, error):
    """Replaces each downloadable notebook's Markdown cells with the rendered prose."""
    if error or app.builder.name != "html":
        return
    for source in Path(app.srcdir).glob("chapters/*.ipynb"):
        notebook = nbformat.read(source, as_version=4)
        code = [cell for cell in notebook.cells if cell.cell_type == "code"]
        passages = iter(prose(Path(app.outdir, "chapters", f"{source.stem}.html")))
        notebook.cells = []
        for cell in code:
            if "remove-cell" not in cell.metadata.tags and (text := next(passages).strip()):
                notebook.cells.append(nbformat.v4.new_markdown_cell(text))
            cell.outputs = [o for o in cell.outputs if "scrapbook" not in o.get("metadata", {})]
            notebook.cells.append(cell)
        notebook.cells.append(nbformat.v4.new_markdown_cell(next(passages).strip()))
        nbformat.write(notebook, Path(app.outdir, "_sources", "chapters", source.name))


def setup(app):
    app.connect("build-finished", rewrite)
    return {"parallel_read_safe": True}
