"""HDR recalibration and drawing, beside NumPy drawing as many normal variates."""

from functools import partial

import numpy as np
import torch
from _harness import measures, peak_megabytes, publish, side_by_side
from torch import distributions as td

from calibthesis import JointDensityForecast, JointGaussianForecast, metrics
from calibthesis.hdr import HDRRecalibrator

ROWS, TARGETS, DRAWS = 2000, 8, 1000
PARTICLES, MEMBERS = 1000, 5


def rollout_step(rng, targets):
    """A draw for each particle, from an ensemble three times too narrow."""
    means = torch.tensor(rng.normal(0, 0.1, (PARTICLES, MEMBERS, targets)), dtype=torch.float32)
    members = td.Independent(td.Normal(means, 1 / 3), 1)
    weights = td.Categorical(torch.ones(PARTICLES, MEMBERS))
    forecast = JointDensityForecast(td.MixtureSameFamily(weights, members))
    fitted = HDRRecalibrator().fit(rng.normal(size=(PARTICLES, targets)), forecast)
    time = side_by_side(
        {
            "ours": lambda: [fitted.transform(forecast).sample(1, seed) for seed in range(100)],
            "raw": lambda: [forecast.sample(1, seed) for seed in range(100)],
        },
        9,
    )
    return (
        f"Recalibrated ÷ raw draw for {PARTICLES:,} particles, {targets} targets",
        f"{10 * time.ours:.1f} ms ÷ {10 * time.raw:.1f} ms = {time.ours / time.raw:.1f}",
    )


def main():
    rng = np.random.default_rng(0)
    std = rng.lognormal(0, 0.3, (ROWS, TARGETS))
    noise = rng.normal(size=std.shape) + rng.normal(size=(ROWS, 1))
    y, forecast = (
        0.5 + std * noise * np.linspace(0.5, 2, TARGETS),
        JointGaussianForecast(0 * std, std),
    )

    def ours():
        return HDRRecalibrator().fit(y, forecast).transform(forecast).sample(DRAWS, 0)

    time = side_by_side(
        {"ours": ours, "numpy": partial(rng.standard_normal, (ROWS, DRAWS, TARGETS))}, 9
    )
    rows = [
        (
            "Fit and draw ÷ NumPy's normal variates",
            f"{time.ours:.2f} s ÷ {time.numpy:.2f} s = {time.ours / time.numpy:.1f}",
        ),
        ("Peak allocation, the draws included", f"{peak_megabytes(ours):.0f} MB"),
    ]
    for draws in (1000, 10_000):
        peak = peak_megabytes(partial(metrics.energy_score, y, forecast, n_draws=draws))
        rows.append((f"Peak allocation of the energy score, {draws:,} draws", f"{peak:.0f} MB"))
    rows += [rollout_step(rng, targets) for targets in (7, 30)]
    publish("hdr", [measures(*rows)], ["numpy", "torch"])


if __name__ == "__main__":
    main()
