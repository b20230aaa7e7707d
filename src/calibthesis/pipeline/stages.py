"""DVC's stages: what each depends on, and which are out of date.

DVC hashes whole files and follows no imports. So one quick stage writes a fingerprint of what each
chapter's results depend on, and the chapter's stage depends on that.
"""

import json
import sys
import textwrap
from pathlib import Path

import joblib
import jupytext
import yaml

from calibthesis._files import write_atomically
from calibthesis.data.catalogue import look_up
from calibthesis.pipeline import project
from calibthesis.pipeline.fingerprint import Code, digest

_FINGERPRINTS = "fingerprints.yaml"
_PIPELINE = """\
# Written by `make stages` from params.yaml. Do not edit.
stages:
  fingerprint:  # takes seconds; a chapter reruns only if its own line in the output changes
    cmd: python -m calibthesis.pipeline.stages fingerprint
    deps: [notebooks, src/calibthesis]
    outs:
    - fingerprints.yaml: &kept {{cache: false, persist: true}}  # git stores it, and DVC leaves it

  fetch:  # data.dvc imports the downloads as data/
    cmd: >-
{fetch}
    params:
    - src/calibthesis/data/catalogue.yaml: [
{data}]
    outs:
    - downloads: {{cache: false}}
{chapters}
  benchmarks:
    cmd: make bench
    frozen: true
    outs:
    - results/benchmarks: *kept

plots:  # each metric's mean, by method
{plots}"""
_PLOT = """\
- results/{}.csv:
    template: src/calibthesis/pipeline/curves.json
    x: {}
    y: value
"""
_CURVES = {  # tables of tidy rows, and the column along the axis
    "calibration/tables/toy": "dataset",
    "quantile/tables/frontier": "label",
    "quantile/tables/theorem": "rows",
    "lbc/tables/small": "dataset",
    "hdr/tables/scales": "targets",
    "decisions/tables/optimisation": "surrogate",
    "softmoe/tables/choices": "dataset",
    "scoring/tables/real": "dataset",
    "language/tables/map": "setting",
    "alignment/tables/steered": "dataset",
}
_CHAPTER = """
  {name}:
    cmd: calibthesis chapter {name} --profile {profile} --out .
    deps: [{data}]
    params: [{keys}, fingerprints.yaml: [{name}]]
    outs:
    - book/chapters/{name}.ipynb: *kept
    - results/{name}/claims.json: *kept
    - results/{name}/provenance.json: *kept
    - results/{name}/tables: *kept
    metrics:
    - results/{name}/metrics.json: *kept
    - results/{name}/verdicts.json: *kept
"""


def describe(profile: str = "default") -> str:
    """The text of ``dvc.yaml``."""
    data = {n: project.datasets(project.parameters(n, profile)) for n in project.chapters()}
    everything = sorted({dataset for datasets in data.values() for dataset in datasets})
    chapters = [
        _CHAPTER.format(
            name=name,
            profile=profile,
            data=", ".join(f"data/{dataset}" for dataset in datasets),
            keys=", ".join(f"{name}.{p}" for p in project.PROFILES if p in ("default", profile)),
        )
        for name, datasets in data.items()
    ]
    return _PIPELINE.format(
        fetch=_wrapped(f"calibthesis fetch {' '.join(everything)} --out downloads"),
        data=_wrapped(", ".join(everything)),
        chapters="".join(chapters),
        plots="".join(_PLOT.format(*curve) for curve in _CURVES.items()),
    )


def fingerprints(package: Path = project.PACKAGE) -> dict[str, str]:
    """For each chapter, a digest of its page, the code that it reaches, and its data's records."""
    settings = project.chapters()
    paths = {name: project.notebook_path(name) for name in settings}
    code = Code(package, {f"{name} notebook": p.read_text("utf-8") for name, p in paths.items()})
    found = {}
    for name, path in paths.items():
        roots = [(f"{name} notebook",), ("calibthesis.pipeline.runner", "run_chapter")]
        data = sorted({d for profile in settings[name].values() for d in project.datasets(profile)})
        found[name] = digest([code.reachable(roots), _visible_cells(path), [*map(look_up, data)]])
    return found


def stale() -> list[str]:
    """The chapters that ``dvc repro`` would run. This needs no data, and writes nothing."""
    from dvc.repo import Repo
    from dvc.utils.serialize import load_yaml  # PyYAML would read DVC's 1e-05 as text

    root, settings = project.sources(), project.chapters()
    with Repo(str(root)) as repo:
        stages = [stage for stage in repo.index.stages if stage.addressing in settings]
        altered = {s.addressing for s in stages if any(out.workspace_status() for out in s.outs)}
    lock = root / "dvc.lock"
    locked = load_yaml(lock)["stages"] if lock.exists() else {}
    names = []
    for name, fingerprint in fingerprints().items():
        recorded = locked.get(name, {}).get("params", {})
        values = recorded.get("params.yaml", {}).items()
        if (
            name in altered
            or recorded.get(_FINGERPRINTS) != {name: fingerprint}
            or any(settings[name].get(key.partition(".")[2]) != value for key, value in values)
        ):
            names.append(name)
    return names


def status() -> str:
    """A message that names the stale chapters, and estimates the time to recompute them."""
    if not (names := stale()):
        return "Every chapter is up to date."
    files = [project.sources() / "results" / name / "provenance.json" for name in names]
    if not all(file.exists() for file in files):
        return f"To be computed: {', '.join(names)}."
    trials = [json.loads(file.read_text("utf-8"))["core_minutes_in_trials"] for file in files]
    minutes = [project.minutes_to_wait(time, joblib.cpu_count()) for time in trials]
    listed = ", ".join(f"{name} ({time} min)" for name, time in zip(names, minutes, strict=True))
    return (
        f"Out of date: {listed}.\nRecomputing takes about {sum(minutes)} minutes here, or less "
        "where studies are stored. `make html` renders the published results without it."
    )


def _visible_cells(notebook: Path) -> list[tuple[list[str], str]]:
    """The tags and text of the cells that readers see, whose comments are part of the page."""
    cells = jupytext.read(notebook, fmt="py:percent").cells
    tagged = [(cell.metadata.get("tags", []), cell.source) for cell in cells]
    return [(tags, text) for tags, text in tagged if not {"remove-cell", "parameters"} & {*tags}]


def _wrapped(text: str) -> str:
    return textwrap.indent(textwrap.fill(text, 90, break_on_hyphens=False), 6 * " ")


def main(task: str) -> None:
    if task == "status":
        print(status())
    elif task == "fingerprint":
        write_atomically(project.sources() / _FINGERPRINTS, yaml.safe_dump(fingerprints()))
    else:
        write_atomically(project.sources() / "dvc.yaml", describe())


if __name__ == "__main__":
    main(sys.argv[1])
