"""The audit and the comparison as Python calls."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from scipy.signal import lfilter
from scipy.stats import binom, norm

from calibthesis import (
    ClassForecast,
    GaussianForecast,
    JointGaussianForecast,
    QuantileForecast,
    audit,
    compare,
    metrics,
)
from calibthesis.cli import main
from calibthesis.data import hard_cases
from calibthesis.data.forecasters import noise

LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]


def normal(rows, mean=0, std=1):
    ones = np.ones((rows, 1))
    return QuantileForecast(np.c_[mean] + np.c_[std] * ones * norm.ppf(LEVELS), LEVELS)


def hub(rng, places=12, weeks=60):
    """True forecasts of random walks, one to four weeks ahead, in units of their spread."""
    steps = rng.normal(size=(places, weeks + 4))
    place, week, ahead = (a.ravel() for a in np.mgrid[:places, :weeks, 1:5])
    walks = steps.cumsum(axis=1)
    issued = pd.Timestamp("2020-01-04") + pd.to_timedelta(week, "W")
    X = {"place": place.astype(str), "issued": issued, "due": issued + pd.to_timedelta(ahead, "W")}
    return (walks[place, week + ahead] - walks[place, week]) / np.sqrt(ahead), pd.DataFrame(X)


@pytest.mark.parametrize("kind", ["repeated", "serial", "clustered"])
def test_the_audit_and_diagnose_give_one_answer(rng, kind):
    if kind == "repeated":
        y, X = rng.normal(size=150).repeat(10), pd.DataFrame({"x": rng.random(150).repeat(10)})
    else:
        y, keyword = noise(kind, (1500, 1), rng)
        (units,) = keyword.values()
        X = pd.DataFrame({"unit": pd.to_datetime(units, unit="D") if kind == "serial" else units})
    report, found = audit(y, normal(1500), X), metrics.diagnose(y, normal(1500), X)
    assert (report.verdict, report.p_value) == (found.verdict, found.p_value)
    assert found.verdict == "consistent"
    assert found.effective_rows < 500
    assert found.worst_group is None or found.worst_group.mask.shape == (1500,)


def test_the_class_with_the_fault_is_named_and_drawn(rng):
    report = audit(**hard_cases.understated_class(rng))
    assert "The probability of class 3 is too low" in str(report)
    assert "The share of 3, at each stated probability" in report.to_html()


def test_a_class_of_probability_zero_is_named_by_its_row(rng, tmp_path, capsys):
    p = rng.random(200)
    table = pd.DataFrame({"y": rng.random(200) < p, "prob": p})
    table.loc[7] = True, 0
    report = audit(table.y, ClassForecast(table.prob))
    assert (report.faults, report.to_dict()["impossible_rows"]) == (["impossible"], [7])
    table.to_csv(tmp_path / "saved.csv", index=False)
    main(["audit", str(tmp_path / "saved.csv"), "--target", "y"])
    assert "had probability 0, in row 9." in capsys.readouterr().out  # after the header, from 1


def test_crossed_quantiles_are_scored_as_saved(rng):
    y, q = rng.normal(size=100), np.tile([1.0, -1.0], (100, 1))
    errors = y[:, None] - q
    pinball = np.maximum([0.1, 0.9] * errors, [-0.9, -0.1] * errors).mean()
    found = audit(y, QuantileForecast(q, [0.1, 0.9])).to_dict()
    assert found["check_score"] == pytest.approx(pinball)


def test_text_json_and_page_say_the_same(rng):
    X = pd.DataFrame({"<b>shop</b>": rng.choice(["<script>", "b", "c"], 900)})
    y = pd.Series(rng.normal(size=900) * np.where(X.iloc[:, 0] == "<script>", 3, 1), name="sales")
    report = pickle.loads(pickle.dumps(audit(y, normal(900), X)))
    found = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert (found["verdict"], found["faults"]) == (report.verdict, report.faults)
    assert found["worst_group"] == "<b>shop</b> = <script>"
    page = BeautifulSoup(report._repr_html_(), "html.parser")
    assert not page.select("script, html")
    for line in ("sales", found["worst_group"], f"{found['worst_group_coverage']:.1%}"):
        assert line in str(report)
        assert line in page.text
    with pytest.raises(ValueError, match="column '<b>shop</b>', which the new rows lack"):
        report.recalibrate(normal(5))


@pytest.mark.parametrize("bad", [1, 3])
def test_a_few_faulty_labels_are_a_fault_and_not_dependence(bad):
    for rng in map(np.random.default_rng, range(4)):
        depot = rng.integers(25, size=3000)
        y = rng.normal(size=3000) * np.where(depot < bad, 3, 1)
        X = pd.DataFrame({"depot": [f"d{d}" for d in depot]})
        assert metrics.diagnose(y, normal(3000), X).effective_rows == 3000


@pytest.mark.parametrize("order", ["y", "x", "shop"])
def test_a_sorted_file_is_no_series(rng, order):
    X = pd.DataFrame({"x": rng.random(1000), "shop": rng.choice(["a", "b"], 1000)})
    X["y"] = rng.normal(X.x + (X.shop == "a"))
    X = X.sort_values(order).assign(id=range(1000))
    found = audit(X.pop("y"), normal(1000), X).to_dict()
    assert found["dependence"] == {"time": None, "clusters": None}
    assert found["notes"] == []


@pytest.mark.parametrize("time", ["issued", "due"])
@pytest.mark.parametrize("by_place", [False, True])
def test_a_forecast_depends_only_on_what_was_known_when_it_was_issued(rng, time, by_place):
    y, X = hub(rng, places=3)
    old, cut = (X.issued < "2020-08-01").to_numpy(), pd.Timestamp("2020-10-03")
    places = [X.place[rows] if by_place else None for rows in (old, ~old)]
    report = audit(2 * y[old], normal(old.sum()), X[old], X[time][old], places[0])
    new, known = X[~old], {"time": X[time][~old], "clusters": places[1]}
    first, second = (
        report.recalibrate(normal(len(new)), new, y=observed, **known).quantiles
        for observed in (2 * y[~old], 2 * y[~old] + 30 * (new.due >= cut))
    )
    changed = new.issued[(first != second).any(axis=1)]
    assert cut < changed.min() <= cut + pd.Timedelta(weeks=5)


def test_a_horizon_sets_the_delay_where_there_is_one_date(rng):
    y, X = hub(rng, places=1, weeks=100)
    X = X[["issued"]].assign(horizon=(X.due - X.issued).dt.days // 7)
    report = audit(y[:200] + 1, normal(200), X[:200], X.issued[:200])
    first, second = (
        report.recalibrate(normal(200), X[200:], y=observed, time=X.issued[200:]).quantiles
        for observed in (y[200:], y[200:] + 30 * (np.arange(200) >= 80))
    )
    assert (first != second).any(axis=1).argmax() >= 80 + 4 * 5


def test_bounds_are_kept_unless_the_new_rows_leave_them(rng):
    mean = rng.uniform(2, 5, 500)
    report = audit(np.abs(rng.normal(mean, 2)), normal(500, mean, 0.5))
    assert report.recalibrate(normal(2, [0.1, 3], 0.5)).quantiles.min() == 0
    assert report.recalibrate(normal(1, -20, 0.5)).quantiles.max() < -10
    shares = audit(rng.normal(0.7, 0.4, 500).clip(0, 1), normal(500, 0.7, 0.1))
    assert shares.recalibrate(normal(1, 0.95, 0.1)).quantiles.max() == 1


def test_a_joint_forecast_is_corrected_together_or_target_by_target(rng):
    y = rng.multivariate_normal([0, 0], [[4, 3], [3, 4]], 1200)
    f = JointGaussianForecast(np.zeros((600, 2)), np.ones((600, 2)))
    report = audit(pd.DataFrame(y[:600], columns=["a", "b"]), f)
    assert list(report.to_dict()["targets"]) == ["a", "b"]
    assert metrics.coverage(y[600:], report.recalibrate(f)) == pytest.approx(0.9, abs=0.04)
    _, second = report.recalibrate([f.marginal(0), f.marginal(1)])
    assert metrics.coverage(y[600:, 1], second) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda y, f: audit(f, y), "observations come first"),
        (lambda y, f: audit(y[:-1], f), "y has 49 rows"),
        (lambda y, f: audit(y, f, time=range(3)), "time has 3 rows"),
        (lambda y, f: audit(y, f, by="shop"), "each of by"),
        (lambda y, f: audit(y, f, bounds=(0, None)), "within the bounds"),
        (lambda y, f: audit(y, f, delay=2), "needs time"),
        (lambda y, f: audit(np.c_[y, y], [f]), "2 columns"),
        (lambda y, f: audit(y, f).recalibrate(ClassForecast([0.5])), "forecast must be"),
        (lambda y, f: audit(y, f).recalibrate(f, y=y[:3]), "y has 3 rows"),
        (lambda y, f: compare(y, {"a": f}), "two or more"),
        (lambda y, f: compare(y, {"a": f, "b": f, "c": f[:5]}, rows={"c": [0]}), "has 1 rows"),
    ],
)
def test_bad_input_is_named(rng, call, message):
    with pytest.raises(ValueError, match=message):
        call(rng.normal(size=50), normal(50))


def test_models_are_ranked_and_one_with_few_rows_cuts_no_other(rng):
    scale = np.repeat([1, 100], [100, 400])
    y = rng.normal(size=500) * scale
    models = {"wide": normal(500, 0, 3 * scale), "right": normal(500, 0, scale)}
    models |= {"near": normal(500, 0, 1.02 * scale), "local": normal(100, 0, 6)}
    report = compare(
        y, models, pd.DataFrame({"scale": scale}), by="scale", rows={"local": range(100)}
    )
    assert {report.best, *report.tied_with_best} == {"right", "near"}
    assert report.table.rows.tolist() == [500, 500, 500, 100]
    # Relative skill, from its definition: pairs are compared on the rows that both have.
    scores = {n: metrics.check_score(y[: len(f)], f, average=False) for n, f in models.items()}
    skill = [
        np.prod([a[: len(b)].mean() / b[: len(a)].mean() for b in scores.values()]) ** 0.25
        for a in scores.values()
    ]
    assert report.table.relative_score.tolist() == pytest.approx(np.divide(skill, skill[0]))
    assert report.table.score.idxmin() == "local"  # only because its rows are easy
    lines = str(report).splitlines()
    assert [line.split()[0] for line in lines[-6:-4]] == ["wide", "local"]
    assert "local forecasts only 100 of the 500 rows" in str(report)
    small, large = report.to_dict()["by"]
    assert (small["group"], large["scores"]["local"]) == ({"scale": 1}, None)
    assert large["scores"]["wide"] == pytest.approx(scores["wide"][100:].mean())


@pytest.mark.parametrize("dated", [False, True])
def test_equally_good_models_whose_widths_wander_have_no_winner(dated):
    runs, winners, zeros = 30, 0, np.zeros(600)
    X = pd.DataFrame({"day": pd.date_range("2020", periods=600)}) if dated else None
    for rng in map(np.random.default_rng, range(runs)):
        log_stds = lfilter([0.125], [1, -0.95], rng.normal(size=(2, 800)))[:, 200:]
        models = {
            name: normal(600, zeros, np.exp(s)) for name, s in zip("ab", log_stds, strict=True)
        }
        winners += not compare(rng.normal(size=600), models, X).tied_with_best
    assert winners <= binom.ppf(0.99, runs, 0.05)


def test_the_comparison_shows_every_model_by_its_whole_name(rng):
    names = ["模型一", "_hidden $x$", "long " * 12 + "name", *"abcde"]
    models = {n: GaussianForecast(np.zeros(60), np.full(60, k + 1)) for k, n in enumerate(names)}
    page = BeautifulSoup(compare(rng.normal(size=60), models).to_html(), "html.parser")
    assert [image["alt"] for image in page.select("img")] == names
    assert len(page.select("svg")) == len(names)
