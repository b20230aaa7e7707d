"""A cross-validation ensemble and a hyperparameter search, each trained as one stack."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from calibthesis import metrics
from calibthesis._checks import Array, check_choice
from calibthesis._random import Seed, integer_seed
from calibthesis._training.folds import Split, make_folds
from calibthesis._training.neural import fit_stacked
from calibthesis._training.regressor import Regressor
from calibthesis.forecasts import Forecast, QuantileForecast
from calibthesis.quantile._neural import NeuralQuantileRegressor

Utility = Callable[[Array, Forecast], float]

CRITERIA: dict[str, Utility] = {
    "adversarial": lambda y, f: -metrics.adversarial_group_calibration(y, f).error.mean(),
    "check": lambda y, f: -metrics.check_score(y, f),
}


def fit_fold_networks(
    template: Any,
    x: Array,
    y: Array,
    folds: list[Split],
    settings: list[dict[str, Any]],
    seed: int,
    **options: Any,
) -> list[list[NeuralQuantileRegressor]]:
    """Returns, for each setting, one fitted network per fold. Settings share their seeds."""
    if not isinstance(template, NeuralQuantileRegressor):
        raise ValueError(f"estimator must be a NeuralQuantileRegressor, not {template!r}")
    grid = [
        [clone(template).set_params(**setting, random_state=seed + k) for k in range(len(folds))]
        for setting in settings
    ]
    fit_stacked([model for row in grid for model in row], x, y, splits=folds * len(grid), **options)
    return grid


def average_quantiles(
    members: Sequence[Any], x: Array, levels: ArrayLike | None = None
) -> QuantileForecast:
    """Returns the level-by-level mean of the members' quantiles (Vincentisation).

    It averages differences from the first member, so that equal forecasts average exactly.
    """
    forecasts = (member.predict_forecast(x, levels=levels) for member in members)
    first = next(forecasts)
    differences = sum(forecast.quantiles - first.quantiles for forecast in forecasts)
    return QuantileForecast(first.quantiles + differences / len(members), first.levels)


class _Averaged(Regressor):
    _fitted: list[NeuralQuantileRegressor]

    def predict_forecast(self, X: Any, *, levels: ArrayLike | None = None) -> QuantileForecast:
        """Returns quantiles for each row of ``X`` at ``levels``, by default 0.01, …, 0.99."""
        x = self._encode(X)
        return average_quantiles(self._fitted, x, levels)


class QuantileEnsemble(_Averaged):
    r"""Averages the quantiles of one network per fold, so that every row helps to train.

    .. math:: Q_p(x) = \frac{1}{M} \sum_m Q^{(m)}_p(x)

    Arguments:
        estimator: The :class:`NeuralQuantileRegressor` to copy; by default the default one.
        cv: A number of shuffled folds, a splitter, or a list of splits. Each member stops early on
            its fold's held-out rows. For rows in time order use blocks, such as ``KFold(5)``: under
            ``TimeSeriesSplit`` most members never see the recent rows.
        random_state: Seeds the folds and the members.

    Attributes:
        n_members_: :math:`M`.

    Example:
        >>> X = np.linspace(0, 1, 50)[:, None]
        >>> ensemble = QuantileEnsemble(NeuralQuantileRegressor(max_epochs=2), cv=3)
        >>> ensemble.fit(X, X[:, 0]).predict_forecast(X)
        QuantileForecast(50 rows)
    """

    def __init__(self, estimator: Any = None, *, cv: Any = 5, random_state: Seed = 0) -> None:
        self.estimator = estimator
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: Any, y: ArrayLike, groups: Any = None) -> Self:
        """Fits to ``X``, shape :math:`(n, d)`, and ``y``. Rows of one group share a fold."""
        x, target = self._prepare_fit(X, y, min_rows=10)
        folds = make_folds(self.cv, target, groups, self.random_state)
        template = NeuralQuantileRegressor() if self.estimator is None else self.estimator
        seed = integer_seed(self.random_state, "members")
        (self._fitted,) = fit_fold_networks(template, x, target, folds, [{}], seed)
        self.n_members_ = len(folds)
        return self


class QuantileSearch(_Averaged):
    r"""Chooses :math:`\lambda` and the group period by cross-validation.

    A fold's held-out rows serve both for early stopping and for scoring. The best setting's
    networks are kept, and their quantiles averaged as in :class:`QuantileEnsemble`.

    Arguments:
        estimator: The :class:`NeuralQuantileRegressor` to tune; by default one with the
            calibration loss.
        sharpness_weights: The values of :math:`\lambda` to try, if the loss has one.
        group_periods: The periods of group batching to try; None is no grouping.
        criterion: ``"adversarial"``, the mean of
            :func:`~calibthesis.metrics.adversarial_group_calibration` over group sizes, as in the
            thesis; ``"check"``, the check score; or your own ``utility(y, forecast)``, of which
            more is better.
        cv: The folds, as for :class:`QuantileEnsemble`.
        random_state: Seeds the folds and the networks.

    Attributes:
        results_: Each setting's mean ``utility`` over folds. The two named criteria are negated.
        best_params_: The setting of greatest utility.

    Example:
        >>> X = np.random.default_rng(0).normal(size=(200, 2))
        >>> search = QuantileSearch(
        ...     NeuralQuantileRegressor("calibration", max_epochs=20, stopping="loss"),
        ...     sharpness_weights=[0, 1],
        ...     criterion=lambda y, forecast: -metrics.sharpness(forecast),
        ... )
        >>> search.fit(X[:, :1], X[:, 1]).best_params_
        {'sharpness_weight': 1, 'group_period': None}
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        sharpness_weights: Sequence[float] = (0, 0.05, 0.2, 0.5),
        group_periods: Sequence[int | None] = (None,),
        criterion: str | Utility = "adversarial",
        cv: Any = 3,
        random_state: Seed = 0,
    ) -> None:
        self.estimator = estimator
        self.sharpness_weights = sharpness_weights
        self.group_periods = group_periods
        self.criterion = criterion
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: Any, y: ArrayLike, groups: Any = None) -> Self:
        """Fits to ``X``, shape :math:`(n, d)`, and ``y``. Rows of one group share a fold."""
        x, target = self._prepare_fit(X, y, min_rows=10)
        if not callable(self.criterion):
            check_choice(self.criterion, "criterion", CRITERIA)
        utility = self.criterion if callable(self.criterion) else CRITERIA[self.criterion]
        template = (
            NeuralQuantileRegressor("calibration") if self.estimator is None else self.estimator
        )
        settings = self._parameter_grid(template)
        folds = make_folds(self.cv, target, groups, self.random_state)
        seed = integer_seed(self.random_state, "members")
        grid = fit_fold_networks(template, x, target, folds, settings, seed)
        utilities = [_mean_utility(utility, models, x, target, folds) for models in grid]
        if np.isnan(utilities).any():
            raise ValueError("criterion must return a number, but returned NaN")
        self.results_ = pd.DataFrame(settings).assign(utility=utilities)
        self.best_params_ = settings[np.argmax(utilities)]
        self._fitted = grid[np.argmax(utilities)]
        return self

    def _parameter_grid(self, template: Any) -> list[dict[str, Any]]:
        grid: dict[str, Any] = {"group_period": self.group_periods}
        if getattr(template, "loss", None) == "calibration":
            grid = {"sharpness_weight": self.sharpness_weights} | grid
        for name, values in grid.items():
            if np.ndim(values) != 1 or not len(values):
                raise ValueError(f"{name}s must list one or more values, not {values!r}")
        return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def _mean_utility(
    utility: Utility, models: Sequence[Any], x: Array, y: Array, folds: list[Split]
) -> float:
    """Returns the mean, over folds, of the utility of each fold's model on its validation rows."""
    utilities = [
        utility(y[fold.validation], model.predict_forecast(x[fold.validation]))
        for model, fold in zip(models, folds, strict=True)
    ]
    return float(np.mean(utilities))
