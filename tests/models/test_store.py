"""The feature store saves time, and never changes a result."""

import json
import multiprocessing
import os
import shutil
import signal
import sys
import time

import numpy as np
import pandas as pd
import pytest

from models.detector import Trunk
from models.store import FeatureStore
from synthvote.run_folder import RunFolder

RECIPE = """
folds = 3
trials = 2
validation_views = 1
precision = "float32"
[members.convnext]
backbone = "test_convnext"
pretrained = false
size = 32
"""
ENTRY = 50_000


def entries(*numbers):
    return {b"%d" % number: bytes([number % 256]) * ENTRY for number in numbers}


def test_the_least_recently_used_go_first_and_the_file_keeps_its_limit(tmp_path):
    file, limit = tmp_path / "store", 22 * ENTRY
    for number in range(100):
        FeatureStore(file, limit).put(entries(number))
        assert FeatureStore(file, limit).get([b"0"]) == entries(0)
        assert file.stat().st_size <= limit + ENTRY
    kept = sorted(map(int, FeatureStore(file, limit).get(list(entries(*range(100))))))
    assert len(kept) > 15 and kept == [0, *range(101 - len(kept), 100)]


def test_a_job_larger_than_the_store_keeps_its_beginning(tmp_path):
    store = FeatureStore(tmp_path / "store", 22 * ENTRY)
    for number in range(40):
        store.put(entries(number))
    assert store.get(list(entries(*range(10)))) == entries(*range(10)) and not store.get([b"39"])


@pytest.mark.parametrize("seed", range(10))
def test_damage_is_only_a_miss_and_heals(tmp_path, seed):
    store, wanted, rng = FeatureStore(tmp_path / "store", 10**7), entries(*range(4)), np.random.default_rng(seed)
    store.put(wanted)
    content = store.file.read_bytes()
    start = 0 if seed == 0 else rng.integers(len(content))
    store.file.write_bytes(content[:start] + rng.bytes(20_000) * (seed % 2 == 0) + content[start + 20_000 :])
    assert store.get(list(wanted)).items() <= wanted.items()
    for _ in range(2):
        store.put(wanted)
    assert store.get(list(wanted)) == wanted


def fill_for_ever(file, start):
    for number in range(start, 10**6, 2):
        FeatureStore(file, 40 * ENTRY).put(entries(number, number + 1000))


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_writers_that_are_killed_leave_a_sound_store(tmp_path):
    file = tmp_path / "store"
    writers = [multiprocessing.get_context("fork").Process(target=fill_for_ever, args=(file, n)) for n in range(2)]
    for writer in writers:
        writer.start()
    while not file.exists() or file.stat().st_size < 30 * ENTRY:
        assert all(writer.is_alive() for writer in writers)
        time.sleep(0.05)
    for writer in writers:
        os.kill(writer.pid, signal.SIGKILL)
        writer.join()
    found = FeatureStore(file, 40 * ENTRY).get([b"%d" % number for number in range(20_000)])
    assert len(found) > 20 and found == entries(*map(int, found))


@pytest.fixture
def train(cli, detection, tmp_path, monkeypatch):
    """Trains a new run from a table of its own. Returns how many squares the backbone got, and the run."""
    monkeypatch.setenv("SYNTHVOTE_HOME", str(tmp_path / "home"))
    (tmp_path / "recipe.toml").write_text(RECIPE)
    shutil.copytree(detection / "train", tmp_path / "data")
    forward, counts = Trunk.forward, []
    monkeypatch.setattr(Trunk, "forward", lambda trunk, pixels: counts.append(len(pixels)) or forward(trunk, pixels))

    def train(*flags):
        counts.clear()
        run = tmp_path / f"run{len(list(tmp_path.glob('run*')))}"
        cli("train", tmp_path / "data", "--run", run, "--recipe", tmp_path / "recipe.toml", *flags)
        return sum(counts) - 2, RunFolder(run)  # building a member passes one square, and timing it another

    train.counts = counts
    return train


def logits(run):
    return np.concatenate([run.out_of_fold("convnext", fold)["logits"] for fold in range(3)])


def test_other_labels_rows_and_heads_compute_only_what_is_new(train, draw, tmp_path):
    first, run = train()
    assert first == 2 * 60 + 20  # two validation views of each image, and the learning curve's sample
    computed, again = train()
    assert computed == 0 and np.array_equal(logits(again), logits(run))
    by_adamw = "--set", "epochs=1", "--set", "validate_flips=false", "--set", "train_views=0"  # or it takes more views
    assert train("--set", "penalty=0.1")[0] == train(*by_adamw, "--folds", 2)[0] == 0
    for number in range(3):
        (tmp_path / f"data/REAL/R ({number}).png").rename(tmp_path / f"data/FAKE/mended{number}.png")
    assert train()[0] == 0
    draw(tmp_path / "data/FAKE/0 new.png", 999, tint=2)
    assert 0 < train()[0] <= 5 + 1  # its own views, and the blend of which it is now the partner


@pytest.mark.parametrize("key", ["size=40", "depth=2", "pooling=last", "inner=false", "seed=1", "mean=[0,0,0]"])
def test_whatever_changes_a_feature_computes_it_anew(train, key):
    first = train()[0]
    assert train("--set", key)[0] > 0.9 * first


def test_a_store_that_is_off_small_or_unwritable_gives_the_same_logits(train, tmp_path, monkeypatch):
    wanted = logits(train()[1])
    (tmp_path / "file").touch()
    for home, limit in [("off", "0"), ("small", "0.0003"), ("file/home", "")]:
        monkeypatch.setenv("SYNTHVOTE_HOME", str(tmp_path / home))
        monkeypatch.setenv("SYNTHVOTE_STORE_GB", limit)
        assert logits(train()[1]) == pytest.approx(wanted, abs=0.01 * float(wanted.std()))
    assert not list((tmp_path / "off").rglob("*.sqlite"))


def test_test_images_are_computed_once_for_all_runs(cli, train, detection, tmp_path):
    import synthvote

    computed = []
    for run in [train()[1], train("--set", "penalty=0.1")[1]]:
        train.counts.clear()
        cli("infer", detection / "test", "--run", run.path, "--output", run.path / "submission.json")
        computed.append(sum(train.counts) - 1)
    assert computed == [32, 0]
    stored = pd.DataFrame(json.loads((run.path / "submission.json").read_text()))["pred"]
    assert stored.tolist() == pytest.approx(synthvote.load(run.path).predict(detection / "test")["pred"], abs=1e-5)


def test_members_do_not_push_each_other_out_of_a_small_store(train, tmp_path, monkeypatch):
    with (tmp_path / "recipe.toml").open("a") as recipe:
        recipe.write('[members.larger]\nbackbone = "test_convnext"\npretrained = false\nsize = 40\n')
    first = train()[0]
    store = tmp_path / "home/cache/features.sqlite"
    monkeypatch.setenv("SYNTHVOTE_STORE_GB", f"{0.7e-9 * store.stat().st_size:.9f}")
    store.unlink()
    train()
    assert train()[0] < 0.6 * first


def test_the_store_leaves_room_on_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("models.store.KEPT_FREE", 2 * shutil.disk_usage(tmp_path).total)
    (store := FeatureStore(tmp_path / "store", 10**9)).put(entries(1))
    assert not store.get([b"1"])
