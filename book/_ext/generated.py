"""Fills the prose pages with what the run found, so that nobody types it.

A line ``<!-- claims -->``, ``<!-- data -->`` or ``<!-- times -->`` becomes that list,
``<!-- tally -->`` a count of the verdicts, and ``<!-- effects -->`` their forest plot.
"""

import io
import json
import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from calibthesis._html import data_url
from calibthesis.data.catalogue import catalogue
from calibthesis.pipeline import project, verdicts
from calibthesis.plots._style import BLUE, GREEN, GREY, ORANGE, RED

BADGES = {
    "supported": "success",
    "small": "info",
    "negligible": "warning",
    "not supported": "danger",
    "inconclusive": "muted",
}
COLOURS = dict(zip(BADGES, (GREEN, BLUE, ORANGE, RED, GREY), strict=True))
AXIS_LIMIT = 40  # in margins; larger effects are clipped to this


def read_claims(results: Path) -> dict[str, list[verdicts.Record]]:
    return {
        name: verdicts.upgrade(json.loads((results / name / "claims.json").read_text("utf-8")))
        for name in project.chapters()
    }


def tally(results: Path) -> str:
    def listed(records: list[verdicts.Record]) -> str:
        return ", ".join(badge(v, f"{n} {v}") for v, n in verdicts.count(records).items() if n)

    records = [claim for found in read_claims(results).values() for claim in found]
    headlines, details = verdicts.by_role(records)
    text = f"The {len(headlines)} headline claims come out as {listed(headlines)}."
    if details:
        text += f" The {len(details)} details behind them come out as {listed(details)}."
    return text


def effects(results: Path) -> str:
    """A forest plot of every claim's effect, as a Markdown image."""
    figure = Figure(figsize=(6, 9), layout="constrained")
    ax, first_row, centres = figure.subplots(), 0, {}
    for name, found in read_claims(results).items():
        measured = [
            claim for part in verdicts.by_role(found) for claim in part if "effect" in claim
        ]
        for row, claim in enumerate(measured, first_row):
            e, colour = claim["effect"], COLOURS[claim["verdict"]]
            low, mean, high = np.clip(
                [e[k] / e["margin"] for k in ("low", "estimate", "high")], -AXIS_LIMIT, AXIS_LIMIT
            )
            marker = "D" if claim["kind"] == "same" else "o"
            width, face = (0.8, "white") if claim["role"] == "detail" else (1.8, colour)
            ax.plot([low, high], [row, row], color=colour, linewidth=width)
            ax.plot(mean, row, marker, color=colour, markerfacecolor=face, markersize=3.5)
        if measured:
            centres[name], first_row = first_row + len(measured) / 2, first_row + len(measured) + 2
            ax.axhline(first_row - 1.5, color="0.8", linewidth=0.8)
    ax.axvspan(-1, 1, color="0.92", zorder=0)
    ax.axvline(0, color="black", linestyle=":", linewidth=1)
    ax.set_xscale("asinh")
    ax.set_xticks(
        ticks := [-30, -10, -3, -1, 0, 1, 3, 10, 30], [f"{t}".replace("-", "−") for t in ticks]
    )
    ax.set_yticks(list(centres.values()), list(centres))
    ax.set(xlabel="The effect, in margins", ylim=(max(first_row, 1) - 1.5, -1.5))
    ax.minorticks_off()
    handles = [ax.plot([], "o-", color=colour, markersize=4)[0] for colour in COLOURS.values()]
    spacing = {"handlelength": 1.2, "handletextpad": 0.4, "columnspacing": 1.2}
    figure.legend(handles, COLOURS, loc="outside upper center", ncols=5, frameon=False, **spacing)
    figure.savefig(picture := io.BytesIO(), format="png", dpi=130)
    alt_text = (
        "Every claim's effect and 95% interval, in units of its margin, coloured by its verdict."
    )
    return f"![{alt_text}]({data_url(picture.getvalue(), 'image/png')})"


def claims(results: Path) -> str:
    parts = []
    for name, found in read_claims(results).items():
        title = project.notebook_path(name).read_text("utf-8").splitlines()[1].strip("# ")
        parts.append(f"## {title}\n\nFrom [the chapter `{name}`](chapters/{name}.ipynb).")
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
