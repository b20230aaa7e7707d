"""The loss of a proper score, with the interface of torch's losses."""

from typing import Any

from torch import Tensor, nn

from calibthesis._checks import check_choice
from calibthesis.scoring._base import Function, as_utility
from calibthesis.scoring._tensors import as_vectors, full_precision, validate_labels


class ProperLoss(nn.Module):
    r"""The negative of the proper score that :math:`G` implies; lower is better.

    .. math:: \ell(z, y) = -S(\operatorname{softmax}(z), y)

    Call it with logits of shape :math:`(*, m)`, classes last, and targets of shape :math:`(*)`.
    It computes in float32, or in float64 if the logits are, even under autocast. It is twice
    differentiable, and finite for logits of any size; see :class:`MatrixEntropy` and
    :meth:`Utility.score` for the two cases that are exact only within a range.

    It also takes a Hugging Face model's outputs in place of logits, and so serves as ``Trainer``'s
    ``compute_loss_func``. Under ``torch.compile`` the range of the targets is not checked here.

    Arguments:
        G: A utility, or any differentiable convex function from :math:`(*, m)` to :math:`(*)`.
        ignore_index: A target that adds nothing to the loss or its gradient.
        reduction: ``"mean"`` over the targets that are not ignored, ``"sum"`` or ``"none"``.
        utility_grad: Whether gradients reach the parameters of ``G``. Minimising the loss over
            them merely flattens :math:`G`; :func:`learn_utility` is the way to learn it.
        shift: Whether each position predicts the next one's target. By default only the outputs
            of a Hugging Face causal language model do, as the name of their class shows.

    Example:
        >>> import torch
        >>> from calibthesis.scoring import Shannon
        >>> ProperLoss(Shannon())(torch.zeros(3, 2), torch.tensor([0, 1, -100]))
        tensor(0.6931)
    """

    shift: bool | None = None

    def __init__(
        self,
        G: Function,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        utility_grad: bool = False,
        shift: bool | None = None,
    ) -> None:
        super().__init__()
        check_choice(reduction, "reduction", ("mean", "sum", "none"))
        self.G = as_utility(G)
        self.ignore_index = ignore_index
        self.reduction = reduction
        self.utility_grad = utility_grad
        self.shift = shift

    def forward(
        self, logits: Any, target: Tensor, num_items_in_batch: Tensor | int | None = None
    ) -> Tensor:
        """Returns the loss. ``num_items_in_batch`` replaces the denominator of the mean."""
        logits, target = _logits_and_targets(logits, target, self.shift, self.ignore_index)
        logits = as_vectors(logits, "logits", self.G.classes)
        target, none_ignored = validate_labels(target, "target", logits, self.ignore_index)
        mask = None if none_ignored else target != self.ignore_index
        if mask is not None:  # masking keeps shapes static, and hides any NaN in ignored rows
            logits, target = logits.where(mask[..., None], 0), target.where(mask, 0)
        with full_precision(logits):
            scores = (self.G if self.utility_grad else detached(self.G)).score(logits, target)
        scores = scores if mask is None else scores.where(mask, 0)
        if self.reduction == "none":
            return -scores
        if self.reduction == "sum":
            return -scores.sum()
        if num_items_in_batch is None:
            num_items_in_batch = target.numel() if mask is None else mask.sum()
        return scores.sum() / -num_items_in_batch


def _logits_and_targets(
    outputs: Any, target: Tensor, shift: bool | None, ignore_index: int
) -> tuple[Any, Tensor]:
    """Returns the logits of a model's outputs, and the targets, shifted for a causal model."""
    if getattr(outputs, "aux_loss", None) is not None:
        raise ValueError("the outputs hold an aux_loss of unknown weight; use ProperTrainer")
    if shift or (shift is None and "CausalLM" in type(outputs).__name__):
        target = nn.functional.pad(target[..., 1:], (0, 1), value=ignore_index)
    return getattr(outputs, "logits", outputs), target


def detached(module: Any) -> Any:
    """Returns a shallow copy of a module, with its parameters detached.

    ``torch.func.functional_call`` costs about half as much as the loss of a small batch.
    """
    shallow_copy = object.__new__(type(module))
    shallow_copy.__dict__ = module.__dict__ | {
        "_parameters": {k: v if v is None else v.detach() for k, v in module._parameters.items()},
        "_modules": {k: v if v is None else detached(v) for k, v in module._modules.items()},
    }
    return shallow_copy
