"""Models are compared on the same rows and levels, however their predictions were saved."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from calibthesis.files import read_models

Q = ["q0.1", "q0.9"]


@pytest.fixture
def compare(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def compare(**keywords):
        """Each data frame among the keywords is saved as a file of that name."""
        names = [name for name, value in keywords.items() if isinstance(value, pd.DataFrame)]
        for name in names:
            keywords.pop(name).to_csv(f"{name}.csv", index=False)
        return read_models([f"{name}.csv" for name in names], "y", **keywords)

    return compare


@pytest.fixture
def rows(rng):
    return pd.DataFrame({"shop": ["a", "b"] * 5, "t": np.arange(10) // 2, "y": rng.normal(size=10)})


def model(rows, width):
    """Its quantiles give away which row they belong to."""
    return rows.assign(**{"q0.1": rows.y - width, "q0.9": rows.y + width, "mean": rows.y * width})


def assert_paired(found, count, **widths):
    assert (len(found), list(found.forecasts)) == (count, list(widths))
    for name, width in widths.items():
        y = found.y[found.rows.get(name, slice(None))]
        errors = found.forecasts[name].quantiles - y[:, None]
        np.testing.assert_allclose(errors, [[-width, width]] * len(y))


def lengthened(table):
    return table.drop(columns="mean").melt(
        [n for n in table if n not in [*Q, "mean"]], var_name="quantile"
    )


def test_files_are_matched_by_their_keys(compare, rows):
    new = model(rows, 2)[1:].sample(frac=1, random_state=0).assign(**{"q0.5": rows.y})
    third = lengthened(model(rows, 3)[:-1].assign(model="ours"))
    found = compare(time="t", group="shop", old=model(rows, 1), new=new, third=third)
    assert_paired(found, 8, old=1, new=2, third=3)
    np.testing.assert_array_equal(found.time, rows.t[1:-1])
    assert (found.clusters.tolist(), list(found.features)) == (rows.shop[1:-1].tolist(), [])
    notes = " ".join(found.notes)
    assert "old: 2 rows were left out, of 10" in notes
    assert "new: the levels 0.5 were left out, as not given by 'old', 'third'" in notes
    assert "matched on 'shop', 't'" in notes


@pytest.mark.parametrize("shape", [pd.DataFrame.copy, lengthened])
@pytest.mark.parametrize(("column", "options"), [("model_id", {}), ("by", {"model_column": "by"})])
def test_a_model_column(compare, rows, shape, column, options):
    parts = [model(rows, 1).assign(**{column: "z"}), model(rows, 2)[::-1].assign(**{column: "a"})]
    table = shape(pd.concat(parts))
    assert_paired(compare(**options, both=table), 10, z=1, a=2)
    rows.to_csv("truth.csv", index=False)
    found = compare(**options, truth="truth.csv", baseline="a", both=table.drop(columns="y"))
    assert_paired(found, 10, a=2, z=1)


@pytest.mark.parametrize("names", ["{}_q0.1 {}_q0.9", "q10_{} q90_{}", "{}-lo-80 {}-hi-80"])
def test_models_side_by_side(compare, rows, names):
    table = rows[["y"]].assign(x=1, m10=0, model=rows.shop)
    for name, width in {"m10": 2, "m1": 1}.items():
        table[names.format(name, name).split()] = model(rows, width)[Q]
    table.iloc[0, -2:] = np.nan
    found = compare(ignore="model", both=table)
    assert_paired(found, 9, m10=2, m1=1)
    assert list(found.features) == ["x"]


def test_without_keys_rows_pair_only_in_the_same_order(compare, rows):
    old, new = (model(rows.drop(columns="t"), width) for width in (1, 2))
    assert_paired(found := compare(old=old, new=new), 10, old=1, new=2)
    assert "paired by their order" in found.notes[0]
    with pytest.raises(ValueError, match="rows 2 and 4 have the same 'shop'"):
        compare(old=old, new=new[1:])
    with pytest.raises(ValueError, match=r"row 2 observes .*, but its pair, row 2 of old\.csv"):
        compare(old=old, new=new.iloc[np.roll(range(10), 2)])


def test_forecasts_stay_as_they_were_saved(compare, rows):
    draws = rows.assign(draw_1=1, draw_2=2, draw_3=4)
    found = compare(crossed=model(rows, -1), normal=rows.assign(mean=0, std=2), draws=draws)
    crossed, normal, draws = found.forecasts.values()
    assert (crossed.n_crossed, normal.std[0], draws.samples[0].tolist()) == (10, 2, [1, 2, 4])


@pytest.mark.parametrize("keyed", [True, False])
@pytest.mark.parametrize("outputs", ["flag", "error", "flag error rank"])
def test_a_column_on_which_models_disagree_is_no_key(compare, rng, keyed, outputs):
    rows = pd.DataFrame(
        {"id": range(200), "x": rng.integers(3, size=200), "y": rng.normal(size=200)}
    )

    def saved(width):
        own = {
            "flag": rng.permutation(200) % 2,
            "error": rng.random(200),
            "rank": rng.permutation(200) // 4,
        }
        table = model(rows, width).assign(**{name: own[name] for name in outputs.split()})
        return table.sample(frac=0.98, random_state=width) if keyed else table.drop(columns="id")

    old, new = saved(1), saved(2)
    found = compare(old=old, new=new)
    assert_paired(found, len(old.index.intersection(new.index)), old=1, new=2)
    assert ("on which the models disagree" if keyed else "by their order") in found.notes[0]


def test_an_output_may_come_before_the_keys(compare, rng):
    rows = pd.DataFrame(rng.integers(2, size=(300, 30))).add_prefix("f")
    rows = rows.assign(id=range(300), y=rng.normal(size=300))
    new = model(rows, 2).assign(f0=rng.permutation(rows.f0))[:280]
    assert_paired(compare(old=model(rows, 1), new=new), 280, old=1, new=2)


def test_a_key_stays_one_though_the_others_tell_the_rows_apart(compare, rows):
    rows = rows.assign(t=range(10))
    moved = rows.assign(shop=np.where(rows.t < 7, rows.shop, "c"), y=rows.y + (rows.t >= 7))
    assert_paired(compare(old=model(rows, 1), new=model(moved, 2)), 7, old=1, new=2)


def test_a_model_of_few_rows_does_not_cut_the_others(compare, rows):
    few, one = model(rows, 3)[rows.shop == "b"][::-1], model(rows, 4)[:1]
    found = compare(few=few, old=model(rows, 1), new=model(rows, 2), one=one)
    assert_paired(found, 10, old=1, few=3, new=2)
    assert {name: own.tolist() for name, own in found.rows.items()} == {"few": [1, 3, 5, 7, 9]}
    assert "one was left out" in " ".join(found.notes)
    assert_paired(compare(few=few, old=model(rows, 1)), 5, few=3, old=1)
    found = compare(old=model(rows, 1), new=model(rows, 2), few=few, baseline="few")
    assert_paired(found, 5, few=3, old=1, new=2)


@pytest.mark.parametrize("lack", ["points", "levels", "rows and levels", "name"])
def test_a_model_that_cannot_be_compared_is_named(compare, rows, lack):
    good = [lengthened(model(rows, w).assign(model=n)) for n, w in {"a": 1, "b": 2}.items()]
    good = [pd.concat([own, own[:10].assign(quantile="q0.5")]) for own in good]
    other = {
        "points": good[0][:10].assign(model="c", quantile="NA"),
        "levels": good[0].assign(model="c").replace({"q0.1": "q0.2", "q0.9": "q0.8"}),
        "rows and levels": good[0][:20].assign(model="c").query("shop == 'a'"),
        "name": good[0][:1].assign(model="NA", quantile="NA", value="NA"),
    }[lack]
    found = compare(all=pd.concat([other, *good]))
    assert {name: f.quantiles.shape for name, f in found.forecasts.items()} == dict.fromkeys(
        "ab", (10, 3)
    )
    words = "all.csv: 1 row was skipped, as no model" if lack == "name" else "c was left out"
    assert any(note.startswith(words) for note in found.notes)


def test_a_column_of_points_beside_other_models_is_named(compare, rows):
    table = rows.assign(a_q10=0, a_q90=1, b_q10=0, b_q90=2, a_pred=0, c_pred=1)
    assert compare(all=table).notes == [
        "all.csv: 'c_pred' was not compared, as it has points alone."
    ]


def test_a_hub_has_a_folder_for_each_model(compare, rows):
    for name, width in {"team-a": 1, "team.b": 2}.items():
        (folder := Path("hub/model-output", name)).mkdir(parents=True)
        for t, own in lengthened(model(rows, width)).drop(columns="y").groupby("t"):
            own.to_csv(folder / f"{t}.csv", index=False)
    rows.to_csv("hub/truth.csv", index=False)
    for paths in ("hub", "hub/model-output", sorted(folder.parent.iterdir())):
        found = read_models(paths, "y", truth="hub/truth.csv")
        assert_paired(found, 10, **{"team-a": 1, "team.b": 2})


def test_classes_are_put_in_one_order(compare, rows):
    rows = rows.assign(y=rows.shop.map({"a": "cat", "b": "dog"}))
    found = compare(old=rows.assign(p_cat=0.75, p_dog=0.25), new=rows.assign(p_cat=0.4)[::-1])
    assert found.y.tolist() == rows.y.tolist()
    for forecast, p in zip(found.forecasts.values(), (0.75, 0.4), strict=True):
        assert forecast.classes.tolist() == ["cat", "dog"]
        assert forecast.probabilities[:, 0] == pytest.approx(p)


@pytest.mark.parametrize(
    ("names", "options"),
    [("a_prob b_prob", {}), ("prob_a prob_b", {}), ("a b", {"probabilities": ["a", "b"]})],
)
def test_rival_probabilities_of_one_event(compare, rows, names, options):
    table = rows.assign(y=[0, 1] * 5, **dict(zip(names.split(), (0.2, 0.4), strict=True)))
    found = compare(**options, both=table)
    assert {name: f.probabilities[0, 1] for name, f in found.forecasts.items()} == {
        "a": 0.2,
        "b": 0.4,
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda new: new.assign(y=new.y + 1), "the rows are not the same"),
        (lambda new: new.assign(t=new.t + 10, y=0), "'t' has no value in common .* --keys"),
        (lambda new: new.rename(columns={"q0.1": "q0.2"}), "two levels in common"),
        (lambda new: pd.concat([new, new[:1]]), "rows 2 and 12 have the same 'shop', 't'"),
        (lambda new: new[["shop", "t"]].assign(y=[0, 1] * 5, prob=0.5), "predicts the classes"),
        (lambda new: new[["t"]].assign(y=range(10), pred=1, conf=0.5), "its own top label"),
        (None, "it holds one model"),
    ],
)
def test_what_cannot_be_paired_is_refused(compare, rows, change, message):
    others = {"new": change(model(rows, 2))} if change else {}
    with pytest.raises(ValueError, match=message):
        compare(old=model(rows, 1), **others)
