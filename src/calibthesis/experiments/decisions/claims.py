"""What the proposal claims about decisions, and what we claim about drift.

A gap between predicted and realised loss is a share of the loss, so it has a cost's margin. A
shop's profit can be near zero, so its 3% is of what perfect foresight earns.
"""

from functools import partial

from calibthesis.pipeline.claims import Claim, Of

_threshold_claim = partial(
    Claim,
    source="Thesis chapter 3, after Sahoo et al.",
    table="umbrellas",
    figure="fig-loss-gaps",
    first=Of("the loss gap after isotonic recalibration", "Isotonic", "gap"),
    second=Of("that after threshold recalibration", "Threshold", "gap"),
    margin=0.03,
)
_class_claim = partial(
    Claim,
    source="Thesis chapter 3, after Zhao et al.",
    table="classes",
    figure="fig-classes",
    setting="For two classifiers on real data sets",
    margin=0.03,
    replicate="fold",
)
_ordering_claim = partial(
    Claim,
    source="Thesis §2.3, on stand-in data",
    table="profits",
    figure="fig-profits",
    setting="As a share of what perfect foresight earns",
    where={"dataset": "Tight budget"},
    margin=0.03,
    replicate="shop",
)
_drift_claim = partial(
    Claim,
    source="Not in the sources",
    recipe="ours",
    table="drift",
    figure="fig-drift",
    setting="Over the bakeries' last months",
    replicate="shop",
)
_optimisation_claim = partial(
    Claim,
    source="Not in the sources",
    recipe="ours",
    role="detail",
    table="optimisation",
    figure="fig-optimisation",
    first=Of("the final regret without recalibration", "Base", "regret"),
    second=Of("that with it", "Isotonic", "regret"),
    ratio=True,
    margin=0.2,
    replicate="paired run",
)
_ranking_claim = partial(
    Claim,
    table="rankings",
    figure="fig-foretelling",
    setting="Among equally accurate forecasters",
    margin=0.1,
    replicate="fold",
)

UMBRELLAS = [
    _threshold_claim(
        id="threshold-calibration-synthetic",
        role="detail",
        statement="In simulation, average calibration is not enough to foresee that loss.",
        setting="For the overeager forecaster",
        where={"kind": "simulated"},
        replicate="sample",
    ),
    _threshold_claim(
        id="threshold-calibration-real",
        statement="To foresee the loss of a threshold decision, average calibration is not enough.",
        setting="For networks on real data sets",
        where={"kind": "real"},
        replicate="fold",
    ),
    _threshold_claim(
        id="threshold-calibration-loss",
        statement="Threshold calibration gives cheaper threshold decisions than average "
        "calibration does.",
        setting="For networks on real data sets",
        where={"kind": "real"},
        first=Of("the loss after isotonic recalibration", "Isotonic", "loss"),
        second=Of("that after threshold recalibration", "Threshold", "loss"),
        ratio=True,
        replicate="fold",
    ),
]
CLASSES = [
    _class_claim(
        id="confidence-is-not-enough",
        statement="With lopsided costs, a classifier needs more than temperature scaling to "
        "foresee its loss.",
        first=Of("the loss gap after temperature scaling", "Temperature", "lopsided_gap"),
        second=Of("the gap of chance", "Temperature", "lopsided_gap_expected"),
    ),
    _class_claim(
        id="decision-calibration-lopsided",
        role="detail",
        statement="With lopsided costs, decision recalibration narrows the loss gap further.",
        first=Of("the loss gap after temperature scaling", "Temperature", "lopsided_gap"),
        second=Of("that after decision recalibration", "Temperature + decision", "lopsided_gap"),
    ),
    _class_claim(
        id="decision-calibration-classes",
        role="detail",
        statement="With even costs, decision recalibration narrows the loss gap further.",
        first=Of("the loss gap after temperature scaling", "Temperature", "gap"),
        second=Of("that after decision recalibration", "Temperature + decision", "gap"),
    ),
]
ORDERS = [
    _ordering_claim(
        id="hdr-helps-ordering-base",
        statement="HDR recalibration of a demand forecast raises the profit of orders.",
        first=Of("the published method's profit", "Published", "profit"),
        second=Of("the base model's", "Base", "profit"),
    ),
    _ordering_claim(
        id="hdr-helps-ordering-marginal",
        role="detail",
        statement="HDR recalibration gives better orders than the marginal method does.",
        first=Of("the published method's profit", "Published", "profit"),
        second=Of("the marginal method's", "Marginal", "profit"),
    ),
    _ordering_claim(
        id="hdr-helps-ordering-marginal-ruinous",
        role="detail",
        statement="Where a large shortage is ruinous, HDR recalibration gives better orders than "
        "the marginal method does.",
        where={"dataset": "Ruinous shortage"},
        first=Of("the published method's profit", "Published", "profit"),
        second=Of("the marginal method's", "Marginal", "profit"),
    ),
    _ordering_claim(
        id="hdr-helps-ordering-ours",
        source="Not in the sources",
        role="detail",
        statement="Radial recalibration improves decisions that rest on joint demand.",
        recipe="ours",
        first=Of("our method's profit", "Ours", "profit"),
        second=Of("the base model's", "Base", "profit"),
    ),
]
DRIFT = [
    _drift_claim(
        id="online-keeps-calibration",
        role="detail",
        statement="Under drift, recalibrating online calibrates better than doing so once.",
        first=Of("the calibration error after recalibrating once", "Once", "error"),
        second=Of("that after recalibrating online", "Online", "error"),
        margin=0.01,
    ),
    _drift_claim(
        id="online-lowers-cost",
        role="detail",
        statement="Under drift, recalibrating online gives cheaper orders than doing so once.",
        first=Of("the cost of orders after recalibrating once", "Once", "cost"),
        second=Of("that after recalibrating online", "Online", "cost"),
        ratio=True,
        margin=0.03,
    ),
]
SEARCHES = [
    _optimisation_claim(
        id="recalibration-helps-optimisation",
        statement="Isotonic recalibration improves Bayesian optimisation.",
        setting="With a fitted kernel, on three test functions",
        where={"surrogate": "Fitted"},
    ),
    _optimisation_claim(
        id="recalibration-helps-optimisation-misspecified",
        statement="Isotonic recalibration improves Bayesian optimisation with a wrong surrogate.",
        setting="With a kernel that is too smooth, on three test functions",
        where={"surrogate": "Misspecified"},
    ),
]
RANKINGS = [
    _ranking_claim(
        id="calibration-is-not-utility",
        source="Thesis chapters 1 and 3",
        statement="Calibration is not the best guide to a forecaster's loss in a task.",
        first=Of("the CRPS's rank correlation with the tasks' losses", "CRPS", "mean"),
        second=Of("the calibration error's", "Calibration error", "mean"),
    ),
    _ranking_claim(
        id="no-universal-metric",
        source="Thesis chapter 3",
        statement="Tasks rank forecasters differently, so no one metric can rank them for all.",
        first=Of("a task's rank correlation with itself on other rows", "Same task", "mean"),
        second=Of("that with the other tasks", "Other tasks", "mean"),
    ),
]
