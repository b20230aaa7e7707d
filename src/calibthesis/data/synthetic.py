"""Regression problems whose true distribution is known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis.forecasts import Forecast, GaussianForecast, QuantileForecast


@dataclass(frozen=True)
class Problem:
    X: pd.DataFrame
    y: Array
    truth: Forecast

    def __getitem__(self, rows: Array | slice) -> "Problem":
        return Problem(self.X.iloc[rows], self.y[rows], self.truth[rows])


def four_noises(rows: int, seed: int) -> Problem:
    """The toy problem of Chung et al.: a wavy curve, with uniform noise of four widths."""
    rng = generator(seed, "four noises")
    x = rng.uniform(-10, 10, rows)
    curve = np.sin(x / 2) + x * np.cos(0.8 * x)
    half_width = np.array([2, 0.3, 3, 0.5])[np.digitize(x, [-5, 0, 5])]
    levels = np.array([1e-7, 1 - 1e-7])  # a uniform distribution, but for invisible tails
    truth = QuantileForecast(curve[:, None] + half_width[:, None] * (2 * levels - 1), levels)
    return Problem(pd.DataFrame({"x": x}), curve + half_width * rng.uniform(-1, 1, rows), truth)


def patients(rows: int, seed: int, std_ratio: float = 1) -> Problem:
    """Medical costs with two irrelevant features, and a subgroup that is harder to predict.

    The standard deviation is ``std_ratio`` for smokers over 52, and 1 for everyone else.
    """
    rng = generator(seed, "patients")
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 81, rows),
            "smoker": rng.random(rows) < 0.3,
            "bmi": rng.normal(27, 4, rows).round(1),
            "region": rng.choice(["north", "east", "south", "west"], rows),
        }
    )
    truth = GaussianForecast(X.age / 10, np.where((X.age > 52) & X.smoker, std_ratio, 1))
    return Problem(X, truth.sample(1, rng)[:, 0], truth)


NOISES = ("symmetric", "asymmetric", "asymmetric with outliers")


def noisy_sine(noise: str, rows: int, seed: int) -> tuple[pd.DataFrame, Array, Array]:
    """Returns x, the targets and the noise-free curve sin 3x. Asymmetric noise is not centred."""
    rng = generator(seed, "noisy sine")
    x = rng.uniform(-1, 1, rows)
    error = rng.normal(0, 0.1, rows) if noise == "symmetric" else rng.exponential(0.2, rows)
    outliers = 2.0 * (rng.random(rows) < 0.05) if noise.endswith("outliers") else 0
    return pd.DataFrame({"x": x}), np.sin(3 * x) + error + outliers, np.sin(3 * x)
