"""The one decoder: every stage gets its pixels here, so a file means the same in training and inference."""

import contextlib
import io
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
# Pillow knows many more, and would hand EPS to Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "PPM", *["HEIF"] * ("HEIF" in Image.OPEN))
Source = Path | bytes | Image.Image | np.ndarray
MOST_PIXELS, MOST_FILE_BYTES = 250_000_000, 2**31

# Pillow warns at its limit and refuses at twice that.
Image.MAX_IMAGE_PIXELS = MOST_PIXELS // 2
warnings.simplefilter("ignore", Image.DecompressionBombWarning)
# Generators store their whole workflow in a PNG's text.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY


def ends_as_image(name: str) -> bool:
    """True of `a/b.PNG`, and of a bare `png`, as a shard names a sample's parts."""
    return f".{name.rpartition('.')[2].lower()}" in IMAGE_SUFFIXES


def decode(source: Source) -> np.ndarray:
    if isinstance(source, np.ndarray):
        source = _from_array(source)
    with opened(source) as image:
        return upright_rgb(image)


@contextlib.contextmanager
def opened(source: Path | bytes | Image.Image) -> Iterator[Image.Image]:
    """The first frame, loaded. Whatever goes wrong with it in the block is an OSError that names it."""
    name = str(source) if isinstance(source, Path) else "the image"
    try:
        if isinstance(source, Image.Image):
            yield source.copy()  # the caller's is not to be turned
            return
        if (len(source) if isinstance(source, bytes) else source.stat().st_size) > MOST_FILE_BYTES:
            raise ValueError(f"larger than the limit of {MOST_FILE_BYTES:,} bytes")
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=FORMATS) as image:
            image.load()
            yield image
        return
    except Image.DecompressionBombError:
        cause = f"larger than the limit of {MOST_PIXELS:,} pixels"
    except MemoryError:
        cause = "too large for the memory that is free"
    except UnidentifiedImageError:
        cause = "not an image" + (
            "; HEIC needs the [heic] extra" if name.lower().endswith(tuple(HEIC_SUFFIXES)) else ""
        )
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    raise OSError(legible(f"{name} ({cause})"))


def count_pixels(content: bytes) -> int:
    """From the header alone; 0 if there is none to read."""
    try:
        with Image.open(io.BytesIO(content), formats=FORMATS) as image:
            return image.width * image.height
    except Image.DecompressionBombError:
        return MOST_PIXELS + 1
    except (OSError, SyntaxError, ValueError, RuntimeError):
        return 0


def _from_array(pixels: np.ndarray) -> Image.Image:
    if not pixels.size or pixels.ndim < 2 or pixels.shape[2:] not in [(), (1,), (3,), (4,)]:
        raise OSError(f"the array (its shape is {pixels.shape}, not height, width and grey, RGB or RGBA)")
    if pixels.dtype.kind == "f" and 0 <= pixels.min() <= pixels.max() <= 1:
        pixels = (255 * pixels).round().astype(np.uint8)
    elif pixels.dtype == np.uint16:
        pixels = (pixels >> 8).astype(np.uint8)
    if pixels.dtype != np.uint8:
        raise OSError(f"the array (its {pixels.dtype} values are not uint8, uint16 or fractions from 0 to 1)")
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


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
    with contextlib.suppress(
        SyntaxError, struct.error, TypeError, AttributeError
    ):  # garbage EXIF says nothing of orientation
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
