"""Row selection and chunking, shared by every kind of forecast."""

import copy
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from calibthesis._checks import from_tensor

_CHUNK_VALUES = 2**17  # a megabyte of float64, so that temporaries stay in the processor's cache


def chunks(rows: int, width: int) -> Iterator[slice]:
    """Yields slices that cut ``rows`` rows of ``width`` values into chunks of bounded size."""
    step = max(1, _CHUNK_VALUES // width)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


class Rows:
    """Row selection for a class whose attributes named in ``_per_row`` have one entry per row."""

    _per_row: tuple[str, ...]

    def __len__(self) -> int:
        return len(getattr(self, self._per_row[0]))

    def __getitem__(self, rows: Any) -> Self:
        """Selects rows by position: an integer, a slice, a list of positions or a mask."""
        if not isinstance(rows, slice):
            rows = np.atleast_1d(from_tensor(rows))
            if rows.ndim != 1:
                raise ValueError(f"rows must have one axis, but has shape {rows.shape}")
            rows = rows if rows.size else slice(0)
        selected = copy.copy(self)
        for name in self._per_row:
            setattr(selected, name, getattr(self, name)[rows])
        if not len(selected):
            raise ValueError("rows selects nothing; a forecast needs at least one row")
        return selected

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} rows)"
