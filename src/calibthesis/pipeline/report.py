"""What a notebook hands to the book: studies, numbers, figures, tables, claims and provenance."""

import json
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
import torch
from IPython import get_ipython
from IPython.display import HTML
from matplotlib.figure import Figure
from matplotlib.text import Text
from myst_nb import glue

from calibthesis._files import write_atomically
from calibthesis.pipeline import project, provenance, verdicts
from calibthesis.pipeline.claims import Statement
from calibthesis.pipeline.estimates import Estimate
from calibthesis.pipeline.parameters import check_parameters
from calibthesis.pipeline.patches import remember_modules
from calibthesis.pipeline.prose import PROSE
from calibthesis.pipeline.slider import Slider
from calibthesis.pipeline.store import Result, Table, read_study, table_path, write_manifest
from calibthesis.pipeline.studies import Study, named_arguments
from calibthesis.pipeline.trials import Key, run_trials
from calibthesis.pipeline.workers import choose_device
from calibthesis.plots._style import use_style

SMALLEST_TEXT = 9  # points

remember_modules()


class Chapter:
    """One run of a chapter. Opened in Jupyter, it shows its results and stores none.

    ``parameters`` are the profile's, with any changes from the command line. The notebook copies
    them into variables, where a reader may edit them, and passes those to its studies.
    """

    def __init__(self, name: str) -> None:
        run = json.loads(os.environ.get("CALIBTHESIS_RUN", "{}"))
        self.name = name
        self.profile = run.get("profile", "default")
        self.parameters = project.parameters(name, self.profile) | run.get("overrides", {})
        self.folder = Path(run["results"]) if run else None
        self.claims: list[dict[str, Any]] = []
        self.tables: dict[str, pd.DataFrame] = {}
        self.studies: dict[str, Study] = {}
        self.results: dict[str, Result] = {}
        self.computed: list[str] = []
        self._stores = [Path(folder) for folder in run.get("stores", [project.results(name)])]
        self._only_read = run.get("only_read", False)
        self._finished_trials: set[str] = set()
        remember_modules()
        torch.set_num_threads(1)  # so that a demonstration rounds alike on any number of cores
        use_style()

    def study(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        parts: Sequence[str] = (),
        timings: Sequence[str] = (),
        large: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Returns a study's table, or a tuple of several: read if its key matches, else computed.

        :class:`~calibthesis.pipeline.studies.Study` describes the function and the options.
        """
        if not self.studies:
            self._adopt_edited_parameters()
        arguments = named_arguments(function, *args, **kwargs)
        self.studies[name] = study = Study(name, function, arguments, parts, timings, large)
        key = study.key()
        self.results[name] = result = self._read(name, key) or self._compute(study, key)
        tables = [self._publish(stem, table) for stem, table in result.tables.items()]
        if self.folder:
            write_manifest(self.folder, self.results)
        return tuple(tables) if len(tables) > 1 else tables[0]

    def store(self, name: str, rows: pd.DataFrame) -> pd.DataFrame:
        """Returns rows that were rearranged from studies' tables, after publishing them too."""
        return self._publish(name, Table.of(rows))

    def show_verdicts(self, key: str, records: Sequence[dict[str, Any]]) -> None:
        """Glues the verdicts of claims that have been decided."""
        self._glue(key, HTML(verdicts.boxes(records)))

    def quote(self, spec: str = "", /, **values: Any) -> None:
        """Glues values for the prose, as ``{glue:text}`name```, in the format given."""
        for key, value in values.items():
            self._glue(key, re.sub(r"^-(?=\d)", "−", format(value, spec)))

    def figure(self, key: str, figure: Figure) -> None:
        """Glues a figure for the page, with no text too small to read, and closes it."""
        for text in figure.findobj(Text):
            text.set_fontsize(max(float(text.get_fontsize()), SMALLEST_TEXT))
        self._glue(key, figure)
        plt.close(figure)

    def slider(self, key: str, slider: Slider) -> None:
        """Glues a still figure as ``key``, and as ``key-slider`` what sets it moving on the web."""
        self.figure(key, slider.still())
        self._glue(f"{key}-slider", HTML(slider.html()))

    def table(self, key: str, table: pd.DataFrame, spec: str = ".3f") -> None:
        """Glues a table for the page. A named index becomes its first columns."""
        if any(table.index.names):
            table = table.reset_index()
        html = table.rename_axis(columns=None).to_html(
            index=False, border=0, na_rep="–", float_format=lambda value: format(value, spec)
        )
        self._glue(key, HTML(f'<div class="results-table" tabindex="0">{html}</div>'))

    def decide(self, *lists: Sequence[Statement]) -> None:
        """Judges claims by their stored tables. :meth:`finish` shows the verdicts."""
        self.claims += [claim.decide(self.tables[claim.table]) for claim in chain(*lists)]

    def finish(self, *, timings: Sequence[str] = (), **headline: Estimate | float) -> None:
        """Publishes the headline metrics, and glues ``claims`` and ``provenance``.

        On another machine a metric may move by the width of its interval. Give a bare number only
        for a deterministic result. ``timings`` names the metrics that are times.
        """
        estimates = {
            key: value if isinstance(value, Estimate) else Estimate(value, value, value)
            for key, value in headline.items()
        }
        self._write_json("metrics", {key: float(f"{e.mean:.6g}") for key, e in estimates.items()})
        for name, content in verdicts.documents(self.claims).items():
            self._write_json(name, content)
        made = provenance.describe(self.name, self.profile, self.parameters, self.results.values())
        checks = {
            "tolerances": {key: float(f"{e.high - e.low:.3g}") for key, e in estimates.items()},
            "timings": sorted({*timings, *(t for s in self.studies.values() for t in s.timings)}),
        }
        self._write_json("provenance", {"version": 2} | made | checks)
        self.show_verdicts("claims", self.claims)
        read = [name for name in self.results if name not in self.computed]
        self.table("provenance", provenance.table(made, self.computed, read))

    def _glue(self, key: str, value: Any) -> None:
        if PROSE.is_shown:
            PROSE.fill(key, value)
        else:
            glue(key, value, display=self.folder is None)

    def _adopt_edited_parameters(self) -> None:
        variables = shell.user_ns if (shell := get_ipython()) else {}
        self.parameters = {key: variables.get(key, old) for key, old in self.parameters.items()}
        check_parameters(self.name, self.parameters)

    def _read(self, name: str, key: str | None) -> Result | None:
        if key is None or project.fresh_is_set():
            return None
        return next(filter(None, (read_study(folder, name, key) for folder in self._stores)), None)

    def _compute(self, study: Study, key: str | None) -> Result:
        if self._only_read:
            raise ValueError(
                f"the stored tables of the study {study.name!r} were altered, or were made by "
                "other code, parameters or data"
            )
        device = choose_device(study.arguments.get("device", "cpu"), study.large)
        seconds = -time.process_time()

        def run(title: str, trials: Mapping[Key, partial], timed: bool = False) -> dict[Key, Any]:
            nonlocal seconds
            start, options = time.process_time(), {"finished": self._finished_trials}
            title = f"{self.name}: {title}"
            outcomes = run_trials(trials, title, timed, device, fresh=key is None, **options)
            # A trial brings its own time, wherever and whenever it ran.
            seconds += sum(o.seconds for o in outcomes.values()) - (time.process_time() - start)
            return {label: outcome.result for label, outcome in outcomes.items()}

        tables = {name: Table.of(rows) for name, rows in study.compute(run, device).items()}
        seconds += time.process_time()
        self.computed.append(study.name)
        machine = provenance.machine(device, study.uses_transformers())
        return Result(key, round(seconds, 1), tables=tables, **machine)

    def _publish(self, name: str, table: Table) -> pd.DataFrame:
        if self.folder:
            write_atomically(table_path(self.folder, name), table.csv)
        self.tables[name] = table.rows()
        return self.tables[name].copy()

    def _write_json(self, name: str, content: dict[str, Any]) -> None:
        text = json.dumps({"version": 1} | content, indent=2, ensure_ascii=False, allow_nan=False)
        if self.folder:
            write_atomically(self.folder / f"{name}.json", text + "\n")
