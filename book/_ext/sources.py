"""Lets a search for "Eq. 2.8", "3.19" or "Algorithm 4" find its row in the index of the sources."""

import re

from docutils import nodes
from sphinx import addnodes

ITEMS = re.compile(r"(Eq\.|Figure|Algorithm|Proposition|Theorem|Definition|Note)s? ([\d.,– ]*\d)")


def names(text):
    """Each numbered item in a text such as "Eq. 2.6–2.8", and its bare number if that has a dot."""
    for kind, numbers in ITEMS.findall(text):
        for chapter, first, last in re.findall(r"(\d+\.)?(\d+)(?:–(?:\d+\.)?(\d+))?", numbers):
            for number in range(int(first), int(last or first) + 1):
                yield f"{kind} {chapter}{number}"
                if chapter:
                    yield f"{chapter}{number}"


def index_rows(app, tree):
    if app.env.docname != "sources":
        return
    for k, row in enumerate(list(tree.findall(nodes.row))):
        if found := list(names(row[0].astext())):
            row["ids"].append(anchor := f"item-{k}")
            entries = [("single", name, anchor, "main", None) for name in found]
            row[0].insert(0, addnodes.index(entries=entries))


def setup(app):
    app.connect("doctree-read", index_rows)
    return {"parallel_read_safe": True}
