"""The chapter on learned scoring rules: its ``study``, ``figures`` and ``claims``.

- ``problems``: the data sets and their cost matrices.
- ``baselines``: the usual ways to adapt a classifier to costs.
- ``trials``: trains and scores every method on one problem.
- ``theory``: numerical checks of propriety and convexity.
"""
