"""Simulated cases in which a verdict or a comparison is easily wrong, and the truth is known.

Each function returns the arguments of a call, by name.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import erf, expit, ndtri, softmax

from calibthesis._checks import Array
from calibthesis.forecasts import ClassForecast, GaussianForecast, QuantileForecast
from calibthesis.recalibrate import ConformalRecalibrator

Arguments = dict[str, Any]
Generator = np.random.Generator
_LEVELS = (0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975)
_HORIZONS = 4
# What a bias of one standard deviation adds to the mean CRPS: E|N(1, 2)| − E|N(0, 2)|.
CRPS_OF_BIAS = float(erf(0.5) + 2 / np.sqrt(np.pi) * np.expm1(-0.25))


def depots(rng: Generator, held: float = 0.9, labels: int = 25, rows: int = 3000) -> Arguments:
    """The 90% intervals of the depot ``d7`` hold the share ``held``, and the others are true."""
    depot = rng.integers(labels, size=rows)
    y = rng.normal(size=rows) * np.where(depot == 7, _stretch(held), 1)
    return {"y": y, "forecast": _standard(rows), "X": pd.DataFrame({"depot": _named("d", depot)})}


def houses(rng: Generator, rows: int = 1000) -> Arguments:
    """The noise is tripled where ``area`` is over 185, its top tenth. ``rooms`` is irrelevant."""
    X = pd.DataFrame({"area": rng.uniform(50, 200, rows), "rooms": rng.integers(1, 7, rows)})
    y = rng.normal(size=rows) * np.where(X.area > 185, 3, 1)
    return {"y": y, "forecast": _standard(rows), "X": X}


def hub(
    rng: Generator,
    held: Any = 0.9,
    first_region: float | None = None,
    regions: int = 20,
    weeks: int = 48,
) -> Arguments:
    """Weekly forecasts of random walks, one to four weeks ahead. The time is the column ``week``.

    Errors overlap between horizons and weeks, and the regions share 30% of their variance. The 90%
    intervals hold ``held``, which may differ by horizon; in ``r0`` they hold ``first_region``.
    """
    shape = (weeks + _HORIZONS, regions)
    steps = 0.7**0.5 * rng.normal(size=shape) + 0.3**0.5 * rng.normal(size=(shape[0], 1))
    walks = steps.cumsum(axis=0)
    week, region, ahead = np.indices((weeks, regions, _HORIZONS)).reshape(3, -1)
    z = (walks[week + ahead + 1, region] - walks[week, region]) / np.sqrt(ahead + 1)
    coverage = np.broadcast_to(held, _HORIZONS)[ahead]
    if first_region is not None:
        coverage = np.where(region == 0, first_region, coverage)
    dates = np.datetime64("2024-01-06") + 7 * week
    X = pd.DataFrame({"week": dates, "region": _named("r", region), "horizon": ahead + 1})
    return {"y": z * _stretch(coverage), "forecast": _standard(len(z)), "X": X}


def wrong_slope(rng: Generator, slope: float = 0.5, rows: int = 132) -> Arguments:
    """The true log odds are ``slope`` times those stated."""
    z = rng.normal(size=rows)
    return {"y": rng.random(rows) < expit(slope * z), "forecast": ClassForecast(expit(z))}


def rounded_rare_event(rng: Generator, rows: int = 2000) -> Arguments:
    """True probabilities, mostly below 0.01, are rounded to two decimals."""
    p = expit(rng.normal(-5.5, 1.2, rows))
    return {"y": rng.random(rows) < p, "forecast": ClassForecast(p.round(2))}


def understated_class(rng: Generator, classes: int = 10, rows: int = 3000) -> Arguments:
    """The odds of class 3 are stated as 0.4 of the truth."""
    z = 1.5 * rng.normal(size=(rows, classes))
    y = (z + rng.gumbel(size=z.shape)).argmax(axis=1)
    z[:, 3] += np.log(0.4)
    return {"y": y, "forecast": ClassForecast(softmax(z, axis=1))}


def corrected_on_sites(rng: Generator, sites: int = 20, size: int = 100) -> Arguments:
    """A conformal correction, judged on four times as many new sites as it was fitted on."""
    site = np.arange(5 * sites).repeat(size)
    y, n = 2 * (rng.normal(size=len(site)) + rng.normal(size=5 * sites)[site]), sites * size
    fitted = ConformalRecalibrator().fit(y[:n], _standard(n))
    forecast = fitted.transform(_standard(4 * n))
    return {"y": y[n:], "forecast": forecast, "clusters": site[n:], "n_calibration": n}


def corrected_by_group(rng: Generator, groups: int = 10, size: int = 60) -> Arguments:
    """A conformal correction for each group, judged on five times as many new rows."""
    group, n = np.arange(6 * groups * size) % groups, groups * size
    y = rng.normal(size=6 * n) * (1 + group / 3)
    fitted = ConformalRecalibrator().fit(y[:n], _standard(n), groups=group[:n])
    forecast = fitted.transform(_standard(5 * n), groups=group[n:])
    X = pd.DataFrame({"group": _named("g", group[n:])})
    return {"y": y[n:], "forecast": forecast, "X": X, "n_calibration": n}


def few_events(rng: Generator, rows: int = 1000) -> Arguments:
    """Two to four events are expected. The second model states a tenth of the true chance."""
    p = rng.uniform(2, 4) / rows * rng.uniform(0.5, 1.5, rows)
    forecasts = {"true": ClassForecast(p), "low": ClassForecast(p / 10)}
    return {"y": rng.random(rows) < p, "forecasts": forecasts}


def unlike_clusters(rng: Generator, spread: float = 1.5, clusters: int = 50) -> Arguments:
    """The second model is biased. Clusters' scales are lognormal with mean 1.

    So over all possible clusters, the difference in CRPS is ``CRPS_OF_BIAS``.
    """
    cluster = np.arange(clusters).repeat(20)
    scale = rng.lognormal(-(spread**2) / 2, spread, clusters)[cluster]
    forecasts = {
        "true": GaussianForecast(0 * scale, scale),
        "biased": GaussianForecast(scale, scale),
    }
    return {"y": rng.normal(0, scale), "forecasts": forecasts, "clusters": cluster}


def wandering_widths(rng: Generator, rows: int = 1000) -> Arguments:
    """Two equally good models, whose log widths follow AR(1) at 0.95, with a column of dates."""
    logs = 0.5 * lfilter([(1 - 0.95**2) ** 0.5], [1, -0.95], rng.normal(size=(2, rows + 100)))
    a, b = (GaussianForecast(np.zeros(rows), np.exp(log[100:])) for log in logs)
    X = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=rows)})
    return {"y": rng.normal(size=rows), "forecasts": {"a": a, "b": b}, "X": X}


def _standard(rows: int) -> QuantileForecast:
    return QuantileForecast(np.tile(ndtri(_LEVELS), (rows, 1)), _LEVELS)


def _stretch(held: Any) -> Array:
    """Returns the noise at which a standard normal's 90% interval holds this share."""
    return ndtri(0.95) / ndtri(0.5 + held / 2)


def _named(prefix: str, codes: Array) -> Array:
    return np.char.add(prefix, codes.astype(str))
