"""ArtiFact: each source has a `metadata.csv`, whose `target` is 0 for a photo and otherwise a family of generators."""

from folds.tables import Table

COLUMNS = ["filename", "image_path", "target"]


def read(table: Table) -> dict[str, list[str]] | None:
    if table.file.name != "metadata.csv" or table.header not in (COLUMNS, [*COLUMNS, "category"]):
        return None
    targets = table.cells(table.find(("target",)))
    if not all(map(str.isdecimal, targets)):
        return None
    return {"label": [str(min(int(target), 1)) for target in targets]}
