"""Decision calibration of class probabilities."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from calibthesis._checks import Array, as_count
from calibthesis._random import Seed, generator
from calibthesis.forecasts._class import ClassForecast, check_same_classes, class_observations
from calibthesis.metrics._class_blend import folds
from calibthesis.metrics._class_maps import smoothed

_FOLDS = 3
_PATIENCE = 4
_MAX_CLASSES = 1000


class DecisionRecalibrator(BaseEstimator):
    r"""Decision calibration: right predicted losses, given a few actions (Zhao et al. 2021).

    Whatever its costs, the best of :math:`A` actions splits the rows into :math:`A` groups by
    linear functions of :math:`p`. Its predicted loss is right if the probabilities are right on
    average in each group. With :math:`e_y` the one-hot label, each round looks for the split on
    which they are most wrong, softened so that it has a gradient:

    .. math:: \max_W \sum_a \| \mathbb{E} [ b_a(p) (e_y - p) ] \|^2,
        \qquad b(p) = \operatorname{softmax}(p W)

    It then adds to :math:`p` the least-squares fit of :math:`e_y - p` on :math:`b(p)`, and projects
    the result on the simplex. Later rounds fit only noise, so we choose their number by
    cross-validation. A calibrated forecast usually gets none. The promise is met up to the noise of
    the calibration rows, and for a fault as plain as overconfidence a
    :class:`~calibthesis.recalibrate.ClassRecalibrator` needs fewer of them: apply it first.

    The method is taken from the authors' TorchUQ code, and their paper is second-hand.

    Arguments:
        n_actions: :math:`A`. Decisions with fewer actions are covered too.
        max_rounds: The most splits to correct.
        random_state: Seeds the folds and the search.

    Attributes:
        classes_: The classes, in the order of the columns.
        n_rounds_: The number of splits corrected.

    Example:
        >>> f = ClassForecast([0.1, 0.9] * 400)
        >>> fitted = DecisionRecalibrator().fit([0, 1, 0, 1, 0, 1, 0, 0, 1, 0] * 80, f)
        >>> fitted.transform(f[:2]).probabilities.round(1)
        array([[0.8, 0.2],
               [0.4, 0.6]])
    """

    def __init__(self, *, n_actions: int = 3, max_rounds: int = 50, random_state: Seed = 0) -> None:
        self.n_actions = n_actions
        self.max_rounds = max_rounds
        self.random_state = random_state

    def fit(self, y: ArrayLike, forecast: ClassForecast) -> Self:
        """Learns from held-out labels, shape :math:`(n,)`."""
        actions = as_count(self.n_actions, "n_actions", 2)
        max_rounds = as_count(self.max_rounds, "max_rounds", 0)
        codes, forecast = class_observations(y, forecast)
        if len(forecast.classes) > _MAX_CLASSES:
            raise ValueError(
                f"forecast must have at most {_MAX_CLASSES} classes, not {len(forecast.classes)}"
            )
        p, outcomes = forecast.probabilities, np.eye(len(forecast.classes))[codes]
        rng = generator(self.random_state, "decision calibration")
        count = _select_rounds(outcomes, p, actions, max_rounds, rng) if len(p) >= _FOLDS else 0
        self._repairs = list(islice(_repairs(outcomes, p, actions, rng), count))
        self._rows, self.classes_, self.n_rounds_ = len(p), forecast.classes, count
        return self

    def transform(self, forecast: ClassForecast) -> ClassForecast:
        """Returns the recalibrated forecast."""
        check_is_fitted(self)
        check_same_classes(forecast, self.classes_)
        return forecast._mapped(self._apply) if self._repairs else forecast

    def _apply(self, forecast: ClassForecast) -> Array:
        p = forecast.probabilities
        for repair in self._repairs:
            p = repair(p)
        return smoothed(p, self._rows)


class _Repair(NamedTuple):
    split: Array  # W, shape (m, A)
    shifts: Array  # shape (A, m)

    def __call__(self, p: Array) -> Array:
        return _project_on_simplex(p + softmax(p @ self.split, axis=1) @ self.shifts)


def _select_rounds(
    outcomes: Array, p: Array, actions: int, max_rounds: int, rng: np.random.Generator
) -> int:
    """Returns the number of rounds, by early stopping on the cross-validated Brier score.

    It is 0 unless the gain exceeds one standard error.
    """
    splits = list(folds(rng.permutation(len(p)), _FOLDS))
    runs = [(_repairs(outcomes[train], p[train], actions, rng), test) for train, test in splits]
    held_out, best = p.copy(), 0
    start = best_losses = np.square(p - outcomes).sum(axis=1)
    for count in range(1, max_rounds + 1):
        for repairs, test in runs:
            held_out[test] = next(repairs)(held_out[test])
        losses = np.square(held_out - outcomes).sum(axis=1)
        if losses.sum() < best_losses.sum():
            best, best_losses = count, losses
        elif count - best >= _PATIENCE:
            break
    gains = start - best_losses
    return best if gains.sum() > np.sqrt(len(p)) * gains.std() else 0


def _repairs(
    outcomes: Array, p: Array, actions: int, rng: np.random.Generator
) -> Iterator[_Repair]:
    while True:
        errors = outcomes - p
        split = _worst_split(errors, p, actions, rng)
        groups = softmax(p @ split, axis=1)
        # One row's worth of ridge keeps a nearly empty group from getting a huge shift.
        shifts = np.linalg.solve(groups.T @ groups + np.eye(actions), groups.T @ errors)
        repair = _Repair(split, shifts)
        yield repair
        p = repair(p)


def _worst_split(errors: Array, p: Array, actions: int, rng: np.random.Generator) -> Array:
    """Returns the W of the softmax partition with the largest squared bias, by L-BFGS."""
    n, m = p.shape
    # The search starts from boundaries through the mean row, on the scale of the rows' spread.
    # Otherwise the rows of a rare event, all near 0, would fall in one group.
    basis = (np.eye(m) - p.mean(axis=0)) / (p.std(axis=0) + 1e-3)
    x, errors = np.ascontiguousarray((p @ basis).T), np.ascontiguousarray(errors.T)

    def loss(w: Array) -> tuple[float, Array]:
        groups = softmax(w.reshape(actions, m) @ x, axis=0)
        bias = groups @ errors.T
        grad = bias @ errors
        grad = groups * (grad - (groups * grad).sum(axis=0))
        return -np.square(bias).sum() / n, -2 * (grad @ x.T).ravel() / n

    start = rng.normal(size=actions * m) / np.sqrt(m)
    result = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 20})
    return basis @ result.x.reshape(actions, m).T


def _project_on_simplex(q: Array) -> Array:
    """Returns each row's Euclidean projection on the simplex.

    The projection cannot raise a Brier score.
    """
    excess = np.sort(q, axis=1)[:, ::-1].cumsum(axis=1) - 1
    cut = (excess / np.arange(1, q.shape[1] + 1)).max(axis=1, keepdims=True)
    return np.maximum(q - cut, 0)
