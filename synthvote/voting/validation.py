"""A run's validation views: the members' saved logits, and the vote's cross-fitted predictions."""

from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

from augment.names import AS_GIVEN
from ensemble.tuning import OutOfFold
from folds.splitting.splits import generator_groups
from submissions.metrics import Predictions
from submissions.scorecard import number_conditions
from synthvote.files import write_arrays
from synthvote.run_folder import RunFolder, reading


@dataclass(frozen=True)
class SavedViews:
    """`conditions` names the rows' condition numbers. `images` has each row's line in folds.csv."""

    rows: OutOfFold
    conditions: list[str]
    images: np.ndarray
    generators: np.ndarray


def saved_views(run: RunFolder, members: list[str], second: bool = False, equalised_first: bool = False) -> SavedViews:
    """Of the run's own folds or its `second` ones, as inference meets images: degraded, and then equalised.

    A run that equalises also has views that were `equalised_first`, in which a degradation cannot bring out a shortcut.
    """
    record, table, classes = run.record(), run.folds(), run.classes()
    as_given = bool(record.equaliser) and not equalised_first
    folds = range(table["second_fold" if second else "fold"].max() + 1)
    saved = [[run.out_of_fold(name, fold, second) for fold in folds] for name in members]
    images, names = (np.concatenate([fold[key] for fold in saved[0]]) for key in ("row", "condition"))
    kept = np.char.startswith(names, AS_GIVEN) == as_given
    conditions, condition_names = number_conditions(np.char.replace(names[kept], AS_GIVEN, ""))
    truth, groups = classes.encode(table["label"], run.folds_file), table["group"].to_numpy()
    if record.second_folds == ("unseen" if second else "seen"):  # bootstrap over generators
        groups = generator_groups(truth == 1, table["generator"], groups)
    images = images[kept]
    rows = OutOfFold(
        np.stack([np.concatenate([fold["logits"] for fold in member])[kept] for member in saved]).astype(float),
        truth[images],
        conditions,
        groups[images],
        np.repeat(folds, [len(fold["row"]) for fold in saved[0]])[kept],
    )
    return SavedViews(rows, condition_names, images, table["generator"].to_numpy()[images])


def out_of_fold(run: RunFolder, members: list[str]) -> OutOfFold:
    return saved_views(run, members).rows


@dataclass(frozen=True)
class CrossFitted:
    """What `final_score` was measured on. `member_decisions` is (member, row)."""

    rows: Predictions
    conditions: list[str]
    images: np.ndarray
    member_decisions: np.ndarray

    def save(self, run: RunFolder) -> None:
        rest = asdict(self)
        write_arrays(run.validation_file, **rest.pop("rows"), **rest)

    @classmethod
    def read(cls, run: RunFolder) -> Self:
        with reading(run.validation_file), np.load(run.validation_file) as saved:
            rows = Predictions(*(saved[key] for key in Predictions.__annotations__))
            return cls(rows, saved["conditions"].tolist(), saved["images"], saved["member_decisions"])
