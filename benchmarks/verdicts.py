"""How often ``metrics.diagnose`` rejects true forecasts and wrong ones. Nothing here is timed."""

import warnings
from itertools import product

import pandas as pd
from _hard_verdicts import hard_table
from _harness import publish
from joblib import Parallel, delayed

from calibthesis import metrics
from calibthesis.data.forecasters import CASES, DEPENDENCES, FAULTS, simulate

FIRST_SEED = 1000  # the tests and the pilots use lower ones
TRUE_RUNS, WRONG_RUNS = {50: 400, 500: 400, 5000: 200}, {50: 40, 500: 40, 5000: 10}


def rates(kind, target, dependence, rows, fault):
    runs, verdicts = (TRUE_RUNS if fault == "none" else WRONG_RUNS)[rows], []
    with warnings.catch_warnings(action="ignore"):  # of too few stretches of time
        for seed in range(FIRST_SEED, FIRST_SEED + runs):
            y, forecast, X, keyword = simulate(kind, target, dependence, rows, fault, seed)
            verdicts.append(metrics.diagnose(y, forecast, X, seed, **keyword).verdict)
    cell = {"kind": kind, "target": target, "dependence": dependence, "rows": rows, "fault": fault}
    shares = {name: verdicts.count(name) / runs for name in ("miscalibrated", "undecided")}
    return cell | {"runs": runs} | shares


def table(found, dependence):
    cells = found[found.dependence == dependence].groupby(["kind", "target", "fault"], sort=False)
    shown = cells.miscalibrated.agg(lambda shares: " / ".join(f"{100 * s:.3g}" for s in shares))
    shown = shown.unstack()[list(FAULTS)].loc[CASES].reset_index()
    names = [f"{dependence.capitalize()} rows", "Target", "False alarms", "Shift", "Wrong spread"]
    return shown.set_axis(names, axis=1)


def summary(found):
    true = found[found.fault == "none"].groupby(["dependence", "rows"], sort=False)
    columns = {
        "False alarms, mean": true.miscalibrated.mean(),
        "Highest": true.miscalibrated.max(),
        "Undecided": true.undecided.mean(),
    }
    for fault, name in {"shift": "a shift", "spread": "a wrong spread"}.items():
        wrong = found[found.fault == fault].groupby(["dependence", "rows"], sort=False)
        columns[f"Power against {name}"] = wrong.miscalibrated.mean()
    return (
        pd.DataFrame(columns).map("{:.1%}".format).rename_axis(["Dependence", "Rows"]).reset_index()
    )


if __name__ == "__main__":
    cells = product(CASES, DEPENDENCES, TRUE_RUNS, FAULTS)
    found = pd.DataFrame(Parallel(-1)(delayed(rates)(*case, *rest) for case, *rest in cells))
    tables = [summary(found), *(table(found, dependence) for dependence in DEPENDENCES)]
    publish("verdicts", [*tables, hard_table(FIRST_SEED)], ["numpy", "scipy"], found)
