"""The plots of a utility, and the baselines and problems of the chapter on scoring rules."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import cross_entropy

from calibthesis.experiments.scoring.baselines import focal_loss, tuned_offsets, weighted_loss
from calibthesis.experiments.scoring.problems import Problem, alarm_costs, split_problem, square
from calibthesis.experiments.scoring.theory import is_convex, with_pair
from calibthesis.experiments.scoring.trials import (
    Settings,
    compare_on_tasks,
    probabilities,
    task_scores,
)
from calibthesis.plots.scoring import plot_curvature, plot_score, plot_utility
from calibthesis.scoring import Brier, MatrixEntropy, Shannon, WeightedEntropy, find_counterexample


@pytest.mark.parametrize(
    ("draw", "formula"),
    [
        (lambda: plot_utility(Brier()), lambda p: p**2 + (1 - p) ** 2),
        (lambda: plot_score(Shannon(), 1), np.log),
        (lambda: plot_curvature(Shannon()), lambda p: 1 / (p * (1 - p))),
        (lambda: plot_curvature(Brier(), relative=True), lambda p: 4 * p * (1 - p)),
        (lambda: plot_score(WeightedEntropy(5), 3, (0, 3)), np.log),
    ],
)
def test_curves_follow_their_formulas(draw, formula):
    p, values = draw().lines[0].get_data()
    np.testing.assert_allclose(values, formula(p), rtol=1e-4, atol=1e-5)


def test_triangles_hold_the_values_of_their_formulas():
    bend = plot_curvature(Brier(), (0, 2, 3), m=6).collections[-1].get_array()
    np.testing.assert_allclose(bend, 4, rtol=1e-5)
    utility = plot_utility(Shannon(), (0, 1, 2)).collections[-1].get_array()
    assert utility.min() == pytest.approx(-np.log(3))


@pytest.mark.parametrize(
    ("G", "classes", "message"),
    [
        (Brier(), (0, 0), "different classes"),
        (WeightedEntropy(2), (0, 2), "from 0 to 1"),
        (lambda p: p[:, 0], (0, 1), "no positive curvature"),
    ],
)
def test_bad_plots_are_named(G, classes, message):
    with pytest.raises(ValueError, match=message):
        plot_curvature(G, classes)


def test_the_hessian_test_agrees_with_the_search_for_counterexamples():
    pairs = with_pair(np.array([0, -1, 0.1, -8]), np.array([0, -0.5, 0, -8]))
    matrices = np.array([*pairs, MatrixEntropy(3).matrix.detach().numpy()])
    proper = [
        find_counterexample(3, G=lambda p, A=A: ((p @ A) * p.log()).sum(-1)) is None
        for A in torch.tensor(matrices)
    ]
    assert is_convex(matrices).tolist() == proper == [True, True, False, False, True]


def test_the_tuned_threshold_is_the_best_of_all(rng):
    p, costs = rng.random(300).round(2), alarm_costs([0, 1], 4, 1)
    y, both = (rng.random(300) < p**2).astype(int), np.column_stack([1 - p, p])
    actions = (both @ costs + tuned_offsets(both, y, costs)).argmin(1)
    assert costs[y, actions].sum() == min(costs[y, 1 * (p > cut)].sum() for cut in [-1, *p])


def test_focal_loss_scales_the_cross_entropy():
    logits, y = torch.tensor([[0.2, 0.8]]).log(), torch.tensor([0])
    assert focal_loss(logits, y, 3).item() == pytest.approx(0.8**3 * cross_entropy(logits, y))


def test_regret_is_the_integral_over_the_wrong_side():
    problem = square("fan", [0.5], 10, 200, seed=0)
    never = np.zeros(200**2, int)
    assert problem.cost("0.5", never) == pytest.approx((np.log(2) - 0.5) / 2, abs=1e-4)
    assert problem.cost("0.5", problem.truth.argmax(1)) == 0


def test_features_are_scaled_by_the_training_rows_alone(rng):
    X = pd.DataFrame({"x": rng.uniform(5, 9, 100), "constant": 1})
    problem = split_problem(X, np.arange(100), {}, np.split(rng.permutation(100), [40, 75]), 30)
    (_, trained), (X_test, tested) = problem.train, problem.test
    assert len({*trained, *problem.validation[1], *tested}) == 30 + 30 + 25
    expected = (X.x[tested] - X.x[trained].mean()) / X.x[trained].std(ddof=0)
    np.testing.assert_allclose(X_test, np.column_stack([expected, 0 * expected]), atol=1e-6)


def test_every_method_is_nearly_optimal_when_the_model_is_right():
    problem, settings = square("logistic", [0.2], 4000, 50, seed=0), Settings([1e-3], 30, 2, "cpu")
    scores = task_scores(compare_on_tasks(problem, 0, settings, seed=0), problem, 0)
    wrong_threshold = problem.cost("0.2", problem.truth.argmax(1))
    assert len(scores) == 5
    assert max(score["cost"] for *_, score in scores) < wrong_threshold / 20


def test_no_choice_depends_on_the_test_rows():
    first, other = (square("fan", [0.2], 100, 10, seed) for seed in range(2))
    swapped = Problem(first.train, first.validation, other.train, first.costs)
    one, two = (
        compare_on_tasks(problem, 2, Settings([1e-3, 1], 5, 1, "cpu"), 0)
        for problem in (first, swapped)
    )
    for key, model in one.models.items():
        torch.testing.assert_close(model.state_dict(), two.models[key].state_dict(), rtol=0, atol=0)


def test_the_log_score_is_fitted_on_the_validation_rows_too():
    X, costs = np.zeros((40, 1), np.float32), {"task": alarm_costs([0, 1], 4, 1)}
    parts = [(X, (np.arange(40) < ones).astype(int)) for ones in (10, 30, 0)]
    found = compare_on_tasks(Problem(*parts, costs), 0, Settings([1e-6], 50, 1, "cpu"), 0)
    for method in ("Log", "Cost-weighted"):
        assert probabilities(found.models["task", method], X)[0, 1] == pytest.approx(0.5, abs=0.01)


def test_class_weights_leave_the_logits_as_probabilities():
    logits, y = torch.tensor([0.75, 0.25]).log().requires_grad_(), torch.tensor([0, 0, 0, 1])
    weighted_loss(alarm_costs([0, 1], 4, 1), 1, logits.expand(4, 2), y).backward()
    torch.testing.assert_close(logits.grad, torch.zeros(2))
