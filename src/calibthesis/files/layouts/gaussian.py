"""A column for the mean, and one for the standard deviation."""

import re
from collections.abc import Sequence

from calibthesis.files._options import Options
from calibthesis.files.layouts._layout import PREDICTION, Layout, Roles
from calibthesis.files.tables import Table
from calibthesis.forecasts import GaussianForecast

_MEAN = rf"{PREDICTION}?(?:mean|mu)"
_STD = rf"{PREDICTION}?(?:std|sd|stdev|stddev|sigma)"


class Gaussian(Layout):
    noun = "mean and std"
    keywords = ("mean", "std")
    pattern = f"{_MEAN}|{_STD}|{PREDICTION}"

    @classmethod
    def from_options(
        cls, table: Table, names: list[str], targets: Sequence[str], options: Options
    ) -> list[Layout]:
        if not len(options.mean) == len(options.std) == len(targets):
            raise ValueError("--mean and --std go together, with one column for each target")
        pairs = zip(options.mean, options.std, strict=True)
        return [cls([*map(table.require, pair)]) for pair in pairs]

    @classmethod
    def from_header(cls, table: Table, roles: Roles, target: str) -> Layout | None:
        means, stds, points = (
            [name for role, name in roles if re.fullmatch(pattern, role)]
            for pattern in (_MEAN, _STD, PREDICTION)
        )
        means = means or points
        if not means or not stds:
            return None
        if len(means + stds) > 2:
            first, second, *_ = max(means, stds, key=len)
            raise table.error(f"{first!r} or {second!r} could be meant; pass --mean and --std")
        return cls(means + stds)

    def read(self, table: Table) -> GaussianForecast:
        mean, std = table.complete(self.columns).T
        table.refuse(self.columns[1], std < 0, ", but a standard deviation is not negative")
        return GaussianForecast(mean, std)

    @property
    def summary(self) -> str:
        return "a Gaussian"
