"""A run's validation views: the members' saved logits, and the vote's cross-fitted predictions."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Self

import numpy as np

from augment.names import AS_GIVEN, CLEAN
from ensemble.tuning import OutOfFold
from folds.manifest import TEST_LIKE, VALIDATED, Role
from folds.splitting.names import OWN_FOLDS, SplitName
from folds.splitting.sources import source_numbers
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

    def deciding(self, members: list[str]) -> SavedViews:
        """The views that a vote is fitted on, which are the run's nearest to the test images. They have its own folds.

        Left-out sources have so few views under any one condition that all count as one.
        """
        if self.record.tuned_for == "validation":
            return self.views(members, role=TEST_LIKE, clean_only=True)
        if not self.decides_on_left_out_sources(members):
            return self.views(members)
        views = self.views(members, "unseen")
        one_condition, own_folds = np.zeros_like(views.rows.condition), self.folds(OWN_FOLDS)[views.images]
        return replace(views, rows=replace(views.rows, condition=one_condition, fold=own_folds), conditions=[CLEAN])

    def decides_on_left_out_sources(self, members: list[str]) -> bool:
        return self.record.tuned_for == "new_sources" and all(self.has(name, "unseen") for name in members)

    def views(
        self,
        members: list[str],
        split: SplitName = OWN_FOLDS,
        equalised_first: bool = False,
        role: Role = VALIDATED,
        clean_only: bool = False,
    ) -> SavedViews:
        """As inference meets images: degraded, and then equalised.

        A run that equalises also has views that were `equalised_first`, where no degradation can bring out a shortcut.
        """
        as_given = bool(self.record.equaliser) and not equalised_first
        saved = [self._of_member(member, split, as_given) for member in members]
        # Every member has the same views, in the same order.
        names, images = saved[0]["condition"], saved[0]["row"]
        kept = (self.table["role"].to_numpy()[images] == role) & ((names == CLEAN) | (not clean_only))
        images = images[kept]
        conditions, condition_names = number_conditions(names[kept])

        truth = self.record.classes.encode(self.table["label"], self.run.folds_file)
        groups = self.table["group"].to_numpy()
        if split == "unseen" and "source" in self.table:  # bootstrap over sources
            groups = source_numbers(truth, self.table["source"].to_numpy())
        elif self.leaves_generators_out(split):
            groups = generator_groups(truth == 1, self.table["generator"], groups)
        logits = np.stack([of_member["logits"][kept] for of_member in saved]).astype(float)
        rows = OutOfFold(logits, truth[images], conditions, groups[images], self.folds(split)[images])
        return SavedViews(rows, condition_names, images, self.table["generator"].to_numpy()[images])

    def _of_member(self, member: str, split: SplitName, as_given: bool) -> dict[str, np.ndarray]:
        count = self.folds(split).max() + 1
        parts = [_of_one_kind(self.run.out_of_fold(member, fold, split), as_given) for fold in range(count)]
        return {key: np.concatenate([part[key] for part in parts]) for key in ("row", "condition", "logits")}


def _of_one_kind(saved: dict[str, np.ndarray], as_given: bool) -> dict[str, np.ndarray]:
    """A clean view is of both kinds. Members from before format 5 saved it once as each."""
    names = saved["condition"]
    is_kept = np.char.startswith(names, AS_GIVEN) == as_given
    if AS_GIVEN + CLEAN not in names:
        is_kept |= names == CLEAN
    kept = np.flatnonzero(is_kept)[np.argsort(saved["row"][is_kept], kind="stable")]
    return {key: values[kept] for key, values in (saved | {"condition": np.char.replace(names, AS_GIVEN, "")}).items()}


def out_of_fold(run: RunFolder, members: list[str]) -> OutOfFold:
    """The rows that decide the vote, for a single look at a run whose record the caller does not hold."""
    return SavedLogits(run, run.record()).deciding(members).rows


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
