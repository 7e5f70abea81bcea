"""A run's validation views: the members' saved logits, and the vote's cross-fitted predictions."""

from dataclasses import asdict, dataclass, fields
from typing import Self

import numpy as np

from augment.names import AS_GIVEN
from ensemble.tuning import OutOfFold
from folds.splitting.names import OWN_FOLDS, SplitName
from folds.splitting.splits import generator_groups
from submissions.metrics import Predictions
from submissions.scorecard import number_conditions
from synthvote.files import write_arrays
from synthvote.record import RunRecord
from synthvote.run_folder import RunFolder, reading


@dataclass(frozen=True)
class SavedViews:
    """`conditions` names the rows' condition numbers. `images` has each row's line in folds.csv."""

    rows: OutOfFold
    conditions: list[str]
    images: np.ndarray
    generators: np.ndarray


class SavedLogits:
    """Reads the members' out-of-fold logits, and joins them with folds.csv."""

    def __init__(self, run: RunFolder, record: RunRecord) -> None:
        self.run = run
        self.record = record
        self.table = run.folds(record)

    def folds(self, split: SplitName) -> np.ndarray:
        """The fold of each line in folds.csv."""
        return self.table["fold" if split == OWN_FOLDS else "second_fold"].to_numpy()

    def leaves_generators_out(self, split: SplitName) -> bool:
        return split == "unseen" or (split == OWN_FOLDS and self.record.second_folds == "seen")

    def has(self, member: str, split: SplitName) -> bool:
        """Not every member is trained on the extra split."""
        files = (self.run.logits_file(member, fold, split) for fold in self.run.finished_folds(member))
        return any(file.exists() for file in files)

    def views(self, members: list[str], split: SplitName = OWN_FOLDS, equalised_first: bool = False) -> SavedViews:
        """As inference meets images: degraded, and then equalised.

        A run that equalises also has views that were `equalised_first`, where no degradation can bring out a shortcut.
        """
        saved = [self._of_member(member, split) for member in members]
        # Every member has the same views, in the same order.
        names = saved[0]["condition"]
        wants_as_given = bool(self.record.equaliser) and not equalised_first
        kept = np.char.startswith(names, AS_GIVEN) == wants_as_given
        images = saved[0]["row"][kept]
        conditions, condition_names = number_conditions(np.char.replace(names[kept], AS_GIVEN, ""))

        truth = self.record.classes.encode(self.table["label"], self.run.folds_file)
        groups = self.table["group"].to_numpy()
        if self.leaves_generators_out(split):  # bootstrap over generators
            groups = generator_groups(truth == 1, self.table["generator"], groups)
        logits = np.stack([of_member["logits"][kept] for of_member in saved]).astype(float)
        rows = OutOfFold(logits, truth[images], conditions, groups[images], self.folds(split)[images])
        return SavedViews(rows, condition_names, images, self.table["generator"].to_numpy()[images])

    def _of_member(self, member: str, split: SplitName) -> dict[str, np.ndarray]:
        count = self.folds(split).max() + 1
        parts = [self.run.out_of_fold(member, fold, split) for fold in range(count)]
        return {key: np.concatenate([part[key] for part in parts]) for key in ("row", "condition", "logits")}


def out_of_fold(run: RunFolder, members: list[str]) -> OutOfFold:
    """For a single look at a run whose record the caller does not hold."""
    return SavedLogits(run, run.record()).views(members).rows


@dataclass(frozen=True)
class CrossFitted:
    """`validation.npz`: what `final_score` was measured on. `member_decisions` is (member, row)."""

    rows: Predictions
    conditions: list[str]
    images: np.ndarray
    member_decisions: np.ndarray

    def save(self, run: RunFolder) -> None:
        write_arrays(
            run.validation_file,
            **asdict(self.rows),
            conditions=self.conditions,
            images=self.images,
            member_decisions=self.member_decisions,
        )

    @classmethod
    def read(cls, run: RunFolder) -> Self:
        with reading(run.validation_file), np.load(run.validation_file) as saved:
            rows = Predictions(**{field.name: saved[field.name] for field in fields(Predictions)})
            return cls(rows, saved["conditions"].tolist(), saved["images"], saved["member_decisions"])
