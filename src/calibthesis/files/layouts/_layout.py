"""What every layout can do: be found in a table, be read, describe itself, and be written back."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from calibthesis._checks import Array
from calibthesis.files._options import Options
from calibthesis.files._output import carried_columns, quantile_columns
from calibthesis.files.tables import Table

PREDICTION = "(?:y?pred|predicted|prediction|forecast|yhat)"  # a pattern that may begin any role
LABEL = rf"(?:{PREDICTION}|top1?)(?:label|class)?"  # the role of a model's one best guess


class NoForecastError(ValueError):
    """A table, or one model's part of it, has no forecast that can be read."""

    def __init__(self, table: Table, cause: str) -> None:
        super().__init__(f"{table.path}: {cause}")
        self.cause = cause


class Role(NamedTuple):
    """A column's name without that of its target or model: ``q0.1`` for ``Sales_Q0.1``."""

    role: str
    column: str


Roles = list[Role]


@dataclass(frozen=True)
class Layout(ABC):
    """Where in a table the forecast of one target is."""

    columns: list[str]
    levels: tuple[float, ...] = ()
    classes: tuple[Any, ...] = ()

    noun: ClassVar[str]  # what messages call the columns
    keywords: ClassVar[tuple[str, ...]] = ()  # the options that name them
    pattern: ClassVar[str]  # matches every role that they can have

    @classmethod
    def has_role(cls, role: str) -> bool:
        return bool(re.fullmatch(cls.pattern, role))

    @classmethod
    def from_options(
        cls, table: Table, names: list[str], targets: Sequence[str], options: Options
    ) -> list["Layout"]:
        """Returns a layout for each target, from the ``keywords``. ``names`` may be chosen from."""
        raise NotImplementedError

    @classmethod
    def from_header(cls, table: Table, roles: Roles, target: str) -> "Layout | None":
        """Returns the layout that columns of these roles amount to, if any."""
        return None

    def check_guess(self, table: Table, target: str) -> None:
        """Raises a question if the header could mean something else, and the values say so."""
        return

    @abstractmethod
    def read(self, table: Table) -> Any:
        """Returns the forecast of every row."""

    @property
    @abstractmethod
    def summary(self) -> str:
        """What is forecast, such as ``20 samples``."""

    @property
    def description(self) -> str:
        names = self.sources
        shown = names if len(names) <= 5 else [*names[:2], "...", names[-1]]
        return f"{self.summary} ({', '.join(shown)})"

    @property
    def sources(self) -> list[str]:
        """The columns as the file has them."""
        return self.columns

    @property
    def markers(self) -> set[str]:
        """Columns that only say what kind of forecast a row holds."""
        return set()

    def has_forecast(self, table: Table) -> Array:
        """Returns which rows have any of the numbers. ``read`` refuses those with only some."""
        found = np.zeros(len(table), dtype=bool)
        for name in self.columns:
            if not found.all():
                found |= ~np.isnan(table.numbers(name))
        return found

    def observations(self, table: Table, target: str) -> Array:
        """Returns the target's values, with NaN or None where there is none."""
        return table.numbers(target)

    def columns_by_value(self, table: Table) -> list[str] | None:
        """Returns ``COL=LEVEL`` for each column, if their values belie their names."""
        return None

    def corrected_columns(self, forecast: Any, prefix: str) -> dict[str, Array]:
        """Returns the columns that hold a corrected forecast: by default, one for each level."""
        return quantile_columns(forecast, prefix)

    def output(
        self, table: Table, rows: Array, added: dict[str, Array], replaced: Collection[str]
    ) -> dict[str, pa.Array]:
        """Returns the table to write. The ``added`` columns are empty except in ``rows``."""
        places = np.full(len(table), -1)
        places[rows] = np.arange(len(rows))
        indices = pa.array(places, mask=places < 0)
        columns = {name: pa.array(values).take(indices) for name, values in added.items()}
        return carried_columns(table, added, replaced) | columns


def split_by_target(items: Sequence[str], count: int, flag: str) -> list[list[str]]:
    """Returns ``count`` consecutive parts of equal length."""
    size, rest = divmod(len(items), count)
    if size < 2 or rest:
        raise ValueError(f"{flag} takes two columns or more, and as many for each target")
    return [list(items[start : start + size]) for start in range(0, len(items), size)]
