"""Temperature scaling of routing weights, as forecasts of which ablation hurts most."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from torch import Tensor, nn

from calibthesis._checks import Array, check_choice, from_tensor
from calibthesis.forecasts._class import ClassForecast, class_codes
from calibthesis.metrics import log_score
from calibthesis.metrics._classification import as_labels
from calibthesis.recalibrate import TemperatureScaler
from calibthesis.softmoe._layer import PARTS, Part, SoftMoE, routing_softmax
from calibthesis.softmoe._models import (
    Batch,
    Inputs,
    class_labels,
    override_arguments,
    soft_moe_layers,
    token_mask,
)


def routing_weights(
    model: nn.Module,
    x: Batch,
    *,
    layer: SoftMoE | None = None,
    batch_size: int = 1024,
    **keywords: Tensor,
) -> tuple[Array, Array]:
    """Returns :meth:`SoftMoE.route` for a layer inside a classifier, as NumPy arrays.

    The arguments are those of :func:`routing_shares`.

    Example:
        >>> model = nn.Sequential(SoftMoE(3, 2), nn.Flatten())
        >>> dispatch, combine = routing_weights(model, torch.zeros(1, 4, 3))
        >>> dispatch[0, 0].tolist(), combine[0, 0].tolist()
        ([0.25, 0.25], [0.5, 0.5])
    """
    routing = routing_logits(
        model, resolve_layer(model, layer, "experts"), Inputs(x, keywords, batch_size)
    )
    return from_tensor(routing_softmax(*routing, "tokens")), from_tensor(
        routing_softmax(*routing, "experts")
    )


def routing_shares(
    model: nn.Module,
    x: Batch,
    *,
    of: Part = "experts",
    layer: SoftMoE | None = None,
    batch_size: int = 1024,
    **keywords: Tensor,
) -> Array:
    """Returns :meth:`SoftMoE.shares` for a layer inside a classifier, as a NumPy array.

    Arguments:
        model: Maps ``x`` to logits, shape ``(n, classes)``, and calls the layer once to do so.
        x: Inputs with ``n`` rows: a tensor, or a mapping of them, like a tokenizer's output.
        of: ``"experts"`` or ``"tokens"``.
        layer: One of the model's layers; by default the first.
        batch_size: The batch size for inference.
        keywords: More of the model's arguments with ``n`` rows, such as ``mask``.

    Example:
        >>> model = nn.Sequential(SoftMoE(3, 2), nn.Flatten())
        >>> routing_shares(model, torch.zeros(1, 4, 3))
        array([[0.5, 0.5]], dtype=float32)
    """
    layer = resolve_layer(model, layer, of)
    return from_tensor(
        layer._shares(*routing_logits(model, layer, Inputs(x, keywords, batch_size)), of)
    )


def removal_damage(
    model: nn.Module,
    x: Batch,
    y: ArrayLike | None = None,
    *,
    of: Part = "experts",
    layer: SoftMoE | None = None,
    batch_size: int = 1024,
    **keywords: Tensor,
) -> Array:
    r"""Returns the drop in log odds under leave-one-out ablation of a layer's experts or tokens.

    .. math:: \Delta_j = \operatorname{logit} P(y \mid x) - \operatorname{logit} P_{-j}(y \mid x)

    The drop in log odds ranks removals as the log loss does, but does not round to zero on
    confident inputs. A removed expert is pruned. A removed token is padding to this layer alone.
    Without classes ``y``, the full model's predictions are used. The other arguments are those of
    :func:`routing_shares`.

    Returns:
        Shape ``(n, experts)``, or ``(n, tokens)`` with :math:`-\infty` for padding. Its ``argmax``
        is the event that the shares should predict.

    Example:
        >>> from calibthesis import metrics
        >>> model, x = nn.Sequential(SoftMoE(3, 8), nn.Flatten()), torch.rand(50, 4, 3)
        >>> worst = removal_damage(model, x).argmax(axis=1)
        >>> error = metrics.classification_calibration_error(worst, routing_shares(model, x))
    """
    layer, inputs = resolve_layer(model, layer, of), Inputs(x, keywords, batch_size)
    routing, mask = routing_logits(model, layer, inputs)
    full_logits = inputs.logits(model)
    labels = full_logits.argmax(1) if y is None else class_labels(y, full_logits, "y")
    count = layer.num_experts if of == "experts" else mask.shape[1]
    ablated = []
    for keep in ~torch.eye(count, dtype=torch.bool, device=routing.device):
        with override_arguments([layer], partial(_ablation_arguments, keep, of)):
            ablated.append(log_odds(inputs.logits(model), labels))
    damage = from_tensor(log_odds(full_logits, labels)[:, None] - torch.stack(ablated, 1))
    return damage if of == "experts" else np.where(from_tensor(mask), damage, -np.inf)


def calibrate_routing(
    model: nn.Module,
    x: Batch,
    worst: ArrayLike,
    *,
    of: Part = "experts",
    layer: SoftMoE | None = None,
    batch_size: int = 1024,
    **keywords: Tensor,
) -> tuple[float, float]:
    r"""Returns a layer's two selection temperatures, fitted by maximum likelihood, and sets them.

    In :meth:`SoftMoE.shares`, :math:`T` (from 1/30 to 30) divides the routing logits, and may
    change which experts rank highest; :math:`U` only sharpens or flattens the result. Brent's
    method finds :math:`T`, with :math:`U` fitted by temperature scaling at each step. Use held-out
    inputs. The unpruned model is untouched. The other arguments are those of
    :func:`routing_shares`.

    Arguments:
        worst: For each input, the expert or token whose removal hurts most, shape ``(n,)``.

    Returns:
        :math:`T` and :math:`U`.

    Example:
        >>> model, x = nn.Sequential(SoftMoE(3, 8), nn.Flatten()), torch.rand(50, 4, 3)
        >>> before = model(x)
        >>> T, U = calibrate_routing(model, x, removal_damage(model, x).argmax(axis=1))
        >>> torch.equal(model(x), before)
        True
    """
    layer = resolve_layer(model, layer, of)
    logits, mask = routing_logits(model, layer, Inputs(x, keywords, batch_size))

    def routing(log_t: float) -> ClassForecast:
        return ClassForecast.from_logits(layer._log_mass(logits, mask, of, np.exp(log_t)))

    worst, uncalibrated = as_labels(worst), routing(0.0)
    try:
        class_codes(worst, uncalibrated)
    except ValueError as error:
        count = len(uncalibrated.classes)
        raise ValueError(f"worst must name one of the {count} {of} for each row: {error}") from None

    def profile(log_t: float) -> _TemperatureFit:
        forecast = routing(log_t)
        scaler = TemperatureScaler().fit(worst, forecast)
        return _TemperatureFit(log_score(worst, scaler.transform(forecast)), scaler.temperature_)

    bounds, options = np.log([1 / 30, 30]), {"xatol": 0.05}
    optimum = minimize_scalar(lambda t: profile(t).log_loss, bounds=bounds, options=options).x
    best = min(0.0, optimum, key=profile)  # the optimum may be local, and worse than T = 1
    temperatures = float(np.exp(best)), profile(best).temperature
    layer.temperatures[PARTS.index(of)] = layer.temperatures.new_tensor(temperatures)
    return temperatures


class _TemperatureFit(NamedTuple):
    log_loss: float
    temperature: float


def log_odds(logits: Tensor, labels: Tensor) -> Tensor:
    """Returns log(p / (1 − p)) for each row's label. The classes are on the last axis."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    index = labels[..., None]
    return logits.gather(-1, index)[..., 0] - logits.scatter(-1, index, -torch.inf).logsumexp(-1)


