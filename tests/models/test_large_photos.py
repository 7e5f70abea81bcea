"""Large photos take bounded memory, and files that change under a run are noticed."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from augment.equalise import Equaliser
from augment.operations import resize
from augment.simulator import Simulator
from augment.views import View
from augment.working_copy import SIDE, WorkingCopies
from folds.images import memory
from folds.images.scan import scan
from models.pixels import Images, Preprocessing
from models.settings import MemberSettings
from synthvote.run_folder import RunFolder
from synthvote.training.member import MemberTraining

WHOLE, NATIVE = Preprocessing(View(), 32), Preprocessing(View(fit="crop"), 32)


@pytest.fixture(scope="module")
def photo(scene):
    """12 megapixels, of which no two neighbours are alike."""
    grain = np.random.default_rng(0).integers(0, 16, (3008, 4000, 3), np.uint8)
    return resize(np.asarray(scene(0)) // 2, 3008, 4000) + grain


def test_a_4k_image_is_shown_as_it_is(photo):
    frame = photo[:2160, :3840]
    [shown] = Images([frame], 0).for_testing(0, ["clean"], [WHOLE, NATIVE])
    assert all(
        np.array_equal(shown[preprocessing], preprocessing.view.for_testing(frame, 32)) for preprocessing in shown
    )


def test_a_large_photo_is_shrunk_for_one_member_and_keeps_native_pixels_for_another(photo):
    [shown] = Images([photo], 0).for_testing(0, ["clean"], [WHOLE, NATIVE])
    assert np.abs(shown[WHOLE][0].astype(int) - resize(photo, 32, 32)).max() <= 2
    assert np.array_equal(shown[NATIVE], NATIVE.view.for_testing(photo[736 : 736 + SIDE, 1232 : 1232 + SIDE], 32))


@pytest.mark.parametrize("equaliser", [Equaliser(), Equaliser(512, "crop", 90), Equaliser(3008, "shrink", 90)])
def test_training_validation_and_inference_see_one_small_copy(photo, equaliser):
    training = Images([photo], 0, memory=2**30, equaliser=equaliser)
    settings = MemberSettings(backbone="test_vit", size=32, epochs=1, flip=False, simulator=Simulator(probability=0))
    [validated] = training.for_testing(0, ["clean"], [WHOLE, NATIVE])
    for preprocessing in validated:  # a member's squares do not depend on which others vote
        assert np.array_equal(
            Images([photo], 0, equaliser=equaliser).for_testing(0, ["given:clean"], [preprocessing])[0][preprocessing],
            validated[preprocessing],
        )
    assert np.array_equal(training.for_training(0, settings, (0, 0)), validated[WHOLE])
    assert 2**29 - training.decoded.cache.memory < 2 * 3.01 * SIDE**2


@pytest.mark.parametrize(
    "equaliser", [Equaliser(side, fit) for side in (700, 2100, 3008) for fit in ("crop", "shrink")], ids=str
)
def test_equalising_a_working_copy_shows_the_same_part_of_the_photo(photo, equaliser):
    copies = WorkingCopies(equaliser, memory.LARGE_PIXELS)
    square = copies.equalise(copies.make(photo, native=False))
    assert square.shape[0] == square.shape[1]
    assert np.abs(resize(square, 32, 32).astype(int) - resize(equaliser(photo), 32, 32)).mean() < 1


def test_many_cores_work_on_large_photos_in_few_threads(tmp_path, monkeypatch):
    Image.new("1", (4000, 3000)).save(file := tmp_path / "a.png")
    threads, load = set(), Image.Image.crop
    monkeypatch.setattr("folds.images.workers.usable_cores", lambda: 64)
    monkeypatch.setattr(Image.Image, "crop", lambda *given: threads.add(threading.get_ident()) or load(*given))
    assert len(scan([file] * 12)) == 12
    assert 0 < len(threads) <= memory.THREADS


def test_the_pixels_held_at_once_stay_within_the_budget():
    budget, held, totals = memory.PixelBudget(50_000_000), [], []

    def hold(pixels):
        with budget.holding(pixels):
            held.append(pixels)
            np.sort(np.random.default_rng(0).random(50_000))  # lets other threads in
            totals.append(list(held))
            held.remove(pixels)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(hold, [12_000_000, 12_000_000, 48_000_000, 200_000_000] * 20))
    assert len(totals) == 80 and all(len(each) == 1 or sum(each) <= 50_000_000 for each in totals)


def before_first(monkeypatch, method, action):
    original, pending = getattr(MemberTraining, method), [action]

    def patched(*arguments, **options):
        while pending:
            pending.pop()()
        return original(*arguments, **options)

    monkeypatch.setattr(MemberTraining, method, patched)


@pytest.fixture
def training(detection, tiny, tmp_path):
    data = shutil.copytree(detection / "train", tmp_path / "data")
    return data / "REAL/R (3).png", ("train", data, "--run", tmp_path / "run", "--recipe", tiny, "--backbone")


@pytest.mark.parametrize("member", ["convnext", "vit"])
def test_no_fold_is_saved_from_an_overwritten_image(refused, draw, training, tmp_path, monkeypatch, member):
    file, command = training
    before_first(monkeypatch, "__init__", lambda: draw(file, 999))
    refused(*command, member, saying=[file, "has changed"])
    assert not RunFolder(tmp_path / "run").finished_folds(member)


def test_the_same_pixels_saved_again_are_no_change(cli, training, monkeypatch):
    file, command = training

    def save_again():
        Image.open(file).copy().save(file, compress_level=0)
        os.utime(file, (0, 0))

    before_first(monkeypatch, "__init__", save_again)
    assert "Changed" not in cli(*command, "convnext").out


def test_an_image_overwritten_after_its_last_use_is_named(cli, draw, training, monkeypatch):
    file, command = training
    before_first(monkeypatch, "_fit", lambda: draw(file, 999))
    assert f"Changed or gone since training began: {file}" in cli(*command, "convnext").out
