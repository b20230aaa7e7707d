import ast
import dis
import shutil
from importlib import import_module
from types import CodeType

import pytest

from calibthesis.pipeline import project, stages
from calibthesis.pipeline.fingerprint import Code
from calibthesis.pipeline.scopes import rename_locals

FILES = {
    "__init__": "from pkg import tools\nfrom pkg.loaded import other",
    "loaded": "import os\nos.environ['A'] = 'effect'\ndef other(): return 'other'",
    "start": '''\
"""Module."""
from math import floor as rounding
from pkg import tools
LIMIT, SPARE = 3, 4
def start(x, scale=1.0):
    """Function."""
    from pkg.lazy import later
    return rounding(tools.Plain()._used(later(x))) + LIMIT + tools.Foreign()  # comment
def unused(): return 'unused'
''',
    "lazy": """\
def later(x):
    text: str = f'{x:>{x}} lazy'
    return [(last := letter) for letter in text], lambda: f'is {last=}'
""",
    "tools/__init__": "from pkg.tools._a import Foreign, Plain, sibling",
    "tools/_a": """\
from abc import ABC
from json import JSONEncoder
class Base(ABC):
    def _inherited(self): return 'inherited'
    def _named(self): return 'by string'
class Plain(Base):
    def public(self): return 'public'
    def _used(self, x): return self._inherited(), getattr(self, '_named')
    def _idle(self): return sibling('idle')
class Foreign(JSONEncoder):
    def _hook(self): return 'hook'
def sibling(x): return 'alone'
""",
}


def fingerprint(folder, old="", new=""):
    assert not old or sum(text.count(old) for text in FILES.values()) == 1
    for name, text in FILES.items():
        file = folder / "pkg" / f"{name}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text.replace(old, new) if old else text)
    return Code(folder / "pkg").fingerprint([("pkg.start", "start")])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# comment", "# another"),
        ("Module.", "Another."),
        ('    """Function."""\n', ""),
        ("(x, scale=1.0)", "(\n    x,\n    scale=1.00,\n)"),
        ("'public'", '"public"'),
        ("text: str", "text: object"),
        ("LIMIT, SPARE", "import sys\nLIMIT, SPARE"),
        *[(f"'{word}'", "0") for word in ("other", "unused", "idle", "alone")],
    ],
)
def test_an_edit_that_cannot_matter_changes_nothing(tmp_path, old, new):
    assert fingerprint(tmp_path, old, new) == fingerprint(tmp_path)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("floor", "ceil"),
        ("3, 4", "2, 4"),
        ("1.0", "1"),
        (" lazy'", "'"),
        ("def unused", "LIMIT += 1\ndef unused"),
        ("def unused", "LIMIT = 9\ndef unused"),
        ("def start", "@staticmethod\ndef start"),
        ("Foreign, Plain,", "Foreign, Base as Plain,"),
        *[(f"'{word}'", "0") for word in ("effect", "inherited", "by string", "public", "hook")],
    ],
)
def test_an_edit_that_could_matter_is_noticed(tmp_path, old, new):
    assert fingerprint(tmp_path, old, new) != fingerprint(tmp_path)


def of_function(folder, body, a="a", b="b", g="1"):
    """The fingerprint of a function with this body, in which A and B stand for names."""
    body = body.replace("A", a).replace("B", b).replace("\n", "\n    ")
    source = f"g = {g}\ndef f(x):\n    {body}"
    compile(source, "module", "exec")
    return Code(folder, {"module": source}).fingerprint([("module", "f")])


@pytest.mark.parametrize(
    "body",
    [
        "A, *B = x\nreturn A.real - B[0]",
        "A: int = 1\nA += 1\ndel A",
        "for A in x:\n  with A as B: yield B",
        "return [A + B for A in x if A for B in A], {A: B for A, B in x}",
        "A = 1\nreturn lambda y=A: [A + y + B for B in x]",
        "A = 1\ndef inner():\n  nonlocal A\n  A = B = 2\nreturn inner",
        "[[(A := B) for B in x] for _ in x]\nreturn A",
        "try: x()\nexcept OSError as A: return A",
        "match x:\n  case [A, *B] | {0: A, **B}: return A, B",
        "A = x.eval()\nreturn f'{A:>{A}}', vars(A)",
    ],
)
def test_a_locals_name_does_not_count_even_if_the_module_has_it_too(tmp_path, body):
    expected = of_function(tmp_path, body)
    for a, b in [("b", "a"), ("g", "len")]:
        assert of_function(tmp_path, body, a, b, g="2") == expected


