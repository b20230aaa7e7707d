"""The audit's verdict, the command that it offers, and what that command then does."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from scipy.special import expit
from scipy.stats import norm, poisson

from calibthesis.cli import main
from calibthesis.data.forecasters import noise

N = 2000
LEVELS = [0.05, 0.5, 0.95]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, **tables):
        for name, table in tables.items():
            table.to_csv(f"{name}.csv", index=False)
        assert main(shlex.split(line.removeprefix("calibthesis "))) == 0
        printed = capsys.readouterr().out
        return json.loads(printed, parse_constant=pytest.fail) if "--json" in line else printed

    return run


def standard(y, **columns):
    return pd.DataFrame({"y": np.ravel(y), **columns, **{f"q{p}": norm.ppf(p) for p in LEVELS}})


def faulty(name, rng):
    z, x = rng.normal(size=N), rng.uniform(0, 10, N)
    shop = rng.choice(["a b", "c'd", "e"], N)
    return {
        "too wide": standard(z[:150] / 3),
        "too low": standard(z + 0.5, x=x),
        "local": standard(z * np.where(x > 7, 1.5, 0.5), x=x),
        "local by label": standard(z + (shop == "e") - 1 / 3, **{"my shop": shop}),
        "drifting": standard(z + np.linspace(-1, 1, N), t=range(N)),
        "overconfident": pd.DataFrame(
            {"y": z < norm.ppf(x / 10), "prob": expit(3.4 * norm.ppf(x / 10))}
        ),
    }[name]


@pytest.mark.parametrize(
    "name", ["too wide", "too low", "local", "local by label", "drifting", "overconfident"]
)
def test_the_offered_command_mends_the_fault_on_new_rows(run, rng, name):
    time = " --time t" * (name == "drifting")
    new = faulty(name, rng)
    new = new.assign(t=new.t + N) if time else new
    found = run(f"audit old.csv --json --target y{time}", old=faulty(name, rng), new=new)
    assert (found["verdict"], found["faults"][0]) == (
        "miscalibrated",
        name.removesuffix(" by label"),
    )
    assert ("cannot mend" in found["advice"]) == name.startswith(("local", "drifting"))
    printed = run(found["command"].replace("--recalibrate old.csv", "--recalibrate new.csv"))
    assert "WARNING" not in printed
    assert run(f"{printed.splitlines()[-1].strip()} --json")["verdict"] == "consistent"


def test_a_local_fault_has_its_direction_and_coverage(run, rng):
    found = run("audit in.csv --target y --json", **{"in": faulty("local", rng)})
    assert found["worst_group_faults"] == ["too narrow"]
    assert found["worst_group_coverage"] == pytest.approx(2 * norm.cdf(1.645 / 1.5) - 1, abs=0.05)
    assert "too narrow, and elsewhere the intervals are too wide." in run("audit in.csv --target y")


def test_exact_quantiles_of_counts_pass_and_are_no_repeats(run, rng):
    rate = rng.choice([0.2, 1, 3], N)
    table = pd.DataFrame(
        {"y": rng.poisson(rate), **{f"q{p}": poisson.ppf(p, rate) for p in LEVELS}}
    )
    found = run("audit counts.csv --target y --json", counts=table)
    assert (found["verdict"], found["repeated_rows"]) == ("consistent", 0)


@pytest.mark.parametrize("numbered", [False, True])
def test_repeated_rows_count_once(run, rng, numbered):
    once = standard(rng.normal(size=200), x=rng.random(200))
    copies = once.iloc[np.arange(200).repeat(rng.integers(1, 9, 200))]
    copies = copies.assign(id=range(len(copies))) if numbered else copies
    found = run("audit copies.csv --target y --json", copies=copies, once=once)
    assert found["repeated_rows"] == len(copies) - 200
    assert (
        found["calibration_p_value"]
        == run("audit once.csv --target y --json")["calibration_p_value"]
    )


def test_swapped_columns_head_the_verdict(run, rng):
    table = standard(rng.normal(size=200)).rename(columns={"q0.05": "q0.95", "q0.95": "q0.05"})
    printed = run("audit swapped.csv --target y", swapped=table)
    assert "y: miscalibrated. Every row is crossed" in printed
    assert "y: consistent" in run(printed.splitlines()[-1].strip())


@pytest.mark.parametrize(("dependence", "option"), [("serial", "--time"), ("clustered", "--group")])
def test_dependence_is_allowed_for_in_shuffled_rows(run, rng, dependence, option):
    y, keyword = noise(dependence, (N, 1), rng)
    (units,) = keyword.values()
    when = pd.to_datetime(units, unit="D") if option == "--time" else [f"s{u}" for u in units]
    found = run(
        "audit a.csv --target y --json", a=standard(y, unit=when).sample(frac=1, random_state=0)
    )
    assert (found["verdict"], f"{option} unit" in found["notes"][0]) == ("consistent", True)
    told = run(f"audit a.csv --target y {option} unit --json")
    assert (found["p_value"], found["command"]) == (told["p_value"], told["command"])
    ignored = run("audit a.csv --target y --ignore unit --json")
    assert found["calibration_expected"] > 2 * ignored["calibration_expected"]


def test_too_few_groups_give_no_verdict(run, rng):
    table = standard(rng.normal(size=90), site=["a", "b", "c"] * 30, x=rng.random(90))
    found = run("audit a.csv --target y --group site --json --report a.html", a=table)
    assert (found["verdict"], found["p_value"], found["calibration_p_value"]) == (
        "undecided",
        None,
        None,
    )
    assert "too few clusters" in run("audit a.csv --target y --group site")


@pytest.mark.parametrize("series", [1, 3])
@pytest.mark.parametrize("group", ["", "--group shop"])
def test_no_corrected_row_knows_an_observation_within_the_delay(run, rng, series, group):
    step, shop = np.divmod(np.arange(300 * series), series)
    table = standard(rng.normal(3, 1, len(step)), t=step, shop=shop)
    old, new = table[step < 200], table[step >= 200][::-1]
    new = pd.concat([new, new.assign(y=np.nan)]) if series == 1 else new  # these are steps too
    outputs = []
    for changed in (new, new.assign(y=new.y + 50 * (new.t >= 250))):
        line = (
            f"audit old.csv --target y --time t {group} --delay 3 --recalibrate new.csv --out o.csv"
        )
        run(line, old=old, new=changed)
        outputs.append(pd.read_csv("o.csv", index_col="t").filter(like="q"))
    differs = (outputs[0] != outputs[1]).any(axis=1)
    assert 254 <= differs[differs].index.min() <= 256


def test_bounds_are_kept_and_harm_is_announced(run, rng):
    rain = pd.DataFrame({"y": rng.normal(size=300).clip(0), "mean": 0, "std": 1})
    run("audit rain.csv --target y --recalibrate rain.csv --out o.csv", rain=rain)
    assert pd.read_csv("o.csv").filter(like="q").min(axis=None) == 0
    right = standard(rng.normal(size=N), label=rng.integers(20, size=N).astype(str) + np.array("x"))
    printed = run(
        "audit right.csv --target y --by label --recalibrate right.csv --out o.csv", right=right
    )
    assert "WARNING: expect this correction to harm y" in printed


def test_draws_are_written_back_as_draws(run, rng):
    draws = {f"{t}_sample_{k}": rng.normal(0, 0.4, 400) for t in "ab" for k in range(30)}
    table = pd.DataFrame({"a": rng.normal(size=400), "b": rng.normal(size=400), **draws})
    found = run("audit j.csv --target a b --recalibrate j.csv --out o.csv --json", j=table)
    assert (found["verdict"], found["faults"]) == ("miscalibrated", ["too narrow"])
    out = pd.read_csv("o.csv")
    assert list(out) == list(table)
    assert out.filter(like="sample").to_numpy().std() == pytest.approx(1, abs=0.15)


def test_a_level_without_its_mirror_is_named(run):
    table = pd.DataFrame({"y": [1, 2], "q0.05": 0, "q0.25": 1, "q0.75": 3})
    found = run("audit a.csv --target y --json", a=table)
    assert "mirror image: 0.05" in found["notes"][0]
    assert found["weighted_interval_score"] == 2 * found["check_score"]


def test_the_report_explains_every_line_and_shows_time(run, rng):
    run("audit a.csv --target y --time t --report a.html", a=faulty("drifting", rng))
    page = BeautifulSoup(Path("a.html").read_text("utf-8"), "html.parser")
    topics = {cell.text for cell in page.table.select("th")} - {"Scores"}
    assert topics | {"CRPS", "Check score"} <= {term.text for term in page.select("dt")}
    assert page.select("img[alt='Coverage over time']")
    assert page.pre.text.startswith("calibthesis audit a.csv --target y --time t --recalibrate")


def test_compare_gives_the_paired_difference_and_each_verdict(run, rng):
    good = standard(rng.normal(size=500), id=range(500))
    bad = good.assign(**{f"q{p}": norm.ppf(p, 1) for p in LEVELS})[::-1]
    found = run(
        "compare good.csv '$bad_$.csv' --target y --json --report c.html",
        good=good,
        **{"$bad_$": bad},
    )
    first, second = found["models"]
    gaps = [(t.y.to_numpy()[:, None] - t.filter(like="q").to_numpy()) for t in (good, bad)]
    scores = [np.mean(gap * (LEVELS - 1.0 * (gap < 0))) for gap in gaps]
    assert (first["score"], second["difference"]) == pytest.approx(
        (scores[0], scores[1] - scores[0])
    )
    assert (first["verdict"], second["name"], second["faults"]) == (
        "consistent",
        "$bad_$",
        ["too high"],
    )
    assert "Worse than good: $bad_$." in Path("c.html").read_text("utf-8")


def test_compare_takes_classes_and_groups(run, rng):
    p = rng.random(600)
    table = pd.DataFrame(
        {"y": rng.random(600) < p, "flat_prob": 0.5, "sharp_prob": p, "site": np.arange(600) // 10}
    )
    assert "Better than flat: sharp." in run("compare a.csv --target y --group site", a=table)
    assert "Undecided" in run("compare a.csv --target y --group site", a=table[:30])


@pytest.mark.parametrize("rare", [False, True])
def test_classes_that_coincide_are_no_repeats(run, rng, rare):
    p = np.full(5000, 0.002) if rare else rng.random(5000).round(2)
    table = pd.DataFrame({"y": rng.random(5000) < p if rare else p > 0.5, "prob": p})
    assert run("audit a.csv --target y --json", a=table)["repeated_rows"] == 0


def test_failures_that_share_a_forecast_are_no_repeats(run, rng):
    table = standard(np.r_[rng.normal(size=750), np.full(250, -8)])
    found = run("audit a.csv --target y --json", a=table)
    assert (found["repeated_rows"], found["verdict"]) == (0, "miscalibrated")


def test_compare_counts_repeated_rows_once(run, rng):
    a = standard(rng.normal(size=100))
    tables = {"a": pd.concat([a] * 5), "b": pd.concat([a.assign(**{"q0.5": 0.1})] * 5)}
    assert run("compare a.csv b.csv --target y --json", **tables)["rows"] == 100


def test_with_too_few_rows_to_correct_the_offered_command_still_runs(run, rng):
    found = run("audit a.csv --target y --json", a=standard(rng.normal(9, 1, 12)))
    assert found["faults"] == ["too low"]
    assert "Wrote a_report.html" in run(found["command"])


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("./-a.csv", "--target=-y --dates day-first --ignore gone"),
        ("b.csv", "--target=-y --dates day-first --time=-day --text=-note"),
    ],
)
def test_pasted_commands_run_whatever_the_names_and_options(run, rng, file, options):
    days = [f"{day:02}/{month:02}/2024" for month in range(1, 13) for day in range(1, 13)]
    table = standard(rng.normal(2, size=144), gone=1).rename(columns={"y": "-y"})
    table = table.assign(**{"-day": days, "-note": "x"})
    table.to_csv(file, index=False)
    command = run(f"audit {file} {options} --json", new=table.drop(columns="gone"))["command"]
    command = command.replace(f"--recalibrate={file[2:]}", "--recalibrate new.csv")
    check = run(f"{command} --json")["command"]
    assert run(f"{check} --json")["rows"] == 144


def test_an_advised_output_gets_the_first_free_number(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.csv").write_text("y,mean,std\n0.1,0,1\n-0.5,0,1\n0.9,0,1\n")
    for name in ["p_report.html", *(f"p_report_{k}.html" for k in range(2, 100))]:
        (tmp_path / name).touch()
    main(["audit", "p.csv", "--target", "y"])
    assert "--report p_report_100.html" in capsys.readouterr().out
