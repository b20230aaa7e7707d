"""The joint forecast of several targets, from their own columns and their correlations."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from calibthesis.files.tables import Table
from calibthesis.forecasts import (
    Forecast,
    GaussianForecast,
    JointForecast,
    JointGaussianForecast,
    JointSampleForecast,
    SampleForecast,
)


def dependence_columns(table: Table, targets: Sequence[str]) -> dict[str, tuple[str, int, int]]:
    """Columns such as ``corr_a_b`` and ``cov_a_b``, each with its kind and its two targets."""
    found = {}
    for (i, a), (j, b) in combinations(enumerate(targets), 2):
        for kind in ("corr", "cov"):
            names = [f"{kind}_{a}_{b}", f"{kind}_{b}_{a}"]
            if len(targets) == 2:
                names.append(kind)
            if name := next(filter(None, map(table.find, names)), None):
                found[name] = (kind, i, j)
    return found


def read_joint(
    table: Table, targets: Sequence[str], forecasts: Sequence[Forecast]
) -> JointForecast | None:
    """The joint forecast, or None with a note if the columns do not amount to one."""
    gaussians = [f for f in forecasts if isinstance(f, GaussianForecast) and f.std.any()]
    draws = [f.samples for f in forecasts if isinstance(f, SampleForecast)]
    if len(gaussians) == len(targets):
        return _joint_gaussian(table, targets, gaussians)
    if len(draws) == len(targets) and len({samples.shape for samples in draws}) == 1:
        return JointSampleForecast(np.stack(draws, axis=-1))
    table.notes.append(
        "the predictions do not say how the targets vary together, so each is judged alone; "
        "that would take a mean and std, or equally many samples, for all of them"
    )
    return None


def _joint_gaussian(
    table: Table, targets: Sequence[str], forecasts: Sequence[GaussianForecast]
) -> JointForecast:
    mean = np.column_stack([f.mean for f in forecasts])
    std = np.column_stack([f.std for f in forecasts])
    if (flat := (std == 0).any(axis=1)).any():
        raise table.error(f"row {table.row(flat.argmax())} has a std of 0, and so no joint density")
    if not (columns := dependence_columns(table, targets)):
        example = f"corr_{targets[0]}_{targets[1]}"
        table.notes.append(f"with no column like {example}, the targets are taken as independent")
        return JointGaussianForecast(mean, std)
    correlation = np.tile(np.eye(len(targets)), (len(table), 1, 1))
    for name, (kind, i, j) in columns.items():
        values = table.complete([name])[:, 0] / (std[:, i] * std[:, j] if kind == "cov" else 1)
        table.refuse(name, np.abs(values) >= 1, ", but a correlation lies between -1 and 1")
        correlation[:, i, j] = correlation[:, j, i] = values
    if (impossible := np.linalg.eigvalsh(correlation)[:, 0] < 1e-10).any():
        raise table.error(f"the correlations of row {table.row(impossible.argmax())} conflict")
    return JointGaussianForecast(mean, cov=correlation * std[:, :, None] * std[:, None, :])
