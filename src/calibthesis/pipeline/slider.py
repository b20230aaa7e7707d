"""A figure that the reader can move: drawn by Plotly on the web, and by Matplotlib for print."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from html import escape

import matplotlib.pyplot as plt
import pandas as pd
import plotly.express as px
from matplotlib.figure import Figure

from calibthesis.plots._style import NARROW


@dataclass(frozen=True)
class Slider:
    """Curves that change with one setting.

    The columns of ``rows`` are the setting, the curve's name, x and y, and their names label the
    figure. ``start`` is the setting that is shown first, and in the still picture. ``styles`` has
    each curve's colour, and ``-``, ``:`` or ``o`` for a solid line, a dotted one or points.
    """

    rows: pd.DataFrame
    start: float
    styles: Mapping[str, tuple[str, str]]
    limits: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # "xlim" and "ylim"

    def still(self) -> Figure:
        setting, curve, x, y = self.rows
        figure, ax = plt.subplots(figsize=(NARROW, 4))
        for name, points in self.rows[self.rows[setting] == self.start].groupby(curve, sort=False):
            colour, style = self.styles[name]
            ax.plot(
                points[x],
                points[y],
                style,
                color=colour,
                markersize=_dot(len(points)) * 0.7,
                label=name,
            )
        ax.set(title=f"{setting}: {self.start:g}", xlabel=x, ylabel=y, **self._limits())
        figure.legend(loc="outside lower center", ncols=2)
        return figure

    def html(self) -> str:
        """An empty element that holds the figure. The book's script draws it."""
        setting, curve, x, y = self.rows
        figure = px.line(self.rows.round(3), x, y, color=curve, animation_frame=setting)
        position = list(self.rows[setting].unique()).index(self.start)
        for trace in (trace for frame in figure.frames for trace in frame.data):
            colour, style = self.styles[trace.name]
            trace.update(
                mode="markers" if style == "o" else "lines",
                line={"color": colour, "dash": "dot" if style == ":" else "solid"},
                marker={"color": colour, "size": _dot(len(trace.x))},
            )
        figure.update(data=figure.frames[position].data)
        figure.layout.updatemenus = ()
        figure.update_layout(
            template="simple_white",
            font_size=13,
            height=480,
            margin={"l": 50, "r": 20, "t": 10},
            legend={"title": None, "orientation": "h", "yanchor": "bottom", "y": 1},
            xaxis={"range": self._limits()["xlim"], "fixedrange": True},
            yaxis={"range": self._limits()["ylim"], "fixedrange": True},
        )
        figure.layout.sliders[0].update(
            active=position, x=0, len=1, currentvalue={"prefix": f"{setting}: "}, pad={"t": 50}
        )
        return f'<div class="slider" data-figure="{escape(figure.to_json())}"></div>'

    def _limits(self) -> dict[str, tuple[float, float]]:
        """The same limits for every setting: those given, or else wide enough for all."""
        limits = {}
        for axis, column in zip(("xlim", "ylim"), self.rows.columns[2:], strict=True):
            low, high = self.rows[column].min(), self.rows[column].max()
            limits[axis] = (low - 0.03 * (high - low), high + 0.03 * (high - low))
        return limits | dict(self.limits)


def _dot(points: int) -> int:
    """The diameter of each point, in pixels."""
    return 5 if points > 20 else 11
