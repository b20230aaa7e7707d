"""The plots of a report's page."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calibthesis import plots
from calibthesis._random import Seed, generator
from calibthesis.forecasts import QuantileForecast
from calibthesis.metrics._dependence import periods
from calibthesis.metrics._evaluation_set import EvaluationSet
from calibthesis.plots._style import BLUE, RED, as_text, use_style
from calibthesis.reports._findings import Findings
from calibthesis.reports._rendering import sentence

_MAX_DRAWN = 300  # rows
_PERIODS = 10


class Picture(NamedTuple):
    title: str
    caption: str
    source: str  # a data URL, so that the page is one file


def audit_figures(found: Findings) -> Iterator[Picture]:
    rows, seed, worst = found.rows, found.seed, found.worst
    y, forecast = rows.y, rows.forecast
    caption = sentence("reliability_caption", rows, found.event.label)
    yield reliability(rows, seed, "Reliability curve", caption, of=found.event.label)
    if worst and "local" in found.diagnosis.faults:
        title, label = "Reliability in the worst group", found.group_event.label
        caption = sentence("group_caption", worst, label)
        yield reliability(rows[worst.mask], seed, title, caption, of=label, color=RED)
    if rows.time is not None:
        title = "Frequency over time" if rows.is_classes else "Coverage over time"
        yield _picture(title, sentence("time_caption", found), partial(_over_time, found))
    if rows.is_classes:
        return
    if rows.time is None and rows.clusters is None and not isinstance(forecast, QuantileForecast):
        yield _picture(
            "Where observations fall in their forecasts",
            sentence("pit_caption", rows),
            lambda ax: plots.plot_pit(y, forecast, random_state=seed, ax=ax, color=BLUE),
        )
    if not rows.is_joint:
        drawn = rows[generator(seed, "drawn").permutation(len(y))[:_MAX_DRAWN]]
        supplied = [interval.stated for interval in found.intervals if not interval.rests_on]
        shown = [c for c in supplied if c in (0.5, 0.9)] or supplied[-1:] or [0.9]
        yield _picture(
            "Intervals and observations",
            sentence("intervals_caption", shown, bool(supplied), len(drawn)),
            lambda ax: plots.plot_intervals(
                drawn.y, drawn.forecast, coverages=shown, ax=ax
            ).set_ylabel("Target"),
        )


def reliability(rows: EvaluationSet, seed: Seed, title: str, caption: str, **style: Any) -> Picture:
    few = isinstance(rows.forecast, QuantileForecast) and len(rows.forecast.levels) < 30
    style = {"random_state": seed, "color": BLUE, "marker": "o" if few else ""} | style
    options = rows.dependence | style
    return _picture(
        title, caption, lambda ax: plots.plot_reliability(rows.y, rows.forecast, ax=ax, **options)
    )


def _over_time(found: Findings, ax: Axes) -> None:
    ranks, times = pd.factorize(found.rows.time, sort=True)
    rows = pd.DataFrame(vars(found.event) | {"rank": ranks}).groupby(periods(ranks, _PERIODS))
    middles = times[rows["rank"].median().astype(int)]
    along = middles if middles.dtype.kind in "iufM" else [*map(as_text, middles)]
    ax.plot(along, rows.stated.mean(), color="black", linestyle=":", linewidth=1)
    ax.plot(along, rows.happened.mean(), color=BLUE, marker="o")
    ax.tick_params("x", labelrotation=0 if middles.dtype.kind in "iuf" else 30)
    ax.set(xlabel="Time", ylabel="Observed share" if found.rows.is_classes else "Coverage")


def _picture(title: str, caption: str, draw: Callable[[Axes], object]) -> Picture:
    # A plot warns when it has no band to draw, which the picture itself shows.
    with matplotlib.rc_context(), warnings.catch_warnings(action="ignore", category=UserWarning):
        use_style()
        figure = Figure(figsize=(4, 3.2), layout="constrained")
        draw(figure.subplots())
        figure.savefig(png := io.BytesIO(), format="png", dpi=160)
    encoded = base64.b64encode(png.getvalue()).decode()
    return Picture(title, caption, f"data:image/png;base64,{encoded}")
