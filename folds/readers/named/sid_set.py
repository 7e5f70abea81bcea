"""SID_Set: label 0 is real, 1 is generated, and 2 is a photo of which only a part was generated."""

from folds.readers.shards import SHARD_FOLDER
from folds.tables import Table

TAMPERED = "tampered, and so only partly generated"


def read(table: Table) -> dict[str, list[str]] | None:
    if not {SHARD_FOLDER, "img_id", "width", "height", "label"} <= set(table.header):
        return None
    labels = table.cells(table.find(("label",)))
    if not set(labels) <= {"0", "1", "2"}:
        return None
    return {"left_out": [TAMPERED if label == "2" else "" for label in labels]}
