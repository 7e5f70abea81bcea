"""One pass over a set's files, before any training: what is unreadable, and all that the audit asks of each."""

import functools
import sys
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
import pandas as pd
from PIL import Image, JpegImagePlugin

from folds import progress
from folds.audit.duplicates import THUMBNAIL
from folds.images import jpeg
from folds.images.decode import pixel_digest, upright_rgb, with_image, with_pixels
from folds.images.workers import in_batches, prepare
from folds.messages import some

CHUNK = 256
# Every file of its format has these, so they are no metadata.
FORMAT_KEYS = {"jfif", "jfif_version", "jfif_unit", "jfif_density", "loop", "background", "timestamp", "duration"}
# `scan_readable`, or a form of it that remembers.
Scan = Callable[[Sequence[Path]], tuple[pd.DataFrame, list[str]]]
Found = TypeVar("Found")


class Traits(NamedTuple):
    """`digest` is of the pixels before any colour profile. `jpeg_quality` is 0 for an image with no sign of JPEG."""

    digest: str
    thumbnail: bytes
    width: int
    height: int
    file_bytes: int
    format: str
    metadata: str
    jpeg_quality: int
    jpeg_tables: int = 0
    jpeg_subsampling: int = -1


class Unreadable(OSError):
    """`failures` names every file, and why it cannot be read."""

    def __init__(self, failures: list[str], among: int, choices: str = "") -> None:
        advice = f"; mend them, or pass --on-unreadable {choices}" if choices else ""
        super().__init__(f"cannot read {len(failures):,} of {among:,} images: {some(failures)}{advice}")
        self.failures = failures


def scan(files: Sequence[Path]) -> pd.DataFrame:
    """The `Traits` of each file."""
    traits, failures = scan_readable(files)
    if failures:
        raise Unreadable(failures, len(files))
    return traits


def scan_readable(files: Sequence[Path]) -> tuple[pd.DataFrame, list[str]]:
    """The `Traits` of those that can be read, indexed by their place in `files`; and why the others cannot."""
    found, failures = _for_each(lambda file: with_image(file, functools.partial(_describe, file)), files)
    return pd.DataFrame(list(found.values()), list(found), Traits._fields), failures


def find_unreadable(files: Sequence[Path]) -> list[str]:
    return _for_each(lambda file: with_pixels(file, np.shape), files)[1]


def _for_each(read: Callable[[Path], Found], files: Sequence[Path]) -> tuple[dict[int, Found], list[str]]:
    def attempt(file: Path) -> Found | str:
        try:
            return read(file)
        except OSError as error:
            return str(error)

    results = []
    with progress.step("checking", len(files)) as step:
        for chunk in prepare(attempt, in_batches(files, CHUNK), ahead=1):
            results += chunk
            step.update(len(chunk))
    found = {row: result for row, result in enumerate(results) if not isinstance(result, str)}
    return found, [result for result in results if isinstance(result, str)]


def _describe(file: Path, image: Image.Image) -> Traits:
    metadata = sys.intern(",".join(sorted(map(str, image.info.keys() - FORMAT_KEYS))))
    pixels = upright_rgb(image)
    grey, (height, width, _) = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), pixels.shape
    thumbnail = cv2.resize(grey, (THUMBNAIL, THUMBNAIL), interpolation=cv2.INTER_AREA).tobytes()
    common = pixel_digest(pixels), thumbnail, width, height, file.stat().st_size, str(image.format), metadata
    if not isinstance(image, JpegImagePlugin.JpegImageFile) or not image.quantization:
        return Traits(*common, jpeg.hidden_quality(grey))
    tables = list(image.quantization.values())
    checksum = zlib.crc32(np.array(tables).tobytes())
    return Traits(*common, jpeg.table_quality(tables[0]), checksum, JpegImagePlugin.get_sampling(image))