def resolve_layer(model: nn.Module, layer: SoftMoE | None, of: Part) -> SoftMoE:
    check_choice(of, "of", PARTS)
    layers = soft_moe_layers(model)
    if layer is not None and layer not in layers:
        raise ValueError("layer must be one of the model's own SoftMoE layers")
    return layer or layers[0]


def routing_logits(model: nn.Module, layer: SoftMoE, inputs: Inputs) -> tuple[Tensor, Tensor]:
    """Returns the layer's routing logits and token mask, for all inputs."""
    logits, masks = [], []

    def record(layer: SoftMoE, call: dict[str, Any]) -> dict[str, Any]:
        _, batch_logits = layer._tokens_and_logits(call["x"], call["mask"])
        logits.append(batch_logits)
        masks.append(token_mask(call))
        return {}

    with override_arguments([layer], record):
        inputs.logits(model)
    if (seen := sum(map(len, logits))) != len(inputs):
        raise ValueError(
            f"the layer must see each input once, but saw {seen} sequences for {len(inputs)} inputs"
        )
    return torch.cat(logits), torch.cat(masks)


def _ablation_arguments(keep: Tensor, of: Part, _: SoftMoE, call: dict[str, Any]) -> dict[str, Any]:
    """Returns the layer's arguments that remove the experts or tokens not in ``keep``."""
    if of == "tokens":
        return {"mask": token_mask(call) & keep}
    return {"top_k": None, "select": keep.expand_as}
