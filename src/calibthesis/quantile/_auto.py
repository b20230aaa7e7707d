"""Quantile regression with nothing to tune: a stacked ensemble of networks, trees and MAQR."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import Tags
from tqdm import tqdm

from calibthesis import metrics
from calibthesis._checks import PERCENTILES, Array, as_groups, as_levels, check_choice
from calibthesis._random import Seed, generator, integer_seed
from calibthesis._training.folds import Split, held_out_rows, make_folds
from calibthesis._training.regressor import Regressor, Scale
from calibthesis._training.threads import run_in_threads
from calibthesis.forecasts import QuantileForecast
from calibthesis.forecasts._sample import order_statistics
from calibthesis.quantile._blend import Blend, convex_weights
from calibthesis.quantile._boosting import Booster, make_boosters
from calibthesis.quantile._neural import NeuralQuantileRegressor
from calibthesis.quantile._residuals import ResidualModel, Spread
from calibthesis.quantile._screening import select_features
from calibthesis.quantile._shrinkage import ensemble_error_ratio, shared_holdouts
from calibthesis.quantile._stacks import average_quantiles, fit_fold_networks
from calibthesis.quantile._tails import Tails
from calibthesis.quantile._trees import fit_forest, make_forest, tree_predictions
from calibthesis.recalibrate._base import warn_of_extreme_levels

_NETWORKS: dict[str, dict[str, Any]] = {
    "periodic network": {"n_frequencies": 8, "gating": 12, "learning_rate": 1e-2},
    "smooth network": {"gating": 6, "weight_decay": 0.05, "learning_rate": 2e-2},
}
_ROWS_PER_PASS = 10_000  # also the most out-of-fold rows that the blend is fitted on
_SMALL = 2_500  # rows, below which a fit is quick, and every row counts
_MAX_RESIDUALS = 30_000  # each new row is compared with all of them


class _Predictions(NamedTuple):
    """The base models' predictions: the two networks, the forest, and last the boosters."""

    points: Array  # shape (n, models)
    quantiles: Array  # shape (n, 3, 99), since boosters predict none


@dataclass
class _Committee:
    """The fitted base models. ``networks`` has, for each kind, the members to average."""

    boosted: Sequence[Booster]
    forest: Any
    networks: Sequence[Sequence[NeuralQuantileRegressor]]
    columns: Any = ...  # the selected features; a pickle without this attribute uses them all

    def __call__(self, x: Array) -> _Predictions:
        x_selected = x[:, self.columns]
        by_tree = tree_predictions(self.forest, x_selected)
        by_network = [
            average_quantiles(members, inputs).quantiles
            for members, inputs in zip(self.networks, (x_selected, x), strict=True)
        ]
        points = [
            *(q[:, 49] for q in by_network),
            by_tree.mean(axis=1),
            *(booster.predict(x_selected) for booster in self.boosted),
        ]
        quantiles = [*by_network, order_statistics(by_tree, PERCENTILES)]
        return _Predictions(np.column_stack(points), np.stack(quantiles, 1))


