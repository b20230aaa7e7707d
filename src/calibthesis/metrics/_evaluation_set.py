"""One forecast with its observations, and all else that is known of its rows."""

from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd

from calibthesis._checks import Array, as_groups, as_table
from calibthesis.forecasts import ClassForecast, JointForecast
from calibthesis.forecasts._base import observations
from calibthesis.forecasts._class import class_codes
from calibthesis.forecasts._joint import joint_observations


@dataclass(frozen=True)
class EvaluationSet:
    """The index of ``X`` keeps each row's position in the set that was first made."""

    name: str
    y: Array
    forecast: Any
    X: pd.DataFrame
    time: Array | None = None
    clusters: Array | None = None
    groups: Array | None = None  # rows that share a code share a correction
    non_features: tuple[str, ...] = ()  # columns of X that are the time or the clusters

    @classmethod
    def of(cls, name: str, y: Any, forecast: Any, X: Any, time: Any, clusters: Any) -> Self:
        """Returns the checked set, with ``X`` as a table. Rows of an ignored label are left out."""
        if isinstance(forecast, ClassForecast):
            codes = class_codes(y, forecast)
            y, counted = forecast.classes[codes], codes >= 0
        elif isinstance(forecast, JointForecast):
            y, counted = joint_observations(y, forecast), None
        else:
            y, counted = observations(y, forecast), None
        rows = cls.unchecked(name, y, forecast, X, time, clusters)
        return rows if counted is None or counted.all() else rows[counted]

    @classmethod
    def unchecked(cls, name: str, y: Any, forecast: Any, X: Any, time: Any, clusters: Any) -> Self:
        """The same for new rows, whose observations may be missing."""
        rows = len(forecast)
        table = pd.DataFrame(index=range(rows)) if X is None else as_table(X, rows)
        time, clusters = _column(time, "time", rows), _column(clusters, "clusters", rows)
        return cls(name, y, forecast, table.rename(columns=str), time, clusters)

    def with_dependence(self, time: str | None, clusters: str | None) -> Self:
        """Returns the set with these columns of ``X`` as the time and clusters that it lacks."""
        found: dict[str, Any] = {
            role: _column(self.X[name], name, len(self))
            for role, name in {"time": time, "clusters": clusters}.items()
            if name and name in self.X and getattr(self, role) is None
        }
        return replace(self, **found)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Any) -> Self:
        names = "y", "forecast", "time", "clusters", "groups"
        given = [name for name in names if getattr(self, name) is not None]
        return replace(self, X=self.X.iloc[rows], **{n: getattr(self, n)[rows] for n in given})

    @property
    def is_joint(self) -> bool:
        return isinstance(self.forecast, JointForecast)

    @property
    def is_classes(self) -> bool:
        return isinstance(self.forecast, ClassForecast)

    @property
    def observed_rows(self) -> int:
        """How many rows have both a time and an observation, as an online correction needs."""
        missing = pd.isna(self.y).reshape(len(self), -1).any(axis=1)
        return 0 if self.time is None else int((~missing).sum())

    @property
    def features(self) -> pd.DataFrame | None:
        """The columns in which to seek a local fault, or None if there are none."""
        features = self.X.drop(columns=[*self.non_features])
        return None if features.empty else features

    @property
    def dependence(self) -> dict[str, Any]:
        """The times and the clusters, as keywords for the metrics."""
        return {"time": self.time, "clusters": self.clusters}


def _column(values: Any, name: str, rows: int) -> Array | None:
    if values is None:
        return None
    codes, labels = as_groups(values, rows, name)
    if isinstance(labels, pd.DatetimeIndex) and labels.tz:
        labels = labels.tz_convert(None)
    return labels.to_numpy()[codes]
