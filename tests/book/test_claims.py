import json
import re
import runpy
import shutil
from importlib import import_module
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from scipy.stats import norm, zscore

from calibthesis.data.synthetic import four_noises
from calibthesis.experiments.shared.splits import k_fold_splits
from calibthesis.experiments.shared.toy import exact_scores
from calibthesis.forecasts import QuantileForecast
from calibthesis.pipeline import project, verdicts
from calibthesis.pipeline.claims import Claim, Of, judge
from calibthesis.pipeline.estimates import Estimate, cells, pooled, ratio, stratified, tidy

ROOT = Path(__file__).parents[2]
DECLARED = sorted(f.parent.name for f in ROOT.glob("src/calibthesis/experiments/*/claims.py"))
RELEASED = sorted(ROOT.glob("tests/library/released/*/results/claims.json"))


@pytest.mark.parametrize(
    ("low", "high", "better", "same"),
    [
        (0.5, 1.5, "supported", "inconclusive"),
        (0.4, 1.5, "small", "inconclusive"),
        (0.5, 1, "small", "inconclusive"),
        (0, 3, "inconclusive", "inconclusive"),
        (-1, 0.5, "not supported", "inconclusive"),
        (1.5, 3, "supported", "not supported"),
        (0.1, 0.9, "negligible", "supported"),
        (-0.9, 0.9, "negligible", "supported"),
        (-2, 0.5, "not supported", "inconclusive"),
        (-3, -2, "not supported", "not supported"),
        (-0.1, 1.5, "inconclusive", "inconclusive"),
    ],
)
def test_the_rule(low, high, better, same):
    effect = Estimate((low + high) / 2, low, high)
    assert (judge("better", effect, 1), judge("same", effect, 1)) == (better, same)


@pytest.mark.parametrize("mean", [-3, -1, -0.4, 0, 0.3, 0.5, 0.7, 0.999, 1, 1.001, 4])
def test_noise_never_earns_support(mean):
    """As an interval widens around one estimate, its verdicts come in one order."""
    effects = [Estimate(mean, mean - h, mean + h) for h in np.geomspace(1e-6, 10, 500)]
    better, same = (
        [verdict for verdict, _ in groupby(judge(kind, e, 1) for e in effects)]
        for kind in ("better", "same")
    )
    if mean >= 1:
        assert better == ["supported", "inconclusive"]
    elif mean > 0.5:
        assert better == ["negligible", "small", "inconclusive"]
    elif mean >= 0:
        assert better == ["negligible", "inconclusive"]
    else:
        assert better[-2:] == ["not supported", "inconclusive"]
        assert better[:-2] == (["negligible"] if mean > -1 else [])
    assert "supported" not in same[1:]


@pytest.mark.parametrize("noise", [0.2, 1, 5])
@pytest.mark.parametrize("truth", [0, 0.8, 1.5])
def test_support_is_as_likely_as_theory_says(truth, noise, rng):
    """With a known standard error, the estimate must pass both the margin and 1.96 errors."""
    half_width = norm.ppf(0.975) * noise
    effects = [Estimate(m, m - half_width, m + half_width) for m in rng.normal(truth, noise, 4000)]
    share = np.mean([judge("better", e, 1) == "supported" for e in effects])
    assert share == pytest.approx(norm.sf(max(1, half_width), truth, noise), abs=0.025)


def claim(**changes):
    names = dict.fromkeys(("id", "source", "statement", "table", "figure"), "")
    sides = {"first": Of("A's error", "A", "error"), "second": Of("B's", "B", "error")}
    return Claim(
        **names | sides | {"setting": "Here", "replicate": "fold", "margin": 0.1} | changes
    )


def rows_of(first, second):
    pairs = {"A": first, "B": second}.items()
    return tidy(("t", m, s, {"error": v}) for m, values in pairs for s, v in enumerate(values))


def test_the_sentence_says_which_way_and_how_much():
    rows = rows_of([1, 2], [2, 3.1])
    assert claim().decide(rows)["evidence"] == (
        "Here, A's error is 1.50, and B's is 2.55. The difference is −1.05 "
        "(95% interval −1.69 to −0.41, from 2 folds), and a gap of 0.1 would matter."
    )
    record = claim(ratio=True).decide(rows_of([2, 6], [1, 3]))
    assert "A's error is 3.46, and B's is 1.73. The ratio is 2.0" in record["evidence"]
    assert record["effect"]["margin"] == pytest.approx(np.log(1.1), rel=1e-5)
    assert record["verdict"] == "supported"


