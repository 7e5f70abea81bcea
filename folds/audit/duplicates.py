"""Copies of one picture: equal pixels, or resized and recompressed. Only likely pairs are compared."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.fft import dct

from folds.splitting.splits import components

THUMBNAIL = 16
# The least cosine between the sketches of two copies.
ALIKE = 0.95
# Flat images, ramps and lone edges would all match. A sketch needs this much contrast, spread over this many waves.
LEAST_CONTRAST, FEWEST_WAVES = 20, 6
# Copies differ in a tenth of their hash bits at most, so in one of these orders they almost surely sort side by side.
HASH_BYTES, ORDERS, NEIGHBOURS, MOST_BITS_APART = 48, 32, 4, 16
ROWS_AT_ONCE = 20_000


def number_copies(rows: pd.DataFrame) -> np.ndarray:
    """From each row's `digest` and `thumbnail`, a number that copies of one picture share."""
    picture = pd.factorize(rows["digest"])[0]
    distinct = rows["thumbnail"].iloc[np.unique(picture, return_index=True)[1]]
    thumbnails = np.frombuffer(b"".join(distinct), np.uint8).reshape(len(distinct), -1)
    sketches = np.concatenate([_sketch(part) for part in _in_parts(thumbnails)])
    pairs = np.concatenate([np.empty((0, 2), int), *_alike_pairs(sketches)])
    return components(pairs[:, 0], pairs[:, 1], len(sketches))[picture]


def _waves() -> np.ndarray:
    """Middle frequencies, weighted so that each counts about equally in a photo."""
    down, across = np.divmod(np.arange(THUMBNAIL**2), THUMBNAIL)
    frequency = np.hypot(down, across)
    basis = np.kron(*[dct(np.eye(THUMBNAIL), norm="ortho")] * 2) * frequency
    return basis[:, (frequency >= 2) & (frequency <= 10)].astype(np.float32)


def _sketch(thumbnails: np.ndarray) -> np.ndarray:
    """Of length 1, or 0 for a picture too plain to be told from others."""
    waves = thumbnails @ _waves()
    length = np.linalg.norm(waves, axis=1, keepdims=True)
    sketches = waves / length.clip(min=LEAST_CONTRAST)
    spread = np.square(np.square(sketches)).sum(1, keepdims=True) < 1 / FEWEST_WAVES
    return sketches * (spread & (length > LEAST_CONTRAST))


def _alike_pairs(sketches: np.ndarray) -> Iterator[np.ndarray]:
    rng, usable = np.random.default_rng(0), np.flatnonzero(sketches.any(1))
    planes = rng.standard_normal((sketches.shape[1], 8 * HASH_BYTES), np.float32)
    hashes = np.concatenate([np.packbits(sketches[part] @ planes > 0, axis=1) for part in _in_parts(usable)])
    for _ in range(ORDERS):
        keys = hashes.take(rng.permutation(HASH_BYTES)[:8], 1).view(np.uint64).ravel()
        order = keys.argsort()
        keys, rows = keys[order], usable[order]
        for gap in range(1, NEIGHBOURS + 1):
            near = np.flatnonzero(np.bitwise_count(keys[gap:] ^ keys[:-gap]) <= MOST_BITS_APART)
            for pairs in _in_parts(np.stack([rows[near], rows[near + gap]], 1)):
                yield pairs[np.einsum("ij,ij->i", sketches[pairs[:, 0]], sketches[pairs[:, 1]]) >= ALIKE]


def _in_parts(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, len(rows) // ROWS_AT_ONCE + 1)
