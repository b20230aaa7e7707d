"""A claim is declared once. Its verdict, its rule and its evidence all follow from that."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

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

    def _pairs(self, rows: pd.DataFrame) -> pd.DataFrame:
        for column, value in self.where.items():
            rows = rows[rows[column] == value]
        sides = {"first": self.first, "second": self.second}
        return pd.DataFrame({name: side.values(rows, self.ratio) for name, side in sides.items()})

    def _judge(self, rows: pd.DataFrame) -> dict[str, Any]:
        pairs, margin = self._pairs(rows), math.log1p(self.margin) if self.ratio else self.margin
        e = stratified(pairs["first"] - pairs["second"])
        numbers = {"estimate": e.mean, "low": e.low, "high": e.high, "margin": margin}
        effect: dict[str, Any] = {
            "name": f"{self.first.words} {'÷' if self.ratio else 'less'} {self.second.words}",
            **{key: float(f"{value:.6g}") for key, value in numbers.items()},
            "scale": "log" if self.ratio else "difference",
            "replicates": e.replicates,
            "replicate": self.replicate,
        }
        evidence = self._evidence(e, pairs)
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

    def _evidence(self, e: Estimate, pairs: pd.DataFrame) -> str:
        """Both quantities, and then the effect. Those of a ratio are geometric means."""
        digits = math.ceil(-math.log10(self.margin)) + 1
        if (half_width := e.high - e.mean) > 0:  # so that the interval's ends differ
            digits = max(digits, min(math.ceil(-math.log10(half_width)), digits + 2))
        first, second = (stratified(pairs[side]).mean for side in pairs)

        def number(value: float) -> str:
            return f"{math.exp(value) if self.ratio else value:z.{digits}f}".replace("-", "−")

        def level(value: float) -> str:
            if not self.ratio:
                return number(value)
            return f"{math.exp(value):,.{max(0, 2 - math.floor(value / math.log(10)))}f}"

        if self.second.method:
            other = f"and {self.second.words} is {level(second)}"
        else:
            other = f"against {self.second.words}"
        return (
            f"{self.setting}, {self.first.words} is {level(first)}, {other}. "
            f"The {'ratio' if self.ratio else 'difference'} is {number(e.mean)} (95% interval "
            f"{number(e.low)} to {number(e.high)}, from {e.replicates} {self.replicate}s), "
            f"and a gap of {self._margin()} would matter."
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
