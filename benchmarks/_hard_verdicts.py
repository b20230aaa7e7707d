"""How often a verdict or a comparison is right in the cases of ``data.hard_cases``."""

import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from calibthesis import ClassForecast, compare, metrics
from calibthesis.data import hard_cases as cases


def rejected(case, **options):
    return metrics.diagnose(**case, **options).verdict == "miscalibrated"


def blamed(case, **options):
    """Returns the description of the faulty group, or nothing if none is reported."""
    found = metrics.diagnose(**case, **options)
    return found.worst_group.description if "local" in found.faults else ""


def hub_blames(start, rng, **settings):
    case = cases.hub(rng, **settings)
    return blamed(case, time=case["X"].week).startswith(start)


def hub_rejected(rng):
    case = cases.hub(rng)
    return rejected(case, clusters=case["X"].region)


def area_alone(rng):
    description = blamed(cases.houses(rng))
    return "area" in description and "rooms" not in description


def spiegelhalter(case):
    y, p = case["y"], case["forecast"].probabilities[:, 1]
    return abs((y - p) @ (1 - 2 * p)) > 1.96 * np.sqrt((1 - 2 * p) ** 2 @ (p * (1 - p)))


def class_named(rng):
    found = metrics.diagnose(**cases.understated_class(rng))
    return (found.faults[:1], found.faulty_class) == (["too low"], 3)


def impossible_named(rng):
    case = cases.wrong_slope(rng, 1)
    p = np.append(0, case["forecast"].probabilities[1:, 1])
    found = metrics.diagnose(np.append(True, case["y"][1:]), ClassForecast(p))
    return (found.faults, found.impossible_rows) == (["impossible"], (0,))


def interval_misses(rng):
    row = metrics.compare(**cases.unlike_clusters(rng), score=metrics.crps).iloc[1]
    return not row.low < cases.CRPS_OF_BIAS < row.high


# The case, what is counted, the number of runs, and one run.
CASES = [
    ("25 depots, all true", "False alarms", 200, lambda r: rejected(cases.depots(r))),
    ("True weekly panel of 20 regions, given only `clusters`", "False alarms", 100, hub_rejected),
    (
        "The same over 200 weeks, given `time`",
        "False alarms",
        100,
        lambda r: rejected(case := cases.hub(r, weeks=200), time=case["X"].week),
    ),
    (
        "True chances of a rare event, rounded to two decimals",
        "False alarms",
        400,
        lambda r: rejected(cases.rounded_rare_event(r)),
    ),
    (
        "A correction fitted on 20 sites of 100 rows",
        "False alarms",
        200,
        lambda r: rejected(cases.corrected_on_sites(r)),
    ),
    (
        "A correction fitted in 10 groups of 60 rows",
        "False alarms",
        200,
        lambda r: rejected(cases.corrected_by_group(r)),
    ),
    (
        "Equally good models whose widths wander, with a date column",
        "A winner",
        100,
        lambda r: not compare(**cases.wandering_widths(r)).tied_with_best,
    ),
    (
        "Two to four events; one model states a tenth of the chance",
        "It wins",
        400,
        lambda r: metrics.compare(**cases.few_events(r)).high["low"] < 0,
    ),
    ("50 clusters of very unlike scale", "The 95% interval misses", 400, interval_misses),
    (
        "One depot of 25 holds 38%, not 90%",
        "It is named",
        20,
        lambda r: blamed(cases.depots(r, 0.38)) == "depot = d7",
    ),
    (
        "48 weeks: one region of 20 holds 39%, the others 63%",
        "It is named",
        40,
        lambda r: hub_blames("region = r0", r, held=0.63, first_region=0.39),
    ),
    (
        "The same over 200 weeks",
        "It is named",
        20,
        lambda r: hub_blames("region = r0", r, held=0.63, first_region=0.39, weeks=200),
    ),
    (
        "30 weeks: coverage falls from 90% to 62% with the horizon",
        "It is named",
        40,
        lambda r: hub_blames("horizon", r, held=[0.9, 0.8, 0.7, 0.62], weeks=30),
    ),
    ("Three times the noise in the top tenth of one feature", "It alone is named", 40, area_alone),
    (
        "A calibration slope of 0.5, 132 rows",
        "Caught",
        400,
        lambda r: rejected(cases.wrong_slope(r)),
    ),
    (
        "The same, by Spiegelhalter's test",
        "Caught",
        400,
        lambda r: spiegelhalter(cases.wrong_slope(r)),
    ),
    ("One row's class had probability 0", "It alone is named", 100, impossible_named),
    ("One class of ten is understated", "It is named as too low", 40, class_named),
]


def share(run, seeds):
    with warnings.catch_warnings(action="ignore"):  # of too few periods
        return np.mean([run(np.random.default_rng(seed)) for seed in seeds])


def hard_table(first_seed):
    jobs = (delayed(share)(run, range(first_seed, first_seed + runs)) for *_, runs, run in CASES)
    rows = [
        (case, counted, f"{found:.1%}", runs)
        for (case, counted, runs, _), found in zip(CASES, Parallel(-1)(jobs), strict=True)
    ]
    return pd.DataFrame(rows, columns=["Case", "Counted", "Share", "Runs"])
