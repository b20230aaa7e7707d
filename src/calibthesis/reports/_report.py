"""What the reports share: each is text, a dict and a page."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from calibthesis.metrics._screening import Screened
from calibthesis.reports._rendering import as_json, printable, render, say


@dataclass(kw_only=True, repr=False, eq=False)
class Report(ABC):
    title: str
    summary: str
    notes: list[str] = field(default_factory=list)
    _screened: Screened

    def to_dict(self) -> dict[str, Any]:
        """Returns what the command prints with ``--json``, with None for NaN."""
        found = self._screened.undeclared
        shared = {
            "repeated_rows": self._screened.repeated_rows,
            "dependence": {"time": found.time, "clusters": found.clusters},
        }
        return as_json({"notes": self._all_notes} | self._fields() | shared)

    def to_html(self) -> str:
        """Returns a page with plots. It loads nothing, so it can be mailed and read offline."""
        return render("page.html", **self._page())

    @property
    def _all_notes(self) -> list[str]:
        return [*self.notes, *say("screening", self._screened)]

    def __repr__(self) -> str:
        paragraphs = ["\n".join([self.summary, *self._all_notes]), *self._paragraphs()]
        return printable("\n\n".join(filter(None, paragraphs)))

    def _repr_html_(self) -> str:
        page = self._page()
        return render(page["content"], **page)

    def _page(self) -> dict[str, Any]:
        shared = {"report": self, "title": self.title, "preface": [self.summary, *self._all_notes]}
        return shared | self._context()

    @abstractmethod
    def _fields(self) -> dict[str, Any]: ...

    @abstractmethod
    def _paragraphs(self) -> list[str]: ...

    @abstractmethod
    def _context(self) -> dict[str, Any]:
        """Returns the page's template as ``content``, its glossary's ``terms``, and its values."""
