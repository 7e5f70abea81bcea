"""What `--threshold`, `--calibration`, `--unknown` and `--shares` ask for, checked and set on a vote."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import ValidationError, field_validator

from ensemble.shares import match_shares
from ensemble.vote import Answers, Calibration, Vote
from folds.classes import Classes
from folds.messages import some
from submissions.form import UNKNOWN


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
    shares: str | None = None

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

    def class_shares(self, classes: Classes) -> np.ndarray | None:
        """From `equal`, or from a share or a count for each class, as in `real=0.3,ai=0.7`."""
        if self.shares is None:
            return None
        if self.wants_labels:
            raise ValueError("--shares decides the labels, so it cannot go with --threshold or --unknown")
        if self.shares.strip().lower() == "equal":
            return np.full(len(classes), 1 / len(classes))
        entries = [entry.rpartition("=") for entry in self.shares.split(",")]
        amounts = {classes.index(name.strip()): pd.to_numeric(amount, "coerce") for name, _, amount in entries}
        shares = np.array([amounts.get(index, math.nan) for index in range(len(classes))], float)
        if len(entries) != len(classes) or not (np.isfinite(shares) & (shares > 0)).all():
            example = some([f"{label}=1" for label in classes.labels], 20).replace(", ", ",")
            raise ValueError(f"--shares {self.shares}: give equal, or a number above 0 for each class, as in {example}")
        return shares / shares.sum()

    def with_shares(self, answers: Answers, classes: Classes, rows: np.ndarray) -> Answers:
        """The shares are those among these rows. The others keep their answers."""
        if (shares := self.class_shares(classes)) is None or not len(rows):
            return answers
        probabilities, decisions = answers.probabilities.copy(), answers.decisions.copy()
        probabilities[rows], decisions[rows] = match_shares(probabilities[rows], shares)
        return Answers(probabilities, decisions)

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
