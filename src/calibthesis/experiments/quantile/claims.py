"""What section 2.2.1 of the proposal claims for its four methods, and what we claim for ours."""

from functools import partial

import numpy as np
import pandas as pd

from calibthesis.experiments.quantile.maqr import SHORT
from calibthesis.experiments.quantile.study import FEW_FEATURES, MANY_FEATURES
from calibthesis.experiments.quantile.theory import LEVEL
from calibthesis.pipeline.claims import Claim, Exact, Of

_real_claim = partial(
    Claim,
    table="real",
    figure="fig-quantile-leads",
    setting="On the real data sets",
    margin=0.01,
    replicate="fold",
)
_weight_claim = partial(
    _real_claim,
    source="Thesis §2.2.1.2, Eq. 2.8",
    table="frontier",
    figure="fig-frontier",
    setting="On the smallest data sets",
    role="detail",
)
_dimension_claim = partial(
    Claim,
    role="detail",
    source="Thesis §2.2.1.2",
    table="dimensions",
    figure="quantile-dimensions",
    setting=f"From {FEW_FEATURES} simulated features to {MANY_FEATURES}, with {SHORT}",
    first=Of("the factor by which MAQR's pinball loss grows", "MAQR", "harm"),
    ratio=True,
    margin=0.03,
    replicate="sample",
)
_change_claim = partial(
    _real_claim, source="Not in the sources", recipe="ours", table="changes", figure="fig-changes"
)
_SQR = Of("SQR's calibration error", "SQR", "calibration_error")


def _check_calibration_loss(rows: pd.DataFrame) -> tuple[bool, str]:
    calibrated = np.isclose(rows.share, LEVEL)
    grad = np.where(rows.share < LEVEL, rows.share - 1, rows.share)[~calibrated]
    holds = ((rows.loss == 0) == calibrated).all() and np.allclose(rows.slope[~calibrated], grad)
    return holds, (
        f"Of {len(rows)} placements of a constant quantile, the loss is zero at "
        f"{(rows.loss == 0).sum()}. Where it is not calibrated, its slope is never flatter than "
        f"{rows.slope[~calibrated].abs().min():.2f}."
    )


def _check_interval_score(rows: pd.DataFrame) -> tuple[bool, str]:
    best = rows.loc[rows.score.idxmin()]
    return np.allclose([best.lower, best.upper], [0.1, 0.9]), (
        f"Of {len(rows)} candidates for an 80% interval of a gamma distribution, the best has its "
        f"ends at the levels {best.lower:g} and {best.upper:g}."
    )


def _batching_claim(name: str, outcome: str, measure: str) -> Claim:
    return Claim(
        id=f"group-batching-{name}",
        role="detail",
        source="Thesis §2.2.1.4",
        statement=f"On the toy problem, group batching improves {outcome}.",
        table="batching",
        figure="group-batching-toy",
        setting="For Cali",
        first=Of(f"{measure} with shuffled batches", "Shuffled", name),
        second=Of("that with grouped ones", "Grouped", name),
        margin=0.01,
        replicate="sample",
    )


