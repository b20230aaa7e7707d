import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from calibthesis import QuantileForecast, metrics
from calibthesis.quantile import calibration_loss, interval_loss, pinball_loss

LEVELS = torch.tensor([0.125, 0.25, 0.5, 0.75, 0.875], dtype=torch.float64)
tables = arrays(float, (8, 6), elements=st.integers(-5, 5))


def parts(table):
    return torch.tensor(table[:, 0]), torch.tensor(np.sort(table[:, 1:]))


@given(tables, st.floats(0, 1), st.booleans())
def test_calibration_loss_is_equations_2_5_to_2_8(table, weight, scaled):
    y, q = parts(table)
    total = 0
    for k, p in enumerate(LEVELS.tolist()):
        mine, opposite = q[:, k], q[:, -1 - k]
        seen, seen_opposite = (y <= mine).double().mean(), (y <= opposite).double().mean()
        term = (seen < p) * ((y - mine) * (y > mine)).mean()
        term += (seen > p) * ((mine - y) * (mine > y)).mean()
        width = (mine - opposite).abs().mean() * (abs(seen - seen_opposite) > abs(2 * p - 1))
        total += (1 - weight) * term * (abs(seen - p) if scaled else 1) + weight * width
    loss = calibration_loss(y, q, LEVELS, sharpness_weight=weight, scaled=scaled)
    assert loss.item() == pytest.approx(total.item() / 5)


@given(tables)
def test_losses_agree_with_the_metrics(table):
    y, q = parts(table)
    f, ends = QuantileForecast(q, LEVELS), [0, 1, 3, 4]
    assert pinball_loss(y, q, LEVELS).item() == pytest.approx(metrics.check_score(y, f))
    loss = interval_loss(y, q[:, ends], LEVELS[ends])
    assert loss.item() == pytest.approx(metrics.interval_score(y, f))


@pytest.mark.parametrize(("start", "slope"), [(2.5, -0.97), (6.5, 0), (89.5, 0.9)])
def test_calibration_gradient_is_the_share_on_the_far_side(start, slope):
    q = torch.tensor(start, requires_grad=True)
    calibration_loss(torch.arange(100.0), q.expand(100, 1), torch.tensor([0.07])).backward()
    assert q.grad.item() == pytest.approx(slope)


@pytest.mark.parametrize("loss", [pinball_loss, interval_loss, calibration_loss])
def test_gradients_batches_and_shapes(loss, rng):
    y, q = torch.tensor(rng.normal(size=(2, 7))), torch.tensor(rng.normal(size=(2, 7, 5)))
    assert torch.autograd.gradcheck(lambda q: loss(y, q, LEVELS), q.requires_grad_())
    torch.testing.assert_close(loss(y, q, LEVELS)[1], loss(y[1, :, None], q[1], LEVELS))
    with pytest.raises(ValueError, match="y must have shape"):
        loss(y[:, :1], q, LEVELS)
    with pytest.raises(ValueError, match="strictly between"):
        loss(y, q, 2 * LEVELS)


def test_intervals_need_symmetric_levels():
    with pytest.raises(ValueError, match="must be symmetric"):
        interval_loss(torch.zeros(1), torch.zeros(1, 2), torch.tensor([0.1, 0.5]))
    with pytest.raises(ValueError, match="must be symmetric"):
        calibration_loss(
            torch.zeros(1), torch.zeros(1, 2), torch.tensor([0.1, 0.5]), sharpness_weight=0.1
        )


@pytest.mark.parametrize("weight", [-0.1, 1.1, np.nan])
def test_a_sharpness_weight_outside_the_unit_interval_is_refused(weight):
    with pytest.raises(ValueError, match="sharpness_weight must be from 0 to 1"):
        calibration_loss(torch.zeros(1), torch.zeros(1, 5), LEVELS, sharpness_weight=weight)
