"""The post-processing simulator: a few operations in random order, blind to the image's class."""

from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator, model_validator

from augment.chains import random_chain
from augment.operations import OPERATIONS


class Simulator(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    probability: float = Field(default=0.9, ge=0, le=1)
    min_operations: PositiveInt = 1
    max_operations: PositiveInt = 3
    severity: Literal["auto", "usual", "harsh"] = "auto"
    curriculum: bool = False
    operations: tuple[str, ...] = Field(default_factory=lambda: tuple(OPERATIONS), min_length=1)

    @field_validator("operations")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name not in OPERATIONS:
                raise ValueError(f"unknown operation {name!r}; choose from {', '.join(OPERATIONS)}")
        return names

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_operations > self.max_operations:
            raise ValueError("min_operations is above max_operations")
        return self

    def __call__(self, image: np.ndarray, rng: np.random.Generator, progress: float = 1) -> np.ndarray:
        """All randomness comes from `rng`, so a view can be made again anywhere. `progress` is that of training."""
        fewest, most, easing = self.min_operations, self.max_operations, 0.0
        if self.curriculum and progress < 0.6:
            fewest, most, easing = (0, 1, 2 / 3) if progress < 0.25 else (1, min(2, most), 1 / 3)
        harsh = self.severity == "harsh"
        return random_chain(image, rng, self.operations, fewest, most, self.probability, harsh, easing)
