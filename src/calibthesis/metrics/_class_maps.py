"""Recalibration maps of class probabilities, each fitted by its constructor.

They are in ``metrics``, and not with the recalibrators, because the score decomposition needs them.
"""

import numpy as np
from scipy.optimize import isotonic_regression, minimize
from scipy.special import log_softmax, softmax

from calibthesis._checks import Array
from calibthesis.forecasts._class import ClassForecast

_TEMPERATURE_RANGE = np.log(1e4)
_MIN_LOG = np.log(1e-12)  # naive Bayes states 1e-300, and such rows would swamp the others
_STRETCH = 2.0**100  # the slope between probabilities near 1e-320 would overflow


def smoothed(probabilities: Array, rows: int) -> Array:
    """Returns probabilities with additive smoothing: one pseudo-row spread over all classes.

    No finite number of ``rows`` can prove a class impossible.
    """
    return (rows * probabilities + 1 / probabilities.shape[1]) / (rows + 1)


class Temperature:
    """Temperature scaling, softmax(z / T), by maximum likelihood."""

    def __init__(self, codes: Array, forecast: ClassForecast) -> None:
        pieces = forecast._chunks()
        logits = np.concatenate(
            [f._shifted_logits()[np.arange(len(f)), codes[rows]] for rows, f in pieces]
        )
        possible = logits > -1e30  # the rest are masked, and no temperature helps them
        self.temperature = 1.0
        if possible.any():
            self.temperature = _mle_temperature(logits[possible], forecast[possible])

    def __call__(self, forecast: ClassForecast) -> ClassForecast:
        return forecast._tempered(self.temperature)


def _mle_temperature(logits: Array, forecast: ClassForecast) -> float:
    """Returns the maximum-likelihood T, given the labels' logits less their row's top.

    The likelihood equation sets the labels' mean logit equal to its expectation under the forecast,
    which is monotone in T. Safeguarded Newton's method on the logarithms takes about three passes
    over the logits; a step that leaves the bracket is replaced by bisection.
    """
    observed = -logits.mean()
    if observed == 0:  # every label is the likeliest, so the sharper the better
        return float(np.exp(-_TEMPERATURE_RANGE))
    unit = np.log(-logits[logits < 0].mean())  # so that logits of any size are in range
    low, high = min(unit, 0) - _TEMPERATURE_RANGE, max(unit, 0) + _TEMPERATURE_RANGE
    t = unit if abs(unit) > 3 else 0.0  # log T
    while high - low > 1e-6:
        expected, variance = _logit_moments(forecast._tempered(np.exp(t)))
        with np.errstate(all="ignore"):
            excess = np.log(expected / observed) + t
            step = -excess * expected / variance
        if abs(step) < 1e-3:
            return float(np.exp(t + step))
        low, high = (low, t) if excess > 0 else (t, high)
        t += np.clip(step if low < t + step < high else (low + high) / 2 - t, -3, 3)
    return float(np.exp(t))


def _logit_moments(forecast: ClassForecast) -> Array:
    """Returns the mean and variance of a drawn class's distance below the top logit.

    Both are averaged over rows.
    """
    moments = np.zeros(2)
    for _, piece in forecast._chunks():
        z = piece._shifted_logits()
        weights = np.exp(np.maximum(z, -700, out=z))  # 0 × ∞ is NaN
        total = weights.sum(axis=1)
        weights *= z
        mean = weights.sum(axis=1) / total
        moments += -mean.sum(), (np.vecdot(weights, z) / total - mean**2).sum()
    return moments / len(forecast)


