"""``SeriesForecaster`` at its defaults, beside seasonal naive, ETS and Chronos-Bolt.

The check score is over the nine deciles, which are all that Chronos-Bolt gives. Each series' is
divided by its mean absolute seasonal change in training. The peers take no features. statsforecast
is told the season, and gets gaps filled by linear interpolation.
"""

from functools import cache, partial

import numpy as np
import pandas as pd
import torch
from _harness import publish
from _series import COLLECTIONS
from chronos import BaseChronosPipeline
from statsforecast.models import AutoETS, SeasonalNaive

from calibthesis import QuantileForecast, metrics
from calibthesis.quantile import SeriesForecaster

DECILES = np.arange(1, 10) / 10
LEVELS, WIDTHS = [0.05, *DECILES, 0.95], [20, 40, 60, 80, 90]
OURS, NAIVE, ETS, CHRONOS = "SeriesForecaster", "Seasonal naive", "ETS", "Chronos-Bolt tiny"


def by_statsforecast(model, history, season, horizon):
    paths = []
    for _, y in history.items():
        f = model(season).forecast(y.interpolate().dropna().to_numpy(), horizon, level=WIDTHS)
        names = [*(f"lo-{w}" for w in WIDTHS[::-1]), "mean", *(f"hi-{w}" for w in WIDTHS)]
        paths.append(np.column_stack([f[name] for name in names]))
    return np.array(paths), LEVELS


@cache
def chronos():
    return BaseChronosPipeline.from_pretrained("amazon/chronos-bolt-tiny")


def by_chronos(history, season, horizon):
    contexts = [torch.tensor(y.loc[y.first_valid_index() :].to_numpy()) for _, y in history.items()]
    quantiles, _ = chronos().predict_quantiles(contexts, horizon, DECILES.tolist())
    return np.array([np.reshape(q, (horizon, -1)) for q in quantiles]), DECILES


PEERS = {
    NAIVE: partial(by_statsforecast, SeasonalNaive),
    ETS: partial(by_statsforecast, AutoETS),
    CHRONOS: by_chronos,
}


def window(table, times, season):
    """Yields each method's results on the rows at these times, forecast from all earlier rows."""
    past = table[table.time < times[0]]
    test = table[table.time.isin(times) & table.series.isin(past.series)]
    model = SeriesForecaster("time").fit(past.drop(columns="y"), past.y)
    forecasts = {OURS: model.predict_forecast(test, levels=LEVELS)}
    history = past.pivot(index="time", columns="series", values="y").astype(float)
    series, step = history.columns.get_indexer(test.series), times.get_indexer(test.time)
    for name, peer in PEERS.items():
        paths, levels = peer(history, season, len(times))
        forecasts[name] = QuantileForecast(paths[series, step], levels)
    scale = history.diff(season).abs().mean().to_numpy()[series]
    for name, forecast in forecasts.items():
        score = metrics.check_score(test.y, forecast, levels=DECILES, average=False) / scale
        held = {
            f"held_{p}": metrics.coverage(test.y, forecast, p / 100, average=False)
            for p in (80, 90)
        }
        results = pd.DataFrame({"method": name, "score": score, **held})
        yield results.assign(held_90=np.nan) if name == CHRONOS else results


def measure(name, table, season, horizon, windows):
    periods = np.unique(table.time)[-horizon * windows :].reshape(windows, horizon)
    rows = pd.concat([part for times in periods for part in window(table, pd.Index(times), season)])
    means = rows.groupby("method", sort=False).mean().reset_index()
    size = {"series": table.series.nunique(), "horizon": horizon, "windows": windows}
    return means.assign(collection=name, **size)


def main():
    rows = pd.concat([measure(name, *make()) for name, make in COLLECTIONS.items()])
    score, held_80, held_90 = (
        rows.pivot_table(values, "collection", "method", sort=False)
        for values in ("score", "held_80", "held_90")
    )
    ratios = score.div(score.pop(NAIVE), axis=0)
    ratios.loc["Geometric mean"] = np.exp(np.log(ratios).mean())
    sizes = rows.groupby("collection")[["series", "horizon", "windows"]].first().astype(str)
    sizes.columns = ["Series", "Steps ahead", "Test periods"]
    scores = ratios.map("{:.3f}".format).join(sizes).fillna("")[[*sizes, *ratios]]
    percent = "{:.0%}".format
    coverage = (held_80.map(percent) + " and " + held_90.map(percent)).fillna(held_80.map(percent))
    tables = [
        scores.rename_axis("Check score ÷ seasonal naive's").reset_index(),
        coverage[[*held_80]].rename_axis("Held by the 80% and 90% intervals").reset_index(),
    ]
    publish("series", tables, ["statsforecast", "chronos-forecasting"], rows)


if __name__ == "__main__":
    main()
