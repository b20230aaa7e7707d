"""Quantile regression with nothing to tune."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import Tags
from tqdm import tqdm

from calibthesis._checks import PERCENTILES, Array
from calibthesis._random import Seed, generator, integer_seed
from calibthesis._training.folds import Split, held_out_rows, make_folds
from calibthesis._training.regressor import Regressor, Scale
from calibthesis._training.threads import concurrently
from calibthesis.forecasts import QuantileForecast
from calibthesis.forecasts._sample import order_statistics
from calibthesis.quantile._blend import Blend, nearest_mixture
from calibthesis.quantile._boosting import Booster, boosters
from calibthesis.quantile._neural import NeuralQuantileRegressor
from calibthesis.quantile._residuals import ResidualModel, Spread
from calibthesis.quantile._screening import useful_columns
from calibthesis.quantile._stacks import average, fold_members
from calibthesis.quantile._trees import forest, grow, votes

_NETWORKS: dict[str, dict[str, Any]] = {
    "periodic network": {"n_frequencies": 8, "gating": 12, "learning_rate": 1e-2},
    "smooth network": {"gating": 6, "weight_decay": 0.05, "learning_rate": 2e-2},
}
_ROWS_PER_PASS = 10_000  # also the most out-of-fold rows that the blend is fitted on
_MOST_RESIDUALS = 30_000  # each new row is compared with all of them


@dataclass
class _Committee:
    """Fitted trees, and for each kind of network the members to average."""

    boosted: Sequence[Booster]
    forest: Any
    networks: Sequence[Sequence[NeuralQuantileRegressor]]
    columns: Any = ...  # what all but the smooth network see; a pickle without it uses them all

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """Point predictions, (n, models), and percentiles, (n, 3, 99); networks come first."""
        few = x[:, self.columns]
        draws = votes(self.forest, few)
        smooth = [average(*kind).quantiles for kind in zip(self.networks, (few, x), strict=True)]
        centres = [
            *(q[:, 49] for q in smooth),
            draws.mean(axis=1),
            *(b.predict(few) for b in self.boosted),
        ]
        return np.column_stack(centres), np.stack(
            [*smooth, order_statistics(draws, PERCENTILES)], 1
        )


class AutoQuantileRegressor(Regressor):
    r"""Blends trees and networks into calibrated quantiles. Try this one first.

    .. math:: Q_p(x) = \sum_k w_k \, Q^{(k)}_p(x)

    The four parts are a network with periodic features, a smooth network, a quantile forest, and
    MAQR around a blend of those three and boosting. Every weight is chosen out of fold. The result
    is then recalibrated, and drawn to values that many targets share, where that helps. Last,
    intervals are narrowed by what the final models gain from all the rows, which out-of-fold
    residuals cannot show. The models are fitted side by side, on as many cores as torch uses.

    Columns that tell a forest no more than shuffled ones are hidden from every model but the
    smooth network, unless there are over 10,000 rows or the folds run forward in time.

    A DataFrame may hold text, dates, missing values, and later on labels not seen in training. The
    100 commonest labels of each column are told apart.

    Arguments:
        cv: A number of shuffled folds, a splitter such as ``TimeSeriesSplit()``, or a list of
            splits. Shuffled folds leak, and give narrow intervals, if rows are ordered in time, or
            come in ``groups`` that :meth:`fit` is not told of. If some rows are never held out, as
            in time order, the folds only choose the blend, and the networks are then fitted anew.
            On a small table with little noise intervals are a little wide; ``cv=10`` helps.
        max_epochs: The most epochs for each network. On thousands of rows, 30 with ``cv=3`` saves
            a third to two thirds of the time, and costs little unless the noise is very small.
        device: Where the networks train.
        verbose: Whether a fit of over two seconds shows its progress.
        random_state: Seeds everything.

    Attributes:
        weights_: :math:`w`, by name.
        out_of_fold_forecast_: The forecast of the training rows at the positions
            ``out_of_fold_rows_`` (10,000 at most), by models that did not train on them. These rows
            also stopped the networks, and chose the columns and the blend, so it flatters slightly.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> X = pd.DataFrame({"size": rng.uniform(size=300), "shop": rng.choice(["a", "b"], 300)})
        >>> y = rng.normal(10 * (X.shop == "a"), X["size"])
        >>> model = AutoQuantileRegressor(cv=2, max_epochs=20).fit(X, y)
        >>> model.predict(pd.DataFrame({"size": [np.nan], "shop": ["a"]})).round()
        array([10.])
    """

    def __init__(
        self,
        *,
        cv: Any = 5,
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
        x, target = self._read(X, y, least_rows=10)
        self._x_scale, self._y_scale = Scale.of(x), Scale.of(target)
        x = self._x_scale.remove(x)  # trees work in single precision, which loses large offsets
        z = self._y_scale.remove(target).astype(np.float32)  # rounding makes units irrelevant
        seed = integer_seed(self.random_state, "auto")
        folds = make_folds(self.cv, target, groups, self.random_state)
        complete = len(np.unique(held_out_rows(folds)[0])) == len(x)
        probes = _probes(folds, groups, seed) if complete else [np.arange(0)] * len(folds)
        splits = [(np.setdiff1d(a, probe), b) for (a, b), probe in zip(folds, probes, strict=True)]
        # In time order the screen may keep only a date, past whose end trees cannot see.
        columns = useful_columns(x, z, seed) if complete else ...
        few = x[:, columns]
        kinds = list(zip(_NETWORKS, (few, x), strict=True))

        found = self._run(
            "networks and boosting",
            *(partial(self._fit_networks, *kind, z, splits, seed) for kind in kinds),
            *(partial(_boost, few, z, split, seed) for split in splits),
        )
        networks, boosted = found[:2], found[2:]
        teams = [
            _Committee(own, None, [[kind[k]] for kind in networks], columns)
            for k, own in enumerate(boosted)
        ]
        trees = _forest_for(teams[-1], x, z, splits[-1], seed)

        def view(team: _Committee, split: Split, probe: Array) -> tuple[Array, Array]:
            grown = grow(clone(trees), few[split[0]], z[split[0]])
            return replace(team, forest=grown)(x[np.r_[split[1], probe]])

        rounds = np.mean([[model.rounds for model in own] for own in boosted], axis=0)
        final = zip(boosters(len(x), seed), np.ceil(1.1 * rounds).clip(1), strict=True)
        found = self._run(
            "forests",
            partial(grow, clone(trees), few, z),
            *(partial(view, *fold) for fold in zip(teams, splits, probes, strict=True)),
            *(partial(model.fit, few, z, int(count)) for model, count in final),
        )
        if not complete:  # the networks of early folds have never seen the recent rows
            split = make_folds(10, target, None, seed)[:1]
            anew = (partial(self._fit_networks, *kind, z, split, seed) for kind in kinds)
            networks = self._run("networks", *anew)
        self._committee = _Committee(found[len(folds) + 1 :], found[0], networks, columns)
        self._fitted = self._blend(few, target, z, folds, probes, found[1 : len(folds) + 1], seed)
        return self

    def predict_forecast(self, X: Any, *, levels: ArrayLike | None = None) -> QuantileForecast:
        """Returns quantiles for each row of ``X`` at ``levels``, by default 0.01, …, 0.99."""
        x = self._encode(X)
        pieces = np.array_split(self._x_scale.remove(x), len(x) // _ROWS_PER_PASS + 1)
        forecast = QuantileForecast(
            np.vstack([self._quantiles(piece) for piece in pieces]), PERCENTILES
        )
        return forecast if levels is None else QuantileForecast(forecast.quantile(levels), levels)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _run(self, title: str, *jobs: partial) -> list[Any]:
        quiet = not self.verbose or None
        return list(tqdm(concurrently(jobs), title, len(jobs), False, delay=2, disable=quiet))

    def _fit_networks(
        self, kind: str, x: Array, z: Array, splits: list[Split], seed: int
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
        return fold_members(template, x, z, splits, [{}], seed)[0]

    def _blend(
        self,
        x: Array,
        y: Array,
        z: Array,
        folds: list[Split],
        probes: list[Array],
        views: list[tuple[Array, Array]],
        seed: int,
    ) -> Blend:
        """Chooses everything from each fold's view of its held-out rows and then its probe."""
        rows, fold_of = held_out_rows(folds)
        lots = generator(seed, "judged").permutation(len(rows))
        judged, kept = lots < _ROWS_PER_PASS, lots < _MOST_RESIDUALS
        pieces = [
            (points[: len(b)], points[len(b) :], quantiles[: len(b)][judged[fold_of == k]])
            for k, ((points, quantiles), (_, b)) in enumerate(zip(views, folds, strict=True))
        ]
        centres, probed, parts = map(np.concatenate, zip(*pieces, strict=True))
        self._centre_weights = nearest_mixture(z[rows[judged]], centres[judged])
        centre = centres @ self._centre_weights
        seen = x[rows[kept]], centre[kept], z[rows[kept]], fold_of[kept]
        count = int(np.clip(kept.sum() // 5, 50, 400))
        self._residuals = ResidualModel(*seen, seed=seed, count=count, spread_trees=20)
        parts = self._with_maqr(parts, self._residuals.out_of_fold(PERCENTILES, judged[kept]))
        blend = Blend(y[rows[judged]], parts, seed)

        self.weights_ = pd.Series(blend.weights, [*_NETWORKS, "forest", "MAQR"])
        self.out_of_fold_rows_ = rows[judged]
        self.out_of_fold_forecast_ = QuantileForecast(blend(parts), PERCENTILES)
        shares = blend.weights[-1] * self._centre_weights
        shares[:3] += blend.weights[:3]
        place = np.empty(len(x), int)
        place[rows] = np.arange(len(rows))
        at = place[np.concatenate(probes)]
        spread = np.ones(len(rows))
        spread[kept] = cast(Spread, self._residuals.spread).out_of_fold
        gaps = (probed - centres[at]) @ shares / spread[at]
        self._narrowing = _pooling_gain(gaps[kept[at]], self._residuals.near.residuals, len(folds))
        return blend

    def _quantiles(self, x: Array) -> Array:
        centres, parts = self._committee(x)
        few = x[:, self._committee.columns]
        around = self._residuals.quantiles(few, centres @ self._centre_weights, PERCENTILES)
        return self._fitted(self._with_maqr(parts, around), self._narrowing)

    def _with_maqr(self, parts: Array, around: Array) -> Array:
        """All four parts in the target's units, shape (4, n, 99)."""
        return self._y_scale.restore(np.concatenate([parts.swapaxes(0, 1), around[None]]))


def _boost(x: Array, z: Array, split: Split, seed: int) -> list[Booster]:
    a, b = split
    return [model.fit(x[a], z[a], stop=(x[b], z[b])) for model in boosters(len(x), seed)]


def _forest_for(team: _Committee, x: Array, z: Array, split: Split, seed: int) -> Any:
    """A forest is slow to grow. If on one fold it lags far behind, it keeps only a few trees."""
    a, b = split[0], split[1][:_ROWS_PER_PASS]
    scout = grow(forest(len(x), seed).set_params(n_estimators=20), x[a][:, team.columns], z[a])
    errors = np.abs(replace(team, forest=scout)(x[b])[0] - z[b, None]).mean(axis=0)
    lags = len(b) >= 300 and errors[2] > 1.1 * errors.min()  # it follows the two networks
    return forest(len(x), seed).set_params(n_estimators=4 if lags else 100)


def _probes(folds: list[Split], groups: Any, seed: int) -> list[Array]:
    """For each fold, some of the next fold's held-out rows, which its models skip too."""
    probes = []
    for (fitted, _), (_, following) in zip(folds, [*folds[1:], folds[0]], strict=True):
        labels = following if groups is None else pd.factorize(np.ravel(groups)[following])[0]
        distinct = generator(seed, "probes").permutation(np.unique(labels))
        probe = following[np.isin(labels, distinct[: min(len(distinct) // 8, 300)])]
        probes.append(probe if np.isin(fitted, probe).mean() < 0.2 else probe[:0])
    return probes


def _pooling_gain(gaps: Array, errors: Array, folds: int) -> float:
    """The ratio of the final model's error to that of one of M folds' models.

    One model's squared error is their average's plus (1 − 1/M) times the variance between models,
    which the ``gaps`` on the probe rows show. Trees refitted on all rows gain about as much. Both
    are in units of each row's spread, and capped, so that a few wild rows do not decide.
    """
    cap = np.quantile(np.abs(errors), 0.95)
    if not len(gaps) or not cap:
        return 1.0
    twice_between, total = (np.mean(v.clip(-cap, cap) ** 2) for v in (gaps, errors))
    return float(np.sqrt(max(0.5, 1 - (1 - 1 / folds) * twice_between / 2 / total)))
