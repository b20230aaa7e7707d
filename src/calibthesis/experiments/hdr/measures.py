"""What the chapter on joint calibration measures on one replicate."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from calibthesis import metrics
from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis.experiments.shared.fitting import Part
from calibthesis.experiments.shared.recipes import JOINT_METHODS
from calibthesis.experiments.shared.trials import Scores
from calibthesis.forecasts import (
    Forecast,
    JointForecast,
    JointGaussianForecast,
    JointSampleForecast,
)
from calibthesis.hdr import ConformalRegions, GaussianAdjuster, HDRRecalibrator
from calibthesis.hdr._resampled import ResampledForecast

_DRAWS = 200
RHO = 0.8  # the true correlation of the examples
RESAMPLERS = {
    "Published, no ADJUST": HDRRecalibrator.as_published(adjust=False),
    "Published": HDRRecalibrator.as_published(
        adjust=GaussianAdjuster(["mean", "correlation"], recipe="published", gate=False)
    ),
}


def gaussian(
    rows: int, mean: Sequence[float] = (0, 0), std: float = 1, rho: float = 0
) -> JointGaussianForecast:
    """The same Gaussian in two targets for every row."""
    cov = std**2 * np.array([[1, rho], [rho, 1]])
    return JointGaussianForecast(np.tile(mean, (rows, 1)), cov=np.tile(cov, (rows, 1, 1)))


def recalibrate(
    method: Any, y: Array, held_out: JointForecast, new: JointForecast
) -> JointForecast:
    """The forecast ``new``, recalibrated on held-out rows. The method None leaves it as it is."""
    return new if method is None else clone(method).fit(y, held_out).transform(new)


def hdr_projection(y: Array, forecast: JointForecast, seed: int = 0) -> tuple[Array, Forecast]:
    """The observations and forecast projected by density, for testing HDR calibration.

    A resampled forecast is judged by its draws, and not by the density that it reports.
    """
    if not isinstance(forecast, ResampledForecast):
        return metrics.project(y, forecast, n_draws=_DRAWS, random_state=seed)
    with warnings.catch_warnings(action="ignore"):  # repeated draws are part of what is measured
        return metrics.project(
            y, forecast, lambda p: -forecast.base._log_density(p), random_state=seed
        )


def compare(methods: Mapping[str, Any], parts: Sequence[Part], seed: int) -> Scores:
    """Each method's scores on the second of two parts, after it is fitted on the first."""
    ((y_held_out, held_out), (y_new, new)), results = parts, {}
    for name, method in methods.items():
        seeded = None if method is None else clone(method).set_params(random_state=seed)
        f = recalibrate(seeded, y_held_out, held_out, new)
        with warnings.catch_warnings(action="ignore"):
            draws = JointSampleForecast(
                f.samples if isinstance(f, JointSampleForecast) else f.sample(_DRAWS, seed)
            )
        results[name] = {
            "marginal_error": metrics.marginal_calibration_error(y_new, draws, random_state=seed),
            "energy": metrics.energy_score(y_new, draws),
            "variogram": metrics.variogram_score(y_new, draws),
        }
        if f._has_density:
            rows = None if method is None else len(y_held_out)
            projected = hdr_projection(y_new, f, seed)
            test = metrics.calibration_test(*projected, seed, n_calibration=rows)
            if name == "Ours":
                u = metrics.pit(*projected, seed)
                held = {f"held_{p}": np.mean(u <= p) for p in (0.1, 0.3, 0.5, 0.7, 0.9)}
                results[name] |= held | {"rows": len(u)}
            results[name] |= {
                "hdr_error": test.error,
                "hdr_expected": test.expected,
                "coverage": f.contains(y_new, 0.9, n_draws=_DRAWS, random_state=seed).mean(),
            }
    regions = ConformalRegions(n_draws=_DRAWS, random_state=seed).fit(y_held_out, held_out)
    return results | {"Conformal": {"coverage": regions.contains(y_new, new, 0.9).mean()}}


