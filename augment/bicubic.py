"""torch's antialiased bicubic resize of uint8 images in NumPy, bit for bit, for where there is no torch.

Pillow's has the same filter but finer weights. A few pixels then differ by a level, which moved probabilities by 0.003.
"""

import functools

import numpy as np

# torch rounds the weights to int16, with as many binary places as the largest allows, up to this many.
MOST_PLACES = 22


def bicubic(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Across and then down, rounded after each."""
    across = _resize_rows(image.swapaxes(0, 1), width).swapaxes(0, 1)
    return _resize_rows(across, height)


def _resize_rows(image: np.ndarray, count: int) -> np.ndarray:
    image = np.ascontiguousarray(image)
    if count == len(image):
        return image
    taps, places = _taps(len(image), count)
    sums = np.stack([np.einsum("r,r...->...", weights, image[rows]) for rows, weights in taps])
    return ((sums + 2 ** (places - 1)) >> places).clip(0, 255).astype(np.uint8)


@functools.lru_cache(maxsize=32)
def _taps(length: int, count: int) -> tuple[list[tuple[slice, np.ndarray]], int]:
    """For each new row, the old rows that it is made of and their whole-number weights; and those weights' places."""
    step = length / count
    stretch = max(step, 1)
    taps = []
    for centre in step * (np.arange(count) + 0.5):
        first, end = max(int(centre - 2 * stretch + 0.5), 0), min(int(centre + 2 * stretch + 0.5), length)
        weights = _cubic(np.abs(np.arange(first, end) - centre + 0.5) / stretch)
        taps.append((slice(first, end), weights / weights.sum()))
    largest = max(weights.max() for _, weights in taps)
    places = max(places for places in range(MOST_PLACES + 1) if int(largest * 2**places + 0.5) < 2**15)
    return [
        (rows, (weights * 2**places + np.copysign(0.5, weights)).astype(np.int32)) for rows, weights in taps
    ], places


def _cubic(distance: np.ndarray) -> np.ndarray:
    """Keys' kernel with a = -0.5."""
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = ((-0.5 * distance + 2.5) * distance - 4) * distance + 2
    return np.select([distance < 1, distance < 2], [near, far])
