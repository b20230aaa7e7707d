"""A column for each quantile, such as ``q0.05`` or ``p95``, or for each end of an interval."""

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from calibthesis._checks import as_grid
from calibthesis.files._options import Options
from calibthesis.files._wording import listed
from calibthesis.files.layouts._layout import PREDICTION, Layout, Roles, split_by_target
from calibthesis.files.layouts.probabilities import are_probabilities
from calibthesis.files.tables import Table, normalise_name
from calibthesis.forecasts import QuantileForecast

MEDIAN = f"{PREDICTION}?median"
BOUND = (  # its coverage follows, as in lo-80, or comes first, as in 80%_lower
    rf"{PREDICTION}?[-.]?(?P<before>0\.\d+|\d+(?:\.\d+)?%)?[-.]?"
    r"(?:(?P<lower>lower|low|lo|lwr)|upper|high|hi|upr)(?:bound)?[-.]?(?P<after>\d+(?:\.\d+)?)?%?"
)
_QUANTILE = re.compile(rf"{PREDICTION}?(q|ql|quantile|p|pct|percentile|)-?(\d*[.,]?\d+)(%?)")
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
        return _find_quantiles(table, roles, target)

    def read(self, table: Table) -> QuantileForecast:
        return QuantileForecast(table.complete(self.columns), self.levels)

    @property
    def summary(self) -> str:
        return f"{len(self.columns)} quantiles from {self.levels[0]:g} to {self.levels[-1]:g}"

    def columns_by_value(self, table: Table) -> list[str] | None:
        order = np.argsort(table.complete(self.columns).mean(axis=0), kind="stable")
        if (np.diff(order) > 0).all():
            return None
        return [f"{self.columns[k]}={level:g}" for k, level in zip(order, self.levels, strict=True)]


class _Numbered(Quantiles):
    """Named by whole numbers, which were taken for percentages. They may count something else."""

    def check_guess(self, table: Table, target: str) -> None:
        values, levels = np.column_stack([*map(table.numbers, self.columns)]), np.array(self.levels)
        values, counts = values[whole := ~np.isnan(values).any(axis=1)], np.rint(100 * levels)
        crossed = len(values) > 0 and (np.diff(values) < 0).any(axis=1).all()
        if 0 < (top := counts[levels != 0.5].max()) < 10:
            parts = 4 if top < 4 else 10
            y = table.numbers(name)[whole] if (name := table.find(target)) else np.nan
            # Were they percentiles, next to no observation would lie below them.
            if crossed or (y < values[:, counts == top].T).sum() > len(values) * top / parts / 2:
                others = np.where(levels == 0.5, 0.5, counts / parts)
                pairs = [f"{n}={p:g}" for p, n in sorted(zip(others, self.columns, strict=True))]
                raise table.error(
                    f"the values of {listed(self.columns)} do not fit the levels "
                    f"{listed(self.levels)}; if they are {'quartiles' if top < 4 else 'deciles'}, "
                    f"pass --quantiles {shlex.join(pairs)}"
                )
        if crossed and (len(levels) >= _MOST_COUNTED or not np.allclose(levels, 1 - levels[::-1])):
            raise table.error(
                f"{listed(self.columns)} are named like quantiles, but are out of order in every "
                "row; say what they are with --quantiles COL=LEVEL, --samples or --probabilities"
            )


def shows_level(role: str) -> bool:
    """Whether a role is that of a quantile or a bound, by more than a bare number."""
    quantile, bound = _QUANTILE.fullmatch(role), re.fullmatch(BOUND, role)
    if quantile:
        return bool(quantile[3] or _is_fraction(quantile[2]) or (quantile[1] and quantile[2][1:]))
    return bool(bound and _coverage(bound))


def level_in(label: str) -> float | None:
    """The level that a label such as ``q0.05``, ``p5`` or ``5%`` shows, if any."""
    if not (found := _QUANTILE.fullmatch(normalise_name(label))):
        return None
    return _levels([found[2]], found[3] or ("fraction" if _is_fraction(found[2]) else "whole"))[0]


def interval_ends(roles: Roles) -> list[str]:
    """The lower and upper end of an interval whose names leave its coverage open, or nothing."""
    found = {name: m for role, name in roles if (m := re.fullmatch(BOUND, role))}
    lower = {name: bool(m["lower"]) for name, m in found.items() if not (m["before"] or m["after"])}
    paired = sorted(lower.values()) == [False, True]
    return sorted(lower, key=lambda name: not lower[name]) if paired else []


def find_interval(roles: Roles, coverage: float) -> list[Layout]:
    """The layout of such ends as a central interval of this coverage, or nothing."""
    tail, ends = round((1 - coverage) / 2, 12), interval_ends(roles)
    return [Quantiles(ends, (tail, round(1 - tail, 12)))] if ends else []


def _stated(table: Table, text: str) -> tuple[float, str]:
    """The level and the column of ``COL=LEVEL``, or of a name that shows its own level."""
    name, equals, level = text.rpartition("=")
    if (found := level_in(level)) is None:
        raise ValueError(f"--quantiles takes COL=LEVEL, such as low=0.05, and not {text!r}")
    return found, table.require(name if equals else text)


def _sorted_layout(
    table: Table, pairs: list[tuple[float, str]], kind: type[Quantiles] = Quantiles
) -> Layout:
    levels, columns = zip(*sorted(pairs), strict=True)
    try:
        as_grid(levels, f"the levels of {', '.join(map(repr, columns[:12]))}")
    except ValueError as error:
        cause = re.sub(r" in row \d+$", "", str(error))
        raise table.error(f"{cause}; state them with --quantiles COL=LEVEL") from None
    return kind(list(columns), levels)


def _find_quantiles(table: Table, roles: Roles, target: str) -> Layout | None:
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
        if not are_probabilities(table, list(numbers), target)
    ]
    spanning = [family for family in families if min(family)[0] < 0.5 < max(family)[0]]
    pairs = [pair for family in spanning or families for pair in family]
    if not spanning and all(found[n][1] == "p" and table.holds_proportions(n) for _, n in pairs):
        pairs = []  # p5 may be P(y ≤ 5)
    if not spanning and (bounds := _find_bounds(roles)):
        pairs = bounds
    if len(pairs) < 2:
        return None
    numbered = {
        name for (_, scale), names in spellings.items() if scale == "whole" for name in names
    }
    kind = _Numbered if numbered.issuperset(name for _, name in pairs) else Quantiles
    if all(level != 0.5 for level, _ in pairs):
        pairs += {(0.5, name) for role, name in roles if role in ("median", "p50", "q50", "50%")}
    inner = [pair for pair in pairs if pair[0] not in (0, 1)]  # a minimum or maximum is no quantile
    return _sorted_layout(table, inner if len(inner) > 1 else pairs, kind)


def _find_bounds(roles: Roles) -> list[tuple[float, str]]:
    """The levels of columns such as ``lo-80`` and ``hi-80``, which name their coverage."""
    found = {n: m for role, n in roles if (m := re.fullmatch(BOUND, role)) and _coverage(m)}
    tails = {name: _coverage(m) / (-2 if m["lower"] else 2) for name, m in found.items()}
    paired = any(-tail in tails.values() for tail in tails.values())
    # Without one pair or Nixtla's dash, low_20 and high_52 are more likely features.
    return [(round(0.5 + t, 12), n) for n, t in tails.items() if paired or "-" in found[n][0]]


def _coverage(bound: re.Match[str]) -> float:
    """The coverage that a bound names, or 0."""
    coverage = level_in(bound["before"] or bound["after"] or "") or 0
    return coverage if 0.1 <= coverage < 1 else 0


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
