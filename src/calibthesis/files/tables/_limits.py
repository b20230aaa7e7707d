"""How large a table may be. Each reader checks before it does the work."""

LIMITS = {"bytes": 1_000_000_000, "rows": 5_000_000, "columns": 10_000, "cells": 100_000_000}
WORKBOOK_LIMITS = LIMITS | {"bytes": 500_000_000, "cells": 10_000_000}  # cells become objects


def check_bytes(size: int, verb: str = "has", limits: dict[str, int] = LIMITS) -> None:
    if size > limits["bytes"]:
        raise ValueError(f"it {verb} over {limits['bytes']:,} bytes, which is the limit")


def check_shape(rows: int, columns: int, limits: dict[str, int] = LIMITS) -> None:
    for unit, count in {"rows": rows, "columns": columns, "cells": rows * columns}.items():
        if count > limits[unit]:
            raise ValueError(f"it spans {count:,} {unit}, and the limit is {limits[unit]:,}")
