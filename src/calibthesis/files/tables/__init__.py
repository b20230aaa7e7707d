"""Users' tables, as people save them: CSV, TSV, xlsx and Parquet.

``_delimited``, ``_workbook`` and ``_parquet`` each read a file into a ``_grid`` of raw cells,
within the ``_limits``. ``_read`` chooses among them, and ``_folder`` stacks several files.
``_table`` interprets the cells with ``_numbers`` and ``_dates``, and leaves out ``_totals``.
``_write`` goes the other way.
"""

from calibthesis.files.tables._folder import table_files
from calibthesis.files.tables._grid import normalise_name
from calibthesis.files.tables._read import read_table
from calibthesis.files.tables._table import Table, notes_of
from calibthesis.files.tables._write import check_table_name, encode_table

__all__ = [
    "Table", "check_table_name", "encode_table", "normalise_name", "notes_of", "read_table",
    "table_files",
]  # fmt: skip
