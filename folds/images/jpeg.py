"""How hard an image was JPEG-compressed: from its tables or, if it was saved again losslessly, from its pixels."""

import numpy as np
from scipy.fft import dct

# The JPEG standard's luminance table, which encoders scale by the quality.
STANDARD = np.array(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ]
).ravel()
QUALITIES = np.arange(10, 101)
SCALES = np.where(QUALITIES < 50, 5000 // QUALITIES, 200 - 2 * QUALITIES)
TABLES = ((STANDARD * SCALES[:, None] + 50) // 100).clip(1, 255).astype(np.float32)
TABLE_SUMS = TABLES.sum(1)
BLOCK_DCT = np.kron(*[dct(np.eye(8), norm="ortho")] * 2).astype(np.float32)
LOW_FREQUENCIES = np.flatnonzero(np.isin(np.add.outer(range(8), range(8)), (1, 2, 3, 4)))
EXAMINED_SIDE = 136
# For a history whose tables are not the standard's, as cameras' and photo editors' are.
USUAL_QUALITY = 85


def table_quality(luminance: list[int]) -> int:
    return int(QUALITIES[np.abs(TABLE_SUMS - sum(luminance)).argmin()])


def hidden_quality(grey: np.ndarray) -> int:
    """0 if there is no sign of JPEG. It leaves far more zero coefficients on its own 8 px grid than off it.

    A generator's 8 px patches leave seams, but no such zeros. A resize or an odd crop since hides the grid.
    """
    top, left = (max(0, side - EXAMINED_SIDE) // 16 * 8 for side in grey.shape)
    part = grey[top : top + EXAMINED_SIDE, left : left + EXAMINED_SIDE]
    if min(part.shape) < 20:
        return 0
    on_grid, off_grid = _coefficients(part[:-4, :-4]), _coefficients(part[4:, 4:])
    excess = ((np.abs(on_grid) < 0.5).sum(1) - (np.abs(off_grid) < 0.5).sum(1)) / 64
    if excess.mean() < 0.04 or excess.mean() < 3.5 * excess.std() / len(excess) ** 0.5:
        return 0
    return _likeliest_quality(on_grid[:: len(on_grid) // 64 + 1, LOW_FREQUENCIES])


def _coefficients(grey: np.ndarray) -> np.ndarray:
    down, across = grey.shape[0] // 8, grey.shape[1] // 8
    blocks = grey[: 8 * down, : 8 * across].reshape(down, 8, across, 8).swapaxes(1, 2)
    return blocks.reshape(-1, 64) @ BLOCK_DCT


def _likeliest_quality(coefficients: np.ndarray) -> int:
    """The one whose steps the coefficients are closest to whole multiples of."""
    steps = coefficients / TABLES[:, None, LOW_FREQUENCIES]
    whole = np.rint(steps)
    counted = whole != 0
    # 1 is the misfit of chance. A few imagined coefficients keep a quality with hardly any from winning.
    misfit = (12 * (np.square(steps - whole) * counted).sum((1, 2)) + 3) / (counted.sum((1, 2)) + 3)
    return int(QUALITIES[misfit.argmin()]) if misfit.min() < 0.6 else USUAL_QUALITY
