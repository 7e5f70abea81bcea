"""Inputs for the benchmarks that ask only how time grows."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
import pandas as pd

from augment.conditions import rotate_conditions
from augment.equalise import Equaliser
from folds.classes import Classes
from folds.images.decode import decode
from synthvote.files import digest, write_json
from synthvote.record import DataRecord, RunRecord
from synthvote.run_folder import RunFolder
from synthvote.settings import ResolvedRecipe

FOLDS = 5


def copies(images: Path, times: int, folder: Path) -> Path:
    """Nothing remembers a score, so a copy costs as much as a new image."""
    for number in range(times):
        shutil.copytree(images, folder / str(number), dirs_exist_ok=True)
    return folder


def tiny_images(count: int, folder: Path) -> Path:
    """A table of distinct 8 px images, so that the kit's own work outweighs decoding."""
    rng = np.random.default_rng(0)
    return _table((rng.integers(256, size=(8, 8, 3), dtype=np.uint8) for _ in range(count)), folder)


def variations(images: Path, count: int, folder: Path) -> Path:
    """A table of distinct images, each one of these rolled by some pixels."""
    rng, originals = np.random.default_rng(0), [decode(file) for file in sorted(images.iterdir())]
    chosen = (originals[number % len(originals)] for number in range(count))
    return _table((np.roll(image, rng.integers(image.shape[:2]), (0, 1)) for image in chosen), folder)


def _table(images: Iterable[np.ndarray], folder: Path) -> Path:
    paths = []
    for number, image in enumerate(images):
        paths.append(path := f"{number // 1000}/{number}.png")
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / path), image)
    labels = np.random.default_rng(0).integers(10, size=len(paths))
    pd.DataFrame({"path": paths, "label": labels}).to_csv(folder / "all.csv", index=False)
    return folder / "all.csv"


def logits_run(rows: int, members: int, classes: int, folder: Path) -> Path:
    """As much of a run folder as `tune` reads: a clean and a degraded view of each image."""
    rng, run, labels = np.random.default_rng(0), RunFolder(folder), np.arange(rows // 2) % classes
    table = pd.DataFrame({"label": labels, "generator": "", "group": np.arange(len(labels))})
    table["fold"] = rng.integers(FOLDS, size=len(table))
    suite: Literal["challenge", "chains"] = "challenge" if classes == 2 else "chains"
    images, conditions = rotate_conditions(labels, suite, 1, seed=0)
    shared = 2 * np.eye(classes)[labels[images]] + rng.normal(size=(rows, classes))
    names = [f"m{number}" for number in range(members)]
    for number, name in enumerate(names):
        logits = (shared + rng.normal(0, 0.5 + number / members, shared.shape)).astype(np.float32)
        for fold in range(FOLDS):
            held = table["fold"].to_numpy()[images] == fold
            write_json(run.history_file(name, fold), {"parameters": 0, "seconds": 0, "epochs": []})
            np.savez(run.logits_file(name, fold), row=images[held], condition=conditions[held], logits=logits[held])
    table.to_csv(run.folds_file, index=False)
    labelled = [str(label) for label in range(classes)]
    record = RunRecord(
        recipe=ResolvedRecipe(folds=FOLDS, validation=suite, validation_views=1, members={name: {} for name in names}),
        classes=Classes.by_name(labelled, labelled),
        asked={},
        root="",
        equaliser=Equaliser(),
        second_folds=None,
        data=DataRecord(images=len(table)),
        folds_digest=digest(run.folds_file.read_bytes()),
    )
    run.save_record(record)
    return folder
