"""The methods and the protocol as published, beside our versions of the joint methods."""

from collections.abc import Sequence
from typing import Any

from sklearn.compose import TransformedTargetRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from calibthesis.experiments.shared.fitting import Table, load_folds
from calibthesis.hdr import GaussianAdjuster, HDRRecalibrator, MarginalRecalibrator
from calibthesis.quantile import MAQRRegressor, NeuralQuantileRegressor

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


def published_maqr(max_epochs: int, seed: int) -> MAQRRegressor:
    """MAQR around a squared-error network. Its quantile model may run ten times as many epochs."""
    mean = MLPRegressor(
        hidden_layer_sizes=(64, 64),
        alpha=0,
        batch_size=64,
        early_stopping=True,
        validation_fraction=0.2,
        n_iter_no_change=200,
        max_iter=max_epochs,
        random_state=seed,
    )
    scaled = TransformedTargetRegressor(
        make_pipeline(StandardScaler(), mean), transformer=StandardScaler()
    )
    model = MAQRRegressor.as_published(scaled, random_state=seed)
    return model.set_params(quantile_model__max_iter=10 * max_epochs)
