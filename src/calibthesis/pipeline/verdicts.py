"""A chapter's verdicts, as its result files hold them and as its page shows them."""

from collections.abc import Sequence
from html import escape
from typing import Any

import pandas as pd

VERDICTS = ("supported", "negligible", "not supported", "inconclusive")
Record = dict[str, Any]


def documents(records: Sequence[Record]) -> dict[str, dict[str, Any]]:
    """Returns the contents of ``claims.json`` and ``verdicts.json``, by their stems."""
    verdicts = [record["verdict"] for record in records]
    counts = {verdict: verdicts.count(verdict) for verdict in VERDICTS}
    return {"claims": {"version": 2, "claims": records}, "verdicts": {"version": 1} | counts}


def boxes(records: Sequence[Record]) -> str:
    """Returns each claim's verdict and evidence, as HTML."""
    return "".join(map(_box, records))


def summary(records: Sequence[Record]) -> pd.DataFrame:
    """Returns the table that ends a chapter."""
    rows = [(c["verdict"], f"{c['statement']} ({c['source']})", c["rule"]) for c in records]
    return pd.DataFrame(rows, columns=["Verdict", "Claim", "Rule"])


def _box(record: Record) -> str:
    verdict = record["verdict"]
    ours = "; our recipe" if record["recipe"] == "ours" else ""
    return (
        f'<div class="claim {verdict.replace(" ", "-")}">'
        f"<p><strong>{verdict.capitalize()}:</strong> {escape(record['statement'])} "
        f"<small>({escape(record['source'])}{ours})</small></p>"
        f"<p>{escape(record['evidence'])}</p></div>"
    )
