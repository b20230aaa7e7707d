"""The chapter on Soft MoE routing: its ``study``, ``figures`` and ``claims``.

- ``tokens``: the inputs, encoded once by frozen pretrained models.
- ``models``: the classifiers and their training.
- ``measures``: the scores of one trained model.
- ``ablations``: the effect of removing each expert or token.
- ``risk_control``: the pruner's guarantee, checked by resampling.
- ``cost``: floating-point operations and time.
"""
