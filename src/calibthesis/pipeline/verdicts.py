"""A chapter's verdicts, as its result files hold them and as its page shows them."""

import re
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

VERDICTS = ("supported", "small", "negligible", "not supported", "inconclusive")
Record = dict[str, Any]

_VERSION = 3
# Before timings had a field, a word in their names marked them.
TIMED_NAME = re.compile(r"(?:^|[\W_])(?:seconds?|times?)(?:$|[\W_])", re.IGNORECASE)


def documents(records: Sequence[Record]) -> dict[str, dict[str, Any]]:
    """Returns the contents of ``claims.json`` and ``verdicts.json``, by their stems."""
    return {
        "claims": {"version": _VERSION, "claims": records},
        "verdicts": {"version": 2} | count(records),
    }


def upgrade(document: Mapping[str, Any]) -> list[Record]:
    """Returns the records in a ``claims.json`` of any version, each with ``role`` and ``timed``.

    Before version 3 no claim was folded, and a word in its id marked a timing. Verdicts stay as
    their own run decided them.
    """
    if (version := document.get("version", 1)) > _VERSION:
        raise ValueError(f"claims.json has version {version}; this code reads up to {_VERSION}")
    return [
        {"role": "headline", "timed": bool(TIMED_NAME.search(record["id"]))} | record
        for record in document["claims"]
    ]


def count(records: Sequence[Record]) -> dict[str, int]:
    """Returns the number of claims with each verdict."""
    return {verdict: sum(r["verdict"] == verdict for r in records) for verdict in VERDICTS}


def by_role(records: Sequence[Record]) -> tuple[list[Record], list[Record]]:
    """Returns the headlines and the details."""
    details = [record for record in records if record["role"] == "detail"]
    return [record for record in records if record["role"] != "detail"], details


def fold_title(details: Sequence[Record]) -> str:
    """Returns the title of folded details. It counts their verdicts, so that none is hidden."""
    return "Details: " + ", ".join(f"{n} {verdict}" for verdict, n in count(details).items() if n)


def boxes(records: Sequence[Record]) -> str:
    """Returns each claim's verdict and evidence, as HTML: the headlines, then folded details."""
    headlines, details = by_role(records)
    html = "".join(map(_box, headlines))
    if details:
        folded = f"<summary>{fold_title(details)}</summary>{''.join(map(_box, details))}"
        html += f'<details class="claim-details">{folded}</details>'
    return html


def origin(record: Record) -> str:
    """Returns whose claim it is. The proposal's finished work is its chapter 2."""
    source = record["source"]
    if source.startswith("Slides"):
        return "The slides"
    if not source.startswith("Thesis"):
        return "Our own hypotheses"
    if re.match(r"Thesis (§|Eq\. |Figure )2", source):
        return "The proposal's results"
    return "The proposal's conjectures"


def _box(record: Record) -> str:
    verdict = record["verdict"]
    ours = "; our version" if record["recipe"] == "ours" else ""
    return (
        f'<div class="claim {verdict.replace(" ", "-")}">'
        f"<p><strong>{verdict.capitalize()}:</strong> {escape(record['statement'])} "
        f"<small>({escape(record['source'])}{ours})</small></p>"
        f'<p>{escape(record["evidence"])} <a href="#{escape(record["figure"])}">See it</a>.</p>'
        f"<details><summary>The rule</summary>{escape(record['rule'])}</details></div>"
    )
