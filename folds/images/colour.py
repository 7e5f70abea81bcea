"""Colour profiles. Backbones were trained on sRGB, and phones save Display P3."""

import functools
import io

import numpy as np
from PIL import Image, ImageCms

# A profile describes an image's colours, whatever its palette or transparency.
COLOUR_MODES = {"L": "L", "LA": "L", "RGB": "RGB", "RGBA": "RGB", "P": "RGB", "PA": "RGB", "CMYK": "CMYK"}


def srgb_transform(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """None if the image is in sRGB already, or if its profile is missing, broken or for another kind of image."""
    profile = image.info.get("icc_profile")
    if not profile or not isinstance(profile, bytes) or image.mode not in COLOUR_MODES:
        return None
    return _transform(profile, COLOUR_MODES[image.mode])


def to_srgb(image: Image.Image, transform: ImageCms.ImageCmsTransform) -> Image.Image:
    """As RGB, or as RGBA if it has transparency."""
    if not image.has_transparency_data:
        return transform.apply(image.convert(COLOUR_MODES[image.mode]))
    rgba = image.convert("RGBA")
    converted = transform.apply(rgba.convert(COLOUR_MODES[image.mode]))
    converted.putalpha(rgba.getchannel("A"))
    return converted


@functools.lru_cache(maxsize=32)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source, target = ImageCms.getOpenProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        # Threads share the transform, so it must not remember its last pixel.
        transform = ImageCms.buildTransform(source, target, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except (ImageCms.PyCMSError, OSError, ValueError):
        return None
    # Every maker has its own sRGB profile, and converting from one would only add rounding noise.
    levels = np.arange(0, 256, 15, dtype=np.uint8)
    chart = Image.fromarray(np.stack(np.meshgrid(levels, levels, levels), -1).reshape(1, -1, 3)).convert(mode)
    change = np.abs(np.asarray(transform.apply(chart), int) - np.asarray(chart.convert("RGB")))
    return transform if change.max() > 1 else None
