"""Pictures of the ideas in the chapter on calibration. They need no study."""

import pandas as pd
from scipy.stats import norm

from calibthesis._checks import PERCENTILES
from calibthesis.pipeline.slider import Slider
from calibthesis.plots._style import BLUE


def spreads() -> Slider:
    """The reliability curve of a Gaussian forecast whose spread is wrong by a factor."""
    parts = [
        pd.DataFrame(
            {
                "Forecast's spread ÷ the true one": factor,
                "Curve": name,
                "Stated level": PERCENTILES,
                "Share of observations below the quantile": shares,
            }
        )
        for factor in (0.1, 0.2, 0.35, 0.5, 0.7, 1, 1.4, 2, 3, 5)
        for name, shares in {
            "Calibrated": PERCENTILES,
            "This forecast": norm.cdf(factor * norm.ppf(PERCENTILES)),
        }.items()
    ]
    styles = {"Calibrated": ("black", ":"), "This forecast": (BLUE, "-")}
    return Slider(pd.concat(parts), 0.5, styles)
