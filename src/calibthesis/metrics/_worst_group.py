"""The search for the region of the features where a forecast is worst calibrated."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calibthesis._checks import Array, as_count, as_probability, as_table
from calibthesis._random import Seed, generator
from calibthesis.metrics._cells import Cells
from calibthesis.metrics._conditions import Conditions, conditions_on
from calibthesis.metrics._events import Events
from calibthesis.metrics._evidence import Evidence, Judged, gather
from calibthesis.metrics._null_distribution import cell_widths, p_value

_DEGREE = 4  # location, spread, skew and tails
_NOISE = 4.5  # about the largest statistic that a search finds in pure noise
_BEAM = 8
_LEAST_ROWS = 10
_MOST_SEARCHED = 50_000

_Region: TypeAlias = dict[int, int]  # feature -> condition


@dataclass(frozen=True)
class WorstGroup:
    """The result of :func:`worst_group`.

    Attributes:
        description: The region in words, such as ``"age > 52 and smoker"``, or ``"all rows"``.
        mask: Whether each row is in the region, shape :math:`(n,)`.
        error: The region's calibration error, on the rows that the search did not see.
        expected: The mean error of a calibrated forecast on that many rows.
        p_value: For the hypothesis that the forecast is calibrated in every region. It is NaN if
            half of the rows have too few clusters or stretches of time.
        faults: Which way the forecast errs there, in the words of :func:`diagnose`.
        features: The names of those that the description uses.
    """

    description: str
    mask: Array = field(repr=False)
    error: float
    expected: float
    p_value: float
    faults: tuple[str, ...] = ()
    features: tuple[str, ...] = ()


def worst_group(
    y: ArrayLike,
    forecast: Judged,
    X: Any,
    random_state: Seed = 0,
    *,
    min_fraction: float = 0.05,
    max_conditions: int = 2,
    levels: ArrayLike | None = None,
    n_calibration: int | None = None,
    time: Any = None,
    clusters: Any = None,
) -> WorstGroup:
    r"""Searches the features for the worst-calibrated region, and tests it.

    A random half of the rows (50,000 at most) chooses the region, and the others judge it, so
    neither the error nor the p-value is flattered by the search. Both steps use Neyman's smooth
    statistic on the region's :math:`m` PIT values,

    .. math:: T = \frac{1}{m} \sum_{j=1}^{4} \Big( \sum_i \phi_j(u_i) \Big)^2,

    whose orthonormal polynomials :math:`\phi_j` respond to a wrong location, spread, skew or tail,
    in either direction. The search maximises :math:`(\sqrt{T} - 4.5) / m^{1/4}`. That discounts
    luck, and lies halfway between the largest fault, which chases noise into small regions, and the
    most significant, which favours all rows.

    Classes, and observations that equal their quantiles, have no PIT values. There the statistic is
    the largest standardised gap between the chance of an event and its frequency, as in
    :func:`diagnose`. With ``time`` or ``clusters``, the halves share no period and no cluster.

    Arguments:
        y: Observations, shape :math:`(n,)`.
        forecast: One distribution per row.
        X: Features, shape :math:`(n, d)`: numbers, text, dates and missing values. Nothing
            derived from ``y`` belongs here.
        random_state: Seeds the split, the ties and the simulation.
        min_fraction: The least share of rows in a region.
        max_conditions: The most features that a description may use.
        levels: As in :func:`calibration_error`.
        n_calibration: As in :func:`calibration_test`.
        time: As there.
        clusters: As there.

    Example:
        >>> import pandas as pd
        >>> from calibthesis import GaussianForecast
        >>> X = pd.DataFrame({"smoker": np.arange(1000) % 4 == 0})
        >>> y = np.random.default_rng(0).normal(scale=np.where(X.smoker, 3, 1))
        >>> found = worst_group(y, GaussianForecast(np.zeros(1000), np.ones(1000)), X)
        >>> found.description, found.p_value
        ('smoker', 0.0005)
    """
    evidence, kept = gather(y, forecast, levels, random_state, time, clusters, n_calibration)
    limits = (
        as_probability(min_fraction, "min_fraction"),
        as_count(max_conditions, "max_conditions"),
    )
    table = as_table(X, len(forecast))
    worst, _ = search_groups(evidence, kept, table, random_state, n_calibration, *limits)
    evidence.dependence.warn_if_unknown(worst.p_value)
    return worst


def search_groups(
    evidence: Evidence,
    kept: Any,
    table: pd.DataFrame,
    random_state: Seed,
    n_calibration: int | None,
    min_fraction: float = 0.05,
    max_conditions: int = 2,
) -> tuple[WorstGroup, Array]:
    """Also returns the positions in the evidence of the rows that the search did not see."""
    features = [conditions_on(str(name), column) for name, column in table.items()]
    first, second = evidence.dependence.halves(
        len(evidence), generator(random_state, "worst group")
    )
    searched = first[:_MOST_SEARCHED]
    held_out = second if evidence.dependence else np.concatenate([first[_MOST_SEARCHED:], second])
    region, basis = {}, None
    if isinstance(evidence, Cells) and not evidence.tied:
        basis = _polynomials(evidence.levels)
        values, statistic = basis[evidence.exceeded[searched]], _root_statistic
    elif len(searched):
        values, statistic = _gap_terms(evidence[searched].events()), _largest_gap
    if len(searched):
        seen = [Conditions(f.bins[kept][searched], f.admits, f.words) for f in features]
        least = max(_LEAST_ROWS, min_fraction * len(searched))
        region = _Search(seen, values, statistic, least).run(max_conditions)
    words = " and ".join(features[f].words[c] for f, c in sorted(region.items())) or "all rows"
    mask = _mask(features, region, len(table))

    if not len(judged := evidence[held_out[mask[kept][held_out]]]):
        unknown = np.nan if evidence.dependence else 1.0
        return WorstGroup(words, mask, np.nan, np.nan, unknown), held_out
    if judged.dependence:
        whole = evidence[held_out].events().design()
        judged = replace(judged, dependence=replace(judged.dependence, borrowed=whole))
    if basis is None or not isinstance(judged, Cells):
        test, p = judged.test(random_state, n_calibration), judged.p_value(n_calibration)
    else:
        simulated = judged.simulate(random_state, n_calibration)
        test, p = judged.against(simulated), np.nan
        if simulated is not None:  # per row, since dependent rows are simulated as fewer
            sums = np.vstack([judged.counts()[0], simulated]) @ basis
            statistics = np.linalg.norm(sums[:, 1:], axis=1) / sums[:, 0]
            p = p_value(statistics[0], statistics[1:])
    faults, names = tuple(judged.faults()), tuple(str(table.columns[f]) for f in sorted(region))
    return WorstGroup(words, mask, test.error, test.expected, p, faults, names), held_out


def _gap_terms(events: Events) -> Array:
    """Each row's part in the count, and in the events' least gaps, most gaps and variances."""
    stated = events.stated
    terms = events.surely - stated, events.possibly - stated, stated * (1 - stated)
    return np.column_stack([np.ones(len(stated)), *terms])


def _largest_gap(sums: Array) -> Array:
    """The 1 keeps a few rare events from outweighing a real fault."""
    least, most, variance = np.split(sums[..., 1:], 3, axis=-1)
    return (np.abs(np.clip(0, least, most)) / np.sqrt(variance + 1)).max(axis=-1)


def _polynomials(levels: Array) -> Array:
    """Polynomials on the cells, orthonormal under calibration; the first is the constant 1."""
    root = np.sqrt(cell_widths(levels))[:, None]
    midpoints = np.append(levels, 1) - cell_widths(levels) / 2
    powers = np.polynomial.legendre.legvander(2 * midpoints - 1, min(_DEGREE, len(levels)))
    basis = np.linalg.qr(root * powers)[0] / root
    basis[:, 0] = 1
    return basis


def _root_statistic(sums: Array) -> Array:
    """√T from the polynomials' sums over a region, of which the first counts its rows."""
    return np.linalg.norm(sums[..., 1:], axis=-1) / np.sqrt(np.maximum(sums[..., 0], 1))


