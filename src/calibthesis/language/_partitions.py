"""The log score plus the log scores of partitions of the vocabulary."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from calibthesis._checks import Array, as_number, from_tensor
from calibthesis.language._semantic import ClusterEntropy
from calibthesis.scoring import ConvexSum, Shannon


def ordinal_utility(values: ArrayLike, *, strength: float = 1) -> ConvexSum:
    r"""Returns a strictly proper utility that gives credit for predicting a nearby number.

    .. math:: S(p, y) = w_0 \log p_y + \sum_l w_l \log \sum_{i \in b_l(y)} p_i

    The bins :math:`b_l` hold 2, 4, 16, 64, … consecutive distinct values, so only the order of
    the values matters. The widest holds at most two thirds of them and, which keeps the score
    cheap, no more than 16 or :math:`V / 16`. Any other token is a bin of its own, so its score is
    the log score.

    Arguments:
        values: Each token's number, or NaN if it is none, shape :math:`(V,)`. Give one for each
            row of the model's output layer, which often has more rows than the tokenizer.
        strength: :math:`w_l / w_0`. The weights sum to 1.

    Returns:
        A sum like that of :func:`corpus_utility`.

    Example:
        >>> import torch
        >>> G = ordinal_utility([1, 2, 8, 9, np.nan])
        >>> near, far = torch.tensor([[0.1, 0.6, 0.1, 0.1, 0.1], [0.1, 0.1, 0.1, 0.6, 0.1]]).log()
        >>> bool(G.score(near, torch.tensor(0)) > G.score(far, torch.tensor(0)))
        True
    """
    try:
        values = np.asarray(from_tensor(values), dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"values must hold a number or NaN for each token: {error}") from None
    if values.shape[1:] not in ((), (1,)):
        raise ValueError(f"values must have shape (V,), but has shape {values.shape}")
    numeric = ~np.isnan(values := values.ravel())
    distinct, ranks = np.unique(values[numeric], return_inverse=True)
    if len(distinct) < 3:
        raise ValueError(f"values must hold three distinct numbers or more, not {len(distinct)}")
    widest = min(2 * len(distinct) / 3, max(16, len(values) / 16))
    widths = [width for width in (2, *4 ** np.arange(1, 12)) if width <= widest]
    partitions = []
    for width in reversed(widths):
        labels = len(distinct) + np.arange(len(values))
        labels[numeric] = ranks // width
        partitions.append(labels)
    return partition_utility(partitions, strength)


def partition_utility(partitions: Sequence[Array], strength: float) -> ConvexSum:
    """Returns the weighted mean of Shannon's utility and each partition's, at ``strength`` to 1.

    A mean keeps the log score's scale, on which gradient clipping and auxiliary losses depend.
    """
    weights = np.array([1, *[as_number(strength, "strength", 1e-12)] * len(partitions)])
    return ConvexSum(Shannon(), *map(ClusterEntropy, partitions), weights=weights / weights.sum())
