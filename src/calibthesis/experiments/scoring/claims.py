"""What section 3.2 of the proposal states and conjectures about scores for classifiers."""

from functools import partial

import numpy as np
import pandas as pd

from calibthesis.experiments.scoring.theory import MISPRINT
from calibthesis.pipeline.claims import Claim, Exact, Of

_claim = partial(Claim, source="Thesis §3.2.1", recipe="ours", ratio=True, margin=0.03)
_fan_claim = partial(
    _claim,
    table="squares",
    figure="fig-scoring-regrets",
    setting="For a linear model on the fan",
    margin=0.2,
    replicate="sample",
    where={"dataset": "fan"},
    role="detail",
)
_real_claim = partial(
    _claim,
    table="real",
    figure="fig-scoring-real",
    setting="For linear models on the real tasks",
    replicate="fold",
)
_likelihood_claim = partial(
    _claim,
    table="from_data",
    figure="fig-scoring-from-data",
    setting="For a linear model of digits with clean labels",
    where={"case": "clean labels"},
    first=Of("the log score's test log loss", "Log", "log_loss"),
    replicate="block",
)
_LOG = Of("the log score's cost", "Log", "cost")
_LEARNED = Of("the learned score's", "Learned G", "cost")
_TSALLIS = Of("that under the learned exponent", "Learned Tsallis", "log_loss")


def _check_propriety(rows: pd.DataFrame) -> tuple[bool, str]:
    families = rows.dropna()
    improper, mismatched = (families.gain > 0).sum(), (families.gap > 0).sum()
    return improper == mismatched == 0, (
        f"Of {len(families)} families with random parameters, {improper} reward a lie, and in "
        f"{mismatched} the score of the truth differs from G."
    )


def _check_log_score(rows: pd.DataFrame) -> tuple[bool, str]:
    score = -rows.set_index("loss").at_half[MISPRINT]
    return np.isclose(score, np.log(0.5)), (
        f"An outcome given probability 0.5 scores {score:.3f}, where the log score is "
        f"−{np.log(2):.3f}."
    )


def _check_convexity(rows: pd.DataFrame) -> tuple[bool, str]:
    shares = rows.groupby("kind").convex.mean()
    return shares.dominant == 1 and shares.definite < 1, (
        f"The function is convex for {shares.definite:.0%} of random positive definite matrices, "
        f"and for {shares.dominant:.0%} of those that meet our conditions."
    )


FAMILIES = [
    Exact(
        id="scoring-convex-is-proper",
        role="detail",
        source="Thesis Eq. 3.2–3.16",
        statement="A convex G, even a decision's, gives a proper score with S(Q, Q) = G(Q).",
        table="lies",
        figure="scoring-families",
        rule="No family may have a counterexample, and the two sides must agree to nine places.",
        check=_check_propriety,
    ),
    Exact(
        id="scoring-entropy-sign",
        role="detail",
        source="Thesis §3.2",
        statement="G = −Σ p log p, as printed, gives the log score.",
        table="lies",
        figure="scoring-families",
        rule="Its score must equal log p.",
        check=_check_log_score,
    ),
]
MATRICES = [
    Exact(
        id="scoring-matrix-convex",
        source="Thesis Eq. 3.17",
        statement="pᵀA log p is not convex for every A, but is under suitable conditions.",
        table="matrices",
        figure="fig-scoring-convexity",
        rule="Some positive definite matrices must fail, and none that meets our conditions.",
        check=_check_convexity,
    )
]
BRIER = [
    Claim(
        id="scoring-squared-loss",
        role="detail",
        source="Thesis §3.2, after Hui and Belkin",
        statement="A squared loss classifies about as well as the cross-entropy.",
        table="brier",
        figure="scoring-brier",
        setting="For small models on the real tables",
        kind="same",
        first=Of("the Brier score's error rate", "Brier", "error_rate"),
        second=Of("the log score's", "Log", "error_rate"),
        margin=0.005,
        replicate="fold",
    )
]
FAN = [
    _fan_claim(
        id="scoring-learnable",
        statement="A better utility than Shannon's can be learned from the downstream task.",
        first=Of("the log score's regret", "Log", "cost"),
        second=_LEARNED,
    ),
    _fan_claim(
        id="scoring-differs-on-fan",
        statement="On a simulated problem, each task is better served by its own utility.",
        first=Of("the regret of a score learned for another task", "Other G", "cost"),
        second=Of("that of the task's own", "Learned G", "cost"),
    ),
]
REAL = [
    _real_claim(
        id="scoring-beats-log",
        statement="A learned utility gives better decisions than the log score on the same rows.",
        first=_LOG,
        second=_LEARNED,
    ),
    _real_claim(
        id="scoring-beats-log-written",
        statement="A utility written from the costs gives better decisions than the log score.",
        first=_LOG,
        second=Of("the written score's", "Written G", "cost"),
    ),
    _real_claim(
        id="scoring-beats-baselines-written",
        role="detail",
        source="Ours, for Thesis §3.2.1",
        statement="Learning a utility is better than writing one down from the costs.",
        first=Of("the written score's cost", "Written G", "cost"),
        second=_LEARNED,
    ),
    _real_claim(
        id="scoring-differs-on-real",
        figure="fig-scoring-transfer",
        statement="On real data, each task is better served by its own utility than another's.",
        first=Of("the cost of a score learned for another task", "Other G", "cost"),
        second=Of("that of the task's own", "Learned G", "cost"),
    ),
]
NETWORK = [
    _real_claim(
        id="scoring-beats-log-network",
        role="detail",
        statement="In a network too, a learned utility gives better decisions than the log score.",
        table="network",
        setting="For small networks on the real tasks",
        first=_LOG,
        second=_LEARNED,
    )
]
FROM_DATA = [
    _likelihood_claim(
        id="scoring-from-data",
        statement="A better utility than Shannon's can be learned from data alone.",
        second=_TSALLIS,
    ),
    _likelihood_claim(
        id="scoring-from-data-larger",
        role="detail",
        statement="A better utility than Shannon's can be learned from data, in a larger family.",
        second=Of("the learned score's", "Learned G", "log_loss"),
    ),
    _likelihood_claim(
        id="scoring-from-data-control",
        role="detail",
        source="Ours, as a control",
        statement="With noisy training labels, a utility learned from data beats the log score.",
        setting="For a linear model of digits with noisy labels",
        where={"case": "noisy labels"},
        second=_TSALLIS,
    ),
]
