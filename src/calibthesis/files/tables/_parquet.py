"""Reads Parquet files."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from calibthesis.files.tables._grid import Grid
from calibthesis.files.tables._limits import check_bytes, check_shape


def read_parquet(content: bytes) -> Grid:
    """Returns the cells, read in batches, since a small file can expand many times over."""
    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
        check_shape(file.metadata.num_rows, file.metadata.num_columns)
        schema = pa.schema(field.with_type(_plain(field.type)) for field in file.schema_arrow)
        batches, size = [], 0
        for batch in file.iter_batches(1024):
            batches.append(batch.cast(schema))
            check_bytes(size := size + batches[-1].nbytes, "expands to")
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"it is not a readable Parquet file ({error})") from None
    table = pa.Table.from_batches(batches, schema)
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    names = [
        re.sub(r"^\('(.*)', '?([\d.]+)'?\)$", r"\1 \2", name) for name in names
    ]  # of two levels
    return Grid(names, [c.combine_chunks() for c in table.columns], 1 + np.arange(len(table)))


def _plain(kind: pa.DataType) -> pa.DataType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.string() if kind in (pa.large_string(), pa.string_view(), pa.null()) else kind
