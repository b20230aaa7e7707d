"""The chapter on Soft MoE routing: its ``study``, ``figures`` and ``claims``.

- ``task``: what the tasks share, and their training loop. ``digits``, ``reviews``: the tasks.
- ``rivals``: cascades of other models, under the pruner's certificate.
- ``routing``: the calibration of the weights, and what it does for pruning.
- ``examples``: single inputs, with what is kept of each.
- ``comparisons``: the scores, rearranged for claims and tables.
"""