THEORY = [
    Exact(
        id="calibration-loss-minimum",
        role="detail",
        source="Thesis §2.2.1.2, Proposition 2 and Note 3",
        statement="The calibration loss is least when calibrated, and has a gradient elsewhere.",
        table="proposition",
        figure="fig-quantile-results",
        rule="For a constant quantile it must be zero only there, and have the stated slopes.",
        check=_check_calibration_loss,
    ),
    Claim(
        id="neighbours-converge",
        role="detail",
        source="Thesis §2.2.1.1, Theorem 1",
        statement="As the radius shrinks, the neighbours' distribution keeps nearing the truth.",
        table="theorem",
        figure="fig-quantile-results",
        setting="On simulated data",
        first=Of(
            "the gap from the true distribution with the second most rows", "shrinking", "gap_next"
        ),
        second=Of("that with the most", "shrinking", "gap_largest"),
        margin=0.01,
        replicate="sample",
    ),
    Exact(
        id="interval-score-is-proper",
        role="detail",
        source="Thesis §2.2.1.3",
        statement="The expected interval score is least at the true central quantiles.",
        table="interval_ends",
        figure="quantile-theory",
        rule="The best 80% interval on a grid must end at the levels 0.1 and 0.9.",
        check=_check_interval_score,
    ),
]
REAL = [
    _real_claim(
        id="cali-beats-sqr",
        source="Thesis §2.2.1.2",
        statement="The calibration loss gives better-calibrated quantiles than the pinball loss.",
        first=_SQR,
        second=Of("Cali's, at λ = 0,", "Cali", "calibration_error"),
    ),
    _real_claim(
        id="interval-beats-sqr",
        source="Thesis §2.2.1.3",
        statement="The interval score gives better-calibrated intervals than the pinball loss.",
        first=Of("the error in coverage of SQR's intervals", "SQR", "interval_calibration_error"),
        second=Of("Interval's", "Interval", "interval_calibration_error"),
    ),
    _real_claim(
        id="maqr-beats-sqr",
        source="Thesis §2.2.1.1",
        statement="Quantiles from neighbours' residuals (MAQR) are better calibrated than a "
        "network's that is trained on the pinball loss.",
        first=_SQR,
        second=Of("that of the script for MAQR", "MAQR", "calibration_error"),
    ),
    _real_claim(
        id="maqr-ours-is-accurate",
        source="Not in the sources",
        statement="MAQR around trees, with out-of-fold residuals, is more accurate than a network "
        "that is trained on the pinball loss.",
        recipe="ours",
        first=Of("SQR's pinball loss", "SQR", "check_score"),
        second=Of("our MAQR's", "MAQR, ours", "check_score"),
        ratio=True,
        margin=0.03,
    ),
    _real_claim(
        id="maqr-beats-sqr-ours",
        role="detail",
        source="Not in the sources",
        statement="Our version of MAQR is better calibrated than the published SQR.",
        recipe="ours",
        first=_SQR,
        second=Of("our MAQR's", "MAQR, ours", "calibration_error"),
    ),
    _real_claim(
        id="cali-beats-sqr-ours",
        role="detail",
        source="Not in the sources",
        statement="The calibration loss keeps its lead under our training settings.",
        recipe="ours",
        first=Of("our SQR's calibration error", "SQR, ours", "calibration_error"),
        second=Of("our Cali's", "Cali, ours", "calibration_error"),
    ),
]
CHANGES = [
    _change_claim(
        id="maqr-held-out-beats-sqr",
        statement="Given residuals from held-out rows, MAQR is better calibrated than a network "
        "that is trained on the pinball loss.",
        first=_SQR,
        second=Of("that of MAQR with them", "Held-out residuals", "calibration_error"),
    ),
    _change_claim(
        id="maqr-weight-decay-helps",
        role="detail",
        statement="Weight decay in its mean network makes MAQR better calibrated.",
        first=Of("MAQR's calibration error without it", SHORT, "calibration_error"),
        second=Of("that with a decay of 1", "Weight decay of 1", "calibration_error"),
    ),
]
WEIGHTS = [
    _weight_claim(
        id="lambda-trades-off-width",
        statement="A greater λ gives sharper intervals.",
        first=Of("the 95% interval's width at the least λ", "least", "width"),
        second=Of("that at the greatest", "greatest", "width"),
        ratio=True,
        margin=0.2,
    ),
    _weight_claim(
        id="lambda-trades-off-error",
        statement="A greater λ costs calibration.",
        first=Of("the calibration error at the greatest λ", "greatest", "calibration_error"),
        second=Of("that at the least", "least", "calibration_error"),
    ),
]
DIMENSIONS = [
    _dimension_claim(
        id="maqr-loses-in-high-dimensions",
        statement="MAQR loses accuracy in high dimensions.",
        second=Of("no change", constant=1),
    ),
    _dimension_claim(
        id="maqr-suffers-in-high-dimensions",
        statement="In high dimensions MAQR suffers more than a quantile network does.",
        second=Of("SQR's", "SQR", "harm"),
    ),
]
BATCHING = [
    _real_claim(
        id="group-batching-real",
        source="Thesis §2.2.1.4",
        statement="Batches grouped by a feature improve calibration in the worst random group.",
        table="grouping",
        figure="fig-grouping",
        setting="For Cali on the real data sets",
        first=Of("the worst random group's error with shuffled batches", "Cali", "adversarial"),
        second=Of("that with the period chosen on validation rows", "Chosen", "adversarial"),
    ),
    _batching_claim(
        "adversarial", "calibration in random groups", "the worst random group's error"
    ),
    _batching_claim(
        "worst", "calibration in the worst region of x", "the error in the worst tenth of x"
    ),
    _batching_claim("individual", "individual calibration", "the individual calibration error"),
]
