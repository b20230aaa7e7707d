"""Where the notebooks and their parameters are."""

import math
import os
from pathlib import Path
from typing import Any

import yaml

from calibthesis._checks import check_choice

PACKAGE = Path(__file__).resolve().parents[1]
PROFILES = ("smoke", "default", "full")


def checkout() -> Path | None:
    """The folder of the book that the user is in, if any."""
    return next(filter(_is_checkout, [Path.cwd(), *Path.cwd().parents]), None)


def sources() -> Path:
    """The folder that holds ``notebooks/`` and ``params.yaml``."""
    shipped = PACKAGE / "_sources"
    return checkout() or (shipped if shipped.is_dir() else PACKAGE.parents[1])


def chapters() -> dict[str, Any]:
    """The contents of ``params.yaml``: each chapter's parameters, by profile."""
    return yaml.safe_load((sources() / "params.yaml").read_text("utf-8"))


def notebook_path(name: str) -> Path:
    return sources() / "notebooks" / f"{name}.py"


def results(name: str, root: Path | None = None) -> Path:
    """The folder of a chapter's results under ``root``; by default, the published ones."""
    return (root or sources()) / "results" / name


def parameters(name: str, profile: str = "default") -> dict[str, Any]:
    """A chapter's default parameters, with the profile's changes."""
    known = chapters()
    check_choice(name, "the chapter", known)
    check_choice(profile, "the profile", PROFILES)
    return known[name]["default"] | known[name].get(profile, {})


def datasets(values: dict[str, Any]) -> list[str]:
    """The data that a chapter reads: all that its parameters named ``…datasets`` list."""
    return sorted({name for key in values if key.endswith("datasets") for name in values[key]})


def minutes_to_wait(core_minutes: float, cores: int) -> int:
    """A chapter's wall time: its trials share the cores, and its notebook takes half a minute."""
    return math.ceil(0.5 + core_minutes / cores)


def fresh_is_set() -> bool:
    """Whether $CALIBTHESIS_FRESH says to ignore stored studies and trials."""
    return os.environ.get("CALIBTHESIS_FRESH", "0") not in ("", "0")


def _is_checkout(folder: Path) -> bool:
    parts = ("params.yaml", "notebooks", "src/calibthesis")
    return all((folder / part).exists() for part in parts)
