"""Rough times for the parts of a run, from which the line of progress tells the time left."""

from collections.abc import Iterable

from folds import progress
from models.dataset import TrainingSet
from models.member import Member
from models.timing import Speed

SCORING = "scoring the test images"
# A training step, in forward passes.
STEP_PASSES = 3


def expect_work(work: Iterable[tuple[Member, list[int]]], data: TrainingSet, test_images: int) -> None:
    """For members, and the folds that each is to train. Only the times' ratios matter, since the pace is measured."""
    parts, scoring = {}, 0.0
    for member, folds in work:
        settings, one_pass = member.settings, member.time_one_pass()
        if member.folds_share_work:
            # Most learning curves are flat from the start.
            likely = settings.model_copy(update={"train_views": 0}) if settings.learning_curve else settings
            parts[member.name] = progress.Part(member.cost(likely, data, Speed(one_pass)))
        else:
            seconds = member.cost(settings, data, Speed(STEP_PASSES * one_pass)) * len(folds) / data.folds
            parts[member.name] = progress.Part(seconds, steps=len(folds) * len(member.splits_taken(settings, data)))
        passes = settings.squares_per_test_image * (1 if member.folds_share_work else data.folds)
        scoring += test_images * passes * one_pass
    progress.expect(parts | ({SCORING: progress.Part(scoring)} if scoring else {}))