class AutoQuantileRegressor(Regressor):
    r"""Blends trees and networks into calibrated quantiles. Try this one first.

    .. math:: Q_p(x) = \sum_k w_k \, Q^{(k)}_p(x)

    This is stacking. The four components are a network with periodic features, a smooth network, a
    quantile regression forest, and MAQR around a weighted mean of those three and gradient
    boosting. Every weight is fitted out of fold. Where it helps, the result gets isotonic
    recalibration, and snaps to values that many targets share. Last, intervals shrink by what the
    final models gain from training on all the rows, which out-of-fold residuals cannot show. The
    models are fitted in parallel, on as many cores as torch uses.

    Quantiles from the 1% and 99% levels outward are widened by conformal prediction on the
    out-of-fold rows, so they hold for heavy tails too. Level :math:`p` needs
    :math:`1 / \min(p, 1 - p) - 1` such rows, and warns if there were fewer.

    Features that are no more important to a forest than permuted ones are dropped for every model
    but the smooth network, unless there are over 10,000 rows or the folds run forward in time.

    A DataFrame may hold text, dates, missing values, and categories not seen in training. The 200
    most frequent categories of a column are one-hot encoded, and each of the others that occurs
    twice gets a binary code of its own.

    Arguments:
        cv: A number of shuffled folds, a splitter such as ``TimeSeriesSplit()``, or a list of
            splits. ``"auto"`` is ten folds below 2,500 rows, and otherwise four.
            Shuffled folds leak, and give narrow intervals, if rows are ordered in time, or
            come in ``groups`` that :meth:`fit` is not told of. If some rows are never held out, as
            in time order, the folds only choose the blend, and the networks are then fitted anew.
        max_epochs: The most epochs for each network. From 2,500 rows on, a network also stops
            once it is too far behind gradient boosting to catch up.
        device: Where the networks train.
        verbose: Whether a fit of over two seconds shows its progress.
        random_state: Seeds everything.

    Attributes:
        weights_: :math:`w`, by name.
        out_of_fold_forecast_: The forecast of the training rows at the positions
            ``out_of_fold_rows_`` (10,000 at most), by models that did not train on them. These rows
            also served for early stopping, feature selection and the weights, so it is slightly
            optimistic.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> X = pd.DataFrame({"size": rng.uniform(size=300), "shop": rng.choice(["a", "b"], 300)})
        >>> y = rng.normal(10 * (X.shop == "a"), X["size"])
        >>> model = AutoQuantileRegressor(cv=2, max_epochs=20).fit(X, y)
        >>> model.predict(pd.DataFrame({"size": [np.nan], "shop": ["a"]})).round()
        array([10.])
    """

    _tails: Tails | None = None  # released models have none

    def __init__(
        self,
        *,
        cv: Any = "auto",
        max_epochs: int = 200,
        device: str = "auto",
        verbose: bool = True,
        random_state: Seed = 0,
    ) -> None:
        self.cv = cv
        self.max_epochs = max_epochs
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: ArrayLike, groups: Any = None) -> Self:
        """Fits to ``X``, shape :math:`(n, d)`, and ``y``. Rows of one group share a fold."""
        x, target = self._prepare_fit(X, y, min_rows=10)
        self._x_scale, self._y_scale = Scale.of(x), Scale.of(target)
        x = self._x_scale.remove(x)  # trees work in single precision, which loses large offsets
        z = self._y_scale.remove(target).astype(np.float32)  # rounding makes units irrelevant
        seed = integer_seed(self.random_state, "auto")
        folds = make_folds(self._choose_cv(len(x), groups), target, groups, self.random_state)
        all_validated = len(np.unique(held_out_rows(folds)[0])) == len(x)
        if all_validated:
            shared_rows = shared_holdouts(folds, groups, seed)
            columns: Any = select_features(x, z, seed)
        else:  # in time order, selection may keep only a date, and trees cannot extrapolate
            shared_rows = [np.arange(0)] * len(folds)
            columns = ...
        splits = [
            Split(np.setdiff1d(fold.train, shared), fold.validation)
            for fold, shared in zip(folds, shared_rows, strict=True)
        ]
        x_selected = x[:, columns]

        def network_jobs(splits: list[Split], to_beat: list[float] | None = None) -> list[partial]:
            return [
                partial(self._fit_networks, kind, inputs, z, splits, seed, to_beat)
                for kind, inputs in zip(_NETWORKS, (x_selected, x), strict=True)
            ]

        fold_boosters = self._run(
            "boosting", *(partial(_fit_boosters, x_selected, z, split, seed) for split in splits)
        )
        to_beat = None
        if len(x) >= _SMALL:
            to_beat = [
                _check_score(boosted[0], x_selected, z, split)
                for boosted, split in zip(fold_boosters, splits, strict=True)
            ]
        periodic, smooth = self._run("networks", *network_jobs(splits, to_beat))
        fold_models = [
            _Committee(boosted, None, [[periodic[k]], [smooth[k]]], columns)
            for k, boosted in enumerate(fold_boosters)
        ]
        template = _size_forest(fold_models[-1], x, z, splits[-1], seed)

        def predict_fold(models: _Committee, split: Split, shared: Array) -> _Predictions:
            fold_forest = fit_forest(clone(template), x_selected[split.train], z[split.train])
            return replace(models, forest=fold_forest)(x[np.r_[split.validation, shared]])

        mean_rounds = np.mean([[b.rounds for b in boosted] for boosted in fold_boosters], axis=0)
        refits = zip(make_boosters(len(x), seed), np.ceil(1.1 * mean_rounds).clip(1), strict=True)
        final_forest, *results = self._run(
            "forests",
            partial(fit_forest, clone(template), x_selected, z),
            *(
                partial(predict_fold, *fold)
                for fold in zip(fold_models, splits, shared_rows, strict=True)
            ),
            *(partial(booster.fit, x_selected, z, int(rounds)) for booster, rounds in refits),
        )
        predictions, final_boosters = results[: len(folds)], results[len(folds) :]
        if not all_validated:  # the networks of early folds have never seen the recent rows
            one_split = make_folds(10, target, None, seed)[:1]
            periodic, smooth = self._run("networks", *network_jobs(one_split))
        self._committee = _Committee(final_boosters, final_forest, [periodic, smooth], columns)
        self._fitted = self._fit_blend(x_selected, target, z, folds, shared_rows, predictions, seed)
        return self

    def predict_forecast(self, X: Any, *, levels: ArrayLike | None = None) -> QuantileForecast:
        """Returns quantiles for each row of ``X`` at ``levels``, by default 0.01, …, 0.99."""
        x = self._encode(X)
        batches = np.array_split(self._x_scale.remove(x), len(x) // _ROWS_PER_PASS + 1)
        quantiles = np.vstack([self._quantiles(batch) for batch in batches])
        forecast = (
            self._tails(quantiles) if self._tails else QuantileForecast(quantiles, PERCENTILES)
        )
        if levels is None:
            return forecast
        if self._tails:
            warn_of_extreme_levels(as_levels(levels), self._tails.rows)
        return QuantileForecast(forecast.quantile(levels), levels)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _choose_cv(self, rows: int, groups: Any) -> Any:
        if not isinstance(self.cv, str):
            return self.cv
        check_choice(self.cv, "cv", ["auto"])
        available = rows if groups is None else int(as_groups(groups, rows)[0].max()) + 1
        return max(2, min(10 if rows < _SMALL else 4, available))

    def _run(self, title: str, *jobs: partial) -> list[Any]:
        """Returns the jobs' results, computed in parallel under a progress bar."""
        disable = None if self.verbose else True  # None shows the bar on a terminal alone
        results = run_in_threads(jobs)
        return list(tqdm(results, title, total=len(jobs), leave=False, delay=2, disable=disable))

    def _fit_networks(
        self,
        kind: str,
        x: Array,
        z: Array,
        splits: list[Split],
        seed: int,
        to_beat: list[float] | None,
    ) -> list[NeuralQuantileRegressor]:
        template = NeuralQuantileRegressor(
            hidden_layers=(64, 64, 64),
            activation="silu",
            n_levels=16,
            batch_size=int(np.clip(len(x) // 12, 64, 512)),
            stopping="check",
            patience=12,
            max_epochs=self.max_epochs,
            device=self.device,
            **_NETWORKS[kind],
        )
        (networks,) = fit_fold_networks(template, x, z, splits, [{}], seed, to_beat=to_beat)
        losses = [network.validation_curve_.min() for network in networks]
        if max(losses) > 2.5 * min(losses):
            # One fold stopped on a plateau that another left. Their average would be off centre.
            (networks,) = fit_fold_networks(template, x, z, splits, [{"patience": 60}], seed)
        return networks

    def _fit_blend(
        self,
        x: Array,
        y: Array,
        z: Array,
        folds: list[Split],
        shared_rows: list[Array],
        predictions: list[_Predictions],
        seed: int,
    ) -> Blend:
        """Returns the blend, and fits MAQR and the interval shrinkage, on out-of-fold predictions.

        Each fold's ``predictions`` are of its validation rows and then of its ``shared_rows``.
        """
        rows, fold_of = held_out_rows(folds)
        rank = generator(seed, "judged").permutation(len(rows))
        for_blend, for_maqr = rank < _ROWS_PER_PASS, rank < _MAX_RESIDUALS
        by_fold = []
        for k, (fold, (points, quantiles)) in enumerate(zip(folds, predictions, strict=True)):
            n = len(fold.validation)
            by_fold.append((points[:n], points[n:], quantiles[:n][for_blend[fold_of == k]]))
        points, shared_points, quantiles = map(np.concatenate, zip(*by_fold, strict=True))

        self._centre_weights = convex_weights(z[rows[for_blend]], points[for_blend])
        self._residuals = ResidualModel(
            x[rows[for_maqr]],
            (points @ self._centre_weights)[for_maqr],
            z[rows[for_maqr]],
            fold_of[for_maqr],
            seed=seed,
            count=int(np.clip(for_maqr.sum() // 5, 50, 400)),
            spread_trees=20,
        )
        maqr = self._residuals.out_of_fold(PERCENTILES, for_blend[for_maqr])
        components = self._components(quantiles, maqr)
        blend = Blend(y[rows[for_blend]], components, seed)
        self.weights_ = pd.Series(blend.weights, [*_NETWORKS, "forest", "MAQR"])
        self.out_of_fold_rows_ = rows[for_blend]
        out_of_fold = blend(components)
        self._tails = Tails(y[rows[for_blend]], out_of_fold, blend.bounds)
        self.out_of_fold_forecast_ = self._tails(out_of_fold)

        # Every base model enters through MAQR's point prediction, and the first three directly too.
        model_weights = blend.weights[-1] * self._centre_weights
        model_weights[:3] += blend.weights[:3]
        position = np.empty(len(x), int)
        position[rows] = np.arange(len(rows))
        shared = position[np.concatenate(shared_rows)]
        scale = np.ones(len(rows))
        scale[for_maqr] = cast(Spread, self._residuals.spread).out_of_fold
        differences = (shared_points - points[shared]) @ model_weights / scale[shared]
        self._narrowing = ensemble_error_ratio(
            differences[for_maqr[shared]], self._residuals.near.residuals, len(folds)
        )
        return blend

    def _quantiles(self, x: Array) -> Array:
        points, quantiles = self._committee(x)
        x_selected = x[:, self._committee.columns]
        maqr = self._residuals.quantiles(x_selected, points @ self._centre_weights, PERCENTILES)
        return self._fitted(self._components(quantiles, maqr), self._narrowing)

    def _components(self, quantiles: Array, maqr: Array) -> Array:
        """Returns the four components' percentiles in the target's units, shape (4, n, 99)."""
        return self._y_scale.restore(np.concatenate([quantiles.swapaxes(0, 1), maqr[None]]))


def _fit_boosters(x: Array, z: Array, split: Split, seed: int) -> list[Booster]:
    validation = x[split.validation], z[split.validation]
    return [
        booster.fit(x[split.train], z[split.train], validation=validation)
        for booster in make_boosters(len(x), seed)
    ]


def _check_score(booster: Booster, x: Array, z: Array, split: Split) -> float:
    """Returns the validation loss of a booster plus residual quantiles, in a network's units."""
    residuals = z[split.validation] - booster.predict(x[split.validation])
    residuals = Scale.of(z[split.train]).remove(residuals)[:_ROWS_PER_PASS]
    quantiles = np.tile(np.quantile(residuals, PERCENTILES), (len(residuals), 1))
    return float(metrics.check_score(residuals, QuantileForecast(quantiles, PERCENTILES)))


def _size_forest(models: _Committee, x: Array, z: Array, split: Split, seed: int) -> Any:
    """Returns an unfitted forest: of few trees, to save time, if a pilot forest does poorly."""
    train, validation = split.train, split.validation[:_ROWS_PER_PASS]
    pilot = make_forest(len(x), seed).set_params(n_estimators=20)
    fit_forest(pilot, x[train][:, models.columns], z[train])
    points = replace(models, forest=pilot)(x[validation]).points
    errors = np.abs(points - z[validation, None]).mean(axis=0)
    forest_error = errors[len(_NETWORKS)]
    poor = len(validation) >= 300 and forest_error > 1.1 * errors.min()
    return make_forest(len(x), seed).set_params(n_estimators=4 if poor else 100)
