"""Model-agnostic quantile regression."""

import copy
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.ensemble import VotingRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.utils import Tags, _safe_indexing
from sklearn.utils.validation import check_is_fitted

from calibthesis._checks import (
    PERCENTILES,
    Array,
    as_count,
    as_grid,
    as_groups,
    as_number,
    as_vector,
    from_tensor,
)
from calibthesis._random import Seed, integer_seed
from calibthesis._training.folds import held_out_rows, make_folds
from calibthesis._training.regressor import Regressor, Scale
from calibthesis.forecasts import QuantileForecast
from calibthesis.quantile._residuals import ResidualModel
from calibthesis.quantile._trees import Boosting, make_boosting, make_forest
from calibthesis.recalibrate._base import warn_of_extreme_levels

_PUBLISHED_NEIGHBOURS = 40


class MAQRRegressor(Regressor):
    r"""Adds quantiles to any regressor, from the residuals of nearby rows.

    .. math:: Q_p(x) = \hat f(x) + \hat s(x) \, \hat g(x, p)

    This is Algorithms 1 and 2 of the thesis: gather each row's neighbours, give their residuals
    empirical levels :math:`p`, and regress :math:`\hat g` on that table. :meth:`as_published` runs
    them as written, with :math:`\hat s = 1`. The defaults improve on them: residuals are out of
    fold and divided by a fitted scale :math:`\hat s`, a validated neighbour count replaces the
    radius, and levels are unbiased. No :math:`n \times n` matrix is formed.

    Arguments:
        estimator: :math:`\hat f`, any scikit-learn regressor or pipeline; it gets ``X`` as given.
            By default the mean of histogram boosting and extra trees.
        quantile_model: :math:`\hat g`, any regressor; its last input is the level, and crossed
            outputs are sorted. By default there is no table: a new row's quantiles are read from
            its own neighbours, and cannot cross. With a ``radius`` or a ``bandwidth`` it is
            monotone boosting.
        n_neighbors: The size of a neighbourhood; by default chosen out of fold, from 50 to 800.
        radius: Makes neighbourhoods balls of this radius in standardised features. ``"auto"`` is
            the mean distance to the ``n_neighbors``-th neighbour, by default the 40th.
        bandwidth: Weighs a neighbour at the distance :math:`d` by :math:`e^{-d^2 / 2 h^2}`, for
            this :math:`h`. ``radius="auto"`` then averages those weights in place of distances.
            By default neighbours weigh alike.
        metric: The distance, by its name in scikit-learn.
        unbiased: Whether the k-th of m residuals has level :math:`k/(m+1)`, or else :math:`k/m`.
        rescale: Whether to fit :math:`\hat s`. Neighbours are then near in
            :math:`\hat f` and :math:`\hat s` as well as in :math:`x`.
        cv: A number of shuffled folds, a splitter such as ``TimeSeriesSplit()``, or a list of
            splits. None takes residuals in sample, which makes them too small.
        prefit: Uses ``estimator`` as it is; fit on rows that it has not seen. To survive ``clone``,
            as in a grid search, wrap it in :class:`sklearn.frozen.FrozenEstimator` instead.
        random_state: Seeds the folds and the default models.

    Attributes:
        estimator_: :math:`\hat f`, fitted on all rows.
        n_neighbors_: The size of a neighbourhood, or the rank behind ``radius="auto"``.

    Example:
        >>> from sklearn.linear_model import LinearRegression
        >>> rng = np.random.default_rng(0)
        >>> X = rng.uniform(size=(2000, 1))
        >>> model = MAQRRegressor(LinearRegression()).fit(X, rng.normal(3 * X[:, 0], X[:, 0]))
        >>> model.predict_forecast([[0.5]], levels=[0.16, 0.84]).quantiles.round()
        array([[1., 2.]])
    """

    bandwidth: float | None = None  # released models have none

    def __init__(
        self,
        estimator: Any = None,
        *,
        quantile_model: Any = None,
        n_neighbors: int | None = None,
        radius: float | str | None = None,
        bandwidth: float | None = None,
        metric: str = "euclidean",
        unbiased: bool = True,
        rescale: bool = True,
        cv: Any = 5,
        prefit: bool = False,
        random_state: Seed = 0,
    ) -> None:
        self.estimator = estimator
        self.quantile_model = quantile_model
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.bandwidth = bandwidth
        self.metric = metric
        self.unbiased = unbiased
        self.rescale = rescale
        self.cv = cv
        self.prefit = prefit
        self.random_state = random_state

    @classmethod
    def as_published(cls, estimator: Any = None, **changes: Any) -> Self:
        """Returns Algorithms 1 and 2 as written, with a 64 × 64 network for the quantile model.

        Example:
            >>> MAQRRegressor.as_published().radius
            'auto'
        """
        seed = integer_seed(changes.get("random_state", 0), "quantile model")
        network = MLPRegressor(
            hidden_layer_sizes=(64, 64),
            alpha=0,
            batch_size=1024,
            early_stopping=True,
            validation_fraction=0.2,
            n_iter_no_change=200,
            max_iter=10_000,
            random_state=seed,
        )
        recipe: dict[str, Any] = {"radius": "auto", "unbiased": False, "rescale": False, "cv": None}
        return cls(estimator, **recipe | {"quantile_model": network} | changes)

    def fit(self, X: Any, y: ArrayLike, groups: Any = None) -> Self:
        """Fits to ``X``, shape :math:`(n, d)`, and ``y``. Rows of one group share a fold."""
        x, target = self._prepare_fit(X, y, min_rows=10)
        seed = integer_seed(self.random_state, "maqr")
        count = None if self.n_neighbors is None else as_count(self.n_neighbors, "n_neighbors", 2)
        if count is None and self.radius is not None:
            count = _PUBLISHED_NEIGHBOURS
        self._x_scale, self._y_scale = Scale.of(x), Scale.of(target)
        cv = self.cv
        if cv is None:  # the scale model and the neighbour count still need folds
            cv = 5 if groups is None else int(np.clip(len(as_groups(groups, len(x))[1]), 2, 5))
        folds = make_folds(cv, target, groups, self.random_state)
        rows, fold_of = held_out_rows(folds)
        inputs = self._point_model_inputs(X, x)
        fit = partial(self._fit_point_model, inputs, target, seed=seed)
        # The folds come first, and keep no model, so that one forest is in memory at a time.
        by_fold = [
            self._predict_point(fit(fold.train), _safe_indexing(inputs, fold.validation))
            for fold in ([] if self.prefit or self.cv is None else folds)
        ]
        self.estimator_ = fit(np.arange(len(x)))
        if by_fold:
            prediction = np.concatenate(by_fold)
        else:
            prediction = self._predict_point(self.estimator_, inputs)[rows]
        residuals = ResidualModel(
            x[rows],
            prediction,
            self._y_scale.remove(target[rows]),
            fold_of,
            seed=seed,
            rescale=self.rescale,
            metric=self.metric,
            unbiased=self.unbiased,
            count=count,
        )
        if any(option is not None for option in (self.quantile_model, self.radius, self.bandwidth)):
            h = np.inf if self.bandwidth is None else as_number(self.bandwidth, "bandwidth", 1e-6)
            residuals.fit_quantile_model(
                self._make_quantile_model(residuals, seed), self._radius(residuals, h), h, seed
            )
        self._fitted, self.n_neighbors_ = residuals, residuals.count
        return self

    def predict_forecast(self, X: Any, *, levels: ArrayLike | None = None) -> QuantileForecast:
        """Returns quantiles for each row of ``X`` at ``levels``, by default 0.01, …, 0.99."""
        x, grid = self._encode(X), PERCENTILES if levels is None else as_grid(levels)
        if grid[0] < PERCENTILES[0] or grid[-1] > PERCENTILES[-1]:
            warn_of_extreme_levels(grid, self.n_neighbors_)
        quantiles = self._fitted.quantiles(
            x, self._predict_point(self.estimator_, self._point_model_inputs(X, x)), grid
        )
        return QuantileForecast(self._y_scale.restore(quantiles), grid)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True  # imputed here; a user's estimator may still refuse it
        return tags

    def _point_model_inputs(self, X: Any, x: Array) -> Any:
        """Returns ``X`` as given for a user's estimator, and standardised for the default one."""
        if self.estimator is None:
            return self._x_scale.remove(x)
        return X if hasattr(X, "columns") else np.asarray(from_tensor(X))

    def _fit_point_model(self, inputs: Any, y: Array, rows: Array, seed: int) -> Any:
        if self.prefit:
            if self.estimator is None:
                raise ValueError(
                    "prefit is true, so estimator must be a fitted regressor, not None"
                )
            check_is_fitted(self.estimator)
            return copy.deepcopy(self.estimator)
        if self.estimator is not None:
            return clone(self.estimator).fit(_safe_indexing(inputs, rows), y[rows])
        ensemble = VotingRegressor(
            [("boosting", make_boosting(len(y), seed)), ("forest", make_forest(len(y), seed))]
        )
        return ensemble.fit(inputs[rows], self._y_scale.remove(y[rows]).astype(np.float32))

    def _predict_point(self, estimator: Any, inputs: Any) -> Array:
        """Returns the point model's predictions, in standardised units."""
        predicted = as_vector(estimator.predict(inputs), "the estimator's prediction")
        return predicted if self.estimator is None else self._y_scale.remove(predicted)

    def _make_quantile_model(self, residuals: ResidualModel, seed: int) -> Any:
        if self.quantile_model is not None:
            return clone(self.quantile_model)
        increasing_in_level = [0] * residuals.near.points.shape[1] + [1]
        return Boosting(monotonic_cst=increasing_in_level, random_state=seed)

    def _radius(self, residuals: ResidualModel, bandwidth: float) -> float | None:
        if self.radius == "auto":
            return residuals.near.mean_radius(residuals.count, bandwidth)
        return None if self.radius is None else as_number(self.radius, "radius")
