"""Tokens of images and sentences, encoded once by frozen pretrained models, and their folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from calibthesis._checks import Array
from calibthesis._random import generator
from calibthesis._training.device import resolve_device
from calibthesis.data.images import load_images
from calibthesis.data.pretrained import Pretrained
from calibthesis.data.text import load_sentences
from calibthesis.experiments.shared.splits import k_fold_splits
from calibthesis.experiments.shared.trials import Run, run_in_chunks

CANVAS, MAX_TOKENS = 56, 44  # pixels, which make 16 patches; tokens of two sentences


class Rows(NamedTuple):
    x: Tensor
    mask: Tensor
    y: Tensor


class Split(NamedTuple):
    train: Array
    calibration: Array
    test: Array


@dataclass(frozen=True)
class Tokens:
    """The first ``tuning`` rows choose settings and temperatures, and are in no fold."""

    x: Array  # (inputs, tokens, width)
    mask: Array
    y: Array
    tuning: int

    def __getitem__(self, rows: Array | slice) -> Rows:
        x, mask, y = (torch.tensor(part[rows]) for part in (self.x, self.mask, self.y))
        return Rows(x.float(), mask, y)

    def folds(self, count: int, seed: int) -> list[Split]:
        """K-fold splits of the rows that are not for tuning."""
        rest = pd.DataFrame({"row": range(self.tuning, len(self.y))})
        splits = k_fold_splits(rest, count, (0.8, 0.2), seed)
        return [Split(*(self.tuning + part for part in split)) for split in splits]

    def merged(self, count: int) -> "Tokens":
        """The same inputs, average-pooled to this many tokens and scaled to unit variance."""
        x = self.x.reshape(len(self.x), count, -1, self.x.shape[2]).mean(2)
        x /= x[: self.tuning].std(dtype=float)
        return Tokens(x, self.mask[:, :count], self.y, self.tuning)


def load_tokens(
    run: Run, name: str, models: Sequence[Pretrained], rows: int, tuning: int, device: str
) -> Tokens:
    """A data set's tokens, standardised on the tuning rows. ``models`` encode text and images."""
    if name == "movie_reviews":
        sentences = load_sentences(rows)
        encode = partial(encode_sentences, models[0], device)
        texts, y = sentences.text.to_numpy(str), sentences.label.to_numpy()
        inputs = np.stack([texts, np.roll(texts, 1)], 1)
    else:
        pixels, y = (part[:rows] for part in load_images(name))
        encode, inputs = partial(encode_images, models[1], device), place_at_random(pixels)
    chunks = run_in_chunks(run, f"tokens of {name}", encode, inputs, 1000)
    x, mask = map(np.concatenate, zip(*chunks, strict=True))
    tuning_tokens = x[:tuning][mask[:tuning]].astype(np.float32)
    x = ((x - tuning_tokens.mean(0)) / tuning_tokens.std(0).clip(1e-3) * mask[..., None]).astype(
        np.float16
    )
    return Tokens(x, mask, y.astype(np.int64), tuning)


def place_at_random(pixels: Array) -> Array:
    """Each image at a random place on a black canvas, so that no patch is always the best."""
    side, canvas = pixels.shape[1], np.zeros((len(pixels), CANVAS, CANVAS), np.uint8)
    corners = generator(0, "places").integers(CANVAS - side + 1, size=(len(pixels), 2))
    for background, image, (top, left) in zip(canvas, pixels, corners, strict=True):
        background[top : top + side, left : left + side] = image
    return canvas


def encode_images(model: Pretrained, device: str, pixels: Array) -> tuple[Array, Array]:
    """The patch embeddings, without the class token, and their mask."""
    encoder = model.image_encoder(resolve_device(device))
    grey = (torch.tensor(pixels[:, None], device=encoder.device) / 255 - 0.45) / 0.225
    states = [encoder(part.expand(-1, 3, -1, -1))[0][:, 1:] for part in grey.split(100)]
    x = torch.cat(states).half().cpu().numpy()
    return x, np.ones(x.shape[:2], bool)


def encode_sentences(model: Pretrained, device: str, pairs: Array) -> tuple[Array, Array]:
    """The token embeddings of pairs of sentences, and their mask. The second is a distractor."""
    encoder = model.text_encoder(resolve_device(device))
    options = {"truncation": True, "max_length": MAX_TOKENS, "return_token_type_ids": True}
    encoded = pd.DataFrame(dict(model.tokenizer()(*pairs.T.tolist(), **options)))
    lengths = encoded.input_ids.map(len).to_numpy()
    x = np.zeros((len(pairs), MAX_TOKENS, encoder.config.hidden_size), np.float16)
    for length, same_length in encoded.groupby(lengths):  # equal lengths need no padding
        batch = {k: torch.tensor(v.tolist(), device=encoder.device) for k, v in same_length.items()}
        x[same_length.index, :length] = encoder(**batch)[0].cpu().numpy()
    return x, np.arange(MAX_TOKENS) < lengths[:, None]
