"""What section 3.2.2.2 of the proposal hopes for from proper scores in alignment."""

from functools import partial

from calibthesis.pipeline.claims import Claim, Of, Role

_claim = partial(Claim, source="Thesis §3.2.2.2", recipe="ours")
_listed_claim = partial(
    _claim,
    table="listed",
    figure="alignment-fig-listed",
    setting="In the listed language, at one nat of KL",
    replicate="world",
)
_text_claim = partial(
    _claim,
    table="steered",
    figure="alignment-fig-steered",
    setting="For an adapter on a small GPT-2, at equal KL",
    replicate="seed",
)
_BEATS = "A utility learned from {} preferences aligns {} better than {}."
_POINT_2 = "Thesis §3.2.2.2, point 2"


def _share_claim(suffix: str, labels: str, rival: str) -> Claim:
    return _listed_claim(
        id=f"alignment-learned-beats-dpo-{labels}{suffix}",
        role="detail",
        statement=_BEATS.format(labels, "a simulated policy", rival),
        where={"dataset": labels},
        first=Of("the learned score's share of the possible gain", "Learned", "share"),
        second=Of(f"{rival}'s", rival, "share"),
        margin=0.03,
    )


def _rating_claim(id: str, role: Role, statement: str, labels: str, first: Of, second: Of) -> Claim:
    return _text_claim(
        id=id,
        role=role,
        statement=statement,
        where={"dataset": labels},
        first=first,
        second=second,
        ratio=True,
        margin=0.03,
    )


SENTENCES = [
    _claim(
        id=f"alignment-sentence-level-scores-{name}",
        role="headline" if name == "sum" else "detail",
        source="Thesis §3.2.2.2, point 1",
        statement=f"A model can be trained on a proper score of whole sentences: {words}.",
        table="sentences",
        figure="alignment-fig-sentences",
        setting="In the listed language",
        first=Of("a quarter of the starting distance from the target", method, "quarter"),
        second=Of("the distance that is left", method, "distance"),
        margin=0.01,
        replicate="world",
    )
    for name, method, words in [
        ("sum", "Sum of Brier scores", "a sum of Brier scores"),
        ("kernel", "Kernel, exact", "the kernel score, computed exactly"),
        ("sampled", "Kernel, sampled", "the kernel score, estimated from samples"),
    ]
]
LISTED = [
    _share_claim("", "clean", "DPO"),
    _share_claim("", "noisy", "DPO"),
    _share_claim("-ipo", "noisy", "IPO"),
    _share_claim("-robust", "noisy", "Robust DPO"),
]
TEXT = [
    _rating_claim(
        f"alignment-learned-beats-dpo-on-text{suffix}",
        "headline",
        _BEATS.format(labels, "a real model", "DPO"),
        labels,
        Of("the judge's rating under the learned score", "Learned", "reward"),
        Of("that under DPO", "DPO", "reward"),
    )
    for suffix, labels in [("", "clean"), ("-noisy", "noisy")]
]
BEHAVIOUR = [
    _rating_claim(
        f"alignment-behaviour-{name}",
        "headline" if rival == "Supervised" else "detail",
        statement,
        "clean",
        Of("the judge's rating under that utility", "Behaviour", "reward"),
        Of(f"that under {words}", rival, "reward"),
    )
    for name, rival, words, statement in [
        (
            "can-be-encoded",
            "Supervised",
            "the log score",
            "A learned utility over tokens can encode a wanted behaviour.",
        ),
        (
            "beats-dpo",
            "DPO",
            "DPO",
            "A utility that encodes the behaviour aligns a model better than DPO.",
        ),
    ]
]
AGREEMENT = [
    _listed_claim(
        id="alignment-implied-reward-agrees-listed",
        source=_POINT_2,
        statement="The reward that the trained policy implies is the one behind the labels.",
        figure="alignment-agreement",
        kind="same",
        where={"dataset": "clean"},
        first=Of("its correlation with the true reward", "Learned", "correlation"),
        second=Of("a perfect one", constant=1),
        margin=0.1,
    ),
    _text_claim(
        id="alignment-implied-reward-agrees-text",
        role="detail",
        source=_POINT_2,
        statement="On real text, the implied reward orders new pairs better than chance.",
        figure="alignment-agreement",
        where={"dataset": "clean"},
        first=Of("the share of test pairs ordered as labelled", "Learned", "agreement"),
        second=Of("a half", constant=0.5),
        margin=0.005,
    ),
    _listed_claim(
        id="alignment-utility-follows-data",
        role="detail",
        source=_POINT_2,
        statement="The shape of the utility can be learned from the preferences.",
        figure="alignment-fig-utility",
        setting="In the listed language",
        first=Of("the weight on the log score with clean labels", "clean", "on_log"),
        second=Of("that with noisy ones", "noisy", "on_log"),
        margin=0.1,
    ),
]