def test_a_small_effect_says_why_it_is_not_supported():
    record = claim().decide(rows_of([0.07, 0.09, 0.11], [0, 0, 0]))
    assert record["verdict"] == "small"
    assert record["evidence"].endswith("0.1 would matter. The estimate falls short of that.")
    assert record["rule"].endswith("the estimate must be at least 0.1 above it.")


def test_details_are_folded_and_still_counted():
    rows = rows_of([0.07, 0.09, 0.11], [0, 0, 0])
    records = [
        claim(statement="<b>A detail</b>", role="detail").decide(rows),
        claim(statement="A headline", margin=0.01).decide(rows),
    ]
    page = BeautifulSoup(verdicts.boxes(records), "html.parser")
    (shown,), (folded,) = page("div", recursive=False), page.select("details:not([open]) .claim")
    assert "Supported: A headline" in shown.text
    assert "Small: <b>A detail</b>" in folded.text
    assert page.select_one(".claim-details > summary").text == "Details: 1 small"
    counts = verdicts.documents(records)["verdicts"]
    assert [counts[verdict] for verdict in verdicts.VERDICTS] == [1, 1, 0, 0, 0]


@pytest.mark.parametrize("file", RELEASED, ids=lambda file: file.parts[-3])
def test_released_claims_open_whole_and_fill_the_claims_page(file, tmp_path):
    stored = json.loads(file.read_text("utf-8"))
    added = {"role": "headline", "timed": False}
    assert verdicts.upgrade(stored) == [added | record for record in stored["claims"]]

    for chapter in project.chapters():
        shutil.copytree(file.parent, tmp_path / chapter)
    generated = runpy.run_path(str(ROOT / "book/_ext/generated.py"))
    total = len(stored["claims"]) * len(project.chapters())
    assert generated["claims"](tmp_path).count("{div} claim") == total
    assert f"The {total} " in generated["tally"](tmp_path)
    drawn = sum("effect" in record for record in stored["claims"]) * len(project.chapters())
    assert generated["effects"](tmp_path).count('class="estimate"') == drawn


@pytest.mark.parametrize("kind", ["better", "same"])
def test_no_failed_claim_is_drawn_in_the_range_of_success(kind, rng):
    forest_row, seen = runpy.run_path(str(ROOT / "book/_ext/generated.py"))["forest_row"], set()
    for mean in rng.normal(0, 0.3, 60):
        record = claim(kind=kind).decide(rows_of(mean + np.array([-0.01, 0, 0.01]), [0, 0, 0]))
        spans = re.findall(r"left:([\d.]+)%;width:([\d.]+)%", forest_row(record))
        (start, width), *_, (estimate, _) = np.array(spans, float)
        if record["verdict"] != "inconclusive":
            assert (start <= estimate <= start + width) == (record["verdict"] == "supported")
            seen.add(record["verdict"])
    assert {"supported", "not supported"} <= seen


def test_a_narrow_interval_has_ends_that_differ():
    evidence = claim().decide(rows_of([0.0010, 0.0012, 0.0014], [0, 0, 0]))["evidence"]
    assert "is 0.0012 (95% interval 0.0007 to 0.0017" in evidence


def test_only_older_versions_take_a_timing_from_the_id():
    older = {"version": 2, "claims": [{"id": "saves-time-trained"}, {"id": "sentiment"}]}
    assert [record["timed"] for record in verdicts.upgrade(older)] == [True, False]
    rows = rows_of([1, 2], [2, 3.1])
    records = [claim(id="saves-time").decide(rows), claim(timed=True, role="detail").decide(rows)]
    assert [record["timed"] for record in records] == [False, True]
    assert verdicts.upgrade(verdicts.documents(records)["claims"]) == records
    with pytest.raises(ValueError, match="version 4"):
        verdicts.upgrade({"version": 4, "claims": []})


@pytest.mark.parametrize("kind", ["better", "same"])
@pytest.mark.parametrize("mean", [-0.07, 0.05, 0.07, 0.15])
def test_the_replicates_asked_for_decide_a_claim(kind, mean):
    def decided(count):
        values = zscore(np.arange(count), ddof=1) / 2 + mean
        return claim(kind=kind).decide(rows_of(values, np.zeros(count)))

    needed = decided(20)["effect"]["replicates_needed"]
    assert decided(needed)["verdict"] != "inconclusive"
    assert decided(int(0.8 * needed))["verdict"] == "inconclusive"


