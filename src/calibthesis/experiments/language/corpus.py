"""Tokenised text, and each token's statistics in the training set."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.special import xlogy

from calibthesis._checks import Array
from calibthesis.data.pretrained import Pretrained
from calibthesis.experiments.shared.splits import random_split
from calibthesis.language import principal_directions

SHARES = (0.8, 0.1, 0.1)  # of the documents: training, validation, test
IMPORTANT_SHARE = 0.05  # of the running text
MIN_DOCUMENTS = 20  # documents that hold an important token


class Rows(NamedTuple):
    inputs: Array  # for each window
    targets: Array  # the classes to predict

    def first(self, count: int) -> "Rows":
        return Rows(self.inputs[:count], self.targets[:count])


@dataclass(frozen=True)
class Corpus:
    """Windows of text in random order, and an entry for each class of token that is predicted."""

    train: Rows
    validation: Rows
    test: Rows
    tokens: Array
    counts: Array
    important: Array
    directions: Array  # the leading principal components of the embeddings, (V, rank)
    examples: list[str]  # of important tokens


def build_corpus(
    documents: pd.DataFrame,
    model: Pretrained,
    vocabulary: int,
    context: int,
    rank: int,
    own_vocabulary: bool,
) -> Corpus:
    """The documents as windows of tokens, split for training, validation and testing.

    With ``own_vocabulary``, a lower-case BPE vocabulary is learned from the training set. Otherwise
    the model's is used, and only its commonest tokens are predicted: the rest have the class -100.
    """
    parts = [documents.iloc[rows] for rows in random_split(documents[["text"]], SHARES, 0)]
    texts = [(part.text.str.lower() if own_vocabulary else part.text).tolist() for part in parts]
    pretrained = model.tokenizer().backend_tokenizer
    tokenizer = _train_bpe(texts[0], vocabulary) if own_vocabulary else pretrained
    size = tokenizer.get_vocab_size()
    encoded = [
        [e.ids for e in tokenizer.encode_batch_fast(part, add_special_tokens=False)]
        for part in texts
    ]
    counts = np.bincount(np.concatenate(encoded[0]), minlength=size)
    tokens = np.sort(np.argsort(-counts, kind="stable")[:vocabulary])
    classes, words = np.full(size, -100), [tokenizer.decode([token]) for token in tokens]
    classes[tokens] = range(len(tokens))
    pieces = [pretrained.encode(word, add_special_tokens=False).ids for word in words]
    present = [np.unique(ids) for ids in encoded[0]]  # a name is repeated, but tells nothing more
    labels = np.repeat(parts[0].label.to_numpy(), list(map(len, present)))
    informative = np.argsort(
        -_information_gain(labels, np.concatenate(present), size)[tokens], kind="stable"
    )
    windows = [_windows(np.concatenate(part), context) for part in encoded]
    train, validation, test = (Rows(w[:, :-1].copy(), classes[w[:, 1:]]) for w in windows)
    return Corpus(
        train,
        validation,
        test,
        tokens,
        counts[tokens],
        important=_first_share(informative, counts[tokens], IMPORTANT_SHARE),
        directions=principal_directions(_embeddings(model, pieces), rank),
        examples=[word for i in informative[:50] if (word := words[i].strip()).isalpha()][:6],
    )


def _embeddings(model: Pretrained, pieces: list[list[int]]) -> Array:
    """The pretrained model's embedding of each token; for one that it splits, the parts' mean."""
    table = model.language_model().get_input_embeddings().weight
    return torch.stack([table[piece or [0]].mean(0) for piece in pieces]).numpy()


def _information_gain(labels: Array, tokens: Array, size: int) -> Array:
    """KL(label given the token ‖ label) for each token, or 0 if it is too rare to estimate."""
    joint = pd.DataFrame({"token": tokens, "label": labels}).value_counts().reset_index()
    counts = np.bincount(tokens, minlength=size)
    posterior = joint["count"] / counts[joint.token]
    prior = joint.groupby("label")["count"].transform("sum") / len(tokens)
    gain = np.bincount(joint.token, xlogy(posterior, posterior / prior), size)
    return np.where(counts >= MIN_DOCUMENTS, gain, 0)


def _first_share(order: Array, counts: Array, share: float) -> Array:
    """A mask of the first tokens in this order that together make up this share of the text."""
    before = np.cumsum(counts[order]) - counts[order]
    return np.isin(np.arange(len(counts)), order[before < share * counts.sum()])


def _windows(tokens: Array, context: int) -> Array:
    windows = np.lib.stride_tricks.sliding_window_view(tokens, context + 1)[::context]
    return np.random.default_rng(0).permutation(windows).astype(np.int32)


def _train_bpe(texts: list[str], size: int) -> Any:
    from tokenizers import ByteLevelBPETokenizer

    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts, size, show_progress=False)
    return tokenizer._tokenizer
