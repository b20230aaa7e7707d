"""One-versus-rest and top-label outcomes of a class forecast, and the tests of them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression
from scipy.special import kl_div, logit
from scipy.stats import rankdata

from calibthesis._checks import Array
from calibthesis._random import Seed, generator
from calibthesis.forecasts import ClassForecast
from calibthesis.metrics._binary_events import (
    DISPERSION,
    LOCATION,
    BinaryEvents,
    calibration_effect,
    combined_p_value,
    simes,
    weighted_z_score,
)
from calibthesis.metrics._classification import Bins, bin_means, equal_width_bins, top_label
from calibthesis.metrics._dependence import Dependence, DesignEffect, periods
from calibthesis.metrics._null_distribution import SIMULATIONS, CalibrationTest
from calibthesis.metrics._quantile_ranks import Faults, dominant_faults
from calibthesis.metrics._rounding import rounding_unit, unrounded

TOP, OTHERS = "top label", "other classes"
_MAX_CLASSES = 20
_BINS = 15
_STRATA = (-1, 0.02, 0.2, 0.5, 0.8, 0.98, 1)
_MAX_POINTS = 100
_WEIGHTS = {"slope": 0.65, "frequency": 0.2, "strata": 0.15}  # of a column's tests
_MAX_CONFIDENCE = 0.99  # beyond it, single rows would decide the slope
_TOP_PREFERENCE = 1.3  # a fault of confidence shows in every class too


@dataclass(frozen=True)
class ClassOutcomes:
    """Binary outcomes with their probabilities: a column per class, and last the top label.

    Of more than 21 classes, the 20 likeliest get a column each and the ``pooled`` others share
    one. The ``outlier``, which of those is the furthest from its stated frequency, gets a further
    column after the named ones.
    """

    stated: Array  # (n, columns)
    happened: Array
    names: list[Any]
    dependence: Dependence = field(default_factory=Dependence)
    unit: float = 0  # to which the probabilities were rounded
    pooled: int = 0
    outlier: Any = None

    @classmethod
    def of(cls, codes: Array, forecast: ClassForecast, focus: Any = None) -> Self:
        """Returns the outcomes. If the class ``focus`` is pooled, it is taken as the outlier."""
        labels = forecast.classes.tolist()
        chosen, pooled, outlier = np.arange(len(labels)), np.arange(0), None
        if len(labels) > _MAX_CLASSES + 1:
            mass = sum(piece.probabilities.sum(axis=0) for _, piece in forecast._chunks())
            chosen, pooled = np.split(np.argsort(-mass, kind="stable"), [_MAX_CLASSES])
            deviance = kl_div(np.bincount(codes, minlength=len(labels)), mass + 1e-12)
            outlier = labels.index(focus) if focus in labels else pooled[deviance[pooled].argmax()]
        names = [*(labels[k] for k in chosen), *([OTHERS] if len(pooled) else []), TOP]
        top = len(names) - 1
        stated = np.empty((len(codes), len(names) + (outlier is not None)), order="F")
        happened = np.empty(stated.shape, dtype=bool, order="F")
        for rows, piece in forecast._chunks():
            p, is_class = piece.probabilities, codes[rows, None] == chosen
            stated[rows, : len(chosen)], happened[rows, : len(chosen)] = p[:, chosen], is_class
            stated[rows, top], happened[rows, top] = top_label(p, codes[rows])
            if outlier is not None:
                stated[rows, top - 1] = 1 - p[:, chosen].sum(axis=1)
                happened[rows, top - 1] = ~is_class.any(axis=1)
                stated[rows, -1], happened[rows, -1] = p[:, outlier], codes[rows] == outlier
        unit = 0 if stated.clip(0, 1, out=stated).all() else rounding_unit(forecast)
        label = None if outlier is None else labels[outlier]
        return cls(stated, happened, names, Dependence(), unit, len(pooled), label)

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
            "stated": self.stated.mean(axis=0)[columns],
            "observed": self.happened.mean(axis=0)[columns],
            "error": [self._ece(k) for k in columns],
            "expected": [self._expected_ece(k, random_state, n_calibration) for k in columns],
            "p_value": [self._p_value(k, n_calibration) for k in columns],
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
            return self._p_value(1, n_calibration)
        *classes, top = (self._p_value(k, n_calibration) for k in range(len(self.names)))
        if self.pooled:  # the outlier stands for all the pooled classes, so it has half the weight
            picked = np.minimum(self.pooled * self._p_value(-1, n_calibration), 1)
            classes = [simes(classes), picked]
        return simes([simes(classes), top])

    def curve(
        self, confidence: float, seed: Seed, n_calibration: int | None, label: Any = None
    ) -> pd.DataFrame:
        """Returns the isotonic (CORP) reliability curve of one column, with a simultaneous band.

        The band is the global rank envelope of curves simulated under calibration.
        """
        default = self.names[1] if self.binary else TOP
        k = [*self.names, self.outlier].index(default if label is None else label)
        design_effect = self._column_events([k]).design_effect()
        effect = design_effect.effect.max() * calibration_effect(len(self), n_calibration)
        points = int(np.clip(len(self) / effect, 1, _MAX_POINTS))
        sizes, stated, observed = self._binned(k, periods(self.stated[:, k], points))
        table = pd.DataFrame({"level": stated, "observed": _isotonic(observed, sizes)})
        if not design_effect.known:
            return table.assign(lower=np.nan, upper=np.nan)
        trials = np.maximum(1, sizes / effect).astype(int)
        chances = unrounded(stated, observed, self.unit)
        draws = generator(seed, "chance").binomial(trials, chances, (SIMULATIONS, len(sizes)))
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
        return replace(self, stated=fitted, unit=0)._column_events(columns)

    def faults(self) -> Faults:
        """Returns the faults of the class that errs most, or else of the top label."""
        top, labels = len(self.names) - 1, [*self.names, self.outlier]
        columns = [1] if self.binary else range(self.stated.shape[1])
        z_scores = {k: self._z_scores(k, None, centred=k != top)[0][:2] for k in columns}
        evidence = {k: np.hypot(*z) for k, z in z_scores.items()}
        if not self.binary:
            evidence[top] = _TOP_PREFERENCE * np.abs(z_scores[top]).max()
        if self.pooled:  # the largest of many is large by chance
            evidence[top + 1] = np.sqrt(max(evidence[top + 1] ** 2 - np.log(self.pooled), 0))
        k = max(evidence, key=evidence.__getitem__)
        slope, bias = z_scores[k]
        if k == top:
            return Faults(["underconfident" if max(slope, bias, key=abs) > 0 else "overconfident"])
        sizes = {
            "too low" if bias > 0 else "too high": abs(bias),
            "underconfident" if slope > 0 else "overconfident": abs(slope),
        }
        return Faults(dominant_faults(sizes, 3.5), labels[k])

    def _classwise(self, of: Callable[[int], float]) -> float:
        """Returns half the sum over classes, since each excess is another class's deficit."""
        return of(1) if self.binary else sum(map(of, range(len(self.names) - 1))) / 2

    def _column(self, k: int) -> tuple[Array, Array]:
        return unrounded(self.stated[:, k], self.happened[:, k], self.unit), self.happened[:, k]

    def _column_events(self, columns: list[int]) -> BinaryEvents:
        """Returns each outcome, and the outcome flipped where its probability is below average.

        The first detects a bias, and the second over- or underconfidence.
        """
        pairs = []
        for stated, happened in map(self._column, columns):
            above = stated > stated.mean()
            pairs += [(stated, happened), (np.where(above, stated, 1 - stated), happened == above)]
        return self._as_events(pairs, np.tile([LOCATION, DISPERSION], len(columns)))

    def _p_value(self, k: int, n_calibration: int | None) -> float:
        z_scores, design_effect = self._z_scores(k, n_calibration)
        strata = len(z_scores) - 2
        weights = _WEIGHTS["slope"], _WEIGHTS["frequency"], *[_WEIGHTS["strata"] / strata] * strata
        return combined_p_value(z_scores, design_effect, weights)

    def _z_scores(
        self, k: int, n_calibration: int | None, centred: bool = False
    ) -> tuple[Array, DesignEffect]:
        """Returns the z-scores of a column's slope, its frequency, and that in each stratum.

        The first is Cox's score test of the calibration slope, Σ (y − p) logit p. It is
        Spiegelhalter's test with the weights that suit a wrong temperature. The logits are taken
        from that of a uniform forecast; or, if ``centred``, from their mean, so a bias has no part.
        """
        stated, happened = self._column(k)
        strata = [(a < stated) & (stated <= b) for a, b in pairwise(_STRATA)]
        pairs = [(stated, happened), *((stated * z, happened & z) for z in strata if z.any())]
        events = self._as_events(pairs, np.array([LOCATION, *[DISPERSION] * (len(pairs) - 1)]))
        weights = logit(stated.clip(1 - _MAX_CONFIDENCE, _MAX_CONFIDENCE))
        if centred:
            weights -= np.average(weights, weights=stated * (1 - stated) + 1e-12)
        else:
            weights -= logit(1 / (len(self.names) - 1))
        effect, dof = np.ones(len(pairs) + 1), np.inf
        if self.dependence:
            weighted = weights / max(np.abs(weights).max(), 1e-12) * (happened - stated)
            residuals = np.column_stack([weighted, events.outcomes - events.stated])
            effect, dof = self.dependence.design_effect(residuals, np.r_[DISPERSION, events.kinds])
        slope = weighted_z_score(weights, stated, happened)
        slope /= np.sqrt(effect[0] * calibration_effect(len(self), n_calibration))
        counts = events.z_scores(DesignEffect(effect[1:], dof), n_calibration)
        return np.append(slope, counts), DesignEffect(effect, dof)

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
        effect = np.full(len(sizes), float(calibration_effect(len(self), n_calibration)))
        if self.dependence:
            residuals = (self.happened[:, k] - self.stated[:, k])[:, None]
            in_bin = bins[:, None] == np.unique(bins)
            effect *= self.dependence.design_effect(residuals * in_bin).effect
        gaps = np.abs(rng.binomial(sizes, stated, (400, len(sizes))) - sizes * stated)
        return float(gaps.mean(axis=0) @ np.sqrt(effect) / len(self))


def _isotonic(values: Array, weights: Array) -> Array:
    """Returns the weighted isotonic regression, by the pool-adjacent-violators algorithm."""
    return isotonic_regression(values, weights=weights).x
