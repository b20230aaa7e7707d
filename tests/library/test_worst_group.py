import numpy as np
import pandas as pd
import pytest

from calibthesis import ClassForecast, GaussianForecast, metrics
from calibthesis.data import hard_cases

ROWS = 6000
UNIT = GaussianForecast(np.zeros(ROWS), np.ones(ROWS))


@pytest.fixture
def X(rng):
    table = {
        "age": rng.integers(18, 81, ROWS),
        "smoker": rng.random(ROWS) < 0.4,
        "town": rng.choice(["Ayr", "Bath", "Cork", None], ROWS),
        "dose": np.where(rng.random(ROWS) < 0.15, np.nan, rng.normal(size=ROWS)),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 366, ROWS), "D"),
        "id": [f"row {i}" for i in range(ROWS)],
        "constant": 1.0,
        "empty": np.nan,
    }
    return pd.DataFrame(table, index=rng.permutation(ROWS))


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("age > 52 and smoker", ["52", "age", "and smoker"]),
        ("town == 'Bath'", ["town = Bath"]),
        ("dose != dose", ["dose is missing"]),
        ("day > '2024-09-15'", ["day > 2024-09"]),
        ("-0.5 < dose <= 0.5", ["< dose ≤"]),
    ],
)
@pytest.mark.parametrize(("shift", "scale"), [(0, 2.5), (0, 0.4), (1, 1)])
def test_a_planted_fault_is_found_and_described(X, rng, query, words, shift, scale):
    planted = X.eval(query).to_numpy()
    y = rng.normal(shift * planted, np.where(planted, scale, 1))
    found = metrics.worst_group(y, UNIT, X)
    assert found.p_value < 0.001
    assert (found.mask & planted).sum() / (found.mask | planted).sum() > 0.7
    assert all(word in found.description for word in words), found.description


def test_faults_that_cancel_in_every_single_feature_are_found(rng):
    X = rng.uniform(-1, 1, (ROWS, 4))
    u = cancelling_ranks(rng, X[:, 1] * X[:, 2] > 0)
    y = UNIT[0].quantile(u)[0]
    assert metrics.calibration_test(y, UNIT).p_value > 0.05
    found = metrics.worst_group(y, UNIT, X)
    assert found.p_value < 0.001
    assert "x1" in found.description
    assert "x2" in found.description


def cancelling_ranks(rng, too_narrow):
    """Central ranks for some rows and extreme ones for the rest, which together are uniform."""
    return (rng.uniform(0.25, 0.75, len(too_narrow)) + 0.5 * too_narrow) % 1


def test_the_description_selects_exactly_the_mask(rng):
    X = pd.DataFrame({"a": rng.lognormal(10, 2, ROWS), "b": rng.normal(1e-4, 1e-6, ROWS)})
    found = metrics.worst_group(rng.normal(2 * ((X.a > 2e4) & (X.b > 1e-4))), UNIT, X)
    assert (X.eval(found.description.replace("≤", "<=")) == found.mask).all()


def test_a_fault_everywhere_is_not_blamed_on_a_region(X, rng):
    assert metrics.worst_group(rng.normal(0, 1.5, ROWS), UNIT, X).description == "all rows"


@pytest.mark.parametrize("as_number", [False, True])
@pytest.mark.parametrize("time", [None, np.arange(ROWS) // 20])
def test_one_rare_label_among_many_is_named(rng, time, as_number):
    case = hard_cases.depots(rng, held=0.38, labels=150, rows=ROWS)
    depot = case["X"].depot
    X = depot.str[1:].astype(int) if as_number else depot
    found = metrics.diagnose(case["y"], case["forecast"], X, time=time)
    assert "local" in found.faults
    assert found.worst_group.faults[0] == "too narrow"
    assert (found.worst_group.mask == (depot == "d7")).all()
    assert metrics.worst_group(**case, min_fraction=0.1).mask.mean() >= 0.09


def test_a_rare_label_is_found_for_classes_too(rng):
    label, p = rng.integers(60, size=ROWS).astype(str), rng.uniform(0.1, 0.5, ROWS)
    y = rng.random(ROWS) < p + 0.4 * (label == "7")
    found = metrics.worst_group(y, ClassForecast(p), label)
    assert (found.description, found.faults, found.faulty_class) == ("x0 = 7", ("too low",), 1)


@pytest.mark.parametrize(
    ("options", "description"),
    [
        ({"held": [0.9, 0.8, 0.7, 0.62], "weeks": 30}, "horizon > "),
        ({"held": 0.63, "first_region": 0.3, "weeks": 80}, "region = r0"),
    ],
)
@pytest.mark.parametrize("panel", [False, True])
def test_a_horizon_or_a_region_of_a_hub_is_named(rng, options, description, panel):
    case = hard_cases.hub(rng, **options)
    found = metrics.diagnose(
        **case, time=case["X"].week, clusters=case["X"].region if panel else None
    )
    assert "local" in found.faults
    assert found.worst_group.description.startswith(description)


def test_the_region_is_the_true_one_with_no_needless_condition(rng):
    cases = [hard_cases.houses(rng) for _ in range(20)]
    found = [metrics.worst_group(**case) for case in cases]
    assert sum(group.features == ("area",) for group in found) >= 18
    pairs = [(group.mask, case["X"].area > 185) for group, case in zip(found, cases, strict=True)]
    assert np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs]) > 0.9


def test_a_boundary_between_the_twentieths_is_found(rng):
    x = rng.random(ROWS)
    found = metrics.worst_group(rng.normal(0, np.where(x > 0.875, 3, 1)), UNIT, x)
    assert np.mean(found.mask != (x > 0.875)) < 0.012
