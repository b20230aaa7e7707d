"""One-versus-rest and top-label outcomes of a class forecast, and the tests of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression
from scipy.stats import rankdata

from calibthesis._checks import Array
from calibthesis._random import Seed, generator
from calibthesis.forecasts import ClassForecast
from calibthesis.metrics._binary_events import DISPERSION, LOCATION, BinaryEvents, simes
from calibthesis.metrics._classification import Bins, bin_means, equal_width_bins, top_label
from calibthesis.metrics._dependence import Dependence, periods
from calibthesis.metrics._null_distribution import SIMULATIONS, CalibrationTest
from calibthesis.metrics._quantile_ranks import dominant_faults

TOP, OTHERS = "top label", "other classes"
_MAX_CLASSES = 20
_BINS = 15
_STRATA = (-1, 0.02, 0.2, 0.5, 0.8, 0.98, 1)
_MAX_POINTS = 100


@dataclass(frozen=True)
class ClassOutcomes:
    """Binary outcomes with their probabilities: a column per class, and last the top label.

    Of more than 21 classes, the 20 likeliest get a column each and the others share one.
    """

    stated: Array  # (n, columns)
    happened: Array
    names: list[Any]
    dependence: Dependence = field(default_factory=Dependence)

    @classmethod
    def of(cls, codes: Array, forecast: ClassForecast) -> Self:
        chosen, names = np.arange(len(forecast.classes)), []
        if len(chosen) > _MAX_CLASSES + 1:
            mass = sum(piece.probabilities.sum(axis=0) for _, piece in forecast._chunks())
            chosen, names = np.argsort(-mass, kind="stable")[:_MAX_CLASSES], [OTHERS]
        names = [*forecast.classes[chosen].tolist(), *names, TOP]
        stated = np.empty((len(codes), len(names)), order="F")
        happened = np.empty(stated.shape, dtype=bool, order="F")
        for rows, piece in forecast._chunks():
            p, is_class = piece.probabilities, codes[rows, None] == chosen
            stated[rows, -2], happened[rows, -2] = (
                1 - p[:, chosen].sum(axis=1),
                ~is_class.any(axis=1),
            )
            stated[rows, : len(chosen)], happened[rows, : len(chosen)] = p[:, chosen], is_class
            stated[rows, -1], happened[rows, -1] = top_label(p, codes[rows])
        return cls(stated.clip(0, 1, out=stated), happened, names)

    def __len__(self) -> int:
        return len(self.stated)

    def __getitem__(self, rows: Any) -> Self:
        names = ("stated", "happened", "dependence")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    @property
    def binary(self) -> bool:
        return len(self.names) == 3

    def error(self) -> float:
        """Returns the class-wise expected calibration error (ECE)."""
        return self._classwise(self._ece)

    def table(self, random_state: Seed, n_calibration: int | None = None) -> pd.DataFrame:
        columns = range(len(self.names))
        fields = {
            "stated": self.stated.mean(axis=0),
            "observed": self.happened.mean(axis=0),
            "error": [self._ece(k) for k in columns],
            "expected": [self._expected_ece(k, random_state, n_calibration) for k in columns],
            "p_value": [self._stratified_events(k).p_value(n_calibration) for k in columns],
        }
        table = pd.DataFrame(fields, pd.Index(self.names, name="class", dtype=object))
        return table.assign(expected=table.expected.where(table.p_value.notna()))

    def test(self, random_state: Seed, n_calibration: int | None = None) -> CalibrationTest:
        p = self.p_value(n_calibration)
        expected = self._classwise(lambda k: self._expected_ece(k, random_state, n_calibration))
        return CalibrationTest(self.error(), np.nan if np.isnan(p) else expected, p)

    def p_value(self, n_calibration: int | None = None) -> float:
        """Returns Simes's p-value, with the top label weighted like all the classes together."""
        if self.binary:
            return self._stratified_events(1).p_value(n_calibration)
        *classes, top = (
            self._stratified_events(k).p_value(n_calibration) for k in range(len(self.names))
        )
        return simes([simes(classes), top])

    def curve(
        self, confidence: float, seed: Seed, n_calibration: int | None, label: Any = None
    ) -> pd.DataFrame:
        """Returns the isotonic (CORP) reliability curve of one column, with a simultaneous band.

        The band is the global rank envelope of curves simulated under calibration.
        """
        k = (1 if self.binary else -1) if label is None else self.names.index(label)
        design_effect = self._column_events([k]).design_effect()
        effect = design_effect.effect.max() + (len(self) / n_calibration if n_calibration else 0)
        points = int(np.clip(len(self) / effect, 1, _MAX_POINTS))
        sizes, stated, observed = self._binned(k, periods(self.stated[:, k], points))
        table = pd.DataFrame({"level": stated, "observed": _isotonic(observed, sizes)})
        if not design_effect.known:
            return table.assign(lower=np.nan, upper=np.nan)
        trials = np.maximum(1, sizes / effect).astype(int)
        draws = generator(seed, "chance").binomial(trials, stated, (SIMULATIONS, len(sizes)))
        curves = np.array([_isotonic(shares, sizes) for shares in draws / trials]).round(12)
        from_below, from_above = (rankdata(sign * curves, "max", axis=0) for sign in (1, -1))
        extreme_ranks = np.minimum(from_below, from_above).min(axis=1)
        inner = curves[extreme_ranks >= np.quantile(extreme_ranks, 1 - confidence, method="lower")]
        lower, upper = inner.min(axis=0) - 1e-12, inner.max(axis=0) + 1e-12
        return table.assign(lower=lower, upper=upper).clip(0, 1)

    def events(self, recalibrated: bool = False) -> BinaryEvents:
        """Returns two events per column; ``recalibrated`` takes their isotonic probabilities."""
        columns = [1] if self.binary else list(range(len(self.names)))
        if not recalibrated:
            return self._column_events(columns)
        fitted = np.empty_like(self.stated)
        for k in columns:
            index = np.unique(self.stated[:, k], return_inverse=True)[1]
            sizes, _, observed = self._binned(k, index)
            fitted[:, k] = _isotonic(observed, sizes)[index]
        return replace(self, stated=fitted)._column_events(columns)

    def faults(self) -> list[str]:
        """Returns the faults that matter. Of several classes, "too high" means that some is."""
        events = self.events()
        z_scores = events.z_scores(events.design_effect())
        if self.binary:
            bias, confidence = z_scores
        else:
            classes = z_scores[events.kinds == LOCATION]
            bias = -np.abs(classes[:-1]).max()
            confidence = max([classes[-1], *z_scores[events.kinds == DISPERSION]], key=abs)
        names = ["too low" if bias > 0 else "too high"]
        names.append("underconfident" if confidence > 0 else "overconfident")
        return dominant_faults(dict(zip(names, np.abs([bias, confidence]), strict=True)), 3.5)

    def _classwise(self, of: Callable[[int], float]) -> float:
        """Returns half the sum over classes, since each excess is another class's deficit."""
        return of(1) if self.binary else sum(map(of, range(len(self.names) - 1))) / 2

    def _column_events(self, columns: list[int]) -> BinaryEvents:
        pairs = [pair for k in columns for pair in self._event_pair(k)]
        return self._as_events(pairs, np.tile([LOCATION, DISPERSION], len(columns)))

    def _stratified_events(self, k: int) -> BinaryEvents:
        """Returns a column's two events, and its outcome within each range of probabilities."""
        stated, happened = self.stated[:, k], self.happened[:, k]
        strata = [(a < stated) & (stated <= b) for a, b in pairwise(_STRATA)]
        pairs = [*self._event_pair(k), *((stated * z, happened & z) for z in strata if z.any())]
        return self._as_events(pairs, np.array([LOCATION, *[DISPERSION] * (len(pairs) - 1)]))

    def _event_pair(self, k: int) -> Iterator[tuple[Array, Array]]:
        """Yields the outcome, and the outcome flipped where its probability is below average.

        The first detects a bias, and the second over- or underconfidence.
        """
        stated, happened = self.stated[:, k], self.happened[:, k]
        yield stated, happened
        above_mean = stated > stated.mean()
        yield np.where(above_mean, stated, 1 - stated), happened == above_mean

    def _as_events(self, pairs: list[tuple[Array, Array]], kinds: Array) -> BinaryEvents:
        stated, happened = (np.array(part).T for part in zip(*pairs, strict=True))
        return BinaryEvents(stated, happened, happened, happened, kinds, self.dependence)

    def _bins(self, k: int) -> Array:
        return equal_width_bins(self.stated[:, k], _BINS)

    def _binned(self, k: int, bins: Array) -> Bins:
        return bin_means(self.stated[:, k], self.happened[:, k], bins)

    def _ece(self, k: int) -> float:
        return self._binned(k, self._bins(k)).ece

    def _expected_ece(self, k: int, random_state: Seed, n_calibration: int | None) -> float:
        """Returns the mean ECE under calibration, by parametric bootstrap."""
        bins, rng = self._bins(k), generator(random_state, "chance")
        sizes, stated, _ = self._binned(k, bins)
        effect = np.ones(len(sizes)) + (len(self) / n_calibration if n_calibration else 0)
        if self.dependence:
            residuals = (self.happened[:, k] - self.stated[:, k])[:, None]
            effect += (
                self.dependence.design_effect(residuals * (bins[:, None] == np.unique(bins))).effect
                - 1
            )
        gaps = np.abs(rng.binomial(sizes, stated, (400, len(sizes))) - sizes * stated)
        return float(gaps.mean(axis=0) @ np.sqrt(effect) / len(self))


def _isotonic(values: Array, weights: Array) -> Array:
    """Returns the weighted isotonic regression, by the pool-adjacent-violators algorithm."""
    return isotonic_regression(values, weights=weights).x
