"""Predictions of somebody else's model, which join the vote from CSV files.

They cover the images as they are, and none of the degraded views. So they are blended with the run's vote in a second,
small vote that is tuned on the clean views, and `final_score` stays that of the run's own members.
"""

import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ensemble import decisions, tuning
from ensemble.vote import Vote, safe_log
from folds.classes import Classes
from folds.manifest import Manifest
from folds.messages import some
from submissions.formats import UNKNOWN
from submissions.grading import read_probabilities
from submissions.intervals import interval
from submissions.matching import match, refuse_repeats
from submissions.metrics import Metric, Predictions
from submissions.sheets import read_sheet
from synthvote.console import say
from synthvote.files import write_arrays
from synthvote.record import RunRecord
from synthvote.run_folder import RunFolder, reading
from synthvote.settings import MEMBER_NAME
from synthvote.voting.thresholds import OperatingPoints, carried_over, named_thresholds, operating_points
from synthvote.voting.validation import SavedViews

OWN = "this run's vote"


def add_guest(run: RunFolder, name: str, out_of_fold: Path, test: Path, force: bool) -> None:
    if not re.fullmatch(MEMBER_NAME, name):
        raise ValueError(f"{name!r} cannot name a model; use letters, digits, _ and -")
    table, classes = run.folds(), run.classes()
    if run.guest_file(name).exists() and not force:
        raise FileExistsError(f"{run.path} has predictions named {name!r}; pass --force to replace them")
    (ids, saved), (test_ids, for_test) = _read(out_of_fold, classes), _read(test, classes)
    rows = match(ids, out_of_fold, table["id"].tolist(), table["path"].tolist(), among=run.folds_file, any_folder=True)
    if len(lacking := table["id"].drop(rows)):
        raise ValueError(f"{out_of_fold} lacks {len(lacking):,} of the run's images: {some(lacking)}")
    with run.lock("plan"):
        write_arrays(
            run.guest_file(name),
            out_of_fold=saved[np.argsort(rows)],
            test=for_test,
            test_ids=test_ids,
            folds=run.record().folds_digest,
        )
    say(f"Added {name}: {len(ids):,} out-of-fold and {len(test_ids):,} test predictions")


def tune_guests(
    run: RunFolder, record: RunRecord, views: SavedViews, own: Predictions, metric: Metric, points: OperatingPoints
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Entries for `score.json` and for `ensemble.json`.

    `own` are the cross-fitted predictions of the run's vote, and `points` its thresholds. The blend gets its own.
    """
    if not (names := run.guests()):
        return {}, {}
    recipe, clean = record.recipe, views.rows.condition == 0
    theirs = [_load(run, name)["out_of_fold"][views.images[clean]] for name in names]
    rows = views.rows[clean]
    rows = replace(rows, logits=_as_logits([own.probabilities[clean], *theirs], rows.prior))
    result = tuning.tune(rows, metric, recipe.vote_on, recipe.trials, recipe.seed)
    voters = zip([OWN, *names], result.members, result.vote.weights, strict=True)
    score: dict[str, Any] = {
        "score": metric(result.tuned),
        "interval": interval(result.tuned, metric, recipe.seed),
        "members": {name: {"score": metric(alone), "weight": weight} for name, alone, weight in voters},
    }
    named = {}
    if points:
        score["thresholds"] = operating_points(result.vote, result.tuned, rows.fold, recipe.false_positive_rate)
        named = named_thresholds(score["thresholds"])
    if "unseen" in points:
        named["unseen"] = carried_over(points["unseen"], result.tuned)["threshold"]
    if record.second_folds == UNKNOWN:
        named[UNKNOWN] = decisions.for_unknowns(result.tuned)
    return {"with_guests": score}, {"guests": {"names": names, **asdict(result.vote), "named_thresholds": named}}


class Blend:
    """For these rows of a listing. It is made before any model runs, so that a lacking id costs no inference."""

    def __init__(self, run: RunFolder, guests: dict[str, Any], images: Manifest, rows: list[int]) -> None:
        self.vote, self.theirs = Vote.of(guests), []
        columns = images.rows["id"].tolist(), images.rows["path"].tolist()
        for name in guests["names"]:
            saved = _load(run, name)
            try:
                found = match(saved["test_ids"].tolist(), name, *columns, among=images.source, any_folder=True)
                self.theirs.append(saved["test"][pd.Series(range(len(found)), found)[rows]])
            except (KeyError, ValueError) as error:
                raise ValueError(
                    f"the test predictions of {name} are not for the images in {images.source}; "
                    "to score these with the run's own members, pass --without-guests"
                ) from error

    def __call__(self, own: np.ndarray) -> np.ndarray:
        return self.vote(_as_logits([own, *self.theirs], np.array(self.vote.prior)))[0]


def _as_logits(probabilities: list[np.ndarray], prior: np.ndarray) -> np.ndarray:
    """Without the class shares, which the vote puts back."""
    return safe_log(np.array(probabilities)) - np.log(prior)


def _read(file: Path, classes: Classes) -> tuple[list[str], np.ndarray]:
    sheet = read_sheet(file)
    refuse_repeats(sheet.ids, file)
    probabilities = read_probabilities(sheet, classes)
    if probabilities.shape[1] != len(classes) or np.isin(probabilities, (0, 1)).all():
        raise ValueError(f"{file} must hold probabilities: `pred` for real against AI, or a column for each class")
    return sheet.ids, probabilities.clip(min=1e-7)  # a rounded 0 would be infinitely sure


def _load(run: RunFolder, name: str) -> dict[str, np.ndarray]:
    with reading(run.guest_file(name)), np.load(run.guest_file(name)) as file:
        saved = {key: file[key] for key in ("out_of_fold", "test", "test_ids", "folds")}
    if saved["folds"] != run.record().folds_digest:
        raise ValueError(f"{run.guest_file(name)} is for other training images; delete it, or add it again")
    return saved
