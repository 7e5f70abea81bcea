"""The stages in a row: `run` on a user's data, and `demo` on practice images."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from folds import progress
from folds.images.scan import Unreadable, find_unreadable
from submissions.grading import grade
from submissions.metrics import find_metric
from synthvote.analysis.report import report
from synthvote.budget.stage import spend
from synthvote.cluster import everyone
from synthvote.console import duration, say
from synthvote.data import reading
from synthvote.data.survey import read_survey
from synthvote.files import refuse_to_replace
from synthvote.inference.engine import Engine
from synthvote.inference.stage import Inferred, Submission, infer
from synthvote.practice import write_practice_images
from synthvote.run_folder import RunFolder
from synthvote.training.planning import Plan
from synthvote.training.request import Request
from synthvote.training.stage import noting_changed_images, start_job, train
from synthvote.training.time_left import SCORING
from synthvote.voting.expected import save_test_logits
from synthvote.voting.stage import show_expected, tune
from synthvote.voting.tuned import current_vote, retune


@progress.one_display()
def run_all(run: RunFolder, request: Request, submission: Submission | None) -> None:
    clock = request.clock
    if submission:
        request = replace(request, test=submission.images)

    def check_submission(plan: Plan) -> None:
        """Whatever would stop the submission is found before training, not after it."""
        if submission:
            output = submission.target(run, plan.dataset.classes)
            if any(plan.missing.values()) or (clock and not plan.record.ledger().has_spent(clock.budget)):
                refuse_to_replace(output, submission.force)
            form, listing = submission.prepare(
                output, plan.dataset.classes, find_metric(plan.recipe.metric).takes_labels
            )
            files = listing.rows["file"].iloc[form.images].tolist()
            if submission.on_unreadable == "stop" and (failures := find_unreadable(files)):
                raise Unreadable(failures, len(files), "skip or prior")

    if clock and everyone().size > 1:
        raise ValueError("--budget plans for one process; under torchrun, choose a recipe")
    if clock:
        job = start_job(run, request, check_submission)
        with noting_changed_images(job.plan), progress.counting_down(lambda: clock.budget - clock.spent):
            spend(job, clock)
    else:
        train(run, request, check_submission)
    if everyone().is_rank_zero:
        with progress.step("tuning the vote"):
            tune(run, quiet_forecast=True)
        with progress.step("writing the report"):
            report(run)
    if clock:
        say(f"Used {duration(clock.spent)} of the budget of {duration(clock.budget)}")
    scored = None
    if submission:
        say("")
        with progress.part(SCORING):
            scored = infer(run, submission, request.device, accept_same=True)
    if everyone().is_rank_zero:
        if request.test:
            _note_test_answers(run, request, scored)
        show_expected(retune(run, run.record(), {}).score)


def _note_test_answers(run: RunFolder, request: Request, scored: Inferred | None) -> None:
    """The forecast for images from new sources also rests on what the members make of them."""
    survey = read_survey(run)
    if not survey or not survey.differs or not request.test:
        return
    if scored:
        return save_test_logits(run, survey, scored.members, scored.logits)
    engine = Engine(run, current_vote(run, run.record()), request.device)
    files = reading.images(request.test, request.hints, quiet=True).rows["file"].tolist()
    engine.use_feature_store(len(files))
    logits = np.concatenate([scores["logits"][:, 0] for scores in engine.score(files, unread={})])
    save_test_logits(run, survey, engine.names, logits[np.isfinite(logits).all((1, 2))])


def demo(folder: Path, recipe: str, device: str) -> None:
    images, run = folder / "practice", RunFolder(folder)
    if run.record_file.exists() and not images.exists():
        raise FileExistsError(f"{folder} holds a run on other data; use another --run")
    say("This demo uses generated practice images. They are neither photos nor AI output.")
    write_practice_images(images)
    output = folder / "submission.json"
    run_all(run, Request(images, recipe, device=device), Submission(images / "test", output))
    test = grade(output, images / "test", "auc")
    say(f"AUC on the practice test images: {test.final_score:.4f}")
    say("These scores are for generated practice images, and say nothing about real ones.")