@pytest.mark.parametrize("noise", ["normal", "skewed", "tied"])
def test_intervals_cover_the_mean_over_unlike_data_sets(noise, rng):
    index = pd.MultiIndex.from_product([range(4), range(10)], names=["dataset", "seed"])
    draw = {
        "normal": lambda: rng.normal(size=40),
        "skewed": lambda: rng.gamma(4, 0.5, 40) - 2,
        "tied": lambda: rng.poisson(2, 40) - 2,
    }[noise]
    means, spreads = np.repeat([-9, 0, 1, 8], 10), np.repeat([1, 1, 2, 6], 10)
    found = [stratified(pd.Series(means + spreads * draw(), index)) for _ in range(600)]
    assert np.mean([e.low < 0 < e.high for e in found]) == pytest.approx(0.95, abs=0.025)


def test_a_paired_ratio_over_folds_covers_that_of_the_fitted_models(rng):
    """The folds share training rows, and each fit has noise of its own."""
    covered, splits = [], k_fold_splits(pd.DataFrame(np.arange(300)), 10, (0.8, 0.2), 0)
    for _ in range(150):
        x, found, true = rng.normal(size=(300, 8)), [], []
        y = x[:, 0] + rng.normal(size=300)
        for k, (training, _, test) in enumerate(splits):
            for name, penalty in {"A": 1, "B": 150}.items():
                gram = x[training].T @ x[training] + penalty * np.eye(8)
                fit = np.linalg.solve(gram, x[training].T @ y[training]) + rng.normal(0, 0.05, 8)
                found.append(("t", name, k, {"error": np.mean((y - x @ fit)[test] ** 2)}))
                true.append(np.log(1 + np.sum((fit - np.eye(8)[0]) ** 2)))
        e = ratio(tidy(found), "error", "A", "B")
        covered.append(e.low < np.exp(np.mean(true[::2]) - np.mean(true[1::2])) < e.high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.045)


@pytest.mark.parametrize(("bias", "verdict"), [(0, "supported"), (0.05, "not supported")])
def test_pooled_folds_show_a_bias_that_one_fold_would_hide(bias, verdict, rng):
    levels, found = np.array([0.3, 0.5, 0.7]), []
    for _ in range(20):
        shares = (rng.random((4, 10, 150, 1)) < levels + bias).mean(axis=2)
        scores = (
            (
                str(t),
                "A",
                k,
                {"rows": 150} | {f"held_{p}": s for p, s in zip(levels, own, strict=True)},
            )
            for t, table in enumerate(shares)
            for k, own in enumerate(table)
        )
        rows = pooled(tidy(scores))
        excess = cells(rows, "pooled_error").A - cells(rows, "pooled_expected").A
        found.append(judge("same", stratified(excess), 0.02))
    assert found.count(verdict) >= 18


def test_every_row_is_tested_once_and_apart_from_its_duplicates(rng):
    X = pd.DataFrame(rng.integers(12, size=(200, 2)))
    splits = k_fold_splits(X, 5, (0.8, 0.2), 0)
    assert sorted(np.concatenate([split[-1] for split in splits])) == list(range(200))
    for split in splits:
        parts = [set(map(tuple, X.to_numpy()[rows])) for rows in split]
        assert sum(map(len, parts)) == len(X.drop_duplicates())


def test_exact_scores_are_those_of_many_test_rows():
    class Blind:
        def predict_forecast(self, X, levels):
            levels = np.unique(levels)
            return QuantileForecast(np.tile(12 * levels - 6, (len(X), 1)), levels)

    points, p = four_noises(100_000, seed=1), np.arange(1, 100) / 100
    errors = points.truth.sample(1, 0).ravel()[:, None] - (12 * p - 6)
    found = exact_scores(Blind())
    assert found["loss"] == pytest.approx(np.mean(errors * (p - (errors < 0))), rel=0.01)
    assert found["error"] == pytest.approx(np.abs((errors < 0).mean(0) - p).mean(), abs=0.003)


@pytest.mark.parametrize("chapter", DECLARED)
def test_the_published_verdicts_follow_from_the_published_tables(chapter):
    folder, module = ROOT / "results" / chapter, f"calibthesis.experiments.{chapter}.claims"
    published = verdicts.upgrade(json.loads((folder / "claims.json").read_text("utf-8")))
    lists = [value for value in vars(import_module(module)).values() if isinstance(value, list)]
    if chapter == "language":
        lists.append(import_module(module).trends(project.parameters(chapter)["sweep"]))
    records = [
        c.decide(pd.read_csv(folder / f"tables/{c.table}.csv")) for own in lists for c in own
    ]
    fields = itemgetter("id", "verdict", "role", "timed", "rule")
    assert sorted(map(fields, records)) == sorted(map(fields, published))
    counts = json.loads((folder / "verdicts.json").read_text("utf-8"))
    assert counts == verdicts.documents(records)["verdicts"]
