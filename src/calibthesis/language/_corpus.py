"""Token vectors from co-occurrence counts, and the utility of their clusters."""

import warnings
from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from calibthesis._checks import Array, as_count, from_tensor
from calibthesis._random import Seed, generator, integer_seed
from calibthesis.language._partitions import partition_utility
from calibthesis.scoring import ConvexSum
from calibthesis.scoring._tensors import IGNORE_INDEX

_DIMENSIONS = 64
_COMMON = 256  # tokens that occur often enough to learn alone
_FITTED = 2**14  # tokens that k-means is fitted to, which bounds its time


def corpus_utility(
    tokens: Any,
    vocabulary_size: int,
    *,
    clusters: Sequence[int] = (32, 128, 512),
    strength: float = 1,
    random_state: Seed = 0,
) -> ConvexSum:
    r"""Returns a strictly proper utility under which a rare token learns from similar tokens.

    .. math:: S(p, y) = w_0 \log p_y + \sum_l w_l \log \sum_{i \in c_l(y)} p_i

    At each level :math:`l`, the clusters :math:`c_l` are k-means of the :func:`corpus_vectors`. The
    256 commonest tokens are each a cluster of their own, so their score is the log score. With
    :math:`k` clusters, one of over :math:`V / k` tokens is split, which keeps the score cheap.
    A text with few distinct tokens gets fewer clusters, and leaves fewer tokens alone.

    Arguments:
        tokens: The training text's ids, shape :math:`(n,)`, or rows of any lengths. A few million
            are enough. No tokens are neighbours across the end of a row, and -100 is nobody's.
        vocabulary_size: :math:`V`, the rows of the model's output layer. That is
            ``model.config.vocab_size``, which is often more than ``len(tokenizer)``.
        clusters: :math:`k` for each level.
        strength: :math:`w_l / w_0`. The weights sum to 1.
        random_state: Seeds the vectors and k-means.

    Returns:
        A sum of :class:`~calibthesis.scoring.Shannon` and a :class:`ClusterEntropy` for each level.
        Its weights are parameters, which :func:`~calibthesis.scoring.tune_weights` can learn.

    Example:
        >>> # One of three adjectives (0 to 2), one of three nouns (3 to 5), and a full stop.
        >>> text = np.random.default_rng(0).integers([0, 3, 6], [3, 6, 7], (200, 3)).ravel()
        >>> clusters = corpus_utility(text, 7).parts[1].clusters
        >>> (clusters == clusters[3]).tolist()
        [False, False, False, True, True, True, False]
    """
    ids, counts = _ids_and_counts(tokens, vocabulary_size)
    if np.ndim(clusters) != 1 or len(clusters) == 0:
        raise ValueError(f"clusters must list a count for each level, not {clusters!r}")
    levels = {as_count(k, "each of clusters", 2) for k in clusters}
    vectors = _vectors(ids, counts, _DIMENSIONS, random_state)
    by_count, distinct = np.argsort(-counts, kind="stable"), np.count_nonzero(counts)
    common = min(_COMMON, distinct // 8)
    shared, fitted = by_count[common:], by_count[common:distinct][:_FITTED]
    partitions = []
    for k in sorted({min(k, max(1, len(fitted) // 2)) for k in levels}):
        kmeans = KMeans(k, n_init=1, max_iter=30, random_state=integer_seed(random_state, f"{k}"))
        # Tokens with the same neighbours share a vector, so there may be fewer clusters than k.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            kmeans.fit(vectors[fitted])
        labels = k + np.arange(len(counts))
        labels[shared] = kmeans.predict(vectors[shared])
        partitions.append(_split_large(labels, vectors, ceil(len(counts) / k)))
    return partition_utility(partitions, strength)


def corpus_vectors(
    tokens: Any, vocabulary_size: int, *, dimensions: int = _DIMENSIONS, random_state: Seed = 0
) -> Array:
    r"""Returns a unit vector for each token, shape ``(V, dimensions)``, from the tokens before it.

    .. math:: M_{i, (d, j)} = \max\Big(0, \log \frac{n \, n_d(j, i)}{n_i \, n_j}\Big)

    is the positive pointwise mutual information (PPMI) of token :math:`i` with token :math:`j`
    standing :math:`d = 1, 2` places earlier, among :math:`n` tokens. The vectors are the rows of
    its truncated singular value decomposition, normalised. They make a good start for a new
    model's embeddings. Dimensions beyond the number of distinct tokens are zero.

    A token that never occurs takes the vector of one of the rarest, at random, since new tokens
    turn up where rare ones do. The first two arguments are as for :func:`corpus_utility`.

    Example:
        >>> vectors = corpus_vectors([0, 1, 3, 0, 2, 3] * 10, 4)  # 1 and 2 are interchangeable
        >>> round(float(vectors[1] @ vectors[2]), 2)
        1.0
    """
    ids, counts = _ids_and_counts(tokens, vocabulary_size)
    return _vectors(ids, counts, as_count(dimensions, "dimensions"), random_state)


def _ids_and_counts(tokens: Any, vocabulary_size: int) -> tuple[Array, Array]:
    """Returns the ids as one sequence, with a gap of two after each row, and each id's count."""
    size, tokens = as_count(vocabulary_size, "vocabulary_size", 2), from_tensor(tokens)
    tokens = tokens if isinstance(tokens, np.ndarray) else list(tokens)
    if len(tokens) == 0 or np.ndim(from_tensor(tokens[0])) == 0:
        tokens = [tokens]
    rows = [np.asarray(from_tensor(row)) for row in tokens]
    for row in rows:
        if row.ndim != 1 or (row.size and row.dtype.kind not in "iu"):
            raise ValueError(
                "tokens must be integer ids, or rows of them, but holds a row of type "
                f"{row.dtype} and shape {row.shape}"
            )
    gap = np.full(2, IGNORE_INDEX)
    parts = [part for row in rows for part in (row, gap)]
    ids = np.concatenate(parts, dtype=np.int64, casting="unsafe")
    real = ids[ids != IGNORE_INDEX]
    if len(outside := real[(real < 0) | (real >= size)]):
        raise ValueError(
            f"tokens must be from 0 to {size - 1}, as vocabulary_size is {size}, "
            f"but holds {outside[0]}"
        )
    return ids, np.bincount(real, minlength=size)


def _vectors(ids: Array, counts: Array, dimensions: int, random_state: Seed) -> Array:
    ppmi = sparse.hstack([_ppmi(ids[d:], ids[:-d], counts) for d in (1, 2)], format="csr")
    known = np.diff(ppmi.indptr) > 0
    if known.sum() < 2:
        raise ValueError(
            f"tokens holds too little text to tell which tokens are alike: {counts.sum()} ids, "
            f"of which {known.sum()} distinct ones follow another more often than by chance"
        )
    ppmi = ppmi[known][:, np.flatnonzero(np.bincount(ppmi.indices))]
    left, singular_values, _ = randomized_svd(
        ppmi, min(dimensions, *ppmi.shape), n_iter=4, random_state=integer_seed(random_state, "svd")
    )
    vectors = np.zeros((len(counts), dimensions), np.float32)
    vectors[known, : len(singular_values)] = normalize(left * singular_values)
    rarest = np.flatnonzero(known & (counts == counts[known].min()))
    vectors[~known] = vectors[generator(random_state, "unseen").choice(rarest, (~known).sum())]
    return vectors


def _ppmi(token: Array, neighbour: Array, counts: Array) -> sparse.csr_array:
    """Returns the positive pointwise mutual information of these pairs of ids, shape (V, V)."""
    real, shape = (token != IGNORE_INDEX) & (neighbour != IGNORE_INDEX), (len(counts),) * 2
    pairs = sparse.csr_array((np.ones(real.sum()), (token[real], neighbour[real])), shape).tocoo()
    pmi = np.log(pairs.data * counts.sum() / counts[pairs.row] / counts[pairs.col])
    kept = pmi > 0
    return sparse.csr_array((pmi[kept], (pairs.row[kept], pairs.col[kept])), shape, np.float32)


def _split_large(labels: Array, vectors: Array, largest: int) -> Array:
    """Cuts each cluster of over ``largest`` tokens into equal parts, along its principal axis."""
    labels = labels.copy()
    for cluster in np.flatnonzero(np.bincount(labels) > largest):
        members = np.flatnonzero(labels == cluster)
        axis = np.linalg.eigh(np.cov(vectors[members].T)).eigenvectors[:, -1]
        members = members[np.argsort(vectors[members] @ axis, kind="stable")]
        for part in np.array_split(members, ceil(len(members) / largest)):
            labels[part] = labels.max() + 1
    return labels
