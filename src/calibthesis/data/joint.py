"""Tables with several targets: those of the catalogue, and some made from its other tables."""

import numpy as np
import pandas as pd

from calibthesis._checks import Array
from calibthesis.data.catalogue import look_up
from calibthesis.data.load import load_table

# Measured columns to predict from the rest, for tables that have one target of their own.
_DERIVED = {
    "concrete": ["water", "superplasticiser", "strength"],
    "power": ["PE", "V"],
    "wine_red": ["fixed acidity", "citric acid", "density", "pH"],
}


def load_joint(name: str, max_rows: int | None = None) -> tuple[pd.DataFrame, Array]:
    """Returns the features, and the targets divided by their standard deviations."""
    table, targets = load_table(name, max_rows), _DERIVED.get(name, look_up(name).targets)
    if name == "rf1":  # the change in each flow, which is what is uncertain
        table = table.dropna().reset_index(drop=True)
        table[targets] -= table[[target.replace("_48H", "") for target in targets]].to_numpy()
    X = table.drop(columns=[*targets, "date"], errors="ignore")
    y = table[targets].to_numpy(dtype=float)
    return X.fillna(X.median(numeric_only=True)), y / y.std(axis=0)


def river_flows() -> tuple[Array, Array]:
    """Returns rf1's hourly log flows, and the hours with no gap from 60 before to 48 after."""
    table, targets = load_table("rf1"), look_up("rf1").targets
    now = table[[target.replace("_48H", "") for target in targets]]
    complete = table.notna().all(axis=1) & (now.shift(-48).to_numpy() == table[targets]).all(axis=1)
    return np.log(now.to_numpy()), np.flatnonzero(complete)


def daily_demand(name: str, store: int | None = None) -> tuple[pd.DataFrame, Array]:
    """Returns one shop's days in order: what is known that morning, and each product's demand.

    The day's own weather stands in for a weather forecast.
    """
    table = load_table(name)
    if store is None:
        X, demand = table.drop(columns=look_up(name).targets), table[look_up(name).targets]
    else:
        table = table[table.store == store]
        demand = table.pivot(index="date", columns="product", values="demand").reset_index(
            drop=True
        )
        X = table.drop(columns=["store", "product", "demand"]).groupby("date", as_index=False).max()
    lags = [demand.shift(7), demand.shift(1).rolling(7).mean()]
    X = pd.concat([X.drop(columns=["date", "year", "month"]), *lags], axis=1, ignore_index=True)
    return X.iloc[7:].add_prefix("x").reset_index(drop=True), demand.to_numpy(dtype=float)[7:]
