"""A chapter's prose in Jupyter, which knows nothing of glue. It fills in as the cells run."""

import re
from typing import Any

from IPython.core.pylabtools import print_figure
from IPython.display import HTML, DisplayHandle, Markdown, display
from matplotlib.figure import Figure

_BLANK = re.compile(r"⟦([\w-]+)⟧")


class Prose:
    """Passages of Markdown, in which ``⟦key⟧`` stands for a number, a table or a figure."""

    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        self._passages: dict[str, DisplayHandle] = {}

    @property
    def is_shown(self) -> bool:
        return bool(self._passages)

    def show(self, text: str) -> None:
        self._passages[text] = display(self._filled(text), display_id=True)

    def fill(self, key: str, value: Any) -> None:
        """Keeps a value for the passages to come, and puts it into those that are shown."""
        if isinstance(value, Figure):
            picture = print_figure(value, base64=True)
            value = f'<img src="data:image/png;base64,{picture}" alt="{key}">'
        self._values[key] = value.data if isinstance(value, HTML) else value
        for text, handle in self._passages.items():
            if key in _BLANK.findall(text):
                handle.update(self._filled(text))

    def _filled(self, text: str) -> Markdown:
        return Markdown(_BLANK.sub(lambda blank: self._values.get(blank[1], "…"), text))


PROSE = Prose()
