"""What section 3.2.2.2 of the proposal hopes for from proper scores in alignment."""

from functools import partial

from calibthesis.pipeline.claims import Claim, Of

_claim = partial(Claim, source="Thesis §3.2.2.2", recipe="ours")
_listed_claim = partial(
    _claim,
    table="listed",
    figure="alignment-fig-listed",
    setting="In the toy language, at one nat of KL",
    replicate="world",
)
_text_claim = partial(
    _claim,
    table="steered",
    figure="alignment-fig-steered",
    setting="For an adapter on a small GPT-2, at equal KL",
    replicate="seed",
    margin=0.03,
)
_rating_claim = partial(_text_claim, ratio=True)
_OURS = "Ours, for Thesis §3.2.2.2"
_POINT_2 = "Thesis §3.2.2.2, point 2"
_BEHAVIOUR = Of("the judge's rating under that utility", "Behaviour", "reward")
_DPO = Of("that under DPO", "DPO", "reward")

SENTENCES = [
    _claim(
        id=f"alignment-sentence-level-scores-{name}",
        role="headline" if name == "sum" else "detail",
        source="Thesis §3.2.2.2, point 1",
        statement=f"A model can be trained on a proper score of whole sentences: {words}.",
        table="sentences",
        figure="alignment-fig-sentences",
        setting="In the toy language",
        first=Of("the distance that we allowed", method, "quarter"),
        second=Of("the distance left after training", method, "distance"),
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
    _listed_claim(
        id=f"alignment-learned-beats-dpo-{labels}",
        role="detail",
        source=_OURS,
        statement=f"A learned utility aligns a simulated policy better than DPO when {words}.",
        where={"dataset": labels},
        first=Of("the learned score's share of the possible gain", "Learned", "share"),
        second=Of("DPO's", "DPO", "share"),
        margin=0.03,
    )
    for labels, words in [
        ("noisy", "labels are swapped at random"),
        ("outlying", "the clearest pairs are mislabelled"),
    ]
]
TEXT = [
    _rating_claim(
        id="alignment-learned-beats-dpo-on-text",
        source=_OURS,
        statement="A utility learned from the preferences aligns a real model better than DPO.",
        first=Of("the judge's rating under the learned score", "Learned", "reward"),
        second=_DPO,
    ),
    _rating_claim(
        id="alignment-dpo-beats-reference",
        role="detail",
        source="Ours, as a control",
        statement="Tuning by DPO makes the reviews more positive.",
        first=Of("the judge's rating under DPO", "DPO", "reward"),
        second=Of("that under the reference", "Reference", "reward"),
    ),
]
BEHAVIOUR = [
    _rating_claim(
        id="alignment-behaviour-can-be-encoded",
        statement="A utility that encodes the wanted behaviour steers better than the log score.",
        first=_BEHAVIOUR,
        second=Of("that under the log score", "Supervised", "reward"),
    ),
    _rating_claim(
        id="alignment-behaviour-beats-dpo",
        role="detail",
        source=_OURS,
        statement="A utility that encodes the behaviour aligns a model better than DPO.",
        first=_BEHAVIOUR,
        second=_DPO,
    ),
]
AGREEMENT = [
    _listed_claim(
        id="alignment-implied-reward-agrees-listed",
        source=_POINT_2,
        statement="The reward that the trained policy implies is the one behind the labels.",
        figure="alignment-fig-correlation",
        kind="same",
        where={"dataset": "clean"},
        first=Of("the implied reward's correlation with the true one", "Learned", "correlation"),
        second=Of("a perfect 1", constant=1),
        margin=0.1,
    ),
    _text_claim(
        id="alignment-implied-reward-agrees-text",
        role="detail",
        source=_POINT_2,
        statement="On real text, the implied reward orders new pairs better than chance.",
        figure="alignment-agreement",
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
        setting="In the toy language",
        first=Of("the weight on the log score with clean labels", "clean", "on_log"),
        second=Of("that with noisy ones", "noisy", "on_log"),
        margin=0.1,
    ),
]
