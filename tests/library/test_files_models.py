"""Models are compared on the same rows and levels, however their predictions were saved."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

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
        errors = found.forecasts[name].quantiles - found.y[:, None]
        np.testing.assert_allclose(errors, [[-width, width]] * count)


def lengthened(table):
    return table.drop(columns="mean").melt(
        [n for n in table if n not in [*Q, "mean"]], var_name="quantile"
    )


def test_files_are_matched_by_their_keys(compare, rows):
    new = model(rows, 2)[2:].sample(frac=1, random_state=0).assign(**{"q0.5": rows.y})
    third = lengthened(model(rows, 3)[:-1].assign(model="ours"))
    found = compare(time="t", group="shop", old=model(rows, 1), new=new, third=third)
    assert_paired(found, 7, old=1, new=2, third=3)
    np.testing.assert_array_equal(found.time, rows.t[2:-1])
    assert (found.clusters.tolist(), list(found.features)) == (rows.shop[2:-1].tolist(), [])
    notes = " ".join(found.notes)
    assert "old: 3 rows were left out, of 10" in notes
    assert "new: the levels 0.5 were left out" in notes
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


def test_a_gaussian_is_taken_at_the_levels_of_the_others(compare, rows):
    found = compare(old=model(rows, 1), new=rows.assign(mean=rows.y, std=2 / norm.ppf(0.9)))
    assert_paired(found, 10, old=1, new=2)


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
        (lambda new: new.assign(t=new.t + 10), "'t' has no value in common .* --keys"),
        (lambda new: new.rename(columns={"q0.1": "q0.2"}), "two levels in common"),
        (lambda new: pd.concat([new, new[:1]]), "rows 2 and 12 have the same 'shop', 't'"),
        (lambda new: new[["shop", "t"]].assign(y=[0, 1] * 5, prob=0.5), "predicts the classes"),
        (None, "it holds one model"),
    ],
)
def test_what_cannot_be_paired_is_refused(compare, rows, change, message):
    others = {"new": change(model(rows, 2))} if change else {}
    with pytest.raises(ValueError, match=message):
        compare(old=model(rows, 1), **others)
