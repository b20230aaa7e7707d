import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from sklearn import inspection

from calibthesis import GaussianForecast, metrics, plots
from calibthesis.lbc import (
    LbCRegressor,
    empirical_calibration_error,
    fit_stacked,
    hinge_loss,
    partial_dependence,
    width_loss,
)

COVERAGES = np.array([0.1, 0.3, 0.5, 0.7, 0.9, 0.99])


def problem(rows, rng, skewed=False):
    x = rng.uniform(-1, 1, rows)
    noise = rng.exponential(size=rows) if skewed else rng.normal(size=rows)
    return x[:, None], 2 * x + (0.6 + 0.5 * x) * noise


def coverages(model, X, y):
    forecast = model.predict_forecast(X)
    return np.array([metrics.coverage(y, forecast, alpha) for alpha in COVERAGES])


@given(arrays(float, (6, 3), elements=st.integers(-4, 4)), st.floats(0, 2))
def test_the_losses_are_the_slides_formulas(table, tau):
    y, mean, delta = table[:, 0], table[:, 1], np.abs(table[:, 2]) + 1
    r, widths, alpha = torch.tensor(y - mean), torch.tensor(delta[:, None]), torch.tensor([0.75])
    error = abs(0.75 - np.mean((mean - delta <= y) & (y <= mean + delta)))
    sharpness = np.mean(abs(mean + delta - y) + abs(y - (mean - delta)))
    hinge = np.maximum(0, mean - delta - y + tau) + np.maximum(0, y - (mean + delta) + tau)
    assert empirical_calibration_error(r, widths, widths, alpha).item() == pytest.approx(error)
    assert width_loss(r, widths, widths, alpha).item() == pytest.approx(error + 0.1 * sharpness)
    assert hinge_loss(r, widths, widths, margin=tau).item() == pytest.approx(
        hinge @ delta / delta.sum()
    )
    assert hinge_loss(r, widths, widths, margin=tau, weighting="uniform").item() == pytest.approx(
        hinge.mean()
    )


def test_the_sigmoid_tends_to_the_indicator_and_sides_are_not_swapped():
    r, lower, upper = torch.tensor([-2.0, 2, 2, 5]), torch.ones(4, 1), torch.full((4, 1), 3.0)
    for temperature in (None, 1e-3):
        error = empirical_calibration_error(
            r, lower, upper, torch.tensor([0.9]), temperature=temperature
        )
        assert error.item() == pytest.approx(0.4)


@pytest.mark.parametrize("loss", [empirical_calibration_error, width_loss])
def test_bad_arguments_of_the_losses_are_named(loss):
    r, widths = torch.zeros(3), torch.ones(3, 1)
    for bad in ([1.0], [0.5, 0.9]):
        with pytest.raises(ValueError, match="coverages must be 1 values between 0 and 1"):
            loss(r, widths, widths, torch.tensor(bad))
    with pytest.raises(ValueError, match="residuals must have shape"):
        loss(r[:2], widths, widths, torch.tensor([0.5]))


@pytest.mark.parametrize(
    "settings",
    [{}, {"symmetric": False}, {"calibration": "smooth", "one_level": True}, {"rescale": False}],
)
def test_intervals_are_nested_and_cover(rng, settings):
    model = LbCRegressor(max_epochs=30, **settings).fit(*problem(5000, rng, skewed=True))
    X, y = problem(5000, rng, skewed=True)
    forecast = model.predict_forecast(X)
    assert np.abs(coverages(model, X, y) - COVERAGES).mean() < 0.025
    assert forecast.n_crossed == 0
    assert_allclose(forecast.levels[7:], (1 + COVERAGES) / 2)
    assert_allclose(forecast.quantile(0.5)[:, 0], model.predict(X))


def test_widths_follow_the_noise_and_separate_ones_its_skew(rng):
    model = LbCRegressor(max_epochs=30, symmetric=False).fit(*problem(3000, rng, skewed=True))
    x = np.array([-0.5, 0.5])
    expected = 2 * x - (0.6 + 0.5 * x) * np.log([[0.95], [0.05]])
    assert_allclose(model.predict_forecast(x[:, None]).interval(0.9), expected, atol=0.25)


def test_taken_literally_the_intervals_collapse(rng):
    model = LbCRegressor.as_published(calibration="hard", patience=200, max_epochs=200)
    X, y = problem(300, rng)
    seen = []

    def keep_the_last_epoch(current):
        if len(current.validation_curve_) == 200:
            seen.append(current.predict_forecast(X))

    fit_stacked([model], X, y, callback=keep_the_last_epoch)
    assert metrics.coverage(y, seen[-1], 0.9) < 0.02


def test_rescaling_covers_the_conformal_share_of_held_out_rows(rng):
    X, y = problem(399, rng)
    (model,) = fit_stacked(
        [LbCRegressor(max_epochs=5)], X, y, splits=[(range(300), range(300, 399))]
    )
    assert_allclose(coverages(model, X[300:], y[300:]) * 99, 100 * COVERAGES, atol=1.001)


class Known:
    """A model whose partial dependence can be worked out by hand."""

    def predict_forecast(self, X):
        return GaussianForecast(X.dose * X.weight + 10 * (X.ward == "b"), X.dose)


TABLE = pd.DataFrame(
    {"dose": [1, 2, 3, 3], "weight": [1, 2, 3, 6], "ward": pd.Categorical(list("abbb"))}
)


def test_partial_dependence_on_a_number_and_a_label():
    table = partial_dependence(Known(), TABLE, ["dose", 2], coverages=[0.6826895])
    assert_allclose(table.prediction, 3 * table.dose + 10 * (table.ward == "b"))
    assert_allclose(table.upper - table.prediction, table.dose, rtol=1e-5)
    ax = plots.plot_partial_dependence(table)
    assert [line.get_label() for line in ax.lines] == ["ward = a", "ward = b"]
    assert_allclose(ax.lines[1].get_ydata(), [13, 16, 19])
    ax = plots.plot_partial_dependence(partial_dependence(Known(), TABLE, "ward"))
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["a", "b"]


def test_partial_dependence_agrees_with_scikit_learn(rng):
    X = rng.normal(size=(60, 2))
    model = LbCRegressor(max_epochs=5).fit(X, X.prod(axis=1))
    theirs = inspection.partial_dependence(model, X, [1], grid_resolution=5)
    ours = partial_dependence(model, X, 1, coverages=[0.5], grid_size=60)
    assert_allclose(
        np.interp(theirs["grid_values"][0], ours.x1, ours.prediction),
        theirs["average"][0],
        atol=0.01,
    )


@pytest.mark.parametrize(
    ("features", "message"),
    [("age", "X has the columns"), (["dose", 0], "two different"), ([], "one column")],
)
def test_bad_features_are_named(features, message):
    with pytest.raises(ValueError, match=message):
        partial_dependence(Known(), TABLE, features)
