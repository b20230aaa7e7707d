"""What section 3.2.2.1 of the proposal conjectures about scores for the next token."""

from functools import partial

from calibthesis.pipeline.claims import Claim, Of

_claim = partial(Claim, source="Thesis §3.2.2.1", recipe="ours", margin=0.01, replicate="seed")
_scratch_claim = partial(
    _claim,
    table="scratch",
    figure="language-fig-sizes",
    setting="Over three tiny transformers",
)
_downstream_claim = partial(
    _claim,
    table="downstream",
    figure="language-fig-downstream",
    setting="For a tiny transformer",
)
_LOG = Of("the log score's test loss in nats", "Log", "loss")
_CHAMPION = Of("the better learned score's", "Champion", "loss")

COST = [
    _claim(
        id=f"language-low-rank-costs-little-time{suffix}",
        role="detail",
        source="Thesis §3.2.2.1, point 2",
        statement=f"{words} adds little time, even on a large vocabulary.",
        table="cost",
        figure="language-cost",
        setting="For the output layer on one processor core",
        kind="same",
        first=Of("the time with that utility", method, "seconds"),
        second=Of("the log score's", "Log", "seconds"),
        ratio=True,
        margin=0.2,
        replicate="timing",
        timed=True,
    )
    for suffix, method, words in [
        ("", "Low rank", "A utility of low rank"),
        ("-network", "Input-convex", "A narrow input-convex network"),
    ]
]
SCRATCH = [
    *(
        _scratch_claim(
            id=f"language-faster-per-{unit}",
            role="headline" if unit == "step" else "detail",
            timed=unit == "second",
            statement=f"A learned asymmetric utility speeds up training, per {unit}.",
            first=Of(f"the log score's count of {unit}s to its halfway loss", "Log", f"{unit}s"),
            second=Of("the better learned score's", "Champion", f"{unit}s"),
            ratio=True,
            margin=0.2,
        )
        for unit in ("step", "second")
    ),
    _scratch_claim(
        id="language-better-optimum",
        statement="A learned asymmetric utility leads to a better model.",
        first=_LOG,
        second=_CHAMPION,
    ),
    _scratch_claim(
        id="language-better-optimum-trend",
        role="detail",
        source="Ours, for Thesis §3.2.2.1",
        statement="A learned utility fares better against the log score in a larger, longer run.",
        setting="Among three tiny transformers",
        first=Of("the learned score's lead in nats for the largest", "largest", "gain"),
        second=Of("that for the smallest", "smallest", "gain"),
    ),
]
DOWNSTREAM = [
    claim
    for suffix, method, kind in [("", "Written", "written"), ("-learned", "Learned", "learned")]
    for claim in (
        _downstream_claim(
            id=f"language-importance-can-be-encoded{suffix}",
            role="headline" if kind == "learned" else "detail",
            statement=f"A {kind} utility can encode that some tokens matter more.",
            where={"aim": "important"},
            first=Of("the log score's loss in nats on important tokens", "Log", "important"),
            second=Of(f"the {kind} score's", method, "important"),
        ),
        _downstream_claim(
            id=f"language-semantics-can-be-encoded{suffix}",
            role="headline" if kind == "learned" else "detail",
            source="Thesis §3.2.2.1, point 1",
            statement=f"A {kind} utility that knows which tokens are alike gives nearer guesses.",
            where={"aim": "distance"},
            first=Of("the log score's distance from the true token", "Log", "distance"),
            second=Of(f"the {kind} score's", method, "distance"),
            ratio=True,
            margin=0.03,
        ),
    )
]
ADAPTATION = [
    _claim(
        id="language-better-adaptation",
        role="detail",
        statement="A learned asymmetric utility adapts a pretrained model better.",
        table="adaptation",
        figure="language-adaptation",
        setting="For an adapter on a small GPT-2",
        first=_LOG,
        second=_CHAMPION,
    )
]
