"""What made a chapter's results: the command, parameters, versions, hardware, time and data."""

import json
import platform
import shlex
from collections.abc import Collection, Iterable, Mapping
from importlib.metadata import version
from typing import Any

import pandas as pd

from calibthesis.data.catalogue import look_up
from calibthesis.pipeline import project
from calibthesis.pipeline.hardware import describe_hardware
from calibthesis.pipeline.store import Result
from calibthesis.pipeline.workers import environment


def machine(device: str = "cpu", uses_transformers: bool = False) -> dict[str, Any]:
    """The ``environment`` and ``hardware`` of work done here. A GPU is named only if it is used."""
    libraries = ("transformers", "tokenizers") if uses_transformers else ()
    versions = {"python": platform.python_version()} | environment(device)
    versions |= {name: version(name) for name in libraries}
    return {"environment": versions, "hardware": describe_hardware()}


def describe(
    name: str, profile: str, parameters: dict[str, Any], results: Collection[Result]
) -> dict[str, Any]:
    """The contents of ``provenance.json``. Machines and times are those that made the studies."""
    machines = [vars(result) for result in results] or [machine()]
    environments = [found["environment"] for found in machines]
    minutes = sum(result.core_seconds for result in results) / 60
    return {
        "stage": name,
        "profile": profile,
        "command": _command(name, profile, parameters),
        "minutes_to_wait_on_two_cores": project.minutes_to_wait(minutes, cores=2),
        "parameters": parameters,
        "environment": {
            key: _distinct(found[key] for found in environments if key in found)
            for key in dict.fromkeys(key for found in environments for key in found)
        },
        "hardware": _distinct(found["hardware"] for found in machines),
        "core_minutes_in_trials": round(minutes, 1),
        "data": {
            dataset: {file.name: file.sha256 for file in look_up(dataset).files}
            for dataset in project.datasets(parameters)
        },
    }


def table(provenance: Mapping[str, Any], computed: list[str], read: list[str]) -> pd.DataFrame:
    """The table that ends a chapter. It also says which studies this very run computed."""
    items = {key: value for key, value in provenance.items() if key != "data"}
    items["studies_computed"] = ", ".join(computed) or "none"
    items["studies_read_from_stored_tables"] = ", ".join(read) or "none"
    rows = [(key.replace("_", " ").capitalize(), _as_text(value)) for key, value in items.items()]
    rows += [
        (f"Data: {r.name}", f"{r.about} {r.credit}; {r.licence}. SHA-256 {r.files[0].sha256:.12}…")
        for r in map(look_up, provenance["data"])
    ]
    return pd.DataFrame(rows, columns=["Item", "Value"])


def _command(name: str, profile: str, parameters: dict[str, Any]) -> str:
    usual = project.parameters(name, profile)
    changed = {key: value for key, value in parameters.items() if value != usual[key]}
    if profile == "default" and not changed:
        return f"make verify NAME={name}"  # `calibthesis chapter` would replace what is published
    command = ["calibthesis", "chapter", name, "--profile", profile]
    for key, value in changed.items():
        command += ["--set", f"{key}={json.dumps(value)}"]
    return shlex.join([*command, "--fresh"])


def _distinct(values: Iterable[str]) -> str:
    return " / ".join(dict.fromkeys(values))


def _as_text(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key}: {item}" for key, item in value.items())
    return str(value)
