"""The rescore stage: another threshold or a calibration, applied to saved predictions. It runs no model."""

from pathlib import Path

import numpy as np

from ensemble.vote import Vote
from folds.classes import REAL_OR_AI
from submissions.formats import rewrite_form
from submissions.grading import read_probabilities
from submissions.sheets import read_sheet
from synthvote.console import say
from synthvote.files import refuse_to_replace, write_text
from synthvote.inference.rule import Rule
from synthvote.run_folder import RunFolder
from synthvote.voting.tuned import current_vote


def rescore(
    predictions: Path, output: Path, rule: Rule, run: RunFolder | None, force: bool, guests: bool = True
) -> None:
    """Labels are spelt as the run or the calibration spells them, and otherwise as 0 and 1.

    `guests` says whether `infer` was left to blend in the run's added predictions.
    """
    refuse_to_replace(output, force, predictions, rule.calibration)
    calibration = rule.read_calibration()
    sheet = read_sheet(predictions)
    if run:
        tuned = current_vote(run, run.record())
        classes = tuned.record.classes
        # The tables of `evaluate` and `--explain` are always of the run's own vote.
        blend = tuned.vote.guests if guests and not sheet.is_explained and not calibration else None
        if blend:
            say(f"Thresholds are those of the blend with {', '.join(blend.names)}, unless --without-guests is given")
        vote = rule.applied_to(tuned.vote.updated(blend=blend), classes)
    else:
        classes = sheet.spelling or (calibration.classes if calibration else REAL_OR_AI)
        vote = rule.applied_to(Vote.untuned(members=1, classes=len(classes)), classes)

    probabilities = read_probabilities(sheet, classes)
    if np.isin(probabilities, (0, 1)).all() or probabilities.shape[1] != len(classes):
        raise ValueError(f"{predictions} must hold P(AI) for real against AI, or a probability for each class")
    form = rewrite_form(output, sheet, classes, rule.wants_labels)
    answers = vote.answer(probabilities)
    write_text(output, form.fill(*answers))
    summary = f"Wrote {output}: {len(probabilities):,} rows"
    if classes.detection:
        summary += f"; {(answers.decisions == 1).sum():,} are called AI, above {vote.thresholds_in_use[1]:.6g}"
    say(summary)
    if classes is REAL_OR_AI and form.holds == "labels":
        say("1 is taken for AI; for labels as your own data has them, pass --run")
