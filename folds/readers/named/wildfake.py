"""WildFake: `Architecture` names the model, and `Generator` only its family."""

from folds.tables import Table


def read(table: Table) -> dict[str, list[str]] | None:
    if table.find(("architecture",)) is None or table.find(("is_advanced",)) is None:
        return None
    return {"generator": table.cells(table.find(("architecture",)))}
