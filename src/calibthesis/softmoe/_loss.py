"""Self-distillation, which trains a model to tolerate pruning by its routing weights."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn

from calibthesis.softmoe._calibration import log_odds
from calibthesis.softmoe._encoder import inserted_encoder
from calibthesis.softmoe._layer import Part, SoftMoE
from calibthesis.softmoe._models import Batch, logits_of, model_arguments, pruned, resolve_part
from calibthesis.softmoe._selection import Select


def pruning_loss(
    model: nn.Module,
    x: Batch,
    y: Tensor,
    select: Select,
    *,
    of: Part | None = None,
    **keywords: Tensor,
) -> Tensor:
    r"""Returns the cross-entropy plus a self-distillation loss, from full model to pruned.

    .. math:: -\log P(y \mid x) + \operatorname{KL}\big(\bar P \,\|\, P_{\text{pruned}}\big)

    :math:`\bar P` is the full model's prediction, detached. Draw a new ``keep_top(k)`` for each
    step, and the experts of greatest share learn to do the work of all.

    A router from :func:`insert_soft_moe` is a side branch, from which the task asks little. So when
    its tokens are pruned and gradients are on, a third term teaches it which tokens matter: the
    cross-entropy of their shares against their saliencies, each scaled to sum to 1 over all tokens
    but the first. Token :math:`x_i` has saliency (gradient times input)
    :math:`\|x_i \odot \nabla_{x_i} \operatorname{logit} P(y \mid x)\|`.

    Arguments:
        model: Maps ``x``, and any ``keywords``, to logits of shape ``(batch, classes)``.
        x: A batch of inputs: a tensor, or a mapping of them, like a tokenizer's output.
        y: Their classes, shape ``(batch,)``.
        select: The rule by which every :class:`SoftMoE` in the model is pruned.
        of: ``"experts"`` or ``"tokens"``, as in :func:`pruned`.

    Example:
        >>> from calibthesis.softmoe import SoftMoE, keep_top
        >>> model, x = nn.Sequential(SoftMoE(3, 8), nn.Flatten()), torch.rand(2, 4, 3)
        >>> pruning_loss(model, x, torch.tensor([0, 1]), keep_top(2)).backward()
    """
    args, keywords = model_arguments(x, keywords)
    of, calls = resolve_part(model, of), []
    with pruned(model, select, of=of):
        student = logits_of(model(*args, **keywords)).log_softmax(1)
    encoder = inserted_encoder(model) if of == "tokens" else None
    with (
        encoder.soft_moe.register_forward_hook(lambda *call: calls.append(call))
        if encoder
        else nullcontext()
    ):
        teacher = logits_of(model(*args, **keywords)).log_softmax(1)
    distillation = nn.functional.kl_div(
        student, teacher.detach(), reduction="batchmean", log_target=True
    )
    loss = nn.functional.nll_loss(teacher, y) + distillation
    for layer, (tokens, mask), output in calls:
        if output.requires_grad:
            # The layer's output is added to the tokens, so its gradient is theirs.
            (gradient,) = torch.autograd.grad(log_odds(teacher, y).sum(), output, retain_graph=True)
            loss = loss + _saliency_loss(layer, tokens.detach(), mask, gradient)
    return loss


def _saliency_loss(layer: SoftMoE, tokens: Tensor, mask: Tensor | None, gradient: Tensor) -> Tensor:
    dispatch, _ = layer.route(tokens, mask)
    shares, saliency = (
        nn.functional.normalize(values[:, 1:], p=1, eps=1e-30)
        for values in (dispatch.float().sum(2), (tokens * gradient).float().norm(dim=2))
    )
    return -(saliency * shares.clamp_min(1e-30).log()).sum(1).mean()
