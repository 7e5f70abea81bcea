"""The one decoder: every stage gets its pixels here, so a file means the same in training and inference."""

import contextlib
import hashlib
import importlib
import io
import struct
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, ImageCms, ImageOps, JpegImagePlugin, PngImagePlugin, UnidentifiedImageError

from folds.images.colour import srgb_transform, to_srgb
from folds.images.jpeg_repair import with_end_marker
from folds.images.memory import DECODING, few_at_a_time
from folds.messages import legible

# The `heic` extra, or else the same decoder in the package that also encodes.
for plugin in ("pi_heif", "pillow_heif"):
    with contextlib.suppress(ImportError):
        importlib.import_module(plugin).register_heif_opener()
        break

HEIC_SUFFIXES = {".heic", ".heif", ".hif"}
HEIC_BRANDS = b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1"
IMAGE_SUFFIXES = {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp", *HEIC_SUFFIXES}
# Pillow knows many more, and would hand EPS to Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "PPM", *["HEIF"] * ("HEIF" in Image.OPEN))
Source = Path | bytes | Image.Image | np.ndarray
MOST_PIXELS, MOST_FILE_BYTES = 250_000_000, 2**31
# Pixels are converted in strips of about this many, since each step makes a copy.
STRIP_PIXELS = 2**21
Made = TypeVar("Made")

# Pillow warns at its limit and refuses at twice that.
Image.MAX_IMAGE_PIXELS = MOST_PIXELS // 2
warnings.simplefilter("ignore", Image.DecompressionBombWarning)
# In one block, a large image's memory goes back to the system when it is freed. Small blocks stay with their thread.
Image.core.set_block_size(2**30)
# Generators store their whole workflow in a PNG's text.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY


def ends_as_image(name: str) -> bool:
    """True of `a/b.PNG`, and of a bare `png`, as a shard names a sample's parts."""
    return f".{name.rpartition('.')[2].lower()}" in IMAGE_SUFFIXES


def decode(source: Source) -> np.ndarray:
    """Upright 8-bit sRGB at full size, with any transparency laid on white."""
    return with_pixels(source, lambda pixels: pixels)


def with_pixels(source: Source, use: Callable[[np.ndarray], Made], digest: str | None = None) -> Made:
    """What `use` makes of the decoded image. Threads that call this hold only a few large images between them.

    `digest` is the one that the scan found. A file whose pixels no longer have it is refused.
    """

    def convert(image: Image.Image) -> Made:
        image = _upright(image)
        pixels = _as_array(image, transform := srgb_transform(image))
        if digest and digest != pixel_digest(_as_array(image) if transform else pixels):
            raise ValueError("it has changed since this command began; put it back, or train with another --run")
        image.close()  # frees its memory
        return use(pixels)

    return with_image(_from_array(source) if isinstance(source, np.ndarray) else source, convert)


def with_image(source: Path | bytes | Image.Image, use: Callable[[Image.Image], Made]) -> Made:
    """As `with_pixels`, for the first frame as Pillow loads it."""
    with _named_errors(source), contextlib.closing(_open(source)) as image:

        def work() -> Made:
            with DECODING.holding(image.width * image.height), contextlib.closing(_load(image, source)) as loaded:
                return use(loaded)

        return few_at_a_time(image.width * image.height, work)


def count_pixels(source: Source) -> int:
    """From the header alone; 0 if there is none to read."""
    if isinstance(source, np.ndarray):
        return int(np.prod(source.shape[:2]))
    if isinstance(source, Image.Image):
        return source.width * source.height
    try:
        with _open(source) as image:
            return image.width * image.height
    except Image.DecompressionBombError:
        return MOST_PIXELS + 1
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError):
        return 0


def pixel_digest(pixels: np.ndarray) -> str:
    digest = hashlib.sha256(str(pixels.shape).encode())
    digest.update(pixels.data)
    return digest.hexdigest()[:32]


def _open(source: Path | bytes | Image.Image) -> Image.Image:
    if isinstance(source, Image.Image):
        return source.copy()  # the caller's is not to be turned
    if (len(source) if isinstance(source, bytes) else source.stat().st_size) > MOST_FILE_BYTES:
        raise ValueError(f"larger than the limit of {MOST_FILE_BYTES:,} bytes")
    return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=FORMATS)


def _load(image: Image.Image, source: Path | bytes | Image.Image) -> Image.Image:
    try:
        image.load()
    except OSError:
        if not isinstance(image, JpegImagePlugin.JpegImageFile) or isinstance(source, Image.Image):
            raise
        image.close()
        if not (repaired := with_end_marker(source if isinstance(source, bytes) else source.read_bytes())):
            raise
        image = _open(repaired)
        image.load()
    return image


@contextlib.contextmanager
def _named_errors(source: Path | bytes | Image.Image) -> Iterator[None]:
    try:
        yield
        return
    except Image.DecompressionBombError:
        cause = f"larger than the limit of {MOST_PIXELS:,} pixels"
    except MemoryError:
        cause = "too large for the memory that is free"
    except UnidentifiedImageError:
        needs_extra = "HEIF" not in FORMATS and isinstance(source, Path | bytes) and _is_heic(source)
        cause = 'HEIC needs an extra: pip install ".[heic]"' if needs_extra else "not an image"
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    raise OSError(legible(f"{source if isinstance(source, Path) else 'the image'} ({cause})"))


def _is_heic(source: Path | bytes) -> bool:
    """By its first bytes, so that it is known without its decoder."""
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
        start = file.read(12)
    return start[4:8] == b"ftyp" and start[8:] in HEIC_BRANDS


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
        if not _is_heic(file):
            Image.open(file, formats=("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF")).close()
    except (OSError, ValueError, RuntimeError):
        return False
    except Image.DecompressionBombError:
        pass  # `decode` names the limit
    return True


def upright_rgb(image: Image.Image) -> np.ndarray:
    """As `decode` gives it, but with any colour profile ignored. A run's digests are of these pixels."""
    return _as_array(_upright(image))


def _upright(image: Image.Image) -> Image.Image:
    """Turned in place as its EXIF says, and with 8 bits a channel."""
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
        profile = image.info.get("icc_profile")
        image = Image.fromarray(grey.clip(0, 255).astype(np.uint8))
        image.info["icc_profile"] = profile
    return image


def _as_array(image: Image.Image, transform: ImageCms.ImageCmsTransform | None = None) -> np.ndarray:
    def convert(part: Image.Image) -> np.ndarray:
        if transform:
            part = to_srgb(part, transform)
        if part.has_transparency_data:
            part = Image.alpha_composite(Image.new("RGBA", part.size, "white"), part.convert("RGBA"))
        return np.asarray(part if part.mode == "RGB" else part.convert("RGB"))

    width, height = image.size
    if width * height <= STRIP_PIXELS:
        return convert(image)
    pixels, rows = np.empty((height, width, 3), np.uint8), max(1, STRIP_PIXELS // width)
    for top in range(0, height, rows):
        pixels[top : top + rows] = convert(image.crop((0, top, width, min(height, top + rows))))
    return pixels