@pytest.mark.parametrize(
    ("body", "a", "other"),
    [
        ("a, b = x\nreturn A", "a", "b"),
        ("A = 1\nreturn g", "a", "g"),
        ("A = 1\nreturn len(x)", "a", "len"),
        ("A = 1\nreturn x", "a", "x"),
        ("A: int\nreturn g", "a", "g"),
        ("a = 1\nreturn [a for A in x]", "a", "b"),
        ("a = 1\nreturn lambda A: a", "a", "b"),
        ("return lambda A: A", "a", "b"),
        ("def A(): pass\nreturn A", "a", "b"),
        ("a = 1\ndef inner():\n  A = 2\n  return a\nreturn inner", "a", "b"),
        ("a = b = 1\ndef inner():\n  nonlocal A\n  a = 2\ninner()\nreturn a", "a", "b"),
        ("global A\nA = 1", "a", "b"),
        ("a = 1\n[(A := 2) for _ in x]\nreturn a", "a", "b"),
        ("try: x()\nexcept OSError as A: return g", "a", "g"),
        ("match x:\n  case [*A]: return g", "a", "g"),
        ("match x:\n  case int(A=A): return A", "real", "imag"),
        ("class C:\n  A = 1\nreturn C", "a", "b"),
        ("import A\nreturn A", "os", "re"),
        ("A = 1\nreturn f'{A=}'", "a", "b"),
        ("A = 1\nreturn super().f()", "a", "__class__"),
        *[
            (f"A = 1\nreturn {reflection}", "a", "b")
            for reflection in (
                "locals()",
                "vars()",
                "dir(*x)",
                "eval(x)",
                "[x.query('y > @a') for _ in x]",
                "x.eval(expr='@a')",
                "sys._getframe().f_locals",
            )
        ],
    ],
)
def test_a_name_counts_where_it_could_change_behaviour(tmp_path, body, a, other):
    assert of_function(tmp_path, body, a) != of_function(tmp_path, body, other)


@pytest.mark.parametrize(
    "body",
    [
        "return [g for g in g]",
        "[g for g in x]\nreturn g",
        "[lambda: (g := 1) for _ in x]\nreturn g",
        "return lambda g=g: g",
        "g = 1\ndef inner():\n  global g\n  return lambda: g",
        "g = 1\nclass C:\n  g = g",
        "class C:\n  g = 1\n  def method(self): return g",
    ],
)
def test_a_global_is_followed_though_another_scope_has_its_name(tmp_path, body):
    assert of_function(tmp_path, body, g="1") != of_function(tmp_path, body, g="2")


def instructions(code):
    """Bytecode without the names of locals. It shows the scope in which each name is found."""
    for step in dis.get_instructions(code):
        yield step.opname, step.argval if step.opcode in dis.hasname else None
        if isinstance(step.argval, CodeType):
            yield from instructions(step.argval)


def test_renaming_agrees_with_the_compiler_on_real_code():
    for file in (project.PACKAGE / "pipeline").glob("*.py"):
        source = file.read_text("utf-8")
        tree = rename_locals(ast.parse(source))
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and node.id.strip("<>").isidentifier():
                node.id = node.id.strip("<>")  # a parameter, whose declaration is as it was
        tree = ast.fix_missing_locations(tree)
        before, after = (list(instructions(compile(c, file, "exec"))) for c in (source, tree))
        assert before == after, file


def test_every_python_gives_the_same_fingerprint(tmp_path):
    assert fingerprint(tmp_path) == "26fd1dd702cb674c"


def test_an_edit_makes_just_the_chapters_that_use_it_stale(tmp_path):
    package = shutil.copytree(project.PACKAGE, tmp_path / "calibthesis")
    edits = {"lbc/_losses": "WEIGHTINGS = ()", "cli/__init__": "print()", "_files": "# a comment"}
    for name, added in edits.items():
        with (package / f"{name}.py").open("a") as file:
            file.write(added)
    old, new = stages.fingerprints(), stages.fingerprints(package)
    assert [name for name in old if old[name] != new[name]] == ["lbc"]


def test_training_reaches_no_metric_or_plot():
    """MAQR and Auto are absent: they choose among their own settings by a metric."""
    trials = """shared.fitting.stacked_forecasts calibration.study.toy_fits lbc.study.toy_history
        lbc.dependence.refit hdr.rollout.fit_members decisions.optimisation.minimise
        softmoe.task.fit scoring.trials.compare_on_tasks scoring.trials.compare_on_likelihood
        scoring.trials.log_against_brier language.training.Training alignment.tuning.fit"""
    models = """quantile.NeuralQuantileRegressor lbc.LbCRegressor parametric.GaussianRegressor
        parametric.MixtureDensityRegressor softmoe.VisionTransformer"""
    code = Code(project.PACKAGE)
    for name in [*(f"experiments.{trial}" for trial in trials.split()), *models.split()]:
        module, function = f"calibthesis.{name}".rsplit(".", 1)
        assert hasattr(import_module(module), function), name
        packages = {
            found.split(".")[1] for found in code.reachable([(module, function)]) if "." in found
        }
        assert not packages & {"metrics", "plots"}, name
