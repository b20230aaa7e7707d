"""Scores of whole sequences."""

from collections.abc import Callable

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from calibthesis._checks import as_matrix, as_number
from calibthesis._training.device import readable
from calibthesis.scoring import ProperLoss
from calibthesis.scoring._base import Function


def sequence_score(
    logits: Tensor, target: Tensor, G: Function, *, ignore_index: int = -100
) -> Tensor:
    r"""Returns the sum of a token score along each sequence, shape ``(*)``; higher is better.

    .. math:: S(P, y) = \sum_t S_G\big(P(\cdot \mid y_{<t}), y_t\big)

    The sum is strictly proper for sequences if the token score is, provided that the token which
    ends a sequence counts. A mean over tokens is not: it favours short sequences. With Shannon's
    utility the sum is the sequence's log probability.

    Arguments:
        logits: For each token, given those before it, shape :math:`(*, T, V)`.
        target: Tokens, shape :math:`(*, T)`, with ``ignore_index`` on prompts and padding. A
            sequence that has no other token is refused.
        G: The utility of the token score.

    Example:
        >>> from calibthesis.scoring import Brier
        >>> target = torch.tensor([[0, 1, 2], [3, -100, -100]])
        >>> sequence_score(torch.zeros(2, 3, 4), target, Brier())
        tensor([0.7500, 0.2500])
    """
    losses = ProperLoss(G, ignore_index=ignore_index, reduction="none")(logits, target)
    if losses.ndim == 0:
        raise ValueError(f"logits must have shape (*, T, V), but has shape {tuple(logits.shape)}")
    check_no_empty_sequence(torch.as_tensor(target).reshape(losses.shape), ignore_index)
    return -losses.sum(-1)


def check_no_empty_sequence(target: Tensor, ignore_index: int) -> None:
    """Refuses a sequence with no token to score, whose log probability would be the highest."""
    empty = (target == ignore_index).all(-1).flatten()
    if readable(empty) and empty.any():
        raise ValueError(
            f"row {empty.nonzero()[0, 0]} has no token to score; if truncation cut off its "
            "response, allow longer rows or drop it"
        )


class SequenceKernel(nn.Module):
    r"""A Gaussian (RBF) kernel between sequences of tokens, compared position by position.

    .. math:: k(x, y) = \exp\Big( -\frac{1}{2 s^2 T} \sum_t \|e(x_t) - e(y_t)\|^2 \Big)

    Call it on two tensors of shape :math:`(*, T)` that broadcast. A negative token is padding. If
    no two tokens share an embedding and none is zero, its :func:`kernel_score` is strictly proper.

    Arguments:
        embeddings: :math:`e`, shape :math:`(V, d)`; padding is at zero. By default the tokens and
            padding are orthogonal unit vectors, so that the sum is twice the Hamming distance.
        bandwidth: :math:`s`, in the embeddings' units.

    Example:
        >>> SequenceKernel()(torch.tensor([1, 2]), torch.tensor([[1, 2], [1, 3]]))
        tensor([1.0000, 0.6065])
    """

    table: Tensor | None

    def __init__(self, embeddings: ArrayLike | None = None, *, bandwidth: float = 1) -> None:
        super().__init__()
        self.bandwidth = as_number(bandwidth, "bandwidth", 1e-12)
        table = None
        if embeddings is not None:
            table = torch.from_numpy(as_matrix(embeddings, "embeddings", "(V, d)").astype("f4"))
            table = nn.functional.pad(table, (0, 0, 0, 1))
        self.register_buffer("table", table)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        x, y = x.clamp(min=-1), y.clamp(min=-1)
        if self.table is None:
            squared_distances = 2.0 * (x != y)
        else:
            table = self.table.to(x.device)
            if (max_id := int(max(x.max(), y.max()))) >= len(table) - 1:
                raise ValueError(f"token {max_id} has no embedding; there are {len(table) - 1}")
            squared_distances = (table[x] - table[y]).square().sum(-1)
        return (-squared_distances.mean(-1) / (2 * self.bandwidth**2)).exp()


def kernel_score(
    samples: Tensor,
    target: Tensor,
    *,
    log_prob: Tensor | None = None,
    kernel: Callable[[Tensor, Tensor], Tensor] | None = None,
) -> Tensor:
    r"""Returns the kernel score of sampled continuations, as a U-statistic; higher is better.

    .. math:: \hat S = \frac{2}{M} \sum_i k(x_i, y) - \frac{1}{M(M-1)} \sum_{i \ne j} k(x_i, x_j)

    This is unbiased for the score of :math:`G(P) = \mathbb{E}\, k(X, X')`, which is proper for any
    positive definite kernel. The second term rewards diversity, which prevents mode collapse.

    Arguments:
        samples: Independent draws :math:`x_i`, at temperature 1, shape :math:`(*, M, T)`.
        target: The observed continuation :math:`y`, shape :math:`(*, T)`.
        log_prob: The model's log probability of each draw, shape :math:`(*, M)`. It leaves the
            value as it is, and gives it an unbiased gradient, by the score-function estimator
            (REINFORCE) with a leave-one-out baseline. That takes :math:`M \ge 3`.
        kernel: From two tensors of shape :math:`(*, T)` that broadcast, to :math:`(*)`. By default
            a :class:`SequenceKernel`.

    Returns:
        Scores, shape :math:`(*)`.

    Example:
        >>> kernel_score(torch.tensor([[1, 2], [1, 2]]), torch.tensor([1, 2]))
        tensor(1.)
    """
    if samples.ndim < 2 or target.shape != (*samples.shape[:-2], samples.shape[-1]):
        raise ValueError(
            "samples and target must have shapes (*, M, T) and (*, T), "
            f"but have {tuple(samples.shape)} and {tuple(target.shape)}"
        )
    draws, min_draws = samples.shape[-2], 2 if log_prob is None else 3
    if draws < min_draws:
        raise ValueError(f"samples must hold at least {min_draws} draws, but holds {draws}")
    kernel = kernel or SequenceKernel()
    to_target = kernel(samples, target[..., None, :])
    gram = kernel(samples[..., None, :], samples[..., None, :, :])
    to_others = gram.sum(-1) - gram.diagonal(0, -2, -1)
    score = (2 * to_target - to_others / (draws - 1)).mean(-1)
    if log_prob is None:
        return score
    if log_prob.shape != to_target.shape:
        raise ValueError(
            f"log_prob must have shape {tuple(to_target.shape)}, but has {tuple(log_prob.shape)}"
        )
    target_baseline = (to_target.sum(-1, keepdim=True) - to_target) / (draws - 1)
    others_baseline = (to_others.sum(-1, keepdim=True) - 2 * to_others) / (draws - 2)
    repulsion = 2 * (to_others - others_baseline) / (draws - 1)
    advantage = 2 * (to_target - target_baseline) - repulsion
    return score + (advantage.detach() * (log_prob - log_prob.detach())).mean(-1)
