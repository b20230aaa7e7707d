"""Leaves out what other tools add to the pages and the book has no use for."""

from fnmatch import fnmatch

HOOKS = ("forward", "extra_repr", "score", "features", "score_moments")


def skip_inherited(app, what, name, member, *_):
    """True for a member with only inherited documentation, or None to let autodoc decide."""
    from_sklearn = fnmatch(name, "set_*_request")
    inherited = name in HOOKS and not member.__doc__
    return from_sklearn or inherited or None


def drop_thebe(app, page, template, context, tree):
    """No cell runs in the browser, and Thebe's script raises an error on every page."""
    context["script_files"] = [
        script
        for script in context["script_files"]
        if "thebe" not in f"{script.filename}{script.attributes}".lower()
    ]


def setup(app):
    app.connect("autodoc-skip-member", skip_inherited)
    app.connect("html-page-context", drop_thebe, priority=999)
    return {"parallel_read_safe": True}
