"""The post-processing simulator: a few operations in random order, blind to the image's class."""

from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator, model_validator

from augment.operations import OPERATIONS


class Simulator(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    probability: float = Field(default=0.9, ge=0, le=1)
    min_operations: PositiveInt = 1
    max_operations: PositiveInt = 3
    severity: Literal["auto", "usual", "harsh"] = "auto"
    operations: tuple[str, ...] = Field(default=tuple(OPERATIONS), min_length=1)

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

    def __call__(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """All randomness comes from `rng`, so a view can be made again anywhere."""
        if rng.random() >= self.probability:
            return image
        length = rng.integers(self.min_operations, self.max_operations + 1)
        for position in rng.permutation(len(self.operations))[:length]:
            operation = OPERATIONS[self.operations[position]]
            amounts = operation.harsh if self.severity == "harsh" else operation.usual
            image = operation.apply(image, rng.uniform(*amounts), rng)
        return image
