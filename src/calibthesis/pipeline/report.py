"""What a notebook hands to the book: numbers, figures, tables, claims and provenance."""

import json
import os
import platform
import shlex
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import HTML
from matplotlib.figure import Figure
from myst_nb import glue

from calibthesis._files import write_atomically
from calibthesis.data.catalogue import look_up
from calibthesis.pipeline import project, verdicts
from calibthesis.pipeline.claims import Statement
from calibthesis.pipeline.estimates import Estimate
from calibthesis.pipeline.hardware import describe_hardware
from calibthesis.pipeline.trials import Key, run_trials
from calibthesis.pipeline.workers import environment
from calibthesis.plots._style import use_style


class Chapter:
    """One run of a chapter. Opened by hand in Jupyter, it shows its results and stores none."""

    def __init__(self, name: str) -> None:
        run = json.loads(os.environ.get("CALIBTHESIS_RUN", "{}"))
        self.name = name
        self.profile = run.get("profile", "default")
        self.overrides = run.get("overrides", {})
        self.parameters = project.parameters(name, self.profile) | self.overrides
        self.folder = Path(run["results"]) if run else None
        self.claims: list[dict[str, Any]] = []
        self.tables: dict[str, pd.DataFrame] = {}
        self.seconds = 0.0
        use_style()

    def run(self, title: str, trials: Mapping[Key, partial], timed: bool = False) -> dict[Key, Any]:
        """Returns each trial's result, under its key. On a GPU, timed trials run one at a time."""
        outcomes = run_trials(trials, f"{self.name}: {title}", timed)
        self.seconds += sum(outcome.seconds for outcome in outcomes.values())
        return {key: outcome.result for key, outcome in outcomes.items()}

    def quote(self, spec: str = "", /, **values: Any) -> None:
        """Glues values for the prose, as ``{glue:text}`name```, in the format given."""
        for key, value in values.items():
            self._glue(key, format(value, spec))

    def figure(self, key: str, figure: Figure) -> None:
        """Glues a figure for the page, and closes it."""
        self._glue(key, figure)
        plt.close(figure)

    def table(self, key: str, table: pd.DataFrame, spec: str = ".3f") -> None:
        """Glues a table for the page. A named index becomes its first columns."""
        if any(table.index.names):
            table = table.reset_index()
        html = table.rename_axis(columns=None).to_html(
            index=False, border=0, na_rep="–", float_format=lambda value: format(value, spec)
        )
        self._glue(key, HTML(f'<div class="results-table" tabindex="0">{html}</div>'))

    def store(self, key: str, rows: pd.DataFrame) -> pd.DataFrame:
        """Returns the tidy rows, after publishing them as ``tables/<key>.csv``."""
        self.tables[key] = rows
        self._write(
            f"tables/{key}.csv", rows.to_csv(index=False, float_format="%.6g", lineterminator="\n")
        )
        return rows

    def decide(self, key: str, claims: Sequence[Statement]) -> None:
        """Judges claims by their stored tables, and glues their verdicts under ``key``."""
        records = [claim.decide(self.tables[claim.table]) for claim in claims]
        self.claims += records
        self._glue(key, HTML(verdicts.boxes(records)))

    def finish(self, **headline: Estimate | float) -> None:
        """Publishes the headline metrics, and glues the tables ``claims`` and ``provenance``.

        On another machine a metric may move by the width of its interval. Give a bare number only
        for a deterministic result.
        """
        provenance = self._provenance()
        estimates = {
            key: value if isinstance(value, Estimate) else Estimate(value, value, value)
            for key, value in headline.items()
        }
        self._write_json("metrics", {key: float(f"{e.mean:.6g}") for key, e in estimates.items()})
        tolerances = {key: float(f"{e.high - e.low:.3g}") for key, e in estimates.items()}
        for name, content in verdicts.documents(self.claims).items():
            self._write_json(name, content)
        self._write_json("provenance", provenance | {"tolerances": tolerances})
        self.table("claims", verdicts.summary(self.claims))
        rows = [
            (key.replace("_", " ").capitalize(), _as_text(value))
            for key, value in provenance.items()
            if key != "data"
        ]
        rows += [
            (
                f"Data: {r.name}",
                f"{r.about} {r.credit}; {r.licence}. SHA-256 {r.files[0].sha256:.12}…",
            )
            for r in map(look_up, provenance["data"])
        ]
        self.table("provenance", pd.DataFrame(rows, columns=["Item", "Value"]))

    def _provenance(self) -> dict[str, Any]:
        command = ["calibthesis", "chapter", self.name, "--profile", self.profile]
        for key, value in self.overrides.items():
            command += ["--set", f"{key}={json.dumps(value)}"]
        if self.profile == "default" and not self.overrides:
            # `calibthesis chapter` would overwrite the published results.
            command = ["make", "verify", f"NAME={self.name}"]
        else:
            command.append("--fresh")
        return {
            "stage": self.name,
            "profile": self.profile,
            "command": shlex.join(command),
            "minutes_to_wait_on_two_cores": project.minutes_to_wait(self.seconds / 60, cores=2),
            "parameters": self.parameters,
            "environment": {"python": platform.python_version()} | environment(),
            "hardware": describe_hardware(),
            "core_minutes_in_trials": round(self.seconds / 60, 1),
            "data": {
                name: {file.name: file.sha256 for file in look_up(name).files}
                for name in project.datasets(self.parameters)
            },
        }

    def _glue(self, key: str, value: Any) -> None:
        glue(key, value, display=self.folder is None)

    def _write_json(self, name: str, content: dict[str, Any]) -> None:
        text = json.dumps({"version": 1} | content, indent=2, ensure_ascii=False, allow_nan=False)
        self._write(f"{name}.json", text + "\n")

    def _write(self, name: str, text: str) -> None:
        if self.folder:
            write_atomically(self.folder / name, text)


def _as_text(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key}: {item}" for key, item in value.items())
    return str(value)
