"""Calibration within given groups, random groups, and groups of similar forecasts."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calibthesis._checks import as_count, as_groups, as_vector, require
from calibthesis._random import Seed, generator
from calibthesis.forecasts import ClassForecast
from calibthesis.forecasts._base import Forecast, check_forecast
from calibthesis.forecasts._joint import AnyForecast
from calibthesis.metrics import _scores
from calibthesis.metrics._null_distribution import nearest_shares
from calibthesis.metrics._outcomes import SupportedForecast, quantile_ranks, reduce_to_outcomes


def group_calibration(
    y: ArrayLike,
    forecast: SupportedForecast,
    groups: Any,
    *,
    levels: ArrayLike | None = None,
    random_state: Seed = 0,
    coverage: float = 0.9,
    time: Any = None,
    clusters: Any = None,
) -> pd.DataFrame:
    """Returns the result of :func:`calibration_test` within each group.

    Arguments:
        y: Observations, shape :math:`(n,)`.
        forecast: One distribution per row.
        groups: A label for each row, shape :math:`(n,)`.
        levels: As in :func:`calibration_error`.
        random_state: Seeds the ties and the simulation.
        coverage: The interval whose coverage is reported.
        time: As in :func:`calibration_test`.
        clusters: As there.

    Returns:
        A row per group, with its ``count``, ``error``, the error ``expected`` by chance, a
        ``p_value`` that is not adjusted for the number of groups and, but for classes, the
        ``coverage``.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> f = GaussianForecast(np.zeros(4), np.ones(4))
        >>> group_calibration([-1, 1, 5, 5], f, list("aabb"), levels=[0.5])["error"].to_dict()
        {'a': 0.0, 'b': 0.5}
    """
    outcomes, kept = reduce_to_outcomes(y, forecast, levels, random_state, time, clusters)
    codes, labels = as_groups(groups, len(forecast))
    members = pd.DataFrame({"code": codes[kept]}).groupby("code").indices
    tests = [
        {"count": len(rows)} | asdict(outcomes[rows].test(random_state))
        for rows in members.values()
    ]
    result = pd.DataFrame(tests, index=labels[list(members)])
    if not isinstance(forecast, ClassForecast):
        covered = _scores.coverage(y, forecast, coverage, average=False)
        result["coverage"] = [covered[rows].mean() for rows in members.values()]
    return result


def distribution_calibration(
    y: ArrayLike,
    forecast: Forecast,
    *,
    bins: int = 3,
    levels: ArrayLike | None = None,
    random_state: Seed = 0,
    coverage: float = 0.9,
    time: Any = None,
    clusters: Any = None,
) -> pd.DataFrame:
    r"""Returns calibration conditional on the forecast, :math:`P(u \le p \mid \hat F) = p`.

    Rows count as having the same forecast when their medians and their 80% widths fall in the same
    ones of ``bins`` equally filled bins. The result is that of :func:`group_calibration`, indexed
    by the two bins, from 0 for the lowest.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> f = GaussianForecast([0, 0, 9, 9], [1, 1, 2, 2])
        >>> distribution_calibration([-1, 1, 0, 0], f, bins=2, levels=[0.5])["error"].to_dict()
        {(0, 0): 0.0, (1, 1): 0.5}
    """
    cuts = np.arange(1, as_count(bins, "bins")) / bins
    check_forecast(forecast)
    low, median, high = _scores.by_chunks(lambda f: f.quantile([0.1, 0.5, 0.9]), forecast).T
    tolerance = 1e-12 * np.abs([low, high]).max()  # equal widths differ by rounding alone
    location, width = (
        np.searchsorted(np.quantile(v, cuts) + tolerance, v) for v in (median, high - low)
    )
    result = group_calibration(
        y,
        forecast,
        location * bins + width,
        levels=levels,
        random_state=random_state,
        coverage=coverage,
        time=time,
        clusters=clusters,
    )
    index = pd.MultiIndex.from_arrays(divmod(result.index, bins), names=["median", "width"])
    return result.set_axis(index)


def adversarial_group_calibration(
    y: ArrayLike,
    forecast: AnyForecast,
    random_state: Seed = 0,
    *,
    fractions: ArrayLike | None = None,
    n_groups: int = 20,
    n_trials: int = 20,
    levels: ArrayLike | None = None,
    ties: str = "random",
) -> pd.DataFrame:
    """Returns the worst calibration error among random groups, as Chung et al. (2021) measure it.

    Groups are drawn with replacement and without regard to the features, so errors that cancel
    between regions stay hidden. :func:`worst_group` finds those.

    Arguments:
        y: Observations, shape :math:`(n,)`.
        forecast: One distribution per row.
        random_state: Seeds the ties and the groups.
        fractions: Group sizes as shares of :math:`n`; by default ten, from 0.01 to 1.
        n_groups: The number of groups of which the worst is kept.
        n_trials: The number of repeats that are averaged.
        levels: As in :func:`calibration_error`.
        ties: As in :func:`calibration_error`.

    Returns:
        A row per ``fraction``, with the groups' ``size``, the mean worst ``error`` and its
        ``standard_error`` over the repeats.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> f = GaussianForecast(np.zeros(8), np.ones(8))
        >>> adversarial_group_calibration(np.full(8, 9), f, fractions=[0.5], levels=[0.5])
           fraction  size  error  standard_error
        0       0.5     4    0.5             0.0
    """
    ranks = quantile_ranks(y, forecast, levels, random_state, ties)
    shares = np.linspace(0.01, 1, 10) if fractions is None else as_vector(fractions, "fractions")
    require((shares > 0) & (shares <= 1), shares, "fractions", "above 0 and at most 1")
    sizes = np.maximum(2, np.round(shares * len(ranks))).astype(int)
    shape = (as_count(n_groups, "n_groups"), as_count(n_trials, "n_trials", 2), len(sizes))
    rng = generator(random_state, "groups")
    p, width = ranks.levels, len(ranks.levels) + 1
    # Resampling rows is one multinomial draw over the distinct pairs of least and greatest rank.
    pair_codes = np.append(ranks.min_rank * width + ranks.max_rank, np.arange(width) * (width + 1))
    pairs, counts = np.unique(pair_codes, return_counts=True)  # with every untied pair added once
    one_hot = np.eye(width)[np.stack(divmod(pairs, width))]
    drawn = rng.multinomial(sizes, (counts - (pairs % (width + 1) == 0)) / len(ranks), shape)
    worst = (
        np.abs(nearest_shares(np.stack([drawn @ e for e in one_hot], -2), p) - p).mean(-1).max(0)
    )
    return pd.DataFrame(
        {
            "fraction": shares,
            "size": sizes,
            "error": worst.mean(axis=0),
            "standard_error": worst.std(axis=0, ddof=1) / np.sqrt(n_trials),
        }
    )
