"""A column for each quantile, such as ``q0.05`` or ``p95``, or for each end of an interval."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from calibthesis._checks import as_grid
from calibthesis.files._options import Options
from calibthesis.files.layouts._layout import PREDICTION, Layout, Roles, split_by_target
from calibthesis.files.tables import Table, normalise_name
from calibthesis.forecasts import QuantileForecast

MEDIAN = f"{PREDICTION}?median"
BOUND = (
    rf"{PREDICTION}?[-.]?(?:(lower|low|lo|lwr)|upper|high|hi|upr)"
    r"(?:bound)?[-.]?(\d+(?:\.\d+)?)?%?"
)
_QUANTILE = re.compile(rf"{PREDICTION}?(q|quantile|p|pct|percentile|)-?(\d*[.,]?\d+)(%?)")
_MOST_COUNTED = 50  # q1, q2, … stopping short of the median are questions or quarters


class Quantiles(Layout):
    noun = "quantiles"
    keywords = ("quantiles",)
    pattern = f"{_QUANTILE.pattern}|{BOUND}|{MEDIAN}"

    @classmethod
    def from_options(
        cls, table: Table, names: list[str], targets: Sequence[str], options: Options
    ) -> list[Layout]:
        parts = split_by_target(options.quantiles, len(targets), "--quantiles")
        return [_sorted_layout(table, [_stated(table, text) for text in part]) for part in parts]

    @classmethod
    def from_header(cls, table: Table, roles: Roles, target: str) -> Layout | None:
        return _find_quantiles(table, roles)

    def read(self, table: Table) -> QuantileForecast:
        return QuantileForecast(table.complete(self.columns), self.levels)

    @property
    def summary(self) -> str:
        return f"{len(self.columns)} quantiles from {self.levels[0]:g} to {self.levels[-1]:g}"

    def columns_by_value(self, table: Table) -> list[str] | None:
        values = table.complete(self.columns)
        if (np.diff(values) >= 0).all():
            return None
        order = np.argsort(values.mean(axis=0), kind="stable")
        return [f"{self.columns[k]}={level:g}" for k, level in zip(order, self.levels, strict=True)]


def level_in(label: str) -> float | None:
    """The level that a label such as ``q0.05``, ``p5`` or ``5%`` shows, if any."""
    if not (found := _QUANTILE.fullmatch(normalise_name(label))):
        return None
    return _levels([found[2]], found[3] or ("fraction" if _is_fraction(found[2]) else "whole"))[0]


def interval_ends(roles: Roles) -> list[str]:
    """The lower and upper end of an interval whose names leave its coverage open, or nothing."""
    lower = {n: bool(m[1]) for role, n in roles if (m := re.fullmatch(BOUND, role)) and not m[2]}
    paired = sorted(lower.values()) == [False, True]
    return sorted(lower, key=lambda name: not lower[name]) if paired else []


def find_interval(roles: Roles, coverage: float) -> list[Layout]:
    """The layout of such ends as a central interval of this coverage, or nothing."""
    tail, ends = round((1 - coverage) / 2, 12), interval_ends(roles)
    return [Quantiles(ends, (tail, round(1 - tail, 12)))] if ends else []


def holds_proportions(table: Table, name: str) -> bool:
    """Whether a column holds numbers from 0 to 1 alone."""
    return table.kind(name) == "numbers" and not (abs(table.numbers(name) - 0.5) > 0.5).any()


def _stated(table: Table, text: str) -> tuple[float, str]:
    """The level and the column of ``COL=LEVEL``, or of a name that shows its own level."""
    name, equals, level = text.rpartition("=")
    if (found := level_in(level)) is None:
        raise ValueError(f"--quantiles takes COL=LEVEL, such as low=0.05, and not {text!r}")
    return found, table.require(name if equals else text)


def _sorted_layout(table: Table, pairs: list[tuple[float, str]]) -> Layout:
    levels, columns = zip(*sorted(pairs), strict=True)
    try:
        as_grid(levels, f"the levels of {', '.join(map(repr, columns[:12]))}")
    except ValueError as error:
        cause = re.sub(r" in row \d+$", "", str(error))
        raise table.error(f"{cause}; state them with --quantiles COL=LEVEL") from None
    return Quantiles(list(columns), levels)


def _find_quantiles(table: Table, roles: Roles) -> Layout | None:
    """The quantile columns, grouped by spelling so that a feature ``p53`` can be beside ``q05``."""
    found = {name: match for role, name in roles if (match := _QUANTILE.fullmatch(role))}
    values = [_value(match[2]) for match in found.values()]
    spellings: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name, match in found.items():
        prefix, number, percent = match.groups()
        # Beside q99.5, q0.5 is half of one per cent.
        scale = percent or (
            "fraction" if _is_fraction(number) and 100 - _value(number) not in values else "whole"
        )
        if prefix or scale != "whole":
            spellings[prefix, scale][name] = number
    families = [
        list(zip(_levels(list(numbers.values()), scale), numbers, strict=True))
        for (_, scale), numbers in spellings.items()
        if scale != "whole" or not _merely_counts(list(numbers.values()))
    ]
    spanning = [family for family in families if min(family)[0] < 0.5 < max(family)[0]]
    pairs = [pair for family in spanning or families for pair in family]
    if not spanning and all(found[n][1] == "p" and holds_proportions(table, n) for _, n in pairs):
        pairs = []  # p5 may be P(y ≤ 5)
    if not spanning and (bounds := _find_bounds(roles)):
        pairs = bounds
    if len(pairs) < 2:
        return None
    if all(level != 0.5 for level, _ in pairs):
        pairs += {(0.5, name) for role, name in roles if role in ("median", "p50", "q50", "50%")}
    inner = [pair for pair in pairs if pair[0] not in (0, 1)]  # a minimum or maximum is no quantile
    return _sorted_layout(table, inner if len(inner) > 1 else pairs)


def _find_bounds(roles: Roles) -> list[tuple[float, str]]:
    """The levels of columns such as ``lo-80`` and ``hi-80``, which name their coverage."""
    found = {name: m for role, name in roles if (m := re.fullmatch(BOUND, role)) and m[2]}
    ends = {(m[2], bool(m[1])): name for name, m in found.items()}
    return [
        (round(0.5 + (-0.5 if lower else 0.5) * coverage, 12), name)
        for (number, lower), name in ends.items()
        if (number, not lower) in ends and 0.1 <= (coverage := level_in(number) or 0) < 1
    ]


def _merely_counts(numbers: list[str]) -> bool:
    counts = sorted(int(number) for number in numbers if number.isdecimal())
    runs = [list(range(start, start + len(numbers))) for start in (0, 1)]
    return counts in runs and len(numbers) < _MOST_COUNTED


def _levels(numbers: list[str], scale: str) -> list[float]:
    values = [_value(number) for number in numbers]
    per_mille = scale == "whole" and {*map(len, numbers)} == {3} and max(values) > 100  # p025, p975
    unit = 1 if scale == "fraction" else 1000 if per_mille else 100
    return [round(value / unit, 12) for value in values]


def _is_fraction(number: str) -> bool:
    return not number.isdecimal() and _value(number) <= 1


def _value(number: str) -> float:
    return float(number.replace(",", "."))
