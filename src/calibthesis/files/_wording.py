"""Counts and lists, as messages give them."""

from collections.abc import Sequence
from typing import Any


def counted(count: int, thing: str) -> str:
    """``1 row was``, or ``2 rows were``. The noun comes first in ``thing``."""
    plural = thing.replace(" ", "s ", 1).replace(" was", " were") if " " in thing else f"{thing}s"
    return f"{count:,} {thing if count == 1 else plural}"


def listed(items: Sequence[Any], most: int = 8) -> str:
    """The first few items, quoted if they are text."""
    shown = ", ".join(map(repr, items[:most]))
    return f"{shown}, ..." if len(items) > most else shown
