"""Texts and series as windows of tokens, and each seed's share of them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis.data.catalogue import look_up
from calibthesis.data.load import load_table
from calibthesis.data.pretrained import Pretrained
from calibthesis.data.text import load_documents
from calibthesis.experiments.shared.splits import random_split

SHARES = (0.8, 0.1, 0.1)  # training, validation, test
SERIES = ("bakery", "rf1")  # the data sets whose tokens are numbers
LARGEST = 4  # value, in units of its series' mean


class Corpus(NamedTuple):
    """Windows of ``context + 1`` tokens, and what each token spells."""

    train: Array
    validation: Array
    test: Array
    words: list[str]


@dataclass(frozen=True)
class Sample:
    """The windows that one seed trains on, and those that it is scored on."""

    train: Array
    held_out: Array
    words: list[str]
    seed: int

    @property
    def counts(self) -> Array:
        return np.bincount(self.train[:, 1:].ravel(), minlength=len(self.words))


def text_corpus(
    name: str, documents: int | None, vocabulary: int | Pretrained, context: int
) -> Corpus:
    """A text split by document, in a model's tokens or in a BPE learned from the training set."""
    table = load_documents(name, documents)
    parts = [table.text.iloc[rows].tolist() for rows in random_split(table[["text"]], SHARES, 0)]
    if isinstance(vocabulary, Pretrained):
        tokenizer = vocabulary.tokenizer().backend_tokenizer
        vocabulary = vocabulary.language_model().config.vocab_size
    else:
        tokenizer = _train_bpe(parts[0], vocabulary)
    encoded = (tokenizer.encode_batch_fast(part, add_special_tokens=False) for part in parts)
    train, validation, test = (
        _shuffled(_windows(np.concatenate([e.ids for e in part]), context)) for part in encoded
    )
    return Corpus(train, validation, test, tokenizer.decode_batch([[i] for i in range(vocabulary)]))


def series_corpus(name: str, vocabulary: int, context: int) -> Corpus:
    """Daily demand by shop and product, or hourly flow by gauge, split by time.

    Token i is the i-th of equal steps from zero to ``LARGEST`` times that series' training mean.
    """
    table = load_table(name)
    if name == "bakery":
        table = table.pivot(index="date", columns=["store", "product"], values="demand")
    else:
        table = table[look_up(name).targets]
    ends = (np.cumsum(SHARES[:-1]) * len(table)).astype(int)
    scaled = (table / (LARGEST * table[: ends[0]].mean())).clip(upper=1)
    parts = np.split((scaled * (vocabulary - 1)).round().to_numpy(), ends)
    train, validation, test = (
        _shuffled(np.concatenate([_windows(series, context) for series in part.T]))
        for part in parts
    )
    return Corpus(train, validation, test, [f" {i}" for i in range(vocabulary)])


def draw(corpus: Corpus, windows: int, held_out: Array, seed: int) -> Sample:
    """A seed's random training windows: as many as its run reads, if there are so many."""
    chosen = generator(seed, "windows").permutation(len(corpus.train))[:windows]
    return Sample(corpus.train[chosen], held_out, corpus.words, seed)


def _windows(tokens: Array, context: int) -> Array:
    return np.lib.stride_tricks.sliding_window_view(tokens, context + 1)[::context]


def _shuffled(windows: Array) -> Array:
    return generator(0, "windows").permutation(windows).astype(np.int32)


def _train_bpe(texts: list[str], size: int) -> Any:
    from tokenizers import ByteLevelBPETokenizer

    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts, size, show_progress=False)
    return tokenizer._tokenizer
