"""HDR recalibration of any density, by an invertible map of each component's draws."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, logsumexp

from calibthesis._checks import Array
from calibthesis.forecasts import JointForecast
from calibthesis.hdr._components import Components, choose, pick
from calibthesis.hdr._maps import MonotoneMap
from calibthesis.hdr._radial import log_norms, unwarp_radii, warp_radii

_BLOCK_VALUES = 2**21


@dataclass(frozen=True)
class Transport:
    """Moves a component's draw μ + L z to μ′ + L S M ρ(W z).

    - μ′ = μ + shift + spread (μ − μ̄), where μ̄ is the mean over the row's components.
    - S = (σ / σ̄)^contrast, where σ are the scales of L, and σ̄ their geometric mean likewise.
    - W is ``whitening``, ρ changes a vector's log norm by ``radii``, and M is ``mixing``.
    - A component's weight w becomes proportional to w^(1 + tilt₁) |L|^tilt₂.
    """

    shift: Array
    spread: float
    contrast: float
    tilt: Array
    whitening: Array
    mixing: Array
    radii: MonotoneMap

    def centres(self, parts: Components) -> Array:
        """Returns μ′, shape (n, K, 1, D)."""
        return (parts.means + self.shift + self.spread * parts.centred(parts.means))[:, :, None]

    def stretches(self, parts: Components) -> Array:
        """Returns the diagonal of S, shape (n, K, 1, D)."""
        return np.exp(self.contrast * parts.centred(parts.log_scales))[:, :, None]

    def log_weights(self, parts: Components) -> Array:
        """Returns the components' new log weights, shape (n, K)."""
        features = parts.weight_features
        return log_softmax(features[..., 0] + features @ self.tilt, axis=1)

    def log_heights(self, parts: Components) -> Array:
        """Returns the log of each component's new weight over |L S|, shape (n, K, 1)."""
        log_scales = parts.log_scales + self.contrast * parts.centred(parts.log_scales)
        return (self.log_weights(parts) - log_scales.sum(axis=2))[..., None]

    def residuals(self, y: Array, parts: Components) -> Array:
        """Returns ρ(W z) for each component, from shape (n, m, D) to (n, K, m, D)."""
        whitened = parts.whiten(y[:, None] - self.centres(parts)) / self.stretches(parts)
        return _times(np.linalg.inv(self.mixing), whitened)

    def place(self, residuals: Array, labels: Array, parts: Components) -> Array:
        """Returns the points, shape (n, m, D), with these residuals in the chosen components."""
        moved = parts.unwhiten(_times(self.mixing, residuals)[:, None] * self.stretches(parts))
        return pick(self.centres(parts) + moved, labels)


class TransportedForecast(JointForecast):
    """A mixture whose components have each passed through a :class:`Transport`."""

    _per_row = ("base", "_parts")

    def __init__(self, base: JointForecast, parts: Components, transport: Transport) -> None:
        self.base, self.dim, self._parts, self._transport = base, base.dim, parts, transport

    def _sample(self, m: int, rng: np.random.Generator) -> Array:
        t, draws = self._transport, np.empty((len(self), m, self.dim))
        weights = np.exp(t.log_weights(self._parts))
        for block in self._columns(m):
            labels = choose(weights, draws[:, block].shape[1], rng)
            residuals = warp_radii(t.radii, _times(t.whitening, self._parts.sample(labels, rng)))
            draws[:, block] = t.place(residuals, labels, self._parts)
        return draws

    def _log_density(self, y: Array) -> Array:
        t, logs = self._transport, np.empty(y.shape[:2])
        for block in self._columns(y.shape[1]):
            z, jacobian = unwarp_radii(t.radii, t.residuals(y[:, block], self._parts))
            each = self._parts.log_densities(_times(np.linalg.inv(t.whitening), z))
            logs[:, block] = logsumexp(t.log_heights(self._parts) + each + jacobian, axis=1)
        return logs - np.linalg.slogdet(t.mixing @ t.whitening).logabsdet

    def _centrality(self, y: Array) -> Array:
        """Returns the log density of Gaussian components at the radii that ``y`` came from."""
        t, logs = self._transport, np.empty(y.shape[:2])
        for block in self._columns(y.shape[1]):
            log_radii = t.radii.inverse()(log_norms(t.residuals(y[:, block], self._parts)))
            each = t.log_heights(self._parts) - np.exp(2 * log_radii) / 2
            logs[:, block] = np.logaddexp.reduce(each, axis=1)
        return logs

    def _columns(self, m: int) -> list[slice]:
        """Returns slices of ``m`` points, few enough to be held for all components at once."""
        step = max(1, _BLOCK_VALUES // self._parts.means.size)
        return [slice(start, start + step) for start in range(0, m, step)]


def _times(matrix: Array, vectors: Array) -> Array:
    """Returns the matrix times each vector along the last axis, as one product."""
    return (vectors.reshape(-1, len(matrix)) @ matrix.T).reshape(vectors.shape)
