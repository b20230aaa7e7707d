"""What sections 2.1 and 2.2 of the proposal claim about calibration and the pinball loss."""

from functools import partial

import pandas as pd

from calibthesis.pipeline.claims import Claim, Exact, Of

_marginal_claim = partial(
    Claim,
    source="Thesis §2.1.2",
    table="notions",
    figure="fig-three",
    setting="On the toy problem",
    replicate="sample",
)
_group_claim = partial(
    _marginal_claim, source="Not in the sources", figure="fig-groups", margin=0.01
)
_toy_claim = partial(
    Claim,
    source="Thesis Figure 2.1",
    table="toy",
    figure="fig-training",
    setting="On the toy problem, over all training sizes",
    replicate="sample",
)
_real_claim = partial(
    Claim,
    table="real",
    figure="fig-repairs",
    setting="On the real data sets",
    margin=0.01,
    replicate="fold",
)


def _check_sharper_is_miscalibrated(rows: pd.DataFrame) -> tuple[bool, str]:
    error, widths = (rows.covered - rows.level).abs().max(), rows.width.dropna()
    return not (error < 1e-6 and widths.max() < 1), (
        f"A counterexample has a calibration error of {error:.3f}, though its central intervals "
        f"average only {widths.min():.2f} to {widths.max():.2f} times as wide as the true ones."
    )


def _check_proposition_1(rows: pd.DataFrame) -> tuple[bool, str]:
    lower = rows.loss_g < rows.loss_f
    before, after = ((rows[f"observed_{name}"] - rows.level).abs().mean() for name in "fg")
    return lower.all() and before < 1e-6 < after, (
        f"Our construction lowers the pinball loss at {lower.sum()} of {len(rows)} levels, and "
        f"raises the calibration error from {before:.2f} to {after:.2f}."
    )


NOTIONS = [
    _marginal_claim(
        id="marginal-is-calibrated",
        role="detail",
        statement="A forecast that ignores x can be calibrated on average.",
        kind="same",
        first=Of(
            "the calibration error of the forecast that ignores x", "Ignores x", "calibration_error"
        ),
        second=Of("the truth's", "Truth", "calibration_error"),
        margin=0.01,
    ),
    _marginal_claim(
        id="marginal-is-calibrated-but-wide",
        role="detail",
        statement="A forecast that ignores x is uninformative.",
        first=Of(
            "the 90% interval's width for the forecast that ignores x", "Ignores x", "sharpness"
        ),
        second=Of("the truth's", "Truth", "sharpness"),
        ratio=True,
        margin=0.2,
    ),
]
GROUPS = [
    _group_claim(
        id="random-groups-are-blind",
        statement="Random groups of rows cannot tell the truth from a forecast that ignores the "
        "features.",
        kind="same",
        first=Of("that forecast's error in the worst random tenth", "Ignores x", "random_groups"),
        second=Of("the truth's", "Truth", "random_groups"),
    ),
    _group_claim(
        id="feature-groups-see",
        role="detail",
        statement="Groups defined by the features expose a forecast that ignores them.",
        first=Of("that forecast's error in the worst decile of x", "Ignores x", "deciles"),
        second=Of("the truth's", "Truth", "deciles"),
    ),
]
SHARPER = [
    Exact(
        id="sharper-is-miscalibrated",
        source="Thesis §2.2",
        statement="A forecast sharper than the true noise is never calibrated.",
        table="counterexample",
        figure="sharper-than-truth",
        rule="It fails if a calibrated forecast has every mean width below the truth's.",
        check=_check_sharper_is_miscalibrated,
    )
]
PROPOSITION = [
    Exact(
        id="pinball-detached",
        role="detail",
        source="Thesis §2.2, Proposition 1",
        statement="A model can have a lower pinball loss than another, and be worse calibrated.",
        table="proposition",
        figure="fig-proposition",
        rule="A rival of a calibrated model must have a lower loss at every level, and an error.",
        check=_check_proposition_1,
    )
]
TOY = [
    _toy_claim(
        id="loss-falls-calibration-worsens-loss",
        role="detail",
        statement="SQR's loss on new rows keeps falling as it trains.",
        first=Of("SQR's pinball loss in the second quarter of training", "SQR, early", "loss"),
        second=Of("that in the last", "SQR, late", "loss"),
        ratio=True,
        margin=0.03,
    ),
    _toy_claim(
        id="loss-falls-calibration-worsens-error",
        statement="As a network trains on the pinball loss, its calibration gets worse.",
        figure="fig-early-late",
        first=Of("SQR's calibration error in the last quarter of training", "SQR, late", "error"),
        second=Of("that in the second", "SQR, early", "error"),
        margin=0.01,
    ),
    _toy_claim(
        id="sqr-too-sharp-error",
        role="detail",
        statement="SQR ends miscalibrated.",
        first=Of("SQR's exact calibration error", "SQR", "error"),
        second=Of("what chance leaves with so few training rows", "SQR", "error_expected"),
        margin=0.01,
    ),
    _toy_claim(
        id="sqr-too-sharp-width",
        role="detail",
        statement="SQR ends sharper than the truth.",
        first=Of("the true 95% interval's width", "SQR", "true_width"),
        second=Of("SQR's", "SQR", "width"),
        ratio=True,
        margin=0.2,
    ),
    _toy_claim(
        id="cali-better-on-toy-error",
        role="detail",
        statement="Cali ends better calibrated than SQR.",
        first=Of("SQR's exact calibration error", "SQR", "error"),
        second=Of("Cali's", "Cali", "error"),
        margin=0.01,
    ),
    _toy_claim(
        id="cali-better-on-toy-width",
        role="detail",
        statement="Cali ends wider than the truth.",
        first=Of("the width of Cali's 95% interval", "Cali", "width"),
        second=Of("the true one", "Cali", "true_width"),
        ratio=True,
        margin=0.2,
    ),
]
REAL = [
    _real_claim(
        id="pinball-miscalibrates",
        source="Thesis §2.2",
        statement="Networks trained on the pinball loss come out miscalibrated.",
        first=Of("SQR's calibration error", "SQR", "calibration_error"),
        second=Of("the error of chance", "SQR", "calibration_expected"),
    ),
    _real_claim(
        id="recalibration-beats-cali",
        source="Not in the sources",
        statement="Recalibrating on held-out rows calibrates better than training on the "
        "calibration loss.",
        recipe="ours",
        first=Of("Cali's calibration error, at λ = 0,", "Cali", "calibration_error"),
        second=Of("recalibrated SQR's", "SQR, recalibrated", "calibration_error"),
    ),
]
