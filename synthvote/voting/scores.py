"""From saved out-of-fold logits to a tuned vote: the content of `ensemble.json`, `score.json` and `validation.npz`."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ensemble import decisions, tuning
from submissions import reliability
from submissions.formats import UNKNOWN
from submissions.intervals import interval
from submissions.metrics import Metric, Predictions
from submissions.scorecard import scorecard
from synthvote.console import say
from synthvote.files import write_json
from synthvote.record import RunRecord
from synthvote.run_folder import RunFolder
from synthvote.voting.guests import tune_guests
from synthvote.voting.thresholds import OperatingPoints, carried_over, named_thresholds, operating_points
from synthvote.voting.unseen import second_scores
from synthvote.voting.validation import CrossFitted, saved_views


@dataclass(frozen=True)
class TunedVote:
    """A vote and its scores, with the run's record that they follow from. A bundle has no `validation`.

    `may_write` says whether the command that holds it may keep its work in the run folder.
    """

    record: RunRecord
    ensemble: dict[str, Any]
    score: dict[str, Any]
    validation: CrossFitted | None
    may_write: bool = False

    def cross_fitted(self) -> CrossFitted:
        if self.validation is None:
            raise ValueError("a bundle has no validation views; use the run that it came from")
        return self.validation

    def without_guests(self) -> "TunedVote":
        """Added predictions are for one set of test images, and no model."""
        ensemble = {key: value for key, value in self.ensemble.items() if key != "guests"}
        score = {key: value for key, value in self.score.items() if key != "with_guests"}
        return TunedVote(self.record, ensemble, score, self.validation, self.may_write)


def voters_by_fold(record: RunRecord, members: list[str]) -> list[list[bool]]:
    """For each fold, the members that may vote on it. An upgrade that stands alone has no rival to be chosen over."""
    ledger = record.ledger()
    voters = [[ledger.counts(name, fold) for name in members] for fold in range(record.recipe.folds)]
    return [fold if any(fold) else [True] * len(members) for fold in voters]


def tune_vote(run: RunFolder, record: RunRecord, members: list[str], stamp: str) -> TunedVote:
    """Writes nothing. All is fitted on views as inference meets them; `final_score` is on those free of shortcuts."""
    classes, recipe = record.classes, record.recipe
    metric = record.metric
    given = saved_views(run, members)
    scored = saved_views(run, members, equalised_first=True) if record.equaliser else given
    voters, prior = voters_by_fold(record, members), given.rows.prior if record.second_folds == "seen" else None
    result = tuning.tune(given.rows, metric, recipe.vote_on, recipe.trials, recipe.seed, voters, prior, scored.rows)
    as_given = tuning.by_fold(result.fold_votes, given.rows)
    score = scorecard(result.tuned, metric, classes, scored.conditions, scored.generators, recipe.seed)
    headline = {key: score[key] for key in ("final_score", "interval", "metric", "views")}
    sizes = {"images": record.data.images, "parameters": sum(map(run.parameters, members))}
    other_scores = _with_and_without_shortcuts(record, as_given, metric, score)
    other_scores |= second_scores(run, members, result.fold_votes, metric)

    typical = metric.typical(given.rows.condition)
    rows = as_given[typical]
    score["calibration"] = reliability.calibration(rows)
    points: OperatingPoints = {}
    if classes.detection:
        points = operating_points(result.vote, rows, given.rows.fold[typical], recipe.false_positive_rate)
        if unseen := other_scores.get("unseen"):
            point = unseen.pop("threshold")
            points["unseen"] = point if unseen["members"] == members else carried_over(point, rows)
        score["thresholds"] = points
        score |= {"sweep": reliability.sweep(rows), "distributions": reliability.distributions(rows)}
    named = named_thresholds(points)
    if UNKNOWN in other_scores:
        named[UNKNOWN] = decisions.for_unknowns(rows)
    with_guests, guest_vote = tune_guests(run, record, given, as_given, metric, points)

    score = headline | other_scores | with_guests | _rivals(members, result, metric) | sizes | score | {"inputs": stamp}
    rest = {"named_thresholds": named, "metric": metric.name, "takes_labels": metric.takes_labels, "inputs": stamp}
    ensemble = {"members": members} | asdict(result.vote) | guest_vote | rest
    member_decisions = np.array([member.decision for member in result.members])
    validation = CrossFitted(result.tuned, scored.conditions, scored.images, member_decisions)
    return TunedVote(record, ensemble, score, validation)


def save_vote(run: RunFolder, tuned: TunedVote) -> None:
    """The caller holds the run's lock. The two files with a stamp go first and last, so a break leaves them at odds."""
    write_json(run.score_file, tuned.score)
    tuned.cross_fitted().save(run)
    write_json(run.ensemble_file, tuned.ensemble)
    if (page := run.path / "report.html").exists():
        from synthvote.analysis.report import write_report  # it builds on this module, and is slow to import

        try:
            write_report(run, tuned, run.path)
        except OSError as error:  # the vote is saved, and must not fail with it
            say(f"{page} still shows the earlier vote, since {error}. Then run `synthvote report`")


def _rivals(members: list[str], result: tuning.Tuned, metric: Metric) -> dict[str, Any]:
    best = max(range(len(members)), key=lambda member: metric.gain(result.members[member]))
    return {
        "equal_weights": metric(result.equal),
        "best_member": members[best],
        "members": {
            name: {"score": metric(alone), "weight": weight}
            for name, alone, weight in zip(members, result.members, result.vote.weights, strict=True)
        },
    }


def _with_and_without_shortcuts(
    record: RunRecord, rows: Predictions, metric: Metric, score: dict[str, Any]
) -> dict[str, Any]:
    """`rows` are of the images as given."""
    final = {"score": score["final_score"], "interval": score["interval"]}
    if not record.equaliser:
        return {"final_score_is": "as_given", "as_given": final}
    as_given = {"score": metric(rows), "interval": interval(rows, metric, record.recipe.seed)}
    as_given["ece"] = reliability.calibration(rows[metric.typical(rows.condition)])["ece"]
    return {"final_score_is": "equalised", "equalised": final, "as_given": as_given}
