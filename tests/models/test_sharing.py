"""Caches and limits change the time, and never the result."""

import numpy as np
import pytest
import torch

from augment.simulator import Simulator
from folds.images.decode import with_pixels
from models.cache import PixelCache
from synthvote.run_folder import RunFolder


def logits(run, members=("efficientnet", "convnext", "vit")):
    return np.concatenate([RunFolder(run).out_of_fold(name, fold)["logits"] for name in members for fold in range(3)])


@pytest.mark.parametrize("seed", range(5))
def test_the_cache_returns_what_it_got_and_keeps_within_its_limits(seed):
    rng = np.random.default_rng(seed)
    cache = PixelCache(memory=2000, disk=3000)
    arrays = {(key % 2, key): rng.integers(256, size=rng.integers(1, 9, 3), dtype=np.uint8) for key in range(200)}
    for place, array in arrays.items():
        cache.put(*place, array)
    kept = {place: found for place in arrays if (found := cache.get(*place)) is not None}
    assert all(np.array_equal(found, arrays[place]) for place, found in kept.items())
    assert 4000 < sum(found.nbytes for found in kept.values()) <= 5000
    cache.keep_only([1])
    assert all((cache.get(*place) is None) == (place[0] == 0) for place in kept)
    cache.keep_only([])
    assert (cache.memory, cache.disk) == (2000, 3000)


def test_a_full_disk_only_stops_the_spilling(monkeypatch):
    def full(**options):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("tempfile.TemporaryFile", full)
    cache = PixelCache(disk=1000)
    cache.put("shelf", 0, np.zeros(10, np.uint8))
    assert cache.get("shelf", 0) is None and not cache.has_room(10)


def test_members_and_folds_of_any_size_decode_and_degrade_once(cli, detection, tiny, tmp_path, monkeypatch):
    decoded, degraded, simulate = [], [], Simulator.__call__
    monkeypatch.setattr(
        "models.decoded.with_pixels", lambda file, *rest: decoded.append(file) or with_pixels(file, *rest)
    )
    monkeypatch.setattr(Simulator, "__call__", lambda *arguments: degraded.append(1) or simulate(*arguments))
    cli("train", detection, "--run", tmp_path / "run", "--recipe", tiny, "--set", "members.vit.size=48")
    assert len(set(decoded)) == 60 and len(decoded) < 90  # two threads may want one image at the same moment
    assert (
        60 * 2 < len(degraded) < 60 * 3.3
    )  # images times epochs, not times folds and members; MixUp partners may race


@pytest.mark.parametrize("limits", [["cache_memory=0"], ["cache_memory=0.0002", "cache_disk=0.0009"]])
def test_spilled_and_uncached_pixels_give_the_same_logits(cli, detection, detection_run, tiny, tmp_path, limits):
    flags = [word for limit in limits for word in ("--set", limit)]
    cli("train", detection, "--run", tmp_path / "run", "--recipe", tiny, *flags)
    assert np.array_equal(logits(tmp_path / "run"), logits(detection_run))


@pytest.mark.parametrize("gigabytes", [0, 1e-4])
def test_features_without_room_are_streamed(cli, detection, tiny, tmp_path, gigabytes):
    flags = "--recipe", tiny, "--backbone", "convnext", "--set", "precision=float32", "--set", "epochs=1"
    cli("train", detection, "--run", tmp_path / "kept", *flags)
    printed = cli("train", detection, "--run", tmp_path / "streamed", *flags, "--set", f"cache_disk={gigabytes}").out
    assert "computed again in every epoch" in printed
    kept, streamed = (logits(tmp_path / name, ["convnext"]) for name in ("kept", "streamed"))
    assert streamed == pytest.approx(kept, abs=0.02 * float(kept.std()))


def test_training_and_inference_go_on_in_smaller_batches_when_memory_runs_out(
    cli, refused, detection, tiny, tmp_path, monkeypatch
):
    from models.detector import Trunk

    flags = "--recipe", tiny, "--backbone", "vit", "--set", "precision=float32", "--set", "pooling=last"
    forward, room = Trunk.forward, 5

    def short_of_memory(trunk, pixels):
        if len(pixels) > room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return forward(trunk, pixels)

    cli("train", detection, "--run", tmp_path / "roomy", *flags)
    monkeypatch.setattr(Trunk, "forward", short_of_memory)
    cli("train", detection, "--run", tmp_path / "tight", *flags)
    roomy, tight = (logits(tmp_path / name, ["vit"]) for name in ("roomy", "tight"))
    assert tight == pytest.approx(roomy, abs=0.02 * float(roomy.std()))
    room = 1
    refused("train", detection, "--run", tmp_path / "none", *flags, saying=["ran out of memory"])
