"""Reads numbers as people write them, under a given decimal mark."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calibthesis._checks import Array

_MISSING = ["", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none"]
_SPELLINGS = pa.array([*{f(word) for word in _MISSING for f in (str, str.upper, str.title)}, "NaN"])
_OTHER = {".": ",", ",": "."}
_MONEY = r"\p{Sc}"

# What is tidied away, in order, once the plain reading has failed.
_DECORATIONS = [
    ("[−–]", "-"),
    ("[’']", " "),
    (rf"^([-+(]?) ?{_MONEY} ?", r"\1"),
    (rf" ?{_MONEY}(\)?)$", r"\1"),
    (r"^\((.*)\)$", r"-\1"),
    (r"^(.*\d) ?-$", r"-\1"),
    (r"(\d) ?%$", r"\1e-2"),
]


def null_if_missing(cells: pa.Array) -> pa.Array:
    """Returns trimmed cells, with null for those such as NA."""
    cells = pc.utf8_trim_whitespace(cells)
    gaps = pc.is_in(cells, _SPELLINGS)
    return pc.if_else(gaps, None, cells) if gaps.true_count else cells


def read_numbers(cells: pa.Array, mark: str) -> Array:
    """Returns floats, with NaN for each cell that is null or is no number under this mark."""
    if (plain := _plain(cells, mark)) is not None:
        return plain
    encoded = cells.dictionary_encode()
    cells = pc.utf8_normalize(encoded.dictionary, "NFKC")
    if pc.match_substring_regex(cells, r"[^-+\d.,eE]|\d-$").true_count:
        for pattern, replacement in _DECORATIONS:
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    valid = pc.match_substring_regex(cells, _pattern(mark))
    cells = pc.if_else(valid, pc.utf8_ltrim(cells, "+"), None)
    for old, new in ((" ", ""), (_OTHER[mark], ""), (mark, ".")):
        cells = pc.replace_substring(cells, old, new)
    return _floats(cells.take(encoded.indices))


def as_plain_text(number: float) -> str:
    """Returns a number as text whose point cannot be taken for a thousands separator."""
    text = repr(number).removesuffix(".0")
    return f"{text}0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text) else text


def _pattern(mark: str) -> str:
    group = f"[{_OTHER[mark]} ]"
    lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}" if mark == "." else ""
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+{lakhs})"
    return rf"^[-+]?(({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?|(?i:inf|infinity))$"


def _plain(cells: pa.Array, mark: str) -> Array | None:
    """The numbers, quickly, if the cells hold no more than digits and the mark."""
    if mark == ",":
        if pc.match_substring(cells, ".").true_count:
            return None
        cells = pc.replace_substring(cells, ",", ".")
    with suppress(pa.ArrowInvalid):
        _floats(cells[:100])  # Arrow is slow to fail on many cells
        return _floats(cells)
    return None


def _floats(cells: pa.Array) -> Array:
    return np.asarray(cells.cast(pa.float64()))
