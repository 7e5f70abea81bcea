"""What to do next, from a run's own findings; the most pressing first."""

from collections.abc import Iterator

from folds.audit.shortcuts import DIMENSIONS, JPEG_HISTORY
from synthvote.analysis.confusion import Confusion
from synthvote.data.audit import Findings, flagged
from synthvote.data.survey import Survey, on_keeping_shortcuts
from synthvote.record import RunRecord
from synthvote.voting.records import RunScore

# A difference in score that is worth acting on.
NOTABLE = 0.02


def advice(
    record: RunRecord, score: RunScore, audit: Findings, survey: Survey | None, label_errors: int
) -> Iterator[str]:
    classes = record.classes
    visible = sorted((DIMENSIONS | JPEG_HISTORY | {"format"}).intersection(flagged(audit)))
    if survey and survey.differs and record.tuned_for != "validation":
        yield (
            "The test images differ from the training set. Nothing helps more than a few dozen labelled images like "
            "them: train another run with `--validation DATA`."
        )
    if record.equaliser:
        yield f"Size or compression gave the class away, so the images were equalised. {on_keeping_shortcuts(survey)}."
    elif visible:
        yield f"The label can be told from {', '.join(visible)}. This score holds only for a test set where it can too."
    if score.unseen and classes.detection:
        recalls = {
            name: part.recall for name, part in score.unseen.generators.items() if part.class_name == score.classes[1]
        }
        name = min(recalls, key=recalls.__getitem__)
        yield (
            f"Left out of training, {name} was caught {recalls[name]:.0%} of the time. "
            "Images from more generators and photo sources, given with `--extra DATA`, may raise that."
        )
    elif record.second_folds and not (score.unknown or score.unseen):
        yield "No member has taken the folds that leave generators out. Train a frozen one, or set `second_folds=true`."
    elif classes.detection:
        yield "Nothing here shows how a new generator would fare. Label two or more generators to measure that."
    if conflicts := audit.duplicates.conflicting:
        yield f"Check the labels of the pictures that occur under more than one ({conflicts:,}); audit.json lists them."
    if label_errors:
        yield f"Look at the likely label errors below ({label_errors:,})."
    if not classes.detection and (pairs := Confusion.from_score(score).pairs()):
        one, other, _, share = pairs[0]
        yield f"{one} and {other} account for {share:.0%} of the errors. More images of those would help most."
    accuracies = {name: part.accuracy for name, part in score.conditions.items()}
    name = min(accuracies, key=accuracies.__getitem__)
    weakest, clean = accuracies[name], accuracies["clean"]
    if weakest < clean - NOTABLE:
        yield f"The weakest condition is {name}: accuracy {weakest:.3f}, against {clean:.3f} when clean."
    width = score.interval[1] - score.interval[0]
    if width > NOTABLE:
        yield f"The interval is {width:.3f} wide, so judge changes with `synthvote compare`, not by the score alone."
    if record.recipe.upgrades.keys() - record.recipe.members.keys():
        yield "With more time, `synthvote run --budget` adds the members that pay most."
