"""``calibthesis chapter``: runs one chapter of the book."""

import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from calibthesis import files
from calibthesis._checks import check_choice
from calibthesis.cli._printing import show
from calibthesis.data.catalogue import add_own
from calibthesis.pipeline import project
from calibthesis.pipeline.agreement import moved
from calibthesis.pipeline.runner import run_chapter

_TABLES = {  # the parameters that --table sets
    "calibration": ["datasets"],
    "quantile": ["datasets"],
    "lbc": ["datasets", "variant_datasets"],
    "hdr": ["datasets", "mixture_datasets"],
}
_READING = ("ignore", "text", "sheet", "encoding", "decimal", "dates")


def run(options: Namespace) -> None:
    overrides = _overrides(options.set)
    if options.table:
        overrides |= _own_table(options, overrides)
    if root := project.checkout():
        os.environ.setdefault("CALIBTHESIS_DATA", str(root / "data"))
    out = run_chapter(options.name, options.profile, options.out, overrides, options.fresh)
    print(f"Wrote book/chapters/{options.name}.ipynb and results/{options.name}/ in {out}")
    published, new = (folder / "results" / options.name for folder in (project.sources(), out))
    if overrides and (published / "metrics.json").exists() and published != new:
        print(f"\n{moved(published, new)}\n")
    if (
        not root or options.table or (options.out and out != root)
    ):  # a checkout renders the whole book instead
        from calibthesis.pipeline.page import render_page

        print(f"Read it at {render_page(options.name, out)}")


def _own_table(options: Namespace, overrides: dict[str, Any]) -> dict[str, list[str]]:
    """Returns the parameters that run the chapter on the user's table, once it is catalogued."""
    chapter, (file, *wanted) = options.name, options.table
    check_choice(chapter, "with --table, the chapter", _TABLES)
    if not wanted or (len(set(wanted)) > 1) != (chapter == "hdr"):
        count = "two or more target columns" if chapter == "hdr" else "one target column"
        raise ValueError(f"for {chapter}, --table takes a file and {count}")
    reading = files.Options.of(target=wanted, **{name: getattr(options, name) for name in _READING})
    targets, y, X, notes = files.read_numeric_set(path := Path(file), reading)
    rows = X.set_axis([f"x{k}" for k in range(X.shape[1])], axis=1)
    columns = {f"y{k}": values for k, values in enumerate(y.T)}
    about = f"{', '.join(targets)} in {path.name}."
    name = add_own(rows.assign(**columns), list(columns), about)
    most = (project.parameters(chapter, options.profile) | overrides).get("max_rows")
    if isinstance(most, int) and most < len(y):
        notes.append(f"The chapter samples {most:,} rows; --set max_rows=null takes them all.")
    show("\n".join([f"Read {len(y):,} rows, under the name {name}.", *notes]))
    return {parameter: [name] for parameter in _TABLES[chapter]}


def _overrides(settings: Sequence[str]) -> dict[str, Any]:
    overrides = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise ValueError(f"--set takes KEY=VALUE, not {setting!r}")
        try:
            overrides[key] = yaml.safe_load(value)
        except yaml.YAMLError:
            raise ValueError(f"--set {key} takes a YAML value, not {value!r}") from None
    return overrides
