"""DRAGON: shards of generated images only, whose `model` is the class."""

from folds.readers.shards import SHARD_FOLDER
from folds.tables import LABEL_COLUMNS, Table


def read(table: Table) -> dict[str, list[str]] | None:
    if SHARD_FOLDER not in table.header or "model" not in table.header or table.find(LABEL_COLUMNS) is not None:
        return None
    return {"label": table.cells(table.find(("model",)))}