class Logistic:
    """Multiclass Platt scaling, softmax(Σ_j a_j φ_j(p) + W x), with a ridge penalty.

    Here φ is log p and x is 1. The coefficients a are shared by all classes, which scikit-learn's
    logistic regression cannot do. Rows are the last axis throughout, because NumPy is slow to
    reduce along a short last axis.
    """

    _basis_penalty = 1e-3

    def __init__(self, codes: Array, forecast: ClassForecast) -> None:
        n, m = len(codes), len(forecast.classes)
        logs = forecast._log_probabilities()
        self.floor = max(logs[logs > -np.inf].min() - np.log(2), _MIN_LOG)  # stands for log 0
        self.scale = np.sqrt(self._basis(forecast).var(axis=1).mean(axis=1)) + 1e-6
        basis, inputs = self._features(forecast)
        flat, targets = basis.reshape(len(basis), -1), smoothed(np.eye(m)[codes], n).T.copy()
        penalty = np.r_[np.full(len(basis), self._basis_penalty), self._penalties(m).ravel()]
        # Diagonal preconditioning, by each weight's rough standard error, saves most iterations.
        sample_sizes = np.where(np.arange(len(penalty)) < len(basis), n, n / m)
        unit = 1 / np.sqrt(penalty + 0.1 * sample_sizes)

        def loss(scaled: Array) -> tuple[float, Array]:
            w = scaled * unit
            log_q = log_softmax(_linear(w, basis, inputs), axis=0)
            error = np.exp(log_q) - targets
            gradient = np.r_[flat @ error.ravel(), (inputs @ error.T).ravel()] + penalty * w
            return penalty @ w**2 / 2 - np.vdot(targets, log_q), gradient * unit

        options = {"maxiter": 200, "gtol": 0.03, "ftol": 1e-6}
        result = minimize(loss, np.zeros(len(unit)), jac=True, method="L-BFGS-B", options=options)
        self.weights = result.x * unit

    def __call__(self, forecast: ClassForecast) -> ClassForecast:
        return forecast._mapped(lambda f: softmax(_linear(self.weights, *self._features(f)), 0).T)

    def _features(self, forecast: ClassForecast) -> tuple[Array, Array]:
        basis = self._basis(forecast)
        basis = (basis - basis.mean(axis=1, keepdims=True)) / self.scale[:, None, None]
        return basis, self._inputs(basis)

    def _basis(self, forecast: ClassForecast) -> Array:
        """Returns the basis functions φ, shape (J, m, n)."""
        return np.maximum(forecast._log_probabilities(), self.floor).T.copy()[None]

    def _inputs(self, basis: Array) -> Array:
        """Returns x, shape (d, n)."""
        return np.ones((1, basis.shape[2]))

    def _penalties(self, m: int) -> Array:
        """Returns the ridge penalty on each entry of the transpose of W, shape (d, m)."""
        return np.full((1, m), 2.0)


class Matrix(Logistic):
    """Matrix scaling on three basis functions of p: every class's values enter every logit."""

    _basis_penalty = 1.0

    def _basis(self, forecast: ClassForecast) -> Array:
        p = forecast.probabilities.T.copy()
        return np.stack([np.log(p + np.exp(self.floor)), np.log(p + 0.01), p])

    def _inputs(self, basis: Array) -> Array:
        return np.vstack([np.ones(basis.shape[2]), *basis])

    def _penalties(self, m: int) -> Array:
        return np.vstack([np.ones(m), *[2 - np.eye(m)] * 3])


def _linear(weights: Array, basis: Array, inputs: Array) -> Array:
    coefficients, matrix = np.split(weights, [len(basis)])
    return np.tensordot(coefficients, basis, 1) + matrix.reshape(len(inputs), -1).T @ inputs


class Isotonic:
    """One-versus-rest isotonic regression, renormalised to sum to 1."""

    def __init__(self, codes: Array, forecast: ClassForecast) -> None:
        self.rows, self.curves = len(codes), []
        for k, stated in enumerate(forecast.probabilities.T):
            # scikit-learn's estimator would tie all probabilities below 1e-15.
            x, index, count = np.unique(stated, return_inverse=True, return_counts=True)
            fit = isotonic_regression(np.bincount(index, codes == k) / count, weights=count)
            ends = np.union1d(fit.blocks[:-1], fit.blocks[1:] - 1)
            self.curves.append((x[ends], fit.x[ends]))

    def __call__(self, forecast: ClassForecast) -> ClassForecast:
        return forecast._mapped(self._apply)

    def _apply(self, forecast: ClassForecast) -> Array:
        p = forecast.probabilities
        columns = zip(p.T * _STRETCH, self.curves, strict=True)
        q = np.column_stack([np.interp(at, x * _STRETCH, y) for at, (x, y) in columns])
        q += 1e-9 * p  # for a row in which every curve gives 0
        return smoothed(q / q.sum(axis=1, keepdims=True), self.rows)
