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
    figure="decisions-umbrellas",
    first=Of("the loss gap after isotonic recalibration", "Isotonic", "gap"),
    second=Of("that after threshold recalibration", "Threshold", "gap"),
    margin=0.03,
)
_ordering_claim = partial(
    Claim,
    source="Thesis §2.3, on stand-in data",
    table="profits",
    figure="fig-profits",
    setting="As a share of what perfect foresight earns",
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
    source="Thesis chapter 3, citing Deshpande et al.",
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
    figure="fig-agreement",
    setting="Among equally accurate forecasters",
    margin=0.1,
    replicate="fold",
)

UMBRELLAS = [
    _threshold_claim(
        id="threshold-calibration-synthetic",
        role="detail",
        statement="Average calibration is not enough for threshold decisions, in simulation.",
        setting="For the overeager forecaster",
        where={"kind": "simulated"},
        replicate="sample",
    ),
    _threshold_claim(
        id="threshold-calibration-real",
        statement="Average calibration is not enough for threshold decisions, on real data.",
        setting="For networks on real tables",
        where={"kind": "real"},
        replicate="fold",
    ),
]
CLASSES = [
    Claim(
        id="decision-calibration-classes",
        source="Thesis chapter 3, after Zhao et al.",
        statement="A classifier needs more than calibrated confidence to foresee its costs.",
        table="classes",
        figure="fig-classes",
        setting="For two classifiers on real tables",
        first=Of("the loss gap after temperature scaling", "Temperature", "gap"),
        second=Of("that after decision recalibration", "Temperature + decision", "gap"),
        margin=0.03,
        replicate="fold",
    )
]
ORDERS = [
    _ordering_claim(
        id="hdr-helps-ordering-base",
        statement="HDR recalibration improves decisions that rest on joint demand.",
        first=Of("the published recipe's profit", "Published", "profit"),
        second=Of("the base model's", "Base", "profit"),
    ),
    _ordering_claim(
        id="hdr-helps-ordering-marginal",
        role="detail",
        statement="HDR recalibration gives better orders than the marginal method does.",
        first=Of("the published recipe's profit", "Published", "profit"),
        second=Of("the marginal method's", "Marginal", "profit"),
    ),
    _ordering_claim(
        id="hdr-helps-ordering-ours",
        role="detail",
        statement="Radial recalibration improves decisions that rest on joint demand.",
        recipe="ours",
        first=Of("our recipe's profit", "Ours", "profit"),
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
        statement="Recalibration improves Bayesian optimisation.",
        setting="With a fitted kernel, on three test functions",
        where={"surrogate": "Fitted"},
    ),
    _optimisation_claim(
        id="recalibration-helps-optimisation-misspecified",
        statement="Recalibration improves Bayesian optimisation when the surrogate is wrong.",
        setting="With a kernel that is too smooth, on three test functions",
        where={"surrogate": "Misspecified"},
    ),
]
RANKINGS = [
    _ranking_claim(
        id="calibration-is-not-utility",
        source="Thesis chapters 1 and 3",
        statement="Calibration is not the metric that best predicts a model's utility.",
        first=Of("the CRPS's rank correlation with the tasks' losses", "CRPS", "mean"),
        second=Of("the calibration error's", "Calibration error", "mean"),
    ),
    _ranking_claim(
        id="no-universal-metric",
        source="Thesis chapter 3",
        statement="No single metric determines how well a model does on every task.",
        first=Of("a task's rank correlation with itself on other rows", "Same task", "mean"),
        second=Of("that with the other tasks", "Other tasks", "mean"),
    ),
]
