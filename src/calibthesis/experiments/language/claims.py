"""What section 3.2.2.1 of the proposal conjectures about scores for the next token."""

from functools import partial

from calibthesis.experiments.language.methods import (
    CLUSTERS,
    LEARNED,
    LOG,
    MULTIPLES,
    NUMBER_TOKEN,
    ORDINAL,
)
from calibthesis.pipeline.claims import Claim, Of

_claim = partial(Claim, source="Thesis §3.2.2.1", recipe="ours", margin=0.01, replicate="seed")
_OURS = "Ours, for Thesis §3.2.2.1"
_text_claim = partial(
    _claim, table="scratch", figure="language-fig-texts", setting="For a small transformer"
)
_control = partial(_text_claim, role="detail", source="Ours, as a control")
_family_claim = partial(
    _claim,
    table="map",
    figure="language-fig-families",
    setting="For a small transformer on film reviews",
    where={"setting": "usual"},
)
_number_claim = partial(
    _claim,
    role="detail",
    source=_OURS,
    table="numbers",
    figure="language-fig-numbers",
    setting="For a small transformer on real series",
)
_LOG = Of("the log score's test loss in nats", LOG, "loss")
_CLUSTERS = Of("that with the clusters", CLUSTERS, "loss")
_HEAVY_ORDINAL = Of("the ordinal score's coverage", f"{ORDINAL} × {MULTIPLES[-1]}", "coverage 0.9")