def _mask(features: list[Conditions], region: _Region, rows: int) -> Array:
    mask = np.ones(rows, dtype=bool)
    for feature, condition in region.items():
        mask &= features[feature].mask(condition)
    return mask


@dataclass
class _Search:
    """A beam search over conjunctions, with each condition refitted given the others."""

    features: list[Conditions]
    values: Array  # (rows, terms); the first term is 1
    statistic: Callable[[Array], Array]  # of the terms' sums over a region
    least: float

    def run(self, max_conditions: int) -> _Region:
        everything = range(len(self.features))
        found = [{}, *self._narrow({}, everything)]
        # Starting points go by significance: a fault confined to an interaction is faint in
        # any one feature, and the merit would prefer all rows to it.
        beam = self._narrow({}, everything, self.statistic)[:_BEAM]
        for _ in range(max_conditions - 1):
            grown = (self._narrow(r, [f for f in everything if f not in r])[:1] for r in beam)
            beam = [self._refit(region) for best in grown for region in best]
            found += beam
        return max(found, key=lambda region: float(self._merit(self._sums(region), len(region))))

    def _merit(self, sums: Array, conditions: int = 0) -> Array:
        """Half a standard error is charged for each condition, to favour short descriptions."""
        rows = np.maximum(sums[..., 0], 1)
        return (self.statistic(sums) - _NOISE - conditions / 2) / rows**0.25

    def _sums(self, region: _Region) -> Array:
        return self.values[_mask(self.features, region, len(self.values))].sum(axis=0)

    def _refit(self, region: _Region) -> _Region:
        for feature in list(region):
            others = {f: c for f, c in region.items() if f != feature}
            region = self._narrow(others, [feature])[0]
        return region

    def _narrow(self, region: _Region, features: Any, merit: Any = None) -> list[_Region]:
        """Adds to the region each feature's best condition in turn; the best result comes first."""
        rows = np.flatnonzero(_mask(self.features, region, len(self.values)))
        columns = np.ascontiguousarray(self.values[rows].T)
        ranked = []
        for index in features:
            feature = self.features[index]
            bins, width = feature.bins[rows].astype(np.intp), feature.admits.shape[1]
            sums = feature.admits @ np.column_stack([np.bincount(bins, c, width) for c in columns])
            merits = np.where(sums[:, 0] >= self.least, (merit or self._merit)(sums), -np.inf)
            if merits.max() > -np.inf:
                ranked.append((merits.max(), region | {index: int(merits.argmax())}))
        return [narrowed for _, narrowed in sorted(ranked, key=lambda pair: -pair[0])]
