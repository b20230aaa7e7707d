"""Fitting a ``Transport``: its affine part by likelihood, and then its radii by ranks."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from scipy.stats import kstest

from calibthesis._checks import Array
from calibthesis.forecasts import JointForecast, JointGaussianForecast
from calibthesis.forecasts._joint_gaussian import norms, symmetric_root
from calibthesis.hdr._components import Components, choose, pick, winsorised
from calibthesis.hdr._corrections import james_stein, shrunk
from calibthesis.hdr._maps import MonotoneMap, knots
from calibthesis.hdr._radial import fit_radii, log_norms, unwarp_radii
from calibthesis.hdr._transport import Transport, TransportedForecast

_MIN_ROWS = 5
_POOLED_DRAWS = 20_000
_EM_STEPS, _RANK_STEPS, _RANK_DRAWS = 30, 3, 99
_RANK_LEVELS = np.array([0.1, 0.3, 0.5, 0.7, 0.9, 0.95])
_SIGNIFICANCE = 0.1


class _Assigned(NamedTuple):
    """Each row's error in its own component, and what may explain it. All have shape (n, D)."""

    errors: Array  # in the target's units
    scales: Array
    whitened: Array  # the errors, after (L S)⁻¹
    offsets: Array  # μ − μ̄, after (L S)⁻¹
    log_ratios: Array  # log(σ / σ̄)


