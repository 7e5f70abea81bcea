"""Readers for data sets whose tables mean something that their columns do not say.

Each has a file of its own, with a function that returns None for any other table. To add one, list it in `READERS`.
"""

from collections.abc import Callable

from folds.readers.named import artifact, dfdc, dragon, sid_set, wildfake
from folds.tables import Table

# Cells by role, in place of those that the usual reader finds. `left_out` has a reason, or a blank, for each row.
Cells = dict[str, list[str]]
READERS: dict[str, Callable[[Table], Cells | None]] = {
    "ArtiFact": artifact.read,
    "DFDC": dfdc.read,
    "DRAGON": dragon.read,
    "SID_Set": sid_set.read,
    "WildFake": wildfake.read,
}


def read_named(table: Table) -> Cells:
    return next((cells for read in READERS.values() if (cells := read(table))), {})
