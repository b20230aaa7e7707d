"""A hash of just the code that is reachable from some definitions. Stages and trials both use it.

The unit is a statement at the top of a module, and names are followed from one to the next, so a
package's ``__init__`` pulls in nothing but the names that are used. Statements are compared as
syntax trees, which hold no comments or formatting, with their local variables numbered. The
analysis is conservative: code that might be reachable is included.
"""

import ast
import hashlib
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from calibthesis.pipeline.scopes import is_local, rename_locals

Name: TypeAlias = tuple[str, ...]  # a module, then attributes; a module alone means all of it


@dataclass
class _Module:
    statements: list[ast.stmt] = field(default_factory=list)
    definitions: dict[str, list[ast.stmt]] = field(default_factory=lambda: defaultdict(list))
    side_effects: list[ast.stmt] = field(default_factory=list)  # run on import, and define nothing
    imports: dict[str, set[Name]] = field(default_factory=lambda: defaultdict(set))
    imported_modules: set[str] = field(default_factory=set)


class Code:
    """The package in a folder, and ``others``: the source of further modules, by name."""

    def __init__(self, package: Path, others: Mapping[str, str] | None = None) -> None:
        self._package, self._others = package, others or {}
        self._modules: dict[str, _Module | None] = {}

    def fingerprint(self, roots: Iterable[Name]) -> str:
        return digest(self.reachable(roots))

    def reachable(self, roots: Iterable[Name]) -> dict[str, list[str]]:
        """By module, the statements and imports reachable from the roots, in canonical form."""
        return _Traversal(self).run(roots)

    def module(self, name: str) -> _Module | None:
        """The parsed module, or None if it belongs to another library."""
        if name not in self._modules:
            source = self._others.get(name, self._source(name))
            self._modules[name] = None if source is None else _parse(source, name)
        return self._modules[name]

    def has_only_own_bases(self, module_name: str, name: str) -> bool:
        """Whether a class inherits from no other library, which could call its private methods."""
        if not (module := self.module(module_name)):
            return (module_name, name) == ("abc", "ABC")
        origins = [(source[0], source[-1]) for source in module.imports.get(name, ())]
        for node in module.definitions.get(name, ()):
            origins += [(module_name, ast.unparse(base)) for base in getattr(node, "bases", [node])]
        known = name in module.imports or name in module.definitions
        return known and all(self.has_only_own_bases(*origin) for origin in origins)

    def _source(self, name: str) -> str | None:
        top, *rest = name.split(".")
        if top != self._package.name:
            return None
        stem = self._package.joinpath(*rest)
        files = stem / "__init__.py", stem.with_suffix(".py")
        return next((file.read_text("utf-8") for file in files if file.is_file()), None)


class _Traversal:
    """One search from some roots. It includes a class whole, but for unused private methods."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.reached: dict[ast.stmt, str] = {}  # with the name of its module
        self.imports: dict[str, set[str]] = defaultdict(set)
        self.followed: set[Name] = set()
        self.loaded: set[str] = set()
        self.mentioned: set[str] = set()
        self.unused_methods: dict[ast.FunctionDef, str] = {}

    def run(self, roots: Iterable[Name]) -> dict[str, list[str]]:
        for root in roots:
            self._follow(*root)
        while called := [m for m in self.unused_methods if m.name in self.mentioned]:
            for method in called:
                self._visit(method, self.unused_methods.pop(method))
        code = {module_name: sorted(imports) for module_name, imports in self.imports.items()}
        for node in sorted(self.reached, key=lambda node: (node.lineno, node.col_offset)):
            code.setdefault(self.reached[node], []).append(_canonical(node, self.unused_methods))
        return dict(sorted(code.items()))

    def _follow(self, module_name: str, *path: str) -> None:
        """Includes whatever a dotted name may refer to: a definition, an import or a submodule."""
        if (module_name, *path) in self.followed or not (module := self.code.module(module_name)):
            return
        self.followed.add((module_name, *path))
        self._load(module_name)
        if not path:
            for node in module.statements:
                self._add(node, module_name)
            for name in module.imports:
                self._follow(module_name, name)
            return
        name, *rest = path
        for node in module.definitions.get(name, ()):
            self._add(node, module_name)
        for source in module.imports.get(name, ()):
            self.imports[module_name].add(f"{name} = {'.'.join(source)}")
            self._follow(*source, *rest)
        self._follow(f"{module_name}.{name}", *rest)

    def _load(self, module_name: str) -> None:
        """Includes the side effects of importing a module."""
        if module_name not in self.loaded and (module := self.code.module(module_name)):
            self.loaded.add(module_name)
            for other in (module_name.rpartition(".")[0], *module.imported_modules):
                self._load(other)
            for node in module.side_effects:
                self._add(node, module_name)

    def _add(self, node: ast.stmt, module_name: str) -> None:
        if node in self.reached:
            return
        self.reached[node] = module_name
        if isinstance(node, ast.ClassDef) and self.code.has_only_own_bases(module_name, node.name):
            for method in node.body:
                if isinstance(method, ast.FunctionDef) and _is_private(method.name):
                    self.unused_methods[method] = module_name
        self._visit(node, module_name)

    def _visit(self, node: ast.AST, module_name: str) -> None:
        if path := _dotted_name(node):
            self.mentioned.update(path)
            if not is_local(path[0]):
                self._follow(module_name, *path)
        elif isinstance(node, ast.Constant):
            self.mentioned.add(str(node.value))  # as for getattr
        else:
            self.mentioned.add(getattr(node, "attr", ""))
            for child in ast.iter_child_nodes(node):
                if child not in self.unused_methods and not _is_no_op(child):
                    self._visit(child, module_name)


def digest(content: Any) -> str:
    """The first 16 hexadecimal digits of the SHA-256 of a value's ``repr``."""
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:16]