TEXTS = [
    _text_claim(
        id="language-better-optimum",
        statement="A proper score that knows which tokens are alike trains a better model.",
        first=_LOG,
        second=_CLUSTERS,
    ),
    _control(
        id="language-better-optimum-unseen",
        statement="It does so on a kind of text that played no part in its design or tuning.",
        setting="For a small transformer on presidents' speeches",
        where={"dataset": "speeches"},
        first=_LOG,
        second=_CLUSTERS,
    ),
    _control(
        id="language-beats-shuffled",
        statement="Clusters of similar tokens do better than clusters of random ones.",
        first=Of("the test loss in nats with shuffled clusters", "Shuffled clusters", "loss"),
        second=Of("that with the real ones", CLUSTERS, "loss"),
    ),
    _control(
        id="language-beats-smoothing",
        statement="The clusters do better than label smoothing.",
        first=Of("the test loss in nats with label smoothing", "Label smoothing", "loss"),
        second=_CLUSTERS,
    ),
    _control(
        id="language-start-helps",
        statement="Starting from the tokens' vectors trains a better model under the log score.",
        first=Of("the test loss in nats from a random start", LOG, "loss"),
        second=Of("that from the vectors", "Vector start", "loss"),
    ),
    _control(
        id="language-adds-to-start",
        statement="The clusters still help a model that starts from the tokens' vectors.",
        first=Of("the log score's test loss in nats from that start", "Vector start", "loss"),
        second=Of("that with the clusters too", "Vector start and clusters", "loss"),
    ),
]
SPEED = [
    _text_claim(
        id=f"language-faster-per-{unit}",
        statement=f"The clusters' score reaches the log score's final loss in fewer {unit}s.",
        table="speeds",
        figure="language-fig-speed-ups",
        timed=unit == "second",
        first=Of(f"the number of {unit}s with the log score", LOG, f"{unit}s"),
        second=Of("that with the clusters", CLUSTERS, f"{unit}s"),
        ratio=True,
        margin=0.2,
    )
    for unit in ("step", "second")
]
LEARNING = [
    _text_claim(
        id="language-learning-adds",
        figure="language-fig-learning",
        statement="Learning the score's weights is better than writing them down.",
        first=Of("the test loss in nats with equal weights", CLUSTERS, "loss"),
        second=Of("that with learned ones", LEARNED, "loss"),
    )
]
FAMILIES = [
    _family_claim(
        id="language-weights-help",
        statement="A proper score that weights the informative tokens trains a better model.",
        first=_LOG,
        second=Of("that with the weights", "Diagonal", "loss"),
    ),
    _family_claim(
        id="language-low-rank-helps",
        role="detail",
        source="Thesis §3.2.2.1, points 1 and 2",
        statement="A quadratic utility of low rank trains a better model.",
        first=_LOG,
        second=Of("that with the quadratic", "Low rank", "loss"),
    ),
]
NUMBERS = [
    _number_claim(
        id="language-ordinal-helps",
        statement="For tokens that are numbers, a score of nearby values trains a better model.",
        first=_LOG,
        second=Of("the ordinal score's", ORDINAL, "loss"),
    ),
    _number_claim(
        id="language-ordinal-beats-number-token",
        statement="At their usual weights, the ordinal score beats the Number Token Loss.",
        first=Of("the Number Token Loss's test loss in nats", NUMBER_TOKEN, "loss"),
        second=Of("the ordinal score's", ORDINAL, "loss"),
    ),
    _number_claim(
        id="language-improper-narrows",
        statement="Given much weight, the Number Token Loss makes 90% intervals cover less.",
        first=_HEAVY_ORDINAL,
        second=Of("the Number Token Loss's", f"{NUMBER_TOKEN} × {MULTIPLES[-1]}", "coverage 0.9"),
        margin=0.02,
    ),
    _number_claim(
        id="language-proper-keeps-coverage",
        statement="Given as much weight, the ordinal score leaves their coverage as it was.",
        kind="same",
        first=_HEAVY_ORDINAL,
        second=Of("the log score's", LOG, "coverage 0.9"),
        margin=0.02,
    ),
]
PRETRAINED = [
    _claim(
        id="language-better-adaptation",
        statement="The clusters help in fine-tuning a pretrained model on text unlike its own.",
        table="pretrained",
        figure="language-fig-pretrained",
        setting="For a small pretrained model, tuned briefly and in full",
        first=_LOG,
        second=_CLUSTERS,
    )
]
COST = [
    _claim(
        id=f"language-{name}-costs-little-time",
        role="detail",
        source="Thesis §3.2.2.1, point 2",
        statement=f"{words} adds little time, even on a large vocabulary.",
        table="cost",
        figure="language-cost",
        setting="For the output layer on one processor core",
        kind="same",
        first=Of("the time in seconds with that utility", method, "seconds"),
        second=Of("the log score's", LOG, "seconds"),
        ratio=True,
        margin=0.2,
        replicate="timing",
        timed=True,
    )
    for name, method, words in [
        ("clusters", CLUSTERS, "The clusters' utility"),
        ("low-rank", "Low rank", "A utility of low rank"),
        ("network", "Input-convex", "A narrow input-convex network"),
    ]
]


def trends(sweep: dict[str, list[int]]) -> list[Claim]:
    """How the gain changes with each size, from the usual setting to the end of the sweep."""
    trend = partial(
        _claim, source=_OURS, table="gains", figure="language-fig-map", setting="On film reviews"
    )
    usual = Of("the gain in nats at the usual size", "usual", "gain")
    return [
        trend(
            id="language-gain-fades-with-steps",
            statement="The clusters' gain shrinks in a longer run.",
            first=usual,
            second=Of("that in the longest run", f"steps {max(sweep['steps'])}", "gain"),
        ),
        trend(
            id="language-gain-fades-with-width",
            role="detail",
            statement="The clusters' gain shrinks in a wider model.",
            first=usual,
            second=Of("that in the widest model", f"width {max(sweep['width'])}", "gain"),
        ),
        trend(
            id="language-gain-grows-with-vocabulary",
            role="detail",
            statement="The clusters' gain grows with the vocabulary.",
            first=usual,
            second=Of(
                "that with the fewest tokens", f"vocabulary {min(sweep['vocabulary'])}", "gain"
            ),
        ),
    ]
