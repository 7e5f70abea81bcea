"""What `--threshold`, `--calibration` and `--unknown` ask for, checked and set on a vote."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import ValidationError, field_validator

from ensemble.vote import Calibration, Vote
from folds.classes import Classes
from submissions.formats import UNKNOWN


class CalibrationFile(Calibration):
    """The part of the file that `calibrate` writes which is applied."""

    classes: Classes

    @field_validator("classes", mode="before")
    @classmethod
    def _with_real_classes(cls, classes: object) -> object:
        """A file need not say which classes are real, since their order and names do."""
        if isinstance(classes, dict) and classes.keys() == {"labels", "names"}:
            return asdict(Classes.by_name(**classes))
        return classes

    def fits(self, classes: Classes) -> bool:
        places = [classes.index(label) for label in self.classes.labels]
        # Two sets may spell real and AI in ways that cannot be matched, but must not swap them.
        is_spelt_apart = classes.detection and self.classes.detection and places == [None, None]
        return is_spelt_apart or places == list(range(len(classes)))


@dataclass(frozen=True)
class Rule:
    threshold: str | float | None = None
    calibration: Path | None = None
    unknown: bool = False

    @property
    def wants_labels(self) -> bool:
        return self.threshold is not None or self.unknown

    def read_calibration(self) -> CalibrationFile | None:
        try:
            return CalibrationFile.model_validate_json(self.calibration.read_bytes()) if self.calibration else None
        except ValidationError:
            raise ValueError(f"{self.calibration} is no file that `synthvote calibrate` wrote") from None

    def applied_to(self, vote: Vote, classes: Classes) -> Vote:
        """The calibration comes first, since it brings its own named thresholds."""
        if calibration := self.read_calibration():
            if not calibration.fits(classes):
                labels = calibration.classes.labels
                raise ValueError(f"{self.calibration} is for the classes {labels}, not {classes.labels}")
            vote = vote.updated(calibration=calibration)
        if self.threshold is not None:
            vote = vote.updated(ai_above=self._threshold(vote, classes))
        if self.unknown:
            vote = vote.updated(unknown_below=self._least_confidence(vote, classes))
        return vote

    def _threshold(self, vote: Vote, classes: Classes) -> float:
        if not classes.detection:
            raise ValueError("--threshold is for the two classes real and AI, and these classes are generators")
        named = vote.last_step.named_thresholds
        text = str(self.threshold).lower()
        try:
            threshold = named[text] if text in named else float(text)
        except ValueError:
            threshold = math.nan
        if not 0 <= threshold <= 1:
            names = f", or one of {', '.join(named)}" if named else "; a name needs --run or --calibration"
            raise ValueError(f"--threshold {self.threshold}: give a number from 0 to 1{names}")
        return threshold

    def _least_confidence(self, vote: Vote, classes: Classes) -> float:
        named = vote.last_step.named_thresholds
        if self.calibration or UNKNOWN not in named:
            raise ValueError(
                "--unknown needs an attribution run trained with --unknown and a frozen member, and no --calibration"
            )
        if classes.index(UNKNOWN) is not None:
            raise ValueError(f"--unknown cannot be told from the class that is named {UNKNOWN!r}")
        return named[UNKNOWN]