def read_function(source: str) -> tuple[str, list[Name], bool]:
    """A function's canonical form, the dotted names that it reads, and whether it imports."""
    tree = rename_locals(ast.parse(source))
    nodes = list(ast.walk(tree))
    owners = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    paths = {tuple(_dotted_name(node)) for node in nodes if node not in owners}
    names = sorted(path for path in paths if path and not is_local(path[0]))
    return _canonical(tree, ()), names, any(isinstance(node, ast.alias) for node in nodes)


@cache  # a chapter asks for fingerprints at every batch of trials
def _parse(text: str, name: str) -> _Module:
    tree, module = rename_locals(ast.parse(text, name)), _Module()
    for node in ast.walk(tree):  # imports within functions count as the module's
        if isinstance(node, ast.Import):
            for alias in node.names:
                source = alias.name if alias.asname else alias.name.partition(".")[0]
                module.imports[alias.asname or source].add((source,))
                module.imported_modules.add(alias.name)
        elif isinstance(node, ast.ImportFrom):
            if node.level or node.names[0].name == "*":
                raise ValueError(
                    f"{name}, line {node.lineno}: a relative or * import cannot be fingerprinted"
                )
            for alias in node.names:
                module.imports[alias.asname or alias.name].add((str(node.module), alias.name))
                module.imported_modules |= {str(node.module), f"{node.module}.{alias.name}"}
    for node in tree.body:
        if not _is_no_op(node) and not isinstance(node, ast.Import | ast.ImportFrom):
            module.statements.append(node)
            names = _defined_names(node)
            for defined in names:
                module.definitions[defined].append(node)
            if not names:
                module.side_effects.append(node)
    return module


def _defined_names(node: ast.stmt) -> list[str]:
    """The names that a statement defines, or none if it does anything else."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    if not isinstance(node, ast.Assign | ast.AnnAssign):
        return []
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    parts = [part for target in targets for part in getattr(target, "elts", [target])]
    names = [part.id for part in parts if isinstance(part, ast.Name) and part.id != "_"]
    return names if len(names) == len(parts) else []


def _dotted_name(node: ast.AST) -> list[str]:
    """The parts of an expression such as ``a.b.c``, or none for any other kind."""
    if isinstance(node, ast.Attribute):
        owner = _dotted_name(node.value)
        return [*owner, node.attr] if owner else []
    return [node.id] if isinstance(node, ast.Name) else []


def _is_private(name: str) -> bool:
    return name.startswith("_") and not name.endswith("_")


def _is_no_op(node: Any) -> bool:
    """Whether a node is a docstring, ``...`` or ``pass``."""
    is_bare_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_bare_constant or isinstance(node, ast.Pass)


def _canonical(node: Any, skipped: Container[Any]) -> str:
    """A node as text. Unlike ``ast.dump``, it omits empty fields, so every Python agrees on it."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.AST):
        return f"{type(node).__name__}({', '.join(_fields(node, skipped))})"
    if isinstance(node, list):
        kept = (item for item in node if not _is_no_op(item) and item not in skipped)
        return f"[{', '.join(_canonical(item, skipped) for item in kept)}]"
    return ascii(node)


def _fields(node: ast.AST, skipped: Container[Any]) -> Iterator[str]:
    for name, value in sorted(ast.iter_fields(node)):
        if isinstance(node, ast.JoinedStr):  # Python 3.12 leaves empty pieces in f-strings
            value = [piece for piece in value if getattr(piece, "value", None) != ""]
        if value not in (None, []):
            yield f"{name}={_canonical(value, skipped)}"
