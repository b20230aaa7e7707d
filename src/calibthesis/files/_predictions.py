"""One model's saved predictions in one shape, whatever the shape of their file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from calibthesis._checks import Array
from calibthesis.files._features import read_groups, read_times
from calibthesis.files._options import Options, as_path
from calibthesis.files._source import Covariates, Source, find_source, open_files, read_truth
from calibthesis.files._training import read_new_table
from calibthesis.files._truth import join_truth
from calibthesis.files._wording import counted
from calibthesis.files.layouts import Layout
from calibthesis.files.tables import Table, encode_table, notes_of
from calibthesis.forecasts import JointSampleForecast, SampleForecast

Names = str | Sequence[str]


@dataclass(eq=False, repr=False)
class Predictions:
    """The n usable rows of a file, for D targets, as :func:`read_predictions` returns them.

    Attributes:
        y: The observed numbers or classes, shape (n,), or (n, D) for several targets.
        forecast: A ``Forecast`` or a ``ClassForecast``. For several targets it is a
            ``JointForecast``, or the list of ``marginals`` if the columns do not amount to one.
        marginals: A list with the forecast of each target.
        features: The remaining columns, as a data frame of numbers, dates and labels.
        time: The column named by ``time``, shape (n,), or None.
        clusters: The column named by ``group``, shape (n,), or None.
        targets: The targets' names, as the file spells them.
        layouts: For each target, the columns that were read (``sources``), with their ``levels``
            or ``classes``.
        dropped: How many rows lacked an observation or a forecast.
        notes: Sentences on whatever was assumed or left out.
    """

    y: Array
    forecast: Any
    marginals: list[Any]
    features: pd.DataFrame
    time: Array | None
    clusters: Array | None
    targets: list[str]
    layouts: list[Layout]
    dropped: int
    notes: list[str]
    _source: Source = field(kw_only=True)  # new rows that lack a forecast are still in its table
    _rows: Array = field(kw_only=True)  # shape (n,), positions in that table
    _options: Options = field(kw_only=True)

    def __len__(self) -> int:
        return len(self.y)

    def __contains__(self, column: str) -> bool:
        return self._source.table.find(column) is not None

    def __repr__(self) -> str:
        return f"<Predictions for {counted(len(self), 'row')}: {self.description}>"

    @property
    def description(self) -> str:
        """What was read, in words."""
        pairs = zip(self.targets, self.layouts, strict=True)
        return "; ".join(f"{target} against {layout.description}" for target, layout in pairs)

    @property
    def file_rows(self) -> Array:
        """Each row's number as a spreadsheet shows it, shape (n,); of a long table, one of them."""
        return self._source.table.rows[self._rows]

    def column(self, name: str, *, like: "Predictions | None" = None) -> pd.Series:
        """Returns any column of the file for the n rows, named and read as in ``like`` if given."""
        table, model = self._source.table, (like or self)._source.table
        name = model.require(name)
        return pd.Series(table.values(table.require(name), model.kind(name))[self._rows], name=name)

    def check_bounds(self, low: float | None, high: float | None) -> None:
        """Raises a ValueError that names the first row observed below ``low`` or above ``high``."""
        if self.layouts[0].classes and (low, high) != (None, None):
            raise ValueError("--min and --max are for numbers, not for classes")
        table = self._source.table
        for name, y in zip(self.targets, self.y.reshape(len(self), -1).T, strict=True):
            if low is not None:
                table.refuse(name, y < low, f", which is beyond --min {low:g}")
            if high is not None:
                table.refuse(name, y > high, f", which is beyond --max {high:g}")

    def quantile_columns_by_value(self) -> list[str] | None:
        """Returns ``COL=LEVEL`` in order of value, if that is not the order of the levels."""
        if len(self.layouts) > 1:
            return None
        return self.layouts[0].columns_by_value(self._source.table.copy().keep(self._rows))


