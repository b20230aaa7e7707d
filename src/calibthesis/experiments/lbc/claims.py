"""What the slides claim for Learn-by-Calibrating, and what we claim for our version.

A slope has the margin of a width, 20%. The plant's output has one of 5 MW, about the models' error.
"""

from functools import partial
from typing import Any

from calibthesis.pipeline.claims import Claim, Of

_error_claim = partial(Claim, ratio=True, margin=0.03)
_sine_claim = partial(
    _error_claim,
    source="Slides, synthetic example",
    table="synthetic",
    figure="fig-sine-errors",
    first=Of("the squared error under Huber's loss", "Huber", "mse"),
    second=Of("LbC's", "LbC", "mse"),
    replicate="sample",
)
_REAL_TABLES: Any = {"table": "real", "figure": "fig-lbc-real", "setting": "On the real data sets"}
_coverage_claim = partial(
    Claim, source="Slides, summary", kind="same", margin=0.02, replicate="fold", **_REAL_TABLES
)
_variant_claim = partial(
    _error_claim,
    table="variants",
    figure="lbc-ablations",
    setting="On the data sets that test the options",
    replicate="fold",
)
_plot_claim = partial(
    Claim, table="readings", figure="fig-dependence", replicate="refit", role="detail"
)
_temperature_claim = partial(
    _plot_claim,
    source="Slides, power plant",
    setting="In the typical refit's plot for temperature",
    where={"dataset": "Temperature"},
)
_age_claim = partial(
    _plot_claim,
    source="Slides, insurance",
    setting="In the typical refit's plot for age",
    where={"dataset": "Age"},
)

