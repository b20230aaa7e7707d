"""Executes a chapter's notebook through papermill, and publishes it only if all of it ran."""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import jupytext
import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from papermill.translators import PythonTranslator

from calibthesis._files import write_atomically
from calibthesis.data.catalogue import look_up
from calibthesis.data.fetch import fetch
from calibthesis.pipeline import project
from calibthesis.pipeline.hardware import avx2_variables

_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
_NOTICE = """```{{warning}}
This is not the published run. It uses the `{}` profile{}. Its numbers, figures and verdicts are
its own, but the findings in its prose and captions are those of the published run.
```"""


class ChapterError(ValueError):
    """A chapter could not be run; the message names the place."""


def run_chapter(
    name: str,
    profile: str = "default",
    out: Path | None = None,
    overrides: dict[str, Any] | None = None,
    fresh: bool = False,
) -> Path:
    """Writes ``book/chapters/<name>.ipynb`` and ``results/<name>/``, and returns their root."""
    overrides = overrides or {}
    values = project.parameters(name, profile) | overrides
    out = (out or _default_output(profile, overrides)).resolve()
    source = project.notebook_path(name)
    notebook = _read(source, values)
    if profile != "default" or overrides:
        changes = f", and changes `{'`, `'.join(overrides)}`" if overrides else ""
        notebook.cells.insert(0, nbformat.v4.new_markdown_cell(_NOTICE.format(profile, changes)))
    for record in map(look_up, project.datasets(values)):
        for file in record.files:
            fetch(record, file)
    scratch = out / f".running-{name}"
    shutil.rmtree(scratch, ignore_errors=True)
    prepared = scratch / f"{name}.ipynb"
    write_atomically(prepared, nbformat.writes(notebook))
    run = {"profile": profile, "overrides": overrides, "results": str(scratch / "results")}
    variables = {"CALIBTHESIS_RUN": json.dumps(run)}
    if fresh:
        variables["CALIBTHESIS_FRESH"] = "1"
    executed = _execute(source, prepared, values, variables)
    if not (scratch / "results" / "metrics.json").exists():
        raise ChapterError(f"{source} ended without calling Chapter.finish")
    _publish(scratch / "results", out / "results" / name)
    write_atomically(out / "book" / "chapters" / f"{name}.ipynb", _deterministic_json(executed))
    shutil.rmtree(scratch)
    return out


def _default_output(profile: str, overrides: dict[str, Any]) -> Path:
    """The folder to write to. Only the unchanged default profile replaces published results."""
    root = project.checkout()
    if root and profile == "default" and not overrides:
        return root
    return (root or Path.cwd()) / "build" / ("custom" if overrides else profile)


def _read(source: Path, values: dict[str, Any]) -> NotebookNode:
    """The notebook. A parameter that it does not declare is an error; papermill only warns."""
    notebook = jupytext.read(source, fmt="py:percent")
    notebook.metadata = nbformat.from_dict({"kernelspec": _KERNEL})
    cells = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])]
    declared = [parameter.name for cell in cells for parameter in PythonTranslator.inspect(cell)]
    if unknown := sorted(values.keys() - declared):
        raise ChapterError(
            f"{source} declares no parameter {unknown[0]!r}; it has {', '.join(declared)}"
        )
    return notebook


def _execute(
    source: Path, prepared: Path, values: dict[str, Any], variables: dict[str, str]
) -> NotebookNode:
    """The executed notebook. Errors name the line of ``source`` where the failing cell starts."""

    class Kernel(AsyncKernelManager):
        """This very interpreter, whatever kernels the user has registered."""

        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            self.kernel_spec_manager = KernelSpecManager(kernel_dirs=[])
            environment = avx2_variables() | os.environ | variables
            environment.pop("MPLBACKEND", None)  # figures need the kernel's inline backend
            options["extra_arguments"] = [*options.get("extra_arguments", []), "--log-level=ERROR"]
            await super().start_kernel(**options | {"env": environment})

    try:
        return papermill.execute_notebook(
            prepared,
            prepared,
            values,
            progress_bar=False,
            stderr_file=sys.stderr,
            kernel_manager_class=Kernel,
        )
    except papermill.PapermillExecutionError as error:
        line = source.read_text("utf-8").partition(error.source)[0].count("\n") + 1
        cause = " ".join(f"{error.ename}: {error.evalue}".split())
        raise ChapterError(
            f"{source}, cell at line {line}: {cause} (the traceback is in {prepared})"
        ) from None
    except DeadKernelError:
        raise ChapterError(f"{source}: the kernel died, perhaps for lack of memory") from None


def _deterministic_json(notebook: NotebookNode) -> str:
    """The notebook's JSON without times, paths, progress bars or random ids, so reruns match."""
    notebook.metadata = nbformat.from_dict(
        {"kernelspec": _KERNEL, "language_info": {"name": "python", "pygments_lexer": "ipython3"}}
    )
    for number, cell in enumerate(notebook.cells):
        tags = cell.metadata.get("tags", [])
        if "parameters" in tags or "injected-parameters" in tags:
            tags.append("remove-cell")
        cell.id, cell.metadata = f"cell-{number}", nbformat.from_dict({"tags": tags})
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    return nbformat.writes(notebook) + "\n"


def _publish(new: Path, published: Path) -> None:
    """Moves the new results into place, and deletes the tables that they no longer include."""
    (published / "tables").mkdir(parents=True, exist_ok=True)
    names = {file.relative_to(new) for file in new.rglob("*.*")}
    for name in names:
        (new / name).replace(published / name)
    for table in published.glob("tables/*.csv"):
        if table.relative_to(published) not in names:
            table.unlink()
