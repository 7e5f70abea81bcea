"""What `--threshold`, `--calibration` and `--unknown` ask for, settled against a run or a calibration file."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveFloat, ValidationError, field_validator

from ensemble.decisions import Decider
from folds.classes import Classes
from submissions.formats import UNKNOWN


class Calibration(BaseModel):
    """The part of the file that `calibrate` writes which is applied."""

    model_config = ConfigDict(allow_inf_nan=False)

    classes: Classes
    sharpness: PositiveFloat
    shift: list[float]
    thresholds: list[PositiveFloat]
    named_thresholds: dict[str, float]

    @field_validator("classes", mode="before")
    @classmethod
    def _with_real_classes(cls, classes: Any) -> Any:
        """A file need not say which classes are real, since their order and names do."""
        is_bare = isinstance(classes, dict) and classes.keys() == {"labels", "names"}
        return asdict(Classes.by_name(**classes)) if is_bare else classes


@dataclass(frozen=True)
class Rule:
    threshold: str | float | None = None
    calibration: Path | None = None
    unknown: bool = False

    @property
    def wants_labels(self) -> bool:
        return self.threshold is not None or self.unknown

    def read_calibration(self) -> Calibration | None:
        try:
            return Calibration.model_validate_json(self.calibration.read_bytes()) if self.calibration else None
        except ValidationError:
            raise ValueError(f"{self.calibration} is no file that `synthvote calibrate` wrote") from None

    def decider(self, classes: Classes, ensemble: dict[str, Any]) -> Decider:
        """A calibration file's thresholds take the place of the run's, which are on another scale."""
        thresholds, named = ensemble["thresholds"], ensemble["named_thresholds"]
        sharpness, shift = 1.0, None
        if own := self.read_calibration():
            places = [classes.index(label) for label in own.classes.labels]
            # Two sets may spell real and AI in ways that cannot be matched, but must not swap them.
            spelt_apart = classes.detection and own.classes.detection and places == [None, None]
            if places != list(range(len(classes))) and not spelt_apart:
                raise ValueError(f"{self.calibration} is for the classes {own.classes.labels}, not {classes.labels}")
            thresholds, named, sharpness, shift = own.thresholds, own.named_thresholds, own.sharpness, own.shift
        if self.threshold is not None:
            if not classes.detection:
                raise ValueError("--threshold is for the two classes real and AI, and these classes are generators")
            cut = self._cut(named)
            thresholds = [1 - cut, cut]
        if self.unknown and (own or UNKNOWN not in named):
            raise ValueError(
                "--unknown needs an attribution run trained with --unknown and a frozen member, and no --calibration"
            )
        if self.unknown and classes.index(UNKNOWN) is not None:
            raise ValueError(f"--unknown cannot be told from the class that is named {UNKNOWN!r}")
        return Decider(thresholds, sharpness, shift, named[UNKNOWN] if self.unknown else 0)

    def _cut(self, named: dict[str, float]) -> float:
        text = str(self.threshold).lower()
        try:
            cut = named[text] if text in named else float(text)
        except ValueError:
            cut = math.nan
        if not 0 <= cut <= 1:
            names = f", or one of {', '.join(named)}" if named else "; a name needs --run or --calibration"
            raise ValueError(f"--threshold {self.threshold}: give a number from 0 to 1{names}")
        return cut