SINES = [
    _sine_claim(
        id="lbc-beats-huber-symmetric",
        role="detail",
        statement="Under symmetric noise LbC has a lower squared error than Huber's loss.",
        setting="Under Gaussian noise",
        where={"dataset": "symmetric"},
    ),
    _sine_claim(
        id="lbc-beats-huber-skewed",
        statement="Under skewed noise, Learn-by-Calibrating finds the noise-free curve better than "
        "an untuned Huber loss.",
        setting="Under exponential noise",
        where={"dataset": "asymmetric"},
    ),
    _sine_claim(
        id="lbc-beats-huber-skewed-outliers",
        role="detail",
        statement="With outliers too, LbC has a lower squared error than Huber's loss.",
        setting="Under exponential noise with outliers",
        where={"dataset": "asymmetric with outliers"},
    ),
    _sine_claim(
        id="lbc-beats-l2-skewed",
        role="detail",
        statement="Under skewed noise LbC has a lower squared error than the squared loss.",
        setting="Under exponential noise",
        where={"dataset": "asymmetric"},
        first=Of("the squared error under ℓ2", "ℓ2", "mse"),
    ),
    _sine_claim(
        id="tuned-huber-beats-lbc",
        source="Not in the sources",
        statement="Under skewed noise, Huber's loss with a tuned threshold predicts better than "
        "Learn-by-Calibrating.",
        recipe="ours",
        setting="Under exponential noise",
        where={"dataset": "asymmetric"},
        first=Of("LbC's squared error", "LbC", "mse"),
        second=Of("that under the tuned Huber loss", "Huber, tuned", "mse"),
    ),
]
REAL = [
    _error_claim(
        id="lbc-generalises-better",
        source="Slides, benchmarks and summary",
        statement="Learn-by-Calibrating predicts real data better than the squared loss does.",
        first=Of("the root mean squared error under ℓ2", "ℓ2", "rmse"),
        second=Of("LbC's", "LbC", "rmse"),
        replicate="fold",
        **_REAL_TABLES,
    ),
    _coverage_claim(
        id="lbc-is-calibrated",
        statement="Learn-by-Calibrating's prediction intervals are well calibrated.",
        first=Of("LbC's mean gap in coverage over six levels", "LbC", "pooled_error"),
        second=Of("the gap of chance", "LbC", "pooled_expected"),
    ),
    _coverage_claim(
        id="lbc-is-calibrated-ours",
        role="detail",
        source="Not in the sources",
        statement="Once rescaled on held-out rows, LbC's intervals are well calibrated.",
        recipe="ours",
        first=Of("our version's mean gap in coverage over six levels", "Ours", "pooled_error"),
        second=Of("the gap of chance", "Ours", "pooled_expected"),
    ),
]
VARIANTS = [
    _coverage_claim(
        id="lbc-is-calibrated-unpenalised",
        role="detail",
        source="Not in the sources",
        statement="With no charge for width, LbC's intervals are well calibrated.",
        table="variants",
        figure="lbc-ablations",
        setting="On the data sets that test the options",
        first=Of("its mean gap in coverage over six levels", "LbC, λ = 0", "pooled_error"),
        second=Of("the gap of chance", "LbC, λ = 0", "pooled_expected"),
    ),
    _variant_claim(
        id="lbc-one-level-is-easier",
        role="detail",
        source="Slides, optimisation",
        statement="Training one level per epoch works better than training all at once.",
        first=Of("LbC's interval score with all levels", "LbC, all levels", "interval_score"),
        second=Of("that with one", "LbC", "interval_score"),
    ),
    _variant_claim(
        id="lbc-one-level-is-easier-ours",
        role="detail",
        source="Not in the sources",
        statement="One level per epoch also improves our version.",
        recipe="ours",
        first=Of("our version's interval score with all levels", "Ours", "interval_score"),
        second=Of("that with one", "Ours, one level", "interval_score"),
    ),
    _variant_claim(
        id="lbc-two-widths-help",
        role="detail",
        source="Not in the sources",
        statement="Separate lower and upper widths improve LbC's intervals.",
        recipe="ours",
        first=Of("our version's interval score with one width", "Ours", "interval_score"),
        second=Of("that with two", "Ours, two widths", "interval_score"),
    ),
]
SMALL = [
    _error_claim(
        id="lbc-small-data",
        source="Slides, summary",
        statement="On small samples, Learn-by-Calibrating predicts better than the squared loss.",
        table="small",
        figure="fig-lbc-curves",
        setting="On small samples of real data sets",
        first=Of("the root mean squared error under ℓ2", "ℓ2", "rmse"),
        second=Of("LbC's", "LbC", "rmse"),
        replicate="sample",
    )
]
READINGS = [
    _temperature_claim(
        id="power-temperature-falls",
        statement="LbC predicts less output as the temperature rises.",
        first=Of("the output, in MW, at the cold end", "LbC", "first"),
        second=Of("that at the hot end", "LbC", "last"),
        margin=5,
    ),
    _temperature_claim(
        id="power-temperature-steeper",
        statement="LbC's prediction is more sensitive to temperature in the cold.",
        first=Of("the colder half's slope, as a share of the overall slope,", "LbC", "slope_low"),
        second=Of("the warmer half's", "LbC", "slope_high"),
        margin=0.2,
    ),
    _plot_claim(
        id="power-hidden-structure",
        source="Not in the sources",
        statement="LbC's intervals are wider at low air pressure.",
        setting="In the typical refit's plot for pressure",
        where={"dataset": "Pressure"},
        first=Of("the 90% band's width over the lower half", "LbC", "width_low"),
        second=Of("that over the upper half", "LbC", "width_high"),
        ratio=True,
        margin=0.2,
    ),
    _age_claim(
        id="insurance-overlap",
        statement="The interval at age 20 reaches the cost at age 35.",
        first=Of("the 90% band's upper end at 20", "LbC", "upper_at_20"),
        second=Of("the prediction at 35", "LbC", "prediction_at_35"),
        ratio=True,
        margin=0.03,
    ),
    _age_claim(
        id="insurance-sensitivity",
        statement="Predictions become more sensitive as age grows.",
        first=Of("the older half's slope, as a share of the overall slope,", "LbC", "slope_high"),
        second=Of("the younger half's", "LbC", "slope_low"),
        margin=0.2,
    ),
]
