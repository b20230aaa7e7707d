"""Atomic writes, and the cache's location."""

import os
import shutil
import uuid
from pathlib import Path


def write_atomically(path: Path, content: bytes | str) -> None:
    """Writes to a temporary file and renames it, so that no reader sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        if path.exists():  # it may be private, so the copy is too, until it is given the same mode
            temporary.touch(0o600)
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def cache_folder() -> Path:
    """Where downloads and finished trials are kept: $CALIBTHESIS_CACHE, or the user's cache."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("CALIBTHESIS_CACHE") or user_cache / "calibthesis")
