"""HDR recalibration."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from calibthesis._checks import Array, as_count, check_choice
from calibthesis._random import Seed, generator
from calibthesis.forecasts import JointForecast, JointGaussianForecast, JointSampleForecast
from calibthesis.forecasts._joint import check_joint, joint_observations
from calibthesis.hdr._adjust import GaussianAdjuster, _gaussian
from calibthesis.hdr._components import Components
from calibthesis.hdr._draws import DrawCorrection
from calibthesis.hdr._maps import MonotoneMap
from calibthesis.hdr._radial import RadialForecast, fit_radii
from calibthesis.hdr._resampled import ResampledForecast, fit_rank_cdf, ranks
from calibthesis.hdr._transport import Transport, TransportedForecast
from calibthesis.hdr._transport_fit import fit_transport

_MAX_TARGETS = 400


class HDRRecalibrator(BaseEstimator):
    r"""Makes each highest density region hold its stated share of observations.

    The result is a joint forecast, whose ``sample``, ``log_density`` and regions (for ``hpd`` and
    ``contains``) describe one distribution. For a Gaussian, or by resampling, its density is

    .. math:: f'(y) = f(y) \; r\big(\mathrm{HPD}_f(y)\big),

    where :math:`f` is the base density after any adjustment, and :math:`r` the density of held-out
    HPD values. Its regions are the level sets of :math:`f` (its ``base``), with the mass that
    :math:`f'` gives them; they need not be the densest of :math:`f'`.

    Any other density passes through an invertible map, so its new density is exact too:

    .. math:: \mu + L z \;\mapsto\; \mu' + L' \rho(z).

    :math:`\mu` and :math:`L` are the mean and the root of the covariance, of each component if it
    is a ``MixtureSameFamily``. A bias, scales and correlations, and the components' distances,
    relative sizes and weights, are fitted by stochastic EM. Then :math:`\rho` changes the length of
    :math:`z` until the regions are calibrated. They are ellipsoids around the components, merged as
    a Gaussian mixture's are. A forecast in which the rows show no fault comes back as it is.
    Moved draws need not keep to the base's support, and modes within one component move apart as it
    widens. Unless components are Gaussian, or are ``Independent`` and state their moments,
    :meth:`transform` estimates those from 32 to 160 draws.

    A :class:`~calibthesis.JointSampleForecast` comes back as one, draw for draw. Each target is
    shifted and scaled, and each draw then moves along its ray from the row's mean, until the draws
    are as far from one another as the observations were from them. Paths keep their shapes, and so
    their dependence; they need not keep to whole numbers or to bounds.

    A forecast may have at most 400 targets, since the cost of adjusting grows with up to the fourth
    power of their number. :class:`ConformalBands` has no such limit.

    Arguments:
        adjust: Whether to correct the mean and covariance first. A Gaussian forecast gets the
            default :class:`GaussianAdjuster`, or one that you pass. No other is adjusted before
            resampling.
        method: ``"radial"`` moves draws towards or away from their mean (for a Gaussian, as in
            Dheur and Ben Taieb, 2025), so it can widen a forecast. ``"resample"`` chooses among
            draws (Algorithms 3 and 4), so it cannot go beyond them; it warns when few are distinct,
            and its ``hpd`` and ``log_density`` are Monte Carlo estimates. ``"auto"`` is radial,
            except for a torch distribution whose support is discrete.
        bins: For resampling, the equal bins of :math:`r`. By default bins follow the data, so that
            none is empty.
        n_draws: For resampling, the pool of base draws. Each pool yields a quarter as many.
        cross_fit: Whether :math:`r` is learned from rows that their own adjustment did not see.
        random_state: Seeds the folds and the draws of :meth:`fit`.

    Attributes:
        adjuster_: The fitted :class:`GaussianAdjuster`, or None.

    Example:
        >>> y = np.random.default_rng(0).normal(0, 3, size=(2000, 2))
        >>> f = JointGaussianForecast(np.zeros((2000, 2)), np.ones((2000, 2)))
        >>> better = HDRRecalibrator().fit(y[:1000], f[:1000]).transform(f[1000:])
        >>> [round(float(g.contains(y[1000:], 0.9).mean()), 1) for g in (f[1000:], better)]
        [0.2, 0.9]
    """

    _draws: DrawCorrection | None = None
    _transport: Transport | None = None
    _map: MonotoneMap | None  # of a Gaussian's radii, or of the ranks to resample

    def __init__(
        self,
        adjust: bool | GaussianAdjuster = True,
        random_state: Seed = 0,
        *,
        method: str = "auto",
        bins: int | None = None,
        n_draws: int = 1000,
        cross_fit: bool = True,
    ) -> None:
        self.adjust = adjust
        self.random_state = random_state
        self.method = method
        self.bins = bins
        self.n_draws = n_draws
        self.cross_fit = cross_fit

    @classmethod
    def as_published(cls, **changes: Any) -> Self:
        """Returns the authors' recipe: their ADJUST in full, and resampling from 100 bins.

        Example:
            >>> HDRRecalibrator.as_published().adjust
            GaussianAdjuster(gate=False, recipe='published')
        """
        adjust = GaussianAdjuster(recipe="published", gate=False)
        recipe: dict[str, Any] = {
            "adjust": adjust,
            "method": "resample",
            "bins": 100,
            "cross_fit": False,
        }
        return cls(**recipe | changes)

    def fit(self, y: ArrayLike, forecast: JointForecast) -> Self:
        """Learns from held-out observations, shape :math:`(n, D)`."""
        y = joint_observations(y, forecast)
        check_choice(self.method, "method", ("auto", "radial", "resample"))
        if forecast.dim > _MAX_TARGETS:
            raise ValueError(
                f"forecast has {forecast.dim} targets, but HDR recalibration takes at most "
                f"{_MAX_TARGETS}; recalibrate them in parts, or use ConformalBands"
            )
        if isinstance(forecast, JointSampleForecast):
            return self._fit_draws(y, forecast)
        gaussian = isinstance(forecast, JointGaussianForecast)
        radial = self.method == "radial" or (self.method == "auto" and not forecast._is_discrete)
        if radial and not gaussian:
            return self._fit_density(y, forecast)
        adjuster = self._adjuster(gaussian)
        folds: list[tuple[Array | slice, Any]] = [(slice(None), forecast)]
        if adjuster is not None:
            base = _gaussian(forecast)
            adjuster._fit(y, base, radial=True)
            folds = [(slice(None), adjuster.transform(base))]
            if self.cross_fit and adjuster.steps_:
                # With many targets, radii depend on even a small change in the number of rows.
                folds = list(adjuster._held_out(y, base, adjuster.steps_, max(10, 2 * base.dim)))
        if radial:
            radii = [_gaussian(f)._radius(y[rows][:, None])[:, 0] for rows, f in folds]
            self._map, self._pool = fit_radii(np.concatenate(radii), forecast.dim), 0
        else:
            pool, rng = as_count(self.n_draws, "n_draws", 4), generator(self.random_state, "ranks")
            u = np.concatenate([ranks(f, y[rows], pool, rng) for rows, f in folds])
            bins = None if self.bins is None else as_count(self.bins, "bins")
            self._map, self._pool = fit_rank_cdf(u, bins), pool
        self.adjuster_, self._dim, self._draws = adjuster, forecast.dim, None
        return self

    def transform(self, forecast: JointForecast) -> JointForecast:
        """Returns the recalibrated forecast."""
        check_is_fitted(self)
        base = check_joint(forecast, self._dim)
        if self._draws is not None and isinstance(base, JointSampleForecast):
            return self._draws(base.samples)
        if self._draws is not None or isinstance(base, JointSampleForecast):
            raise ValueError("forecast must hold draws in both fit and transform, or in neither")
        if self._map is None:
            if self._transport is None:
                return base
            return TransportedForecast(base, Components(base), self._transport)
        if self.adjuster_ is not None:
            base = self.adjuster_.transform(_gaussian(base))
        if self._pool:
            return ResampledForecast(base, self._map, self._pool)
        return RadialForecast(_gaussian(base), self._map)

    def _fit_draws(self, y: Array, forecast: JointSampleForecast) -> Self:
        check_choice(self.method, "method, for draws, which have no density,", ("auto", "radial"))
        check_choice(self.adjust, "adjust, for draws,", (True, False))
        rng = generator(self.random_state, "left out")
        self._draws = DrawCorrection.fit(y, forecast.samples, bool(self.adjust), rng)
        self.adjuster_, self._dim = None, forecast.dim
        return self

    def _fit_density(self, y: Array, forecast: JointForecast) -> Self:
        if forecast._is_discrete:
            raise ValueError("method 'radial' needs a density, but the forecast is discrete")
        check_choice(self.adjust, "adjust, for a density that is not Gaussian,", (True, False))
        rng = generator(self.random_state, "transport")
        self._transport = fit_transport(y, forecast, bool(self.adjust), self.cross_fit, rng)
        self.adjuster_, self._dim, self._draws, self._map = None, forecast.dim, None, None
        return self

    def _adjuster(self, gaussian: bool) -> GaussianAdjuster | None:
        if isinstance(self.adjust, GaussianAdjuster):
            return clone(self.adjust)
        check_choice(self.adjust, "adjust, unless a GaussianAdjuster,", (True, False))
        return (
            GaussianAdjuster(random_state=self.random_state) if self.adjust and gaussian else None
        )
