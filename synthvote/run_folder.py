"""The run folder: where each piece of a run lies, and how it is read. docs/run-folder.md describes the files."""

import errno
import json
import os
import shlex
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

from folds.manifest import VALIDATED
from folds.splitting.names import OWN_FOLDS, SplitName
from synthvote.drafts import clear_drafts
from synthvote.files import digest, user_folder, write_json
from synthvote.record import FORMAT, OLDEST_FORMAT, FoldHistory, RunRecord, migrate

# The top folders of a Google Drive, as Colab and Drive for desktop mount it.
GOOGLE_DRIVE_FOLDERS = {"MyDrive", "My Drive", "Shareddrives", "Shared drives", ".shortcut-targets-by-id"}


class Damaged(OSError):
    """A file of a run is missing or damaged. `remedy` is for a user who has no copy of it."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(f"{problem}; restore it, or {remedy}")
        self.problem = problem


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
    def survey_file(self) -> Path:
        return self.path / "test.json"

    @property
    def test_logits_file(self) -> Path:
        return self.path / "test.npz"

    @property
    def unlikeness_file(self) -> Path:
        return self.path / "unlike_training.csv"

    @property
    def validation_file(self) -> Path:
        return self.path / "validation.npz"

    @property
    def fast_folder(self) -> Path:
        return self.path / "fast"

    def fast_plans(self) -> list[Path]:
        return [file for file in self.fast_folder.glob("*.json") if file.stem != "evaluation"]

    def member_folder(self, member: str) -> Path:
        return self.path / "members" / member

    def trunk_file(self, member: str) -> Path:
        return self.member_folder(member) / "trunk.safetensors"

    def fold_folder(self, member: str, fold: int) -> Path:
        return self.member_folder(member) / f"fold{fold}"

    def top_file(self, member: str, fold: int) -> Path:
        return self.fold_folder(member, fold) / "model.safetensors"

    def logits_file(self, member: str, fold: int, split: SplitName = OWN_FOLDS) -> Path:
        return self.fold_folder(member, fold) / ("oof.npz" if split == OWN_FOLDS else "second.npz")

    def likeness_file(self, member: str) -> Path:
        return self.fold_folder(member, 0) / "likeness.safetensors"

    def sketches_file(self, member: str) -> Path:
        return self.fold_folder(member, 0) / "sketches.npz"

    def history_file(self, member: str, fold: int) -> Path:
        return self.fold_folder(member, fold) / "history.json"

    def guest_file(self, name: str) -> Path:
        return self.path / "guests" / f"{name}.npz"

    def guests(self) -> list[str]:
        return sorted(file.stem for file in self.path.glob("guests/*.npz"))

    @property
    def scratch_folder(self) -> Path:
        """For features and snapshots. Never on a Google Drive, where deleted files go on using the quota."""
        place = self.path.resolve()
        if GOOGLE_DRIVE_FOLDERS.intersection(place.parts):
            return user_folder("cache") / "scratch" / digest(os.fsencode(place))
        return self.path / "cache"

    def progress_folder(self, member: str) -> Path:
        return self.scratch_folder / f"progress.{member}"

    def cache_file(self, name: str) -> Path:
        return self.path / "cache" / name

    def lock(self, name: str) -> FileLock:
        """Held by one process at a time, and let go by the system if that process dies."""
        return FileLock(self.cache_file(f"{name}.lock"))

    def record(self) -> RunRecord:
        if not self.record_file.exists():
            raise FileNotFoundError(f"{self.path} holds no run; train first: synthvote train DATA --run {self.path}")
        content = read_json(self.record_file)
        with reading(self.record_file, TypeError):
            if OLDEST_FORMAT <= (found := content["format"]) <= FORMAT:
                return RunRecord.model_validate(migrate(content))
        remedy = "it is from a newer synthvote, so upgrade" if found > FORMAT else "train again in another folder"
        raise ValueError(
            f"{self.record_file} has format {found} and this synthvote reads {OLDEST_FORMAT} to {FORMAT}; {remedy}"
        )

    def save_record(self, record: RunRecord) -> None:
        """Every command that trains or merges passes here, so this also clears what killed ones left in the run."""
        folders = [*self.path.glob("*/"), *self.path.glob("members/*/"), *self.path.glob("cache/*/")]
        for folder in [*folders, *self.scratch_folder.glob("progress.*/*/")]:
            clear_drafts(folder)
        write_json(self.record_file, record.as_json())

    def is_bundle(self) -> bool:
        return self.record().bundle

    def refuse_bundle(self) -> None:
        if self.record_file.exists() and self.is_bundle():
            raise ValueError(f"{self.path} is a bundle, which only scores images; use the run that it came from")

    def folds(self, record: RunRecord | None = None) -> pd.DataFrame:
        """A caller that holds the `record` spares reading it again."""
        record = record or self.record()
        if record.bundle:
            self.refuse_bundle()
        with reading(self.folds_file):
            content = self.folds_file.read_bytes()
        if digest(content) != record.folds_digest:
            raise ValueError(f"{self.folds_file} was changed after it was written; restore it, or start another run")
        table = pd.read_csv(self.folds_file, dtype=object, na_filter=False)
        table = table.astype({name: int for name in ("group", "fold", "second_fold") if name in table})
        return table if "role" in table else table.assign(role=VALIDATED)

    def image_files(self, record: RunRecord) -> list[Path]:
        """Where the rows of folds.csv lay when the run last trained. Nothing that scores images depends on them."""
        return [Path(record.root) / path for path in self.folds(record)["path"]]

    def finished_folds(self, member: str) -> list[int]:
        """Those that have a folder, even a damaged one: damage must be named, and not change the vote."""
        folders = self.member_folder(member).glob("fold*")
        return sorted(int(number) for folder in folders if (number := folder.name.removeprefix("fold")).isdecimal())

    def history(self, member: str, fold: int) -> FoldHistory:
        with reading(file := self.history_file(member, fold)):
            return FoldHistory.model_validate_json(file.read_bytes())

    def parameters(self, member: str) -> int:
        return self.history(member, 0).parameters

    def training_seconds(self, member: str) -> float:
        return sum(self.history(member, fold).seconds for fold in self.finished_folds(member))

    def out_of_fold(self, member: str, fold: int, split: SplitName = OWN_FOLDS) -> dict[str, np.ndarray]:
        """Per validation view: its `row` of folds.csv, its `condition`, and `logits` averaged over flips."""
        file = self.logits_file(member, fold, split)
        # The zip's own checksums notice damage. NumPy would leave a file that it cannot read open.
        with reading(file, RuntimeError, TokenError), file.open("rb") as handle, np.load(handle) as saved:
            return {name: saved[name] for name in ("row", "condition", "logits")}

    def how_to_train(self, member: str) -> str:
        """Advice for a member whose files are damaged. A bundle has no folds to train on."""
        if not self.folds_file.exists():
            return "export the bundle again"
        return f"run `synthvote train DATA --run {shlex.quote(str(self.path))} --backbone {member}`"


@contextmanager
def reading(file: Path, *also: type[Exception]) -> Iterator[None]:
    """Name the file when it turns out to be missing or damaged."""
    signs: tuple[type[Exception], ...] = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, *also)
    try:
        yield
    except signs as error:
        # A denied or disconnected read says nothing about the file, and must not lead to its being replaced.
        if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT, errno.ENOTDIR, errno.EINVAL):
            raise OSError(f"cannot read {file}: {error.strerror}") from error
        state = "damaged" if file.exists() else "missing"
        raise Damaged(f"{file} is {state}", _remedy(file)) from error


def _remedy(file: Path) -> str:
    """The cheapest way to get the file again."""
    if file.suffix == ".safetensors" or file.name in ("oof.npz", "second.npz", "sketches.npz", "history.json"):
        member = file.parent if file.name == "trunk.safetensors" else file.parent.parent
        if member.parent.name == "members":
            return RunFolder(member.parent.parent).how_to_train(member.name)
    if file.name == "audit.json":
        return f"run `synthvote train DATA --run {shlex.quote(str(file.parent))}`"
    if file.parent.name == "guests" and file.suffix == ".npz":
        return "delete it and `synthvote add` those predictions again"
    if file.name in ("ensemble.json", "score.json") and not RunFolder(file.parent).folds_file.exists():
        return "export the bundle again"
    return "start another run"


def read_json(file: Path) -> dict[str, Any]:
    with reading(file, TypeError):
        return dict(json.loads(file.read_bytes()))
