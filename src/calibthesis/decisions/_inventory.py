"""Ordering several products whose demands move together."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.optimize import linprog

from calibthesis._checks import Array, as_count, as_matrix, as_number, as_vector, require
from calibthesis._random import Seed, generator
from calibthesis.forecasts import JointForecast
from calibthesis.forecasts._joint import check_joint
from calibthesis.forecasts._joint_sample import all_draws


class Inventory:
    r"""The newsvendor problem for :math:`D` perishable products under one budget.

    .. math::
        \mathrm{profit}(q, y) = \sum_d \big[ p_d \min(q_d, y_d) - c_d q_d \big] \qquad
        {} - \kappa \Big( \sum_d (y_d - q_d)_+ - a \Big)_+,
        \qquad \sum_d c_d q_d \le B

    The last term charges for a day on which many customers are turned away. It depends on how the
    demands move together; without it, only their marginals would matter. Negative demand, which a
    Gaussian forecast may draw, counts as none.

    Arguments:
        price: :math:`p`, shape :math:`(D,)`.
        cost: :math:`c`, shape :math:`(D,)`.
        budget: :math:`B`; None for no limit.
        penalty: :math:`\kappa`.
        allowance: :math:`a`, the total shortage that has no penalty.

    Example:
        >>> from calibthesis import JointSampleForecast
        >>> shop = Inventory(price=[5, 2], cost=[1, 1], budget=12)
        >>> orders = shop.order(JointSampleForecast([[[10, 10]]]))
        >>> orders, shop.profit(orders, [[10, 10]])
        (array([[10.,  2.]]), array([42.]))
    """

    def __init__(
        self,
        price: ArrayLike,
        cost: ArrayLike,
        *,
        budget: float | None = None,
        penalty: float = 0,
        allowance: float = 0,
    ) -> None:
        self.price = as_vector(price, "price")
        self.cost = as_vector(cost, "cost", len(self.price))
        require(self.price >= 0, self.price, "price", "non-negative")
        require(self.cost > 0, self.cost, "cost", "positive")
        self.budget = None if budget is None else as_number(budget, "budget")
        self.penalty = as_number(penalty, "penalty")
        self.allowance = as_number(allowance, "allowance")

    def order(
        self, forecast: JointForecast, *, n_draws: int = 200, random_state: Seed = 0
    ) -> Array:
        """Returns the orders, shape :math:`(n, D)`, of greatest mean profit over the draws.

        Each row's sample average approximation is solved as a linear programme. Quantities are not
        rounded.
        """
        check_joint(forecast, len(self.price))
        demand = all_draws(forecast, as_count(n_draws, "n_draws"), generator(random_state, "order"))
        _, m, dim = demand.shape
        # The variables are the orders, each draw's shortages, and each draw's penalised excess.
        objective = np.r_[self.cost, np.tile(self.price, m) / m, np.full(m, self.penalty / m)]
        constraints = sparse.block_array(
            [
                [-sparse.kron(np.ones((m, 1)), np.eye(dim)), -sparse.eye_array(m * dim), None],
                [None, sparse.kron(sparse.eye_array(m), np.ones((1, dim))), -sparse.eye_array(m)],
                [sparse.coo_array(self.cost[None]), None, None],
            ],
            format="csc",
        )
        orders = np.empty((len(demand), dim))
        for row, draws in enumerate(demand.clip(0)):
            unit = draws.max() or 1.0  # the solver's tolerances are absolute
            budget = self.cost @ draws.max(axis=0) if self.budget is None else self.budget
            bounds = np.r_[-draws.ravel(), np.full(m, self.allowance), budget] / unit
            solved = linprog(objective / objective.max(), constraints, bounds)
            if not solved.success:
                raise ValueError(f"no order could be found for row {row}: {solved.message}")
            orders[row] = unit * solved.x[:dim].clip(0)
        return orders

    def profit(self, orders: ArrayLike, demand: ArrayLike) -> Array:
        """Returns each row's profit, shape :math:`(n,)`, from arrays of shape :math:`(n, D)`."""
        q, y = as_matrix(orders, "orders", "(n, D)"), as_matrix(demand, "demand", "(n, D)").clip(0)
        if not q.shape == y.shape == (len(q), len(self.price)):
            raise ValueError(
                f"orders and demand must both have shape (n, {len(self.price)}), "
                f"but have {q.shape} and {y.shape}"
            )
        require(q >= 0, q, "orders", "non-negative")
        shortage = (y - q).clip(0).sum(axis=1)
        penalties = self.penalty * (shortage - self.allowance).clip(0)
        return np.minimum(q, y) @ self.price - q @ self.cost - penalties
