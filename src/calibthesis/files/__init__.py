"""Users' tables, and the predictions in them. It knows forecasts, and no statistics.

Only :func:`read_predictions` and :class:`Predictions` are public; the rest serves the command line.

- ``tables/``: CSV, TSV, xlsx and Parquet, to and from columns of numbers, dates and labels.
- ``layouts/``: one module for each way of saving a forecast in a table.
- ``_options``: what the user says about a file. ``_search``: which layout a table has.
- ``_source``: the one way from a file to a forecast, which ``_predictions`` takes for one model and
  ``_models`` for several. ``_joint`` puts targets together, and ``_leaks`` finds false features.
- ``_keys`` matches rows: ``_truth`` with their observations, and ``_pairing`` between models.
- ``_features``, ``_training``, ``_saved_model``: the files of ``forecast`` and ``chapter --table``.
- ``_output``: the columns that are written, and the checks on where they go.
"""

from calibthesis.files._features import FeatureSchema
from calibthesis.files._models import Models, read_models
from calibthesis.files._options import Options
from calibthesis.files._output import check_outputs, write
from calibthesis.files._predictions import (
    Predictions,
    encode_corrected,
    read_new_predictions,
    read_predictions,
)
from calibthesis.files._saved_model import SavedModel, encode_saved_model, read_saved_model
from calibthesis.files._training import NewRows, read_new_rows, read_numeric_set, read_training_set
from calibthesis.files._wording import counted, listed
from calibthesis.files.tables import Table, check_table_name, read_table

__all__ = [
    "FeatureSchema", "Models", "NewRows", "Options", "Predictions", "SavedModel", "Table",
    "check_outputs", "check_table_name", "counted", "encode_corrected", "encode_saved_model",
    "listed", "read_models", "read_new_predictions", "read_new_rows", "read_numeric_set",
    "read_predictions", "read_saved_model", "read_table", "read_training_set", "write",
]  # fmt: skip
