"""Completes the API reference: summary tables, each example's imports, and formulas that fit."""

import ast
import doctest
import inspect
import re
import sys
from importlib import import_module

from docutils.nodes import Text, math_block


def summarise(app, page, source):
    """A line ``<!-- names -->`` becomes a table of the names in the page's modules."""
    if "<!-- names -->" not in source[0]:
        return
    rows = ["| Name | In short |", "|---|---|"]
    hidden = re.findall(r"\w+", "".join(re.findall(r":exclude-members: (.+)", source[0])))
    chosen = re.findall(r"auto(?:class|function):: (\w+)", source[0])
    for module in map(import_module, re.findall(r"(?:auto|current)module:: (\S+)", source[0])):
        for name in sorted(set(chosen or module.__all__) - set(hidden), key=str.lower):
            first = inspect.getdoc(getattr(module, name)).partition("\n")[0]
            first = re.sub(r":(\w+):`", r"{\1}`", first).replace("``", "`").replace("|", r"\|")
            first = re.sub(r"\{(?:class|func|meth)\}`~?(?:\w+\.)*", "`", first)
            rows.append(f"| {{py:obj}}`~{module.__name__}.{name}` | {first} |")
    source[0] = source[0].replace("<!-- names -->", "\n".join(rows) + "\n")


def add_imports(app, what, name, item, options, lines):
    """Prepends imports to an example, for the names that doctest takes from its module."""
    examples = doctest.DocTestParser().get_examples("\n".join(lines))
    module = sys.modules.get(getattr(getattr(item, "fget", item), "__module__", None))
    if not examples or not module:
        return
    nodes = list(ast.walk(ast.parse("".join(example.source for example in examples))))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    defined = {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    defined |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
    missing = ({node.id for node in names} - defined) & vars(module).keys()
    statements = {_import_of(name, vars(module)[name]) for name in missing}
    start = examples[0].lineno
    indent = lines[start].partition(">>>")[0]
    ordered = sorted(statements, key=lambda s: ("calibthesis" in s, s.startswith("from"), s))
    lines[start:start] = [f"{indent}>>> {statement}" for statement in ordered]


def _import_of(name, value):
    """The statement that imports a value, from the shortest public module that has it."""
    if inspect.ismodule(value):
        package, _, last = value.__name__.rpartition(".")
        statement = f"from {package} import {last}" if package else f"import {last}"
        return statement if name == last else f"{statement} as {name}"
    module_names = [
        module_name
        for module_name, module in list(sys.modules.items())
        if "._" not in module_name
        and module_name.partition(".")[0] == value.__module__.partition(".")[0]
        and name in getattr(module, "__all__", vars(module))
        and getattr(module, name, None) is value
    ]
    assert module_names, f"an example uses the private {name}"
    return f"from {min(module_names, key=len)} import {name}"


def stack_formulas(app, document):
    r"""Breaks a docstring's formula into lines at each ``\qquad``, so that it fits a phone."""
    for formula in document.findall(math_block):
        if app.env.docname.startswith("api/") and r"\qquad" in formula.astext():
            lines = formula.astext().strip().replace(r"\qquad", r"\\").replace("\n\n", r"\\")
            formula[:] = [Text(rf"\begin{{gathered}} {lines} \end{{gathered}}")]


def setup(app):
    app.connect("doctree-read", stack_formulas)
    app.connect("source-read", summarise)
    app.connect("autodoc-process-docstring", add_imports, priority=900)
    return {"parallel_read_safe": True}
