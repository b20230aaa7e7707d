"""``calibthesis forecast``: calibrated quantiles for the rows of a table."""

from argparse import Namespace
from pathlib import Path

import numpy as np

from calibthesis import files
from calibthesis._checks import Array
from calibthesis.cli._printing import show
from calibthesis.cli.arguments import DENSE_LEVELS, LEVELS, chosen_levels
from calibthesis.cli.arguments.forecast import check_forecast_options
from calibthesis.forecasts import QuantileForecast
from calibthesis.reports._audit import assess

_OFTEN = 0.1
_READING = ("encoding", "decimal", "dates", "text")  # the options that a saved model remembers
_FITTING = ("target", "time", "group", "ignore", "sheet")
_NO_SERIES = "Found no regular series, with one row at each step, so no level or trend is followed."
_NO_TIME = "The new rows have no time, so no level or trend is followed."


def run(options: Namespace) -> None:
    check_forecast_options(options)
    files.check_outputs([options.out, options.save], [options.file, options.new, options.model])
    if options.out:
        files.check_table_name(options.out)
    (_predict if options.model else _fit)(options)


def _predict(options: Namespace) -> None:
    model = files.read_saved_model(options.model)
    if options.levels:
        model.levels = chosen_levels(options.levels)
    reading = {name: getattr(options, name) or saved for name, saved in model.reading.items()}
    new = files.read_new_rows(
        options.new, model.inputs, files.Options.of(**reading), sheet=options.new_sheet
    )
    new.check_output(model.levels, options.out)
    summary = f"Forecasting {model.target} with the model fitted on {model.inputs.source}."
    show("\n".join([summary, *new.notes]))
    if model.inputs.series is not None:
        from calibthesis.cli.fitting import backtest_for

        show("\n".join(backtest_for(model.predictor, new, model.levels)[1]))
    show(_write(model, new, options.out))


def _fit(options: Namespace) -> None:
    """All input is checked before the fit, which is the slow part."""
    chosen = chosen_levels(options.levels) if options.levels else None
    reading = {name: getattr(options, name) for name in _READING}
    columns = {name: getattr(options, name) for name in _FITTING}
    target, y, X, times, groups, schema, new, notes = files.read_training_set(
        options.file,
        files.Options.of(**reading, **columns),
        new=options.new,
        new_sheet=options.new_sheet,
        series=None if options.no_series else options.series,
    )
    levels = _default_levels(y) if chosen is None else chosen
    if new:
        new.check_output(levels, options.out)
    if options.time and schema.series is None and not (options.group or options.no_series):
        notes.append(_NO_SERIES if not new or new.table.find(options.time) else _NO_TIME)
    show("\n".join([f"Fitting {target} on {len(y):,} rows, from {_sources(schema)}.", *notes]))

    from calibthesis.cli.fitting import describe_series, fit, fit_series  # it loads torch

    if schema.series is None:
        predictor, held_out, rows, caveat = fit(X, y, times, groups, levels, options)
    else:
        predictor, held_out, rows, caveat = fit_series(X, y, schema, new, levels, options.seed)
        show(describe_series(predictor))
        X = X.drop(columns=schema.time)
    when, whose = (None if values is None else values[rows] for values in (times, groups))
    name, forecast = f"{target}, out of fold", _at(held_out, levels)
    judged = assess(
        name, y[rows], forecast, None if X.empty else X.iloc[rows], when, whose, options.seed
    )
    model, done = files.SavedModel(target, predictor, levels, schema, reading), []
    if options.save:
        files.write(options.save, files.encode_saved_model(model))
        done.append(f"Saved the model to {options.save}")
    if new:
        done.append(_write(model, new, options.out))
    show(f"\n{judged}\n  {caveat}", "\n".join(done))


def _sources(schema: files.FeatureSchema) -> str:
    names = [*schema.names[:12], "..."] if len(schema.names) > 12 else schema.names
    if schema.series is not None:
        return f"its own past and {', '.join(names)}" if names else "its own past"
    return ", ".join(names) or "no feature, so all rows get one forecast: time itself is not used"


def _default_levels(y: Array) -> Array:
    """Quantiles give the chance of a value such as zero only to within the gap between levels."""
    tied = max(np.mean(y == y.min()), np.mean(y == y.max())) >= _OFTEN
    return chosen_levels(DENSE_LEVELS if tied else LEVELS)


def _write(model: files.SavedModel, new: files.NewRows, out: Path) -> str:
    """Returns what to say, once the new rows are written with their quantiles."""
    forecast = model.predictor.predict_forecast(new.features)
    files.write(out, new.encode(_at(forecast, model.levels), out))
    said = f"Wrote {files.counted(len(new.features), 'row')} to {out}"
    first, last = getattr(forecast, "whole", forecast).levels[[0, -1]]
    if model.levels[0] < first or model.levels[-1] > last:
        return f"Levels beyond {first:g} and {last:g} rest on assumed tails.\n{said}"
    return said


def _at(forecast: QuantileForecast, levels: Array) -> QuantileForecast:
    return QuantileForecast(forecast.quantile(levels), levels)
