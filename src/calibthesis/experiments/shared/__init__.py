"""Code that several chapters use.

- ``trials``: the keys of trials, and ways to run them.
- ``splits``: random and k-fold splits that keep duplicate rows together.
- ``fitting``: trains every regressor on every split.
- ``point_losses``: networks that predict a point, under the squared, Huber and other losses.
- ``recipes``: the published methods and protocols.
- ``search``: a grid search for one hyperparameter.
- ``toy``: samples of the toy problem, and exact scores on it.
- ``timing``: clocks for the CPU and the GPU.
- ``plotting``: dot plots of estimates, and the methods' colours.
- ``tables``: ordering and rounding rows before they are stored.
"""
