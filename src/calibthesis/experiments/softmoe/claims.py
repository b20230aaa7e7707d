"""Section 3.1 of the proposal asks questions, so each claim is the answer "yes"."""

from functools import partial

from calibthesis.experiments.softmoe.measures import KEPT
from calibthesis.pipeline.claims import Claim, Of

_claim = partial(
    Claim,
    source="Thesis §3.1, second question",
    setting="For small classifiers on frozen tokens",
    replicate="fold",
)
_count_claim = partial(
    _claim, table="promises", figure="fig-softmoe-promises", ratio=True, margin=0.2
)
_size_claim = partial(
    _claim,
    table="sizes",
    figure="fig-softmoe-sizes",
    setting="For one layer on DINOv2 patches",
    role="detail",
)


def _calibration_claim(name: str, method: str, statement: str) -> Claim:
    return _claim(
        id=f"softmoe-{name}",
        role="headline" if method == "Rows of C" else "detail",
        source="Thesis §3.1, first question",
        statement=statement,
        table="routing",
        figure="fig-softmoe-calibration",
        kind="same",
        first=Of("the calibration error of the greatest weight", method, "error"),
        second=Of("the error of chance", method, "error_expected"),
        margin=0.01,
    )


def _choice_claims(part: str) -> list[Claim]:
    chosen = partial(_claim, table="choices", figure="fig-softmoe-choices", margin=0.005)
    return [
        chosen(
            id=f"softmoe-{part}-identified",
            statement=f"The routing weights identify the informative {part}.",
            first=Of(f"the accuracy with the {KEPT} {part} of greatest mass", "Mass", part),
            second=Of("the better of a fixed and a random choice", "Better control", part),
        ),
        chosen(
            id=f"softmoe-calibration-picks-{part}",
            role="headline" if part == "experts" else "detail",
            statement=f"Calibrating the weights picks better {part}.",
            first=Of(
                f"the accuracy with {KEPT} {part} by calibrated mass", "Calibrated mass", part
            ),
            second=Of("that by raw mass", "Mass", part),
        ),
    ]


def _speed_claim(part: str, trained: bool) -> Claim:
    how = "trained" if trained else "plain"
    return _claim(
        id=f"softmoe-pruning-{part}-saves-time" + ("-trained" if trained else ""),
        role="headline" if trained and part == "experts" else "detail",
        timed=True,
        statement=f"Pruning {part} by their routing weights saves time"
        + (", after training for it." if trained else "."),
        recipe="ours",
        table="speeds",
        figure="fig-softmoe-speeds",
        setting="On one processor core, in batches of 256",
        first=Of("the speed of the certified pruner", f"{part.capitalize()}, {how}", "time_ratio"),
        second=Of("the full model's", constant=1),
        ratio=True,
        margin=0.2,
    )


CALIBRATION = [
    _calibration_claim(
        "combine-calibrated-rows",
        "Rows of C",
        "Each row of C is calibrated, for the expert that its token needs most.",
    ),
    _calibration_claim(
        "dispatch-calibrated-columns",
        "Columns of D",
        "Each column of D is calibrated, for the token that its expert needs most.",
    ),
    _calibration_claim(
        "combine-calibrated",
        "C, pooled",
        "Summed over tokens, C is calibrated for the expert whose removal hurts most.",
    ),
    _calibration_claim(
        "dispatch-calibrated",
        "D, pooled",
        "Summed over experts, D is calibrated for the token whose removal hurts most.",
    ),
]
CHOICES = [*_choice_claims("experts"), *_choice_claims("tokens")]
SIZES = [
    _size_claim(
        id="softmoe-many-experts-prune-better",
        source="Chung et al. 2025, abstract",
        statement="At a fixed size, many small experts lose less by pruning than a few large.",
        first=Of(
            "the accuracy lost by keeping a quarter of a few experts", "fewest experts", "lost"
        ),
        second=Of("that lost with many", "most experts", "lost"),
        margin=0.005,
    ),
    *(
        _size_claim(
            id=f"softmoe-many-experts-prune-better-{part}",
            source="Ours, for Thesis §3.1",
            statement=f"The number of experts that an input needs grows with the number of {part}.",
            first=Of(f"the number needed with the most {part}", f"most {part}", "needed"),
            second=Of(f"that with {fewer}", f"fewer {part}", "needed"),
            ratio=True,
            margin=0.2,
        )
        for part, fewer in {"tokens": "the fewest", "experts": "the next most"}.items()
    ),
]
PROMISES = [
    _claim(
        id="softmoe-guarantee",
        role="detail",
        source="Ours, for Thesis §3.1",
        statement="The certified pruner keeps its promise with the stated confidence.",
        recipe="ours",
        table="promises",
        figure="fig-softmoe-promises",
        setting="For the worst of all models and rules",
        kind="same",
        first=Of("the share of broken promises beyond the 5% allowed", "Worst", "excess"),
        second=Of("zero"),
        margin=0.02,
    ),
    _count_claim(
        id="softmoe-mass-finds-hard-inputs",
        role="detail",
        statement="The routing weights tell how many experts an input needs.",
        first=Of(
            "the number kept by another input's mass", "Experts, plain", "Shuffled mass: kept"
        ),
        second=Of("that kept by the input's own", "Experts, plain", "Retained mass: kept"),
    ),
    _count_claim(
        id="softmoe-training-informs",
        role="detail",
        source="Thesis §3.1, the purpose of calibration",
        statement="Training for pruning lowers the experts' constant k more than temperatures do.",
        recipe="ours",
        first=Of(
            "the certified number of experts after temperatures",
            "Experts, calibrated",
            "Constant k: kept",
        ),
        second=Of("that after training for pruning", "Experts, trained", "Constant k: kept"),
    ),
    _count_claim(
        id="softmoe-training-informs-tokens",
        role="detail",
        source="Thesis §3.1, the purpose of calibration",
        statement="Training for pruning lowers the constant k for a transformer's tokens.",
        recipe="ours",
        first=Of(
            "the certified number of tokens after plain training",
            "Tokens, plain",
            "Constant k: kept",
        ),
        second=Of("that after training for pruning", "Tokens, trained", "Constant k: kept"),
    ),
]
SPEEDS = [
    _speed_claim(part, trained) for part in ("experts", "tokens") for trained in (False, True)
]
