"""Learn-by-Calibrating: a mean network and an interval network that train each other.

- ``_regressor``: the estimator.
- ``_network``: its two networks, and their alternating optimisation.
- ``_losses``: the calibration error, the width loss and the hinge loss.
- ``_dependence``: partial dependence with prediction intervals.
"""

from calibthesis._training.neural import fit_stacked
from calibthesis.lbc._dependence import partial_dependence
from calibthesis.lbc._losses import empirical_calibration_error, hinge_loss, width_loss
from calibthesis.lbc._regressor import LbCRegressor

__all__ = [
    "LbCRegressor",
    "empirical_calibration_error",
    "fit_stacked",
    "hinge_loss",
    "partial_dependence",
    "width_loss",
]