def wrong_scale(
    methods: Mapping[str, Any], dim: int, factor: float, rows: int, seed: int
) -> Scores:
    """Each method's HDR error, from a diagonal forecast with ``factor`` times the true scale."""
    rng = generator(seed, "wrong scale")
    std = rng.lognormal(0, 0.3, (2 * rows, dim))
    y = std * (rng.normal(size=std.shape) + rng.normal(size=(2 * rows, 1))) / np.sqrt(2)
    f, results = JointGaussianForecast(0 * std, factor * std), {}
    for name, method in methods.items():
        new = recalibrate(method, y[:rows], f[:rows], f[rows:])
        test = metrics.calibration_test(
            *hdr_projection(y[rows:], new, seed), seed, n_calibration=rows
        )
        results[name] = {"error": test.error, "expected": test.expected, "p_value": test.p_value}
    return results


def examples(rows: int, seed: int) -> Scores:
    """The scores for the proposal's Figures 2.2 and 2.3 and its propositions, on a fresh sample."""
    truth, mirrored = gaussian(rows, rho=RHO), gaussian(rows, rho=-RHO)
    wide, wrong = gaussian(rows, (1, -0.5), 1.4), gaussian(rows, (0.3, 0), 1.3)
    held_out, y = truth.sample(2, seed).swapaxes(0, 1)

    def error(projected: tuple[Array, Forecast], n_calibration: int | None = None) -> Any:
        test = metrics.calibration_test(*projected, seed, n_calibration=n_calibration)
        return pd.Series({"error": test.error, "expected": test.expected})

    projections: list[Any] = [truth._log_density, "copula", 0, lambda points: points.max(axis=-1)]
    true = [error(metrics.project(y, truth, g, random_state=seed)) for g in projections]
    regions = metrics.reliability(y, wrong).observed.to_numpy()
    densities = metrics.reliability(
        *metrics.project(y, wrong, wrong._log_density, random_state=seed)
    )
    resampled = recalibrate(HDRRecalibrator(False, seed, method="resample"), held_out, wrong, wrong)
    draws = {
        n: recalibrate(m, y, wide, wide[:1]).sample(1000, seed)[0] for n, m in RESAMPLERS.items()
    }
    independent = gaussian(rows)
    parts = Part(held_out, independent), Part(y[: rows // 4], independent[: rows // 4])
    methods = {name: JOINT_METHODS[name] for name in RESAMPLERS}
    return {f"Independent: {name}": s for name, s in compare(methods, parts, seed).items()} | {
        "Mirrored": {
            "hdr_error": metrics.hdr_calibration_error(y, mirrored),
            "marginal_error": metrics.marginal_calibration_error(y, mirrored),
        },
        **{name: {"correlation": np.corrcoef(d.T)[0, 1]} for name, d in draws.items()},
        "Proposition 1": dict(pd.DataFrame(true).mean()),
        "Proposition 2": {"gap": np.abs(regions - 1 + densities.observed.to_numpy()[::-1]).mean()},
        "Proposition 3": dict(error(metrics.project(y, resampled, random_state=seed), rows)),
        "Proposition 4": dict(error(hdr_projection(y, resampled, seed), rows)),
    }


def split_half_energy(y: Array, draws: Array, exponent: float) -> float:
    """The energy score, estimated from two halves of the draws. It is biased if they are sorted."""
    first, second = np.split(draws, 2, axis=1)
    to_observation = np.linalg.norm(first - y[:, None], axis=-1) ** exponent
    between_draws = np.linalg.norm(first[:, :, None] - second[:, None], axis=-1) ** exponent
    return float(to_observation.mean() - between_draws.mean() / 2)


def order_of_draws(rows: int, seed: int) -> Scores:
    """Two estimates of the energy score, from draws in random order and sorted by density."""
    y, table = gaussian(rows).sample(1, seed)[:, 0], {}
    for name, std in {"True": 1, "Twice too wide": 2}.items():
        f = gaussian(rows, std=std)
        draws = f.sample(100, seed + 1000)
        ordered = np.take_along_axis(draws, np.argsort(-f._log_density(draws))[..., None], axis=1)
        for order, values in {"in random order": draws, "densest first": ordered}.items():
            table[f"{name}, {order}"] = {
                "halves": split_half_energy(y, values, 1.7),
                "pairs": metrics.energy_score(y, JointSampleForecast(values), exponent=1.7),
            }
    return table
