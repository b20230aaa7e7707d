"""A column of plain predictions, which state no uncertainty. Only ``--point`` reads one."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from calibthesis._checks import Array
from calibthesis.files._options import Options
from calibthesis.files.layouts._layout import PREDICTION, Layout
from calibthesis.files.tables import Table
from calibthesis.forecasts import GaussianForecast


class Point(Layout):
    noun = "points"
    keywords = ("point",)
    pattern = f"{PREDICTION}|{PREDICTION}?(?:mean|median|point)|fcst|fit|fitted"

    @classmethod
    def from_options(
        cls, table: Table, names: list[str], targets: Sequence[str], options: Options
    ) -> list[Layout]:
        if len(options.point) != len(targets):
            raise ValueError("--point takes one column for each target")
        return [cls([table.require(name)]) for name in options.point]

    def read(self, table: Table) -> GaussianForecast:
        return GaussianForecast(table.complete(self.columns)[:, 0], np.zeros(len(table)))

    @property
    def summary(self) -> str:
        return "point predictions"

    def output(
        self, table: Table, rows: Array, added: dict[str, Array], replaced: Collection[str]
    ) -> dict[str, pa.Array]:
        """Returns the quantiles beside the points, unless those are named like one of them."""
        return super().output(table, rows, added, [name for name in replaced if name in added])
