"""Practice images for the demo. All are drawn by this code: none is a photo, and none comes from an AI model."""

import os
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from synthvote.files import staged

SIZE = 48
IMAGES_PER_CLASS = {"train": 180, "test": 60}


def practice_scene(rng: Generator) -> np.ndarray:
    """Shapes on a cloudy ground, with detail at every scale as in a photo."""
    layers = [rng.normal(0, 40 / cells**0.4, (cells, cells, 3)) for cells in (2, 4, 8, 16)]
    scene = 128 + np.sum([cv2.resize(layer, (SIZE, SIZE), interpolation=cv2.INTER_CUBIC) for layer in layers], 0)
    for _ in range(rng.integers(2, 6)):
        centre, axes = rng.integers(SIZE, size=2).tolist(), rng.integers(3, SIZE // 3, size=2).tolist()
        cv2.ellipse(scene, centre, axes, rng.uniform(0, 180), 0, 360, rng.uniform(30, 225, 3).tolist(), -1)
    return scene + rng.normal(0, rng.uniform(2, 8), (SIZE, SIZE, 1))


def _gridded(scene: np.ndarray, rng: Generator) -> np.ndarray:
    wave = np.sin(np.arange(SIZE) * np.pi / 3 + rng.uniform(0, 2 * np.pi))
    return scene + rng.uniform(3, 10) * (wave[:, None] + wave)[..., None]


def _airbrushed(scene: np.ndarray, rng: Generator) -> np.ndarray:
    smooth = cv2.medianBlur(scene.clip(0, 255).astype(np.uint8), 7).astype(float)
    return smooth + rng.uniform(0.3, 1.2) * (smooth - cv2.GaussianBlur(smooth, (0, 0), 2))


def _fringed(scene: np.ndarray, rng: Generator) -> np.ndarray:
    shift = int(rng.integers(1, 3))
    return np.stack([np.roll(scene[..., channel], (channel - 1) * shift, 1) for channel in range(3)], 2)


# Each stand-in generator leaves one flaw of a kind that real generators leave.
FLAWS: dict[str, Callable[[np.ndarray, Generator], np.ndarray]] = {
    "practice_grid": _gridded,
    "practice_airbrush": _airbrushed,
    "practice_fringe": _fringed,
}


def write_practice_images(folder: str | os.PathLike[str]) -> Path:
    """A `{train,test}/<class>/<generator>/` tree, the same on every call. A folder that exists is left as it is."""
    rng, folder = np.random.default_rng(0), Path(folder)
    if folder.exists():
        return folder
    with staged(folder) as draft:
        for split, count in IMAGES_PER_CLASS.items():
            for number in range(count):
                generator = list(FLAWS)[number % len(FLAWS)]
                images = {
                    "real/practice_plain": practice_scene(rng),
                    f"ai/{generator}": FLAWS[generator](practice_scene(rng), rng),
                }
                for source, pixels in images.items():
                    file = draft / split / source / f"{number:03}.png"
                    file.parent.mkdir(parents=True, exist_ok=True)
                    Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8)).save(file)
        (draft / "README.txt").write_text(f"{__doc__}\n")
    return folder
