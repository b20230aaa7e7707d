"""Gives Plotly's script, from its Python package, to the pages that have a slider."""

from importlib.resources import files
from pathlib import Path

from sphinx.util.fileutil import copy_asset_file

SCRIPT = files("plotly") / "package_data" / "plotly.min.js"


def add_script(app, page, template, context, tree):
    if app.builder.name == "html" and 'class="slider"' in context.get("body", ""):
        copy_asset_file(str(SCRIPT), Path(app.outdir, "_static", SCRIPT.name))
        app.add_js_file(SCRIPT.name)


def setup(app):
    app.connect("html-page-context", add_script)
    return {"parallel_read_safe": True}
