"""Finds totals and averages by their arithmetic, whatever they are called."""

import numpy as np

from calibthesis._checks import Array


def total_rows(numbers: Array, width: int) -> Array:
    """The first or last rows that sum up the others, given the numeric columns of ``width``."""
    present = ~np.isnan(numbers)
    rows, sums = np.flatnonzero(present.any(axis=1)), numbers.sum(axis=0, where=present)
    for edge in (rows[-2:], rows[:2], rows[-1:], rows[:1]) if len(rows) > 3 else ():
        cells, given = numbers[edge], present[edge]
        total = sums - np.nansum(cells, axis=0)
        mean = total / np.maximum(present.sum(axis=0) - given.sum(axis=0), 1)
        is_sum = abs(cells - total) <= _rounding(cells) + 1e-3 * abs(total)  # of rounded terms
        is_mean = abs(cells - mean) <= _rounding(cells)
        if (2 * (is_sum | is_mean).sum(axis=1) < given.sum(axis=1)).any():
            continue
        # Small counts agree by chance. A sum that dwarfs its terms does not, nor do many digits.
        body = np.ma.masked_invalid(np.delete(numbers, edge, axis=0))
        spread, new = body.std(axis=0).filled(0), (body != cells[:, None]).all(axis=1).filled(False)
        precise = new & (_rounding(cells) < 1e-3 * spread)
        large = ((abs(cells) > abs(body).max(axis=0)) & ((body != 0).sum(axis=0) > 2)).filled(False)
        telling = is_sum & large | precise & (abs(cells - total) <= _rounding(cells))
        # A row with a label or a blank may have ratios among its totals, unless rows are few.
        labelled, counted = given.sum(axis=1) < width, given & ((cells != 0) | (total != 0))
        agreeing = (counted & (is_sum | is_mean & (spread > 0))).sum(axis=1)
        needed = counted.sum(axis=1) / np.where(labelled & (len(body) > 5), 2, 1)
        totals = telling.any(axis=1) & (agreeing >= needed)
        averages = (is_mean == given).all(axis=1) & (totals.any() | labelled & precise.any(axis=1))
        if (totals | averages).all():
            return edge
    return rows[:0]


def _rounding(cells: Array) -> Array:
    """Half a unit in each number's last decimal place."""
    scaled = cells * 10.0 ** np.arange(10)[:, None, None]
    return 0.5 * 0.1 ** (abs(scaled - scaled.round()) > 1e-6).sum(axis=0)
