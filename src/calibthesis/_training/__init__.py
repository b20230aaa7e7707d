"""Internal: what the regressors share, and torch's device and seed.

- ``regressor``: the scikit-learn base class, and standardisation.
- ``features``: imputation, and the encoding of categories and dates.
- ``folds``: cross-validation splits.
- ``wrappers``: forecasts and scores from a pipeline or a grid search.
- ``neural``: the base class of neural regressors, and ``fit_stacked``.
- ``network``: layers for a *stack*: S independent networks, its *members*, batched on axis 0.
- ``trainer``, ``optimiser``: a stack's training loop with early stopping, and its AdamW.
- ``device``, ``seeding``, ``threads``: the choice of CPU or GPU, torch's seed, and a thread pool.
"""
