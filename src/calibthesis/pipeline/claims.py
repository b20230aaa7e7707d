"""A claim is declared once. Its verdict, its rule and its evidence all follow from that."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from calibthesis.pipeline.estimates import Estimate, cells, holds, stratified

Kind = Literal["better", "same"]
Role = Literal["headline", "detail"]


@dataclass(frozen=True)
class Of:
    """One metric of one method, or else a constant, with the words that name it."""

    words: str
    method: str = ""
    metric: str = ""
    constant: float = 0.0

    def values(self, rows: pd.DataFrame, log: bool) -> Any:
        """The metric by data set and seed, or the constant."""
        if not self.method:
            return math.log(self.constant) if log else self.constant
        return cells(rows[rows.method == self.method], self.metric, log)[self.method]


@dataclass(frozen=True, kw_only=True)
class Statement:
    """Something that a chapter tests.

    ``table`` names the stored rows that decide it, and ``figure`` is the label of their figure.
    A control, a variant or a split has the ``role`` of a *detail*, and is folded on the page.
    A ``timed`` claim rests on a timing, so two runs need not agree on its verdict.
    """

    id: str
    source: str
    statement: str
    table: str
    figure: str
    recipe: Literal["published", "ours"] = "published"
    role: Role = "headline"
    timed: bool = False

    def decide(self, rows: pd.DataFrame) -> dict[str, Any]:
        """The record that ``claims.json`` holds."""
        names = "id", "source", "statement", "figure", "recipe", "table", "role", "timed"
        return {name: getattr(self, name) for name in names} | self._judge(rows)

    def _judge(self, rows: pd.DataFrame) -> dict[str, Any]:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Exact(Statement):
    """A theorem or a counterexample. ``check`` returns whether it holds, and the evidence."""

    rule: str
    check: Callable[[pd.DataFrame], tuple[Any, str]]

    def _judge(self, rows: pd.DataFrame) -> dict[str, Any]:
        passed, evidence = self.check(rows)
        return {"kind": "exact", "rule": self.rule, "verdict": holds(passed), "evidence": evidence}


@dataclass(frozen=True, kw_only=True)
class Claim(Statement):
    """That ``first`` exceeds ``second`` (*better*), or that the two are the *same*.

    They are paired by data set and seed, among the rows that match ``where``. With ``ratio`` they
    are compared as logarithms, and a ``margin`` of 0.03 means 3%.
    """

    setting: str
    first: Of
    second: Of
    margin: float
    replicate: str
    kind: Kind = "better"
    ratio: bool = False
    where: Mapping[str, Any] = field(default_factory=dict)

    def effect(self, rows: pd.DataFrame) -> Estimate:
        """The mean paired difference, ``first`` less ``second``, with its 95% interval."""
        for column, value in self.where.items():
            rows = rows[rows[column] == value]
        return stratified(
            self.first.values(rows, self.ratio) - self.second.values(rows, self.ratio)
        )

    def _judge(self, rows: pd.DataFrame) -> dict[str, Any]:
        e, margin = self.effect(rows), math.log1p(self.margin) if self.ratio else self.margin
        numbers = {"estimate": e.mean, "low": e.low, "high": e.high, "margin": margin}
        effect: dict[str, Any] = {
            "name": f"{self.first.words} {'÷' if self.ratio else 'less'} {self.second.words}",
            **{key: float(f"{value:.6g}") for key, value in numbers.items()},
            "scale": "log" if self.ratio else "difference",
            "replicates": e.replicates,
            "replicate": self.replicate,
        }
        evidence = self._evidence(e)
        if (verdict := judge(self.kind, e, margin)) == "inconclusive":
            effect["replicates_needed"] = needed = replicates_needed(self.kind, e, margin)
            evidence += (
                f" If this estimate held, about {needed:,} {self.replicate}s would decide it."
            )
        elif verdict == "small":
            evidence += " The estimate falls short of that."
        judged = {"kind": self.kind, "rule": self._rule(), "verdict": verdict}
        return judged | {"evidence": evidence, "effect": effect}

    def _margin(self) -> str:
        return f"{self.margin:.0%}" if self.ratio else f"{self.margin:g}"

    def _rule(self) -> str:
        first, second, margin = self.first.words, self.second.words, self._margin()
        if self.kind == "same":
            return f"The 95% interval must put {first} within {margin} of {second}."
        return (
            f"The 95% interval must put {first} above {second}, "
            f"and the estimate must be at least {margin} above it."
        )

    def _evidence(self, e: Estimate) -> str:
        digits = math.ceil(-math.log10(self.margin)) + 1
        times = " times" if self.ratio else ""

        def size(value: float) -> str:
            if self.ratio:
                return f"{np.exp(value):.{digits}f}"
            return f"{abs(value):.{digits}f} {'below' if value < 0 else 'above'}"

        return (
            f"{self.setting}, {self.first.words} is {size(e.mean)}{times} "
            f"{self.second.words} (95% interval {size(e.low)} to {size(e.high)}, from "
            f"{e.replicates} {self.replicate}s). A difference of {self._margin()} would matter."
        )


def judge(kind: Kind, effect: Estimate, margin: float) -> str:
    """The verdict, from where the estimate and its interval lie against zero and the margin.

    *same* is an equivalence test, by two one-sided tests (TOST). *better* is a superiority test,
    in which an interval that ends below the margin counts against the claim. It is the estimate
    that must reach the margin: noise alone could take the interval's upper end there.
    """
    within = -margin < effect.low and effect.high < margin
    if kind == "same":
        beyond = effect.low >= margin or effect.high <= -margin
        if within:
            return "supported"
        return "not supported" if beyond else "inconclusive"
    if within:
        return "negligible"
    if effect.low > 0:
        return "supported" if effect.mean >= margin else "small"
    return "not supported" if effect.high < margin else "inconclusive"


def replicates_needed(kind: Kind, effect: Estimate, margin: float) -> int:
    """The sample size at which an interval around this same estimate would give a verdict.

    An interval's half-width shrinks as one over the square root of the number of replicates.
    *better* is decided once the interval excludes zero (supported or small) or the margin.
    """
    if kind == "better":
        half_width = max(effect.mean, margin - effect.mean)
    else:
        half_width = max(abs(abs(effect.mean) - margin), margin / 10)
    return math.ceil(effect.replicates * ((effect.high - effect.mean) / half_width) ** 2)
