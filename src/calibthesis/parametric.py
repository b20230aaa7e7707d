"""Networks trained by maximum likelihood: the usual base models for recalibration."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from torch import Tensor, distributions, nn

from calibthesis._checks import Array, as_count, as_floats, as_matrix
from calibthesis._training.network import Network
from calibthesis._training.neural import NeuralRegressor
from calibthesis.forecasts import GaussianForecast, JointDensityForecast, JointGaussianForecast

__all__ = ["GaussianRegressor", "MixtureDensityRegressor"]

_MIN_STD = 1e-3  # in standardised units; without it, tied targets make the likelihood infinite


class _Mixture(Network):
    """A mixture density network: for each component, a logit, D means and D standard deviations."""

    def __init__(self, body: nn.Module, components: int, dim: int) -> None:
        super().__init__()
        self.body, self.components, self.dim = body, components, dim

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x)

    def mixture_parameters(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns log weights, shape (*, K), and means and standard deviations, (*, K, D)."""
        logits, mean, raw_std = outputs.unflatten(-1, (self.components, -1)).split(
            [1, self.dim, self.dim], -1
        )
        std = torch.nn.functional.softplus(raw_std.contiguous()) + _MIN_STD
        return logits[..., 0].log_softmax(-1), mean, std

    def criterion(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Returns the mean negative log-likelihood, up to a constant."""
        log_weights, mean, std = self.mixture_parameters(outputs)
        z = (y.reshape(*y.shape[:2], 1, self.dim) - mean) / std
        return -(log_weights - (z**2 / 2 + std.log()).sum(-1)).logsumexp(-1).mean(-1)


@dataclass(kw_only=True, eq=False, repr=False)
class _LikelihoodRegressor(NeuralRegressor):
    learning_rate: float = 3e-3

    def predict(self, X: Any) -> Array:
        """Returns the forecast's mean for each row of ``X``, shaped like ``y``."""
        log_weights, mean, _ = self._predict_parameters(X)
        means = (np.exp(log_weights)[..., None] * mean).sum(axis=1)
        return means.reshape(-1, *self._y_scale.centre.shape)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _as_target(self, y: ArrayLike, rows: int) -> Array:
        return as_matrix(y, "y", "(n)" if as_floats(y, "y").ndim == 1 else "(n, D)", rows)

    def _build(self, x: Array, rng: np.random.Generator) -> Network:
        components = as_count(getattr(self, "n_components", 1), "n_components")
        dim = self._y_scale.centre.size
        return _Mixture(self._make_mlp(x, components * (1 + 2 * dim), rng), components, dim)

    def _predict_parameters(self, X: Any) -> tuple[Array, Array, Array]:
        """Returns log weights, (n, K), means and standard deviations in y's units, (n, K, D)."""
        outputs = torch.as_tensor(self._outputs(X))
        log_weights, mean, std = (part.numpy() for part in self._fitted.mixture_parameters(outputs))
        return log_weights, self._y_scale.restore(mean), self._y_scale.spread * std


class GaussianRegressor(_LikelihoodRegressor):
    r"""Predicts a mean and a standard deviation for one target or several, by maximum likelihood.

    .. math:: Y_d \mid x \sim \mathcal{N}(\mu_d(x), \sigma_d(x)^2), \quad \text{independently}

    The arguments are those of :class:`~calibthesis.quantile.NeuralQuantileRegressor`.

    Example:
        >>> X = np.linspace(0, 1, 50)[:, None]
        >>> GaussianRegressor(max_epochs=2).fit(X, np.c_[X, -X]).predict_forecast(X)
        JointGaussianForecast(50 rows, 2 targets)
    """

    def predict_forecast(self, X: Any) -> GaussianForecast | JointGaussianForecast:
        """Returns a univariate forecast if there was one target, and otherwise a joint one."""
        _, mean, std = self._predict_parameters(X)
        if mean.shape[2] == 1:
            return GaussianForecast(mean[:, 0], std[:, 0])
        return JointGaussianForecast(mean[:, 0], std[:, 0])


@dataclass(kw_only=True, eq=False, repr=False)
class MixtureDensityRegressor(_LikelihoodRegressor):
    r"""A mixture density network, whose forecasts can be skewed, dependent or multimodal.

    .. math:: f(y \mid x) = \sum_k \pi_k \, \mathcal{N}(y; \mu_k, \operatorname{diag} \sigma_k^2)

    Arguments:
        n_components: The number of Gaussians. The other arguments are those of
            :class:`~calibthesis.quantile.NeuralQuantileRegressor`.

    Example:
        >>> X = np.linspace(0, 1, 50)[:, None]
        >>> MixtureDensityRegressor(max_epochs=2).fit(X, np.c_[X, -X]).predict_forecast(X)
        JointDensityForecast(50 rows, 2 targets)
    """

    n_components: int = field(default=5, kw_only=False)

    def predict_forecast(self, X: Any) -> JointDensityForecast:
        """Returns a joint forecast, also for one target; ``marginal(0)`` makes that univariate."""
        log_weights, mean, std = map(torch.as_tensor, self._predict_parameters(X))
        if not std.all():
            raise ValueError("a target was constant in training, so the mixture has no density")
        components = distributions.Independent(distributions.Normal(mean, std), 1)
        mixture = distributions.MixtureSameFamily(
            distributions.Categorical(logits=log_weights), components
        )
        return JointDensityForecast(mixture)
