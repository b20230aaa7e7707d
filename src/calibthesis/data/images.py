"""Reads the catalogue's images."""

import gzip
from functools import cache

import numpy as np

from calibthesis._checks import Array
from calibthesis.data.catalogue import look_up
from calibthesis.data.fetch import fetch
from calibthesis.data.load import unpickle_arrays


@cache
def load_images(name: str) -> tuple[Array, Array]:
    """Returns pixels as bytes, (70000, 28, 28), and classes. The last 10,000 are the test set."""
    record = look_up(name)
    contents = [gzip.decompress(fetch(record, file)) for file in record.files]
    if record.files[0].name.endswith(".pkl.gz"):
        parts = unpickle_arrays(contents[0])
        pixels, labels = (np.concatenate(column) for column in zip(*parts, strict=True))
        pixels = (256 * pixels).astype(np.uint8)
    else:  # IDX files, images and labels in turn, after headers of 16 and 8 bytes
        pixels = np.concatenate([np.frombuffer(c, np.uint8, offset=16) for c in contents[::2]])
        labels = np.concatenate([np.frombuffer(c, np.uint8, offset=8) for c in contents[1::2]])
    return pixels.reshape(record.shape[0], 28, 28), labels.astype(np.int64)
