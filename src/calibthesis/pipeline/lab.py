"""Opens a reader's own copy of a chapter in JupyterLab."""

import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell
from pybtex.database import parse_file
from pybtex.richtext import Text

from calibthesis._files import write_atomically
from calibthesis.pipeline import project
from calibthesis.pipeline.hardware import avx2_variables
from calibthesis.pipeline.runner import missing_studies, read_notebook

_KERNEL = {"name": "calibthesis", "display_name": "calibthesis", "language": "python"}
_DIRECTIVE = re.compile(r"^(`{3,})\{([\w:]+)\} *([^\n]*)\n(.*?)^\1$", re.MULTILINE | re.DOTALL)
_EQUATION = re.compile(r"\$\$ \((eq-[\w-]+)\)")


def notebook(name: str) -> NotebookNode:
    """The chapter with its parameters written out, and its prose in Jupyter's own Markdown."""
    values, chapter = project.parameters(name), read_notebook(name)
    equations = _EQUATION.findall("\n".join(cell.source for cell in chapter.cells))
    cells = []
    for cell in chapter.cells:
        if cell.cell_type == "code":
            if "parameters" in cell.metadata.get("tags", []):
                cell.source = "\n".join(f"{key} = {value!r}" for key, value in values.items())
            cells.append(cell)
        elif "⟦" in (text := _plain_markdown(cell.source, equations)):
            cells.append(_hidden(f"PROSE.show({text!r})"))
        else:
            cells.append(new_markdown_cell(text))
    setup = "from calibthesis.pipeline.prose import PROSE\n\nPROSE.show({!r})"
    note = f"*Your copy of `{name}`. Edit its parameters, and run all cells. Nothing is published.*"
    cells.insert(0, _hidden(setup.format(note)))
    return nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": _KERNEL})


def prepare(name: str) -> Path:
    """The path of the reader's copy, which is written only if there is none."""
    content = nbformat.writes(notebook(name))
    path = project.sources() / "build" / "lab" / f"{name}.ipynb"
    if path.exists():
        print(f"Opening your copy, {path}. To start again from the source, delete it.")
    else:
        write_atomically(path, content)
    return path


def command(path: Path, options: Sequence[str] = ()) -> tuple[list[str], dict[str, str]]:
    """The command that serves only that notebook's folder, and its environment.

    The kernel is this very interpreter, whatever kernels the user has registered.
    """
    settings = path.with_name(".jupyter")
    kernel = _KERNEL | {
        "argv": [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    }
    write_atomically(settings / "kernels" / _KERNEL["name"] / "kernel.json", json.dumps(kernel))
    defaults = avx2_variables() | {"CALIBTHESIS_DATA": str(project.sources() / "data")}
    variables = defaults | os.environ | {"JUPYTER_PATH": str(settings)}
    variables.pop("MPLBACKEND", None)  # figures need the kernel's inline backend
    root = f"--ServerApp.root_dir={path.parent}"
    return [sys.executable, "-m", "jupyterlab", root, *options, str(path)], variables


def _hidden(source: str) -> NotebookNode:
    """A folded cell, of which JupyterLab shows the first line."""
    return new_code_cell(f"# Text\n{source}", metadata={"jupyter": {"source_hidden": True}})


def _plain_markdown(text: str, equations: list[str]) -> str:
    """MyST's directives and roles as Markdown. References to other pages become plain text."""

    def number(label: str) -> str:
        return f"({equations.index(label) + 1})" if label in equations else "(in another chapter)"

    for pattern, replacement in {
        _DIRECTIVE: _directive,
        _EQUATION: lambda match: rf"\tag*{{{number(match[1])}}} $$",
        r"\{eq\}`(.*?)`": lambda match: number(match[1]),
        r"\{glue:text\}`(.*?)`": r"⟦\1⟧",
        r"\{cite:(\w)\}`(.*?)`": _citation,
        r"\{(?:numref|prf:ref)\}`(\w+)-.*?`": _reference,
        r"(?m)^\([\w-]+\)=\n": "",
        r"\[([^][]+)\]\([\w./-]+\.(?:md|ipynb)(?:#[\w-]+)?\)": r"\1",
    }.items():
        text = re.sub(pattern, replacement, text)  # type: ignore[call-overload]
    return text


def _directive(match: re.Match[str]) -> str:
    _, kind, argument, body = match.groups()
    body = _DIRECTIVE.sub(_directive, re.sub(r"\A(:\w+:.*\n)*", "", body))
    if kind.startswith("glue"):
        return f"\n⟦{argument}⟧\n\n{body}"
    if kind == "include":
        included = (project.sources() / "results" / argument.partition("results/")[2]).read_text
        return _DIRECTIVE.sub(_directive, included("utf-8"))
    if kind == "dropdown":
        return f"<details><summary>{argument}</summary>\n\n{body}\n</details>"
    title = ": ".join(filter(None, [kind.removeprefix("prf:").capitalize(), argument]))
    return f"**{title}**\n\n{body}"


def _reference(match: re.Match[str]) -> str:
    kinds = {"alg": "algorithm", "def": "definition", "prop": "proposition"}
    return f"the {kinds.get(match[1], 'figure')}"


def _citation(match: re.Match[str]) -> str:
    entries = parse_file(project.sources() / "book" / "references.bib").entries
    cited = []
    for entry in (entries[key.strip()] for key in match[2].split(",")):
        names = [Text.from_latex(" ".join(p.last_names)) for p in entry.persons["author"]]
        authors = f"{names[0]} et al." if len(names) > 2 else " and ".join(map(str, names))
        year = entry.fields.get("year", "n.d.")
        cited.append(f"{authors} ({year})" if match[1] == "t" else f"{authors}, {year}")
    return "; ".join(cited) if match[1] == "t" else f"({'; '.join(cited)})"


def main(name: str = "", *options: str) -> str:
    """Becomes the JupyterLab server, which takes ``options``, or returns an error message."""
    try:
        arguments, variables = command(prepare(name), options)
    except (OSError, ValueError) as error:
        return f"lab: {error}"
    if notice := missing_studies(name):
        print(notice)
    sys.stdout.flush()
    os.execve(arguments[0], arguments, variables)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
