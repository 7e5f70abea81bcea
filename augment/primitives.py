"""Resizing, cutting and compressing, which all views and operations are built on.

torch and OpenCV are the quickest at these. A bundle's `predict.py` runs without them, and gets the same pixels.
"""

import io
import warnings
from collections.abc import Callable

import numpy as np
from PIL import Image

from augment.bicubic import bicubic

try:
    import torch
except ModuleNotFoundError:
    torch = None  # type: ignore[assignment]
try:
    import cv2
except ImportError:  # also where it is installed without the system's libraries
    cv2 = None  # type: ignore[assignment]

# WebP holds 16,383 px a side and OpenCV warps 32,767, so longer images go through in strips.
LONGEST_STRIP = 16_000

# torch warns of every read-only array, though we only read.
warnings.filterwarnings("ignore", "The given NumPy array is not writable")


def resize(image: np.ndarray, height: float, width: float) -> np.ndarray:
    """Pillow's antialiased bicubic, in torch's vectorised form. OpenCV's filters keep up to three times the noise."""
    size = max(1, round(height)), max(1, round(width))
    if size == image.shape[:2]:
        return image
    if torch is None:
        return bicubic(image, *size)
    planes = torch.from_numpy(np.ascontiguousarray(image))[None].permute(0, 3, 1, 2)
    resized = torch.nn.functional.interpolate(planes, size, mode="bicubic", antialias=True)
    return np.ascontiguousarray(resized[0].permute(1, 2, 0).numpy())


def window(image: np.ndarray, share: float, down: float, across: float) -> np.ndarray:
    """`share` of each side, placed by shares of the room that is left."""
    height, width = (max(1, round(side * share)) for side in image.shape[:2])
    top, left = int((image.shape[0] - height) * down), int((image.shape[1] - width) * across)
    return np.ascontiguousarray(image[top : top + height, left : left + width])


def recode(image: np.ndarray, codec: str, quality: float) -> np.ndarray:
    """Encoded as `jpeg` or `webp`, and decoded again. Both libraries give the same JPEG, bit for bit."""

    def with_opencv(strip: np.ndarray) -> np.ndarray:
        setting = cv2.IMWRITE_JPEG_QUALITY if codec == "jpeg" else cv2.IMWRITE_WEBP_QUALITY
        _, encoded = cv2.imencode(f".{codec}", cv2.cvtColor(strip, cv2.COLOR_RGB2BGR), (setting, round(quality)))
        decoded = cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED)
        assert decoded is not None
        return cv2.cvtColor(decoded, cv2.COLOR_BGR2RGB)

    def with_pillow(strip: np.ndarray) -> np.ndarray:
        Image.fromarray(strip).save(encoded := io.BytesIO(), codec, quality=round(quality))
        return np.asarray(Image.open(encoded))

    return in_strips(with_pillow if cv2 is None else with_opencv, image)


def in_strips(change: Callable[[np.ndarray], np.ndarray], image: np.ndarray) -> np.ndarray:
    if max(image.shape) <= LONGEST_STRIP:
        return change(image)
    axis = int(np.argmax(image.shape))
    return np.concatenate([in_strips(change, half) for half in np.array_split(image, 2, axis)], axis)
