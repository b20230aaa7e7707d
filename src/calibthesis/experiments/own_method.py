"""Puts a reader's estimator through a chapter's real tables, beside the chapter's own methods."""

import io
import json
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell

from calibthesis import metrics
from calibthesis._checks import Array, check_choice
from calibthesis._files import write_atomically
from calibthesis._random import generator
from calibthesis.experiments.lbc import study as lbc
from calibthesis.experiments.shared.fitting import load_folds, with_targets
from calibthesis.experiments.shared.plotting import dot_plot, shade_margin
from calibthesis.experiments.shared.recipes import PAPER_SHARES
from calibthesis.experiments.shared.tables import methods_in
from calibthesis.experiments.shared.trials import Key, Run
from calibthesis.forecasts import Forecast
from calibthesis.pipeline import verdicts
from calibthesis.pipeline.claims import Claim, Of
from calibthesis.pipeline.estimates import level, overview, pooled, ratio, tidy
from calibthesis.pipeline.report import Chapter
from calibthesis.plots._style import BLUE, GREY, WIDTH, as_text


class Protocol(NamedTuple):
    """A chapter's splits and scores. The mappings give metrics their headings."""

    shares: Sequence[float]
    scores: Callable[[Array, Forecast], Any]
    errors: dict[str, str]  # of calibration, compared by their differences
    losses: dict[str, str]  # compared by their ratios
    others: dict[str, str]


_QUANTILES = Protocol(
    PAPER_SHARES,
    metrics.evaluate,
    {"calibration_error": "Calibration error"},
    {"check_score": "Pinball loss"},
    {"calibration_expected": "By chance", "coverage": "90% covers"},
)
PROTOCOLS = {
    "calibration": _QUANTILES,
    "quantile": _QUANTILES,
    "lbc": Protocol(
        lbc.SHARES,
        lbc.scores,
        {"pooled_error": "Gap in coverage"},
        {"rmse": "RMSE", "interval_score": "Interval score"},
        {"pooled_expected": "By chance", "held_0.9": "90% covers"},
    ),
}
_SECTION = """\
## Your method

{glue:text}`own-name` was fitted in this run, on the folds of the real tables above. It was given
all the rows outside each test fold, to hold out its own for validation. Cells are means ± half
their 95% intervals.

```{glue} own-table
```

```{glue:figure} own-figure
:name: fig-own
:alt: Each method's calibration error, and its losses relative to the first method's.

Your method (blue) beside the chapter's. Lines are 95% intervals, and lower is better.
```

Each verdict pairs your method with another by table and fold. None is corrected for the number of
comparisons.

```{glue} own-claims
```"""


def appendix(chapter: str, spec: str) -> list[NotebookNode]:
    """The cells that add ``module:Class`` to a chapter, once it has passed a trial on toy rows."""
    check_choice(chapter, "with --method, the chapter", PROTOCOLS)
    make, rng = load(spec), generator(0, "own method")
    X = pd.DataFrame(rng.normal(size=(240, 3))).add_prefix("x")
    fit_and_forecast(make, 0, X, rng.normal(X.x0), np.arange(200), np.arange(200, 240))
    call = f"from {__name__} import compare\n\ncompare(chapter, {spec!r})"
    return [new_code_cell(call, metadata={"tags": ["hide-input"]}), new_markdown_cell(_SECTION)]


def load(spec: str) -> Any:
    """The class that ``module:Class`` names. The module may be in the current folder."""
    if not all(spec.partition(":")):
        raise ValueError(f"--method takes module:Class, not {spec!r}")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # local workers are given this path too
    try:
        make = resolve_name(spec)
        model = make()
    except Exception as error:  # the reader's code may raise anything
        raise ValueError(f"could not make {spec}(): {type(error).__name__}: {error}") from error
    for name in ("fit", "predict_forecast"):
        if not callable(getattr(model, name, None)):
            raise ValueError(f"{spec} has no method {name}; it needs fit and predict_forecast")
    return make


def fit_and_forecast(
    make: Any, seed: int, X: pd.DataFrame, y: Array, train: Array, test: Array
) -> Forecast:
    """The test forecast of a new model, whose ``random_state`` is set if it has one."""
    model = make()
    name = type(model).__name__
    try:
        if hasattr(model, "random_state"):
            model.random_state = seed
        model.fit(X.iloc[train], y[train])
        forecast = model.predict_forecast(X.iloc[test])
    except Exception as error:
        raise ValueError(f"{name} failed to forecast: {type(error).__name__}: {error}") from error
    if not isinstance(forecast, Forecast) or len(forecast) != len(test):
        size = f" of {len(forecast)}" if isinstance(forecast, Forecast) else ""
        raise ValueError(
            f"{name}.predict_forecast must return a forecast of {len(test)} rows, such as a "
            f"calibthesis.QuantileForecast, not a {type(forecast).__name__}{size}"
        )
    return forecast


