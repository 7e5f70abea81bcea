"""`expected`: the score that the test images will get as they are, from the best evidence that the run has."""

import contextlib
from dataclasses import replace

import numpy as np

from ensemble.forecast import COVERAGE, FEWEST_SETS, forecast, shared_spread
from ensemble.trial_sets import trial_sets
from ensemble.vote import Vote
from folds.messages import some
from submissions.intervals import interval
from submissions.metrics import Metric, Predictions, find_metric
from synthvote.data.survey import Survey, read_survey
from synthvote.files import write_arrays
from synthvote.run_folder import RunFolder, reading
from synthvote.voting.extra_split import LeftOut
from synthvote.voting.records import Expected
from synthvote.voting.validation import SavedLogits


def save_test_logits(run: RunFolder, survey: Survey, members: list[str], logits: np.ndarray) -> None:
    """`logits` is (image, member, class)."""
    write_arrays(run.test_logits_file, survey=survey.inputs, members=members, logits=logits.astype(np.float32))


def as_they_are(metric: Metric) -> Metric:
    """Robust AUC is over degradations that a leaderboard does not add."""
    return find_metric("auc") if metric.name == "robust_auc" else metric


def expect(
    saved: SavedLogits,
    members: list[str],
    vote: Vote,
    own: Predictions,
    deciding: Predictions,
    left_out: LeftOut | None,
) -> Expected:
    """`own` has the cross-fitted predictions for the training images, and `deciding` those that decide the vote."""
    metric, seed, survey = as_they_are(saved.record.metric), saved.record.recipe.seed, read_survey(saved.run)
    limits = ["It does not count the added predictions"] if saved.run.guests() else []
    if saved.record.tuned_for == "validation":
        basis = f"measured out of fold on the {len(deciding):,} validation images; it holds if the test's are like them"
        expected = _measured(deciding, metric, seed, f"{basis} (95% interval)")
    elif not survey or not survey.differs:
        expected = _like_training(own, metric, seed, survey)
    elif left_out and (from_sources := _from_new_sources(saved, vote, left_out, metric, survey)):
        expected = from_sources
        if left_out.members != members:
            limits.append(f"It rests on {some(left_out.members)} alone")
    else:
        expected = _unmeasured(_like_training(own, metric, seed, survey), own, metric, survey)
    return expected.updated(basis=". ".join([expected.basis, *limits]))


def _measured(rows: Predictions, metric: Metric, seed: int, basis: str = "") -> Expected:
    rows = replace(rows, condition=np.zeros(len(rows), int))
    score, (low, high) = metric(rows), interval(rows, metric, seed)
    if metric.is_a_share:  # resampling images without an error finds none, however few they are
        low = min(low, score * 0.025 ** (1 / len(rows)))
    return Expected(score=score, interval=(low, high), metric=metric.name, basis=basis)


def _like_training(own: Predictions, metric: Metric, seed: int, survey: Survey | None) -> Expected:
    """Between the scores of the clean and the degraded views, by the share of test images that look degraded."""
    share = survey.degraded_share if survey and own.condition.any() else 0
    parts = [(1 - share, own[own.condition == 0]), (share, own[own.condition > 0])]
    estimates = [(weight, _measured(rows, metric, seed)) for weight, rows in parts if weight]
    score, low, high = np.sum([weight * np.array([each.score, *each.interval]) for weight, each in estimates], 0)
    if survey and not survey.is_measured:
        basis = "too few test images could be compared, so this is the out-of-fold score of the training images"
    elif survey:
        basis = (
            f"the {survey.images:,} test images could not be clearly told from the training set, so this is its "
            f"out-of-fold score with {share:.0%} of the images degraded. A small test set adds luck of its own"
        )
    else:
        basis = "no test images were given, so this is the out-of-fold score of the training images, not degraded"
    return Expected(score=score, interval=(low, high), metric=metric.name, basis=f"{basis} (95% interval)")


def _from_new_sources(
    saved: SavedLogits, vote: Vote, left_out: LeftOut, metric: Metric, survey: Survey
) -> Expected | None:
    # Degraded views alone may be too few for a source.
    kept = (left_out.rows.condition == 0) | (survey.degraded_share > 0.5)
    rows = left_out.rows[kept]
    predictions = replace(left_out.predictions[kept], condition=np.zeros(kept.sum(), int))
    sets = trial_sets(rows, rows.prior)
    if len(sets) < FEWEST_SETS:
        return None
    vote = vote.of_members(left_out.places)
    scores = np.array([metric(predictions[own]) for own in sets])
    spreads = np.array([shared_spread(vote, rows.logits[:, own]) for own in sets])
    logits = _test_logits(saved.run, survey, left_out.members)
    test_spread = None if logits is None else shared_spread(vote, logits)
    found = forecast(metric, _chance(predictions, metric), scores, spreads, test_spread)
    placed = ", and from how far apart the members agree to put the test images" if found.follows_spread else ""
    basis = (
        f"the {survey.images:,} test images differ from the training set, so this is judged from {len(sets)} sets of "
        f"left-out sources{placed}. The interval held {COVERAGE:.0%} of those; the test's may be harder"
    )
    return Expected(score=found.score, interval=found.interval, metric=metric.name, basis=basis)


def _unmeasured(best: Expected, own: Predictions, metric: Metric, survey: Survey) -> Expected:
    chance = _chance(own, metric)
    basis = (
        f"the {survey.images:,} test images differ from the training set, and this run has left too few sources out to "
        "measure what that costs. So this is only the middle between chance and the score on images like its own"
    )
    interval = min(chance, best.interval[0]), max(chance, best.interval[1])
    return best.updated(score=(chance + best.score) / 2, interval=interval, basis=basis)


def _chance(rows: Predictions, metric: Metric) -> float:
    """The score of knowing only the class shares."""
    shares = np.bincount(rows.truth, minlength=rows.classes) / len(rows)
    guesses = np.random.default_rng(0).permutation(rows.truth)
    return metric.compute(replace(rows, probabilities=np.tile(shares, (len(rows), 1)), decision=guesses))


def _test_logits(run: RunFolder, survey: Survey, members: list[str]) -> np.ndarray | None:
    """As (member, image, class). None unless these members have scored the surveyed images."""
    with contextlib.suppress(OSError), reading(file := run.test_logits_file), np.load(file) as saved:
        scored = saved["members"].tolist()
        if saved["survey"] == survey.inputs and set(members) <= set(scored):
            return saved["logits"][:, [scored.index(name) for name in members]].swapaxes(0, 1).astype(float)
    return None
