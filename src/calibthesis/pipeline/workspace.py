"""Creates ``build/<profile>``, where DVC runs a profile without touching the published book."""

import shutil
import sys
from pathlib import Path

from calibthesis._files import write_atomically
from calibthesis.pipeline import project
from calibthesis.pipeline.stages import describe


def prepare(profile: str) -> Path:
    """The folder, with fresh sources. Its results and lock file stay, so no stage is lost."""
    root, stages = project.sources(), describe(profile)
    folder = root / "build" / profile
    generated = shutil.ignore_patterns("chapters", "_build", "__pycache__")
    for name in ("book", "notebooks", "src", "results/benchmarks"):
        shutil.copytree(root / name, folder / name, ignore=generated, dirs_exist_ok=True)
    for name in ("params.yaml", "data.dvc", ".dvcignore"):
        shutil.copy(root / name, folder / name)
    write_atomically(folder / "dvc.yaml", stages)
    settings = (root / ".dvc" / "config").read_text().replace("[core]", "[core]\n    no_scm = true")
    write_atomically(folder / ".dvc" / "config", settings)
    return folder


if __name__ == "__main__":
    prepare(sys.argv[1])