def fit_transport(
    y: Array, base: JointForecast, adjust: bool, cross_fit: bool, rng: np.random.Generator
) -> Transport | None:
    """Returns the map that calibrates the forecast, or None if the rows show no fault in it."""
    if len(y) < _MIN_ROWS:
        raise ValueError(f"recalibrating needs at least {_MIN_ROWS} rows, but y has {len(y)}")
    parts = Components(base)
    own = parts.sample(choose(parts.weights, _POOLED_DRAWS // len(y) + 5, rng), rng)
    own = own.reshape(-1, base.dim)
    root = symmetric_root(*np.linalg.eigh(np.atleast_2d(np.cov(winsorised(own).T))))
    transport, labels = _stochastic_em(y, parts, root, adjust, rng)

    held_out, residuals = y, _residuals(y, parts, labels, transport)
    if adjust and cross_fit:
        residuals = _held_out_residuals(y, parts, labels, transport, rng)
        held_out = transport.place(residuals[:, None], labels, parts)[:, 0]
    own_radii = log_norms(own @ transport.whitening)
    observed, levels = knots(log_norms(residuals))
    radii = MonotoneMap(np.quantile(own_radii, levels), observed)

    def moved(radii: MonotoneMap) -> TransportedForecast:
        return TransportedForecast(base, parts, replace(transport, radii=radii))

    # Matching radii calibrates each component. Where rows or components differ in their faults, the
    # regions of the whole are still off, so the radii move on until its ranks are uniform.
    seed = rng.integers(2**62)
    for _ in range(_RANK_STEPS):
        u = moved(radii)._hpd(held_out, _RANK_DRAWS, np.random.default_rng(seed))
        if _uniform(u):
            break
        reached = np.quantile(u, _RANK_LEVELS)
        step = MonotoneMap(*radii(np.quantile(own_radii, [_RANK_LEVELS, reached])))
        radii = replace(radii, outputs=step(radii.outputs))

    # The radial map has seen these rows, so it pays a nat for each knot, as in Akaike's criterion.
    after = moved(radii)._log_density(held_out[:, None]).sum() - len(levels)
    likelier = after > base._log_density(y[:, None]).sum()
    if not likelier and _uniform(base._hpd(y, _RANK_DRAWS, rng)):
        return None
    return replace(transport, radii=radii)


def _uniform(u: Array) -> bool:
    return bool(kstest(u, "uniform").pvalue >= _SIGNIFICANCE)


def _stochastic_em(
    y: Array, parts: Components, root: Array, adjust: bool, rng: np.random.Generator
) -> tuple[Transport, Array]:
    """Returns the map without its radii, and a component for each row, shape (n, 1).

    It alternates between drawing each row's component from its posterior and refitting to those.
    The likelihood is that of elliptical components with the observed radii, which needs no
    gradient, and is finite outside the forecast's support.
    """
    shift, radii = np.zeros(parts.dim), MonotoneMap(np.arange(2.0), np.arange(2.0))
    if adjust:  # else a large bias would give all rows to the component on that side
        errors = y - (parts.weights[:, None] @ parts.means)[:, 0]
        errors = errors.clip(*np.quantile(errors, [0.01, 0.99], axis=0, method="nearest"))
        shift = _shrunk_mean(errors, np.ones_like(y))
    transport = Transport(shift, 0.0, 0.0, np.zeros(2), np.linalg.inv(root), root, radii)
    for _ in range(_EM_STEPS):
        z, jacobian = unwarp_radii(radii, transport.residuals(y[:, None], parts))
        joint = transport.log_heights(parts) + jacobian - norms(z) ** 2 / 2
        posterior = softmax(joint[..., 0], axis=1)
        labels = choose(posterior, 1, rng)
        if adjust:
            transport = _refit(transport, _assign(y, parts, labels, transport))
            transport = replace(transport, tilt=_refit_tilt(transport, parts, posterior))
        radii = fit_radii(norms(_residuals(y, parts, labels, transport)), parts.dim)
    return transport, labels


def _residuals(y: Array, parts: Components, labels: Array, transport: Transport) -> Array:
    return pick(transport.residuals(y[:, None], parts), labels)[:, 0]


def _assign(y: Array, parts: Components, labels: Array, transport: Transport) -> _Assigned:
    """Returns the rows' errors, winsorised so that a wild one cannot ruin the estimates."""

    def own(values: Array) -> Array:
        return pick(values, labels)[:, 0]

    whitened = winsorised(_residuals(y, parts, labels, transport)) @ transport.mixing.T
    stretches = transport.stretches(parts)
    return _Assigned(
        errors=own(parts.unwhiten(whitened[:, None, None] * stretches)),
        scales=own(np.exp(parts.log_scales)[:, :, None] * stretches),
        whitened=whitened,
        offsets=own(parts.whiten(parts.centred(parts.means)[:, :, None]) / stretches),
        log_ratios=own(parts.centred(parts.log_scales)[:, :, None]),
    )


def _refit(old: Transport, rows: _Assigned) -> Transport:
    """Returns the map with its affine part fitted to the errors that it left."""
    z = rows.whitened @ old.whitening
    standard = JointGaussianForecast(np.zeros_like(z), np.ones_like(z))
    mixing = np.linalg.solve(old.whitening, shrunk(z, standard, ("scale", "correlation"))[1])
    errors, offsets = np.stack([rows.whitened, rows.offsets]) @ np.linalg.inv(mixing).T
    log_sizes = np.log(np.abs(errors) + 0.01)
    return replace(
        old,
        shift=_shrunk_mean(rows.errors + old.shift, 1 / rows.scales),
        spread=_ridge(old.spread, offsets, errors),
        contrast=_ridge(old.contrast, rows.log_ratios - rows.log_ratios.mean(axis=0), log_sizes),
        mixing=mixing,
    )


def _ridge(slope: float, x: Array, residuals: Array) -> float:
    """Returns a slope refitted under a standard normal prior. At −1 the components coincide."""
    return max(float(np.sum(x * (residuals + slope * x)) / (np.sum(x**2) + 1)), -1.0)


def _refit_tilt(old: Transport, parts: Components, posterior: Array) -> Array:
    """Returns the tilt after a step of multinomial logistic regression, with a normal prior."""
    weights = np.exp(old.log_weights(parts))
    features = parts.weight_features - weights[:, None] @ parts.weight_features
    grad = np.einsum("nk,nki->i", posterior, features) - old.tilt
    # Newton's step overshoots where a weight is near 0, so the posterior's curvature is mixed in.
    curvature = np.einsum("nk,nki,nkj->ij", (weights + posterior) / 2, features, features)
    return old.tilt + np.linalg.solve(curvature + np.eye(2), grad)


def _held_out_residuals(
    y: Array, parts: Components, labels: Array, transport: Transport, rng: np.random.Generator
) -> Array:
    """Returns each row's residual, shape (n, D), under a map refitted without its fold."""
    assigned, residuals = _assign(y, parts, labels, transport), np.empty_like(y)
    # With many targets, radii depend on even a small change in the number of rows.
    folds = rng.permutation(len(y)) % max(10, 2 * parts.dim)
    for fold in np.unique(folds):
        rows = folds == fold
        refitted = _refit(transport, _Assigned(*(values[~rows] for values in assigned)))
        residuals[rows] = _residuals(y[rows], parts[rows], labels[rows], refitted)
    return residuals


def _shrunk_mean(values: Array, weights: Array) -> Array:
    weights = weights / weights.sum(axis=0)
    mean = (weights * values).sum(axis=0)
    return james_stein(mean, ((weights * (values - mean)) ** 2).sum(axis=0))
