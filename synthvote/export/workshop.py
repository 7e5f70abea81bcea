"""A temporary copy of a run, in which students are trained and from which reduced runs are put together."""

import contextlib
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from folds.dataset import Dataset
from folds.images.scan import scan
from models.device import choose_device
from models.merging import merge_heads
from models.settings import ResolvedMember
from synthvote.console import describe_member
from synthvote.data.audit import Findings
from synthvote.export.meter import TIMED_ON_A_GPU
from synthvote.json_files import read_as
from synthvote.machine import feature_store
from synthvote.recipe import as_tables
from synthvote.record import RunRecord
from synthvote.run_folder import RunFolder
from synthvote.tensor_files import write_tensors
from synthvote.training.planning import Plan
from synthvote.training.stage import Job, training_set
from synthvote.weights import load_member


class Workshop:
    """The user's `run` is only read. Its weights are large, so they are copied only for the members that are kept.

    `sample` has the scan's traits for some rows of folds.csv, and is None if the training images are gone or changed.
    """

    def __init__(self, run: RunFolder, record: RunRecord, members: list[str], folder: Path) -> None:
        self.run = run
        self.folder = folder
        self.copy = RunFolder(folder / "copy")
        self.record = _with_only(record, members)
        self.table = run.folds(record)
        self.files = run.image_files(record)
        self.sample = self._scan_sample()
        _copy_run(run, self.copy, self.record)
        for name in members:
            _copy_folder(run.member_folder(name), self.copy.member_folder(name), with_weights=False)

    @property
    def sampled_files(self) -> list[Path]:
        return [] if self.sample is None else [self.files[row] for row in self.sample.index]

    def train(self, name: str, settings: ResolvedMember, device: str) -> None:
        """As any member is trained, on the run's own folds and views."""
        recipe = self.record.recipe
        record = self.record.with_members(recipe.members | as_tables({name: settings}), self.record.asked["members"])
        self.copy.save_record(record)
        folds = list(range(recipe.folds))
        audit = read_as(Findings, self.run.audit_file)
        plan = Plan(self._dataset(), self.table, record, {name: folds}, record, audit, survey=None)
        describe_member(name, settings, len(folds))
        job = Job(self.copy, plan, training_set(plan), choose_device(device, recipe.precision), feature_store(recipe))
        job.training(name).train(folds)
        self.record = record

    def assemble(self, parameters: Mapping[str, int]) -> RunFolder:
        """An untuned run of these members, which says that each has this many parameters."""
        reduced = RunFolder(self.folder / "reduced")
        shutil.rmtree(reduced.path, ignore_errors=True)
        _copy_run(self.run, reduced, _with_only(self.record, parameters))
        for name, count in parameters.items():
            source = self.copy if self.copy.trunk_file(name).exists() else self.run
            _copy_folder(source.member_folder(name), reduced.member_folder(name))
            history = reduced.history(name, 0).model_copy(update={"parameters": count})
            reduced.history_file(name, 0).write_text(history.model_dump_json(indent=2))
        return reduced

    def _scan_sample(self) -> pd.DataFrame | None:
        """Training checks the pixels of all the others as it reads them."""
        rows = np.random.default_rng(0).permutation(len(self.files))[:TIMED_ON_A_GPU]
        with contextlib.suppress(OSError):
            traits = scan([self.files[row] for row in rows]).set_axis(rows)
            if (traits["digest"] == self.table["digest"][rows]).all() and all(map(Path.exists, self.files)):
                return traits
        return None

    def _dataset(self) -> Dataset:
        """From folds.csv, since a run does not keep the name of its source. The sample gives the typical size."""
        assert self.sample is not None
        root = Path(self.record.root)
        rows = self.table.assign(file=self.files, weight=1.0).join(self.sample[["width", "height"]])
        return Dataset(root, root, rows, self.record.classes, evidence="", grouped_by=[], notes=[])


def keep_first_fold(run: RunFolder, name: str) -> None:
    """The other folds' files stay, without tensors, so that a bundle has one layout."""
    for fold in run.finished_folds(name)[1:]:
        write_tensors(run.top_file(name, fold), {})


def merge_folds(run: RunFolder, name: str) -> None:
    member = load_member(run, run.record(), name, choose_device("cpu", "float32"))
    write_tensors(run.top_file(name, 0), merge_heads(member.tops).state_dict(), {"trunk": member.trunk_digest})
    keep_first_fold(run, name)


def _with_only(record: RunRecord, names: Iterable[str]) -> RunRecord:
    return record.with_members({name: record.recipe.members[name] for name in names}, record.asked["members"])


def _copy_run(run: RunFolder, copy: RunFolder, record: RunRecord) -> None:
    """All that a vote is tuned on, but for the members."""
    copy.save_record(record)
    for file in filter(Path.exists, [run.folds_file, run.survey_file, run.test_logits_file]):
        shutil.copyfile(file, copy.path / file.name)


def _copy_folder(source: Path, target: Path, with_weights: bool = True) -> None:
    """`shutil.copytree` would also copy a read-only run's permissions."""
    for file in filter(Path.is_file, source.rglob("*")):
        if with_weights or file.suffix != ".safetensors":
            (copy := target / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
