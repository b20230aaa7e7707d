"""Observed classes, beside the probabilities that were stated for them."""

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
from calibthesis.metrics._cells import gravest
from calibthesis.metrics._dependence import Dependence, periods
from calibthesis.metrics._events import PLACE, SPREAD, Events, simes
from calibthesis.metrics._null_distribution import SIMULATIONS, CalibrationTest

TOP, OTHERS = "top label", "other classes"
_MOST_CLASSES = 20
_BINS = 15
_ZONES = (-1, 0.02, 0.2, 0.5, 0.8, 0.98, 1)
_MOST_POINTS = 100


@dataclass(frozen=True)
class Labels:
    """A question for each class, "is it this one?", and last "is the top label right?".

    Of a vocabulary, the 20 likeliest classes get a question each, and the others share one.
    """

    stated: Array  # (n, questions)
    happened: Array
    names: list[Any]
    dependence: Dependence = field(default_factory=Dependence)

    @classmethod
    def of(cls, codes: Array, forecast: ClassForecast) -> Self:
        chosen, names = np.arange(len(forecast.classes)), []
        if len(chosen) > _MOST_CLASSES + 1:
            mass = sum(piece.probabilities.sum(axis=0) for _, piece in forecast._pieces())
            chosen, names = np.argsort(-mass, kind="stable")[:_MOST_CLASSES], [OTHERS]
        names = [*forecast.classes[chosen].tolist(), *names, TOP]
        stated = np.empty((len(codes), len(names)), order="F")
        happened = np.empty(stated.shape, dtype=bool, order="F")
        for rows, piece in forecast._pieces():
            p, own = piece.probabilities, codes[rows, None] == chosen
            stated[rows, -2], happened[rows, -2] = 1 - p[:, chosen].sum(axis=1), ~own.any(axis=1)
            stated[rows, : len(chosen)], happened[rows, : len(chosen)] = p[:, chosen], own
            stated[rows, -1], happened[rows, -1] = p.max(axis=1), p.argmax(axis=1) == codes[rows]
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
        return self._total(self._error)

    def table(self, random_state: Seed, n_calibration: int | None = None) -> pd.DataFrame:
        questions = range(len(self.names))
        columns = {
            "stated": self.stated.mean(axis=0),
            "observed": self.happened.mean(axis=0),
            "error": [self._error(q) for q in questions],
            "expected": [self._expected(q, random_state, n_calibration) for q in questions],
            "p_value": [self._zoned(q).p_value(n_calibration) for q in questions],
        }
        table = pd.DataFrame(columns, pd.Index(self.names, name="class", dtype=object))
        return table.assign(expected=table.expected.where(table.p_value.notna()))

    def test(self, random_state: Seed, n_calibration: int | None = None) -> CalibrationTest:
        p = self.p_value(n_calibration)
        expected = self._total(lambda q: self._expected(q, random_state, n_calibration))
        return CalibrationTest(self.error(), np.nan if np.isnan(p) else expected, p)

    def p_value(self, n_calibration: int | None = None) -> float:
        """The top label has as much say as all the classes."""
        if self.binary:
            return self._zoned(1).p_value(n_calibration)
        *classes, top = (self._zoned(q).p_value(n_calibration) for q in range(len(self.names)))
        return simes([simes(classes), top])

    def curve(
        self, confidence: float, seed: Seed, n_calibration: int | None, label: Any = None
    ) -> pd.DataFrame:
        """The isotonic regression of the outcome on its probability, with a band."""
        q = (1 if self.binary else -1) if label is None else self.names.index(label)
        design = self._events([q]).design()
        effect = design.effect.max() + (len(self) / n_calibration if n_calibration else 0)
        points = int(np.clip(len(self) / effect, 1, _MOST_POINTS))
        sizes, stated, observed = self._binned(q, periods(self.stated[:, q], points))
        table = pd.DataFrame({"level": stated, "observed": _rising(observed, sizes)})
        if not design.known:
            return table.assign(lower=np.nan, upper=np.nan)
        trials = np.maximum(1, sizes / effect).astype(int)
        draws = generator(seed, "chance").binomial(trials, stated, (SIMULATIONS, len(sizes)))
        curves = np.array([_rising(shares, sizes) for shares in draws / trials]).round(12)
        depth = np.minimum(*(rankdata(sign * curves, "max", axis=0) for sign in (1, -1))).min(1)
        inner = curves[depth >= np.quantile(depth, 1 - confidence, method="lower")]
        return table.assign(lower=inner.min(axis=0) - 1e-12, upper=inner.max(axis=0) + 1e-12).clip(
            0, 1
        )

    def events(self, mended: bool = False) -> Events:
        """If ``mended``, events are stated to happen as after an isotonic recalibration."""
        questions = [1] if self.binary else list(range(len(self.names)))
        if not mended:
            return self._events(questions)
        fitted = np.empty_like(self.stated)
        for q in questions:
            index = np.unique(self.stated[:, q], return_inverse=True)[1]
            sizes, _, observed = self._binned(q, index)
            fitted[:, q] = _rising(observed, sizes)[index]
        return replace(self, stated=fitted)._events(questions)

    def faults(self) -> list[str]:
        """With more than two classes, "too high" is said of some class; others are too low."""
        events = self.events()
        scores = events.scores(events.design())
        if self.binary:
            bias, confidence = scores
        else:
            classes = scores[events.kinds == PLACE]
            bias, sure = -np.abs(classes[:-1]).max(), [classes[-1], *scores[events.kinds == SPREAD]]
            confidence = max(sure, key=abs)
        names = ["too low" if bias > 0 else "too high"]
        names.append("underconfident" if confidence > 0 else "overconfident")
        return gravest(dict(zip(names, np.abs([bias, confidence]), strict=True)), 3.5)

    def _total(self, of: Callable[[int], float]) -> float:
        """Half the sum over classes, since what one class lacks, others have."""
        return of(1) if self.binary else sum(map(of, range(len(self.names) - 1))) / 2

    def _events(self, questions: list[int]) -> Events:
        pairs = [pair for q in questions for pair in self._asked(q)]
        return self._as_events(pairs, np.tile([PLACE, SPREAD], len(questions)))

    def _zoned(self, q: int) -> Events:
        """A question's two events, and its outcome within each range of probabilities."""
        stated, happened = self.stated[:, q], self.happened[:, q]
        zones = [(a < stated) & (stated <= b) for a, b in pairwise(_ZONES)]
        pairs = [*self._asked(q), *((stated * z, happened & z) for z in zones if z.any())]
        return self._as_events(pairs, np.array([PLACE, *[SPREAD] * (len(pairs) - 1)]))

    def _asked(self, q: int) -> Iterator[tuple[Array, Array]]:
        """Whether it happened, and whether the answer was the one that the forecast leant to."""
        stated, happened = self.stated[:, q], self.happened[:, q]
        yield stated, happened
        leaning = stated > stated.mean()
        yield np.where(leaning, stated, 1 - stated), happened == leaning

    def _as_events(self, pairs: list[tuple[Array, Array]], kinds: Array) -> Events:
        stated, happened = (np.array(columns).T for columns in zip(*pairs, strict=True))
        return Events(stated, happened, happened, happened, kinds, self.dependence)

    def _bins(self, q: int) -> Array:
        return np.ceil(self.stated[:, q] * _BINS).clip(1).astype(int)

    def _binned(self, q: int, bins: Array) -> tuple[Array, Array, Array]:
        """The size, mean probability and frequency of each occupied bin."""
        sizes = np.bincount(bins)
        stated, observed = (
            np.bincount(bins, values[:, q])[sizes > 0] / sizes[sizes > 0]
            for values in (self.stated, self.happened)
        )
        return sizes[sizes > 0], stated.clip(0, 1), observed

    def _error(self, q: int) -> float:
        sizes, stated, observed = self._binned(q, self._bins(q))
        return float(sizes @ np.abs(observed - stated) / len(self))

    def _expected(self, q: int, random_state: Seed, n_calibration: int | None) -> float:
        bins, rng = self._bins(q), generator(random_state, "chance")
        sizes, stated, _ = self._binned(q, bins)
        effect = np.ones(len(sizes)) + (len(self) / n_calibration if n_calibration else 0)
        if self.dependence:
            residuals = (self.happened[:, q] - self.stated[:, q])[:, None]
            effect += (
                self.dependence.design(residuals * (bins[:, None] == np.unique(bins))).effect - 1
            )
        gaps = np.abs(rng.binomial(sizes, stated, (400, len(sizes))) - sizes * stated)
        return float(gaps.mean(axis=0) @ np.sqrt(effect) / len(self))


def _rising(values: Array, weights: Array) -> Array:
    return isotonic_regression(values, weights=weights).x
