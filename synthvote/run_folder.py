"""The run folder: where each piece of a run lies, and how it is read. docs/run-folder.md describes the files."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

from folds.classes import Classes
from synthvote.files import digest, write_json

FORMAT = 3
MEMBER_NAME = r"^\w[\w-]*$"
RECORD_KEYS = {"asked", "data", "root", "equaliser", "second_folds", "folds_digest"}
RECIPE_KEYS = {"members", "folds", "seed", "metric", "views", "vote_on", "trials", "false_positive_rate"}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def record_file(self) -> Path:
        return self.path / "run.json"

    @property
    def folds_file(self) -> Path:
        return self.path / "folds.csv"

    @property
    def fingerprints_file(self) -> Path:
        return self.path / "fingerprints.npz"

    @property
    def ensemble_file(self) -> Path:
        return self.path / "ensemble.json"

    @property
    def score_file(self) -> Path:
        return self.path / "score.json"

    @property
    def audit_file(self) -> Path:
        return self.path / "audit.json"

    @property
    def validation_file(self) -> Path:
        return self.path / "validation.npz"

    @property
    def fast_folder(self) -> Path:
        return self.path / "fast"

    def fast_plans(self) -> list[Path]:
        return [file for file in self.fast_folder.glob("*.json") if file.stem != "evaluation"]

    def trunk_file(self, member: str) -> Path:
        return self.path / "members" / member / "trunk.safetensors"

    def fold_folder(self, member: str, fold: int) -> Path:
        return self.path / "members" / member / f"fold{fold}"

    def top_file(self, member: str, fold: int) -> Path:
        return self.fold_folder(member, fold) / "model.safetensors"

    def logits_file(self, member: str, fold: int, second: bool = False) -> Path:
        return self.fold_folder(member, fold) / ("second.npz" if second else "oof.npz")

    def history_file(self, member: str, fold: int) -> Path:
        return self.fold_folder(member, fold) / "history.json"

    def guest_file(self, name: str) -> Path:
        return self.path / "guests" / f"{name}.npz"

    def guests(self) -> list[str]:
        return sorted(file.stem for file in self.path.glob("guests/*.npz"))

    def progress_folder(self, member: str) -> Path:
        return self.cache_file(f"progress.{member}")

    def cache_file(self, name: str) -> Path:
        return self.path / "cache" / name

    def lock(self, name: str) -> FileLock:
        """Held by one process at a time, and let go by the system if that process dies."""
        return FileLock(self.cache_file(f"{name}.lock"))

    def record(self) -> dict[str, Any]:
        if not self.record_file.exists():
            raise FileNotFoundError(f"{self.path} holds no run; train first: synthvote train DATA --run {self.path}")
        record = read_json(self.record_file)
        with reading(self.record_file, TypeError):
            newer = record["format"] > FORMAT
            if record["format"] == FORMAT:
                if lacking := (RECORD_KEYS - record.keys()) | (RECIPE_KEYS - set(record["recipe"])):
                    raise KeyError(lacking)
                Classes(**record["classes"])
                return record
        remedy = "it is from a newer synthvote, so upgrade" if newer else "train again in another folder"
        raise ValueError(
            f"{self.record_file} has format {record['format']} and this synthvote reads {FORMAT}; {remedy}"
        )

    def save_record(self, record: dict[str, Any]) -> None:
        write_json(self.record_file, {"format": FORMAT} | record)

    def is_bundle(self) -> bool:
        return self.record().get("bundle", False)

    def refuse_bundle(self) -> None:
        if self.record_file.exists() and self.is_bundle():
            raise ValueError(f"{self.path} is a bundle, which only scores images; use the run that it came from")

    def classes(self) -> Classes:
        return Classes(**self.record()["classes"])

    def folds(self) -> pd.DataFrame:
        self.refuse_bundle()
        with reading(self.folds_file):
            content = self.folds_file.read_bytes()
        if digest(content) != self.record()["folds_digest"]:
            raise ValueError(f"{self.folds_file} was changed after it was written; restore it, or start another run")
        table = pd.read_csv(self.folds_file, dtype=object, na_filter=False)
        return table.astype({name: int for name in ("group", "fold", "second_fold") if name in table})

    def image_files(self) -> list[Path]:
        """Where the rows of folds.csv lay when the run last trained. Nothing that scores images depends on them."""
        root = Path(self.record()["root"])
        return [root / path for path in self.folds()["path"]]

    def finished_folds(self, member: str) -> list[int]:
        folders = (self.path / "members" / member).glob("fold*")
        return sorted(int(number) for folder in folders if (number := folder.name.removeprefix("fold")).isdecimal())

    def parameters(self, member: str) -> int:
        with reading(file := self.history_file(member, 0)):
            return read_json(file)["parameters"]

    def training_seconds(self, member: str) -> float:
        return sum(read_json(self.history_file(member, fold))["seconds"] for fold in self.finished_folds(member))

    def out_of_fold(self, member: str, fold: int, second: bool = False) -> dict[str, np.ndarray]:
        """Per validation view: its `row` of folds.csv, its `condition`, and `logits` averaged over flips."""
        with reading(file := self.logits_file(member, fold, second)), np.load(file) as saved:
            return {name: saved[name] for name in ("row", "condition", "logits")}


@contextmanager
def reading(file: Path, *also: type[Exception]) -> Iterator[None]:
    """Name the file when it turns out to be missing or damaged."""
    signs: tuple[type[Exception], ...] = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, *also)
    try:
        yield
    except signs as error:
        state = "damaged" if file.exists() else "missing"
        remedy = "delete its folder and train again" if "members" in file.parts[-4:-1] else "start another run"
        raise OSError(f"{file} is {state}; restore it, or {remedy}") from error


def read_json(file: Path) -> dict[str, Any]:
    with reading(file, TypeError):
        return dict(json.loads(file.read_bytes()))
