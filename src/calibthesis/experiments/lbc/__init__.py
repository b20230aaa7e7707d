"""The chapter on Learn-by-Calibrating: its ``study``, ``figures`` and ``claims``.

- ``dependence``: partial dependence plots over bootstrap refits.
"""
