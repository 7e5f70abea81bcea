import io

import cv2
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter

from augment.conditions import CHALLENGE, CONDITIONS, rotate_conditions

BICUBIC = Image.Resampling.BICUBIC


@pytest.fixture
def photo():
    rng = np.random.default_rng(0)
    smooth = cv2.resize(rng.uniform(60, 190, (8, 10, 3)), (100, 80), interpolation=cv2.INTER_CUBIC)
    return (smooth + rng.normal(0, 6, smooth.shape)).astype(np.uint8)


@pytest.fixture
def static():
    """Any other filter shows most on pure noise."""
    return np.random.default_rng(0).integers(0, 256, (80, 100, 3), np.uint8)


def assert_same_but_for_rounding(ours, pillows):
    gaps = np.abs(ours - np.asarray(pillows, int))
    assert gaps.max() <= 2 and gaps.mean() < 0.15


def test_clean_is_the_image_itself(photo):
    assert np.array_equal(under("clean", photo), photo)


def under(name, image):
    return CONDITIONS[name](image, np.random.default_rng(1))


def test_the_challenge_has_fourteen_conditions_beside_clean_and_all_keep_the_size(photo):
    assert len(CHALLENGE) == 14
    assert all(under(name, photo).shape == photo.shape for name in CHALLENGE)


@pytest.mark.parametrize("quality", [90, 70, 50, 30])
def test_jpeg_is_pillows(photo, quality):
    saved = io.BytesIO()
    Image.fromarray(photo).save(saved, "JPEG", quality=quality)
    assert np.array_equal(under(f"jpeg_{quality}", photo), Image.open(saved))


@pytest.mark.parametrize("sigma", [0.5, 1, 2])
def test_blur_is_pillows(photo, static, sigma):
    for image in (photo, static):
        assert_same_but_for_rounding(
            under(f"blur_{sigma}", image), Image.fromarray(image).filter(ImageFilter.GaussianBlur(sigma))
        )


@pytest.mark.parametrize(("factor", "small"), [(0.5, (50, 40)), (0.25, (25, 20))])
def test_resize_is_antialiased_bicubic(photo, static, factor, small):
    for image in (photo, static):
        expected = Image.fromarray(image).resize(small, BICUBIC).resize((100, 80), BICUBIC)
        assert_same_but_for_rounding(under(f"resize_{factor}", image), expected)


def test_centre_crop_keeps_four_fifths(photo):
    expected = Image.fromarray(photo).crop((10, 8, 90, 72)).resize((100, 80), BICUBIC)
    assert_same_but_for_rounding(under("centre_crop", photo), expected)


@pytest.mark.parametrize("sigma", [0.02, 0.05, 0.1])
def test_noise_has_full_strength_in_each_channel_independently(sigma):
    added = under(f"noise_{sigma}", np.full((200, 200, 3), 128, np.uint8)).reshape(-1, 3) - 128.0
    assert added.std(0) == pytest.approx([255 * sigma] * 3, rel=0.02)
    assert abs(added.mean()) < 0.2
    pillows = np.asarray(Image.effect_noise((400, 400), 255 * sigma)) - 128.0
    shares = [0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99]
    assert np.quantile(added, shares) == pytest.approx(np.quantile(pillows, shares), abs=2)
    assert abs(np.corrcoef(added.T)[0, 1]) < 0.02


def test_colour_jitter_is_pillows_within_rounding(photo):
    expected = Image.fromarray(photo)
    factors = np.random.default_rng(1).uniform(0.8, 1.2, 3)
    for kind, factor in zip((ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color), factors, strict=True):
        expected = kind(expected).enhance(factor)
    assert np.abs(under("colour_jitter", photo) - np.asarray(expected, int)).max() <= 3


@pytest.mark.parametrize("views", [1, 3, 14])
def test_rotation_gives_each_image_distinct_conditions_and_each_condition_every_class(views):
    labels = np.random.default_rng(views).permutation([0] * 100 + [1] * 15)
    images, conditions = rotate_conditions(labels, "challenge", views, seed=0)
    assert len(set(zip(images, conditions, strict=True))) == len(images) == 115 * (1 + views)
    assert sorted(images[conditions == "clean"]) == list(range(115))
    assert all(set(labels[images[conditions == name]]) == {0, 1} for name in CHALLENGE)
