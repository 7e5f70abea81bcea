"""Reading a run's JSON files as typed records."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from synthvote.run_folder import read_json, reading

Model = TypeVar("Model", bound=BaseModel)


def read_as(model: type[Model], file: Path) -> Model:
    """A file that does not fit the model is damaged, and raises `OSError` as a missing one does."""
    content = read_json(file)
    with reading(file):
        return model.model_validate(content)
