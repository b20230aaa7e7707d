"""The quantiles of a backtest's standardised errors, by the distance ahead."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from calibthesis._checks import PERCENTILES, Array

_PRIOR_ERRORS = 20  # the effective number of errors at which an estimate gets half the weight


class Errors(NamedTuple):
    """Forecasts from past origins, each with its error in standard deviations, ``z``."""

    series: Array
    step: Array
    ahead: Array
    z: Array
    growth: Array  # the forecast's variance over that of one step ahead


def error_quantiles(errors: Errors, known: int, ahead: Array) -> Array:
    """Returns percentiles of z for each distance ahead, shape (n, 99), from steps before ``known``.

    They are estimated at 1, 2, 4, … steps, and interpolated. Errors far ahead overlap, and so say
    little. Each estimate is therefore averaged with the one before, and the first with a Gaussian,
    with a weight that grows with the effective number of errors.
    """
    knots = 2 ** np.arange(known.bit_length())
    table = [ndtri(PERCENTILES)]
    for knot in knots:
        near = (errors.step < known) & (errors.ahead >= knot / 1.5) & (errors.ahead <= knot * 1.5)
        if not near.any():
            table.append(table[-1])
            continue
        series, step, _, z, growth = (part[near] for part in errors)
        steps, rows = len(np.unique(step)), len(np.unique(series * known + step))
        # Series share shocks, so k of them at one step count as √k.
        count = np.sqrt(steps * rows) / np.mean(growth)
        weight = count / (count + _PRIOR_ERRORS)
        table.append(weight * np.quantile(z, PERCENTILES) + (1 - weight) * table[-1])
    columns = np.transpose(table[1:])
    return np.column_stack([np.interp(np.log(ahead), np.log(knots), column) for column in columns])
