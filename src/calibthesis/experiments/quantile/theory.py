"""Numerical checks of what the proposal proves or remarks about its quantile methods."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
import torch
from scipy.stats import gamma, kstest

from calibthesis import QuantileForecast, metrics
from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis.quantile import calibration_loss
from calibthesis.quantile._residuals import Neighbourhoods

LEVEL = 0.8


def proposition_2(rows: int = 200) -> pd.DataFrame:
    """The calibration loss and its gradient, for a constant quantile in each gap of a sample."""
    y = torch.as_tensor(np.sort(generator(0, "proposition 2").normal(size=rows)))
    q = ((y[1:] + y[:-1]) / 2).requires_grad_()
    loss = calibration_loss(
        y.expand(len(q), -1), q[:, None, None].expand(-1, rows, 1), y.new_tensor([LEVEL])
    )
    (gradient,) = torch.autograd.grad(loss.sum(), q)
    columns = {"quantile": q.detach(), "loss": loss.detach(), "slope": gradient}
    return pd.DataFrame(columns).assign(share=np.arange(1, rows) / rows)


def theorem_gaps(sizes: Sequence[int], seeds: range) -> pd.DataFrame:
    """The rows of :func:`theorem_1` for each seed."""
    return pd.concat(theorem_1(sizes, seed) for seed in seeds)


def theorem_1(sizes: Sequence[int], seed: int, points: int = 20) -> pd.DataFrame:
    """The Kolmogorov distance from Algorithm 2's distribution to the true one, with 2 features.

    The radius N^(−1/6) meets the theorem's conditions; the other stays at its first value.
    """

    def scale(x: Array) -> Array:
        return np.exp(np.sin(3 * x[..., 0]) + x[..., 1] / 2)

    rng, gaps = generator(seed, "theorem 1"), []
    centres = rng.uniform(-0.8, 0.8, (points, 2))
    for size in sizes:
        x = rng.uniform(-1, 1, (size, 2))
        local = Neighbourhoods(x, rng.normal(scale=scale(x)), "chebyshev", unbiased=False)
        for kind, count in {"shrinking": size, "fixed": sizes[0]}.items():
            balls = local.index.radius_neighbors(centres, count ** (-1 / 6), return_distance=False)
            distances = [
                kstest(local.residuals[ball] / scale(centre), "norm", method="asymp").statistic
                for centre, ball in zip(centres, balls, strict=True)
            ]
            label = "largest" if size == sizes[-1] else "next" if size == sizes[-2] else "small"
            gaps.append(("simulated", kind, seed, size, f"gap_{label}", np.mean(distances)))
    return pd.DataFrame(gaps, columns=["dataset", "method", "seed", "rows", "metric", "value"])


def expected_interval_scores() -> pd.DataFrame:
    """The expected score of 80% intervals of a gamma distribution, by the levels of their ends."""
    y, rows = gamma(2).ppf((np.arange(2000) + 0.5) / 2000), []
    for ends in product(np.arange(2, 20, 2) / 100, np.arange(82, 100, 2) / 100):
        forecast = QuantileForecast(np.tile(gamma(2).ppf(ends), (len(y), 1)), [0.1, 0.9])
        rows.append((*ends, metrics.interval_score(y, forecast)))
    return pd.DataFrame(rows, columns=["lower", "upper", "score"])
