"""The methods and the protocol as published, beside our versions of the joint methods."""

from collections.abc import Sequence
from typing import Any

from calibthesis.experiments.shared.fitting import Table, load_folds
from calibthesis.hdr import GaussianAdjuster, HDRRecalibrator, MarginalRecalibrator
from calibthesis.quantile import NeuralQuantileRegressor

PAPER_SHARES = (0.8, 0.2)  # outside the test fold: training, validation
LOSSES = {"SQR": "pinball", "Cali": "calibration", "Interval": "interval"}
JOINT_METHODS = {
    "Base": None,
    "Marginal": MarginalRecalibrator(independent=True),
    "Published, no ADJUST": HDRRecalibrator.as_published(adjust=False),
    "Published": HDRRecalibrator.as_published(),
    "Our ADJUST alone": GaussianAdjuster(),
    "Ours, no ADJUST": HDRRecalibrator(adjust=False),
    "Ours": HDRRecalibrator(),
}


def paper_tables(
    names: Sequence[str], max_rows: int | None, folds: int, seed: int
) -> dict[str, Table]:
    """The splits of Chung et al. (2021): with ten folds, 72% train, 18% validate and 10% test."""
    return load_folds(names, max_rows, folds, PAPER_SHARES, seed)


def published(method: str, **changes: Any) -> NeuralQuantileRegressor:
    """An unfitted network with the paper's settings, for a key of ``LOSSES``."""
    return NeuralQuantileRegressor.as_published(LOSSES[method], **changes)