def read_predictions(
    path: str | PathLike[str],
    target: Names,
    *,
    truth: str | PathLike[str] | None = None,
    truth_sheet: str | None = None,
    sheet: str | None = None,
    time: str | None = None,
    group: str | None = None,
    model: str | None = None,
    model_column: str | None = None,
    quantiles: Names | Mapping[str, float] = (),
    mean: Names = (),
    std: Names = (),
    samples: Names = (),
    probabilities: Names | Mapping[str, Any] = (),
    point: Names = (),
    coverage: float | None = None,
    value_column: str | None = None,
    level_column: str | None = None,
    draw_column: str | None = None,
    keys: Names | Mapping[str, str] = (),
    ignore: Names = (),
    text: Names = (),
    encoding: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
) -> Predictions:
    """Returns the observations, the forecast and the features in a file of saved predictions.

    It reads as ``calibthesis audit`` does, and each keyword is the flag of that name. Usual names
    such as ``q0.05``, ``lo-90``, ``mean`` with ``std``, ``sample_1`` and ``p_cat`` need no keyword,
    nor does a long table with a row for each level, draw or class. Rows that lack an observation or
    a forecast are dropped. A single name stands for a list of one. With several targets, list the
    columns of the predictions target by target.

    Arguments:
        path: A CSV, TSV, xlsx or Parquet file, or a folder of them.
        target: The column of observations, or several for a joint forecast.
        truth: A file that holds the observations, if ``path`` does not.
        truth_sheet: The sheet of ``truth``, if it is a workbook.
        sheet: The sheet of ``path``, if it is a workbook.
        time: The column that orders rows whose errors may be serially correlated.
        group: The column that labels clusters of rows whose errors may be shared.
        model: The model to read, if the file holds several.
        model_column: The column that names each row's model.
        quantiles: Columns with their levels, as in ``{"low": 0.05, "high": 0.95}``.
        mean: The column of the predicted mean.
        std: The column of the predicted standard deviation.
        samples: The columns of draws, by name or by a pattern such as ``"member*"``.
        probabilities: A column for each class, or for one of two. A mapping gives their classes,
            as in ``{"score": "spam"}``.
        point: A column of plain predictions, which become a ``GaussianForecast`` of zero spread.
        coverage: What columns such as ``lower`` and ``upper`` should hold, between 0 and 1.
        value_column: A long table's column of predictions.
        level_column: A long table's column of quantile levels.
        draw_column: A long table's column that numbers the draws.
        keys: The columns that identify a forecast; by default, all that remain. ``"a=b"`` pairs
            the column ``a`` with ``b`` in ``truth``.
        ignore: Columns that are not features.
        text: Columns of labels, even if they look like numbers or dates.
        encoding: That of a text file, such as ``"cp1251"``.
        decimal: ``"point"`` or ``"comma"``, where 1.234 is unclear.
        dates: ``"day-first"`` or ``"month-first"``, where 01/02/2024 is unclear.

    Example:
        >>> import pathlib, tempfile
        >>> table = pd.DataFrame({"shop": ["a", "b"], "y": [3, 8], "low": [1, 4], "high": [5, 9]})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     table.to_csv(path := pathlib.Path(folder, "saved.csv"), index=False)
        ...     saved = read_predictions(path, "y", quantiles={"low": 0.05, "high": 0.95})
        >>> saved
        <Predictions for 2 rows: y against 2 quantiles from 0.05 to 0.95 (low, high)>
        >>> saved.y.tolist(), saved.forecast.quantiles.tolist(), list(saved.features)
        ([3.0, 8.0], [[1.0, 5.0], [4.0, 9.0]], ['shop'])
    """
    keywords = locals().copy()
    del keywords["path"]
    options = Options.of(**keywords)
    (table,), observed = open_files([as_path(path, "path")], options)
    source = find_source(table, observed, options)
    count, y = len(table), source.observations()
    table.drop_rows_without(source.targets, known := ~pd.isna(y).any(axis=1))
    table.keep(predicted := _predicted_rows(source, "dropped"))
    y, (forecast, marginals) = y[known][predicted], source.read()
    return Predictions(
        _squeezed(np.array(y.tolist()) if y.dtype == object else y),
        forecast,
        marginals,
        *source.covariates(options, marginals),
        targets=source.targets,
        layouts=source.layouts,
        dropped=count - len(table),
        notes=notes_of(table, observed),
        _source=source,
        _rows=np.arange(len(table)),
        _options=options,
    )


