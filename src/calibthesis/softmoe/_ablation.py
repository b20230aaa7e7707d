"""Single rows of C and columns of D, as forecasts of which of their entries matters most."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from calibthesis._checks import Array, from_tensor
from calibthesis._random import Seed, generator
from calibthesis.forecasts._class import ClassForecast
from calibthesis.softmoe._calibration import log_odds, resolve_layer, routing_logits
from calibthesis.softmoe._layer import Part, SoftMoE, routing_softmax
from calibthesis.softmoe._models import Batch, Inputs, class_labels, layer_arguments


def routing_forecast(
    model: nn.Module,
    x: Batch,
    y: ArrayLike | None = None,
    *,
    of: Part = "experts",
    layer: SoftMoE | None = None,
    batch_size: int = 1024,
    random_state: Seed = 0,
    **keywords: Tensor,
) -> tuple[Array, ClassForecast]:
    r"""Returns outcomes and forecasts, for one row of :math:`C` or column of :math:`D` per input.

    With ``of="experts"``, a random token's combine weights forecast the slot that it needs most:
    the one whose weight :math:`C_{ij}`, set to zero, does the most :func:`removal_damage`. With
    ``of="tokens"``, a random slot's dispatch weights forecast the token that it needs most, when
    each in turn is hidden from that slot alone. One is drawn from each input so that they are
    independent. It takes one pass of the model for each slot or token.

    The weights are sorted from the largest down, and the outcome is a rank, from 0. So a
    :class:`~calibthesis.recalibrate.ClassRecalibrator` learns how often the largest weight is
    right, the second largest, and so on, whichever slot or token has it. The other arguments are
    those of :func:`removal_damage`.

    Example:
        >>> from calibthesis.recalibrate import ClassRecalibrator
        >>> model, x = nn.Sequential(SoftMoE(3, 8), nn.Flatten()), torch.rand(60, 4, 3)
        >>> recalibrator = ClassRecalibrator().fit(*routing_forecast(model, x[:50]))
        >>> worst, weights = routing_forecast(model, x[50:])
        >>> recalibrator.transform(weights).probabilities.shape
        (10, 8)
    """
    layer, inputs = resolve_layer(model, layer, of), Inputs(x, keywords, batch_size)
    logits, mask = routing_logits(model, layer, inputs)
    full = inputs.logits(model)
    labels = full.argmax(1) if y is None else class_labels(y, full, "y")
    weights = routing_softmax(logits.double(), mask, of)
    if of == "tokens":
        weights = weights.mT
    real = weights.sum(2) > 0
    noise = 1 + generator(random_state, "routing").random(real.shape)
    line = (torch.as_tensor(noise, device=real.device) * real).argmax(1)
    weights = weights[torch.arange(len(line), device=line.device), line]

    odds = []
    parts = zip(inputs.batches(), line.split(batch_size), labels.split(batch_size), strict=True)
    for batch, lines, classes in parts:
        ablated = [_ablated(model, layer, batch, of, lines, k) for k in range(weights.shape[1])]
        odds.append(torch.stack([log_odds(values, classes) for values in ablated], 1))
    weights, order = weights.sort(descending=True, stable=True)
    worst = torch.cat(odds).gather(1, order).masked_fill(weights == 0, torch.inf).argmin(1)
    return from_tensor(worst), ClassForecast(from_tensor(weights))


def _ablated(
    model: nn.Module, layer: SoftMoE, batch: Inputs, of: Part, lines: Tensor, entry: int
) -> Tensor:
    """Returns the logits without one entry of each input's row of C, or column of D."""
    rows = torch.arange(len(lines), device=lines.device)

    def replace(_: nn.Module, args: tuple, keywords: dict, output: Tensor) -> Tensor:
        call = layer_arguments(args, keywords)
        mask = call["mask"]
        x, logits = layer._tokens_and_logits(call["x"], mask)
        combine = routing_softmax(logits, mask, "experts")
        if of == "experts":
            combine[rows, lines, entry] = 0
        else:
            logits[rows, entry, lines] = torch.finfo(logits.dtype).min
        return layer._mix(x, routing_softmax(logits, mask, "tokens"), combine)

    with layer.register_forward_hook(replace, with_kwargs=True):
        return batch.logits(model)
