"""Stated probabilities of 0, which may mean impossible, or may have been rounded to it."""

import numpy as np
from scipy.special import pdtrc

from calibthesis._checks import Array
from calibthesis.forecasts import ClassForecast

_UNITS = np.array([0.1, 0.05, 0.01, 1e-3, 1e-4])
_TOLERANCE = 2e-7  # of float32
_MAX_VALUES = 2**15
_MIN_ON_GRID = 0.05  # of the rows; the rest were rescaled to sum to 1


def rounding_unit(forecast: ClassForecast) -> float:
    """Returns the unit to which probabilities were rounded, or 0 if they do not look rounded."""
    p = forecast[:: 1 + len(forecast) * len(forecast.classes) // _MAX_VALUES].probabilities
    p = p[p.max(axis=1) < 1 - _TOLERANCE]
    on_grid = np.array([np.abs(p - u * np.round(p / u)).max(axis=1) < _TOLERANCE for u in _UNITS])
    counts = on_grid.sum(axis=1)
    if counts[-1] <= _MIN_ON_GRID * len(p):
        return 0.0
    unit = _UNITS[np.argmax(counts >= 0.95 * counts[-1])]
    return float(unit) if _least_step(p, unit).any() else 0.0


def unrounded(stated: Array, happened: Array, unit: float) -> Array:
    """Returns probabilities with 0 and 1 replaced by the likeliest values that round to them."""
    for end in (0, 1) if unit else ():
        if (rows := stated == end).any():
            likeliest = happened[rows].mean().clip(end - unit / 2, end + unit / 2)
            stated = np.where(rows, likeliest, stated)
    return stated


def ruled_out(codes: Array, forecast: ClassForecast) -> tuple[Array, float]:
    """Returns whether each row's class had probability 0, and the chance of that by rounding.

    A class's zeros count as rounded only if the least positive value is stated for it too.
    """
    impossible = forecast._log_likelihoods(codes) == -np.inf
    if not impossible.any():
        return impossible, 1.0
    unit, m = rounding_unit(forecast), len(forecast.classes)
    zeros, rounded = np.zeros(m), np.zeros(m, dtype=bool)
    for _, piece in forecast._chunks():
        p = piece.probabilities
        zeros += (p == 0).sum(axis=0)
        rounded |= _least_step(p, unit).any(axis=0)
    if not rounded[codes[impossible]].all():
        return impossible, 0.0
    return impossible, float(pdtrc(impossible.sum() - 1, zeros[rounded].sum() * unit / 2))


def _least_step(p: Array, unit: float) -> Array:
    return np.abs(p - unit) < unit / 2
