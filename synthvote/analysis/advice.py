"""What to do next, from a run's own findings; the most pressing first."""

from collections.abc import Iterator
from typing import Any

from folds.audit.shortcuts import DIMENSIONS, JPEG_HISTORY
from folds.classes import Classes
from synthvote.analysis.confusion import Confusion
from synthvote.data.audit import Findings, flagged
from synthvote.record import RunRecord

# A difference in score that is worth acting on.
NOTABLE = 0.02


def advice(
    record: RunRecord, classes: Classes, score: dict[str, Any], audit: Findings, label_errors: int
) -> Iterator[str]:
    visible = sorted((DIMENSIONS | JPEG_HISTORY | {"format"}).intersection(flagged(audit)))
    if record.equaliser:
        yield (
            "Size or compression gave the class away, so the images were equalised. "
            "If the competition's test set has the same shortcut, train another run with `--keep-shortcuts`."
        )
    elif visible:
        yield f"The label can be told from {', '.join(visible)}. This score holds only for a test set where it can too."
    if "unseen" in score:
        name, worst = min(_ai_generators(score), key=lambda item: item[1]["recall"])
        yield (
            f"For a generator that is not in your data, expect the unseen score. Left out of training, {name} was "
            f"caught {worst['recall']:.0%} of the time. Images from more generators are the surest way to raise that."
        )
    elif record.second_folds and "unknown" not in score:
        yield "No member has taken the folds that leave generators out. Train a frozen one, or set `second_folds=true`."
    elif classes.detection:
        yield "Nothing here shows how a new generator would fare. Label two or more generators to measure that."
    if conflicts := audit["duplicates"]["conflicting"]:
        yield f"Check the labels of the pictures that occur under more than one ({conflicts:,}); audit.json lists them."
    if label_errors:
        yield f"Look at the likely label errors below ({label_errors:,})."
    if not classes.detection and (pairs := Confusion.from_score(score).pairs()):
        first, second, _, share = pairs[0]
        yield f"{first} and {second} account for {share:.0%} of the errors. More images of those would help most."
    name, weakest = min(score["conditions"].items(), key=lambda item: item[1]["accuracy"])
    if weakest["accuracy"] < (clean := score["conditions"]["clean"]["accuracy"]) - NOTABLE:
        yield f"The weakest condition is {name}: accuracy {weakest['accuracy']:.3f}, against {clean:.3f} when clean."
    if (width := score["interval"][1] - score["interval"][0]) > NOTABLE:
        yield f"The interval is {width:.3f} wide, so judge changes with `synthvote compare`, not by the score alone."
    yield "With more time, `synthvote run --budget` adds the members that pay most."


def _ai_generators(score: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    return [
        (name, part) for name, part in score["unseen"]["generators"].items() if part["class"] == score["classes"][1]
    ]
