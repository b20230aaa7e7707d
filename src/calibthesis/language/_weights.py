"""Per-token weights for weighted entropy, from unigram frequencies."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from calibthesis._checks import Array, as_count, as_groups, as_number, as_vector, require
from calibthesis.scoring import WeightedEntropy
from calibthesis.scoring._tensors import as_weights, positive_parameter, softplus


def frequency_weights(counts: ArrayLike, *, power: float = 0.5) -> Array:
    r"""Returns inverse-frequency weights for :class:`~calibthesis.scoring.WeightedEntropy`.

    .. math:: a_i \propto f_i^{-\gamma}, \qquad f_i \propto n_i + 1, \qquad \sum_i f_i a_i = 1

    Arguments:
        counts: How often each token occurs in the training text, :math:`n`, shape :math:`(V,)`.
        power: :math:`\gamma`, from 0 for equal weights to 1 for an equal total for every token.

    Example:
        >>> frequency_weights([0, 3], power=1)
        array([2.5  , 0.625])
    """
    frequencies = _smoothed_frequencies(counts)
    weights = frequencies ** -as_number(power, "power", 0, 1)
    return weights / (frequencies @ weights)


def information_weights(counts: ArrayLike) -> Array:
    r"""Returns weights in proportion to each token's surprisal, :math:`a_i \propto -\log f_i`.

    Frequencies and the scale are as in :func:`frequency_weights`.

    Example:
        >>> information_weights([1, 0, 0]).round(3)
        array([0.667, 1.333, 1.333])
    """
    frequencies = _smoothed_frequencies(counts)
    return np.log(frequencies) / (frequencies @ np.log(frequencies))


def frequency_bands(counts: ArrayLike, bands: int = 8) -> Array:
    """Returns each token's frequency band, shape ``(V,)``; band 0 holds the most frequent tokens.

    Bands are quantile bins of the unigram distribution, so each holds about the same probability.
    A token that spans several bins merges them, so there may be fewer than ``bands``.

    Example:
        >>> frequency_bands([20, 51, 15, 14], 2)
        array([1, 0, 1, 1])
    """
    frequencies = _smoothed_frequencies(counts)
    order = np.argsort(-frequencies, kind="stable")
    mid_cdf = (np.cumsum(frequencies[order]) - frequencies[order] / 2)[np.argsort(order)]
    return np.unique(np.floor(mid_cdf * as_count(bands, "bands")), return_inverse=True)[1]


class GroupedEntropy(WeightedEntropy):
    r"""Weighted entropy with one weight for each group of tokens, few enough to be learned.

    .. math:: G(p) = \sum_i a_{g(i)} \, p_i \log p_i

    Arguments:
        groups: Each token's group :math:`g`, shape :math:`(V,)`, such as :func:`frequency_bands`.
        weights: The initial :math:`a > 0`, in the order of the sorted groups; by default all 1.

    Example:
        >>> GroupedEntropy([0, 1, 1], weights=[1, 2]).weights.detach()
        tensor([1., 2., 2.])
    """

    groups: Tensor

    def __init__(self, groups: ArrayLike, *, weights: ArrayLike | None = None) -> None:
        codes = token_groups(groups, "groups")
        super().__init__(len(codes))
        self.register_buffer("groups", codes)
        self.raw_weights = positive_parameter(as_weights(weights, int(codes.max()) + 1))

    @property
    def weights(self) -> Tensor:
        """The current weight of each token."""
        return softplus(self.raw_weights)[self.groups]


def token_groups(groups: ArrayLike, name: str) -> Tensor:
    """Returns each token's group, numbered from 0."""
    if len(np.shape(groups)) != 1 or np.shape(groups)[0] < 2:
        raise ValueError(f"{name} must label two tokens or more, but has shape {np.shape(groups)}")
    return torch.from_numpy(as_groups(groups, np.shape(groups)[0], name)[0].astype(np.int64))


def _smoothed_frequencies(counts: ArrayLike) -> Array:
    """Returns unigram probabilities with add-one (Laplace) smoothing."""
    counts = as_vector(counts, "counts")
    require(counts >= 0, counts, "counts", "zero or more")
    if len(counts) < 2:
        raise ValueError("counts must cover two tokens or more, but covers one")
    return (counts + 1) / (counts + 1).sum()
