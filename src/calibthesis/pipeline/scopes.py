"""Alpha-renaming: local variables are numbered, so that their spelling is no part of a syntax tree.

Two functions that are equal afterwards differ only in what they call their variables.
"""

import ast
from collections.abc import Iterable, Iterator, Mapping

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_VARIABLE_FIELDS = {
    ast.Name: "id",
    ast.ExceptHandler: "name",
    ast.MatchAs: "name",
    ast.MatchStar: "name",
    ast.MatchMapping: "rest",
}
_REFLECTIVE_BUILTINS = {"locals", "vars", "dir", "eval", "exec"}
_REFLECTIVE_ATTRIBUTES = _REFLECTIVE_BUILTINS | {"query", "f_locals", "f_code", "__code__"}


def rename_locals(tree: ast.Module) -> ast.Module:
    """Returns the tree, changed in place so that :func:`is_local` recognises its local names.

    A variable becomes ``<depth.number>``, and its annotation, which Python never evaluates, None.
    A parameter or an inner function ``f`` becomes ``<f>``, since callers can see its name.

    >>> print(ast.unparse(rename_locals(ast.parse("lambda xs: [abs(x) for x in xs]"))))
    lambda xs: [abs(<1.0>) for <1.0> in <xs>]
    """
    _rename(tree.body, {}, 0)
    return tree


def is_local(name: str) -> bool:
    return name.startswith("<")


def _rename(body: Iterable[ast.AST], labels: Mapping[str, str], depth: int) -> None:
    """Gives the names in one scope their labels, and goes on to the scopes within it."""
    for node in _walk_scope(body):
        if variable := _variable(node):
            setattr(node, _VARIABLE_FIELDS[type(node)], labels.get(variable, variable))
        elif isinstance(node, ast.Nonlocal):
            node.names = [labels.get(name, name) for name in node.names]
        elif isinstance(node, ast.AnnAssign) and getattr(node.target, "id", None) in labels:
            node.annotation = ast.Constant(None)
        elif inner := _children(node)[1]:
            own = {} if _depends_on_spelling(node) else _labels(node, depth)
            _rename(inner, {**labels, **own}, depth + 1)


def _labels(scope: ast.AST, depth: int) -> dict[str, str]:
    """The new name of everything that a function or a comprehension binds."""
    if isinstance(scope, _Comprehension):
        nodes = list(_walk_scope(loop.target for loop in scope.generators))
    else:
        nodes = list(_walk_scope(_children(scope)[1]))
    variables = dict.fromkeys(name for node in nodes for name in _assigned(node))
    labels = {name: f"<{depth}.{number}>" for number, name in enumerate(variables)}
    if isinstance(scope, _Function):
        parameters = [p.arg for p in ast.iter_child_nodes(scope.args) if isinstance(p, ast.arg)]
        functions = [n.name for n in nodes if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)]
        labels |= {name: f"<{name}>" for name in parameters + functions}
    # These refer to something outside, so they keep their names, and can still be followed.
    imported = [n.asname or n.name.partition(".")[0] for n in nodes if isinstance(n, ast.alias)]
    declared = [name for node in nodes if isinstance(node, ast.Global) for name in node.names]
    labels |= {name: name for name in imported + declared}
    enclosing = {name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names}
    return {name: label for name, label in labels.items() if name not in enclosing}


def _assigned(node: ast.AST) -> Iterator[str]:
    """The variables that a node binds in the scope where it stands."""
    if isinstance(node, _Comprehension):  # `:=` binds outside of it
        for part in _walk_scope(_children(node)[1]):
            if isinstance(part, ast.NamedExpr):
                yield part.target.id
            elif isinstance(part, _Comprehension):
                yield from _assigned(part)
    elif (variable := _variable(node)) and not isinstance(getattr(node, "ctx", None), ast.Load):
        yield variable


def _variable(node: ast.AST) -> str | None:
    field = _VARIABLE_FIELDS.get(type(node))
    return getattr(node, field) if field else None


def _depends_on_spelling(scope: ast.AST) -> bool:
    """Whether a scope must keep its names. If so, then so must every scope around it.

    That is so with reflection, such as ``locals()`` or pandas' ``query("@x")``, and with what has
    scoping rules of its own: classes, mangled names and type parameters.
    """
    harmless = set()  # vars(model) and model.eval() read no variables
    for node in ast.walk(scope):  # a call comes before its function
        match node:
            case ast.Call(func=ast.Name(id="vars" | "dir"), args=[ast.Name() | ast.Attribute()]):
                harmless.add(node.func)
            case ast.Call(func=ast.Attribute(attr="eval"), args=[], keywords=[]):
                harmless.add(node.func)
            case _ if node in harmless:
                pass
            case ast.Name(id=name) | ast.alias(name=name) if name in _REFLECTIVE_BUILTINS:
                return True
            case ast.Attribute(attr=name) if name in _REFLECTIVE_ATTRIBUTES:
                return True
            case ast.ClassDef():
                return True
            case _ if (_variable(node) or "").startswith("__") or getattr(node, "type_params", []):
                return True
    return False


def _walk_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes and their descendants, depth first, without the insides of nested scopes."""
    for node in nodes:
        yield node
        yield from _walk_scope(_children(node)[0])


def _children(node: ast.AST) -> tuple[list[ast.AST], list[ast.AST]]:
    """The children evaluated in the enclosing scope, and those evaluated in the node's own."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, _Comprehension):
        first = node.generators[0]
        return [first.iter], [first.target, *first.ifs, *(c for c in children if c is not first)]
    if isinstance(node, _Function | ast.ClassDef):
        body: list[ast.AST] = [node.body] if isinstance(node, ast.Lambda) else [*node.body]
        return [child for child in children if child not in body], body
    return children, []
