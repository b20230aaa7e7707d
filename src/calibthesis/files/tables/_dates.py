"""Reads dates as people write them, with the day or the month first."""

import warnings

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calibthesis._checks import Array

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAYS = [
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d{4}-\d\d",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}",
    rf"\d\d?[- ]{_MONTH}[- ]\d{{4}}",
    rf"\d\d?-{_MONTH}-\d\d",
    rf"{_MONTH} \d\d?,? \d{{4}}",
]
_TIME = r"(,?[ T]\d\d?:\d\d.{0,24})?$"
ZONE = r"(:\d\d(?:\.\d+)?(?: ?[AP]M)?) ?(?:Z|UTC|GMT|(?:UTC|GMT)?[-+]\d\d?(?::?\d\d)?)$"
_SHORT_YEARS = [
    (r"^(\d\d?/\d\d?/|\d\d\.\d\d\.)([0-6]\d)\b", "20"),
    (r"^(\d\d?/\d\d?/|\d\d\.\d\d\.)([7-9]\d)\b", "19"),
]


def read_dates(cells: pa.Array, day_first: bool, utc: bool = False) -> Array:
    """Returns local times, with NaT for each cell that is null or is no date in this order."""
    encoded = cells.dictionary_encode()
    spellings = encoded.dictionary
    if not utc:
        spellings = pc.replace_substring_regex(spellings, ZONE, r"\1")
    for pattern, century in _SHORT_YEARS:
        spellings = pc.replace_substring_regex(spellings, pattern, rf"\1{century}\2")
    likely = pc.match_substring_regex(spellings, f"^({'|'.join(_DAYS)}){_TIME}")
    spellings = pc.if_else(likely, spellings, None)
    # Dots mean that the day is first, wherever they are used.
    for marks, order in ((r"\.", True), ("[-/]", day_first)):
        pattern = rf"^(\d\d?){marks}(\d\d?){marks}(\d{{4}})"
        iso = r"\3-\2-\1" if order else r"\3-\1-\2"
        spellings = pc.replace_substring_regex(spellings, pattern, iso)
    texts = spellings.to_pandas()
    times = _parse(texts, "ISO8601")
    impossible = pc.match_substring_regex(spellings, r"^\d{4}[-/.](1[3-9]|[2-9]\d)")
    wordy = times.isna() & ~impossible.fill_null(True).to_numpy(zero_copy_only=False)
    times[wordy] = _parse(texts[wordy], "mixed")
    return pa.array(times).take(encoded.indices).to_numpy(zero_copy_only=False)


def _parse(texts: pd.Series, form: str) -> pd.Series:
    with warnings.catch_warnings(action="ignore"):  # about unknown names of time zones
        times = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
    return times.dt.tz_localize(None).astype("datetime64[us]")
