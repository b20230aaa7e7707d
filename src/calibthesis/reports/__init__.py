"""The audit of one forecast and the comparison of several, as text, JSON or a page.

- ``_audit``, ``_comparison``: the two calls, and the reports that they return (see ``_report``).
- ``_findings``: what an audit measures of one target.
- ``_advice``: the next step. It rests on a ``_correction``, with its ``_grouping``, its ``_delay``
  and its ``_gain`` out of sample.
- ``_rendering``, ``_figures``: text, JSON and the page. The sentences are in ``templates/``.
"""

from calibthesis.reports._audit import Audit, audit
from calibthesis.reports._comparison import Comparison, compare

__all__ = ["Audit", "Comparison", "audit", "compare"]
