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
    setting="Over the real data sets and both networks",
    replicate="fold",
)
_adjust_claim = partial(
    _real_claim, source="Thesis §2.3.5.2", figure="fig-hdr-accuracy", ratio=True, margin=0.03
)
_scale_claim = partial(
    Claim,
    source="Not in the sources",
    table="scales",
    figure="fig-scales",
    setting="With the most simulated targets",
    where={"most": True},
    margin=0.01,
    replicate="sample",
)
_river_claim = partial(
    Claim, table="rollouts", figure="fig-rollouts", role="detail", replicate="period"
)
_step_claim = partial(
    _river_claim,
    source="Thesis §2.3, on stand-in data",
    figure="fig-one-step",
    setting="For river flows one step ahead",
    first=Of("the base model's HDR error", "Base", "hdr_error"),
    margin=0.01,
)
_path_claim = partial(
    _river_claim,
    source="Not in the sources",
    setting="For an ensemble's river flows 48 hours ahead",
    where={"dataset": "Ensemble"},
    first=Of("the base model's energy score", "Base", "energy_48"),
    ratio=True,
    margin=0.03,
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
        first=Of("the correlation of resampled points", "Published, no ADJUST", "correlation"),
        second=Of("zero"),
    ),
    _resampling_claim(
        id="adjust-supplies-dependence-with",
        statement="ADJUST gives the samples the true correlation.",
        first=Of("the correlation of adjusted, resampled points", "Published", "correlation"),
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
        "The resampled points are HDR calibrated.",
        "When new rows are ranked among the resampled points",
    ),
]
REAL = [
    _real_claim(
        id="hdr-recalibration-calibrates-base",
        source="Thesis §2.3.5",
        statement="After HDR recalibration, a forecast's regions hold closer to what they promise.",
        first=Of("the base model's HDR error", "Base", "hdr_error"),
        second=Of("that of the published method", "Published", "hdr_error"),
        margin=0.01,
    ),
    _real_claim(
        id="hdr-recalibration-calibrates-marginal",
        role="detail",
        source="Not in the sources",
        statement="HDR recalibration calibrates regions better than the marginal method does.",
        first=Of("the marginal method's HDR error", "Marginal", "hdr_error"),
        second=Of("that of the published method", "Published", "hdr_error"),
        margin=0.01,
    ),
    _real_claim(
        id="hdr-recalibration-calibrates-ours",
        role="detail",
        source="Not in the sources",
        statement="Radial recalibration leaves no HDR error beyond chance.",
        recipe="ours",
        kind="same",
        first=Of("our method's HDR error over all folds together", "Ours", "pooled_error"),
        second=Of("the error of chance", "Ours", "pooled_expected"),
        margin=0.01,
    ),
    _real_claim(
        id="hdr-improves-accuracy",
        figure="fig-hdr-accuracy",
        source="Not in the sources",
        statement="HDR recalibration makes a forecast more accurate, by the energy score.",
        first=Of("the base model's energy score", "Base", "energy"),
        second=Of("that of the published method", "Published", "energy"),
        ratio=True,
        margin=0.03,
    ),
    _adjust_claim(
        id="adjust-helps-variogram",
        statement="Correcting a forecast's mean, scale and correlation before resampling (ADJUST) "
        "gives more accurate samples, by the variogram score.",
        first=Of("the variogram score without ADJUST", "Published, no ADJUST", "variogram"),
        second=Of("that with it", "Published", "variogram"),
    ),
    _adjust_claim(
        id="adjust-helps",
        role="detail",
        statement="ADJUST also improves the energy score.",
        first=Of("the energy score without ADJUST", "Published, no ADJUST", "energy"),
        second=Of("that with it", "Published", "energy"),
    ),
    _adjust_claim(
        id="adjust-helps-ours",
        role="detail",
        source="Not in the sources",
        statement="Our ADJUST gives more accurate samples.",
        recipe="ours",
        first=Of("our method's variogram score without ADJUST", "Ours, no ADJUST", "variogram"),
        second=Of("that with it", "Ours", "variogram"),
    ),
    _simulated_claim(
        id="adjust-helps-correlated",
        role="detail",
        source="Thesis §2.3.5.2",
        statement="Where targets are strongly correlated, ADJUST gives more accurate samples.",
        figure="fig-hdr-repair",
        setting=f"For an independent forecast of targets with a correlation of {RHO}",
        first=Of(
            "the variogram score without it", "Independent: Published, no ADJUST", "variogram"
        ),
        second=Of("that with it", "Independent: Published", "variogram"),
        ratio=True,
        margin=0.03,
    ),
]
SCALES = [
    _scale_claim(
        id="resampling-fails-with-many-targets",
        setting="With the most simulated targets, and a forecast that is too wide",
        where={"most": True, "dataset": "Three times too wide"},
        statement="With many targets, the published HDR recalibration is worse calibrated than our "
        "radial one.",
        recipe="ours",
        first=Of("the published method's HDR error", "Published", "error"),
        second=Of("that of ours", "Ours", "error"),
    ),
    _scale_claim(
        id="radial-holds-with-many-targets",
        role="detail",
        statement="With many targets, radial recalibration leaves no HDR error beyond chance.",
        recipe="ours",
        kind="same",
        first=Of("our method's HDR error", "Ours", "error"),
        second=Of("the error of chance", "Ours", "expected"),
    ),
    _scale_claim(
        id="hdr-beats-marginal-correlated",
        role="detail",
        statement="With several correlated targets, HDR recalibration calibrates regions better "
        "than the marginal method does.",
        setting="With eight simulated targets",
        where={"targets": 8},
        first=Of("the marginal method's HDR error", "Marginal", "error"),
        second=Of("that of the published method", "Published", "error"),
    ),
]
RIVERS = [
    _step_claim(
        id="hdr-calibrates-dynamics",
        role="headline",
        statement="HDR recalibration improves the calibration of an ensemble's dynamics.",
        where={"dataset": "Ensemble"},
        second=Of("that of the published method", "Published", "hdr_error"),
    ),
    _step_claim(
        id="hdr-calibrates-dynamics-single",
        statement="HDR recalibration improves the calibration of one network's dynamics.",
        where={"dataset": "One network"},
        second=Of("that of the published method", "Published", "hdr_error"),
    ),
    _path_claim(
        id="hdr-helps-dynamics",
        statement="HDR recalibration improves a dynamics model's rollouts.",
        second=Of("that of the published method", "Published", "energy_48"),
    ),
    _path_claim(
        id="hdr-helps-dynamics-ours",
        statement="Radial recalibration improves a dynamics model's rollouts.",
        recipe="ours",
        second=Of("that of our method", "Ours", "energy_48"),
    ),
]
