"""The chapter on alignment: its ``study``, ``figures`` and ``claims``.

- ``objectives``: DPO, IPO, SimPO and the other losses on pairs.
- ``enumerable``: a language small enough for exact expectations.
- ``steering``: a low-rank adapter on a frozen model, and sampling from it.
- ``tuning``: trains adapters, and searches their hyperparameters.
- ``sentiment``: the controlled sentiment task, with its labeller and judge.
- ``human``: the same methods on human preferences.
"""
