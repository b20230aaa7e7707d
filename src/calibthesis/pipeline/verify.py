"""Recomputes chapters from nothing, and shows the published results beside the new ones."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from calibthesis.pipeline import project
from calibthesis.pipeline.agreement import compare, report, same_machine
from calibthesis.pipeline.page import render_page
from calibthesis.pipeline.runner import run_chapter


def verify(name: str, root: Path) -> bool:
    """Whether a rerun under ``root/build/verify`` agrees with ``root``. It prints a comparison."""
    project.parameters(name)  # refuses an unknown name before anything is removed
    scratch, results = root / "build" / "verify" / name, Path("results", name)
    old, new = scratch / "published", scratch / "new"
    shutil.rmtree(scratch, ignore_errors=True)
    shutil.copytree(root / results, old / results)
    (old / "book" / "chapters").mkdir(parents=True)
    shutil.copy(root / "book" / "chapters" / f"{name}.ipynb", old / "book" / "chapters")
    os.environ["CALIBTHESIS_CACHE"] = str(scratch / "cache")
    run_chapter(name, out=new, fresh=True)
    shutil.rmtree(scratch / "cache", ignore_errors=True)

    exact = same_machine(old / results, new / results)
    checks = compare(old / results, new / results, exact)
    rule = (
        "match, so results must be identical"
        if exact
        else "differ or include a GPU, so tolerances apply"
    )
    print(f"\n{name}: this run's hardware and libraries and the published run's {rule}.\n")
    print(report(checks))
    print(f"\nPublished: {render_page(name, old)}\nNew:       {render_page(name, new)}")
    return all(check.agrees for check in checks)


def main(names: Sequence[str]) -> str | None:
    """The error message with which to exit, or None if every chapter agrees."""
    try:
        failed = [n for n in names or project.chapters() if not verify(n, project.sources())]
    except (OSError, ValueError) as error:
        return f"verify: {error}"
    return f"verify: results differ in {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
