"""Inputs for the benchmarks that ask only how time grows."""

import shutil
from dataclasses import asdict
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from augment.conditions import rotate_conditions
from folds.classes import Classes
from synthvote.files import write_json
from synthvote.run_folder import RunFolder, digest

FOLDS = 5


def copies(images: Path, times: int, folder: Path) -> Path:
    """Nothing remembers a score, so a copy costs as much as a new image."""
    for number in range(times):
        shutil.copytree(images, folder / str(number), dirs_exist_ok=True)
    return folder


def tiny_images(count: int, folder: Path) -> Path:
    """A table of distinct 8 px images, so that the kit's own work outweighs decoding."""
    rng, paths = np.random.default_rng(0), [f"{number // 1000}/{number}.png" for number in range(count)]
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / path), rng.integers(256, size=(8, 8, 3), dtype=np.uint8))
    pd.DataFrame({"path": paths, "label": rng.integers(10, size=count)}).to_csv(folder / "all.csv", index=False)
    return folder / "all.csv"


def logits_run(rows: int, members: int, classes: int, folder: Path) -> Path:
    """As much of a run folder as `tune` reads: a clean and a degraded view of each image."""
    rng, run, labels = np.random.default_rng(0), RunFolder(folder), np.arange(rows // 2) % classes
    table = pd.DataFrame({"label": labels, "generator": "", "group": np.arange(len(labels))})
    table["fold"] = rng.integers(FOLDS, size=len(table))
    images, conditions = rotate_conditions(labels, "challenge" if classes == 2 else "chains", 1, seed=0)
    shared = 2 * np.eye(classes)[labels[images]] + rng.normal(size=(rows, classes))
    names = [f"m{number}" for number in range(members)]
    for number, name in enumerate(names):
        logits = (shared + rng.normal(0, 0.5 + number / members, shared.shape)).astype(np.float32)
        for fold in range(FOLDS):
            held = table["fold"].to_numpy()[images] == fold
            write_json(run.history_file(name, fold), {"parameters": 0})
            np.savez(run.logits_file(name, fold), row=images[held], condition=conditions[held], logits=logits[held])
    table.to_csv(run.folds_file, index=False)
    vote = {"metric": "auto", "views": "degraded", "vote_on": "probabilities", "trials": 60, "seed": 0}
    vote |= {"false_positive_rate": 0.05, "unknown": False}
    run.save_record(
        {
            "recipe": vote | {"folds": FOLDS, "members": dict.fromkeys(names)},
            "classes": asdict(Classes(*[[str(label) for label in range(classes)]] * 2)),
            "asked": {},
            "root": "",
            "equaliser": {},
            "second_folds": None,
            "data": {"images": len(table)},
            "folds_digest": digest(run.folds_file.read_bytes()),
        }
    )
    return folder
