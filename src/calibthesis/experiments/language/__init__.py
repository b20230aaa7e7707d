"""The chapter on next-token scores: its ``study``, ``figures`` and ``claims``.

- ``corpus``: texts and series as windows of tokens, and each seed's share of them.
- ``transformer``: a small transformer, and a pretrained one.
- ``methods``: the losses that are compared.
- ``training``: one run under one of them.
- ``measures``: what is measured of the trained model.
- ``cost``: the time that each loss takes.
"""
