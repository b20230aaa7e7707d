"""The comparison: which of several models' forecasts are best, and where."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calibthesis import metrics
from calibthesis._checks import Array, check_choice, check_rows
from calibthesis._random import Seed
from calibthesis.forecasts import QuantileForecast
from calibthesis.metrics._compare import default_score
from calibthesis.metrics._dependence import Dependence
from calibthesis.metrics._diagnose import diagnose_screened
from calibthesis.metrics._evaluation_set import EvaluationSet
from calibthesis.metrics._screening import screen
from calibthesis.reports._rendering import SCORES, capital, number, say, sentence
from calibthesis.reports._report import Report

_THRESHOLD = 1.5  # for dependence. To allow for some that is not there costs little power.
_MAX_VALUES, _RANGES = 60, 10


@dataclass(kw_only=True, repr=False, eq=False)
class Comparison(Report):
    """The result of :func:`compare`. It prints as text, and shows itself as a page in Jupyter.

    Attributes:
        score: The name of the score, such as ``"check_score"``.
        table: A row for each model, with the columns of :func:`~calibthesis.metrics.compare`, its
            ``relative_score``, its number of ``rows``, whether those are ``complete``, and its own
            ``verdict`` and ``faults``.
        best: The name of the model with the lowest score, of those that forecast every row.
        tied_with_best: The models that cannot be told from it, at the 5% level.
        by: Each model's score within each group of ``by``, with the ``rows`` and the ``best``.
    """

    score: str
    table: pd.DataFrame
    best: str
    tied_with_best: list[str]
    by: list[dict[str, Any]]
    _models: dict[str, EvaluationSet]
    _seed: Seed

    def _fields(self) -> dict[str, Any]:
        names = "score", "best", "tied_with_best", "by"
        return {
            "models": self.table.reset_index().to_dict("records"),
            "rows": len(self._screened.sets[0]),
            **{name: getattr(self, name) for name in names},
        }

    def _paragraphs(self) -> list[str]:
        tables = [table.to_string(index=False) for table in self._tables()]
        return ["\n".join(self._ranking()), *tables]

    def _context(self) -> dict[str, Any]:
        from calibthesis.reports._figures import reliability  # Matplotlib is slow to load

        order = self.table.sort_values("relative_score").index
        figures = [reliability(self._models[name], self._seed, name, "") for name in order]
        terms = {"Verdict", "Difference", "Relative score", *map(SCORES.get, self._scores)}
        shown = {"ranking": self._ranking(), "tables": self._tables(), "figures": figures}
        return {"content": "comparison.html", "terms": terms} | shown

    @property
    def _scores(self) -> dict[str, str]:
        """The scores that are shown, each with its column of the table."""
        return {self.score: "score"} | {n: n for n in self.table.columns.intersection([*SCORES])}

    def _ranking(self) -> list[str]:
        rivals, first = self.table.iloc[1:].sort_values("relative_score"), self._screened.sets[0]
        better, worse = rivals.high < 0, rivals.low > 0
        relations = {
            "Better than": better,
            "Not clearly different from": ~better & ~worse,
            "Worse than": worse,
        }
        names = {words: list(rivals.index[rows]) for words, rows in relations.items()}
        return say("ranking", self, names, Dependence.of(len(first), first.time, first.clusters))

    def _tables(self) -> list[pd.DataFrame]:
        """Returns the table of models, best first, and that of the groups, both in words."""
        rows = self.table.sort_values("relative_score", kind="stable").itertuples()
        tables = [pd.DataFrame(map(self._model_in_words, rows))]
        return [*tables, pd.DataFrame(map(_group_in_words, self.by))] if self.by else tables

    def _model_in_words(self, row: Any) -> dict[str, str]:
        scores = {capital(SCORES[n]): getattr(row, column) for n, column in self._scores.items()}
        cells = {"Model": row.Index, "Relative score": f"{row.relative_score:.3f}"}
        cells |= {name: number(value) for name, value in scores.items()}
        headings = [f"Difference in {SCORES[self.score]}", "95% interval", "p"]
        cells |= dict.fromkeys(headings, "")
        if row.Index != self.table.index[0]:
            cells |= dict(zip(headings, say("difference", row), strict=False))
        return cells | {"Calibration": ", ".join(row.faults) or row.verdict}


def compare(
    y: ArrayLike,
    forecasts: Mapping[str, Any],
    X: Any = None,
    time: Any = None,
    clusters: Any = None,
    *,
    by: str | Sequence[str] = (),
    rows: Mapping[str, ArrayLike] | None = None,
    random_state: Seed = 0,
) -> Comparison:
    r"""Returns a report on which model predicts best: all that ``calibthesis compare`` finds.

    Differences are those of :func:`~calibthesis.metrics.compare`, from the first model. A relative
    score is a geometric mean of ratios, over the rows that each pair of models shares, scaled so
    that the first model's is 1. If all forecast the same rows, it is just the ratio of scores.

    .. math:: \theta_a = \Big( \prod_{b=1}^{M} \bar S_a / \bar S_b \Big)^{1/M}

    Arguments:
        y: Observations, shape :math:`(n,)`, or :math:`(n, D)` for joint forecasts.
        forecasts: Two or more, by name.
        X: Features, shape :math:`(n, d)`, in which to seek dependence and each model's faults.
        time: As in :func:`~calibthesis.metrics.calibration_test`.
        clusters: As there.
        by: Columns of ``X``, for whose values the scores are also given.
        rows: For each model that forecasts only some of the rows, their positions.
        random_state: Seeds the ties and the simulations.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> y = np.random.default_rng(0).normal(size=500)
        >>> wide, right = (GaussianForecast(np.zeros(500), np.full(500, s)) for s in (3, 1))
        >>> report = compare(y, {"wide": wide, "right": right})
        >>> report.best, report.tied_with_best
        ('right', [])
    """
    partial = {str(name): np.asarray(places) for name, places in (rows or {}).items()}
    if not isinstance(forecasts, Mapping) or len(forecasts) < 2 + len(partial):
        raise ValueError("forecasts must hold two or more of all rows, as in {'old': f, 'new': g}")
    forecasts = {str(name): forecast for name, forecast in forecasts.items()}
    sets = [
        EvaluationSet.of(n, y, f, X, time, clusters)
        for n, f in forecasts.items()
        if n not in partial
    ]
    for name in (by := [by] if isinstance(by, str) else list(by)):
        check_choice(name, "each of by", sets[0].X)
    name, score = default_score([*forecasts.values()], random_state)

    def differences(sets: list[EvaluationSet]) -> Array:
        scores = np.column_stack([score(own.y, own.forecast, average=False) for own in sets])
        return scores[:, 1:] - scores[:, :1]

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the report says it all
        screened = screen(
            sets, random_state, residuals=differences, threshold=_THRESHOLD, row_order=True
        )
        if screened.undeclared.row_order:
            in_order = [replace(own, time=np.arange(len(own))) for own in screened.sets]
            screened = screened._replace(sets=in_order)
        models, first = {own.name: own for own in screened.sets}, screened.sets[0]
        for model, places in partial.items():
            check_choice(model, "each name in rows", forecasts)
            check_rows(places, f"rows[{model!r}]", len(forecasts[model]))
            models[model] = _part(first, model, forecasts[model], places)
        scores = pd.DataFrame({n: _scored(own, score) for n, own in models.items()})
        table = _table(models, scores, score, random_state)
        best = table.score[table.complete].idxmin()
        against_best = _paired(models, [best, *table.index[table.complete].drop(best)], score)
    if name == "check_score" and any(isinstance(f, QuantileForecast) for f in forecasts.values()):
        table["weighted_interval_score"] = 2 * table.score
    return Comparison(
        title="Comparison of models",
        summary=f"Compared {len(models)} models on {sentence('rows', len(first))}.",
        score=name,
        table=table,
        best=best,
        tied_with_best=[*against_best[1:].query("not low > 0").sort_values("score").index],
        by=_by_group(scores, first.X[by], table.index[table.complete]) if by else [],
        _screened=screened,
        _models=models,
        _seed=random_state,
    )


def _part(whole: EvaluationSet, name: str, forecast: Any, places: Array) -> EvaluationSet:
    """Returns the set of a model that forecasts only the rows at these positions."""
    found = whole.X.index.get_indexer(places)
    return replace(whole[found[found >= 0]], name=name, forecast=forecast[found >= 0])


def _scored(rows: EvaluationSet, score: Callable[..., Array]) -> pd.Series:
    return pd.Series(score(rows.y, rows.forecast, average=False), rows.X.index)


def _paired(models: dict[str, EvaluationSet], names: list[str], score: Any) -> pd.DataFrame:
    """Returns ``metrics.compare`` of these models, on the rows of the last."""
    last = models[names[-1]]
    shared = {n: models[n].forecast[models[n].X.index.get_indexer(last.X.index)] for n in names}
    return metrics.compare(last.y, shared, score=score, **last.dependence)


def _table(
    models: dict[str, EvaluationSet], scores: pd.DataFrame, score: Any, seed: Seed
) -> pd.DataFrame:
    first, counts = next(iter(models)), scores.count()
    complete = counts == counts[first]
    parts = [_paired(models, [*counts.index[complete]], score)]
    parts += [_paired(models, [first, name], score)[1:] for name in counts.index[~complete]]
    table = pd.concat(parts)
    means = pd.DataFrame({rival: scores[scores[rival].notna()].mean() for rival in scores})
    skill = np.exp(np.log(means.clip(lower=1e-300) / means.T.clip(lower=1e-300)).mean(axis=1))
    diagnoses = [diagnose_screened(models[name], seed) for name in table.index]
    return table.assign(
        relative_score=skill / skill[first],
        rows=counts,
        complete=complete,
        verdict=[diagnosis.verdict for diagnosis in diagnoses],
        faults=[diagnosis.faults for diagnosis in diagnoses],
    )


def _by_group(scores: pd.DataFrame, by: pd.DataFrame, complete: pd.Index) -> list[dict[str, Any]]:
    """Returns the mean scores for each value of the columns. Many numbers are cut into ranges."""
    keys = []
    for _, column in by.items():
        many = column.dtype.kind in "iufM" and column.nunique() > _MAX_VALUES
        keys.append(pd.qcut(column, _RANGES, duplicates="drop") if many else column)
    return [
        {
            "group": dict(zip(by, map(_label, values), strict=True)),
            "rows": len(own),
            "scores": own.mean(skipna=False).to_dict(),
            "best": own[complete].mean().idxmin(),
        }
        for values, own in scores.loc[by.index].groupby(keys, observed=True, dropna=False)
    ]


def _group_in_words(group: dict[str, Any]) -> dict[str, str]:
    scores = {n: "" if np.isnan(value) else number(value) for n, value in group["scores"].items()}
    return group["group"] | {"Rows": f"{group['rows']:,}"} | scores | {"Best": group["best"]}


def _label(value: Any) -> Any:
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    return value if isinstance(value, int | np.integer) else str(value).removesuffix(" 00:00:00")
