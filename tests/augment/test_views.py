import numpy as np
import pytest

from augment.operations import OPERATIONS, Operation
from augment.simulator import Simulator
from augment.views import View

IMAGE = np.random.default_rng(0).integers(0, 256, (90, 150, 3), dtype=np.uint8)


@pytest.mark.parametrize("fit", ["resize", "pad", "crop"])
@pytest.mark.parametrize("shape", [(1, 1), (20, 150), (90, 7), (90, 150)])
def test_any_image_gives_squares(fit, shape):
    scales = (1,) if fit == "crop" else (1, 0.5)
    view, image = (
        View(fit=fit, rotation=180, mask=0.2, scales=scales, degraded=("jpeg_30", "chain_3")),
        IMAGE[: shape[0], : shape[1]],
    )
    squares = view.for_testing(image, 40)
    assert len(squares) == view.test_count == 3 * (5 if fit == "crop" else 2)
    for square in [*squares, view.for_training(image, 40, np.random.default_rng(0))]:
        assert (square.shape, square.dtype) == ((40, 40, 3), np.uint8)


def test_crops_are_native_pixels():
    centre, first, last = View(fit="crop", crops=3).for_testing(IMAGE, 30)
    assert np.array_equal(centre, IMAGE[30:60, 60:90])
    assert np.array_equal(first, IMAGE[:30, :30]) and np.array_equal(last, IMAGE[-30:, -30:])


def test_padding_keeps_the_aspect_and_mirrors():
    (square,) = View(fit="pad").for_testing(IMAGE, 150)
    assert np.array_equal(square[30:120], IMAGE)
    assert np.array_equal(square[:30], IMAGE[29::-1])


def test_masking_hides_whole_patches():
    square = View(mask=0.25).for_training(np.zeros((8, 8, 3), np.uint8), 320, np.random.default_rng(0))
    hidden = (square[..., 0] > 0).reshape(20, 16, 20, 16).mean((1, 3))
    assert set(hidden.flat) == {0, 1}
    assert hidden.mean() == pytest.approx(0.25, abs=0.06)


def test_a_curriculum_lengthens_and_hardens_the_chains(monkeypatch):
    names = "jpeg", "blur", "crop"
    for name in names:
        monkeypatch.setitem(OPERATIONS, name, Operation(lambda done, amount, _: (*done, amount), 0, (3, 3), (3, 3)))
    simulator = Simulator(operations=names, probability=1, curriculum=True)
    for progress, lengths, amount in [(0.1, {0, 1}, 1), (0.4, {1, 2}, 2), (0.7, {1, 2, 3}, 3)]:
        chains = [simulator((), np.random.default_rng(seed), progress) for seed in range(50)]
        assert set(map(len, chains)) == lengths
        assert {round(drawn, 6) for chain in chains for drawn in chain} == {amount}
