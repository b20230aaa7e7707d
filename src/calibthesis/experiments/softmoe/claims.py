"""Section 3.1 of the proposal asks questions, so each claim is the answer "yes"."""

from functools import partial

from calibthesis.pipeline.claims import Claim, Of

TASKS = {"Digits": "digits", "Rotated digits": "rotated", "Reviews": "reviews"}
CERTIFIED, PLAIN = "Soft MoE, certified", "Soft MoE, plain"
SECOND_QUESTION = "Thesis §3.1, second question"

_small_models = partial(
    Claim, setting="For small models of upright and rotated digits", replicate="model"
)
_choice = partial(
    _small_models, source=SECOND_QUESTION, table="choices", figure="fig-softmoe-choices"
)
_compared = partial(
    Claim,
    source=SECOND_QUESTION,
    recipe="ours",
    table="comparisons",
    figure="fig-softmoe-speeds",
    replicate="test block",
)
_faster = partial(_compared, figure="fig-softmoe-speed-ups", timed=True, ratio=True, margin=0.2)
_FULL_SPEED = Of("1 for the full model", constant=1)


def _calibrated(name: str, method: str, statement: str) -> Claim:
    recalibrated = method.endswith("recalibrated")
    return _small_models(
        id=f"softmoe-{name}",
        role="headline" if method.startswith("Rows") else "detail",
        source="Thesis §3.1, first question",
        statement=statement,
        recipe="ours" if recalibrated else "published",
        table="routing",
        figure="fig-softmoe-calibration",
        kind="same",
        first=Of("the calibration error of the greatest weight", method, "error"),
        second=Of("the error of chance", method, "error_expected"),
        margin=0.01,
    )


def _better_choice(name: str, part: str, method: str, base: str, statement: str) -> Claim:
    words = {
        "Mass": "by raw mass",
        "Recalibrated weights": "by recalibrated weights",
        "Temperatures": "by mass after temperatures",
        "Trained for pruning": "after training for pruning",
        "Fixed": "with a fixed choice",
        "Random": "with a random choice",
    }
    return _choice(
        id=f"softmoe-{name}",
        role="headline" if name == "calibration-picks-experts" else "detail",
        statement=statement,
        recipe="published" if method == "Mass" else "ours",
        first=Of(f"the accuracy with a quarter of the {part} {words[method]}", method, part),
        second=Of(f"that {words[base]}", base, part),
        margin=0.005,
    )


def _choice_claims(part: str) -> list[Claim]:
    plain = "for plain (uncertified) pruning"
    return [
        _better_choice(
            f"{part}-identified",
            part,
            "Mass",
            "Fixed",
            f"The routing weights pick better {part} than a fixed choice does, {plain}.",
        ),
        _better_choice(
            f"calibration-picks-{part}",
            part,
            "Recalibrated weights",
            "Mass",
            f"Recalibrating the weights picks better {part} {plain}.",
        ),
        _better_choice(
            f"temperatures-pick-{part}",
            part,
            "Temperatures",
            "Mass",
            f"Two temperatures, fitted to the mass, pick better {part} {plain}.",
        ),
    ]


def _certified_claims(task: str | None) -> list[Claim]:
    """The headlines, for all tasks together, or one task's details."""
    suffix, where = (f"-{TASKS[task]}", f" of {task.lower()}") if task else ("", "")
    claim = partial(
        _faster,
        role="detail" if task else "headline",
        setting=f"On {task.lower()}" if task else "Averaged over the three tasks",
        where={"dataset": task} if task else {},
        first=Of("the certified pruner's speed", CERTIFIED, "speed"),
    )
    return [
        claim(
            id=f"softmoe-certified-pruning-saves-time{suffix}",
            statement=f"Certified pruning saves time in a model{where} that is trained for it.",
            second=_FULL_SPEED,
        ),
        claim(
            id=f"softmoe-certified-beats-rivals{suffix}",
            source="Ours, for Thesis §3.1",
            statement=f"A certified Soft MoE model{where} is faster than its best certified rival.",
            second=Of("the best rival's", "Best rival, certified", "speed"),
        ),
    ]


def _equal_time(task: str, rival: str, name: str) -> Claim:
    return _compared(
        id=f"softmoe-plain-beats-{name}-{TASKS[task]}",
        role="detail",
        source="Ours, for Thesis §3.1",
        statement=f"On {task.lower()}, plain (uncertified) pruning is more accurate than the rival "
        f"“{rival.lower()}” in the same time.",
        timed=True,
        setting=f"On {task.lower()}",
        where={"dataset": task},
        first=Of("the pruned model's accuracy", PLAIN, "accuracy"),
        second=Of("the rival's", f"{rival}, at equal time", "matched"),
        margin=0.005,
    )


CALIBRATION = [
    _calibrated(
        "combine-calibrated-rows",
        "Rows of C",
        "Each row of C is calibrated, for the expert that its token needs most.",
    ),
    _calibrated(
        "dispatch-calibrated-columns",
        "Columns of D",
        "Each column of D is calibrated, for the token that its expert needs most.",
    ),
    _calibrated(
        "combine-recalibrated",
        "Rows of C, recalibrated",
        "A map learned on held-out inputs makes the rows of C calibrated.",
    ),
    _calibrated(
        "dispatch-recalibrated",
        "Columns of D, recalibrated",
        "A map learned on held-out inputs makes the columns of D calibrated.",
    ),
]
CHOICES = [
    *_choice_claims("experts"),
    *_choice_claims("tokens"),
    _better_choice(
        "training-informs",
        "experts",
        "Trained for pruning",
        "Temperatures",
        "Training for pruning helps plain (uncertified) pruning more than temperatures do.",
    ),
    _choice(
        id="softmoe-temperatures-certify-fewer",
        role="detail",
        statement="With temperatures, a pruner certified by retained mass keeps fewer experts.",
        recipe="ours",
        first=Of("the number kept by raw mass", "Mass", "certified"),
        second=Of("that kept after temperatures", "Temperatures", "certified"),
        ratio=True,
        margin=0.2,
    ),
]
SPEEDS = [
    _faster(
        id="softmoe-plain-pruning-saves-time",
        statement="Plain (uncertified) pruning saves time in a model that is trained for it.",
        setting="Averaged over the three tasks",
        first=Of("the pruned model's speed", PLAIN, "speed"),
        second=_FULL_SPEED,
    ),
    _compared(
        id="softmoe-plain-pruning-keeps-accuracy",
        role="detail",
        statement="Plain (uncertified) pruning loses no accuracy that matters.",
        setting="Averaged over the three tasks",
        kind="same",
        first=Of("the accuracy lost", PLAIN, "lost"),
        second=Of("zero"),
        margin=0.005,
    ),
    *(claim for task in (None, *TASKS) for claim in _certified_claims(task)),
    *(_equal_time(task, "Smaller dense model", "dense") for task in TASKS),
    _equal_time("Reviews", "Text cut short", "short-text"),
    _equal_time("Reviews", "Tokens at random", "random"),
    _equal_time("Reviews", "Tokens by attention", "attention"),
]
UNSURE = [
    _faster(
        id="softmoe-certified-pruning-saves-time-unsure",
        role="detail",
        statement="Certified pruning saves time in a model that is unsure of many inputs.",
        table="unsure_comparisons",
        figure="softmoe-unsure",
        setting="For a briefly trained model of rotated digits",
        first=Of("the certified pruner's speed", CERTIFIED, "speed"),
        second=_FULL_SPEED,
    )
]
