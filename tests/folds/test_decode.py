import numpy as np
import pillow_heif
import pytest
from PIL import Image, PngImagePlugin

from folds.decode import decode
from folds.scan import scan

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 30, 3), dtype=np.uint8)


def test_equal_pixels_have_one_digest_whatever_the_container(tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_text("workflow", "x" * 2_000_000, zip=True)
    image = Image.fromarray(PIXELS)
    image.save(tmp_path / "a.png", pnginfo=text)
    image.save(tmp_path / "b.webp", lossless=True)
    image.save(tmp_path / "c.jpg", format="TIFF")
    image.convert("RGBA").save(tmp_path / "d.png")
    Image.fromarray(PIXELS.reshape(30, 20, 3)).save(tmp_path / "e.png")
    digests = scan(sorted(tmp_path.iterdir()))["digest"]
    assert digests[:4].nunique() == 1
    assert digests[4] != digests[0]


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(decode(tmp_path / "a.png"), PIXELS)


def test_garbage_exif_is_ignored(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png", exif=b"Exif\0\0not a TIFF header")
    assert np.array_equal(decode(tmp_path / "a.png"), PIXELS)


def test_sixteen_bit_grey_keeps_its_tone(tmp_path):
    Image.fromarray(np.full((4, 4), 100 * 257, np.uint16)).save(tmp_path / "a.png")
    assert (decode(tmp_path / "a.png") == 100).all()


def test_hidden_colour_is_laid_on_white(tmp_path):
    Image.new("RGBA", (4, 4), (255, 0, 0, 0)).save(tmp_path / "a.png")
    assert (decode(tmp_path / "a.png") == 255).all()


def test_heic_is_read(tmp_path):
    pillow_heif.from_pillow(Image.new("RGB", (64, 64), (200, 30, 30))).save(tmp_path / "a.heic")
    assert decode(tmp_path / "a.heic").mean((0, 1)) == pytest.approx([200, 30, 30], abs=4)


def test_too_many_pixels_are_refused(tmp_path):
    Image.new("1", (20_000, 13_000)).save(tmp_path / "a.png")
    with pytest.raises(OSError, match="limit of 250,000,000 pixels"):
        decode(tmp_path / "a.png")


def test_every_unreadable_file_is_named(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "good.jpg")
    whole = (tmp_path / "good.jpg").read_bytes()
    (tmp_path / "half.jpg").write_bytes(whole[:-200])
    (tmp_path / "empty.png").touch()
    with pytest.raises(OSError, match=r"3 of 4 .*half\.jpg.*empty\.png.*gone\.png"):
        scan([tmp_path / name for name in ("good.jpg", "half.jpg", "empty.png", "gone.png")])
