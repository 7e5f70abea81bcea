"""One pass over a set's files, before any training: what is unreadable, and all that the audit asks of each."""

import hashlib
import sys
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
import pandas as pd
from PIL import JpegImagePlugin
from tqdm import tqdm

from folds import jpeg
from folds.decode import decode, opened, upright_rgb
from folds.duplicates import THUMBNAIL
from folds.messages import some
from folds.workers import in_batches, prepare

CHUNK = 256
# Every file of its format has these, so they are no metadata.
FORMAT_KEYS = {"jfif", "jfif_version", "jfif_unit", "jfif_density", "loop", "background", "timestamp", "duration"}
Found = TypeVar("Found")


class Traits(NamedTuple):
    """`digest` is of the decoded pixels. `jpeg_quality` is 0 for an image with no sign of JPEG."""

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


def scan(files: Sequence[Path]) -> pd.DataFrame:
    """The `Traits` of each file."""
    return pd.DataFrame(_for_each(_describe, files))


def check_readable(files: Sequence[Path]) -> None:
    _for_each(lambda file: decode(file).shape, files)


def _for_each(read: Callable[[Path], Found], files: Sequence[Path]) -> list[Found]:
    """Names every unreadable file at once."""

    def attempt(file: Path) -> Found | OSError:
        try:
            return read(file)
        except OSError as error:
            return error

    found = []
    with tqdm(total=len(files), desc="checking", leave=False) as bar:
        for chunk in prepare(attempt, in_batches(files, CHUNK), ahead=1):
            found += chunk
            bar.update(len(chunk))
    if failures := [result for result in found if isinstance(result, OSError)]:
        raise OSError(f"cannot read {len(failures):,} of {len(files):,} images: {some(failures, most=20)}")
    return [result for result in found if not isinstance(result, OSError)]


def _describe(file: Path) -> Traits:
    with opened(file) as image:
        metadata = sys.intern(",".join(sorted(map(str, image.info.keys() - FORMAT_KEYS))))
        pixels = upright_rgb(image)
    digest = hashlib.sha256(str(pixels.shape).encode())
    digest.update(pixels.data)
    grey, (height, width, _) = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), pixels.shape
    thumbnail = cv2.resize(grey, (THUMBNAIL, THUMBNAIL), interpolation=cv2.INTER_AREA).tobytes()
    common = digest.hexdigest()[:32], thumbnail, width, height, file.stat().st_size, str(image.format), metadata
    if not isinstance(image, JpegImagePlugin.JpegImageFile) or not image.quantization:
        return Traits(*common, jpeg.hidden_quality(grey))
    tables = list(image.quantization.values())
    checksum = zlib.crc32(np.array(tables).tobytes())
    return Traits(*common, jpeg.table_quality(tables[0]), checksum, JpegImagePlugin.get_sampling(image))
