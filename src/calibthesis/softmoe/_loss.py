"""Self-distillation, which trains a model to tolerate pruning by its routing weights."""

from torch import Tensor, nn

from calibthesis.softmoe._layer import Part
from calibthesis.softmoe._models import pruned
from calibthesis.softmoe._selection import Select


def pruning_loss(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    select: Select,
    *,
    of: Part = "experts",
    **keywords: Tensor,
) -> Tensor:
    r"""Returns the cross-entropy plus a self-distillation loss, from full model to pruned.

    .. math:: -\log P(y \mid x) + \operatorname{KL}\big(\bar P \,\|\, P_{\text{pruned}}\big)

    :math:`\bar P` is the full model's prediction, detached. Draw a new ``keep_top(k)`` for each
    step, and the experts of greatest share learn to do the work of all.

    Arguments:
        model: Maps ``x``, and any ``keywords``, to logits of shape ``(batch, classes)``.
        x: A batch of inputs.
        y: Their classes, shape ``(batch,)``.
        select: The rule by which every :class:`SoftMoE` in the model is pruned.
        of: ``"experts"`` or ``"tokens"``, as in :func:`pruned`.

    Example:
        >>> import torch
        >>> from calibthesis.softmoe import SoftMoE, keep_top
        >>> model, x = nn.Sequential(SoftMoE(3, 8), nn.Flatten()), torch.rand(2, 4, 3)
        >>> pruning_loss(model, x, torch.tensor([0, 1]), keep_top(2)).backward()
    """
    with pruned(model, select, of=of):
        student = model(x, **keywords).log_softmax(1)
    teacher = model(x, **keywords).log_softmax(1)
    distillation = nn.functional.kl_div(
        student, teacher.detach(), reduction="batchmean", log_target=True
    )
    return nn.functional.nll_loss(teacher, y) + distillation
