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
    _claim, table="from_data", figure="scoring-likelihood", replicate="block"
)
_LOG = Of("the log score's cost", "Log", "cost")
_LEARNED = Of("the learned score's", "Learned G", "cost")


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


def _trend_claim(name: str, statement: str, first: Of, second: Of) -> Claim:
    return _claim(
        id=f"scoring-beats-log-{name}",
        role="headline" if name == "capacity" else "detail",
        source="Ours, for Thesis §3.2.1",
        statement=statement,
        table="map",
        figure="fig-scoring-map",
        setting="Over the map of real tasks",
        first=first,
        second=second,
        replicate="fold",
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
        role="detail",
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
        id="scoring-learnable-beyond-written",
        statement="On a simulated problem, learning improves on a utility written from costs.",
        first=Of("the written score's regret", "Written G", "cost"),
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
        role="detail",
        source="Thesis Eq. 3.16",
        statement="A utility written from the costs gives better decisions than the log score.",
        first=_LOG,
        second=Of("the written score's", "Written G", "cost"),
    ),
    _real_claim(
        id="scoring-beats-baselines-written",
        statement="Learning a utility is better than writing one down from the costs.",
        first=Of("the written score's cost", "Written G", "cost"),
        second=_LEARNED,
    ),
    _real_claim(
        id="scoring-differs-on-real",
        statement="On real data, each task is better served by its own utility than another's.",
        first=Of("the cost of a score learned for another task", "Other G", "cost"),
        second=Of("that of the task's own", "Learned G", "cost"),
    ),
]
PRACTICE = [
    _real_claim(
        id=f"scoring-beats-baselines-{name}",
        role="detail",
        source="Thesis §3.2",
        statement=f"A learned utility gives better decisions than {words}.",
        first=Of(f"the cost of {words}", method, "cost"),
        second=_LEARNED,
    )
    for name, method, words in [
        ("threshold", "Tuned threshold", "a tuned threshold"),
        ("recalibration", "Recalibrated", "recalibration"),
        ("weights", "Cost-weighted", "class weights"),
        ("focal", "Focal", "the focal loss"),
    ]
]
_GAIN = "the factor by which learning cuts the cost"
MAP = [
    _trend_claim(
        "capacity",
        "A learned score fares better against the log score when the model has less capacity.",
        Of(f"{_GAIN} of a linear model", "least width", "gain"),
        Of("that of the widest network", "most width", "gain"),
    ),
    _trend_claim(
        "data",
        "A learned score fares better against the log score when there is more data.",
        Of(f"{_GAIN} with the most rows", "most rows", "gain"),
        Of("that with the fewest", "least rows", "gain"),
    ),
    _trend_claim(
        "asymmetry",
        "A learned score fares better against the log score when the costs are more unequal.",
        Of(f"{_GAIN} with the most unequal costs", "most asymmetry", "gain"),
        Of("that with equal ones", "least asymmetry", "gain"),
    ),
]
FROM_DATA = [
    _likelihood_claim(
        id="scoring-from-data",
        statement="A better utility than Shannon's can be learned from data alone.",
        setting="For a linear model of digits with clean labels",
        where={"case": "clean labels"},
        first=Of("the log score's test log loss", "Log", "log_loss"),
        second=Of("the learned score's", "Learned G", "log_loss"),
    ),
    _likelihood_claim(
        id="scoring-from-data-noisy",
        role="detail",
        statement="Under label noise, a utility learned from data alone beats recalibration.",
        setting="For a linear model of digits with noisy labels",
        where={"case": "noisy labels"},
        first=Of("the recalibrated log score's test log loss", "Recalibrated", "log_loss"),
        second=Of("the learned score's", "Learned G", "log_loss"),
    ),
]
