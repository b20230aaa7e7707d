import json
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from calibthesis.cli import main
from calibthesis.files import FeatureSchema, SavedModel, encode_saved_model
from calibthesis.quantile import AutoQuantileRegressor

COMMAND = ["forecast", "train.csv", "--target", "y", "--new", "new.csv", "--epochs", "3"]


@pytest.fixture
def rows(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(
        {
            "day": pd.date_range("2024-01-01", periods=30).repeat(4),
            "shop": ["a", "b"] * 60,
            "unit price": rng.uniform(size=120),
            "kind": rng.choice(["=cheap", "dear"], 120),
        }
    )
    table["y"] = rng.normal(table["unit price"] + 10 * (table.kind == "dear"), 0.1)
    return table.sample(frac=1, random_state=0, ignore_index=True)


def test_columns_are_matched_by_name_and_audit_reads_the_result(rows, capsys):
    train, new = rows[:90].copy(), rows[90:].iloc[:, ::-1].rename(columns=str.upper)
    train.loc[:1, "y"] = train.loc[5:6, "unit price"] = np.nan
    train.to_csv("train.csv")
    new.assign(code="007").to_csv("new.csv", sep=";", decimal=",", index=False)
    assert main([*COMMAND, "--out", "out.xlsx", "--group", "shop"]) == 0
    printed = capsys.readouterr().out
    assert "on 88 rows, from day, kind, unit price." in printed
    assert "2 rows with no target were dropped" in printed
    assert "y, out of fold: " in printed

    out = pd.read_excel("out.xlsx", dtype={"code": str})
    assert list(out)[:6] == [*new, "code"]
    assert (out.KIND.tolist(), set(out.code)) == (new.KIND.tolist(), {"007"})
    assert out["UNIT PRICE"].tolist() == pytest.approx(new["UNIT PRICE"].tolist())
    assert (out["q0.5"] - out.Y).abs().mean() < 1  # ignoring the kind would give 5
    assert main(["audit", "out.xlsx", "--target", "y", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["coverage"] == out.Y.between(out["q0.05"], out["q0.95"]).mean()


def test_an_interrupted_fit_writes_nothing(rows, monkeypatch):
    def fit(self, X, y, groups):
        assert list(X) == ["kind", "shop", "unit price"]  # the new rows lack the day
        raise KeyboardInterrupt

    monkeypatch.setattr(AutoQuantileRegressor, "fit", fit)
    rows.to_csv("train.csv", index=False, date_format="%d/%m/%Y")
    rows.drop(columns=["day", "y"]).to_csv("new.csv", index=False)
    assert main([*COMMAND, "--out", "out.csv", "--time", "Day"]) == 130
    assert not Path("out.csv").exists()


def test_with_time_the_backtest_is_shown_and_corrects_new_rows(rows, rng, capsys):
    x = rng.uniform(size=300)
    level = 3 * np.minimum(np.arange(300) / 200, 1)
    table = pd.DataFrame({"t": np.arange(300), "x": x, "y": rng.normal(x + level, 0.5)})
    table[:240].sample(frac=1, random_state=0).to_csv("train.csv", index=False)
    table[240:].to_csv("new.csv", index=False)
    assert main([*COMMAND, "--out", "out.csv", "--time", "t", "--no-series", "--save", "m"]) == 0
    printed = capsys.readouterr()
    assert "These 120 rows were forecast from earlier ones alone" in printed.out
    assert "for the earlier targets' own quantiles" in printed.out
    assert "miscalibrated" in printed.out
    assert not printed.err  # no progress bars
    out = pd.read_csv("out.csv")
    assert out.y.between(out["q0.05"], out["q0.95"]).mean() >= 0.75
    assert main(["forecast", "--model", "m", "--new", "new.csv", "--out", "later.csv"]) == 0
    assert pd.read_csv("later.csv").equals(out)


def monthly(rng, count):
    """Five years of rising, seasonal series of very unlike size."""
    step, shop = np.divmod(np.arange(60 * count), count)
    usual = rng.lognormal(8, 1.5, count)[shop] * (1 + 0.02 * step)
    usual *= 1 + 0.2 * np.sin(step * np.pi / 6 + shop)
    month = pd.date_range("2020-01-01", periods=60, freq="MS")[step]
    rows = pd.DataFrame({"month": month, "shop": shop, "y": usual * rng.normal(1, 0.03, len(step))})
    rows[step < 48].sample(frac=1, random_state=0).to_csv("train.csv", index=False)
    rows[step >= 48].to_csv("new.csv", index=False)
    return rows


def test_each_of_147_series_gets_its_own_forecast(rows, rng, capsys):
    monthly(rng, 147)
    assert main([*COMMAND, "--out", "out.csv", "--time", "month"]) == 0
    found = "Found 147 series by shop. A step is one month, with a season of 12 steps."
    assert found in capsys.readouterr().out
    out = pd.read_csv("out.csv")
    assert (out["q0.5"] / out.y).between(0.75, 1.25).all()


def test_rising_seasonal_series_are_covered_and_beat_last_year(rows, rng, capsys):
    last_year = monthly(rng, 10).y.to_numpy()[-240:-120]
    assert main([*COMMAND, "--out", "out.csv", "--time", "month", "--series", "SHOP"]) == 0
    printed, out = capsys.readouterr().out, pd.read_csv("out.csv")
    assert "up to 12 steps ahead" in printed
    own, naive = re.search(r"Check score (\S+), against (\S+) for the naive", printed).groups()
    assert float(own) < float(naive)
    assert out.y.between(out["q0.05"], out["q0.95"]).mean() > 0.85
    assert ((out["q0.95"] - out["q0.05"]) / out.y).mean() < 0.3  # the noise alone needs 0.1
    assert (out["q0.5"] - out.y).abs().mean() < (last_year - out.y).abs().mean()


def test_a_saved_series_model_looks_as_far_ahead_as_each_run_asks(rows, rng, capsys):
    monthly(rng, 3)
    assert main([*COMMAND, "--out", "a.csv", "--time", "month"]) == 0
    assert main(["forecast", "train.csv", "--target", "y", "--time", "month", "--save", "m"]) == 0
    later = ["forecast", "--model", "m", "--new", "new.csv", "--out", "b.csv"]
    assert main(later) == 0
    assert Path("a.csv").read_bytes() == Path("b.csv").read_bytes()
    Path("new.csv").write_text("month,shop\n2024-03-01,1\n2024-01-01,7")
    capsys.readouterr()
    assert main(later) == 0
    printed = capsys.readouterr().out
    assert "up to 3 steps ahead" in printed
    assert "No earlier value of the series is known for 1 new row" in printed
    assert pd.read_csv("b.csv")["q0.5"][0] == pytest.approx(pd.read_csv("a.csv")["q0.5"][7])


def test_events_are_not_taken_for_series(rows, features, rng, capsys):
    rows["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(4e6, size=120), "s")
    rows.to_csv("train.csv", index=False)
    assert main(["forecast", "train.csv", "--target", "y", "--time", "day", "--save", "m"]) == 130
    assert "Found no regular series" in capsys.readouterr().out
    assert features[-2:] == ["the hour of day", "the day of week of day"]


@pytest.fixture
def features(monkeypatch):
    """Stops the command at its first fit, and keeps the names of the features."""
    names = []

    def fit(self, X, y, groups):
        names.extend(X)
        raise KeyboardInterrupt

    monkeypatch.setattr(AutoQuantileRegressor, "fit", fit)
    return names


@pytest.mark.parametrize(
    ("times", "parts"),
    [
        (np.arange(120), []),
        (pd.date_range("2024-01-01", periods=120, freq="min"), []),
        (pd.date_range("2024-01-01", periods=120, freq="h"), ["hour"]),
        (pd.date_range("2024-01-01", periods=120, freq="D"), ["day of week"]),
        (pd.date_range("2024-01-01", periods=120, freq="W"), ["day of year"]),
        (pd.date_range("2024-01-01", periods=120, freq="MS"), ["day of year"]),
        (pd.date_range("2024-01-01", periods=120, freq="YE"), []),
    ],
)
def test_time_gives_only_the_cycles_that_have_come_round(rows, features, times, parts):
    table = pd.DataFrame({"t": times, "y": rows.y})
    table.to_csv("train.csv", index=False)
    table.to_csv("new.csv", index=False)
    assert main([*COMMAND, "--out", "out.csv", "--time", "t", "--no-series"]) == 130
    assert features == ([f"the {part} of t" for part in parts] or ["constant"])


def test_new_rows_unlike_the_training_rows_are_counted(rows, features, capsys):
    rows.to_csv("train.csv", index=False)
    new = rows[:6].assign(shop=["A", "B", "A", "c", "a", None])
    new.loc[:1, "unit price"], new.loc[1:3, "day"] = [-1, 2], pd.Timestamp("2025-01-01")
    new.to_csv("new.csv", index=False)
    main([*COMMAND, "--out", "out.csv"])
    printed = capsys.readouterr().out
    assert "in 4 rows of 6, a feature is outside its range" in printed
    assert "'day' (3), 'unit price' (2)" in printed
    assert "in 3 rows, 'shop' differs from a known label only by case, as 'A' from 'a'" in printed
    assert "'shop' has labels not seen in training, such as 'c'" in printed
    rows.to_csv("new.csv", index=False)
    main([*COMMAND, "--out", "out.csv"])
    assert "new.csv:" not in capsys.readouterr().out


def test_a_saved_model_reads_and_predicts_as_the_run_that_saved_it(rows):
    rows = rows.assign(shop=["01", "1"] * 60, weight=["1,200", "2,500", "3,100"] * 40)
    form = {"index": False, "sep": ";", "decimal": ",", "date_format": "%d/%m/%Y"}
    rows.to_csv("train.csv", **form)
    rows[rows.day.dt.day.between(2, 12)].to_csv("new.csv", **form)  # either could be the month
    reading = ["--text", "shop", "--dates", "day-first", "--decimal", "comma"]
    fit = [*COMMAND, *reading, "--levels", "0.2", "0.8", "--save", "m", "--out", "a.csv"]
    assert main(fit) == 0
    Path("train.csv").unlink()
    later = ["forecast", "--model", "m", "--new", "new.csv", "--out", "b.csv"]
    assert main(later) == 0
    assert Path("a.csv").read_bytes() == Path("b.csv").read_bytes()
    assert main([*later, "--levels", "0.2", "0.9"]) == 0
    assert pd.read_csv("b.csv")["q0.2"].equals(pd.read_csv("a.csv")["q0.2"])
    assert "q0.9" in pd.read_csv("b.csv")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda good: good[:-1], "truncated or damaged"),
        (lambda good: good[:20], "truncated or damaged"),
        (lambda good: good[:90] + b"?" + good[91:], "truncated or damaged"),
        (lambda good: good.replace(b"model 2", b"model 3"), "version 3"),
        (lambda good: good, "holds no model"),
        (lambda good: good.replace(b"model 2", b"model 1"), "truncated or damaged"),
        (lambda good: pickle.dumps([]), "not a model"),
        (lambda good: b"", "not a model"),
    ],
)
def test_a_spoilt_model_gets_one_line(rows, capsys, spoil, message):
    inputs = FeatureSchema("train.csv", {}, None, [], {}, {})
    Path("m").write_bytes(spoil(encode_saved_model(SavedModel("y", None, [0.1, 0.9], inputs, {}))))
    rows.to_csv("new.csv")
    assert main(["forecast", "--model", "m", "--new", "new.csv", "--out", "out.csv"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("options", "missing"),
    [
        ("", "TRAIN, --target, --new, --out"),
        ("t.csv --target y --save m --new n.csv", "--out"),
        ("--model m", "--new, --out"),
    ],
)
def test_missing_options_are_named(capsys, options, missing):
    assert main(["forecast", *options.split()]) == 1
    assert f"needs {missing};" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("new", "options", "message"),
    [
        ("x\n1", "", "lacks 'g', 'one'"),
        ("x,g,one\n1,a,1\nhigh,a,1", "", "column 'x', row 3 has 'high'"),
        ("x,g,one\n2024-01-01,a,1", "", "holds dates, but in train.csv it holds numbers"),
        ("x,g,one,Q0.5\n1,a,1,0", "", "already has a column 'Q0.5'"),
        ("x\n1", "--ignore x g one", "no columns to predict from"),
        ("x\n1", "--levels 5 95", "strictly between 0 and 1"),
        ("x\n1", "--levels 0.5", "two levels or more"),
        ("x\n1", "--time g", "--time takes dates or numbers"),
        ("x,g\n1,a", "--time one", "more distinct times"),
        ("x\n1", "--time y", "is the target"),
        ("x\n1", "--series g", "needs --time"),
        ("x\n1", "--time x --series g --group g", "cannot go with --group"),
        ("x\n1", "--time x --series y", "cannot name the target"),
        ("x\n1", "--time x --series shop", "no column 'shop'"),
        ("g,one\na,1", "--time x --series one", "lacks 'x'"),
        ("x,g,one\n1,a,1", "--time one --series g", "not regular series by ['g']"),
        ("x,g,one\n1e15,a,1", "--time x", "too far ahead"),
        ("x\n1", "--group one", "holds one group"),
        ("x\n1", "--group g", "column 'g', row 2 is empty"),
        ("x\n1", "--save train.csv", "is also an input"),
        ("x\n1", "--save out.csv", "is also another output"),
        ("x\n1", "--model m", "TRAIN is for fitting"),
        ("x\n1", "--out train.csv", "is also an input"),
        ("x\n1", "--out ./new.csv", "is also an input"),
    ],
)
def test_bad_input_is_refused_before_the_fit(rows, monkeypatch, capsys, new, options, message):
    monkeypatch.delattr(AutoQuantileRegressor, "fit")
    train = pd.DataFrame({"y": range(30), "x": range(30), "g": ["", *"a" * 29], "one": 1})
    train.to_csv("train.csv", index=False)
    Path("new.csv").write_text(new)
    assert main([*COMMAND, "--out", "out.csv", *options.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert sorted(path.name for path in Path().iterdir()) == ["new.csv", "train.csv"]
