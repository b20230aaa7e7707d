"""The chapter on decisions: its ``study``, ``figures`` and ``claims``.

- ``measures``: the decision problems, and the scores of one replicate.
- ``optimisation``: Bayesian optimisation, with and without recalibration.
"""
