"""Executes a chapter's notebook through papermill, and publishes it only if all of it ran."""

import json
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jupytext
import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode

from calibthesis._files import write_atomically
from calibthesis.data.catalogue import look_up
from calibthesis.data.fetch import fetch
from calibthesis.pipeline import project
from calibthesis.pipeline.hardware import avx2_variables
from calibthesis.pipeline.parameters import check_parameters
from calibthesis.pipeline.store import MANIFEST, has_studies

_SOLUTION_PROMPTS = {"code_prompt_show": "Show the solution", "code_prompt_hide": "Hide it"}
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
    *,
    stores: Sequence[Path] = (),
    only_read: bool = False,
    appendix: Sequence[NotebookNode] = (),
) -> Path:
    """Writes ``book/chapters/<name>.ipynb`` and ``results/<name>/``, and returns their root.

    Unless the run is fresh, studies are read from the published results, from an earlier run here
    or of this profile, or from under the roots ``stores``. With ``only_read`` it is an error if one
    is not published. ``appendix`` holds cells to run after the chapter's own.
    """
    overrides = overrides or {}
    values = project.parameters(name, profile) | overrides
    check_parameters(name, values)
    out = (out or default_output(profile, bool(overrides or appendix))).resolve()
    source, notebook = project.notebook_path(name), read_notebook(name)
    if profile != "default" or overrides:
        changes = f", and changes `{'`, `'.join(overrides)}`" if overrides else ""
        notebook.cells.insert(0, nbformat.v4.new_markdown_cell(_NOTICE.format(profile, changes)))
    notebook.cells += appendix
    if (
        fresh or project.fresh_is_set()
    ):  # all the data will be needed, so a failure should come first
        for record in map(look_up, project.datasets(values)):
            for file in record.files:
                fetch(record, file)
    scratch = out / f".running-{name}"
    shutil.rmtree(scratch, ignore_errors=True)
    prepared = scratch / f"{name}.ipynb"
    write_atomically(prepared, nbformat.writes(notebook))
    others = [] if only_read else [out, default_output(profile, False), *stores]
    run = {
        "profile": profile,
        "overrides": overrides,
        "results": str(scratch / "results"),
        "stores": [str(project.results(name, root)) for root in (project.sources(), *others)],
        "only_read": only_read,
    }
    variables = {"CALIBTHESIS_RUN": json.dumps(run)}
    if fresh or only_read:
        variables["CALIBTHESIS_FRESH"] = "1" if fresh else "0"
    executed = _execute(source, prepared, variables)
    if not (scratch / "results" / "metrics.json").exists():
        raise ChapterError(f"{source} ended without calling Chapter.finish")
    _publish(scratch / "results", project.results(name, out))
    write_atomically(out / "book" / "chapters" / f"{name}.ipynb", _deterministic_json(executed))
    shutil.rmtree(scratch)
    return out


def default_output(profile: str, is_changed: bool) -> Path:
    """The folder to write to. Only the unchanged default profile replaces published results."""
    root = project.checkout()
    if root and profile == "default" and not is_changed:
        return root
    return (root or Path.cwd()) / "build" / ("custom" if is_changed else profile)


def read_notebook(name: str) -> NotebookNode:
    notebook = jupytext.read(project.notebook_path(name), fmt="py:percent")
    notebook.metadata = nbformat.from_dict({"kernelspec": _KERNEL})
    return notebook


def missing_studies(name: str) -> str | None:
    """A sentence that says so, if the chapter was published without stored studies."""
    file = project.results(name) / "provenance.json"
    if has_studies(project.results(name)) or not file.exists():
        return None
    minutes = json.loads(file.read_text("utf-8"))["minutes_to_wait_on_two_cores"]
    return (
        f"{name} has no stored studies yet. Computing them takes about {minutes} minutes on two "
        f"cores, and `make chapter NAME={name}` stores them."
    )


def _execute(source: Path, prepared: Path, variables: dict[str, str]) -> NotebookNode:
    """The executed notebook. Errors name the line of ``source`` where the failing cell starts."""

    class Kernel(AsyncKernelManager):
        """This very interpreter, whatever kernels the user has registered."""

        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            self.kernel_spec_manager = KernelSpecManager(kernel_dirs=[])
            environment = avx2_variables() | os.environ | variables
            environment.pop("MPLBACKEND", None)  # figures need the kernel's inline backend
            quiet = "--log-level=CRITICAL"  # it can log the interrupt that stops it as an error
            options["extra_arguments"] = [*options.get("extra_arguments", []), quiet]
            await super().start_kernel(**options | {"env": environment})

    try:
        return papermill.execute_notebook(
            prepared,
            prepared,
            progress_bar=False,
            stderr_file=sys.stderr,
            kernel_manager_class=Kernel,
        )
    except papermill.PapermillExecutionError as error:
        before, found, _ = source.read_text("utf-8").partition(error.source)
        line = before.count("\n") + 1
        place = f"{source}, cell at line {line}" if found else str(source)
        cause = " ".join(f"{error.ename}: {error.evalue}".split())
        raise ChapterError(f"{place}: {cause} (the traceback is in {prepared})") from None
    except DeadKernelError:
        raise ChapterError(f"{source}: the kernel died, perhaps for lack of memory") from None


def _deterministic_json(notebook: NotebookNode) -> str:
    """The notebook's JSON without times, paths, progress bars or random ids, so reruns match."""
    notebook.metadata = nbformat.from_dict(
        {"kernelspec": _KERNEL, "language_info": {"name": "python", "pygments_lexer": "ipython3"}}
    )
    for number, cell in enumerate(notebook.cells):
        tags = cell.metadata.get("tags", [])
        if "parameters" in tags:
            tags.append("remove-cell")
        cell.id, cell.metadata = f"cell-{number}", nbformat.from_dict({"tags": tags})
        if "solution" in tags:
            cell.metadata.tags, cell.metadata.mystnb = [*tags, "hide-cell"], _SOLUTION_PROMPTS
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    return nbformat.writes(notebook) + "\n"


def _publish(new: Path, published: Path) -> None:
    """Moves the new results into place, and deletes the files that they no longer include."""
    (published / "tables").mkdir(parents=True, exist_ok=True)
    names = {file.relative_to(new) for file in new.rglob("*.*")}
    for name in names:
        (new / name).replace(published / name)
    for file in [
        *published.glob("tables/*.csv"),
        *published.glob("method.*"),
        published / MANIFEST,
    ]:
        if file.relative_to(published) not in names:
            file.unlink(missing_ok=True)
