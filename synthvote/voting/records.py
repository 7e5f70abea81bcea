"""What `ensemble.json` and `score.json` hold. docs/scoring.md describes the keys."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from pydantic import JsonValue

from ensemble.vote import Vote
from submissions.records import Record
from submissions.reliability import Distributions, OperatingPoint, Reliability
from submissions.scorecard import GeneratorScore, Headline, Scorecard
from synthvote.record import RunRecord, TunedFor
from synthvote.voting.validation import CrossFitted


class GuestVote(Vote):
    """Its members are the run's vote, and then the added predictions of these `names`."""

    names: list[str]


class RunVote(Vote):
    """`ensemble.json`. `inputs` is a digest of all that it follows from."""

    members: list[str]
    guests: GuestVote | None = None
    metric: str
    takes_labels: bool
    inputs: str

    def as_json(self) -> dict[str, JsonValue]:
        """The vote's own settings are written even where they have their defaults."""
        content = self.model_dump(mode="json", exclude=None if self.guests else {"guests"})
        return {"members": content["members"]} | content  # the names first, as the key to the lists below


class Estimate(Record):
    score: float
    interval: tuple[float, float]


class Expected(Estimate):
    """The forecast for the test images as they are. `basis` says what it rests on, and what its interval holds."""

    metric: str
    basis: str


class AsGivenScore(Estimate):
    """On images that were not equalised first. It has an `ece` only in a run that equalises."""

    ece: float | None = None


class SplitScore(Estimate):
    """With sources seen or unseen in training, by those `members` that were trained both ways."""

    members: list[str]
    generators: dict[str, GeneratorScore]


class UnknownScore(Record):
    """How well low confidence finds the classes that training withheld. `generators` has each one's share found."""

    auc: float
    new_called_unknown: float
    known_called_unknown: float
    generators: dict[str, float]
    members: list[str]


class MemberScore(Record):
    score: float
    weight: float


class BlendScore(Estimate):
    members: dict[str, MemberScore]
    thresholds: dict[str, OperatingPoint] | None = None


class OptunaStep(Record):
    """`moved` is the share of all weight that changed hands."""

    trials: int
    weights_before: dict[str, float]
    weights_proposed: dict[str, float]
    share_taken: float
    moved: float


class Reduction(Record):
    """What an export within limits gave up. `cost` is the cross-fitted fall from the `exact` vote's score."""

    max_parameters: int | None = None
    max_ms: float | None = None
    milliseconds: float | None = None
    exact: float
    cost: Estimate


class Summary(Headline):
    """The short entries of `score.json`. They are a class of their own so that they come before the long tables."""

    expected: Expected | None = None  # a score that was saved before format 5 has none
    tuned_for: TunedFor | None = None
    final_score_is: Literal["as_given", "equalised"]
    equalised: Estimate | None = None
    as_given: AsGivenScore
    seen: SplitScore | None = None
    unseen: SplitScore | None = None
    unknown: UnknownScore | None = None
    with_guests: BlendScore | None = None
    equal_weights: float
    best_member: str
    members: dict[str, MemberScore]
    optuna: OptunaStep | None = None
    images: int
    parameters: int
    reduction: Reduction | None = None


class RunScore(Scorecard, Summary):
    """`score.json`. `thresholds`, `sweep` and `distributions` are for detection."""

    calibration: Reliability
    thresholds: dict[str, OperatingPoint] | None = None
    sweep: list[OperatingPoint] | None = None
    distributions: Distributions | None = None
    inputs: str


@dataclass(frozen=True)
class TunedVote:
    """A vote and its scores, with the run's record that they follow from. A bundle has no `validation`.

    `may_write` says whether the command that holds it may keep its work in the run folder.
    """

    record: RunRecord
    vote: RunVote
    score: RunScore
    validation: CrossFitted | None
    may_write: bool = False

    def cross_fitted(self) -> CrossFitted:
        if self.validation is None:
            raise ValueError("a bundle has no validation views; use the run that it came from")
        return self.validation

    def without_guests(self) -> Self:
        """Added predictions are for one set of test images, and are no model."""
        return replace(self, vote=self.vote.updated(guests=None), score=self.score.updated(with_guests=None))