def study(
    run: Run,
    make: Any,
    label: str,
    chapter: str,
    datasets: Sequence[str],
    max_rows: int | None,
    folds: int,
    seed: int,
) -> pd.DataFrame:
    """The estimator's test scores on the chapter's folds and seeds. Labels become indicators."""
    protocol = PROTOCOLS[chapter]
    tables = load_folds(datasets, max_rows, folds, protocol.shares, seed)
    tables = {name: t._replace(X=pd.get_dummies(t.X).astype(float)) for name, t in tables.items()}
    trials = {
        Key(name, label, k): partial(fit_and_forecast, make, seed + k, X, y, np.r_[a, b], test)
        for name, (X, y, splits) in tables.items()
        for k, (a, b, test) in enumerate(splits)
    }
    parts = with_targets(tables, run("your method", trials))
    return pooled(tidy((*key, protocol.scores(*part)) for key, part in parts.items()))


def compare(chapter: Chapter, spec: str) -> None:
    """Glues the appendix, and writes ``method.txt``, ``.png`` and ``.json`` beside the results."""
    protocol, label = PROTOCOLS[chapter.name], f"{spec.partition(':')[2]} (yours)"
    settings = {k: chapter.parameters[k] for k in ("datasets", "max_rows", "folds", "seed")}
    own = chapter.study("method", study, load(spec), label, chapter.name, **settings)
    rows = chapter.store("method_beside", pd.concat([chapter.tables["real"], own]))
    base, *_ = methods = methods_in(rows, next(iter(protocol.losses)))
    losses = {metric: f"{heading} ÷ {base}'s" for metric, heading in protocol.losses.items()}
    table = overview(rows, protocol.errors | protocol.others, losses, base)
    figure, picture = _figure(rows, methods, protocol.errors, losses), io.BytesIO()
    figure.savefig(picture)
    chapter.quote(**{"own-name": spec})
    chapter.table("own-table", table)
    chapter.figure("own-figure", figure)
    chapter.decide(claims := _claims(protocol, label, methods[:-1]))
    chapter.show_verdicts("own-claims", records := chapter.claims[-len(claims) :])
    lines = [f"{r['verdict'].capitalize()}: {r['statement']}\n  {r['evidence']}" for r in records]
    text = table.reset_index().to_string(index=False).replace("\u00a0", " ")
    files: dict[str, bytes | str] = {
        "txt": "\n".join([text, "", *lines, ""]),
        "png": picture.getvalue(),
        "json": json.dumps(verdicts.documents(records)["claims"], indent=2),
    }
    if chapter.folder:
        for suffix, content in files.items():
            write_atomically(chapter.folder / f"method.{suffix}", content)


def _claims(protocol: Protocol, label: str, rivals: Sequence[str]) -> list[Claim]:
    return [
        Claim(
            id=f"{metric} against {rival}",
            source="Your method",
            statement=f"{heading} is lower with {label} than with {rival}.",
            table="method_beside",
            figure="fig-own",
            setting="Over the real tables",
            first=Of(f"that of {rival}", rival, metric),
            second=Of("yours", label, metric),
            ratio=metric in protocol.losses,
            margin=0.03 if metric in protocol.losses else 0.01,
            replicate="fold",
        )
        for metric, heading in (protocol.errors | protocol.losses).items()
        for rival in rivals
    ]


def _figure(
    rows: pd.DataFrame, methods: Sequence[str], errors: dict[str, str], losses: dict[str, str]
) -> Figure:
    panels, size = errors | losses, (WIDTH, 1 + 0.35 * len(methods))
    figure, row = plt.subplots(1, len(panels), figsize=size, sharey=True)
    colours = dict.fromkeys(methods, GREY) | {methods[-1]: BLUE}
    for ax, (metric, heading) in zip(row, panels.items(), strict=True):
        estimate = partial(ratio, base=methods[0]) if metric in losses else level
        dot_plot(
            ax, {as_text(m): {m: estimate(rows, metric, m)} for m in methods}, colours, heading
        )
        if metric in losses:
            shade_margin(ax, 1, 0.03)
    return figure
