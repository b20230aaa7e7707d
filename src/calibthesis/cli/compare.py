"""``calibthesis compare``: which of several models' saved predictions are best."""

from argparse import Namespace

import pandas as pd

from calibthesis import files
from calibthesis.cli._printing import show, show_json
from calibthesis.cli.arguments import reading_keywords
from calibthesis.reports import compare


def run(options: Namespace) -> None:
    files.check_outputs([options.report], [*options.files, options.truth])
    models = files.read_models(
        options.files, baseline=options.baseline, **reading_keywords(options)
    )
    by = {str(column.name): column for column in map(models.column, options.by)}
    report = compare(
        models.y,
        models.forecasts,
        pd.DataFrame({**models.features, **by}, index=range(len(models))),
        models.time,
        models.clusters,
        by=list(by),
        rows=models.rows,
        random_state=options.seed,
    )
    report.title, report.notes = f"Comparison of models of {models.target}", models.notes
    if options.report:
        files.write(options.report, report.to_html().encode(errors="replace"))
    if options.json:
        show_json(report.to_dict())
    else:
        show(report, f"Wrote {options.report}" if options.report else "")
