"""The chapter on joint calibration: its ``study``, ``figures`` and ``claims``.

- ``measures``: the scores of one replicate.
- ``rollout``: multi-step forecasts of river flows.
"""
