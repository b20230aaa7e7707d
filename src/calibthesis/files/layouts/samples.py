"""A column for each draw, such as ``sample_1`` and ``sample_2``."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from calibthesis._checks import Array
from calibthesis.files._options import Options
from calibthesis.files.layouts._layout import PREDICTION, Layout, Roles, split_by_target
from calibthesis.files.tables import Table, normalise_name
from calibthesis.forecasts import SampleForecast


class Samples(Layout):
    noun = "samples"
    keywords = ("samples",)
    pattern = rf"{PREDICTION}?(?:sample|draw|(s))[-.]?(\d+)"

    @classmethod
    def from_options(
        cls, table: Table, names: list[str], targets: Sequence[str], options: Options
    ) -> list[Layout]:
        draws = [name for text in options.samples for name in _matching(table, names, text)]
        return [cls(part) for part in split_by_target(draws, len(targets), "--samples")]

    @classmethod
    def from_header(cls, table: Table, roles: Roles, target: str) -> Layout | None:
        # darts writes y_s0, y_s1. Without a name before them, such columns are features.
        found = [(m, role, name) for role, name in roles if (m := re.fullmatch(cls.pattern, role))]
        short = {name: role for m, role, name in found if m[1] and role != normalise_name(name)}
        darts = short if "s0" in short.values() else {}
        draws = sorted({(int(m[2]), name) for m, _, name in found if not m[1] or name in darts})
        return cls([name for _, name in draws]) if len(draws) > 1 else None

    def read(self, table: Table) -> SampleForecast:
        return SampleForecast(table.complete(self.columns))

    @property
    def summary(self) -> str:
        return f"{len(self.columns)} samples"

    def corrected_columns(self, forecast: Any, prefix: str) -> dict[str, Array]:
        if isinstance(forecast, SampleForecast):
            return dict(zip(self.columns, forecast.samples.T, strict=True))
        return super().corrected_columns(forecast, prefix)


def _matching(table: Table, names: list[str], pattern: str) -> list[str]:
    """The column of this name, or else those that it matches as a shell's wildcard would."""
    found = [name for name in names if fnmatchcase(normalise_name(name), normalise_name(pattern))]
    return found if found and not table.find(pattern) else [table.require(pattern)]
