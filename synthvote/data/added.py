"""The sets that `--validation` and `--extra` add to a training set."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from folds.added_rows import with_added
from folds.dataset import Dataset
from folds.manifest import EXTRA, TEST_LIKE, Hints
from folds.split_names import Split
from synthvote.data import reading
from synthvote.data.reserve import without_reserved
from synthvote.record import DataRecord


@dataclass(frozen=True)
class AddedSets:
    extra: list[Path]
    validation: Path | None

    @classmethod
    def named(cls, extra: list[Path], validation: Path | None, earlier: DataRecord | None) -> Self:
        """What a command leaves out is as the run has it."""
        if earlier:
            extra = extra or list(map(Path, earlier.extra))
            validation = validation or (Path(earlier.validation) if earlier.validation else None)
        return cls(list(dict.fromkeys(path.resolve() for path in extra)), validation and validation.resolve())

    def join(self, dataset: Dataset, hints: Hints, skip_unreadable: bool, skip_reserved: bool) -> Dataset:
        """The validation set comes first, so that extra copies of its images stay out of their folds too."""

        def read(source: Path, split: Split) -> Dataset:
            added = reading.other_set(source, split, dataset.classes, hints, Hints(group=hints.group), skip_unreadable)
            return without_reserved(added, skip_reserved)

        if self.validation:
            test_like = read(self.validation, "test")
            if any("not the test split" in note for note in test_like.notes):  # or its test labels might be trained on
                raise ValueError(f"{self.validation} has several splits; give --validation the folder or table of one")
            dataset = with_added(dataset, test_like.with_every_class(), TEST_LIKE, "validation")
        for number, source in enumerate(self.extra, 1):
            dataset = with_added(dataset, read(source, "train"), EXTRA, f"extra{number}")
        return dataset
