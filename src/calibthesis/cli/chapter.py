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
from calibthesis.pipeline.parameters import check_parameters
from calibthesis.pipeline.runner import default_output, missing_studies, run_chapter

_TABLES = {  # the parameters that --table sets
    "calibration": ["datasets"],
    "quantile": ["datasets"],
    "lbc": ["datasets", "variant_datasets"],
    "hdr": ["datasets", "mixture_datasets"],
}
_READING = ("ignore", "text", "sheet", "encoding", "decimal", "dates")


def run(options: Namespace) -> None:
    name, profile, overrides = options.name, options.profile, _overrides(options.set)
    if options.table:
        overrides |= _own_table(options, overrides)
    check_parameters(name, project.parameters(name, profile) | overrides)
    appendix = []
    if options.method:
        from calibthesis.experiments import own_method

        appendix = own_method.appendix(name, options.method)
    if root := project.checkout():
        os.environ.setdefault("CALIBTHESIS_DATA", str(root / "data"))
    is_fresh = options.fresh or project.fresh_is_set()
    if profile == "default" and not is_fresh and (notice := missing_studies(name)):
        print(notice, flush=True)
    out = (options.out or default_output(profile, bool(overrides or appendix))).resolve()
    run_chapter(name, profile, out, overrides, options.fresh, appendix=appendix)
    print(f"Wrote book/chapters/{name}.ipynb and results/{name}/ in {out}")
    if overrides:
        _show_what_moved(name, profile, out)
    if appendix:
        results = project.results(name, out)
        show(f"\n{(results / 'method.txt').read_text('utf-8')}\nFigure: {results / 'method.png'}")
    # Otherwise the checkout renders the whole book.
    if not root or options.table or appendix or (options.out and out != root):
        from calibthesis.pipeline.page import render_page

        print(f"Read it at {render_page(name, out)}")


def _show_what_moved(name: str, profile: str, out: Path) -> None:
    """Compares with the same profile unchanged. That run reads the studies that the two share."""
    if profile == "default":
        heading, unchanged = "Published", project.results(name)
    else:
        print(f"Running the {profile} profile unchanged, to compare.", flush=True)
        heading = "Unchanged"
        unchanged = project.results(
            name, run_chapter(name, profile, out / "unchanged", stores=[out])
        )
    if (unchanged / "metrics.json").exists() and unchanged != project.results(name, out):
        print(f"\n{moved(unchanged, project.results(name, out), heading)}\n")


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
