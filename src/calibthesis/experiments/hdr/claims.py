"""What section 2.3 of the proposal claims, and what we claim for our version."""

from functools import partial

from calibthesis.experiments.hdr.measures import RHO
from calibthesis.pipeline.claims import Claim, Of

_simulated_claim = partial(Claim, table="examples", replicate="sample")
_resampling_claim = partial(
    _simulated_claim,
    source="Thesis Figure 2.3",
    figure="fig-hdr-repair",
    setting="From a round forecast of correlated targets",
    kind="same",
    margin=0.1,
    role="detail",
)
_proposition_claim = partial(
    _simulated_claim, figure="hdr-propositions", kind="same", margin=0.01, role="detail"
)
_real_claim = partial(
    Claim,
    table="real",
    figure="fig-hdr-real",
    setting="Over the real tables and both networks",
    replicate="fold",
)
_river_claim = partial(
    Claim,
    source="Thesis §2.3, on stand-in data",
    table="rollouts",
    figure="fig-rollouts",
    setting="For river flows 48 hours ahead",
    first=Of("the base model's energy score", "Base", "energy_48"),
    ratio=True,
    margin=0.03,
    replicate="period",
)

MIRRORED = [
    _simulated_claim(
        id="marginals-miss-dependence",
        source="Thesis Figure 2.2",
        statement="HDR calibration exposes a wrong dependence that marginal calibration misses.",
        figure="fig-mirrored",
        setting="For a forecast with its correlation reversed",
        first=Of("the HDR error", "Mirrored", "hdr_error"),
        second=Of("the marginal error", "Mirrored", "marginal_error"),
        margin=0.01,
    )
]
REPAIR = [
    _resampling_claim(
        id="adjust-supplies-dependence-without",
        statement="Resampling alone leaves the targets uncorrelated.",
        first=Of("the correlation of resampled draws", "Published, no ADJUST", "correlation"),
        second=Of("zero"),
    ),
    _resampling_claim(
        id="adjust-supplies-dependence-with",
        statement="ADJUST gives the draws the true correlation.",
        first=Of("the correlation of adjusted, resampled draws", "Published", "correlation"),
        second=Of(f"the true {RHO}", constant=RHO),
    ),
]


def _calibrated_claim(number: int, statement: str, setting: str) -> Claim:
    return _proposition_claim(
        id=f"hdr-proposition-{number}",
        source=f"Thesis §2.3, Proposition {number}",
        statement=statement,
        setting=setting,
        first=Of("the calibration error", f"Proposition {number}", "error"),
        second=Of("the error of chance", f"Proposition {number}", "expected"),
    )


PROPOSITIONS = [
    _calibrated_claim(
        1,
        "The true distribution is calibrated under every projection.",
        "For a true forecast under four projections",
    ),
    _proposition_claim(
        id="hdr-proposition-2",
        source="Thesis §2.3, Proposition 2",
        statement="HDR calibration is calibration under the projection by the density.",
        setting="For a wrong forecast",
        first=Of("the mean gap between the two reliability curves", "Proposition 2", "gap"),
        second=Of("zero"),
    ),
    _calibrated_claim(
        3,
        "The recalibration map makes the projected forecast calibrated.",
        "On new rows after recalibration",
    ),
    _calibrated_claim(
        4,
        "The resampled draws are HDR calibrated.",
        "When new rows are ranked among the resampled draws",
    ),
]
REAL = [
    _real_claim(
        id="hdr-recalibration-calibrates-base",
        source="Thesis §2.3.5",
        statement="HDR recalibration improves HDR calibration.",
        first=Of("the base model's HDR error", "Base", "hdr_error"),
        second=Of("that of the published recipe", "Published", "hdr_error"),
        margin=0.01,
    ),
    _real_claim(
        id="hdr-recalibration-calibrates-marginal",
        role="detail",
        source="Thesis §2.3.5",
        statement="HDR recalibration calibrates regions better than the marginal method does.",
        first=Of("the marginal method's HDR error", "Marginal", "hdr_error"),
        second=Of("that of the published recipe", "Published", "hdr_error"),
        margin=0.01,
    ),
    _real_claim(
        id="hdr-recalibration-calibrates-ours",
        source="Thesis §2.3.5",
        statement="Radial recalibration leaves no HDR error beyond chance.",
        recipe="ours",
        kind="same",
        first=Of("our recipe's HDR error over all folds together", "Ours", "pooled_error"),
        second=Of("the error of chance", "Ours", "pooled_expected"),
        margin=0.01,
    ),
    _real_claim(
        id="adjust-helps",
        source="Thesis §2.3.5.2",
        statement="Adjusting the density first gives more accurate draws.",
        first=Of(
            "the published recipe's energy score without ADJUST", "Published, no ADJUST", "energy"
        ),
        second=Of("that with it", "Published", "energy"),
        ratio=True,
        margin=0.03,
    ),
    _real_claim(
        id="adjust-helps-ours",
        role="detail",
        source="Thesis §2.3.5.2",
        statement="Our ADJUST gives more accurate draws.",
        recipe="ours",
        first=Of("our recipe's energy score without ADJUST", "Ours, no ADJUST", "energy"),
        second=Of("that with it", "Ours", "energy"),
        ratio=True,
        margin=0.03,
    ),
]
RIVERS = [
    _river_claim(
        id="hdr-helps-dynamics",
        statement="HDR recalibration improves a dynamics model's rollouts.",
        second=Of("that of the published recipe", "Published", "energy_48"),
    ),
    _river_claim(
        id="hdr-helps-dynamics-ours",
        role="detail",
        statement="Radial recalibration improves a dynamics model's rollouts.",
        recipe="ours",
        second=Of("that of our recipe", "Ours", "energy_48"),
    ),
]
