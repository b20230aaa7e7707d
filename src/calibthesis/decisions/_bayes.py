"""The action of least expected loss."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calibthesis._checks import Array, as_count, as_floats, as_matrix
from calibthesis._random import Seed, generator
from calibthesis.forecasts import ClassForecast, JointForecast
from calibthesis.forecasts._base import check_forecast
from calibthesis.forecasts._class import check_classes
from calibthesis.forecasts._joint import AnyForecast
from calibthesis.forecasts._joint_sample import all_draws

Loss: TypeAlias = Callable[[Any, Array], ArrayLike] | ArrayLike


def expected_loss(
    forecast: AnyForecast | ClassForecast,
    loss: Loss,
    actions: Sequence[Any] | None = None,
    *,
    n_draws: int = 1000,
    random_state: Seed = 0,
) -> Array:
    r"""Returns :math:`\mathbb{E} \, \ell(a, \hat Y)` by row and action, shape :math:`(n, A)`.

    Arguments:
        forecast: A univariate, joint or class forecast. For classes the result is exact.
        loss: ``loss(action, y)`` maps outcomes of shape :math:`(n, m)`, or :math:`(n, m, D)` for a
            joint forecast, to losses of shape :math:`(n, m)`. For a class forecast ``y`` holds
            its :math:`m` labels, shape :math:`(1, m)`, and the losses may have either shape. Or
            give a cost matrix, with a row for each action and a column for each class. A
            DataFrame's columns are matched to the classes by name.
        actions: The :math:`A` choices. A cost matrix needs none: they are then a DataFrame's
            index, or 0 to :math:`A - 1`.
        n_draws: :math:`m`. A univariate forecast gives evenly spaced quantiles instead.
        random_state: Seeds a joint forecast's draws.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> expected_loss(GaussianForecast([0], [1]), lambda a, y: (a - y) ** 2, [0, 2]).round(1)
        array([[1., 5.]])
        >>> expected_loss(ClassForecast([0.25]), [[0, 8], [1, 1]])
        array([[2., 1.]])
    """
    count = as_count(n_draws, "n_draws")
    actions = _actions(forecast, loss, actions)
    if not callable(loss):
        return _from_costs(check_classes(forecast), loss, actions)
    if isinstance(forecast, ClassForecast):
        return _from_class_losses(forecast, loss, actions)
    if isinstance(forecast, JointForecast):
        outcomes = all_draws(forecast, count, generator(random_state, "decision"))
    else:
        outcomes = check_forecast(forecast).quantile((np.arange(count) + 0.5) / count)

    def mean_loss(action: Any) -> Array:
        losses = as_floats(loss(action, outcomes), "the loss")
        if losses.shape not in ((), outcomes.shape[:2]):
            raise ValueError(f"loss must return shape {outcomes.shape[:2]}, not {losses.shape}")
        return np.broadcast_to(losses, outcomes.shape[:2]).mean(axis=1)

    return np.column_stack([mean_loss(action) for action in actions])


def bayes_action(
    forecast: AnyForecast | ClassForecast,
    loss: Loss,
    actions: Sequence[Any] | None = None,
    *,
    n_draws: int = 1000,
    random_state: Seed = 0,
) -> Array:
    r"""Returns :math:`\arg\min_a \mathbb{E} \, \ell(a, \hat Y)` for each row.

    The arguments are those of :func:`expected_loss`.

    Example:
        >>> from calibthesis import GaussianForecast
        >>> bayes_action(GaussianForecast([1, 8], [1, 1]), lambda a, y: abs(a - y), [0, 5, 10])
        array([ 0, 10])
    """
    losses = expected_loss(forecast, loss, actions, n_draws=n_draws, random_state=random_state)
    return np.asarray(_actions(forecast, loss, actions))[losses.argmin(axis=1)]


def _actions(forecast: Any, loss: Any, actions: Sequence[Any] | None) -> Sequence[Any]:
    if not callable(loss) and not isinstance(forecast, ClassForecast):
        raise ValueError("loss must be a function; only a ClassForecast takes a cost matrix")
    if actions is None:
        if callable(loss):
            raise ValueError("actions must be given with a loss function")
        count = len(as_matrix(loss, "loss", "(actions, classes)"))
        actions = loss.index.tolist() if isinstance(loss, pd.DataFrame) else range(count)
    if not len(actions):
        raise ValueError("actions is empty; expected at least one")
    return actions


def _from_costs(forecast: ClassForecast, costs: Any, actions: Sequence[Any]) -> Array:
    if isinstance(costs, pd.DataFrame):
        rows, columns = costs.index.tolist(), costs.columns.tolist()
        costs = costs.iloc[
            _positions(actions, rows, "row for the action"),
            _positions(forecast.classes.tolist(), columns, "column for the class"),
        ]
    costs, shape = as_matrix(costs, "loss", "(A, m)"), (len(actions), len(forecast.classes))
    if costs.shape != shape:
        raise ValueError(
            f"loss must have a row for each action and a column for each class, shape {shape}, "
            f"but has shape {costs.shape}"
        )
    return np.concatenate([piece.probabilities @ costs.T for _, piece in forecast._chunks()])


def _positions(wanted: Sequence[Any], labels: list[Any], what: str) -> list[int]:
    position = {label: k for k, label in enumerate(labels)}
    if missing := [label for label in wanted if label not in position]:
        raise ValueError(f"loss has no {what} {missing[0]!r}")
    return [position[label] for label in wanted]


def _from_class_losses(forecast: ClassForecast, loss: Callable, actions: Sequence[Any]) -> Array:
    shape, tables = (len(forecast), len(forecast.classes)), []
    for action in actions:
        losses = as_floats(loss(action, forecast.classes[None]), "the loss")
        if losses.shape not in ((), (1, shape[1]), (shape[0], 1), shape):
            raise ValueError(
                f"loss must return shape {(1, shape[1])} or {shape}, not {losses.shape}"
            )
        tables.append(np.broadcast_to(losses, shape))
    expected = np.empty((len(forecast), len(actions)))
    for rows, piece in forecast._chunks():
        p = piece.probabilities
        expected[rows] = np.column_stack([np.vecdot(p, table[rows]) for table in tables])
    return expected