def read_new_predictions(
    path: str | PathLike[str], audited: Predictions, *, sheet: str | None = None
) -> Predictions:
    """Returns predictions of the same kind as those ``audited``. ``y`` may hold NaN or None."""
    options, wanted = audited._options, [n for layout in audited.layouts for n in layout.sources]
    table = read_new_table(as_path(path, "path"), wanted, options, sheet)
    source = find_source(table, None, options, like=audited._source)
    predicted = _predicted_rows(source, "left empty")
    usable = replace(source, table=source.table.copy().keep(predicted))
    forecast, marginals = usable.read()
    return Predictions(
        _squeezed(_optional_observations(usable, options)),
        forecast,
        marginals,
        *_optional_covariates(usable.table, audited),
        targets=source.targets,
        layouts=source.layouts,
        dropped=int((~predicted).sum()),
        notes=notes_of(usable.table),
        _source=source,
        _rows=np.flatnonzero(predicted),
        _options=options,
    )


def encode_corrected(new: Predictions, corrected: Any, path: str | PathLike[str]) -> bytes:
    """Returns a file of the kind that ``path`` names: the new rows, with corrected forecasts.

    ``corrected`` is one forecast, a list with one for each target, or a ``JointSampleForecast``.
    """
    if isinstance(corrected, JointSampleForecast):
        corrected = [SampleForecast(draws) for draws in np.moveaxis(corrected.samples, -1, 0)]
    forecasts = corrected if isinstance(corrected, Sequence) else [corrected]
    added: dict[str, Array] = {}
    for target, layout, forecast in zip(new.targets, new.layouts, forecasts, strict=True):
        added |= layout.corrected_columns(forecast, f"{target}_" if len(forecasts) > 1 else "")
    columns = new.layouts[0].output(new._source.table, new._rows, added, new._source.outputs)
    return encode_table(columns, as_path(path, "path"))


def _squeezed(y: Array) -> Array:
    return y[:, 0] if y.shape[1] == 1 else y


def _predicted_rows(source: Source, fate: str) -> Array:
    """Which rows have a forecast. A note says what becomes of the others."""
    table, found = source.table, source.has_forecast()
    if not found.any():
        raise table.error(f"no row that could be used has {source.layout.description}")
    if not found.all():
        table.notes.append(f"{counted((~found).sum(), 'row with no forecast was')} {fate}")
    return found


def _optional_observations(source: Source, options: Options) -> Array:
    """The observations that can be read, shape (n, D). New rows are corrected without them too."""
    table = source.table
    y = np.full((len(table), len(source.targets)), None if source.layout.classes else np.nan)
    try:
        if truth := read_truth(options):
            join_truth(table, truth, options)
        for place, (target, layout) in enumerate(zip(source.targets, source.layouts, strict=True)):
            if name := table.find(target):
                y[:, place] = layout.observations(table, name)
    except ValueError as error:
        table.notes.append(f"its observations were not used ({error})")
    return y


def _optional_covariates(table: Table, audited: Predictions) -> Covariates:
    """Those of the audited file's features, times and groups that the new rows have."""
    features = {}
    for name in audited.features:
        try:
            if own := table.find(name):
                features[name] = table.values(own, audited._source.table.kind(name))
        except ValueError as error:
            table.notes.append(f"its column {name!r} was not used ({error})")
    time, group = (n and table.find(n) for n in (audited._options.time, audited._options.group))
    frame = pd.DataFrame(features, index=range(len(table)))
    return Covariates(frame, read_times(table, time), read_groups(table, group))
