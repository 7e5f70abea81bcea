"""What happens to an image on its way round the web. Training, validation and evaluation all use these.

Every operation takes an RGB uint8 image, an amount and a random generator, and leaves its input untouched.
To add one, write it here and list it in `OPERATIONS`.
"""

import functools
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from albumentations.augmentations.pixel import functional as pixel
from numpy.random import Generator
from scipy.special import ndtri

# WebP holds 16,383 px a side and OpenCV warps 32,767, so longer images go through in strips.
LONGEST_STRIP = 16_000

# torch warns of every read-only array, though we only read.
warnings.filterwarnings("ignore", "The given NumPy array is not writable")


def resize(image: np.ndarray, height: float, width: float) -> np.ndarray:
    """Pillow's antialiased bicubic, in torch's vectorised form. OpenCV's filters keep up to three times the noise."""
    size = max(1, round(height)), max(1, round(width))
    if size == image.shape[:2]:
        return image
    planes = torch.from_numpy(np.ascontiguousarray(image))[None].permute(0, 3, 1, 2)
    resized = torch.nn.functional.interpolate(planes, size, mode="bicubic", antialias=True)
    return np.ascontiguousarray(resized[0].permute(1, 2, 0).numpy())


def window(image: np.ndarray, share: float, down: float, across: float) -> np.ndarray:
    """`share` of each side, placed by shares of the room that is left."""
    height, width = (max(1, round(side * share)) for side in image.shape[:2])
    top, left = int((image.shape[0] - height) * down), int((image.shape[1] - width) * across)
    return np.ascontiguousarray(image[top : top + height, left : left + width])


def turn(image: np.ndarray, degrees: float, zoom: float = 1) -> np.ndarray:
    height, width = image.shape[:2]
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, zoom)
    return cv2.warpAffine(image, matrix, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def jpeg(image: np.ndarray, quality: float, rng: Generator) -> np.ndarray:
    return _recode(image, quality, ".jpg")


def webp(image: np.ndarray, quality: float, rng: Generator) -> np.ndarray:
    return _recode(image, quality, ".webp")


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
    return _in_strips(lambda strip: turn(strip, degrees, zoom), image)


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
    """`sigma` is a share of full scale. Rounded, since albumentations' truncation weakens it."""
    draws = rng.bit_generator.random_raw(image.size // 4 + 1).view(np.uint16)[: image.size]
    levels = np.rint(_normal_quantiles() * np.float32(255 * sigma)).astype(np.int16)
    return cv2.add(image, levels[draws].reshape(image.shape), dtype=cv2.CV_8U)


def colour_jitter(image: np.ndarray, spread: float, rng: Generator) -> np.ndarray:
    brightness, contrast, saturation = rng.uniform(1 - spread, 1 + spread, 3).tolist()
    image = pixel.adjust_brightness_torchvision(image, brightness)
    image = pixel.adjust_contrast_torchvision(image, contrast)
    return pixel.adjust_saturation_torchvision(image, saturation)


def greyscale(image: np.ndarray, saturation: float, rng: Generator) -> np.ndarray:
    return pixel.adjust_saturation_torchvision(image, saturation)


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
    return ndtri((np.arange(2**16) + 0.5) / 2**16).astype(np.float32)


def _recode(image: np.ndarray, quality: float, suffix: str) -> np.ndarray:
    def encode_and_decode(strip: np.ndarray) -> np.ndarray:
        # albumentations hands its input to the codec as BGR.
        recoded = pixel.image_compression(cv2.cvtColor(strip, cv2.COLOR_RGB2BGR), round(quality), suffix)
        return cv2.cvtColor(recoded, cv2.COLOR_BGR2RGB)

    return _in_strips(encode_and_decode, image)


def _in_strips(change: Callable[[np.ndarray], np.ndarray], image: np.ndarray) -> np.ndarray:
    if max(image.shape) <= LONGEST_STRIP:
        return change(image)
    axis = int(np.argmax(image.shape))
    return np.concatenate([_in_strips(change, half) for half in np.array_split(image, 2, axis)], axis)
