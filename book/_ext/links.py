"""Links names to the API reference, terms to the glossary, and the site to its repository."""

import os
import re

from docutils import nodes
from sphinx.util.nodes import make_refnode

EVERYDAY = {"calibration", "chance", "margin", "utility"}  # the prose has other senses for these


def link_names(app, tree, page):
    """Links inline code that names a public object to its entry in the API reference.

    An unqualified function needs an underscore in its name, or it might be a command or a column.
    """
    public = {}
    for name, entry in app.env.domains["py"].objects.items():
        if not entry.aliased and entry.objtype != "module":
            path, target = name.removeprefix("calibthesis."), (entry.docname, entry.node_id)
            if "." in path:
                public[path] = target
            if entry.objtype == "class" or (entry.objtype == "function" and "_" in name):
                public[name.rpartition(".")[2]] = target
    for literal in list(tree.findall(nodes.literal)):
        name = literal.astext().partition("(")[0]
        if name in public and _in_prose(literal):
            literal.replace_self(make_refnode(app.builder, page, *public[name], literal.deepcopy()))


def link_terms(app, tree, page):
    """Links the first use of each glossary term on a page."""
    if page.startswith(("api", "references")):
        return
    for (kind, term), target in app.env.domains["std"].objects.items():
        if kind != "term" or term in EVERYDAY or page == target[0]:
            continue
        pattern = re.compile(rf"\b[{term[0]}{term[0].upper()}]{re.escape(term[1:])}s?\b")
        for text in tree.findall(nodes.Text):
            if _in_prose(text) and (found := pattern.search(text)):
                link = make_refnode(app.builder, page, *target, nodes.Text(found[0]))
                link["classes"].append("term")
                before, after = text[: found.start()], text[found.end() :]
                text.parent.replace(text, [nodes.Text(before), link, nodes.Text(after)])
                break


def _in_prose(node):
    parent = node.parent
    if isinstance(parent, nodes.emphasis | nodes.strong):
        parent = parent.parent
    return isinstance(parent, nodes.paragraph | nodes.caption)


def link_repository(app, config):
    """Gives every page a button for $CALIBTHESIS_REPOSITORY, if the build has one."""
    if url := os.environ.get("CALIBTHESIS_REPOSITORY"):
        link = {"name": "The repository", "url": url, "icon": "fa-solid fa-code"}
        config.html_theme_options |= {"icon_links": [link]}


def setup(app):
    app.connect("config-inited", link_repository)
    app.connect("doctree-resolved", link_names)
    app.connect("doctree-resolved", link_terms)
    return {"parallel_read_safe": True}
