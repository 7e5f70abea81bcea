"""One pass over a set's pixels, before any training: what is unreadable, what is equal, and how large."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from tqdm import tqdm

from folds.decode import decode
from folds.messages import some
from folds.workers import in_batches, prepare

CHUNK = 256


def scan(files: Sequence[Path]) -> pd.DataFrame:
    """Per file, a `digest` of its decoded pixels and its mean `side`. Names every unreadable file at once."""
    found: list[tuple[str, float] | OSError] = []
    with tqdm(total=len(files), desc="checking", leave=False) as bar:
        for chunk in prepare(_inspect, in_batches(files, CHUNK), ahead=1):
            found += chunk
            bar.update(len(chunk))
    if failures := [result for result in found if isinstance(result, OSError)]:
        raise OSError(f"cannot read {len(failures):,} of {len(files):,} images: {some(failures, most=20)}")
    return pd.DataFrame(found, columns=["digest", "side"])


def _inspect(file: Path) -> tuple[str, float] | OSError:
    try:
        pixels = decode(file)
    except OSError as error:
        return error
    digest = hashlib.sha256(str(pixels.shape).encode())
    digest.update(pixels.data)
    return digest.hexdigest()[:32], (pixels.shape[0] * pixels.shape[1]) ** 0.5
