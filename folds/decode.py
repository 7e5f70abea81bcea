"""The one decoder: every stage gets its pixels here, so a file means the same in training and inference."""

import contextlib
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError

with contextlib.suppress(ImportError):  # the `heic` extra
    import pillow_heif

    pillow_heif.register_heif_opener()

HEIC_SUFFIXES = {".heic", ".heif"}
IMAGE_SUFFIXES = {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp", *HEIC_SUFFIXES}
MOST_PIXELS = 250_000_000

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
        with Image.open(path) as image:
            image.load()
            yield image
        return
    except Image.DecompressionBombError:
        cause = f"larger than the limit of {MOST_PIXELS:,} pixels"
    except UnidentifiedImageError:
        cause = "not an image" + ("; HEIC needs the [heic] extra" if path.suffix.lower() in HEIC_SUFFIXES else "")
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    raise OSError(f"{path} ({cause})")


def is_image(file: Path) -> bool:
    """By its name, so that a broken image is reported; or by its content, since downloads often lack a suffix."""
    if file.suffix.lower() in IMAGE_SUFFIXES:
        return True
    try:
        Image.open(file, formats=("JPEG", "PNG", "WEBP", "GIF", "TIFF")).close()
    except (OSError, ValueError):
        return False
    except Image.DecompressionBombError:
        pass  # `decode` names the limit
    return True


def upright_rgb(image: Image.Image) -> np.ndarray:
    """As uint8, with any transparency laid on white."""
    with contextlib.suppress(SyntaxError, struct.error):  # garbage EXIF says nothing of orientation
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit grey to white
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
