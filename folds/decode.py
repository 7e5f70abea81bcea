"""The one decoder: every stage gets its pixels here, so a file means the same in training and inference."""

import contextlib
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from folds.messages import legible

with contextlib.suppress(ImportError):  # the `heic` extra
    import pillow_heif

    pillow_heif.register_heif_opener()

HEIC_SUFFIXES = {".heic", ".heif"}
IMAGE_SUFFIXES = {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp", *HEIC_SUFFIXES}
MOST_PIXELS, MOST_FILE_BYTES = 250_000_000, 2**31

# Pillow warns at its limit and refuses at twice that.
Image.MAX_IMAGE_PIXELS = MOST_PIXELS // 2
warnings.simplefilter("ignore", Image.DecompressionBombWarning)
# Generators store their whole workflow in a PNG's text.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY


def decode(path: Path) -> np.ndarray:
    with opened(path) as image:
        return upright_rgb(image)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """The file's first frame, loaded. Whatever goes wrong with it in the block is an OSError that names the file."""
    try:
        if path.stat().st_size > MOST_FILE_BYTES:
            raise ValueError(f"larger than the limit of {MOST_FILE_BYTES:,} bytes")
        with Image.open(path) as image:
            image.load()
            yield image
        return
    except Image.DecompressionBombError:
        cause = f"larger than the limit of {MOST_PIXELS:,} pixels"
    except MemoryError:
        cause = "too large for the memory that is free"
    except UnidentifiedImageError:
        cause = "not an image" + ("; HEIC needs the [heic] extra" if path.suffix.lower() in HEIC_SUFFIXES else "")
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    raise OSError(legible(f"{path} ({cause})"))


def is_image(file: Path) -> bool:
    """By its name, so that a broken image is reported; or by its content, since downloads often lack a suffix."""
    if file.suffix.lower() in IMAGE_SUFFIXES:
        return True
    try:
        if not file.is_file():  # a pipe would never answer
            return False
        Image.open(file, formats=("JPEG", "PNG", "WEBP", "GIF", "TIFF", "AVIF")).close()
    except (OSError, ValueError):
        return False
    except Image.DecompressionBombError:
        pass  # `decode` names the limit
    return True


def upright_rgb(image: Image.Image) -> np.ndarray:
    """As uint8, with any transparency laid on white."""
    with contextlib.suppress(SyntaxError, struct.error):  # garbage EXIF says nothing of orientation
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion turns 16-bit grey white, and fractions black
        grey = np.nan_to_num(np.asarray(image))
        if image.mode.startswith("I;16") or grey.max() > 255:
            grey = grey // 256
        elif image.mode == "F" and grey.max() <= 1:
            grey = (255 * grey).round()
        image = Image.fromarray(grey.clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
