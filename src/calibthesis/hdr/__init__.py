"""Recalibration of joint forecasts. Fit on rows that the model was not trained on.

``_recalibrator`` recalibrates highest density regions (HDRs) by ``_radial`` for a Gaussian,
``_transport`` for the ``_components`` of any other density (fitted in ``_transport_fit``), or
``_draws`` for samples. ``_resampled`` is the published way. ``_adjust`` first corrects a Gaussian's
moments, with the estimators in ``_corrections``. ``_marginal`` recalibrates each target alone.
``_conformal`` and ``_bands`` give sets with guaranteed coverage. ``_maps`` has the monotone maps.
"""

from calibthesis.hdr._adjust import GaussianAdjuster
from calibthesis.hdr._bands import ConformalBands
from calibthesis.hdr._conformal import ConformalRegions
from calibthesis.hdr._marginal import MarginalRecalibrator
from calibthesis.hdr._recalibrator import HDRRecalibrator

__all__ = [
    "ConformalBands",
    "ConformalRegions",
    "GaussianAdjuster",
    "HDRRecalibrator",
    "MarginalRecalibrator",
]
