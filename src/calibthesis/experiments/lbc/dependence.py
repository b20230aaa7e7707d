"""Two partial dependence plots from the slides, repeated over bootstrap refits."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis.data.load import load_regression
from calibthesis.experiments.shared.tables import rounded
from calibthesis.experiments.shared.trials import Run
from calibthesis.lbc import LbCRegressor, fit_stacked, partial_dependence
from calibthesis.pipeline.estimates import tidy

FEATURES = {"power": {"Temperature": "AT", "Pressure": "AP"}, "insurance": {"Age": "age"}}

Plots = dict[str, list[pd.DataFrame]]  # for each feature, one table per refit


def refit(models: list[LbCRegressor], X: pd.DataFrame, y: Array, seed: int) -> list[LbCRegressor]:
    """The models, each fitted on a bootstrap sample and stopped early on its out-of-bag rows."""
    samples = generator(seed, "bootstrap").integers(len(y), size=(len(models), len(y)))
    splits = [(rows, np.setdiff1d(np.arange(len(y)), rows)) for rows in samples]
    return fit_stacked(models, X, y, splits=splits)


def study(
    run: Run, max_rows: int | None, refits: int, seed: int, **training: Any
) -> dict[str, pd.DataFrame]:
    """The :func:`readings`, and each refit's curve with its 90% band. The first has both bands."""
    found = plots(run, max_rows, refits, seed, **training)
    curves = pd.concat(
        {
            (label, k): table.rename(columns={table.columns[0]: "x"})
            for label, tables in found.items()
            for k, table in enumerate(tables)
        },
        names=["feature", "refit"],
    ).reset_index(["feature", "refit"])
    shown = curves[(curves.refit == 0) | (curves.coverage == 0.9)]
    return {"readings": readings(found), "dependence": rounded(shown)}


def plots(run: Run, max_rows: int | None, refits: int, seed: int, **training: Any) -> Plots:
    """The partial dependence on each of ``FEATURES``, for every refit."""
    tables = {name: load_regression(name, max_rows) for name in FEATURES}
    make = partial(LbCRegressor.as_published, **training)
    trials = {
        name: partial(refit, [make(random_state=seed + k) for k in range(refits)], *table, seed)
        for name, table in tables.items()
    }
    compute = partial(partial_dependence, coverages=(0.5, 0.9), max_rows=100)
    return {
        label: [compute(model, tables[name][0], column) for model in models]
        for name, models in run("bootstrap refits", trials).items()
        for label, column in FEATURES[name].items()
    }


def curve_with_band(table: pd.DataFrame) -> pd.DataFrame:
    """One feature's curve with its 90% band, indexed by the feature."""
    return table[table.coverage == 0.9].set_index(table.columns[0])


def readings(dependences: Plots) -> pd.DataFrame:
    """Each curve's ends and, for each half, its band's width and its relative slope."""
    rows = []
    for label, tables in dependences.items():
        for k, curve in enumerate(map(curve_with_band, tables)):
            halves = {"low": curve.iloc[: len(curve) // 2], "high": curve.iloc[len(curve) // 2 :]}
            values = {"first": curve.prediction.iloc[0], "last": curve.prediction.iloc[-1]}
            for side, half in halves.items():
                values[f"slope_{side}"] = _slope(half) / _slope(curve)
                values[f"width_{side}"] = (half.upper - half.lower).mean()
            if label == "Age":
                values["upper_at_20"] = np.interp(20, curve.index, curve.upper)
                values["prediction_at_35"] = np.interp(35, curve.index, curve.prediction)
            rows.append((label, "LbC", k, values))
    return tidy(rows)


def _slope(curve: pd.DataFrame) -> float:
    return float(np.polyfit(curve.index, curve.prediction, 1)[0])
