"""`--adapt`: self-training on the test images, if it helps on the sources that the run left out."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ensemble.adaptation import FEWEST_IMAGES, SelfTrainer
from ensemble.trial_sets import trial_sets
from folds.images.scan import scan_readable
from folds.messages import some
from synthvote.data.reserve import reserved_rows
from synthvote.run_folder import RunFolder, reading
from synthvote.voting.expected import as_they_are
from synthvote.voting.records import TunedVote
from synthvote.voting.validation import SavedLogits


@dataclass(frozen=True)
class Adapter:
    """`places` are those of the members whose sketches the `trainer` takes. Without one, nothing is done."""

    account: str
    trainer: SelfTrainer | None = None
    places: Sequence[int] = ()

    def __call__(self, probabilities: np.ndarray, sketches: np.ndarray) -> np.ndarray:
        """`sketches` is (image, member, feature)."""
        if self.trainer is None:
            return probabilities
        return self.trainer(probabilities, [sketches[:, member] for member in self.places])


def refuse_reserved(rows: pd.DataFrame, source: Path) -> None:
    traits, _ = scan_readable(rows["file"].tolist())
    rows = rows.reset_index(drop=True).join(traits, how="inner")
    if len(rows) and len(owners := reserved_rows(rows)):
        raise ValueError(
            f"--adapt learns from the images, and {len(owners):,} of {source} are, or are copies of, the "
            f"evaluation-only set {owners.iloc[0]}: {some(rows['path'][owners.index])}"
        )


def try_adapting(run: RunFolder, tuned: TunedVote, test_images: int) -> Adapter:
    """On each set of left-out sources, as if it were the test set. No model changes, so no reported score does."""
    record, vote = tuned.record, tuned.vote
    if record.tuned_for != "new_sources":
        return _declined("it is for a run that `run --test` has tuned for new sources, without --validation")
    if test_images < FEWEST_IMAGES:
        return _declined(f"it needs {FEWEST_IMAGES} images or more")
    saved = SavedLogits(run, record)
    members = [name for name in vote.members if run.sketches_file(name).exists() and saved.has(name, "unseen")]
    if not members:
        return _declined("it needs a frozen member")
    places = [vote.members.index(name) for name in members]
    own_vote, views = vote.of_members(places), saved.views(members, "unseen")
    is_clean = views.rows.condition == 0
    rows, metric = views.rows[is_clean], as_they_are(record.metric)
    sketches, images = [_sketches(run, name) for name in members], views.images[is_clean]
    labels, folds = record.classes.encode(saved.table["label"], run.folds_file), saved.folds("unseen")

    @functools.lru_cache(maxsize=1)
    def trainer(without_fold: int | None = None) -> SelfTrainer:
        kept = folds != without_fold
        return SelfTrainer([own[kept] for own in sketches], own_vote.weights, labels[kept], len(record.classes))

    gains = defaultdict(list)
    for own in trial_sets(rows, rows.prior):
        voted, fold = own_vote.combine(rows.logits[:, own]), rows.fold[own[0]]
        adapted = trainer(fold)(voted, [each[images[own]] for each in sketches])
        before, after = (metric.gain(rows[own].with_answers(own_vote.answer(each))) for each in (voted, adapted))
        gains[fold].append(after - before)
    if len(gains) < 2:
        return _declined("too few sources were left out to try it on")
    by_fold = list(map(np.mean, gains.values()))  # a fold's sets overlap
    gain, error = np.mean(by_fold), np.std(by_fold, ddof=1) / np.sqrt(len(by_fold))
    found = f"on {len(gains)} folds of left-out sources it gained {gain:+.3f} (standard error {error:.3f})"
    if gain <= error:
        return _declined(f"{found}, which is no clear help")
    account = f"Adapted to the test images: {found}. `expected` does not count that"
    return Adapter(account, trainer(), places)


def _declined(reason: str) -> Adapter:
    return Adapter(f"--adapt is not applied: {reason}")


def _sketches(run: RunFolder, member: str) -> np.ndarray:
    """A row for each line of folds.csv."""
    with reading(file := run.sketches_file(member)), np.load(file) as saved:
        return saved["sketches"]
