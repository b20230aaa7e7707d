"""Predictions in any published shape load as the same forecast, and are written back."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from calibthesis import ClassForecast, JointSampleForecast, QuantileForecast
from calibthesis.files import (
    check_outputs,
    encode_corrected,
    read_new_predictions,
    read_predictions,
)

LEVELS = [0.1, 0.5, 0.9]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, table):
    Path(name).write_text(table if isinstance(table, str) else table.to_csv(index=False), "utf-8")


def loaded(table, target="y", **options):
    save("in.csv", table)
    return read_predictions("in.csv", target, **options)


def renewed(table, new, **options):
    save("new.csv", new)
    return read_new_predictions("new.csv", loaded(table, **options))


def written(new, corrected):
    return encode_corrected(new, corrected, Path("out.csv")).decode("utf-8-sig")


@pytest.fixture
def wide(rng):
    keys = {
        "shop": ["01", "02", "ALL"] * 4,
        "day": np.repeat([f"2024-01-{d}" for d in range(13, 17)], 3),
    }
    quantiles = np.sort(rng.normal(size=(12, 3))).round(4)
    return pd.DataFrame(
        keys | {"y": rng.normal(size=12).round(4)} | dict(zip(LEVELS, quantiles.T, strict=True))
    )


def lengthened(wide, level="level", value="value"):
    keys = [name for name in wide if isinstance(name, str)]
    return wide.melt(keys, var_name=level, value_name=value)


def assert_holds(found, wide):
    assert found.layouts[0].levels == tuple(LEVELS)
    order = np.argsort(found.y)
    expected = wide.sort_values("y")
    np.testing.assert_array_equal(found.y[order], expected.y)
    np.testing.assert_array_equal(found.forecast.quantiles[order], expected[LEVELS])
    assert found.features.shop[order].tolist() == expected.shop.tolist()


@pytest.mark.parametrize(
    ("names", "options"),
    [
        ("q0_1 q0_5 q0_9", {}),
        ("value.0.1 value.0.5 value.0.9", {}),
        ("ETS-lo-80 ETS-median ETS-hi-80", {}),  # Nixtla
        ("sales_q0.100 sales_q0.500 sales_q0.900", {}),  # darts
        ("p10 p50 p90", {}),  # GluonTS
        ("lower_80 median upper_80", {}),
        ("80%_lower .median 80%_upper", {}),  # fable
        ("NHITS_ql0.1 NHITS_ql0.5 NHITS_ql0.9", {}),  # neuralforecast
        ("a_0.1 a_0.5 a_0.9", {"model": "A"}),
    ],
)
def test_wide_names(wide, names, options):
    assert_holds(
        loaded(wide.rename(columns=dict(zip(LEVELS, names.split(), strict=True))), **options), wide
    )


def test_an_interval_takes_its_stated_coverage():
    prophet = "y,trend_lower,trend_upper,yhat_upper,yhat_lower,yhat\n1,0,0,4,0,2\n"
    (layout,) = loaded(prophet, coverage=0.8).layouts
    assert (layout.sources, layout.levels) == (["yhat_lower", "yhat_upper"], (0.1, 0.9))


def test_draws_as_darts_names_them():
    assert loaded("y,s1,s2,y_s0,y_s1\n1,5,6,7,8\n").forecast.samples.tolist() == [[7, 8]]


@pytest.mark.parametrize(
    ("level", "value", "options"),
    [
        ("quantile_level", "predicted", {}),
        (".quantile_levels", ".pred_quantile", {}),  # hardhat
        ("Level", "Value", {"keys": ["shop", "day"]}),
        ("alpha", "estimate", {"level_column": "alpha", "value_column": "estimate"}),
    ],
)
@pytest.mark.parametrize("spell", [str, lambda p: 100 * p, "q{}".format])
def test_a_long_table_in_any_order_is_its_wide_one(wide, level, value, options, spell):
    table = lengthened(wide, level, value).sample(frac=1, random_state=0)
    table[level] = table[level].map(spell)
    found = loaded(table.assign(id=range(len(table))), **options)
    assert_holds(found, wide)
    assert f"({value} by {level})" in found.description


def test_a_hub_table_skips_other_types_and_joins_its_truth(wide):
    hub = lengthened(wide.drop(columns="y"), "output_type_id").assign(output_type="quantile")
    others = hub[:5].assign(output_type="pmf", output_type_id="large_increase")
    truth = wide[["day", "shop", "y"]].iloc[::-1].replace({"01": "1"}).rename(columns=str.upper)
    truth["DAY"] = pd.to_datetime(truth.DAY).dt.strftime("%d/%m/%Y")
    save("truth.csv", pd.concat([truth[:-1], truth[:2].assign(SHOP=["x", "z"])]))
    found = loaded(pd.concat([others, hub]), truth="truth.csv")
    assert_holds(found, wide[1:])
    notes = " ".join(found.notes)
    assert "5 rows were skipped, as of another type than quantile: 'pmf'" in notes
    assert "matched on 'shop', 'day'; 1 forecast and 2 observations had no match" in notes
    assert found.dropped == 1


def test_truth_keeps_a_row_that_totals_the_others_and_matches_instants():
    save("truth.csv", "place,y\na,3\nb,4\nc,5\nall,12\n")
    assert loaded("place,mean,std\nall,11,1\n", truth="truth.csv").y.tolist() == [12]
    save("truth.csv", "at,y\n2024-01-01T10:00Z,1\n2024-01-01T12:00Z,2\n")
    assert loaded("at,mean,std\n2024-01-01T12:00+02:00,0,1\n", truth="truth.csv").y == [1]


def test_long_draws_may_be_numbered_on():
    rows = "a,sample,1,-1,0 a,sample,2,1, b,sample,3,2, b,sample,4,4,3"
    table = f"s,output_type,output_type_id,value,y {rows}".replace(" ", "\n")
    found = loaded(table)
    assert (found.forecast.samples.tolist(), found.y.tolist()) == (
        [[-1, 1], [2, 4]],
        [0, 3],
    )


def test_a_rare_gap_costs_a_forecast_and_a_common_one_a_level(wide):
    table = lengthened(wide)
    found = loaded(table[1:])
    assert_holds(found, wide[1:])
    assert "1 forecast was left out" in found.notes[0]
    found = loaded(table[6:])
    assert (len(found), found.layouts[0].levels) == (12, (0.5, 0.9))
    assert "the levels 0.1 were left out" in found.notes[0]


@pytest.mark.parametrize("names", ["level value", "sample_id prediction"])
def test_features_named_like_a_long_table_stay_features(wide, names):
    index, value = names.split()
    table = wide.assign(y=[0, 1] * 6, shop="a", day=1, **{index: range(12), value: 1})
    found = loaded(table)
    assert (len(found), {index, value} <= set(found.features)) == (12, True)


def test_time_and_group(wide):
    found = loaded(wide, time="Day", group="shop")
    np.testing.assert_array_equal(found.time, pd.to_datetime(wide.day))
    assert (found.clusters.tolist(), list(found.features)) == (wide.shop.tolist(), [])


def test_rows_without_a_forecast_are_dropped_and_counted():
    found = loaded("y,q0.1,q0.9\n7,,\n1,0,4\n,4,6\n8,NA,NA\n")
    assert (found.y.tolist(), found.dropped) == ([1], 3)
    assert "2 rows with no forecast were dropped" in found.notes[1]


def test_one_model_is_chosen_by_its_rows(wide):
    both = pd.concat([wide.assign(model="a", y=0), wide.assign(model="b")])
    assert_holds(loaded(lengthened(both), model="b"), wide)
    assert "2 values of 'model' are taken together" in loaded(both).notes[0]


@pytest.mark.parametrize(
    ("content", "options", "classes", "y", "first_row"),
    [
        ("y,prob 1,.75 0,.5", {}, [0, 1], [1, 0], [0.25, 0.75]),
        ("y,proba_1 1.0,75% 0.0,50%", {}, [0, 1], [1, 0], [0.25, 0.75]),
        ("y,y_prob TRUE,75 false,5", {}, ["false", "true"], ["true", "false"], [0.25, 0.75]),
        ("y,p_cat cat,.75 dog,.5", {}, ["dog", "cat"], ["cat", "dog"], [0.25, 0.75]),
        ("y,prob >50K,.75 <=50K,.5", {}, ["<=50K", ">50K"], [">50K", "<=50K"], [0.25, 0.75]),
        ("y,s a,.75 b,.5", {"probabilities": "s=a"}, ["b", "a"], ["a", "b"], [0.25, 0.75]),
        ("y,proba_0,proba_1 b,.25,.75 a,1,0", {}, ["a", "b"], ["b", "a"], [0.25, 0.75]),
        ("y,p_0,p_1 10.5,.25,.75 2.5,1,0", {}, ["2.5", "10.5"], ["10.5", "2.5"], [0.25, 0.75]),
        ("y,p_EU,p_NA NA,.25,.75 EU,1,0", {}, ["EU", "NA"], ["NA", "EU"], [0.25, 0.75]),
        ("y,p_EU,p_US US,.25,.75 NA,1,0 EU,1,0", {}, ["EU", "US"], ["US", "EU"], [0.25, 0.75]),
        ("y,p_0,p_1,p_2 1,.1,.8,.1 2,0,0,1", {}, [0, 1, 2], [1, 2], [0.1, 0.8, 0.1]),
        ("y,x,cat,dog dog,.3,.25,.75 cat,.4,1,0", {}, ["cat", "dog"], ["dog", "cat"], [0.25, 0.75]),
        ("y,prob,pred 1,.75,1 0,.4,0 0,.6,1", {}, [0, 1], [1, 0, 0], [0.25, 0.75]),
        ("y,u,v 1,.25,.75 0,1,0", {"probabilities": ["u", "v"]}, [0, 1], [1, 0], [0.25, 0.75]),
        ("y,p_b,p_a,p_value A,25,75,.3 b,100,0,.1", {}, ["b", "A"], ["A", "b"], [0.25, 0.75]),
        (
            "y,.pred_class,.pred_a,.pred_b,.pred_c b,a,.33,.33,.33 a,a,1,0,0",
            {},
            ["a", "b", "c"],
            ["b", "a"],
            [1 / 3] * 3,
        ),
    ],
)
def test_probabilities_of_classes(content, options, classes, y, first_row):
    found = loaded(content.replace(" ", "\n"), **options)
    forecast = found.forecast
    assert (forecast.classes.tolist(), found.y.tolist()) == (classes, y)
    assert forecast.probabilities[0] == pytest.approx(first_row)


@pytest.mark.parametrize("side", ["1", "2"])
def test_ties_are_dropped_and_the_other_side_is_no_feature(rng, side):
    p, won = rng.uniform(size=30), np.r_[0.5, 0.5, rng.integers(2, size=28)]
    games = pd.DataFrame(
        {"prob1": p, "prob1_outcome": won, "prob2": 1 - p, "prob2_outcome": 1 - won}
    )
    found = loaded(games, target=f"prob{side}_outcome")
    assert found.forecast.probabilities[:, 1] == pytest.approx(games[f"prob{side}"][2:])
    assert (found.dropped, found.y.tolist()) == (2, games[f"prob{side}_outcome"][2:].tolist())
    assert "2 rows were tied" in found.notes[0]
    assert not any("outcome" in name for name in found.features)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("y,yhat_lower,yhat_upper 1,0,4", {}, "'yhat_lower', 'yhat_upper' bound .* --coverage"),
        ("y,p5,p10 11,0,.07 9,.02,.8", {}, "like probabilities of thresholds"),
        ("y,fit 1,2 2,3", {}, "--point fit"),
        ("y,Q1,median,Q3 1,0,1,2", {}, "--quantiles Q1=0.25 median=0.5 Q3=0.75$"),
        ("y,q1,q5,q9 1,0,1,2 0,0,1,2", {}, "deciles, pass --quantiles q1=0.1 q5=0.5 q9=0.9$"),
        ("y,p10,p20,p70 1,5,3,2 0,4,6,2", {}, "out of order in every row"),
        ("y,p_0,p_1,p_2 1,.8,.1,.1 2,.1,.8,.1", {}, "--probabilities p_0=1 p_1=2 p_2=3"),
        ("y,home,away H,.9,.1 A,.1,.9", {}, "COL=CLASS"),
        ("y,score a,.1 b,.7", {}, "--probabilities, from 'score'$"),
        ("y,k,v 1,1,0 1,2,4 2,1,0 2,2,5", {}, "--level-column or --draw-column$"),
        ("y,s0,s1 1,2,3", {}, "no predictions"),
        ("y,radius_mean,radius_std 1,2,3", {}, "by 'radius'; name one with --model$"),
        ("y,A-lo-80,A-hi-80,B-lo-80,B-hi-80 1,0,2,0,3", {}, "'A', 'B'; .* calibthesis compare"),
        ("q5,q95 1,2", {}, "no column 'y'.* --truth"),
        ("y,level,lo,hi 1,50,0,2 1,90,0,3 2,50,0,2 2,90,0,3", {"coverage": 0.9}, "repeat for each"),
        ("s,level,value,y a,.1,0,1 a,.9,2,1 a,.9,3,1", {}, "rows 3 and 4 have the same 's', 'lev"),
        ("s,level,value,y a,.1,0,1 a,.9,2,5", {}, "row 3 has '5', unlike an earlier row"),
        ("s,level,value,y a,100,0,1 a,200,2,1", {}, "row 3 has '200', which is no level"),
        (
            "s,e,level,value,y a,1,.1,0,1 a,2,.9,2,1 b,1,.1,0,1 b,3,.9,2,1",
            {},
            "'e' varies.* --keys",
        ),
        (
            "s,mean,std a,0,1",
            {"truth": "truth.csv"},
            "rows 2 and 3 have the same 's', so a forecast",
        ),
        ("s,mean,std c,0,1", {"truth": "truth.csv"}, "'s' has no value in common"),
        ("t,mean,std a,0,1", {"truth": "truth.csv"}, "shares no column"),
        ("y,mean,std 1,0,1", {"time": "y"}, "cannot be --time"),
        ("y,mean,std,g 1,0,1,a 1,0,1,", {"group": "g"}, "row 3 is empty, but --group needs"),
        ("y,p_a,p_b a,.5,.5 b,.5,.3", {}, "sum to 0.8 in row 3"),
        ("y,prob 1,.5 0,1.2 1,.3", {}, "row 3 has '1.2', which is not a probability"),
        ("y,prob a,.9 b,.1", {}, "could be for 'a' or 'b'"),
        ("y,prob1,prob2 1,.9,.1 0,.1,.9 0,.2,.8", {}, "--probabilities"),
        ("y,s a,.1 b,.2 c,.3", {"probabilities": "s"}, "one of two classes"),
        ("y,home,away H,.9,.1 A,.1,.9", {"probabilities": ["home", "away"]}, "COL=CLASS"),
    ],
)
def test_an_unclear_table_gets_a_message_that_fits_it(content, options, message):
    save("truth.csv", "s,y\na,1\na,2\nb,3\n")
    with pytest.raises(ValueError, match=message):
        loaded(content.replace(" ", "\n"), **options)


def test_new_rows_keep_their_cells_and_places():
    rows = "id,t,y,q5,q95\n12E3,1,,0,1\n1.10,2,3,,\n\n007,3,4,2,3\n"
    new = renewed("y,t,q5,q95\n1,0,0,2\n", rows, time="t")
    np.testing.assert_array_equal([new.y, new.time], [[np.nan, 4], [1, 3]])
    assert "1 row was empty and left out, beginning with row 4" in new.notes[0]
    assert "1 row with no forecast was left empty" in new.notes[1]
    out = written(new, [QuantileForecast([[5, 6], [7, 8]], [0.1, 0.9])]).replace('"', "")
    assert out == "id,t,y,q0.1,q0.9\n12E3,1,,5,6\n1.10,2,3,,\n007,3,4,7,8\n"


def test_new_rows_are_corrected_whatever_their_target_holds():
    new = renewed("y,q5,q95\n1,0,2\n", "y,q5,q95\nsoon,0,2\n")
    assert np.isnan(new.y).all()
    assert "observations were not used" in new.notes[0]


@pytest.mark.parametrize("index", ["level", "sample_id", "output_type_id"])
def test_a_long_table_is_written_long_and_reads_back(wide, index):
    table = lengthened(wide, index)
    table = table.assign(output_type="sample") if index == "output_type_id" else table
    out = written(renewed(table, table), [QuantileForecast(wide[LEVELS] + 1, LEVELS)])
    header = [name.replace("sample_id", "quantile_level") for name in table]
    assert list(pd.read_csv(io.StringIO(out))) == header
    wide[LEVELS] += 1
    assert_holds(loaded(out), wide)


def test_probabilities_and_joint_draws_go_back_into_their_columns():
    new = renewed("y,p_a\na,.9\nb,.2\n", "id,p_a\nx,.5\n")
    assert new.y.tolist() == [None]
    assert written(new, ClassForecast([[0.75, 0.25]], ["a", "b"])) == '"id","p_a"\nx,0.75\n'
    table = "a,b,a_draw_1,b_draw_1,a_draw_2,b_draw_2\n0,0,1,2,3,4\n"
    new = renewed(table, table, target=["a", "b"])
    out = pd.read_csv(io.StringIO(written(new, JointSampleForecast(10 * new.forecast.samples))))
    pd.testing.assert_frame_equal(out, 10 * pd.read_csv(io.StringIO(table)), check_like=True)


def test_mappings_name_levels_and_classes():
    found = loaded("y,a=b,c\n1,0,2\n", quantiles={"c": 0.9, "a=b": 1e-5})
    assert (found.layouts[0].sources, found.layouts[0].levels) == (["a=b", "c"], (1e-5, 0.9))
    found = loaded("y,P(y=ham)\nham,.75\nspam,.5\n", probabilities={"P(y=ham)": "ham"})
    assert found.forecast.classes.tolist() == ["spam", "ham"]
    assert found.forecast.probabilities[0].tolist() == [0.25, 0.75]


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("target", []),
        ("target", 3),
        ("truth", pd.DataFrame()),
        ("time", ["a", "b"]),
        ("quantiles", {"q5": 5, "q95": 95}),
        ("ignore", {"a": 1}),
        ("coverage", 80),
        ("coverage", "0.8"),
        ("decimal", ","),
        ("dates", "dmy"),
    ],
)
def test_a_bad_argument_is_named(argument, value):
    with pytest.raises(ValueError, match=argument):
        loaded("y,q5,q95\n1,0,2\n", **{argument: value})


def test_several_targets_have_a_joint_forecast_or_else_a_list():
    found = loaded("a,b,a_mean,a_std,b_mean,b_std,corr\n1,2,3,1,4,1,.5\n", ["a", "b"])
    assert (found.y.tolist(), found.forecast.mean.tolist()) == ([[1, 2]], [[3, 4]])
    assert list(found.features) == []
    found = loaded("a,b,a_q5,a_q95,b_q5,b_q95\n1,2,3,4,5,6\n", ["a", "b"])
    assert [f.quantiles.tolist() for f in found.forecast] == [[[3, 4]], [[5, 6]]]


def test_new_rows_are_read_as_the_audited_ones():
    audited = loaded("y,q5,q95,size,code,age\n1,0,2,1,a,1\n2,0,2,2,b,2\n")
    save("new.csv", "q5,q95,CODE,size,other\n0,2,7,big,1\n,,8,1,1\n0,2,9,2,1\n")
    new = read_new_predictions("new.csv", audited)
    assert new.features.to_dict("list") == {"code": ["7", "9"]}
    assert "'size' was not used" in new.notes[-1]
    assert new.column("code").tolist() == [7, 9]
    assert new.column("Code", like=audited).to_frame().to_dict("list") == {"code": ["7", "9"]}


@pytest.mark.parametrize("new", ["q10,q90", "mean,std", "sample_1,sample_2"])
def test_new_rows_of_another_layout_are_refused(new):
    with pytest.raises(ValueError, match="but the audit judged 2 quantiles"):
        renewed("y,q5,q95\n1,0,2\n", f"{new}\n0,2\n")


def test_a_bound_is_refused_at_the_row_that_passes_it():
    found = loaded("y,q5,q95\n,0,2\n1,0,2\n5,0,2\n")
    found.check_bounds(1, 5)
    with pytest.raises(ValueError, match="row 4 has '5', which is beyond --max 4"):
        found.check_bounds(None, 4)


def test_crossed_columns_are_put_in_order_of_value():
    assert loaded("y,q5,q95\n1,2,0\n").quantile_columns_by_value() == ["q95=0.05", "q5=0.95"]
    assert loaded("y,q5,q95\n1,0,2\n").quantile_columns_by_value() is None


@pytest.mark.parametrize(
    ("count", "decimals", "name"), [(60, 6, "p_"), (100, 6, "q"), (50, 2, "p")]
)
def test_columns_that_sum_to_one_are_probabilities(rng, count, decimals, name):
    p = rng.dirichlet(np.full(count, 0.5), 200).round(decimals)
    found = loaded(pd.DataFrame(p).add_prefix(name).assign(y=np.arange(200) % (count - 1)))
    assert found.forecast.probabilities == pytest.approx(p / p.sum(axis=1, keepdims=True))


def test_quantiles_of_a_share_may_sum_to_one():
    assert loaded("y,q10,q90\n.1,.2,.8\n.5,.3,.7\n.6,.2,.8\n").layouts[0].levels == (0.1, 0.9)


def test_low_percentiles_that_fit_the_observations_are_read(rng):
    table = pd.DataFrame({"y": rng.normal(size=200), "q1": -2.33, "q5": -1.64})
    assert loaded(table).layouts[0].levels == (0.01, 0.05)


def test_no_column_with_a_level_is_dropped_in_silence():
    found = loaded("y,N-lo-90.0,N-lo-50.0,N-median,N-hi-50.0,N-hi-98.0\n0,1,2,3,4,5\n")
    assert (found.layouts[0].levels, found.notes) == ((0.05, 0.25, 0.5, 0.75, 0.99), [])
    (note,) = loaded("y,q0.1,q0.9,hi-99,old_q0.1,q1,2024\n0,1,2,3,4,5,6\n").notes
    assert "not judged, though named like quantiles: 'hi-99', 'old_q0.1';" in note


@pytest.mark.parametrize(
    "header",
    [",y,y ,0.1,0.9", ",y,y ,0.8,0.8 ,lower,upper", ",y,y ,0.1,0.9 month,,", "Title ,y,y ,0.1,0.9"],
)
def test_the_headers_of_sktime(header):
    save("truth.csv", "note,month,y\na,2024-02,15\nb,2024-01,10\n")
    table = f"{header} 2024-01,8,14 2024-02,9,16".replace(" ", "\n")
    found = loaded(table, truth="truth.csv")
    assert (found.y.tolist(), found.forecast.quantiles.tolist()) == ([10, 15], [[8, 14], [9, 16]])
    assert found.file_rows.tolist() == [header.count(" ") + 2, header.count(" ") + 3]
    out = written(renewed(table, table, truth="truth.csv"), found.forecast)
    assert loaded(out, truth="truth.csv").y.tolist() == [10, 15]


def test_an_index_of_numbers_is_a_key_only_if_it_is_named_as_one():
    save("truth.csv", "id,t,y\n5,7,1\n7,5,2\n")
    assert loaded(",t,mean,std\n5,5,0,1\n", truth="truth.csv").y.tolist() == [2]
    assert loaded(",mean,std\n5,0,1\n", truth="truth.csv", keys="column 1=id").y.tolist() == [1]


@pytest.mark.parametrize("keys", ["day=date", ["shop", "day=date"], {"day": "date"}])
def test_the_truth_may_have_other_names_and_several_versions(wide, keys):
    truth = wide[["day", "shop", "y"]].rename(columns={"day": "date"}).assign(as_of="2024-02-13")
    save("truth.csv", pd.concat([truth[:9], truth.assign(as_of="2024-01-20", y=wide.y[9:])]))
    found = loaded(lengthened(wide.drop(columns="y")), truth="truth.csv", keys=keys)
    assert_holds(found, wide)
    assert "the latest 'as_of' is used, so 9 rows were skipped" in found.notes[0]


def test_a_folder_is_all_of_its_files(wide):
    table = lengthened(wide).assign(level=lambda t: t.level.astype(float))
    Path("ours").mkdir()
    save("ours/a.csv", table[:20])
    table[20:].iloc[:, ::-1].to_parquet("ours/b.parquet", index=False)
    save("ours/notes.md", "")
    assert_holds(found := read_predictions("ours", "y"), wide)
    assert found.notes == ["ours: 2 files were read, and not 'notes.md'."]
    with pytest.raises(ValueError, match="is also an input"):
        check_outputs([Path("ours/a.csv")], [Path("ours")])
    save("ours/c.csv", table[:1])
    with pytest.raises(ValueError, match=r"rows 2 of a\.csv and 2 of c\.csv have the same"):
        read_predictions("ours", "y")


@pytest.mark.parametrize("names", ["predicted_label predicted", "output_type_id value", "k prob"])
def test_a_row_for_each_class_is_read_and_written(rng, names):
    classes, (index, value) = ["high", "low", "mid"], names.split()
    p = pd.DataFrame(rng.dirichlet([1, 1, 1], 9), columns=classes)
    table = p.assign(id=range(9), y=classes * 3).melt(["id", "y"], var_name=index, value_name=value)
    found = loaded(table := table.sample(frac=1, random_state=0))
    assert found.forecast.probabilities == pytest.approx(
        p.to_numpy()[found.column("id").astype(int)]
    )
    assert found.y.tolist() == [classes[int(k) % 3] for k in found.column("id")]
    corrected = ClassForecast(found.forecast.probabilities[:, ::-1], classes)
    again = loaded(written(renewed(table, table), corrected))
    assert again.forecast.probabilities == pytest.approx(corrected.probabilities)
    assert len(renewed(table, table.drop(columns="y"))) == 9


@pytest.mark.parametrize(
    "content",
    [
        "y,pred_label,confidence 0,0,.9 1,1.0,.4 2,1,.6",
        "y,label,score cat,cat,.9 dog,Dog,.4 fox,dog,.6",
        "y,predicted,prob 0,0,.9 1,1,.7 1,0,.6",
    ],
)
def test_a_top_label_forecasts_that_it_is_right(content):
    table = pd.read_csv(io.StringIO(content.replace(" ", "\n")))
    found = loaded(table)
    assert found.y.tolist() == ["right", "right", "wrong"]
    assert found.forecast.probabilities[:, 1] == pytest.approx(table.iloc[:, 2])
    corrected = ClassForecast([0.8, 0.7, 0.55], found.forecast.classes)
    again = loaded(written(renewed(table, table), corrected))
    assert again.y.tolist() == found.y.tolist()
    assert again.forecast.probabilities == pytest.approx(corrected.probabilities)


@pytest.mark.parametrize("name", ["fit", "prediction", "median", "q0.5"])
def test_points_have_no_spread_and_are_written_as_quantiles(name):
    new = renewed(table := f"y,{name}\n1,2\n3,5\n", table, point=name)
    assert (new.forecast.mean.tolist(), new.forecast.std.tolist()) == ([2, 5], [0, 0])
    again = loaded(written(new, QuantileForecast([[1, 2, 3], [4, 5, 6]], LEVELS)))
    assert (again.layouts[0].levels, again.column(name).tolist()) == (tuple(LEVELS), [2, 5])


def test_the_rows_of_other_models_are_counted():
    table = "model,y,q5,q95\na,1,0,2\nb,1,0,3\nNA,1,,\na,,0,2\na,2,0,2\n"
    assert loaded(table, model="a").file_rows.tolist() == [2, 6]
    assert "2 rows were left out of the output" in renewed(table, table, model="a").notes[0]
    assert "the 2 values of 'model'" in loaded(table).notes[0]


@pytest.mark.parametrize("n", [100, 3000])
def test_what_is_made_from_a_number_is_no_feature(rng, n):
    x, group = rng.uniform(10, 20, n), rng.integers(2, size=n)
    y, centre = x + rng.normal(size=n), x + rng.normal(scale=0.3, size=n)
    made = {
        "log": np.log(y), "residual": y - centre, "squared": (y - centre) ** 2,
        "ape": abs(1 - centre / y), "hit": abs(y - centre) < 1.3, "over": y > centre + 1.3,
        "band": np.where(y > 15, "high", "low"),
    } | ({"z": (y - centre) / rng.uniform(1, 3, n)} if n > 500 else {})  # fmt: skip
    honest = {"x": x, "group": group, "proxy": y + rng.normal(scale=0.2, size=n), "yhat": centre}
    table = pd.DataFrame({"y": y, "q0.1": centre - 1.3, "q0.9": centre + 1.3} | made | honest)
    found = loaded(table.round(3))
    assert set(found.features) == set(honest)
    assert "for giving 'y' away: 'ape', 'band'" in found.notes[0]


def test_the_parts_of_a_total_are_no_features(rng):
    table = pd.DataFrame(rng.poisson(50, (100, 3)), columns=["casual", "regular", "wind"])
    assert list(loaded(table.assign(y=table.casual + table.regular, mean=100, std=9)).features) == [
        "wind"
    ]


def test_a_label_that_cuts_the_target_as_the_forecast_does_is_no_leak(rng):
    mean = np.sort(np.exp(rng.uniform(0, 12, 200)))
    table = pd.DataFrame({"y": mean + rng.normal(size=200), "mean": mean, "std": 1})
    assert list(loaded(table.assign(kind=np.repeat(["deaths", "cases"], 100))).features) == ["kind"]


def test_a_strong_feature_stays_whether_or_not_the_model_saw_it(rng):
    size, group, noise = (
        np.exp(rng.uniform(0, 12, 500)),
        rng.integers(2, size=500),
        rng.normal(size=500),
    )
    for x, y, mean in [
        (size, size + noise, size),
        (size, size * np.exp(noise / 5), 0),
        (group, 4.5 * group + noise, 0),
        (group, 8 * group + noise, 0),
        (group, 8 * group + noise, 8 * group),
    ]:
        assert list(loaded(pd.DataFrame({"x": x, "y": y, "mean": mean, "std": 1})).features) == [
            "x"
        ]


def test_what_is_made_from_a_class_is_no_feature(rng):
    p, result = rng.uniform(0.1, 0.6, 300), rng.choice(["home", "draw", "away"], 300)
    y = (result == "home").astype(int)
    made = {
        "drawn": (result == "draw") * 1, "lost": result == "away", "result": result,
        "margin": (2 * y - 1) * rng.integers(1, 5, 300), "correct": (p > 0.5) == y,
        "loss": -np.log(np.where(y, p, 1 - p)),
    }  # fmt: skip
    honest = {"strong": y + rng.normal(scale=0.3, size=300), "pred": (p > 0.5) * 1}
    assert set(loaded(pd.DataFrame({"y": y, "prob": p} | made | honest)).features) == set(honest)
    shut = {"shut": (1 - y) * rng.integers(2, size=300), "site": 2 * (np.arange(300) // 10) + y}
    assert set(loaded(pd.DataFrame({"y": y, "prob": p} | shut)).features) == set(shut)
