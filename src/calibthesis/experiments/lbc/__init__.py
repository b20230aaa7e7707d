"""The chapter on Learn-by-Calibrating: its ``study``, ``figures`` and ``claims``.

- ``point_losses``: the baselines, trained on the squared, Huber and other losses.
- ``dependence``: partial dependence plots over bootstrap refits.
"""
