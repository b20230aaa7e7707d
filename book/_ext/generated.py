"""Fills the prose pages with what the run found, so that nobody types it.

A line ``<!-- claims -->``, ``<!-- data -->`` or ``<!-- times -->`` becomes that list,
``<!-- tally -->`` a count of the verdicts, and ``<!-- effects -->`` the headlines' forest plot.
"""

import html
import json
import math
import re
from pathlib import Path

from calibthesis.data.catalogue import catalogue
from calibthesis.pipeline import project, verdicts

BADGES = {
    "supported": "success",
    "small": "info",
    "negligible": "warning",
    "not supported": "danger",
    "inconclusive": "muted",
}
AXIS_LIMIT = 30  # in margins; larger effects are clipped to this


def read_claims(results: Path) -> dict[str, list[verdicts.Record]]:
    return {
        name: verdicts.upgrade(json.loads((results / name / "claims.json").read_text("utf-8")))
        for name in project.chapters()
    }


def title(chapter: str) -> str:
    return project.notebook_path(chapter).read_text("utf-8").splitlines()[1].strip("# ")


def tally(results: Path) -> str:
    def listed(records: list[verdicts.Record]) -> str:
        return " ".join(badge(v, f"{n} {v}") for v, n in verdicts.count(records).items() if n)

    records = [claim for found in read_claims(results).values() for claim in found]
    headlines, details = verdicts.by_role(records)
    rows = [
        (origin, listed([claim for claim in headlines if verdicts.origin(claim) == origin]))
        for origin in dict.fromkeys(map(verdicts.origin, headlines))
    ]
    if details:
        rows.append((f"The {len(details)} details behind them", listed(details)))
    return table((f"The {len(headlines)} headline claims", "Verdicts"), rows)


def effects(results: Path) -> str:
    """A forest plot of the headlines. It is HTML, so that each label wraps and stays legible."""
    lines = []
    for name, found in read_claims(results).items():
        if measured := [claim for claim in verdicts.by_role(found)[0] if "effect" in claim]:
            lines += [f"<strong>{html.escape(title(name))}</strong>", *map(forest_row, measured)]
    return f'<div class="forest">{"".join(lines)}</div>'


def forest_row(claim: verdicts.Record) -> str:
    """The claim, beside its interval and the shaded range of effects that would support it."""

    def place(margins: float) -> float:
        return 50 + 48 * max(-1, min(1, math.asinh(margins) / math.asinh(AXIS_LIMIT)))

    def span(kind: str, low: float, high: float) -> str:
        extent = f"left:{place(low):.1f}%;width:{place(high) - place(low):.1f}%"
        return f'<span class="{kind}" style="{extent}"></span>'

    effect, verdict = claim["effect"], claim["verdict"]
    low, mean, high = (effect[key] / effect["margin"] for key in ("low", "estimate", "high"))
    success = (-1, 1) if claim["kind"] == "same" else (1, AXIS_LIMIT)
    parts = ("success", *success), ("zero", 0, 0), ("interval", low, high), ("estimate", mean, mean)
    return (
        f"<p>{html.escape(claim['statement'])} <em>{verdict.capitalize()}.</em></p>"
        f'<div class="effect {verdict.replace(" ", "-")}" role="img" '
        f'aria-label="{html.escape(claim["evidence"])}">{"".join(span(*p) for p in parts)}</div>'
    )


def claims(results: Path) -> str:
    parts = []
    for name, found in read_claims(results).items():
        parts.append(f"## {title(name)}\n\nFrom [the chapter `{name}`](chapters/{name}.ipynb).")
        headlines, details = verdicts.by_role(found)
        parts += [entry(name, claim) for claim in headlines]
        if details:
            parts.append(f"::::{{dropdown}} {verdicts.fold_title(details)}")
            parts += [*(entry(name, claim) for claim in details), "::::"]
    return "\n\n".join(parts)


def badge(verdict: str, text: str = "") -> str:
    return f"{{bdg-{BADGES[verdict]}-line}}`{text or verdict}`"


def entry(chapter: str, c: verdicts.Record) -> str:
    links = f"{{ref}}`See it <{c['figure']}>`"
    if "table" in c:
        how = "our recipe" if c["recipe"] == "ours" else "as published"
        links += f", or get {{download}}`its rows <../results/{chapter}/tables/{c['table']}.csv>`"
    else:  # version 1
        how = f"by a rule of its own: {escape(c['rule']).rstrip('.')}"
    return (
        f":::{{div}} claim {c['verdict'].replace(' ', '-')}\n"
        f"{badge(c['verdict'])} {escape(c['statement'])} "
        f"<small>({escape(c['source'])}; {how})</small>\n\n{escape(c['evidence'])} {links}.\n:::"
    )


def data(results: Path) -> str:
    read = {
        profile: {
            chapter: project.datasets(project.parameters(chapter, profile))
            for chapter in project.chapters()
        }
        for profile in ("default", "full")
    }
    rows = [
        (
            f"`{name}`",
            f"{escape(record.about)} {record.shape[0]:,} rows.",
            escape(f"{record.credit}; {record.licence}"),
            ", ".join(
                chapter if name in read["default"][chapter] else f"({chapter})"
                for chapter, names in read["full"].items()
                if name in names
            ),
        )
        for name, record in catalogue().items()
    ]
    return table(("Name", "What it is", "Credit and licence", "Chapters"), rows)


def times(results: Path) -> str:
    rows = []
    for name in project.chapters():
        run = json.loads((results / name / "provenance.json").read_text("utf-8"))
        minutes = project.minutes_to_wait(run["core_minutes_in_trials"], cores=2)
        rows.append((f"`{name}`", str(minutes), escape(run["hardware"])))
    return table(("Chapter", "Minutes on two cores", "Measured on"), rows)


def escape(text: str) -> str:
    """The text, with Markdown's special characters escaped."""
    return re.sub(r"([\\`*_|<$\[\]])", r"\\\1", text)


def table(heading: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows))


def fill(app, page: str, source: list[str]) -> None:
    for make in (tally, effects, claims, data, times):
        if (placeholder := f"<!-- {make.__name__} -->") in source[0]:
            source[0] = source[0].replace(placeholder, make(Path(app.srcdir).parent / "results"))
            app.env.note_reread()


def setup(app):
    app.connect("source-read", fill)
    return {"parallel_read_safe": True}
