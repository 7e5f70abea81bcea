"""A bundle's `predict.py` has neither torch nor OpenCV, and must get the kit's pixels."""

import numpy as np
import pytest

from augment import primitives


def noise(seed, height, width):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def test_resizing_without_torch_gives_the_same_pixels(monkeypatch):
    shapes = np.random.default_rng(0).integers(1, 200, (60, 4)).tolist()
    shapes += [(1, 1, 9, 9), (32, 32, 64, 64), (64, 50, 64, 20), (700, 1024, 224, 224), (3000, 9, 2, 9)]
    jobs = [(noise(seed, *shape[:2]), *shape[2:]) for seed, shape in enumerate(shapes)]
    wanted = [primitives.resize(*job) for job in jobs]
    monkeypatch.setattr(primitives, "torch", None)
    for job, pixels in zip(jobs, wanted, strict=True):
        assert np.array_equal(primitives.resize(*job), pixels)


@pytest.mark.parametrize("shape", [(1, 1), (37, 90), (2, 16_500)])
@pytest.mark.parametrize("quality", [10, 75, 100])
def test_jpeg_without_opencv_gives_the_same_pixels(monkeypatch, shape, quality):
    wanted = primitives.recode(noise(0, *shape), "jpeg", quality)
    monkeypatch.setattr(primitives, "cv2", None)
    assert np.array_equal(primitives.recode(noise(0, *shape), "jpeg", quality), wanted)
