"""``calibthesis audit``: judges saved predictions, and corrects new ones."""

import sys
from argparse import Namespace
from itertools import chain, count
from pathlib import Path
from typing import Any

import pandas as pd

from calibthesis import files
from calibthesis.cli._printing import command_line, show, show_json
from calibthesis.cli.arguments import chosen_levels, reading_keywords
from calibthesis.forecasts import JointSampleForecast
from calibthesis.reports import Audit, audit
from calibthesis.reports._audit import correct

# The options that still hold for the file that --recalibrate writes.
_OF_THE_OUTPUT = "target truth truth_sheet model_column value_column level_column keys dates"


def run(options: Namespace) -> None:
    _check(options)
    saved, new = files.read_predictions(options.file, **reading_keywords(options)), None
    saved.check_bounds(options.min, options.max)
    if options.recalibrate:
        new = files.read_new_predictions(options.recalibrate, saved, sheet=options.new_sheet)
    report, outputs, alerts = _audit(saved, options), {}, list[str]()
    if new:
        outputs[options.out], alerts = _corrected(report, saved, new, options)
    _advise(report, saved, new, options)
    if options.report:
        outputs[options.report] = report.to_html().encode(errors="replace")
    for path, content in outputs.items():
        files.write(path, content)
    if options.json:
        report.notes += alerts
        show_json(_with_layouts(report.to_dict(), saved))
        sys.stderr.writelines(f"{alert}\n" for alert in alerts)
    else:
        findings, _, advice = str(report).rpartition("\n\n")
        show(findings, "\n".join([*(f"Wrote {path}" for path in outputs), *alerts]), advice)


def _check(options: Namespace) -> None:
    if bool(options.recalibrate) != bool(options.out):
        raise ValueError("--recalibrate NEW and --out FILE go together")
    if options.levels and not options.out:
        raise ValueError("--levels is for --recalibrate; give columns' levels with --quantiles")
    if options.delay and not options.time:
        raise ValueError("--delay counts steps of time, so it needs --time")
    files.check_outputs(
        [options.report, options.out], [options.file, options.recalibrate, options.truth]
    )
    if options.out:
        files.check_table_name(options.out)


def _audit(saved: files.Predictions, options: Namespace) -> Audit:
    by = {str(column.name): column for column in map(saved.column, options.by)}
    if targets := by.keys() & saved.targets:
        raise ValueError(f"{targets.pop()!r} is the target, so it cannot be --by")
    bounds = options.min, options.max
    report = audit(
        pd.DataFrame(saved.y, columns=saved.targets),
        saved.forecast,
        pd.DataFrame({**saved.features, **by}, index=range(len(saved))),
        saved.time,
        saved.clusters,
        by=list(by),
        bounds=None if bounds == (None, None) else bounds,
        delay=options.delay,
        n_calibration=options.calibration_rows,
        random_state=options.seed,
    )
    report.title, report.notes = f"Audit of {options.file.name}", [*saved.notes]
    report._name_rows(saved.file_rows)
    report.summary = f"{report.summary.removesuffix('.')}: {saved.description}."
    return report


def _corrected(
    report: Audit, saved: files.Predictions, new: files.Predictions, options: Namespace
) -> tuple[bytes, list[str]]:
    """Returns the file of corrected rows, and any warnings. Joint draws stay draws."""
    if options.levels and saved.layouts[0].classes:
        raise ValueError("--levels is for numbers, not for classes")
    draws = isinstance(new.forecast, JointSampleForecast) and not (options.levels or options.by)
    by = {str(c.name): c for c in (new.column(name, like=saved) for name in options.by)}
    X = pd.DataFrame({**new.features, **by}, index=range(len(new)))
    levels = chosen_levels(options.levels) if options.levels else None
    forecast = new.forecast if draws else new.marginals
    corrected = correct(report, forecast, X, new.y, new.time, new.clusters, levels)
    report.notes += [note for note in [*new.notes, *corrected.notes] if note not in report.notes]
    alerts = [f"WARNING: {warning}" for warning in corrected.warnings]
    return files.encode_corrected(new, corrected.forecast, options.out), alerts


def _advise(
    report: Audit, saved: files.Predictions, new: files.Predictions | None, options: Namespace
) -> None:
    """Gives the report the command that takes its advice. It repeats the user's other options."""
    found, file, given = report.to_dict(), options.file, reading_keywords(options)
    given["time"] = options.time or found["dependence"]["time"]
    given["group"] = options.group or found["dependence"]["clusters"]
    given |= {name: getattr(options, name) for name in ("by", "min", "max", "calibration_rows")}
    given |= {name: getattr(options, name) or None for name in ("delay", "seed")}
    if new:
        report.advice = "when the new rows have observations, check the correction on them:"
        file, given = options.out, _for_the_output(given, saved, new)
        given["calibration_rows"] = None if "time" in given else found["rows"]
    elif report.faults[:1] == ["crossed"] and (columns := saved.quantile_columns_by_value()):
        report.advice = "see whether the columns are misnamed. By their values, they are:"
        given |= {"quantiles": columns, "coverage": None}
    elif report.command:
        report.advice += " For new predictions, name their file after --recalibrate:"
        given |= {"recalibrate": file, "out": _free_name(file, "_corrected.csv")}
        given["new_sheet"] = options.sheet
    else:
        report.advice += " To see the plots:"
        given["report"] = _free_name(file, "_report.html")
    report.command = command_line("audit", file, **given)


def _for_the_output(
    given: dict[str, Any], saved: files.Predictions, new: files.Predictions
) -> dict[str, Any]:
    kept = {name: given[name] for name in [*_OF_THE_OUTPUT.split(), "probabilities"]}
    kept |= {name: [c for c in given[name] if c in new] for name in ("ignore", "text")}
    kept |= {name: given[name] for name in ("time", "group") if given[name] and given[name] in new}
    if isinstance(saved.forecast, JointSampleForecast):
        kept["samples"] = given["samples"]
    if given["truth"]:  # the output itself is UTF-8, with decimal points
        kept |= {name: given[name] for name in ("encoding", "decimal")}
    return kept


def _with_layouts(found: dict[str, Any], saved: files.Predictions) -> dict[str, Any]:
    each = found["targets"].values() if "targets" in found else [found]
    for own, layout in zip(each, saved.layouts, strict=True):
        own |= {"columns": layout.sources, "levels": layout.levels}
    return found | {"dropped_rows": saved.dropped}


def _free_name(file: Path, ending: str) -> Path:
    """Returns a name that is not taken, since a pasted command must not replace a file."""
    first = Path(file.stem + ending)
    numbered = (first.with_stem(f"{first.stem}_{number}") for number in count(2))
    return next(path for path in chain([first], numbered) if not path.exists())
