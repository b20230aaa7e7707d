"""The chapter on next-token scores: its ``study``, ``figures`` and ``claims``.

- ``corpus``: tokenised text, cut into windows.
- ``transformer``: a small transformer, and an adapter on a pretrained model.
- ``training``: trains either under a given utility.
- ``learning``: learns the utility, by unrolled differentiation.
- ``measures``: the test metrics.
- ``cost``: the time that each score takes.
"""
