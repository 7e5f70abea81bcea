import hashlib
import io

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageFile, PngImagePlugin

from folds.images.decode import decode, is_image, with_pixels
from folds.images.scan import scan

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


@pytest.mark.parametrize("name", ["camera.HIF", "camera"])
def test_heic_is_found_under_any_name_and_refused_by_name_without_its_decoder(tmp_path, monkeypatch, name):
    pillow_heif.from_pillow(Image.new("RGB", (64, 64), "red")).save(file := tmp_path / name)
    assert is_image(file) and decode(file).shape == (64, 64, 3)
    monkeypatch.setattr("folds.images.decode.FORMATS", ("JPEG", "PNG", "AVIF"))
    assert is_image(file)
    with pytest.raises(OSError, match=rf"{name} .*\[heic\]"):
        decode(file)


def test_a_bmp_needs_no_suffix_and_text_or_video_is_no_image(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "picture", "BMP")
    (tmp_path / "cars").write_text("BMW and other makes of car\n" * 9)
    (tmp_path / "clip").write_bytes(b"\0\0\0\x18ftypmp42" + bytes(99))
    assert [file.name for file in tmp_path.iterdir() if is_image(file)] == ["picture"]
    assert np.array_equal(decode(tmp_path / "picture"), PIXELS)


JPEG_KINDS = [{}, {"progressive": True}, {"restart_marker_blocks": 1}, {"progressive": True, "restart_marker_rows": 1}]


def jpeg_bytes(image, **options):
    image.save(saved := io.BytesIO(), "JPEG", **options)
    return saved.getvalue()


@pytest.mark.parametrize("options", JPEG_KINDS)
@pytest.mark.parametrize("trailer", [b"", b"\xff", b"\0\0\1\2maker's trailer", b"\xff\xd8\xff\xe1 a second picture"])
def test_a_whole_jpeg_needs_no_end_marker(scene, tmp_path, options, trailer):
    (tmp_path / "whole.jpg").write_bytes(whole := jpeg_bytes(scene(0, 40, 56), **options))
    (tmp_path / "open.jpg").write_bytes(whole[:-2] + trailer)
    assert np.array_equal(decode(whole[:-2] + trailer), decode(whole))
    assert scan(sorted(tmp_path.iterdir()))["digest"].nunique() == 1


@pytest.mark.parametrize("options", JPEG_KINDS)
def test_a_jpeg_that_lacks_pixels_is_refused_wherever_it_was_cut(scene, options):
    whole = jpeg_bytes(scene(0, 40, 56), **options)
    for length in range(len(whole) - 2):
        with pytest.raises(OSError):
            decode(whole[:length])
    assert not ImageFile.LOAD_TRUNCATED_IMAGES


def srgb_profile():
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def swapped_profile():
    """Its first channel is sRGB's blue, and its last is red."""
    return srgb_profile().replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_colour_profile_is_honoured_and_leaves_the_digest_alone(tmp_path, mode):
    image = Image.fromarray(PIXELS).convert(mode)
    if mode == "RGBA":
        image.putpixel((0, 0), (9, 99, 199, 0))
    image.save(plain := tmp_path / "plain.png")
    image.save(tagged := tmp_path / "tagged.png", icc_profile=swapped_profile())
    assert np.abs(decode(tagged).astype(int) - decode(plain)[..., ::-1]).max() <= 1
    [digest] = scan([plain, tagged])["digest"].unique()
    assert digest == hashlib.sha256(b"(20, 30, 3)" + decode(plain).tobytes()).hexdigest()[:32]
    assert np.array_equal(with_pixels(tagged, np.copy, digest), decode(tagged))


@pytest.mark.parametrize("profile", [srgb_profile(), b"no profile", swapped_profile()[:200]], ids=range(3))
def test_an_srgb_or_broken_profile_changes_no_pixel(tmp_path, profile):
    Image.fromarray(PIXELS).save(tmp_path / "a.png", icc_profile=profile)
    assert np.array_equal(decode(tmp_path / "a.png"), PIXELS)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "LA", "1"])
def test_converting_in_strips_changes_no_pixel(tmp_path, monkeypatch, mode):
    Image.fromarray(np.dstack([PIXELS, PIXELS[..., 0]])).convert(mode).save(tmp_path / "a.png")
    whole = decode(tmp_path / "a.png")
    monkeypatch.setattr("folds.images.decode.STRIP_PIXELS", 100)
    assert np.array_equal(decode(tmp_path / "a.png"), whole)
