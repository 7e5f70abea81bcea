"""The base of the typed records that are kept as JSON."""

from typing import Self

from pydantic import BaseModel, ConfigDict, JsonValue


class Record(BaseModel):
    """An entry that does not always apply has the default None, and is then left out of the JSON.

    An entry that may be None and has no default is written as null.
    """

    model_config = ConfigDict(frozen=True, populate_by_name=True)

    def updated(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def as_json(self) -> dict[str, JsonValue]:
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)
