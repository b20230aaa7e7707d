"""What is taken out of series before they are smoothed: their scales, and features' effects."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import boxcox, inv_boxcox
from sklearn.linear_model import RidgeCV

from calibthesis._checks import Array
from calibthesis._training.regressor import Scale
from calibthesis.quantile._boosting import HistogramBooster

_POWERS = np.array([1, 0.5, 0])
_ALPHAS = (0.01, 0.05, 0.3, 1)
_MAX_ROWS, _MIN_ROWS_FOR_TREES = 30_000, 100
_MARGIN = 3  # in log likelihood, by which logarithms must beat the values as they are


@dataclass(frozen=True)
class BoxCox:
    """Each series' Box–Cox transform, in units of its mean absolute change.

    The power is 1, ½ or 0, whichever makes the changes likeliest, given the season. So a season or
    noise that grows with the level becomes additive. A series with a negative value keeps 1.
    """

    power: Array
    shift: Array
    floor: Array
    unit: Array

    @classmethod
    def of(cls, history: Array, period: int) -> Self:
        values = pd.DataFrame(history)
        least = values.where(values > 0).min().fillna(1)
        shift = least.where(values.min() <= 0, 0)
        curved = (values.min() >= 0) & (values.nunique() > 2)
        positive = values.where(values >= 0) + shift
        costs = []
        for power in _POWERS:
            # Dividing by the geometric mean accounts for the transform's Jacobian.
            scaled = boxcox(positive / np.exp(np.log(positive).mean()), power)
            costs.append(
                values.count() * np.log(_change(scaled, period).clip(1e-12)) + _MARGIN * (1 - power)
            )
        power = np.where(curved, _POWERS[np.nan_to_num(costs).argmin(axis=0)], 1)
        plain = cls(power, shift.to_numpy(), least.to_numpy() / 2, np.ones(len(power)))
        unit = _change(pd.DataFrame(plain.remove(history, np.arange(len(power)))))
        # A series that has never changed borrows the others' change, relative to their size.
        size = values.abs().mean().where(lambda size: size > 0, values.abs().mean().min() or 1)
        usual = np.nan_to_num((_change(values) / size).where(unit > 0).dropna().median(), nan=0.1)
        return cls(power, plain.shift, plain.floor, unit.where(unit > 0, usual * size).to_numpy())

    def remove(self, y: Array, series: Array) -> Array:
        power, positive = self.power[series], np.maximum(y + self.shift[series], self.floor[series])
        return np.where(power == 1, y, boxcox(positive, power)) / self.unit[series]

    def restore(self, z: Array, series: Array) -> Array:
        power, z = self.power[series], z * self.unit[series]
        bounded = np.where(power == 0, np.minimum(z, 200), np.maximum(z, -2))
        return np.where(power == 1, z, inv_boxcox(bounded, power) - self.shift[series])


def _change(values: pd.DataFrame, period: int = 1) -> pd.Series:
    """Returns each series' mean absolute change, beyond what is usual at that point of a season."""
    changes = values - values.ffill().shift()
    if period > 1:
        usual = changes.groupby(np.arange(len(values)) % period).transform("mean")
        changes -= usual * (changes.count() >= 2 * period)
    return changes.abs().mean()


@dataclass(frozen=True)
class Effects:
    """How features move a series, and scale its noise: ridge regression, and then boosting.

    Both learn from innovations: what is left of the series and of the features once their recent
    level and their season are taken out. On the raw values, two trends would pass for an effect.
    """

    scale: Scale
    slopes: Array
    shift: HistogramBooster | None = None
    spread: HistogramBooster | None = None
    optimism: float = 1.0  # the mean squared error on held-out rows, over that on all

    @classmethod
    def of(cls, x: Array, z: Array, series: Array, step: Array, period: int, seed: int) -> Self:
        """Fits to rows in time order: features, shape (n, d), and scaled values, shape (n,)."""
        x, z, series, step = (part[-_MAX_ROWS:] for part in (x, z, series, step))
        scale, later = Scale.of(x), pd.Series(series).duplicated().to_numpy()
        if later.sum() < 5:
            return cls(scale, np.zeros(x.shape[1]))
        table = pd.DataFrame(np.column_stack([z, scale.remove(x)]))
        phase = step % period if np.ptp(step) >= 3 * period else 0 * step
        fits = []
        for alpha in _ALPHAS:
            level = table.groupby(series).ewm(alpha=alpha).mean().droplevel(0).sort_index()
            new = (table - level.groupby(series).shift())[later]
            new = (new - new.groupby([series[later], phase[later]]).transform("mean")).to_numpy()
            ridge = RidgeCV(np.logspace(-1, 6, 15), fit_intercept=False).fit(new[:, 1:], new[:, 0])
            fits.append((ridge.best_score_, ridge.coef_, new[:, 0] - ridge.predict(new[:, 1:])))
        _, slopes, residuals = max(fits, key=lambda fit: fit[0])

        inputs = np.column_stack([scale.remove(x), series, step % period])[later]
        held_out = (step[later] - step[0]) * 25 // (np.ptp(step) + 1) % 5 == 4
        optimism = 1.0
        if shift := _boost(inputs, residuals, held_out, seed):
            residuals = residuals - shift.predict(inputs)
            optimism = max(np.mean(residuals[held_out] ** 2) / np.mean(residuals**2), 1)
        sizes = pd.Series(np.abs(residuals))
        relative = (sizes / sizes.groupby(series[later]).transform("mean")).fillna(1).to_numpy()
        return cls(scale, slopes, shift, _boost(inputs, relative, held_out, seed), optimism)

    def __call__(self, x: Array, series: Array, phase: Array) -> tuple[Array, Array]:
        """Returns each row's effect, and the factor on its noise."""
        x = self.scale.remove(x)
        inputs = np.column_stack([x, series, phase])
        effect = x @ self.slopes + (self.shift.predict(inputs) if self.shift else 0)
        return effect, self.spread.predict(inputs).clip(0.2) if self.spread else np.ones(len(x))


def _boost(x: Array, y: Array, held_out: Array, seed: int) -> HistogramBooster | None:
    """Returns boosted trees, or None unless they lower the held-out squared error by 1%."""
    if len(y) < _MIN_ROWS_FOR_TREES or held_out.all() or not held_out.any():
        return None
    booster = HistogramBooster(len(y), seed)
    booster.model.set_params(learning_rate=0.1, min_samples_leaf=10, n_iter_no_change=10)
    booster.fit(x[~held_out], y[~held_out], 300, (x[held_out], y[held_out]))
    first, *_, last = -booster.model.validation_score_
    return booster if last < 0.99 * first else None
