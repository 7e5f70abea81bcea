"""What happens to an image on its way round the web. Training, validation and evaluation all use these.

Every operation takes an RGB uint8 image, an amount and a random generator, and leaves its input untouched.
To add one, write it here and list it in `OPERATIONS`.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import cv2
import numpy as np
from numpy.random import Generator

from augment.primitives import in_strips, recode, resize, window


def turn(image: np.ndarray, degrees: float, zoom: float = 1) -> np.ndarray:
    height, width = image.shape[:2]
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, zoom)
    return cv2.warpAffine(image, matrix, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def jpeg(image: np.ndarray, quality: float, rng: Generator) -> np.ndarray:
    return recode(image, "jpeg", quality)


def webp(image: np.ndarray, quality: float, rng: Generator) -> np.ndarray:
    return recode(image, "webp", quality)


def crop(image: np.ndarray, share: float, rng: Generator) -> np.ndarray:
    return window(image, share, *rng.random(2))


def centre_crop(image: np.ndarray, share: float, rng: Generator) -> np.ndarray:
    return resize(window(image, share, 0.5, 0.5), *image.shape[:2])


def rescale(image: np.ndarray, factor: float, rng: Generator) -> np.ndarray:
    return resize(image, image.shape[0] * factor, image.shape[1] * factor)


def down_and_up(image: np.ndarray, factor: float, rng: Generator) -> np.ndarray:
    return resize(rescale(image, factor, rng), *image.shape[:2])


def rotate(image: np.ndarray, degrees: float, rng: Generator) -> np.ndarray:
    """Turn and zoom in, as a photo editor straightens: padded corners would show the model the image's size."""
    zoom = math.cos(math.radians(degrees)) + abs(math.sin(math.radians(degrees)))
    return in_strips(lambda strip: turn(strip, degrees, zoom), image)


def blur(image: np.ndarray, sigma: float, rng: Generator) -> np.ndarray:
    """Pillow's blur, which the published scores were made with: three box filters across, then three down."""
    variance = sigma**2 / 3
    reach = math.floor((math.sqrt(12 * variance + 1) - 1) / 2)
    # A box of whole pixels has too little variance, so its two end taps make up the rest.
    end = (2 * reach + 1) * (variance - reach * (reach + 1) / 3) / (2 * ((reach + 1) ** 2 - variance))
    box = np.array([end, *[1] * (2 * reach + 1), end]) / (2 * reach + 1 + 2 * end)
    for kernel in [box[None]] * 3 + [box[:, None]] * 3:  # `delta` rounds halves down, as Pillow mostly does
        image = cv2.filter2D(image, -1, kernel, delta=-1e-3, borderType=cv2.BORDER_REPLICATE)
    return image


def noise(image: np.ndarray, sigma: float, rng: Generator) -> np.ndarray:
    """`sigma` is a share of full scale. Rounded, since truncating would weaken it."""
    draws = rng.bit_generator.random_raw(image.size // 4 + 1).view(np.uint16)[: image.size]
    levels = np.rint(_normal_quantiles() * np.float32(255 * sigma)).astype(np.int16)
    return cv2.add(image, levels[draws].reshape(image.shape), dtype=cv2.CV_8U)


def colour_jitter(image: np.ndarray, spread: float, rng: Generator) -> np.ndarray:
    brightness, contrast, saturation = rng.uniform(1 - spread, 1 + spread, 3).tolist()
    image = _map_levels(image, brightness)
    mean = float(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).mean())
    image = _map_levels(image, contrast, mean * (1 - contrast))
    return greyscale(image, saturation, rng)


def greyscale(image: np.ndarray, saturation: float, rng: Generator) -> np.ndarray:
    grey = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return cv2.addWeighted(image, saturation, grey, 1 - saturation, 0) if saturation else grey


def upscale_and_sharpen(image: np.ndarray, factor: float, rng: Generator) -> np.ndarray:
    """Stands in for super-resolution: detail is lost, then edges are put back."""
    soft = down_and_up(image, 1 / factor, rng)
    strength = rng.uniform(0.3, 1.0)
    return cv2.addWeighted(soft, 1 + strength, cv2.GaussianBlur(soft, (0, 0), 1.0), -strength, 0)


def screenshot(image: np.ndarray, zoom: float, rng: Generator) -> np.ndarray:
    """Drawn at another size, framed by hand, and compressed again on posting."""
    shown = rescale(image, zoom, rng)
    return jpeg(crop(shown, rng.uniform(0.9, 1.0), rng), rng.uniform(65, 95), rng)


@dataclass(frozen=True)
class Operation:
    """An operation, and the ranges that the simulator draws its amount from. A curriculum starts near `mildest`."""

    apply: Callable[[np.ndarray, float, Generator], np.ndarray]
    mildest: float
    usual: tuple[float, float]
    harsh: tuple[float, float]


# The harsh ranges reach just past the detection challenge's conditions.
OPERATIONS = {
    "jpeg": Operation(jpeg, mildest=95, usual=(35, 95), harsh=(25, 95)),
    "webp": Operation(webp, mildest=95, usual=(35, 95), harsh=(25, 95)),
    "crop": Operation(crop, mildest=1, usual=(0.78, 0.98), harsh=(0.7, 0.98)),
    "resize": Operation(rescale, mildest=1, usual=(0.55, 1.25), harsh=(0.22, 1.0)),
    "rotate": Operation(rotate, mildest=0, usual=(-8, 8), harsh=(-8, 8)),
    "blur": Operation(blur, mildest=0, usual=(0.25, 1.5), harsh=(0.25, 2.2)),
    "noise": Operation(noise, mildest=0, usual=(0.002, 0.02), harsh=(0.01, 0.11)),
    "colour": Operation(colour_jitter, mildest=0, usual=(0.25, 0.25), harsh=(0.25, 0.25)),
    "greyscale": Operation(greyscale, mildest=1, usual=(0, 0), harsh=(0, 0)),
    "sharpen": Operation(upscale_and_sharpen, mildest=1, usual=(1.2, 2), harsh=(1.2, 3)),
    "screenshot": Operation(screenshot, mildest=1, usual=(0.7, 1.3), harsh=(0.5, 1.3)),
}


@functools.cache
def _normal_quantiles() -> np.ndarray:
    """Looking 16 random bits up in these is five times as fast as drawing from the normal distribution."""
    shares = (np.arange(2**16) + 0.5) / 2**16
    return np.fromiter(map(NormalDist().inv_cdf, shares.tolist()), np.float32)


def _map_levels(image: np.ndarray, factor: float, offset: float = 0) -> np.ndarray:
    levels = np.arange(256, dtype=np.float32) * factor + offset
    return cv2.LUT(image, levels.clip(0, 255).astype(np.uint8))
