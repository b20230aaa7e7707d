"""Utilities built from token embeddings, which give credit for similar tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize
from torch import Tensor

from calibthesis._checks import Array, as_count, as_matrix, as_number
from calibthesis._random import Seed, integer_seed
from calibthesis.language._weights import token_groups
from calibthesis.scoring import ICNN, ConvexSum, MomentUtility, Quadratic, Shannon, Utility
from calibthesis.scoring._base import PartitionUtility


def principal_directions(embeddings: ArrayLike, rank: int = 32) -> Array:
    """Returns the embeddings reduced by PCA and L2-normalised, shape ``(V, rank)``.

    Embeddings share a large mean, and their norms depend on token frequency. So they are centred
    and normalised, projected on their leading principal components, and normalised again.

    Arguments:
        embeddings: Shape :math:`(V, d)`.
        rank: The maximum number of principal components.

    Example:
        >>> principal_directions([[5, 1], [5, 2], [5, 9]], rank=1).round(3).ravel()
        array([-1., -1.,  1.], dtype=float32)
    """
    table = as_matrix(embeddings, "embeddings", "(V, d)")
    if not np.ptp(table, axis=0).any():
        raise ValueError("embeddings must differ between tokens, but all their rows are equal")
    table = normalize(table - table.mean(0), copy=False).astype(np.float32)
    pca = PCA(min(as_count(rank, "rank"), *table.shape), svd_solver="covariance_eigh")
    return normalize(pca.fit_transform(table))


def semantic_utility(embeddings: ArrayLike, *, rank: int = 32, strength: float = 1) -> ConvexSum:
    r"""Returns Shannon's utility plus a low-rank quadratic, which penalises near misses less.

    .. math:: G(p) = \sum_i p_i \log p_i + \lambda \|E^\top p\|^2, \qquad
              S(p, y) = \log p_y - \lambda \|E^\top p - E_y\|^2 + \lambda

    Arguments:
        embeddings: Shape :math:`(V, d)`. Their :func:`principal_directions` are :math:`E`.
        rank: The columns of :math:`E`. A token costs :math:`O(V r)`.
        strength: :math:`\lambda > 0`.

    Example:
        >>> G = semantic_utility([[0.0], [0.1], [5.0]])  # tokens 0 and 1 are alike
        >>> near, far = torch.tensor([[0.2, 0.7, 0.1], [0.2, 0.1, 0.7]]).log()
        >>> bool(G.score(near, torch.tensor(0)) > G.score(far, torch.tensor(0)))
        True
    """
    return _shannon_plus(Quadratic.from_factor(principal_directions(embeddings, rank)), strength)


def cluster_utility(
    embeddings: ArrayLike,
    *,
    clusters: int = 32,
    rank: int = 32,
    strength: float = 1,
    random_state: Seed = 0,
) -> ConvexSum:
    """Returns Shannon's utility plus the :class:`ClusterEntropy` of k-means clusters of tokens.

    The other arguments are those of :func:`semantic_utility`.

    Example:
        >>> G = cluster_utility([[0.0], [0.1], [5.0]], clusters=2)
        >>> G.score(torch.zeros(3), torch.tensor(0)).detach()  # log 1/3 + log 2/3
        tensor(-1.5041)
    """
    points = principal_directions(embeddings, rank)
    if as_count(clusters, "clusters", 2) > len(points):
        raise ValueError(f"clusters is {clusters}, but there are only {len(points)} tokens")
    kmeans = KMeans(clusters, n_init=1, random_state=integer_seed(random_state, "clusters"))
    return _shannon_plus(ClusterEntropy(kmeans.fit_predict(points)), strength)


def convex_network_utility(
    embeddings: ArrayLike,
    *,
    hidden: Sequence[int] = (16, 16),
    rank: int = 32,
    strength: float = 1,
    random_state: Seed = 0,
) -> ConvexSum:
    r"""Returns Shannon's utility plus a narrow input-convex network of the mean embedding.

    .. math:: G(p) = \sum_i p_i \log p_i + \lambda \operatorname{ICNN}(E^\top p)

    The network starts at random, and its size does not depend on the vocabulary. ``hidden`` lists
    its widths, and the other arguments are those of :func:`semantic_utility`.

    Example:
        >>> G = convex_network_utility(torch.eye(100), rank=8, hidden=(4,))
        >>> sum(parameter.numel() for parameter in G.parameters())
        38
    """
    directions = principal_directions(embeddings, rank)
    if directions.shape[1] == 1:  # an ICNN needs at least two inputs
        directions = np.pad(directions, [(0, 0), (0, 1)])
    network = ICNN(directions.shape[1], hidden=hidden, random_state=random_state)
    return _shannon_plus(_Projected(network, directions), strength)


class ClusterEntropy(PartitionUtility):
    r"""Negative entropy over clusters of tokens. It is proper, but indifferent within a cluster.

    .. math:: G(p) = \sum_c P_c \log P_c, \qquad P_c = \sum_{i \in c} p_i, \qquad
              S(p, y) = \log P_{c(y)}

    Added to the log score in a :class:`~calibthesis.scoring.ConvexSum`, it shares that score's
    softmax. Each token then costs work in proportion to the size of the largest cluster.

    Arguments:
        clusters: Each token's cluster, shape :math:`(V,)`.

    Example:
        >>> ClusterEntropy(["noun", "noun", "verb", "verb"]).score(torch.zeros(4), torch.tensor(1))
        tensor(-0.6931)
    """

    clusters: Tensor
    _order: Tensor
    _starts: Tensor
    _sizes: Tensor

    def __init__(self, clusters: ArrayLike) -> None:
        super().__init__()
        self.register_buffer("clusters", token_groups(clusters, "clusters"))
        self.classes = len(self.clusters)
        self._index_members()

    def forward(self, p: Tensor) -> Tensor:
        totals = p.new_zeros(*p.shape[:-1], self.count)
        return Shannon()(totals.index_add(-1, self.clusters.to(p.device), p))

    def _cell(self, y: Tensor) -> tuple[Tensor, Tensor]:
        cluster = self.clusters.to(y.device).index_select(0, y.flatten())
        starts, sizes = (x.to(y.device)[cluster] for x in (self._starts, self._sizes))
        members = self._order.to(y.device).unfold(0, self._width, 1).index_select(0, starts)
        return members.view(*y.shape, self._width), sizes.view(y.shape)

    def _index_members(self) -> None:
        """Sorts the tokens by cluster, so that a window of one width holds any cluster's members.

        A padded table of them would be quadratic in V, given one huge cluster and many small ones.
        """
        sizes = self.clusters.bincount()
        self.count, self._width = len(sizes), int(sizes.max())
        order = self.clusters.argsort(stable=True)
        self.register_buffer("_order", torch.cat([order, order[: self._width]]), persistent=False)
        self.register_buffer("_starts", sizes.cumsum(0) - sizes, persistent=False)
        self.register_buffer("_sizes", sizes, persistent=False)

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        super()._load_from_state_dict(*arguments, **options)
        self._index_members()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_order" not in self._buffers:  # a pickle from before the index existed
            self._index_members()


class _Projected(MomentUtility):
    """G(p) = ICNN(Eᵀp), which is convex as a convex function of a linear map."""

    directions: Tensor

    def __init__(self, network: ICNN, directions: Array) -> None:
        super().__init__()
        self.network, self.classes = network, len(directions)
        self.register_buffer("directions", torch.from_numpy(directions))

    def forward(self, p: Tensor) -> Tensor:
        return self.network(p @ self.features(p))

    def features(self, like: Tensor) -> Tensor:
        return self.directions.to(like)

    def score_moments(self, log_p_y: Tensor, mean: Tensor, observed: Tensor) -> Tensor:
        input_weights = self.network.features(mean)
        return self.network.score_moments(log_p_y, mean @ input_weights, observed @ input_weights)


def _shannon_plus(term: Utility, strength: float) -> ConvexSum:
    if as_number(strength, "strength") == 0:
        raise ValueError("strength must be above 0; at 0 the utility is Shannon()")
    return ConvexSum(Shannon(), term, weights=[1, strength])
